"""Greedy non-maximum suppression: pick the best box that is left, strike out those that overlap it, and repeat."""

import math
from collections.abc import Callable

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast, reduce
from cotan._ops.creation import constant, iota, size_value
from cotan._ops.indexing import Gather
from cotan._ops.movement import StopGradient, move_axis, reshape
from cotan._transforms.control.loop import run_loop

Overlaps = Callable[[Tensor], Tensor]  # from one box's number `[images, classes, 1]` to its overlap with every box


def intersection_over_union(first: Tensor, second: Tensor) -> Overlaps:
    """For boxes with these opposite corners, `[images, classes or 1, boxes, 2]`. An empty box overlaps nothing."""
    first, second = StopGradient()(first), StopGradient()(second)
    low, high = xp.minimum(first, second), xp.maximum(first, second)
    areas, (images, classes, _, _) = reduce("multiply", high - low, [3]), shape_of(low)
    owners = reshape(iota(images), (images, 1, 1)), reshape(iota(classes), (1, classes, 1))

    def overlaps(best: Tensor) -> Tensor:
        best_low, best_high, best_area = (Gather(0)(x, *owners, best) for x in (low, high, areas))
        shared = reduce("multiply", xp.maximum(xp.minimum(high, best_high) - xp.maximum(low, best_low), 0), [3])
        return xp.where(shared > 0, shared / (areas + best_area - shared), 0)

    return overlaps


def greedy_picks(
    scores: Tensor, overlaps: Overlaps, most: Tensor, limit: Tensor, floor: Tensor, sigma: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The picks of each image and class in turn, and their scores. One that has run out picks the count of boxes.

    Only scores above `floor` compete. With a positive `sigma` a neighbour's score shrinks instead (Bodla et al., 2017).
    """
    count = size_value(shape_of(scores)[2])
    numbers, floor = iota(shape_of(scores)[2]), cast(floor, scores.dtype)

    def step(state: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        taken, left, current = state[1:]
        top = reduce("maximum", xp.where(left, current, -math.inf), [2], True)
        best = reduce("minimum", xp.where(left & (current == top), numbers, count), [2], True)
        overlap = overlaps(best)
        covered = overlap > cast(limit, overlap.dtype)
        if sigma is not None:
            weights = xp.exp(overlap * overlap * cast(xp.where(sigma > 0, -0.5 / sigma, 0), overlap.dtype))
            current = current * cast(weights, current.dtype)
            covered = xp.where(sigma > 0, current <= floor, covered)
        left = left & ~covered & (numbers != best)
        return [xp.any(left) & (taken + 1 < most), taken + 1, left, current], [best[..., 0], top[..., 0]]

    start = [xp.any(scores > floor) & (most > 0), constant(0), scores > floor, StopGradient()(scores)]
    picks, picked_scores = run_loop(step, start, [], None, conditional=True).stacked
    return move_axis(picks, 0, 2), move_axis(picked_scores, 0, 2)
