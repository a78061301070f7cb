"""Writing an algorithm once for a matrix, real or complex, and running it on a stack of them.

Small matrices go side by side, one in each lane, so an element in scratch memory is a vector and a decision is a mask.
Otherwise there is one lane, and it is the loops along a row that use vectors.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cotan._codegen.llvm.builder import F64, I1, I8, I64, Operand, Type, Val
from cotan._codegen.llvm.maths import multiply_add
from cotan._codegen.llvm.routines.printer import RoutinePrinter

_RUN = 4  # elements of a row in one vector; rows are short, so a wider one would leave more to the scalar loop
_SHORT_ROW = 6


class Number(NamedTuple):
    """Real if it has one part."""

    parts: tuple[Val, ...]

    @property
    def real(self) -> Val:
        return self.parts[0]

    def map(self, function: Callable[[Val], Val]) -> Number:
        return Number(tuple(map(function, self.parts)))

    def scaled(self, factor: Operand) -> Number:
        return self.map(lambda part: part * factor)

    def conjugate(self) -> Number:
        return Number((self.real, *(-part for part in self.parts[1:])))

    def like(self, real: Operand) -> Number:
        real = self.real.like(real)
        return Number((real, *[real.like(0)] * len(self.parts[1:])))

    def unless(self, condition: Val, other: Number) -> Number:
        return Number(tuple(map(condition.select, other.parts, self.parts)))


class Run(NamedTuple):
    """Neighbouring elements of a row, as one vector."""

    start: Val
    length: int


class Reals:
    """A row in scratch memory."""

    def __init__(self, first: Val, cell: Type) -> None:
        self.first, self.cell = first, cell

    def _place(self, at: Val | int | Run) -> tuple[Val, Type]:
        start, count = at if isinstance(at, Run) else (at, 1)
        return self.first.offset(start, self.cell), self.cell.times(self.cell.lanes * count)

    def __getitem__(self, at: Val | int | Run) -> Val:
        address, type = self._place(at)
        return address.load(type)

    def __setitem__(self, at: Val | int | Run, value: Operand) -> None:
        address, type = self._place(at)
        address.store(value.splat(type.lanes) if isinstance(value, Val) else address.fn.const(value, type))

    def set_where(self, condition: Val, at: Val | int, value: Operand) -> None:
        self[at] = condition.select(value, self[at])


class Row:
    def __init__(self, parts: Sequence[Reals]) -> None:
        self.parts = parts

    def __getitem__(self, at: Val | int | Run) -> Number:
        return Number(tuple(part[at] for part in self.parts))

    def __setitem__(self, at: Val | int | Run, value: Number) -> None:
        for part, item in zip(self.parts, value.parts, strict=True):
            part[at] = item


class Rows:
    """Rows in scratch memory, with a plane for each part. Each usually holds a column of the user's matrix."""

    def __init__(self, planes: Sequence[Val], cell: Type, step: Val) -> None:
        self.planes, self.cell, self.step = planes, cell, step

    def __getitem__(self, at: Val | int) -> Row:
        return Row([Reals(plane.offset(self.step * at, self.cell), self.cell) for plane in self.planes])

    def unless(self, condition: Val, other: Rows) -> Rows:
        planes = list(map(condition.select, other.planes, self.planes))
        return Rows(planes, self.cell, condition.select(other.step, self.step))


class StackPrinter(RoutinePrinter):
    def begin_stack(self, scratch: Val, parts: int, group: int, longest: int) -> None:
        """A task is a `group` of matrices. No row is longer than `longest`, unless that is 0."""
        self.parts, self.group, self._free = parts, group, scratch
        self.cell = F64.times(min(group, 2 * self.lanes))  # two vectors, to hide the latency of roots and quotients
        self._run = 1 if group > 1 or 0 < longest <= _SHORT_ROW else min(_RUN, self.lanes)

    def take(self, count: Val) -> Val:
        taken, self._free = self._free, self._free.offset(count, self.cell)
        return taken

    def new_reals(self, count: Val) -> Reals:
        """There is a spare element on each side."""
        return Reals(self.take(count + 2).offset(1, self.cell), self.cell)

    def new_rows(self, count: Val, length: Val) -> Rows:
        return Rows([self.take(count * length) for _ in range(self.parts)], self.cell, length)

    def new_row(self, length: Val) -> Row:
        return self.new_rows(self.fn.const(1), length)[0]

    @contextmanager
    def each_group(self, begin: Val, end: Val, count: Val) -> Iterator[None]:
        """The last matrix fills the lanes past the end, and writes its own results again."""
        with self.fn.loop(begin * self.group, (end * self.group).intrinsic("smin", count), self.cell.lanes) as first:
            self._items = [(first + lane).intrinsic("smin", count - 1) for lane in range(self.cell.lanes)]
            yield

    def read(self, planes: Sequence[Val], size: Val, at: Val) -> Number:
        """Element `at` of each lane's matrix, which has `size` of them."""

        def gathered(plane: Val) -> Val:
            value = self.real(0)
            for lane, item in enumerate(self._items):
                value = value.with_lane(lane, plane.offset(item * size, F64).offset(at, F64).load(F64))
            return value

        return Number(tuple(map(gathered, planes)))

    def write(self, planes: Sequence[Val], size: Val, at: Val, value: Number) -> None:
        for plane, part in zip(planes, value.parts, strict=True):
            for lane, item in enumerate(self._items):
                plane.offset(item * size, F64).offset(at, F64).store(part.lane(lane))

    def write_flags(self, flags: Val, value: Val) -> None:
        for lane, item in enumerate(self._items):
            flags.offset(item).store(value.convert("zext", I8).lane(lane))

    def real(self, value: float) -> Val:
        return self.fn.const(value, self.cell)

    def number(self, value: float) -> Number:
        return Number((self.real(0),) * self.parts).like(value)

    def position(self, value: Val | int) -> Val:
        """An index for each lane."""
        return self.fn.index(value).splat(self.cell.lanes)

    def flag(self, value: bool) -> Val:
        return self.fn.const(value, I1.times(self.cell.lanes))

    def pick(self, row: Reals, at: Val, count: Val) -> Val:
        """Each lane's own element of `count`."""
        if at.type == I64:
            return row[at]
        found = self.fn.variable(self.real(0))
        with self.fn.loop(0, count) as i:
            found.set(at.eq(i).select(row[i], found.get()))
        return found.get()

    @contextmanager
    def between(self, start: Val, stop: Val, count: Val) -> Iterator[tuple[Val, Val]]:
        """A loop over each lane's own range, within `count`: the index, and the lanes whose range it is in."""
        with self.fn.loop(*((start, stop) if start.type == I64 else (0, count))) as i:
            yield i, (start <= i) & (stop > i)

    def fma(self, a: Operand, b: Operand, c: Operand) -> Val:
        return multiply_add(self.target, a, b, c)

    def plus_product(self, total: Number, a: Number, b: Number) -> Number:
        if self.parts == 1:
            return Number((self.fma(a.real, b.real, total.real),))
        (x, y), (p, q), (r, s) = total.parts, a.parts, b.parts
        return Number((self.fma(-q, s, self.fma(p, r, x)), self.fma(q, r, self.fma(p, s, y))))

    def times(self, a: Number, b: Number) -> Number:
        return self.plus_product(self.number(0), a, b)

    def along(self, start: Val | int, stop: Val, body: Callable[[Run], None]) -> None:
        """Visit elements of rows, in vectors as far as they go."""
        if self._run > 1:
            rest = stop - ((stop - start).intrinsic("smax", 0) & (self._run - 1))
            with self.fn.loop(start, rest, self._run) as i:
                body(Run(i, self._run))
            start = rest
        with self.fn.loop(start, stop) as i:
            body(Run(i, 1))

    def update(self, row: Row, start: Val | int, stop: Val, new: Callable[[Run], Number]) -> None:
        """Set each element of a part of `row` to `new` of its place."""

        def store(at: Run) -> None:
            row[at] = new(at)

        self.along(start, stop, store)

    def sums(
        self, start: Val, stop: Val, count: int, add: Callable[[list[Val], Run], Sequence[Val]]
    ) -> tuple[Val, ...]:
        """`count` sums along rows. `add` is given those so far."""
        zeros = {run: self.fn.const(0, self.cell.times(self.cell.lanes * run)) for run in (1, self._run)}
        totals = {run: [self.fn.variable(zero) for _ in range(count)] for run, zero in zeros.items()}

        def step(at: Run) -> None:
            for total, value in zip(totals[at.length], add([x.get() for x in totals[at.length]], at), strict=True):
                total.set(value)

        self.along(start, stop, step)
        if self._run == 1:
            return tuple(total.get() for total in totals[1])
        pairs = zip(totals[1], totals[self._run])
        return tuple(functools.reduce(Val.__add__, map(b.get().lane, range(self._run)), a.get()) for a, b in pairs)


def larger(a: Val, b: Operand) -> Val:
    """`b` if either is NaN."""
    return (a > b).select(a, b)


def smaller(a: Val, b: Operand) -> Val:
    return (a < b).select(a, b)
