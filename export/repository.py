"""A TF-Serving model repository: numbered versions, and the files that start the server."""

from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from mrisr_tf._utils.files import check_directory, write_bytes_atomically
from mrisr_tf.errors import MrisrError
from mrisr_tf.export.checks import adapt_request
from mrisr_tf.export.publishing import check_new_directory, publish_directory
from mrisr_tf.models.signatures import Signatures
from mrisr_tf.runtimes.base import make_sample_request
from mrisr_tf.runtimes.serving.connection import MODEL_NAME, PACKED_SUFFIX, pack_request
from mrisr_tf.runtimes.serving.grpc import make_predict_request

_SERVER_FILES = {
    "models.config": f"""\
# The version before the newest stays live, so that a scan that began on it can finish.
model_config_list {{
  config {{
    name: "{MODEL_NAME}"
    base_path: "/models/{MODEL_NAME}"
    model_platform: "tensorflow"
    model_version_policy {{ latest {{ num_versions: 2 }} }}
  }}
}}
""",
    "compose.yaml": f"""\
services:
  {MODEL_NAME}:
    image: tensorflow/serving:2.20.0
    # Leave batching off: it fails on mixed sizes, and its padding would change the Fourier grid.
    # A whole volume can take longer than REST's default timeout of 30 s.
    command: ["--model_config_file=/models/models.config", "--rest_api_timeout_in_ms=600000"]
    volumes: [".:/models:ro"]
    # The server has no authentication, so only this machine may reach it.
    ports: ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    restart: unless-stopped
""",
}


def check_repository(directory: Path) -> None:
    """Refuse a `directory` of other files: its compose file, say, would be taken for ours."""
    if (directory / MODEL_NAME).is_dir():
        check_directory(directory / MODEL_NAME)
    else:
        check_new_directory(directory)


def write_warm_up(saved_model: Path, signatures: Signatures) -> None:
    """Write a request for each of `signatures` and its `_bytes` variant into `saved_model`.

    The server runs them before it takes traffic, since a signature is optimised on first use.
    """
    sample = make_sample_request((1, 64, 64), (128, 128))
    extras = saved_model / "assets.extra"
    extras.mkdir()
    with tf.io.TFRecordWriter(str(extras / "tf_serving_warmup_requests")) as records:
        for name, signature in signatures.items():
            inputs = adapt_request(sample, name, signature)
            for variant, tensors in ((name, inputs), (name + PACKED_SUFFIX, pack_request(inputs))):
                request = make_predict_request(MODEL_NAME, variant, tensors)
                records.write(PredictionLog(predict_log={"request": request}).SerializeToString())


def publish_version(saved_model: Path, repository: Path) -> Path:
    """Add `saved_model` as the next version, and return its path. Existing server files stay."""
    versions = repository / MODEL_NAME
    versions.mkdir(parents=True, exist_ok=True)
    for name, text in _SERVER_FILES.items():
        if not (repository / name).exists():
            write_bytes_atomically(repository / name, text.encode())
    while True:
        existing = [int(path.name) for path in versions.iterdir() if path.name.isdecimal()]
        version = versions / str(max(existing, default=0) + 1)
        try:
            publish_directory(saved_model, version)
            return version
        except MrisrError:
            if not version.exists():  # Otherwise a concurrent export took this number.
                raise
