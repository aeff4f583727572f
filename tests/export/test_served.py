"""The client against a served export: on the stub, and on TF-Serving if that is on PATH."""

import json
import shutil
import socket
import subprocess
import sys
import time

import msgspec
import nibabel as nib
import numpy as np
import pytest
import trustme

import mrisr_tf
from mrisr_tf import MrisrError
from mrisr_tf.models.method import describe_model
from mrisr_tf.presets.model_spec import ModelSpec
from mrisr_tf.runtimes import serving
from mrisr_tf.runtimes.serving import open_server
from tests.export.cases import (
    GRIDS,
    ROOT,
    STORED,
    assert_agrees,
    find_snippet,
    make_request,
    make_volume_request,
    run_keras,
)
from tests.phantoms import head, nifti
from tests.stub_server import RequestError, StubServer

REQUEST = make_request((3, 12, 12), (24, 24))


def run_full(runtime, request=REQUEST):
    settings = {name: value for name, value in request.items() if name != "slices"}
    return np.concatenate(list(runtime.run_slices("full", request["slices"], settings)))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(autouse=True)
def quick_retries_and_no_token(monkeypatch):
    monkeypatch.setattr(serving, "_RETRY_DELAYS_S", (0.01, 0.01))
    monkeypatch.delenv("MRISR_AUTHORIZATION", raising=False)


@pytest.fixture
def one_slice_a_request(monkeypatch):
    monkeypatch.setattr(serving, "_PIXELS_PER_REQUEST", 1)


@pytest.fixture(params=["rest", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def start_server(repository):
    started = []

    def start_one(**options):
        started.append(StubServer(repository, **options))
        return started[-1]

    yield start_one
    for server in started:
        server.stop()


@pytest.fixture
def stub_server(start_server):
    return start_server()


@pytest.fixture(scope="module")
def real_urls(repository, tmp_path_factory):
    if not shutil.which("tensorflow_model_server"):
        pytest.skip("tensorflow_model_server is not on PATH")
    directory = shutil.copytree(repository, tmp_path_factory.mktemp("real") / "models")
    config = directory / "models.config"
    config.write_text(config.read_text().replace('"/models/', f'"{directory}/'))
    rest, grpc = find_free_port(), find_free_port()
    options = [f"--port={grpc}", f"--rest_api_port={rest}", f"--model_config_file={config}"]
    with subprocess.Popen(["tensorflow_model_server", *options]) as process:
        try:
            wait_for_versions(f"http://127.0.0.1:{rest}")
            yield {"rest": f"http://127.0.0.1:{rest}", "grpc": f"grpc://127.0.0.1:{grpc}"}
        finally:
            process.kill()


def wait_for_versions(url):
    for _ in range(240):
        try:
            return [open_server(f"{url}/v1/models/mrisr/versions/{n}") for n in (1, 2)]
        except MrisrError:
            time.sleep(0.5)
    pytest.fail("tensorflow_model_server did not load both versions")


@pytest.fixture(params=["stub", "tensorflow_model_server"])
def urls(request):
    if request.param == "stub":
        return request.getfixturevalue("stub_server").urls
    return request.getfixturevalue("real_urls")


@pytest.fixture
def scan_file(tmp_path):
    nib.save(nifti(head((20, 23, 4))), tmp_path / "in.nii")
    return tmp_path / "in.nii"


def test_served_results_agree_with_keras(urls, protocol, trained_model, fast_model):
    newest = open_server(urls[protocol])
    first = open_server(f"{urls[protocol]}/v1/models/mrisr/versions/1")
    assert (newest.description, first.description) == ("mrisr version 2", "mrisr version 1")
    for request in (make_request(*grid) for grid in GRIDS.values()):
        assert_agrees(run_full(newest, request), run_keras(fast_model, request))
        assert_agrees(run_full(first, request), run_keras(trained_model, request))


@pytest.mark.parametrize("options", [("--factor", "2"), ("--voxel-size", "1.4")])
def test_the_command_gives_what_it_gives_locally(mrisr, urls, protocol, scan_file, options):
    local, served = scan_file.with_name("local.nii"), scan_file.with_name("served.nii")
    assert mrisr("upscale", scan_file, local, *options).status == 0
    assert mrisr("upscale", scan_file, served, *options, "--server", urls[protocol]).status == 0
    assert_agrees(nib.load(served).get_fdata(), nib.load(local).get_fdata())
    assert nib.load(served).header == nib.load(local).header


def test_python_gives_what_it_gives_locally(urls, protocol):
    signed = head((17, 20, 3)) - 400
    served = mrisr_tf.upscale(signed, factor=(3, 2, 1), server=urls[protocol])
    assert_agrees(served, mrisr_tf.upscale(signed, factor=(3, 2, 1)))


def test_the_servers_own_message_is_shown(urls, protocol):
    with pytest.raises(MrisrError, match="Could not find any versions of model other"):
        open_server(f"{urls[protocol]}/v1/models/other")
    with pytest.raises(MrisrError, match=r"no version 7 of mrisr ready; it has 1, 2\."):
        open_server(f"{urls[protocol]}/v1/models/mrisr/versions/7")
    with pytest.raises(MrisrError, match="each side of size must be from 1 to 4096"):
        run_full(open_server(urls[protocol]), REQUEST | {"size": np.int32([5000, 8])})


def test_a_response_may_exceed_grpcs_four_megabytes(urls):
    request = make_request((1, 8, 8), (8, 8)) | {"size": np.int32([1100, 1000])}
    result = run_full(open_server(f"{urls['grpc']}/v1/models/mrisr/versions/1"), request)
    assert result.nbytes > 4 * 2**20
    assert result.mean() == pytest.approx(request["slices"].mean(), rel=0.05)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
@pytest.mark.parametrize(("key", "shape"), [('"slices"', (1, 4, 6)), ('"volume"', (2, 3, 6))])
def test_the_documented_curl_commands_upscale(urls, key, shape):
    command = find_snippet("sh", key)
    command = command.replace("http://127.0.0.1:8501", f"--noproxy '*' {urls['rest']}")
    process = subprocess.run(["sh", "-c", command], capture_output=True, check=True, timeout=60)
    upscaled = np.array(json.loads(process.stdout)["outputs"])
    assert upscaled.shape == shape
    assert upscaled.mean() == pytest.approx(35, rel=0.05)


def test_the_documented_base64_client_gets_slices(urls, fast_model):
    variables = {}
    exec(find_snippet("python", "base64").replace("http://127.0.0.1:8501", urls["rest"]), variables)
    request = make_request((4, 96, 128), (192, 256)) | {"slices": variables["slices"]}
    assert_agrees(variables["upscaled"], run_keras(fast_model, request))


def test_the_example_client_needs_only_the_standard_library(urls, cpp_loader, repository, tmp_path):
    request = make_volume_request(
        head((12, 14, 5)), (12, 14, 20), voxel_size=(1, 1, 4), thickness=4
    )
    header = {key: value.tolist() for key, value in request.items() if key != "volume"}
    request["volume"].tofile(tmp_path / "in.raw")

    def run_client(shape):
        (tmp_path / "header.json").write_text(json.dumps(header | {"shape": shape}))
        script = ROOT / "examples/volume_client.py"
        command = [sys.executable, "-IS", script, urls["rest"], "in.raw", "header.json", "out.raw"]
        options = {"cwd": tmp_path, "env": {"no_proxy": "*"}, "timeout": 60}
        return subprocess.run(command, capture_output=True, text=True, **options)

    assert "HTTP 400" in run_client([14, 12, 5]).stderr
    assert run_client([12, 14, 5]).returncode == 0
    result = np.fromfile(tmp_path / "out.raw", "<f4").reshape(12, 14, 20)
    assert_agrees(result, cpp_loader.run(repository / "mrisr/2", "volume", request))


def test_the_documented_python_upscales_on_the_server(stub_server, scan_file):
    code = find_snippet("python", "open_server")
    code = code.replace("http://127.0.0.1:8501", stub_server.urls["rest"])
    variables = {}
    exec(code.replace("t2.nii.gz", str(scan_file)), variables)
    assert (variables["upscaled"].shape, len(stub_server.calls)) == ((40, 46, 4), 2)


def test_the_spec_is_that_of_the_served_version(urls, protocol, trained_model, fast_model):
    for version, model in ((1, trained_model), (2, fast_model)):
        runtime = open_server(f"{urls[protocol]}/v1/models/mrisr/versions/{version}")
        assert runtime.spec == msgspec.structs.replace(describe_model(model), parts=None)


@pytest.mark.parametrize("pixels", [1, 5000, 10**6])
def test_neighbours_reach_the_server_however_requests_are_split(
    stub_server, trained_runtime, monkeypatch, pixels
):
    monkeypatch.setattr(serving, "_PIXELS_PER_REQUEST", pixels)
    image, url = nifti(head((12, 14, 7))), f"{stub_server.urls['rest']}/v1/models/mrisr/versions/1"
    served = mrisr_tf.upscale(image, factor=(2, 2, 3), server=url)
    local = mrisr_tf.upscale(image, factor=(2, 2, 3), model=trained_runtime)
    assert_agrees(served.get_fdata(), local.get_fdata())
    assert {call.signature for call in stub_server.calls} == {"stack_bytes"}


def test_an_export_by_the_previous_release_is_served(protocol, tmp_path):
    """The archive is from 0.2.0's `mrisr export tests/stored/0.2.0`, less its warm-up requests."""
    shutil.unpack_archive(ROOT / "tests/export/repository-0.2.0.tar.xz", tmp_path, filter="data")
    server, image = StubServer(tmp_path), nifti(head((12, 14, 7)))
    try:
        runtime = open_server(server.urls[protocol])
        served = mrisr_tf.upscale(image, factor=(2, 2, 3), server=runtime)
    finally:
        server.stop()
    assert runtime.spec == ModelSpec(format_version=1)
    local = mrisr_tf.upscale(image, factor=(2, 2, 3), model=STORED / "0.2.0")
    assert_agrees(served.get_fdata(), local.get_fdata())


@pytest.mark.usefixtures("one_slice_a_request")
def test_a_label_is_resolved_once(stub_server, protocol, trained_model):
    url = f"{stub_server.urls[protocol]}/v1/models/mrisr/labels"
    stub_server.labels["stable"] = 1
    runtime = open_server(f"{url}/stable")
    stub_server.labels["stable"] = 2
    assert_agrees(run_full(runtime), run_keras(trained_model, REQUEST))
    assert runtime.description == "mrisr version 1"
    assert open_server(f"{url}/stable").version == 2
    with pytest.raises(MrisrError, match="Unrecognized servable version label: canary"):
        open_server(f"{url}/canary")


def test_a_volume_is_split_into_requests(stub_server, protocol):
    request = make_request((1, 16, 16), (16, 16)) | {"size": np.int32([256, 256])}
    request["slices"] = request["slices"] * np.arange(1, 11, dtype=np.float32)[:, None, None]
    result = run_full(
        open_server(f"{stub_server.urls[protocol]}/v1/models/mrisr/versions/1"), request
    )
    assert [int(call.inputs["shape"][0]) for call in stub_server.calls] == [8, 2]
    assert_agrees(result[9], 10 * result[0])


def test_no_header_field_is_sent_and_rest_needs_no_tensorflow(stub_server, scan_file):
    script = "import sys, mrisr_tf.cli as c; c.main(sys.argv[1:]); print(*sys.modules)"
    options = [scan_file, scan_file.with_name("out.nii"), "--server", stub_server.urls["rest"]]
    command = [sys.executable, "-c", script, "upscale", *options]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert scan_file.with_name("out.nii").exists(), process.stderr
    assert "tensorflow" not in process.stdout.split()
    assert stub_server.calls
    for call in stub_server.calls:
        assert len(call.inputs["slices_bytes"].numpy()) == 4 * np.prod(call.inputs["shape"])
        assert call.sent == {"slices_bytes", "shape", *REQUEST} - {"slices"}


@pytest.mark.usefixtures("one_slice_a_request")
def test_a_scan_stays_on_its_version_as_another_arrives(stub_server, protocol, trained_model):
    newer, stub_server.loading = stub_server.versions.pop(2), [2]
    runtime = open_server(stub_server.urls[protocol])
    stub_server.before_predict = lambda number: stub_server.versions.update({2: newer})
    assert_agrees(run_full(runtime), run_keras(trained_model, REQUEST))
    assert [call.version for call in stub_server.calls] == [1, 1, 1]


@pytest.mark.usefixtures("one_slice_a_request")
def test_a_version_retired_midway_is_an_error(stub_server, protocol):
    stub_server.before_predict = lambda number: number == 2 and stub_server.versions.pop(2)
    with pytest.raises(MrisrError, match=r"Servable not found .*mrisr, 2"):
        run_full(open_server(stub_server.urls[protocol]))


@pytest.mark.parametrize(
    ("code", "failures", "attempts"),
    [("UNAVAILABLE", 2, 3), ("UNAVAILABLE", 9, 3), ("INTERNAL", 9, 1)],
)
def test_only_transient_faults_are_retried_and_only_twice(
    stub_server, protocol, code, failures, attempts
):
    def fail(number):
        if number <= failures:
            raise RequestError(code, "Too busy\nright now")

    stub_server.before_predict = fail
    runtime = open_server(stub_server.urls[protocol])
    if failures < attempts:
        assert run_full(runtime).shape == (3, 24, 24)
    else:
        with pytest.raises(MrisrError, match="Too busy right now"):
            run_full(runtime)
    assert len(stub_server.calls) == attempts


def test_a_slow_server_times_out(stub_server, protocol):
    stub_server.before_predict = lambda number: stub_server.stopped.wait()
    with pytest.raises(MrisrError, match=r"timed out|DEADLINE_EXCEEDED"):
        run_full(open_server(stub_server.urls[protocol], timeout=0.4))


@pytest.mark.usefixtures("one_slice_a_request")
@pytest.mark.parametrize("dies_at", [0, 2])
def test_a_dead_server_gives_one_error_and_no_file(
    mrisr, stub_server, protocol, scan_file, dies_at
):
    stub_server.before_predict = lambda number: number == dies_at and stub_server.stop()
    if not dies_at:
        stub_server.stop()
    url = stub_server.urls[protocol]
    outcome = mrisr("upscale", scan_file, scan_file.with_name("out.nii"), "--server", url)
    assert (outcome.status, outcome.out, len(stub_server.calls)) == (1, "", dies_at)
    assert outcome.err.count("mrisr: ") == 1
    assert outcome.err.splitlines()[-1].startswith(f"mrisr: The request to the server at {url} ")
    assert list(scan_file.parent.iterdir()) == [scan_file]


def test_tls_is_verified_and_the_authorisation_is_sent(
    start_server, protocol, tmp_path, monkeypatch
):
    authority, ca_file = trustme.CA(), tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(ca_file)
    server = start_server(
        certificate=authority.issue_cert("127.0.0.1"), authorization="Bearer right"
    )
    url = server.urls[protocol]
    with pytest.raises(MrisrError, match=r"(?i)certificate|handshake"):
        open_server(url, authorization="Bearer right")
    with pytest.raises(MrisrError, match="The token is wrong") as refused:
        open_server(url, authorization="Bearer secret", ca_file=ca_file)
    assert "secret" not in str(refused.value)
    monkeypatch.setenv("MRISR_AUTHORIZATION", "Bearer right\n")
    assert run_full(open_server(url, ca_file=ca_file)).shape == (3, 24, 24)
