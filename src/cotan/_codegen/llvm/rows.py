"""Printing a row-wise kernel, which makes several passes over each row while that is in the cache.

A softmax has three. The scalars that one pass finds stay in registers for the next:

    for each row:
        top = max(x[row, :])
        e[:] = exp(x[row, :] - top); total = sum(e[:])
        y[row, :] = e[:] / total
"""

import itertools
from collections.abc import Hashable, Sequence

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.lanes import Lanes
from cotan._codegen.llvm.operations import combine, fold_lanes, fold_values
from cotan._codegen.llvm.scope import Scope
from cotan._codegen.llvm.sweeps import TERMS_PER_BLOCK, Bound, Vectors, by_blocks, lane_positions, sweep
from cotan._compiler.program import Rows
from cotan._compiler.scheduling.axes import stride, target_of
from cotan._compiler.scheduling.tiling import L2_BYTES
from cotan._ir import sizes
from cotan._ir.sizes import Size, Symbol
from cotan._statements.costs import TRANSCENDENTAL, arithmetic
from cotan._statements.tree import Buffer, Element, Statement, extent

_LINE_BYTES = 64
Visit = tuple[dict[Symbol, Size], dict[Buffer, Val]]  # which row, and the scalars that earlier passes found for it


def print_chunks(scope: Scope, kernel: Rows, begin: Bound, end: Bound) -> None:
    fn, blocks, chunks = scope.fn, extent(kernel.row) // kernel.together, extent(kernel.chunk)
    with fn.loop(begin, end) as chunk:
        scope.symbols[kernel.chunk] = chunk
        for statement in kernel.prologue:
            _print_pass(scope, kernel, [statement], next(iter(statement.axes), None), [({}, {})])
        first, last = chunk, chunk + 1
        if chunks != blocks:
            first, last = ((at * scope.size(blocks)).binary("udiv", scope.size(chunks)) for at in (first, last))
        with fn.loop(first, last) as block:
            scope.symbols[kernel.row] = block  # for the length of a row, which varies only if rows go singly
            start = scope.bind(block) * kernel.together
            visits: list[Visit] = [({kernel.row: start + row}, {}) for row in range(kernel.together)]
            for statements in kernel.passes:
                column = kernel.column if kernel.column in statements[0].axes else None
                _print_pass(scope, kernel, statements, column, visits)


def _upcoming(scope: Scope, kernel: Rows, statements: Sequence[Statement]) -> list[tuple[Element, Size]]:
    """What to prefetch during this pass, and how far ahead, if it is a long one that would leave the memory idle.

    That is this row of what later passes touch, and the next row of the rest.
    """
    passes = [own for own in kernel.passes if kernel.column in own[0].axes]
    costs = [arithmetic(*(x.value for x in own)) for own in passes]
    if len(passes) < 2 or max(costs) < TRANSCENDENTAL or statements is not passes[longest := costs.index(max(costs))]:
        return []
    found: dict[Buffer, tuple[Element, Size]] = {}
    for at, own in enumerate(passes):
        for x in (x for statement in own for x in (*statement.reads(), target_of(statement))):
            step = stride(x, kernel.row)
            is_cached = x.buffer not in kernel.unstored and x.buffer.storage not in scope.streamed
            is_large = is_cached and sizes.estimate(x.buffer.type.nbytes) > 4 * L2_BYTES
            if is_large and not x.args and step is not None and step != 0 and stride(x, kernel.column) == 1:
                found.setdefault(x.buffer, (x, 0 if at > longest else step * kernel.together))
    return list(found.values())


def _update_together(statement: Statement, rows: Sequence[Lanes]) -> None:
    """Rows that add into the same elements load and store them once."""
    total = rows[0].value(out := target_of(statement))
    for lanes in rows:
        total = lanes.fold(statement, total)
    rows[0].store(out, total)


def _print_pass(
    scope: Scope, kernel: Rows, statements: Sequence[Statement], column: Symbol | None, visits: Sequence[Visit]
) -> None:
    scalars = [Lanes(scope, row) for row, _ in visits]
    for scalar, (_, found) in zip(scalars, visits):
        scalar.forwarded = found
    if column is None:
        for statement, scalar in itertools.product(statements, scalars):
            buffer = statement.target.buffer
            scalar.forward(buffer, scalar.run(statement, buffer not in kernel.unstored))
        return
    length, (lane, positions) = extent(column), lane_positions(kernel.lanes)
    work = (arithmetic(*(statement.value for statement in statements)) + len(statements)) * len(visits)
    count = min(4 if work <= 12 else 2 if work <= 48 else 1, max(1, -(-sizes.estimate(length) // kernel.lanes)))
    start = Lanes(scope, positions=positions).start
    totals = {
        statement: [[scope.fn.variable(start(statement)) for _ in range(count)] for _ in visits]
        for statement in statements
        if statement.combiner and column not in statement.target.symbols
    }

    upcoming = _upcoming(scope, kernel, statements)

    def step(vectors: Vectors) -> None:
        memo: dict[Hashable, Val] = {}
        tile = [
            [Lanes(scope, row | {column: at + lane}, positions, mask, memo) for at, mask in vectors]
            for row, _ in visits
        ]
        for copies, (_, found) in zip(tile, visits):
            for lanes in copies:
                lanes.forwarded = dict(found)
            for element, ahead in upcoming:
                for lanes in copies[:: max(_LINE_BYTES // (kernel.lanes * element.dtype.itemsize), 1)]:
                    lanes.prefetch(element, ahead, nearest=False)
        for statement in statements:
            buffer = statement.target.buffer
            if statement not in totals and statement.combiner and kernel.row not in statement.target.symbols:
                for rows in zip(*tile):
                    _update_together(statement, rows)
                continue
            for at, row in itertools.product(range(len(vectors)), range(len(visits))):
                lanes = tile[row][at]
                if statement in totals:
                    before = totals[statement][row][at].get()
                    totals[statement][row][at].set(lanes.select(lanes.fold(statement, before), before))
                else:
                    lanes.forward(buffer, lanes.run(statement, buffer not in kernel.unstored))

    def run(start: Bound, stop: Bound) -> None:
        sweep(scope, length, start, stop, kernel.lanes, count, step)

    sums = [x for statement, rows in totals.items() if statement.combiner == "add" for row in rows for x in row]
    by_blocks(scope, length, TERMS_PER_BLOCK // 8 * kernel.lanes * count, [x for x in sums if x.type.is_float], run)
    for statement, rows in totals.items():
        combiner, out, dtype = str(statement.combiner), target_of(statement), statement.value.dtype
        for scalar, parts in zip(scalars, rows):
            result = fold_lanes(combiner, fold_values(combiner, [part.get() for part in parts], dtype), dtype)
            if statement.update:
                result = combine(combiner, Lanes(scope, scalar.bindings).value(out), result, dtype)
            else:
                scalar.forward(out.buffer, result)
            if out.buffer not in kernel.unstored:
                scalar.store(out, result)
