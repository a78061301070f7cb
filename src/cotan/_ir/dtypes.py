"""The dtypes that tensors may have. bfloat16 is loaded on first use, as its package is slow to import."""

from typing import Any

import numpy as np

from cotan._ir.errors import DTypeError

DType = np.dtype[Any]

BOOL, INT8, INT32, INT64, UINT8 = (np.dtype(name) for name in ("bool", "int8", "int32", "int64", "uint8"))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("float16", "float32", "float64"))
COMPLEX64, COMPLEX128 = np.dtype("complex64"), np.dtype("complex128")

INTEGERS = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
BUILT_IN = {dtype: dtype for dtype in (BOOL, *INTEGERS, FLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)}


class Family:
    """A set of dtypes, known by name so that bfloat16 need not be loaded."""

    def __init__(self, *names: str) -> None:
        self.names = frozenset(names)

    def __contains__(self, dtype: DType) -> bool:
        return dtype.type.__name__ in self.names


HALVES = Family("float16", "bfloat16")
# On Windows and Apple's processors, `longdouble` is another name for float64. Elsewhere no tensor has it.
FLOATS = Family(*HALVES.names, "float32", "float64", "longdouble")
INEXACT = Family(*FLOATS.names, "complex64", "complex128", "clongdouble")


def bfloat16() -> DType:
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def supported() -> tuple[DType, ...]:
    return (*BUILT_IN, bfloat16())


def float_limits(dtype: DType) -> Any:
    """`np.finfo`, for bfloat16 too."""
    if not is_bfloat16(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def as_dtype(spec: Any) -> DType:
    """The one native-order object for a dtype given in any of NumPy's spellings."""
    dtype = bfloat16() if isinstance(spec, str) and spec == "bfloat16" else np.dtype(spec)
    known = BUILT_IN.get(dtype if dtype.isnative else dtype.newbyteorder())
    if known is None and not is_bfloat16(dtype):
        raise DTypeError(f"cotan has no dtype {dtype}", hint="use bool, integers, floats or complex numbers")
    return bfloat16() if known is None else known


def as_native(array: np.ndarray) -> np.ndarray:
    """`array` as compiled code reads it: in C order, aligned, in this machine's byte order."""
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"])


def kind(dtype: DType) -> str:
    """NumPy's letter for the kind of `dtype`, with bfloat16 among the floats."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def arithmetic_dtype(dtype: DType) -> DType:
    """Half precision is for storage alone."""
    return FLOAT32 if dtype in HALVES else dtype


def widens(source: DType, dtype: DType) -> bool:
    """Is this the cast of a narrow integer to the int32 in which its products are summed?"""
    return dtype == INT32 and source.kind in "iu" and source.itemsize < 4


def identity(combiner: str, dtype: DType) -> Any:
    """The value that a reduction by `add`, `multiply`, `maximum` or `minimum` starts from."""
    if combiner in ("add", "multiply"):
        return int(combiner == "multiply")
    if dtype == BOOL:
        return combiner == "minimum"
    low, high = (-np.inf, np.inf) if dtype in INEXACT else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if combiner == "maximum" else high
