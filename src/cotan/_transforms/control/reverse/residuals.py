"""Which values of a nest its reverse pass saves, which it computes again, and which arrays it restores.

A value is computed again if all that it is made from is at hand when it is wanted. A read of an array is at hand until
the array's next update. The outermost loop also saves what is expensive, as stacking it costs little.

    step                             its derivative reads    so the forward sweep saves
    h = tanh(w * h + x[i])           h and the tanh          both: one is a carry, and the other is expensive
    a[i] = a[i] * a[i - 1]           a[i] and a[i - 1]       the old a[i], with which `a` is restored
    a[i] += 0.5 * a[i - 1]           nothing                 nothing
"""

import math
from collections.abc import Iterable

from cotan._core.primitive import primitive_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INEXACT, INT64
from cotan._ir.graph import Node, TensorType, Value, reached_from
from cotan._ir.sizes import NO_SYMBOLS, Size, Symbol
from cotan._ops.checks import Measure
from cotan._ops.elementwise import Cast, Elementwise
from cotan._ops.movement import Concat, Pad, View
from cotan._ops.reduction import Reduce
from cotan._statements.costs import TRANSCENDENTAL, cost_of
from cotan._transforms.control.call import Recompute
from cotan._transforms.control.loop import Loop
from cotan._transforms.control.reverse.blocks import END, Block, Nest, Plan, undoing
from cotan._transforms.control.reverse.logs import Log


def choose_residuals(root: Nest) -> None:
    """Give every block of the nest its plan."""
    _settle(root, stacks_reads=False)
    if root.restored and not root.logs:
        # A step may overwrite much and need little of it back, as a linear solver with one nonlinear probe does.
        restored, overwritten = set(root.restored), _frame_size(root)
        root.restored.clear()
        _settle(root, stacks_reads=True)
        if root.restored or root.logs or not sizes.at_most(_frame_size(root), overwritten):
            root.restored = restored
            _settle(root, stacks_reads=False)


def _frame_size(root: Nest) -> Size:
    return sum(value.type.nbytes for value in root.blocks[0].plan.saved)


def _settle(root: Nest, stacks_reads: bool) -> None:
    """Restoring an array makes the reverse pass need more, which may be another array. So repeat until it does not."""
    planned_for = None
    while True:
        restored, is_exact = _count_restored(root), bool(root.restored or root.logs)
        if planned_for == (restored, is_exact):
            return
        planned_for = restored, is_exact
        _Planner(root, root.blocks[0], NO_SYMBOLS, is_exact, _Stacking(root, stacks_reads)).run()


def _count_restored(nest: Nest) -> int:
    return len(nest.restored) + sum(_count_restored(x) for block in nest.blocks for x in block.nests.values())


def _elements(values: Iterable[Value]) -> int:
    return sum(sizes.estimate(value.type.size) for value in values)


def _is_cheap(node: Node) -> bool:
    """About one instruction per element."""
    op = primitive_of(node)
    if isinstance(op, Elementwise):
        return cost_of(op.function) == 1
    return isinstance(op, (View, Pad, Concat, Cast, Reduce)) or op.is_alias or not node.inputs


class _Stacking:
    """What the outermost loop stacks although it could compute it again.

    That is only what depends on the carries, as the reverse loop has the captures and sequences. An expensive value is
    stacked unless it dwarfs the loop's state, and a cheap one only if it is much smaller than its operands.
    """

    def __init__(self, root: Nest, stacks_reads: bool) -> None:
        loop, (block,) = root.op, root.blocks
        assert isinstance(loop, Loop)
        own, transposed = loop.operands(block.body.inputs), [x for _, x in block.transposed if isinstance(x, Node)]
        nodes, arrays = [*block.body.nodes, *transposed], [block.body.inputs[at] for at in block.arrays]
        state = [x for carry, x in enumerate(own.carries) if x not in arrays and carry not in loop.strides]
        self.budget = max(64, 4 * _elements([*state, *own.sequences, *block.body.outputs[loop.carries :]]))
        self.recurrent = reached_from(state + arrays if stacks_reads else state, nodes)
        marked = [y for node in nodes if isinstance(node.op, Recompute) for y in node.outputs]
        self.unshared = reached_from(marked, nodes)
        self.sizes = NO_SYMBOLS.union(*(node.defined_sizes for node in nodes))
        # An inner loop's own history is made by its transpose, but from nothing that the step lacks.
        backward = reached_from([*filter(None, block.seeds), *block.totals.values()], transposed)
        histories = [x for x in transposed if isinstance(x.op, Loop) and backward.isdisjoint(x.inputs) and not arrays]
        self.candidates = {*block.body.nodes, *histories}

    def prefers(self, node: Node, value: Value) -> bool:
        if node not in self.candidates or value not in self.recurrent or value in self.unshared:
            return False
        if value.type.symbols & self.sizes:
            return False
        size, source = _elements([value]), _elements(x for x in node.inputs if x in self.recurrent)
        if _is_cheap(node):
            return source >= 8 * size and source > 16
        is_transcendental = isinstance(node.op, Elementwise) and cost_of(node.op.function) >= TRANSCENDENTAL
        return size <= self.budget * (2 if is_transcendental else 1)


class _Planner:
    """Plans one block, by going from what its transpose reads back to the block's inputs.

    `varying` are the sizes that the blocks around it define. With `is_exact`, the reverse pass must take the very
    course that the forward one took, so no index or choice may be computed again from floats, which might round apart.
    """

    def __init__(
        self, nest: Nest, block: Block, varying: frozenset[Symbol], is_exact: bool, stacking: _Stacking | None = None
    ) -> None:
        self.nest, self.block, self.is_exact, self.stacking = nest, block, is_exact, stacking
        self.varying, self.plan = varying | block.body.defined_sizes, Plan()
        self.wanted: dict[Value | Symbol, int] = {}  # each with the time at which it is first read
        self.steps: list[tuple[tuple[int, ...], Node | Nest | Value]] = []  # each with its place in the order
        body = block.body
        self.position = {node: at for at, node in enumerate(body.nodes)}
        self.array_of = {value: at for at, chain in block.arrays.items() for value in chain.versions}
        # The latest time at which a value is at hand: that of the update which overwrites the array that it is from.
        self.expiry: dict[Value, float] = {
            value: 2 * self.position[link] for chain in block.arrays.values() for value, link in zip(*chain)
        }
        self.links = {link for chain in block.arrays.values() for link in chain.links}
        for node in body.nodes:
            if node not in self.links:
                soonest = min((self.expiry.get(x, math.inf) for x in node.inputs), default=math.inf)
                self.expiry.update(dict.fromkeys(node.outputs, soonest))
        floats = [x for x in (*body.inputs, *body.producers) if x.dtype in INEXACT]
        flags = [x for x in body.inputs if x.dtype == BOOL]  # which may be comparisons of floats
        self.from_floats, self.decisions = reached_from(floats + flags, body.nodes), set[Value]()

    def run(self) -> None:
        block, plan = self.block, self.plan
        self._want(block.cotangents, END)
        self._undo_updates()
        for number, (time, step) in reversed(list(enumerate(block.transposed))):
            if isinstance(step, Nest):
                self._plan_nest(step, time, number)
            elif step.op.has_effects or not self.wanted.keys().isdisjoint([*step.outputs, *step.defined_sizes]):
                self._plan_transposed(step, time, number)
        for node in reversed(block.body.nodes):
            self._plan_forward(node)
        for at, value in reversed(list(enumerate(block.body.inputs))):
            self._plan_input(at, value)
        plan.saved.reverse()
        plan.steps = [step for _, step in sorted(self.steps, key=lambda pair: pair[0])]
        if self.stacking is None and (plan.saved or plan.saved_sizes):
            plan.frames = Log([value.type for value in plan.saved] + [TensorType((), INT64)] * len(plan.saved_sizes))
        block.plan = plan

    def _want(self, items: Iterable[Value | Symbol], time: int) -> None:
        time = time if self.block.arrays else END  # with nothing to restore, all is at hand at any time
        for item in items:
            self.wanted[item] = max(time, self.wanted.get(item, END))

    def _schedule(self, step: Node | Nest | Value, time: int, is_transposed: bool, number: int) -> None:
        self.steps.append(((-time if self.block.arrays else -END, int(is_transposed), number), step))

    def _run(self, node: Node, time: int, is_transposed: bool, number: int) -> None:
        self._schedule(node, time, is_transposed, number)
        self._want([*node.inputs, *node.symbols], time)

    def _save(self, value: Value, number: int) -> None:
        if value.type.symbols.isdisjoint(self.varying):
            self.plan.saved.append(value)
        else:
            self.plan.windows[value] = Log([TensorType((), value.dtype)], is_flat=True)
            self._schedule(value, self.wanted[value], False, number)
            self._want(value.type.symbols, self.wanted[value])

    def _is_restored(self, at: int) -> bool:
        return at + self.nest.op.first_operand in self.nest.restored

    def _undo_updates(self) -> None:
        for at, chain in self.block.arrays.items():
            if not self._is_restored(at):
                continue
            for link, version in zip(chain.links, chain.versions[1:]):
                if nest := self.block.nests.get(link):
                    nest.restored.add(nest.arrays[link.outputs.index(version)])
                    continue
                read, undo = undoing(link)
                self._run(undo, 2 * self.position[link] + 1, True, -1)
                if read is not None:
                    self.plan.reads[link] = read
                    self._save(read.outputs[0], self.position[link])

    def _plan_nest(self, nest: Nest, time: int, number: int) -> None:
        node, op = nest.node, nest.op
        nest.is_live = bool(nest.restored) or not self.wanted.keys().isdisjoint(nest.cotangents)
        if not nest.is_live:
            return
        self._schedule(nest, time, True, number)
        for block in nest.blocks:
            _Planner(nest, block, self.varying, self.is_exact).run()
        given = {at + op.first_operand for block in nest.blocks for at in block.plan.given}
        self._want([node.inputs[at] for at in (*range(op.first_operand), *given)], time)
        self._want([node.outputs[result] for result, at in nest.arrays.items() if at in nest.restored], time)
        self._want([*filter(None, nest.seeds), *nest.totals.values(), *node.symbols], time)
        self._want([size for seed in nest.seeds if seed for size in seed.type.symbols], time)
        if isinstance(op, Loop) and op.conditional:
            self.plan.saved.append(nest.steps)

    def _plan_transposed(self, node: Node, time: int, number: int) -> None:
        results = [y for y in node.outputs if y in self.wanted]
        if not node.op.has_effects and self._prefers_stacking(node, results):
            self.plan.saved += results[::-1]
        else:
            self._run(node, time, True, number)

    def _prefers_stacking(self, node: Node, results: list[Value]) -> bool:
        if self.stacking is None or not self.wanted.keys().isdisjoint(node.defined_sizes):
            return False
        return all(self.stacking.prefers(node, value) for value in results)

    def _plan_forward(self, node: Node) -> None:
        results = [y for y in node.outputs if y in self.wanted and not self._comes_from_array(y)]
        defined = [symbol for symbol in sorted(node.defined_sizes) if symbol in self.wanted]
        if not results and not defined:
            return
        time = max([self.wanted[y] for y in results] + [self.wanted[symbol] for symbol in defined])
        number = self.position[node]
        if self._must_save(node, results, time) or self._prefers_stacking(node, results):
            for value in reversed(results):
                self._save(value, number)
            self.plan.saved_sizes += [symbol for symbol in sorted(node.defined_sizes) if symbol in self.wanted]
        else:
            self._run(node, time, False, number)

    def _comes_from_array(self, value: Value) -> bool:
        """Is it a version of an array that the reverse pass has when it is read? If so, that array is restored."""
        if value not in self.array_of or self.wanted[value] > self.expiry.get(value, math.inf):
            return False
        self.nest.restored.add(self.array_of[value] + self.nest.op.first_operand)
        return True

    def _must_save(self, node: Node, results: list[Value], time: int) -> bool:
        op = primitive_of(node)
        if node in self.links or op.does_io:  # a collective must run as often on every rank
            return True
        if isinstance(op, Measure):
            return False
        expired = [x for x in node.inputs if time > self.expiry.get(x, math.inf)]
        if expired and (op.reads_part or all(y.type.is_small for y in results) or self.array_of.keys() & expired):
            return True
        if not self.is_exact or self.from_floats.isdisjoint(node.inputs):
            return False
        if isinstance(op, Cast) and node.inputs[0].dtype == BOOL and results[0].dtype not in INEXACT:
            self.decisions.add(node.inputs[0])  # a byte, where the index of a branch takes eight
            return False
        return bool(node.defined_sizes) or any(y.dtype.kind in "iu" or y in self.decisions for y in results)

    def _plan_input(self, at: int, value: Value) -> None:
        op, is_replaced = self.nest.op, at in self.block.replaced
        if is_replaced and self._is_restored(at):
            self._want([value], END)
        if value not in self.wanted or self._comes_from_array(value):
            return
        carry = at - op.captures if isinstance(op, Loop) and 0 <= at - op.captures < op.carries else None
        if isinstance(op, Loop) and carry in op.strides:  # a counter is counted back
            self.plan.given.add(at)
            if (stride := op.strides[carry]) in op.body.inputs:
                self.plan.given.add(op.body.inputs.index(stride))
        elif carry is not None or is_replaced or value in self.array_of or value in self.decisions:
            self._save(value, -1)
        else:
            self.plan.given.add(at)
