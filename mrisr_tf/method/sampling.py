"""How a scanner samples one axis, as a weight for each frequency of a real Fourier basis."""

from abc import ABC, abstractmethod
from typing import Any

from mrisr_tf.method import Array, Arrays, AxisMap, Namespace

# Keeps the inverse finite where apodization has all but removed a line of k-space.
_DAMPING = 0.001
_MAX_BOOST = 4.0
# A weaker line holds mostly leakage from taking the magnitude, so it is better predicted.
MIN_RESPONSE = 0.2


class AxisWeights(ABC):
    """The linear maps between a fine grid and a stored one that cover the same field of view.

    `response` is (batch, line): the weight that the scanner gave each line of k-space, centred as
    by `fftshift`. Lines beyond the stored grid's own alias into it, as a slice profile's do.
    Each namespace has a subclass, `xp.AxisSampling`, which makes maps from the weights.
    """

    def __init__(self, xp: Namespace, *, stored: Array, fine: Array, response: Array) -> None:
        self._xp, self.stored, self.fine = xp, stored, fine
        self._lines = lines = xp.shape(response)[1]
        self._max_frequency = limit = xp.maximum(lines, stored) // 2
        self._frequency = xp.arange(-limit, limit + 1)
        before = limit - lines // 2
        padding = xp.stack([[0, 0], xp.stack([before, 2 * limit + 1 - lines - before])])
        self._response = xp.pad(response, padding) * self._make_band_mask(fine)

    def make_real_matrix(self) -> AxisMap:
        """Fine to stored: the real part of what the scanner measures."""
        return self._map_to_stored(self._symmetrize(self._response) / self._xp.to_float(self.fine))

    def make_inverse(self, min_response: float = 0.0) -> AxisMap:
        """Stored to fine: the smallest change that accounts for a residual of `make_real_matrix`.

        Lines with a response below `min_response` are left alone.
        """
        response, power = self._compute_response_and_power(min_response)
        stored = self._xp.to_float(self.stored)
        return self._map_to_fine(response * (1 + _DAMPING) / ((power + _DAMPING) * stored), 1)

    def make_zero_filling(self, weights: Array = 1.0, *, multiple: int = 1) -> AxisMap:
        """Stored to fine: sinc interpolation, with each line weighted.

        The result is continued periodically to a multiple of `multiple`.
        """
        band = self._symmetrize(self._make_band_mask(self._xp.minimum(self.stored, self.fine)))
        return self._map_to_fine(weights * (band / self._xp.to_float(self.stored)), multiple)

    def make_high_pass(self) -> Array:
        """Zero-filling weights that rise from 0 at the centre to 1 at the band's edge."""
        xp = self._xp
        edge = xp.maximum(xp.sum(self._response, 1, keepdims=True) * 0.5, 1.0)
        return xp.minimum(xp.square(xp.to_float(self._frequency) / edge), 1.0)

    def make_equalizer(self) -> Array:
        """Weights for `make_zero_filling` that undo most of apodization or a slice profile."""
        boost = 1.0 / self._xp.maximum(self._symmetrize(self._response), 1.0 / _MAX_BOOST)
        return 1.0 + (boost - 1.0) * self._make_band_mask(self._lines)

    def compute_acquired_fraction(self, frequency: Array) -> Array:
        """(batch, frequency): the fraction of an error that `make_inverse` would correct."""
        xp = self._xp
        response, power = self._compute_response_and_power(MIN_RESPONSE)
        fraction = xp.pad(xp.square(response) / (power + _DAMPING), [[0, 0], [0, self.fine]])
        return xp.take(fraction, frequency + self._max_frequency, axis=1)

    def find_nearest_indices(self) -> Array:
        """(fine,): the index of the stored voxel that holds each fine voxel's centre."""
        return (2 * self._xp.arange(self.fine) + 1) * self.stored // (2 * self.fine)

    def summarize_response(self, bins: int) -> Array:
        """(batch, bins): the mean response at even steps up to the fine grid's highest line."""
        xp = self._xp
        position = xp.to_float(abs(self._frequency)) * (2.0 * bins) / xp.to_float(self.fine)
        distance = abs(xp.expand_dims(position, 1) - xp.to_float(xp.arange(1, bins + 1)))
        weighted = xp.expand_dims(self._response, 2) * xp.maximum(1.0 - distance, 0.0)
        return xp.sum(weighted, 1) * bins / xp.to_float(self.fine)

    @abstractmethod
    def _map_to_stored(self, weights: Array) -> AxisMap:
        """The map from the fine grid that multiplies each Hartley component by its weight."""

    @abstractmethod
    def _map_to_fine(self, weights: Array, multiple: int) -> AxisMap:
        """That map from the stored grid, with the rows of `_make_circular_indices`."""

    def _make_circular_indices(self, multiple: int) -> Array:
        """The indices of the fine grid, then its first ones again, up to a `multiple`."""
        return self._xp.arange((self.fine + multiple - 1) // multiple * multiple) % self.fine

    def _compute_response_and_power(self, min_response: float) -> tuple[Array, Array]:
        """Each line's real response, and the summed squares of all that alias onto the line."""
        xp, response = self._xp, self._symmetrize(self._response)
        # The fine grid cannot tell its own two outermost lines apart, so they count twice.
        doubled = 1.0 + xp.to_float(xp.equal(2 * abs(self._frequency), self.fine))
        alias = xp.arange(xp.size(self._frequency)) % self.stored
        padding = xp.stack([[0, 0], xp.stack([0, -xp.size(alias) % self.stored])])
        squares = xp.pad(xp.square(response) * doubled, padding)
        periods = xp.reshape(squares, xp.stack([xp.shape(squares)[0], -1, self.stored]))
        power = xp.take(xp.sum(periods, 1), alias, axis=1)
        return response * xp.to_float(power >= min_response**2), power

    def _make_band_mask(self, lines: Array) -> Array:
        xp, index = self._xp, self._frequency + lines // 2
        return xp.expand_dims(xp.to_float(index >= 0) * xp.to_float(index < lines), 0)

    def _symmetrize(self, response: Array) -> Array:
        return (response + self._xp.flip(response, (1,))) * 0.5


def make_plane_sampling(
    xp: Namespace, inputs: Arrays, *, stored: Array, fine: Array
) -> tuple[Any, Any]:
    """Return the `xp.AxisSampling` of the rows and of the columns, between these grid sizes."""
    return (
        xp.AxisSampling(stored=stored[0], fine=fine[0], response=inputs["row_response"]),
        xp.AxisSampling(stored=stored[1], fine=fine[1], response=inputs["column_response"]),
    )


def make_resampling(xp: Namespace, old: Array, new: Array) -> AxisMap:
    """Return the map that zero-fills or truncates an axis from `old` to `new` voxels."""
    response = xp.to_float(xp.ones((1, old)))
    return xp.AxisSampling(stored=old, fine=new, response=response).make_zero_filling()
