"""The NumPy functions that make arrays from numbers."""

from functools import partial
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._core.dim import as_dim
from cotan._ir.dtypes import INT64, as_dtype
from cotan._njit.flow.iteration import range_length
from cotan._njit.interpreter.calls import call
from cotan._njit.interpreter.operands import as_array, from_tensors, operand, to_tensors
from cotan._njit.interpreter.registry import INDEXERS, implements
from cotan._njit.library.numpy_views import transposed
from cotan._njit.library.support import scalar, shape_from
from cotan._njit.values import numbers
from cotan._njit.values.arrays import Array, spread
from cotan._numpy import grids
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast


@implements(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    value = operand(fill_value)
    x = spread(numbers.stored(value, numbers.dtype_of(value) if dtype is None else as_dtype(dtype)), shape_from(shape))
    return transposed(Array.new(xp.transpose(x))) if order == "F" else Array.new(x)


@implements(np.full_like)
def _full_like(x: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Array:
    x = as_array(x)
    shape = tuple(map(as_dim, x.shape)) if shape is None else shape
    result = _full(shape, fill_value, x.dtype if dtype is None else dtype, order)
    result.storage.in_c_order = order in "CF" or x.in_c_order
    return result


def _constant(value: int, shape: Any, dtype: Any = None, order: str = "C") -> Array:
    return _full(shape, value, float if dtype is None else dtype, order)


implements(np.zeros, np.empty, np.ndarray)(partial(_constant, 0))
implements(np.ones)(partial(_constant, 1))
implements(np.zeros_like, np.empty_like)(lambda x, *args, **kwargs: _full_like(x, 0, *args, **kwargs))
implements(np.ones_like)(lambda x, *args, **kwargs: _full_like(x, 1, *args, **kwargs))


@implements(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    start, stop, step = map(scalar, (start, stop, 1 if step is None else step))
    if not all(map(numbers.is_integer, (start, stop, step))):
        return Array.new(xp.arange(start, stop, step, dtype))
    span = call(range, start, stop, step)
    values = iota(numbers.size_of(range_length(span))) * span.step + span.start
    return Array.new(cast(values, INT64 if dtype is None else as_dtype(dtype)))


@implements(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    rows, columns = map(as_dim, shape_from((N, N if M is None else M)))
    return Array.new(xp.eye(rows, columns, k, dtype))


def _indexed(indexer: grids.Indexer, key: Any) -> Any:
    return from_tensors(indexer[to_tensors(key)])


for _name in ("c_", "mgrid", "ogrid", "r_"):
    _ours = getattr(grids, _name)
    INDEXERS.update(dict.fromkeys(map(id, (_ours, getattr(np, _name))), partial(_indexed, _ours)))
INDEXERS[id(np.s_)] = lambda key: key
implements(np.identity)(lambda n, dtype=float: _eye(n, dtype=dtype))
