"""Products with a matrix in compressed rows. Each index is checked as it is read, so none can lead out of bounds."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cotan._codegen.llvm import access
from cotan._codegen.llvm.access import Mask
from cotan._codegen.llvm.builder import I64, PTR, Type, Val
from cotan._codegen.llvm.maths import multiply_add
from cotan._codegen.llvm.routines.printer import RoutinePrinter

_SUMS = 4  # that a long row keeps, so that one multiply-add need not wait for the last
_LONG_ROW = 16


class _Row(NamedTuple):
    number: Val
    start: Val
    end: Val


class _Run(NamedTuple):
    """Neighbouring columns of the dense operands, which share a vector."""

    first: Val | int
    lanes: int
    mask: Mask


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
    def _rows(self, begin: Val, end: Val) -> Iterator[_Row]:
        fn = self.fn
        with fn.loop(begin, end) as task:
            self.faults.offset(task, I64).store(fn.const(0))
        with fn.when(begin < end):
            self.fault, top = self.faults.offset(begin, I64), begin * self.rows_per_task
            cursor = fn.variable(self._index(self.indptr, top))
            with fn.loop(top, (end * self.rows_per_task).intrinsic("smin", self.height)) as i:
                start, stop = cursor.get(), self._index(self.indptr, i + 1)
                cursor.set(stop)
                # As unsigned numbers, negative ones are too large.
                self._fail_if(stop.compare("ugt", self.stored) | start.compare("ugt", stop))
                yield _Row(i, start, stop)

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
            yield _Run(first, lanes, self.first_lanes(lanes, self.width - first))

    def _place(self, dense: Val, row: Val, run: _Run) -> Val:
        return dense.offset(row * self.width + run.first, self.element)

    def _read(self, dense: Val, row: Val, run: _Run) -> Val:
        return self.load(self._place(dense, row, run), run.lanes, run.mask)

    def _entry(self, data: Val, entry: Val, run: _Run) -> Val:
        return data.offset(entry, self.element).load(self.element).splat(run.lanes)

    def sparse_product(self, begin: Val, end: Val, bits: int, width: int) -> None:
        fn, (data, x, out) = self.fn, self._read_parameters(bits, width)
        with self._rows(begin, end) as row, self._runs() as run:
            zero = fn.const(0, self.element.times(run.lanes))

            def plus_term(entry: Val, total: Val) -> Val:
                factor = self._read(x, self._column(entry), run)
                return multiply_add(self.target, self._entry(data, entry, run), factor, total)

            total, rest = fn.variable(zero), fn.variable(row.start)
            with fn.when(row.end - row.start >= _LONG_ROW):
                sums = [fn.variable(zero) for _ in range(_SUMS)]
                rest.set(row.end - ((row.end - row.start) & (_SUMS - 1)))
                with fn.loop(row.start, rest.get(), _SUMS) as entry:
                    for at, partial in enumerate(sums):
                        partial.set(plus_term(entry + at, partial.get()))
                total.set(sum((partial.get() for partial in sums[1:]), sums[0].get()))
            with fn.loop(rest.get(), row.end) as entry:
                total.set(plus_term(entry, total.get()))
            access.store_run(self._place(out, row.number, run), total.get(), run.mask)

    def sparse_transposed(self, begin: Val, end: Val, bits: int, width: int) -> None:
        """Rows add into the same results, so there is one task."""
        fn, (data, x, out) = self.fn, self._read_parameters(bits, width)
        with fn.loop(0, self.columns) as column, self._runs() as run:
            access.store_run(self._place(out, column, run), fn.const(0, self.element.times(run.lanes)), run.mask)
        with self._rows(begin, end) as row, self._runs() as run:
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
