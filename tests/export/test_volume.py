"""The `volume` signature against `upscale`, whose planning and passes it repeats in a graph."""

import numpy as np
import pytest
import tensorflow as tf

import mrisr_tf
from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.acquisition.parameters import AcquisitionOptions
from mrisr_tf.export.volume_plan import plan_axis_changes, plan_passes
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.runtimes import open_runtime
from mrisr_tf.scan import Scan
from tests.export.cases import STORED, assert_agrees, make_volume_request, pack_inputs
from tests.phantoms import head, zero_fill

STACK = {"voxel_size": (1, 1, 5), "thickness": 4}
REQUESTS = {
    "in plane": make_volume_request(head((20, 23, 4)), (40, 35, 4), **STACK),
    "through plane": make_volume_request(head((20, 23, 7)), (20, 23, 35), **STACK),
    "both, sagittal": make_volume_request(
        np.moveaxis(head((12, 14, 7)), 2, 0),
        (23, 24, 21),
        voxel_size=(4, 2, 2),
        axis=0,
        thickness=4,
    ),
    "fewer slices": make_volume_request(head((12, 14, 9)), (12, 14, 4), **STACK),
    "3-D": make_volume_request(head((12, 14, 9)), (24, 28, 18)),
    "zero-filled": make_volume_request(
        zero_fill(head((12, 14, 3)), (24, 28, 3)), (24, 28, 3), lines=(12, 14, 3), **STACK
    ),
    "signed, two slices": make_volume_request(head((16, 16, 2)) - 400, (32, 32, 4), **STACK),
    "one slice": make_volume_request(head((16, 18, 1)), (32, 36, 1), **STACK),
    "several batches": make_volume_request(head((16, 16, 5)), (400, 400, 5), **STACK),
    "no change": make_volume_request(head((12, 14, 3)), (12, 14, 3), **STACK),
}


def make_scan(request):
    """Return the scan whose header states what `request` does."""
    thickness = float(request["slice_thickness"])
    return Scan(
        voxels=request["volume"],
        affine=np.diag([*request["voxel_size"], 1.0]),
        slice_axis=int(request["slice_axis"]),
        encoding="2D" if thickness else "3D",
        slice_thickness=thickness or None,
        is_geometry_resolved=True,
    )


def get_options(request):
    matrix, axis = request["acquired_matrix"].tolist(), int(request["slice_axis"])
    image_type = "signed" if request["volume"].min() < 0 else "magnitude"
    return {
        "image_type": image_type,
        "acquired_matrix": matrix,
        "slice_axis": axis,
        "estimate": False,
    }


@pytest.fixture(scope="module", params=["neighbours", "no neighbours", "fast"])
def exported(request, repository, oldest_saved_model, trained_runtime):
    """A SavedModel, and a local runtime of the same model."""
    directory, model = {
        "neighbours": (repository / "mrisr/1", trained_runtime),
        "no neighbours": (oldest_saved_model, STORED / "0.1.0"),
        "fast": (repository / "mrisr/2", "fast"),
    }[request.param]
    return directory, open_runtime(model)


@pytest.mark.parametrize("name", REQUESTS)
def test_volume_equals_upscale_with_no_estimates(cpp_loader, exported, name):
    (directory, runtime), request = exported, REQUESTS[name]
    factor = (request["size"] / request["volume"].shape).tolist()
    voxel_size = (request["voxel_size"] / np.array(factor)).tolist()
    expected = mrisr_tf.upscale(
        make_scan(request), voxel_size=voxel_size, model=runtime, **get_options(request)
    )
    assert_agrees(cpp_loader.run(directory, "volume", request), expected.voxels)


def test_volume_bytes_equals_volume(cpp_loader, repository):
    request = REQUESTS["both, sagittal"]
    expected = cpp_loader.run(repository / "mrisr/1", "volume", request)
    content = cpp_loader.run(repository / "mrisr/1", "volume_bytes", pack_inputs(request))
    assert_agrees(np.frombuffer(content, "<f4").reshape(request["size"]), expected)


def make_random_request(rng):
    shape, axis = rng.integers(2, 40, 3), rng.integers(3)
    size = np.where(rng.random(3) < 0.4, shape, rng.integers(2, 120, 3))
    lines = np.where(rng.random(3) < 0.6, shape, rng.integers(2, shape + 1))
    voxel_size = rng.choice([0.5, 1, 2, 4], 3)
    thickness = voxel_size[axis] * rng.choice([0, 0, 0, 0.25, 0.75, 1, 2])
    if thickness:
        lines[axis] = shape[axis]
    volume, lines = np.ones(shape, np.float32), lines.tolist()
    return make_volume_request(
        volume, size, voxel_size=voxel_size, lines=lines, axis=axis, thickness=thickness
    )


@pytest.mark.parametrize("seed", [1, 2])
def test_the_graph_plans_the_passes_that_the_command_does(seed):
    @tf.function(reduce_retracing=True, autograph=False)
    def plan_in_graph(inputs):
        changes = plan_axis_changes(inputs)
        responses = [changes.compute_response(axis) for axis in range(3)]
        return changes, responses, plan_passes(inputs, changes)

    rng = np.random.default_rng(seed)
    for request in (make_random_request(rng) for _ in range(100)):
        scan = make_scan(request)
        plan = plan_upscaling(
            scan,
            estimate_acquisition(scan, AcquisitionOptions(**get_options(request))),
            voxel_size=(scan.voxel_size * scan.shape / request["size"]).tolist(),
        )
        changes, responses, passes = plan_in_graph(request)
        for axis, change in enumerate(plan.changes):
            margins = int(changes.old_margin[axis]), int(changes.new_margin[axis])
            assert margins == (change.old_margin, change.new_margin)
            np.testing.assert_allclose(responses[axis], change.response, atol=1e-5)
        steps = plan.passes + ([plan.other_view] if plan.other_view else [])
        expected = [(3 - x.rows.axis - x.columns.axis, x is plan.other_view) for x in steps]
        assert (
            list(zip(passes.plane_axis.numpy(), passes.is_other_view.numpy(), strict=True))
            == expected
        )


GOOD = REQUESTS["in plane"]


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("volume must hold no NaN", {"volume": GOOD["volume"] * np.nan}),
        ("each side of size", {"size": np.int32([40, 0, 4])}),
        ("at most 134217728 voxels", {"size": np.int32([513, 512, 512])}),
        ("at most 134217728 voxels", {"size": np.int32([4096, 4096, 4])}),
        ("assertion failed", {"size": np.int32([2**31 - 1] * 3)}),
        ("assertion failed", {"volume": GOOD["volume"][:0]}),
        ("each side of volume", {"volume": np.ones((4097, 23, 4), np.float32)}),
        ("shape", {"size": np.int32([40, 35])}),
        ("slice_axis must be 0, 1 or 2", {"slice_axis": np.array(-1, np.int32)}),
        ("voxel_size must be positive", {"voxel_size": np.float32([1, 0, 5])}),
        ("voxel_size must hold no NaN", {"voxel_size": np.float32([1, np.inf, 5])}),
        ("slice_thickness must not be negative", {"slice_thickness": np.array(-1, np.float32)}),
        ("acquired_matrix must be from 1", {"acquired_matrix": np.int32([21, 23, 4])}),
        ("acquired_matrix must be from 1", {"acquired_matrix": np.int32([0, 23, 4])}),
        ("must be the slice count", {"acquired_matrix": np.int32([20, 23, 2])}),
        ("an axis of one voxel", {"size": np.int32([40, 35, 1])}),
    ],
)
def test_a_bad_volume_request_is_an_invalid_argument(cpp_loader, repository, message, fault):
    for name, inputs in (("volume", GOOD | fault), ("volume_bytes", pack_inputs(GOOD | fault))):
        code, text = cpp_loader.run(repository / "mrisr/1", name, inputs)
        assert (code, message in text) == (3, True), text
