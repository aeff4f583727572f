"""The files that describe an image: those beside it, and those it inherits in a BIDS dataset."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mrisr_tf.errors import InputError
from mrisr_tf.io.formats import get_asl_context_path, get_scan_stem, replace_extension
from mrisr_tf.io.gradients import AnyScan, attach_gradients, read_volume_types
from mrisr_tf.io.read_errors import check_exists
from mrisr_tf.io.sidecar import attach_fields, read_sidecar

# The files of one directory by subject and ending, such as (None, "T1w.json").
_Listing = dict[tuple[str | None, str], list[str]]


@dataclass(frozen=True, kw_only=True)
class Companions:
    """The companion files of one image. A dangling link is listed, and fails when it is read.

    Attributes:
        sidecars: JSON sidecars, the most specific last.
        b_values: The b-values' file.
        b_vectors: The b-vectors' file.
        asl_context: An ASL series' aslcontext.tsv.
        directory_gradients: `bvals` and `bvecs`, which apply to a series whose length they fit.
    """

    sidecars: tuple[Path, ...] = ()
    b_values: Path | None = None
    b_vectors: Path | None = None
    asl_context: Path | None = None
    directory_gradients: tuple[Path, ...] = ()

    @property
    def paths(self) -> tuple[Path, ...]:
        """Every companion file."""
        tables = filter(None, (self.b_values, self.b_vectors, self.asl_context))
        return (*self.sidecars, *tables, *self.directory_gradients)

    def read_fields(self) -> dict[str, Any]:
        """Return the sidecars' merged fields, free text included."""
        return {k: v for path in self.sidecars for k, v in read_sidecar(path).items()}

    def attach_to(self, scan: AnyScan) -> AnyScan:
        """Return `scan` with what these files state about it."""
        if self.sidecars:
            scan = attach_fields(scan, self.read_fields(), self.sidecars[-1])
        if self.asl_context:
            types = read_volume_types(self.asl_context, scan.volume_count)
            scan = replace(scan, volume_types=types)
        if self.directory_gradients and scan.volume_count > 1:
            for path in self.directory_gradients:
                check_exists(path)
            with suppress(InputError):  # They describe another series in the directory.
                scan = attach_gradients(scan, *self.directory_gradients)
        return attach_gradients(scan, self.b_values, self.b_vectors)


class CompanionFinder:
    """Finds companions, listing each directory once. Use one finder for a whole study."""

    def __init__(self) -> None:
        self._listings: dict[Path, _Listing] = {}

    def find(self, path: Path) -> Companions:
        """Return the companions of the image at `path`, without reading any of them."""
        entities, suffix = parse_bids_name(get_scan_stem(path))
        directories = _list_dataset_directories(path) if "sub" in entities else []

        def find_files(ending: str, *own: Path) -> list[Path]:
            found = [f for d in directories for f in self._find_inherited(d, entities, ending)]
            inherited = [f for f in found if f != directories[-1] / own[-1].name]
            spellings = [p for file in own for p in (file.with_suffix(file.suffix.upper()), file)]
            return inherited + list(filter(os.path.lexists, dict.fromkeys(spellings)))

        def find_last(ending: str, *own: Path) -> Path | None:
            return next(reversed(find_files(ending, *own)), None)

        def find_table(name: str) -> Path | None:
            # HCP and FSL name the series data.nii.gz, and its gradients bvals and bvecs.
            fsl_names = [path.with_name(f"{name}s")] * (get_scan_stem(path) == "data")
            own = [replace_extension(path, f".{name}s"), replace_extension(path, f".{name}")]
            return find_last(f"{suffix}.{name}", *fsl_names, *own)

        b_values, b_vectors = find_table("bval"), find_table("bvec")
        shared = (path.with_name("bvals"), path.with_name("bvecs"))
        takes_shared = not (b_values or b_vectors) and all(map(os.path.lexists, shared))
        return Companions(
            sidecars=tuple(find_files(f"{suffix}.json", replace_extension(path, ".json"))),
            b_values=b_values,
            b_vectors=b_vectors,
            asl_context=find_last(f"{suffix}context.tsv", get_asl_context_path(path)),
            directory_gradients=shared if takes_shared else (),
        )

    def _find_inherited(self, directory: Path, entities: dict[str, str], ending: str) -> list[Path]:
        if directory not in self._listings:
            self._listings[directory] = _list_directory(directory)
        listing = self._listings[directory]
        names = listing[None, ending] + listing[entities["sub"], ending]
        applicable = (n for n in names if parse_bids_name(n)[0].items() <= entities.items())
        return [directory / name for name in sorted(applicable, key=lambda n: (n.count("_"), n))]


def parse_bids_name(stem: str) -> tuple[dict[str, str], str]:
    """Return the entities and the suffix of a name: "sub-01_T1w" gives ({"sub": "01"}, "T1w")."""
    *pairs, suffix = stem.split("_")
    return dict(pair.partition("-")[::2] for pair in pairs), suffix


def _list_dataset_directories(path: Path) -> list[Path]:
    """From the root of the BIDS dataset that holds `path` down to its directory; else none."""
    parents = Path(os.path.abspath(path)).parents  # noqa: PTH100 (A DataLad image is a link.)
    for depth, parent in enumerate(parents):
        if os.path.lexists(parent / "dataset_description.json"):
            return list(parents[depth::-1])
    return []


def _list_directory(directory: Path) -> _Listing:
    try:
        names = [path.name for path in directory.iterdir()]
    except OSError as error:
        raise InputError(
            f"{directory} cannot be searched for inherited sidecars ({error.strerror}); check its "
            "permissions."
        ) from error
    listing: _Listing = defaultdict(list)
    for name in names:
        entities, ending = parse_bids_name(name)
        listing[entities.get("sub"), ending].append(name)
    return listing
