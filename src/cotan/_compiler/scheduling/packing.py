"""Preparing a tiled reduction: operands are packed into panels, and a long sum is split among threads."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cotan._compiler.program import THREADS, Nest
from cotan._compiler.scheduling.axes import replace_axes, simplify_axes, stride, target_of
from cotan._compiler.scheduling.narrow import Form, narrow_forms
from cotan._compiler.scheduling.tiling import L2_BYTES, Tiler, Tiling, is_short_run, length
from cotan._compiler.target import Target
from cotan._ir import sizes
from cotan._ir.dtypes import arithmetic_dtype
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Size, Symbol
from cotan._statements.costs import arithmetic
from cotan._statements.rewrite import Rewriter, inside, is_constant
from cotan._statements.tree import Buffer, Element, Expr, Inside, Statement, axes_in, extent, new_axes, ravel_index

_FEW_TASKS = 16
_TERMS_PER_TASK = 2048
_KERNEL_CYCLES = 100  # to start one


@dataclass
class Planned:
    """A statement as a nest, with what has to run around it."""

    nest: Nest
    hoisted: list[Statement] = field(default_factory=list)  # these read only invariants
    before: list[Statement] = field(default_factory=list)
    after: list[Statement] = field(default_factory=list)


def plain_nest(statement: Statement, target: Target) -> Nest:
    tiler = Tiler(statement, target, lambda buffer: False)
    return tiler.nest(tiler.best())


def plan(statement: Statement, target: Target, invariant: Callable[[Buffer], bool]) -> Planned:
    statement, before = _without_transposed_reads(statement)
    tiler = Tiler(statement, target, invariant)
    tiling = tiler.best()
    options = [_Option(tiler, tiling, [], before), *(_option(form, target) for form in narrow_forms(tiler, tiling))]
    tiler, tiling, hoisted, before = min(options, key=_cycles) if len(options) > 1 else options[0]
    after: list[Statement] = []
    if tiler.folds and (halves := _split_sum(tiler, tiling)):
        statement, *after = halves
        tiler = Tiler(statement, target, tiler.invariant)
        tiling = tiler.best()
    planned = Planned(tiler.nest(tiling), hoisted, before, after)
    if tiler.folds and tiling.vector in tiler.spatial:
        _pack(planned, tiler, tiling)
    return planned


class _Option(NamedTuple):
    """One way to compute a statement."""

    tiler: Tiler
    tiling: Tiling
    hoisted: list[Statement]
    before: list[Statement]


def _option(form: Form, target: Target) -> _Option:
    tiler = Tiler(form.statement, target, form.invariant)
    hoisted = [copy for copy in form.copies if form.invariant(copy.target.buffer)]
    return _Option(tiler, tiler.best(), hoisted, [copy for copy in form.copies if copy not in hoisted])


def _cycles(option: _Option) -> float:
    copies = [Tiler(copy, option.tiler.target, lambda buffer: False).best() for copy in option.before]
    return option.tiling.cycles + sum(_KERNEL_CYCLES + copy.cycles for copy in copies)


def _without_transposed_reads(statement: Statement) -> tuple[Statement, list[Statement]]:
    """A map over operands in different orders first transposes some of them, which is done in registers."""
    if statement.combiner or statement.update or len(statement.axes) < 2 or sizes.estimate(statement.work) < 1 << 14:
        return statement, []
    *others, last = statement.axes
    whole = [read for read in statement.reads() if read.symbols.issuperset(statement.axes) and not read.args]
    crossed = [x for x in whole if any(stride(x, axis) == 1 and length(axis) >= 16 for axis in others)]
    if length(last) < 16 or (len(crossed) == len(whole) and arithmetic(statement.value) < 8):
        return statement, []
    copies = {read: _dense_copy(read, statement.axes) for read in crossed}
    rewriter = Rewriter(rule=lambda expr: copies[expr].target if expr in copies else None)  # type: ignore[index]
    return rewriter.statement(statement, statement.axes), list(map(simplify_axes, copies.values()))


def _dense_copy(read: Element, axes: Sequence[Symbol]) -> Statement:
    buffer = Buffer(TensorType(tuple(map(extent, axes)), read.dtype), read.buffer.source)
    return Statement(tuple(axes), Element(buffer, ravel_index([axis.poly for axis in axes], buffer.shape)), read)


def _split_sum(tiler: Tiler, tiling: Tiling) -> tuple[Statement, Statement] | None:
    """Partial results, then their total, if there are too few results to share out or too many terms for the cache."""
    statement, nest = tiler.statement, tiler.nest(tiling)
    if is_short_run(statement):
        return None
    terms = math.prod(map(length, nest.inner))
    results = tiler.work // terms
    tile = tiling.rows * (tiling.lanes * tiling.vectors if tiling.vector in tiler.spatial else 1)
    panel = terms * tiling.lanes * tiling.vectors * _widest_read(tiler) if tiling.jam else 0
    wanted = max(
        _FEW_TASKS * tile // results if tiling.cycles > 100_000 else 0,
        2 * panel // L2_BYTES if panel > L2_BYTES else 0,
    )

    def divides_well(axis: Symbol) -> bool:
        return wanted > 0 and (length(axis) % wanted == 0 or length(axis) >= 3 * wanted)

    axis = max(nest.inner, key=lambda axis: (axis is nest.inner[0] and divides_well(axis), length(axis)))
    if (
        results <= 2 * tile
        and isinstance(target_of(statement).buffer.size, int)
        and not sizes.is_static([extent(axis)])
    ):
        # Nothing but the sum can be shared out, and only the call knows how long it is.
        each = max(_TERMS_PER_TASK * length(axis) // terms, 1)
        return split_fold(statement, axis, sizes.minimum(extent(axis) // each + 1, max(wanted, _FEW_TASKS)))
    count = min(wanted, terms // 256, length(axis))
    if count < 2 or count * results > (1 << 22):
        return None
    return split_fold(statement, axis, count)


def _widest_read(tiler: Tiler) -> int:
    return max([tiler.statement.value.dtype.itemsize, *(min(read.dtype.itemsize, 4) for read in tiler.reads)])


def split_fold(statement: Statement, axis: Symbol, count: Size) -> tuple[Statement, Statement]:
    """A fold over each of about `count` chunks of `axis`, and the fold of their results."""
    block = sizes.ceildiv(extent(axis), count)
    if isinstance(block, int):
        count = -(-length(axis) // block)
    chunk = Symbol("i", extent=count, example=0)
    left = sizes.maximum(extent(axis) - chunk.poly * block, 0)
    part = Symbol("i", extent=block if block * count == extent(axis) else sizes.minimum(block, left))
    out = target_of(statement)
    partial = Buffer(TensorType((count, out.buffer.size), arithmetic_dtype(out.dtype)), out.buffer.source)
    first = replace_axes(statement, {axis: chunk.poly * block + part.poly}, axis, (part,))
    first.axes, first.target = (chunk, *first.axes), Element(partial, chunk.poly * out.buffer.size + out.offset)
    axes, (element, piece) = new_axes([out.buffer.size, count])
    value = Element(partial, piece * out.buffer.size + element)
    return first, Statement(axes, Element(out.buffer, element), value, statement.combiner)


def _pack(planned: Planned, tiler: Tiler, tiling: Tiling) -> None:
    """Copy operands so that a tile reads them in order, as in Goto and van de Geijn's matrix product (2008).

    With tiles 16 wide, `b[k, j]` becomes `panels[j // 16, k, j % 16]`, and the last panel is filled with zeros.
    """
    nest, vector, jam = planned.nest, tiling.vector, tiling.jam
    assert vector is not None
    width = tiling.lanes * tiling.vectors
    panels = sizes.ceildiv(extent(vector), width)
    replacements: dict[Expr, Expr] = {}
    resident = 0  # bytes that a block of rows sweeps when it visits every panel
    for read in tiling.packed:
        outer = [axis for axis in (*nest.outer, jam) if axis is not None and axis in read.symbols]
        inner = [axis for axis in nest.inner if axis in read.symbols]
        depth = [_longest(axis) for axis in inner]
        panel, lane = Symbol("panel", extent=panels), Symbol("i", extent=width)
        position = panel.poly * width + lane.poly
        moved = Rewriter({vector: position}).rebuild(read)
        assert isinstance(moved, Element)
        guards = [guard for guard in (*moved.guards, inside(position, extent(vector))) if not is_constant(guard, True)]
        source = Element(read.buffer, moved.offset, guards=guards)
        # A panel that one task alone needs is packed by it, straight into its own cache. But if all panels fit
        # there, many rows are better visited in order, each against all of them.
        fits = math.prod(map(length, (vector, *inner))) * read.dtype.itemsize <= L2_BYTES
        is_shared = (
            tiler.invariant(read.buffer) or tuple(outer) != nest.outer or (fits and not outer and length(jam) > 256)
        )
        is_private = jam is not None and not is_shared
        lead: list[Size] = [THREADS.poly] if is_private else [*map(extent, outer), panels]
        buffer = Buffer(TensorType((*lead, *depth, width), read.dtype), read.buffer.source)
        first = [nest.thread.poly] if is_private else [*(axis.poly for axis in outer), panel.poly]
        slot = Element(buffer, ravel_index([*first, *(axis.poly for axis in inner), lane.poly], buffer.shape))
        replacements[read] = Rewriter({panel: vector.poly // width, lane: vector.poly % width}).rebuild(slot)
        nest.padded.add(buffer)
        if is_private:
            nest.panels.append((panel, plain_nest(Statement((*inner, lane), slot, source), tiler.target)))
        else:
            copy = _rectangular(Statement((*outer, panel, *inner, lane), slot, source))
            (planned.hoisted if tiler.invariant(read.buffer) else planned.before).append(copy)
    for read in tiler.reads:
        if vector in read.symbols and jam not in read.symbols:
            resident += math.prod(length(x) for x in (vector, *nest.inner) if x in read.symbols) * read.dtype.itemsize
    for read in tiling.straightened:
        copy = _dense_copy(read, [axis for axis in (*nest.outer, jam, *nest.inner) if axis in read.symbols])
        replacements[read] = target_of(copy)
        (planned.hoisted if tiler.invariant(read.buffer) else planned.before).append(simplify_axes(copy))
    nest.jam_first = not nest.panels and resident <= L2_BYTES
    nest.statement = Rewriter(rule=replacements.get).statement(nest.statement, nest.statement.axes)


def _longest(axis: Symbol) -> Size:
    """The extent of `axis`, or of its first chunk if a sum was split along it."""
    chunks = dict.fromkeys(axes_in(extent(axis)), 0)
    return sizes.substitute(extent(axis), chunks)


def _rectangular(copy: Statement) -> Statement:
    """`copy` over the longest extent of each axis, as tasks have to be, reading zeros past a short chunk's end."""
    for axis in copy.axes:
        if _longest(axis) != extent(axis):
            source, whole = copy.value, Symbol("i", extent=_longest(axis))
            assert isinstance(source, Element)
            guards = [*source.guards, Inside(extent(axis) - 1 - axis.poly, extent(whole))]
            copy.value = Element(source.buffer, source.offset, guards=guards)
            copy = replace_axes(copy, {axis: whole.poly}, axis, (whole,))
    return copy
