"""A study's report: a page for each scan, and an index of them all."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mrisr_tf._utils.files import check_directory, check_output, list_files, write_bytes_atomically
from mrisr_tf.errors import InputError
from mrisr_tf.jobs.outputs import check_report_name
from mrisr_tf.jobs.study.entries import Entry, Outcome, read_optional_json
from mrisr_tf.report.pages import write_page

_PAGE_STATUSES = ("upscaled", "fused")
_STATUS_ORDER = ("failed", *_PAGE_STATUSES, "carried", "skipped")
_OWN_TITLE = b"mrisr report</title>"


class StudyReport:
    """The report at `index` of the results in `output_directory`, rendered with `template`.

    Each scan's row lies in a file beside its page, so the index lists other tasks' scans too.

    Raises:
        InputError: If the report cannot be written, or would replace another program's file.
    """

    def __init__(self, index: Path, output_directory: Path, template: str) -> None:
        self._index, self._output_directory, self._template = index, output_directory, template
        self._pages = index.with_name(f"{index.stem}_files")
        check_report_name(index)
        if index.parent.exists() or index.parent != output_directory:
            check_output(index, overwrite=True)
        if self._pages.exists():
            check_directory(self._pages)
        _check_own_page(index)

    def has_page(self, entry: Entry, record: Mapping[str, Any]) -> bool:
        """Return whether `entry` has a page for the result whose sidecar is `record`."""
        row = read_optional_json(self._get_path(entry, ".json"))
        is_current = row.get("fingerprint") == record["Fingerprint"]
        return is_current and self._get_path(entry, ".html").exists()

    def make_page_path(self, entry: Entry) -> Path:
        """Return the path for `entry`'s page, and create its directory."""
        page = self._get_path(entry, ".html")
        _check_own_page(page)
        page.parent.mkdir(parents=True, exist_ok=True)
        return page

    def write_row(self, entry: Entry, **row: Any) -> None:
        """Store the values that the index's template shows in the `row` of `entry`."""
        path, name = self._get_path(entry, ".json"), entry.output.as_posix()
        if path.exists() and path.stat().st_size and read_optional_json(path).get("name") != name:
            raise InputError(
                f"{path} was not written by mrisr; choose another name for the report."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        row = {"name": name, "template": self._template, **row}
        write_bytes_atomically(path, json.dumps(row).encode())

    def write_index(self, outcomes: Sequence[Outcome], *, is_partial: bool) -> None:
        """Write the index of `outcomes` and, if the run `is_partial`, of other tasks' rows."""
        for outcome in outcomes:
            self._add_outcome(outcome)
        names = None if is_partial else {outcome.entry.output.as_posix() for outcome in outcomes}
        written = None
        # Repeated until no task has added a row meanwhile, so that no lock is needed.
        while (rows := self._read_rows(names)) != written:
            counts = Counter(row["status"] for row in rows)
            values = {"rows": rows, "counts": counts, "pages": self._pages.name}
            write_page(self._index, self._template, title="Study report", **values)
            written = rows

    def _add_outcome(self, outcome: Outcome) -> None:
        """A scan that another run took keeps its row, though this run skipped it."""
        entry = outcome.entry
        if outcome.record.get("Operation") == "labels":
            self.write_row(entry, status="carried", reason="a label map, on its scan's new grid")
        elif outcome.status == "failed" or not self._has_files(entry.output.as_posix()):
            self.write_row(entry, status=outcome.status, reason=_redact_reason(outcome))

    def _has_files(self, name: str) -> bool:
        return (self._pages / f"{name}.html").exists() and (self._output_directory / name).exists()

    def _read_rows(self, names: set[str] | None) -> list[dict[str, Any]]:
        paths = (path for path in list_files(self._pages) if path.suffix == ".json")
        rows = [
            row
            for row in map(read_optional_json, paths)
            if row.get("status") in _STATUS_ORDER and (names is None or row.get("name") in names)
            if row.get("template") == self._template
            if row["status"] not in _PAGE_STATUSES or self._has_files(row["name"])
        ]
        return sorted(rows, key=lambda row: _STATUS_ORDER.index(row["status"]))

    def _get_path(self, entry: Entry, suffix: str) -> Path:
        return self._pages / f"{entry.output}{suffix}"


def _check_own_page(path: Path) -> None:
    content = path.read_bytes() if path.exists() else b""
    if content and _OWN_TITLE not in content:
        raise InputError(
            f"{path} already exists and is not a report of mrisr, so it is never replaced; choose "
            "another name for the report."
        )


def _redact_reason(outcome: Outcome) -> str:
    """The input's paths and its series description can bear a patient's name."""
    entry = outcome.entry
    texts = {str(path) for file in entry.files for path in (file, file.parent)}
    texts |= {entry.label} - {entry.output.as_posix()}
    pattern = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.sub(pattern, "(input)", outcome.reason)
