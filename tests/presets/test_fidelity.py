"""The properties that `benchmarks/fidelity.py` measures, with margins that any good model meets."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import fidelity
from mrisr_tf.evaluation.baselines import cubic, zero_fill
from mrisr_tf.runtimes import open_runtime
from tests.phantoms import folds, gain_db

SLAB = fidelity.make_slab(folds((100, 120, 12)))
SMOOTH, NOISE = fidelity.make_phantoms(12)
acquisitions = pytest.mark.parametrize(
    "acquisition", fidelity.ACQUISITIONS.values(), ids=fidelity.ACQUISITIONS
)


@pytest.fixture(scope="module")
def runtime():
    return open_runtime("fast")


@acquisitions
def test_spots_keep_their_contrast(runtime, acquisition):
    found = np.array(fidelity.measure_spot_contrasts(SLAB, acquisition, runtime))
    for kind in np.unique(found[:, :2], axis=0):
        filled, restored = found[(found[:, :2] == kind).all(1), 2:].mean(0)
        assert abs(restored - 1) < abs(filled - 1) + 0.06, kind


@acquisitions
@pytest.mark.parametrize("phantom", SMOOTH.values(), ids=SMOOTH)
def test_smooth_phantoms_stay_smooth(runtime, acquisition, phantom):
    stored = acquisition.acquire(fidelity.make_slab(phantom))
    assert abs(fidelity.restore_scan(stored, phantom.shape, runtime) - phantom).max() < 0.04


@pytest.mark.parametrize("noise", NOISE.values(), ids=NOISE)
def test_pure_noise_is_not_amplified(runtime, noise):
    stored = fidelity.make_slab(noise[:80, :80])
    result = fidelity.restore_scan(stored, noise.shape, runtime)
    assert result.std() < 1.2 * zero_fill(stored.voxels, noise.shape).std()


@pytest.mark.parametrize("noise", NOISE.values(), ids=NOISE)
def test_pure_noise_is_not_amplified_across_thick_slices(runtime, noise):
    slab = fidelity.make_slab(noise)
    stack = replace(slab, slice_axis=fidelity.THICK).replace_grid(slab.voxels[:, :32])
    result = fidelity.restore_scan(stack, noise.shape, runtime)
    assert result.std() < 1.2 * zero_fill(stack.voxels, noise.shape).std()


@pytest.mark.parametrize("acquisition", fidelity.PROFILES.values(), ids=fidelity.PROFILES)
def test_any_slice_profile_comes_near_cubic_or_above_it_without_stripes(runtime, acquisition):
    stack = acquisition.acquire(SLAB)
    result, spline = (
        fidelity.restore_scan(stack, SLAB.shape, runtime),
        cubic(stack.voxels, SLAB.shape),
    )
    is_as_assumed = acquisition.width == acquisition.stated and not acquisition.is_gaussian
    # Cubic is nearly right on this smooth phantom, so a wrong profile loses to it.
    assert gain_db(result, spline, SLAB.voxels) > (0.3 if is_as_assumed else -0.5)
    ridges, streaks = fidelity.measure_stripes(result, stack, SLAB.voxels, spline)
    assert ridges < 0.3
    assert streaks < 1


def test_the_stripe_measures_see_stripes():
    stack, truth = fidelity.Slices(5).acquire(SLAB), SLAB.voxels
    spline, blocks = cubic(stack.voxels, SLAB.shape), stack.voxels.repeat(5, fidelity.THICK)
    assert fidelity.measure_stripes(blocks, stack, truth, spline)[0] > 1
    assert fidelity.measure_stripes(truth + 50 * (np.arange(12) % 2), stack, truth, spline)[1] > 1.5
