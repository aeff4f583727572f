"""One description of the acquisition for all the echoes and repeats of a protocol.

Estimates scatter by a few percent from scan to scan, which would give each its own grid. The first
estimate is stored in the output directory, so that reruns and the tasks of a job array share it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mrisr_tf._utils.files import write_bytes_atomically
from mrisr_tf.acquisition.estimation import estimate_protocol
from mrisr_tf.acquisition.image_type import validate_intensity_image
from mrisr_tf.acquisition.parameters import Acquisition
from mrisr_tf.errors import InputError
from mrisr_tf.jobs.settings import Upscaler
from mrisr_tf.jobs.study.entries import Entry
from mrisr_tf.jobs.study.listing import Study
from mrisr_tf.jobs.study.results import hash_settings, hash_values
from mrisr_tf.scan import ScanBase

# An estimate reads at most this many other scans, so that a study's time stays linear.
_MAX_PEER_COUNT = 3


class ProtocolStore:
    """The protocols of the `entries` that a run takes.

    Args:
        study: The study.
        entries: The entries, in the order that they are run.
        upscaler: The settings.
        overwrite: Whether to estimate again what is stored. A partial run never does.
    """

    def __init__(
        self, study: Study, entries: Sequence[Entry], upscaler: Upscaler, overwrite: bool
    ) -> None:
        self._directory, self._upscaler = study.output_directory / ".mrisr" / "protocols", upscaler
        self._is_partial, self._reads_stored = study.is_partial, study.is_partial or not overwrite
        self._protocols: dict[str, Acquisition] = {}
        self._members: dict[str, list[Entry]] = defaultdict(list)
        self._indices: dict[Path, int] = {}
        self._finished: dict[str, Entry] = {}
        for entry in entries:
            self._indices[entry.output] = len(self._members[entry.protocol_name])
            self._members[entry.protocol_name].append(entry)
            if not overwrite and (study.output_directory / entry.output).exists():
                self._finished.setdefault(entry.protocol_name, entry)

    def find_protocol(self, entry: Entry, scan: ScanBase) -> Acquisition | None:
        """Return the protocol of `entry`, whose voxels are `scan`, unless no scan can share it."""
        if len(self._members[entry.protocol_name]) == 1 and not self._is_partial:
            return None
        key = hash_values(entry.protocol_name, _get_geometry(scan), hash_settings(self._upscaler))
        if key not in self._protocols:
            self._protocols[key] = self._read_or_estimate(self._directory / key[:32], entry, scan)
        return self._protocols[key]

    def _read_or_estimate(self, path: Path, entry: Entry, scan: ScanBase) -> Acquisition:
        import filelock
        import msgspec

        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            if self._reads_stored:
                with suppress(FileNotFoundError, msgspec.DecodeError):
                    return msgspec.json.decode(path.read_bytes(), type=Acquisition)
            protocol = estimate_protocol(self._iterate_samples(entry, scan), self._upscaler)
            write_bytes_atomically(
                path, msgspec.json.encode(protocol, enc_hook=lambda v: v.tolist())
            )
            return protocol

    def _iterate_samples(self, entry: Entry, scan: ScanBase) -> Iterator[ScanBase]:
        # A result with no stored protocol was the only one of its kind, so it sets the grid.
        finished = self._finished.get(entry.protocol_name)
        if finished and (earlier := next(_load_matching([finished], scan), None)):
            yield earlier
            return
        yield scan
        start = self._indices[entry.output] + 1
        peers = self._members[entry.protocol_name][start : start + _MAX_PEER_COUNT]
        yield from _load_matching(peers, scan)


def _load_matching(entries: Sequence[Entry], scan: ScanBase) -> Iterator[ScanBase]:
    for entry in entries:
        try:
            peer = entry.load()
            validate_intensity_image(peer, entry.label)  # A mask can have its scan's file name.
        except InputError:  # It fails, or is skipped, in its own turn.
            continue
        if _get_geometry(peer) == _get_geometry(scan):
            yield peer


def _get_geometry(scan: ScanBase) -> list:
    """The header values that are equal in every scan of a protocol."""
    grid = [scan.shape, scan.voxel_size.round(2).tolist(), scan.orientation[:, 0].tolist()]
    return [*grid, scan.encoding, scan.slice_axis, scan.slice_thickness, scan.acquired_lines]
