import tracemalloc

import numpy as np
import pytest
from scipy import signal

from mrisr_tf import InputError
from mrisr_tf.kernels import fit_kernel, truncation_kernel

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("size", [1, 11, 13])
def test_a_known_lopsided_kernel_is_recovered(size):
    kernel, original = RNG.normal(size=(size, size)), RNG.normal(size=(150, 90))
    filtered = signal.convolve2d(original, kernel, "same")
    np.testing.assert_allclose(fit_kernel([(original, filtered)], size=size), kernel, atol=1e-5)


@pytest.mark.parametrize("rank_deficient", [False, True])
def test_the_fit_is_the_pseudo_inverse_of_the_whole_design_matrix(rank_deficient):
    pairs = [RNG.normal(size=(2, 9, side)) for side in (8, 11)]
    if rank_deficient:
        pairs = [
            (np.broadcast_to(original[0], original.shape), filtered) for original, filtered in pairs
        ]
    taps = np.eye(9).reshape(9, 3, 3)
    design = np.concatenate(
        [
            [signal.convolve2d(original, tap, "valid").ravel() for tap in taps]
            for original, _ in pairs
        ],
        1,
    )
    filtered = np.concatenate([filtered[1:-1, 1:-1].ravel() for _, filtered in pairs])
    expected = np.linalg.pinv(design.T) @ filtered
    np.testing.assert_allclose(fit_kernel(pairs, size=3).ravel(), expected, atol=1e-6)


def test_the_design_matrix_is_never_held():
    original = RNG.normal(size=(400, 400))
    tracemalloc.start()
    fit_kernel([(original, original)], size=13)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < original.nbytes * 13**2 / 5


@pytest.mark.parametrize("core_share", [0, 1 / 3])
def test_on_white_noise_the_kernel_is_the_middle_of_the_sinc(core_share):
    def box(lines):
        sinc = np.fft.fftshift(np.fft.ifft(abs(np.fft.fftfreq(135, 1 / 135)) < lines / 2)).real
        return np.outer(sinc, sinc)[62:73, 62:73]

    noise = RNG.normal(size=(6, 135, 135))
    kernel = truncation_kernel(noise, factor=3, size=11, core_share=core_share)
    np.testing.assert_allclose(kernel, box(45) - box(45 * core_share), atol=0.002)


@pytest.mark.parametrize(
    ("image", "size", "words"),
    [
        (np.ones((20, 20)), 12, "odd"),
        (np.ones((9, 20)), 11, "11 a side"),
        (np.zeros((5, 5)), 3, "blank"),
    ],
)
def test_what_cannot_be_fitted_is_refused(image, size, words):
    with pytest.raises(InputError, match=words):
        fit_kernel([(image, image)], size=size)
