"""The one loop primitive, which `scan`, `while_loop`, `fori_loop` and imported loops all become."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from cotan._core.primitive import apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import trace_function
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import ShapeError
from cotan._ir.graph import Graph, TensorType, Value, define_op
from cotan._ir.sizes import NO_SYMBOLS, Size, Symbol
from cotan._ops.creation import Constant, SizeValue
from cotan._ops.elementwise import Elementwise
from cotan._support.lists import cut, pick, settle
from cotan._support.locks import cached_property
from cotan._transforms.engine.activity import influenced
from cotan._transforms.engine.in_place import updated_input
from cotan._transforms.engine.nested import Nested, Pruned, Uses, read_inputs, uses_of
from cotan._transforms.engine.running import run_graph

T = TypeVar("T")


class Operands(NamedTuple, Generic[T]):
    captures: list[T]
    carries: list[T]
    sequences: list[T]

    @property
    def flat(self) -> list[T]:
        return [*self.captures, *self.carries, *self.sequences]


class Results(NamedTuple, Generic[T]):
    carries: list[T]
    stacked: list[T]


@define_op
class Loop(Nested):
    """Runs `body(captures, carries, a row of each sequence) -> (carries, a row of each stacked result)`.

    It takes `length` steps, from the last row if `reverse`. A `conditional` loop also stops as soon as its first
    carry, a bool, is false; it may have no `length`, and the length of its stacked results is data-dependent.
    Each of `ragged` is a `(carry, axis)` whose size may change at every step. The body has a symbol of its own there.
    """

    body: Graph
    captures: int
    carries: int
    length: Size | None
    reverse: bool = False
    conditional: bool = False
    ragged: tuple[tuple[int, int], ...] = ()
    checkpoints: int | None = None

    masks = True  # it may take no step, or overwrite a carry before reading it

    def operands(self, items: Sequence[T]) -> Operands[T]:
        """Anything that has one item per input of the loop or its body, by role."""
        return Operands(*cut(items, self.captures, self.carries))

    def results(self, items: Sequence[T]) -> Results[T]:
        return Results(*cut(items, self.carries))

    def with_body(self, body: Graph, captures: int, carries: int, **changes: Any) -> Loop:
        return dataclasses.replace(self, body=body, captures=captures, carries=carries, **changes)

    @property
    def can_fail(self) -> bool:
        return self.length is None or self.body.can_fail

    @cached_property
    def ragged_symbols(self) -> list[Any]:
        return [sizes.as_symbol(self.body.inputs[self.captures + carry].shape[axis]) for carry, axis in self.ragged]

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        in_length = NO_SYMBOLS if self.length is None else sizes.symbols_of(self.length)
        return self.body.symbols.difference(self.ragged_symbols) | in_length

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        given, taken = self.operands(inputs), self.operands(self.body.input_types)
        returned, rows = self.results(self.body.output_types)

        def outline(types: Sequence[TensorType], size: Callable[[], Size] = lambda: 0) -> list[TensorType]:
            """The types of the carries, with `size()` for each ragged axis."""
            shapes = [list(type.shape) for type in types]
            for carry, axis in self.ragged:
                shapes[carry][axis] = size()
            return [type.with_shape(shape) for type, shape in zip(types, shapes)]

        inner = self.body.defined_sizes.union(self.ragged_symbols)
        has_condition = given.carries[:1] == [((), BOOL)] and not self.reverse
        if (
            given.captures != taken.captures
            or not outline(given.carries) == outline(taken.carries) == outline(returned)
            or [x.with_shape(x.shape[1:]) for x in given.sequences] != taken.sequences
            or any(x.shape[:1] != (self.length,) for x in given.sequences)
            or any(row.symbols & inner for row in rows)
            or not (has_condition if self.conditional else self.length is not None)
        ):
            raise ShapeError(
                f"loop: {list(inputs)} do not fit a body from {self.body.input_types} to {self.body.output_types}"
            )
        steps = sizes.fresh_size("steps") if self.conditional or self.length is None else self.length
        return [*outline(given.carries, sizes.fresh_size), *(row.with_shape((steps, *row.shape)) for row in rows)]

    def reference(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return self.iterate(lambda _, operands: run_graph(self.body, operands), inputs)

    def iterate(
        self, step: Callable[[int, list[np.ndarray]], list[np.ndarray]], inputs: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Run on arrays, with `step(row, operands)` for the body."""
        captures, carries, sequences = self.operands(inputs)
        length = None if self.length is None else sizes.as_int(self.length)
        history: list[list[np.ndarray]] = []
        while len(history) != length and (not self.conditional or carries[0]):
            at = length - 1 - len(history) if self.reverse and length else len(history)
            carries, rows = self.results(step(at, [*captures, *carries, *(x[at, ...] for x in sequences)]))
            history.append(rows)
        if self.reverse:
            history.reverse()
        types = self.results(self.body.output_types).stacked
        stacked = [np.array([rows[at] for rows in history], type.dtype) for at, type in enumerate(types)]
        return [
            *carries,
            *(rows.reshape(len(history), *sizes.as_ints(type.shape)) for rows, type in zip(stacked, types)),
        ]

    def runs_compiled(self, *arrays: np.ndarray) -> bool:
        return True

    @cached_property
    def in_place(self) -> dict[int, int]:
        if self.ragged or self.checkpoints:  # their reverse passes copy the carry
            return {}
        positions = range(self.captures, self.captures + self.carries)
        return {carry: at for carry, at in enumerate(positions) if updated_input(self.body, carry) == at}

    @cached_property
    def uses(self) -> Uses:
        partly, wholly = uses_of(self.body)
        shared = {*range(self.captures), *self.in_place.values()}
        return Uses(partly & shared, wholly | set(range(len(self.body.inputs))).difference(shared))

    @property
    def accumulates(self) -> list[int]:
        return [] if self.ragged else [at for at in range(self.captures) if at in self.uses.partly]

    @property
    def invariants(self) -> int:
        return self.captures

    def with_invariants(self, count: int, graphs: Sequence[Graph]) -> Loop:
        return self.with_body(graphs[0], count + self.captures, self.carries)

    def pruned(self, used: Sequence[bool], prune: Callable[[Graph, list[bool]], Graph]) -> Pruned:
        carries, stacked = self.results(used)
        for at in [carry for carry, _ in self.ragged] + ([0] if self.conditional else []):
            carries[at] = True
        bodies = []

        def read_carries(kept: list[bool]) -> list[bool]:
            bodies.append(prune(self.body, kept + stacked))
            return self.operands(read_inputs(bodies[-1])).carries

        carries, body = settle(carries, read_carries), bodies[-1]
        captures, _, sequences = self.operands(read_inputs(body))
        kept = captures + carries + sequences
        ragged = tuple((carries[:carry].count(True), axis) for carry, axis in self.ragged)
        body = Graph(pick(body.inputs, kept), body.nodes, body.outputs)
        op = self.with_body(body, captures.count(True), carries.count(True), ragged=ragged)
        return Pruned(op, kept, carries + stacked)

    def active_inputs(self, varied: Sequence[bool]) -> list[bool]:
        captures, carries, sequences = self.operands(varied)
        carries = settle(carries, lambda now: influenced(self.body, [*captures, *now, *sequences])[: self.carries])
        return [*captures, *carries, *sequences]

    def active_results(self, varied: Sequence[bool]) -> list[bool]:
        active = self.active_inputs(varied)
        return [*self.operands(active).carries, *self.results(influenced(self.body, active)).stacked]

    @cached_property
    def strides(self) -> dict[int, Value]:
        """For each carry that counts, the invariant int64 of the body that every step adds to it."""
        own, producers, found = self.operands(self.body.inputs), self.body.producers, {}
        for carry, (current, following) in enumerate(zip(own.carries, self.body.outputs)):
            node = producers.get(following)
            if current.type == ((), INT64) and node and node.op == Elementwise("add") and current in node.inputs:
                stride = node.inputs[1 - node.inputs.index(current)]
                source = producers.get(stride)
                is_fixed = source and isinstance(source.op, (Constant, SizeValue)) and source.op.symbols <= self.symbols
                if is_fixed or stride in own.captures:
                    found[carry] = stride
        return found

    # The rules build loops themselves: `jvp` and `vjp` are in `loop_derivatives`, and `batch` in `loop_batching`.


Step = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def run_loop(
    step: Step,
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: Size | None,
    *,
    reverse: bool = False,
    conditional: bool = False,
    checkpoints: int | None = None,
    context: str = "loop",
) -> Results[Tensor]:
    """Trace `step(carries, rows) -> (carries, rows)`, which may use any tensor in scope, and apply it as a `Loop`.

    An axis of a carry that the step returns in another size becomes ragged, and the step is traced again.
    """
    types = [type_of(x) for x in carries]
    rows = [type_of(x).with_shape(shape_of(x)[1:]) for x in sequences]
    ragged: list[tuple[int, int]] = []

    def flat(*inputs: Tensor) -> list[Tensor]:
        return [x for part in step(*cut(inputs, len(carries))) for x in part]

    while True:
        body, captured = trace_function(flat, [*types, *rows])
        changed = [
            (carry, axis)
            for carry, (before, after) in enumerate(zip(types, body.output_types))
            for axis, (a, b) in enumerate(zip(before.shape, after.shape))
            if a != b and (carry, axis) not in ragged
        ]
        if not changed:
            break
        ragged += changed
        for carry, axis in changed:
            shape = types[carry].shape
            types[carry] = types[carry].with_shape((*shape[:axis], sizes.fresh_size(), *shape[axis + 1 :]))
    op = Loop(body, len(captured), len(carries), length, reverse, conditional, tuple(sorted(ragged)), checkpoints)
    for row in op.results(body.output_types).stacked:
        if row.symbols & body.defined_sizes.union(op.ragged_symbols):
            raise ShapeError(
                f"{context}: cannot stack a result of type {row}, whose size depends on data",
                hint="reduce it, or give it a fixed size, as with nonzero(..., size=n)",
            )
    return op.results(apply(op, [*captured, *carries, *sequences]))


def run_like(loop: Loop, step: Step, carries: Sequence[Tensor], sequences: Sequence[Tensor]) -> Results[Tensor]:
    """`run_loop` with the length, the direction, the stop condition and the checkpoints of `loop`."""
    return run_loop(
        step,
        carries,
        sequences,
        loop.length,
        reverse=loop.reverse,
        conditional=loop.conditional,
        checkpoints=loop.checkpoints,
    )
