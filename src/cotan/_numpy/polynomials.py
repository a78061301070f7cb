"""Polynomials with the highest power first, as `polyval` takes them.

Leading zeros are kept, where NumPy drops some: so no shape depends on a value, and each has its gradient.
"""

from typing import Any

from cotan._array import namespace as xp
from cotan._array.arguments import inexact, one_length, several, tensor
from cotan._array.shapes import with_rank
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INT64
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.sizes import Size
from cotan._linalg.decompositions import eigvals
from cotan._linalg.systems import inv
from cotan._numpy.arranging import trim_zeros
from cotan._numpy.series import POWERS, least_squares
from cotan._numpy.support import natural_number, short_scan
from cotan._ops.checks import require_size
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, promote_as_arrays, where
from cotan._ops.movement import broadcast_to, insert_axes, pad_axis, slice_axis


def _vector(p: Any, context: str) -> Tensor:
    p = with_rank(tensor(p), 1)
    if p.ndim != 1:
        raise ShapeError(f"{context}: takes a vector, not {type_of(p)}")
    return p


def _widened(p: Tensor, count: Size) -> Tensor:
    return pad_axis(p, 0, count - shape_of(p)[0], count)


def _aligned(a1: Any, a2: Any, context: str) -> list[Tensor]:
    parts = [_vector(p, context) for p in promote_as_arrays(a1, a2)]
    return [_widened(p, sizes.maximum(*(shape_of(p)[0] for p in parts))) for p in parts]


def polyadd(a1: Any, a2: Any) -> Tensor:
    """The sum of two polynomials."""
    return xp.add(*_aligned(a1, a2, "polyadd"))


def polysub(a1: Any, a2: Any) -> Tensor:
    """The difference of two polynomials."""
    return xp.subtract(*_aligned(a1, a2, "polysub"))


def polymul(a1: Any, a2: Any) -> Tensor:
    """The product of two polynomials. Leading zeros stay, so that its length does not depend on the values."""
    return xp.convolve(a1, a2)


def polydiv(u: Any, v: Any) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder of two polynomials. The remainder keeps its leading zeros."""
    u, v = (_vector(p, "polydiv") for p in promote_as_arrays(inexact(u), inexact(v)))
    require_size(sizes.minimum(shape_of(u)[0], shape_of(v)[0]) - 1, "polydiv: there are no coefficients")
    (count,), degree = shape_of(u), sizes.maximum(shape_of(v)[0] - 1, 0)
    terms = sizes.maximum(count - degree, 1)
    u, lower = _widened(u, degree + terms), slice_axis(v, 0, 1, degree)

    def step(rest: Tensor, brought_down: Tensor) -> tuple[Tensor, Tensor]:
        window = xp.append(rest, brought_down)
        factor = window[0] / v[0]
        return slice_axis(window, 0, 1, degree) - factor * lower, factor

    rest, quotient = short_scan(step, slice_axis(u, 0, 0, degree), slice_axis(u, 0, degree, terms))
    kept = sizes.minimum(degree, count)
    return quotient, _widened(slice_axis(rest, 0, degree - kept, kept), sizes.maximum(kept, 1))


def polyder(p: Any, m: int = 1) -> Tensor:
    """The `m`th derivative of a polynomial."""
    p = _vector(p, "polyder")
    for _ in range(natural_number(m, "polyder: the order")):
        p = p[:-1] * iota(shape_of(p)[0])[:0:-1]
    return p


def polyint(p: Any, m: int = 1, k: Any = None) -> Tensor:
    """The `m`th integral of a polynomial. `k` has a constant for each turn, or one for all."""
    p, constants = _vector(p, "polyint"), several(0.0 if k is None else k)
    if natural_number(m, "polyint: the order") > len(constants) and len(constants) != 1:
        raise ArgumentError(f"polyint: there are {len(constants)} constants for {m} integrations")
    for constant in (constants * m)[:m]:
        p = xp.append(p / (iota(shape_of(p)[0])[::-1] + 1), constant)
    return p


def poly(seq_of_zeros: Any) -> Tensor:
    """The polynomial with these roots and a leading 1, or the characteristic polynomial of a matrix.

    That of complex roots is complex, also if they come in conjugate pairs.
    """
    x = inexact(seq_of_zeros)
    if x.ndim != 2:
        return xp.copy(POWERS.fromroots(_vector(x, "poly"))[::-1])
    coefficients = poly(eigvals(x))
    return coefficients if x.dtype.kind == "c" else xp.copy(xp.real(coefficients))


def roots(p: Any, *, strip_zeros: bool = True) -> Tensor:
    """The roots, as complex numbers. How many depends on the leading zeros, so `vmap` needs `strip_zeros=False`."""
    p = _vector(inexact(p), "roots")
    p = trim_zeros(p, "f") if strip_zeros else p
    count = sizes.maximum(shape_of(p)[0], 1)
    p = where(xp.equal(p.size, 0), 1, _widened(p, count))  # zeros alone have no roots, as a constant has none
    return eigvals(POWERS.companion(p[::-1])[::-1, ::-1].T)


def vander(x: Any, /, N: Any = None, increasing: bool = False) -> Tensor:
    """The first `N` powers of each element as a row, the highest first unless `increasing`."""
    x = tensor(x)
    if x.ndim != 1:
        raise ShapeError(f"vander: takes a vector, not {type_of(x)}")
    count = shape_of(x)[0] if N is None else one_length(N, "vander")
    factors = where(iota(count) == 0, 1, insert_axes(cast(x, xp.result_type(x, INT64)), [1]))
    powers = xp.cumprod(broadcast_to(factors, (shape_of(x)[0], count)), 1)
    return powers if increasing else xp.copy(powers[:, ::-1])


def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False) -> Any:
    """The least-squares polynomial through the points. `full` adds what `lstsq` reports, and `cov` the covariance.

    It does not warn of a low rank, but `full` gives the rank.
    """
    x, terms = inexact(x), one_length(deg, "polyfit") + 1
    rcond = x.size * xp.finfo(x).eps if rcond is None else rcond
    found = least_squares(vander(x, terms), y, w, rcond, "polyfit")
    if full:
        return found.coefficients, *found.diagnostics
    if not cov:
        return found.coefficients
    covariance = inv(found.design.T @ found.design) / xp.outer(found.scale, found.scale)
    variance = xp.ones((), FLOAT64)
    if cov != "unscaled":
        require_size(shape_of(x)[0] - terms - 1, "polyfit: scaling the covariance needs more points than coefficients")
        misses = vander(x, terms) @ found.coefficients - y
        misses = misses if w is None else (misses.T * tensor(w)).T
        variance = xp.sum(abs(misses) ** 2, 0) / (x.size - found.scale.size)
    return found.coefficients, insert_axes(covariance, range(2, found.coefficients.ndim + 1)) * variance
