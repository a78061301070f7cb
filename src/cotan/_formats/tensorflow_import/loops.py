"""Running a recovered frame as cotan's loop."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.importing import control
from cotan._formats.importing.control import is_defined_since
from cotan._formats.importing.faults import in_node
from cotan._formats.importing.folded import as_size, elements, lift
from cotan._formats.tensorflow_import.arrays import Array, flatten, forms, unflatten, widen
from cotan._formats.tensorflow_import.frames import Frame
from cotan._formats.tensorflow_import.loop_plan import Access, LoopPlan
from cotan._formats.tensorflow_import.nodes import Edge
from cotan._formats.tensorflow_import.structure import Structure
from cotan._formats.tensorflow_import.table import bounded, with_equal_sizes
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import ShapeError
from cotan._ir.sizes import Size, Symbol
from cotan._ops.checks import measure
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, elementwise
from cotan._ops.indexing import Gather
from cotan._ops.movement import slice_axis, stack
from cotan._ops.reduction import reduce


class Evaluator(Protocol):
    """What runs the nodes around a loop and inside it. Those may be loops in their turn."""

    structure: Structure
    values: ChainMap[str, list[Any]]

    def __getitem__(self, edge: Edge) -> Any: ...

    def inside(self, frame: Frame, values: dict[str, list[Any]]) -> Evaluator: ...

    def run(self, names: Iterable[str]) -> None: ...


class _Retrace(Exception):
    """Tracing the body showed that a list cannot be streamed, or needs the form that it leaves in."""


class LoopRun:
    """One frame, for the `carries` that are needed. Those that are fixed or streamed stay out of the loop's state."""

    def __init__(self, outer: Evaluator, frame: Frame, plan: LoopPlan, carries: Sequence[str]) -> None:
        self.outer, self.frame, self.plan = outer, frame, plan
        self.start = {merge: outer[frame.carries[merge].start] for merge in carries}
        self.writes = {merge: write for merge, write in plan.writes.items() if isinstance(self.start.get(merge), Array)}
        self.first = self.scope(self.start)
        self.length = self._trip_count()
        self.reads = [] if self.length is None else [read for read in plan.reads if self._can_scan(read)]

    def scope(self, carries: dict[str, Any]) -> Evaluator:
        return self.outer.inside(self.frame, {merge: [value] for merge, value in (self.start | carries).items()})

    def run(self) -> Evaluator:
        """The scope in which the predicate has just failed, whose values the Exits take."""
        sequences = [self._sequence(read) for read in self.reads]
        going = [self._predicate(self.first)] if self.length is None else []
        while True:
            self.carried = [merge for merge in self.start if merge not in self.plan.fixed and merge not in self.writes]
            entering = [self.start[merge] for merge in self.carried]
            self.scope_start = Symbol("loop")
            try:
                final, stacked = control.loop(
                    self._step, going + flatten(entering), sequences, self.length, bool(going)
                )
                break
            except _Retrace as retrace:
                self.start.update(zip(self.carried, widen(entering, retrace.args[0], self.scope_start)))
        carries = dict(zip(self.carried, unflatten(final[len(going) :], entering)))
        for (merge, (node, _, counter, _)), rows in zip(self.writes.items(), stacked):
            array = self.start[merge]
            with in_node(node.op, node.name):
                carries[merge] = array.write_run(node, self.start[counter], rows) if counter else array.extended(rows)
        return self.scope(carries)

    def _predicate(self, scope: Evaluator) -> Tensor:
        scope.run(node.name for node in self.frame.having("LoopCond"))
        holds = lift(scope[self.frame.predicate])
        if type_of(holds) != ((), BOOL):
            raise ShapeError(f"the condition of {self.frame} is a {type_of(holds)}, not one bool")
        return holds

    def _trip_count(self) -> Size | None:
        spans: list[Size] = []
        measured: list[Tensor] = []
        self.first.run(bound.limit.node for bound in self.plan.bounds)
        for counter, limit, inclusive in self.plan.bounds:
            low, high = self.start[counter], self.first[limit]
            if low.ndim or high.ndim:
                return None
            if (a := elements(low)) is not None and (b := elements(high)) is not None:
                spans.append(sizes.maximum(as_size(b.item()) - as_size(a.item()) + int(inclusive), 0))
            else:
                measured.append(cast(lift(high), INT64) - cast(lift(low), INT64) + int(inclusive))
        if measured:
            spans.append(measure(elementwise("maximum", reduce("minimum", stack(measured)), 0)))
        return functools.reduce(sizes.minimum, spans) if spans else None

    def _can_scan(self, read: Access) -> bool:
        if read.counter not in self.start or read.array.node not in self.first.values:
            return False
        array = self.first[read.array]
        return isinstance(array, Array) and array.form() == (True, False) and not self.start[read.counter].ndim

    def _sequence(self, read: Access) -> Tensor:
        assert self.length is not None and read.counter is not None
        rows, start = self.first[read.array].rows, self.start[read.counter]
        if (first := elements(start)) is not None and first.item() == 0 and sizes.at_most(self.length, rows.length):
            return slice_axis(rows.buffer, 0, 0, self.length)
        return Gather(0)(rows.buffer, bounded(read.node, cast(lift(start), INT64) + iota(self.length), rows.length))

    def _step(self, state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        state = state[1:] if self.length is None else state  # less the condition
        entering = unflatten(state, [self.start[merge] for merge in self.carried])
        body = self.scope(dict(zip(self.carried, entering)))
        body.values.update({read.node.name: [row] for read, row in zip(self.reads, rows)})
        body.values.update({write.node.name: [self.start[merge]] for merge, write in self.writes.items()})
        # The nodes that are stood in for may wait for an Assert, which has to run all the same.
        bypassed = [access.node.name for access in (*self.reads, *self.writes.values())]
        awaited = [source for name in bypassed for source in body.structure.reads[name]]
        body.run([*(self.frame.carries[merge].following.node for merge in self.start), *awaited])
        stacked = {merge: lift(body[write.value]) for merge, write in self.writes.items() if write.value}
        varying = [m for m, row in stacked.items() if any(is_defined_since(n, self.scope_start) for n in shape_of(row))]
        leaving = [body[self.frame.carries[merge].following] for merge in self.carried]
        if varying or forms(widen(entering, leaving, self.scope_start)) != forms(entering):
            self.writes = {merge: write for merge, write in self.writes.items() if merge not in varying}
            raise _Retrace(leaving)
        following = list(map(with_equal_sizes, flatten(widen(leaving, entering, Symbol("step"))), map(shape_of, state)))
        if self.length is None:
            following.insert(0, self._predicate(self.scope(dict(zip(self.carried, unflatten(following, entering))))))
        return following, list(stacked.values())
