"""Products with a matrix in compressed rows. Each index is checked as it is read, so none can lead out of bounds."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cotan._codegen.llvm import access
from cotan._codegen.llvm.access import Mask
from cotan._codegen.llvm.builder import I64, PTR, Type, Val
from cotan._codegen.llvm.maths import multiply_add
from cotan._codegen.llvm.routines.printer import RoutinePrinter

_TOGETHER = 8  # rows
_SUMS = 4  # that a row keeps, so that one multiply-add need not wait for the last
_STENCILS = 1, 2, 3, 4, 5, 7, 9  # the lengths of row that have code with no loop
_LONG_ROW, _AHEAD = 12, 512  # entries
_LINE_BITS = 512


class _Span(NamedTuple):
    """The entries of one row, or of several from that one on."""

    number: Val
    start: Val
    end: Val


class _Run(NamedTuple):
    """Neighbouring columns of the dense operands, which share a vector."""

    first: Val | int
    lanes: int
    mask: Mask


_ONE = _Run(0, 1, None)


class SparseProducts(RoutinePrinter):
    """Each routine is specialised on the `bits` of an index, and on the `width` of the dense operands, or 0 for any."""

    def _read_parameters(self, bits: int, width: int) -> list[Val]:
        first, second, self.indices, self.indptr, out, self.faults = self.parameters(*[PTR] * 6)
        self.height, self.columns, self.stored, any_width, self.rows_per_task = self.parameters(*[I64] * 5)
        self.index_type, self.fixed_width = Type(f"i{bits}"), width
        self.width = self.fn.const(width) if width else any_width
        return [first, second, out]

    def _index(self, array: Val, at: Val) -> Val:
        return array.offset(at, self.index_type).load(self.index_type).convert("sext", I64)

    def _fail_if(self, condition: Val) -> None:
        with self.fn.when(condition, rare=True):
            self.fault.store(self.fn.const(1))
            self.fn.ret()

    @contextmanager
    def _own_rows(self, begin: Val, end: Val) -> Iterator[tuple[Val, Val]]:
        """The first row of these tasks, and the one after their last."""
        fn = self.fn
        with fn.loop(begin, end) as task:
            self.faults.offset(task, I64).store(fn.const(0))
        with fn.when(begin < end):
            self.fault = self.faults.offset(begin, I64)
            yield begin * self.rows_per_task, (end * self.rows_per_task).intrinsic("smin", self.height)

    def _span(self, top: Val, count: int = 1) -> _Span:
        start, end = (self._index(self.indptr, top + at) for at in (0, count))
        self._fail_if(start.compare("ugt", end) | end.compare("ugt", self.stored))  # unsigned, so negatives fail too
        return _Span(top, start, end)

    @contextmanager
    def _rows(self, begin: Val, end: Val) -> Iterator[_Span]:
        with self._own_rows(begin, end) as (top, bottom), self.fn.loop(top, bottom) as i:
            yield self._span(i)

    def _indices(self, array: Val, at: Val) -> Val:
        return array.offset(at, self.index_type).load(self.index_type.times(_TOGETHER))

    def _column(self, entry: Val) -> Val:
        column = self._index(self.indices, entry)
        self._fail_if(column.compare("uge", self.columns))
        return column

    @contextmanager
    def _runs(self) -> Iterator[_Run]:
        if self.fixed_width:
            yield _Run(0, self.fixed_width, None)
            return
        lanes = 2 * self.lanes
        with self.fn.loop(0, self.width, lanes) as first:
            yield _Run(first, lanes, access.first_lanes(lanes, self.width - first))

    def _place(self, dense: Val, row: Val, run: _Run) -> Val:
        return dense.offset(row * self.width + run.first, self.element)

    def _read(self, dense: Val, row: Val, run: _Run) -> Val:
        return self.load(self._place(dense, row, run), run.lanes, run.mask)

    def _entry(self, data: Val, entry: Val, run: _Run) -> Val:
        return data.offset(entry, self.element).load(self.element).splat(run.lanes)

    def _prefetch(self, data: Val, start: Val, entries: int) -> None:
        for array, type in (data, self.element), (self.indices, self.index_type):
            for at in range(0, entries, _LINE_BITS // type.bits):
                access.prefetch(array.offset(start + (_AHEAD + at), type))

    def sparse_product(self, begin: Val, end: Val, bits: int, width: int) -> None:
        fn, operands = self.fn, self._read_parameters(bits, width)
        with self._own_rows(begin, end) as (top, bottom), fn.loop(top, bottom, _TOGETHER) as first:
            done = fn.label()
            if width == 1:
                with fn.when(first + _TOGETHER <= bottom):
                    self._short_rows(self._span(first, _TOGETHER), done, *operands)
            with fn.scope(), fn.loop(first, (first + _TOGETHER).intrinsic("smin", bottom)) as i:
                self._any_row(self._span(i), *operands)
            fn.enter(done)

    def _any_row(self, row: _Span, data: Val, x: Val, out: Val) -> None:
        fn, nothing = self.fn, self.fn.symbol(self.fn.module.data(bytes(8)))
        with self._runs() as run:
            zero = fn.const(0, self.element.times(run.lanes))

            def plus_term(entry: Val, total: Val) -> Val:
                factor = self._read(x, self._column(entry), run)
                return multiply_add(self.target, self._entry(data, entry, run), factor, total)

            sums, rest = [fn.variable(zero) for _ in range(_SUMS)], row.end - ((row.end - row.start) & (_SUMS - 1))
            with fn.loop(row.start, rest, _SUMS) as entry:
                self._prefetch(data, entry, 1)
                for at, partial in enumerate(sums):
                    partial.set(plus_term(entry + at, partial.get()))
            with fn.when(row.start < row.end):  # the rest with no branch to mispredict: the last entry stands in
                for at, partial in enumerate(sums[:-1]):
                    entry, exists = (rest + at).intrinsic("smin", row.end - 1), rest + at < row.end
                    if run.lanes > 1:
                        partial.set(exists.splat(run.lanes).select(plus_term(entry, partial.get()), partial.get()))
                    else:  # without AVX-512, a choice of two floats becomes a branch, but one of two addresses does not
                        places = self._place(data, entry, run), self._place(x, self._column(entry), run)
                        a, b = (exists.select(place, nothing).load(self.element) for place in places)
                        partial.set(multiply_add(self.target, a, b, partial.get()))
            total = sum((partial.get() for partial in sums[1:]), sums[0].get())
            access.store_run(self._place(out, row.number, run), total, run.mask)

    def _short_rows(self, rows: _Span, done: str, *operands: Val) -> None:
        """A loop for each short row would cost more than its entries, above all where its length is not predicted."""
        fn, (starts, ends) = self.fn, (self._indices(self.indptr, rows.number + at) for at in (0, 1))
        self._fail_if((ends < starts).any())
        lengths = ends - starts
        with fn.when(~lengths.ne(lengths.lane(0)).any()):
            for length in _STENCILS:
                with fn.when(lengths.lane(0).eq(length)):
                    self._equal_rows(rows, length, *operands)
                    fn.jump(done)
        longest = _LONG_ROW if self.lanes >= _TOGETHER else _SUMS  # a sweep is slow unless its totals fit a register
        with fn.when(rows.end - rows.start < longest * _TOGETHER):
            self._in_one_sweep(rows, starts, lengths, *operands)
            fn.jump(done)

    def _equal_rows(self, rows: _Span, length: int, data: Val, x: Val, out: Val) -> None:
        vectors = [self._indices(self.indices, rows.start + at * _TOGETHER) for at in range(length)]
        greatest = functools.reduce(lambda a, b: a.intrinsic("umax", b), vectors)
        limit = self.columns.intrinsic("smin", (1 << (self.index_type.bits - 1)) - 1).convert("trunc", self.index_type)
        self._fail_if(greatest.compare("uge", limit).any())
        self._prefetch(data, rows.start, length * _TOGETHER)
        with self.fn.loop(0, _TOGETHER) as i:
            total = self.fn.const(0, self.element)
            for entry in (rows.start + i * length + at for at in range(length)):
                factor = self._read(x, self._index(self.indices, entry), _ONE)
                total = multiply_add(self.target, self._entry(data, entry, _ONE), factor, total)
            self._place(out, rows.number + i, _ONE).store(total)

    def _in_one_sweep(self, rows: _Span, starts: Val, lengths: Val, data: Val, x: Val, out: Val) -> None:
        """One loop over the entries of all the rows, each added to its own row's lane."""
        fn = self.fn
        totals, places = fn.variable(fn.const(0, self.element.times(_TOGETHER))), fn.variable(starts.lane(0) - starts)
        self._prefetch(data, rows.start, _LONG_ROW * _TOGETHER // 2)
        with fn.loop(rows.start, rows.end) as entry:
            term = self._entry(data, entry, _ONE) * self._read(x, self._column(entry), _ONE)
            totals.set(totals.get() + places.get().compare("ult", lengths).select(term.splat(_TOGETHER), 0))
            places.set(places.get() + 1)
        self._place(out, rows.number, _ONE).store(totals.get())

    def sparse_transposed(self, begin: Val, end: Val, bits: int, width: int) -> None:
        """Rows add into the same results, so there is one task."""
        fn, (data, x, out) = self.fn, self._read_parameters(bits, width)
        with fn.loop(0, self.columns) as column, self._runs() as run:
            access.store_run(self._place(out, column, run), fn.const(0, self.element.times(run.lanes)), run.mask)
        with self._rows(begin, end) as row, self._runs() as run:
            self._prefetch(data, row.start, 1)
            factor = self._read(x, row.number, run)
            with fn.loop(row.start, row.end) as entry:
                column = self._column(entry)
                total = multiply_add(self.target, self._entry(data, entry, run), factor, self._read(out, column, run))
                access.store_run(self._place(out, column, run), total, run.mask)

    def sparse_sampled(self, begin: Val, end: Val, bits: int, width: int) -> None:
        fn, (u, v, out) = self.fn, self._read_parameters(bits, width)
        with self._rows(begin, end) as row, fn.loop(row.start, row.end) as entry:
            column, zero = self._column(entry), fn.const(0, self.element.times(width or 2 * self.lanes))
            sums = fn.variable(zero)
            with self._runs() as run:
                factors = self._read(u, row.number, run), self._read(v, column, run)
                sums.set(multiply_add(self.target, *factors, sums.get()))
            first, *rest = map(sums.get().lane, range(zero.type.lanes))
            out.offset(entry, self.element).store(sum(rest, first))
