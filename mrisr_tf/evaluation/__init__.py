"""Scoring models against high-resolution scans. Nothing here needs TensorFlow."""

from mrisr_tf.evaluation.scoring import Score, evaluate

__all__ = ["Score", "evaluate"]
