import nibabel as nib
import numpy as np

import mrisr_tf
from tests.jobs.study.scans import SHAPE, summarize_outcomes, write_scan
from tests.phantoms import head, nifti, oblique_affine

LABELS = 7 * (head(SHAPE) > 400).astype(np.uint8)


def test_label_maps_follow_the_scan_that_shares_their_grid(tmp_path):
    root, out = tmp_path / "in", tmp_path / "out"
    write_scan(root / "images/case1.nii")
    write_scan(root / "drawn/case1.nii", LABELS)
    write_scan(root / "images/lesion_mask.nii", LABELS)
    nib.save(nifti(LABELS, oblique_affine((1.5, 2, 5))), root / "images/atlas_seg.nii")
    assert summarize_outcomes(mrisr_tf.upscale_study(root, out, mrisr_tf.Upscaler(factor=3))) == {
        "images/case1.nii": "upscaled",
        "drawn/case1.nii": "upscaled",
        "images/lesion_mask.nii": "upscaled",
        "images/atlas_seg.nii": "a label map or mask",
    }
    for name in ("drawn/case1.nii", "images/lesion_mask.nii"):
        carried = nib.load(out / name)
        np.testing.assert_array_equal(
            carried.dataobj, LABELS.repeat(3, 0).repeat(3, 1), strict=True
        )
        np.testing.assert_allclose(carried.affine, nib.load(out / "images/case1.nii").affine)


def test_a_mask_added_later_follows_an_up_to_date_scan(mrisr, tmp_path):
    root, out = tmp_path / "in", tmp_path / "out"
    write_scan(root / "flair.nii")
    options = ("--series", "flair", "--image-type", "magnitude")
    mrisr("upscale", root, out, *options)
    write_scan(root / "seg.nii", LABELS)
    write_scan(root / "flair_mask.nii", LABELS)
    assert "2 upscaled, 1 up to date" in mrisr("upscale", root, out, *options).err
    assert "3 up to date" in mrisr("upscale", root, out, *options).err
    for name in ("seg.nii", "flair_mask.nii"):
        assert set(np.unique(nib.load(out / name).dataobj)) == {0, 7}


def test_of_two_new_grids_a_mask_takes_that_of_the_scan_with_its_name(tmp_path):
    root, out = tmp_path / "in", tmp_path / "out"
    write_scan(root / "mprage.nii", MRAcquisitionType="3D")
    write_scan(root / "flair.nii")
    for name in ("mprage", "flair"):
        write_scan(root / f"{name}_mask.nii", LABELS)
    mrisr_tf.upscale_study(root, out)
    shapes = {path.stem: nib.load(path).shape for path in out.glob("*.nii")}
    assert shapes["mprage_mask"] == shapes["mprage"] != shapes["flair"] == shapes["flair_mask"]


def test_a_carried_mask_neither_replaces_another_nor_lands_among_the_inputs(tmp_path):
    root = tmp_path / "in"
    write_scan(root / "t1.nii")
    write_scan(root / "lesion_mask.mgz", LABELS)
    write_scan(root / "lesion_mask.nii", 2 * LABELS)
    write_scan(root / "in/seg.nii", LABELS)
    outcomes = mrisr_tf.upscale_study(root, tmp_path, series="t1", nifti=True, overwrite=True)
    found = summarize_outcomes(outcomes)
    assert (found["lesion_mask.mgz"], "rename one" in found["lesion_mask.nii"]) == (
        "upscaled",
        True,
    )
    assert nib.load(tmp_path / "lesion_mask.nii.gz").get_fdata().max() == 7
    assert "among the inputs" in found["in/seg.nii"]


def test_a_mask_with_reordered_or_reversed_axes_is_carried_in_its_own_axis_order(tmp_path):
    root, out = tmp_path / "in", tmp_path / "out"
    write_scan(root / "t2.nii")
    mask = nib.load(write_scan(root / "plain_mask.nii", LABELS))
    transforms = {
        "reversed_mask.nii": [[0, -1], [1, 1], [2, -1]],
        "reordered_mask.nii": [[1, 1], [2, -1], [0, 1]],
    }
    for name, transform in transforms.items():
        nib.save(mask.as_reoriented(np.array(transform)), root / name)
    nib.save(nib.Nifti1Image(LABELS, mask.affine * (-1, 1, 1, 1)), root / "elsewhere_mask.nii")
    outcomes = mrisr_tf.upscale_study(root, out, mrisr_tf.Upscaler(factor=(2, 1.5, 1)))
    assert summarize_outcomes(outcomes)["elsewhere_mask.nii"] == "a label map or mask"
    for name, transform in transforms.items():
        carried = nib.load(out / name)
        expected = nib.load(out / "plain_mask.nii").as_reoriented(np.array(transform))
        np.testing.assert_array_equal(carried.dataobj, expected.dataobj)
        np.testing.assert_allclose(carried.affine, expected.affine, atol=1e-4)
