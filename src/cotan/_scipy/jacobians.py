"""The Jacobian of a square system, dense or as a band, for solvers to solve with.

With `w` diagonals, columns that are `w` apart share no row. So `w` directional derivatives give the whole band
(Curtis, Powell and Reid, 1974). A sparsity pattern is first reordered to make its band narrow.

    a b . .
    c d e .    times (1, 0, 0, 1) is (a, c, h, j), and two more such products give the rest
    . f g h
    . . i j
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, type_of
from cotan._ir.errors import ArgumentError, ShapeError, UnsupportedError
from cotan._linalg.banded import SolveBanded, band_solver
from cotan._linalg.systems import inv, solve
from cotan._ops.movement import or_zeros
from cotan._scipy.bands import Pattern, find_pattern, narrowest_band
from cotan._scipy.linalg.systems import lu_factor, lu_solve
from cotan._scipy.solving import EPSILON, from_pairs, to_pairs
from cotan._transforms.api.closures import Closure
from cotan._transforms.api.derivatives import stop_gradient
from cotan._transforms.api.linear_solve import custom_linear_solve
from cotan._transforms.api.vmap import vmap
from cotan._transforms.engine.linearize import record

Map = Callable[[Tensor], Tensor]
_SMALL = 16  # rows, up to which no structure pays, and a product with the inverse beats substitution


def derivative_of(function: Map, x: Tensor) -> Map:
    """The directional derivative at `x`. A direction's zeros stay zeros, even against an infinite slope."""
    tape, inputs, y = record(function, [x], [True])

    def along(direction: Tensor) -> Tensor:
        try:
            return or_zeros(tape.forward(inputs, [direction], [y], masked=True)[0], y)
        except UnsupportedError:  # it calls Python
            step = math.sqrt(EPSILON) * (xp.max(abs(x * direction)) + 1e-3)
            return (function(x + step * direction) - y) / step

    return along


@dataclasses.dataclass(frozen=True)
class Structure:
    """How vectors are laid out for the matrix: real, in the order `order`. It is dense unless it has a `band`."""

    is_complex: bool = False
    band: tuple[int, int] | None = None  # the diagonals below and above the main one
    order: np.ndarray | None = None

    def pack(self, x: Tensor) -> Tensor:
        x = x if self.order is None else x[self.order]
        return to_pairs(x) if self.is_complex else x

    def unpack(self, x: Tensor) -> Tensor:
        x = from_pairs(x) if self.is_complex else x
        return x if self.order is None else x[np.argsort(self.order)]

    def jacobian(self, function: Map, x: Tensor) -> Matrix:
        return self.matrix(derivative_of(function, x), x)

    def matrix(self, linear: Map, like: Tensor) -> Matrix:
        packed = self.pack(like)
        columns = xp.arange(packed.shape[0])
        count = packed.shape[0] if self.band is None else sum(self.band) + 1
        groups = columns if self.band is None else columns % count
        seeds = xp.astype(xp.arange(count)[:, None] == groups, packed.dtype)
        products = vmap(lambda seed: self.pack(linear(self.unpack(seed))))(seeds)
        if self.band is None:
            return Matrix(self, products.T)
        rows = columns[:, None]
        return Matrix(self, products[(rows + xp.arange(count) - self.band[0]) % count, rows])


@dataclasses.dataclass(frozen=True)
class Matrix:
    """Its `rows` are whole, or the band's part of each. Its methods take vectors as the caller has them."""

    structure: Structure
    rows: Tensor

    def finite(self) -> Matrix:
        """Without infinite slopes, such as a square root has at 0."""
        return Matrix(self.structure, xp.where(xp.isfinite(self.rows), self.rows, 0))

    def shifted(self, shift: Any, factor: Any = 1.0) -> Matrix:
        """`shift * I + factor * self`."""
        (count, width), band = self.rows.shape, self.structure.band
        is_diagonal = xp.arange(width) == (xp.arange(count)[:, None] if band is None else band[0])
        return Matrix(self.structure, factor * self.rows + xp.where(is_diagonal, shift, 0))

    def norm(self) -> Tensor:
        return xp.max(xp.sum(abs(self.rows), axis=1), initial=0)

    def column_norms(self, like: Tensor) -> Tensor:
        """Of a real matrix, whose results are `like` this."""
        return xp.sqrt(Matrix(self.structure, self.rows**2).transposed_times(xp.ones_like(like)))

    def _on_vectors(self, function: Map) -> Map:
        return lambda x: self.structure.unpack(function(self.structure.pack(x)))

    def times(self, x: Tensor) -> Tensor:
        if (band := self.structure.band) is None:
            return self._on_vectors(lambda x: self.rows @ x)(x)
        return self._on_vectors(lambda x: SolveBanded(*band).times(self.rows, x[:, None])[:, 0])(x)

    def transposed_times(self, x: Tensor) -> Tensor:
        if (band := self.structure.band) is None:
            return self._on_vectors(lambda x: x @ self.rows)(x)
        below, above = band
        structure = dataclasses.replace(self.structure, band=(above, below))
        return Matrix(structure, SolveBanded(below, above).transposed(self.rows)).times(x)

    def solve(self, b: Tensor) -> Tensor:
        """NaN if it is singular."""
        if (band := self.structure.band) is None:
            return self._on_vectors(lambda b: solve(self.rows, b, errors="nan"))(b)
        return self._on_vectors(lambda b: SolveBanded(*band, lenient=True)(self.rows, b[:, None])[:, 0])(b)

    def solver(self) -> Map:
        """`solve`, for many vectors."""
        (count, _), band, fixed = self.rows.shape, self.structure.band, stop_gradient(self.rows)
        if band is not None:
            product = functools.partial(SolveBanded(*band).times, self.rows)
            solvers = [band_solver(band[0], fixed), band_solver(band[1], SolveBanded(*band).transposed(fixed))]
        elif isinstance(count, int) and count <= _SMALL:
            inverse = inv(self.rows, errors="nan")
            return self._on_vectors(lambda b: xp.sum(inverse * b, axis=1))
        else:
            product, factors = functools.partial(xp.matmul, self.rows), lu_factor(fixed, check_finite=False)
            solvers = [functools.partial(lu_solve, factors, trans=trans, check_finite=False) for trans in (0, 1)]

        def solved(b: Tensor) -> Tensor:
            forward, transposed = solvers
            return custom_linear_solve(product, b[:, None], lambda _, b: forward(b), lambda _, b: transposed(b))[:, 0]

        return self._on_vectors(solved)


def _pattern(function: Callable[..., Tensor], point: Sequence[Tensor], given: Any, context: str) -> Pattern | None:
    *others, x = point
    linear = Closure.of(lambda others, x, v: derivative_of(lambda x: function(*others, x), x)(v), others, x, x)
    if symbols := linear.graph.symbols | type_of(x).symbols:
        if any(symbol.example is not None for symbol in symbols):  # `jit` and `njit` then trace with numbers
            raise UnsupportedError(f"{context}: to find a pattern, it needs the sizes {sorted(symbols)} as numbers")
        if type_of(x).symbols:
            return None
    count = operator.index(x.shape[0])
    if given is None or (pattern := Pattern.of(given)) is None:
        return find_pattern(linear, count)
    if pattern.shape != (count, count):
        raise ShapeError(f"{context}: the sparsity pattern has the shape {pattern.shape} for {type_of(x)}")
    return pattern


def structure_of(
    function: Callable[..., Tensor],
    point: Sequence[Tensor],
    context: str,
    sparsity: Any = None,
    band: tuple[Any, Any] = (None, None),
) -> Structure:
    """That of the Jacobian in the last argument: from a `band` or a `sparsity` pattern, or else from the graph."""
    count, is_complex, order = type_of(point[-1]).size, point[-1].dtype.kind == "c", None
    if isinstance(count, int) and count <= _SMALL:
        return Structure(is_complex)
    if any(side is not None for side in band):
        below, above = (0 if side is None else operator.index(side) for side in band)
        if min(below, above) < 0:
            raise ArgumentError(f"{context}: a band cannot have {below} diagonals below and {above} above")
    elif (pattern := _pattern(function, point, sparsity, context)) is not None:
        below, above, order = narrowest_band(pattern)
    else:
        return Structure(is_complex)
    if isinstance(count, int) and below + above > count // 4:
        return Structure(is_complex)
    return Structure(is_complex, (2 * below + 1, 2 * above + 1) if is_complex else (below, above), order)
