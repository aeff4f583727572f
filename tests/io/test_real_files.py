import subprocess

import dcm2niix
import nibabel as nib
import numpy as np
import pytest

from mrisr_tf import io
from mrisr_tf.inference.plan import plan_upscaling
from tests.io.dicom_files import assert_same_image, list_dciodvfy_errors, run_dcm2niix


@pytest.mark.parametrize(
    ("name", "series", "lines"),
    [
        ("dicom-philips", None, (256, 256, None)),
        ("dicom-siemens-enhanced-2mm", None, (128, 128, None)),
        ("dicom-siemens-implicit-zero-filled", None, (256, 256, None)),
        ("dicom-uih-sagittal-zero-filled", None, (230, 256, None)),
        ("dicom-two-series", "T2", (269, 512, None)),
    ],
)
def test_real_dicom_goes_in_and_out(name, series, lines, real_data, tmp_path):
    scan = io.load(real_data / "formats" / name, series=series)
    assert scan.acquired_lines == lines
    result = scan.replace_grid(scan.voxels[::2, ::3, ::2] * 1.01)
    io.save(result, tmp_path / "out", provenance={"Operation": "upscale"})
    step = scan.dicom.value_scale * scan.dicom.header.get("RescaleSlope", 1)
    image = run_dcm2niix(tmp_path / "out", tmp_path)
    assert_same_image(result, image.dataobj, image.affine, atol=0.501 * step)
    assert list_dciodvfy_errors(tmp_path / "out" / "000001.dcm") == set()


def test_the_real_missing_slice_is_named(real_data, get_load_error):
    assert "missing 1 slice" in get_load_error(
        real_data / "formats" / "dicom-two-series", series="5"
    )


@pytest.mark.parametrize("name", ["hku6a-T1", "hku6a-T2", "hku7b-T1", "hku7b-T2"])
def test_real_k_space_gives_the_published_image(name, real_data):
    scan = io.load(real_data / "formats" / f"kspace-{name}-55mT.mat")
    published = nib.load(real_data / "low-field" / f"{name.replace('-', '_')}-55mT.nii.gz")
    # Raw k-space has no orientation: that image is transposed, and mirrored about the origin.
    expected = np.roll(published.get_fdata().transpose(1, 0, 2)[:, ::-1], 1, axis=(0, 1))
    np.testing.assert_allclose(scan.voxels, expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize(
    "name", ["philips", "siemens-implicit-zero-filled", "uih-sagittal-zero-filled"]
)
def test_a_series_converted_by_dcm2niix_gets_the_same_plan(name, real_data, tmp_path):
    directory = real_data / "formats" / f"dicom-{name}"
    command = [dcm2niix.bin, "-g", "i", "-z", "n", "-f", "scan", "-o", tmp_path, directory]
    subprocess.run(command, check=True, capture_output=True)

    def get_anatomical_plan(path):
        plan = plan_upscaling(io.load(path))
        world_axes = plan.scan.orientation[:, 0]
        return np.take(plan.bands, world_axes.argsort()).tolist(), world_axes[plan.scan.slice_axis]

    assert get_anatomical_plan(tmp_path / "scan.nii") == get_anatomical_plan(directory)
