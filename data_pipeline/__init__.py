"""Training pairs from high-resolution scans: a slice cache, augmentation and a simulator."""

from mrisr_tf.data_pipeline.dataset import make_dataset

__all__ = ["make_dataset"]
