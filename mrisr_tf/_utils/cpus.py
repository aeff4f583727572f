"""How many CPUs a job may use.

`joblib.cpu_count` reads quotas too, but importing joblib adds a sixth to the command's start-up.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

_MEMBERSHIPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_limit: ContextVar[int | None] = ContextVar("cpus", default=None)


def count_usable_cpus() -> int:
    """Return the CPU count that this process's affinity and cgroup quotas allow."""
    if limit := _limit.get():
        return limit
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([allowed, *_read_quotas()])


@contextmanager
def limit_cpus(count: int | None) -> Iterator[None]:
    """Within the block, hold BLAS and this context's `count_usable_cpus` to `count`, if given."""
    if count is None:
        yield
        return
    from threadpoolctl import threadpool_limits

    token = _limit.set(count)
    try:
        with threadpool_limits(count, user_api="blas"):
            yield
    finally:
        _limit.reset(token)


def _read_quotas() -> Iterator[int]:
    """The limits, as from `docker --cpus`, of this control group and of those above it."""
    try:
        memberships = [line.split(":", 2) for line in _MEMBERSHIPS.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in memberships:
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 names its controllers, and keeps the two numbers in separate files.
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # No such file, or a quota of "max".
                text = " ".join((_CGROUP_ROOT / controllers / level / n).read_text() for n in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)
