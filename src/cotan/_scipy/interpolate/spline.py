"""Cubic splines, and the piecewise polynomials that are their derivatives and integrals."""

import math
import operator
from typing import Any, Literal, NamedTuple

from cotan._array import trees
from cotan._array.arguments import one_axis, tensor
from cotan._array.sorting import SearchSorted
from cotan._core.dim import decide_equal
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._linalg.matrices import rows_of
from cotan._ops.checks import Assert, conform, require_size
from cotan._ops.creation import iota, size_value
from cotan._ops.cumulative import Cumulative, shifted
from cotan._ops.elementwise import cast, complex_dtype, where
from cotan._ops.functions import floor_divide, maximum, minimum
from cotan._ops.indexing import Gather
from cotan._ops.movement import (
    StopGradient,
    concat,
    full,
    insert_axes,
    move_axis,
    pad_axis,
    reshape,
    slice_axis,
    stack,
    transpose,
)
from cotan._ops.reduction import reduce
from cotan._scipy.interpolate.slopes import end_conditions, slopes_at_knots

Extrapolation = bool | Literal["periodic"] | None


@trees.dataclass(init=False, eq=False, repr=False)
class CubicSpline:
    """The piecewise cubic through the points `x, y` that has two continuous derivatives, in double precision.

    `bc_type` is "not-a-knot", "periodic", "clamped" or "natural", or a pair for the two ends, each such a name or
    `(order, value)` for a first or second derivative. On piece `i` it is `sum(c[k, i] * (t - x[i]) ** (3 - k))`.
    """

    x: Tensor
    c: Tensor
    axis: int = trees.field(static=True)
    extrapolate: Extrapolation = trees.field(static=True)

    def __init__(self, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Extrapolation = None):
        self.axis = one_axis(axis, tensor(y), "CubicSpline")
        self.x, y = _checked_points(tensor(x), tensor(y), self.axis)
        n, *item = shape_of(y)
        ends = end_conditions(bc_type)
        self.extrapolate = _extrapolation(extrapolate, "periodic" if ends is None else True)
        values = reshape(y, (n, sizes.product(item)))
        widths = _differences(reshape(self.x, (n, 1)))
        secants = _differences(values if ends else _checked_to_repeat(values)) / widths
        slopes = slopes_at_knots(ends, widths, secants, item)
        left, right = (rows_of(slopes, start, shape_of(widths)[0]) for start in (0, 1))
        bend = (left + right - 2 * secants) / widths
        pieces = bend / widths, (secants - left) / widths - bend, left, rows_of(values, 0, shape_of(widths)[0])
        self.c = reshape(stack([cast(x, slopes.dtype) for x in pieces]), (4, shape_of(widths)[0], *item))

    def __call__(self, x: Any, nu: int = 0, extrapolate: Extrapolation = None) -> Tensor:
        """The values at `x`, or the derivatives of order `nu`. The axes of `x` take the place of `axis`."""
        if (nu := operator.index(nu)) < 0:
            raise ArgumentError(f"CubicSpline: the order of a derivative cannot be {nu}", hint="use antiderivative")
        place = self._locate(x, extrapolate)
        terms = _derived(Gather(1)(self._terms, place.piece), nu)
        values = self._masked(_polynomial(terms, self._spread(place.offset)), place)
        rank, axis = place.piece.ndim, self.axis
        return transpose(values, [*range(rank, rank + axis), *range(rank), *range(rank + axis, values.ndim)])

    def derivative(self, nu: int = 1) -> "CubicSpline":
        """The piecewise polynomial that is the derivative of order `nu`."""
        if nu < 0:
            return self.antiderivative(-nu)
        return _from_pieces(self._knots, _derived(self._terms, nu), self.axis, self.extrapolate)

    def antiderivative(self, nu: int = 1) -> "CubicSpline":
        """The integral from the first knot, taken `nu` times. That of a periodic spline is NaN beyond the knots."""
        if nu <= 0:
            return self.derivative(-nu)
        c, widths = self._terms, self._spread(_differences(self._knots))
        for _ in range(nu):
            c = _integrated(c)
            starts = shifted(Cumulative("add", 0)(_polynomial(c, widths)), 0, 0)
            c = concat([slice_axis(c, 0, 0, shape_of(c)[0] - 1), insert_axes(starts, [0])], 0)
        return _from_pieces(self._knots, c, self.axis, self.extrapolate is True)

    def integrate(self, a: Any, b: Any, extrapolate: Extrapolation = None) -> Tensor:
        """The integral between two numbers."""
        limits = [conform(tensor(limit), (), "CubicSpline.integrate") for limit in (a, b)]
        start, end = (self._locate(limit, extrapolate) for limit in limits)
        # Whole pieces are summed afresh: a difference of running sums would lose the digits of a small integral.
        c, pieces = _integrated(self._terms), iota(shape_of(self._terms)[1])
        counts = cast(pieces < end.piece, FLOAT64) - cast(pieces < start.piece, FLOAT64) + (end.periods - start.periods)
        wholes = reduce("add", self._spread(counts) * _polynomial(c, self._spread(_differences(self._knots))), [0])
        below, above = (self._masked(_polynomial(Gather(1)(c, at.piece), at.offset), at) for at in (start, end))
        return wholes + (above - below)

    # The attributes are ndarrays in a spline that `njit` has returned.
    @property
    def _knots(self) -> Tensor:
        return tensor(self.x)

    @property
    def _terms(self) -> Tensor:
        return tensor(self.c)

    def _spread(self, x: Tensor) -> Tensor:
        """`x` with an axis for each that the values have."""
        return insert_axes(x, range(x.ndim, x.ndim + self._terms.ndim - 2))

    def _masked(self, values: Tensor, place: "_Place") -> Tensor:
        return where(self._spread(place.is_valid), values, math.nan)

    def _locate(self, x: Any, extrapolate: Extrapolation) -> "_Place":
        """It reads the knots by bisection, so that a query in a loop costs `log n`, and so does its gradient."""
        t, mode = _real(tensor(x), "a query"), _extrapolation(extrapolate, self.extrapolate)
        last = shape_of(self._terms)[1]
        low, high = (Gather(0)(self._knots, size_value(at)) for at in (0, last))
        periods: Tensor | float = 0.0
        if mode == "periodic":
            periods, t = floor_divide(t - low, high - low), low + (t - low) % (high - low)
        passed = SearchSorted(inclusive=True)(StopGradient()(self._knots), StopGradient()(t))
        piece = maximum(minimum(passed, size_value(last)) - 1, 0)
        return _Place(piece, t - Gather(0)(self._knots, piece), t == t if mode else (t >= low) & (t <= high), periods)


class _Place(NamedTuple):
    piece: Tensor
    offset: Tensor
    is_valid: Tensor
    periods: Tensor | float


def _from_pieces(x: Tensor, c: Tensor, axis: int, extrapolate: Extrapolation) -> CubicSpline:
    spline = object.__new__(CubicSpline)
    spline.x, spline.c, spline.axis, spline.extrapolate = tensor(x), tensor(c), axis, extrapolate
    return spline


def from_scipy(kind: type, spline: Any) -> CubicSpline | None:
    """For `njit`: one of SciPy's cubic interpolants, whose knots are known to rise."""
    if all(base.__name__ != "CubicHermiteSpline" for base in kind.__mro__):
        return None
    return _from_pieces(spline.x, spline.c, spline.axis, spline.extrapolate)


def _extrapolation(given: Any, default: Extrapolation) -> Extrapolation:
    return default if given is None else "periodic" if isinstance(given, str) and given == "periodic" else bool(given)


def _real(x: Tensor, what: str) -> Tensor:
    if x.dtype.kind == "c":
        raise DTypeError(f"CubicSpline: {what} must be real, not {x.dtype}")
    return cast(x, FLOAT64)


def _differences(x: Tensor) -> Tensor:
    count = sizes.maximum(shape_of(x)[0] - 1, 0)
    return slice_axis(x, 0, 1, count) - slice_axis(x, 0, 0, count)


def _required(x: Tensor, holds: Tensor, problem: str, hint: str) -> Tensor:
    return Assert("value", f"CubicSpline: {problem}", hint)(x, reduce("minimum", holds))


def _checked_points(x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The values come with their axis first."""
    if x.ndim != 1 or decide_equal(shape_of(x)[0], shape_of(y)[axis]) is False:
        message = f"CubicSpline: the knots {type_of(x)} do not go with axis {axis} of {type_of(y)}"
        raise ShapeError(message, hint="x is a vector with a knot for each value along the axis")
    require_size(shape_of(x)[0] - 2, "CubicSpline: needs at least 2 knots, not {}", shape_of(x)[0])
    n = sizes.maximum(shape_of(x)[0] - 2, 0) + 2
    y = cast(move_axis(y, axis, 0), complex_dtype(FLOAT64) if y.dtype.kind == "c" else FLOAT64)
    x, y = (conform(part, (n, *shape_of(part)[1:]), "CubicSpline") for part in (_real(x, "a knot"), y))
    x, y = _checked_finite(x), _checked_finite(y)
    rises = _differences(StopGradient()(x)) > 0
    return _required(x, rises, "x must be strictly increasing", "sort it, and drop repeats"), y


def _checked_finite(x: Tensor) -> Tensor:
    return _required(x, abs(StopGradient()(x)) < math.inf, "x and y must be finite", "drop those points")


def _checked_to_repeat(values: Tensor) -> Tensor:
    first, last = (rows_of(StopGradient()(values), at) for at in (0, shape_of(values)[0] - 1))
    is_close = abs(first - last) <= 1e-15 * (1 + abs(last))
    problem = "a periodic spline's first and last y must be equal"
    return _required(values, is_close, problem, "copy the first to the end")


def _term(c: Tensor, k: int) -> Tensor:
    return reshape(slice_axis(c, 0, k, 1), shape_of(c)[1:])


def _polynomial(c: Tensor, t: Tensor) -> Tensor:
    """The first axis of `c` has the coefficients, from the highest power down."""
    total = _term(c, 0)
    for k in range(1, len(c)):
        total = total * t + _term(c, k)
    return total


def _scaled_terms(c: Tensor, factors: list[float]) -> Tensor:
    return slice_axis(c, 0, 0, len(factors)) * insert_axes(tensor(factors), range(1, c.ndim))


def _derived(c: Tensor, nu: int) -> Tensor:
    degree = len(c) - 1
    if nu > degree:
        return full((1, *shape_of(c)[1:]), 0, c.dtype)
    return _scaled_terms(c, [float(math.perm(power, nu)) for power in range(degree, nu - 1, -1)]) if nu else c


def _integrated(c: Tensor) -> Tensor:
    """From the start of each piece."""
    count = len(c)
    return pad_axis(_scaled_terms(c, [1 / power for power in range(count, 0, -1)]), 0, 0, count + 1)
