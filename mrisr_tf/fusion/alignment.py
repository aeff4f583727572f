"""Bringing stacks into the first one's frame and onto its intensity scale."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mrisr_tf.fusion.compatibility import sort_by_overlap, validate_agreement
from mrisr_tf.fusion.consensus import Consensus, make_coarse_grid, pair_with_others
from mrisr_tf.fusion.intensity import match_intensity
from mrisr_tf.fusion.outliers import (
    reject_artefacts,
    reject_spoiled_slices,
    replace_rejected_slices,
)
from mrisr_tf.fusion.registration import GLOBAL_SIGMA, LOCAL_SIGMA, Registration
from mrisr_tf.fusion.resampling import Grid
from mrisr_tf.fusion.stack import Stack

# Fewer slices do not determine the pose of each half.
_MIN_INTERLEAVED_SLICE_COUNT = 12
# The RMS distance between the halves of a stack, in coarse voxels, above which they are split.
# Halves that did not move lie within half of this, and a half upscales worse than a whole.
_MAX_INTERLEAVE_MOTION = 0.35
# The halves' error at their own poses, over that at the shared one. An artefact or a thin overlap
# also moves a pose, but does not improve the fit of most slices.
_MAX_SPLIT_ERROR_RATIO = 0.8
# A spoiled slice biases the poses, from which its replacement is computed; so the two alternate.
_REFINEMENT_COUNT = 2


def align_stacks(stacks: Sequence[Stack]) -> list[Stack]:
    """Register the stacks, match their intensities and replace their outliers.

    Args:
        stacks: Two or more stacks. The first sets the frame and the intensity scale.

    Returns:
        The stacks in the order of the inputs. One whose odd and even slices moved apart comes
        back as two.

    Raises:
        InputError: If a stack overlaps no other, or disagrees with them after registration.
    """
    unaligned = sort_by_overlap(stacks)
    grid = make_coarse_grid(unaligned)
    stacks = _align_sequentially(unaligned, grid, _align_from_header)
    max_spacing = max(stack.grid.voxel_size[2] for stack in stacks)
    stacks = [
        reject_spoiled_slices(part, others.compare_stack(part), max_spacing)
        for stack, others in pair_with_others(stacks, grid)
        for part in _split_interleaves(stack, others)
    ]
    if len(stacks) > len(unaligned):  # Half a stack is too aliased to be the reference.
        stacks = sort_by_overlap(sorted(stacks, key=lambda stack: stack.slice_indices.step))
    if any(stack.rejected_slices for stack in stacks):
        for _ in range(_REFINEMENT_COUNT):
            pairs = pair_with_others(_align_sequentially(stacks, grid, _align_head), grid)
            stacks = [replace_rejected_slices(s, others.compare_stack(s)) for s, others in pairs]
    validate_agreement(stacks, unaligned, grid)
    pairs = pair_with_others(_align_sequentially(stacks, grid, _align_brain), grid)
    stacks = [reject_artefacts(stack, others.compare_stack(stack)) for stack, others in pairs]
    stacks.sort(key=lambda stack: (stack.index, stack.slice_indices.start))
    to_first = np.linalg.inv(stacks[0].pose)
    return [replace(stack, pose=to_first @ stack.pose) for stack in stacks]


def _align_sequentially(
    stacks: Sequence[Stack], grid: Grid, align_stack: Callable[[Stack, Consensus], Stack]
) -> list[Stack]:
    """Align each stack to all before it, so that it need not overlap the first."""
    aligned, consensus = [stacks[0]], Consensus.from_stack(stacks[0], grid)
    for stack in stacks[1:]:
        aligned.append(stack if stack.index == stacks[0].index else align_stack(stack, consensus))
        if len(aligned) < len(stacks):
            consensus += Consensus.from_stack(aligned[-1], grid)
    return aligned


def _align_from_header(stack: Stack, consensus: Consensus) -> Stack:
    for sigma in (GLOBAL_SIGMA, LOCAL_SIGMA):
        stack = Registration(consensus, sigma).register_stack(stack)
    # Shading biases the correlation and misalignment biases the gain field, so they alternate.
    return _align_head(_align_head(stack, consensus), consensus)


def _align_head(stack: Stack, consensus: Consensus) -> Stack:
    stack = match_intensity(stack, consensus.compare_stack(stack))
    return Registration(consensus, LOCAL_SIGMA).register_stack(stack)


def _align_brain(stack: Stack, consensus: Consensus) -> Stack:
    return Registration(consensus, LOCAL_SIGMA).register_brain(stack)


def _split_interleaves(stack: Stack, others: Consensus) -> list[Stack]:
    if stack.acquisition.encoding == "3D" or stack.grid.shape[2] < _MIN_INTERLEAVED_SLICE_COUNT:
        return [stack]
    registration = Registration(others, LOCAL_SIGMA)
    halves = [stack.select_parity(parity) for parity in (0, 1)]
    even, odd = map(registration.register_stack, halves)
    if even.measure_distance(odd.pose) < _MAX_INTERLEAVE_MOTION * others.grid.voxel_size[0]:
        return [stack]
    ratio = _measure_error([even, odd], others) / (_measure_error(halves, others) + 1e-9)
    return [even, odd] if ratio < _MAX_SPLIT_ERROR_RATIO else [stack]


def _measure_error(halves: Sequence[Stack], others: Consensus) -> float:
    """The sum over `halves` of the median absolute difference from `others` within the head."""
    total = 0.0
    for comparison in map(others.compare_stack, halves):
        errors = comparison.smooth_image(comparison.measured - comparison.predicted, 0.5)
        total += float(np.median(np.abs(errors[comparison.head]))) if comparison.head.any() else 1
    return total
