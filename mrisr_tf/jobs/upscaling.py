"""The one path of an upscaling job: describe the acquisition, plan, run and save.

An image, a file and a study differ only in where the scan comes from and where the result goes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from mrisr_tf import io
from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.acquisition.image_type import validate_intensity_image
from mrisr_tf.acquisition.labels import resize_labels
from mrisr_tf.acquisition.parameters import Acquisition
from mrisr_tf.errors import InputError
from mrisr_tf.inference.data_consistency import measure_data_consistency_error
from mrisr_tf.inference.passes import Progress, run_streamed
from mrisr_tf.inference.plan import Plan, plan_upscaling
from mrisr_tf.jobs.like import choose_voxel_size, get_like_grid, resample_to_grid
from mrisr_tf.jobs.outputs import Result
from mrisr_tf.jobs.settings import OpenModel, Record, Upscaler, make_base_record
from mrisr_tf.scan import Scan, ScanBase


def ignore_argument(value: object) -> None:
    """Do nothing: the default for a callback."""


@dataclass(kw_only=True)
class Job(Result):
    """The upscaling of one scan. `run` sets the last three attributes.

    Attributes:
        plan: The result of `plan_job`.
        model: The model to run.
        like: The image that `plan_job` was given, if any.
        fields: Further fields for the sidecar.
        restored: The scan on the plan's grid. Later volumes of a series are computed on reading.
        output: The scan to save: `restored`, resampled to the grid of any `like`.
        self_check: The result of `run_self_check`, if it was requested.
    """

    plan: Plan
    model: OpenModel
    like: ScanBase | None = None
    fields: Record = field(default_factory=dict)
    restored: ScanBase = field(init=False)
    output: ScanBase = field(init=False)
    self_check: Any = None

    def run(self, progress: Progress = ignore_argument, *, with_self_check: bool = False) -> Self:
        """Run the model and return this job. `progress` gets each further fraction that is done."""
        self.output = self.restored = run_streamed(self.plan, self.model.runtime, progress)
        if self.like is not None:
            grid = get_like_grid(self.plan.scan, self.like)
            is_map = self.plan.acquisition.image_type == "map"
            self.output = resample_to_grid(self.restored, grid, keeps_range=is_map)
        if with_self_check:
            from mrisr_tf.evaluation.self_check import run_self_check

            self.self_check = run_self_check(self.plan, self.model.runtime)
        return self

    @cached_property
    def record(self) -> Record:  # type: ignore[override]
        """The sidecar's fields. Only a caller that reads them pays for the mismatch."""
        mismatch = measure_data_consistency_error(self.plan, self.restored)
        record = make_base_record("upscale", band=self.plan.bands) | self.plan.record()
        if self.output is not self.restored:
            record["Resampled"] = True
        return record | self.model.identity | {"MismatchPercent": round(mismatch, 4)} | self.fields

    def write_report(self, path: Path, *, title: str) -> None:
        """Write the page that shows this result to `path`, under `title`."""
        from mrisr_tf.report.pages import write_scan_report  # Jinja is slow to import.

        values = {"output": self.output, "record": self.record, "check": self.self_check}
        write_scan_report(path, self.plan, self.restored, title=title, **values)


def plan_job(
    scan: ScanBase,
    upscaler: Upscaler,
    *,
    name: str,
    target: Path | None = None,
    like: ScanBase | None = None,
    find_protocol: Callable[[ScanBase], Acquisition | None] = ignore_argument,
) -> Plan:
    """Describe the acquisition of `scan`, and return the plan that upscales it.

    Args:
        scan: The input.
        upscaler: The settings.
        name: What error messages call the input.
        target: The file that the result must fit, if it is to be saved.
        like: The image whose grid the result takes, if any.
        find_protocol: Returns the description that `scan` shares with other scans, if any.

    Raises:
        NotIntensityImageError: If the scan is phase or labels.
    """
    validate_intensity_image(scan, name, image_type=upscaler.image_type)
    if target is not None:
        io.check_writable(scan, target)
    voxel_size = upscaler.voxel_size
    if like is not None:
        if upscaler.factor is not None or voxel_size is not None:
            raise InputError("--like sets the grid, so omit the factor and the voxel size.")
        voxel_size = choose_voxel_size(scan, get_like_grid(scan, like))
    return plan_upscaling(
        scan,
        estimate_acquisition(scan, upscaler, protocol=find_protocol(scan)),
        factor=upscaler.factor,
        voxel_size=voxel_size,
        denoise=upscaler.denoise,
        square_pixels=target is not None and io.is_dicom_output(target),
    )


def carry_labels(scan: Scan, upscaler: Upscaler, *, like: ScanBase | None) -> Scan:
    """Return the label map `scan` on the grid of `like`, or else on the grid of `upscaler`."""
    if upscaler.acquired_matrix is not None:
        raise InputError("A label map has no acquired matrix; give --like the upscaled image.")
    if upscaler.denoise:
        raise InputError("A label map has no noise; leave out --denoise.")
    if upscaler.image_type is not None:
        raise InputError(f"--labels contradicts --image-type {upscaler.image_type}; give only one.")
    if upscaler.slice_axis is not None:
        scan = scan.resolve_geometry(slice_axis=upscaler.slice_axis)
    return resize_labels(scan, factor=upscaler.factor, voxel_size=upscaler.voxel_size, like=like)
