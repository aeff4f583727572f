"""The acquisitions that training draws from."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from mrisr_tf.acquisition.forward_model import PROFILE_EDGE_SIGMA
from mrisr_tf.data_pipeline.random_generator import StatelessRandomGenerator
from mrisr_tf.layers.sampling import cast_to_float

_MIN_LINE_COUNT = 4
_PHASE_KNOTS = 5
# Blind estimates of a profile's FWHM are off by up to about a fifth.
_MAX_FWHM_ERROR = 1.22
# Real interleaved stacks alternate by 2 to 3% each way, of which correction removes most.
_MAX_STRIPE = 0.015
# A slice profile's standard deviation over its FWHM. Some pulses are nearer a Gaussian of that.
_PROFILE_SIGMA = math.sqrt(1 / 12 + PROFILE_EDGE_SIGMA**2)


class Protocol(NamedTuple):
    """How the simulated scanner acquires and stores slices.

    Attributes:
        row_response: The true response down the rows, as `forward_model` describes it.
        column_response: The true response along the rows.
        stored: The grid of the stored image.
        stated_responses: The two responses that the model is given, if not the true ones.
        intensity_scales: What multiplies the stored image, broadcast to (row, column).
        phase: A coarse map, in radians.
        noise: The standard deviation of the noise, relative to tissue.
        signed: Whether the real part is stored in place of the magnitude.
    """

    row_response: tf.Tensor
    column_response: tf.Tensor
    stored: tf.Tensor
    stated_responses: tuple[tf.Tensor, ...] = ()
    intensity_scales: tf.Tensor = 1.0
    phase: tf.Tensor = ((0.0,),)
    noise: tf.Tensor = 0.0
    signed: tf.Tensor = False


def make_plain_protocol(shape: tf.Tensor, factors: tf.Tensor) -> Protocol:
    """Return the protocol that truncates the k-space of slices of `shape` by `factors`."""
    lines = _count_lines(shape, factors)
    return Protocol(tf.ones(lines[:1]), tf.ones(lines[1:]), lines)


def make_thick_protocol(shape: tf.Tensor, factor: float) -> Protocol:
    """Return the protocol of a side view of `shape`, with gapless slices `factor` wide."""
    stored = _count_lines(shape, (1.0, factor))
    columns = compute_slice_response(shape[1], 1 / cast_to_float(stored[1]))
    return Protocol(tf.ones(stored[:1]), columns, stored)


def draw_protocol(shape: tf.Tensor, rng: StatelessRandomGenerator, *, thick: tf.Tensor) -> Protocol:
    """Draw a protocol for slices of `shape`: a side view of a stack if `thick`."""
    sampling = tf.cond(
        thick,
        lambda: _draw_through_plane_sampling(shape, rng),
        lambda: _draw_fourier_sampling(shape, rng),
    )
    signed = rng.bernoulli(0.03)
    phase_spread = tf.where(rng.bernoulli(0.15) & ~signed, rng.uniform(0, 3), 0.0)
    phase = phase_spread * tf.random.stateless_normal([_PHASE_KNOTS] * 2, rng.draw_seed())
    noise = tf.where(rng.bernoulli(0.05), rng.log_uniform(0.015, 0.25), 0.0)
    return Protocol(*sampling)._replace(phase=phase, noise=noise, signed=signed)


def _draw_fourier_sampling(shape: tf.Tensor, rng: StatelessRandomGenerator) -> tuple[Any, ...]:
    """Draw a `Protocol`'s fields up to `intensity_scales`, for two Fourier-encoded axes."""
    first = _draw_factor(rng)
    second = rng.choice((0.7, first), (0.18, 1.0), (0.12, _draw_factor(rng)))
    lines = _count_lines(shape, tf.where(rng.bernoulli(0.5), [first, second], [second, first]))
    # The estimator overlooks partial Fourier, and apodization that is mild.
    is_stated = rng.bernoulli(0.5)
    taper = tf.where(rng.bernoulli(0.18), rng.log_uniform(0.12, 1), 0.0)
    floor = tf.where(
        is_stated, rng.choice((0.7, 0.0), (0.3, rng.uniform(0, 0.6))), rng.uniform(0.2, 0.8)
    )
    acquired = tf.where(rng.bernoulli(0.05), rng.uniform(0.6, 0.9), 1.0)
    acquired = tf.where(rng.bernoulli(0.5), [acquired, 1.0], [1.0, acquired])
    responses = [
        (floor + (1 - floor) * make_tukey_window(lines[axis], taper))
        * make_partial_fourier_mask(lines[axis], acquired[axis])
        for axis in range(2)
    ]
    stated = tuple(tf.where(is_stated, response, 1.0) for response in responses)
    # Some scanners zero-fill, partly or wholly, before they take the magnitude.
    filled = rng.uniform(0, 1.5) + tf.stack([rng.uniform(-0.2, 0.2), rng.uniform(-0.2, 0.2)])
    filled = tf.where(rng.bernoulli(0.1), tf.clip_by_value(filled, 0, 1), 0.0)
    stored = lines + tf.cast(filled * cast_to_float(shape - lines), tf.int32)
    return *responses, stored, stated, tf.ones((1, 1))


def _draw_through_plane_sampling(
    shape: tf.Tensor, rng: StatelessRandomGenerator
) -> tuple[Any, ...]:
    """Draw a `Protocol`'s fields up to `intensity_scales`, for a side view of a stack."""
    is_slice_axis = tf.where(rng.bernoulli(0.7), [False, True], [True, False])
    factor = rng.choice(
        (0.02, rng.uniform(1.3, 2)), (0.6, rng.uniform(3, 5.5)), (0.38, rng.uniform(2, 8))
    )
    stored = _count_lines(shape, tf.where(is_slice_axis, factor, 1.0))
    # In slice spacings: contiguous slices, gaps and overlap.
    width = rng.choice((0.45, 1.0), (0.4, rng.uniform(0.5, 1)), (0.15, rng.uniform(1, 1.45)))
    fwhm = tf.where(is_slice_axis, width, 0.0) / cast_to_float(stored)
    gaussian_weight = tf.where(rng.bernoulli(0.2), rng.uniform(), 0.0)
    is_exact, error = rng.bernoulli(0.4), rng.log_uniform(1 / _MAX_FWHM_ERROR, _MAX_FWHM_ERROR)
    responses, stated = [], []
    for lines, axis_fwhm in zip(tf.unstack(shape, 2), tf.unstack(fwhm, 2), strict=True):
        box = compute_slice_response(lines, axis_fwhm)
        angle = math.pi * _PROFILE_SIGMA * axis_fwhm * _get_line_numbers(lines)
        responses.append(box + gaussian_weight * (tf.exp(-2 * tf.square(angle)) - box))
        misstated = compute_slice_response(lines, error * axis_fwhm)
        stated.append(tf.where(is_exact, responses[-1], misstated))
    scales = _draw_residual_stripes(tf.where(is_slice_axis, stored, 1), rng)
    return *responses, stored, tuple(stated), scales


def _draw_residual_stripes(shape: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    """Draw the slice intensity scales that stripe correction leaves, as (n, 1) or (1, n)."""
    amplitude = tf.where(rng.bernoulli(0.35), rng.uniform(-_MAX_STRIPE, _MAX_STRIPE), 0.0)
    alternating = tf.reshape(cast_to_float(tf.range(tf.reduce_prod(shape)) % 2 * 2 - 1), shape)
    irregular = 0.5 * tf.random.stateless_normal(shape, rng.draw_seed())
    return 1 + amplitude * (alternating + irregular)


def _draw_factor(rng: StatelessRandomGenerator) -> tf.Tensor:
    """Mostly 2 to 4. A larger factor yields fewer patches, so it is drawn more often."""
    return rng.choice(
        (0.22, 2.0),
        (0.04, rng.log_uniform(1.1, 2)),
        (0.69, rng.uniform(2, 4.6)),
        (0.05, rng.log_uniform(4, 12)),
    )


def make_tukey_window(lines: tf.Tensor, taper: tf.Tensor) -> tf.Tensor:
    """Return an apodization window of `lines` whose outer fraction `taper` falls to zero."""
    outward = tf.abs(_get_line_numbers(lines)) * 2 / cast_to_float(lines) - (1 - taper)
    progress = tf.clip_by_value(tf.math.divide_no_nan(outward, taper), 0, 1)
    return 0.5 + 0.5 * tf.cos(math.pi * progress)


def make_partial_fourier_mask(lines: tf.Tensor, acquired: tf.Tensor) -> tf.Tensor:
    """Return ones for the last fraction `acquired` of `lines`, and zeros for the rest."""
    skipped = tf.round((1 - acquired) * cast_to_float(lines))
    return cast_to_float(cast_to_float(tf.range(lines)) >= skipped)


def compute_slice_response(lines: tf.Tensor, fwhm: tf.Tensor) -> tf.Tensor:
    """Return `forward_model.compute_slice_response`, for sizes that only the graph knows."""
    angle = math.pi * fwhm * _get_line_numbers(lines)
    box = tf.where(tf.equal(angle, 0.0), 1.0, tf.sin(angle) / angle)
    return box * tf.exp(-2 * tf.square(PROFILE_EDGE_SIGMA * angle))


def _get_line_numbers(lines: tf.Tensor) -> tf.Tensor:
    return cast_to_float(tf.range(lines) - lines // 2)


def _count_lines(shape: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    lines = tf.round(cast_to_float(shape) / factors)
    return tf.maximum(tf.cast(lines, tf.int32), _MIN_LINE_COUNT)
