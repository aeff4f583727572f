"""Validation on subjects that training never sees."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from mrisr_tf import io
from mrisr_tf.acquisition import forward_model
from mrisr_tf.data_pipeline.protocols import Protocol, make_plain_protocol, make_thick_protocol
from mrisr_tf.data_pipeline.scanner import simulate_acquisition
from mrisr_tf.data_pipeline.slice_store import extract_training_stacks, get_slab_indices
from mrisr_tf.evaluation.metrics import compute_kspace_psnr, compute_psnr
from mrisr_tf.layers.levels import compute_normalization_scale
from mrisr_tf.losses import RootMeanSquare
from mrisr_tf.models import load_model
from mrisr_tf.runtimes.base import Settings, Signature
from mrisr_tf.runtimes.keras import KerasRuntime
from mrisr_tf.scan import Voxels

FACTORS = (2.0, 3.0, 4.0)
_THICK_FACTOR = 4.0
_SLICES_PER_SCAN = 4
_MAX_SCAN_COUNT = 12


def split_subjects(
    scans: Sequence[Path], *, fraction: float, seed: int
) -> tuple[list[Path], list[Path]]:
    """Return (training, validation) scans, with `fraction` of the subjects in the second alone.

    The subject is the BIDS `sub-` label. Without one, scans that share a directory and the start of
    their name are one subject, if such groups outnumber the scans in any. Else each file is one.
    A lone scan has to serve as both.
    """
    labels = [re.findall(r"(?:^|[/_])(sub-[A-Za-z0-9]+)", scan.as_posix()) for scan in scans]
    guesses = [str(scan.parent / scan.name[: scan.name.find("_") + 1]) for scan in scans]
    sizes = Counter(guesses)
    if max(sizes.values()) > len(sizes):  # Directories of one contrast, or names such as scan_17.
        guesses = list(map(str, scans))
    subjects = [found[-1] if found else guess for found, guess in zip(labels, guesses, strict=True)]
    if len(set(subjects)) == 1:
        subjects = list(map(str, scans))
    names = list(dict.fromkeys(subjects))
    if len(names) == 1:
        return list(scans), list(scans)
    count = min(max(round(fraction * len(names)), 1), len(names) - 1)
    held_out = {names[i] for i in np.random.default_rng(seed).permutation(len(names))[:count]}
    training = [scan for scan, name in zip(scans, subjects, strict=True) if name not in held_out]
    return training, [scan for scan in scans if scan not in set(training)]


class _Case(NamedTuple):
    """A few slices of one scan under one protocol, and their `weight` in the mean.

    `slabs` is (slice, plane, row, column): each stored slice, amid its context planes if any.
    """

    slabs: Voxels
    settings: Settings
    zero_filled: Voxels
    target: Voxels
    weight: float


class ValidationGain(keras.callbacks.Callback):
    """Log `val_gain_db`, the mean gain of `whole_model` over zero-filling on `scans`.

    It also logs `val_low_band_psnr_db`, `val_high_band_psnr_db` and, unless `fit` has validation
    data, `val_loss`: the RMS error of a restored slice, with tissue near 1. List it before the
    callbacks that read these.

    Args:
        whole_model: What is scored. If `fit` trains a copy of its network, it takes those weights.
        scans: High-resolution scans, in any form that `make_dataset` takes.
        factors: The in-plane truncations to restore.
        thick_share: The weight in the mean of slices that are four pixels thick.

    Example:
        >>> network.fit(..., callbacks=[ValidationGain(model, "held-out/")])
    """

    def __init__(
        self,
        whole_model: keras.Model,
        scans: Any,
        *,
        factors: Sequence[float] = FACTORS,
        thick_share: float = 0.0,
    ) -> None:
        super().__init__()
        self.whole_model = load_model(whole_model)
        self._runtime = KerasRuntime(self.whole_model)
        self._cases: list[_Case] = []
        sources = io.list_sources(scans)
        for index, source in enumerate(sources):
            # Every scan is read, so that an invalid one is named.
            stack = next(extract_training_stacks(source.load(), name=source.name))
            if index % -(-len(sources) // _MAX_SCAN_COUNT):
                continue
            centers = np.linspace(0, len(stack), _SLICES_PER_SCAN + 2).astype(np.int32)[1:-1]
            if self._runtime.spec.uses_neighbors and not source.has_independent_slices:
                slabs = stack[np.array([get_slab_indices(x, len(stack)) for x in centers])]
            else:
                slabs = stack[centers, np.newaxis]
            for factor in factors:
                protocol = make_plain_protocol(stack.shape[1:], float(factor))
                self._cases.append(_make_case(slabs, protocol, (1 - thick_share) / len(factors)))
            if thick_share:
                protocol = make_thick_protocol(stack.shape[1:], _THICK_FACTOR)
                self._cases.append(_make_case(slabs, protocol, thick_share))

    def measure(self, trained: keras.Model | None = None) -> dict[str, float]:
        """Return the scores of `whole_model`, after it takes the weights of a `trained` network."""
        if trained is not None and trained.weights[0] is not self.whole_model.weights[0]:
            self.whole_model.get_layer("network").set_weights(trained.get_weights())
        scores = []
        for case in self._cases:
            result, target = self._restore_slices(case), case.target
            gain_db = compute_psnr(result, target) - compute_psnr(case.zero_filled, target)
            bands = compute_kspace_psnr(result, target, lines=(None, *case.slabs.shape[2:]))
            scale = compute_normalization_scale(target)
            loss = float(RootMeanSquare()(target / scale, result / scale))
            scores.append((gain_db, bands.low, bands.high, loss))
        names = ("val_gain_db", "val_low_band_psnr_db", "val_high_band_psnr_db", "val_loss")
        means = np.average(scores, 0, [case.weight for case in self._cases])
        return dict(zip(names, means.tolist(), strict=True))

    def make_example(self) -> tuple[Voxels, Voxels, Voxels]:
        """Return one validation slice: zero-filled, restored with the present weights, and true."""
        case, index = self._cases[0], _SLICES_PER_SCAN // 2
        (restored,) = self._restore_slices(case._replace(slabs=case.slabs[[index]]))
        return case.zero_filled[index], restored, case.target[index]

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        with np.errstate(all="ignore"):  # A diverged network gives NaN, which is its score.
            logs.update(self.measure(self.model) | logs)

    def _restore_slices(self, case: _Case) -> Voxels:
        signature: Signature = "full" if case.slabs.shape[1] == 1 else "stack"
        run = self._runtime.run_slices
        return np.concatenate([next(run(signature, slab, case.settings)) for slab in case.slabs])


def _make_case(slabs: Voxels, protocol: Protocol, weight: float) -> _Case:
    inputs = simulate_acquisition(np.concatenate(slabs), protocol)
    stored = np.stack(np.split(inputs.pop("slices").numpy(), len(slabs)))
    settings = {name: np.asarray(values[0]) for name, values in inputs.items()}
    center = slabs.shape[1] // 2
    zero_filled = forward_model.resize_kspace(stored[:, center], slabs[:, center].shape)
    return _Case(stored, settings, zero_filled.real.clip(0), slabs[:, center], weight)
