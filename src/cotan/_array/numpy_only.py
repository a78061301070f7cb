"""NumPy functions that take tensors though cotan does not export them, or whose results differ in kind from cotan's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import along, inexact, is_plain, several, some_axes, tensor
from cotan._core.tensor import Tensor, is_concrete
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ops.elementwise import computes_in, convert
from cotan._ops.functions import adjoint


def _normaliser(name: str) -> Callable[..., Any]:
    """SciPy and matplotlib call the likes of `atleast_1d` on what users hand them, and expect ndarrays back."""

    def call(*arrays: Any) -> Any:
        if all(is_plain(x) for x in arrays if isinstance(x, Tensor)):
            return getattr(np, name)(*map(np.array, arrays))
        return getattr(xp, name)(*arrays)

    return call


def _verdict(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return bool(result) if is_concrete(result) else result

    return call


def _select(conditions: Any, choices: Any, /, default: Any = 0) -> Tensor:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = xp.where(condition, choice, default)
    return default


def _block(blocks: Any, /) -> Tensor:
    def join(item: Any, rank: int) -> tuple[Tensor, int]:
        if not isinstance(item, list):
            return xp.array(item, ndmin=rank), 0
        parts, depths = zip(*[join(part, rank + 1) for part in item])
        if len(set(depths)) > 1:
            raise ArgumentError("block: the lists are not all nested equally deep")
        rank = max(part.ndim for part in parts)
        return xp.concat([xp.array(part, ndmin=rank) for part in parts], -1 - depths[0]), depths[0] + 1

    return join(blocks, 0)[0]


def _dstack(arrays: Any, /) -> Tensor:
    return xp.concat([x if x.ndim > 2 else xp.atleast_2d(x)[..., None] for x in map(tensor, arrays)], 2)


def _delete(x: Any, positions: Any, /, axis: int | None = None) -> Tensor:
    x, axis = along(x, axis, "delete")
    return xp.take(x, np.delete(np.arange(int(x.shape[axis])), _plain(positions)), axis)


def _insert(x: Any, positions: Any, values: Any, /, axis: int | None = None) -> Tensor:
    x, axis = along(x, axis, "insert")
    values = xp.asarray(values, x.dtype)
    # NumPy arranges the elements' numbers, and those are gathered.
    numbers = np.arange(int(x.size + values.size))
    old, new = numbers[: x.size].reshape(x.shape), numbers[x.size :].reshape(values.shape)
    return xp.concat([x, values], None)[np.insert(old, _plain(positions), new, axis)]


def _plain(positions: Any) -> Any:
    return np.asarray(positions) if isinstance(positions, Tensor) else positions


def _fill_diagonal(x: Tensor, value: Any, /) -> None:
    if x.ndim != 2:
        raise ShapeError(f"fill_diagonal: takes a matrix, not the shape {list(x.shape)}")
    x[xp.diag_indices(xp.diagonal(x).shape[0])] = value


def _vander(x: Any, /, N: Any = None, increasing: bool = False) -> Tensor:
    x = xp.asarray(x, xp.result_type(x, xp.int64))
    powers = xp.cumulative_prod(xp.repeat(x[:, None], x.shape[0] if N is None else N, 1), axis=1, include_initial=True)
    return powers[:, :-1] if increasing else powers[:, -2::-1]


def _slopes(y: Tensor, spacing: Tensor, axis: int) -> Tensor:
    y = xp.moveaxis(y, axis, -1)
    gaps = xp.diff(spacing) if spacing.ndim else xp.full(y.shape[-1] - 1, spacing)
    sides = xp.diff(y) / gaps
    inner = (sides[..., :-1] * gaps[1:] + sides[..., 1:] * gaps[:-1]) / (gaps[1:] + gaps[:-1])
    return xp.moveaxis(xp.concat([sides[..., 0, None], inner, sides[..., -1, None]], -1, dtype=y.dtype), -1, axis)


def _gradient(f: Any, /, *spacings: Any, axis: Any = None) -> Any:
    f = inexact(f)
    axes = some_axes(axis, f, "gradient")
    spacings = several(spacings or 1)
    if len(spacings) not in (1, len(axes)):
        raise ArgumentError(f"gradient: there are {len(spacings)} spacings for {len(axes)} axes")
    slopes = tuple(_slopes(f, tensor(spacing), at) for spacing, at in zip(spacings * len(axes), axes))
    return slopes[0] if len(slopes) == 1 else slopes


NUMPY_ONLY: dict[str, Callable[..., Any]] = {
    "allclose": _verdict(xp.allclose),
    "around": xp.round,
    "array_equal": _verdict(xp.array_equal),
    "atleast_1d": _normaliser("atleast_1d"),
    "atleast_2d": _normaliser("atleast_2d"),
    "block": _block,
    "broadcast_arrays": _normaliser("broadcast_arrays"),
    "degrees": xp.rad2deg,
    "delete": _delete,
    "diag_indices_from": lambda x, /: xp.diag_indices(x.shape[0], x.ndim),
    "diagflat": lambda x, /, k=0: xp.diag(xp.ravel(x), k),
    "dstack": _dstack,
    "fabs": lambda x, /: xp.absolute(convert(x, computes_in("cbrt", x))),
    "fill_diagonal": _fill_diagonal,
    "fix": xp.trunc,
    "fliplr": lambda x, /: xp.flip(x, 1),
    "flipud": lambda x, /: xp.flip(x, 0),
    "float_power": lambda x, y, /: xp.power(xp.multiply(x, np.float64(1)), y),
    "gradient": _gradient,
    "hsplit": lambda x, cuts, /: xp.split(x, cuts, 1 if xp.ndim(x) > 1 else 0),
    "insert": _insert,
    "iscomplexobj": lambda x, /: x.dtype.kind == "c",
    "isrealobj": lambda x, /: x.dtype.kind != "c",
    "matvec": lambda a, x, /: xp.matmul(a, tensor(x)[..., None])[..., 0],
    "radians": xp.deg2rad,
    "select": _select,
    "tril_indices_from": lambda x, /, k=0: xp.tril_indices(x.shape[0], k, x.shape[1]),
    "triu_indices_from": lambda x, /, k=0: xp.triu_indices(x.shape[0], k, x.shape[1]),
    "vander": _vander,
    "vecmat": lambda x, a, /: xp.matmul(adjoint(tensor(x))[..., None, :], a)[..., 0, :],
    "vsplit": lambda x, cuts, /: xp.split(x, cuts, 0),
}
