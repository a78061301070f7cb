"""Choosing how the threads of a GPU share one statement, or one row-wise group of statements."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cotan._codegen.ptx.kernels import (
    BLOCK,
    TARGET,
    TILE,
    WARP,
    Fold,
    Kernel,
    Map,
    Matrix,
    Product,
    RowGroups,
    Tiles,
    touched,
    volume,
)
from cotan._compiler.program import THREADS, own_accesses
from cotan._compiler.scheduling.axes import in_memory_order, stride, target_of
from cotan._compiler.scheduling.packing import split_fold
from cotan._compiler.scheduling.rows import Domain, Member, build_rows
from cotan._compiler.scheduling.tiling import is_product, length
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from cotan._ir.graph import SMALL, TensorType
from cotan._ir.sizes import Size, Symbol
from cotan._statements.costs import arithmetic
from cotan._statements.tree import Apply, Buffer, Const, Element, Expr, IndexValue, Statement, extent, ravel_index, walk

_BUSY = 1 << 17  # threads that keep a large GPU busy
_MOST_STAGED = 4  # 48 kB of shared memory hold that many panels of float64
_MOST_KEPT = 32  # elements of a row in each thread
_LIBRARY_WORK = 1 << 18  # multiply-adds in one product

_Common = tuple[list[Buffer], list[Buffer], list[Statement], Size, int, str]  # the fields of every kernel


def _count(axes: Sequence[Symbol]) -> int:
    return max(1, sizes.estimate(volume(axes)))


def _common(statement: Statement, blocks: Size, description: str) -> _Common:
    return *touched([statement]), [statement], blocks, BLOCK, description


def kernels_for(statement: Statement) -> list[Kernel]:
    if statement.update:
        return _update(statement)
    return _fold(statement, may_split=True) if statement.combiner else [_map(statement, statement.axes)]


def _map(statement: Statement, axes: Sequence[Symbol], atomic: bool = False) -> Map:
    parallel = in_memory_order(axes, target_of(statement))
    is_brief = len(axes) == len(statement.axes) and arithmetic(statement.value) < 32
    items = 4 if is_brief and _count(axes) >= 4 * _BUSY else 1
    kind = "atomic updates" if atomic else "a thread per result"
    return Map(*_common(statement, sizes.ceildiv(volume(axes), BLOCK * items), kind), parallel, items, atomic)


def _update(statement: Statement) -> list[Kernel]:
    out, ordered = target_of(statement), statement.ordered
    is_recurrent = any(read.buffer.storage is out.buffer.storage for read in statement.reads())
    if ordered and not is_recurrent and not sizes.at_most(volume(ordered), SMALL // 4):
        if statement.combiner is None:
            return _last_wins(statement)
        if out.dtype.itemsize >= 4:
            return [_map(statement, statement.axes, atomic=True)]
    return [_map(statement, [axis for axis in statement.axes if axis not in ordered])]


def _last_wins(statement: Statement) -> list[Kernel]:
    """Each write draws a ticket by its place in the order, and the highest ticket for an element makes the write.

    `y[at[i]] = x[i]` becomes three kernels: `board[at[i]] = 0`, then `board[at[i]] max= i` atomically, then
    `y[at[i]] = x[i]` where `board[at[i]] == i`.
    """
    out, axes, ordered = target_of(statement), statement.axes, statement.ordered
    board = Buffer(TensorType((out.buffer.size,), INT64), out.buffer.source)
    place = Element(board, out.offset, out.lookups, out.strides, out.guards)
    ticket = IndexValue(ravel_index([axis.poly for axis in ordered], tuple(map(extent, ordered))))
    winner = Element(
        out.buffer, out.offset, out.lookups, out.strides, [*out.guards, Apply("equal", [place, ticket], BOOL)]
    )
    return [
        _map(Statement(axes, place, Const(0, INT64), update=True), axes),
        _map(Statement(axes, place, ticket, "maximum", update=True), axes, atomic=True),
        _map(replace(statement, target=winner, ordered=()), axes),
    ]


def _fold(statement: Statement, may_split: bool) -> list[Kernel]:
    terms = list(statement.reduced)
    spatial = in_memory_order([axis for axis in statement.axes if axis not in terms], target_of(statement))
    if product := _product(statement, spatial, terms):
        return [product]
    kernel: Kernel | None = _tiles(statement, spatial, terms)
    group = 1 if kernel else _group(statement, spatial, terms)
    if kernel is None and group == 1:
        kernel = _map(statement, spatial)
    elif kernel is None:
        kind = f"a {'warp' if group == WARP else 'block'} per result"
        kernel = Fold(*_common(statement, sizes.ceildiv(volume(spatial), BLOCK // group), kind), group)
    if may_split and terms:
        axis = max(terms, key=lambda axis: (not isinstance(extent(axis), int), length(axis)))
        threads = sizes.estimate(kernel.blocks) * BLOCK if isinstance(kernel, Tiles) else _count(spatial) * group
        least = 256 if isinstance(kernel, Tiles) else 32 * group  # terms that are worth a chunk
        count = sizes.minimum(sizes.minimum(volume(terms) // least, extent(axis)), _BUSY // max(threads, 1))
        if not sizes.at_most(count, 1):
            partial, total = split_fold(statement, axis, sizes.maximum(count, 1))
            return _fold(partial, may_split=False) + _fold(total, may_split=False)
    return [kernel]


def _group(statement: Statement, spatial: Sequence[Symbol], terms: Sequence[Symbol]) -> int:
    """Neighbouring threads should read neighbouring elements, so they share a result whose terms are neighbours."""
    largest = max(
        statement.reads(), key=lambda read: _count([x for x in statement.axes if x in read.symbols]), default=None
    )
    along_terms = largest is not None and any(stride(largest, axis) in (1, -1) for axis in terms)
    if _count(terms) < WARP // 2 or (not along_terms and _count(spatial) >= WARP):
        return 1
    return BLOCK if _count(terms) >= 4 * BLOCK and _count(spatial) * WARP < _BUSY else WARP


def _tiles(statement: Statement, spatial: list[Symbol], terms: list[Symbol]) -> Tiles | None:
    """A tile pays if the results span two sides, each with an operand that the other side reuses."""
    ragged = {symbol for axis in terms for symbol in sizes.symbols_of(extent(axis))}
    free = [axis for axis in spatial if axis not in ragged]
    reads = [read for read in statement.reads() if not read.symbols.isdisjoint(terms)]
    options = [
        ([x for x in free if x in a.symbols - b.symbols], [x for x in free if x in b.symbols - a.symbols])
        for at, a in enumerate(reads[:8])
        for b in reads[:at]
    ]
    sides = max(options, key=lambda sides: min(map(_count, sides)), default=([], []))
    if min(map(_count, sides)) < TILE // 4 or _count(terms) < 8:
        return None
    if spatial.index(sides[0][-1]) > spatial.index(sides[1][-1]):
        sides = sides[1], sides[0]
    staged: dict[Expr, int] = {}
    pending, seen = [statement.value], set()
    while pending and len(staged) < _MOST_STAGED:
        expr = pending.pop()
        if expr in seen or expr.symbols.isdisjoint(terms):
            continue
        seen.add(expr)
        own = [side for side in (0, 1) if not expr.symbols.isdisjoint(sides[side])]
        if len(own) == 1 and any(isinstance(x, Element) for x in walk(expr)):
            staged[expr] = own[0]
        else:
            pending += expr.args
    batch = [axis for axis in spatial if axis not in sides[0] + sides[1]]
    blocks = volume(batch) * sizes.product(sizes.ceildiv(volume(side), TILE) for side in sides)
    if staged:
        terms = in_memory_order(terms, reads[0])
        return Tiles(*_common(statement, blocks, f"tiles of {TILE} x {TILE}"), batch, sides, terms, staged)
    return None


def _product(statement: Statement, spatial: list[Symbol], terms: list[Symbol]) -> Product | None:
    out, value = target_of(statement), statement.value
    if statement.combiner != "add" or not is_product(value) or len(terms) != 1 or len(spatial) not in (2, 3):
        return None
    operands = [x for x in value.args if isinstance(x, Element)]
    if len(operands) != 2 or any(x.args or x.dtype != out.dtype for x in (*operands, out)):
        return None
    (k,), m = terms, spatial[-1]
    a, b = operands if m in operands[0].symbols else operands[::-1]
    n = next((axis for axis in spatial[-2::-1] if axis in b.symbols and axis not in a.symbols), None)
    if n is None or m in b.symbols or out.dtype not in (FLOAT32, FLOAT64) or not sizes.at_most(1, extent(k)):
        return None
    if _count([m, n, k]) < _LIBRARY_WORK or sizes.symbols_of(extent(k)).intersection(spatial):
        return None
    batch = [axis for axis in spatial if axis not in (m, n)]
    left, right, result = _matrix(a, m, k, batch), _matrix(b, k, n, batch), _matrix(out, m, n, batch)
    if left is None or right is None or result is None or result.transposed:
        return None
    matrices = left, right, result
    return Product(*_common(statement, 0, "cuBLAS"), matrices, (extent(m), extent(n), extent(k), volume(batch)))


def _matrix(element: Element, row: Symbol, column: Symbol, batch: Sequence[Symbol]) -> Matrix | None:
    between = stride(element, batch[0]) if batch else 0
    for transposed, near, far in (False, row, column), (True, column, row):
        leading = stride(element, far)
        if stride(element, near) != 1 or leading is None or between is None:
            continue
        if sizes.at_most(extent(near), leading) and sizes.nonnegative(between):
            offset = sizes.substitute(element.offset, dict.fromkeys([row, column, *batch], 0))
            return Matrix(element.buffer, offset, transposed, leading, between)
    return None


def kernels_for_rows(members: Sequence[Member], domain: Domain, is_private: Callable[[Buffer], bool]) -> list[Kernel]:
    count, width = map(sizes.estimate, domain)
    is_flat = all(member.is_flat for member in members)
    if not is_flat and count * BLOCK * 16 < min(_BUSY, width * count):  # a few long rows would leave most blocks idle
        return [kernel for member in members for kernel in kernels_for(member.statement)]
    group = BLOCK if is_flat or width > 16 * WARP else WARP
    summed = sum(member.statement.target.buffer.size for member in members if member.crosses_rows)

    def count_chunks(rows: Size, columns: Size) -> Size:
        if not any(member.crosses_rows for member in members):
            return rows
        affordable = rows * columns // (4 * sizes.maximum(summed, 1))
        return sizes.maximum(1, sizes.minimum(sizes.minimum(rows, affordable), _BUSY // group))

    rows, finishing = build_rows(members, domain, is_private, TARGET, count_chunks)
    kept = [x for x in own_accesses(rows)[1] if THREADS in x.type.symbols]
    if kept and not (isinstance(domain[1], int) and domain[1] <= _MOST_KEPT * group):
        wide = {x.statement.target.buffer.storage for x in members if x.column and not x.statement.reduced}
        rows, finishing = build_rows(members, domain, lambda x: is_private(x) and x not in wide, TARGET, count_chunks)
        kept = []
    reads, writes = ([x for x in buffers if x not in kept] for buffers in own_accesses(rows))
    blocks = sizes.ceildiv(extent(rows.chunk), BLOCK // group)
    kind = f"a {'warp' if group == WARP else 'block'} per row, {len(rows.passes)} passes"
    kernel = RowGroups(reads, writes, rows.statements, blocks, BLOCK, kind, rows, group, kept)
    return [kernel, *(later for statement in finishing for later in kernels_for(statement))]
