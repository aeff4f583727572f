import numpy as np
import pytest

from mrisr_tf import upscale
from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.acquisition.parameters import AcquisitionOptions
from mrisr_tf.acquisition.support import estimate_mask_value, fill_mask, find_cut_axes, find_mask
from mrisr_tf.inference.data_consistency import measure_data_consistency_error
from mrisr_tf.inference.degrading import plan_degrading, run_degrading
from mrisr_tf.inference.passes import run_plan
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.runtimes import open_runtime
from mrisr_tf.scan import Scan
from tests.acquisition.stacks import make_texture, simulate_stack
from tests.phantoms import acquire, gain_db, head, relative_error, zero_fill

HEAD = head((48, 56, 6))
X, Y, Z = np.indices(HEAD.shape)
BRAIN = np.hypot(X - 24, Y - 28) < 15
FACE = X + Y < 30


@pytest.mark.parametrize(
    ("volume", "expected"),
    [
        (HEAD, None),
        (np.where(HEAD < 5, 0, HEAD), None),
        (np.rint((HEAD - 620) / 40) + (HEAD < 300) * HEAD / 100, None),
        (np.zeros_like(HEAD), None),
        (HEAD * BRAIN, 0),
        (np.where(BRAIN, HEAD, np.nan), 0),
        (HEAD * ~FACE, 0),
        (HEAD * (Z > 0), 0),
        ((HEAD * BRAIN - 200) / 100, -2),
    ],
    ids=[
        "plain",
        "zeros in air",
        "signed",
        "blank",
        "zeros",
        "NaN",
        "defaced",
        "padded",
        "z-score",
    ],
)
def test_a_mask_is_found_where_it_cuts_through_tissue(volume, expected):
    assert estimate_mask_value(volume.astype("f")) == expected


def test_filling_continues_tissue_and_changes_no_measured_voxel():
    filled = fill_mask(np.float32(7 * BRAIN), ~BRAIN, voxel_size=np.array([1, 1, 5.0]))
    np.testing.assert_allclose(filled[np.hypot(X - 24, Y - 28) < 18], 7, rtol=1e-5)
    assert not filled[0, 0].any()
    np.testing.assert_array_equal(fill_mask(HEAD, FACE, voxel_size=np.ones(3))[~FACE], HEAD[~FACE])


@pytest.mark.parametrize("outside", [0, np.nan, -900])
@pytest.mark.parametrize("factor", [(2, 2, 1), (1, 1, 4)], ids=["in plane", "through plane"])
def test_a_mask_leaves_no_rim(outside, factor):
    stack = simulate_stack(make_texture()[:32, :32, :48])
    x, y, z = np.indices(stack.shape)
    inside = np.hypot(np.hypot(x - 16, y - 16), 4 * z - 22) < 14
    offset = min(outside, 0) if np.isfinite(outside) else 0
    masked = stack.replace_voxels(np.where(inside, stack.voxels + offset, np.float32(outside)))
    plan, runtime = plan_upscaling(masked, factor=factor), open_runtime("fast")
    result = run_plan(plan, runtime)
    whole = run_plan(plan_upscaling(stack, factor=factor), runtime).voxels
    inside = np.kron(inside, np.ones(factor)) > 0
    assert (result.voxels[~inside] == offset).all()
    assert np.quantile(np.abs(result.voxels - offset - whole)[inside], 0.995) < 0.12 * whole.mean()
    assert measure_data_consistency_error(plan, result) < 3


def test_only_ends_that_do_not_meet_are_cuts():
    assert find_cut_axes(HEAD, [0, 1]) == ()
    aliased = np.roll(np.pad(HEAD, [(0, 0), (20, 20), (0, 0)]), 8, 0)
    assert find_cut_axes(aliased, [0, 1]) == ()
    half = make_texture()[:16, :32, :6]
    assert 0 in find_cut_axes(np.r_[half, np.roll(half[::-1], 2, 1)], [0])  # Almost symmetric.
    assert find_cut_axes(HEAD[20:], [0, 1]) == (0,)


@pytest.mark.parametrize("is_zero_filled", [False, True])
def test_a_cut_edge_does_not_ring(is_zero_filled):
    truth = head((96, 120, 2))
    stored = acquire(truth, (48, 60, 2))
    stored = zero_fill(stored, truth.shape)[40:] if is_zero_filled else stored[20:]
    scan = Scan(voxels=stored, affine=np.diag([1, 1, 5, 1.0]))
    acquisition = estimate_acquisition(scan, AcquisitionOptions(acquired_matrix=(28, 60)))
    plan = plan_upscaling(scan, acquisition, factor=1 if is_zero_filled else 2)
    result = run_plan(plan, open_runtime("fast")).voxels
    assert relative_error(result[:3], truth[40:43]) < 0.08
    assert result[-2:].mean() < 1.2 * truth[-2:].mean() + 10
    assert gain_db(result, zero_fill(stored, result.shape), truth[40:]) > 1


def test_a_masked_map_keeps_its_range_and_its_mask():
    values = np.where(BRAIN, (HEAD / 700).clip(0.75, 1), 0).astype("f")
    result = upscale(values, factor=(2, 2, 1), image_type="map")
    inside = np.kron(BRAIN, np.ones((2, 2, 1))) > 0
    assert (result[inside].min(), result.max(), result[~inside].max()) == (0.75, 1, 0)


def test_thin_zeros_are_anatomy_unless_the_scan_is_stripped():
    x, y, _ = np.indices((96, 112, 2))
    radius, volume = np.hypot(x - 47.5, y - 55.5), head((96, 112, 2))
    is_face, is_padding, is_vessel = x + y < 50, y == 0, (abs(x - 47.5) < 1) & (abs(radius) < 20)
    clipped = np.where((volume < 4) | is_face | is_padding | is_vessel, 0, volume)
    mask = find_mask(clipped, 0, slice_axis=2, is_signed=False)
    assert mask[is_face | is_padding].all()
    assert not mask[is_vessel].any()
    stripped = np.where((radius > 30) | is_vessel, 0, volume)
    assert (find_mask(stripped, 0, slice_axis=2, is_signed=False) == (stripped == 0)).all()


def test_a_real_part_keeps_its_small_negative_values():
    voxels = HEAD.copy()
    voxels[22:26, 26:30] = np.random.default_rng(0).normal(-150, 3, (4, 4, 6))
    scan = Scan(voxels=voxels, affine=np.diag([1, 1, 5, 1.0]), image_type_codes=("R",))
    result = run_plan(plan_upscaling(scan, factor=2), open_runtime("fast")).voxels
    assert result[46:50, 54:58].mean() == pytest.approx(-150, rel=0.3)
    assert run_degrading(plan_degrading(scan, factor=2)).voxels.min() < -75
