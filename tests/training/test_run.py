import itertools
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import keras
import nibabel as nib
import numpy as np
import pytest

import mrisr_tf
from mrisr_tf.presets.recipe import choose_recipe, load_recipe
from mrisr_tf.training import ConvolutionMuon, FreezeAndThaw, WarmUpAndDecay
from mrisr_tf.training.checkpoint import has_progress
from mrisr_tf.training.validation import split_subjects
from tests.phantoms import acquire, gain_db, head, zero_fill
from tests.training.runs import PLAIN, TINY


def have_equal_weights(*models):
    return all(map(np.array_equal, *(mrisr_tf.load_model(m).get_weights() for m in models)))


def test_a_run_ends_as_a_model_that_upscales(mrisr, subjects, finished_run):
    assert {path.name for path in finished_run.iterdir()} == {
        "logs", "model.json", "model.keras", "model.tflite", "recipe.toml", "scans.tsv"
    }  # fmt: skip
    assert load_recipe(finished_run / "recipe.toml") == TINY
    assert (finished_run / "scans.tsv").read_text().count("\tvalidation") == 1

    truth = head(seed=9)
    low_resolution = acquire(truth, (24, 28, 5))
    result = mrisr_tf.upscale(low_resolution, factor=(2, 2, 1), model=finished_run)
    assert gain_db(result, zero_fill(low_resolution, truth.shape), truth) > 0.5
    assert "already holds" in mrisr("train", subjects, finished_run).err


@pytest.mark.usefixtures("no_conversion")
def test_a_killed_run_resumes_to_the_weights_of_any_run_with_its_seed(
    mrisr, subjects, killed_run, finished_run
):
    stored = killed_run / "unfinished" / "state.json"  # As if by another way of validating.
    other_scale = {"start_gain_db": 50, "best_gain_db": 99}
    stored.write_text(json.dumps(json.loads(stored.read_text()) | other_scale))
    outcome = mrisr("train", subjects, killed_run, "--recipe", killed_run / "recipe.toml")
    assert outcome.status == 0
    scores = r", 0:\d\d:\d\d left: loss [\d.]+, validation loss [\d.]+, validation gain \S+ dB"
    assert re.fullmatch(
        r"Training on 2 and validating on 1 of the scans.\n"
        r"Resumed after epoch 1, at step 50.\n"
        rf"Epoch 2/3, step 100/150{scores}\n"
        rf"Epoch 3/3, step 150/150{scores}\n"
        r"Stopped at step 150: the recipe's steps are done.\n",
        re.sub(r"(Step \d+/150|I0000).*\n", "", outcome.err),  # Only a slow machine prints these.
    )
    state = json.loads((killed_run / "model.json").read_text())["training"]
    assert f"{state['start_gain_db']:+.2f} dB before, {state['best_gain_db']:+.2f}" in outcome.out
    assert state["best_epoch"] > 1
    assert state["start_gain_db"] < state["best_gain_db"] < 50
    assert have_equal_weights(killed_run, finished_run)


def test_a_resume_with_other_settings_is_refused_and_changes_nothing(
    subjects, killed_run, finished_run
):
    def contents():
        return {path: path.read_bytes() for path in killed_run.rglob("*") if path.is_file()}

    before = contents()
    for difference, changed in {
        "of another recipe": {"recipe": replace(TINY, seed=1)},
        "on other scans": {"scans": sorted(subjects.iterdir())[:2]},
        "from another start": {"start": finished_run},
    }.items():
        with pytest.raises(mrisr_tf.InputError, match=difference):
            mrisr_tf.train(**{"scans": subjects, "run": killed_run, "recipe": TINY, **changed})
    assert contents() == before


def test_a_resume_takes_equal_arrays_and_refuses_others(tmp_path, monkeypatch):
    def train_until_slices_are_read(seeds):
        mrisr_tf.train([head(seed=seed) for seed in seeds], tmp_path / "run", recipe=TINY)

    monkeypatch.setattr("mrisr_tf.training.run.SliceStore", Mock(side_effect=KeyboardInterrupt))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train_until_slices_are_read([0, 1])
        state = {"start_gain_db": 0, "best_gain_db": 1, "epoch": 1}
        (tmp_path / "run/unfinished/state.json").write_text(json.dumps(state))
    for seeds in ([0, 2], [1, 0]):
        with pytest.raises(mrisr_tf.InputError, match="on other images"):
            train_until_slices_are_read(seeds)


def test_a_directory_takes_one_run_at_a_time_until_ctrl_c(mrisr, subjects, killed_run):
    def start_second_run_and_interrupt(logs):
        with pytest.raises(mrisr_tf.InputError, match="Another run is training"):
            mrisr_tf.train(subjects, killed_run, recipe=TINY)
        raise KeyboardInterrupt

    interruption = keras.callbacks.LambdaCallback(on_train_begin=start_second_run_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        mrisr_tf.train(subjects, killed_run, recipe=TINY, callbacks=[interruption])
    assert "unfinished run of another recipe" in mrisr("train", subjects, killed_run).err


@pytest.mark.usefixtures("no_conversion")
def test_a_diverging_run_stops_and_keeps_its_start(subjects, finished_run, tmp_path):
    recipe = replace(PLAIN, learning_rate=20, weight_decay=0)
    with pytest.raises(mrisr_tf.MrisrError, match=r"diverged in epoch 1.* best weights"):
        mrisr_tf.train(subjects, tmp_path, recipe=recipe, start=finished_run)
    assert json.loads((tmp_path / "model.json").read_text())["training"]["best_epoch"] == 0
    assert have_equal_weights(tmp_path, finished_run)


def test_a_new_model_that_learned_nothing_is_not_saved(subjects, tmp_path, capsys):
    arrays = [nib.load(path).get_fdata() for path in sorted(subjects.iterdir())]
    diverging = replace(PLAIN, learning_rate=20, weight_decay=0)
    with pytest.raises(mrisr_tf.MrisrError, match=r"diverged in epoch 1.* No model was saved"):
        mrisr_tf.train(arrays, tmp_path, recipe=diverging)
    assert "Stopped at step 5: training diverged." in capsys.readouterr().err

    # The time is over at the first step, whose learning rate is then zero.
    with pytest.raises(mrisr_tf.MrisrError, match=r"better than the untrained.* No model was"):
        mrisr_tf.train(arrays, tmp_path, recipe=replace(diverging, seed=1), minutes=1e-9)
    assert "Stopped at step 1: the time limit is reached." in capsys.readouterr().err
    assert not list(tmp_path.glob("model.*"))
    assert not has_progress(tmp_path / "unfinished")


@pytest.mark.parametrize("index", range(2))
def test_a_constant_scan_is_refused_in_training_and_in_validation(tmp_path, index):
    scans = [head(), head()]
    scans[index] = np.full((48, 56, 5), 7.0)
    with pytest.raises(mrisr_tf.InputError, match=f"image {index + 1} is blank or constant"):
        mrisr_tf.train(scans, tmp_path / "run", recipe=TINY)
    assert not (tmp_path / "run").exists()


def test_model_checkpoint_saves_the_whole_model(runs, finished_run):
    best_epoch = json.loads((finished_run / "model.json").read_text())["training"]["best_epoch"]
    assert have_equal_weights(runs / f"{best_epoch}.keras", finished_run)
    assert keras.saving.load_model(runs / "1.keras").get_layer("prepare").multiple == TINY.multiple


def test_fine_tuning_has_few_steps_and_a_low_rate_unless_a_recipe_is_given(finished_run):
    scratch, tuning = choose_recipe(None), choose_recipe(None, start="fast")
    assert scratch == load_recipe("fast") == choose_recipe("fast", start="fast")
    assert tuning.learning_rate == 0.0003 < scratch.learning_rate
    assert (tuning.epochs - 1) * tuning.steps_per_epoch < 10_000
    own = choose_recipe(None, start=finished_run)
    assert own == replace(TINY, learning_rate=tuning.learning_rate)


def test_fine_tuning_drops_the_freezing_and_swapping_of_its_start(tmp_path):
    start = shutil.copytree(Path(__file__).parents[1] / "stored/0.2.0", tmp_path / "start")
    (start / "recipe.toml").write_text(load_recipe("paper").to_toml())
    tuning = choose_recipe(None, start=start)
    assert (tuning.network, tuning.epochs, tuning.thaw_every, tuning.swap_every) == (
        "paper",
        125,
        0,
        0,
    )


def test_faults_are_named_before_training_and_leave_nothing(mrisr, subjects, tmp_path):
    mrisr("train", tmp_path, tmp_path / "run").assert_refused("holds no")
    mrisr("train", subjects, tmp_path / "run", "--minutes", "0").assert_refused("minutes")
    mrisr("train", subjects, tmp_path / "run", "--from", "slow").assert_refused("no model 'slow'")
    mrisr("train", subjects, subjects).assert_refused("not a training run")
    for bad in range(3):
        directory = tmp_path / str(bad)
        directory.mkdir()
        for number, scan in enumerate(sorted(subjects.iterdir())):
            (directory / scan.name).write_bytes(scan.read_bytes()[: 900 if number == bad else None])
        mrisr("train", directory, tmp_path / "run").assert_refused(f"sub-{bad}_T1w", "cut off")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "names",
    [
        [f"sub-{s}/ses-{n}/anat/sub-{s}_ses-{n}_T1w.nii" for s in "abcd" for n in (1, 2)],
        [f"{s}_{contrast}.nii" for s in "abcd" for contrast in ("T1", "T2")],
        [f"{s}/{contrast}.nii" for s in "abcd" for contrast in ("T1", "T2")],
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_validation_holds_out_whole_subjects(names, seed):
    paths = list(map(Path, names))
    training, validation = split_subjects(paths, fraction=0.25, seed=seed)
    assert validation in [paths[start : start + 2] for start in range(0, 8, 2)]
    assert sorted(training + validation) == paths


def test_files_stand_in_for_subjects_that_cannot_be_told_apart():
    paths = [Path(f"scan_{number}.nii") for number in range(4)]
    assert list(map(len, split_subjects(paths, fraction=0.1, seed=0))) == [3, 1]


def record_rates(schedule, steps, epochs=1):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    rates = []
    record = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: rates.append(float(model.optimizer.learning_rate))
    )
    data = np.ones((2, steps, 1))
    model.fit(*data, batch_size=1, epochs=epochs, callbacks=[schedule, record], verbose=0)
    return rates


def test_the_rate_warms_up_holds_and_decays():
    rates = record_rates(WarmUpAndDecay(learning_rate=0.1, steps=10, decay_share=0.4), 10)
    np.testing.assert_allclose(rates, [0.05, *[0.1] * 6, 0.075, 0.05, 0.025], rtol=1e-5)


def test_a_run_stops_when_its_time_is_spent():
    schedule = WarmUpAndDecay(learning_rate=0.1, steps=10, seconds=60, seconds_spent=60)
    assert record_rates(schedule, 10) == [0]


def test_a_run_that_is_short_of_time_has_short_epochs_and_still_decays(monkeypatch):
    one_second_per_call = SimpleNamespace(monotonic=itertools.count().__next__)
    monkeypatch.setattr("mrisr_tf.training.callbacks.time", one_second_per_call)
    schedule = WarmUpAndDecay(learning_rate=0.1, steps=10_000, warm_up_steps=1, seconds=64)
    rates = record_rates(schedule, 100, epochs=100)
    assert (len(rates), rates[0], rates[-1]) == (64, pytest.approx(0.1), 0)
    assert len(schedule.model.history.epoch) == 7
    assert schedule.get_scheduled_epoch(7) == 100


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (1, 1, 4, 16)])
def test_muon_steps_along_the_gradients_singular_vectors_alike(shape):
    gradient = np.random.default_rng(0).normal(size=shape) * np.geomspace(1, 20, shape[-1])
    kernel = keras.Variable(np.zeros(shape, np.float32))
    ConvolutionMuon(1.0).apply([gradient.astype(np.float32)], [kernel])
    left, _, right = np.linalg.svd(gradient.reshape(-1, shape[-1]), full_matrices=False)
    step = -kernel.numpy().reshape(-1, shape[-1]) / (0.2 * max(len(left), shape[-1]) ** 0.5)
    np.testing.assert_allclose(left.T @ step @ right.T, np.eye(len(right)), atol=0.35)


@pytest.mark.parametrize(
    "names",
    [
        [*(f"scan_{number}.nii" for number in range(19)), "template.nii"],
        [f"{contrast}/IXI{number}.nii" for contrast in ("T1", "T2") for number in range(10)],
    ],
)
def test_large_groups_of_scans_are_not_taken_for_subjects(names):
    for seed in range(4):
        split = split_subjects(list(map(Path, names)), fraction=0.1, seed=seed)
        assert list(map(len, split)) == [18, 2]


def test_a_users_directory_named_unfinished_is_left_alone(mrisr, subjects, tmp_path):
    (tmp_path / "unfinished").mkdir()
    (tmp_path / "unfinished/thesis.txt").write_text("Chapter 1")
    mrisr("train", subjects, tmp_path).assert_refused("not a training run")
    assert (tmp_path / "unfinished/thesis.txt").exists()


@pytest.mark.parametrize("change", [{"edges": "real"}, {"patch_size": 36}])
def test_a_recipe_must_suit_the_model_to_fine_tune(subjects, tmp_path, change):
    with pytest.raises(mrisr_tf.InputError, match=next(iter(change))):
        mrisr_tf.train(subjects, tmp_path / "run", recipe=replace(TINY, **change), start="fast")


def test_a_fault_before_the_first_epoch_leaves_the_directory_free(subjects, tmp_path):
    faulty = FreezeAndThaw([["absent"]], thaw_every=1)
    with pytest.raises(mrisr_tf.InputError, match="to freeze"):
        mrisr_tf.train(subjects, tmp_path / "run", recipe=PLAIN, callbacks=[faulty])
    assert not (tmp_path / "run").exists()
