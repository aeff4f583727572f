"""Describing a scan's acquisition from options, headers and voxels, in that order of trust."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from mrisr_tf.acquisition.apodization import calibrate_windows, estimate_apodization
from mrisr_tf.acquisition.band import (
    estimate_bands,
    select_signal_volumes,
    validate_acquired_matrix,
)
from mrisr_tf.acquisition.image_type import classify_image
from mrisr_tf.acquisition.noise import estimate_noise
from mrisr_tf.acquisition.parameters import Acquisition, AcquisitionOptions, Source
from mrisr_tf.acquisition.slice_profile import (
    DEFAULT_WIDTH,
    estimate_slice_width,
    weigh_slice_width,
)
from mrisr_tf.acquisition.slice_scales import estimate_slice_scales
from mrisr_tf.acquisition.support import estimate_mask_value, find_cut_axes
from mrisr_tf.scan import Scan, ScanBase, replace_nonfinite

# Shorter series are mostly echoes or contrasts, each of which is viewed as an image.
_MIN_TIME_POINTS = 8
_CONTRAST_FIELDS = ("EchoTime", "InversionTime", "FlipAngle")
# Each echo is this much darker than the last. A time series is steady after its first few volumes.
_MAX_ECHO_RATIO = 0.99


def estimate_acquisition(
    scan: ScanBase,
    options: AcquisitionOptions | None = None,
    *,
    protocol: Acquisition | None = None,
) -> Acquisition:
    """Describe how `scan` was measured. A series is described by its volumes that hold signal.

    Args:
        scan: The scan as it was read.
        options: What the caller states, which overrides the header and the voxels.
        protocol: What `estimate_protocol` found for scans like this one. Its band, apodization and
            slice profile are taken, unless this scan's voxels contradict that band.

    Returns:
        The acquisition, with the source of each attribute.
    """
    options = options or AcquisitionOptions()
    acquisition = _describe_volumes(select_signal_volumes([scan]), options, protocol)
    if scan.volume_count > 1 and scan.b_values is not None:
        return _update(acquisition, "header", series_type="diffusion")
    if scan.volume_count >= _MIN_TIME_POINTS and not _has_several_contrasts(scan, options):
        return _update(acquisition, "header", series_type="time")
    return acquisition


def estimate_protocol(
    scans: Iterable[ScanBase], options: AcquisitionOptions | None = None
) -> Acquisition:
    """Describe the echoes or repeats of one protocol together, so that they get one grid.

    Args:
        scans: Scans of one shape and voxel size. Only the first few are read.
        options: As for `estimate_acquisition`.

    Returns:
        The value to pass to `estimate_acquisition` as `protocol`, for each of them.
    """
    return _describe_volumes(select_signal_volumes(scans), options or AcquisitionOptions(), None)


def _has_several_contrasts(scan: ScanBase, options: AcquisitionOptions) -> bool:
    """Return whether the header varies a contrast parameter, or the signal decays as echoes do."""
    if any(len(np.unique(scan.fields.get(name, 0))) > 1 for name in _CONTRAST_FIELDS):
        return scan.volume_types is None  # An ASL series lists them for its calibration volumes.
    volumes = islice(scan.iterate_volumes(), _MIN_TIME_POINTS * options.estimate)
    means = np.array([np.abs(replace_nonfinite(v[::2, ::2]), dtype=float).mean() for v in volumes])
    return options.estimate and bool(np.all(means[1:] < _MAX_ECHO_RATIO * means[:-1]))


def _describe_volumes(
    volumes: list[Scan], options: AcquisitionOptions, protocol: Acquisition | None
) -> Acquisition:
    stated = volumes[0]
    scan = stated.resolve_geometry(
        slice_axis=options.slice_axis, encoding="2D" if options.slice_thickness else None
    )
    volumes = [scan.replace_voxels(volume.voxels) for volume in volumes]
    image_type, type_source, _ = classify_image(
        scan, image_type=options.image_type, estimate=options.estimate
    )
    acquisition = Acquisition(
        image_type=image_type,
        encoding=scan.find_encoding(),
        slice_axis=scan.find_slice_axis(),
        acquired_matrix=scan.shape,
        sources={
            "image_type": type_source,
            "encoding": _get_source(options.slice_thickness, stated.encoding == scan.encoding),
            "slice_axis": _get_source(options.slice_axis, stated.slice_axis == scan.slice_axis),
        },
    )
    if image_type in ("phase", "labels"):
        return acquisition
    if protocol and (protocol.slice_axis, protocol.encoding) != (scan.slice_axis, scan.encoding):
        protocol = None

    acquisition = _add_kspace(acquisition, volumes, options, protocol)
    if options.estimate:
        # Texture passes for noise, and diffusion-weighted volumes have less of it than b = 0 has.
        noise = min(
            estimate_noise(volume, acquisition.acquired_matrix, acquisition.apodization)
            for volume in (volumes if scan.b_values is not None else [scan])
        )
        cut_axes = find_cut_axes(scan.voxels, scan.find_fourier_axes())
        acquisition = _update(acquisition, "estimate", noise=float(noise), cut_axes=cut_axes)
        acquisition = _update(acquisition, "estimate", mask_value=estimate_mask_value(scan.voxels))
    elif scan.fields.get("SkullStripped"):
        acquisition = _update(acquisition, "header", mask_value=0.0)
    if acquisition.encoding == "3D" or scan.shape[acquisition.slice_axis] == 1:
        return acquisition
    return _add_slices(acquisition, scan, options, protocol)


def _add_kspace(
    acquisition: Acquisition,
    volumes: list[Scan],
    options: AcquisitionOptions,
    protocol: Acquisition | None,
) -> Acquisition:
    """Add the acquired matrix and the apodization."""
    scan = volumes[0]
    if options.acquired_matrix is not None:
        matrix = validate_acquired_matrix(scan, options.acquired_matrix)
        return _update(acquisition, "option", acquired_matrix=matrix, apodization={})
    if protocol and options.estimate:
        # A protocol's band counts as a header's does: unless the voxels hold detail beyond it.
        lines: Any = protocol.acquired_matrix
        bands = estimate_bands([replace(volume, acquired_lines=lines) for volume in volumes])
        if lines == tuple(band.lines for band in bands):
            origins = protocol.sources
            acquisition = _update(acquisition, origins["acquired_matrix"], acquired_matrix=lines)
            windows = calibrate_windows(scan, protocol.apodization, lines)
            return _update(acquisition, origins["apodization"], apodization=windows)
    bands = estimate_bands(volumes, estimate=options.estimate)
    matrix = tuple(int(band.lines) for band in bands)
    sources = [band.source for band in bands]
    default: Source = "estimate" if options.estimate else "default"
    source = "header" if "header" in sources and "estimate" not in sources else default
    acquisition = _update(acquisition, source, acquired_matrix=matrix)
    if not options.estimate or acquisition.image_type == "map":
        return acquisition
    windows = estimate_apodization(volumes, matrix, scan.find_fourier_axes())
    return _update(acquisition, "estimate", apodization=windows)


def _add_slices(
    acquisition: Acquisition, scan: Scan, options: AcquisitionOptions, protocol: Acquisition | None
) -> Acquisition:
    """Add the slice intensity scales and the slice profile of a 2-D stack."""
    slice_axis = acquisition.slice_axis
    spacing = float(scan.voxel_size[slice_axis])
    width = None
    if options.estimate:
        # In one orientation, so that the same voxels are sampled however the scan is stored.
        plane = scan.find_in_plane_axes()
        stack = replace_nonfinite(scan.view_as_slices(scan.voxels, *plane))
        is_magnitude = acquisition.image_type == "magnitude"
        stack = np.subtract(stack, 0 if is_magnitude else stack.min(), order="C", dtype=np.float32)
        stored = None
        if is_magnitude and (scales := estimate_slice_scales(stack)) is not None:
            stack /= scales[:, None, None]
            stored = tuple(
                scales[:: scan.orientation[slice_axis, 1]].astype(float).round(4).tolist()
            )
        if not options.stripe_correction:
            acquisition = _update(acquisition, "option", slice_scales=None)
        elif is_magnitude:
            acquisition = _update(acquisition, "estimate", slice_scales=stored)
        width = estimate_slice_width(
            stack,
            pixels_per_slice=spacing / scan.voxel_size[plane],
            acquired_fractions=np.divide(acquisition.acquired_matrix, scan.shape)[plane],
        )
        acquisition = replace(acquisition, estimated_fwhm_mm=width and round(width * spacing, 2))

    if options.slice_thickness:
        return _update(acquisition, "option", slice_fwhm_mm=float(options.slice_thickness))
    if protocol and (fwhm := protocol.slice_fwhm_mm):
        return _update(acquisition, protocol.sources["slice_fwhm_mm"], slice_fwhm_mm=fwhm)
    prior = scan.slice_thickness / spacing if scan.slice_thickness else DEFAULT_WIDTH
    weighed = weigh_slice_width(prior, width)
    source: Source = "header" if scan.slice_thickness else "default"
    if weighed != weigh_slice_width(prior, None):
        source = "estimate"
    return _update(acquisition, source, slice_fwhm_mm=float(f"{weighed * spacing:.3g}"))


def _get_source(option: object, is_from_header: bool) -> Source:
    return "option" if option is not None else "header" if is_from_header else "estimate"


def _update(acquisition: Acquisition, source: Source, **values: Any) -> Acquisition:
    return replace(
        acquisition, **values, sources={**acquisition.sources, **dict.fromkeys(values, source)}
    )
