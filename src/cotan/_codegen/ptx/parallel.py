"""Printing the kernels in which threads share maps, folds and rows."""

from collections.abc import Sequence

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.operations import combine, memory_type
from cotan._codegen.ptx.kernels import BLOCK, Fold, Map, RowGroups, volume
from cotan._codegen.ptx.points import KernelScope, Point, locate, run_statement
from cotan._codegen.ptx.threads import barrier, block_number, combine_atomically, group_total, thread_number
from cotan._compiler.scheduling.axes import in_memory_order, target_of
from cotan._ir import sizes
from cotan._ir.sizes import Symbol
from cotan._statements.tree import Buffer, Statement, extent


def print_map(scope: KernelScope, kernel: Map) -> None:
    fn, (statement,) = scope.fn, kernel.statements
    first, count = block_number(fn) * (BLOCK * kernel.items) + thread_number(fn), scope.size(volume(kernel.parallel))
    with fn.loop(0, kernel.items) as item, fn.when((number := first + item * BLOCK) < count):
        locate(scope, kernel.parallel, number)
        if kernel.atomic:
            point, out = Point(scope), target_of(statement)
            value, (address, condition) = point.value(statement.value), point.address(out)
            assert statement.combiner is not None
            with fn.scope() if condition is None else fn.when(condition):
                combine_atomically(statement.combiner, address, value, out.dtype)
        else:
            run_statement(scope, statement, [axis for axis in statement.axes if axis not in kernel.parallel])


def _place_in_group(scope: KernelScope, group: int) -> tuple[Val, Val]:
    """The number of this thread's group in the grid, and its own in the group."""
    block, thread = block_number(scope.fn), thread_number(scope.fn)
    if group == BLOCK:
        return block, thread
    return block * (BLOCK // group) + thread.binary("udiv", group), thread & group - 1


def print_fold(scope: KernelScope, kernel: Fold) -> None:
    fn, (statement,) = scope.fn, kernel.statements
    out, terms = target_of(statement), list(statement.reduced)
    spatial = in_memory_order([axis for axis in statement.axes if axis not in terms], out)
    if reads := statement.reads():
        terms = in_memory_order(terms, max(reads, key=lambda read: len(read.symbols.intersection(statement.axes))))
    result, member = _place_in_group(scope, kernel.group)
    assert statement.combiner is not None
    with fn.when(result < scope.size(volume(spatial))):
        locate(scope, spatial, result)
        total = fn.variable(Point(scope).start(statement))
        with fn.loop(member, scope.size(volume(terms)), kernel.group) as term:
            locate(scope, terms, term)
            total.set(Point(scope).fold(statement, total.get()))
        value = group_total(statement.combiner, total.get(), statement.value.dtype, kernel.group)
        with fn.when(member.eq(0)):
            Point(scope).store(out, value)


def print_rows(scope: KernelScope, kernel: RowGroups) -> None:
    """A column always falls to the same thread, so passes need no barrier between them."""
    fn, rows = scope.fn, kernel.rows
    chunk, member = _place_in_group(scope, kernel.group)
    count, chunks = extent(rows.row), extent(rows.chunk)
    with fn.when(chunk < scope.size(chunks)):
        scope.symbols[rows.chunk] = chunk
        for statement in rows.prologue:
            with fn.loop(member, scope.size(statement.work), kernel.group) as element:
                locate(scope, statement.axes, element)
                Point(scope).run(statement)
        if rows.prologue:
            barrier(fn, kernel.group)
        first, last = chunk, chunk + 1
        if chunks != count:
            first, last = ((at * scope.size(count)).binary("udiv", scope.size(chunks)) for at in (first, last))
        with fn.loop(first, last) as row:
            scope.symbols[rows.row] = row
            printer = _Row(scope, kernel, member)
            for statements in rows.passes:
                (printer.along if rows.column in statements[0].axes else printer.scalars)(statements)


class _Row:
    def __init__(self, scope: KernelScope, kernel: RowGroups, member: Val) -> None:
        self.scope, self.kernel, self.member = scope, kernel, member
        self.column: Symbol = kernel.rows.column
        self.found = Point(scope)  # forwards the row's scalars, which each of its threads has
        self.rounds = sizes.ceildiv(extent(self.column), kernel.group)
        self.kept = {x: scope.fn.alloca(f"[{self.rounds} x {memory_type(x.dtype)}]") for x in kernel.kept}

    def _point(self) -> Point:
        point = Point(self.scope)
        point.forwarded = dict(self.found.forwarded)
        return point

    def _finish(self, statement: Statement, value: Val) -> None:
        out = target_of(statement)
        if not statement.update:
            self.found.forward(out.buffer, value)
        if out.buffer not in self.kernel.rows.unstored:
            with self.scope.fn.when(self.member.eq(0)):
                point = self._point()
                if statement.update and statement.combiner:
                    value = combine(statement.combiner, point.value(out), value, statement.value.dtype)
                point.store(out, value)

    def scalars(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            self._finish(statement, self._point().value(statement.value))

    def along(self, statements: Sequence[Statement]) -> None:
        scope, fn, group = self.scope, self.scope.fn, self.kernel.group
        folds = [x for x in statements if x.combiner and self.column not in x.target.symbols]
        totals = {statement: fn.variable(self.found.start(statement)) for statement in folds}
        width = scope.size(extent(self.column))
        with fn.loop(0, scope.size(self.rounds)) as round, fn.when((column := round * group + self.member) < width):
            scope.symbols[self.column] = column
            point = self._point()
            point.cells = {x: cells.offset(round, memory_type(x.dtype)) for x, cells in self.kept.items()}
            for statement in statements:
                buffer: Buffer = statement.target.buffer
                if statement in totals:
                    totals[statement].set(point.fold(statement, totals[statement].get()))
                else:
                    point.forward(buffer, point.run(statement, buffer not in self.kernel.rows.unstored))
        for statement, total in totals.items():
            assert statement.combiner is not None
            self._finish(statement, group_total(statement.combiner, total.get(), statement.value.dtype, group))
