"""The scripts in `examples/` run as they are, for a few steps."""

import re
import runpy
import sys

import numpy as np
import pytest

import mrisr_tf


@pytest.fixture
def run_example(monkeypatch, capsys, pytestconfig):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(pytestconfig.rootpath / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_training_from_scratch_beats_zero_filling(run_example, subjects, tmp_path):
    first, second, _ = sorted(subjects.iterdir())
    printed = run_example("from_scratch.py", first, second, tmp_path / "model.keras", 1, 120)
    assert float(re.search(r"model.keras: (\S+) dB", printed)[1]) > 0.3


@pytest.mark.usefixtures("no_conversion")
def test_fine_tuning_gains_on_a_new_kind_of_scan(run_example, fast_model, subjects, tmp_path):
    first, second, _ = sorted(subjects.iterdir())
    printed = run_example("fine_tuning.py", first, second, tmp_path, 1, 10)
    before, after = map(float, re.search(r"(\S+) dB before, (\S+) dB after", printed).groups())
    assert after > before
    assert np.any(mrisr_tf.load_model(tmp_path).weights[-1] != fast_model.weights[-1].numpy())


def test_a_custom_network_trains_and_exports(run_example, subjects, tmp_path):
    scan, model = min(subjects.iterdir()), tmp_path / "model.keras"
    assert "upscales to (96, 112, 5)" in run_example(
        "custom_network.py", subjects, scan, model, 1, 5
    )
    assert np.any(mrisr_tf.load_model(model).get_weights()[-2])
    [exported] = mrisr_tf.export.export_model(model, tmp_path / "saved", format="savedmodel")
    assert (exported.path / "saved_model.pb").exists()
