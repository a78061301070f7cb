"""What a variable of PyTensor's holds while its graph is traced.

A value is known, and then it is what PyTensor's Python code would hold, such as an array. Or it is traced: a tensor,
a `Compressed` matrix, or in the place of a generator a key. Shapes are known wherever they do not depend on data.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from pytensor.scalar.basic import ScalarType
from pytensor.sparse.type import SparseTensorType
from pytensor.tensor.random.type import RandomType

from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64, DType
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import measure
from cotan._ops.creation import LITERAL_LIMIT, Literal, constant, size_value
from cotan._ops.elementwise import cast
from cotan._ops.index_arithmetic import known_size
from cotan._ops.movement import broadcast_to, stack, zeros

KEY = TensorType((2,), np.dtype("uint32"))


class Compressed(NamedTuple):
    """A sparse matrix in the format that its variable has, with its entries in PyTensor's order."""

    data: Any
    indices: Any
    indptr: Any
    shape: Shape


class WithRows(Tensor):
    """A tensor that knows some of its rows as values of their own. If only those are read, it is never made."""

    __slots__ = ("rows",)

    def __init__(self, x: Tensor, rows: dict[Size, Any]) -> None:
        super().__init__(x._data, x._key)
        self.rows = rows


def is_known(value: Any) -> bool:
    if isinstance(value, slice):
        return all(map(is_known, (value.start, value.stop, value.step)))
    return not isinstance(value, (Tensor, Compressed))


def shape(value: Any) -> Shape:
    return shape_of(value) if isinstance(value, Tensor) else tuple(value.shape)


_large_constants: ContextVar[dict[Literal, Tensor]] = ContextVar("large_constants")


@contextmanager
def sharing_constants() -> Iterator[None]:
    """Inside, equal arrays become one tensor, which compiled code holds once."""
    token = _large_constants.set({})
    try:
        yield
    finally:
        _large_constants.reset(token)


def _repeats(array: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
    """The first two slices settle it for most arrays."""
    return first.tobytes() == second.tobytes() and np.broadcast_to(first, array.shape).tobytes() == array.tobytes()


def without_repeats(array: np.ndarray) -> np.ndarray:
    """The least array that broadcasts to this one, bit for bit."""
    for axis, length in enumerate(array.shape):
        first, second = (array[(slice(None),) * axis + (slice(at, at + 1),)] for at in (0, 1))
        if length > 1 and (not array.strides[axis] or _repeats(array, first, second)):
            array = first
    return array


def tensor(value: Any, dtype: DType | str | None = None) -> Tensor:
    if isinstance(value, Tensor):
        x = Tensor(value._data, value._key)
        return x if dtype is None else cast(x, np.dtype(dtype))
    if isinstance(value, np.random.Generator):
        return constant(key_of(value))
    array = np.asarray(value)
    with np.errstate(all="ignore"):
        least = without_repeats(array).astype(dtype or array.dtype, order="C")
    if least.size <= LITERAL_LIMIT:
        return broadcast_to(constant(least.reshape(()) if least.size == 1 else least), array.shape)
    return broadcast_to(_large_constants.get().setdefault(Literal(least), Tensor(least)), array.shape)


def number(value: Any) -> Any:
    """An integer scalar as an int, else as a formula in sizes, else as an int64 tensor."""
    if is_known(value):
        return int(value)
    formula = known_size(x := tensor(value, INT64))
    return x if formula is None else as_dim(formula)


def size(value: Any) -> Size:
    """An integer scalar as a length, which may then depend on data. A negative one raises."""
    formula = int(value) if is_known(value) else known_size(tensor(value, INT64))
    if formula is not None and sizes.nonnegative(formula):
        return formula
    return measure(tensor(value, INT64))


def from_size(length: Size) -> Any:
    return np.array(length, INT64) if isinstance(length, int) else size_value(length)


def row(value: Any, at: Size) -> Any:
    if isinstance(value, WithRows) and at in value.rows:
        return value.rows[at]
    return np.asarray(value[at]) if is_known(value) and isinstance(at, int) else tensor(value)[as_dim(at)]


def elements(vector: Any) -> list[Any]:
    return [row(vector, at) for at in range(int(as_dim(shape(vector)[0])))]


def dims(vector: Any) -> list[Any]:
    """A vector of integers as the lengths of axes."""
    return [as_dim(size(n)) for n in elements(vector)]


def vector(items: Sequence[Any], dtype: DType | str) -> Any:
    if all(map(is_known, items)):
        return np.array(items, dtype)
    items = [x.astype(dtype) if is_known(x) else tensor(x, dtype) for x in items]
    return WithRows(stack(list(map(tensor, items))), dict(enumerate(items)))


def compressed(value: Any) -> Compressed:
    return Compressed(value.data, value.indices, value.indptr, value.shape)


def key_of(generator: np.random.Generator, advance: bool = False) -> np.ndarray:
    """The generator's next 64 bits."""
    bits = generator.bit_generator
    state = None if advance else bits.state
    if type(bits) is np.random.MT19937:  # its raw draws have 32 bits
        key = bits.random_raw(2).astype(KEY.dtype)
    else:
        key = bits.random_raw(1).view(KEY.dtype)
    if state is not None:
        bits.state = state
    return key


# A value crosses into or out of compiled code as a few arrays, its parts. A dense tensor is one, and a generator
# is its key. A sparse matrix is its three arrays, and an empty one whose shape is `[rows, columns, 0]`.


def parts(value: Any, type: Any) -> list[Tensor]:
    if not isinstance(type, SparseTensorType):
        return [tensor(value, getattr(type, "dtype", None))]
    data, indices, indptr, matrix_shape = compressed(value)
    shape_holder = zeros(TensorType((*matrix_shape, 0), BOOL))
    return [tensor(data, type.dtype), tensor(indices, "int32"), tensor(indptr, "int32"), shape_holder]


def from_parts(tensors: Iterator[Tensor], type: Any) -> Any:
    if not isinstance(type, SparseTensorType):
        return next(tensors)
    return Compressed(next(tensors), next(tensors), next(tensors), shape_of(next(tensors))[:2])


def arrays(data: Any, type: Any) -> list[np.ndarray]:
    """`parts`, for what PyTensor holds."""
    if isinstance(type, RandomType):
        return [key_of(data)]
    if not isinstance(type, SparseTensorType):
        return [np.asarray(data, type.dtype)]
    data = data.asformat(type.format)
    indices, indptr = (np.asarray(x, np.int32) for x in (data.indices, data.indptr))
    return [np.asarray(data.data, type.dtype), indices, indptr, np.empty((*data.shape, 0), BOOL)]


def from_arrays(found: Iterator[np.ndarray], type: Any) -> Any:
    if isinstance(type, RandomType):
        return np.random.default_rng(next(found))
    if not isinstance(type, SparseTensorType):
        return as_data(next(found), type)
    data, indices, indptr, shape_holder = (next(found) for _ in range(4))
    return getattr(scipy.sparse, f"{type.format}_matrix")((data, indices, indptr), shape_holder.shape[:2])


def as_data(known: Any, type: Any) -> Any:
    """A known value as PyTensor's Python code takes it."""
    return known[()] if isinstance(type, ScalarType) else known


def from_data(data: Any, type: Any) -> Any:
    is_array = hasattr(type, "dtype") and not isinstance(type, SparseTensorType) and not isinstance(type, RandomType)
    return np.asarray(data, type.dtype) if is_array else data


def all_parts(values: Iterable[Any], variables: Iterable[Any]) -> list[Tensor]:
    return [x for value, variable in zip(values, variables, strict=True) for x in parts(value, variable.type)]


def from_all_parts(tensors: Iterable[Tensor], variables: Iterable[Any]) -> list[Any]:
    remaining = iter(tensors)
    return [from_parts(remaining, variable.type) for variable in variables]
