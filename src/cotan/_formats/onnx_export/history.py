"""Which of cotan's ops gave each tensor, for matching patterns after those ops have become ONNX operators."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cotan._core.tensor import Tensor, shape_of
from cotan._ir.graph import Value
from cotan._ops.checks import Expect
from cotan._ops.creation import Constant, SizeValue
from cotan._ops.elementwise import Cast, Elementwise
from cotan._ops.movement import Broadcast, Reshape


class Producer(NamedTuple):
    """The op that gave a tensor. An input has none."""

    op: Any = None
    operands: Sequence[Tensor] = ()

    def operands_of(self, function: str) -> Sequence[Tensor]:
        """The operands if the op is this elementwise function, and otherwise none."""
        return self.operands if isinstance(self.op, Elementwise) and self.op.function == function else ()

    def either_order(self, function: str) -> Iterator[tuple[Tensor, Tensor]]:
        """As `operands_of`, for a commutative function: `(a, b)`, and then `(b, a)`."""
        if pair := self.operands_of(function):
            yield from ((pair[0], pair[1]), (pair[1], pair[0]))


class History:
    def __init__(self) -> None:
        self._producers: dict[Value, Producer] = {}

    def record(self, result: Tensor, producer: Producer) -> None:
        """A result that is an earlier tensor, as after a reshape and its undoing, keeps its own producer."""
        node, earlier = result._data.node, [x._data.node.serial for x in producer.operands if x._data.node]
        if node and node.serial > max(earlier, default=-1):
            self._producers[result._data] = producer

    def producer(self, x: Tensor) -> Producer:
        if x._data in self._producers:
            return self._producers[x._data]
        return Producer(node.op, [*map(Tensor, node.inputs)]) if (node := x._data.node) else Producer()

    def operands_of(self, x: Tensor, function: str) -> Sequence[Tensor]:
        return self.producer(x).operands_of(function)

    def before_reshapes(self, x: Tensor) -> Tensor:
        while isinstance((producer := self.producer(x)).op, Reshape):
            x = producer.operands[0]
        return x

    def number(self, x: Tensor) -> Any:
        """The one number or size that fills `x`, or None."""
        op, operands = self.producer(x)
        if isinstance(op, (Broadcast, Reshape, Expect)) or (type(op) is Cast and x.dtype.kind == "f"):
            return self.number(operands[0])
        if isinstance(op, Constant) and op.value.array.size == 1:
            return op.value.array.item()
        return op.size if isinstance(op, SizeValue) else None

    def is_scalar(self, x: Tensor, number: float) -> bool:
        found = self.number(x)
        return not shape_of(x) and isinstance(found, (int, float)) and (found == number or abs(found - number) < 1e-7)


def same(a: Tensor, b: Tensor) -> bool:
    return a._data is b._data
