import numpy as np
import pytest
from nibabel.affines import apply_affine

from mrisr_tf.scan import Scan, replace_nonfinite
from tests.phantoms import oblique_affine


def make_scan(shape=(8, 10, 4), voxel_size=(1, 1, 5), **header):
    return Scan(voxels=np.zeros(shape, np.float32), affine=oblique_affine(voxel_size), **header)


def test_a_new_grid_keeps_the_corners_of_the_field_of_view():
    old = make_scan()
    new = old.replace_grid(np.zeros((13, 20, 9), np.float32))
    corners = [apply_affine(s.affine, [[-0.5] * 3, np.subtract(s.shape, 0.5)]) for s in (old, new)]
    np.testing.assert_allclose(*corners)


def test_a_new_grid_forgets_what_held_only_for_the_old():
    fields = {"PhaseEncodingDirection": "i", "TotalReadoutTime": 0.007, "SliceTiming": [0, 1, 2, 3]}
    old = make_scan(slice_thickness=4, acquired_lines=(4, 5, None), fields=fields)
    assert old.replace_grid(old.voxels).acquired_lines is None
    assert old.replace_grid(old.voxels).fields == fields
    new = old.replace_grid(np.zeros((16, 10, 8), np.float32))
    assert new.slice_thickness is None
    assert new.fields == {"PhaseEncodingDirection": "i", "TotalReadoutTime": pytest.approx(0.015)}


@pytest.mark.parametrize(
    ("scan", "slice_axis", "fourier_axes"),
    [
        (make_scan(voxel_size=(5, 1, 1)), 0, [1, 2]),
        (make_scan(voxel_size=(1, 1, 1)), 2, [0, 1, 2]),
        (make_scan(voxel_size=(1, 1, 1), slice_axis=1, encoding="2D"), 1, [0, 2]),
        (make_scan(encoding="3D"), 2, [0, 1, 2]),
        (make_scan((8, 1, 8), encoding="3D"), 1, [0, 2]),
    ],
)
def test_the_axes_are_as_stated_or_follow_the_voxel_shape(scan, slice_axis, fourier_axes):
    assert (scan.find_slice_axis(), scan.find_fourier_axes()) == (slice_axis, fourier_axes)


def test_nan_and_infinity_become_zero_in_a_copy():
    voxels = np.array([np.nan, np.inf, -2], np.float32)
    assert replace_nonfinite(voxels).tolist() == [0, 0, -2]
    assert np.isnan(voxels[0])
