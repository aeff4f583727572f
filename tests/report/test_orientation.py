import nibabel as nib
import numpy as np
import pytest
from nibabel.orientations import axcodes2ornt, ornt_transform
from PIL import Image
from scipy.spatial.transform import Rotation

from mrisr_tf.report.orientation import get_edge_marks
from mrisr_tf.scan import Scan
from tests.phantoms import head, nifti, oblique_affine
from tests.report.reports import (
    read_paragraph,
    read_pictures,
    read_slice_titles,
    read_texts,
    write_report,
)

EXPECTED_MARKS = {"Axial": "RLAP", "Coronal": "RLSI", "Sagittal": "APSI"}


def make_asymmetric_image(codes):
    """A ball that brightens to the patient's right, anterior and superior, stored as `codes`."""
    right, anterior, superior = np.meshgrid(
        *(np.linspace(-1, 1, size) for size in (14, 16, 12)), indexing="ij"
    )
    is_inside = right**2 + anterior**2 + superior**2 < 0.9
    voxels = 20 + is_inside * (1000 + 400 * right + 300 * anterior + 200 * superior)
    image = nifti(voxels.astype(np.float32), np.diag([2.0, 2, 2, 1]))
    return image.as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(codes)))


@pytest.mark.parametrize("codes", ["RAS", "LAS", "LPS", "PIL", "ASR", "IRP"])
def test_every_stored_orientation_is_shown_in_the_radiological_convention(tmp_path, codes):
    nib.save(make_asymmetric_image(codes), tmp_path / "in.nii")
    page = write_report(tmp_path, tmp_path / "in.nii", estimate=False)
    planes = [plane for plane, _ in read_slice_titles(page)]
    assert planes == ["Axial"] * 4 + ["Coronal"] * 4 + ["Sagittal"] * 4
    for picture in read_pictures(page, "before") + read_pictures(page, "after"):
        (top, bottom), (left, right) = (np.split(picture, 2, axis) for axis in (0, 1))
        assert left.mean() > 1.05 * right.mean()
        assert top.mean() > 1.05 * bottom.mean()
    marks = "".join(read_texts(page, "span", 'class="mark'))
    assert marks == "".join(2 * EXPECTED_MARKS[plane] for plane in planes)
    assert "Radiological convention" in read_paragraph(page, "orientation")

    sagittal = read_pictures(page, "after")[8:]
    (_, leftmost), *_, (_, rightmost) = read_slice_titles(page)[8:]
    assert 1.2 * sagittal[0].mean() < sagittal[-1].mean()
    first_side = "left" if leftmost < rightmost else "right"
    assert page.read_text().count(f"s {first_side}</span>") == 4


def save_without_orientation(directory, suffix, voxels):
    path = directory / f"in{suffix}"
    if suffix == ".npy":
        np.save(path, voxels)
    elif suffix == ".png":
        Image.fromarray(voxels[:, :, 0].astype(np.uint16)).save(path)
    else:
        nib.save((nib.Nifti1Image if suffix == ".nii" else nib.AnalyzeImage)(voxels, None), path)
    return path


@pytest.mark.parametrize("suffix", [".npy", ".png", ".nii", ".img"])
def test_no_side_is_marked_where_the_input_states_none(tmp_path, suffix):
    page = write_report(tmp_path, save_without_orientation(tmp_path, suffix, head((16, 20, 1))))
    assert "left and right are unknown" in read_paragraph(page, "orientation")
    assert read_texts(page, "span", 'class="mark') == []
    assert read_slice_titles(page) == [("Axis 2", 0)]
    assert "superior" not in page.read_text()


def test_analyze_is_marked_if_its_mat_file_states_the_orientation(tmp_path):
    nib.save(nib.Spm2AnalyzeImage(head((16, 20, 1)), oblique_affine()), tmp_path / "in.img")
    page = write_report(tmp_path, tmp_path / "in.img")
    assert read_texts(page, "span", 'class="mark') == list("RLAP") * 2


def test_a_picture_is_shown_as_it_was_stored(tmp_path):
    voxels = head((16, 20, 1))
    voxels[:4, :6] = 1500
    page = write_report(tmp_path, save_without_orientation(tmp_path, ".png", voxels))
    (picture,) = read_pictures(page, "after")
    assert picture.shape == (32, 40)
    assert picture[:6, :10].mean() > 200


@pytest.mark.parametrize(("degrees", "top"), [(20, "A"), (40, "AS"), (-40, "AI")])
def test_a_strongly_oblique_edge_has_two_letters(degrees, top):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
    marks = get_edge_marks(Scan(voxels=np.zeros((2, 2, 2), np.float32), affine=affine), 2)
    assert (marks.left, marks.right, marks.top) == ("R", "L", top)
