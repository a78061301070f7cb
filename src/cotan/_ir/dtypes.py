"""The dtypes that tensors may have."""

from typing import Any

import ml_dtypes
import numpy as np

from cotan._ir.errors import DTypeError

DType = np.dtype[Any]

BOOL, INT32, INT64, UINT8 = (np.dtype(name) for name in ("bool", "int32", "int64", "uint8"))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("float16", "float32", "float64"))
COMPLEX64, COMPLEX128 = np.dtype("complex64"), np.dtype("complex128")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

INTEGERS = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
HALVES = frozenset({FLOAT16, BFLOAT16})
FLOATS = frozenset({*HALVES, FLOAT32, FLOAT64})
INEXACT = frozenset({*FLOATS, COMPLEX64, COMPLEX128})
SUPPORTED = {dtype: dtype for dtype in (BOOL, *INTEGERS, *INEXACT)}


def as_dtype(spec: Any) -> DType:
    """The one native-order object for a dtype given in any of NumPy's spellings."""
    dtype = np.dtype(spec)
    known = SUPPORTED.get(dtype if dtype.isnative else dtype.newbyteorder())
    if known is None:
        raise DTypeError(f"cotan has no dtype {dtype}", hint="use bool, integers, floats or complex numbers")
    return known


def kind(dtype: DType) -> str:
    """NumPy's letter for the kind of `dtype`, with bfloat16 among the floats."""
    return "f" if dtype == BFLOAT16 else dtype.kind


def arithmetic_dtype(dtype: DType) -> DType:
    """Half precision is for storage alone."""
    return FLOAT32 if dtype in HALVES else dtype


def identity(combiner: str, dtype: DType) -> Any:
    """The value that a reduction by `add`, `multiply`, `maximum` or `minimum` starts from."""
    if combiner in ("add", "multiply"):
        return int(combiner == "multiply")
    if dtype == BOOL:
        return combiner == "minimum"
    low, high = (-np.inf, np.inf) if dtype in INEXACT else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if combiner == "maximum" else high
