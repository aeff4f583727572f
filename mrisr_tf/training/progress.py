"""What a run prints while it trains."""

import sys
import time
from datetime import timedelta
from typing import Any

import keras

from mrisr_tf.training.callbacks import WarmUpAndDecay
from mrisr_tf.training.checkpoint import Checkpoint

_REPORT_INTERVAL_SECONDS = 30


class ProgressReporter(keras.callbacks.Callback):
    """Print to stderr a run's steps, time left and losses, that it resumed, and why it stopped.

    Args:
        schedule: Counts the steps and the time.
        checkpoint: Holds the epoch that the run begins at, and knows whether it diverged.
    """

    def __init__(self, schedule: WarmUpAndDecay, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.schedule = schedule
        self.checkpoint = checkpoint
        self._reference: tuple[int, float] | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._next_report = time.monotonic() + _REPORT_INTERVAL_SECONDS
        if epoch := self.checkpoint.state.epoch:
            print_progress(f"Resumed after epoch {epoch}, at step {self.schedule.step}.")

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._reference is None and batch > 0:  # The first step also traces the model.
            self._reference = self.schedule.step, time.monotonic()
        if time.monotonic() >= self._next_report:
            print_progress(f"Step {self._describe_step()}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        print_progress(
            f"Epoch {epoch + 1}/{self.params['epochs']}, step {self._describe_step()}: "
            f"loss {logs['loss']:.5f}, validation loss {logs['val_loss']:.5f}, "
            f"validation gain {logs['val_gain_db']:+.3f} dB"
        )

    def on_train_end(self, logs: Any = None) -> None:
        schedule = self.schedule
        if self.checkpoint.diverged_epoch:
            reason = "training diverged"
        elif schedule.step >= schedule.steps:
            reason = "the recipe's steps are done"
        elif schedule.time_fraction < 1 and self.model.stop_training:
            reason = "a callback requested it"
        else:
            reason = "the time limit is reached"
        print_progress(f"Stopped at step {schedule.step}: {reason}.")

    def _describe_step(self) -> str:
        schedule, now = self.schedule, time.monotonic()
        estimates = [schedule.seconds - schedule.seconds_spent] if schedule.seconds else []
        if self._reference and schedule.step > self._reference[0]:
            first_step, started = self._reference
            seconds_per_step = (now - started) / (schedule.step - first_step)
            estimates.append((schedule.steps - schedule.step) * seconds_per_step)
        left = f", {timedelta(seconds=max(round(min(estimates)), 0))} left" if estimates else ""
        self._next_report = now + _REPORT_INTERVAL_SECONDS
        return f"{schedule.step}/{schedule.steps}{left}"


def print_progress(message: str) -> None:
    """Print `message` to stderr at once."""
    print(message, file=sys.stderr, flush=True)
