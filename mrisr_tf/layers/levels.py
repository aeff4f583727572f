"""The intensity scale of slices, in the graph."""

from functools import partial

from mrisr_tf.layers.sampling import TENSORFLOW
from mrisr_tf.method import levels

compute_normalization_scale = partial(levels.compute_normalization_scale, TENSORFLOW)
