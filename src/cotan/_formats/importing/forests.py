"""Ensembles of decision trees as flat tables, which a row walks down for several trees at once.

Every kind of test becomes `x[feature] <= threshold`, which NaN fails. Each node owns two neighbouring slots, which
hold the tests of its children, so a step is `slot = first_child[slot] + (the test fails)`. For example:

    x0 <= 5 ? A : (x1 <= 2 ? B : C)      slot         0    1    2    3    4 (the root)
                                         threshold    nan  2    nan  nan  5
                                         first child  -1   2    1    2    0

A leaf always fails its test, and so steps to its own slot. The work is the depth reached, not the size of the trees.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.budgets import FillBudget
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INT32, INT64, identity
from cotan._ir.errors import FormatError, UnsupportedError
from cotan._ops.checks import require_size
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, elementwise
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import StopGradient, concat, full, insert_axes, reshape, slice_axis
from cotan._ops.reduction import reduce
from cotan._transforms.control.loop import run_loop

DEPTH_LIMIT = 10_000
_TREES_AT_ONCE = 16  # their walks do not wait for each other's reads
_ROWS_AT_ONCE = 256  # they go down the same trees while those are in the cache


class Test(IntEnum):
    AT_MOST = 0
    BELOW = 1
    AT_LEAST = 2
    ABOVE = 3
    EQUAL = 4
    UNEQUAL = 5
    MEMBER = 6


class Splits(NamedTuple):
    """The inner nodes. A child is the number of one of them, or `~n` for the leaf `n`."""

    tests: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    nan_passes: np.ndarray
    on_true: np.ndarray
    on_false: np.ndarray


class Votes(NamedTuple):
    """What the leaves give to the targets. A leaf may have any number of votes."""

    leaves: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


class Forest:
    """`members` has a set for each `MEMBER` test, and `combiner` is "add", "minimum" or "maximum"."""

    def __init__(
        self, roots: np.ndarray, splits: Splits, members: list[np.ndarray], votes: Votes, targets: int, combiner: str
    ) -> None:
        _check(roots, splits, votes, targets)
        self.targets, self.combiner = targets, combiner
        self.features = int(splits.features.max(initial=0)) + 1
        splits = _without_sets(splits, members)
        tests, features, thresholds, on_true, on_false = _as_upper_bounds(splits)
        self.negates = bool(np.any(tests >= Test.AT_LEAST))
        features = features + self.features * (tests >= Test.AT_LEAST)  # a row is followed by its negation
        # One more leaf, with no votes, stands for the trees that fill up the last group.
        blank = max(int(votes.leaves.max(initial=0)), *(~int(x.min(initial=0)) for x in (roots, on_true, on_false))) + 1
        width = min(_TREES_AT_ONCE, len(roots))
        padded = np.append(roots, np.full(-len(roots) % width, ~blank))
        held = np.concatenate([np.stack([on_true, on_false], 1).reshape(-1), padded])  # the node or leaf in each slot
        inner, slots = held >= 0, np.arange(len(held))

        # A link is `first child << shift | feature`, so that a step reads both at once.
        self.shift = (self.features * (1 + self.negates) - 1).bit_length()
        dtype = INT32 if len(held) << self.shift < 2**31 else INT64
        links, limits = (slots - 1) << self.shift, np.full(len(held), np.nan, thresholds.dtype)
        links[inner] = (2 * held[inner]) << self.shift | features[held[inner]]
        limits[inner] = thresholds[held[inner]]
        self.links, self.limits = Tensor(links.astype(dtype)), Tensor(limits)
        self.roots = Tensor(slots[-len(padded) :].reshape(-1, width).astype(dtype))
        self.leaves = Tensor(np.where(inner, blank, ~held).astype(dtype))
        self.weights, self.places = _by_leaf(votes, blank + 1, targets, combiner)

    def __call__(self, x: Tensor) -> Tensor:
        """`[rows, targets]` in float64, for `x` in the thresholds' dtype. A target with no vote has the identity."""
        count, given = shape_of(x)
        require_size(given - self.features, "the trees read {} features, but are given {}", self.features, given)
        x = slice_axis(StopGradient()(x), 1, 0, self.features)
        x = concat([x, -x], 1) if self.negates else x
        blocks = sizes.ceildiv(count, _ROWS_AT_ONCE)
        rows = sizes.floordiv(count + blocks - 1, sizes.maximum(blocks, 1))
        rows = sizes.maximum(rows, 0)

        def of_block(_: list[Tensor], numbers: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            block = Gather(0)(x, numbers[0])  # rows past the end are zeros

            def add_trees(totals: list[Tensor], roots: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
                def of_row(_: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
                    return [], [self._leaves(roots[0], row[0])]

                return [self._with_votes(totals[0], run_loop(of_row, [], [block], rows).stacked[0])], []

            start = full((rows, self.targets), identity(self.combiner, FLOAT64), FLOAT64)
            return [], run_loop(add_trees, [start], [self.roots], len(self.roots)).carries

        (stacked,) = run_loop(of_block, [], [reshape(iota(blocks * rows), (blocks, rows))], blocks).stacked
        return Gather(0)(reshape(stacked, (blocks * rows, self.targets)), iota(count))

    def _leaves(self, roots: Tensor, row: Tensor) -> Tensor:
        def at(slots: Tensor) -> list[Tensor]:
            links = _read(self.links, slots)
            return [reduce("maximum", (links >> self.shift) + 1 != slots), slots, links]

        def descend(state: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            slots, links = state[1:]
            passes = _read(row, links & ((1 << self.shift) - 1)) <= _read(self.limits, slots)
            return at((links >> self.shift) + cast(~passes, links.dtype)), []

        return _read(self.leaves, run_loop(descend, at(roots), [], None, conditional=True).carries[1])

    def _with_votes(self, totals: Tensor, leaves: Tensor) -> Tensor:
        weights = cast(_read(self.weights, leaves), FLOAT64)
        if self.places is None:
            return elementwise(self.combiner, totals, reduce(self.combiner, weights, [1]))
        rows = insert_axes(iota(shape_of(totals)[0]), [1, 2])
        return scatter(totals, weights, [rows, cast(_read(self.places, leaves), INT64)], self.combiner)


def _read(table: Tensor, at: Tensor) -> Tensor:
    return Gather(0)(table, cast(at, INT64))


def _check(roots: np.ndarray, splits: Splits, votes: Votes, targets: int) -> None:
    count = len(splits.tests)
    if len({*map(len, splits)}) > 1 or len({*map(len, votes)}) > 1 or not len(roots):
        raise FormatError("its lists of nodes or of leaves differ in length, or it has no tree")
    if any(np.any(x >= count) for x in (roots, splits.on_true, splits.on_false)):
        raise FormatError("it points to a node that it does not have")
    if np.any((splits.features < 0) | (splits.features >> 30 > 0)) or np.any(splits.tests > Test.MEMBER):
        raise FormatError("a node has a feature or a mode that does not exist")
    if np.any((votes.targets < 0) | (votes.targets >= targets)):
        raise FormatError(f"a leaf votes for a target that is not among the {targets}")
    children = np.stack([splits.on_true, splits.on_false], 1)
    parents = np.bincount(children[children >= 0], minlength=count)
    level = np.flatnonzero(parents == 0)
    for _ in range(DEPTH_LIMIT):  # peel off the nodes that have no parent left
        below = children[level].reshape(-1)
        np.subtract.at(parents, below := below[below >= 0], 1)
        if not (level := np.unique(below[parents[below] == 0])).size:
            break
    else:
        raise UnsupportedError(f"a tree is more than {DEPTH_LIMIT:,} deep, which is the limit")
    if parents.any():
        raise FormatError("a tree has a cycle")


def _without_sets(splits: Splits, members: list[np.ndarray]) -> Splits:
    """Each test of equality or membership as a bisection, by further nodes.

    The set {2, 7} has the cuts `< 2`, `<= 2`, `< 7` and `<= 7`. A member fails an odd number of them.
    """
    rows: list[tuple[int, int, float, bool, int, int]] = []
    sets, count = iter(members), len(splits.tests)

    def bisection(values: np.ndarray, low: int, high: int, feature: int, ends: tuple[int, int]) -> int:
        if low == high:
            return ends[low % 2]
        cut = (low + high) // 2
        below, above = (bisection(values, *part, feature, ends) for part in ((low, cut), (cut + 1, high)))
        rows.append((Test.AT_MOST if cut % 2 else Test.BELOW, feature, values[cut // 2], False, below, above))
        return count + len(rows) - 1

    splits = Splits(*map(np.copy, splits))
    for at in np.flatnonzero(splits.tests >= Test.EQUAL):
        test, feature, threshold, nan_passes, on_true, on_false = (column[at] for column in splits)
        values = next(sets, None) if test == Test.MEMBER else np.array([threshold])
        if values is None:
            raise FormatError("it has fewer sets than tests of membership")
        values = np.unique(values[values == values])
        ends = (on_true, on_false) if test == Test.UNEQUAL else (on_false, on_true)
        search = bisection(values, 0, 2 * len(values), feature, ends)
        # What is left in its place only tells numbers from NaN.
        kept = Test.AT_MOST, feature, np.inf, False, search, on_true if nan_passes else ends[0]
        for column, entry in zip(splits, kept):
            column[at] = entry
    return Splits(*(np.append(a, np.array(b, a.dtype)) for a, b in zip(splits, zip(*rows)))) if rows else splits


def _as_upper_bounds(splits: Splits) -> tuple[np.ndarray, ...]:
    """Tests of `x <= threshold`, or from `AT_LEAST` on of `-x <= threshold`. One that NaN passes is reversed."""
    tests, features, thresholds, flips, on_true, on_false = splits
    is_nan = thresholds != thresholds
    tests, thresholds = np.where(is_nan, Test.BELOW, tests), np.where(is_nan, -np.inf, thresholds)
    tests = np.where(flips, Test.ABOVE - tests, tests)
    thresholds = np.where(tests >= Test.AT_LEAST, -thresholds, thresholds)
    with np.errstate(all="ignore"):
        lower = np.where(thresholds == -np.inf, np.nan, np.nextafter(thresholds, -np.inf))
    thresholds = np.where((tests == Test.BELOW) | (tests == Test.ABOVE), lower, thresholds)
    return tests, features, thresholds, np.where(flips, on_false, on_true), np.where(flips, on_true, on_false)


def _by_leaf(votes: Votes, leaves: int, targets: int, combiner: str) -> tuple[Tensor, Tensor | None]:
    """A row of weights for each leaf: one for every target or, if its votes are far fewer, with a row of targets."""
    counts = np.bincount(votes.leaves, minlength=1)
    is_sparse = 8 * counts.max() < targets
    width = max(int(counts.max()), 1) if is_sparse else targets
    FillBudget().take(leaves * width + targets, len(votes.weights), f"its leaves make a table of {leaves} by {width}")
    weights = np.full((leaves, width), identity(combiner, FLOAT64), votes.weights.dtype)
    if not is_sparse:
        getattr(np, combiner).at(weights, (votes.leaves, votes.targets), votes.weights)
        return Tensor(weights), None
    order, places = np.argsort(votes.leaves, kind="stable"), np.zeros((leaves, width), INT32)
    at = votes.leaves[order], np.arange(len(order)) - (np.cumsum(counts) - counts)[votes.leaves[order]]
    weights[at], places[at] = votes.weights[order], votes.targets[order]
    return Tensor(weights), Tensor(places)
