"""Running a parser in a worker process: those written in C can crash or hang on a damaged file."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from joblib.externals import loky

from mrisr_tf.io.read_errors import make_damage_error, translate_read_errors

Result = TypeVar("Result")

_MIN_TIMEOUT_SECONDS, _TIMEOUT_SECONDS_PER_BYTE = 60, 2e-6
_IDLE_TIMEOUT_SECONDS = 30
_worker_lock = threading.Lock()  # One file at a time, so that a crash is attributed to its file.


def run_isolated(parse: Callable[[Path], Result], path: Path) -> Result:
    """Return `parse(path)`, computed in a worker whose standard error is discarded.

    Raises:
        InputError: If the parser rejects the file, crashes or times out.
    """
    if multiprocessing.current_process().daemon:  # A pool's worker may not start a process.
        return parse(path)
    timeout = _MIN_TIMEOUT_SECONDS + _TIMEOUT_SECONDS_PER_BYTE * path.stat().st_size
    with _worker_lock:
        executor = _get_executor(os.getpid())
        try:
            return executor.submit(_run_parser, parse, path.absolute()).result(timeout)
        except (BrokenExecutor, TimeoutError) as error:
            executor.shutdown(kill_workers=True)
            _get_executor.cache_clear()
            raise make_damage_error(path) from error


@cache
def _get_executor(process_id: int) -> Any:
    """One for each process. Unlike multiprocessing, loky neither forks nor reruns `__main__`."""
    return loky.ProcessPoolExecutor(1, timeout=_IDLE_TIMEOUT_SECONDS)


def _run_parser(parse: Callable[[Path], Result], path: Path) -> Result:
    with Path(os.devnull).open("wb") as sink:
        os.dup2(sink.fileno(), 1)
        os.dup2(sink.fileno(), 2)
    with translate_read_errors(path):
        return parse(path)
