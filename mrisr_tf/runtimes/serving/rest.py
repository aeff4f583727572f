"""TF-Serving's REST API."""

import base64
import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import urllib3

from mrisr_tf.runtimes.serving.connection import Address, CallFailed, Inputs

_TRANSIENT_STATUSES = (429, 502, 503, 504)
Result = TypeVar("Result")


class RestConnection:
    """A `Connection` over HTTP."""

    def __init__(
        self, address: Address, *, authorization: str | None, ca_file: Path | None, timeout: float
    ) -> None:
        self._model_url = f"{address.server}/v1/models/{address.name}"
        # Without retries urllib3 follows no redirect either, so pixels go to this server alone.
        self._pool = urllib3.PoolManager(
            headers={"Authorization": authorization} if authorization else {},
            ca_certs=ca_file,
            timeout=timeout,
            retries=False,
        )

    def list_available_versions(self) -> list[int]:
        def parse(content: Any) -> list[int]:
            versions = content["model_version_status"]
            return [int(entry["version"]) for entry in versions if entry["state"] == "AVAILABLE"]

        return self._call("GET", "", None, parse)

    def get_metadata(self, version: int | str) -> tuple[int, Collection[str]]:
        def parse(content: Any) -> tuple[int, Collection[str]]:
            signatures = content["metadata"]["signature_def"]["signature_def"]
            return int(content["model_spec"]["version"]), set(signatures)

        kind = "labels" if isinstance(version, str) else "versions"
        return self._call("GET", f"/{kind}/{version}/metadata", None, parse)

    def predict(self, version: int, signature: str, inputs: Inputs) -> bytes:
        body = {
            "signature_name": signature,
            "inputs": {name: _encode_value(value) for name, value in inputs.items()},
        }
        return self._call(
            "POST",
            f"/versions/{version}:predict",
            body,
            lambda content: base64.b64decode(content["outputs"]["b64"]),
        )

    def _call(self, method: str, path: str, body: Any, parse: Callable[[Any], Result]) -> Result:
        try:
            response = self._pool.request(method, self._model_url + path, json=body)
        except urllib3.exceptions.HTTPError as error:
            # The underlying OS error is clearer than urllib3's wrapper.
            cause = error.__cause__ or error.__context__ or error
            raise CallFailed(
                str(cause), transient=not isinstance(error, urllib3.exceptions.SSLError)
            ) from error
        if response.status != 200:
            raise CallFailed(
                f"HTTP {response.status}: {_get_error_message(response)}",
                transient=response.status in _TRANSIENT_STATUSES,
            )
        try:
            return parse(json.loads(response.data))
        except (ValueError, KeyError, TypeError) as error:
            raise CallFailed("its response is not TF-Serving's", transient=False) from error


def _encode_value(value: np.ndarray | bytes) -> Any:
    return {"b64": base64.b64encode(value).decode()} if isinstance(value, bytes) else value.tolist()


def _get_error_message(response: urllib3.BaseHTTPResponse) -> str:
    """Return TF-Serving's own message. A proxy in front of it returns a page instead."""
    try:
        return str(json.loads(response.data)["error"])
    except (ValueError, KeyError, TypeError):
        return response.reason or "no reason given"
