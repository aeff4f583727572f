import numpy as np
from scipy import ndimage

from mrisr_tf.acquisition.slice_profile import estimate_slice_width


def test_a_profile_wider_than_the_spacing_needs_both_in_plane_axes():
    noise = np.random.default_rng(0).normal(size=(120, 96, 96))
    stack = (10 + 20 * ndimage.gaussian_filter(noise, (4, 1.5, 1.5))[::4]).astype(np.float32)

    def estimate_width(acquired_fractions):
        return estimate_slice_width(
            stack, pixels_per_slice=np.array([4, 4]), acquired_fractions=acquired_fractions
        )

    assert estimate_width(np.array([1, 1])) > 1.3
    assert estimate_width(np.array([1, 0.25])) == 1
