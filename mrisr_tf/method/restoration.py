"""Data consistency with the acquired k-space, which `layers.Restore` describes."""

from mrisr_tf.method import Array, Arrays, Namespace
from mrisr_tf.method.levels import broadcast_per_slice, estimate_black_level
from mrisr_tf.method.sampling import make_plane_sampling

_NO_FLOOR = -1e30
# Over-relaxation after the first iteration compensates for non-negativity clipping.
_OVER_RELAXATION = 1.7
# Where the estimate is zero, rounding must not pick the sign: runtimes would then disagree.
_SIGN_TOLERANCE = 1e-4


class Restoration:
    """The maps between slices shaped like those of `inputs` and the output grid.

    The keywords are those of `layers.Restore`.
    """

    def __init__(self, xp: Namespace, inputs: Arrays, *, rounds: int, faintest: float) -> None:
        self._xp, self._inputs, self._rounds = xp, inputs, rounds
        stored = xp.shape(inputs["slices"])[1:]
        axes = make_plane_sampling(xp, inputs, stored=stored, fine=inputs["size"][0])
        self._forward = [axis.make_real_matrix() for axis in axes]
        self._inverse = [axis.make_inverse(faintest) for axis in axes]
        self._nearest_rows, self._nearest_columns = (axis.find_nearest_indices() for axis in axes)

    def restore_slices(self, estimate: Array, measured: Array, scale: Array) -> Array:
        """Return the consistent slices, on the input's intensity scale.

        Args:
            estimate: The network's prediction on the output grid. In NumPy it is overwritten, and
                becomes the result.
            measured: The stored slices, divided by `scale`.
            scale: Their normalization scale.
        """
        xp = self._xp
        signed = broadcast_per_slice(xp, self._inputs["signed"])
        tolerance = broadcast_per_slice(xp, self._inputs["noise"]) / scale
        support = xp.take(_find_support(xp, measured, signed), self._nearest_columns, axis=2)
        support = xp.take(support, self._nearest_rows, axis=1)
        floor = xp.minimum(1.0 + signed * _NO_FLOOR, 0.0)

        black, direction = estimate_black_level(xp, measured, signed)
        estimate *= direction
        estimate += black
        estimate = xp.clip_below(estimate, floor)
        for iteration in range(self._rounds):
            step = _OVER_RELAXATION if iteration else 1.0
            simulated = xp.measure(estimate, *self._forward)
            # Of the two signs that the stored magnitude allows, the nearer one.
            folded = xp.minimum(xp.sign(simulated + _SIGN_TOLERANCE), 0.0) * (1.0 - signed)
            residual = measured * (1.0 + 2.0 * folded) - simulated
            rms = xp.sqrt(xp.mean(xp.square(residual), (1, 2), keepdims=True) + 1e-20)
            residual *= step * xp.maximum(1.0 - tolerance / rms, 0.0)
            estimate += xp.transform(residual, *self._inverse)
            estimate = xp.clip_below(estimate, floor)
            estimate *= support
        estimate *= scale
        return estimate


def _find_support(xp: Namespace, slices: Array, signed: Array) -> Array:
    """0 where a slice is masked, else 1.

    A mask shows as a 3 x 3 block of exact zeros. In a magnitude image that has one, every zero
    belongs to it, however thin the gap. In a signed image, a far zero is a change of sign.
    """
    zero = xp.to_mask(xp.equal(slices, 0.0))
    blocks = zero * _dilate(xp, 1 - _dilate(xp, 1 - zero, 1), 2)
    every_zero = zero * (xp.max(blocks, (1, 2), keepdims=True) * xp.to_mask(1.0 - signed))
    return 1 - xp.maximum(blocks, every_zero)


def _dilate(xp: Namespace, mask: Array, steps: int) -> Array:
    """Grow the ones of a mask. Pooling would do it too, but is slow on a single channel."""
    for _ in range(steps):
        wide = xp.pad(mask, [[0, 0], [1, 1], [1, 1]])
        tall = xp.maximum(xp.maximum(wide[:, :-2], wide[:, 1:-1]), wide[:, 2:])
        mask = xp.maximum(xp.maximum(tall[:, :, :-2], tall[:, :, 1:-1]), tall[:, :, 2:])
    return mask
