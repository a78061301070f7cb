"""Factorisations and triangular solves of any size.

All three take matrices by rows, four rows at a time, and spend their time in one register tile: `subtract_products`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cotan._codegen.llvm import access
from cotan._codegen.llvm.access import Mask
from cotan._codegen.llvm.builder import I1, I64, PTR, Type, Val
from cotan._codegen.llvm.maths import multiply_add
from cotan._codegen.llvm.routines.printer import RoutinePrinter

_ROWS = 4
_Tile = list[list[Val]]  # by row, then by vector


class _Matrix(NamedTuple):
    """Distances are in elements, and may be negative."""

    first: Val
    down: Val
    across: Val

    def at(self, row: Val, column: Val | int, element: Type) -> Val:
        return self.first.offset(row * self.down, element).offset(self.across * column, element)


class Factorisations(RoutinePrinter):
    def dense(self, first: Val, columns: Val) -> _Matrix:
        return _Matrix(first, columns, self.fn.const(1))

    def block(self, first: Val, end: Val) -> list[Val]:
        """The numbers of a block's rows. Past the end, the last row stands in, and is never stored."""
        return [(first + at).intrinsic("smin", end - 1) for at in range(_ROWS)]

    def subtract_products(
        self, given: _Matrix, left: _Matrix, right: _Matrix, rows: Sequence[Val], columns: Sequence[Val], terms: Val,
        lanes: int, mask: Mask,
    ) -> _Tile:  # fmt: skip
        """`given - left[:, :terms] @ right[:terms]` at `rows`, for a vector from each of `columns` on."""
        fn, element = self.fn, self.element
        totals = [[fn.variable(self.load(given.at(i, j, element), lanes, mask)) for j in columns] for i in rows]
        with fn.loop(0, terms) as k:
            vectors = [self.load(right.at(k, j, element), lanes, mask) for j in columns]
            for i, row in zip(rows, totals):
                factor = -left.at(i, k, element).load(element)
                for total, vector in zip(row, vectors):
                    total.set(multiply_add(self.target, factor, vector, total.get()))
        return [[total.get() for total in row] for row in totals]

    def solve_rows(
        self, t: _Matrix, b: _Matrix, x: _Matrix, first: Val, end: Val, start: Val, stop: Val, unit: Val
    ) -> None:
        """The block of rows from `first` of `x` in `t @ x = b`, from column `start` to `stop`. `t` has `end` rows."""
        self.call(Factorisations._solve_rows, *t, b.first, x.first, x.down, first, end, start, stop, unit)

    def _solve_rows(self, *arguments: Val) -> None:
        fn, element, lanes = self.fn, self.element, self.lanes
        t, (given, solved, down, first, end, start, stop, unit) = _Matrix(*arguments[:3]), arguments[3:]
        b, x, rows = self.dense(given, down), self.dense(solved, down), self.block(first, end)

        def solve(columns: Sequence[Val], mask: Mask) -> None:
            tile = self.subtract_products(b, t, x, rows, columns, first, lanes, mask)
            for at, i in enumerate(rows):
                for k, earlier in zip(rows[:at], tile):
                    factor = -t.at(i, k, element).load(element)
                    tile[at] = [multiply_add(self.target, factor, *pair) for pair in zip(earlier, tile[at])]
                diagonal = unit.select(1, t.at(i, i, element).load(element))
                tile[at] = [vector / diagonal for vector in tile[at]]
                with fn.when(first + at < end):
                    for j, vector in zip(columns, tile[at]):
                        access.store_run(x.at(i, j, element), vector, mask)

        width = lanes * (4 if self.target.registers > 16 else 2)
        rest = stop - (stop - start).binary("urem", width)
        with fn.loop(start, rest, width) as j:
            solve([j + at for at in range(0, width, lanes)], None)
        with fn.loop(rest, stop, lanes) as j:
            solve([j], access.first_lanes(lanes, stop - j))

    def substitute(self, begin: Val, end: Val) -> None:
        """A task is a panel of columns. An upper triangle is a lower one, read from its last element backwards."""
        fn, element = self.fn, self.element
        a, b, x, n, m, panel, lower, transposed, unit = self.parameters(PTR, PTR, PTR, *[I64] * 6)
        sign, top = lower.ne(0).select(fn.const(1), -1), lower.ne(0).select(0, n - 1)
        down, across = transposed.ne(0).select(1, n), transposed.ne(0).select(n, 1)
        t = _Matrix(a.offset(top * (n + 1), element), down * sign, across * sign)
        given, solved = (self.dense(side.offset(top * m, element), m * sign) for side in (b, x))
        with fn.loop(begin, end) as task, fn.loop(0, n, _ROWS) as first:
            start, stop = task * panel, ((task + 1) * panel).intrinsic("smin", m)
            self.solve_rows(t, given, solved, first=first, end=n, start=start, stop=stop, unit=unit.ne(0))

    def cholesky(self, begin: Val, end: Val) -> None:
        """The upper factor from the upper triangle. A pivot that is not positive leaves 0 on the diagonal."""
        fn, element = self.fn, self.element
        given, factor, n = self.parameters(PTR, PTR, I64)
        a, u, lower = self.dense(given, n), self.dense(factor, n), _Matrix(factor, fn.const(1), n)
        with fn.loop(0, n, _ROWS) as first:
            rows, mask = self.block(first, n), access.first_lanes(_ROWS, n - first)
            square = [row[0] for row in self.subtract_products(a, lower, u, rows, [first], first, _ROWS, mask)]
            for at, i in enumerate(rows):
                pivot = square[at].lane(at)
                root = (pivot <= 0).select(0, pivot.intrinsic("sqrt"))
                row = (square[at] / root).with_lane(at, root)
                for below in range(at + 1, _ROWS):
                    square[below] = multiply_add(self.target, -row.lane(below), row, square[below])
                with fn.when(first + at < n):
                    access.store_run(u.at(i, first, element), row, mask)
            start = (first + _ROWS).intrinsic("smin", n)
            self.solve_rows(lower, a, u, first=first, end=n, start=start, stop=n, unit=fn.const(0, I1))

    def lu(self, begin: Val, end: Val) -> None:
        """Crout's order with partial pivoting, in a copy: both triangles, each step's pivot, and the rows' origins."""
        fn, element = self.fn, self.element
        given, factors, pivots, origins, n = self.parameters(PTR, PTR, PTR, PTR, I64)
        a = self.dense(factors, n)
        fn.copy_bytes(factors, given, n * n * (element.bits // 8))
        with fn.loop(0, n) as i:
            origins.offset(i, I64).store(i)
        with fn.loop(0, n, _ROWS) as first:
            mask, start = access.first_lanes(_ROWS, n - first), (first + _ROWS).intrinsic("smin", n)
            with fn.loop(first, n, _ROWS) as block:
                rows = self.block(block, n)
                for i, (vector,) in zip(rows, self.subtract_products(a, a, a, rows, [first], first, _ROWS, mask)):
                    access.store_run(a.at(i, first, element), vector, mask)
            with fn.loop(first, start) as k:
                with fn.when((best := self._largest_below(a, k, n)).ne(k)):
                    self._exchange(a, origins, k, best, n)
                pivots.offset(k, I64).store(best)
                self._eliminate_in_panel(a, first, k, n, mask)
            self.solve_rows(a, a, a, first=first, end=n, start=start, stop=n, unit=fn.const(1, I1))

    def _largest_below(self, a: _Matrix, k: Val, n: Val) -> Val:
        fn, element = self.fn, self.element
        best, largest = fn.variable(k), fn.variable(fn.const(0, element))
        with fn.loop(k, n) as i:
            size = a.at(i, k, element).load(element).intrinsic("fabs")
            with fn.when(size > largest.get()):
                best.set(i)
                largest.set(size)
        return best.get()

    def _exchange(self, a: _Matrix, origins: Val, i: Val, j: Val, n: Val) -> None:
        places = [origins.offset(row, I64) for row in (i, j)]
        for place, origin in zip(places[::-1], [place.load(I64) for place in places]):
            place.store(origin)
        with self.fn.loop(0, n, self.lanes) as column:
            places = [a.at(row, column, self.element) for row in (i, j)]
            mask = access.first_lanes(self.lanes, n - column)
            for place, vector in zip(places[::-1], [self.load(place, self.lanes, mask) for place in places]):
                access.store_run(place, vector, mask)

    def _eliminate_in_panel(self, a: _Matrix, first: Val, k: Val, n: Val, mask: Mask) -> None:
        fn, element = self.fn, self.element
        top, pivot = self.load(a.at(k, first, element), _ROWS, mask), a.at(k, k, element).load(element)
        lane = fn.vector(range(_ROWS), I64) + first
        with fn.loop(k + 1, n) as i:
            # A true division, so that equal rows cancel exactly and show the matrix to be singular.
            multiplier = a.at(i, k, element).load(element) / pivot.eq(0).select(1, pivot)
            row = self.load(a.at(i, first, element), _ROWS, mask)
            reduced = (lane > k).select(multiply_add(self.target, -multiplier, top, row), row)
            access.store_run(a.at(i, first, element), lane.eq(k).select(multiplier, reduced), mask)
