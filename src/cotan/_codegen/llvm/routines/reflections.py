"""Householder's reflections, and the reductions that are made of them (Golub and Van Loan, chapters 5 and 8).

A reflection is `1 - tau * v @ v.conj().T` with `v[0] = 1`. As LAPACK documents for its own, it sends a vector to a real
multiple of the first axis whose sign is opposite to that of the first element, and it is the identity if the vector
is such a multiple already. So factors have the signs that NumPy's have.
"""

from typing import NamedTuple

from cotan._codegen.llvm.builder import Operand, Val
from cotan._codegen.llvm.maths.arithmetic import magnitude
from cotan._codegen.llvm.routines.stacks import Number, Reals, Row, Rows, Run, StackPrinter


class Reflections(NamedTuple):
    """Reflection `i` has its vector in row `i`, from element `i + offset` up to `length`."""

    vectors: Rows
    taus: Row
    steps: Val
    offset: int
    length: Val


class ReflectionPrinter(StackPrinter):
    def reflector(self, x: Row, start: Val, stop: Val) -> tuple[Val, Number]:
        """Replace a part of `x` by the vector that reflects it. Gives the element that remains, and `tau`."""
        fn, head = self.fn, x[start]

        def measure(unit: Operand) -> tuple[Val, ...]:
            """The sum of squares in that unit, and something that is 0 only if there is nothing to reflect."""

            def add(totals: list[Val], at: Run) -> tuple[Val, Val]:
                squares, rest = totals
                for part in x[at].parts:
                    squares, rest = self.fma(part * unit, part * unit, squares), rest + magnitude(part)
                return squares, rest

            squares, rest = self.sums(start + 1, stop, 2, add)
            for part in head.scaled(unit).parts:
                squares = self.fma(part, part, squares)
            return squares, sum(map(magnitude, head.parts[1:]), rest)

        plain, rest = measure(1.0)
        is_tiny, is_huge = rest.ne(0) & (plain < 2.0**-900), plain > 2.0**900
        unit, squares = is_tiny.select(2.0**600, is_huge.select(2.0**-600, self.real(1))), fn.variable(plain)
        with fn.when((is_tiny | is_huge).any(), rare=True):
            squares.set(measure(unit)[0])
        first, is_identity = head.scaled(unit), rest.eq(0)
        length = squares.get().intrinsic("sqrt").intrinsic("copysign", first.real)
        pivot = Number((first.real + length, *first.parts[1:]))
        tau = pivot.map(lambda part: part / length)
        inverse = Number((1 / pivot.real,))
        if self.parts == 2:  # by way of tau, whose size is near 1
            inverse = tau.conjugate().scaled(1 / (self.times(tau, tau.conjugate()).real * length))
        inverse = inverse.unless(is_identity, self.number(0))
        self.update(x, start + 1, stop, lambda at: self.times(x[at].scaled(unit), inverse))
        x[start] = self.number(1)
        back = is_tiny.select(2.0**-600, is_huge.select(2.0**600, self.real(1)))
        return is_identity.select(head.real, -length * back), tau.unless(is_identity, self.number(0))

    def _add_multiple(self, y: Row, factor: Number, x: Row, start: Val, stop: Val) -> None:
        self.update(y, start, stop, lambda at: self.plus_product(y[at], factor, x[at]))

    def reflect_each(self, a: Rows, first: Val | int, end: Val, v: Row, tau: Number, start: Val, stop: Val) -> None:
        """Reflect each of the rows from `first` to `end`, in its elements from `start` to `stop`."""
        with self.fn.loop(first, end) as j:

            def add(totals: list[Val], at: Run) -> tuple[Val, ...]:
                return self.plus_product(Number(tuple(totals)), v[at].conjugate(), a[j][at]).parts

            along_v = Number(self.sums(start, stop, self.parts, add))
            self._add_multiple(a[j], self.times(along_v, tau.scaled(-1.0)), v, start, stop)

    def reflect_across(self, a: Rows, first: Val, end: Val, v: Row, tau: Number, stop: Val, spare: Row) -> None:
        """With the rows as the columns of a matrix, reflect its corner from `first` on, from the right."""
        self.fill(spare, first, stop)
        with self.fn.loop(first, end) as j:
            self._add_multiple(spare, v[j], a[j], first, stop)
        with self.fn.loop(first, end) as j:
            self._add_multiple(a[j], self.times(v[j].conjugate(), tau.scaled(-1.0)), spare, first, stop)

    def fill(self, x: Row, start: Val | int, stop: Val) -> None:
        self.update(x, start, stop, lambda _: self.number(0))

    def identity(self, a: Rows, count: Val, length: Val) -> None:
        with self.fn.loop(0, count) as i:
            self.fill(a[i], 0, length)
            a[i][i] = self.number(1)

    def expand(self, q: Reflections, a: Rows, count: Val, from_identity: bool = False) -> None:
        """Multiply each of `count` rows by the product of the reflections."""
        with self.fn.loop(0, q.steps) as step:
            i = q.steps - 1 - step
            self.reflect_each(a, i if from_identity else 0, count, q.vectors[i], q.taus[i], i + q.offset, q.length)

    def triangularise(self, a: Rows, count: Val, length: Val, diagonal: Reals) -> Reflections:
        """QR. What is above the diagonal stays in `a`."""
        q = Reflections(a, self.new_row(count), count.intrinsic("smin", length), 0, length)
        with self.fn.loop(0, q.steps) as i:
            diagonal[i], q.taus[i] = self.reflector(a[i], i, length)
            self.reflect_each(a, i + 1, count, a[i], q.taus[i].conjugate(), i, length)
        return q

    def tridiagonalise(self, a: Rows, n: Val, d: Reals, e: Reals) -> Reflections:
        """Of a whole Hermitian matrix."""
        q, spare = Reflections(a, self.new_row(n), n - 1, 1, n), self.new_row(n)
        with self.fn.loop(0, n - 1) as i:
            e[i], q.taus[i] = self.reflector(a[i], i + 1, n)
            self.reflect_each(a, i + 1, n, a[i], q.taus[i].conjugate(), i + 1, n)
            self.reflect_across(a, i + 1, n, a[i], q.taus[i], n, spare)
        with self.fn.loop(0, n) as i:
            d[i] = a[i][i].real
        return q

    def bidiagonalise(self, a: Rows, count: Val, length: Val, d: Reals, e: Reals) -> tuple[Reflections, Reflections]:
        """Of a matrix that is not wider than tall. Gives the reflections on the left, and those on the right."""
        left, spare = Reflections(a, self.new_row(count), count, 0, length), self.new_row(length)
        right = Reflections(self.new_rows(count, count), self.new_row(count), count - 1, 1, count)
        with self.fn.loop(0, count) as i:
            d[i], left.taus[i] = self.reflector(a[i], i, length)
            self.reflect_each(a, i + 1, count, a[i], left.taus[i].conjugate(), i, length)
            with self.fn.when(i + 1 < count):
                with self.fn.loop(i + 1, count) as j:
                    right.vectors[i][j] = a[j][i].conjugate()
                e[i], right.taus[i] = self.reflector(right.vectors[i], i + 1, count)
                self.reflect_across(a, i + 1, count, right.vectors[i], right.taus[i], length, spare)
        return left, right
