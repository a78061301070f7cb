"""Printing a loop nest: tasks, then a tile of accumulators in registers, then its epilogue and stores.

For `y[i, j] = tanh(sum(a[i, k] * b[k, j]))`, with `i` as the jam axis, `j` as the vector axis and 8 lanes:

    for each task, which is 4 rows from i and a segment of the columns:
        for j in the segment, by 16:
            totals = 4 x 2 vectors of zeros                       the tile
            for k: totals += a[i : i + 4, k] * b[k, j : j + 16]   the inner axes
            y[i : i + 4, j : j + 16] = tanh(totals)               the epilogue

The jam axis is that of "unroll and jam": several of its rows share each step of the inner loops.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

from cotan._codegen.llvm import access
from cotan._codegen.llvm.borders import find_interior, sweep_with_interior
from cotan._codegen.llvm.builder import Val, Variable
from cotan._codegen.llvm.lanes import Lanes, lanes_mask
from cotan._codegen.llvm.operations import fold_lanes, fold_values, rounded
from cotan._codegen.llvm.scope import Scope
from cotan._codegen.llvm.sweeps import TERMS_PER_BLOCK, Bound, Vectors, bound, by_blocks, lane_positions, sweep
from cotan._compiler.program import Nest
from cotan._compiler.scheduling.axes import stride, target_of
from cotan._compiler.scheduling.tiling import L2_BYTES, dot_product_in
from cotan._ir import sizes
from cotan._ir.sizes import Size, Symbol
from cotan._statements.costs import arithmetic
from cotan._statements.tree import Element, Statement, extent

# Both are by row, then by vector.
Tile = list[list[Lanes]]
TileValues = list[list[Val]]
_LEFTOVER_ROWS = 2
_MOST_UNROLLED = 32  # vectors, and instructions for each, in an innermost loop that is written out


def task_counts(nest: Nest) -> list[tuple[Symbol, Size]]:
    """The axes that number the tasks, outermost first, with the number of tasks along each."""
    blocked = []
    if nest.vector and nest.segment:
        blocked.append((nest.vector, sizes.ceildiv(extent(nest.vector), nest.segment)))
    if nest.jam:
        blocked.insert(0 if nest.jam_first else 1, (nest.jam, sizes.ceildiv(extent(nest.jam), nest.rows)))
    return [*((axis, extent(axis)) for axis in nest.outer), *blocked]


def _far_reads(nest: Nest) -> list[tuple[Element, Size]]:
    """Vectors of a large operand that lie too far apart for the hardware to foresee, and how far ahead to fetch."""
    if nest.vector is None or nest.vector in nest.inner or not nest.inner:
        return []
    steps = [
        (x, stride(x, nest.inner[-1])) for x in nest.statement.reads() if not x.args and stride(x, nest.vector) == 1
    ]
    large = [(x, step) for x, step in steps if sizes.estimate(x.buffer.type.nbytes, unknown=1024) > 4 * L2_BYTES]
    return [(x, 8 * step) for x, step in large if step is not None and sizes.estimate(step) * x.dtype.itemsize >= 1024]


def _cold_elements(nest: Nest) -> list[Element]:
    """What a finished tile will touch of large, wide tensors, which can be on its way while the tile is summed."""
    if nest.vector is None or nest.jam is None or nest.vector in nest.inner:
        return []
    if math.prod(sizes.estimate(extent(axis)) for axis in nest.inner) < 32:
        return []
    made = [target_of(x) for x in (nest.statement, *nest.epilogue)]
    read = [x for statement in nest.epilogue for x in statement.reads() if all(x.buffer is not y.buffer for y in made)]
    return [
        x
        for x in made + read
        if x.buffer not in nest.unstored
        and not x.args
        and stride(x, nest.vector) == 1
        and (step := stride(x, nest.jam)) is not None
        and sizes.estimate(step) * x.dtype.itemsize >= 1024
        and sizes.estimate(x.buffer.type.nbytes, unknown=256) > L2_BYTES
    ]


def _previous(statement: Statement, axis: Symbol) -> Element | None:
    """The read of what the update wrote one step earlier along `axis`."""
    out = target_of(statement)
    if not statement.update or out.args or stride(out, axis) in (0, None):
        return None
    earlier = sizes.substitute(out.offset, {axis: axis.poly - 1})
    return next((x for x in statement.reads() if x.buffer is out.buffer and x.offset == earlier and not x.args), None)


class NestPrinter:
    def __init__(self, scope: Scope, nest: Nest) -> None:
        self.scope, self.fn, self.nest = scope, scope.fn, nest
        self.statement = nest.statement
        self.folds = self.statement.combiner is not None and not self.statement.update
        self.lane, self.positions = lane_positions(nest.lanes)
        self.numbers: dict[Symbol, Val] = {}  # of the current task, along the vector and jam axes
        self.bindings: dict[Symbol, Size] = {}  # of unrolled inner axes
        self.rows: list[Size] = [0]
        self.far_reads = _far_reads(nest) if self.folds else []
        self.subnormals = False  # may the sum that is being printed meet any?

    def print_all(self) -> None:
        self.print_tasks(0, bound(self.scope, sizes.product(count for _, count in task_counts(self.nest))))

    def print_tasks(self, begin: Bound, end: Bound) -> None:
        fn, counts = self.fn, task_counts(self.nest)
        if not counts:
            self._pack_panels()
            self._task()
            return
        *leading, (last, last_count) = counts
        packs_per_run = last is self.nest.jam
        position = fn.variable(fn.index(begin))
        # Divisions find a run of consecutive tasks, which is then a plain loop.
        with fn.forever() as done:
            task = position.get()
            fn.jump_if(task >= end, done)
            length = self.scope.size(last_count)
            rest, first = (task.binary("udiv", length), task.binary("urem", length)) if leading else (task, task)
            for at, (axis, count) in reversed(list(enumerate(leading))):
                self._number(axis, rest.binary("urem", self.scope.size(count)) if at else rest)
                rest = rest.binary("udiv", self.scope.size(count)) if at else rest
            stop = (first + (fn.index(end) - task)).intrinsic("smin", length)
            position.set(task + (stop - first))
            if packs_per_run:
                self._pack_panels()
            with fn.loop(first, stop) as number:
                self._number(last, number)
                self._task()

    def _number(self, axis: Symbol, number: Val) -> None:
        (self.scope.symbols if axis in self.nest.outer else self.numbers)[axis] = number

    def _pack_panels(self) -> None:
        segment = self.numbers.get(self.nest.vector) if self.nest.vector else None
        for panel, nest in self.nest.panels:
            self.scope.symbols[panel] = self.fn.const(0) if segment is None else segment
            NestPrinter(self.scope, nest).print_all()

    def _task(self) -> None:
        nest, scope, fn = self.nest, self.scope, self.fn
        if nest.jam is None:
            self._block()
            return
        length, start = extent(nest.jam), self.numbers[nest.jam] * nest.rows
        if sizes.mod(length, nest.rows) == 0:
            self._rows(start, nest.rows)
        elif sizes.at_most(nest.rows, length):  # the last block repeats some rows, and stores the same values twice
            self._rows(start.intrinsic("smin", scope.size(length - nest.rows)), nest.rows)
        elif not self.folds or nest.rows <= _LEFTOVER_ROWS:
            self._rows(start, nest.rows, scope.size(length) - start)
        else:  # a symbolic axis may be very short, as a batch of one is
            end = scope.size(length)
            with fn.when(start + nest.rows <= end):
                self._rows(start, nest.rows)
            with fn.when(start + nest.rows > end), fn.loop(start, end, _LEFTOVER_ROWS) as first:
                self._rows(first, _LEFTOVER_ROWS, end - first)

    def _rows(self, first: Val, count: int, real: Val | None = None) -> None:
        """A block of rows. If only `real` of them may exist, the last of those stands in for the rest."""
        self.first_row, self.real_rows = first, count if real is None else real
        start = self.scope.bind(first)
        self.rows = [start + row if real is None else self.scope.bind(self._row(row)) for row in range(count)]
        self._block()

    def _block(self) -> None:
        nest, scope = self.nest, self.scope
        if nest.vector is None or nest.vector in nest.inner:
            self._tile([(0, None)] * nest.vectors)
            return
        length = extent(nest.vector)
        start: Bound = 0
        stop = bound(scope, length)
        if nest.segment:
            start = self.numbers[nest.vector] * nest.segment
            stop = (start + nest.segment).intrinsic("smin", stop)
        if interior := find_interior(nest):
            unguarded = NestPrinter(scope, replace(nest, statement=interior.statement))
            bounds = self.fn.index(start), self.fn.index(stop)
            sweep_with_interior(scope, nest, interior, bounds, unguarded._tile, self._tile)
        elif nest.segment == nest.lanes * nest.vectors and sizes.mod(length, nest.segment) == 0:
            base = scope.bind(self.numbers[nest.vector]) * nest.segment
            self._tile([(base + at * nest.lanes, None) for at in range(nest.vectors)])
        else:
            sweep(scope, length, start, stop, nest.lanes, nest.vectors, self._tile, as_tiles=self.folds)

    def _row(self, row: int | Val) -> Val:
        assert self.nest.jam is not None
        return (self.first_row + row).intrinsic("smin", self.scope.size(extent(self.nest.jam) - 1))

    def _lanes(self, vectors: Vectors, rows: Sequence[Size] | None = None, count: int | None = None) -> Tile:
        nest, memo = self.nest, dict[Hashable, Val]()
        lane, positions = (self.lane, self.positions) if count is None else lane_positions(count)
        tile: Tile = []
        for row in rows or self.rows:
            tile.append([])
            for start, mask in vectors:
                own = {axis: index for axis, index in ((nest.vector, start + lane), (nest.jam, row)) if axis}
                tile[-1].append(Lanes(self.scope, self.bindings | own, positions, mask, memo))
                tile[-1][-1].padded = nest.padded
        return tile

    def _tile(self, vectors: Vectors) -> None:
        nest, statement = self.nest, self.statement
        if not self.folds:
            self._inner_loops(nest.inner, vectors, [])
            return
        start = Lanes(self.scope, positions=self.positions).start(statement)
        totals = [[self.fn.variable(start) for _ in vectors] for _ in self.rows]
        for element in _cold_elements(nest):
            for lanes in (lanes for row in self._lanes(vectors) for lanes in row):
                lanes.prefetch(element, 0, nearest=False)
        if dot_product_in(statement.value) and (conditions := statement.value.args[2:]):
            never_subnormal = Lanes(self.scope).value(conditions[0])
            for subnormals in False, True:
                self.subnormals = subnormals
                with self.fn.when(~never_subnormal if subnormals else never_subnormal):
                    self._inner_loops(nest.inner, vectors, totals)
        else:
            self._inner_loops(nest.inner, vectors, totals)
        values = [[total.get() for total in row] for row in totals]
        if nest.vector not in nest.inner:
            self._finish(vectors, values)
            return
        combiner, dtype = str(statement.combiner), statement.value.dtype
        for row, parts in zip(self.rows, values):
            result = fold_lanes(combiner, fold_values(combiner, parts, dtype), dtype)
            Lanes(self.scope, {nest.jam: row} if nest.jam else {}).store(target_of(statement), result)

    def _inner_loops(self, axes: Sequence[Symbol], vectors: Vectors, totals: list[list[Variable]]) -> None:
        nest, scope = self.nest, self.scope
        if not axes:
            self._step(vectors, totals)
            return
        axis, *rest = axes
        length = extent(axis)
        if (
            not rest
            and axis is not nest.vector
            and isinstance(length, int)
            and length * max(len(self.rows) * len(vectors), arithmetic(self.statement.value)) <= _MOST_UNROLLED
        ):
            for index in range(length):
                self.bindings[axis] = index
                self._step(vectors, totals)
            self.bindings.pop(axis, None)
            return

        def loop(start: Bound, stop: Bound) -> None:
            if axis is nest.vector:
                sweep(scope, length, start, stop, nest.lanes, nest.vectors, lambda vectors: self._step(vectors, totals))
                return
            if not rest and (previous := _previous(self.statement, axis)):
                self._recurrence(axis, previous, vectors)
                return
            with self.fn.loop(start, stop) as index:
                scope.symbols[axis] = index
                self._inner_loops(rest, vectors, totals)

        width = nest.lanes * nest.vectors
        terms = math.prod(sizes.estimate(extent(x), unknown=64) // (width if x is nest.vector else 1) + 1 for x in rest)
        block = max(1, TERMS_PER_BLOCK // terms) if axis is not nest.vector else TERMS_PER_BLOCK // 8 * width
        sums = [total for row in totals for total in row if total.type.is_float and self.statement.combiner == "add"]
        by_blocks(scope, length, block, sums if block > 1 else [], loop)

    def _recurrence(self, axis: Symbol, previous: Element, vectors: Vectors) -> None:
        """Each step's result waits in a register for the next, which would otherwise wait for memory."""
        scope, fn, statement = self.scope, self.fn, self.statement
        with fn.when((length := scope.size(extent(axis))) > 0):
            scope.symbols[axis] = fn.const(0)
            carried = [fn.variable(lanes.value(previous).splat(lanes.count)) for lanes in self._lanes(vectors)[0]]
            with fn.loop(0, length) as index:
                scope.symbols[axis] = index
                for lanes, last in zip(self._lanes(vectors)[0], carried):
                    lanes.given = {previous: last.get()}
                    last.set(rounded(lanes.run(statement), previous.dtype).splat(lanes.count))

    def _step(self, vectors: Vectors, totals: list[list[Variable]]) -> None:
        tile = self._lanes(vectors)
        if not self.folds:
            if self.statement.update:
                for lanes in tile[0]:
                    lanes.run(self.statement)
            else:
                values = [[lanes.value(self.statement.value) for lanes in row] for row in tile]
                self._store(self.statement, tile, values, vectors)
            return
        for read, ahead in self.far_reads:
            for lanes in tile[0]:
                lanes.prefetch(read, ahead)
        for row, accumulators in zip(tile, totals):
            for lanes, total in zip(row, accumulators):
                before = total.get()
                after = lanes.fold(self.statement, before, self.subnormals)
                total.set(lanes.select(after, before) if self.nest.vector in self.nest.inner else after)

    def _finish(self, vectors: Vectors, values: TileValues) -> None:
        nest, fn = self.nest, self.fn
        if (
            nest.vector is None
            or len(self.rows) == 1
            or self._transposes(self.statement)
            or sum(arithmetic(x.value) for x in nest.epilogue) <= 4
        ):
            self._epilogue(self._lanes(vectors), values, vectors)
            return
        # A long epilogue is a loop over the rows of the tile, which waits on the stack.
        type = values[0][0].type
        parked = fn.alloca(f"[{len(values) * len(vectors)} x {type}]", align=64)
        for at, value in enumerate(value for row in values for value in row):
            parked.offset(at, type).store(value)
        # A whole row as one long vector has its instructions interleaved, so that they do not wait for each other.
        is_whole = all(mask is None for _, mask in vectors) and stride(target_of(self.statement), nest.vector) == 1
        parts, part = (vectors[:1], type.times(type.lanes * len(vectors))) if is_whole else (vectors, type)
        with fn.loop(0, len(values)) as row:
            own = [parked.offset(row * len(vectors) + at, type).load(part) for at in range(len(parts))]
            self._epilogue(self._lanes(parts, [self.scope.bind(self._row(row))], part.lanes), [own], parts)

    def _epilogue(self, tile: Tile, values: TileValues, vectors: Vectors) -> None:
        for statement in (self.statement, *self.nest.epilogue):
            if statement is not self.statement:
                values = [[lanes.value(statement.value) for lanes in row] for row in tile]
            for row, results in zip(tile, values):
                for lanes, value in zip(row, results):
                    lanes.forward(statement.target.buffer, value)
            if statement.target.buffer not in self.nest.unstored:
                self._store(statement, tile, values, vectors)

    def _transposes(self, statement: Statement) -> bool:
        """Are the tile's rows neighbours in the result? Then it is transposed in registers, and stored by columns."""
        nest, out = self.nest, target_of(statement)
        return bool(
            nest.jam
            and stride(out, nest.jam) == 1
            and len(self.rows) <= nest.lanes
            and len(self.rows) & (len(self.rows) - 1) == 0
            and not out.args
        )

    def _store(self, statement: Statement, tile: Tile, values: TileValues, vectors: Vectors) -> None:
        nest, out = self.nest, target_of(statement)
        if not self._transposes(statement):
            for row, results in zip(tile, values):
                for lanes, value in zip(row, results):
                    lanes.store(out, value)
            return
        assert nest.vector is not None and nest.jam is not None
        in_block, positions = lane_positions(len(self.rows))
        real = lanes_mask(len(self.rows), self.real_rows)
        for at, (start, mask) in enumerate(vectors):
            columns = access.interleave([results[at].splat(nest.lanes) for results in values])
            for lane in range(nest.lanes):
                if isinstance(mask, Val) or mask is None or mask[lane]:
                    which, offset = divmod(lane * len(self.rows), nest.lanes)
                    own = mask.lane(lane).splat(len(self.rows)) if isinstance(mask, Val) else None
                    bindings = {nest.vector: start + lane, nest.jam: self.rows[0] + in_block}
                    lanes = Lanes(self.scope, bindings, positions, access.intersect(self.fn, real, own))
                    lanes.store(out, columns[which].shuffle(range(offset, offset + len(self.rows))))
