"""Small tensors whose elements are known while tracing, as numbers or as symbolic sizes.

Files compute shapes with ordinary ops. In `Reshape(x, Concat(Slice(Shape(x), 0, 2), [8, -1]))` each operand knows its
elements, `[batch, time]` and then `[batch, time, 8, -1]`, so the result's shape is a formula and not data.
"""

from collections.abc import Iterable
from typing import Any, TypeGuard

import numpy as np

from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import INT64, DType
from cotan._ir.sizes import Poly, Size
from cotan._ops.creation import LITERAL_LIMIT, constant, size_value
from cotan._ops.elementwise import cast
from cotan._ops.movement import full, reshape, stack


class Folded(Tensor):
    """An ordinary traced tensor that also knows its elements. If only those are used, its nodes are pruned."""

    __slots__ = ("elements",)

    def __init__(self, x: Tensor, elements: np.ndarray) -> None:
        super().__init__(x._data, x._key)
        self.elements = elements  # of the tensor's dtype, or objects: ints and at least one `Poly`


def elements(x: Tensor) -> np.ndarray | None:
    """The numbers and sizes in `x`, if they are known."""
    return x.elements if isinstance(x, Folded) else x._data if is_concrete(x) else None


def constant_value(x: Tensor) -> np.ndarray | None:
    """The numbers in `x`, if it is a constant."""
    array = elements(x)
    return None if array is None or array.dtype == object else array


def from_elements(items: Any, dtype: DType = INT64) -> Tensor:
    """A size, or a list or an array of sizes, as a tensor."""
    array = np.array(items, object)
    if sizes.is_static(array.flat):
        return Tensor(array.astype(INT64).astype(dtype))
    traced = size_value(array.item()) if array.size == 1 else stack([size_value(size) for size in array.flat])
    return Folded(cast(reshape(traced, array.shape), dtype), array)


def whole_elements(xs: Iterable[Tensor]) -> list[np.ndarray] | None:
    """Each of `xs` as an array of `int | Poly`, if all are small, known and whole."""
    arrays = []
    for x in xs:
        array = elements(x)
        if array is None or array.size > LITERAL_LIMIT or array.dtype.kind == "c":
            return None
        if array.dtype.kind not in "Oiu":
            if not np.all((np.abs(array.astype(float)) <= 2**24) & (array == np.floor(array))):
                return None
            array = array.astype(INT64)
        arrays.append(array.astype(object))
    return arrays


def is_symbolic(x: Any) -> TypeGuard[Folded]:
    return isinstance(x, Folded) and x.elements.dtype == object


def lift(x: Any) -> Any:
    """A constant as part of the graph being traced where that is cheap, rather than as an argument to it."""
    if not isinstance(x, Tensor) or state.trace is None:
        return x
    array = constant_value(x)
    if array is None or (not is_concrete(x) and x._data.scope is state.trace):
        return x
    if array.size <= LITERAL_LIMIT:
        return Folded(constant(array), array)
    return x if any(array.strides) else full(array.shape, array.flat[0], array.dtype)


def as_concrete(x: Any) -> Any:
    """A lifted constant as a real tensor again."""
    return Tensor(x.elements) if isinstance(x, Folded) and not is_symbolic(x) else x


def shape_tensor(x: Tensor, dtype: DType = INT64) -> Tensor:
    return from_elements(list(shape_of(x)), dtype)


def as_size(size: Any) -> Size:
    return size if isinstance(size, Poly) else int(size)
