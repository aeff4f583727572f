"""What a run keeps after each epoch, so that it can resume and can end on its best weights."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import h5py
import keras
import msgspec

from mrisr_tf._utils.files import write_bytes_atomically
from mrisr_tf.errors import InputError
from mrisr_tf.training.callbacks import WarmUpAndDecay
from mrisr_tf.training.distribution import broadcast_from_chief

STATE_FILE = "state.json"
# Muon's steps are bounded, so a diverged network can stay finite. This is 100 times the error.
_DIVERGED_DB = 40


@dataclass
class RunState:
    """How far a run has come, as `train` returns it and `model.json` keeps it.

    Attributes:
        start_gain_db: The validation gain before training.
        best_gain_db: The validation gain of the saved weights.
        best_epoch: Their epoch; 0 stands for the weights that the run began with.
        epoch: The number of finished epochs.
        seconds: The time spent in `fit`.
    """

    start_gain_db: float
    best_gain_db: float
    best_epoch: int = 0
    epoch: int = 0
    seconds: float = 0.0


def has_progress(directory: Path) -> bool:
    """Whether `directory` holds the checkpoint of at least one whole epoch."""
    return (directory / STATE_FILE).exists() and _read_state(directory).epoch > 0


def _read_state(directory: Path) -> RunState:
    path = directory / STATE_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=RunState)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged ({error}); delete it to restart the run.") from error


class Checkpoint(keras.callbacks.Callback):
    """Keeps the latest and the best epoch in `directory`, and stops a run that diverges.

    Each epoch has its own weights file, and the state that names them is renamed into place
    last, so a kill at any moment leaves a set that belongs together.
    """

    def __init__(
        self, directory: Path, trainer: keras.Model, *, score: Callable[[keras.Model], float]
    ) -> None:
        """Resume `trainer` and its built optimizer from `directory`, or save them as epoch 0.

        Stored gains are scored anew, since another version may have validated differently.
        """
        super().__init__()
        self.set_model(trainer)
        self.directory = directory
        self.schedule: WarmUpAndDecay | None = None
        self.diverged_epoch: int | None = None
        start_gain_db = score(trainer)
        if (directory / STATE_FILE).exists():
            self.state = _read_state(directory)
            self.load_epoch(self.state.best_epoch)
            self.state.start_gain_db, self.state.best_gain_db = start_gain_db, score(trainer)
            self.load_epoch(self.state.epoch)
        else:
            self.state = RunState(start_gain_db, start_gain_db)
            self._save_epoch()

    def copy_from_chief(self) -> None:
        """Copy the chief's weights and state, so that the other workers need no shared disk."""
        strategy = self.model.distribute_strategy
        for variable in [*self.model.weights, *self.model.optimizer.variables]:
            variable.assign(broadcast_from_chief(variable.numpy(), strategy))
        start_gain, best_gain, best_epoch, epoch, seconds = broadcast_from_chief(
            astuple(self.state), strategy
        ).tolist()
        self.state = RunState(start_gain, best_gain, int(best_epoch), int(epoch), seconds)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        min_gain_db = min(self.state.start_gain_db, 0) - _DIVERGED_DB
        if not (math.isfinite(logs["loss"]) and logs["val_gain_db"] > min_gain_db):
            self.diverged_epoch = epoch + 1
            self.model.stop_training = True
            return
        self.state.epoch = epoch + 1
        self.state.seconds = self.schedule.seconds_spent if self.schedule else 0.0
        if logs["val_gain_db"] > self.state.best_gain_db:
            self.state.best_epoch, self.state.best_gain_db = epoch + 1, logs["val_gain_db"]
        self._save_epoch()

    def load_epoch(self, epoch: int) -> None:
        """Load the weights and the optimizer's state of `epoch`: the latest or the best."""
        path = self._get_weights_file(epoch)
        with h5py.File(path) as file:  # Before 0.3.0, any loss layers were saved around it.
            is_nested = not {"core_discount", "kernel_loss"}.isdisjoint(file["layers"])
        self._wrap_network(is_nested=is_nested).load_weights(path)

    def _wrap_network(self, *, is_nested: bool = False) -> keras.Model:
        """Return a model that holds the trainer's network and optimizer, but no loss layer."""
        network = self.model.get_layer("network")
        output = network(network.input) if is_nested else network.output
        holder = keras.Model(network.input, output)
        holder.optimizer = self.model.optimizer
        return holder

    def _get_weights_file(self, epoch: int) -> Path:
        return self.directory / f"epoch-{epoch}.weights.h5"

    def _save_epoch(self) -> None:
        self._wrap_network().save_weights(self._get_weights_file(self.state.epoch))
        write_bytes_atomically(self.directory / STATE_FILE, msgspec.json.encode(self.state))
        needed = map(self._get_weights_file, (self.state.epoch, self.state.best_epoch))
        for stale in set(self.directory.glob("epoch-*.weights.h5")).difference(needed):
            stale.unlink()
