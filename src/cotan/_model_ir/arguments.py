"""Checking the tensors that users pass by name against the types that a graph takes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import DType, kind
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Size, Symbol
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import convert

_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def listing(names: Iterable[str], limit: int = 12) -> str:
    shown = [repr(name) for name in names]
    if len(shown) > limit:
        return f"{', '.join(shown[:limit])} and {len(shown) - limit} more"
    return ", ".join(shown) or "none"


def check_names(given: Any, known: Collection[str], context: str, noun: str) -> None:
    if not isinstance(given, Mapping):
        raise DTypeError(
            f"{context}: expected a dict of {noun}s by name ({listing(known)}), not {type(given).__name__}"
        )
    if unknown := [name for name in given if name not in known]:
        raise ArgumentError(f"{context}: there is no {noun} {listing(unknown)}", f"the {noun}s are {listing(known)}")


def with_dtype(value: Any, dtype: DType, subject: str) -> Tensor:
    """`value` as a tensor of `dtype`, unless that changes its kind, as from floats to integers, or an integer."""
    x = as_tensor(value)
    if x.dtype == dtype and type(x) is Tensor:
        return x
    if _KIND_ORDER[kind(x.dtype)] > _KIND_ORDER[kind(dtype)] and type_of(x).size != 0:
        raise DTypeError(f"{subject} takes {dtype}, not {x.dtype}", hint="convert it with astype")
    result = convert(x, dtype)
    if dtype.kind in "iu" and type(result._data) is np.ndarray and not np.array_equal(result._data, x._data):
        raise DTypeError(f"{subject} takes {dtype}, which cannot hold these {x.dtype} values")
    return result


def with_shapes(tensors: Sequence[Tensor], types: Sequence[TensorType], subjects: Iterable[str]) -> list[Tensor]:
    """`tensors` in the shapes of `types`, whose symbols take their values from the first axis that each stands for."""
    bindings: dict[Symbol, Size] = {}
    for x, type in zip(tensors, types):
        for expected, size in zip(type.shape, shape_of(x)):
            if (symbol := sizes.as_symbol(expected)) is not None:
                bindings.setdefault(symbol, size)
    fitted = []
    for x, type, subject in zip(tensors, types, subjects):
        try:
            fitted.append(conform(x, type.substitute(bindings).shape, subject))
        except ShapeError:
            bound = [f"{symbol} = {bindings[symbol]}" for symbol in sorted(type.symbols) if symbol in bindings]
            detail = f" with {', '.join(bound)}" if bound and x.ndim == type.rank else ""
            raise ShapeError(f"{subject} takes {type}{detail}, not {type_of(x)}") from None
    return fitted
