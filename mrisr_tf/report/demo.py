"""A picture of the method at work, on the real head slice that matplotlib ships."""

import gzip
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from mrisr_tf._utils.files import write_atomically
from mrisr_tf.acquisition.band import crop_to_band
from mrisr_tf.evaluation.baselines import ZERO_FILLING
from mrisr_tf.evaluation.metrics import compute_psnr
from mrisr_tf.evaluation.scoring import degrade_and_restore
from mrisr_tf.presets.model_directory import DEFAULT_PRESET
from mrisr_tf.report.views import compute_spectrum_db
from mrisr_tf.runtimes import open_runtime
from mrisr_tf.scan import Scan, Voxels

FACTOR = 3
# Left, top, width and height, in fields of view.
_ZOOM_BOX = (0.3, 0.1, 0.3, 0.3)
_BOX_COLOUR = "#ffb000"


def load_head_slice() -> Scan:
    """Return matplotlib's sagittal head slice as (row, column, 1), cropped to its band."""
    compressed = Path(matplotlib.get_data_path(), "sample_data", "s1045.ima.gz").read_bytes()
    pixels = np.frombuffer(gzip.decompress(compressed), ">u2").reshape(256, 256, 1)
    return crop_to_band(Scan(voxels=pixels.astype(np.float32), affine=np.eye(4)))


def run_demo(picture: Path) -> tuple[float, float]:
    """Save a PNG to `picture`, and return the PSNR in dB of zero-filling and the default model."""
    target = load_head_slice()
    degraded, results = degrade_and_restore(target, FACTOR, {"model": open_runtime(DEFAULT_PRESET)})
    images = dict(results)
    before, after = (compute_psnr(images[name], target.voxels) for name in (ZERO_FILLING, "model"))
    panels = {
        f"Input, {degraded.shape[0]} x {degraded.shape[1]}": degraded.voxels,
        f"Zero-filled, {before:.2f} dB": images[ZERO_FILLING],
        f"Restored, {after:.2f} dB": images["model"],
        f"Truth, {target.shape[0]} x {target.shape[1]}": target.voxels,
    }
    figure = _draw_panels({title: volume[:, :, 0] for title, volume in panels.items()})
    with write_atomically(picture) as temporary:
        figure.savefig(temporary, format="png", dpi=100)
    return before, after


def _draw_panels(panels: dict[str, Voxels]) -> Figure:
    """Draw a column for each of `panels`, from the input (first) to the ground truth (last)."""
    measured, *_, target = panels.values()
    figure = Figure(figsize=(11, 8.4), layout="constrained", facecolor="white")
    axes = figure.subplots(3, len(panels), subplot_kw={"xticks": [], "yticks": []})
    grey = {"cmap": "gray", "vmin": 0, "vmax": target.max(), "interpolation": "nearest"}
    peak_db = compute_spectrum_db(target).max()
    left, top, width, height = _ZOOM_BOX
    for (whole, zoom, spectrum), (title, image) in zip(axes.T, panels.items(), strict=True):
        whole.set_title(title)
        whole.imshow(image, extent=(0, 1, 1, 0), **grey)
        whole.add_patch(Rectangle((left, top), width, height, fill=False, color=_BOX_COLOUR))
        zoom.imshow(image, extent=(0, 1, 1, 0), **grey)
        zoom.set(xlim=(left, left + width), ylim=(top + height, top))

        half_width, half_height = np.divide(image.shape, target.shape)[::-1] / 2
        levels = {"cmap": "gray", "vmin": peak_db - 75, "vmax": peak_db - 25}
        extent = (-half_width, half_width, half_height, -half_height)
        spectrum.imshow(compute_spectrum_db(image), extent=extent, **levels)
        band = np.divide(measured.shape, target.shape)[::-1]
        spectrum.add_patch(Rectangle(tuple(-band / 2), *band, fill=False, color=_BOX_COLOUR))
        spectrum.set(xlim=(-0.5, 0.5), ylim=(0.5, -0.5), facecolor="black")
    for row, label in zip(axes, ("Slice", "Zoom", "k-space (box: measured)"), strict=True):
        row[0].set_ylabel(label, fontsize="large")
    return figure
