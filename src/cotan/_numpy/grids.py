"""Grids of indices and of points."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cotan._array import namespace as xp
from cotan._array.arguments import check_choice, checked, integers, new_shape, one_axis, several, tensor
from cotan._array.shapes import with_rank
from cotan._array.views import unread
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import BOOL, INT64, as_dtype
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._numpy.support import within
from cotan._ops.checks import conform
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast, convert, result_dtype, where
from cotan._ops.movement import full, move_axis, reshape


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    """Each element's index along each axis: stacked, or if `sparse` as a tuple of tensors that broadcast."""
    vectors = [cast(iota(size), as_dtype(dtype)) for size in new_shape(dimensions, "indices")]
    grids = xp.meshgrid(*vectors, indexing="ij", sparse=sparse)
    return tuple(grids) if sparse else xp.stack(grids) if grids else xp.zeros(0, dtype)


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    """`function` of the `indices` of `shape`, an argument for each axis."""
    return function(*map(xp.copy, indices(shape, dtype)), **kwargs)


def ix_(*vectors: Any) -> tuple[Tensor, ...]:
    """Indices or masks, each turned along an axis of its own, so that together they index a block."""
    parts = [tensor(x) for x in vectors]
    if any(x.ndim != 1 for x in parts):
        raise ShapeError(f"ix_: takes vectors, not {list(map(type_of, parts))}")
    parts = [xp.flatnonzero(x) if x.dtype == BOOL else cast(x, INT64) if shape_of(x) == (0,) else x for x in parts]
    return tuple(xp.meshgrid(*parts, indexing="ij", sparse=True))


def mask_indices(n: Any, mask_func: Callable[..., Any], k: Any = 0) -> tuple[Tensor, ...]:
    """The rows and columns of an `n` by `n` matrix that a function such as `triu` keeps."""
    return xp.nonzero(mask_func(xp.ones((n, n), INT64), k))


def _matrix_shape(x: Any, context: str) -> tuple[Any, ...]:
    x = tensor(unread(x))
    if x.ndim != 2:
        raise ShapeError(f"{context}: takes a matrix, not {type_of(x)}")
    return x.shape


def tril_indices_from(x: Any, /, k: Any = 0) -> tuple[Tensor, ...]:
    """`tril_indices` for the shape of `x`."""
    rows, columns = _matrix_shape(x, "tril_indices_from")
    return xp.tril_indices(rows, k, columns)


def triu_indices_from(x: Any, /, k: Any = 0) -> tuple[Tensor, ...]:
    """`triu_indices` for the shape of `x`."""
    rows, columns = _matrix_shape(x, "triu_indices_from")
    return xp.triu_indices(rows, k, columns)


def diag_indices_from(x: Any, /) -> tuple[Tensor, ...]:
    """`diag_indices` for the shape of `x`, whose axes are equally long."""
    x = tensor(unread(x))
    if x.ndim < 2:
        raise ShapeError(f"diag_indices_from: {type_of(x)} has no diagonal")
    return xp.diag_indices(conform(x, shape_of(x)[:1] * x.ndim, "diag_indices_from").shape[0], x.ndim)


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Tensor:
    """An index per axis of `dims` as positions in the flattened tensor. `mode` may be given for each axis."""
    context, parts = "ravel_multi_index", list(multi_index)
    shape = new_shape(dims, context)
    modes = [mode] * len(shape) if isinstance(mode, str) else several(mode)
    check_choice(order, ("C", "F"), f"{context}: order")
    if not len(parts) == len(modes) == len(shape):
        raise ShapeError(f"{context}: there are {len(parts)} indices and {len(modes)} modes for {len(shape)} axes")
    position = full((), 0, INT64)
    for part, size, own in list(zip(parts, shape, modes))[:: 1 if order == "C" else -1]:
        position = position * as_dim(size) + within(integers(part, context), size, own, context)
    return position


def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Tensor:
    """`num` values from `start` to `stop`, each the same multiple of the one before. The ends are exact."""
    working = xp.result_type(tensor(start), tensor(stop), 1.0, as_dtype(dtype))
    start, stop = xp.broadcast_arrays(convert(start, working), convert(stop, working))
    start = checked(start, (start != 0) & (stop != 0), "geomspace: an end is 0")
    direction = xp.sign(start)
    points = direction * 10 ** xp.linspace(xp.log10(abs(start)), xp.log10(stop / direction), num, endpoint)
    count = points.shape[0]
    positions = reshape(iota(shape_of(points)[0]), (shape_of(points)[0], *[1] * start.ndim))
    points = where(positions == 0, start, where((positions == count - 1) & bool(endpoint), stop, points))
    return xp.asarray(move_axis(points, 0, one_axis(axis, points, "geomspace")), dtype)


class Indexer:
    """A function that is called with brackets, so that slices can stand for ranges."""

    def __init__(self, function: Callable[[Any], Any], doc: str) -> None:
        self._function, self.__doc__ = function, doc

    def __getitem__(self, key: Any) -> Any:
        return self._function(key)


def _points(part: slice) -> Tensor:
    """An imaginary step is a number of points, which reach the end."""
    start = 0 if part.start is None else part.start
    if isinstance(part.step, complex):
        return xp.linspace(start, part.stop, int(abs(part.step)))
    return xp.arange(start, part.stop, 1 if part.step is None else part.step)


def _grid(is_dense: bool, key: Any) -> Any:
    if not isinstance(key, tuple):
        return _points(key)
    vectors = list(map(_points, key))
    grids = xp.meshgrid(*(cast(x, result_dtype(*vectors)) for x in vectors), indexing="ij", sparse=not is_dense)
    return xp.stack(grids) if is_dense else tuple(grids)


def _joined(as_columns: bool, key: Any) -> Tensor:
    items = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, str) for item in items):
        raise ArgumentError("r_ and c_ take no string directives", hint="use ct.concat, with axis=")
    parts = [_points(item) if isinstance(item, slice) else item for item in items]
    parts = [with_rank(convert(part, result_dtype(*parts)), 1) for part in parts]
    return xp.concat([x[:, None] if x.ndim == 1 else x for x in parts], -1) if as_columns else xp.concat(parts)


mgrid = Indexer(partial(_grid, True), "`mgrid[0:2, 0:1:5j]` stacks the coordinates of a grid.")
ogrid = Indexer(partial(_grid, False), "`ogrid[0:2, 0:1:5j]` gives the coordinates of a grid, which broadcast.")
r_ = Indexer(partial(_joined, False), "`r_[x, 0, 1:4]` joins tensors, numbers and ranges along the first axis.")
c_ = Indexer(partial(_joined, True), "`c_[x, y]` joins tensors along the last axis, vectors being columns.")
