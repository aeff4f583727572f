"""Muon for convolutions."""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable("mrisr_tf")
class ConvolutionMuon(keras.optimizers.Optimizer):
    """Momentum whose update of each kernel is made (nearly) orthogonal.

    A zero-filled image is almost all low frequencies, so plain gradients are dominated by a few
    directions, and the detail is learned slowly. Orthogonal updates move every direction alike.
    Keras's own `Muon` does this for dense layers only. Vectors get a normalised update.

    Args:
        learning_rate: A number or a schedule, on the scale of Adam's.
        momentum: The Nesterov momentum.
        **kwargs: Those of any Keras optimizer, such as `weight_decay`.

    Example:
        >>> network.compile(ConvolutionMuon(0.002, weight_decay=0.05), "mae")
    """

    def __init__(self, learning_rate: Any = 1e-3, *, momentum: float = 0.95, **kwargs: Any) -> None:
        rate = float(learning_rate) if isinstance(learning_rate, int) else learning_rate
        super().__init__(learning_rate=rate, **kwargs)
        self.momentum = momentum

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._velocities = self.add_optimizer_variables(variables, "velocity")

    def update_step(self, gradient: Any, variable: keras.Variable, learning_rate: Any) -> None:
        velocity = self._velocities[self._get_variable_index(variable)]
        new_velocity = self.momentum * velocity + gradient
        self.assign(velocity, new_velocity)
        matrix = ops.reshape(gradient + self.momentum * new_velocity, (-1, variable.shape[-1]))
        # Scaled to the RMS of an Adam step, so that the usual learning rates carry over.
        step = learning_rate * (0.2 * max(matrix.shape) ** 0.5)
        self.assign_sub(variable, step * ops.reshape(_orthogonalize_matrix(matrix), variable.shape))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "momentum": self.momentum}


def _orthogonalize_matrix(matrix: Any) -> Any:
    """Push every singular value to about 1, by five quintic Newton-Schulz steps."""
    if matrix.shape[0] < matrix.shape[1]:
        return ops.transpose(_orthogonalize_matrix(ops.transpose(matrix)))
    matrix = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12)
    if matrix.shape[1] == 1:
        return matrix
    identity = ops.eye(matrix.shape[1])
    for _ in range(5):
        gram = ops.transpose(matrix) @ matrix
        matrix = matrix @ (3.4445 * identity + gram @ (2.0315 * gram - 4.775 * identity))
    return matrix
