"""Series of polynomials, lowest degree first, as in `np.polynomial`. One recurrence defines each kind.

Zeros at the high end are kept, where NumPy drops them: so no shape depends on a value, and each has its gradient.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from cotan._array import namespace as xp
from cotan._array.arguments import inexact, one_axis, one_length, several
from cotan._array.shapes import with_rank
from cotan._core.dim import as_dim, is_sequence
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, DType
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.sizes import Size
from cotan._linalg.decompositions import eigvals, lstsq
from cotan._linalg.systems import solve_triangular
from cotan._numpy.support import natural_number, short_scan
from cotan._ops.checks import broadcast_shapes, conform, require_size
from cotan._ops.creation import iota, size_value
from cotan._ops.elementwise import cast, promote, real_dtype, where
from cotan._ops.movement import broadcast_to, full, insert_axes, move_axis, pad_axis, resize_axis, slice_axis

Factor = Callable[[Tensor], Any]  # of the degree, k


class Tridiagonal(NamedTuple):
    """A linear map that makes `P[k + 1] / over(k) + same(k) * P[k] + below(k) * P[k - 1]` of `P[k]`. None is 0.

    For Chebyshev's polynomials, `x * T[k]` is `T[k + 1] / 2 + T[k - 1] / 2`. So to multiply by `x`, `over` is 2, `same`
    is None and `below` is 1/2. Solved for `T[k + 1]`, that is also the three-term recurrence.
    """

    over: Factor
    same: Factor | None = None
    below: Factor | None = None

    def table(self, count: Size, dtype: DType) -> list[Tensor]:
        """The three factors for each degree below `count`."""
        k = cast(iota(count), FLOAT64)
        return [cast(0 * k if factor is None else factor(k) + 0 * k, real_dtype(dtype)) for factor in self]

    def applied(self, c: Tensor) -> Tensor:
        """The series, one longer, that it makes of the series `c`."""
        count = shape_of(c)[0]
        over, same, below = (insert_axes(x, range(1, c.ndim)) for x in self.table(count, c.dtype))
        result = pad_axis(c / over, 0, 1, count + 1)
        result = result if self.same is None else result + pad_axis(c * same, 0, 0, count + 1)
        return result if self.below is None else result + pad_axis((c * below)[1:], 0, 0, count + 1)

    def minus_diagonal(self, x: Tensor, same: Tensor, last: Tensor) -> Tensor:
        """`x - same * last`, with no op where `same` is 0."""
        return x if self.same is None else x - same * last


def _series(context: str, *given: Any, is_vector: bool = True) -> list[Tensor]:
    found = [with_rank(inexact(c), 1) for c in promote(*map(inexact, given))]
    for c in found:
        if is_vector and c.ndim > 1:
            raise ShapeError(f"{context}: the coefficients must be a vector, not {type_of(c)}")
        require_size(shape_of(c)[0] - 1, f"{context}: there are no coefficients")
    return [conform(c, (sizes.maximum(shape_of(c)[0], 1), *shape_of(c)[1:]), context) for c in found]


class Fit(NamedTuple):
    """A least-squares problem whose columns were scaled to one length, which helps its condition."""

    coefficients: Tensor
    diagnostics: list[Any]  # the residuals, the rank, the singular values and the cutoff
    design: Tensor
    scale: Tensor


def least_squares(design: Tensor, y: Any, w: Any, rcond: Any, context: str) -> Fit:
    y = inexact(y)
    if design.ndim != 2 or y.ndim not in (1, 2):
        raise ShapeError(f"{context}: x must be a vector, and y a vector or a matrix, not {type_of(y)}")
    count = shape_of(design)[0]
    require_size(count - 1, f"{context}: there are no points")
    y = conform(y, (count, *shape_of(y)[1:]), context)
    rcond = as_dim(count) * xp.finfo(design).eps if rcond is None else rcond
    if w is not None:
        w = conform(inexact(w), (count,), context)
        design, y = design * w[:, None], y * insert_axes(w, range(1, y.ndim))
    squares = xp.sum(xp.real(design * xp.conj(design)), 0)
    scale = xp.sqrt(where(squares == 0, 1, squares))
    solution, *diagnostics = lstsq(design / scale, y, rcond)
    return Fit(solution / insert_axes(scale, range(1, y.ndim)), [*diagnostics, rcond], design / scale, scale)


class Basis:
    """A kind of series, by what multiplying by `x` and integrating make of each of its polynomials."""

    def __init__(self, prefix: str, times_x: Tridiagonal, integral: Tridiagonal) -> None:
        self._prefix, self._times_x, self._integral = prefix, times_x, integral

    def _clenshaw(self, c: Tensor, one: Tensor, times_x: Callable[[Tensor], Tensor], zero: Tensor) -> Tensor:
        """`sum(c[k] * P[k](x)) * one`, by Clenshaw's recurrence. `x` may be any linear map."""
        matrix = self._times_x
        over, same, below = matrix.table(shape_of(c)[0] + 1, c.dtype)

        def step(sums: tuple[Tensor, Tensor], *row: Tensor) -> tuple[tuple[Tensor, Tensor], None]:
            (last, older), (coefficient, over, same, back) = sums, row
            total = coefficient * one + matrix.minus_diagonal(times_x(last), same, last) * over
            return (total if matrix.below is None else total - back * older, last), None

        columns = (x[:-1][::-1] for x in (c, over[:-1], same[:-1], (below * over)[1:]))
        return short_scan(step, (broadcast_to(c[-1] * one, shape_of(zero)), zero), *columns)[0][0]

    def _polynomials(self, count: Size, one: Tensor, times_x: Callable[[Tensor], Tensor]) -> Tensor:
        """`P[k](x) * one` for each `k` below `count`, along a last axis."""
        matrix = self._times_x

        def step(pair: tuple[Tensor, Tensor], *row: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
            (last, older), (over, same, below) = pair, row
            following = matrix.minus_diagonal(times_x(last), same, last)
            return ((following if matrix.below is None else following - below * older) * over, last), last

        return move_axis(short_scan(step, (one, xp.zeros_like(one)), *matrix.table(count, one.dtype))[1], 0, one.ndim)

    def _mulx_same_length(self, c: Tensor) -> Tensor:
        """`mulx` of a series that has room for it."""
        return slice_axis(self._times_x.applied(c), 0, 0, shape_of(c)[0])

    def val(self, x: Any, c: Any, tensor: bool = True) -> Tensor:
        """The series at `x`. Further axes of `c` are more series, which lead the result or else broadcast with `x`."""
        context = f"{self._prefix}val"
        (c,) = _series(context, c, is_vector=False)
        x, c = promote(x, c)
        c = insert_axes(c, range(c.ndim, c.ndim + x.ndim)) if tensor else c
        zero = full(broadcast_shapes([shape_of(c)[1:], shape_of(x)], context), 0, c.dtype)
        return xp.copy(self._clenshaw(c, full((), 1, c.dtype), lambda total: total * x, zero))

    def val2d(self, x: Any, y: Any, c: Any) -> Tensor:
        """The series with the coefficients `c[i, j]` of `P[i](x) * P[j](y)`, at the points `(x, y)`."""
        return self.val(y, self.val(x, c), tensor=False)

    def grid2d(self, x: Any, y: Any, c: Any) -> Tensor:
        """`val2d` at each `x` with each `y`."""
        return self.val(y, self.val(x, c))

    def vander(self, x: Any, deg: Any) -> Tensor:
        """The polynomials up to the degree `deg` at `x`, along a last axis."""
        x = with_rank(inexact(x), 1)
        return self._polynomials(one_length(deg, f"{self._prefix}vander") + 1, xp.ones_like(x), lambda last: last * x)

    def fit(self, x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None) -> Any:
        """The least-squares series through the points, of the degree `deg` or with just the degrees that it lists."""
        degrees = sorted(natural_number(k, f"{self._prefix}fit: a degree") for k in deg) if is_sequence(deg) else None
        design = self.vander(x, deg if degrees is None else degrees[-1])
        found = least_squares(design if degrees is None else design[..., degrees], y, w, rcond, f"{self._prefix}fit")
        c = found.coefficients
        c = c if degrees is None else xp.zeros((degrees[-1] + 1, *c.shape[1:]), c.dtype).at[degrees].set(c)
        return (c, found.diagnostics) if full else c

    def add(self, c1: Any, c2: Any) -> Tensor:
        """The sum of two series."""
        a, b = _series(f"{self._prefix}add", c1, c2)
        count = sizes.maximum(shape_of(a)[0], shape_of(b)[0])
        return pad_axis(a, 0, 0, count) + pad_axis(b, 0, 0, count)

    def sub(self, c1: Any, c2: Any) -> Tensor:
        """The difference of two series."""
        return self.add(c1, -inexact(c2))

    def mulx(self, c: Any) -> Tensor:
        """The series times `x`."""
        return self._times_x.applied(*_series(f"{self._prefix}mulx", c))

    def mul(self, c1: Any, c2: Any) -> Tensor:
        """The product of two series."""
        a, b = _series(f"{self._prefix}mul", c1, c2)
        if self is POWERS:
            return xp.convolve(a, b)
        # The recurrence runs over the shorter series. Over the longer, its terms would grow and then cancel.
        (n,), (m,) = shape_of(a), shape_of(b)
        a, b = (resize_axis(c, 0, n + m - 1) for c in (a, b))
        is_first_shorter = size_value(n) <= size_value(m)
        shorter = resize_axis(where(is_first_shorter, a, b), 0, sizes.minimum(n, m))
        longer = where(is_first_shorter, b, a)
        return xp.copy(self._clenshaw(shorter, longer, self._mulx_same_length, xp.zeros_like(longer)))

    def pow(self, c: Any, pow: int, maxpower: int | None = None) -> Tensor:
        """The series to a whole power, which may be `maxpower` at most."""
        (c,) = _series(f"{self._prefix}pow", c)
        if maxpower is not None and pow > maxpower:
            raise ArgumentError(f"{self._prefix}pow: the power {pow} is above maxpower={maxpower}")
        result = full((1,), 1, c.dtype)
        for _ in range(natural_number(pow, f"{self._prefix}pow: the power")):
            result = self.mul(c, result)
        return result

    def div(self, c1: Any, c2: Any) -> tuple[Tensor, Tensor]:
        """The quotient and the remainder of two series. The divisor's last coefficient must not be 0."""
        a, b = _series(f"{self._prefix}div", c1, c2)
        (count,), degree = shape_of(a), shape_of(b)[0] - 1
        terms = sizes.maximum(count - degree, 1)
        a, b = resize_axis(a, 0, degree + terms), resize_axis(b, 0, degree + terms)
        multiples = self._polynomials(terms, b, self._mulx_same_length)
        quotient = solve_triangular(slice_axis(multiples, 0, degree, terms), slice_axis(a, 0, degree, terms))
        rest = slice_axis(a - multiples @ quotient, 0, 0, degree)
        return quotient, resize_axis(rest, 0, sizes.maximum(sizes.minimum(degree, count), 1))

    def der(self, c: Any, m: int = 1, scl: Any = 1, axis: int = 0) -> Tensor:
        """The `m`th derivative of the series along `axis`, times `scl` at each turn."""
        context, matrix = f"{self._prefix}der", self._integral
        (c,) = _series(context, c, is_vector=False)
        axis = one_axis(axis, c, context)
        c = move_axis(c, axis, 0)

        def step(pair: tuple[Tensor, Tensor], *row: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
            """Integration is undone from the highest degree down."""
            (last, older), (coefficient, over, same, below) = pair, row
            rest = matrix.minus_diagonal(coefficient, same, last)
            found = (rest if matrix.below is None else rest - below * older) * over
            return (found, last), found

        for _ in range(natural_number(m, f"{context}: the order")):
            c = c * scl
            count, zero = shape_of(c)[0], full(shape_of(c)[1:], 0, c.dtype)
            over, same, below = matrix.table(count + 1, c.dtype)
            columns = (x[::-1] for x in (c[1:], over[:-2], same[1:-1], below[2:]))
            c = resize_axis(short_scan(step, (zero, zero), *columns)[1][::-1], 0, sizes.maximum(count - 1, 1))
        return xp.copy(move_axis(c, 0, axis))

    def int(self, c: Any, m: Any = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: Any = 0) -> Tensor:
        """The `m`th integral of the series along `axis`, times `scl` at each turn. Each has its `k` at `lbnd`."""
        context, constants = f"{self._prefix}int", several(k)
        (c,) = _series(context, c, is_vector=False)
        if len(constants) > natural_number(m, f"{context}: the order"):
            raise ArgumentError(f"{context}: there are {len(constants)} constants for {m} integrations")
        axis = one_axis(axis, c, context)
        c = move_axis(c, axis, 0)
        for constant in (*constants, *[0] * (m - len(constants))):
            c = self._integral.applied(c * scl)
            c = c.at[0].add(constant - self.val(lbnd, c))
        return xp.copy(move_axis(c, 0, axis))

    def fromroots(self, roots: Any) -> Tensor:
        """The series of the product of `x - root` over the roots."""
        roots = with_rank(inexact(roots), 1)
        one = cast(iota(shape_of(roots)[0] + 1) == 0, roots.dtype)
        return short_scan(lambda c, root: (self._mulx_same_length(c) - root * c, None), one, roots)[0]

    def companion(self, c: Any) -> Tensor:
        """A matrix whose eigenvalues are the roots: it multiplies by `x`, modulo the series."""
        (c,) = _series(f"{self._prefix}roots", c)
        degree = shape_of(c)[0] - 1
        raised = self._times_x.applied(xp.eye(as_dim(degree), dtype=c.dtype))
        return slice_axis(raised, 0, 0, degree) - xp.outer(slice_axis(c, 0, 0, degree) / c[-1], raised[-1])

    def roots(self, c: Any) -> Tensor:
        """The sorted roots, as complex numbers. The last coefficient must not be 0."""
        return xp.sort(eigvals(self.companion(c)[::-1, ::-1]))


def _one(k: Tensor) -> int:
    return 1


POWERS = Basis("poly", Tridiagonal(_one), Tridiagonal(lambda k: k + 1))
CHEBYSHEV = Basis(
    "cheb",
    Tridiagonal(lambda k: where(k == 0, 1, 2), None, lambda k: 0.5),
    Tridiagonal(lambda k: where(k == 0, 1, 2 * (k + 1)), None, lambda k: where(k < 2, 0, -0.5 / xp.maximum(k - 1, 1))),
)
LEGENDRE = Basis(
    "leg",
    Tridiagonal(lambda k: (2 * k + 1) / (k + 1), None, lambda k: k / (2 * k + 1)),
    Tridiagonal(lambda k: 2 * k + 1, None, lambda k: -1 / (2 * k + 1)),
)
HERMITE = Basis("herm", Tridiagonal(lambda k: 2, None, lambda k: k), Tridiagonal(lambda k: 2 * (k + 1)))
HERMITE_E = Basis("herme", Tridiagonal(_one, None, lambda k: k), Tridiagonal(lambda k: k + 1))
LAGUERRE = Basis(
    "lag", Tridiagonal(lambda k: -1 / (k + 1), lambda k: 2 * k + 1, lambda k: -k), Tridiagonal(lambda k: -1, _one)
)
