import shutil
import subprocess

import keras
import nibabel as nib
import pytest

import mrisr_tf
from tests.phantoms import head, nifti
from tests.training.runs import TINY, make_command


@pytest.fixture(scope="session")
def subjects(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans")
    for subject in range(3):
        nib.save(nifti(head(seed=subject)), directory / f"sub-{subject}_T1w.nii.gz")
    return directory


@pytest.fixture(scope="session")
def runs(subjects, tmp_path_factory, pytestconfig):
    """Two runs, made side by side because each spends most of its time tracing on one core."""
    directory = tmp_path_factory.mktemp("runs")

    class CopyInSecondEpoch(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model.optimizer.iterations.numpy() == TINY.steps_per_epoch + 5:
                shutil.copytree(directory / "finished", directory / "killed")

    callbacks = [CopyInSecondEpoch(), keras.callbacks.ModelCheckpoint(directory / "{epoch}.keras")]
    command = make_command("mirrored", subjects, directory / "mirrored")
    with subprocess.Popen(command, cwd=pytestconfig.rootpath):
        mrisr_tf.train(subjects, directory / "finished", recipe=TINY, callbacks=callbacks)
    return directory


@pytest.fixture(scope="session")
def finished_run(runs):
    return runs / "finished"


@pytest.fixture
def killed_run(runs, tmp_path):
    """The directory of a run as `kill -9` would leave it in the second epoch."""
    return shutil.copytree(runs / "killed", tmp_path / "killed")


@pytest.fixture
def no_conversion(monkeypatch):
    """Converting to TFLite takes seconds, and `finished_run` covers it."""
    monkeypatch.setattr("mrisr_tf.export.model_directory.to_tflite", lambda *_: b"")
