"""An acquisition and a plan in the field's words, for `mrisr inspect` and `mrisr upscale`."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from mrisr_tf._utils.limits import format_shape
from mrisr_tf.acquisition.band import estimate_bands
from mrisr_tf.acquisition.noise import is_noisy
from mrisr_tf.acquisition.parameters import Acquisition, Source
from mrisr_tf.acquisition.slice_profile import WIDTH_RANGE, WIDTH_TOLERANCE
from mrisr_tf.inference.degrading import DegradingPlan
from mrisr_tf.inference.plan import Plan
from mrisr_tf.scan import ScanBase

_AXIS_NAMES = ("left-right", "anterior-posterior", "superior-inferior")
# Thinner slices gain too little from `--voxel-size 1` to suggest it.
_MIN_THICK_SLICE_MM = 1.5


class FieldDescription(NamedTuple):
    """One attribute of an `Acquisition`: its `name` and `value` as text, and its `source`."""

    name: str
    value: str
    source: Source


def describe_acquisition(scan: ScanBase, acquisition: Acquisition) -> list[FieldDescription]:
    """Return each attribute of `acquisition` that applies to `scan`, in words."""
    rows = {
        "image_type": ("Image type", acquisition.image_type),
        "encoding": ("Encoding", "3-D" if acquisition.encoding == "3D" else "2-D slices"),
        "slice_axis": (
            "Slice axis",
            f"{_name_axes(scan, [acquisition.slice_axis])} (--slice-axis {acquisition.slice_axis})",
        ),
    }
    if acquisition.series_type:
        rows["series_type"] = ("Series", f"{acquisition.series_type}, {scan.volume_count} volumes")
    if acquisition.image_type not in ("phase", "labels"):
        rows |= _describe_forward_model(scan, acquisition)
    return [FieldDescription(*row, acquisition.sources[key]) for key, row in rows.items()]


def convert_to_json(plan: Plan) -> dict[str, Any]:
    """Return the acquisition and grids of `plan` as plain values, for `mrisr inspect --json`."""
    windows = plan.acquisition.apodization.items()
    apodization = [{"axis": axis, "knee": one.knee, "end": one.end} for axis, one in windows]
    return {
        "shape": list(plan.scan.array_shape),
        "voxel_size": plan.scan.voxel_size.round(4).tolist(),
        "acquisition": asdict(plan.acquisition) | {"apodization": apodization},
        "output": {"shape": list(plan.shape), "voxel_size": plan.voxel_size.round(4).tolist()},
        "messages": describe_plan(plan),
    }


def describe_plan(plan: Plan) -> list[str]:
    """Return sentences on what `plan` does, then any warning, then any hint."""
    scan, acquisition = plan.scan, plan.acquisition
    lines = [_describe_grid(plan)]
    if plan.bands != scan.shape:
        lines.append(
            f"The scan was zero-filled; restoring from its {format_shape(plan.bands)} lines."
        )
    if plan.is_interpolation:
        return [
            *lines,
            "A time series gets cubic interpolation, since the network would lower its "
            "temporal SNR; --denoise runs the network on it.",
        ]
    if not plan.passes:
        return [*lines, "The scan already fills this grid, so its values are copied."]
    if plan.apodization:
        lines.append(f"Undoing the apodization along {_name_axes(scan, plan.apodization)}.")
    if plan.slice_profile_mm:
        lines.append(
            f"Restoring through-plane, {_name_axes(scan, [acquisition.slice_axis])}, against a "
            f"slice profile of {plan.slice_profile_mm:.3g} mm FWHM "
            f"(source: {acquisition.sources['slice_fwhm_mm']})."
        )
    if plan.slice_scales:
        lines.append(f"Correcting slice intensity stripes of {_format_stripes(plan.slice_scales)}.")
    if acquisition.mask_value is not None:
        lines.append("The background is masked; it is kept, and its edge is not sharpened.")
    if acquisition.image_type == "map":
        lines.append("The values are a parametric map, so they are kept within the input's range.")
    if plan.noise:
        lines.append(
            f"The noise is about {plan.noise:.3g}; the acquired k-space may move by that much."
        )
    return lines + list_warnings(plan) + _list_hints(plan)


def list_warnings(plan: Plan) -> list[str]:
    """Return a sentence for each stated value in `plan` that the voxels contradict."""
    acquisition, fwhm = plan.acquisition, plan.slice_profile_mm
    if not fwhm or acquisition.sources["slice_fwhm_mm"] != "option":
        return []
    spacing, estimate = plan.scan.voxel_size[acquisition.slice_axis], acquisition.estimated_fwhm_mm
    limit = min(WIDTH_RANGE[1] * spacing, (estimate or np.inf) + 2 * WIDTH_TOLERANCE * spacing)
    if fwhm <= limit:
        return []
    evidence = (
        f"the voxels show about {estimate:.2g}" if estimate else f"the spacing is {spacing:.3g}"
    )
    return [
        f"Warning: --slice-thickness {fwhm:g} is too wide, since {evidence} mm. Expect bright and "
        "dark rims that look like lesions; leave the option out."
    ]


def describe_mismatch(plan: Plan, percent: float) -> str:
    """Return a sentence with the data consistency error `percent`, and what it assumes."""
    assumptions = [f"{format_shape(plan.bands)} acquired matrix"]
    if plan.apodization:
        assumptions.append("apodization")
    if plan.slice_profile_mm:
        assumptions.append(f"{plan.slice_profile_mm:.3g} mm slice profile")
    if plan.slice_scales:
        assumptions.append("slice intensity scales")
    is_coarser = np.less(plan.shape, plan.bands).any()
    dropped = ", counting the k-space that the coarser grid drops" if is_coarser else ""
    return (
        f"Degraded again, the result differs from the input by {percent:.2f}%{dropped}. That "
        f"assumes the {_join_words(assumptions)}, and does not show that the added detail is true."
    )


def describe_degrading(plan: DegradingPlan) -> list[str]:
    """Return sentences on what `plan` does."""
    lines = [_describe_grid(plan)]
    if (matrix := tuple(band.lines for band in estimate_bands([plan.scan]))) != plan.scan.shape:
        lines.append(
            f"The scan was zero-filled from {format_shape(matrix)} lines, so it loses less."
        )
    return lines


def _describe_forward_model(scan: ScanBase, acquisition: Acquisition) -> dict[str, tuple[str, str]]:
    matrix = format_shape(acquisition.acquired_matrix)
    if acquisition.acquired_matrix != scan.shape:
        matrix += f", zero-filled to {format_shape(scan.shape)}"
    windows = [
        f"from {window.knee:.0%} of the band's edge along {_name_axes(scan, [axis])}"
        for axis, window in acquisition.apodization.items()
    ]
    rows = {
        "acquired_matrix": ("Acquired matrix", matrix),
        "apodization": ("Apodization", "; ".join(windows) or "none"),
    }
    if fwhm := acquisition.slice_fwhm_mm:
        profile = f"{fwhm:.3g} mm FWHM, every {scan.voxel_size[acquisition.slice_axis]:.3g} mm"
        scales = acquisition.slice_scales
        rows["slice_fwhm_mm"] = ("Slice profile", profile)
        rows["slice_scales"] = ("Slice stripes", _format_stripes(scales) if scales else "none")
    mask = "none" if acquisition.mask_value is None else f"background of {acquisition.mask_value:g}"
    return rows | {
        "noise": ("Noise", f"SD {acquisition.noise:.3g}" if acquisition.noise else "unknown"),
        "mask_value": ("Mask", mask),
        "cut_axes": ("Cut edges", _name_axes(scan, acquisition.cut_axes) or "none"),
    }


def _describe_grid(plan: Plan | DegradingPlan) -> str:
    scan = plan.scan
    megabytes = 4e-6 * scan.volume_count * np.prod(plan.shape, dtype=float)
    return (
        f"{format_shape(scan.shape)} at {format_shape(scan.voxel_size.tolist(), 3)} mm -> "
        f"{format_shape(plan.shape)} at {format_shape(plan.voxel_size.tolist(), 3)} mm "
        f"({megabytes:,.1f} MB uncompressed)"
    )


def _list_hints(plan: Plan) -> list[str]:
    scan, acquisition = plan.scan, plan.acquisition
    # At 1 mm a series or a map would grow many times, and what is fitted to it would gain nothing.
    if scan.volume_count > 1 or scan.b_values is not None or acquisition.image_type == "map":
        return []
    hints = []
    spacing = plan.voxel_size[acquisition.slice_axis]
    if acquisition.slice_fwhm_mm and not plan.slice_profile_mm and spacing > _MIN_THICK_SLICE_MM:
        hints.append(f"Slices stay {spacing:.3g} mm apart; --voxel-size 1 makes them isotropic.")
    if not plan.noise and is_noisy(scan, acquisition.noise):
        hints.append("The scan is noisy; --denoise removes some of that noise.")
    return hints


def _name_axes(scan: ScanBase, axes: Iterable[int]) -> str:
    return _join_words(
        [_AXIS_NAMES[scan.orientation[a, 0]] if scan.has_geometry else f"axis {a}" for a in axes]
    )


def _join_words(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _format_stripes(scales: tuple[float, ...]) -> str:
    return f"{max(scales) / min(scales) - 1:.1%} between slices"
