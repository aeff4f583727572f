"""A scan: its voxels, where they lie, and what is known of how it was acquired."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from typing import Any, Literal, Self

import numpy as np
from nibabel.orientations import io_orientation
from numpy.typing import NDArray

from mrisr_tf.sidecar_fields import regrid_fields

Voxels = NDArray[np.float32]
Encoding = Literal["2D", "3D"]

# Slices this much thicker than their pixels, or this thick outright, were excited one by one.
_STACK_ASPECT = 2.0
_STACK_THICKNESS_MM = 2.5


@dataclass(frozen=True, kw_only=True)
class ScanBase(ABC):
    """The geometry and header of a `Scan` or a `VolumeSeries`. `affine` maps voxels to mm.

    `slice_axis`, `encoding`, `slice_thickness` (mm), `acquired_lines` (the acquired matrix along
    each stored axis) and `repetition_time` (seconds between volumes) are None unless the source
    states them. `fields` are its safe BIDS sidecar fields. `b_values` is (volume,) and
    `b_vectors` (3, volume), in FSL's convention. `volume_types` is an ASL series' context, and
    `image_type_codes` are DICOM's ImageType values, in upper case. `name` is the file's stem or the
    series description: free text that is never written out.

    `has_geometry` is false where the source holds none, so that `affine` is a placeholder.
    `is_geometry_resolved` marks a `slice_axis` that the voxel shape no longer overrides.
    `picture_type` is the integer type of a source picture. `header` and `dicom` are the source's
    NIfTI and DICOM headers: they can hold a patient's details, so a writer picks from them.
    """

    affine: NDArray[np.float64]
    slice_axis: int | None = None
    encoding: Encoding | None = None
    slice_thickness: float | None = None
    acquired_lines: tuple[int | None, int | None, int | None] | None = None
    repetition_time: float | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    b_values: NDArray[np.float64] | None = None
    b_vectors: NDArray[np.float64] | None = None
    volume_types: tuple[str, ...] | None = None
    image_type_codes: tuple[str, ...] = ()
    name: str = field(default="", repr=False)
    is_label_map: bool = False
    has_geometry: bool = True
    is_geometry_resolved: bool = False
    picture_type: np.dtype | None = None
    header: Any = field(default=None, repr=False)
    dicom: Any = field(default=None, repr=False)

    @property
    @abstractmethod
    def array_shape(self) -> tuple[int, ...]:
        """(x, y, z) or (x, y, z, volume)."""

    @abstractmethod
    def iterate_volumes(self) -> Iterator[Voxels]:
        """Yield the 3-D volumes in order."""

    @abstractmethod
    def load_voxels(self) -> "Scan":
        """Return this scan with all of its volumes in memory."""

    @property
    def first_volume(self) -> Voxels:
        """Volume 0, as (x, y, z)."""
        return next(self.iterate_volumes())

    @property
    def shape(self) -> tuple[int, ...]:
        """(x, y, z), the shape of one volume."""
        return self.array_shape[:3]

    @property
    def volume_count(self) -> int:
        """The number of 3-D volumes."""
        return (*self.array_shape, 1)[3]

    @property
    def voxel_size(self) -> NDArray[np.float64]:
        """The voxel size in mm along each stored axis."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def orientation(self) -> np.ndarray:
        """For each stored axis, the nearest world axis and its direction (1 or -1)."""
        return io_orientation(self.affine).astype(int)

    def view_as_slices(self, volume: Voxels, rows: int, columns: int) -> Voxels:
        """Return a (slice, `rows`, `columns`) view of `volume` that is oriented by anatomy."""
        reversed_axes = np.flatnonzero(self.orientation[:, 1] < 0)
        return np.moveaxis(np.flip(volume, tuple(reversed_axes)), (rows, columns), (1, 2))

    def find_slice_axis(self) -> int:
        """Return the axis across the slices: as stated, unless that is stale, else the thickest."""
        if 1 in self.shape:
            return 2 - self.shape[::-1].index(1)
        # Of equal sides, axial slices come first, whatever order the axes are stored in.
        thickest = int(np.argmax(self.voxel_size * (1 + 0.005 * self.orientation[:, 0])))
        if self.slice_axis is None or self._is_stale_slice_axis(self.slice_axis, thickest):
            return thickest
        return self.slice_axis

    def find_in_plane_axes(self) -> list[int]:
        """Return the two axes within the slices, ordered by anatomy and not by storage."""
        axes = np.argsort(self.orientation[:, 0]).tolist()
        return [axis for axis in axes if axis != self.find_slice_axis()]

    def find_encoding(self) -> Encoding:
        """Return "2D" for a stack of slices, else "3D": as stated, or by the voxel shape."""
        if 1 in self.shape:
            return "2D"
        return self.encoding or ("2D" if self._has_thick_slices() else "3D")

    def find_fourier_axes(self) -> list[int]:
        """Return the axes that were sampled in k-space: all three, or those within a slice."""
        is_3d, slice_axis = self.find_encoding() == "3D", self.find_slice_axis()
        return [axis for axis in range(3) if is_3d or axis != slice_axis]

    def resolve_geometry(
        self,
        factors: Sequence[float] = (),
        *,
        slice_axis: int | None = None,
        encoding: Encoding | None = None,
    ) -> Self:
        """Return this scan with its slice axis and encoding fixed, so that a new grid keeps them.

        Args:
            factors: Where neither the header nor the voxel shape shows the slice axis, it is the
                one axis whose factor is 1.
            slice_axis: Overrides the header and the voxel shape.
            encoding: Likewise.
        """
        unchanged = [axis for axis, factor in enumerate(factors) if factor == 1]
        is_unknown = slice_axis is None and self.slice_axis is None and not self._has_thick_slices()
        if is_unknown and len(unchanged) == 1:
            slice_axis = unchanged[0]
        if slice_axis is None or 1 in self.shape:
            slice_axis = self.find_slice_axis()
        is_reordered = self.slice_axis not in (None, self.find_slice_axis())
        return replace(
            self,
            slice_axis=slice_axis,
            encoding=encoding or self.find_encoding(),
            acquired_lines=None if is_reordered else self.acquired_lines,
            is_geometry_resolved=True,
        )

    def replace_voxels(self, voxels: Voxels) -> "Scan":
        """Return a `Scan` with this geometry and header, and `voxels` on the same grid."""
        return Scan(**self._get_header_values(), voxels=voxels)

    def replace_grid(self, voxels: Voxels) -> "Scan":
        """Return the same field of view with `voxels` of another shape."""
        step = np.divide(self.shape, voxels.shape[:3])
        change = np.diag([*step, 1.0])
        change[:3, 3] = (step - 1) / 2
        slice_axis = self.find_slice_axis()
        thickness = self.slice_thickness if step[slice_axis] == 1 else None
        return replace(
            self.replace_voxels(voxels),
            affine=self.affine @ change,
            slice_thickness=thickness,
            acquired_lines=None,  # New voxels fill a band of their own, even on the same grid.
            fields=regrid_fields(self.fields, self.shape, voxels.shape[:3], slice_axis=slice_axis),
        )

    def map_volumes(
        self,
        transform: Callable[[Voxels], Voxels],
        make_scan: Callable[["ScanBase", Voxels], "Scan"] = replace_grid,
    ) -> "ScanBase":
        """Return this scan with `transform` applied to each volume: lazily, for a `VolumeSeries`.

        Args:
            transform: Returns the new voxels of one 3-D volume.
            make_scan: Given this scan and its first new volume, returns that with its geometry.
        """
        first = make_scan(self, transform(self.first_volume))
        if len(self.array_shape) == 3:
            return first

        def read_volumes() -> Iterator[Voxels]:
            yield first.voxels
            yield from map(transform, islice(self.iterate_volumes(), 1, None))

        series = first.extend_to_series(self.volume_count, read_volumes)
        return series if isinstance(self, VolumeSeries) else series.load_voxels()

    def _get_header_values(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(ScanBase)}

    def _is_stale_slice_axis(self, stated: int, thickest: int) -> bool:
        """Tools that reorder the axes often leave the header's slice axis as it was."""
        if self.is_geometry_resolved or self.encoding == "3D" or not self._has_thick_slices():
            return False
        finest, pixel, spacing = np.sort(self.voxel_size)
        is_unambiguous = spacing >= _STACK_ASPECT * pixel or np.isclose(finest, pixel, rtol=0.01)
        return bool(is_unambiguous and self.shape[thickest] < self.shape[stated])

    def _has_thick_slices(self) -> bool:
        _, pixel, thickest = np.sort(self.voxel_size)
        aspect = thickest / pixel
        return bool(aspect >= _STACK_ASPECT or (thickest >= _STACK_THICKNESS_MM and aspect > 1.2))


@dataclass(frozen=True, kw_only=True)
class Scan(ScanBase):
    """A scan in memory. `voxels` is (x, y, z) or (x, y, z, volume)."""

    voxels: Voxels

    @property
    def array_shape(self) -> tuple[int, ...]:
        return self.voxels.shape

    @property
    def volumes(self) -> list[Voxels]:
        """Views of the 3-D volumes, in order."""
        return [self.voxels] if self.voxels.ndim == 3 else list(np.moveaxis(self.voxels, 3, 0))

    def iterate_volumes(self) -> Iterator[Voxels]:
        return iter(self.volumes)

    def load_voxels(self) -> "Scan":
        return self

    def extend_to_series(
        self, length: int, read_volumes: Callable[[], Iterator[Voxels]]
    ) -> "VolumeSeries":
        """Return the series of `length` volumes that `read_volumes` yields, this one first."""
        return VolumeSeries(
            **self._get_header_values(), head=self.voxels, length=length, read_volumes=read_volumes
        )


@dataclass(frozen=True, kw_only=True)
class VolumeSeries(ScanBase):
    """A 4-D series that is read one volume at a time, so that memory does not grow with `length`.

    `read_volumes` yields every volume, and `head` is the first of them.
    """

    head: Voxels = field(repr=False)
    length: int
    read_volumes: Callable[[], Iterator[Voxels]] = field(repr=False)

    @property
    def array_shape(self) -> tuple[int, ...]:
        return (*self.head.shape, self.length)

    @property
    def first_volume(self) -> Voxels:
        return self.head

    def iterate_volumes(self) -> Iterator[Voxels]:
        return self.read_volumes()

    def load_voxels(self) -> Scan:
        scan = self.replace_voxels(np.empty(self.array_shape, np.float32, order="F"))
        for target, volume in zip(scan.volumes, self.read_volumes(), strict=True):
            target[...] = volume
        return scan


def replace_nonfinite(voxels: Voxels) -> Voxels:
    """Return `voxels` with NaN and infinity as zero, which a Fourier transform would spread."""
    is_finite = np.isfinite(voxels)
    return voxels if is_finite.all() else np.where(is_finite, voxels, np.float32(0))


def estimate_tissue_intensity(voxels: np.ndarray) -> float:
    """Return the mean magnitude of the `voxels` that exceed their mean magnitude.

    It hardly depends on how much air or mask surrounds the head. NaN counts as zero.
    """
    magnitudes = np.abs(replace_nonfinite(voxels), dtype=np.float64)
    threshold = min(magnitudes.mean(), magnitudes.max())  # Rounding can lift a constant's mean.
    return float(magnitudes[magnitudes >= threshold].mean())
