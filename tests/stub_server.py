"""A stub of TF-Serving on loopback: real SavedModels behind its REST and gRPC protocols.

It shares no code with the package's client, and it can be made slow, fail or change versions.
"""

import base64
import json
import re
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import tensorflow as tf
from google.protobuf import json_format, text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataResponse, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse
from tensorflow_serving.apis.predict_pb2 import PredictResponse
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

_HTTP_STATUS = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "NOT_FOUND": 404,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
}
_ROUTE = re.compile(
    r"/v1/models/([^/:]+)(?:/versions/(\d+)|/labels/([^/:]+))?(:predict|/metadata)?"
)
_load = cache(tf.saved_model.load)


class RequestError(Exception):
    """Takes the name of a gRPC status code, and the message."""


@dataclass
class Call:
    version: int
    signature: str
    sent: set
    inputs: dict


class StubServer:
    """`before_predict(number)` runs ahead of each prediction, and `calls` records them all.

    `certificate` (from trustme) turns TLS on, and `authorization` is a header to require.
    """

    def __init__(self, repository, *, certificate=None, authorization=None):
        text = (repository / "models.config").read_text()
        (config,) = text_format.Parse(text, ModelServerConfig()).model_config_list.config
        directory = repository / config.base_path.removeprefix("/models/")
        newest = sorted(int(path.name) for path in directory.iterdir() if path.name.isdecimal())
        live = newest[-config.model_version_policy.latest.num_versions :]
        self.name, self.versions = config.name, {number: directory / str(number) for number in live}
        self.labels = dict(config.version_labels)
        self.loading, self.calls, self.authorization = [], [], authorization
        self.before_predict = lambda number: None
        self.stopped = threading.Event()
        secure = "s" if certificate else ""
        self.urls = {
            "rest": f"http{secure}://127.0.0.1:{self._start_rest(certificate)}",
            "grpc": f"grpc{secure}://127.0.0.1:{self._start_grpc(certificate)}",
        }

    def stop(self):
        """Close the ports, and drop the calls in flight without a response."""
        self.stopped.set()
        self._grpc.stop(0)
        self._rest.shutdown()
        self._rest.server_close()
        for connection in self._rest.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def get_status(self, name, authorization):
        self._check_access(name, authorization)
        states = dict.fromkeys(self.versions, "AVAILABLE") | dict.fromkeys(self.loading, "LOADING")
        return GetModelStatusResponse(
            model_version_status=[{"version": n, "state": state} for n, state in states.items()]
        )

    def get_metadata(self, name, version, label, authorization):
        self._check_access(name, authorization)
        if label and label not in self.labels:
            raise RequestError("INVALID_ARGUMENT", f"Unrecognized servable version label: {label}")
        version = self.labels[label] if label else version or max(self.versions)
        saved = SavedModel.FromString((self._find_version(version) / "saved_model.pb").read_bytes())
        response = GetModelMetadataResponse(
            model_spec={"name": name, "version": {"value": version}}
        )
        signatures = SignatureDefMap(signature_def=saved.meta_graphs[0].signature_def)
        response.metadata["signature_def"].Pack(signatures)
        return response

    def predict(self, name, version, signature, authorization, sent, read_input):
        """`sent` names the request's inputs, and `read_input(name, dtype)` gives one of them."""
        self._check_access(name, authorization)
        call = Call(version or max(self.versions), signature or "serving_default", set(sent), {})
        self.calls.append(call)
        self.before_predict(len(self.calls))
        function = _load(str(self._find_version(call.version))).signatures[call.signature]
        for key, spec in function.structured_input_signature[1].items():
            call.inputs[key] = read_input(key, spec.dtype)
        try:
            return function(**call.inputs)
        except tf.errors.InvalidArgumentError as error:
            # The server has no Python frames to put before the op's own message.
            raise RequestError("INVALID_ARGUMENT", error.message.rpartition("\n\n")[2]) from error

    def _find_version(self, version):
        if version not in self.versions:
            message = f"Servable not found for request: Specific({self.name}, {version})"
            raise RequestError("NOT_FOUND", message)
        return self.versions[version]

    def _check_access(self, name, authorization):
        if authorization != self.authorization:
            raise RequestError("UNAUTHENTICATED", "The token is wrong")
        if name != self.name:
            raise RequestError("NOT_FOUND", f"Could not find any versions of model {name}")

    def _start_rest(self, certificate):
        self._rest = ThreadingHTTPServer(("127.0.0.1", 0), _RestHandler)
        self._rest.models, self._rest.connections = self, []
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            certificate.configure_cert(context)
            self._rest.socket = context.wrap_socket(self._rest.socket, server_side=True)
        threading.Thread(target=self._rest.serve_forever, args=(0.01,), daemon=True).start()
        return self._rest.server_port

    def _start_grpc(self, certificate):
        self._grpc, service = grpc.server(ThreadPoolExecutor(4)), _GrpcService(self)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(service, self._grpc)
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(service, self._grpc)
        if certificate:
            pair = certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()
            port = self._grpc.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        else:
            port = self._grpc.add_insecure_port("127.0.0.1:0")
        self._grpc.start()
        return port


class _RestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.append(self.connection)
        with suppress(OSError):  # The client gave up, or the server was stopped.
            super().handle()

    def do_GET(self):
        self._respond({None: self._get_status, "/metadata": self._get_metadata})

    def do_POST(self):
        self._respond({":predict": self._predict})

    def log_message(self, *arguments):
        pass

    def _get_status(self, name, version, label):
        status = self.server.models.get_status(name, self.headers["Authorization"])
        return json_format.MessageToDict(status, preserving_proto_field_name=True)

    def _get_metadata(self, name, version, label):
        token = self.headers["Authorization"]
        metadata = self.server.models.get_metadata(name, version, label, token)
        return json_format.MessageToDict(metadata, preserving_proto_field_name=True)

    def _predict(self, name, version, label):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))

        def read_input(key, dtype):
            value = body["inputs"][key]
            is_base64 = dtype == tf.string and isinstance(value, dict)
            return tf.constant(base64.b64decode(value["b64"]) if is_base64 else value, dtype)

        signature, token = body.get("signature_name"), self.headers["Authorization"]
        outputs = self.server.models.predict(
            name,
            self.server.models.labels.get(label, version),
            signature,
            token,
            body["inputs"],
            read_input,
        )
        ((key, tensor),) = outputs.items()  # A lone output comes without its name.
        if key.endswith("_bytes"):
            return {"outputs": {"b64": base64.b64encode(tensor.numpy()).decode()}}
        return {"outputs": tensor.numpy().tolist()}

    def _respond(self, handlers):
        route = _ROUTE.fullmatch(self.path)
        try:
            if not route or route[4] not in handlers:
                raise RequestError(
                    "INVALID_ARGUMENT", f"Malformed request: {self.command} {self.path}"
                )
            status, body = 200, handlers[route[4]](route[1], int(route[2] or 0), route[3])
        except RequestError as error:
            status, body = _HTTP_STATUS[error.args[0]], {"error": error.args[1]}
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


class _GrpcService(
    model_service_pb2_grpc.ModelServiceServicer,
    prediction_service_pb2_grpc.PredictionServiceServicer,
):
    def __init__(self, models):
        self._models = models

    def GetModelStatus(self, request, context):
        return _abort_on_error(
            context, lambda token: self._models.get_status(request.model_spec.name, token)
        )

    def GetModelMetadata(self, request, context):
        assert request.metadata_field == ["signature_def"]
        spec = request.model_spec
        arguments = spec.name, spec.version.value, spec.version_label
        return _abort_on_error(context, lambda token: self._models.get_metadata(*arguments, token))

    def Predict(self, request, context):
        spec = request.model_spec

        def read_input(key, dtype):
            return tf.io.parse_tensor(request.inputs[key].SerializeToString(), dtype)

        outputs = _abort_on_error(
            context,
            lambda token: self._models.predict(
                spec.name,
                spec.version.value,
                spec.signature_name,
                token,
                request.inputs,
                read_input,
            ),
        )
        tensors = {key: tf.make_tensor_proto(value.numpy()) for key, value in outputs.items()}
        return PredictResponse(model_spec=spec, outputs=tensors)


def _abort_on_error(context, compute):
    try:
        return compute(dict(context.invocation_metadata()).get("authorization"))
    except RequestError as error:
        context.abort(grpc.StatusCode[error.args[0]], error.args[1])
