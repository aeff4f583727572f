from dataclasses import replace

import msgspec
import nibabel as nib
import numpy as np
import pytest

from mrisr_tf import InputError
from mrisr_tf.acquisition.estimation import estimate_acquisition, estimate_protocol
from mrisr_tf.acquisition.parameters import Acquisition, AcquisitionOptions
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.scan import Scan
from tests.acquisition.stacks import make_texture, simulate_stack
from tests.phantoms import acquire, head, resample

STACK = simulate_stack(make_texture(), slice_thickness=4)
STRIPES = 1 + 0.03 * (-1) ** np.arange(24)
STRIPED = STACK.replace_voxels(np.float32(STACK.voxels * STRIPES))
TRUTH = head((96, 120, 3))


def estimate(scan, **options):
    return estimate_acquisition(scan, AcquisitionOptions(**options))


def make_zero_filled(lines, noise=0, seed=0):
    noisy = resample(TRUTH, (*lines, 3)) + np.random.default_rng(seed).normal(0, noise, (*lines, 3))
    return Scan(voxels=acquire(noisy, TRUTH.shape), affine=np.diag([1, 1, 5, 1.0]))


@pytest.mark.parametrize("width", [0.7, 1, 1.35])
@pytest.mark.parametrize("is_masked", [False, True])
def test_the_slice_profile_is_estimated_from_the_voxels(width, is_masked):
    stack = simulate_stack(make_texture(), width=width)
    x, y, z = np.indices(stack.shape)
    mask = is_masked & (np.hypot(x - 48, y - 48) > 52 - np.abs(z - 12))
    acquisition = estimate(stack.replace_voxels(np.where(mask, 0, stack.voxels)))
    assert acquisition.estimated_fwhm_mm == pytest.approx(4 * width, abs=4 * 0.15)


@pytest.mark.parametrize(
    ("true_mm", "header_mm", "low", "high"),
    [(2.4, 4, 2.4, 3.5), (4, 4, 3.7, 4), (4.5, 4, 4, 4), (5.6, 4, 4.6, 5.6), (3, None, 2.8, 3.4)],
    ids=["narrower", "as stated", "a little wider", "far wider", "an unstated gap"],
)
def test_the_profile_narrows_on_little_evidence_and_widens_on_much(true_mm, header_mm, low, high):
    stack = simulate_stack(make_texture(), width=true_mm / 4, slice_thickness=header_mm)
    assert low <= estimate(stack).slice_fwhm_mm <= high


@pytest.mark.parametrize(
    ("header_mm", "options", "expected"),
    [
        (None, {}, (3.4, "default")),
        (3, {}, (3, "header")),
        (8, {}, (5.6, "header")),
        (0.01, {}, (1.6, "header")),
        (3, {"slice_thickness": 7}, (7, "option")),
    ],
)
def test_without_estimates_options_and_headers_decide(header_mm, options, expected):
    acquisition = estimate(replace(STRIPED, slice_thickness=header_mm), estimate=False, **options)
    assert (acquisition.slice_fwhm_mm, acquisition.sources["slice_fwhm_mm"]) == expected
    assert (acquisition.slice_scales, acquisition.noise, acquisition.cut_axes) == (None, 0, ())


@pytest.mark.parametrize("pattern", [(1.03, 0.97), (0.98, 1.02), (1.04, 1, 0.96), (1.05, 1, 1, 1)])
def test_periodic_slice_scales_are_recovered(pattern):
    scales = np.resize(pattern, 24)
    found = estimate(STACK.replace_voxels(np.float32(STACK.voxels * scales))).slice_scales
    np.testing.assert_allclose(found, scales / scales.mean(), atol=0.005)


def test_slice_scales_are_capped():
    found = estimate(STACK.replace_voxels(np.float32(STACK.voxels * STRIPES**12))).slice_scales
    assert 1.09 < max(found) < 1.11


def test_anatomy_shading_and_a_lesion_are_not_stripes():
    voxels = STACK.voxels * np.exp(-np.square(np.linspace(-1, 0.5, 24)), dtype="f")
    voxels[10:70, 10:70, 11] *= 1.5
    assert estimate(STACK.replace_voxels(voxels)).slice_scales is None


@pytest.mark.parametrize(
    "options", [{"stripe_correction": False}, {"image_type": "map"}, {"image_type": "signed"}]
)
def test_stripes_stay_in_a_map_and_on_request(options):
    assert estimate(STRIPED, **options).slice_scales is None


def test_the_order_and_direction_of_the_axes_do_not_change_the_description():
    image = nib.Nifti1Image(STRIPED.voxels, STRIPED.affine).as_reoriented(
        [[1, -1], [2, 1], [0, -1]]
    )
    reoriented = estimate(replace(STRIPED, voxels=np.asarray(image.dataobj), affine=image.affine))
    expected = estimate(STRIPED)
    assert (reoriented.slice_axis, reoriented.estimated_fwhm_mm) == (0, expected.estimated_fwhm_mm)
    assert reoriented.slice_scales == expected.slice_scales[::-1]


@pytest.mark.parametrize(
    ("voxel_size", "encoding", "options", "expected"),
    [
        ((5, 1, 1), None, {}, (0, "estimate")),
        ((3, 2, 2), "2D", {}, (0, "estimate")),
        ((5, 1, 1), None, {"slice_axis": 2}, (2, "option")),
        ((2, 1, 1), "3D", {}, (2, "header")),
        ((4, 0.7, 3), "2D", {}, (2, "header")),
    ],
)
def test_a_stale_slice_axis_yields_to_the_voxels(voxel_size, encoding, options, expected):
    affine = np.diag([*voxel_size, 1.0])
    scan = Scan(voxels=head((8, 20, 20)), affine=affine, slice_axis=2, encoding=encoding)
    acquisition = estimate(scan, **options)
    assert (acquisition.slice_axis, acquisition.sources["slice_axis"]) == expected
    assert plan_upscaling(scan, acquisition).scan.find_slice_axis() == expected[0]


def test_a_series_is_described_by_a_volume_that_holds_signal():
    scan = make_zero_filled((48, 60))
    series = scan.extend_to_series(2, lambda: iter([0 * scan.voxels, scan.voxels]))
    assert estimate(replace(series, head=0 * scan.voxels)) == estimate(scan)


def test_repeats_of_a_protocol_get_one_band_unless_their_voxels_contradict_it():
    repeats = [make_zero_filled((48, 60), noise, seed) for seed, noise in enumerate((2, 20, 40))]
    protocol = estimate_protocol(iter(repeats))
    protocol = msgspec.json.decode(msgspec.json.encode(protocol), type=Acquisition)
    matrices = {estimate_acquisition(scan, protocol=protocol).acquired_matrix for scan in repeats}
    assert matrices == {protocol.acquired_matrix}
    np.testing.assert_allclose(protocol.acquired_matrix, (48, 60, 3), atol=1)
    full = repeats[0].replace_voxels(TRUTH)
    assert estimate_acquisition(full, protocol=protocol).acquired_matrix == TRUTH.shape
    assert estimate_acquisition(STRIPED, protocol=estimate_protocol([STRIPED])) == estimate(STRIPED)


def test_a_factor_and_a_voxel_size_that_give_one_grid_give_one_plan():
    voxels = acquire(resample(head((40, 40, 48)), (40, 40, 24)), (40, 40, 48))
    scan = Scan(voxels=voxels, affine=np.diag([2, 2, 1.5, 1]), slice_axis=2, encoding="3D")
    acquisition = estimate(scan, acquired_matrix=(40, 40, 24))
    by_factor = plan_upscaling(scan, acquisition, factor=(2, 2, 1))
    by_size = plan_upscaling(scan, acquisition, voxel_size=(1, 1, 1.5))
    assert (by_factor.bands, len(by_factor.passes)) == (by_size.bands, len(by_size.passes))


@pytest.mark.parametrize(
    "options",
    [{"slice_thickness": value} for value in (0, -1, np.nan, np.inf, "5")]
    + [{"slice_axis": 3}, {"image_type": "phase"}],
)
def test_invalid_options_are_refused_with_their_value(options):
    with pytest.raises(InputError, match=f"got {next(iter(options.values()))!r}"):
        AcquisitionOptions(**options)
