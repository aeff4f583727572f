"""The learning-rate schedule, which also ends a run."""

import time
from typing import Any

import keras

from mrisr_tf.training.distribution import broadcast_from_chief

_MIN_TIMED_EPOCH_COUNT = 8
# Warming up takes at most a tenth of the steps, and of the time.
_WARM_UP_DIVISOR = 10


class WarmUpAndDecay(keras.callbacks.Callback):
    """Warm the learning rate up, hold it, lower it to zero, and then stop.

    The run ends after `steps` or `seconds`, whichever comes first, so a run that is short of time
    still gets its decay. No epoch may take more than an eighth of `seconds`, so it also gets
    several validations. List it before other callbacks that stop training.

    Args:
        learning_rate: The peak rate.
        steps: The length of the run.
        decay_share: The last fraction of the run, over which the rate falls to zero.
        warm_up_steps: The steps to the peak, at most a tenth of the run.
        seconds: A time limit.
        seconds_spent: The time used before a resume.

    Example:
        >>> network.fit(..., callbacks=[WarmUpAndDecay(learning_rate=0.002, steps=5000)])
    """

    def __init__(
        self,
        *,
        learning_rate: float,
        steps: int,
        decay_share: float = 0.6,
        warm_up_steps: int = 100,
        seconds: float | None = None,
        seconds_spent: float = 0.0,
    ) -> None:
        super().__init__()
        self.learning_rate = learning_rate
        self.steps = steps
        self.decay_share = decay_share
        self.warm_up_steps = min(warm_up_steps, steps // _WARM_UP_DIVISOR + 1)
        self.seconds = seconds
        self.seconds_spent = seconds_spent
        self.time_fraction = seconds_spent / seconds if seconds else 0.0
        self.step = 0
        self._is_epoch_cut = False

    def get_scheduled_epoch(self, epoch: int) -> int:
        """Return `epoch`, or a later one if the run has used a larger fraction of its time."""
        return max(epoch, int(self.time_fraction * self.params["epochs"]))

    def on_train_begin(self, logs: Any = None) -> None:
        self._started = time.monotonic() - self.seconds_spent
        self._read_step()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._first_step = self.step

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        step = self._first_step + batch
        self.step = step + 1
        self.seconds_spent = time.monotonic() - self._started
        is_epoch_over = False
        if self.seconds:
            # Workers that read their own clocks would take different steps, and stop apart.
            seconds = broadcast_from_chief(self.seconds_spent, self.model.distribute_strategy)
            self.time_fraction = float(seconds) / self.seconds
            if batch <= 1:  # The first step may have had to trace the model.
                epoch_count = min(_MIN_TIMED_EPOCH_COUNT, self.params["epochs"])
                self._epoch_deadline = self.time_fraction + 1 / epoch_count
            is_epoch_over = self.time_fraction >= self._epoch_deadline
        progress = max(step / self.steps, self.time_fraction)
        decay = (1 - progress) / self.decay_share if self.decay_share else 1
        warm_up = max((step + 1) / self.warm_up_steps, self.time_fraction * _WARM_UP_DIVISOR)
        rate_fraction = max(min(warm_up, decay, 1), 0)
        self.model.optimizer.learning_rate.assign(rate_fraction * self.learning_rate)
        self._is_epoch_cut = is_epoch_over and progress < 1
        if is_epoch_over or progress >= 1:
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._read_step()
        if self._is_epoch_cut:  # Stopping is the only way to leave an epoch early.
            self.model.stop_training = False

    def _read_step(self) -> None:
        """Called once an epoch, since reading the counter waits for the GPU."""
        self.step = int(self.model.optimizer.iterations.numpy())
