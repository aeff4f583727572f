"""Keeping the command's start-up short."""

import gc
import importlib
import os
import sys
from typing import Any

from mrisr_tf._utils.cpus import count_usable_cpus


def import_nibabel_alone() -> None:
    """Import NumPy and nibabel without pydicom, unless NumPy is imported already.

    nibabel imports pydicom if it is installed, for a NIfTI extension that we drop, and offers no
    switch. That would nearly double the start-up of a job that reads no DICOM.
    """
    modules: dict[str, Any] = sys.modules
    if "numpy" in modules:
        return
    # BLAS starts its threads on import, and ignores a container's CPU quota.
    os.environ.setdefault("OMP_NUM_THREADS", str(count_usable_cpus()))
    modules["pydicom"] = None  # Python's mark for a module that may not be imported.
    gc.disable()
    try:
        importlib.import_module("nibabel")
    finally:
        del modules["pydicom"]
        gc.freeze()  # Modules last until the exit, so searching them for garbage is wasted.
        gc.enable()
