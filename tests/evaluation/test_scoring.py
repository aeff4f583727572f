import json

import h5py
import matplotlib.image
import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from skimage import metrics as reference

import mrisr_tf
from mrisr_tf.evaluation import baselines, metrics
from mrisr_tf.runtimes import open_runtime
from tests.phantoms import acquire, gain_db, head, nifti, relative_error, resample, zero_fill

TRUTH = head((48, 57, 9))
COARSE = acquire(TRUTH, (24, 19, 9))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("slice_axis", range(3))
def test_metrics_match_scikit_image(scale, slice_axis):
    image, truth = zero_fill(COARSE, TRUTH.shape) * scale, TRUTH * scale
    options = {"data_range": float(truth.max())}
    pair = truth.astype(float), image.astype(float)
    assert metrics.compute_psnr(image, truth) == pytest.approx(
        reference.peak_signal_noise_ratio(*pair, **options), abs=1e-3
    )
    assert metrics.compute_ssim(image, truth, slice_axis=slice_axis) == pytest.approx(
        reference.structural_similarity(*pair, channel_axis=slice_axis, **options), abs=1e-4
    )


def test_baselines_match_their_references():
    shape = (48, 57, 13)
    zoom = np.divide(shape, COARSE.shape)
    for order, name in ((0, "nearest"), (1, "linear"), (3, "cubic")):
        expected = ndimage.zoom(COARSE, zoom, order=order, mode="nearest", grid_mode=True).clip(0)
        assert relative_error(baselines.BASELINES[name](COARSE, shape), expected) < 1e-5
    assert relative_error(baselines.zero_fill(COARSE, shape), zero_fill(COARSE, shape)) < 1e-5


def test_total_variation_keeps_the_data_and_removes_ringing():
    truth = TRUTH - 300  # Signed, so that nothing is clipped.
    coarse = resample(truth, COARSE.shape).real.astype(np.float32)
    result, plain = (
        baselines.minimize_total_variation(coarse, truth.shape),
        resample(coarse, truth.shape).real,
    )

    def variation(image):
        return np.hypot(*(np.roll(image, -1, axis) - image for axis in (0, 1))).sum()

    assert relative_error(resample(result, coarse.shape).real, coarse) < 1e-5
    assert variation(result) < 0.95 * variation(plain)
    assert gain_db(result, plain, truth) > 0.2


@pytest.fixture
def scans(tmp_path):
    nib.save(nifti(TRUTH), tmp_path / "[bold]a.nii")
    nib.save(nifti(head(seed=1)), tmp_path / "b.nii.gz")
    return tmp_path


def test_evaluate_gives_the_gain_that_upscale_achieves(mrisr, scans):
    report = json.loads(
        mrisr("evaluate", scans, "--factor", "2,3,1", "--baseline", "cubic", "--json").out
    )
    gains = [row["gain_db"] for row in report["scores"]]
    result = mrisr_tf.upscale(COARSE, factor=(2, 3, 1))
    assert [row["method"] for row in report["means"]] == ["zero-filling", "cubic", "fast"]
    assert gains[0] == 0
    expected = gain_db(result, zero_fill(COARSE, TRUTH.shape), TRUTH)
    assert gains[2] == pytest.approx(expected, abs=0.01)
    rate = metrics.compute_resolution_rate(result, lines=(24, 19, None))
    assert report["scores"][2]["resolution_rate"] == pytest.approx(rate, abs=1e-4)
    high = metrics.compute_kspace_psnr(result, TRUTH, lines=(24, 19, None)).high
    assert report["scores"][2]["high_band_psnr_db"] == pytest.approx(high, abs=0.01)
    assert report["means"][2]["gain_db"] == pytest.approx((gains[2] + gains[5]) / 2)


def test_evaluate_takes_scans_in_memory_and_one_model_or_runtime(scans, tmp_path):
    options = {"factor": (2, 3, 1), "baselines": "cubic"}
    expected = mrisr_tf.evaluate(scans / "[bold]a.nii", models="fast", **options)
    assert [score.method for score in expected] == ["zero-filling", "cubic", "fast"]
    with h5py.File(tmp_path / "stack.h5", "w") as file:
        stack = file.create_dataset("slices", data=np.moveaxis(TRUTH, 2, 0))
        scores = mrisr_tf.evaluate(
            [TRUTH, nifti(TRUTH), stack], models=open_runtime("fast"), **options
        )
    gains = [score.gain_db for score in scores[2::3]]
    assert gains == pytest.approx([expected[2].gain_db] * 3, abs=0.01)


def test_the_table_has_a_row_for_each_scan_and_method(mrisr, scans):
    lines = mrisr("evaluate", scans, "--model", "fast", "--model", "fast").out.splitlines()
    assert len(lines) == 1 + 3 * 7
    assert lines[1].split()[:2] == [str(scans / "[bold]a.nii"), "zero-filling"]


def test_what_cannot_be_scored_is_refused(mrisr, scans):
    mrisr("evaluate", scans, "--factor", "1").assert_refused("removes nothing")
    mrisr("evaluate", scans, "--baseline", "cubik").assert_refused("cubik", "cubic")
    nib.save(nifti(0 * TRUTH), scans / "c.nii")
    mrisr("evaluate", scans).assert_refused("c.nii", "blank")


def test_the_demo_gains_and_saves_its_picture(mrisr, tmp_path):
    outcome = mrisr("demo", tmp_path / "new" / "directory")
    assert float(outcome.out.split("gain of ")[1].split()[0]) > 0.5
    picture = matplotlib.image.imread(tmp_path / "new" / "directory" / "mrisr-demo.png")
    assert picture.shape[:2] == (840, 1100)
    assert picture[..., 0].std() > 0.2
