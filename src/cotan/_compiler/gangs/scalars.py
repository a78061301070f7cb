"""Rewriting a loop's body so that each statement assigns one scalar, to a variable or to memory.

Small tensors become a variable per element, carries become assignments, and rows of sequences become addresses in the
whole. At the top level each assignment makes a new variable, and a branch without effects becomes a choice of values.
"""

import itertools
from collections.abc import Collection, Sequence

from cotan._compiler.dependences import guards_sizes
from cotan._compiler.gangs import require
from cotan._compiler.gangs.addresses import accesses_in
from cotan._compiler.program import BranchStep, LoopStep, Step, all_steps, is_small, sizes_defined_in
from cotan._compiler.scheduling.axes import target_of
from cotan._compiler.scheduling.tiling import is_product
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOATS, HALVES, INT64, DType
from cotan._ir.graph import SMALL, TensorType
from cotan._ir.sizes import Bindings, Symbol
from cotan._statements.rewrite import Rewriter, is_constant
from cotan._statements.tree import Apply, BindSize, Buffer, Check, Const, Element, Expr, IndexValue, Statement, extent

_MOST_POINTS = 600  # of all statements; beyond that, the body takes long to compile and has work for vectors itself
Slot = tuple[Buffer, int]  # an element of a small tensor


def _variable(dtype: DType) -> Element:
    return Element(Buffer(TensorType((), dtype)), 0)


def _points(axes: Sequence[Symbol]) -> list[Bindings]:
    return [dict(zip(axes, at)) for at in itertools.product(*(range(sizes.as_int(extent(x))) for x in axes))]


def _folded(combiner: str, total: Expr, term: Expr) -> Expr:
    if combiner == "add" and is_product(term) and term.dtype in FLOATS:
        return Apply("multiply_add", [*term.args, total], term.dtype)
    return Apply(combiner, [total, term], term.dtype)


def _by_halves(combiner: str, terms: Sequence[Expr]) -> Expr:
    if len(terms) == 1:
        return terms[0]
    parts = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return Apply(combiner, [_by_halves(combiner, part) for part in parts], terms[0].dtype)


def _reduced(combiner: str, terms: list[Expr], results: int) -> Expr:
    """In the order of `print_in_registers`, so that a step has the same bits in a gang and out of one."""
    if len(terms) > results and len(terms) * results <= SMALL:
        odd = []
        while half := len(terms) // 2:
            odd += terms[2 * half :]
            terms = [Apply(combiner, pair, terms[0].dtype) for pair in zip(terms[:half], terms[half : 2 * half])]
        return _by_halves(combiner, [*odd, *terms])
    chains = terms[: 2 if len(terms) >= 4 else 1]
    for at, term in list(enumerate(terms))[len(chains) :]:
        chains[at % len(chains)] = _folded(combiner, chains[at % len(chains)], term)
    return _by_halves(combiner, chains)


def is_scalar_code(steps: Sequence[Step]) -> bool:
    points = 0
    for step in all_steps(steps):
        if isinstance(step, Statement):
            points += sizes.as_int(step.work)
        elif isinstance(step, LoopStep):
            if step.resized or step.moves or step.prologue or step.independent or (step.running and step.stacks):
                return False
        elif not isinstance(step, (Check, BindSize)) and (not isinstance(step, BranchStep) or step.resized):
            return False
    return points <= _MOST_POINTS


class ScalarForm:
    """`private` are the buffers that nothing outside a step of `loop` touches."""

    def __init__(self, loop: LoopStep, private: Collection[Buffer], width: int) -> None:
        self.private, self.width = private, width
        self.row, self.lane = Symbol("row", below=loop.length), Symbol("lane", below=width)
        self.variables: dict[Buffer, None] = {}
        self.homes: dict[Buffer, Element] = {}
        self.scratch: dict[Buffer, Buffer] = {}
        self._versions: dict[Slot, Element] = {}
        self._rows: dict[Buffer, tuple[Buffer | None, Symbol]] = {}
        self._inner_sizes = sizes_defined_in(loop.body)
        self._split = self._find_split(loop)
        self._note_rows(loop, self.row)
        for storage in (x for x in self._split if x not in private):
            for at in range(sizes.as_int(storage.size)):
                self._versions[storage, at] = start = self._new(storage.dtype)
                self.homes[start.buffer] = Element(storage, at)
        self.body = self._block([*loop.body, *self._hand_over(loop)], None, is_top=True)
        self.finals = {
            x: self._versions[home.buffer, sizes.as_int(home.offset)].buffer for x, home in self.homes.items()
        }

    def _find_split(self, loop: LoopStep) -> dict[Buffer, None]:
        """The small tensors that become a variable per element: those that are written, and never indexed by data."""
        loops = [x for x in all_steps([loop]) if isinstance(x, LoopStep)]
        rows = {row for x in loops for _, row in x.sequences + x.stacks}
        split = {x.storage: None for inner in loops for pair in inner.carries for x in pair}
        in_memory = rows | {whole.storage for x in loops for whole, _ in x.sequences + x.stacks}
        for element, step, writes in accesses_in(loop.body):
            require(element.dtype not in HALVES)
            split |= {element.buffer.storage: None} if writes else {}
            if element.lookups or not element.symbols.issubset(step.axes if isinstance(step, Statement) else ()):
                in_memory.add(element.buffer.storage)
        return {x: None for x in split if is_small(x) and x not in in_memory}

    def _note_rows(self, loop: LoopStep, row: Symbol) -> None:
        for whole, view in loop.sequences + loop.stacks:
            self._rows[view] = None if view is loop.numbers else whole, row

    def _hand_over(self, loop: LoopStep) -> list[Step]:
        pairs = [(x, y) for x, y in loop.carries if x.storage is not y.storage]
        return [Statement((), Element(x, at), Element(y, at)) for x, y in pairs for at in range(sizes.as_int(x.size))]

    def _new(self, dtype: DType) -> Element:
        variable = _variable(dtype)
        self.variables[variable.buffer] = None
        return variable

    def _located(self, element: Element) -> Expr:
        """An element with its axes bound, as a variable or in the memory that the gang has for it."""
        storage = element.buffer.storage
        if any(is_constant(guard, False) for guard in element.guards) or storage.size == 0:
            return Const(0, element.dtype)
        if storage in self._split:
            require(not element.guards)
            slot = storage, sizes.as_int(element.offset)
            if slot not in self._versions:
                self._versions[slot] = self._new(storage.dtype)
            return self._versions[slot]
        offset, strides, rest = element.offset, element.strides, (element.lookups, element.strides, element.guards)
        if storage in self._rows:
            whole, row = self._rows[storage]
            if whole is None:
                return IndexValue(row.poly)
            coordinates = [row.poly, *[None] * (len(whole.shape) - 1)]
            return self._located(Element(whole, offset + row.poly * storage.size, *rest, coordinates))
        if storage not in self.private:
            return element
        if storage not in self.scratch:
            require(self._inner_sizes.isdisjoint(storage.type.symbols))
            self.scratch[storage] = Buffer(TensorType((storage.size, self.width), storage.dtype), storage.source)
            self.scratch[storage].is_addressed = True
        offset, strides = offset * self.width + self.lane.poly, tuple(x * self.width for x in strides)
        return Element(self.scratch[storage], offset, element.lookups, strides, element.guards)

    def _at(self, point: Bindings) -> Rewriter:
        def located(expr: Expr) -> Expr | None:
            moved = rewriter.rebuild(expr) if isinstance(expr, Element) else None
            return self._located(moved) if isinstance(moved, Element) else None

        rewriter = Rewriter(point, located)
        return rewriter

    def _block(self, steps: Sequence[Step], taken: Expr | None, is_top: bool) -> list[Step]:
        """`taken` says where the steps count, if they are those of a branch that is computed anyway."""
        block: list[Step] = []
        for step in steps:
            if isinstance(step, Statement):
                block += self._statement(step, is_top)
            elif isinstance(step, Check):
                holds = self._at({})(step.condition)
                holds = holds if taken is None else Apply("where", [taken, holds, Const(True, BOOL)], BOOL)
                block.append(Check(holds, step.error, step.message, tuple(map(self._at({}), step.details))))
            elif isinstance(step, BindSize):
                block.append(BindSize(step.symbol, self._at({})(step.value)))
            elif isinstance(step, LoopStep):
                block += self._loop(step)
            else:
                assert isinstance(step, BranchStep)
                block += self._choice(step, taken) if is_top and self._is_pure(step) else self._branch(step)
        return block

    def _statement(self, statement: Statement, is_top: bool) -> list[Step]:
        combiner, reduced = statement.combiner, () if statement.update else statement.reduced
        points, block = _points([x for x in statement.axes if x not in reduced]), list[Step]()
        for point in points:
            terms = [self._at({**point, **term})(statement.value) for term in _points(reduced)]
            value = _reduced(combiner, terms, len(points)) if combiner and reduced else terms[0]
            element = Rewriter(point).rebuild(statement.target)
            assert isinstance(element, Element)
            target, folds = self._at({})(element), combiner if statement.update else None
            if isinstance(target, Element) and target.buffer in self.variables:
                value, folds = _folded(folds, target, value) if folds else value, None
                if is_top:
                    target = self._new(value.dtype)
                    self._versions[element.buffer.storage, sizes.as_int(element.offset)] = target
                require(target.buffer not in self.homes)
            if isinstance(target, Element):
                block.append(Statement((), target, value, folds, update=target.buffer not in self.variables))
        return block

    def _held(self, buffer: Buffer) -> Element:
        """A scalar as a variable, or as it is if the loop never changes it."""
        element = self._located(Element(buffer, 0))
        require(isinstance(element, Element) and (element.buffer is buffer or element.buffer in self.variables))
        assert isinstance(element, Element)
        return element

    def _loop(self, loop: LoopStep) -> list[Step]:
        start, first, last = list[Step](), list[Step](), list[Step]()
        if loop.sequences or loop.stacks:
            assert loop.length is not None
            row, counter = Symbol("row", below=loop.length), self._new(INT64)
            self._note_rows(loop, row)
            start.append(Statement((), counter, IndexValue(loop.length - 1 if loop.reverse else 0)))
            first.append(BindSize(row, counter))
            last.append(Statement((), counter, Apply("add", [counter, Const(-1 if loop.reverse else 1, INT64)], INT64)))
        body = [*first, *self._block([*loop.body, *self._hand_over(loop)], None, is_top=False), *last]
        running = loop.running and self._held(loop.running).buffer
        return [*start, LoopStep(body, loop.length, False, running, [], [], [], [], frozenset(), False)]

    def _branch(self, branch: BranchStep) -> list[Step]:
        index = self._held(branch.index).buffer
        arms = [self._block(arm, None, is_top=False) for arm in branch.branches]
        return [BranchStep(index, arms, [], [], frozenset(), [])]

    def _is_pure(self, branch: BranchStep) -> bool:
        return all(
            target_of(x).buffer.storage in self._split
            if isinstance(x, Statement)
            else isinstance(x, BranchStep) or (isinstance(x, Check) and not guards_sizes(x))
            for x in all_steps([branch])
        )

    def _choice(self, branch: BranchStep, taken: Expr | None) -> list[Step]:
        """If-conversion: `if c: x = a` becomes `x1 = a; x2 = where(c, x1, x0)`."""
        index, before, block, merged = self._held(branch.index), self._versions, list[Step](), dict[Slot, Element]()
        for number, arm in enumerate(branch.branches):
            chosen = Apply("equal", [index, Const(number, INT64)], BOOL)
            self._versions = dict(before)
            block += self._block(arm, chosen if taken is None else Apply("bitwise_and", [taken, chosen], BOOL), True)
            for slot, version in self._versions.items():
                if (other := merged.setdefault(slot, version)) is not version:
                    merged[slot] = self._new(version.dtype)
                    block.append(Statement((), merged[slot], Apply("where", [chosen, version, other], version.dtype)))
        self._versions = merged
        return block
