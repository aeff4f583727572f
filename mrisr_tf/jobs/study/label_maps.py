"""Carrying a study's masks and segmentations to the new grids of their scans."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import permutations
from pathlib import Path

import numpy as np

from mrisr_tf import io
from mrisr_tf.acquisition.image_type import classify_image
from mrisr_tf.acquisition.labels import resize_labels
from mrisr_tf.jobs.settings import Record, make_base_record
from mrisr_tf.jobs.study.entries import Entry, Outcome, run_step
from mrisr_tf.jobs.study.results import ResultDirectory, compute_fingerprint
from mrisr_tf.jobs.study.selection import IMAGE_TYPE_REASONS
from mrisr_tf.scan import ScanBase

# Programs that draw masks round the affine, or store it as a quaternion in float32.
_AFFINE_TOLERANCE_MM = 0.01


def describe_grids(scan: ScanBase, output_shape: Sequence[int]) -> Record:
    """Return the sidecar fields by which a label map finds this `scan`, even in a later run."""
    return {
        "InputShape": list(scan.shape),
        "InputAffine": scan.affine[:3].round(4).tolist(),
        "OutputShape": list(output_shape),
    }


def carry_label_maps(outcomes: Iterable[Outcome], results: ResultDirectory) -> Iterator[Outcome]:
    """Yield `outcomes`. Skipped label maps come last, each carried if a scan had its grid."""
    images, label_maps = [], []
    for outcome in outcomes:
        has_label_values = outcome.reason == IMAGE_TYPE_REASONS["labels"]
        if has_label_values or (outcome.entry.is_named_as_labels and outcome.entry.skip_reason):
            label_maps.append(outcome)
        else:
            images.append(outcome)
            yield outcome
    finder = _GridFinder(images)
    yield from (run_step(_carry_label_map, o.entry, finder, results) or o for o in label_maps)


class _GridFinder:
    """The results below each input directory, so that a search need not compare them all."""

    def __init__(self, images: Sequence[Outcome]) -> None:
        groups = defaultdict(list)
        for image in (image for image in images if "InputShape" in image.record):
            for directory in image.entry.files[0].parents:
                groups[directory, tuple(image.record["InputShape"])].append(image)
        self._groups = {
            key: (group, np.array([image.record["InputAffine"] for image in group]))
            for key, group in groups.items()
        }

    def find_output_shape(self, path: Path, scan: ScanBase) -> list[int] | None:
        """Return the new shape, in `scan`'s axis order, of the nearest image with its grid."""
        for directory in path.parents:
            matches = dict(self._match_grids(directory, scan))
            if len(set(matches.values())) > 1:
                # Co-registered scans can get different grids, and then the names decide.
                return list(matches[max(matches, key=lambda other: _compare_names(other, path))])
            if matches:
                return list(matches.popitem()[1])
        return None

    def _match_grids(self, directory: Path, scan: ScanBase) -> Iterator[tuple[Path, tuple]]:
        """Each image with the voxels of `scan`, however its axes are stored, and its new shape."""
        for axes in permutations(range(3)):
            shape, steps = tuple(scan.shape[axis] for axis in axes), scan.affine[:3, axes]
            images, affines = self._groups.get((directory, shape), ([], np.empty((0, 3, 4))))
            is_reversed = (affines[..., :3] * steps).sum(1, keepdims=True) < 0
            origins = scan.affine[:3, 3] + (steps * is_reversed) @ np.subtract(shape, 1)
            errors = np.abs(affines - np.dstack([np.where(is_reversed, -steps, steps), origins]))
            for index in np.flatnonzero(errors.max((1, 2)) < _AFFINE_TOLERANCE_MM):
                image, new_shape = images[index], images[index].record["OutputShape"]
                yield image.entry.files[0], tuple(new_shape[axes.index(a)] for a in range(3))


def _compare_names(first: Path, second: Path) -> float:
    return SequenceMatcher(None, io.get_scan_stem(first), io.get_scan_stem(second)).ratio()


def _carry_label_map(entry: Entry, finder: _GridFinder, results: ResultDirectory) -> Outcome | None:
    scan = entry.load(labels=True)
    shape = finder.find_output_shape(entry.files[0], scan)
    if shape is None or classify_image(scan).image_type != "labels":
        return None
    identity = {"Fingerprint": compute_fingerprint(entry, shape)}
    if record := results.find_current(entry, identity):
        return Outcome(entry, "up to date", record=record)
    like = scan.replace_grid(np.broadcast_to(np.float32(0), shape))
    record = make_base_record("labels") | dict(entry.fields) | identity
    with results.claim(entry) as target:
        io.save(resize_labels(scan, like=like), target, provenance=record, checksum=True)
    return Outcome(entry, "upscaled", record=record)
