from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, signal

from mrisr_tf import io
from mrisr_tf.acquisition.band import estimate_bands, select_signal_volumes
from mrisr_tf.scan import Scan
from tests.phantoms import acquire, folds, head, oblique_affine, resample, with_noise

HIGH_RESOLUTION = head((160, 144, 4))
TEXTURED = abs(with_noise(folds((160, 144, 4)), 15))
TUKEY = np.fft.ifftshift(signal.windows.tukey(100, 0.3, sym=False))[:, None, None]


def make_scan(voxels, **header):
    return Scan(voxels=np.float32(voxels), affine=oblique_affine(), **header)


def estimate_lines(voxels):
    return tuple(band.lines for band in estimate_bands([make_scan(voxels)]))


def make_zero_filled(lines, window=1, image=HIGH_RESOLUTION):
    measured = resample(image, (lines, 144, 4))
    return abs(resample(np.fft.ifft(np.fft.fft(measured, axis=0) * window, axis=0), image.shape))


@pytest.mark.parametrize("lines", [40, 53, 64, 80, 81, 107, 120, 136, 144])
def test_a_plain_band_is_found_to_the_line(lines):
    assert estimate_lines(make_zero_filled(lines)) == pytest.approx((lines, 144, 4), abs=1)


def test_an_apodized_band_is_found_after_rounding_to_integers():
    assert estimate_lines(np.rint(make_zero_filled(100, TUKEY)))[0] == pytest.approx(100, abs=6)


def test_a_band_is_found_behind_a_mask():
    masked = make_zero_filled(100, image=TEXTURED) * (folds((160, 144, 4)) > 200)
    assert estimate_lines(masked) == pytest.approx((100, 144, 4), abs=4)


@pytest.mark.parametrize("size", [33, 48, 80, 127, 160])
@pytest.mark.parametrize("noise", [0, 30, 300])
@pytest.mark.parametrize("masked", [False, True])
def test_a_scan_that_fills_its_grid_is_not_mistaken(size, noise, masked):
    stored = acquire(HIGH_RESOLUTION, (size, size - 16, 4))
    noisy = abs(stored + np.random.default_rng(size).normal(0, noise, stored.shape))
    assert estimate_lines(noisy * (stored > 300) if masked else noisy) == stored.shape


@pytest.mark.parametrize("shape", [(96, 120, 3), (128, 144, 3), (200, 240, 2)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 500), (1, -300), (-1, 0), (-1, 1000)])
def test_the_lobes_of_the_skulls_spectrum_are_no_edge(shape, scale, offset):
    assert estimate_lines(scale * head(shape) + offset) == shape


@pytest.mark.parametrize("convert", [np.float32, np.rint])
@pytest.mark.parametrize(
    ("smooth", "width"),
    [(ndimage.gaussian_filter, sigma) for sigma in (0.8, 1.5, 3)]
    + [(ndimage.uniform_filter, 3), (ndimage.median_filter, 3)],
)
def test_smoothing_is_not_zero_filling(smooth, width, convert):
    assert estimate_lines(convert(smooth(TEXTURED, width, axes=(0, 1)))) == TEXTURED.shape


@pytest.mark.parametrize("value", [0, 7, np.nan])
@pytest.mark.filterwarnings("error")
def test_a_uniform_volume_fills_its_grid(value):
    assert estimate_lines(np.full((64, 64, 2), value)) == (64, 64, 2)


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (2e35, 0), (1 / 300, -1)])
@pytest.mark.filterwarnings("error")
def test_the_band_does_not_depend_on_the_intensity_scale(scale, offset):
    assert estimate_lines(make_zero_filled(107) * scale + offset) == (107, 144, 4)


def test_a_header_is_believed_unless_the_voxels_contradict_it():
    scan = make_scan(make_zero_filled(100, TUKEY), acquired_lines=(100, 72, None))
    assert estimate_bands([scan]) == ((100, "header"), (144, "default"), (4, "default"))
    assert estimate_bands([scan], estimate=False)[:2] == ((100, "header"), (72, "header"))
    for stale in (50, 150):
        assert estimate_bands([replace(scan, acquired_lines=(stale, None, None))])[0] == (
            pytest.approx(100, abs=6),
            "estimate",
        )
    plain = make_scan(make_zero_filled(100), acquired_lines=(84, None, None))
    assert estimate_bands([plain])[0] == (100, "estimate")


def test_a_header_is_believed_where_distortion_correction_spread_the_edge():
    warp = np.indices(TEXTURED.shape, float)
    warp[0] += 1.5e-5 * (warp[0] - 80) ** 3
    warped = ndimage.map_coordinates(make_zero_filled(80, image=TEXTURED), warp, order=1)
    assert estimate_lines(warped)[0] > 84
    assert estimate_bands([make_scan(warped, acquired_lines=(80, None, None))])[0] == (80, "header")


def test_a_series_is_judged_by_its_first_volumes_with_signal():
    image, read_indices = np.float32(make_zero_filled(107)), []

    def read_volumes():
        for index in range(100):
            read_indices.append(index)
            yield image * (index > 1)

    series = make_scan(0 * image).extend_to_series(100, read_volumes)
    assert estimate_bands([series])[0] == (107, "estimate")
    assert read_indices == list(range(6))
    (blank,) = select_signal_volumes([make_scan(np.zeros((8, 8, 2, 3)))])
    assert blank.array_shape == (8, 8, 2)


@pytest.mark.parametrize(
    ("name", "fractions"),
    [
        ("train/ljub01_FLAIR-s1", (0.72, 1)),
        ("train/ljub03_T1-s2", (0.78, 1)),
        ("train/toshiba105074_FLAIR", (0.61, 1)),
        ("train/adi_T1", (1, 1)),
        ("low-field/hku7a_FLAIR-55mT", (1, 1)),
    ],
)
def test_odd_and_even_slices_of_real_scans_agree(real_data, name, fractions):
    scan = io.load(real_data / f"{name}.nii.gz").resolve_geometry()
    odd, even = (
        [band.lines for band in estimate_bands([scan.replace_voxels(scan.voxels[..., first::2])])]
        for first in (1, 0)
    )
    np.testing.assert_allclose(odd[:2], even[:2], rtol=0.02)
    np.testing.assert_allclose(np.divide(odd, scan.shape)[:2], fractions, atol=0.04)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("uih-sagittal-zero-filled", (230, 256, 6)),
        ("siemens-implicit-zero-filled", (256, 256, 6)),
        ("philips", (256, 256, 12)),
    ],
)
def test_headers_of_real_dicom_series_are_believed(real_data, name, expected):
    bands = estimate_bands([io.load(real_data / "formats" / f"dicom-{name}")])
    assert tuple(band.lines for band in bands) == expected


def test_a_real_series_keeps_its_band_without_its_header(real_data):
    scan = io.load(real_data / "formats" / "dicom-siemens-implicit-zero-filled")
    bands = estimate_bands([replace(scan, acquired_lines=None)])
    assert [band.lines for band in bands] == pytest.approx((256, 256, 6), rel=0.02)
