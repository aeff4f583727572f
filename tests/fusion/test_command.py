"""`mrisr fuse` on files, DICOM series and studies."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from mrisr_tf import InputError, fuse_stacks, io
from mrisr_tf.jobs.study.entries import Entry
from mrisr_tf.jobs.study.stack_groups import Candidate, group_candidates
from mrisr_tf.scan import Scan
from tests.fusion.simulation import make_pose, simulate_stack
from tests.io.dicom_files import PATIENT, classic, write


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_images(images):
    for name, image in images.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        nib.save(image, name)


def write_series(image, axis, number, **fields):
    order = [*(other for other in range(3) if other != axis), axis]
    affine = np.diag([-1, -1, 1, 1]) @ image.affine[:, [*order, 3]]
    datasets = classic(image.get_fdata().transpose(order).astype(np.uint16), number, **fields)
    for index, dataset in enumerate(datasets):
        dataset.ImageOrientationPatient = (affine[:3, :2].T / 2).ravel().tolist()
        dataset.ImagePositionPatient = (affine @ (0, 0, index, 1))[:3].tolist()
        dataset.PixelSpacing, dataset.SliceThickness, dataset.SpacingBetweenSlices = [2, 2], 8, 8
        del dataset.AcquisitionMatrix
    write(datasets, Path("export", str(number)))


def test_sidecar_and_report_give_motion_and_mismatch(mrisr, head, stacks):
    moved = simulate_stack(head, 1, pose=make_pose((0, 0, 5), (3, 0, 0)))
    write_images({"ax.nii": stacks[0], "cor.nii": moved})
    outcome = mrisr(
        "fuse",
        "ax.nii",
        "cor.nii",
        "--output",
        "<b>.nii",
        "--voxel-size",
        "2,2,4",
        "--report",
        "page.html",
    )
    assert (outcome.status, outcome.out) == (0, "<b>.nii\npage.html\n")
    assert nib.load("<b>.nii").header.get_zooms() == (2, 2, 4)
    first, second = json.loads(Path("<b>.json").read_text())["Stacks"]
    assert (first["RotationDegrees"], first["TranslationMM"]) == (0, 0)
    assert (second["RotationDegrees"], second["TranslationMM"]) == pytest.approx((5, 3), abs=0.4)
    assert 0 < second["MismatchPercent"] < 6
    page = Path("page.html").read_text()
    assert page.count("<img") == 9
    assert f"{second['MismatchPercent']:.1f}%" in page
    assert "<b>" not in page


def test_series_of_one_directory_fuse_to_dicom(mrisr, head, stacks):
    write_series(stacks[0], 2, 4)
    write_series(stacks[1], 1, 5, SeriesDescription="T2 coronal")
    outcome = mrisr(
        "fuse",
        "export",
        "--series",
        "4",
        "--series",
        "coronal",
        "-o",
        "fused",
        "--report",
        "page.html",
    )
    assert outcome.status == 0, outcome.err
    assert io.list_series("fused")[0].description.startswith("Fused T2 axial")
    result = nib.as_closest_canonical(io.convert_like(io.load("fused"), head))
    np.testing.assert_allclose(result.affine, head.affine, atol=1e-3)
    assert np.corrcoef(result.get_fdata().ravel(), head.get_fdata().ravel())[0, 1] > 0.95
    assert PATIENT not in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"ContrastBolusAgent": "Gadovist"}, "contrast agent"),
        ({"PatientID": "B"}, "different heads"),
    ],
)
def test_dicom_header_refuses(mrisr, stacks, fields, cause):
    write_series(stacks[0], 2, 4)
    write_series(stacks[1], 1, 5, **fields)
    mrisr("fuse", "export/4", "export/5", "-o", "fused.nii").assert_refused(cause)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ax.nii -o out.nii", "two or more stacks"),
        ("ax.nii T1Gd.nii -o out.nii", "contrast agent"),
        ("ax.nii described.nii -o out.nii", "contrast agent"),
        ("ax.nii cor.nii -o cor.nii --overwrite", "never replaced"),
        ("ax.nii cor.nii -o out.nii --like ax.nii --voxel-size 1", "only one"),
        ("ax.nii cor.nii -o out.nii --voxel-size 0", "above 0 mm"),
        ("ax.nii cor.nii -o out.nii --series 4", "one --series for each"),
        ("ax.nii cor.nii -o directory", "needs a DICOM input"),
    ],
)
def test_refusal_writes_nothing(mrisr, stacks, arguments, cause):
    write_images(
        {"ax.nii": stacks[0]} | dict.fromkeys(("cor.nii", "T1Gd.nii", "described.nii"), stacks[1])
    )
    Path("described.json").write_text('{"SeriesDescription": "COR T1 +C"}')
    before = set(Path().iterdir())
    mrisr("fuse", *arguments.split()).assert_refused(cause)
    assert set(Path().iterdir()) == before


def test_arrays_are_refused(stacks):
    with pytest.raises(InputError, match="Stack 1 has no scanner coordinates"):
        fuse_stacks([stack.get_fdata() for stack in stacks])


def test_z_scored_stack_among_magnitudes_is_refused(stacks):
    voxels = stacks[1].get_fdata()
    normalised = nib.Nifti1Image((voxels - voxels.mean()) / voxels.std(), stacks[1].affine)
    with pytest.raises(InputError, match="Stack 2 and Stack 1 have different zero levels"):
        fuse_stacks([stacks[0], normalised])


def test_fourth_axis_of_length_one_is_ignored(stacks):
    padded = nib.Nifti1Image(stacks[0].get_fdata()[..., None], stacks[0].affine)
    result, expected = (fuse_stacks([s, stacks[1]], voxel_size=4) for s in (padded, stacks[0]))
    np.testing.assert_allclose(result.get_fdata().squeeze(), expected.get_fdata(), atol=1)


def test_bids_study_fuses_each_group_once_and_explains_the_rest(mrisr, stacks):
    names = ("acq-ax_T2w", "acq-cor_T2w", "acq-sag_FLAIR")
    write_images(
        {f"bids/sub-01/anat/sub-01_{n}.nii.gz": s for n, s in zip(names, stacks, strict=True)}
    )
    Path("bids/dataset_description.json").write_text('{"Name": "Study", "BIDSVersion": "1.10.0"}')
    command = ("fuse", "bids", "-o", "out", "--report", "out/index.html")
    outcome = mrisr(*command)
    assert outcome.status == 0, outcome.err
    assert "no other stack of the session has the same contrast" in outcome.out
    (result,) = Path("out").rglob("*.nii.gz")
    assert result == Path("out/sub-01/anat/sub-01_desc-fused_T2w.nii.gz")
    assert len(json.loads(io.get_sidecar_path(result).read_text())["Sources"]) == 2
    page = "index_files/sub-01/anat/sub-01_desc-fused_T2w.nii.gz.html"
    assert page in Path("out/index.html").read_text()
    assert Path("out", page).is_file()
    assert "1 up to date" in mrisr(*command).err
    assert page in Path("out/index.html").read_text()

    Path("out/index.html").write_text("<title>Notes</title>")
    mrisr(*command, "--overwrite").assert_refused("is not a report of mrisr")
    assert Path("out/index.html").read_text() == "<title>Notes</title>"


def test_plain_study_skips_masks_and_adds_a_missing_page(mrisr, stacks):
    for plane, stack in zip(("ax", "cor"), stacks, strict=False):
        mask = nib.Nifti1Image((stack.get_fdata() > 200).astype(np.uint8), stack.affine)
        write_images({f"scans/t2_{plane}.nii": stack, f"scans/{plane}_mask.nii": mask})
    command = ("fuse", "scans", "-o", "out", "--voxel-size", "4")
    assert "1 fused, 2 skipped" in mrisr(*command).err
    assert "1 up to date" in mrisr(*command, "--report", "index.html").err
    assert Path("index_files/t2_ax-fused.nii.html").is_file()


T1_TIMES, T2_TIMES = (
    {"EchoTime": 0.01, "RepetitionTime": 0.5},
    {"EchoTime": 0.1, "RepetitionTime": 4},
)


@pytest.mark.parametrize(
    ("fields_by_name", "expected"),
    [
        ({"T2_cor": {}, "T2_ax": {}, "T1_sag": {}}, [["T2_ax", "T2_cor"]]),
        ({"4 ax": T2_TIMES, "5 cor": T2_TIMES, "6 sag": T1_TIMES}, [["4 ax", "5 cor"]]),
        ({"4 ax": {}, "5 cor": {}}, []),
        ({"T2 ax": T2_TIMES, "T2 FS cor": T2_TIMES}, []),
        (
            {"T1 ax": T1_TIMES, "T1 Gd cor": T1_TIMES, "T1 Gd ax": T1_TIMES},
            [["T1 Gd ax", "T1 Gd cor"]],
        ),
        ({"T1 ax 4": T1_TIMES, "T1 ax 7": T1_TIMES, "T1 cor 8": T1_TIMES}, []),
        (
            dict.fromkeys(["p1 ax", "p2 ax", "p1 cor", "p2 cor"], T2_TIMES),
            [["p1 ax", "p1 cor"], ["p2 ax", "p2 cor"]],
        ),
        ({"sub-1_acq-ax_T2w": {}, "sub-2_acq-cor_T2w": {}}, []),
    ],
)
def test_groups(fields_by_name, expected):
    candidates = []
    for name, fields in fields_by_name.items():
        affine = np.diag([5 if word in name else 1 for word in ("sag", "cor", "ax")] + [1.0])
        scan = Scan(voxels=np.ones((4, 4, 4), np.float32), affine=affine, name=name, fields=fields)
        candidates.append(
            Candidate(Entry(label=name, output=Path(name), files=(), load=dict), scan)
        )
    groups = [
        [c.entry.label for c in group] for group, doubt in group_candidates(candidates) if not doubt
    ]
    assert groups == expected
