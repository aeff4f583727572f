import numpy as np
import pytest

from mrisr_tf import io, upscale_file
from mrisr_tf.acquisition.apodization import ApodizationWindow
from mrisr_tf.acquisition.noise import estimate_noise, is_noisy
from mrisr_tf.inference.data_consistency import measure_data_consistency_error
from mrisr_tf.inference.passes import run_plan
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.jobs.settings import Upscaler
from mrisr_tf.runtimes import open_runtime
from mrisr_tf.scan import Scan
from tests.jobs.study.scans import write_scan
from tests.phantoms import filtered, folds, gain_db, oblique_affine, resample, tukey, with_noise

SIGMA = 60
TRUTH = folds((192, 224, 8))
NOISY = with_noise(resample(TRUTH, (96, 112, 8)), SIGMA)
MAGNITUDE = abs(NOISY)


def make_plan(voxels, voxel_size=(1.5, 2, 6), *, denoise=True, **options):
    scan = Scan(voxels=np.float32(voxels), affine=oblique_affine(voxel_size))
    return plan_upscaling(scan, denoise=denoise, **options)


IMAGES = {
    "plain": (MAGNITUDE, SIGMA),
    "masked": (MAGNITUDE * (TRUTH[::2, ::2] > 100), SIGMA),
    "NaN outside": (np.where(TRUTH[::2, ::2] > 100, MAGNITUDE, np.nan), SIGMA),
    "no air": (MAGNITUDE[24:72, 28:84], SIGMA),
    "zero-filled": (abs(resample(NOISY, (192, 160, 8))), SIGMA),
    "filtered": (abs(filtered(NOISY, tukey(0.4))), SIGMA * 0.75),
    "real part": (NOISY.real, SIGMA),
    "negated": (-MAGNITUDE, SIGMA),
    "z-scored": ((MAGNITUDE - 300) / 600, SIGMA / 600),
    "series": (np.stack([MAGNITUDE, MAGNITUDE[::-1]], 3), SIGMA),
}


@pytest.mark.parametrize(("image", "sigma"), IMAGES.values(), ids=IMAGES)
def test_the_noise_is_estimated(image, sigma):
    assert make_plan(image).noise == pytest.approx(sigma, rel=0.25)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("sigma", [12, 40])
def test_the_noise_of_thick_slices_is_estimated(sigma, masked):
    stack = TRUTH.reshape(192, 224, 2, 4).mean(3)
    plan = make_plan(abs(with_noise(stack, sigma)) * (stack > 100 * masked), factor=(1, 1, 4))
    assert plan.noise == pytest.approx(sigma, rel=0.25)
    assert is_noisy(plan.scan, plan.noise) == (sigma == 40)


def test_noise_is_found_behind_a_window_as_wide_as_the_band():
    scan, hann = make_plan(abs(filtered(NOISY, tukey(1)))).scan, ApodizationWindow(knee=0, end=1)
    noise = estimate_noise(scan, scan.shape, {0: hann, 1: hann})
    assert noise == pytest.approx(0.375 * SIGMA, rel=0.25)


@pytest.mark.parametrize("shape", [(2, 2, 1), (3, 9, 2), (64, 64, 2)])
@pytest.mark.parametrize("value", [0, 7, -7, np.nan])
@pytest.mark.filterwarnings("error")
def test_a_flat_or_tiny_scan_has_no_noise(shape, value):
    assert make_plan(np.full(shape, value)).noise == 0


def test_acquired_kspace_is_kept_unless_asked():
    assert make_plan(MAGNITUDE, denoise=False).noise == 0
    assert make_plan(MAGNITUDE).record()["NoiseTolerance"] == pytest.approx(SIGMA, rel=0.1)


def test_denoising_comes_closer_to_the_truth():
    denoised, kept = (
        run_plan(make_plan(MAGNITUDE, denoise=denoise), open_runtime("fast")).voxels
        for denoise in (True, False)
    )
    assert gain_db(denoised, kept, TRUTH) > 1


@pytest.mark.parametrize(
    ("voxel_size", "factor"),
    [
        ((2, 2, 6), 1),
        ((2, 2, 6), 2),
        ((2, 2, 2), 2),
        ((2, 2, 6), (1, 1, 3)),
        ((2, 2, 6), (2, 2, 3)),
    ],
)
def test_acquired_kspace_moves_by_no_more_than_the_noise_over_all_passes(voxel_size, factor):
    image, runtime = MAGNITUDE[:48, :56], open_runtime("fast")
    job = make_plan(image, voxel_size, factor=factor)
    moved = (
        measure_data_consistency_error(job, run_plan(job, runtime)) / 100 * np.mean(image**2) ** 0.5
    )
    assert 0.1 * job.noise < moved < 1.03 * job.noise


def test_a_later_volume_on_a_smaller_scale_is_not_erased(tmp_path):
    image = np.float32(MAGNITUDE[:, :, 3:5])
    source = write_scan(tmp_path / "in.nii", np.stack([image, image / 128], 3))
    upscale_file(source, tmp_path / "out.nii", Upscaler(denoise=True))
    bright, faint = io.load(tmp_path / "out.nii").volumes
    np.testing.assert_allclose(128 * faint, bright, atol=1e-3 * bright.max())


def test_the_command_says_when_it_finds_no_noise(mrisr, tmp_path):
    source = write_scan(tmp_path / "in.nii", np.zeros((16, 16, 2), np.float32))
    assert "changed nothing" in mrisr("upscale", source, tmp_path / "out.nii", "--denoise").err


@pytest.mark.parametrize("name", ["hku6a_T1", "hku6a_T2", "hku7b_FLAIR"])
def test_low_field_scans_agree_with_their_corners(real_data, name):
    scan = io.load(real_data / "low-field" / f"{name}-55mT.nii.gz")
    in_corner = np.sqrt(np.mean(scan.voxels[2:14, 2:14] ** 2) / 2)
    assert 0.5 < plan_upscaling(scan, denoise=True).noise / in_corner < 1.2
