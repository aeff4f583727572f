"""Keras layers. All are registered for serialisation, so saved models load in safe mode."""

from mrisr_tf.layers.core_discount import CoreDiscount
from mrisr_tf.layers.degrade import Degrade
from mrisr_tf.layers.edges import PrepareEdges, RestoreEdges
from mrisr_tf.layers.kernel_loss import KernelFilter, KernelLoss
from mrisr_tf.layers.local import Fold, Modulate, Unfold
from mrisr_tf.layers.plain_acquisition import PlainAcquisition
from mrisr_tf.layers.prepare import Prepare
from mrisr_tf.layers.prepare_options import AnnotatedInitializer
from mrisr_tf.layers.restore import Restore

__all__ = [
    "AnnotatedInitializer",
    "CoreDiscount",
    "Degrade",
    "Fold",
    "KernelFilter",
    "KernelLoss",
    "Modulate",
    "PlainAcquisition",
    "Prepare",
    "PrepareEdges",
    "Restore",
    "RestoreEdges",
    "Unfold",
]
