import json
import shlex
import shutil
import subprocess

import numpy as np
import pytest

import mrisr_tf
from mrisr_tf.training.distribution import is_chief
from tests.training.runs import TINY, make_command

# Workers listen on every interface, so they get a network that has nothing but loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "sh", "-ec"]
LOOPBACK_UP = "ip link set lo up"
WORKERS = ["127.0.0.1:23451", "127.0.0.1:23452"]


def make_tf_config(kind, index, **cluster):
    return json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})


def read_report(run):
    return json.loads(run.with_suffix(".json").read_text())


def test_two_devices_learn_the_same_weights(runs):
    report = read_report(runs / "mirrored")
    assert report["replicas"] == 2
    np.testing.assert_array_equal(*report["heads"])
    assert report["gain"] > 0.5


def test_a_killed_process_leaves_no_lock(runs, subjects):
    with pytest.raises(mrisr_tf.InputError, match="unfinished run of another recipe"):
        mrisr_tf.train(subjects, runs / "mirrored", recipe=TINY)


def test_two_workers_resume_from_the_chief_who_alone_writes(pytestconfig, subjects, killed_run):
    if (
        not shutil.which("unshare")
        or subprocess.run([*ISOLATED, LOOPBACK_UP], capture_output=True).returncode
    ):
        pytest.skip("a network namespace cannot be made here")
    elsewhere = killed_run.with_name("elsewhere")
    chief, other = (
        shlex.join(["env", f"TF_CONFIG={make_tf_config('worker', index, worker=WORKERS)}"])
        + f" {shlex.join(make_command('worker', subjects, run))}"
        for index, run in enumerate((killed_run, elsewhere))
    )
    both = f"{LOOPBACK_UP}; {other} & {chief}; wait $!"
    done = subprocess.run(
        [*ISOLATED, both], cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stderr) == (0, "")

    first, second = read_report(killed_run), read_report(elsewhere)
    assert first == second
    assert (first["replicas"], first["epochs"]) == (2, [1, 2])
    assert first["gain"] > 0.5
    assert not elsewhere.exists()
    np.testing.assert_array_equal(mrisr_tf.load_model(killed_run).weights[-1], first["heads"][0])


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("{}", True),
        (make_tf_config("worker", 0, worker=WORKERS), True),
        (make_tf_config("worker", 1, worker=WORKERS), False),
        (make_tf_config("chief", 0, worker=WORKERS[:1], chief=WORKERS[1:]), True),
        (make_tf_config("worker", 0, worker=WORKERS[:1], chief=WORKERS[1:]), False),
    ],
)
def test_one_process_is_the_chief(monkeypatch, config, expected):
    monkeypatch.setenv("TF_CONFIG", config)
    assert is_chief() is expected


@pytest.mark.parametrize(
    "config",
    ["{", make_tf_config("ps", 0, ps=WORKERS), make_tf_config("worker", 2, worker=WORKERS)],
)
def test_a_faulty_cluster_is_refused(monkeypatch, config):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(mrisr_tf.InputError, match="TF_CONFIG"):
        is_chief()
