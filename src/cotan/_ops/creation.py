"""Ops with no inputs, and making tensors of what users pass."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from cotan._core.dim import Dim
from cotan._core.primitive import Lowered, Primitive
from cotan._core.state import state
from cotan._core.tensor import Tensor, WeakTensor
from cotan._ir import sizes
from cotan._ir.dtypes import INT64, DType, as_dtype
from cotan._ir.errors import DTypeError, NestingError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Poly, Size, as_ints
from cotan._statements.tree import Buffer, Const, IndexValue, define
from cotan._support.locks import cached_property

PYTHON_SCALARS = (bool, int, float, complex)
MOST_AXES = 64  # NumPy's limit
LITERAL_LIMIT = 64  # elements; larger arrays reach compiled code as arguments


class Literal:
    """An array as an attribute: compared by its bits, so that -0.0 is not 0.0 and a NaN equals itself."""

    __slots__ = ("array", "_identity")

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._identity = array.dtype, array.shape, array.tobytes()

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._identity == other._identity

    def __repr__(self) -> str:
        return repr(self.array.tolist())


@define_op
class Constant(Primitive):
    value: Literal

    @cached_property
    def type(self) -> TensorType:
        return TensorType(self.value.array.shape, self.value.array.dtype)

    def infer(self) -> TensorType:
        return self.type

    def reference(self) -> np.ndarray:
        return self.value.array

    def lower(self, outputs: Sequence[Buffer]) -> Lowered | None:
        array = self.value.array
        return [define(outputs[0], lambda _: Const(array.item(), array.dtype))] if array.size == 1 else None


@define_op
class SizeValue(Primitive):
    size: Size

    def infer(self) -> TensorType:
        return TensorType((), INT64)

    def reference(self) -> np.ndarray:
        return np.array(self.size, INT64)

    def lower(self, outputs: Sequence[Buffer]) -> Lowered:
        return [define(outputs[0], lambda _: IndexValue(self.size))]


@define_op
class Iota(Primitive):
    size: Size

    def infer(self) -> TensorType:
        return TensorType((self.size,), INT64)

    def reference(self) -> np.ndarray:
        return np.arange(sizes.as_int(self.size), dtype=INT64)

    def lower(self, outputs: Sequence[Buffer]) -> Lowered:
        return [define(outputs[0], lambda index: IndexValue(index[0]))]


@define_op
class Empty(Primitive):
    """Room for elements that are each written before they are read. Compiled code does not clear it."""

    type: TensorType

    def infer(self) -> TensorType:
        return self.type

    def reference(self) -> np.ndarray:
        return np.zeros(as_ints(self.type.shape), self.type.dtype)

    def lower(self, outputs: Sequence[Buffer]) -> Lowered:
        return [define(outputs[0], lambda _: Const(0, self.type.dtype))] if self.type.is_small else []


def constant(value: Any, dtype: DType | None = None) -> Tensor:
    """A tensor that is part of the program, and so of the graph being traced, not an argument to it."""
    array = np.array(value, dtype)
    return Tensor(array) if state.trace is None else Constant(Literal(array))()


def scalar(number: float, dtype: DType) -> Tensor:
    """`constant`, for the Python numbers that a program uses again and again."""
    op = _scalar_op(number, dtype) if number else _scalar_op.__wrapped__(number, dtype)  # a cache takes -0.0 for 0.0
    return Tensor(op.value.array) if state.trace is None else op()


@lru_cache(maxsize=1024)
def _scalar_op(number: float, dtype: DType) -> Constant:
    return Constant(Literal(np.array(number, dtype)))


def size_value(size: Size) -> Tensor:
    return SizeValue(size)() if isinstance(size, Poly) else constant(size, INT64)


def iota(size: Size) -> Tensor:
    return Iota(size)()


def weak(x: Tensor) -> WeakTensor:
    return WeakTensor(x._data, x._key)


class FromNumpy:
    """The key of a tensor that a traced function made of an array. No tape outside the trace can watch it."""


def as_tensor(x: Any) -> Tensor:
    """`x` as a tensor that no later write to a caller's array can change. Scalars and sizes become weak."""
    if type(x) is Tensor:
        return x
    if isinstance(x, Tensor):
        return x._as_operand()
    if type(x) in PYTHON_SCALARS:
        return weak(constant(x, as_dtype(np.asarray(x).dtype)))
    if isinstance(x, Dim):
        return weak(size_value(x._size))
    if isinstance(x, np.ndarray):
        array = np.array(unmasked(x), as_dtype(x.dtype), copy=None if _is_frozen(x) else True)
        return Tensor(array, None if state.trace is None else FromNumpy())
    if isinstance(x, (list, tuple)) and _holds_tensors(x):
        return NestedTensors(x).stacked()
    if x is None or isinstance(x, (str, bytes, dict)):
        raise DTypeError(f"expected a tensor, an array or a number, not {type(x).__name__}")
    array = np.array(x)
    array = array.astype(as_dtype(array.dtype), copy=False)
    return constant(array) if array.size <= LITERAL_LIMIT else Tensor(array)


def unmasked(x: Any) -> Any:
    """`x`, unless converting it would bring the values behind a mask to light."""
    if type(x) is not np.ndarray and isinstance(x, np.ndarray) and np.ma.is_masked(x):
        raise DTypeError(
            "a masked array has hidden elements, and tensors have no mask",
            hint="pass x.filled(value) or x.compressed(), or apply np.ma.getmaskarray(x) with ct.where",
        )
    return x


def _is_frozen(array: Any) -> bool:
    """A read-only view of a writable array can still change."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return array is None or isinstance(array, bytes)


def _holds_tensors(items: Any, depth: int = 0) -> bool:
    if depth > MOST_AXES:
        raise NestingError(f"a list is nested too deeply for a tensor, which has at most {MOST_AXES} axes")
    return any(
        isinstance(x, (Tensor, Dim)) or (isinstance(x, (list, tuple)) and _holds_tensors(x, depth + 1)) for x in items
    )


class NestedTensors:
    """Lists or tuples that hold tensors."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items

    def stacked(self) -> Tensor:
        raise NotImplementedError  # it is in `mutual_rules`


Dim._as_tensor = as_tensor
