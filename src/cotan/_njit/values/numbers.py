"""Arithmetic with Python's meaning, on constants, sizes (`Dim`) and tensors. A `WeakTensor` is a Python scalar."""

import operator
from typing import Any

import numpy as np

from cotan._core.dim import Dim, as_dim, as_size
from cotan._core.tensor import Tensor, WeakTensor
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64, DType, as_dtype, kind
from cotan._ir.errors import DTypeError
from cotan._ir.sizes import Size
from cotan._njit.compilation import current
from cotan._njit.values.errors import check, fail, natively
from cotan._ops.checks import measure
from cotan._ops.creation import as_tensor, weak
from cotan._ops.elementwise import cast, convert, elementwise, result_dtype
from cotan._ops.index_arithmetic import known_size
from cotan._ops.operators import power

SMALL = 1 << 31  # integers below this may be sizes, whose algebra knows nothing of wrapping
CONSTANTS = (int, float, complex, np.number, np.bool_)
NUMBERS: tuple[Any, ...] = (*CONSTANTS, Dim, Tensor)
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_BITWISE = {"and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor"}
UFUNCS = COMPARISONS | _BITWISE | {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip


def is_weak(x: Any) -> bool:
    return isinstance(x, int | float | complex | Dim | WeakTensor) and not isinstance(x, np.generic)


def dtype_of(x: Any) -> DType:
    if isinstance(x, Tensor | np.generic):
        return x.dtype
    return BOOL if isinstance(x, bool) else INT64 if isinstance(x, int | Dim) else as_dtype(type(x))


def is_integer(x: Any) -> bool:
    return isinstance(x, NUMBERS) and dtype_of(x).kind in "iu" and not getattr(x, "ndim", 0)


def plain(x: Any) -> Any:
    """An `IntEnum` as the int that it computes as."""
    return int(x) if isinstance(x, int) and type(x) not in (int, bool) else x


def wrapped(n: int) -> int:
    return (n + (1 << 63)) % (1 << 64) - (1 << 63)


def traced(x: Any) -> Tensor:
    """A number as a tensor, weak if it is Python's."""
    x = plain(x)
    return as_tensor(wrapped(x) if type(x) is int else x)


def as_int(x: Any) -> Any:
    """What `operator.index` gives: a Python int, known or not."""
    if not isinstance(x, NUMBERS) or not (is_integer(x) or (is_weak(x) and dtype_of(x) == BOOL)):
        name = dtype_of(x).name if isinstance(x, NUMBERS) else type(x).__name__
        if isinstance(x, Tensor):
            raise DTypeError(
                f"a {name} cannot be an index or a size", hint="use int(); an int that meets a float is one"
            )
        fail(TypeError, f"'{name}' object cannot be interpreted as an integer")
    return weak(cast(x, INT64)) if isinstance(x, Tensor) else x if isinstance(x, Dim) else int(x)


def size_of(x: Any) -> Size:
    """An integer that should not be negative, as a size. The same traced integer always gives the same size."""
    if not isinstance(x, Tensor):
        return as_size(as_int(x))
    if (formula := known_size(x)) is not None:
        return formula
    regions = current().regions
    for region in regions:
        if x._data in region.sizes:
            return region.sizes[x._data]
    size = regions[-1].sizes[x._data] = measure(as_int(x))
    return size


def formula_of(x: Any) -> Size | None:
    """A Python int in terms of sizes and loop indices, if it is known to be such."""
    return known_size(x) if isinstance(x, WeakTensor) else as_size(x) if type(x) in (int, Dim) else None


def truth(x: Any) -> bool | Tensor:
    if isinstance(x, Tensor):
        return x if x.dtype == BOOL else elementwise("not_equal", x, 0)
    return binary("ne", x, 0) if isinstance(x, Dim) else bool(x)


def negation(condition: Any) -> Any:
    return weak(elementwise("invert", condition)) if isinstance(condition, Tensor) else not condition


def both(a: Any, b: Any) -> Any:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        known, other = (b, a) if isinstance(a, Tensor) else (a, b)
        return other if known else False
    return weak(elementwise("bitwise_and", a, b))


def either(a: Any, b: Any) -> Any:
    return negation(both(negation(a), negation(b)))


def select(condition: Any, a: Any, b: Any) -> Any:
    """For two Python ints."""
    return weak(elementwise("where", condition, a, b)) if isinstance(condition, Tensor) else a if condition else b


def extreme(name: str, a: Any, b: Any) -> Any:
    """The "minimum" or "maximum" of two Python ints."""
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return weak(elementwise(name, a, b))
    return as_dim(getattr(sizes, name)(as_size(a), as_size(b)))


def unary(name: str, x: Any) -> Any:
    if isinstance(x, CONSTANTS):
        with np.errstate(all="ignore"):
            return natively(getattr(operator, name), x)
    if isinstance(x, Dim):
        return -x - 1 if name == "invert" else getattr(operator, name)(x)
    return getattr(operator, name)(as_int(x) if is_weak(x) and x.dtype == BOOL else x)


def binary(name: str, a: Any, b: Any) -> Any:
    """`operator.<name>(a, b)`. The tensors may have any rank."""
    a, b = plain(a), plain(b)
    are_weak = is_weak(a) and is_weak(b)
    are_integers = dtype_of(a).kind in "iub" and dtype_of(b).kind in "iub"
    if are_integers and not getattr(a, "ndim", 0) and not getattr(b, "ndim", 0):
        _check_integers(name, b, are_weak)
    if isinstance(a, CONSTANTS) and isinstance(b, CONSTANTS):
        return _folded(name, a, b, are_weak, are_integers)
    if name in COMPARISONS and None not in (formulas := (formula_of(a), formula_of(b))):
        verdict = _on_sizes(name, *formulas)  # type: ignore[arg-type]
        if verdict is not None:
            return verdict
    is_size = [type(x) is Dim or (type(x) is int and abs(x) < SMALL) for x in (a, b)]
    if all(is_size) and (result := _on_sizes(name, as_size(a), as_size(b))) is not None:
        return result
    if are_weak:
        if name not in _BITWISE:  # True + True is 2
            a, b = (as_int(x) if dtype_of(x) == BOOL else x for x in (a, b))
        if are_integers and name == "pow" and isinstance(b, int) and b < 0:
            b = float(b)
        elif are_integers and (name == "truediv" or name in COMPARISONS):
            a, b = (float(x) if type(x) is int and x != wrapped(x) else x for x in (a, b))
        elif are_integers:
            a, b = (wrapped(x) if type(x) is int else x for x in (a, b))
    result = power(a, b) if name == "pow" else elementwise(UFUNCS[name], a, b)
    return weak(result) if are_weak else result


def _check_integers(name: str, right: Any, are_weak: bool) -> None:
    if name in ("floordiv", "mod") or (name == "truediv" and are_weak):
        if current().options.error_model == "python":
            check(truth(right), ZeroDivisionError, "integer division by zero")
    elif name in ("lshift", "rshift") and are_weak:
        check(binary("ge", right, 0), ValueError, "negative shift count")


def _folded(name: str, a: Any, b: Any, are_weak: bool, are_integers: bool) -> Any:
    """Python's floats raise where NumPy's give infinities and NaNs, so it is NumPy that computes with them."""
    function = getattr(operator, name)
    by_zero = name in ("truediv", "floordiv", "mod") and not b
    with np.errstate(all="ignore"):
        if not are_weak or name in COMPARISONS:
            return natively(function, a, b)
        if not are_integers or by_zero or (name == "pow" and b < 0 and not a):
            dtype = result_dtype(0.0 if name == "pow" else 0, *(0 if isinstance(x, int) else x for x in (a, b)))
            return natively(function, dtype.type(a), dtype.type(b)).item()
    if max(abs(a), abs(b)) >= 1 << 63:  # a mask or a scale that was written out stays exact
        return function(a, b)
    if name in ("pow", "lshift") and b > 64:
        return wrapped(pow(a, b, 1 << 64)) if name == "pow" else 0
    result = function(a, b)
    return wrapped(result) if type(result) is int else result


def _on_sizes(name: str, a: Size, b: Size) -> Any:
    """A size if the result is one, or a bool if it can be proved."""
    if name in ("add", "sub") or (name == "mul" and _is_modest(a * b)):
        return as_dim(getattr(operator, name)(a, b))
    if name in ("floordiv", "mod") and isinstance(b, int) and b > 0 and sizes.nonnegative(a):
        return as_dim(getattr(sizes, name)(a, b))
    if name in ("eq", "ne"):
        return name == "eq" if a == b else name == "ne" if sizes.provably_different(a, b) else None
    if name in COMPARISONS:
        margin = {"lt": b - a - 1, "le": b - a, "gt": a - b - 1, "ge": a - b}[name]
        return True if sizes.nonnegative(margin) else False if sizes.nonnegative(-margin - 1) else None
    return None


def _is_modest(size: Size) -> bool:
    """With every symbol below `SMALL`, it cannot wrap."""
    terms = sizes.terms_of(size)
    return sum(abs(c) * SMALL ** len(monomial) for monomial, c in terms) < 1 << 63 and len(terms) < 8


def stored(x: Any, dtype: DType) -> Tensor:
    """A number or a tensor as `array[...] = x` converts it."""
    x, source = plain(x), dtype_of(x)
    if kind(source) == "c" and kind(dtype) not in "cb" and not getattr(x, "ndim", 0) and is_weak(x):
        fail(TypeError, f"an array of {dtype} cannot hold a complex number")
    if kind(source) == "f" and dtype.kind in "iu" and not getattr(x, "ndim", 0):
        check_integral(x)
    with np.errstate(all="ignore"):
        return convert(wrapped(x) if type(x) is int and dtype == INT64 else x, dtype)


def check_integral(x: Any) -> None:
    """A float that is to become an int."""
    check(binary("eq", x, x), ValueError, "cannot convert float NaN to integer")
    check(binary("ne", unary("abs", x), np.inf), OverflowError, "cannot convert float infinity to integer")
