"""The functions that change their first argument. As `x[i] = v` does, they update that one tensor."""

from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import checked, flattened, integers, one_axis, tensor
from cotan._array.gathering import indices_along, wrapped_or_clipped
from cotan._array.views import unread
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, WeakTensor, read, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL
from cotan._ir.errors import DTypeError, ShapeError
from cotan._numpy.grids import diag_indices_from
from cotan._numpy.support import cycled
from cotan._ops.creation import PYTHON_SCALARS, as_tensor, iota
from cotan._ops.elementwise import convert, result_dtype, where
from cotan._ops.indexing import Gather, checked_index
from cotan._ops.movement import slice_axis


def target_of(x: Any, context: str) -> Tensor:
    """The values of what is to be changed."""
    if not isinstance(x, Tensor | np.ndarray):
        raise DTypeError(f"{context}: changes a tensor or an array, not {type(x).__name__}")
    return tensor(unread(x))


def assign(x: Tensor | np.ndarray, key: Any, values: Any, context: str) -> None:
    """`x[key] = values`. An ndarray can take only what is neither traced nor differentiated."""
    if isinstance(x, Tensor):
        x[key] = values
    else:
        np.copyto(x, read(tensor(x).at[key].set(values), f"the array that {context} changes"))


def _values(values: Any, like: Tensor) -> Tensor:
    """A Python number is checked against the dtype. Anything else keeps its own, for the assignment to judge."""
    return flattened(convert(values, like.dtype) if type(values) in PYTHON_SCALARS else tensor(values))


def put(x: Any, /, ind: Any, v: Any, mode: str = "raise") -> None:
    """Store `v`, repeated as needed, at the positions `ind` of the flattened `x`."""
    old, places = target_of(x, "put"), flattened(integers(ind, "put"))
    size, values = type_of(old).size, _values(v, old)
    places = slice_axis(places, 0, 0, shape_of(places)[0] * sizes.minimum(shape_of(values)[0], 1))
    places = checked_index(wrapped_or_clipped(places, size, mode, "put"), size, 0)
    values = cycled(values, shape_of(places))
    if old.ndim:
        assign(x, xp.unravel_index(places, old.shape), values, "put")
    else:
        assign(x, ..., flattened(old).at[places].set(values)[0], "put")


def putmask(x: Any, /, mask: Any, values: Any) -> None:
    """Where `mask` holds, store what `values`, repeated to the shape of `x`, has at the same position."""
    old = target_of(x, "putmask")
    new = _values(values, old)
    chosen = xp.reshape(convert(mask, BOOL), old.shape) & xp.greater(new.size, 0)
    assign(x, ..., where(chosen, old.at[...].set(cycled(new, shape_of(old))), old), "putmask")


def place(x: Any, /, mask: Any, vals: Any) -> None:
    """Where `mask` holds, store `vals` in their order, repeated as needed."""
    old = target_of(x, "place")
    new, chosen = _values(vals, old), xp.reshape(convert(mask, BOOL), old.shape)
    new = checked(new, xp.greater(new.size, 0) | ~xp.any(chosen), "place: there are no values to store")
    turns = (xp.cumsum(chosen) - 1) % as_dim(sizes.maximum(shape_of(new)[0], 1))
    assign(x, ..., where(chosen, old.at[...].set(Gather(0)(new, turns).reshape(old.shape)), old), "place")


def put_along_axis(x: Any, /, indices: Any, values: Any, axis: int | None) -> None:
    """Store `values` at the elements that `take_along_axis` would read."""
    context = "put_along_axis"
    old, places = target_of(x, context), integers(indices, context)
    if places.ndim != (1 if axis is None else old.ndim):
        raise ShapeError(f"{context}: the indices {type_of(places)} do not have the axes of {type_of(old)}")
    if axis is None:
        put(x, places, xp.broadcast_to(values, places.shape))
    else:
        assign(x, tuple(indices_along(shape_of(old), places, one_axis(axis, old, context))), values, context)


def fill_diagonal(x: Any, /, val: Any, wrap: bool = False) -> None:
    """Store `val`, repeated as needed, on the diagonal. With `wrap`, that of a tall matrix starts again after a gap."""
    old = target_of(x, "fill_diagonal")
    if old.ndim == 2 and wrap:
        step = shape_of(old)[1] + 1
        put(x, iota(sizes.ceildiv(type_of(old).size, step)) * as_dim(step), val)
        return
    key = (iota(sizes.minimum(*shape_of(old))),) * 2 if old.ndim == 2 else diag_indices_from(old)
    values = _values(val, old)
    count = shape_of(key[0])[0] * sizes.minimum(shape_of(values)[0], 1)
    assign(x, tuple(slice_axis(index, 0, 0, count) for index in key), cycled(values, (count,)), "fill_diagonal")


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    """Store `src` in `dst`, at the elements for which `where` holds."""
    old = target_of(dst, "copyto")
    dtype = result_dtype(src, old) if type(as_tensor(src)) is WeakTensor else result_dtype(src)
    if not xp.can_cast(dtype, old.dtype, casting):
        raise DTypeError(f"copyto: casting={casting!r} does not let {dtype} become {old.dtype}", "convert with astype")
    assign(dst, ..., src if where is True else xp.where(where, old.at[...].set(src), old), "copyto")


class Flat:
    """`x.flat`: the elements of a tensor in a row, to read, to iterate over and to assign into."""

    def __init__(self, x: Tensor) -> None:
        self.base = x

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Any:
        return iter(self.copy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.copy().__array__(dtype, copy)

    def __getitem__(self, key: Any) -> Tensor:
        return tensor(self.copy()[key])

    def __setitem__(self, key: Any, values: Any) -> None:
        put(self.base, iota(type_of(self.base).size)[key], values)

    def copy(self) -> Tensor:
        return flattened(tensor(self.base))
