"""What a mean gain hides: small spots, invented structure, unexpected slice profiles and stripes.

python benchmarks/fidelity.py SCANS [--match TEXT] [--model NAME|PATH] [--slices N]

SCANS is a scan, a directory of them, or a .tsv with the columns `file`, `slice_axis` and
`acquisition`. Each scan gives a slab of its middle slices. Thick slices are simulated along an axis
within those slices, since only there does a stack hold a sharp truth.
"""

import argparse
import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from mrisr_tf import io
from mrisr_tf.acquisition import forward_model
from mrisr_tf.acquisition.band import crop_to_band
from mrisr_tf.evaluation.baselines import cubic, zero_fill
from mrisr_tf.evaluation.metrics import compute_psnr
from mrisr_tf.inference.passes import run_plan
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.runtimes import Runtime, open_runtime
from mrisr_tf.scan import Scan, Voxels, estimate_tissue_intensity

SPOT_MM = (2, 3, 4, 5, 6)
SPOT_CONTRAST = 0.5
SPOT_SPACING_MM = 14
# The axes of a slab: within its slices, the one to be made thick, and across its slices.
WITHIN, THICK, ACROSS = range(3)


@dataclass(frozen=True)
class Lines:
    """Keep the middle of k-space within the slices of a slab."""

    factor: float

    def acquire(self, slab: Scan) -> Scan:
        shape = [round(size / self.factor) for size in slab.shape[:ACROSS]]
        return slab.replace_grid(
            np.abs(forward_model.resize_kspace(slab.voxels, [*shape, slab.shape[ACROSS]]))
        )


@dataclass(frozen=True)
class Slices:
    """Slices about `spacing` mm apart. `width`, and the header's `stated`, are relative to it."""

    spacing: float
    width: float = 1.0
    stated: float = 1.0
    is_gaussian: bool = False

    def acquire(self, slab: Scan) -> Scan:
        size = slab.shape[THICK]
        count = round(size * slab.voxel_size[THICK] / self.spacing)
        step = size / count
        distance = np.abs(np.subtract.outer((np.arange(count) + 0.5) * step, np.arange(size) + 0.5))
        if self.is_gaussian:
            weights = 0.5 ** np.square(2 * distance / (self.width * step))
        else:
            weights = forward_model.compute_slice_profile(distance, self.width * step)
        weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
        stack = replace(slab, slice_axis=THICK).replace_grid(weights @ slab.voxels)
        return replace(stack, slice_thickness=self.stated * stack.voxel_size[THICK])


Acquisition = Lines | Slices
ACQUISITIONS: dict[str, Acquisition] = {
    "in plane x2": Lines(2),
    "in plane x4": Lines(4),
    "5 mm slices": Slices(5),
}
PROFILES = {
    "3 mm": Slices(3),
    "5 mm": Slices(5),
    "8 mm": Slices(8),
    "5 mm, 30% gap": Slices(5, width=0.7, stated=0.7),
    "5 mm, 30% gap not in the header": Slices(5, width=0.7),
    "5 mm, Gaussian": Slices(5, is_gaussian=True),
    "5 mm, 25% wider than stated": Slices(5, width=1.25),
}


def load_slabs(source: Path, match: str, slices: int) -> dict[str, Scan]:
    stated: dict[Path, dict] = {}
    if source.suffix == ".tsv":
        with source.open() as table:
            for row in csv.DictReader(table, delimiter="\t"):
                encoding = "3D" if row["acquisition"] == "3D" else "2D"
                known = {"slice_axis": int(row["slice_axis"]), "encoding": encoding}
                stated[source.parent / row["file"]] = known
    else:
        stated = {path: {} for path in io.find_scans([source])}
    return {
        path.name.split(".")[0]: extract_middle_slab(replace(io.load(path), **known), slices)
        for path, known in stated.items()
        if match in str(path)
    }


def extract_middle_slab(scan: Scan, slices: int) -> Scan:
    scan = crop_to_band(replace(scan, voxels=scan.volumes[0].clip(0)))
    across = scan.find_slice_axis()
    order = [axis for axis in np.argsort(scan.orientation[:, 0]) if axis != across] + [across]
    first = max(scan.shape[across] - slices, 0) // 2
    voxels = scan.voxels.transpose(order)[:, :, first : first + slices]
    return make_slab(voxels, scan.voxel_size[order])


def make_slab(voxels: np.ndarray, voxel_size: Sequence[float] = (1, 1, 1)) -> Scan:
    affine = np.diag([*voxel_size, 1.0])
    return Scan(voxels=voxels.astype(np.float32), affine=affine, slice_axis=ACROSS, encoding="2D")


def restore_scan(stored: Scan, shape: Sequence[int], runtime: Runtime) -> Voxels:
    return run_plan(plan_upscaling(stored, factor=np.divide(shape, stored.shape)), runtime).voxels


def place_spots(slab: Scan) -> list[tuple[int, tuple[slice, ...], np.ndarray]]:
    """Balls in tissue, well apart: each one's diameter, box, and fraction of each voxel."""
    voxels, millimetres = slab.voxels, slab.voxel_size
    radius = np.ceil(max(SPOT_MM) / 2 / millimetres).astype(int)
    is_tissue = ndimage.minimum_filter(voxels, 2 * radius + 1) > 0.3 * estimate_tissue_intensity(
        voxels
    )
    steps = np.ceil(SPOT_SPACING_MM / millimetres).astype(int)
    rng = np.random.default_rng(0)
    spots = []
    for corner in np.ndindex(*np.maximum(np.floor_divide(slab.shape, steps), 1)):
        # Jittered, so that spots meet the coarse grid at every offset.
        centre = (np.add(corner, 0.5) + rng.uniform(-0.15, 0.15, 3)) * np.minimum(steps, slab.shape)
        middle = centre.astype(int)
        if not is_tissue[tuple(middle)]:
            continue
        box = tuple(
            map(slice, (middle - radius).clip(0), np.minimum(middle + radius + 1, slab.shape))
        )
        offsets = [
            ((np.arange(4 * side.start, 4 * side.stop) + 0.5) / 4 - at) * size
            for side, at, size in zip(box, centre, millimetres, strict=True)
        ]
        diameter = SPOT_MM[len(spots) % len(SPOT_MM)]
        inside = sum(map(np.square, np.ix_(*offsets))) <= (diameter / 2) ** 2
        fraction = inside.reshape([n for side in inside.shape for n in (side // 4, 4)]).mean(
            (1, 3, 5)
        )
        spots.append((diameter, box, fraction))
    return spots


def measure_spot_contrasts(slab: Scan, acquisition: Acquisition, runtime: Runtime) -> list[tuple]:
    """Each spot's sign and diameter, and the fraction that zero-filling and the model recover.

    A result is compared with that of the same slab without spots, so that anatomy cancels.
    """

    def compute_results(voxels: Voxels) -> tuple[Voxels, Voxels]:
        stored = acquisition.acquire(replace(slab, voxels=voxels))
        return zero_fill(stored.voxels, slab.shape), restore_scan(stored, slab.shape, runtime)

    spots, plain, rows = place_spots(slab), compute_results(slab.voxels), []
    for sign in (1, -1):
        spotted = slab.voxels.copy()
        for _, box, fraction in spots:
            spotted[box] *= 1 + sign * SPOT_CONTRAST * fraction
        true = spotted - slab.voxels
        changes = np.subtract(compute_results(spotted), plain)
        for diameter, box, fraction in spots:
            found = [
                np.vdot(change[box], fraction) / np.vdot(true[box], fraction) for change in changes
            ]
            rows.append((sign, diameter, *found))
    return rows


def measure_stripes(
    result: Voxels, stack: Scan, truth: Voxels, interpolated: Voxels
) -> tuple[float, float]:
    """Ridges that repeat with the thick slices, and streaks between neighbouring side views.

    Ridges are the swing, at the slices' own period, of the mean step along the thick axis, over
    that mean. Streaks are the roughness of what was added to `interpolated`, along the worse of the
    other two axes, over that of what it lacks. Above 1, the result is rougher than the truth.
    """
    steps = np.abs(np.diff(result, axis=THICK)).mean((WITHIN, ACROSS)) * np.hanning(
        result.shape[THICK] - 1
    )
    turns = np.arange(len(steps)) * stack.shape[THICK] / result.shape[THICK]
    ridges = 2 * abs(steps @ np.exp(2j * np.pi * turns)) / steps.sum()
    streaks = max(
        np.diff(result - interpolated, 2, axis).std() / np.diff(truth - interpolated, 2, axis).std()
        for axis in (WITHIN, ACROSS)
    )
    return float(ridges), float(streaks)


def make_phantoms(slices: int) -> tuple[dict[str, Voxels], dict[str, Voxels]]:
    """Smooth objects with a peak of about 1, and the coarse images of pure noise."""
    x, y, _ = np.meshgrid(*[np.linspace(-1, 1, 160)] * 2, range(slices), indexing="ij")
    smooth = {
        "Gaussian blob": np.exp(-(x**2 + y**2) / 0.12),
        "Slow waves": 0.7 + 0.3 * np.cos(3 * np.pi * x) * np.cos(2 * np.pi * y),
        "Disc with a soft edge": 1 / (1 + np.exp((np.hypot(x, y) - 0.6) / 0.05)),
    }
    real, imaginary = np.random.default_rng(0).normal(size=(2, *x.shape))
    noise = {"Air": np.hypot(real, imaginary), "Flat tissue": np.hypot(10 + real, imaginary)}
    return smooth, noise


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")
    print(flush=True)


def report_spots(slabs: Iterable[Scan], runtime: Runtime) -> None:
    rows = []
    for name, acquisition in ACQUISITIONS.items():
        found = np.array(
            [r for slab in slabs for r in measure_spot_contrasts(slab, acquisition, runtime)]
        )
        for sign, kind in ((1, "bright"), (-1, "dark")):
            means = np.array(
                [found[(found[:, :2] == (sign, size)).all(1), 2:].mean(0) for size in SPOT_MM]
            )
            is_closer = np.abs(means[:, 1] - 1) <= np.abs(means[:, 0] - 1)
            cells = [f"{filled:.1%} / {model:.1%}" for filled, model in means]
            rows.append([name, kind, *cells, "yes" if is_closer.all() else "NO"])
    header = ["Acquisition", "Spot", *(f"{size} mm" for size in SPOT_MM), "As close at every size"]
    print_table("Contrast of spots recovered: zero-filling / model", header, rows)


def report_phantoms(slices: int, runtime: Runtime) -> None:
    smooth, noise = make_phantoms(slices)
    errors, structure = [], []
    for name, voxels in smooth.items():
        errors.append([name])
        for acquisition in ACQUISITIONS.values():
            stored = acquisition.acquire(make_slab(voxels))
            results = (
                zero_fill(stored.voxels, voxels.shape),
                restore_scan(stored, voxels.shape, runtime),
            )
            errors[-1].append(" / ".join(f"{abs(one - voxels).max():.1%}" for one in results))
    for name, voxels in noise.items():
        structure.append([name])
        for acquisition in ACQUISITIONS.values():
            stored = acquisition.acquire(make_slab(voxels))
            stored = replace(
                stored, voxels=make_slab(voxels).voxels[tuple(map(slice, stored.shape))]
            )
            filled = zero_fill(stored.voxels, voxels.shape)
            result = restore_scan(stored, voxels.shape, runtime)
            peaks = [np.quantile(abs(one - one.mean()), 0.9999) for one in (result, filled)]
            structure[-1].append(f"{result.std() / filled.std():.2f}, {np.divide(*peaks):.2f}")
    header = ["Phantom", *ACQUISITIONS]
    print_table("Smooth phantoms: largest error of zero-filling / model", header, errors)
    print_table("Pure noise: spread, and highest peaks, over zero-filling's", header, structure)


def report_profiles(slabs: dict[str, Scan], runtime: Runtime) -> None:
    gains, striping = [], []
    for name, acquisition in PROFILES.items():
        scores, measures = [], []
        for slab in slabs.values():
            stack, truth = acquisition.acquire(slab), slab.voxels
            result, spline = (
                restore_scan(stack, slab.shape, runtime),
                cubic(stack.voxels, slab.shape),
            )
            scores.append(compute_psnr(result, truth) - compute_psnr(spline, truth))
            ridges = (measure_stripes(image, stack, truth, spline)[0] for image in (truth, spline))
            measures.append([*ridges, *measure_stripes(result, stack, truth, spline)])
        gains.append([name, *(f"{score:+.2f}" for score in (*scores, np.mean(scores)))])
        *ridges, streaks = np.mean(measures, 0)
        striping.append([name, *(f"{value:.1%}" for value in ridges), f"{streaks:.2f}"])
    print_table("Thick slices: dB over cubic interpolation", ["Slices", *slabs, "Mean"], gains)
    header = ["Slices", "Ridges: truth", "Ridges: cubic", "Ridges: model", "Streaks"]
    print_table("Stripes in side views", header, striping)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scans", type=Path)
    parser.add_argument("--match", default="", help="take the scans whose path has this text")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--slices", type=int, default=24, help="of each scan; 8 for a slow model")
    options = parser.parse_args()
    if options.slices < 3:
        parser.error("--slices must be at least 3")
    slabs = load_slabs(options.scans, options.match, options.slices)
    if not slabs:
        parser.error(f"no scan in {options.scans} matches {options.match!r}")
    runtime = open_runtime(options.model)
    report_spots(slabs.values(), runtime)
    report_phantoms(options.slices, runtime)
    report_profiles(slabs, runtime)


if __name__ == "__main__":
    main()
