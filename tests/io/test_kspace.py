from functools import partial

import numpy as np
import pytest
import scipy.io

from mrisr_tf import io
from tests.io.samples import transform_to_kspace, write_hdf5
from tests.phantoms import head

IMAGE = np.pad(head((25, 30, 12)), ((4, 4), (4, 4), (2, 2)), constant_values=1)
COMPLEX = IMAGE * np.exp(1j * np.linspace(0, 3, IMAGE.shape[1]))[:, None]
ISMRMRD = """<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>
<encodedSpace><fieldOfView_mm><x>132</x><y>76</y><z>7.5</z></fieldOfView_mm></encodedSpace>
<reconSpace><fieldOfView_mm><x>66</x><y>76</y><z>5</z></fieldOfView_mm></reconSpace>
</encoding></ismrmrdHeader>"""


@pytest.mark.parametrize(
    ("array", "encoding"),
    [
        (COMPLEX, None),
        (transform_to_kspace(COMPLEX), "2D"),
        (np.fft.fft2(COMPLEX, axes=(0, 1), norm="ortho"), "2D"),
        (transform_to_kspace(COMPLEX, (0, 1, 2)), "3D"),
    ],
    ids=["image", "centred", "plain fft2", "3-D"],
)
def test_complex_data_give_the_magnitude_image(array, encoding, tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"data": array, "M": np.eye(4), "note": "text"})
    scan = io.load(tmp_path / "a.mat")
    np.testing.assert_allclose(scan.voxels, IMAGE, atol=1e-2)
    assert scan.encoding == encoding


def test_slices_of_k_space_may_come_first(tmp_path):
    np.save(tmp_path / "a.npy", np.moveaxis(transform_to_kspace(COMPLEX), 2, 0))
    scan = io.load(tmp_path / "a.npy")
    np.testing.assert_allclose(np.moveaxis(scan.voxels, 0, 2), IMAGE, atol=1e-2)
    assert scan.slice_axis == 0


def test_coils_are_combined_and_oversampling_is_cut_away(tmp_path):
    oversampled = np.pad(COMPLEX, ((16, 17), (0, 0), (0, 0)))
    angle = np.linspace(0, np.pi / 2, IMAGE.shape[1])[:, None]
    coils = np.stack([oversampled * np.cos(angle), oversampled * 1j * np.sin(angle)], axis=3)
    kspace = transform_to_kspace(coils).transpose(2, 3, 0, 1).astype(np.complex64)
    scan = io.load(write_hdf5(tmp_path / "a.h5", kspace=kspace, ismrmrd_header=ISMRMRD))
    np.testing.assert_allclose(scan.voxels, IMAGE, atol=1e-2)
    np.testing.assert_allclose(scan.voxel_size, (2, 2, 5))


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"kspace": transform_to_kspace(COMPLEX) * (np.arange(38) % 2)[:, None]}, "would alias"),
        ({"kspace": transform_to_kspace(COMPLEX).real}, "no imaginary part"),
        ({"re": COMPLEX.real, "im": COMPLEX.imag}, "holds 2 arrays"),
        ({"kspace": transform_to_kspace(COMPLEX).reshape(33, 38, 8, 2)}, "coils and slices"),
        ({"kspace": COMPLEX * np.nan}, "NaN"),
    ],
)
def test_k_space_that_would_give_a_wrong_image_is_refused(
    variables, cause, tmp_path, get_load_error
):
    scipy.io.savemat(tmp_path / "a.mat", variables)
    assert cause in get_load_error(tmp_path / "a.mat")


def test_other_hdf5_is_refused(tmp_path, get_load_error):
    assert "fastMRI layout" in get_load_error(
        write_hdf5(tmp_path / "a.h5", first=IMAGE, second=IMAGE)
    )


def test_a_variable_named_image_is_never_taken_for_k_space(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"image": transform_to_kspace(COMPLEX)})
    np.testing.assert_allclose(
        io.load(tmp_path / "a.mat").voxels, abs(transform_to_kspace(COMPLEX)), 1e-6
    )


@pytest.mark.parametrize(
    "transform", [transform_to_kspace, partial(np.fft.fft2, axes=(0, 1), norm="ortho")]
)
def test_a_head_that_is_brightest_at_its_edge_stays_in_the_middle(transform, tmp_path):
    x, y = np.meshgrid(*(np.linspace(-1, 1, size) for size in (40, 44)), indexing="ij")
    image = head((40, 44, 3)) * (1 + 2 * (x**2 + y**2))[:, :, None]
    scipy.io.savemat(tmp_path / "a.mat", {"kspace": transform(image)})
    np.testing.assert_allclose(io.load(tmp_path / "a.mat").voxels, image, atol=1e-2)


def test_a_variable_named_image_is_chosen_over_others(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"image": IMAGE, "mask": IMAGE > 300})
    np.testing.assert_array_equal(io.load(tmp_path / "a.mat").voxels, IMAGE)


@pytest.mark.parametrize(
    ("stored_lines", "encoded_mm", "acquired_lines"),
    [(53, 107.5, None), (30, 80, (None, 30, None))],
)
def test_fastmri_gets_the_matrix_that_it_states(stored_lines, encoded_mm, acquired_lines, tmp_path):
    """Oversampling that was rounded to a whole line, and a phase resolution of 75%."""
    template = (
        "<{0}><matrixSize><x>{1}</x><y>{2}</y><z>1</z></matrixSize>"
        "<fieldOfView_mm><x>{3}</x><y>{4}</y><z>5</z></fieldOfView_mm></{0}>"
    )
    spaces = template.format("encodedSpace", 80, stored_lines, 160, encoded_mm)
    spaces += template.format("reconSpace", 40, 40, 80, 80)
    kspace = np.moveaxis(transform_to_kspace(np.ones((80, stored_lines, 2))), 2, 0) + 1e-9
    header = f"<ismrmrdHeader><encoding>{spaces}</encoding></ismrmrdHeader>"
    scan = io.load(write_hdf5(tmp_path / "a.h5", kspace=kspace, ismrmrd_header=header))
    assert (scan.shape, scan.acquired_lines) == ((40, 40, 2), acquired_lines)
    np.testing.assert_allclose(scan.voxel_size, (2, 2, 5))
    np.testing.assert_allclose(scan.voxels, 1, atol=1e-4)
