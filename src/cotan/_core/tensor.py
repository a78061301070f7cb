"""`Tensor`: a NumPy array, or a value in a graph, that tapes can follow."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from cotan._core.dim import as_dim
from cotan._core.state import state
from cotan._ir import sizes
from cotan._ir.dtypes import DType
from cotan._ir.errors import ShapeError, TraceError
from cotan._ir.graph import TensorType, Value
from cotan._ir.sizes import Shape
from cotan._support.private_apis import frame_above

if TYPE_CHECKING:
    from cotan._core.members import Members

    class _Declared(Members["Tensor"]): ...
else:
    _Declared = object

# What would share a tensor's memory in NumPy. It is a plain tuple, as one is made for each view, and holds:
#   the tensor that it may not be assigned into while that lives, or None;
#   all the tensors that share the memory;
#   the type of the tensor that owns the memory;
#   the steps that lead from that tensor to this one.
Sharing = tuple["weakref.ref[Tensor] | None", list["weakref.ref[Tensor]"], TensorType, tuple[Any, ...]]


class OnDevice(Value):
    """The data of a tensor in a GPU's memory. To traces it is a value from outside; its back end does the rest."""

    device: ClassVar[str]

    def to_host(self) -> np.ndarray:
        raise NotImplementedError

    def copy(self) -> OnDevice:
        raise NotImplementedError

    def to_dlpack(self, max_version: tuple[int, int] | None) -> object:
        raise NotImplementedError


class Tensor(_Declared):
    """An array of numbers that cotan can trace and differentiate. Make one with `asarray`, `zeros` and their kin.

    It has NumPy's operators, indexing, dtypes and usual methods, and NumPy's functions accept it. `np.asarray(x)` gives
    a read-only view of its elements.

    A tensor is a value, never a view. `x[i] = v` points that one object at new elements, and `x += v` is `x = x + v`,
    keeping the shape and dtype. `x.at[i].set(v)` gives a new tensor. All three differentiate.

    Raises:
        TraceError: If one that is traced or differentiated is turned into a float or an ndarray, or a traced one
            into an int or a bool.
        IndexError: For an index out of range, compiled or not.

    Example:
        >>> x = ct.zeros(3)
        >>> x[0] = 1.0
        >>> x.at[2].add(5.0)
        Tensor([1., 0., 5.], dtype=float64)
        >>> np.cumsum(x)
        Tensor([1., 1., 1.], dtype=float64)
    """

    __slots__ = ("_data", "_key", "_sharing", "_missed", "__weakref__")
    _data: Any  # an ndarray that nothing writes to, or a Value
    _key: object | None  # its identity on tapes, once one follows it
    _sharing: Sharing | None
    _missed: list[Any]  # the writes to that memory which it does not show; `_array/views.py` keeps both

    def __init__(self, data: np.ndarray | Value, key: object | None = None) -> None:
        self._data, self._key, self._sharing = data, key, None

    def _as_operand(self) -> Tensor:
        """Called where a user's tensor is taken in to be read, unless its type is `Tensor` itself."""
        return self

    @property
    def shape(self) -> tuple[Any, ...]:
        """The length of each axis, as an int, or a `Dim` where it is symbolic."""
        data = self._data
        return data.shape if type(data) is np.ndarray else tuple(map(as_dim, data.shape))

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self._data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._data.shape)

    @property
    def size(self) -> Any:
        """The number of elements, as an int or a `Dim`."""
        return as_dim(sizes.product(self._data.shape))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a tensor with no axes")
        return int(self.shape[0])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is None and (callers := list(scipy_frames())):
            if not is_plain_data(self) and any(map(_is_sparse_operator, callers)):
                return np.empty((), object)  # SciPy takes this to mean that the operator is the tensor's to apply
            # SciPy's solvers update in place what a user's function returns, so they get a copy, not a read-only view.
            return np.array(read(self, "an array"), dtype)
        view = read(self, "an array").view()
        view.flags.writeable = False
        return np.array(view, dtype=dtype, copy=copy)

    def __float__(self) -> float:
        return float(_only_element(read(self, "a float")))

    def __complex__(self) -> complex:
        return complex(_only_element(read(self, "a complex number")))

    def __int__(self) -> int:
        return int(_only_element(peek(self, "an int")))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise TypeError(f"only an integer scalar can be an index or a size, not {type_of(self)}")
        return int(self)

    def __bool__(self) -> bool:
        return bool(_only_element(peek(self, "a bool")))

    def __repr__(self) -> str:
        if isinstance(self._data, OnDevice):
            return f"{Tensor(self._data.to_host())!r}"[:-1] + f", device={self._data.device!r})"
        if not is_concrete(self):
            return f"Tensor(traced {type_of(self)})"
        return f"Tensor({np.array2string(self._data, separator=', ', prefix='Tensor(')}, dtype={self.dtype})"

    def __str__(self) -> str:
        return str(peek(self, "text")) if has_data(self) else repr(self)

    def __format__(self, spec: str) -> str:
        return format(peek(self, "text"), spec) if has_data(self) else repr(self)


class WeakTensor(Tensor):
    """A traced Python scalar: it promotes as one, taking the dtype of the tensors that it meets."""

    __slots__ = ()


def type_of(x: Tensor) -> TensorType:
    data = x._data
    return TensorType(data.shape, data.dtype) if type(data) is np.ndarray else data.type


def shape_of(x: Tensor) -> Shape:
    """The shape with sizes that compare structurally, where `x.shape` has `Dim`s."""
    return x._data.shape


def is_concrete(x: Tensor) -> bool:
    return type(x._data) is np.ndarray


def has_data(x: Tensor) -> bool:
    """Is it real, here or on a GPU?"""
    return is_concrete(x) or isinstance(x._data, OnDevice)


def snapshot(x: Tensor) -> Tensor:
    """The same value in a new object, which an item assignment to `x` does not change."""
    return Tensor(x._data, x._key)


def is_differentiated(x: Tensor) -> bool:
    """Does an open tape follow `x`, inside or outside the traces now running?"""
    if x._key is None:
        return False
    tapes, trace = list(state.tapes), state.trace
    while trace is not None:
        tapes += trace.outer_tapes
        trace = trace.parent
    return any(x._key in tape.followed for tape in tapes)


def is_plain_data(x: Tensor) -> bool:
    """Could it become an array, with no gradient lost?"""
    return has_data(x) and not is_differentiated(x)


def peek(x: Tensor, wanted: str) -> np.ndarray:
    """The array in `x`, for a use that carries no gradient."""
    x._as_operand()
    if is_concrete(x):
        if state.detecting_nan and wanted != "text":
            state.nan_tracker.converted(x._data)
        return x._data
    if isinstance(x._data, OnDevice):
        return x._data.to_host()
    hints = {
        "a bool": "compile the function with ct.njit, which takes any `if` and `while`; "
        "or branch with ct.cond or ct.where, and loop with ct.while_loop",
        "an int": "index with the tensor itself, loop with ct.fori_loop, or make the argument static",
    }
    raise TraceError(
        f"a traced {type_of(x)} has no value yet, so it cannot become {wanted}",
        hint=hints.get(wanted, "compute with cotan's functions, and build arrays with ct.zeros or ct.stack"),
    )


def read(x: Tensor, wanted: str) -> np.ndarray:
    """The array in `x`, unless taking it out would drop a gradient."""
    if is_differentiated(x) and has_data(x):
        raise TraceError(
            f"turning this {type_of(x)} into {wanted} would drop its gradient",
            hint="compute with cotan's functions and build arrays with ct.zeros or ct.stack, "
            "or pass it through ct.stop_gradient",
        )
    return peek(x, wanted)


def scipy_frames() -> Iterator[FrameType]:
    """If SciPy called the method that asks: its frames, from the innermost to the one that its own caller called."""
    frame: FrameType | None = frame_above(2)
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("numpy.", "scipy.", "abc")):
        if frame.f_globals["__name__"].startswith("scipy."):
            yield frame
        frame = frame.f_back


def _is_sparse_operator(frame: FrameType) -> bool:
    is_operator = frame.f_code.co_name in ("__matmul__", "__mul__", "__truediv__")
    return is_operator and frame.f_globals["__name__"].startswith("scipy.sparse._")


def _only_element(array: np.ndarray) -> Any:
    if array.size != 1:
        raise ShapeError(f"a tensor of shape {list(array.shape)} is not one number", hint="reduce it or index it")
    return array.reshape(())[()]
