"""Sequences and optionals.

A sequence whose length is known while tracing is just its tensors, of any shapes. One that enters a loop or leaves a
branch becomes a dense `TensorList`. An optional is its value, or None.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from cotan._array import namespace as xp
from cotan._core.dim import as_dim, decide_equal
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.importing.arithmetic import cast
from cotan._formats.importing.control import branch, loop
from cotan._formats.importing.folded import constant_value, from_elements, lift
from cotan._formats.importing.lists import TensorList
from cotan._formats.importing.shapes import axis_of, pieces
from cotan._formats.importing.specialising import known, maybe_known, shape_in
from cotan._formats.onnx_import.nodes import OPS, Node
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT32, INT64, DType
from cotan._ir.errors import OutOfRangeError, UnsupportedError
from cotan._ir.graph import show_shape
from cotan._ir.sizes import Shape
from cotan._ops.creation import constant, iota, size_value
from cotan._ops.indexing import Gather, checked_index
from cotan._ops.movement import concat, insert_axes, move_axis, replaced, reshape, stack


@dataclass(frozen=True, eq=False)
class StaticSequence:
    tensors: list[Tensor]
    dtype: DType


AnySequence = StaticSequence | TensorList


def _differ(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or any(decide_equal(*pair) is False for pair in zip(a, b))


def _require_alike(a: Shape, b: Shape) -> None:
    if _differ(a, b):
        raise UnsupportedError(
            f"a sequence in a loop or a branch needs elements of one shape, not {show_shape(a)} and {show_shape(b)}"
        )


def dense(value: Any) -> Any:
    """A value as loops and branches can pass it."""
    if value is None:
        raise UnsupportedError("an empty optional cannot pass through a loop or a branch that depends on data")
    if not isinstance(value, StaticSequence):
        return value
    for x in value.tensors:
        _require_alike(shape_of(value.tensors[0]), shape_of(x))
    return TensorList(stack([lift(x) for x in value.tensors])) if value.tensors else TensorList.reserve(0, value.dtype)


def _position(position: int, length: int, beyond: int = 0) -> int:
    if not -length <= position < length + beyond:
        raise OutOfRangeError(f"the position {position} is out of range for a sequence of {length}")
    return position + length if position < 0 else position


@OPS.op("SequenceEmpty", "SequenceConstruct", folds=False)
def construct(node: Node, *tensors: Tensor) -> StaticSequence:
    return StaticSequence(list(tensors), tensors[0].dtype if tensors else node.get("dtype") or FLOAT32)


@OPS.op("SequenceLength")
def length(node: Node, sequence: AnySequence) -> Tensor:
    return from_elements(len(sequence.tensors) if isinstance(sequence, StaticSequence) else sequence.length)


@OPS.op("SequenceAt")
def element(node: Node, sequence: AnySequence, position: Tensor) -> Tensor:
    if isinstance(sequence, StaticSequence):
        tensors = sequence.tensors
        if (fixed := constant_value(position)) is not None or not tensors:
            return tensors[_position(0 if fixed is None else fixed.item(), len(tensors))]
        if len({type_of(x) for x in tensors}) > 1:
            index = checked_index(reshape(position, ()), len(tensors), 0)
            return branch(index, [partial(list, [x]) for x in tensors])[0]
    return dense(sequence).read(reshape(position, ()))


@OPS.op("SequenceInsert")
def insert(node: Node, sequence: AnySequence, x: Tensor, position: Tensor | None = None) -> AnySequence:
    if isinstance(sequence, StaticSequence) and (position is None or maybe_known(position) is not None):
        count = len(sequence.tensors)
        at = count if position is None else _position(known(position, "the position").item(), count, 1)
        return StaticSequence([*sequence.tensors[:at], x, *sequence.tensors[at:]], x.dtype)
    before = dense(sequence).with_element(shape_of(x))
    _require_alike(before.element, shape_of(x))
    longer = before.append(x)
    if position is None:
        return longer
    position = cast(reshape(position, ()), INT64)
    index, slots = checked_index(xp.where(position < 0, position - 1, position), longer.length, 0), iota(longer.length)
    return TensorList(
        Gather(0)(longer.buffer, xp.where(slots == index, size_value(before.length), slots - (slots > index)))
    )


@OPS.op("SequenceErase")
def erase(node: Node, sequence: AnySequence, position: Tensor | None = None) -> AnySequence:
    if isinstance(sequence, StaticSequence) and (position is None or maybe_known(position) is not None):
        at = _position(-1 if position is None else known(position, "the position").item(), len(sequence.tensors))
        return StaticSequence([*sequence.tensors[:at], *sequence.tensors[at + 1 :]], sequence.dtype)
    before = dense(sequence)
    index = checked_index(constant(-1) if position is None else reshape(position, ()), before.length, 0)
    slots = iota(sizes.maximum(before.length - 1, 0))
    return TensorList(Gather(0)(before.stacked(), slots + (slots >= index)))


@OPS.op("ConcatFromSequence")
def join(node: Node, sequence: AnySequence) -> Tensor:
    if isinstance(sequence, StaticSequence):
        tensors = [lift(x) for x in sequence.tensors]
        axis = axis_of(node["axis"], tensors[0].ndim + node["new_axis"])
        return (stack if node["new_axis"] else concat)(tensors, axis)
    axis = axis_of(node["axis"], len(sequence.element) + node["new_axis"])
    joined = move_axis(sequence.stacked(), 0, axis)
    if node["new_axis"]:
        return joined
    return reshape(joined, replaced(sequence.element, axis, sequence.length * sequence.element[axis]))


@OPS.op("SplitToSequence", folds=False)
def split(node: Node, x: Tensor, given: Tensor | None = None) -> AnySequence:
    axis = axis_of(node["axis"], x.ndim)
    if given is None:
        rows = move_axis(x, axis, 0)
        return TensorList(insert_axes(rows, [axis + 1]) if node["keepdims"] else rows)
    if given.ndim:
        return StaticSequence(pieces(x, axis, shape_in(given)), x.dtype)
    each, total = known(given, "the length of a piece").item(), shape_of(x)[axis]
    count = int(as_dim(sizes.ceildiv(total, each)))
    lengths = [*[each] * (count - 1), total - each * (count - 1)] if count else []
    return StaticSequence(pieces(x, axis, lengths), x.dtype)


@OPS.op("SequenceMap", folds=False)
def mapped(node: Node, first: AnySequence, *others: Any) -> list[AnySequence]:
    operands = first, *others
    if isinstance(first, StaticSequence) and first.tensors:
        results = [
            node["body"](*(x if isinstance(x, Tensor) else element(node, x, from_elements(at)) for x in operands))
            for at in range(len(first.tensors))
        ]
        return [StaticSequence(list(tensors), tensors[0].dtype) for tensors in zip(*results)]

    def step(_: list[Any], rows: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
        return [], node["body"](*(x if isinstance(x, Tensor) else element(node, x, rows[0]) for x in operands))

    count = dense(first).length
    return [TensorList(rows) for rows in loop(step, [], [iota(count)], count)[1]]


@OPS.op("Optional", "OptionalGetElement", folds=False)
def optional(node: Node, value: Any = None) -> list[Any]:
    if value is None and node.op == "OptionalGetElement":
        raise OutOfRangeError("the optional is empty")
    return [value]


@OPS.op("OptionalHasElement", folds=False)
def has_element(node: Node, value: Any = None) -> Tensor:
    return from_elements(int(value is not None), BOOL)
