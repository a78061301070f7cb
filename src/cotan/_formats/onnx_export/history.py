"""Which of cotan's ops gave each tensor, for matching patterns after those ops have become ONNX operators."""

from collections.abc import Iterator, Sequence
from typing import Any

from cotan._core.tensor import Tensor, shape_of
from cotan._ir.graph import Value
from cotan._ops.checks import Expect
from cotan._ops.creation import Constant, SizeValue
from cotan._ops.elementwise import Cast, Elementwise
from cotan._ops.movement import Broadcast, Reshape

Made = tuple[Any, Sequence[Tensor]]  # an op and its operands


class History:
    def __init__(self) -> None:
        self._made: dict[Value, Made] = {}

    def record(self, result: Tensor, op: Any, operands: Sequence[Tensor]) -> None:
        """A result that is an earlier tensor, as after a reshape and its undoing, keeps its own history."""
        node, earlier = result._data.node, [x._data.node.serial for x in operands if x._data.node]
        if node and node.serial > max(earlier, default=-1):
            self._made[result._data] = op, operands

    def made(self, x: Tensor) -> Made:
        if x._data in self._made:
            return self._made[x._data]
        return (node.op, [*map(Tensor, node.inputs)]) if (node := x._data.node) else (None, ())

    def operands(self, made: Made, function: str) -> Sequence[Tensor]:
        """Those of an elementwise op, if it is this function."""
        return made[1] if isinstance(made[0], Elementwise) and made[0].function == function else ()

    def of(self, x: Tensor, function: str) -> Sequence[Tensor]:
        return self.operands(self.made(x), function)

    def either_way(self, made: Made, function: str) -> Iterator[tuple[Tensor, Tensor]]:
        """The operands of a commutative function, in both orders."""
        if pair := self.operands(made, function):
            yield from ((pair[0], pair[1]), (pair[1], pair[0]))

    def unshaped(self, x: Tensor) -> Tensor:
        """`x` from before it was reshaped."""
        while isinstance((made := self.made(x))[0], Reshape):
            x = made[1][0]
        return x

    def number(self, x: Tensor) -> Any:
        """The one number or size that fills `x`, or None."""
        op, operands = self.made(x)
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
