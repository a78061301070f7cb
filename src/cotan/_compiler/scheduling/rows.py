"""Row-wise kernels: statements over one `[rows, columns]` domain that visit each row together.

Softmax, layer norm and their gradients become a few passes over a row that is still in the cache. What only the
kernel reads shrinks to a register or to one row, and sums over rows are gathered per chunk of rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from cotan._compiler.program import THREADS, Rows
from cotan._compiler.scheduling.axes import in_memory_order, stride, target_of
from cotan._compiler.scheduling.tiling import is_short_run, lanes_for, length
from cotan._compiler.target import Target
from cotan._ir import sizes
from cotan._ir.dtypes import arithmetic_dtype, identity
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Size, Symbol
from cotan._statements.costs import arithmetic
from cotan._statements.rewrite import Rewriter, compact
from cotan._statements.tree import Buffer, Const, Element, Expr, Statement, extent, new_axes, unravel_index
from cotan._support.locks import cached_property

Domain = tuple[Size, Size]  # rows, columns
_BLOCK = 2048  # columns into which a flat domain is cut
_CHUNKS = 64  # at most; fixed, so that sums do not depend on the number of threads
_LINE = 16  # elements; what threads write side by side is this far apart


@dataclass(eq=False)
class Member:
    """A statement with its axes sorted into those that number the rows and the one that runs along them."""

    statement: Statement
    row_axes: tuple[Symbol, ...]
    column: Symbol | None  # None for one value per row

    @cached_property
    def cost(self) -> int:
        return arithmetic(self.statement.value)

    @property
    def is_flat(self) -> bool:
        return self.column is not None and not self.row_axes

    @property
    def domain(self) -> Domain:
        return sizes.product(map(extent, self.row_axes)), 1 if self.column is None else extent(self.column)

    @property
    def crosses_rows(self) -> bool:
        reduced = self.statement.reduced
        return bool(reduced) and (self.is_flat or any(axis in reduced for axis in self.row_axes))

    def bindings(self, row: Size, column: Size, width: Size) -> dict[Symbol, Size]:
        if self.column is not None and not self.row_axes:
            return {self.column: row * width + column}
        found = dict(zip(self.row_axes, unravel_index(row, [extent(axis) for axis in self.row_axes])))
        return found if self.column is None else found | {self.column: column}

    def offset(self, element: Element, domain: Domain) -> Size:
        """The address of `element` in terms that all members over `domain` share."""
        row, column = _shared_axes(domain)
        return compact(sizes.substitute(element.offset, self.bindings(row, column, domain[1])))


@lru_cache(maxsize=256)
def _shared_axes(domain: Domain) -> sizes.Shape:
    return new_axes(domain)[1]


def as_member(statement: Statement) -> Member | None:
    """How `statement` would take part in a row-wise kernel, or None if it is better off as a nest of its own."""
    out, reads = target_of(statement), statement.reads()
    if (
        statement.update
        or not statement.axes
        or any(sizes.symbols_of(extent(x)) & set(statement.axes) for x in statement.axes)
    ):
        return None
    whole = [x for x in (out, *reads) if x.symbols.issuperset(statement.axes) and not x.lookups]
    axes = in_memory_order(statement.axes, whole[0]) if whole else list(statement.axes)
    *row_axes, column = axes
    if length(column) < 8 or any(stride(x, column) not in (0, 1) for x in (out, *reads)):
        return None
    member = Member(statement, tuple(row_axes), column)
    if statement.reduced:
        if len(axes) > 2 and not whole:
            return None
        if member.crosses_rows and 16 * sizes.estimate(out.buffer.size) > sizes.estimate(statement.work):
            return None
        # Operands that are reused across two axes are for a register tile.
        for axis in set(axes).difference(statement.reduced):
            if len(axes) > 2 and any(
                axis not in x.symbols and not x.symbols.isdisjoint(statement.reduced) and len(x.symbols & set(axes)) > 1
                for x in reads
            ):
                return None
    return member


def build_rows(
    members: Sequence[Member],
    domain: Domain,
    is_private: Callable[[Buffer], bool],
    target: Target,
    count_chunks: Callable[[Size, Size], Size] | None = None,
) -> tuple[Rows, list[Statement]]:
    """The kernel, and the statements that then total its partial results. `count_chunks` takes rows and columns."""
    count, width = domain
    is_short = sizes.at_most(width, 2 * _BLOCK) or is_short_run(members[0].statement)
    if all(member.is_flat for member in members) and not is_short:
        row = Symbol("row", extent=sizes.ceildiv(width, _BLOCK), example=0)
        even = sizes.mod(width, _BLOCK) == 0
        column = Symbol("column", extent=_BLOCK if even else sizes.minimum(_BLOCK, width - row.poly * _BLOCK))
        width = _BLOCK
    else:
        row, column = Symbol("row", extent=count), Symbol("column", extent=width)
    levels = _levels(members)
    made = {member.statement.target.buffer.storage: member for member in members}
    read_later = {
        storage
        for member in members
        for read in member.statement.reads()
        if (storage := read.buffer.storage) in made and levels[made[storage]] != levels[member]
    }
    together = _rows_together(members, extent(row), width) if extent(column) == width else 1
    if any(is_private(x) and made[x].column and not made[x].statement.reduced for x in read_later):
        together = 1  # there is one scratch row
    chunks = _chunk_count(members, extent(row) // together, width * together, is_private)
    chunk = Symbol("chunk", extent=count_chunks(extent(row), width) if count_chunks else chunks)
    thread = Symbol("thread")
    moved: dict[Buffer, Element] = {}
    lanes = lanes_for(target, *(member.statement for member in members if member.column))
    kernel = Rows(row, column, chunk, thread, lanes, prologue=[], passes=[], unstored=set(), together=together)
    finishing = []
    passes: dict[int, list[Statement]] = {}
    for member in members:
        out = member.statement.target.buffer
        wide = member.column is not None

        def relocated(expr: Expr) -> Expr | None:
            return moved.get(expr.buffer.storage) if isinstance(expr, Element) else None

        rewriter = Rewriter(member.bindings(row.poly, column.poly, width), relocated)
        statement = rewriter.statement(member.statement, (row, column) if wide else (row,))
        if member.crosses_rows:
            finishing += _gather_by_chunk(statement, kernel)
        elif is_private(out.storage) and (wide and not member.statement.reduced):
            if out.storage in read_later:
                padded = sizes.ceildiv(width, _LINE) * _LINE
                scratch = Buffer(TensorType((THREADS.poly, padded), out.dtype), out.source)
                statement.target = moved[out.storage] = Element(scratch, thread.poly * padded + column.poly)
            else:
                kernel.unstored.add(out)
        elif is_private(out.storage):
            kernel.unstored.add(out)
        passes.setdefault(levels[member], []).append(statement)
    kernel.passes = [passes[level] for level in sorted(passes)]
    return kernel, finishing


def _rows_together(members: Sequence[Member], count: Size, width: Size) -> int:
    """Several rows at once, if one does so little that it would mostly wait for its own sums."""
    work = sum(member.cost + 1 for member in members if member.column)
    if (sizes.estimate(width) > 512 and work > 4) or not any(member.statement.reduced for member in members):
        return 1
    return next(rows for rows in (4, 2, 1) if rows == 1 or (sizes.mod(count, rows) == 0 and rows * work <= 64))


def _chunk_count(members: Sequence[Member], rows: Size, width: Size, is_private: Callable[[Buffer], bool]) -> Size:
    """Each chunk has its own partial sums, so they may neither take long to total nor outgrow the operands."""
    summed = [member.statement.target.buffer.size for member in members if member.crosses_rows]
    if not summed:
        return rows
    if not sizes.is_static(summed):
        return sizes.maximum(1, sizes.minimum(rows // 16, _CHUNKS))
    touched = {x.buffer.storage for m in members for x in (m.statement.target, *m.statement.reads())}
    footprint = sum(sizes.estimate(x.size, unknown=1 << 12) for x in touched if not is_private(x))
    most = min(_CHUNKS, max(4, footprint // max(map(sizes.estimate, summed)) // 4 * 4))
    return sizes.maximum(
        1, sizes.minimum(sizes.minimum(rows, most), rows * width // max(16384, 16 * sizes.estimate(sum(summed))))
    )


def _levels(members: Sequence[Member]) -> dict[Member, int]:
    """Odd levels are passes along the row; even ones hold the scalar work between them."""
    ready: dict[Buffer, int] = {}
    levels = {}
    for member in members:
        level = max((ready.get(read.buffer.storage, 0) for read in member.statement.reads()), default=0)
        level = levels[member] = level | 1 if member.column is not None else level + level % 2
        ready[member.statement.target.buffer.storage] = level + bool(member.statement.reduced)
    return levels


def _gather_by_chunk(statement: Statement, kernel: Rows) -> list[Statement]:
    """Make `statement` update its chunk's partial result, and return what totals those."""
    out, chunks, combiner = target_of(statement), extent(kernel.chunk), statement.combiner
    assert combiner is not None
    size, dtype = out.buffer.size, arithmetic_dtype(out.dtype)
    direct = chunks == 1 and dtype == out.dtype
    padded = 0 if direct else sizes.ceildiv(size, _LINE) * _LINE
    partial = out.buffer if direct else Buffer(TensorType((chunks, padded), dtype), out.buffer.source)
    axes, (element,) = new_axes([size])
    start = Const(identity(combiner, dtype), dtype)
    kernel.prologue.append(Statement(axes, Element(partial, kernel.chunk.poly * padded + element), start))
    statement.target, statement.update = Element(partial, kernel.chunk.poly * padded + out.offset), True
    if direct:
        return []
    axes, (element, piece) = new_axes([size, chunks])
    value = Element(partial, piece * padded + element)
    return [Statement(axes, Element(out.buffer, element), value, None if chunks == 1 else combiner)]
