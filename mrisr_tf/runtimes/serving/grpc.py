"""TF-Serving's gRPC API. Its protobufs import TensorFlow."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import grpc
import tensorflow as tf
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest, ModelVersionStatus
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from mrisr_tf.runtimes.serving.connection import PACKED_SLICES, Address, CallFailed, Inputs

_TRANSIENT_CODES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED")
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # One large slice exceeds the default of 4 MB.
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),  # Or a retry would not try the socket again.
]


def make_predict_request(name: str, signature: str, inputs: Inputs) -> PredictRequest:
    """Return the request that runs `signature` of the model `name` on `inputs`."""
    return PredictRequest(
        model_spec={"name": name, "signature_name": signature},
        inputs={key: tf.make_tensor_proto(value) for key, value in inputs.items()},
    )


class GrpcConnection:
    """A `Connection` over gRPC."""

    def __init__(
        self, address: Address, *, authorization: str | None, ca_file: Path | None, timeout: float
    ) -> None:
        if address.uses_tls:
            credentials = grpc.ssl_channel_credentials(ca_file.read_bytes() if ca_file else None)
            channel = grpc.secure_channel(address.host, credentials, _CHANNEL_OPTIONS)
        else:
            channel = grpc.insecure_channel(address.host, _CHANNEL_OPTIONS)
        self._models = model_service_pb2_grpc.ModelServiceStub(channel)
        self._predictions = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        self._name, self._timeout = address.name, timeout
        self._metadata = [("authorization", authorization)] if authorization else []

    def list_available_versions(self) -> list[int]:
        request = GetModelStatusRequest(model_spec={"name": self._name})
        versions = self._call(self._models.GetModelStatus, request).model_version_status
        return [entry.version for entry in versions if entry.state == ModelVersionStatus.AVAILABLE]

    def get_metadata(self, version: int | str) -> tuple[int, Collection[str]]:
        request = GetModelMetadataRequest(
            model_spec={"name": self._name}, metadata_field=["signature_def"]
        )
        if isinstance(version, str):
            request.model_spec.version_label = version
        else:
            request.model_spec.version.value = version
        response = self._call(self._predictions.GetModelMetadata, request)
        signatures = SignatureDefMap.FromString(response.metadata["signature_def"].value)
        return response.model_spec.version.value, set(signatures.signature_def)

    def predict(self, version: int, signature: str, inputs: Inputs) -> bytes:
        request = make_predict_request(self._name, signature, inputs)
        request.model_spec.version.value = version
        response = self._call(self._predictions.Predict, request)
        return b"".join(response.outputs[PACKED_SLICES].string_val)

    def _call(self, method: Any, request: Any) -> Any:
        try:
            return method(request, timeout=self._timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            code = error.code().name
            raise CallFailed(
                f"{code}: {error.details()}", transient=code in _TRANSIENT_CODES
            ) from error
