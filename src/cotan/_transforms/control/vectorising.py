"""Turning a counted loop whose steps are independent into ops on arrays.

    for j in range(n): c[i, j] += a[i, k] * b[k, j]    becomes    c[i, :n] += a[i, k] * b[k, :n]

Each element is computed as before, so no rounding changes. The ops get vectors, vector maths and threads, and their
derivative has the sums over `j` as reductions. Indices are checked once, at the ends of the range.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from cotan._core.primitive import Primitive, apply, primitive_of
from cotan._core.tensor import Tensor
from cotan._core.trace import blaming, replay, trace_function
from cotan._ir import sizes
from cotan._ir.errors import ShapeError
from cotan._ir.graph import Node, Value
from cotan._ir.sizes import Size, Symbol
from cotan._ir.source import blame
from cotan._ops.checks import Measure, measure
from cotan._ops.creation import Constant, SizeValue, iota, size_value
from cotan._ops.elementwise import Elementwise, where
from cotan._ops.indexing import Gather, Scatter, WrapIndex
from cotan._ops.movement import Identity, Reshape, Slice, move_axis, replaced, reshape, with_lanes
from cotan._ops.updating import Update, UpdateSlice
from cotan._transforms.control.loop import Loop
from cotan._transforms.engine.in_place import chain_to


class _Dependent(Exception):
    """The steps may depend on each other, or have no form as array ops."""


class _Span(NamedTuple):
    """What one step touches along an axis. A start that is a value is the same index, from data, at every step."""

    start: Size | Value
    step: int
    length: Size


def vectorised(loop: Loop, inputs: Sequence[Tensor]) -> list[Tensor] | None:
    """The results of a loop whose first carry is its counter, by no loop at all, or None."""
    if loop.conditional or loop.ragged or loop.does_io or len(loop.body.defined_sizes) != 1:
        return None
    try:
        steps = _Steps(loop)
        return replay(*trace_function(lambda: steps.all_at_once(inputs), []))
    except (_Dependent, ShapeError):  # a window that is sure to be out of range is for the loop to report, if it runs
        return None


def _require(holds: object) -> None:
    if not holds:
        raise _Dependent


class _Steps:
    def __init__(self, loop: Loop) -> None:
        assert loop.length is not None
        self.loop, self.body, self.length = loop, loop.body, loop.length
        (self.t,) = self.body.defined_sizes
        self.counter, *carries = loop.operands(self.body.inputs).carries
        self.varying = {self.counter}
        for node in self.body.nodes:
            op = node.op
            _require(not op.graphs and (isinstance(op, WrapIndex) or not op.can_fail))
            if self.t in op.symbols or not self.varying.isdisjoint(node.inputs):
                self.varying.update(node.outputs)
        self.array_of: dict[Value, Value] = {}
        self.links: set[Node] = set()
        for carry, following in zip(carries, self.body.outputs[1:], strict=True):
            versions, links = chain_to(self.body, following)
            _require(versions[0] is carry)
            self.array_of.update(dict.fromkeys(versions, carry))
            self.links.update(links)
        self.windows: dict[Node, list[_Span]] = {}
        for node in self.body.nodes:
            self._find_window(node)
        self._check_independence()

    def _find_window(self, node: Node) -> None:
        op = node.op
        _require(self.array_of.keys().isdisjoint(node.inputs[1:]))
        is_carried = bool(node.inputs) and node.inputs[0] in self.array_of
        if is_carried and isinstance(op, Identity) and op.differentiable and node in self.links:
            return
        if is_carried or (isinstance(op, (Slice, Gather)) and node.inputs[0] not in self.varying):
            spans = self._spans(node)
            _require(not is_carried or (spans is not None and (node in self.links) == isinstance(op, Update)))
            if spans is not None and (is_carried or self._moving_axes(spans)):
                self.windows[node] = spans

    def _spans(self, node: Node) -> list[_Span] | None:
        """The window that a read or an update touches, if it is one."""
        op, shape = node.op, node.inputs[0].shape
        if isinstance(op, (Slice, UpdateSlice)):
            counts = op.shape if isinstance(op, Slice) else node.inputs[1].shape
            return list(map(_Span, op.starts, op.steps, counts))
        if not isinstance(op, Gather) and not (isinstance(op, Scatter) and op.combiner in (None, "add")):
            return None
        spans = [_Span(0, 1, size) for size in shape]
        for axis, index in enumerate(node.inputs[1 if isinstance(op, Gather) else 2 :], op.axis):
            start = self._position(index, shape[axis])
            if start is None:
                return None
            spans[axis] = _Span(start, 1, 1)
        return spans

    def _position(self, index: Value, size: Size) -> Size | Value | None:
        """An index that is in range once the checks have passed."""
        node = self.body.producers.get(index)
        if node is None or index.shape or not isinstance(node.op, WrapIndex) or node.op.size != size:
            formula = self._formula(index)
            return formula if formula is not None and sizes.within(formula, size) else None
        formula = self._checked_formula(node)
        return index if formula is None and index not in self.varying else formula

    def _formula(self, value: Value) -> Size | None:
        op = node.op if (node := self.body.producers.get(value)) and not value.shape else None
        return op.size if isinstance(op, SizeValue) else int(op.value.array) if isinstance(op, Constant) else None

    def _checked_formula(self, wrap: Node) -> Size | None:
        """What a `WrapIndex` takes, if that is a formula which needs no wrapping."""
        formula = self._formula(wrap.inputs[0])
        return formula if formula is not None and sizes.nonnegative(formula) else None

    def _line(self, size: Size) -> tuple[int, Size]:
        """The slope of `size` in the step's number, and its value at the first step."""
        slope, first = sizes.split(size, self.t)
        _require(isinstance(slope, int) and self.t not in sizes.symbols_of(first))
        return sizes.as_int(slope), first

    def _moving_axes(self, spans: Sequence[_Span]) -> list[int]:
        return [axis for axis, x in enumerate(spans) if not isinstance(x.start, Value) and self._line(x.start)[0]]

    def _check_independence(self) -> None:
        writes = [node for node in self.windows if node in self.links]
        for write, other in product(writes, self.windows):
            if self.array_of.get(other.inputs[0]) is self.array_of[write.inputs[0]]:
                first, second = sorted((write, other), key=self.body.nodes.index)
                _require(any(map(self._keeps_order, self.windows[first], self.windows[second])))
        # All steps' values are held at once, so none may be larger than a step's own part of some array.
        own = [
            x.inputs[1] if x in writes else x.outputs[0]
            for x, spans in self.windows.items()
            if self._moving_axes(spans)
        ]
        written = [value.type.size for value in own]
        for value in self.varying.difference(self.array_of):
            is_empty = 0 in value.shape
            _require(is_empty or self.t not in value.type.symbols)
            _require(is_empty or value.type.is_small or any(sizes.at_most(value.type.size, size) for size in written))
        _require(writes)

    def _keeps_order(self, a: _Span, b: _Span) -> bool:
        """May all steps' `a` come before all their `b`? So if, along this axis, no `a` meets an earlier step's `b`.

        `x[j] = x[j + 1]` reads each element before a later step overwrites it. `x[j] = x[j - 1]` does not.
        """
        if isinstance(a.start, Value) or isinstance(b.start, Value):
            return False
        slope, lead = self._line(a.start)[0], a.start - b.start
        if slope and a.length == b.length == 1 and isinstance(lead, int) and (lead * slope >= 0 or lead % slope):
            return True
        other = sizes.substitute(b.start, {self.t: Symbol("t", below=self.t.below).poly})
        here, there = (Symbol("i", extent=span.length).poly * span.step for span in (a, b))
        return sizes.provably_different(a.start + here, other + there)

    def all_at_once(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.tensors = dict(zip(self.body.inputs, inputs))
        with blaming(blame.source):
            self.count = self._checked_count()
            self.tensors[self.counter] = iota(self.count)
            for node in self.body.nodes:
                blame.source = node.source
                if not isinstance(node.op, Measure):
                    self.tensors.update(zip(node.outputs, self._run(node, primitive_of(node))))
        return [size_value(self.length), *(self.tensors[y] for y in self.body.outputs[1:])]

    def _checked_count(self) -> Size:
        """The number of steps, as a size that is known only after the checks, so that no access can run before them."""
        count = unchecked = size_value(self.length)
        for node in self.body.nodes:
            if isinstance(op := node.op, WrapIndex) and (formula := self._checked_formula(node)) is not None:
                blame.source, (slope, first), size = node.source, self._line(formula), op.size
                highest = first + max(slope, 0) * (self.length - 1)
                culprit = size_value(sizes.maximum(first, size) if slope == 1 else highest)
                holds = (unchecked == 0) | (size_value(highest) < size_value(size))
                count = op.check(count, holds, culprit, size_value(size))
        return self.length if count is unchecked else measure(count, below=self.length + 1)

    def _run(self, node: Node, op: Primitive) -> Sequence[Tensor]:
        inputs, varying = [self.tensors[x] for x in node.inputs], [x in self.varying for x in node.inputs]
        if node in self.windows and (moving := self._moving_axes(self.windows[node])):
            _require(len(moving) == 1 and self.windows[node][moving[0]].length == 1)
            return [self._access(node, moving[0])]
        if node in self.windows or node in self.links:  # the same elements at every step, which no step writes
            result = apply(op, inputs)
            return with_lanes(result, [False], self.count) if node in self.windows and True in varying else result
        if isinstance(op, SizeValue) and self.t in op.symbols:
            slope, first = self._line(op.size)
            return [iota(self.count) * slope + size_value(first)]
        if isinstance(op, WrapIndex) and self._checked_formula(node) is not None:
            return inputs
        if isinstance(op, WrapIndex) and True not in varying:  # a loop of no steps checks nothing
            (index,), size = inputs, size_value(op.size)
            _require(not index.ndim)
            wrapped, is_idle = where(index < 0, index + size, index), size_value(self.count) == 0
            return [op.check(where(is_idle, 0, wrapped), is_idle | ((wrapped >= 0) & (wrapped < size)), index, size)]
        _require(self.t not in op.symbols)
        results = op.batch(inputs, varying, self.count) if True in varying else apply(op, inputs)
        if results is None:
            raise _Dependent
        return results

    def _access(self, node: Node, axis: int) -> Tensor:
        spans, array = self.windows[node], self.tensors[node.inputs[0]]
        starts = [measure(self.tensors[x.start]) if isinstance(x.start, Value) else x.start for x in spans]
        slope, starts[axis] = self._line(starts[axis])
        steps, shape = replaced([x.step for x in spans], axis, slope), [x.length for x in spans]
        if not isinstance(node.op, Update):
            part = Slice(tuple(starts), steps, replaced(shape, axis, self.count))(array)
            return reshape(move_axis(part, axis, 0), (self.count, *node.outputs[0].shape))
        combiner, values = self._as_addition(node) or (node.op.combiner, self._with_lanes(node.inputs[1]))
        values = move_axis(reshape(values, (self.count, *shape[:axis], *shape[axis + 1 :])), 0, axis)
        return UpdateSlice(tuple(starts), steps, combiner)(array, values)

    def _with_lanes(self, value: Value) -> Tensor:
        return with_lanes([self.tensors[value]], [value in self.varying], self.count)[0]

    def _source(self, value: Value) -> Node | None:
        while (node := self.body.producers.get(value)) and type(node.op) in (Reshape, Identity):
            value = node.inputs[0]
        return node

    def _as_addition(self, update: Node) -> tuple[str, Tensor] | None:
        """`x[i] = x[i] + v` as `x[i] += v`, whose derivative leaves the cotangent of `x` alone."""
        total = self._source(update.inputs[1])
        if not isinstance(update.op, Update) or update.op.combiner or total is None:
            return None
        if (
            total.op not in (Elementwise("add"), Elementwise("subtract"))
            or total.inputs[0].type != total.inputs[1].type
        ):
            return None
        read, term = self._source(total.inputs[0]), self._with_lanes(total.inputs[1])
        if read not in self.windows or (read.inputs[0], self.windows[read]) != (update.inputs[0], self.windows[update]):
            return None
        return "add", term if total.op == Elementwise("add") else -term
