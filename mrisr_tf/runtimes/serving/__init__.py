"""Running a model on TF-Serving. Only pixels and the signature's settings are sent."""

import math
import os
import ssl
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from mrisr_tf._utils.log_suppression import import_tensorflow
from mrisr_tf.errors import InputError, MrisrError
from mrisr_tf.presets.model_spec import FORMAT_VERSION, ModelSpec
from mrisr_tf.runtimes.base import (
    Settings,
    Signature,
    drop_context,
    resolve_signature,
    split_batches,
)
from mrisr_tf.runtimes.serving.connection import (
    PACKED_SUFFIX,
    Address,
    CallFailed,
    Connection,
    pack_request,
    parse_address,
)
from mrisr_tf.runtimes.serving.rest import RestConnection
from mrisr_tf.scan import Voxels

# 2 MB of float32: within gRPC's usual 4 MB, and far within the 30 s that REST allows.
_PIXELS_PER_REQUEST = 8 * 256 * 256
_RETRY_DELAYS_S = (0.5, 2.0)
_MAX_REASON_LENGTH = 500
Result = TypeVar("Result")


def open_server(
    url: str, *, authorization: str | None = None, ca_file: Path | None = None, timeout: float = 60
) -> "ServingRuntime":
    """Connect to a model that `mrisr export --format serving` published.

    Args:
        url: http or https for REST; grpc or grpcs for gRPC, which imports TensorFlow. It may end in
            `/v1/models/NAME`, with `/versions/N` or `/labels/LABEL` after it.
        authorization: The value of that header. The default is MRISR_AUTHORIZATION.
        ca_file: The PEM certificates to trust in place of the system's.
        timeout: The limit for each attempt, in seconds.

    Returns:
        A runtime for `upscale(server=...)`, fixed to the version that `url` means now.

    Example:
        >>> server = open_server("http://127.0.0.1:8501/v1/models/mrisr/labels/stable")
        >>> mrisr_tf.upscale("t2.nii.gz", server=server)
    """
    address = parse_address(url)
    if authorization is None:
        authorization = os.environ.get("MRISR_AUTHORIZATION", "")
    authorization = authorization.strip()
    if not (authorization.isascii() and authorization.isprintable()):
        raise InputError("The authorisation must be one line of ASCII, such as 'Bearer TOKEN'.")
    if not 0 < timeout < math.inf:
        raise InputError(f"The timeout must be a positive number of seconds; got {timeout}.")
    if ca_file is not None:
        ca_file = Path(ca_file)
        _check_certificates(ca_file, address)

    connect: Callable[..., Connection] = RestConnection
    if address.uses_grpc:
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # It logs what our errors say.
        import_tensorflow()
        from mrisr_tf.runtimes.serving.grpc import GrpcConnection

        connect = GrpcConnection
    connection = connect(address, authorization=authorization, ca_file=ca_file, timeout=timeout)
    return ServingRuntime(connection, address)


class ServingRuntime:
    """A `Runtime` that stays on the version that it opened, so that no scan mixes two models."""

    def __init__(self, connection: Connection, address: Address) -> None:
        self._connection, self._server = connection, address.server
        # The status call ignores a label, but the metadata call resolves it.
        requested = address.label or self._select_version(address)
        self.version, signatures = self._call_with_retries(
            partial(connection.get_metadata, requested)
        )
        self.description = f"{address.name} version {self.version}"
        if "full" + PACKED_SUFFIX not in signatures:
            raise MrisrError(
                f"{self.description} at {self._server} has no full{PACKED_SUFFIX} signature; "
                "serve a model from `mrisr export`."
            )
        self.spec = ModelSpec(
            format_version=FORMAT_VERSION if "volume" in signatures else 1,
            uses_neighbors="stack" in signatures,
        )

    def run_slices(
        self, signature: Signature, slices: Voxels, settings: Settings
    ) -> Iterator[Voxels]:
        signature, slices = resolve_signature(signature, slices, self.spec)
        predict = partial(self._connection.predict, self.version, signature + PACKED_SUFFIX)
        for batch in split_batches(signature, slices, settings, pixels=_PIXELS_PER_REQUEST):
            content = self._call_with_retries(
                partial(predict, pack_request({"slices": batch, **settings}))
            )
            shape = (len(drop_context(signature, batch)), *map(int, settings["size"]))
            if len(content) != 4 * math.prod(shape):
                raise MrisrError(
                    f"The server at {self._server} returned slices of the wrong size; "
                    "check that it serves a model from `mrisr export`."
                )
            yield np.frombuffer(content, "<f4").reshape(shape)

    def _select_version(self, address: Address) -> int:
        available = self._call_with_retries(self._connection.list_available_versions)
        matching = [version for version in available if address.version in (None, version)]
        if not matching:
            missing = "no version" if address.version is None else f"no version {address.version}"
            raise MrisrError(
                f"The server at {self._server} has {missing} of {address.name} ready; "
                f"it has {', '.join(map(str, sorted(available))) or 'none yet'}."
            )
        return max(matching)

    def _call_with_retries(self, call: Callable[[], Result]) -> Result:
        delays = list(_RETRY_DELAYS_S)
        while True:
            try:
                return call()
            except CallFailed as failure:
                if not (failure.transient and delays):
                    reason = " ".join(str(failure).split())[:_MAX_REASON_LENGTH].rstrip(".")
                    raise MrisrError(
                        f"The request to the server at {self._server} failed: {reason}."
                    ) from failure
            time.sleep(delays.pop(0))


def _check_certificates(ca_file: Path, address: Address) -> None:
    if not address.uses_tls:
        raise InputError(f"{ca_file} has no use without TLS; give an https or grpcs URL.")
    try:
        ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(f"{ca_file} is missing or holds no PEM certificate; check it.") from error
