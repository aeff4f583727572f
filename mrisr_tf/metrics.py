"""The metrics of `mrisr_tf.evaluation.metrics`, for `compile`.

Each takes slices or patches, (batch, row, column) with or without a last axis, scores every image
on its own and reports the mean. Of real and imaginary pairs, the real part is scored. `factor`
says how much of k-space was measured: the middle `round(side / factor)` lines of each axis.

Example:
    >>> model.compile("adam", "mae", metrics=[PSNR(), KSpacePSNR("high", factor=2)])
"""

from typing import Any

import keras
from keras import ops

from mrisr_tf.errors import InputError
from mrisr_tf.evaluation.metrics import MIN_ERROR, SSIM_WINDOW, compute_similarity

_PLANE = (1, 2)
_BANDS = ("all", "low", "high")


class _ImageMetric(keras.metrics.Mean):
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        truth, image = (ops.cast(x, "float32") for x in (y_true, y_pred))
        truth, image = (x[..., 0] if len(x.shape) == 4 else x for x in (truth, image))
        peak = _compute_peak(truth)
        super().update_state(self.score_images(image / peak, truth / peak), sample_weight)

    def score_images(self, image: Any, truth: Any) -> Any:
        """One value for each image of a batch whose truths peak at 1."""
        raise NotImplementedError


@keras.saving.register_keras_serializable("mrisr_tf")
class PSNR(_ImageMetric):
    """Peak signal-to-noise ratio in dB."""

    def __init__(self, *, name: str = "psnr", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)

    def score_images(self, image: Any, truth: Any) -> Any:
        return _convert_to_decibels(ops.mean(ops.square(image - truth), _PLANE))


@keras.saving.register_keras_serializable("mrisr_tf")
class SSIM(_ImageMetric):
    """Structural similarity in 7 x 7 windows."""

    def __init__(self, *, name: str = "ssim", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)

    def score_images(self, image: Any, truth: Any) -> Any:
        moments = ops.stack([image, truth, image * image + truth * truth, image * truth], 3)
        means = ops.average_pool(moments, SSIM_WINDOW, strides=1)
        return ops.mean(compute_similarity(*ops.unstack(means, axis=3)), _PLANE)


class _BandMetric(_ImageMetric):
    def __init__(self, *, factor: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not factor >= 1:
            raise InputError(f"factor must be at least 1; got {factor}.")
        self.factor = factor

    def make_acquired_mask(self, images: Any) -> Any:
        """(row, column): 1 on the measured block, in the order of an FFT."""
        inside = []
        for lines in _get_line_numbers(images):
            kept = ops.round(ops.cast(ops.size(lines), "float32") / self.factor)
            inside.append(ops.cast((2 * lines >= -kept) & (2 * lines < kept), "float32"))
        return ops.outer(*inside)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "factor": self.factor}


@keras.saving.register_keras_serializable("mrisr_tf")
class KSpacePSNR(_BandMetric):
    """PSNR in k-space, in dB.

    Args:
        band: `"all"`, the acquired `"low"` band, or the `"high"` band beyond it.
        factor: The acquired band is the middle 1 / `factor` of each axis.
    """

    def __init__(
        self, band: str = "all", *, factor: float = 2, name: str | None = None, **kwargs: Any
    ) -> None:
        if band not in _BANDS:
            raise InputError(f"band must be one of {', '.join(_BANDS)}; got {band!r}.")
        default_name = "kspace_psnr" if band == "all" else f"{band}_band_psnr"
        super().__init__(factor=factor, name=name or default_name, **kwargs)
        self.band = band

    def score_images(self, image: Any, truth: Any) -> Any:
        low = self.make_acquired_mask(truth)
        band = {"all": ops.ones_like(low), "low": low, "high": 1 - low}[self.band]
        squared = ops.square(
            _compute_spectrum(image - truth) / _compute_peak(_compute_spectrum(truth))
        )
        return _convert_to_decibels(ops.sum(squared * band, _PLANE) / ops.maximum(ops.sum(band), 1))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "band": self.band}


@keras.saving.register_keras_serializable("mrisr_tf")
class ResolutionRate(_BandMetric):
    """The fraction of the prediction's degree of resolution that lies beyond the acquired band.

    Args:
        factor: The acquired band is the middle 1 / `factor` of each axis.
    """

    def __init__(self, *, factor: float = 2, name: str = "resolution_rate", **kwargs: Any) -> None:
        super().__init__(factor=factor, name=name, **kwargs)

    def score_images(self, image: Any, truth: Any) -> Any:
        rows, columns = map(ops.abs, _get_line_numbers(image))
        degree = _compute_spectrum(image) * (ops.expand_dims(rows, 1) + columns)
        beyond = ops.sum(degree * (1 - self.make_acquired_mask(image)), _PLANE)
        return ops.divide_no_nan(beyond, ops.sum(degree, _PLANE))


def _compute_peak(images: Any) -> Any:
    peak = ops.max(ops.abs(images), _PLANE, keepdims=True)
    return ops.where(peak > 0, peak, 1.0)


def _convert_to_decibels(error: Any) -> Any:
    return -10 * ops.log10(ops.maximum(error, MIN_ERROR))


def _compute_spectrum(images: Any) -> Any:
    real, imaginary = ops.fft2((images, ops.zeros_like(images)))
    return ops.sqrt(ops.square(real) + ops.square(imaginary))


def _get_line_numbers(images: Any) -> list[Any]:
    sides = ops.shape(images)[1:]
    return [ops.cast((ops.arange(n) + n // 2) % n - n // 2, "float32") for n in sides]
