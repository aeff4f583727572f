"""Random draws inside a `tf.data` graph."""

import math

import tensorflow as tf

_MAX_DRAW_COUNT = 64


class StatelessRandomGenerator:
    """Scalar draws that depend on `seed` alone, so that a parallel pipeline is reproducible.

    Args:
        seed: Two integers, as TensorFlow's stateless ops take them.
    """

    def __init__(self, seed: tf.Tensor) -> None:
        self._seeds = iter(tf.unstack(tf.random.split(seed, _MAX_DRAW_COUNT)))
        self._uniform = iter(tf.unstack(tf.random.stateless_uniform([_MAX_DRAW_COUNT], seed)))

    def uniform(self, low: float = 0.0, high: float = 1.0) -> tf.Tensor:
        """Draw a float from [`low`, `high`)."""
        return low + (high - low) * next(self._uniform)

    def log_uniform(self, low: float, high: float) -> tf.Tensor:
        """Draw a float from [`low`, `high`) whose logarithm is uniform."""
        return tf.exp(self.uniform(math.log(low), math.log(high)))

    def bernoulli(self, probability: float) -> tf.Tensor:
        """Draw a boolean that is true with `probability`."""
        return self.uniform() < probability

    def choice(self, *weighted: tuple[float, float | tf.Tensor]) -> tf.Tensor:
        """Draw one value from (probability, value) pairs."""
        probabilities, values = zip(*weighted, strict=True)
        is_passed = tf.cumsum(probabilities[:-1]) <= self.uniform()
        return tf.stack(values)[tf.reduce_sum(tf.cast(is_passed, tf.int32))]

    def draw_seed(self) -> tf.Tensor:
        """Draw the seed of a stateless op, or of another generator."""
        return next(self._seeds)
