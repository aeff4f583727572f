"""Refusing stacks whose voxels do not show the same head with the same contrast."""

from collections.abc import Sequence

import numpy as np

from mrisr_tf.errors import InputError
from mrisr_tf.fusion.consensus import Comparison, Consensus
from mrisr_tf.fusion.registration import GLOBAL_SIGMA, LOCAL_SIGMA, Registration
from mrisr_tf.fusion.resampling import Grid
from mrisr_tf.fusion.stack import Stack

# Of the smaller stack's head. Less does not determine a pose and a gain field.
_MIN_OVERLAP_FRACTION = 0.1
_MIN_VOXEL_COUNT = 100
# Stacks of one head and contrast reach 0.85, even years apart. Other heads or contrasts reach 0.71.
_MIN_CORRELATION = 0.75
# Different contrasts of one head reach 0.7, and different heads 0.53. It selects only the message.
_MIN_EDGE_SIMILARITY = 0.55
# In units of the tissue intensity: more than ringing or noise moves a stack's background.
_MAX_ZERO_LEVEL_SHIFT = 0.1


def validate_zero_levels(stacks: Sequence[Stack]) -> None:
    """Refuse stacks that were z-scored one by one, since no gain can match their backgrounds."""
    percentiles = np.minimum([np.percentile(stack.slices, (2, 25)) for stack in stacks], 0)
    backgrounds, quartiles = percentiles.T
    low, high = backgrounds.argmin(), backgrounds.argmax()
    # A signed image has negative tissue too, but in less than a quarter of its voxels.
    if min(backgrounds[high] - backgrounds[low], -quartiles.min()) > _MAX_ZERO_LEVEL_SHIFT:
        raise InputError(
            f"{stacks[low].name} and {stacks[high].name} have different zero levels: their "
            f"backgrounds lie at {backgrounds[low]:.2f} and {backgrounds[high]:.2f} times the "
            "tissue intensity; give the stacks before any normalisation."
        )


def sort_by_overlap(stacks: Sequence[Stack]) -> list[Stack]:
    """Order `stacks` so that each after the first overlaps an earlier one, as much as it can."""
    points = [stack.sample_head_points() for stack in stacks]
    order, overlaps = [0], dict.fromkeys(range(1, len(stacks)), 0.0)
    while overlaps:
        for index in overlaps:
            fractions = (
                _compute_inside_fraction(points[one], stacks[other].grid)
                for one, other in ((index, order[-1]), (order[-1], index))
            )
            overlaps[index] = max(overlaps[index], *fractions)
        order.append(max(overlaps, key=lambda index: round(overlaps[index], 1)))
        if (fraction := overlaps.pop(order[-1])) < _MIN_OVERLAP_FRACTION:
            raise InputError(
                f"{stacks[order[-1]].name} and {stacks[0].name} do not overlap: in scanner "
                f"coordinates they share {fraction:.0%} of the head, and fusion needs "
                f"{_MIN_OVERLAP_FRACTION:.0%}; give stacks of one examination."
            )
    return [stacks[index] for index in order]


def _compute_inside_fraction(points: np.ndarray, grid: Grid) -> float:
    indices = grid.get_indices(points) + 0.5
    return float(((indices >= 0) & (indices <= grid.shape)).all(1).mean())


def validate_agreement(aligned: Sequence[Stack], unaligned: Sequence[Stack], grid: Grid) -> None:
    """Refuse stacks unless each of `aligned` shows the same structures as those before it.

    Args:
        aligned: The stacks after registration.
        unaligned: The stacks before it, from which the cause of a refusal is found.
        grid: The coarse grid.

    Raises:
        InputError: With the stack that agrees least, and the cause.
    """
    consensus, correlations = Consensus.from_stack(aligned[0], grid), []
    for stack in aligned[1:]:
        if stack.index != aligned[0].index:
            correlations.append((_compute_correlation(consensus.compare_stack(stack)), stack))
        if stack is not aligned[-1]:
            consensus += Consensus.from_stack(stack, grid)
    correlation, worst = min(correlations, key=lambda pair: pair[0])
    if correlation >= _MIN_CORRELATION:
        return

    by_index = {stack.index: stack for stack in unaligned}
    first, stack = by_index[aligned[0].index], by_index[worst.index]
    consensus = Consensus.from_stack(first, grid)
    candidates = [stack]
    for sigma in (GLOBAL_SIGMA, LOCAL_SIGMA):
        registration = Registration(consensus, sigma, is_multimodal=True)
        candidates.append(registration.register_stack(candidates[-1]))
    similarity = max(_compute_edge_similarity(consensus.compare_stack(c)) for c in candidates)
    evidence = f"correlate by {correlation:.2f}, and fusion needs {_MIN_CORRELATION}"
    if similarity >= _MIN_EDGE_SIMILARITY:
        raise InputError(
            f"{stack.name} and {first.name} have different contrasts: their edges line up, but "
            f"their intensities {evidence}; fuse each contrast separately."
        )
    raise InputError(
        f"{stack.name} and {first.name} show different heads or contrasts, or their alignment "
        f"failed: after registration they {evidence}; check that they are one person's, and "
        "within 30 degrees and 30 mm of each other."
    )


def _compute_correlation(comparison: Comparison) -> float:
    """The correlation in a band that both images resolve, and that shading does not reach.

    The scalp is alike in different heads and contrasts, so the interior must also pass alone.
    """
    head = comparison.head
    if head.sum() < _MIN_VOXEL_COUNT:
        return 0.0
    measured, predicted = (
        comparison.smooth_image(image, 0.8) - comparison.smooth_image(image, 3)
        for image in (comparison.measured, comparison.predicted)
    )
    return min(_compute_cosine(measured[m], predicted[m]) for m in (head, comparison.interior))


def _compute_edge_similarity(comparison: Comparison) -> float:
    """How parallel the edges of the two images are, whichever side of each is brighter."""
    orientations = []
    for image in (comparison.measured, comparison.predicted):
        rows, columns = np.gradient(comparison.smooth_image(image, 0.7), axis=(0, 1))
        squares = np.square(rows + 1j * columns)[comparison.interior]
        if len(squares) < _MIN_VOXEL_COUNT:
            return 0.0
        orientations.append(squares / (np.abs(squares) + np.median(np.abs(squares)) + 1e-12))
    return _compute_cosine(*orientations)


def _compute_cosine(first: np.ndarray, second: np.ndarray) -> float:
    norms = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.vdot(first, second).real / norms) if norms else 0.0
