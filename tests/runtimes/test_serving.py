"""The client's options, and servers that are not TF-Serving. tests/export has the real exchange."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from mrisr_tf import InputError, MrisrError
from mrisr_tf.runtimes.serving import open_server
from mrisr_tf.runtimes.serving.connection import parse_address

READY = b'{"model_version_status": [{"version": "1", "state": "AVAILABLE"}]}'


def make_metadata(*names):
    signatures = {"signature_def": {"signature_def": {name: {} for name in names}}}
    return 200, json.dumps({"model_spec": {"version": "1"}, "metadata": signatures}).encode()


@pytest.fixture
def fake_server():
    """Gives the (status, body) pairs in `responses` in turn, and records `paths`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            server.paths.append(self.path)
            status, body = server.responses.pop(0)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.paths = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://127.0.0.1:8501/", ("http://127.0.0.1:8501", "mrisr", None)),
        ("grpcs://[::1]:8500/v1/models/t2.fast", ("grpcs://[::1]:8500", "t2.fast", None)),
        ("https://localhost/a/b/v1/models/m/versions/12", ("https://localhost/a/b", "m", 12)),
    ],
)
def test_a_url_may_name_a_prefix_a_model_and_a_version(url, expected):
    address = parse_address(url)
    assert (address.server, address.name, address.version) == expected


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost:8501",
        "ftp://localhost",
        "http://",
        "http://localhost:port",
        "http://[::1",
        "http://user:secret@localhost",
        "http://localhost?token=secret",
        "http://localhost/v1/models/mrisr:predict",
        "http://localhost/v1/models/mrisr/versions/new",
        "http://localhost/v1/models/mrisr/labels/..",
        "http://localhost/v1/models/mrisr/versions/1/labels/stable",
        "grpc://localhost/prefix",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(InputError, match="The server's URL") as refused:
        parse_address(url)
    assert "secret" not in str(refused.value)


def test_bad_options_are_refused_before_anything_is_sent(fake_server, tmp_path):
    (tmp_path / "ca.pem").write_text("no certificate")
    secure = fake_server.url.replace("http", "https")
    for url, options, message in [
        (fake_server.url, {"authorization": "Bearer a\r\nX-Other: b"}, "one line of ASCII"),
        (fake_server.url, {"timeout": 0}, "positive number"),
        (fake_server.url, {"timeout": float("nan")}, "positive number"),
        (fake_server.url, {"ca_file": tmp_path / "ca.pem"}, "without TLS"),
        (secure, {"ca_file": tmp_path / "ca.pem"}, "no PEM certificate"),
        (secure, {"ca_file": tmp_path / "none.pem"}, "missing"),
    ]:
        with pytest.raises(InputError, match=message):
            open_server(url, **options)
    assert fake_server.paths == []


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((200, b"<html>Welcome</html>"), "not TF-Serving's"),
        ((200, b"[]"), "not TF-Serving's"),
        ((200, b'{"model_version_status": []}'), "no version of mrisr ready"),
        ((403, b"<html>No</html>"), "HTTP 403: Forbidden"),
        ((307, b""), "HTTP 307"),
    ],
)
def test_a_malformed_response_is_one_error_and_no_redirect_is_followed(
    fake_server, response, message
):
    fake_server.responses = [response]
    with pytest.raises(MrisrError, match=message):
        open_server(f"{fake_server.url}/gateway")
    assert fake_server.paths == ["/gateway/v1/models/mrisr"]


def test_a_label_is_resolved_by_the_metadata_call(fake_server):
    fake_server.responses = [make_metadata("full_bytes", "stack")]
    runtime = open_server(f"{fake_server.url}/gateway/v1/models/m/labels/stable/")
    assert fake_server.paths == ["/gateway/v1/models/m/labels/stable/metadata"]
    assert (runtime.version, runtime.spec.uses_neighbors) == (1, True)


def test_a_model_that_is_not_ours_is_refused_before_pixels_are_sent(fake_server):
    fake_server.responses = [(200, READY), make_metadata("serving_default")]
    with pytest.raises(MrisrError, match="no full_bytes signature"):
        open_server(fake_server.url)


def test_slices_of_the_wrong_size_are_not_taken(fake_server):
    fake_server.responses = [
        (200, READY),
        make_metadata("full_bytes"),
        (200, b'{"outputs": {"b64": "AAAAAA=="}}'),
    ]
    slices, settings = np.ones((1, 2, 2), np.float32), {"size": np.int32([4, 4])}
    with pytest.raises(MrisrError, match="wrong size"):
        list(open_server(fake_server.url).run_slices("full", slices, settings))
