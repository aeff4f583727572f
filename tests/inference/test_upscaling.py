import inspect
import itertools
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import mrisr_tf
from mrisr_tf import InputError, MrisrError, degrade, upscale
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.runtimes import open_runtime
from mrisr_tf.scan import Scan
from tests.acquisition.stacks import simulate_stack
from tests.phantoms import (
    acquire,
    gain_db,
    head,
    nifti,
    oblique_affine,
    relative_error,
    resample,
    zero_fill,
)

TRUTH = head((96, 120, 3))
COARSE = acquire(TRUTH, (48, 60, 3))


def voxels(image):
    return image.get_fdata(dtype=np.float32)


@pytest.mark.parametrize("factor", [(2, 2), (3, 3), (4, 4), (2, 1), (1.5, 2.4)])
def test_it_beats_zero_filling_and_keeps_the_core(factor):
    truth = head((192, 240, 2))
    coarse = acquire(truth, (round(192 / factor[0]), round(240 / factor[1]), 2))
    result = upscale(coarse, factor=(*factor, 1))
    assert gain_db(result, zero_fill(coarse, truth.shape), truth) > 1
    assert relative_error(acquire(result, coarse.shape), coarse) < 0.01
    assert result.min() >= 0


def test_a_far_larger_factor_keeps_the_core_and_stays_near_zero_filling():
    truth = head((320, 320, 1))[:, :, 0]
    coarse = acquire(truth, (32, 32))
    result = upscale(coarse, factor=10)
    assert relative_error(acquire(result, coarse.shape), coarse) < 0.02
    assert gain_db(result, zero_fill(coarse, truth.shape), truth) > -0.5


@given(
    st.tuples(st.integers(2, 20), st.integers(2, 20), st.integers(2, 6)),
    st.tuples(*[st.floats(1, 4)] * 3),
    st.booleans(),
)
def test_any_size_and_factor_covers_the_same_field_of_view(shape, factor, is_stack):
    affine = oblique_affine((1, 1.2, 5 if is_stack else 1))
    result = upscale(nifti(np.full(shape, 7.5, np.float32), affine), factor=factor)
    assert result.shape == tuple(round(size * f) for size, f in zip(shape, factor, strict=True))
    for corner in itertools.product((0, 1), repeat=3):
        before, after = (np.multiply(corner, size) - 0.5 for size in (shape, result.shape))
        np.testing.assert_allclose(
            nib.affines.apply_affine(result.affine, after),
            nib.affines.apply_affine(affine, before),
            atol=1e-3,
        )
    np.testing.assert_allclose(voxels(result).mean(), 7.5, rtol=0.02)


@pytest.mark.parametrize(
    "options", [{}, {"factor": (3, 1.5, 1)}, {"factor": (2, 2, 3)}, {"voxel_size": 1.7}]
)
def test_a_marker_stays_at_the_same_millimetres(options):
    def centre(image):
        spot = (voxels(image) - 0.25 * voxels(image).max()).clip(0)
        return nib.affines.apply_affine(image.affine, ndimage.center_of_mass(spot))

    grid = np.indices((31, 28, 17)) - np.reshape([11.3, 17, 7.4], (3, 1, 1, 1))
    image = nifti(np.exp(-np.square(grid).sum(0) / 8).astype(np.float32))
    np.testing.assert_allclose(centre(upscale(image, **options)), centre(image), atol=0.15)


@pytest.mark.skipif(not shutil.which("mrgrid"), reason="MRtrix is not installed")
def test_the_grid_is_that_of_mrtrix(tmp_path):
    nib.save(nifti(COARSE), tmp_path / "in.nii")
    command = "mrgrid -quiet in.nii regrid -size 120,90,3 out.nii"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    ours, theirs = (
        upscale(tmp_path / "in.nii", factor=(2.5, 1.5, 1)),
        nib.load(tmp_path / "out.nii"),
    )
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-3)
    assert relative_error(voxels(ours), voxels(theirs)) < 0.2


@pytest.mark.parametrize("voxel_size", [(1, 1, 1), (1.5, 2, 6)], ids=["3D", "2D"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_order_and_direction_of_the_axes_do_not_change_the_image(order, voxel_size):
    image = nifti(acquire(head((40, 44, 12)), (20, 23, 12)), oblique_affine(voxel_size))
    reoriented = image.as_reoriented(np.array([order, (-1, 1, -1)]).T)
    for options in ({}, {"voxel_size": 0.7}):
        expected = upscale(image, **options)
        result = nib.as_closest_canonical(upscale(reoriented, **options))
        np.testing.assert_allclose(result.affine, expected.affine, atol=1e-3)
        assert relative_error(voxels(result), voxels(expected)) < 1e-5


@pytest.mark.parametrize(
    ("voxel_size", "options", "shape"),
    [
        ((1, 1, 1), {}, (24, 20, 16)),
        ((1, 1, 5), {}, (24, 20, 8)),
        ((5, 1, 1), {"factor": 3}, (12, 30, 24)),
        ((2, 2, 3), {"factor": 1.5}, (18, 15, 8)),
        ((1, 1, 1), {"factor": (2, 1, 2)}, (24, 10, 16)),
        ((1, 1, 5), {"voxel_size": 1}, (12, 10, 40)),
        ((0.5, 2, 5), {"voxel_size": (1, 1, 5)}, (6, 20, 8)),
        ((1, 1, 5), {"voxel_size": (1, 1, 10)}, (12, 10, 4)),
    ],
)
def test_options_choose_the_grid(voxel_size, options, shape):
    image = nifti(head((12, 10, 8)), oblique_affine(voxel_size))
    assert upscale(image, **options).shape == shape


@pytest.mark.parametrize("factor", [(1, 2, 2), (2, 1, 2), (2, 2, 1), (1, 1, 2)])
def test_two_axes_of_a_3d_scan_take_one_pass(factor):
    scan = Scan(voxels=head((12, 10, 8)), affine=np.eye(4), slice_axis=2)
    assert len(plan_upscaling(scan, factor=factor).passes) == 1


def test_a_coarser_axis_is_truncated_in_k_space():
    image = nifti(TRUTH + 500, oblique_affine((1, 1, 5)))
    result = upscale(image, voxel_size=(96 / 45, 120 / 61, 5))
    assert relative_error(voxels(result), acquire(TRUTH + 500, (45, 61, 3))) < 1e-3


def test_a_zero_filled_scan_is_restored_from_its_band():
    stored = abs(resample(resample(TRUTH, (48, 60, 3)), TRUTH.shape)).astype(np.float32)
    by_default = voxels(upscale(nifti(stored)))
    assert gain_db(by_default, stored, TRUTH) > 1
    np.testing.assert_array_equal(voxels(upscale(nifti(stored), factor=1)), by_default)
    assert upscale(nifti(stored), acquired_matrix=(72, 120)).shape == (144, 240, 3)


def test_three_fourier_axes_beat_zero_filling():
    truth = head((48, 48, 32))
    coarse = degrade(truth, factor=2)
    assert relative_error(coarse, acquire(truth, (24, 24, 16))) < 0.01
    result = upscale(coarse)
    assert gain_db(result, zero_fill(coarse, truth.shape), truth) > 0.5
    assert relative_error(acquire(result, coarse.shape), coarse) < 0.015


def test_thick_slices_beat_interpolation_and_their_ends_do_not_wrap():
    truth = np.moveaxis(head((96, 48, 4))[:60], 0, 2)
    thick = simulate_stack(truth, spacing=5, noise=0).voxels
    image = nifti(thick, oblique_affine((1, 1, 5)))
    result = upscale(image, voxel_size=1, slice_thickness=5)
    cubic = ndimage.zoom(thick, (1, 1, 5), mode="nearest", grid_mode=True)
    assert gain_db(voxels(result), cubic, truth) > 1
    assert relative_error(voxels(result)[:, :, -2:], truth[:, :, -2:]) < 0.2
    assert relative_error(voxels(degrade(result, factor=(1, 1, 5))), thick) < 0.01


def test_the_ends_of_a_slab_cut_from_a_3d_scan_do_not_bleed_into_each_other():
    slab = COARSE[:, :, :1] * np.linspace(1, 2, 8)
    brightness = upscale(slab, factor=(1, 1, 2)).mean((0, 1)) / COARSE[:, :, 0].mean()
    np.testing.assert_allclose(brightness, 1 + (np.arange(16) - 0.5) / 14, atol=0.04)


def test_signed_maps_are_not_clipped():
    coarse = resample(TRUTH - 600, (47, 59, 3)).real
    result = upscale(coarse, factor=(2, 2, 1))
    assert relative_error(resample(result, coarse.shape).real, coarse) < 1e-4


@pytest.mark.parametrize(
    "truth",
    [TRUTH - 500, -TRUTH, TRUTH - 5000, np.where(TRUTH > 300, TRUTH - 700, 0)],
    ids=["centred", "negated", "far below zero", "centred within a mask"],
)
def test_normalised_images_gain_too(truth):
    coarse = resample(truth, COARSE.shape).real
    baseline = resample(coarse, truth.shape).real
    assert gain_db(upscale(coarse, factor=(2, 2, 1)), baseline, truth) > 1


def test_integers_near_their_limit_do_not_wrap():
    stored = np.rint(COARSE * 65535 / COARSE.max()).astype(np.uint16)
    result = upscale(stored, factor=(2, 2, 1))
    assert result.dtype == np.float32
    assert relative_error(acquire(result, stored.shape), stored) < 0.01


@pytest.mark.parametrize("outside", [0, np.nan])
@pytest.mark.parametrize("factor", [(2, 2, 1), (2, 2, 2)])
def test_a_stripped_background_and_a_blank_slice_stay_zero(outside, factor):
    x, y, z = np.indices((24, 28, 6))
    brain = (np.hypot(x - 12, y - 13) < 8) & (z > 0)
    result = upscale(np.where(brain, head(brain.shape), outside), factor=factor)
    brain = np.kron(brain, np.ones(factor)) > 0
    assert not result[~brain].any()
    assert np.mean(result[brain] > 0) > 0.99


def test_a_lone_nan_does_not_spread():
    holed = COARSE.copy()
    holed[24, 30, 1], holed[10, 30, 0] = np.nan, np.inf
    result, expected = (upscale(array, factor=(2, 2, 1)) for array in (holed, COARSE))
    assert relative_error(result, expected) < 0.01


@pytest.mark.parametrize("peak", [1e-36, 3.4e38])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_values_at_the_ends_of_float32_stay_finite_and_give_the_same_image(peak, sign):
    ordinary = nifti(sign * head((24, 28, 8)), oblique_affine((1, 1, 3)))
    scale = peak / float(np.abs(ordinary.dataobj).max())
    extreme = nifti(np.float32(ordinary.get_fdata() * scale), ordinary.affine)
    for operation in (partial(upscale, voxel_size=0.8), partial(degrade, factor=2)):
        expected = (operation(ordinary).get_fdata() * scale).clip(-3.4e38, 3.4e38)
        assert relative_error(operation(extreme).get_fdata(), expected) < 1e-3


def test_a_model_that_returns_nan_is_an_error():
    class BrokenRuntime:
        spec = open_runtime("fast").spec

        def run_slices(self, *arguments):
            yield from (np.nan * b for b in open_runtime("fast").run_slices(*arguments))

    with pytest.raises(MrisrError, match="NaN"):
        upscale(COARSE, server=BrokenRuntime())


def test_slight_undershoot_does_not_make_a_magnitude_signed():
    expected, undershot = upscale(COARSE, factor=(2, 2, 1)), COARSE.copy()
    undershot[0, 0] = -3
    result = upscale(undershot, factor=(2, 2, 1))
    assert result.min() >= 0
    assert relative_error(result, expected) < 0.002


def test_a_series_goes_volume_by_volume():
    series = np.stack([COARSE, 1e-3 * COARSE[::-1]], 3)
    result = voxels(upscale(nifti(series)))
    for index in range(2):
        np.testing.assert_array_equal(
            result[..., index], voxels(upscale(nifti(series[..., index])))
        )


def test_an_image_from_a_file_keeps_its_sidecar_and_its_faults(tmp_path):
    path = tmp_path / "t2.nii.gz"
    nib.save(nifti(COARSE, oblique_affine((2, 2, 2))), path)
    (tmp_path / "t2.json").write_text('{"MRAcquisitionType": "2D"}')
    assert upscale(nib.load(path)).shape == TRUTH.shape
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(InputError, match="cut off"):
        upscale(nib.load(path))


def test_a_lone_slice_takes_one_factor_or_two():
    expected = upscale(COARSE[:, :, :1], factor=(2, 3, 1))[:, :, 0]
    assert relative_error(upscale(COARSE[:, :, 0], factor=(2, 3)), expected) < 1e-5
    assert upscale(COARSE[:, :, 0]).shape == (96, 120)
    assert upscale(COARSE[None, :, :, 0]).shape == (1, 96, 120)


def test_the_callers_image_is_not_changed():
    array = COARSE.copy()
    array[0, 0, 0] = np.nan
    array.flags.writeable = False
    image = nifti(array)
    header, affine = image.header.binaryblock, image.affine.copy()
    unchanged = upscale(image, factor=1)
    upscale(image, voxel_size=1.4)
    assert image.header.binaryblock == header
    np.testing.assert_array_equal(image.affine, affine)
    assert not np.shares_memory(np.asarray(unchanged.dataobj), array)


def test_threads_and_concurrent_calls_give_the_same_image():
    stack = np.tile(COARSE, (1, 1, 10))
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda n: upscale(stack, factor=(2, 2, 1), threads=n), (1, 2, 5))
    assert all(relative_error(other, first) < 1e-5 for other in others)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"factor": 0}, "at least 1"),
        ({"factor": 0.5}, "at least 1"),
        ({"factor": float("nan")}, "finite"),
        ({"factor": (2, 2)}, "one an axis"),
        ({"factor": "big"}, "finite number"),
        ({"factor": 1000}, "limit"),
        ({"factor": 1e308}, "limit"),
        ({"voxel_size": 0}, "above 0"),
        ({"voxel_size": 1e-320}, "limit"),
        ({"voxel_size": 500}, "at least 2 voxels"),
        ({"factor": 2, "voxel_size": 1}, "only one"),
        ({"acquired_matrix": (49, 60)}, "acquired matrix"),
        ({"acquired_matrix": (24.5, 60)}, "acquired matrix"),
        ({"model": "fastest"}, "no model 'fastest'"),
        ({"threads": 0}, "threads"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_senseless_options_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        upscale(COARSE, **options)


@pytest.mark.parametrize("array", [[], 3.0, np.ones(9), np.ones((2,) * 5), [["a", "b"]] * 2, None])
def test_what_is_not_an_image_is_refused(array):
    with pytest.raises(InputError):
        upscale(array)


def test_upscaling_imports_neither_tensorflow_nor_scipys_filters():
    script = (
        "import sys, numpy, mrisr_tf; mrisr_tf.upscale(numpy.tri(64) * numpy.random.rand(64, 64));"
        "print(sorted({'tensorflow', 'keras', 'scipy.ndimage', 'scipy.fft'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_every_public_name_resolves():
    values = [getattr(mrisr_tf, name) for name in mrisr_tf.__all__]
    assert all(callable(value) or inspect.ismodule(value) for value in values)
