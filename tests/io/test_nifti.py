import gzip

import nibabel as nib
import numpy as np
import pytest

from mrisr_tf import io
from tests.io.dicom_files import AFFINE, PATIENT, VOXELS
from tests.phantoms import nifti

OTHER_AFFINE = np.diag([2.0, 2.0, 2.0, 1.0])


@pytest.fixture
def load_and_save(tmp_path):
    """Load an image's file and save it: returns the scan, and the result as nibabel reads it."""

    def run(image):
        image.to_filename(tmp_path / "in.nii")
        scan = io.load(tmp_path / "in.nii")
        io.save(scan, tmp_path / "out.nii")
        return scan, nib.load(tmp_path / "out.nii", mmap=False)

    return run


@pytest.mark.parametrize("dtype", ["<i2", ">i2", "<u2", "<i4"])
def test_the_header_s_scale_is_applied_up_to_the_type_s_limits(dtype, load_and_save):
    limits = np.iinfo(dtype)
    stored = np.linspace(limits.min, limits.max, 60).reshape(3, 4, 5).astype(dtype)
    image = nib.Nifti1Image(stored, AFFINE, nib.Nifti1Header(endianness=dtype[0]), dtype=dtype)
    image.header.set_slope_inter(0.25, -100)
    _, result = load_and_save(image)
    np.testing.assert_allclose(result.get_fdata(), stored * 0.25 - 100, rtol=1e-7)


@pytest.mark.parametrize(
    ("qform", "sform", "codes"),
    [(AFFINE, None, (1, 0)), (None, AFFINE, (0, 4)), (OTHER_AFFINE, AFFINE, (4, 4))],
)
def test_the_form_that_nibabel_follows_is_kept(qform, sform, codes, load_and_save, caplog):
    image = nib.Nifti1Image(VOXELS, None)
    image.header.set_qform(qform, 0 if qform is None else 1)
    image.header.set_sform(sform, 0 if sform is None else 4)
    _, result = load_and_save(image)
    assert (result.header["qform_code"], result.header["sform_code"]) == codes
    np.testing.assert_allclose(result.get_qform(), AFFINE, atol=1e-4)
    np.testing.assert_allclose(result.get_sform(), AFFINE, atol=1e-4)
    assert ("disagree" in caplog.text) == (qform is OTHER_AFFINE)


def test_a_shear_is_kept_in_the_sform_alone(load_and_save):
    sheared = AFFINE.copy()
    sheared[0, 2] += 2
    _, result = load_and_save(nifti(VOXELS, sheared))
    assert result.header["qform_code"] == 0
    np.testing.assert_allclose(result.affine, sheared, atol=1e-4)


@pytest.mark.parametrize(("unit", "millimetres"), [("meter", 1000), ("micron", 0.001)])
def test_units_are_converted_on_reading_and_kept_on_writing(unit, millimetres, load_and_save):
    stored = np.diag([1 / millimetres] * 3 + [1]) @ AFFINE
    image = nifti(VOXELS[..., None].repeat(2, 3), stored)
    image.header.set_xyzt_units(unit, "msec")
    image.header["pixdim"][4] = 800
    scan, result = load_and_save(image)
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-4)
    assert scan.repetition_time == pytest.approx(0.8)
    assert (result.header.get_xyzt_units(), result.header["pixdim"][4]) == ((unit, "msec"), 800)
    np.testing.assert_allclose(result.affine, stored, rtol=1e-5)


def test_a_complex_image_gives_its_magnitude(load_and_save):
    scan, _ = load_and_save(nifti((VOXELS * (0.6 - 0.8j)).astype(np.complex64)))
    np.testing.assert_allclose(scan.voxels, VOXELS, rtol=1e-6)


def test_free_text_and_extensions_are_not_copied(load_and_save, tmp_path):
    image = nib.Nifti2Image(VOXELS, AFFINE)
    for field in ("descrip", "aux_file", "intent_name"):
        image.header[field] = PATIENT
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", PATIENT.encode()))
    _, result = load_and_save(image)
    assert isinstance(result, nib.Nifti2Image)
    np.testing.assert_array_equal(result.dataobj, VOXELS)
    assert b"Hidden" not in (tmp_path / "out.nii").read_bytes()


def test_a_file_reads_the_same_however_it_was_zipped(tmp_path):
    data = nifti(VOXELS).to_bytes()
    in_blocks = gzip.compress(data[:999]) + gzip.compress(data[999:])
    for name, content in {"a.nii.gz": data, "b.nii": in_blocks}.items():
        (tmp_path / name).write_bytes(content)
        np.testing.assert_array_equal(io.load(tmp_path / name).voxels, VOXELS)


def test_a_voxel_size_of_zero_is_not_taken_for_one(tmp_path, get_load_error):
    data = bytearray(nib.Nifti1Image(VOXELS, None).to_bytes())
    data[80:84] = bytes(4)
    (tmp_path / "a.nii").write_bytes(data)
    assert "voxel size of zero" in get_load_error(tmp_path / "a.nii")


def test_values_past_float32_are_refused(tmp_path, get_load_error):
    nifti(VOXELS * 1e300).to_filename(tmp_path / "a.nii")
    assert "past float32" in get_load_error(tmp_path / "a.nii")


def test_the_caller_s_image_is_not_changed():
    image = nifti(VOXELS.astype(np.float32))
    image.header.set_xyzt_units("meter")
    before = image.to_bytes(), image.affine.tolist()
    result = io.nifti.convert_to_nibabel(io.nifti.convert_from_nibabel(image))
    assert (image.to_bytes(), image.affine.tolist()) == before
    np.testing.assert_allclose(result.affine, image.affine, atol=1e-4)


def test_a_broken_qform_is_overridden_by_the_sform(load_and_save):
    image = nifti(VOXELS, AFFINE)
    image.header["quatern_b"] = 2
    np.testing.assert_allclose(load_and_save(image)[1].get_qform(), AFFINE, atol=1e-4)


@pytest.mark.parametrize("name", ["a.nii", "a.hdr"])
@pytest.mark.parametrize(
    ("slope", "intercept", "factor"), [(2, np.inf, 2), (3, np.nan, 3), (np.inf, 5, 1), (0, 5, 1)]
)
def test_a_scale_field_that_is_not_finite_counts_as_zero(name, slope, intercept, factor, tmp_path):
    nib.save(nifti(VOXELS), tmp_path / name)
    data = bytearray((tmp_path / name).read_bytes())
    data[112:120] = np.array([slope, intercept], "f4").tobytes()
    (tmp_path / name).write_bytes(data)
    np.testing.assert_array_equal(io.load(tmp_path / name).voxels, VOXELS * factor)


@pytest.mark.parametrize(("shape", "is_kept"), [((40, 48, 5), True), ((20, 24, 10), False)])
def test_slice_timing_is_kept_with_the_slices(shape, is_kept, load_and_save):
    image = nifti(VOXELS)
    image.header.set_dim_info(0, 1, 2)
    image.header.set_slice_times([0, 0.75, 0.25, 1, 0.5])
    result = load_and_save(image)[0].replace_grid(np.ones(shape, np.float32))
    header = io.nifti.convert_to_nibabel(result).header
    assert header.get_dim_info() == (0, 1, 2)
    assert bool(header["slice_code"]) == is_kept
    assert not is_kept or header.get_slice_times() == image.header.get_slice_times()
