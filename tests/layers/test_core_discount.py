import numpy as np
from scipy import fft

from mrisr_tf.layers import CoreDiscount


def test_the_error_shrinks_by_the_acquired_fraction_of_each_frequency():
    rng = np.random.default_rng(0)
    prediction, truth = rng.normal(size=(2, 3, 16, 16, 1)).astype(np.float32)
    core = rng.random((3, 2, 16), np.float32)
    result = CoreDiscount(weight=0.3)([prediction, truth, core]).numpy()
    before, after = (fft.dctn((x - truth)[..., 0], axes=(1, 2)) for x in (prediction, result))
    expected = before * (1 - 0.7 * core[:, 0, :, None] * core[:, 1, None, :])
    np.testing.assert_allclose(after, expected, atol=1e-3)
