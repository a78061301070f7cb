"""Choosing a statement's loop nest: which axis runs across vector lanes, and the tile that stays in registers.

One cost model serves products, convolutions, distances, transposes and plain maps. It counts the cycles of a core
that issues two loads and two multiply-adds a cycle.

For `c[i, j] += a[i, k] * b[k, j]` it may choose `j` as the `vector` axis and `i` as the `jam` axis, which is unrolled
and jammed, with a tile of 6 rows by 2 vectors. A step along `k` is then 8 loads and 12 multiply-adds.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cotan._compiler.program import Nest
from cotan._compiler.scheduling.axes import stride, target_of
from cotan._compiler.target import Target
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, FLOAT64, HALVES, arithmetic_dtype
from cotan._ir.sizes import Symbol
from cotan._statements.costs import DOT_PRODUCTS, arithmetic
from cotan._statements.tree import Apply, Buffer, Element, Expr, IndexValue, Statement, axes_in, extent, walk

_LATENCY = 4  # cycles from one update of an accumulator to the next
_MISS = 16  # cycles that a step of a sum loses to a read from beyond the core's own cache
_SEGMENT = 4096  # elements of a long vector axis in one task
_L1_BYTES = 32 << 10
_FAR_BYTES = 512  # a stride that prefetchers do not follow, and that leaves most of a cache's sets unused
L2_BYTES = 512 << 10  # what one operand may fill of a core's own cache


def length(axis: Symbol | None) -> int:
    return 1 if axis is None else max(1, sizes.estimate(extent(axis)))


def is_short_run(statement: Statement) -> bool:
    """Is it one run along a part of an array, such as `a[i, :j]`? Such runs are mostly too short to share out."""
    return len(statement.axes) == 1 and any(x.is_measured for x in sizes.symbols_of(statement.work))


def lanes_for(target: Target, *statements: Statement) -> int:
    """As many as fill a register with the widest values. Indices do not count: they are mostly compared."""
    roots = [root for statement in statements for root in (statement.target, statement.value)]
    values = [expr for expr in walk(*roots) if expr.symbols and not isinstance(expr, IndexValue)]
    floats = [arithmetic_dtype(expr.dtype).itemsize for expr in values if expr.dtype.kind in "fV"]
    return target.vector_bytes // max(4, *(floats or [expr.dtype.itemsize for expr in values]), 0)


def is_product(value: Expr) -> bool:
    return isinstance(value, Apply) and value.function == "multiply"


def _only_reads_ahead(statement: Statement) -> bool:
    """Is it an ordered update that can run by vectors, one after another, as it reads nothing that it has written?"""
    out = target_of(statement)
    if len(statement.axes) != 1 or not statement.ordered or out.args or stride(out, statement.axes[0]) != 1:
        return False
    own = [read for read in statement.reads() if read.buffer.storage is out.buffer.storage]
    return all(not x.lookups and isinstance(lead := x.offset - out.offset, int) and lead >= 0 for x in own)


def dot_product_in(value: Expr) -> str | None:
    return value.function if isinstance(value, Apply) and value.function in DOT_PRODUCTS else None


@dataclass
class Tiling:
    cycles: float
    vector: Symbol | None
    lanes: int
    vectors: int
    jam: Symbol | None
    rows: int
    packed: list[Element]  # reads to copy into panels that are contiguous along `vector`
    straightened: list[Element] = field(default_factory=list)  # to copy so that they are contiguous along the sum


class Tiler:
    def __init__(self, statement: Statement, target: Target, invariant: Callable[[Buffer], bool]) -> None:
        self.statement, self.target, self.invariant = statement, target, invariant
        self.out = target_of(statement)
        self.folds = statement.combiner is not None and not statement.update
        if self.folds:
            self.inner = statement.reduced
        else:
            self.inner = () if _only_reads_ahead(statement) else statement.ordered
        self.spatial = [axis for axis in statement.axes if axis not in self.inner]
        # Axes that another's extent depends on have to be plain outer loops.
        fixed = {symbol for axis in statement.axes for symbol in sizes.symbols_of(extent(axis))}
        self.free = [axis for axis in self.spatial[::-1] if axis not in fixed]
        self.reads: list[Element] = statement.reads()
        is_fused = is_product(statement.value) or dot_product_in(statement.value)
        self.operations = arithmetic(statement.value) + (self.folds and not is_fused)
        self.halves = [read for read in self.reads if self.folds and read.dtype in HALVES]  # converted at each step
        self.lanes = lanes_for(target, statement)
        self.length = {axis: length(axis) for axis in statement.axes}
        self.work = math.prod(self.length.values())
        nbytes = {read: self._elements(read) * read.dtype.itemsize for read in self.reads}
        self.large = {x: n for x, n in nbytes.items() if min(n, sizes.estimate(x.buffer.type.nbytes)) > 4 * L2_BYTES}
        self.far = {read: self._straightening_cost(read) for read in self.reads if self._span(read) > L2_BYTES}

    def best(self) -> Tiling:
        candidates = sorted(self._candidates(), key=lambda tiling: tiling.cycles)
        if isinstance(self.statement.work, int):
            return candidates[0]
        # Symbolic sizes are guessed to be large. They may be small, so a fixed axis is the safer one for the lanes.
        good = [tiling for tiling in candidates if tiling.cycles <= 1.1 * candidates[0].cycles]
        return next((x for x in good if x.vector and isinstance(extent(x.vector), int)), good[0])

    def _candidates(self) -> Iterator[Tiling]:
        if set(self.statement.ordered) <= set(self.inner):  # or each point would be a task, for any thread
            yield Tiling(self.work * max(self.operations / 3 + 1, _LATENCY * self.folds), None, 1, 1, None, 1, [])
        for vector in self.free + list(self.inner if self.folds else ()):
            if self.statement.update and stride(self.out, vector) != 1:
                continue
            lanes = min(self.lanes, max(2, 1 << (self.length[vector] - 1).bit_length()))
            packed = [read for read in self.reads if vector in self.spatial and self._worth_packing(read, vector)]
            costs = {read: _access_cost(read, vector, lanes) for read in self.reads}
            packing = sum(self._packing_cost(read, vector) for read in packed)
            broadcast = [read for read in self.far if vector in self.spatial and vector not in read.symbols]
            for jam in [None, *(axis for axis in self.free if axis is not vector)]:
                # A large panel that the rows of a tile do not share streams from beyond the nearest cache.
                costs |= {read: 2 if jam in read.symbols and read in self.large else 0.5 for read in packed}
                far = [x for x in broadcast if jam and stride(x, jam) == 1]
                for rows, vectors in self._tiles(vector, jam, lanes):
                    missing = _MISS * self.work / (rows * min(lanes * vectors, self.length[vector]))
                    cycles = self._cycles(vector, lanes, vectors, jam, rows, costs, packed) + packing
                    cycles += sum(min(self.far[read], missing) for read in far)
                    straightened = [read for read in far if self.far[read] < missing]
                    yield Tiling(cycles, vector, lanes, vectors, jam, rows, packed, straightened)

    def _span(self, read: Element) -> int:
        """The bytes that one sum passes over, if each of its terms is far from the last."""
        steps = {axis: stride(read, axis) for axis in self.inner if axis in read.symbols}
        gaps = {x: 0 if n is None else abs(sizes.estimate(n)) * read.dtype.itemsize for x, n in steps.items()}
        is_far = self.folds and not read.args and min(gaps.values(), default=0) >= _FAR_BYTES
        return min(gaps.values()) * math.prod(self.length[axis] for axis in gaps) if is_far else 0

    def _straightening_cost(self, read: Element) -> float:
        """The cycles to transpose a broadcast operand first, rather than miss the cache at each step of the sum."""
        is_ragged = any(axes_in(extent(axis)) for axis in self.length if axis in read.symbols)
        if is_ragged or self._elements(read) > sizes.estimate(read.buffer.size):
            return math.inf
        nbytes = self._elements(read) * read.dtype.itemsize
        return 0 if self.invariant(read.buffer) else nbytes * (0.15 if nbytes <= 2 * L2_BYTES else 0.4)

    def _transposes(self, vector: Symbol, jam: Symbol | None) -> bool:
        return jam is not None and vector in self.spatial and stride(self.out, jam) == 1 and not self.out.args

    def _tiles(self, vector: Symbol, jam: Symbol | None, lanes: int) -> list[tuple[int, int]]:
        """The rows, and the vectors in each, that fit in the registers."""
        needed = -(-self.length[vector] // lanes)
        if not self.folds:
            if jam is None:  # a short formula is unrolled further
                most = 4 if self.operations <= 6 else 2 if self.operations <= 24 else 1
                return [(1, min(needed, most))]
            is_transpose = self._transposes(vector, jam) and not self.statement.update and self.operations < 8
            return [(lanes, 1)] if is_transpose else []
        registers = self.target.registers
        budget = registers - 2 if self.operations <= 2 else registers * 3 // 4 if self.operations <= 8 else 4
        value = self.statement.value
        if self.operations == 1 and is_product(value) and value.dtype in (FLOAT32, FLOAT64) and self.target.has_fma:
            budget += 1  # a fused multiply-add needs no register for the product
        if jam is None:
            most = 8 if vector in self.spatial else 4
            return [(1, vectors) for vectors in (8, 6, 4, 3, 2, 1) if vectors <= min(needed, budget, most)]
        # A block of a symbolic axis needs a pointer per row.
        tallest = 16 if isinstance(extent(jam), int) else 8
        heights = [rows for rows in (6, 8, 4, 12, 16, 7, 5, 10, 14, 3, 2) if rows <= min(tallest, self.length[jam])]
        return [(rows, n) for rows in heights for n in (4, 3, 2, 1) if n <= needed and rows * n + n <= budget]

    def _elements(self, read: Element) -> int:
        return math.prod(size for axis, size in self.length.items() if axis in read.symbols)

    def _worth_packing(self, read: Element, vector: Symbol) -> bool:
        if not self.folds or vector not in read.symbols or read.symbols.isdisjoint(self.inner) or read.lookups:
            return False
        elements = self._elements(read)
        reuse = self.work // elements
        if stride(read, vector) != 1 or read.guards:
            return (reuse >= 2 or self.invariant(read.buffer)) and elements <= 2 * sizes.estimate(read.buffer.size)
        # Already contiguous, but a panel's rows are far apart and would crowd each other out of the cache.
        depth = math.prod(self.length[axis] for axis in self.inner if axis in read.symbols)
        spread = self.length[vector] > 4 * self.lanes and depth * self.length[vector] * read.dtype.itemsize > _L1_BYTES
        return (
            spread
            and reuse >= (4 if self.invariant(read.buffer) else 24)
            and elements <= sizes.estimate(read.buffer.size)
        )

    def _packing_cost(self, read: Element, vector: Symbol) -> float:
        if self.invariant(read.buffer):
            return 0
        contiguous = [axis for axis in self.length if stride(read, axis) == 1 and self.length[axis] >= 4]
        return self._elements(read) * ((3 if vector in contiguous else 6) / self.lanes if contiguous else 1)

    def _cycles(
        self,
        vector: Symbol,
        lanes: int,
        vectors: int,
        jam: Symbol | None,
        rows: int,
        costs: dict[Element, float],
        packed: list[Element],
    ) -> float:
        def copies(read: Element) -> int:
            return (vectors if vector in read.symbols else 1) * (rows if jam in read.symbols else 1)

        tile = rows * vectors
        blocks = {
            vector: -(-self.length[vector] // (lanes * vectors)),
            jam: -(-(self.length[jam] if jam else 1) // rows),
        }
        tiles = math.prod(blocks.get(axis, self.length[axis]) for axis in self.spatial)
        steps = math.prod(blocks.get(axis, self.length[axis]) for axis in self.inner)
        looped = [read for read in costs if not self.folds or not read.symbols.isdisjoint(self.inner)]
        loads = sum(costs[read] * copies(read) for read in looped)
        arithmetic_cycles = tile * self.operations * (0.5 if self.operations < 2 else 0.35)
        arithmetic_cycles += sum(copies(x) * (0.5 if vector in x.symbols else 1) for x in self.halves)
        step = max(loads, arithmetic_cycles, _LATENCY * self.folds) + 0.1 * loads + 0.3
        if vector in self.inner:
            finish: float = rows * (vectors + 5)
        elif self._transposes(vector, jam) and rows & (rows - 1) == 0 and rows <= lanes:
            finish = vectors * (rows * math.log2(rows) / 2 + lanes)
        else:
            finish = tile * 2 * _access_cost(self.out, vector, lanes)
        finish += sum(cost * copies(read) for read, cost in costs.items() if read not in looped)
        runs = steps / blocks.get(self.inner[-1], self.length[self.inner[-1]]) if self.inner else 0
        # An operand that outgrows the cache is fetched again for each tile that shares it, unless it is packed.
        fetched = sum(
            size * math.prod(blocks.get(axis, self.length[axis]) for axis in self.spatial if axis not in read.symbols)
            for read, size in self.large.items()
            if read not in packed
        )
        return fetched / 64 + tiles * (steps * step + finish + 4 * self.folds + 2 * runs)

    def nest(self, tiling: Tiling) -> Nest:
        vector, jam = tiling.vector, tiling.jam
        outer = tuple(axis for axis in self.spatial if axis not in (vector, jam))
        inner = self.inner
        if self.folds:  # the axis with the shortest strides goes innermost, unless it is itself short

            def distance(axis: Symbol) -> tuple[bool, bool, float]:
                strides = [stride(read, axis) for read in self.reads if read not in tiling.packed]
                reach = sum(1e9 if step is None else abs(sizes.estimate(step)) for step in strides)
                return axis is vector, self.length[axis] >= 8, -reach

            inner = tuple(sorted(inner, key=distance))
        block = tiling.lanes * tiling.vectors
        segment: int | None = None
        if vector is not None and vector in self.spatial and vector not in self.statement.ordered:
            segment = block if inner or jam else -(-_SEGMENT // block) * block
            if sizes.at_most(extent(vector), segment):
                segment = None
        return Nest(self.statement, outer, inner, vector, tiling.lanes, tiling.vectors, jam, tiling.rows, segment)


def _access_cost(element: Element, vector: Symbol, lanes: int) -> float:
    step = stride(element, vector)
    if step in (0, 1):
        return 0.5
    if isinstance(step, int) and abs(step) <= 4:
        return abs(step)
    if step is None and not any(vector in lookup.symbols for lookup in element.lookups):
        # A quotient of the index, as in upsampling, is one shuffle.
        lane, block = Symbol("lane", extent=lanes), Symbol("block")
        offset = sizes.substitute(element.offset, {vector: block.poly * lanes + lane.poly})
        if all(atom.symbols == {lane} for atom in sizes.atoms_of(offset) if lane in atom.symbols):
            return 2
    return lanes * (1 if step is not None else 3)
