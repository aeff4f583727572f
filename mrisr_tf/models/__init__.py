"""Keras models: the U-Nets, and the whole method built around a network."""

from mrisr_tf.models.images import with_factor
from mrisr_tf.models.method import (
    build_model,
    network_inputs,
    with_core_discount,
    with_kernel_loss,
)
from mrisr_tf.models.paper_unet import build_paper_unet
from mrisr_tf.models.storage import load_model
from mrisr_tf.models.unet import build_unet

__all__ = [
    "build_model",
    "build_paper_unet",
    "build_unet",
    "load_model",
    "network_inputs",
    "with_core_discount",
    "with_factor",
    "with_kernel_loss",
]
