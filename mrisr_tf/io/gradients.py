"""The tables with one entry a volume: b-values, b-vectors and an ASL series' volume types.

Gradients refer to the stored axes, which a new grid keeps.
"""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from mrisr_tf.errors import InputError
from mrisr_tf.io.streams import read_text
from mrisr_tf.scan import ScanBase

AnyScan = TypeVar("AnyScan", bound=ScanBase)

_VOLUME_TYPE_COLUMN = "volume_type"
_VOLUME_TYPES = ("control", "label", "m0scan", "deltam", "cbf", "noRF", "n/a")


def attach_gradients(scan: AnyScan, values_path: Path | None, vectors_path: Path | None) -> AnyScan:
    """Return `scan` with the b-values and b-vectors in those files, where they are given."""
    if values_path:
        scan = replace(scan, b_values=_read_table(values_path, 1, scan.volume_count)[0])
    if vectors_path:
        scan = replace(scan, b_vectors=_read_table(vectors_path, 3, scan.volume_count))
    return scan


def read_volume_types(path: Path, volume_count: int) -> tuple[str, ...]:
    """Return the type of each of `volume_count` volumes from the aslcontext.tsv at `path`."""
    lines = filter(str.strip, read_text(path).splitlines())
    rows = [[cell.strip(' "') for cell in line.split("\t")] for line in lines]
    columns = {column[0]: column[1:] for column in zip(*rows, strict=False)}
    types = columns.get(_VOLUME_TYPE_COLUMN, ())
    if len(types) != volume_count or not set(types) <= set(_VOLUME_TYPES):
        raise InputError(
            f"{path} needs a column {_VOLUME_TYPE_COLUMN} with {volume_count} values out of "
            f"{', '.join(_VOLUME_TYPES)}; correct or remove it."
        )
    return types


def format_tables(scan: ScanBase) -> list[str | None]:
    """Return the text of the .bval, .bvec and aslcontext.tsv of `scan`, or None for each absent."""
    types = scan.volume_types and "\n".join([_VOLUME_TYPE_COLUMN, *scan.volume_types, ""])
    return [_format_table(scan.b_values), _format_table(scan.b_vectors), types or None]


def _format_table(table: np.ndarray | None) -> str | None:
    rows = () if table is None else np.atleast_2d(table)
    return "".join(" ".join(f"{value:.12g}" for value in row) + "\n" for row in rows) or None


def _read_table(path: Path, row_count: int, volume_count: int) -> np.ndarray:
    """FSL's layout has one column a volume; other tools write one row a volume."""
    lines = [line.partition("#")[0] for line in read_text(path).replace(", ", " ").splitlines()]
    # Among spaces, a bare comma may be a decimal mark, and is left to fail.
    separator = None if any(len(line.split()) > 1 for line in lines) else ","
    try:
        table = np.array([line.split(separator) for line in lines if line.strip()], float, ndmin=2)
    except ValueError as error:
        raise InputError(
            f"{path} is not a table of numbers with spaces between them; correct or remove it."
        ) from error
    if table.shape not in ((row_count, volume_count), (volume_count, row_count)):
        raise InputError(
            f"{path} holds {table.shape[0]} x {table.shape[1]} numbers, but the scan's volumes "
            f"need {row_count} x {volume_count}; correct or remove it."
        )
    return table if table.shape == (row_count, volume_count) else table.T
