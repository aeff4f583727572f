"""Images in memory."""

from types import SimpleNamespace

import h5py
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from mrisr_tf import io
from mrisr_tf.errors import InputError
from tests.io.dicom_files import AFFINE, VOXELS, assert_same_image, classic
from tests.io.samples import make_simpleitk_image, write_sample


class ArrayWithAffine(np.ndarray):
    affine = AFFINE


def make_dataset(elements, cardinality=-2):
    """The part of `tf.data.Dataset` that is used, without importing TensorFlow."""
    return SimpleNamespace(as_numpy_iterator=lambda: elements, cardinality=lambda: cardinality)


def test_a_simpleitk_image_comes_back_where_itk_s_own_reader_puts_it(tmp_path):
    image = make_simpleitk_image()
    scan = io.load_image(image)
    assert_same_image(scan, VOXELS, AFFINE)
    result = scan.replace_grid(scan.voxels.repeat(2, 0))
    io.save(result, tmp_path / "a.nii")
    expected, actual = sitk.ReadImage(tmp_path / "a.nii"), io.convert_like(result, image)
    for getter in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        np.testing.assert_allclose(
            getattr(actual, getter)(), getattr(expected, getter)(), atol=1e-4
        )
    np.testing.assert_array_equal(*map(sitk.GetArrayFromImage, (actual, expected)))


@pytest.mark.parametrize("size", [(6, 8), (6, 8, 4, 3)])
def test_a_simpleitk_image_keeps_its_dimension(size):
    image = sitk.Image(size, sitk.sitkInt16)
    image.SetSpacing([1.5, 2, 4, 0.8][: len(size)])
    result = io.convert_like(io.load_image(image), image)
    assert (result.GetSize(), result.GetSpacing()) == (size, image.GetSpacing())


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (VOXELS.view(ArrayWithAffine), r"geometry \(affine\)"),
        (SimpleNamespace(spacing=(1, 1, 5), __array__=VOXELS.__array__), r"geometry \(spacing\)"),
        (classic()[0], r"geometry \(PixelSpacing\)"),
        (sitk.Image((6, 8), sitk.sitkVectorUInt8, 3), "3 components"),
    ],
)
def test_an_object_whose_meaning_would_be_lost_is_refused(image, cause):
    with pytest.raises(InputError, match=cause):
        io.load_image(image)


def test_labels_in_memory_keep_their_type():
    labels = VOXELS.astype(np.int64) + 2**60
    for image in (
        labels,
        nib.Nifti1Image(labels, AFFINE, dtype="i8"),
        make_simpleitk_image(labels),
    ):
        np.testing.assert_array_equal(io.load_image(image, labels=True).voxels, labels, strict=True)


def test_every_kind_of_source_gives_the_same_voxels(tmp_path):
    path, slices = write_sample("one.nii", tmp_path), np.moveaxis(VOXELS, 2, 0)[..., None]
    with h5py.File(write_sample("stack.h5", tmp_path)) as file:
        images = [VOXELS, nib.load(path), file["images"], make_dataset([slices[:4], slices[4]])]
        sources = io.list_sources([tmp_path, path, *images])
        scans = [source.load() for source in sources]
    assert [source.path for source in sources] == [path, tmp_path / "stack.h5", *[None] * 4]
    assert [source.has_independent_slices for source in sources] == [False] * 5 + [True]
    assert [scan.encoding for scan in scans] == [None, "2D", "2D", None, "2D", "2D"]
    for scan in scans:
        np.testing.assert_array_equal(scan.voxels, VOXELS.astype(np.float32), strict=True)
    assert io.list_sources(sources[2:]) == sources[2:]
    assert len(io.list_sources(VOXELS)) == 1


@pytest.mark.parametrize(
    ("scans", "cause"),
    [
        ([], "No scan"),
        (make_dataset([], cardinality=-1), "without end"),
        (make_dataset([(VOXELS, VOXELS)]), "got tuple"),
    ],
)
def test_sources_that_hold_no_usable_scan_are_refused(scans, cause):
    with pytest.raises(InputError, match=cause):
        io.list_sources(scans)
