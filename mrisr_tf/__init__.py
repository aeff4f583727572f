"""Brain MRI super-resolution that leaves the acquired k-space as it was.

Names load on first use: importing TensorFlow takes longer than upscaling a scan.
"""

import importlib

import lazy_loader

from mrisr_tf._utils.import_hooks import call_after_import

__version__ = "0.3.0.dev0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _register_keras_classes() -> None:
    for name in ("losses", "layers", "metrics", "training.optimizer"):
        importlib.import_module(f"{__name__}.{name}")


# `keras.saving.load_model` then opens our models, whichever package was imported first.
call_after_import("keras", _register_keras_classes)
