"""Fusing each group of stacks in a study."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mrisr_tf import io
from mrisr_tf.acquisition.image_type import validate_intensity_image
from mrisr_tf.errors import InputError
from mrisr_tf.inference.passes import Progress
from mrisr_tf.jobs.fusion import append_description, run_fusion
from mrisr_tf.jobs.study import bids, derivative
from mrisr_tf.jobs.study.entries import Entry, Outcome, run_step
from mrisr_tf.jobs.study.results import compute_identity
from mrisr_tf.jobs.study.running import StudyRun
from mrisr_tf.jobs.study.stack_groups import Candidate, find_exclusion_reason, group_candidates


class FusionRun(StudyRun):
    """Fuses the stacks of each session that share a contrast. Each group has one outcome."""

    status, template = "fused", "fusion_study.html"

    def _process_entries(self, progress: Progress) -> Iterator[Outcome]:
        if not (self.selected or self.skipped):
            raise InputError(
                f"{self.study.root} holds no scans; give a study, or two or more stacks."
            )
        self._group_outputs: set[Path] = set()
        sessions = defaultdict(list)
        for entry in self.selected:
            sessions[entry.output.parent].append(entry)
        yield from self.skipped
        for entries in sessions.values():
            yield from self._fuse_session(entries)
            progress(1 / len(sessions))

    def _write_summaries(self, outcomes: list[Outcome]) -> None:
        # A reason names the stacks, whose descriptions can bear a patient's name.
        groups = [replace(o, reason="") for o in outcomes if o.entry.output in self._group_outputs]
        if self.report and groups:
            self.report.write_index(groups, is_partial=self.study.is_partial)

    def _fuse_session(self, entries: Sequence[Entry]) -> Iterator[Outcome]:
        loaded = [run_step(_load_candidate, entry) for entry in entries]
        yield from (item for item in loaded if isinstance(item, Outcome))
        for group, skip_reason in group_candidates([c for c in loaded if isinstance(c, Candidate)]):
            label = " + ".join(candidate.entry.label for candidate in group)
            if skip_reason:
                yield Outcome(replace(group[0].entry, label=label), "skipped", skip_reason)
            else:
                entry = self._merge_entries([candidate.entry for candidate in group])
                yield run_step(self._fuse_group, replace(entry, label=label), group)

    def _fuse_group(self, entry: Entry, group: Sequence[Candidate]) -> Outcome:
        identity = compute_identity(entry, self.upscaler, self.upscaler.open_model())
        if outcome := self._find_finished(entry, identity):
            return outcome
        self.results.check_replaceable(entry)
        scans = [candidate.scan for candidate in group]
        result = run_fusion(scans, [candidate.entry.label for candidate in group], self.upscaler)
        result.record.update(identity | dict(entry.fields))
        if self.study.is_bids:
            result.record["SkullStripped"] = all(map(derivative.is_skull_stripped, scans))
        return self._save_result(entry, result, stacks=result.record["Stacks"])

    def _merge_entries(self, entries: Sequence[Entry]) -> Entry:
        first, stem = entries[0], io.get_scan_stem(entries[0].output)
        output = first.output.with_name(first.output.name.replace(stem, f"{stem}-fused", 1))
        fields = {}
        if self.study.is_bids:
            names = [io.parse_bids_name(io.get_scan_stem(entry.files[0])) for entry in entries]
            entities, suffix = names[0]
            shared = {k: v for k, v in entities.items() if all(e.get(k) == v for e, _ in names)}
            output = output.with_name(bids.make_output_name(shared, suffix, "fused"))
            if output in self._group_outputs:  # The first stack's entities then tell them apart.
                output = output.with_name(bids.make_output_name(entities, suffix, "fused"))
            fields = {"Sources": [source for e in entries for source in e.fields["Sources"]]}
        self._group_outputs.add(output)
        files = tuple(path for entry in entries for path in entry.files)
        return replace(first, output=output, files=files, fields=fields)


def _load_candidate(entry: Entry) -> Candidate | Outcome:
    scan = entry.load()
    if reason := find_exclusion_reason(scan):
        return Outcome(entry, "skipped", reason)
    scan = append_description(scan.load_voxels(), entry.files[0])
    validate_intensity_image(scan, entry.label)
    return Candidate(entry, scan)
