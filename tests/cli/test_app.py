import json
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import pytest

import mrisr_tf
from mrisr_tf.cli.app import parse_command
from mrisr_tf.presets.model_directory import list_presets
from tests.phantoms import head, nifti


def test_help_is_quick_to_load():
    script = (
        "import sys; from mrisr_tf.cli import main; main(['--help']);"
        "sys.exit(len({'numpy', 'nibabel', 'tensorflow'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0
    assert all(name in done.stdout for name in ("upscale", "degrade", "evaluate", "train", "demo"))


def test_models_lists_fast_with_its_card(mrisr):
    name, _, card, _ = mrisr("models").out.splitlines()[1].split()
    assert name == "fast"
    assert "Licence" in Path(card).read_text()


@pytest.mark.parametrize("arguments", [["sharpen"], ["upscale"], ["models", "--all"]])
def test_a_usage_error_is_one_line(mrisr, arguments):
    mrisr(*arguments).assert_refused("mrisr: ")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model.json", json.dumps({"format_version": 99}), "newer"),
        ("model.json", "{", "not a finished model"),
        ("model.tflite", "not a model", "damaged"),
    ],
)
def test_a_broken_model_directory_is_named(mrisr, tmp_path, name, content, words):
    directory = shutil.copytree(list_presets()["fast"].path, tmp_path / "model")
    (directory / name).write_text(content)
    nib.save(nifti(head()), tmp_path / "in.nii")
    outcome = mrisr("upscale", tmp_path / "in.nii", tmp_path / "out.nii", "--model", directory)
    outcome.assert_refused(words)
    assert not (tmp_path / "out.nii").exists()


@pytest.mark.parametrize(
    "name",
    [
        "demo",
        "inspect",
        "upscale",
        "fuse",
        "degrade",
        "evaluate",
        "train",
        "export",
        "models",
        "check-gpu",
    ],
)
def test_every_command_has_help(mrisr, name):
    outcome = mrisr(name, "--help")
    assert (outcome.status, outcome.out.startswith(f"usage: mrisr {name}")) == (0, True)


def test_the_version_and_the_bare_command_print_and_succeed(mrisr):
    assert mrisr("--version").out == f"mrisr-tf {mrisr_tf.__version__}\n"
    assert (mrisr().status, "upscale" in mrisr().out) == (0, True)


def test_options_may_stand_anywhere_and_only_those_given_are_passed():
    call = parse_command(
        ["upscale", "--participant-label", "01", "in", "--factor=2", "out", "participant"]
    )
    assert call.keywords == {
        "source": Path("in"),
        "target": Path("out"),
        "level": ["participant"],
        "participant_label": ["01"],
        "factor": [2],
    }
    assert parse_command(["evaluate", "a", "--json", "b"]).keywords["scans"] == [
        Path("a"),
        Path("b"),
    ]


def test_a_file_name_may_start_with_a_hyphen():
    assert parse_command(["inspect", "--", "-t1.nii"]).keywords == {"source": Path("-t1.nii")}
