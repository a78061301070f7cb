"""Primitives, with the rules that transforms ask of them, and applying one to tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np

from cotan._core.state import jit_disabled, state
from cotan._core.tensor import OnDevice, Tensor, type_of
from cotan._ir.errors import DeviceError, TraceError, UnsupportedError
from cotan._ir.graph import Node, Op, TensorType, Value
from cotan._ir.interpreter import evaluate
from cotan._ir.sizes import Size
from cotan._ir.source import Source, user_source
from cotan._statements.tree import BindSize, Buffer, Check, Routine, Statement

Maybe = Tensor | None  # a tangent or cotangent, where None is zero
Lowered = Sequence[Statement | Check | BindSize | Routine]


_NO_TOTALS: Mapping[int, Tensor] = {}


class Site:
    """One application of an op, as its derivative rules see it.

    Tensors that the op's `keeps` did not ask for have a type but no data.

    In `where(x > 0, sqrt(x), 0)` at `x = -1`, the cotangent that reaches `sqrt` is 0 and its slope is NaN. `where`
    `masks`, so the site of `sqrt` is `masked`, and its rule gives 0 for that product.
    """

    __slots__ = ("op", "inputs", "outputs", "source", "wanted", "masked", "totals", "readers")
    wanted: Sequence[bool]  # the inputs whose derivative is needed
    masked: bool  # a derivative came through an op that `masks` or `fills`: its zeros survive a product with NaN
    totals: Mapping[int, Tensor]  # the cotangent so far of each input that the op `accumulates`, for `vjp` to add to
    readers: Mapping[object, Sequence[Site]]  # in the `vjp` of an op that `looks_ahead`: the sites that read each key

    def __init__(self, op: Primitive, inputs: list[Tensor], outputs: list[Tensor], source: Source | None) -> None:
        self.op, self.inputs, self.outputs, self.source, self.totals = op, inputs, outputs, source, _NO_TOTALS


class Primitive(Op):
    """An op with its derivative, batching rule and lowering. Rules are written with ops, so they nest freely.

    Compiled code uses `expand` if that gives something, else `lower`, else it calls back into `reference`.
    """

    differentiable: ClassVar[bool] = True  # if not, its derivative is zero
    has_own_rule: ClassVar[bool] = False  # its derivative is the user's, or else its linearity cannot be seen
    is_alias: ClassVar[bool] = False  # its result is its first input, with the elements in the same order
    reads_part: ClassVar[bool] = False  # its result is some elements of its first input; see `add_cotangent`

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Apply an op that has one result."""
        return apply(self, inputs)[0]

    @property
    def masks(self) -> bool:
        """Does it drop elements, as `where` and a slice do? Their cotangent is 0, though their slope may be NaN."""
        return False

    @property
    def looks_ahead(self) -> bool:
        """Does its `vjp` ask how its results are used?"""
        return False

    @property
    def fills(self) -> bool:
        """May it put constants among its elements, as padding does? Their tangent is 0, whatever slope it meets."""
        return False

    @property
    def in_place(self) -> Mapping[int, int]:
        """For each result that is an input with some elements changed, the position of that input."""
        return {0: 0} if self.is_alias else {}

    @property
    def accumulates(self) -> Collection[int]:
        """The inputs whose cotangents `vjp` can add, in place, to the `totals` of a `Site`."""
        return ()

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        """Which inputs, and whether the results, the derivative in the `followed` inputs reads."""
        return [True] * len(followed), True

    def active_results(self, varied: Sequence[bool]) -> Iterable[bool]:
        """The results that may have a derivative in the `varied` inputs."""
        return itertools.repeat(True)

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        """A tangent for each result."""
        raise UnsupportedError(f"{self.name} has no forward derivative", "wrap it in ct.custom_jvp", at.source)

    def vjp(self, at: Site, *cotangents: Any) -> Sequence[Maybe]:
        """A cotangent for each input; those not in `at.wanted` may be None."""
        raise UnsupportedError(f"{self.name} has no reverse derivative", "wrap it in ct.custom_vjp", at.source)

    def add_cotangent(self, at: Site, grad: Tensor, total: Tensor) -> Tensor:
        """For an op that `reads_part`: `total` plus what `vjp` gives, at the cost of the elements read."""
        raise NotImplementedError

    @property
    def is_addressed(self) -> bool:
        """Does it find its elements only when it runs? Then even a small tensor is best kept in memory."""
        return False

    def is_sparse(self, whole: TensorType) -> bool:
        """For an op that `reads_part`: may it read so little of `whole` that a pass over all of it would be a waste?"""
        return True

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor] | None:
        """The results for `size` lanes along axis 0, which the `batched` inputs have. None runs lane by lane."""
        return None

    def expand(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        """The results by simpler ops, for the compiler."""
        return None

    def expand_portable(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        """Like `expand`, for code that can call neither Python nor the CPU's routines: on a GPU, or in ONNX."""
        return self.expand(*inputs)

    def expand_standalone(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        """Like `expand`, for exported code, which has the routines but no Python."""
        return self.expand_portable(*inputs)

    def lower(self, outputs: Sequence[Buffer], *inputs: Buffer) -> Lowered | None:
        return None

    def runs_compiled(self, *arrays: np.ndarray) -> bool:
        """Is `reference` too slow for eager use on these arrays?"""
        return False


def primitive_of(node: Node) -> Primitive:
    """The IR knows only `Op`, but every op in a graph is a `Primitive`."""
    return cast(Primitive, node.op)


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
