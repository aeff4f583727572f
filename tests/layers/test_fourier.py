import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal, special

from mrisr_tf.acquisition import forward_model
from mrisr_tf.layers import Degrade, Prepare, Restore
from tests.model_inputs import model_inputs
from tests.phantoms import acquire, head, relative_error, resample

sizes = st.tuples(st.integers(2, 40), st.integers(2, 40))
few_lines_more = st.tuples(st.integers(0, 30), st.integers(0, 30))


def noise(shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def restore(inputs, prediction):
    scale = Prepare()(inputs)["scale"]
    return Restore()(
        {**inputs, "scale": scale, "prediction": (prediction / scale)[..., None]}
    ).numpy()


@given(sizes, few_lines_more)
def test_degrade_is_the_magnitude_of_truncation(stored, extra):
    sharp = noise((2, *np.add(stored, extra))) - 0.3
    truncated = resample(sharp, (2, *stored))
    np.testing.assert_allclose(Degrade()(model_inputs(sharp, stored)), abs(truncated), atol=1e-5)
    signed = Degrade()(model_inputs(sharp, stored, signed=True))
    np.testing.assert_allclose(signed, truncated.real, atol=1e-5)


def test_degrade_with_a_slice_profile_blurs_then_samples():
    image = noise((1, 55, 8))
    responses = forward_model.compute_slice_response(55, 5 / 55), np.ones(8)
    thick = Degrade()(model_inputs(image, (11, 8), responses=responses))
    offsets = np.arange(-40, 41) / 4  # Oversampled, since the profile is not band-limited.
    profile = special.ndtr((offsets + 2.5) / 0.6) - special.ndtr((offsets - 2.5) / 0.6)
    blurred = ndimage.convolve1d(signal.resample(image, 220, axis=1), profile / 20, 1, mode="wrap")
    np.testing.assert_allclose(thick, blurred[:, 8::20], atol=1e-4)


def test_angles_stay_exact_on_the_longest_side():
    sharp = noise((1, 4096, 2))
    expected = abs(forward_model.resize_kspace(sharp, (1, 2047, 2)))
    np.testing.assert_allclose(Degrade()(model_inputs(sharp, (2047, 2))), expected, atol=2e-4)


@given(sizes, few_lines_more)
def test_prepare_zero_fills_and_continues_periodically(stored, extra):
    slices, (rows, columns) = noise((2, *stored)), np.add(stored, extra)
    prepared = Prepare()(model_inputs(slices, (rows, columns)))
    image = (prepared["image"][..., 0] * prepared["scale"]).numpy()
    padding = (0, 0), (0, -rows % 8), (0, -columns % 8)
    expected = np.pad(resample(slices, (2, rows, columns)).real, padding, "wrap")
    # Only the corner line of two even bands, which has no partner either way, may differ.
    corner = abs(np.fft.fft2(slices, norm="forward")[:, stored[0] // 2, stored[1] // 2]).max()
    np.testing.assert_allclose(image, expected, atol=1e-5 + corner * (1 - max(np.mod(stored, 2))))


def test_prepare_describes_the_band_and_not_the_size():
    def describe(stored, size):
        return Prepare()(model_inputs(noise((1, *stored)), size))["acquisition"][0].numpy()

    np.testing.assert_allclose(
        describe((60, 40), (120, 120)), describe((120, 80), (240, 240)), atol=0.02
    )
    assert abs(describe((60, 40), (120, 120)) - describe((40, 60), (120, 120))).max() > 0.5


@given(sizes, few_lines_more)
def test_restore_keeps_the_core_of_signed_slices_whatever_was_predicted(stored, extra):
    slices, size = noise((2, *stored)) - 0.5, tuple(np.add(stored, extra))
    result = restore(model_inputs(slices, size, signed=True), noise((2, *size), seed=1))
    rows_back = resample(result, (2, stored[0], size[1])).real
    np.testing.assert_allclose(resample(rows_back, slices.shape).real, slices, atol=3e-4)


def test_restore_leaves_the_truth_alone_although_its_ringing_was_folded():
    truth = np.moveaxis(head((63, 63, 2)), 2, 0)
    assert resample(truth, (2, 21, 21)).real.min() < -20
    result = restore(model_inputs(acquire(truth, (2, 21, 21)), (63, 63)), truth)
    assert relative_error(result, truth) < 1e-5


def test_restore_keeps_the_core_through_an_aliasing_slice_profile():
    responses = forward_model.compute_slice_response(48, 1 / 12), np.ones(10)
    slices = noise((1, 12, 10)) + 3
    result = restore(model_inputs(slices, (48, 10), responses=responses), np.full((1, 48, 10), 3))
    again = Degrade()(model_inputs(result, (12, 10), responses=responses))
    np.testing.assert_allclose(again, slices, atol=3e-4)


@pytest.mark.parametrize(("tolerance", "left"), [(0, 0), (0.25, 0.25), (2, 1)])
def test_restore_leaves_a_residual_up_to_the_noise_tolerance(tolerance, left):
    inputs = model_inputs(np.full((1, 9, 9), 5), (18, 18), noise=tolerance)
    np.testing.assert_allclose(restore(inputs, np.full((1, 18, 18), 6)), 5 + left, atol=1e-4)


@pytest.mark.parametrize("signed", [False, True])
def test_a_masked_background_stays_zero(signed):
    slices = noise((1, 16, 16)) + 1
    slices[:, :5] = slices[0, 10, 10] = 0
    result = restore(model_inputs(slices, (32, 32), signed=signed), np.ones((1, 32, 32)))
    assert not result[:, :10].any()
    assert result[:, 10:18].all()
    assert result[0, 20:22, 20:22].any() == signed
