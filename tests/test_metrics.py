import keras
import numpy as np
import pytest
import tensorflow as tf

from mrisr_tf import metrics
from mrisr_tf.evaluation import metrics as defined
from tests.phantoms import acquire, head, zero_fill

TRUTH = head((48, 57, 3)) * np.float32([1, 1e-3, 5])
IMAGE = zero_fill(acquire(TRUTH, (16, 19, 3)), TRUTH.shape)
LINES = (16, 19, None)


def wave(rows, columns):
    """A cosine on 8 x 8 pixels, which puts 1/2 at (rows, columns) of k-space and at its mirror."""
    y, x = np.mgrid[:8, :8]
    return np.cos(2 * np.pi * (rows * y + columns * x) / 8)


def test_band_psnrs_of_a_case_worked_by_hand():
    truth = np.full((8, 8), 10.0)
    image = truth + 2 * wave(1, 0) + 0.2 * wave(3, 1)
    # Against a peak of 10: two errors of 1 among 16 measured points, two of 0.1 among the other 48.
    expected = -10 * np.log10([0.0202 / 64, 0.02 / 16, 0.0002 / 48])
    np.testing.assert_allclose(defined.compute_kspace_psnr(image, truth, lines=(4, 4)), expected)


def test_resolution_rate_of_a_case_worked_by_hand():
    image = 7 + 2 * wave(1, 0) + wave(3, 1)
    # Inside, two points of 1 at distance 1. Beyond, two points of 1/2 at distance 3 + 1.
    assert defined.compute_resolution_rate(image, lines=(4, 4)) == pytest.approx(4 / 6)
    assert defined.compute_resolution_rate(
        np.dstack([image, 0 * image]), lines=(4, 4, None)
    ) == pytest.approx(4 / 6)
    # An even block holds line -2 but not line 2.
    assert defined.compute_resolution_rate(wave(2, 0), lines=(4, 4)) == pytest.approx(1 / 2)
    assert defined.compute_resolution_rate(0 * image, lines=(4, 4)) == 0


@pytest.mark.parametrize(
    ("metric", "definition"),
    [
        (metrics.PSNR(), defined.compute_psnr),
        (metrics.SSIM(), lambda *pair: defined.compute_ssim(*pair, slice_axis=2)),
        (
            metrics.KSpacePSNR(factor=3),
            lambda *pair: defined.compute_kspace_psnr(*pair, lines=LINES).whole,
        ),
        (
            metrics.KSpacePSNR("low", factor=3),
            lambda *x: defined.compute_kspace_psnr(*x, lines=LINES).low,
        ),
        (
            metrics.KSpacePSNR("high", factor=3),
            lambda *x: defined.compute_kspace_psnr(*x, lines=LINES).high,
        ),
        (
            metrics.ResolutionRate(factor=3),
            lambda x, _: defined.compute_resolution_rate(x, lines=LINES),
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_keras_metric_is_the_mean_of_its_definition_over_images(metric, definition):
    expected = np.mean([definition(IMAGE[..., [i]], TRUTH[..., [i]]) for i in range(3)])
    truth, image = (np.moveaxis(volume, 2, 0) for volume in (TRUTH, IMAGE))
    copy = keras.metrics.deserialize(keras.metrics.serialize(metric))
    any_size = [tf.TensorSpec((None, None, None))] * 2
    tf.function(copy.update_state, input_signature=any_size, autograph=False)(truth, image)
    assert float(copy.result()) == pytest.approx(expected, rel=2e-4)
    assert float(metric(truth[..., None], image[..., None])) == pytest.approx(expected, rel=2e-4)
