"""The pictures of a report: a few slices of the input and the result, and their k-space."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cache
from io import BytesIO

import numpy as np
from PIL import Image

from mrisr_tf.acquisition import forward_model
from mrisr_tf.grid import get_nearest_indices, sample_evenly
from mrisr_tf.inference.plan import Plan
from mrisr_tf.report.orientation import (
    PLANE_NAMES,
    SIDE_NAMES,
    EdgeMarks,
    get_edge_marks,
    get_picture_axes,
    orient_slices,
)
from mrisr_tf.scan import Voxels, estimate_tissue_intensity, replace_nonfinite

# Enough to sample a head, and too few to render its face.
MAX_SLICE_COUNT = 12
# Slices above 1024 x 1024 are fewer, since more compression would blur them.
_MAX_PIXEL_COUNT = MAX_SLICE_COUNT * 1024**2
_MAX_TOTAL_BYTES = 4_000_000
_JPEG_QUALITIES = (30, 50, 70, 85, 90, 94, 97, 100)
_MAX_SPECTRUM_SIDE = 384
_SPECTRUM_RANGE_DB = (-105, -40)
_WHITE_PERCENTILE = 99.8
# As a fraction of the window, so that rounding errors are not amplified to look like detail.
_MIN_DIFFERENCE_RANGE = 0.001
# Voxels along each axis of the sample that locates the head and sets the window.
_SAMPLE_SIDE = 64
# A slice with less tissue, relative to the fullest slice, shows little but scalp.
_MIN_TISSUE_FRACTION = 0.3


@dataclass(frozen=True, kw_only=True)
class SliceView:
    """The slice at `index` of the result: JPEGs of the input, the result and their difference."""

    index: int
    before: bytes
    after: bytes
    difference: bytes


@dataclass(frozen=True, kw_only=True)
class PlaneView:
    """The slices that are shown across one axis. Pairs are (horizontal, vertical).

    Attributes:
        name: "Axial", "Coronal" or "Sagittal" or, with no orientation, the axis's number.
        normal_axis: The stored axis across the slices.
        first_side: The side of the patient at which the slice indices start, if it is known.
        marks: The letters at the edges, if the orientation is known.
        slices: The slices, towards the patient's right, anterior or superior.
        spectra: JPEGs of the middle slice's k-space, in the input and in the result.
        size_mm: The field of view.
        pixel_size_mm: The result's pixel size.
        band_fraction: The fraction of the result's k-space that the input sampled.
    """

    name: str
    normal_axis: int
    first_side: str | None
    marks: EdgeMarks | None
    slices: list[SliceView]
    spectra: tuple[bytes, ...]
    size_mm: tuple[float, ...]
    pixel_size_mm: tuple[float, ...]
    band_fraction: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Views:
    """A page's `planes`. All slices share one `window`, (black, white), and `difference_range`.

    The difference is white at `difference_range` times the window's width, and black at minus that.
    """

    planes: list[PlaneView]
    window: tuple[float, float]
    difference_range: float


def render_views(plan: Plan, restored: Voxels) -> Views:
    """Render up to `MAX_SLICE_COUNT` slices through the head.

    Args:
        plan: The upscaling. If it changes the slice axis, the slices are shared among three planes.
        restored: The first volume of its result. Only the slices that are shown are read.

    Returns:
        The pictures, in the radiological convention.
    """
    scan, source = plan.scan, replace_nonfinite(plan.scan.first_volume)
    sample = source[np.ix_(*(_sample_axis(plan, a, scan.shape[a], _SAMPLE_SIDE) for a in range(3)))]
    black, white = _choose_window(sample)
    matrices = _make_input_matrices(plan)

    pairs, indices = {}, _choose_slices(plan, sample)
    for axis, chosen in indices.items():
        before = _resample_slices(source, matrices, axis, chosen)
        after = replace_nonfinite(restored[(slice(None),) * axis + (chosen,)])
        pair = [orient_slices(scan, volume, axis) for volume in (before, after)]
        if sample.min() >= 0:
            pair[0] = pair[0].clip(0)
        pairs[axis] = np.multiply(pair, 1 / (white - black)) - black / (white - black)

    differences = [np.abs(after - before)[:, ::2, ::2].ravel() for before, after in pairs.values()]
    difference_range = max(
        float(np.percentile(np.concatenate(differences), _WHITE_PERCENTILE)), _MIN_DIFFERENCE_RANGE
    )
    max_bytes = _MAX_TOTAL_BYTES // (3 * sum(map(len, indices.values())))
    planes = []
    for axis, (before, after) in pairs.items():
        difference = 0.5 + (after - before) / (2 * difference_range)
        slices = [
            SliceView(
                index=int(index),
                before=_encode_jpeg(before[position], max_bytes),
                after=_encode_jpeg(after[position], max_bytes),
                difference=_encode_jpeg(difference[position], max_bytes),
            )
            for position, index in enumerate(indices[axis])
        ]
        spectra = tuple(_render_spectrum(images[len(slices) // 2]) for images in (before, after))
        planes.append(_make_plane_view(plan, axis, slices, spectra))
    return Views(planes=planes, window=(black, white), difference_range=difference_range)


def compute_spectrum_db(image: np.ndarray) -> np.ndarray:
    """Return the centred magnitude spectrum of the 2-D `image`, in dB."""
    return 20 * np.log10(np.abs(np.fft.fftshift(np.fft.fft2(image, norm="forward"))) + 1e-12)


def _sample_axis(plan: Plan, axis: int, size: int, max_count: int) -> np.ndarray:
    """Return evenly spaced indices in anatomical order, whichever way `axis` is stored."""
    indices = sample_evenly(size, max_count)
    return indices if plan.scan.orientation[axis, 1] > 0 else size - 1 - indices


def _choose_window(sample: Voxels) -> tuple[float, float]:
    low, high = np.percentile(sample.astype(float), (100 - _WHITE_PERCENTILE, _WHITE_PERCENTILE))
    if low == high:  # The sample is nearly all background.
        low, high = sample.min(), sample.max()
    black = min(float(low), 0)
    return black, float(high) if high > black else black + 1


def _choose_slices(plan: Plan, sample: Voxels) -> dict[int, np.ndarray]:
    """Return the result's slice indices for each plane's normal axis."""
    slice_axis = plan.scan.find_slice_axis()
    axes = [slice_axis]
    if plan.shape[slice_axis] != plan.bands[slice_axis]:
        axes = np.argsort(-plan.scan.orientation[:, 0]).tolist()
    is_tissue = np.abs(sample) >= estimate_tissue_intensity(sample) / 2
    indices = {}
    for axis in axes:
        size = plan.shape[axis]
        max_count = min(MAX_SLICE_COUNT, _MAX_PIXEL_COUNT * size // math.prod(plan.shape))
        count = max(max_count // len(axes), 1)
        candidates = _sample_axis(plan, axis, size, size)
        if size > count:
            areas = is_tissue.sum(tuple({0, 1, 2} - {axis}))
            areas = areas[get_nearest_indices(len(areas), size)]
            candidates = candidates[areas >= _MIN_TISSUE_FRACTION * areas.max()]
        indices[axis] = candidates[sample_evenly(len(candidates), count)]
    return indices


def _make_input_matrices(plan: Plan) -> dict[int, np.ndarray]:
    """Return the (new, old) matrix that puts each resized axis of the input on the result's grid.

    A result that is itself an interpolation is compared with the input's own voxels.
    """
    matrices, scan = {}, plan.scan
    for axis, (old, new) in enumerate(zip(scan.shape, plan.shape, strict=True)):
        identity = np.eye(old, dtype=np.float32)
        if old == new:
            continue
        if not plan.passes:
            matrices[axis] = identity[get_nearest_indices(old, new, scan.orientation[axis, 1])]
        elif new < old or axis in scan.find_fourier_axes():
            matrices[axis] = forward_model.resize_kspace(identity, (new, old)).real
        else:  # Zero-filling rings across thick slices, which would flatter the result.
            matrices[axis] = forward_model.interpolate_spline(identity, (new, old), order=3)
    return matrices


def _resample_slices(
    source: Voxels, matrices: dict[int, np.ndarray], axis: int, indices: np.ndarray
) -> Voxels:
    """Return the slices at `indices` along `axis` of the resized `source`, and compute no other."""
    if axis in matrices:
        return forward_model.transform_axes(source, matrices | {axis: matrices[axis][indices]})
    return forward_model.transform_axes(source[(slice(None),) * axis + (indices,)], matrices)


def _make_plane_view(
    plan: Plan, axis: int, slices: list[SliceView], spectra: tuple[bytes, ...]
) -> PlaneView:
    marks, shown = get_edge_marks(plan.scan, axis), get_picture_axes(plan.scan, axis)[::-1]
    world_axis, direction = plan.scan.orientation[axis]
    return PlaneView(
        name=PLANE_NAMES[world_axis] if marks else f"Axis {axis}",
        normal_axis=axis,
        first_side=SIDE_NAMES[world_axis][int(direction > 0)] if marks else None,
        marks=marks,
        slices=slices,
        spectra=spectra,
        size_mm=tuple(plan.shape[a] * plan.voxel_size[a] for a in shown),
        pixel_size_mm=tuple(plan.voxel_size[a] for a in shown),
        band_fraction=tuple(min(plan.bands[a] / plan.shape[a], 1) for a in shown),
    )


def _render_spectrum(image: np.ndarray) -> bytes:
    # A head that reaches the picture's edge would streak the spectrum without a taper.
    tapered = image * np.outer(*map(np.hanning, image.shape))
    brightness = np.interp(compute_spectrum_db(tapered), _SPECTRUM_RANGE_DB, (0, 1))
    picture = Image.fromarray(brightness.astype(np.float32))
    picture.thumbnail((_MAX_SPECTRUM_SIDE, _MAX_SPECTRUM_SIDE), Image.Resampling.BOX)
    return _encode_jpeg(np.asarray(picture), _MAX_SPECTRUM_SIDE**2 // 3)


def _encode_jpeg(brightness: np.ndarray, max_bytes: int) -> bytes:
    """Encode `brightness`, from 0 to 1, at the highest quality that fits in `max_bytes`."""
    picture = Image.fromarray((255 * brightness.clip(0, 1) + 0.5).astype(np.uint8, order="C"))

    @cache
    def encode_at(quality: int) -> bytes:
        stream = BytesIO()
        picture.save(stream, "jpeg", quality=quality)
        return stream.getvalue()

    index = bisect_right(_JPEG_QUALITIES, max_bytes, lo=1, key=lambda q: len(encode_at(q)))
    return encode_at(_JPEG_QUALITIES[index - 1])
