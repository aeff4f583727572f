"""The manual's commands and snippets run as they are shown."""

import re
import shlex
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import scipy.io

from mrisr_tf.cli.app import parse_command
from tests.io.dicom_files import classic, write
from tests.jobs.study.scans import write_bids, write_scan
from tests.phantoms import head, nifti

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def find_commands(page):
    """Return the arguments of each `mrisr` line in the shell blocks of `page`."""
    lines = "".join(find_code_blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("mrisr ")]


@pytest.fixture
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    for name in ("t2.nii.gz", "scans/t2.nii.gz"):
        nib.save(nifti(head()), name)
    nib.save(nifti((head() > 300).astype(np.uint8)), "seg.nii.gz")
    for name in ("t1", "flair"):
        write_scan(Path("study", f"{name}.nii.gz"))
    write_bids(Path("bids"), "sub-01/anat/sub-01_T1w")
    scipy.io.savemat("kspace.mat", {"kspace": np.fft.fft2(head(), axes=(0, 1))})
    voxels = head((20, 24, 3)).astype(np.uint16)
    for number, description in ((5, "T1"), (6, "FSE T2")):
        series = classic(voxels, number, SeriesDescription=description)
        write(series, Path("export", str(number)))


@pytest.mark.usefixtures("scans")
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in ("upscaling", "acquisitions", "studies", "formats", "dicom")
        ),
        "docs/guide-scans.md",
    ],
)
def test_commands_succeed(mrisr, page):
    assert find_commands(page)
    for command in find_commands(page):
        outcome = mrisr(*command)
        assert outcome.status == 0, (command, outcome.err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses(page):
    """Training, exporting and serving are too slow to repeat here, and CI has no GPU."""
    for command in find_commands(page):
        parse_command(command)


@pytest.mark.usefixtures("scans")
@pytest.mark.parametrize(
    ("page", "output_paths"),
    [
        ("docs/python.md", ["upscaled.nii.gz", "results/flair.nii.gz", "series.nrrd"]),
        ("docs/paper.md", ["edges.keras"]),
        ("docs/keras.md", ["mine/model.tflite"]),
    ],
)
def test_snippets_write_their_outputs(page, output_paths):
    exec("".join(find_code_blocks(page, "python")), {})
    for path in output_paths:
        assert Path(path).stat().st_size > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
