"""What TF-Serving's two protocols share: a model's address, and the calls that a client needs."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urlsplit

import numpy as np

from mrisr_tf.errors import InputError

MODEL_NAME = "mrisr"
_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
# TF-Serving's REST API encodes an output in base64 only if its name ends like this.
PACKED_SUFFIX = "_bytes"
PACKED_SLICES = f"slices{PACKED_SUFFIX}"

_PATH = re.compile(
    rf"(?P<prefix>(?:/(?!v1/models\b)[\w.~%-]+)*)"
    rf"(?:/v1/models/(?P<name>{_NAME_PATTERN})"
    r"(?:/versions/(?P<version>\d{1,18})|/labels/(?P<label>[\w-][\w.-]*))?)?/?",
    re.ASCII,
)
Inputs = Mapping[str, np.ndarray | bytes]


@dataclass(frozen=True, kw_only=True)
class Address:
    """`host` includes the port, and `prefix` is the path at which a proxy mounts the server."""

    scheme: str
    host: str
    prefix: str
    name: str
    version: int | None
    label: str | None

    @property
    def server(self) -> str:
        return f"{self.scheme}://{self.host}{self.prefix}"

    @property
    def uses_grpc(self) -> bool:
        return self.scheme.startswith("grpc")

    @property
    def uses_tls(self) -> bool:
        return self.scheme.endswith("s")


def parse_address(url: str) -> Address:
    """Return the parts of `url`. Error messages never repeat it, since it may hold a secret."""
    if "@" in url:
        raise InputError("The server's URL holds a login; put it in MRISR_AUTHORIZATION instead.")
    malformed = InputError(
        "The server's URL must be http, https, grpc or grpcs, as in http://127.0.0.1:8501, "
        "and may end in /v1/models/NAME, with /versions/N or /labels/LABEL after it."
    )
    try:
        parts = urlsplit(url)
        has_host = parts.hostname and parts.port != 0 and " " not in parts.netloc
    except ValueError as error:
        raise malformed from error
    path = _PATH.fullmatch(parts.path)
    schemes = ("http", "https") if path and path["prefix"] else ("http", "https", "grpc", "grpcs")
    if not (path and has_host) or parts.scheme not in schemes or parts.query or parts.fragment:
        raise malformed
    return Address(
        scheme=parts.scheme,
        host=parts.netloc,
        prefix=path["prefix"],
        name=path["name"] or MODEL_NAME,
        version=int(path["version"]) if path["version"] else None,
        label=path["label"],
    )


class CallFailed(Exception):
    """One call's failure, with the server's message if any. A `transient` one may be retried."""

    def __init__(self, reason: str, *, transient: bool) -> None:
        super().__init__(reason)
        self.transient = transient


class Connection(Protocol):
    """Each method makes one attempt, and raises `CallFailed`."""

    def list_available_versions(self) -> list[int]:
        """Return the versions that are loaded."""

    def get_metadata(self, version: int | str) -> tuple[int, Collection[str]]:
        """Return the number and the signature names of `version`, a number or a label."""

    def predict(self, version: int, signature: str, inputs: Inputs) -> bytes:
        """Return the `slices_bytes` output of a `_bytes` signature."""


def get_image_key(keys: Collection[str]) -> str:
    """Return the one of a signature's input `keys` that holds the image. Its output has it too."""
    return "volume" if "volume" in keys else "slices"


def pack_request(inputs: Mapping[str, np.ndarray]) -> Inputs:
    """Return a signature's `inputs` as its `_bytes` variant takes them."""
    image_key = get_image_key(inputs)
    return {
        **{key: value for key, value in inputs.items() if key != image_key},
        image_key + PACKED_SUFFIX: inputs[image_key].astype("<f4", copy=False).tobytes(),
        "shape": np.array(inputs[image_key].shape, np.int32),
    }
