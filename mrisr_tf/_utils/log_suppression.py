"""Keeping the start-up logging of TensorFlow and LiteRT off the terminal."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_redirection_lock = threading.RLock()


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard what is written to file descriptor 2, which no Python logger controls."""
    with _redirection_lock, Path(os.devnull).open("wb") as sink:
        sys.stderr.flush()
        saved = os.dup(2)
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(saved, 2)
            os.close(saved)


def import_tensorflow() -> None:
    """Import TensorFlow silently. Its failures still arrive, as exceptions."""
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        with suppress_native_stderr():
            import tensorflow as tf

            tf.get_logger().setLevel("ERROR")
            tf.config.list_physical_devices()
