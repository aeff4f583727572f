"""The figures of `paper.py`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

_NO_TICKS = {"xticks": [], "yticks": []}


def draw_kernels(kernels: Mapping[str, np.ndarray], *, factor: float, path: Path) -> None:
    figure = Figure(figsize=(9, 2.5), layout="constrained")
    *panels, plot = figure.subplots(1, len(kernels) + 1, width_ratios=[1] * len(kernels) + [1.6])
    for panel, (name, kernel) in zip(panels, kernels.items(), strict=True):
        limit = abs(kernel).max()
        panel.imshow(kernel, cmap="RdBu_r", vmin=-limit, vmax=limit)
        panel.set(title=name, xlabel=f"peak {limit:.3f}", **_NO_TICKS)
        plot.plot(np.fft.rfftfreq(256), abs(np.fft.rfft(kernel.sum(0), 256)), label=name)
    plot.axvspan(0, 0.5 / factor, color="0.9", label="measured")
    plot.set(title="Response", xlabel="cycles a pixel", xlim=(0, 0.5), ylim=0)
    plot.legend(fontsize="small", frameon=False)
    _save_figure(figure, path)


def draw_errors(images: Mapping[str, np.ndarray], truth: np.ndarray, path: Path) -> None:
    """Each image, over the middle of its error's k-space."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes = figure.subplots(2, len(images) + 1, subplot_kw=_NO_TICKS)
    middle = tuple(slice(side * 3 // 8, side * 5 // 8) for side in truth.shape)
    for (top, bottom), (name, image) in zip(
        axes.T, {**images, "truth": truth}.items(), strict=True
    ):
        top.imshow(
            np.rot90(image), cmap="gray", vmin=0, vmax=np.percentile(truth, 99.8), aspect="auto"
        )
        top.set_title(name)
        spectrum = np.fft.fftshift(np.fft.fft2(truth if image is truth else image - truth))
        decibels = 20 * np.log10(abs(spectrum[middle]) / truth.sum() + 1e-9)
        shown = bottom.imshow(np.rot90(decibels), cmap="magma", vmin=-70, vmax=-30, aspect="auto")
        bottom.set_xlabel("its own k-space" if image is truth else "error in k-space")
    figure.colorbar(shown, ax=axes[1], label="dB below the peak")
    _save_figure(figure, path)


def draw_seams(seams: Mapping[str, Mapping[str, np.ndarray]], path: Path) -> None:
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    axes = figure.subplots(len(seams), 3, squeeze=False, subplot_kw=_NO_TICKS)
    for row, (name, differences) in zip(axes, seams.items(), strict=True):
        row[0].set_ylabel(name)
        for panel, (joining, difference) in zip(row, differences.items(), strict=True):
            shown = panel.imshow(
                100 * np.rot90(difference), cmap="RdBu_r", vmin=-5, vmax=5, aspect="auto"
            )
            panel.set_title(joining)
    figure.colorbar(shown, ax=axes, label="difference from the whole slice, % of peak")
    _save_figure(figure, path)


def _save_figure(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(256).save(path, optimize=True)
