"""The arithmetic around the network, written once for TensorFlow and NumPy.

Functions take an array namespace `xp`: `layers.sampling.TENSORFLOW`, which lists its members, or
`runtimes.numpy_ops.NUMPY`. `inputs` are a model's inputs, each with a batch axis. Stored weights
were trained with the constants here, so changing one changes every model.
"""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

Namespace: TypeAlias = SimpleNamespace
Array: TypeAlias = Any  # A `tf.Tensor` or an `np.ndarray`, as the namespace has it.
AxisMap: TypeAlias = Any  # A linear map along one axis, which `xp.transform` applies.
Arrays: TypeAlias = Mapping[str, Array]
