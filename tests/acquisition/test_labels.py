from dataclasses import replace

import numpy as np
import pytest
from nibabel.processing import resample_from_to

from mrisr_tf import InputError
from mrisr_tf.acquisition.labels import resize_labels
from mrisr_tf.scan import Scan
from tests.phantoms import head, nifti, oblique_affine

IMAGE = head((64, 60, 6))
TISSUES = np.choose(np.digitize(IMAGE, [300, 625, 875]), [0, 2, 41, 2035]).astype(np.int16)


def make_scan(voxels, affine=None):
    return Scan(voxels=voxels, affine=oblique_affine() if affine is None else affine)


def convert_image(image):
    return make_scan(np.asarray(image.dataobj), image.affine)


@pytest.mark.parametrize("dtype", [np.int16, np.uint32, np.float32, np.float64])
def test_each_new_voxel_takes_the_label_at_its_centre(dtype):
    result = resize_labels(make_scan(TISSUES.astype(dtype)), factor=(2, 3, 1))
    np.testing.assert_array_equal(result.voxels, np.kron(TISSUES, np.ones((2, 3, 1))))
    assert result.is_label_map
    assert result.voxels.dtype.kind in "iu"
    assert resize_labels(make_scan(TISSUES)).shape == (128, 120, 6)


@pytest.mark.parametrize(
    ("offset", "dtype"), [(614454277, np.int32), (2**40, np.float64), (2**60, np.int64)]
)
def test_large_labels_stay_distinct(offset, dtype):
    labels = (TISSUES.astype(np.int64) + offset).astype(dtype)
    result = resize_labels(make_scan(labels))
    assert np.unique(result.voxels).tolist() == [offset + label for label in (0, 2, 41, 2035)]


def test_a_series_of_masks_is_resampled_volume_by_volume():
    masks = np.stack([TISSUES == 7, TISSUES == 2, TISSUES == 41], 3)
    result = resize_labels(make_scan(masks), factor=(2, 1, 1))
    np.testing.assert_array_equal(result.voxels, masks.repeat(2, 0))


def test_like_may_be_cropped_and_reoriented():
    fine = resize_labels(make_scan(TISSUES), factor=(2, 2, 3))
    expected = nifti(fine.voxels, fine.affine).slicer[9:100, 30:, 2:]
    expected = convert_image(expected.as_reoriented([[2, -1], [0, -1], [1, 1]]))
    result = resize_labels(make_scan(TISSUES), like=expected)
    np.testing.assert_array_equal(result.voxels, expected.voxels)
    np.testing.assert_allclose(result.affine, expected.affine)


def test_like_may_be_oblique_and_larger():
    like = make_scan(np.zeros((90, 90, 40), np.float32), np.diag([1.7, 1.7, 1.9, 1]))
    like.affine[:3, 3] = (-90.3, 10.1, 5.2)
    result = resize_labels(make_scan(TISSUES), like=like)
    expected = resample_from_to(nifti(TISSUES), (like.shape, like.affine), 0, "grid-constant")
    assert np.count_nonzero(result.voxels) > 10_000
    assert np.mean(result.voxels != expected.get_fdata()) < 1e-3


def test_a_centre_on_a_boundary_does_not_depend_on_the_storage_order():
    like = make_scan(TISSUES).replace_grid(np.zeros((32, 90, 3), np.float32))
    flipped = convert_image(nifti(TISSUES).as_reoriented([[1, -1], [0, -1], [2, -1]]))
    first, second = (resize_labels(scan, like=like) for scan in (make_scan(TISSUES), flipped))
    np.testing.assert_array_equal(first.voxels, second.voxels)


def test_two_arrays_are_assumed_to_share_a_field_of_view():
    labels, like = (
        Scan(voxels=voxels, affine=np.eye(4), has_geometry=False)
        for voxels in (TISSUES, np.zeros((128, 60, 6), np.float32))
    )
    np.testing.assert_array_equal(resize_labels(labels, like=like).voxels, TISSUES.repeat(2, 0))
    with pytest.raises(InputError, match="label map has no scanner coordinates"):
        resize_labels(labels, like=make_scan(IMAGE))


def test_a_grid_elsewhere_is_refused():
    scan = make_scan(TISSUES)
    elsewhere = replace(scan, affine=scan.affine + np.outer([500, 0, 0, 0], [0, 0, 0, 1]))
    with pytest.raises(InputError, match="outside the field of view"):
        resize_labels(scan, like=elsewhere)


def test_an_image_is_refused_as_labels():
    with pytest.raises(InputError, match="whole numbers"):
        resize_labels(make_scan(IMAGE))


def test_like_gives_its_own_affine_however_close_the_two_are():
    affine = oblique_affine()
    affine[:3, 0] *= 1.005
    result = resize_labels(make_scan(TISSUES), like=make_scan(IMAGE, affine))
    np.testing.assert_array_equal(result.affine, affine)
