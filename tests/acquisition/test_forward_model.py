import numpy as np
import pytest
from scipy import special

from mrisr_tf.acquisition import forward_model
from mrisr_tf.inference.axis_changes import plan_slice_change
from mrisr_tf.inference.degrading import measure_volume
from mrisr_tf.layers import Degrade
from tests.phantoms import head, relative_error, resample

RESPONSES = {
    "even band": forward_model.make_rectangular_response(12),
    "odd band within the stored grid": forward_model.make_rectangular_response(9),
    "apodized": np.hanning(14)[1:-1].astype(np.float32),
    "slice profile": forward_model.compute_slice_response(36, 0.8 / 12),
}


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("response", RESPONSES.values(), ids=RESPONSES)
def test_the_numpy_forward_model_equals_the_graph(response, signed):
    slices = np.random.default_rng(0).normal(0.5, 1, (2, 36, 21)).astype(np.float32)
    columns = forward_model.make_rectangular_response(10)
    expected = Degrade()(
        {
            "slices": slices,
            "size": np.array([[12, 10]], np.int32),
            "row_response": response[None],
            "column_response": columns[None],
            "signed": np.array([signed]),
        }
    )
    matrices = {
        1: forward_model.make_sampling_matrix(response, fine=36, stored=12),
        2: forward_model.make_sampling_matrix(columns, fine=21, stored=10),
    }
    assert (
        relative_error(measure_volume(slices, matrices, signed=signed), np.array(expected)) < 1e-5
    )


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_plain_band_is_the_fourier_series_in_any_memory_order(order):
    volume, shape = np.array(head((12, 15, 8)), order=order), (7, 10, 4)
    matrices = {
        axis: forward_model.make_sampling_matrix(np.ones(stored), fine=fine, stored=stored)
        for axis, (fine, stored) in enumerate(zip(volume.shape, shape, strict=True))
    }
    expected = resample(volume, shape)
    assert relative_error(forward_model.transform_axes(volume, matrices), expected) < 1e-5
    assert relative_error(forward_model.resize_kspace(volume, shape), expected) < 1e-5


@pytest.mark.parametrize("width", [0.7, 1, 1.4])
def test_the_slice_response_is_that_of_a_box_with_soft_sides(width):
    offsets, fwhm = np.arange(120) - 54.5, 10 * width
    box = np.diff(special.ndtr((offsets + np.c_[[-0.5, 0.5]] * fwhm) / (0.12 * fwhm)), axis=0)[0]
    np.testing.assert_allclose(forward_model.compute_slice_profile(offsets, fwhm), box, atol=1e-3)
    matrix = plan_slice_change(0, 12, 120, width=width).make_sampling_matrix()
    np.testing.assert_allclose(matrix[5].real, box / box.sum(), atol=1e-3)
    np.testing.assert_allclose(matrix.sum(1), 1, atol=1e-4)
