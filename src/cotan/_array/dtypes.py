"""Dtypes, constants, and what the Array API lets a program ask about them."""

import builtins
from typing import Any, NamedTuple

import numpy as np
from numpy import (
    bool,
    complex64,
    complex128,
    e,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

from cotan._array.arguments import check_device, tensor
from cotan._array.views import unread
from cotan._core.dim import Dim
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import (
    BUILT_IN,
    COMPLEX128,
    FLOAT16,
    FLOAT64,
    HALVES,
    INT64,
    DType,
    as_dtype,
    float_limits,
    is_bfloat16,
)
from cotan._ops.creation import PYTHON_SCALARS
from cotan._ops.elementwise import cast, result_dtype

__all__ = [
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32",
    "float64", "complex64", "complex128", "e", "inf", "nan", "newaxis", "pi", "astype", "can_cast", "finfo", "iinfo",
    "isdtype", "result_type",
]  # fmt: skip


def _dtype_of(x: Any) -> DType:
    return as_dtype(x.dtype if isinstance(x, (Tensor, np.ndarray, np.generic)) else x)


def astype(x: Any, dtype: Any, /, *, copy: builtins.bool = True, device: Any = None) -> Tensor:
    """`x` converted to `dtype`."""
    check_device(device, "astype")
    dtype = as_dtype(dtype)
    return x if not copy and type(x) is Tensor and x.dtype == dtype else cast(tensor(x), dtype)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that tensors, dtypes and Python scalars promote to."""
    kept = (Tensor, Dim, *PYTHON_SCALARS)
    return result_dtype(*[unread(x) if isinstance(x, kept) else np.empty(0, _dtype_of(x)) for x in arrays_and_dtypes])


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> builtins.bool:
    """Whether one dtype converts to another under NumPy's `casting` rule."""
    return np.can_cast(_dtype_of(from_), as_dtype(to), casting)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Whether `dtype` is a given dtype or of a kind such as "real floating", or any of a tuple of these."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    dtype = as_dtype(dtype)
    return np.isdtype(FLOAT16 if is_bfloat16(dtype) else dtype, kind) if isinstance(kind, str) else dtype == kind


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point dtype, as Python numbers."""
    info = float_limits(_dtype_of(type))
    limits: list[Any] = [float(getattr(info, name)) for name in FloatInfo._fields[1:-1]]
    return FloatInfo._make([info.bits, *limits, info.dtype])


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype."""
    return np.iinfo(_dtype_of(type))


class NamespaceInfo:
    """What `__array_namespace_info__()` returns."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> list[str]:
        return ["cpu"]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        check_device(device, "default_dtypes")
        return {"real floating": FLOAT64, "complex floating": COMPLEX128, "integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        check_device(device, "dtypes")
        standard = [dtype for dtype in BUILT_IN if dtype not in HALVES]
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
