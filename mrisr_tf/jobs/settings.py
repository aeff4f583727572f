"""The settings of an upscaling job. The command and the functions all take them from here."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import mrisr_tf
from mrisr_tf.acquisition.parameters import AcquisitionOptions
from mrisr_tf.errors import InputError
from mrisr_tf.grid import PerAxis
from mrisr_tf.presets.model_directory import DEFAULT_PRESET, ModelDirectory, find_model
from mrisr_tf.runtimes import Device, Runtime, hash_model_file, open_runtime

Record = dict[str, Any]

# Marks a setting that selects the model or where it runs. `OpenModel.identity` covers its effect.
_RUNTIME = {"is_runtime": True}


@dataclass(frozen=True)
class OpenModel:
    """A model that is ready to run.

    Attributes:
        runtime: What runs it.
        identity: Its sidecar fields. They never hold a path, which may name a person.
    """

    runtime: Runtime
    identity: Record


@dataclass(frozen=True, kw_only=True)
class Upscaler(AcquisitionOptions):
    """Settings for any number of scans, as the options of `mrisr upscale`.

    With neither `factor` nor `voxel_size`, Fourier-encoded axes get twice their acquired
    resolution.

    Attributes:
        factor: One number for each Fourier-encoded axis, or three for the stored axes in order.
        voxel_size: The output's voxel size in mm: one number or three.
        denoise: Whether acquired k-space may change, by no more than the estimated noise.
        acquired_matrix: The k-space lines acquired, in plane or along all three axes.
        slice_thickness: The FWHM of the slice profile, in mm.
        slice_axis: The stored axis across the slices: 0, 1 or 2.
        image_type: "magnitude", "signed" or "map". It overrides the header, name and values.
        stripe_correction: Whether to remove slice intensity stripes when restoring through-plane.
        estimate: If false, only these settings and the header describe the acquisition.
        model: A preset (by default "fast"), a model directory, a `.keras` file or a `keras.Model`.
            Only the last two import TensorFlow.
        device: "gpu" runs `model` through TensorFlow on the first GPU. By default only a Keras
            model takes a GPU.
        threads: The CPUs to use. The default is all that the process may use.
        server: In place of `model`, the URL of a TF-Serving model, or the result of
            `mrisr_tf.runtimes.serving.open_server`.
        ca_file: The certificates to trust for `server`.
        timeout: The limit for each request to `server`, in seconds.

    Example:
        >>> upscaler = mrisr_tf.Upscaler(voxel_size=1, model="best")
        >>> mrisr_tf.upscale_file("flair.nii.gz", "flair-1mm.nii.gz", upscaler)
    """

    factor: PerAxis | None = None
    voxel_size: PerAxis | None = None
    denoise: bool = False
    model: Any = field(default=None, metadata=_RUNTIME)
    device: Device | None = field(default=None, metadata=_RUNTIME)
    threads: int | None = field(default=None, metadata=_RUNTIME)
    server: str | Runtime | None = field(default=None, metadata=_RUNTIME)
    ca_file: Path | None = field(default=None, metadata=_RUNTIME)
    timeout: float = field(default=60, metadata=_RUNTIME)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threads is not None and self.threads < 1:
            raise InputError(f"The number of threads must be at least 1; got {self.threads}.")
        if self.server is not None and self.model is not None:
            raise InputError("A server runs its own model; give --server or --model, not both.")
        if self.device not in (None, *get_args(Device)):
            raise InputError(f"The device must be cpu or gpu; got {self.device!r}.")
        if self.server is not None and self.device is not None:
            raise InputError("A server picks its own device; give --server or --device, not both.")
        if self.server is None and self.ca_file is not None:
            raise InputError("--ca-file has no use without --server; leave it out.")

    def get_image_settings(self) -> Record:
        """Return each setting that shapes a result, besides the model, unless it is the default."""
        settings = (item for item in fields(self) if not item.metadata.get("is_runtime"))
        values = ((item.name, getattr(self, item.name), item.default) for item in settings)
        return {name: value for name, value, default in values if value is not default}

    def open_model(self) -> OpenModel:
        """Return the model for one scan. A local one loads once; a server's version may change."""
        if not isinstance(self.server, str):
            local = self._local_model
            if "ModelSHA256" in local.identity or not hasattr(local.runtime, "hash_weights"):
                return local
            # Every Keras model has the same name, and its weights can change between scans.
            digest = local.runtime.hash_weights()
            return OpenModel(local.runtime, local.identity | {"ModelSHA256": digest})
        from mrisr_tf.runtimes.serving import open_server

        runtime = open_server(self.server, ca_file=self.ca_file, timeout=self.timeout)
        return OpenModel(runtime, {"Model": runtime.description})

    @cached_property
    def _local_model(self) -> OpenModel:
        model = self.server or (DEFAULT_PRESET if self.model is None else self.model)
        runtime = open_runtime(model, threads=self.threads, device=self.device)
        if not isinstance(model, str | os.PathLike):
            name = getattr(model, "description", None) or getattr(model, "name", "unnamed")
            return OpenModel(runtime, {"Model": name})
        found = find_model(model)
        digest = hash_model_file(found.tflite_file if isinstance(found, ModelDirectory) else found)
        return OpenModel(runtime, {"Model": Path(model).absolute().name, "ModelSHA256": digest})


def make_base_record(operation: str, *, band: Sequence[int] | None = None) -> Record:
    """Return the fields that every output's sidecar has.

    Args:
        operation: "upscale", "degrade", "labels" or "fuse".
        band: The k-space lines, or the slices, acquired along each axis.
    """
    record: Record = {"Operation": operation, "Version": mrisr_tf.__version__}
    return record if band is None else record | {"Band": [int(lines) for lines in band]}
