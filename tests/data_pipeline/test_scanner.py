import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from mrisr_tf.acquisition import forward_model
from mrisr_tf.data_pipeline import protocols
from mrisr_tf.data_pipeline.masks import simulate_filled_mask
from mrisr_tf.data_pipeline.random_generator import StatelessRandomGenerator
from mrisr_tf.data_pipeline.scanner import simulate_acquisition
from mrisr_tf.layers import Degrade
from tests.phantoms import acquire, head, resample

SLICES = np.moveaxis(head((45, 56, 2)), 2, 0)


@given(st.floats(1, 6), st.floats(1, 6))
def test_a_plain_protocol_is_the_magnitude_of_truncation(down, across):
    inputs = simulate_acquisition(
        SLICES, protocols.make_plain_protocol(SLICES.shape[1:], (down, across))
    )
    stored = inputs["slices"].numpy()
    assert np.allclose(stored.shape[1:], (45 / down, 56 / across), atol=0.501)
    np.testing.assert_allclose(stored, acquire(SLICES, stored.shape), atol=0.01)


def test_zero_filling_comes_before_the_magnitude():
    protocol = protocols.make_plain_protocol((45, 56), (3, 2))._replace(
        stored=tf.constant([45, 56])
    )
    expected = abs(resample(resample(SLICES, (2, 15, 28)), SLICES.shape))
    np.testing.assert_allclose(
        simulate_acquisition(SLICES, protocol)["slices"], expected, atol=0.01
    )


def test_the_papers_degradation_keeps_lines_792_to_968_of_1760():
    high_resolution = np.random.default_rng(0).random((1, 1760, 1760), np.float32)
    block, kept = np.s_[:, 792:968, 792:968], np.zeros(high_resolution.shape, complex)
    kept[block] = np.fft.fftshift(np.fft.fft2(high_resolution))[block]
    protocol = protocols.make_plain_protocol((1760, 1760), 10.0)
    assert protocol.stored.numpy().tolist() == [176, 176]
    on_its_grid = simulate_acquisition(
        high_resolution, protocol._replace(stored=tf.constant([1760, 1760]))
    )["slices"]
    np.testing.assert_allclose(on_its_grid, abs(np.fft.ifft2(np.fft.ifftshift(kept))), atol=1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_the_simulator_and_the_model_measure_alike(seed):
    rng = StatelessRandomGenerator(tf.constant([seed, 0]))
    protocol = protocols.draw_protocol(tf.constant([45, 56]), rng, thick=seed % 4 == 0)
    inputs = simulate_acquisition(SLICES, protocols.Protocol(*protocol[:3], signed=protocol.signed))
    degraded = Degrade()({**inputs, "slices": tf.constant(SLICES), "size": protocol.stored[None]})
    np.testing.assert_allclose(degraded, inputs["slices"], atol=0.02)


def test_noise_has_the_size_that_the_model_is_told():
    flat = np.full((4, 96, 96), 50, np.float32)
    filtered = protocols.make_tukey_window(48, 0.5)
    inputs = simulate_acquisition(
        flat, protocols.Protocol(filtered, filtered, tf.constant([64, 96]), noise=0.1)
    )
    np.testing.assert_allclose(inputs["noise"], 5)
    assert np.std(inputs["slices"]) == pytest.approx(5, rel=0.05)


def test_a_phase_changes_the_image_only_where_it_is_truncated():
    phase = tf.constant([[0.0, 4.0], [-3.0, 2.0]])
    full, half = (protocols.make_plain_protocol((45, 56), factor) for factor in (1.0, 2.0))
    np.testing.assert_allclose(
        simulate_acquisition(SLICES, full._replace(phase=phase))["slices"], SLICES, atol=0.01
    )
    change = (
        simulate_acquisition(SLICES, half._replace(phase=phase))["slices"]
        - simulate_acquisition(SLICES, half)["slices"]
    )
    assert np.abs(change).max() > 5


def test_partial_fourier_leaves_out_one_side_of_k_space():
    protocol = protocols.make_plain_protocol((45, 56), 1.0)
    protocol = protocol._replace(column_response=protocols.make_partial_fourier_mask(56, 0.75))
    spectrum = np.fft.fftshift(np.fft.fft(SLICES), 2)
    spectrum[..., :14] = 0
    expected = abs(np.fft.ifft(np.fft.ifftshift(spectrum, 2)))
    np.testing.assert_allclose(
        simulate_acquisition(SLICES, protocol)["slices"], expected, atol=0.01
    )


def test_responses_match_their_references():
    np.testing.assert_allclose(
        protocols.make_tukey_window(40, 0.3), signal.windows.tukey(40, 0.3, sym=False), atol=1e-6
    )
    np.testing.assert_array_equal(protocols.make_tukey_window(40, 0.0), np.ones(40))
    np.testing.assert_allclose(
        protocols.compute_slice_response(41, 0.1),
        forward_model.compute_slice_response(41, 0.1),
        atol=1e-6,
    )


def draw_protocols(*, thick):
    draw = tf.function(
        lambda seed: protocols.draw_protocol(
            tf.constant([90, 96]), StatelessRandomGenerator(seed), thick=tf.constant(thick)
        ),
        autograph=False,
    )
    return [draw(tf.constant([seed, 0])) for seed in range(200)]


def measure_fwhm(response):
    """In fields of view, from the curvature of a profile's response at zero frequency."""
    sigma = np.sqrt(-np.log(response[len(response) // 2 + 1]) / 2) / np.pi
    return sigma / np.sqrt(1 / 12 + 0.12**2)


def test_stacks_have_gaps_misstated_widths_and_residual_stripes():
    widths, errors, stripes = [], [], []
    for protocol in draw_protocols(thick=True):
        axis = int(protocol.stored[1] < 96)
        fwhm = measure_fwhm(protocol[axis].numpy())
        widths.append(fwhm * int(protocol.stored[axis]))
        errors.append(measure_fwhm(protocol.stated_responses[axis].numpy()) / fwhm)
        np.testing.assert_array_equal(protocol.stated_responses[1 - axis], 1)
        assert protocol.intensity_scales.shape[1 - axis] == 1
        stripes.append(np.abs(protocol.intensity_scales - 1).mean())
    assert np.quantile(widths, [0, 0.6, 1]) == pytest.approx([0.5, 1, 1.45], abs=0.05)
    assert np.quantile(errors, [0, 0.5, 1]) == pytest.approx([0.82, 1, 1.22], abs=0.02)
    assert np.quantile(stripes, [0.5, 1]) == pytest.approx([0, 0.015], abs=0.004)


def test_apodization_is_stated_truly_or_not_at_all():
    kinds = set()
    for protocol in draw_protocols(thick=False):
        true, stated = protocol.row_response.numpy(), protocol.stated_responses[0].numpy()
        assert np.array_equal(stated, true) or (stated == 1).all()
        kinds.add((true.min() < 0.9, stated.min() < 0.9))
    assert kinds == {(False, False), (True, False), (True, True)}


def test_the_true_response_measures_and_the_stated_one_is_returned():
    plain = protocols.make_plain_protocol((45, 56), 2.0)
    stated, scales = (tf.fill([22], 0.5), tf.fill([28], 0.7)), 1 + tf.range(28.0)
    inputs = simulate_acquisition(
        SLICES, plain._replace(stated_responses=stated, intensity_scales=scales)
    )
    np.testing.assert_allclose(inputs["slices"] / scales, acquire(SLICES, (2, 22, 28)), atol=0.01)
    np.testing.assert_array_equal(inputs["column_response"][1], stated[1])


def test_a_filled_mask_has_no_edge_and_keeps_its_interior():
    flat = np.ones((2, 96, 96), np.float32)
    inputs = simulate_acquisition(flat, protocols.make_plain_protocol((96, 96), 2.0))
    masked, target = simulate_filled_mask((inputs, 2 * flat), StatelessRandomGenerator((1, 0)))
    filled, is_inside = masked["slices"].numpy(), target.numpy() == 2
    assert 0.1 < is_inside.mean() < 0.55
    np.testing.assert_allclose(filled[is_inside[:, ::2, ::2]], 1, atol=1e-4)
    assert filled[0, 0, 0] < 0.1
    assert np.abs(np.diff(filled)).max() < 0.2
    interpolated = resample(filled, flat.shape).real
    np.testing.assert_allclose(target[~is_inside], interpolated[~is_inside], atol=1e-4)
