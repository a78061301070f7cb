"""Functions given by samples or coefficients: interpolation, quadrature, polynomials and filters."""

import math
from functools import cache
from typing import Any

import numpy as np

from cotan._array.arguments import check_choice, in_numpy, inexact, one_axis, tensor
from cotan._array.creation import progression
from cotan._array.elementwise import clip, isfinite
from cotan._array.joining import concat, diff
from cotan._array.reductions import all, sum
from cotan._array.shapes import with_rank
from cotan._array.sorting import argsort, searchsorted
from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INEXACT
from cotan._ir.errors import ShapeError
from cotan._jit.decorator import jit
from cotan._ops.checks import broadcast_shapes, conform, require_size
from cotan._ops.contraction import contract
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import convert, promote_as_arrays, result_dtype, where
from cotan._ops.functions import adjoint, imag, make_complex, real
from cotan._ops.indexing import Gather
from cotan._ops.movement import broadcast_to, flip, full, insert_axes, move_axis
from cotan._transforms.api.control_flow import cond, scan

__all__ = ["convolve", "correlate", "interp", "polyval", "trapezoid"]

_MOST_EAGER_PRODUCTS = 2**20


def _vector(x: Tensor, context: str) -> Tensor:
    if x.ndim != 1:
        raise ShapeError(f"{context}: expected a vector, not {type_of(x)}")
    require_size(shape_of(x)[0] - 1, f"{context}: the vector {type_of(x)} is empty")
    return x


def between(start: Tensor, stop: Tensor, gone: Tensor, to_go: Tensor) -> Tensor:
    """The point on a line that is these shares of its length from its two ends.

    It is measured from the nearer end, so that each end is met exactly, whatever the other one is.
    """
    if start.dtype.kind == "c":
        return make_complex(*(between(part(start), part(stop), gone, to_go) for part in (real, imag)))
    finite_start, finite_stop = isfinite(start), isfinite(stop)
    rise = where(finite_stop, stop, 0) - where(finite_start, start, 0)
    is_finite = finite_start & finite_stop & isfinite(rise)
    rise = where(is_finite, rise, 0)
    along = where(gone <= to_go, start + gone * rise, stop - to_go * rise)
    at_start, at_stop = (gone == 0) & ~finite_stop, (to_go == 0) & ~finite_start
    weighted = to_go * where(at_stop, 0, start) + gone * where(at_start, 0, stop)
    return where(is_finite, along, where(at_start, start, where(at_stop, stop, weighted)))


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Tensor:
    """The piecewise linear function through the points `(xp, fp)`, at `x`. `xp` must rise."""
    x, xp = convert(x, FLOAT64), _vector(convert(xp, FLOAT64), "interp")
    fp = conform(convert(fp, result_dtype(fp, xp)), shape_of(xp), "interp")
    if period is not None:
        period = abs(period)
        x, order = x % period, argsort(xp % period)
        xp, fp = Gather(0)(xp % period, order), Gather(0)(fp, order)
        xp, fp = concat([xp[-1:] - period, xp, xp[:1] + period]), concat([fp[-1:], fp, fp[:1]])
    above = clip(searchsorted(xp, x, "right"), 1, xp.shape[0] - 1)
    below = clip(above - 1, 0)
    x0, x1, f0, f1 = (Gather(0)(table, at) for table in (xp, fp) for at in (below, above))
    flat, before, after = x1 == x0, x < xp[0], x > xp[-1]
    with np.errstate(all="ignore"):  # as NumPy's is
        x, width = where(before | after, x0, x), where(flat, 1, x1 - x0)
        gone, to_go = where(flat, 1, x - x0), where(flat, 0, x1 - x)
        inside = between(f0, f1, where(gone == math.inf, 1, gone / width), where(to_go == math.inf, 1, to_go / width))
    inside = where((x != x) & (xp[0] != xp[-1]), x, inside)
    return where(before, fp[0] if left is None else left, where(after, fp[-1] if right is None else right, inside))


def trapezoid(y: Any, /, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The integral of the samples `y`, taken at the points `x` or `dx` apart, by the trapezoid rule."""
    y = inexact(y)
    axis, last = one_axis(axis, y, "trapezoid"), y.ndim - 1
    if x is not None:
        x = tensor(x)
        dx = diff(x if x.ndim == 1 else move_axis(with_rank(x, y.ndim), axis, last))
    y = move_axis(y, axis, last)
    return sum(dx * (y[..., 1:] + y[..., :-1]) / 2, -1)


def polyval(p: Any, x: Any, /) -> Tensor:
    """The polynomial with coefficients `p`, highest power first, at `x`."""
    p, x = promote_as_arrays(p, x)
    if not p.ndim:
        raise ShapeError("polyval: the coefficients need an axis")
    total = full(broadcast_shapes([shape_of(p)[1:], shape_of(x)], "polyval"), 0, x.dtype)
    count = shape_of(p)[0]
    if not isinstance(count, int):
        return scan(lambda total, coefficient: (total * x + coefficient, None), total, p)[0]
    for at in range(count):
        total = total * x + p[at] if at else broadcast_to(tensor(p[0]), shape_of(total))
    return total


def _convolved(a: Tensor, v: Tensor, mode: str, mirrored: bool, context: str) -> Tensor:
    """Result `i` is the sum of `a[i - k] * v[k]`. If `mirrored`, "same" breaks its tie as NumPy's `correlate` does."""
    (m,), (n,) = shape_of(a), shape_of(v)
    short, long = sizes.minimum(m, n), sizes.maximum(m, n)
    late = sizes.minimum(sizes.maximum(n - m, 0), 1) if mirrored else 0
    windows = {"full": (0, m + n - 1), "same": ((short - 1 + late) // 2, long), "valid": (short - 1, long - short + 1)}
    start, count = windows[mode]
    if sizes.estimate(n) > sizes.estimate(m):
        a, v, n = v, a, m

    def positions() -> Tensor:
        return insert_axes(progression(start, 1, sizes.maximum(count, 0)), [1]) - iota(n)

    def padded(a: Tensor, v: Tensor) -> Tensor:
        return contract(Gather(0)(a, positions()), "ik", v, "k", "i", context)

    def masked(a: Tensor, v: Tensor) -> Tensor:
        """Slower, but a NaN or an infinity in `v` never meets the zeros beyond the ends of `a`."""
        at = positions()
        return sum(Gather(0)(a, at) * where((at >= 0) & (at < size_value(shape_of(a)[0])), v, 0), 1)

    if mode == "valid" or v.dtype not in INEXACT:
        return padded(a, v)
    if is_concrete(v):
        return padded(a, v) if np.isfinite(v._data).all() else masked(a, v)
    return cond(all(isfinite(v)), padded, masked, a, v)


@cache
def _compiled() -> Any:
    return jit(_convolved, static_argnames=("mode", "mirrored", "context"))


def _filtered(a: Tensor, v: Tensor, mode: str, mirrored: bool, context: str) -> Tensor:
    check_choice(mode, ("full", "same", "valid"), f"{context}: mode")
    a, v = _vector(a, context), _vector(v, context)
    # Op by op, each product would have a place in memory.
    is_long = state.trace is None and is_concrete(a) and is_concrete(v) and a.size * v.size > _MOST_EAGER_PRODUCTS
    return (_compiled() if is_long else _convolved)(a, v, mode, mirrored, context)


def convolve(a: Any, v: Any, /, mode: str = "full") -> Tensor:
    """The convolution of two vectors. `ct.nn.conv` has channels and more axes."""
    a, v = promote_as_arrays(a, v)
    if (found := in_numpy(np.convolve, a, v, mode)) is not None:
        return found
    return _filtered(with_rank(a, 1), with_rank(v, 1), mode, False, "convolve")


def correlate(a: Any, v: Any, /, mode: str = "valid") -> Tensor:
    """The cross-correlation of two vectors."""
    a, v = promote_as_arrays(a, v)
    if (found := in_numpy(np.correlate, a, v, mode)) is not None:
        return found
    return _filtered(a, flip(adjoint(_vector(v, "correlate")), 0), mode, True, "correlate")
