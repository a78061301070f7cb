"""Adaptive quadrature: Gauss-Kronrod rules, bisection, and extrapolation towards singularities.

The plan is that of QUADPACK's QAGS (Piessens et al., 1983). Near `1 / sqrt(x)` at 0, bisection alone gains little:

    depth of the interval at 0     1        2        3        4
    error of the total             2.3e-2   1.6e-2   1.1e-2   8.1e-3

But once all other intervals are accurate, those errors form a geometric sequence, and Wynn's epsilon algorithm gives
its limit. That is only trusted at the given edges: round a jump elsewhere, the totals can agree by chance.
The integrand gives a vector, and each of its elements must converge.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._scipy.solving import EPSILON, TINY, choose
from cotan._transforms.api.control_flow import cond, scan, while_loop
from cotan._transforms.api.vmap import vmap

Integrand = Callable[[Tensor], Tensor]
_COLUMNS = 13  # of the epsilon table
_DEEP = 20  # bisections

# The 21-point Kronrod rule on [-1, 1], from its end to its middle. Every other node is the 10-point Gauss rule's.
# fmt: off
_NODES = (
    0.995657163025808081, 0.973906528517171720, 0.930157491355708226, 0.865063366688984511, 0.780817726586416897,
    0.679409568299024406, 0.562757134668604683, 0.433395394129247191, 0.294392862701460198, 0.148874338981631211, 0.0,
)
_KRONROD = (
    0.011694638867371874, 0.032558162307964727, 0.054755896574351996, 0.075039674810919953, 0.093125454583697606,
    0.109387158802297642, 0.123491976262065851, 0.134709217311473326, 0.142775938577060081, 0.147739104901338491,
    0.149445554002916906,
)
_GAUSS = (
    0, 0.066671344308688138, 0, 0.149451349150580593, 0, 0.219086362515982044, 0, 0.269266719309996355, 0,
    0.295524224714752870, 0,
)
# fmt: on
NODES = np.array([*(-x for x in _NODES), *_NODES[-2::-1]])
KRONROD, GAUSS = (np.array([*half, *half[-2::-1]]) for half in (_KRONROD, _GAUSS))


class Estimate(NamedTuple):
    """Each has the integrand's elements on its last axis."""

    value: Tensor
    error: Tensor
    magnitude: Tensor  # the integral of the absolute value


def _rule(f: Integrand, low: Tensor, high: Tensor) -> Estimate:
    """A row for each interval."""
    half = (high / 2 - low / 2)[:, None]
    points = low[:, None] + half + half * NODES
    values = vmap(f)(xp.ravel(points))
    values = xp.where(half[:, None] == 0, 0, xp.reshape(values, (*points.shape, values.shape[1])))

    def total(weights: np.ndarray, x: Tensor) -> Tensor:
        return xp.sum(weights[:, None] * x, axis=1)

    fine = total(KRONROD, values)
    spread = total(KRONROD, abs(values - fine[:, None] / 2))
    # The two rules differ by the error of the coarser. That of the finer is a higher power of it.
    ratio = xp.minimum(200 * abs(total(KRONROD - GAUSS, values)) / (spread + TINY), 1)
    return Estimate(half * fine, abs(half) * spread * ratio * xp.sqrt(ratio), abs(half) * total(KRONROD, abs(values)))


class _Limit(NamedTuple):
    """The extrapolation of a sequence of totals."""

    diagonal: Tensor  # the last of the epsilon table
    changes: Tensor  # how far each of its entries moved
    value: Tensor
    error: Tensor


def _extended(limit: _Limit, total: Tensor, slack: Tensor) -> _Limit:
    """With one more total, of which `slack` is the error that extrapolation cannot remove."""

    def next_entry(carry: tuple[Tensor, Tensor], old: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        new, older = carry
        return (older + 1 / (new - old), old), new

    diagonal = scan(next_entry, (total, xp.zeros_like(total)), limit.diagonal)[1]
    changes = abs(diagonal - limit.diagonal)
    # Every other column estimates the limit. The one that has moved least, twice over, is taken.
    errors = (changes + limit.changes)[2::2]
    errors = xp.where(xp.isnan(errors), math.inf, errors)
    best = xp.argmin(errors, axis=0, keepdims=True)
    value, error = (xp.take_along_axis(x, best, axis=0)[0] for x in (diagonal[2::2], errors))
    is_converging = changes[0] < limit.changes[0]  # a divergent sequence has a "limit" too
    is_better = is_converging & (error + slack < limit.error)
    return _Limit(diagonal, changes, *choose(is_better, (value, error + slack), (limit.value, limit.error)))


class _Partition(NamedTuple):
    low: Tensor
    high: Tensor
    depth: Tensor
    is_at_edge: Tensor
    parts: Estimate
    pieces: Tensor  # the rows in use
    level: Tensor  # intervals at an edge that are this deep wait for the next extrapolation
    limit: _Limit


class Integral(NamedTuple):
    value: Tensor  # NaN where it did not converge
    error: Tensor
    pieces: Tensor


def integrate(f: Integrand, edges: Tensor, epsabs: Tensor, epsrel: Tensor, most_pieces: int) -> Integral:
    """The integral of `f` over the intervals between finite `edges`."""

    def tolerance(now: _Partition) -> Tensor:
        value, _, magnitude = (xp.sum(x, axis=0) for x in now.parts)
        return xp.maximum(xp.maximum(epsabs, epsrel * abs(value)), 100 * EPSILON * magnitude + TINY)

    def best(now: _Partition) -> tuple[Tensor, Tensor]:
        value, error, magnitude = (xp.sum(x, axis=0) for x in now.parts)
        error = xp.maximum(error, 50 * EPSILON * magnitude)
        return choose(now.limit.error < error, (now.limit.value, now.limit.error), (value, error))

    def is_open(now: _Partition) -> Tensor:
        return best(now)[1] > tolerance(now)

    def goes_on(now: _Partition) -> Tensor:
        # In an interval of a few thousand floats, a node would soon fall on the pole that the search has closed in on.
        is_too_narrow = (now.depth > _DEEP) & (abs(now.high - now.low) < 4096 * EPSILON * abs(now.low))
        return xp.any(is_open(now)) & (now.pieces < now.depth.shape[0]) & ~xp.any(is_too_narrow)

    def extrapolate(now: _Partition, slack: Tensor) -> _Partition:
        return now._replace(level=now.level + 1, limit=_extended(now.limit, xp.sum(now.parts.value, axis=0), slack))

    def bisect(now: _Partition, at: Tensor) -> _Partition:
        low, high, rows = now.low[at], now.high[at], xp.stack([at, now.pieces])
        lows, highs = xp.stack([low, low / 2 + high / 2]), xp.stack([low / 2 + high / 2, high])
        parts = Estimate(*(old.at[rows].set(new) for old, new in zip(now.parts, _rule(f, lows, highs))))
        return now._replace(
            low=now.low.at[rows].set(lows),
            high=now.high.at[rows].set(highs),
            depth=now.depth.at[rows].set(now.depth[at] + 1),
            is_at_edge=now.is_at_edge.at[rows].set(xp.any(xp.stack([low, high])[:, None] == edges, axis=1)),
            parts=parts,
            pieces=now.pieces + 1,
        )

    def refine(now: _Partition) -> _Partition:
        allowed, wanted = tolerance(now), is_open(now)
        errors = xp.where(((now.depth >= now.level) & now.is_at_edge)[:, None], 0, now.parts.error)
        slack, worst = xp.sum(errors, axis=0), xp.argmax(xp.max(xp.where(wanted, errors / allowed, 0), axis=1))
        return cond(xp.any(wanted & (slack > allowed / 8)), lambda: bisect(now, worst), lambda: extrapolate(now, slack))

    count = edges.shape[0] - 1

    def padded(x: Tensor) -> Tensor:
        return xp.concat([x, xp.zeros((most_pieces - 1, *x.shape[1:]), dtype=x.dtype)])

    parts = _rule(f, edges[:-1], edges[1:])
    unknown = xp.full((_COLUMNS, parts.value.shape[1]), math.nan)
    limit = _Limit(unknown, unknown, unknown[0], xp.full_like(unknown[0], math.inf))
    ends, depth = (padded(edges[:-1]), padded(edges[1:])), padded(xp.zeros(count, dtype=int))
    first = _Partition(*ends, depth, depth == 0, Estimate(*map(padded, parts)), xp.asarray(count), xp.asarray(1), limit)
    end = while_loop(goes_on, refine, first)
    value, error = best(end)
    # Hundreds of kinks, as a table has, use up the intervals, but the estimate of the error holds. It does not where
    # a tail or a singularity at an edge has gone on and on.
    is_spread = xp.max(xp.where(end.is_at_edge, end.depth, 0)) < _DEEP
    usable = xp.where(is_spread, xp.sqrt(tolerance(end) * xp.sum(end.parts.magnitude, axis=0)), 0)
    return Integral(xp.where(error <= xp.maximum(tolerance(end), usable), value, math.nan), error, end.pieces)
