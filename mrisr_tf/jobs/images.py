"""Upscaling, degrading and inspecting images in memory."""

import os
from functools import partial
from typing import Any

import numpy as np

from mrisr_tf import io
from mrisr_tf._utils.cpus import limit_cpus
from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.acquisition.image_type import validate_intensity_image
from mrisr_tf.acquisition.parameters import Acquisition
from mrisr_tf.grid import PerAxis
from mrisr_tf.inference.degrading import plan_degrading, run_degrading
from mrisr_tf.jobs.settings import Upscaler
from mrisr_tf.jobs.upscaling import Job, carry_labels, ignore_argument, plan_job
from mrisr_tf.scan import Scan


def upscale(
    image: Any,
    *,
    series: str | None = None,
    labels: bool = False,
    like: Any = None,
    **settings: Any,
) -> Any:
    """Predict the k-space that a scan lacks, and keep what it acquired.

    Args:
        image: A path, a nibabel or SimpleITK image, or an array. An array is (row, column),
            (x, y, z) or (x, y, z, volume), with 1 mm voxels.
        series: The number, or part of the description, of the DICOM series to take.
        labels: Whether `image` is a label map, to be resized by nearest neighbour.
        like: An image whose grid the result takes, by scanner coordinates.
        **settings: Any attributes of `Upscaler`, such as `factor`, `voxel_size`, `denoise`,
            `slice_thickness`, `model`, `device`, `server` and `threads`.

    Returns:
        The same kind of object as `image`, or a NIfTI image for a path, in float32 on the input's
        scale.

    Example:
        >>> isotropic = mrisr_tf.upscale(nibabel.load("flair.nii.gz"), voxel_size=1)
    """
    scan = io.load_image(image, series=series, labels=labels)
    grid = {name: _pad_to_three_axes(settings.get(name), scan) for name in ("factor", "voxel_size")}
    upscaler = Upscaler(**settings | grid)
    reference = None if like is None else io.load_image(like)
    if labels:
        return io.convert_like(carry_labels(scan, upscaler, like=reference), image)
    with limit_cpus(upscaler.threads):
        model = upscaler.open_model()
        plan = plan_job(scan, upscaler, name=_get_name(image), like=reference)
        job = Job(plan=plan, model=model, like=reference).run()
    return io.convert_like(job.output.load_voxels(), image)


def degrade(image: Any, *, factor: PerAxis, series: str | None = None) -> Any:
    """Simulate a faster scan, with fewer lines of k-space or thicker slices.

    Args:
        image: Anything that `upscale` takes.
        factor: How many times fewer lines or slices to acquire: one number or one for each axis.
        series: The number, or part of the description, of the DICOM series to take.

    Returns:
        The same kind of object as `image`, or a NIfTI image for a path.

    Example:
        >>> thick = mrisr_tf.degrade("t2.nii.gz", factor=(1, 1, 4))
    """
    scan = io.load_image(image, series=series)
    validate_intensity_image(scan, _get_name(image))
    plan = plan_degrading(scan, factor=_pad_to_three_axes(factor, scan))
    return io.convert_like(run_degrading(plan, ignore_argument).load_voxels(), image)


def inspect_acquisition(image: Any, *, series: str | None = None, **settings: Any) -> Acquisition:
    """Describe how a scan was acquired, as `upscale` would with the same arguments.

    Args:
        image: Anything that `upscale` takes, or a phase image or a label map.
        series: The number, or part of the description, of the DICOM series to take.
        **settings: Any attributes of `Upscaler`, such as `slice_thickness` or `estimate`.

    Returns:
        The acquisition. Its `sources` say whether each attribute came from an option, the header,
        an estimate or a default.

    Example:
        >>> acquisition = mrisr_tf.inspect_acquisition("flair.nii.gz")
        >>> acquisition.slice_fwhm_mm, acquisition.sources["slice_fwhm_mm"]
    """
    is_path = isinstance(image, str | os.PathLike)
    load: Any = partial(io.load, streamed=True) if is_path else io.load_image
    return estimate_acquisition(load(image, series=series), Upscaler(**settings))


def _get_name(image: Any) -> str:
    return str(image) if isinstance(image, str | os.PathLike) else "The image"


def _pad_to_three_axes(value: Any, scan: Scan) -> Any:
    """A single slice has two axes, so two numbers suffice for it."""
    return (*value, 1) if np.shape(value) == (2,) and scan.shape[2] == 1 else value
