import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from mrisr_tf import InputError
from mrisr_tf.presets.recipe import Recipe
from mrisr_tf.training import FreezeAndThaw, StartFrom, SwapTrainingSet
from mrisr_tf.training.building import build_untrained_model

NAMES = ("encoder0", "encoder1", "head")
X, Y = np.random.default_rng(0).normal(size=(2, 8, 2)).astype(np.float32)


def build_network(optimizer="adam", width=2):
    dense = [keras.layers.Dense(width, use_bias=False, name=name) for name in NAMES]
    model = keras.Sequential([keras.Input((2,)), *dense])
    model.compile(optimizer, "mse")
    return model


def measure_updates(model, callback, **options):
    """Return the largest update of each layer in each epoch."""
    weights = [model.get_weights()]
    recorder = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: weights.append(model.get_weights())
    )
    model.fit(X, Y, callbacks=[callback, recorder], verbose=0, **options)
    return abs(np.diff(weights, axis=0)).max((2, 3))


def test_frozen_weights_stay_and_thawed_ones_move():
    model = build_network(keras.optimizers.AdamW(weight_decay=0.1))
    updates = measure_updates(model, FreezeAndThaw(freeze_at=1, thaw_every=1), epochs=4) > 0
    assert updates.tolist() == [[1, 1, 1], [0, 0, 1], [0, 1, 1], [1, 1, 1]]


def test_a_resumed_fit_is_in_the_right_stage_at_the_lower_rate():
    model, plain = (
        build_network(keras.optimizers.SGD(0.1)),
        build_network(keras.optimizers.SGD(0.1)),
    )
    plain.set_weights(model.get_weights())
    thaw = FreezeAndThaw([["head"], ["encoder0"]], thaw_every=2, thaw_rate=0.25)
    (updates,) = measure_updates(model, thaw, initial_epoch=3, epochs=4)
    np.testing.assert_allclose(
        updates, measure_updates(plain, keras.callbacks.Callback())[0] * [0, 0.25, 0.25], 1e-3
    )
    assert len(model.trainable_weights) == 3
    assert float(model.optimizer.learning_rate.numpy()) == pytest.approx(0.1)


def test_tensorboard_shows_the_rate_in_use_and_a_scheduler_sees_the_full_one(tmp_path):
    model = build_network(keras.optimizers.SGD(0.1))
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2),
        keras.callbacks.TensorBoard(tmp_path, write_graph=False),
        FreezeAndThaw([["head"]], thaw_every=1, thaw_rate=0.1),
    ]
    logs = model.fit(X, Y, batch_size=4, epochs=3, callbacks=callbacks, verbose=0).history
    events = EventAccumulator(str(tmp_path / "train")).Reload().Tensors("epoch_learning_rate")
    shown = [tf.make_ndarray(event.tensor_proto) for event in events]
    np.testing.assert_allclose([shown, logs["learning_rate"]], 2 * [[0.05, 0.0025, 0.00125]], 1e-5)
    assert logs["frozen_layer_count"] == [1, 0, 0]


def test_the_stages_follow_a_compressed_schedule():
    thaw = FreezeAndThaw(freeze_at=100, thaw_every=100, get_epoch=lambda epoch: 150 * epoch)
    is_updated = measure_updates(build_network(), thaw, epochs=2) > 0
    assert is_updated.tolist() == [[1, 1, 1], [0, 0, 1]]


def test_training_starts_from_the_source_unless_it_resumes():
    source, model = build_network(), build_network(keras.optimizers.SGD(0.0))
    assert not measure_updates(model, StartFrom(source), initial_epoch=1, epochs=2).any()
    measure_updates(model, StartFrom(source))
    np.testing.assert_array_equal(model.get_weights(), source.get_weights())


@pytest.mark.parametrize("blocks", [(2, 1, 2), (4, 2, 3)])
def test_a_unet_with_context_starts_from_a_file_and_unfreezes_by_level(tmp_path, blocks):
    # Equal widths, so that weights in a wrong order would still fit.
    shape = {"widths": (4, 4, 4), "blocks": blocks}
    source, model = (build_untrained_model(Recipe(**shape, context=True)) for _ in range(2))
    rng = np.random.default_rng(0)
    source.set_weights([rng.normal(size=x.shape) for x in source.weights])
    source.save(tmp_path / "source.keras")
    network = model.get_layer("network")
    network.compile("adam", "mse")
    transfer = [StartFrom(tmp_path / "source.keras"), FreezeAndThaw(thaw_every=1)]
    callbacks = keras.callbacks.CallbackList(transfer, model=network)
    callbacks.on_train_begin()
    for epoch, frozen in enumerate([("stem", "encoder"), ("stem", "encoder0"), ()]):
        callbacks.on_epoch_begin(epoch)
        assert all(x.trainable != x.path.startswith(frozen) for x in network.weights)
    expected = {x.path: x.numpy() for x in source.weights}
    np.testing.assert_equal({x.path: x.numpy() for x in network.weights}, expected)


def test_each_period_goes_over_its_own_set_and_no_other():
    class Recorder(keras.Model):
        def call(self, inputs):
            return inputs

        def train_step(self, batch):
            return {"batch": batch[0]}

    model, seen = Recorder(), []
    model.compile()
    swap = SwapTrainingSet(tf.data.Dataset.range(9).batch(1), steps=3, period=2)
    recorder = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: seen.append(int(logs["batch"]))
    )
    model.fit(
        swap.dataset,
        epochs=7,
        steps_per_epoch=3,
        callbacks=[swap, recorder],
        verbose=0,
        shuffle=False,
    )
    epochs = np.sort(np.reshape(seen, (7, 3))).tolist()
    assert epochs == 2 * [[0, 1, 2]] + 2 * [[3, 4, 5]] + 2 * [[6, 7, 8]] + [[0, 1, 2]]


def test_mismatches_are_named():
    with pytest.raises(InputError, match="no layer 'haed'"):
        measure_updates(build_network(), FreezeAndThaw([["haed"]], thaw_every=1))
    with pytest.raises(InputError, match="other layers or widths"):
        measure_updates(build_network(), StartFrom(build_network(width=3)))


def test_the_lowered_rate_is_logged_and_a_schedule_is_refused_at_once():
    def fit(learning_rate):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, name="only")])
        model.compile(keras.optimizers.SGD(learning_rate), "mse")
        thaw = FreezeAndThaw([["only"]], thaw_every=1, freeze_at=-1, thaw_rate=0.5)
        return model.fit(*np.ones((2, 4, 1)), callbacks=[thaw], verbose=0).history

    assert fit(0.1)["learning_rate"] == [pytest.approx(0.05)]
    with pytest.raises(InputError, match="schedule"):
        fit(keras.optimizers.schedules.CosineDecay(0.1, 10))
