"""Printing a fold by tiles, whose operands a block stages in shared memory and each thread reuses from registers."""

from itertools import accumulate, product

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.operations import from_memory, memory_type, to_memory
from cotan._codegen.ptx.kernels import BLOCK, TILE, TILE_DEPTH, TILE_SIDE, Tiles, volume
from cotan._codegen.ptx.points import KernelScope, Point, locate
from cotan._codegen.ptx.threads import barrier, block_number, shared_memory, thread_number
from cotan._compiler.scheduling.axes import stride, target_of
from cotan._ir import sizes
from cotan._ir.dtypes import arithmetic_dtype
from cotan._statements.tree import Element, Expr, walk

_PITCH = TILE + 1  # odd, so that threads which fill a panel along its depth hit different banks
_EACH = range(TILE // TILE_SIDE)


def print_tiles(scope: KernelScope, kernel: Tiles) -> None:
    fn, (statement,) = scope.fn, kernel.statements
    thread, rest = thread_number(fn), block_number(fn)
    lengths, corners = [scope.size(volume(side)) for side in kernel.sides], [rest, rest]
    for side in (1, 0):
        count = scope.size(sizes.ceildiv(volume(kernel.sides[side]), TILE))
        corners[side], rest = rest.binary("urem", count) * TILE, rest.binary("udiv", count)
    locate(scope, kernel.batch, rest)
    depth = scope.size(volume(kernel.terms))
    nearest = thread.binary("udiv", TILE_SIDE), thread & TILE_SIDE - 1
    own = [[first + TILE_SIDE * at for at in _EACH] for first in nearest]
    dtypes = {expr: arithmetic_dtype(expr.dtype) for expr in kernel.staged}
    starts = [0, *accumulate(TILE_DEPTH * _PITCH * dtype.itemsize for dtype in dtypes.values())]
    memory = shared_memory(fn, starts[-1])
    panels = {expr: memory.offset(start) for expr, start in zip(kernel.staged, starts)}

    def cell(expr: Expr, term: Val, place: Val) -> Val:
        return panels[expr].offset(term * _PITCH + place, memory_type(dtypes[expr]))

    def go_to(side: int, place: Val) -> None:
        """Past the edge, threads repeat the last row, whose results they never store."""
        locate(scope, kernel.sides[side], (corners[side] + place).intrinsic("smin", lengths[side] - 1))

    def stage(expr: Expr, side: int, first: Val) -> None:
        by_depth = any(isinstance(x, Element) and stride(x, kernel.terms[-1]) == 1 for x in walk(expr))
        with fn.loop(0, TILE * TILE_DEPTH, BLOCK) as base:
            run = TILE_DEPTH if by_depth else TILE
            near, far = (base + thread) & run - 1, (base + thread).binary("udiv", run)
            term, place = (near, far) if by_depth else (far, near)
            go_to(side, place)
            locate(scope, kernel.terms, (first + term).intrinsic("smin", depth - 1))
            cell(expr, term, place).store(to_memory(Point(scope).value(expr), dtypes[expr]))

    totals = {at: fn.variable(Point(scope).start(statement)) for at in product(_EACH, _EACH)}
    with fn.loop(0, depth, TILE_DEPTH) as first:
        for expr, side in kernel.staged.items():
            stage(expr, side, first)
        barrier(fn, BLOCK)
        is_even = sizes.mod(volume(kernel.terms), TILE_DEPTH) == 0
        with fn.loop(0, TILE_DEPTH if is_even else (depth - first).intrinsic("smin", TILE_DEPTH)) as term:
            locate(scope, kernel.terms, first + term)
            values = {
                expr: [
                    from_memory(cell(expr, term, x).load(memory_type(dtypes[expr])), dtypes[expr]) for x in own[side]
                ]
                for expr, side in kernel.staged.items()
            }
            for at, total in totals.items():
                for side in (0, 1):
                    go_to(side, own[side][at[side]])
                point = Point(scope)
                point.given = {expr: values[expr][at[side]] for expr, side in kernel.staged.items()}
                total.set(point.fold(statement, total.get()))
        barrier(fn, BLOCK)
    for at, total in totals.items():
        row, column = (corners[side] + own[side][at[side]] for side in (0, 1))
        with fn.when((row < lengths[0]) & (column < lengths[1])):
            locate(scope, kernel.sides[0], row)
            locate(scope, kernel.sides[1], column)
            Point(scope).store(target_of(statement), total.get())
