"""A tiny recipe, and the runs of it that need a process of their own.

python -m tests.training.runs mirrored|worker SCANS RUN

Each describes its end in RUN.json.
"""

import gc
import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from mrisr_tf._utils.log_suppression import import_tensorflow
from mrisr_tf.presets.recipe import Recipe

TINY = Recipe(
    widths=(16,), blocks=(1,), patch_size=32, batch_size=24, epochs=3, steps_per_epoch=50,
    learning_rate=0.02, decay_share=0.6, kernel_size=5, kernel_weight=0.5, context=True,
    augment=False,
)  # fmt: skip
# For the tests of a run's failures, whose pipeline then takes less time to trace.
PLAIN = replace(TINY, steps_per_epoch=5, factor=2, context=False, kernel_weight=0)


def make_command(kind, scans, run):
    return [sys.executable, "-m", "tests.training.runs", kind, str(scans), str(run)]


def main(kind, scans, run):
    gc.disable()  # The process is short-lived, and imports millions of objects.
    import_tensorflow()
    import keras
    import tensorflow as tf

    import mrisr_tf

    class Report(keras.callbacks.Callback):
        def on_train_end(self, logs=None):
            strategy = self.model.distribute_strategy
            copies = strategy.experimental_local_results(self.model.weights[-1].value)
            report = {
                "replicas": strategy.num_replicas_in_sync,
                "epochs": self.model.history.epoch,
                "gain": self.model.history.history["val_gain_db"][-1],
                "heads": [copy.numpy().tolist() for copy in copies],
            }
            Path(f"{run}.json").write_text(json.dumps(report))
            if kind == "mirrored":
                os.kill(os.getpid(), signal.SIGKILL)  # The workers' test covers saving.

    options = {"recipe": TINY, "callbacks": [Report()], "verbose": False}
    if kind == "mirrored":
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        options["recipe"] = replace(TINY, epochs=1, steps_per_epoch=40, kernel_weight=0)
        options["strategy"] = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    if kind == "worker":
        options["minutes"] = 60  # So that the workers share a clock.
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    # Converting to TFLite takes seconds, and `finished_run` covers it.
    with patch("mrisr_tf.export.model_directory.to_tflite", return_value=b""):
        mrisr_tf.train(scans, run, **options)


if __name__ == "__main__":
    main(*sys.argv[1:])
