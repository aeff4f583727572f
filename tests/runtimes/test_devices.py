"""No GPU is needed: the CPU stands in for one."""

import nibabel as nib
import numpy as np
import pytest
import tensorflow as tf

import mrisr_tf
from mrisr_tf import runtimes
from mrisr_tf.runtimes.keras import KerasRuntime
from tests.jobs.study.scans import names_in, read_json, write_scan


@pytest.fixture
def scan(tmp_path):
    return write_scan(tmp_path / "in.nii")


def offer_gpus(monkeypatch, gpus):
    runtimes._open_file.cache_clear()
    real = tf.config.list_logical_devices
    monkeypatch.setattr(
        tf.config, "list_logical_devices", lambda kind=None: gpus if kind == "GPU" else real(kind)
    )


def test_a_missing_gpu_is_one_sentence(mrisr, scan, tmp_path, monkeypatch):
    offer_gpus(monkeypatch, [])
    mrisr("upscale", scan, tmp_path / "out.nii", "--device", "gpu").assert_refused("no GPU")
    mrisr("upscale", tmp_path, tmp_path / "study", "--device", "gpu").assert_refused("no GPU")
    assert names_in(tmp_path) == {"in.nii"}


def test_a_gpu_runs_the_same_preset_through_tensorflow(scan, tmp_path, monkeypatch):
    offer_gpus(monkeypatch, tf.config.list_logical_devices("CPU"))
    upscaler = mrisr_tf.Upscaler(device="gpu")
    mrisr_tf.upscale_file(scan, tmp_path / "gpu.nii", upscaler)
    mrisr_tf.upscale_file(scan, tmp_path / "cpu.nii")
    assert isinstance(upscaler.open_model().runtime, KerasRuntime)
    on_gpu, on_cpu = (nib.load(tmp_path / f"{name}.nii").get_fdata() for name in ("gpu", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3 * on_cpu.max())
    hashes = {read_json(tmp_path / f"{name}.json")["ModelSHA256"] for name in ("gpu", "cpu")}
    assert len(hashes) == 1
    assert tf.config.experimental.tensor_float_32_execution_enabled()


def test_by_default_only_a_keras_model_takes_a_gpu(fast_model, monkeypatch):
    gpu = tf.config.LogicalDevice("/device:CPU:0", "GPU")
    offer_gpus(monkeypatch, [gpu])
    assert not isinstance(runtimes.open_runtime("fast"), KerasRuntime)
    assert mrisr_tf.Upscaler(model=fast_model).open_model().runtime._device == gpu.name
    assert runtimes.open_runtime(fast_model, device="cpu")._device != gpu.name


def test_a_study_tells_keras_models_apart_by_their_weights(scan, tmp_path):
    model = mrisr_tf.load_model("fast")
    upscaler = mrisr_tf.Upscaler(model=model)

    def status():
        (outcome,) = mrisr_tf.upscale_study(tmp_path, tmp_path / "out", upscaler)
        return outcome.status

    assert [status(), status()] == ["upscaled", "up to date"]
    model.set_weights([0.5 * weights for weights in model.get_weights()])
    assert status() == "failed"


@pytest.mark.parametrize(
    ("options", "words"),
    [({"device": "tpu"}, "cpu or gpu"), ({"device": "gpu", "server": "http://127.0.0.1"}, "own")],
)
def test_a_senseless_device_is_refused(options, words):
    with pytest.raises(mrisr_tf.InputError, match=words):
        mrisr_tf.upscale(np.ones((8, 8)), **options)
