import re
import subprocess
import sys
from collections import Counter

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import mrisr_tf
from mrisr_tf.acquisition.parameters import Acquisition
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.report.pages import write_page
from mrisr_tf.report.views import render_views
from mrisr_tf.scan import Scan
from tests.jobs.study.scans import read_json, write_scan
from tests.phantoms import acquire, gain_db, head, nifti, relative_error, with_noise, zero_fill
from tests.report.reports import (
    read_paragraph,
    read_pictures,
    read_slice_titles,
    read_texts,
    write_report,
)

THREE_PLANES = ["Axial", "Coronal", "Sagittal"]
NOISY_STACK = np.abs(with_noise(np.pad(head((24, 24, 3)), [(8, 8), (8, 8), (0, 0)]), 60))


def orient_slice(image):
    """The phantom's axes run to the right, anterior and superior, which go left or up."""
    return image.T[::-1, ::-1]


def test_the_pictures_show_the_input_the_result_and_their_difference(tmp_path):
    measured = head((24, 28, 5))
    page = write_report(tmp_path, measured)
    assert read_slice_titles(page) == [("Axial", index) for index in range(5)]
    before, after, difference = (
        np.array(read_pictures(page, kind)) for kind in ("before", "after", "difference")
    )
    filled, restored = (
        np.array([orient_slice(volume[:, :, index]) for index in range(5)])
        for volume in (zero_fill(measured, (48, 56, 5)), nib.load(tmp_path / "out.nii").get_fdata())
    )
    scale = 255 / float(re.search(r"run from 0 to ([\d.]+)\.", page.read_text())[1])
    assert relative_error(before, (scale * filled).clip(0, 255)) < 0.01
    assert relative_error(after, (scale * restored).clip(0, 255)) < 0.01
    assert np.corrcoef(difference.ravel(), (restored - filled).ravel())[0, 1] > 0.98
    empty, predicted = (spectrum[:10].mean() for spectrum in read_pictures(page, "spectrum"))
    assert predicted > empty
    mismatch = read_json(tmp_path / "out.json")["MismatchPercent"]
    assert read_paragraph(page, "mismatch") == f"{mismatch:.2f}%"


def test_thick_slices_are_compared_with_cubic_interpolation(tmp_path):
    measured = head((16, 20, 8))
    page = write_report(tmp_path, measured, factor=(1, 1, 3))
    plane, index = read_slice_titles(page)[5]
    expected = ndimage.zoom(measured, (1, 1, 3), order=3, mode="nearest", grid_mode=True)
    expected, picture = orient_slice(expected[:, index]), read_pictures(page, "before")[5]
    assert plane == "Coronal"
    assert relative_error(picture, expected * picture.sum() / expected.sum()) < 0.01


def test_a_dozen_slices_sample_the_head_and_not_the_air(tmp_path):
    page = write_report(tmp_path, np.pad(head((12, 12, 24)), [(0, 0), (0, 0), (30, 16)]) + 0.5)
    assert [index for _, index in read_slice_titles(page)] == list(range(31, 54, 2))


def test_large_noisy_slices_stay_within_a_few_megabytes():
    voxels = np.random.default_rng(0).uniform(400, 600, (1500, 1500, 6)).astype(np.float32)
    scan = Scan(voxels=voxels, affine=np.diag([0.2, 0.2, 5, 1]))
    acquisition = Acquisition(
        image_type="magnitude", encoding="2D", slice_axis=2, acquired_matrix=scan.shape
    )
    (plane,) = render_views(plan_upscaling(scan, acquisition, factor=1), voxels).planes
    assert len(plane.slices) == 5
    assert sum(len(view.before + view.after + view.difference) for view in plane.slices) < 6e6


@pytest.mark.parametrize("stored", [(32, 36, 2), (64, 72, 2)])
def test_the_self_check_scores_the_acquired_band_against_zero_filling(tmp_path, stored):
    target = head((32, 36, 2)) + 200
    page = write_report(tmp_path, zero_fill(target, stored), acquired_matrix=(32, 36))
    target = acquire(zero_fill(target, stored), target.shape)
    low_resolution = acquire(target, (16, 18, 2))
    restored = mrisr_tf.upscale(
        write_scan(tmp_path / "low_resolution.nii", low_resolution)
    ).get_fdata()
    expected = gain_db(restored, zero_fill(low_resolution, target.shape), target)
    assert float(read_paragraph(page, "gain").split()[0]) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("voxels", "options", "planes", "has_check"),
    [
        (head((16, 20, 12)), {"factor": (2, 2, 2)}, THREE_PLANES, True),
        (head((16, 20, 3)), {"factor": (2, 2, 2)}, THREE_PLANES, True),
        (head((16, 20, 1)) - 500, {}, ["Axial"], True),
        (np.where(head((16, 20, 1)) < 50, np.nan, head((16, 20, 1))), {}, ["Axial"], True),
        (np.stack([head((16, 20, 1))] * 2, -1), {}, ["Axial"], True),
        (head((16, 20, 1)), {"factor": 1}, ["Axial"], False),
        (head((16, 20, 1)), {"voxel_size": 3}, ["Axial"], False),
        (head((5, 5, 1)), {}, ["Axial"], False),
        (np.zeros((16, 20, 1), np.float32), {}, ["Axial"], False),
    ],
    ids=["3-D", "thin", "signed", "NaN", "4-D", "unchanged", "coarser", "tiny", "blank"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_scan_gets_a_page(tmp_path, voxels, options, planes, has_check):
    page = write_report(tmp_path, voxels, **options)
    titles = read_slice_titles(page)
    assert list(dict(titles)) == planes
    assert len(set(titles)) == len(titles) <= 12
    assert bool(re.fullmatch(r"[+-]\d+\.\d\d dB", read_paragraph(page, "gain"))) == has_check
    assert re.fullmatch(r"\d+\.\d\d%", read_paragraph(page, "mismatch"))
    assert "cannot show that added detail is true" in " ".join(read_texts(page, "p"))


@pytest.mark.parametrize(
    ("voxels", "sidecar", "options", "expected", "unexpected"),
    [
        (
            head((16, 20, 3)),
            {},
            {},
            [
                "Upscaled in plane",
                "outside it was predicted",
                "kept as measured",
                "k-space lines left",
            ],
            ["through-plane", "thinner", "denoised", "--like"],
        ),
        (
            head((16, 20, 8)),
            {},
            {"voxel_size": 1.5},
            ["spacing of 6 to 1.5 mm", "no k-space was measured", "every second slice", "cubic"],
            ["kept as measured", "Upscaled in plane"],
        ),
        (
            head((16, 20, 8)),
            {"MRAcquisitionType": "3D"},
            {},
            ["all three axes", "thinner than the scan resolved"],
            ["kept as measured", "no k-space was measured"],
        ),
        (
            NOISY_STACK,
            {},
            {"denoise": True},
            ["was denoised", "no usual range", "changed the acquired lines"],
            ["kept as measured", "more than the usual"],
        ),
        (
            np.stack([head((16, 20, 3), seed=0) + volume for volume in range(12)], -1),
            {"TaskName": "rest", "RepetitionTime": 2},
            {},
            ["only interpolated", "No detail was added", "first of 12 volumes", "nothing to check"],
            ["was predicted", "Upscaled", "log magnitude", "the usual", "is usual"],
        ),
        (
            head((32, 36, 1)),
            {},
            {"voxel_size": 6},
            ["no k-space was added", "more than the usual", "a finer one keeps more"],
            ["was predicted", "is usual"],
        ),
    ],
    ids=["in plane", "isotropic", "3-D", "denoised", "time series", "coarser"],
)
def test_the_captions_fit_the_job(tmp_path, voxels, sidecar, options, expected, unexpected):
    page = write_report(tmp_path, write_scan(tmp_path / "in.nii", voxels, **sidecar), **options)
    text = " ".join(read_texts(page, "p"))
    assert [words for words in expected if words not in text] == []
    assert [words for words in unexpected if words in text] == []


def test_a_resampled_result_is_shown_before_its_resampling(tmp_path):
    nib.save(
        nifti(head((9, 10, 11)), nib.affines.from_matvec(3 * np.eye(3), (-40, 30, 10))),
        tmp_path / "like.nii",
    )
    page = write_report(tmp_path, head((16, 20, 4)), like=tmp_path / "like.nii")
    assert "from before that step" in read_paragraph(page, "summary")
    assert "Output 9 x 10 x 11 at 3 x 3 x 3 mm" in read_texts(page, "tr")


def test_each_acquisition_field_has_its_source_and_a_contradicted_one_a_warning(tmp_path):
    source = write_scan(tmp_path / "in.nii", head((16, 20, 8)), MRAcquisitionType="2D")
    page = write_report(tmp_path, source, factor=(1, 1, 2), slice_thickness=15)
    rows = read_texts(page, "tr")
    assert "Slice profile 15 mm FWHM, every 6 mm option" in rows
    assert "Apodization none estimate" in rows
    assert any("15 is too wide" in text for text in read_texts(page, "p", 'class="warning"'))


def test_no_patient_field_or_path_reaches_the_page(tmp_path):
    image = nifti(head((16, 20, 1)))
    image.header["descrip"] = image.header["aux_file"] = b"Hidden Name"
    directory = tmp_path / "Hidden_Directory"
    source = write_scan(directory / "Hidden.nii", PatientName="Hidden", SeriesDescription="Hidden")
    nib.save(image, source)
    text = re.sub('base64,[^"]*', "", write_report(directory, source).read_text())
    assert "Hidden" not in text
    assert tmp_path.name not in text


def test_the_index_notes_each_result_that_needs_review(tmp_path):
    row = {"status": "upscaled", "band": (8, 8, 2), "shape": (16, 16, 2), "mismatch": 1, "gain": 1}
    changes = [
        {},
        {"mismatch": 9},
        {"mismatch": 9, "is_denoised": True},
        {"gain": -0.1},
        {"mismatch": 9, "gain": None, "is_interpolated": True},
        {"warnings": ["<b>Too wide."]},
    ]
    rows = [row | change | {"name": "scan"} for change in changes]
    counts = Counter(upscaled=len(rows))
    write_page(tmp_path / "i.html", "study.html", title="", rows=rows, counts=counts, pages="pages")
    assert read_texts(tmp_path / "i.html", "td", 'class="note"') == [
        "",
        "Large mismatch.",
        "Denoised.",
        "No better than interpolation.",
        "Only interpolated.",
        "<b>Too wide.",
    ]


def test_a_report_needs_no_home(tmp_path):
    source, home = write_scan(tmp_path / "in.nii"), tmp_path / "home"
    home.touch()
    command = ["upscale", source, tmp_path / "out.nii", "--report", tmp_path / "page.html"]
    run = subprocess.run(
        [sys.executable, "-m", "mrisr_tf", *command], env={"HOME": home}, capture_output=True
    )
    assert (run.returncode, b"home" in run.stderr.lower()) == (0, False)
    assert len(read_pictures(tmp_path / "page.html", "after")) == 3
