"""The intensity levels of a slice, which make any input look like the magnitudes of training."""

from mrisr_tf.method import Array, Namespace

_MIN_SCALE = 1e-30
# A little past halfway, so that rounding does not decide for a symmetric map.
_INVERSION_THRESHOLD = 0.6


def compute_normalization_scale(xp: Namespace, slices: Array) -> Array:
    """Each slice's mean magnitude weighted by itself, which ignores how much background it has."""
    magnitude = abs(slices)
    peak = xp.maximum(xp.max(magnitude, (1, 2), keepdims=True), _MIN_SCALE)
    relative = magnitude / peak  # Squares of the raw values could overflow or vanish.
    energy = xp.sum(xp.square(relative), (1, 2), keepdims=True)
    total = xp.sum(relative, (1, 2), keepdims=True)
    return peak * (xp.maximum(energy, 1.0) / xp.maximum(total, 1.0))


def estimate_black_level(xp: Namespace, slices: Array, signed: Array) -> tuple[Array, Array]:
    """`black` and `direction`, such that `(slices - black) * direction` rises from zero.

    That is so already of a magnitude. A z-scored or inverted image is shifted, and turned over if
    most of it lies near its top, since the network takes any negative value for ringing.
    """
    signed = broadcast_per_slice(xp, signed)
    low, high, mean = (f(slices, (1, 2), keepdims=True) for f in (xp.min, xp.max, xp.mean))
    inverted = signed * xp.to_float(mean - low > _INVERSION_THRESHOLD * (high - low))
    return signed * (low + inverted * (high - low)), 1.0 - 2.0 * inverted


def broadcast_per_slice(xp: Namespace, values: Array) -> Array:
    """(batch,) as floats that broadcast over (batch, row, column)."""
    return xp.reshape(xp.to_float(values), [-1, 1, 1])
