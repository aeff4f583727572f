"""`Acquisition`, the one description of what the scanner did, and the options that override it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Literal

from mrisr_tf.acquisition.apodization import ApodizationWindow
from mrisr_tf.acquisition.image_type import ImageType
from mrisr_tf.errors import InputError
from mrisr_tf.scan import Encoding

Source = Literal["option", "header", "estimate", "default"]


@dataclass(frozen=True, kw_only=True)
class AcquisitionOptions:
    """What the caller states about an acquisition. Each value overrides headers and estimates.

    Attributes:
        acquired_matrix: The k-space lines measured, with no apodization, along the two in-plane
            axes or along all three.
        slice_thickness: The FWHM of the slice profile, in mm. It makes the scan a 2-D stack.
        slice_axis: The stored axis across the slices: 0, 1 or 2.
        image_type: What the values are.
        stripe_correction: Whether to estimate an intensity scale for each slice of a 2-D stack.
        estimate: If false, only options and headers describe the scan.
    """

    acquired_matrix: Sequence[int] | None = None
    slice_thickness: float | None = None
    slice_axis: int | None = None
    image_type: Literal["magnitude", "signed", "map"] | None = None
    stripe_correction: bool = True
    estimate: bool = True

    def __post_init__(self) -> None:
        thickness = self.slice_thickness
        if thickness is not None and not (isinstance(thickness, Real) and 0 < thickness < math.inf):
            raise InputError(f"The slice thickness must be above 0 mm; got {thickness!r}.")
        if self.slice_axis not in (None, 0, 1, 2):
            raise InputError(f"The slice axis must be 0, 1 or 2; got {self.slice_axis!r}.")
        if self.image_type not in (None, "magnitude", "signed", "map"):
            raise InputError(
                f"The image type must be magnitude, signed or map; got {self.image_type!r}."
            )


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    """How a scan was measured: the parameters of its forward model. Axes are the stored ones.

    Attributes:
        image_type: "magnitude", "signed", "phase", "map" or "labels".
        series_type: "diffusion" or "time" for a series whose volumes are analysed voxel by voxel.
        encoding: "2D" for a stack of slices that were excited one by one, else "3D".
        slice_axis: The axis across the slices.
        acquired_matrix: The k-space lines measured along each axis, or the count of 2-D slices.
        apodization: The window on k-space, for each axis that has one.
        noise: The standard deviation of the noise on the scan's own scale, or 0 if unknown.
        slice_fwhm_mm: The FWHM of a 2-D stack's slice profile.
        estimated_fwhm_mm: What the voxels alone say of that FWHM, if they say anything.
        slice_scales: The intensity scale of each slice of a 2-D stack, if it has stripes.
        mask_value: The value of a mask that cuts through tissue, if there is one. NaN counts as 0.
        cut_axes: The Fourier-encoded axes along which the scan was cropped through the head.
        sources: The origin of each attribute but `estimated_fwhm_mm`:
            "option", "header", "estimate" or "default".
    """

    image_type: ImageType
    series_type: Literal["diffusion", "time"] | None = None
    encoding: Encoding
    slice_axis: int
    acquired_matrix: tuple[int, ...]
    apodization: Mapping[int, ApodizationWindow] = field(default_factory=dict)
    noise: float = 0.0
    slice_fwhm_mm: float | None = None
    estimated_fwhm_mm: float | None = None
    slice_scales: tuple[float, ...] | None = None
    mask_value: float | None = None
    cut_axes: tuple[int, ...] = ()
    sources: Mapping[str, Source] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = [item.name for item in fields(self)]
        defaults = {n: "default" for n in names if n not in ("estimated_fwhm_mm", "sources")}
        object.__setattr__(self, "sources", {**defaults, **self.sources})
