import numpy as np
import pytest
from scipy import ndimage

from mrisr_tf import upscale
from mrisr_tf.acquisition.estimation import estimate_acquisition, estimate_protocol
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.scan import Scan
from tests.phantoms import (
    filtered,
    folds,
    gain_db,
    head,
    nifti,
    oblique_affine,
    relative_error,
    resample,
    tukey,
    with_noise,
    zero_fill,
)

TRUTH = folds((192, 224, 8))
MEASURED = resample(TRUTH, (96, 112, 8))
PLAIN = abs(MEASURED)
WINDOWS = {
    "narrow Tukey": tukey(0.2),
    "wide Tukey": tukey(0.5),
    "Fermi": lambda frequency: 1 / (1 + np.exp((frequency - 0.9) / 0.04)),
}


def make_plan(voxels, **options):
    return plan_upscaling(Scan(voxels=np.float32(voxels), affine=oblique_affine()), **options)


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.parametrize("stored", [MEASURED.shape, TRUTH.shape], ids=["coarse", "zero-filled"])
def test_a_window_is_found_and_undone(window, stored):
    image = abs(resample(filtered(MEASURED, window), stored))
    factor = np.divide(TRUTH.shape, stored)
    plan = make_plan(image, factor=factor)
    assert list(plan.apodization) == [0, 1]
    for axis, found in plan.apodization.items():
        weights = np.fft.ifftshift(found.compute_weights(plan.bands[axis]))
        expected = window(
            2 * abs(np.fft.fftfreq(len(weights), MEASURED.shape[axis] / len(weights)))
        )
        assert abs(weights - expected)[expected > 0.3].max() < 0.25
    result, not_undone = (
        upscale(image, factor=factor, acquired_matrix=matrix) for matrix in (None, (96, 112))
    )
    assert gain_db(result, not_undone, TRUTH) > 0.1
    remeasured = abs(resample(filtered(resample(result, MEASURED.shape), window), stored))
    assert relative_error(remeasured, image) < 0.025


UNAPODIZED = {
    "truncated": PLAIN,
    "inverted": PLAIN.max() - PLAIN,
    "signed": PLAIN - 400,
    "masked": PLAIN * (PLAIN > 200),
    "cropped": PLAIN[20:76, 24:88],
    "noisy": abs(with_noise(MEASURED, 50)),
    "one slice": PLAIN[:, :, :1],
    "zero-filled": abs(resample(MEASURED, (140, 140, 8))),
    "ringing skull": abs(resample(head((128, 144, 3)), (64, 72, 3))),
    "blurred": ndimage.gaussian_filter(PLAIN, (0.8, 1.5, 0)),
    "linear": ndimage.zoom(PLAIN, (2, 1.5, 1), order=1),
    "linear, edges aligned": ndimage.zoom(
        PLAIN, (2, 2, 1), order=1, grid_mode=True, mode="nearest"
    ),
    "cubic": ndimage.zoom(PLAIN, (2, 1.3, 1)).clip(0),
    "noise": abs(with_noise(0 * MEASURED, 1)),
    "smooth": np.exp(-np.square(np.indices((64, 64, 1)) - 32)[:2].sum(0) / 200),
    "flat": np.full((64, 64, 2), 7),
    "blank": np.zeros((64, 64, 2)),
    "unknown": np.full((64, 64, 2), np.nan),
}


@pytest.mark.parametrize("image", UNAPODIZED.values(), ids=UNAPODIZED)
@pytest.mark.filterwarnings("error")
def test_no_window_is_invented(image):
    assert make_plan(image).acquisition.apodization == {}


def test_a_window_is_undone_less_in_noise_and_never_amplifies_fivefold():
    noisy = abs(filtered(with_noise(MEASURED, 60), tukey(0.3)))
    acquisition = make_plan(noisy).acquisition
    found = acquisition.apodization[0]
    response, weights = found.compute_response(96, acquisition.noise), found.compute_weights(96)
    assert (response >= 1.1 * weights)[(response > 0) & (weights < 0.8)].all()
    assert not response[weights < 0.2].any()
    assert gain_db(upscale(noisy, factor=(2, 2, 1)), zero_fill(noisy, TRUTH.shape), TRUTH) > -0.2


@pytest.mark.parametrize(("stored", "max_gain"), [(MEASURED.shape, 3.9), (TRUTH.shape, 2.1)])
def test_amplification_is_limited_in_a_clean_scan_too(stored, max_gain):
    acquisition = make_plan(abs(resample(filtered(MEASURED, tukey(0.3)), stored))).acquisition
    response = acquisition.apodization[0].compute_response(96, noise=0)
    assert 1.3 < 1 / response[response > 0].min() < max_gain


def test_only_an_axis_that_is_restored_has_its_window_undone():
    image = abs(filtered(MEASURED, tukey(0.3)))
    (found,) = make_plan(image, factor=(1, 2, 1)).record()["KSpaceFilter"]
    assert found == pytest.approx({"Axis": 1, "Knee": 0.7, "End": 1}, abs=0.06)
    assert not make_plan(image, factor=1).passes


def test_the_window_and_the_noise_do_not_depend_on_how_axes_are_stored():
    image = nifti(np.float32(abs(filtered(with_noise(MEASURED, 10), tukey(0.3)))))
    reoriented = image.as_reoriented([[2, -1], [0, -1], [1, 1]])
    first, second = (
        estimate_acquisition(Scan(voxels=copy.get_fdata(dtype="f"), affine=copy.affine))
        for copy in (image, reoriented)
    )
    assert first.noise == pytest.approx(second.noise)
    assert first.apodization[0] == pytest.approx(second.apodization[2])


def test_a_protocol_undoes_as_much_of_its_window_on_any_intensity_scale():
    scan = make_plan(abs(filtered(with_noise(MEASURED, 60), tukey(0.3)))).scan
    protocol = estimate_protocol([scan])
    expected, *others = (
        plan_upscaling(one, estimate_acquisition(one, protocol=protocol)).changes[0].response
        for one in (scan.replace_voxels(scan.voxels * scale) for scale in (1, 64, 1 / 64))
    )
    assert protocol.apodization
    np.testing.assert_allclose(others, [expected] * 2, atol=1e-3)
