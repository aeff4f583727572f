"""What to do to a scan, as a list of 2-D passes that every runtime can carry out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mrisr_tf.acquisition.apodization import ApodizationWindow
from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.acquisition.parameters import Acquisition
from mrisr_tf.acquisition.slice_scales import broadcast_slice_scales
from mrisr_tf.grid import DEFAULT_FACTOR, PerAxis, Shape, resolve_factors, scale_shape
from mrisr_tf.inference.axis_changes import (
    AxisChange,
    plan_axis_interpolation,
    plan_axis_restoration,
)
from mrisr_tf.scan import ScanBase

# Increment when the same input, settings and weights give a different result.
ALGORITHM_VERSION = 2
# A side view whose voxels are this much coarser than the other's would only blur their mean.
MAX_VIEW_ASPECT = 1.9


@dataclass(frozen=True)
class Pass:
    """One run of the model over every slice of the plane of `rows` and `columns`."""

    rows: AxisChange
    columns: AxisChange


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How one scan is upscaled.

    Attributes:
        scan: The input, with its slice axis and encoding resolved.
        acquisition: How it was measured.
        shape: The output grid.
        bands: The lines or slices along each axis that the result is consistent with.
        changes: The change of each axis.
        passes: The runs of the model, in order. With none, the scan is only interpolated.
        other_view: The last pass again in the other plane. The two results are averaged.
        noise: The RMS by which the acquired k-space may move, on the scan's own scale.
    """

    scan: ScanBase
    acquisition: Acquisition
    shape: Shape
    bands: Shape
    changes: Sequence[AxisChange]
    passes: list[Pass]
    other_view: Pass | None = None
    noise: float = 0.0

    @property
    def voxel_size(self) -> np.ndarray:
        """The output's voxel size in mm."""
        return self.scan.voxel_size * self.scan.shape / self.shape

    @property
    def is_interpolation(self) -> bool:
        """Whether the grid changes by cubic interpolation, with no model."""
        return not self.passes and self.shape != self.scan.shape

    @property
    def apodization(self) -> Mapping[int, ApodizationWindow]:
        """The windows that are undone: those of the axes that gain lines."""
        windows = self.acquisition.apodization.items()
        return {a: window for a, window in windows if self.passes and self.shape[a] > self.bands[a]}

    @property
    def slice_profile_mm(self) -> float | None:
        """The FWHM of the profile that is undone, if a stack is restored across its slices."""
        axis = self.acquisition.slice_axis
        is_restored = self.passes and self.shape[axis] > self.scan.shape[axis]
        return self.acquisition.slice_fwhm_mm if is_restored else None

    @property
    def slice_scales(self) -> tuple[float, ...] | None:
        """The slice intensity scales that are divided out. Within the slices they do no harm."""
        return self.acquisition.slice_scales if self.slice_profile_mm else None

    def broadcast_slice_scales(self) -> np.ndarray:
        """Return `slice_scales`, or 1, shaped to divide a volume of the input."""
        return broadcast_slice_scales(self.slice_scales or (1,), self.acquisition.slice_axis)

    def record(self) -> dict[str, Any]:
        """Return the sidecar's fields for what was assumed of the acquisition, beyond its band."""
        acquisition = self.acquisition
        record = {
            "ValueType": acquisition.image_type,
            "Interpolation": "cubic" if self.is_interpolation else None,
            "KSpaceFilter": [
                {"Axis": axis, "Knee": window.knee, "End": window.end}
                for axis, window in self.apodization.items()
            ],
            "SliceProfileWidth": self.slice_profile_mm,
            "SliceIntensityScales": list(self.slice_scales or ()),
            "Masked": acquisition.mask_value is not None,
            "CutAxes": list(acquisition.cut_axes),
            "NoiseTolerance": float(f"{self.noise:.4g}"),
        }
        return {name: value for name, value in record.items() if value}


def plan_upscaling(
    scan: ScanBase,
    acquisition: Acquisition | None = None,
    *,
    factor: PerAxis | None = None,
    voxel_size: PerAxis | None = None,
    denoise: bool = False,
    square_pixels: bool = False,
    side_view_count: int = 2,
) -> Plan:
    """Plan the upscaling of `scan`, by default to twice its acquired resolution.

    Args:
        scan: The input.
        acquisition: How it was measured. The default is `estimate_acquisition(scan)`.
        factor: One factor for the Fourier-encoded axes, or one for each axis.
        voxel_size: The output's voxel size in mm, in place of `factor`.
        denoise: Whether the acquired k-space may move by the noise.
        square_pixels: Whether the default grid keeps square pixels square, at the finer size.
        side_view_count: 1, or 2 to restore across slices in both planes and average the results.

    Returns:
        The plan, for `run_plan`.
    """
    acquisition = acquisition or estimate_acquisition(scan)
    scan = scan.resolve_geometry(slice_axis=acquisition.slice_axis, encoding=acquisition.encoding)
    factors = resolve_factors(scan, factor=factor, voxel_size=voxel_size)
    shape = scale_shape(scan, factors or _get_default_factors(scan, acquisition, square_pixels))

    bands, slice_axis = list(acquisition.acquired_matrix), acquisition.slice_axis
    unchanged = [axis for axis in range(3) if shape[axis] == scan.shape[axis]]
    if factors and len(unchanged) < 3:
        is_guessed = (
            acquisition.encoding == "3D" and acquisition.sources["slice_axis"] == "estimate"
        )
        if is_guessed and len(unchanged) == 1:
            slice_axis = unchanged[0]
            scan = replace(scan, slice_axis=slice_axis)
        if slice_axis in unchanged:  # The caller asked for work within the slices alone.
            bands[slice_axis] = shape[slice_axis]

    # The network amplifies noise, which inflates FA unless the acquired k-space may move by it.
    denoise |= acquisition.series_type == "diffusion" and shape != tuple(bands)
    noise = acquisition.noise if denoise else 0.0
    if acquisition.series_type == "time" and not denoise:
        # The network's response to noise varies from volume to volume, which hides activation.
        changes = [plan_axis_interpolation(a, scan.shape[a], shape[a]) for a in range(3)]
        bands, passes, views = list(scan.shape), [], []
    else:
        changes = [
            plan_axis_restoration(scan, acquisition, axis=axis, new=shape[axis], lines=bands[axis])
            for axis in range(3)
        ]
        in_plane, through_plane = _split_changes(scan, changes)
        has_work = not (in_plane.rows.changes_nothing and in_plane.columns.changes_nothing)
        passes = [in_plane] if has_work or (noise and through_plane.changes_nothing) else []
        views = _plan_through_plane_passes(scan, in_plane, through_plane)[:side_view_count]
    return Plan(
        scan=scan,
        acquisition=acquisition,
        shape=shape,
        bands=tuple(bands),
        changes=changes,
        passes=passes + views[:1],
        other_view=views[1] if len(views) > 1 else None,
        noise=noise,
    )


def _get_default_factors(
    scan: ScanBase, acquisition: Acquisition, square_pixels: bool
) -> Sequence[float]:
    factors, axes = np.ones(3), scan.find_fourier_axes()
    fractions = np.divide(acquisition.acquired_matrix, scan.shape)
    factors[axes] = np.maximum(DEFAULT_FACTOR * fractions[axes], 1)
    plane = scan.find_in_plane_axes()
    if square_pixels and np.ptp(np.log(scan.voxel_size[plane])) < 1e-3:
        # A multiple of this step gives a whole number of pixels along both sides.
        step = 1 / np.gcd(*np.take(scan.shape, plane))
        factors[plane] = np.ceil(factors[plane].max() / step - 1e-9) * step
    return factors.tolist()


def _split_changes(scan: ScanBase, changes: Sequence[AxisChange]) -> tuple[Pass, AxisChange]:
    """Return the pass within the slices, and the change that is left for a side view."""
    last = changes[scan.find_slice_axis()]
    if scan.find_encoding() == "3D" and not last.changes_nothing:
        # Any plane of a 3-D scan is as good as its slices, so two axes need only one pass.
        plane = _make_pass(scan, *(change for change in changes if change is not last))
        last = next((c for c in (plane.columns, plane.rows) if c.changes_nothing), last)
    return _make_pass(scan, *(change for change in changes if change is not last)), last


def _plan_through_plane_passes(scan: ScanBase, in_plane: Pass, change: AxisChange) -> list[Pass]:
    """Return the side views in which `change` can be restored, once `in_plane` is done."""
    if change.changes_nothing:
        return []
    partners = [in_plane.rows, in_plane.columns]
    if scan.find_encoding() == "3D" or change.new < change.old:
        partners = partners[:1]
    spacings = [scan.voxel_size[c.axis] * c.old / c.new for c in partners]
    return [
        _make_pass(scan, plan_axis_interpolation(partner.axis, partner.new, partner.new), change)
        for partner, spacing in zip(partners, spacings, strict=True)
        if spacing < MAX_VIEW_ASPECT * min(spacings)
    ]


def _make_pass(scan: ScanBase, *pair: AxisChange) -> Pass:
    """Planes are laid out by anatomy, so the order of the stored axes does not change the image."""
    return Pass(*sorted(pair, key=lambda change: scan.orientation[change.axis, 0]))
