"""The CPU is substituted for a GPU. Training and export are stubs, since they have own tests."""

from pathlib import Path
from unittest.mock import create_autospec

import keras
import numpy as np
import pytest
import tensorflow as tf

from mrisr_tf import InputError, MrisrError, runtimes
from mrisr_tf.cli.check_gpu import check_gpu
from mrisr_tf.jobs import gpu_check
from mrisr_tf.scan import Scan
from tests.phantoms import head

MODEL = str(Path(__file__).parents[1] / "stored/0.2.0")


@pytest.fixture
def set_gpus(monkeypatch):
    def set_devices(gpus):
        list_devices = tf.config.list_logical_devices
        monkeypatch.setattr(
            tf.config,
            "list_logical_devices",
            lambda kind=None: gpus if kind == "GPU" else list_devices(kind),
        )

    yield set_devices
    runtimes._open_file.cache_clear()


def test_a_missing_gpu_is_refused(set_gpus):
    set_gpus([])
    with pytest.raises(InputError, match="no GPU"):
        check_gpu(MODEL)


def test_each_step_is_reported_and_a_failure_stops_no_other(set_gpus, monkeypatch, capsys):
    def export_model(model, directory, *, format):
        if format == "savedmodel":
            raise MrisrError("It differs\nfrom Keras.")

    def train(scans, run, *, callbacks, **options):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse", run_eagerly=True)
        model.fit(tf.ones((2, 1)), tf.ones((2, 1)), batch_size=1, callbacks=callbacks, verbose=0)

    set_gpus(tf.config.list_logical_devices("CPU"))
    monkeypatch.setattr(gpu_check, "train", create_autospec(gpu_check.train, side_effect=train))
    monkeypatch.setattr(gpu_check, "export_model", export_model)
    small_slice = Scan(voxels=head((24, 24, 1)), affine=np.eye(4))
    monkeypatch.setattr(gpu_check, "load_head_slice", lambda: small_slice)
    with pytest.raises(MrisrError, match=r"failed on the GPU: export savedmodel\.$"):
        check_gpu(MODEL)
    lines = capsys.readouterr().out.splitlines()
    assert [line[:25].split() for line in lines] == [
        ["upscale", "ok"],
        ["evaluate", "ok"],
        ["train", "ok"],
        ["export", "savedmodel", "FAILED"],
        ["export", "tflite", "ok"],
    ]
    assert lines[3].endswith("It differs from Keras.")
