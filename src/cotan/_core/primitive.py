"""Primitives, with the rules that transforms ask of them, and applying one to tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from cotan._core.state import jit_disabled, state
from cotan._core.tensor import OnDevice, Tensor, type_of
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import DeviceError, TraceError, UnsupportedError
from cotan._ir.graph import Node, Op, TensorType, Value
from cotan._ir.interpreter import evaluate
from cotan._ir.sizes import Size
from cotan._ir.source import Source, user_source
from cotan._statements.tree import BindSize, Buffer, Check, Routine, Statement
from cotan._support.locks import cached_property

Maybe = Tensor | None  # a tangent or cotangent, where None is zero
Lowered = Sequence[Statement | Check | BindSize | Routine]


class Site:
    """One application of an op, as its derivative rules see it.

    Tensors that the op's `keeps` did not ask for have a type but no data.
    """

    __slots__ = ("op", "inputs", "outputs", "source", "wanted", "masked")
    wanted: Sequence[bool]  # the inputs whose derivative is needed
    masked: bool  # a cotangent came through `where`, so its zeros must survive a product with NaN

    def __init__(self, op: Primitive, inputs: list[Tensor], outputs: list[Tensor], source: Source | None) -> None:
        self.op, self.inputs, self.outputs, self.source = op, inputs, outputs, source


class Primitive(Op):
    """An op with its derivative, batching rule and lowering. Rules are written with ops, so they nest freely.

    Compiled code uses `expand` if that gives something, else `lower`, else it calls back into `reference`.
    """

    differentiable: ClassVar[bool] = True  # if not, its derivative is zero
    has_own_rule: ClassVar[bool] = False  # its derivative is one that the user wrote

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Apply an op that has one result."""
        return apply(self, inputs)[0]

    @cached_property
    def masks(self) -> bool:
        """Does its derivative zero a part whose own value may be NaN, as `where` does?"""
        for graph in self.graphs:
            reaching = set(graph.outputs)
            for node in reversed(graph.nodes):
                op: Any = node.op
                if op.differentiable and any(y in reaching and y.dtype in INEXACT for y in node.outputs):
                    if op.masks:
                        return True
                    reaching.update(node.inputs)
        return False

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        """Which inputs, and whether the results, the derivative in the `followed` inputs reads."""
        return [True] * len(followed), True

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        """A tangent for each result."""
        raise UnsupportedError(f"{self.name} has no forward derivative", "wrap it in ct.custom_jvp", at.source)

    def vjp(self, at: Site, *cotangents: Any) -> Sequence[Maybe]:
        """A cotangent for each input; those not in `at.wanted` may be None."""
        raise UnsupportedError(f"{self.name} has no reverse derivative", "wrap it in ct.custom_vjp", at.source)

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor] | None:
        """The results for `size` lanes along axis 0, which the `batched` inputs have. None runs lane by lane."""
        return None

    def expand(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        """The results by simpler ops, for the compiler."""
        return None

    def lower(self, outputs: Sequence[Buffer], *inputs: Buffer) -> Lowered | None:
        return None

    def runs_compiled(self, *arrays: np.ndarray) -> bool:
        """Is `reference` too slow for eager use on these arrays?"""
        return False


class Executor:
    """How eager ops reach the compiler, which sits above this package and installs `run`."""

    run: Callable[[Primitive, Sequence[np.ndarray]], list[np.ndarray]]


class Known(Value):
    """A real tensor among the leaves of a graph built by hand."""

    __slots__ = ("array",)

    def __init__(self, x: Tensor) -> None:
        super().__init__(type_of(x))
        self.array = x._data


def apply(op: Primitive, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Run `op`, or add it to the graph being built, and show it to the open tapes."""
    trace = state.trace
    if trace is not None:
        outputs = trace.add(op, inputs)
    elif all(type(x._data) is np.ndarray for x in inputs) and not op.symbols:
        outputs = _run(op, inputs)
    else:
        outputs = _add_by_hand(op, inputs)
    for tape in state.tapes:
        (tape.record if op.differentiable else tape.pass_over)(op, inputs, outputs)
    return outputs


def _run(op: Primitive, inputs: Sequence[Tensor]) -> list[Tensor]:
    types = op.infer(*map(type_of, inputs))
    if state.most_elements is not None:
        _check_room([types] if isinstance(types, TensorType) else types, state.most_elements)
    arrays = [x._data for x in inputs]
    if state.detecting_nan:
        return [Tensor(result) for result in state.nan_tracker.run(op, arrays)]
    results = Executor.run(op, arrays) if op.runs_compiled(*arrays) and not jit_disabled() else evaluate(op, arrays)
    return [Tensor(result) for result in results]


class TooLarge(Exception):
    """An op would have given more than `state.most_elements`, and was not run."""


def _check_room(types: Sequence[TensorType], most: int) -> None:
    if any(isinstance(type.size, int) and type.size > most for type in types):
        raise TooLarge


def _add_by_hand(op: Primitive, inputs: Sequence[Tensor]) -> list[Tensor]:
    values = [Known(x) if type(x._data) is np.ndarray else x._data for x in inputs]
    for value in values:
        if isinstance(value, OnDevice):
            raise DeviceError(
                f"{op.name}: a {value.type} is on {value.device!r}, and this would run on the CPU",
                hint=f"compute inside ct.jit(..., device={value.device!r}), or move it with x.to_device('cpu')",
            )
        if value.scope is not None:
            raise escaped(value)
    node = Node(op, values, op.result_types([value.type for value in values]), user_source())
    for symbol in node.defined_sizes:
        symbol.origin = node
    node.after, state.unattached = state.unattached, () if node.outputs else (node,)
    return [Tensor(value) for value in node.outputs]


def escaped(value: Value) -> TraceError:
    made = f" on {value.node.source}" if value.node and value.node.source else ""
    return TraceError(
        f"a {value.type} that was traced{made} is used outside its trace",
        hint="return it from the jitted function, loop body or branch, rather than store it elsewhere",
    )
