"""Printing a row-wise kernel."""

from collections.abc import Hashable, Sequence
from typing import Any

from cotan._backends.llvm.builder import Val
from cotan._backends.llvm.lanes import Lanes
from cotan._backends.llvm.operations import combine, fold_lanes, fold_values
from cotan._backends.llvm.scope import Scope
from cotan._backends.llvm.sweeps import TERMS_PER_BLOCK, Bound, Vectors, by_blocks, lane_positions, sweep
from cotan._compiler.axes import target_of
from cotan._compiler.program import Rows
from cotan._ir import sizes
from cotan._ir.sizes import Symbol
from cotan._statements.costs import arithmetic
from cotan._statements.tree import Buffer, Statement, extent


def print_chunks(scope: Scope, kernel: Rows, begin: Bound, end: Bound) -> None:
    fn, rows, chunks = scope.fn, extent(kernel.row), extent(kernel.chunk)
    with fn.loop(begin, end) as chunk:
        scope.symbols[kernel.chunk] = chunk
        for statement in kernel.prologue:
            _print_pass(scope, kernel, [statement], next(iter(statement.axes), None), {})
        first, last = chunk, chunk + 1
        if chunks != rows:
            first, last = ((at * scope.size(rows)).binary("udiv", scope.size(chunks)) for at in (first, last))
        with fn.loop(first, last) as row:
            scope.symbols[kernel.row] = row
            per_row: dict[Buffer, Val] = {}
            for statements in kernel.passes:
                _print_pass(
                    scope, kernel, statements, kernel.column if kernel.column in statements[0].axes else None, per_row
                )


def _print_pass(
    scope: Scope, kernel: Rows, statements: Sequence[Statement], column: Symbol | None, per_row: dict[Buffer, Val]
) -> None:
    """`per_row` holds the scalars that earlier passes over this row have found."""
    scalar = Lanes(scope)
    scalar.forwarded = per_row
    if column is None:
        for statement in statements:
            scalar.forward(
                statement.target.buffer, scalar.run(statement, statement.target.buffer not in kernel.unstored)
            )
        return
    length, (lane, positions) = extent(column), lane_positions(kernel.lanes)
    work = arithmetic(*(statement.value for statement in statements)) + len(statements)
    count = min(4 if work <= 12 else 2 if work <= 48 else 1, max(1, -(-sizes.estimate(length) // kernel.lanes)))
    totals = {
        statement: [scope.fn.variable(Lanes(scope, positions=positions).start(statement)) for _ in range(count)]
        for statement in statements
        if statement.combiner and column not in statement.target.symbols
    }

    def step(vectors: Vectors) -> None:
        memo: dict[Hashable, Val] = {}
        copies = [Lanes(scope, {column: start + lane}, positions, mask, memo) for start, mask in vectors]
        for lanes in copies:
            lanes.forwarded = dict(per_row)
        for statement in statements:
            buffer = statement.target.buffer
            for at, lanes in enumerate(copies):
                if statement in totals:
                    before = totals[statement][at].get()
                    totals[statement][at].set(lanes.select(lanes.fold(statement, before), before))
                else:
                    lanes.forward(buffer, lanes.run(statement, buffer not in kernel.unstored))

    def run(start: Bound, stop: Bound) -> None:
        sweep(scope, length, start, stop, kernel.lanes, count, step)

    sums = [
        total
        for statement, parts in totals.items()
        for total in parts
        if statement.combiner == "add" and total.type.is_float
    ]
    by_blocks(scope, length, TERMS_PER_BLOCK // 8 * kernel.lanes * count, sums, run)
    for statement, parts in totals.items():
        combiner: Any = statement.combiner
        out, dtype = target_of(statement), statement.value.dtype
        result = fold_lanes(combiner, fold_values(combiner, [part.get() for part in parts], dtype), dtype)
        if statement.update:
            result = combine(combiner, Lanes(scope).value(out), result, dtype)
        else:
            scalar.forward(out.buffer, result)
        if out.buffer not in kernel.unstored:
            scalar.store(out, result)
