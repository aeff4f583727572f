import multiprocessing
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from mrisr_tf import InputError, MrisrError
from mrisr_tf.export import export_model
from mrisr_tf.export.publishing import publish_directory
from mrisr_tf.export.repository import publish_version


def make_saved_model(directory, text):
    """Publishing does not look inside what it publishes."""
    (directory / text).mkdir()
    (directory / text / "saved_model.pb").write_text(text)
    return directory / text


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def read_versions(repository):
    versions = (repository / "mrisr").glob("[0-9]*")
    return {path.name: (path / "saved_model.pb").read_text() for path in versions}


def test_the_server_files_keep_two_versions_live_on_loopback(repository):
    assert list_names(repository) == ["compose.yaml", "models.config", "mrisr"]
    assert list_names(repository / "mrisr") == ["1", "2"]
    settings = text_format.Parse((repository / "models.config").read_text(), ModelServerConfig())
    (config,) = settings.model_config_list.config
    assert config.model_version_policy.latest.num_versions == 2

    (service,) = yaml.safe_load((repository / "compose.yaml").read_text())["services"].values()
    assert service["image"].startswith("tensorflow/serving:")
    assert [port.split(":")[0] for port in service["ports"]] == ["127.0.0.1"] * 2
    source, mount, _ = service["volumes"][0].split(":")
    for inside in (config.base_path, service["command"][0].removeprefix("--model_config_file=")):
        assert (repository / source / Path(inside).relative_to(mount)).exists()


def test_the_next_version_follows_the_highest_and_edits_are_kept(tmp_path):
    repository = tmp_path / "models"
    publish_version(make_saved_model(tmp_path, "old"), repository).rename(repository / "mrisr/9")
    (repository / "compose.yaml").write_text("mine")
    assert publish_version(make_saved_model(tmp_path, "new"), repository) == repository / "mrisr/10"
    assert read_versions(repository) == {"9": "old", "10": "new"}
    assert (repository / "compose.yaml").read_text() == "mine"


def test_exports_that_race_for_a_number_each_get_their_own(tmp_path, monkeypatch):
    rename, all_chose_1 = Path.replace, threading.Barrier(3, timeout=30)

    def rename_together(source, target):
        if target.name == "1":
            all_chose_1.wait()
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", rename_together)
    with ThreadPoolExecutor(3) as pool:
        paths = pool.map(
            lambda t: publish_version(make_saved_model(tmp_path, t), tmp_path / "models"), "abc"
        )
        assigned = {path.name: text for path, text in zip(paths, "abc", strict=True)}
    assert read_versions(tmp_path / "models") == assigned
    assert sorted(assigned) == ["1", "2", "3"]


def test_a_killed_export_leaves_no_version_and_blocks_no_other(tmp_path):
    repository = tmp_path / "models"
    publish_version(make_saved_model(tmp_path, "first"), repository)

    def publish_until_killed():
        shutil.copystat = lambda *paths, **options: os.kill(os.getpid(), signal.SIGKILL)
        publish_version(make_saved_model(tmp_path, "killed"), repository)

    # Forked, since a new interpreter would spend seconds importing TensorFlow.
    process = multiprocessing.get_context("fork").Process(target=publish_until_killed)
    process.start()
    process.join(60)
    assert process.exitcode == -signal.SIGKILL
    assert list(repository.glob("mrisr/.mrisr-*/saved_model.pb"))
    assert read_versions(repository) == {"1": "first"}
    publish_version(make_saved_model(tmp_path, "next"), repository)
    assert read_versions(repository) == {"1": "first", "2": "next"}


def test_a_directory_filled_meanwhile_is_not_replaced(tmp_path):
    theirs = make_saved_model(tmp_path, "theirs")
    with pytest.raises(MrisrError, match="not empty"):
        publish_directory(make_saved_model(tmp_path, "ours"), theirs)
    assert (theirs / "saved_model.pb").read_text() == "theirs"
    assert list_names(tmp_path) == ["ours", "theirs"]


@pytest.mark.parametrize("export_format", ["savedmodel", "serving", "tflite"])
def test_an_unusable_directory_is_refused(mrisr, tmp_path, export_format):
    (tmp_path / "notes.txt").write_text("mine")
    for directory, message in [
        (tmp_path, "already exists"),
        (tmp_path / "notes.txt", "already exists"),
        (tmp_path / "a" / "b", "does not exist"),
    ]:
        mrisr("export", "fast", directory, "--format", export_format).assert_refused(message)
    assert list_names(tmp_path) == ["notes.txt"]


def test_bad_options_are_refused(mrisr, tmp_path, scans, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mrisr("export", "fast", ".", "--format", "savedmodel").assert_refused("directory of its own")
    out = tmp_path / "out"
    mrisr("export", "fast", out).assert_refused("--format")
    mrisr("export", "fast", out, "--format", "onnx").assert_refused("onnx", "tflite")
    mrisr("export", "nothing", out, "--format", "tflite").assert_refused("no model 'nothing'")
    mrisr("export", "fast", out, "--format", "serving", "--scans", scans).assert_refused("TFLite")
    with pytest.raises(InputError, match="savedmodel, serving, tflite"):
        export_model("fast", out, format="onnx")
    assert not out.exists()
