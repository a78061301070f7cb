"""`Dim`: a symbolic size as users meet it, with Python's meaning for `==` and `<`."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np

from cotan._core.state import state
from cotan._ir import sizes
from cotan._ir.errors import DTypeError, TraceError
from cotan._ir.sizes import Poly, Shape, Size


def as_size(value: Any) -> Size:
    if isinstance(value, Dim):
        return value._size
    if isinstance(value, Poly):
        return value
    try:
        return operator.index(value)
    except TraceError:
        raise
    except TypeError:
        raise DTypeError(f"a size must be an integer, not {value!r}") from None


def is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def as_sizes(values: Any) -> Shape:
    """One size or several, as a tuple."""
    several = is_sequence(values)
    return tuple(map(as_size, values)) if several else (as_size(values),)


def as_dim(size: Size) -> Any:
    return Dim(size) if isinstance(size, Poly) else size


def example(size: Size) -> int | None:
    """The value of `size` in the call being traced, if jit chose to make its axes symbolic."""
    if state.trace is None or any(symbol.example is None for symbol in sizes.symbols_of(size)):
        return None
    return sizes.estimate(size)


def decide_nonnegative(size: Size) -> bool | None:
    """Whether `size >= 0`: by proof, or else by example, which then guards the compiled code. None if unknown."""
    if sizes.nonnegative(size):
        return True
    if sizes.nonnegative(-size - 1):
        return False
    seen = example(size)
    if seen is None or state.trace is None:
        return None
    state.trace.guards[size if seen >= 0 else -size - 1] = None
    return seen >= 0


def decide_equal(a: Size, b: Size) -> bool | None:
    if a == b:
        return True
    above = decide_nonnegative(a - b)
    below = False if above is False else decide_nonnegative(b - a)
    return False if below is False else above and below


def _arithmetic(on_sizes: Callable[[Size, Size], Size] | None, name: str) -> tuple[Any, Any]:
    """An operator and its reflection. With whole numbers it gives a size by `on_sizes`, and otherwise a tensor."""

    def combine(left: Any, right: Any) -> Any:
        if name in ("floordiv", "mod", "truediv") and isinstance(right, (Dim, int)) and decide_equal(as_size(right), 0):
            raise ZeroDivisionError("a size was divided by zero")
        dim, other = (left, right) if isinstance(left, Dim) else (right, left)
        if on_sizes and isinstance(other, np.integer) and example(dim._size) is not None:
            # With a plain int the result is NumPy's integer, which promotes otherwise than a `Dim` does.
            return getattr(operator, name)(*(int(x) if x is dim else x for x in (left, right)))
        if on_sizes and isinstance(other, (Dim, int, np.integer)):
            return as_dim(on_sizes(as_size(left), as_size(right)))
        if isinstance(left, (list, tuple, str)) or isinstance(right, (list, tuple, str)):
            return NotImplemented
        return getattr(operator, name)(*(Dim._as_tensor(x) if isinstance(x, Dim) else x for x in (left, right)))

    return combine, lambda right, left: combine(left, right)


def _comparison(name: str, sign: str, decide: Callable[[Size, Size], bool | None]) -> Any:
    def compare(self: Dim, other: Any) -> Any:
        if isinstance(other, float) and other.is_integer():
            other = int(other)
        if isinstance(other, (float, np.floating)):
            return getattr(operator, name)(int(self), other)
        if isinstance(other, np.ndarray):
            return getattr(operator, name)(Dim._as_tensor(self), other)
        if not isinstance(other, (Dim, int, np.integer)):
            return NotImplemented
        answer = decide(self._size, as_size(other))
        if answer is None:
            raise TraceError(
                f"`{self} {sign} {other}` depends on the sizes, which are not known while tracing",
                hint="compare ct.asarray(size) inside ct.cond or ct.where, or leave this axis out of shapes=",
            )
        return answer != (name == "ne")

    return compare


class Dim:
    """A symbolic size: the length of an axis that is known only when the compiled code runs.

    You meet one in `x.shape` for an axis that `jit(shapes=...)` or a `placeholder` names, that `jit` has seen to vary,
    or whose length depends on data. It does arithmetic, goes into shapes, slices and the bounds of `fori_loop`, and
    promotes as a Python int does.

    Raises:
        TraceError: From `int(n)`, `range(n)` or a comparison that cannot be decided, unless it was `jit` that chose
            to make the size symbolic. Use `fori_loop` and `cond`.

    Example:
        >>> n = ct.placeholder("x", "n 3").shape[0]
        >>> ct.zeros(2 * n + 1).shape, n >= 0
        ((2*n + 1,), True)
    """

    __slots__ = ("_size",)
    __array_ufunc__: ClassVar[Callable[..., Any] | None] = None  # installed with the methods of `Tensor`
    _as_tensor: ClassVar[Callable[[Any], Any]]  # installed by the ops

    def __init__(self, size: Poly) -> None:
        self._size = size

    def __repr__(self) -> str:
        return repr(self._size)

    def __hash__(self) -> int:
        return hash(self._size if example(self._size) is None else int(self))

    def __index__(self) -> int:
        seen = example(self._size)
        if seen is None or not decide_equal(self._size, seen):
            raise TraceError(
                f"the size {self} has no value while tracing",
                hint="loop with ct.fori_loop or ct.scan, compute with cotan's functions, "
                "or leave this axis out of shapes=",
            )
        return seen

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if example(self._size) is not None:
            return np.array(int(self), dtype)
        held = np.empty((), object)  # so that `np.prod(x.shape)` is a Dim
        held[()] = self
        return held if dtype in (None, object) else np.array(int(self), dtype)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Dim:
        return self

    def __abs__(self) -> Any:
        return as_dim(sizes.maximum(self._size, -self._size))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and 0 <= exponent <= (16 if example(self._size) is None else 2):
            return as_dim(sizes.product([self._size] * exponent))
        if isinstance(exponent, (Dim, int)) and example(self._size) is not None:
            return int(self) ** exponent  # Python's ints do not wrap
        return Dim._as_tensor(self) ** (float(exponent) if isinstance(exponent, int) and exponent < 0 else exponent)

    def __rpow__(self, base: Any) -> Any:
        is_exact = isinstance(base, int) and example(self._size) is not None
        return base ** (int(self) if is_exact else Dim._as_tensor(self))

    __add__, __radd__ = _arithmetic(operator.add, "add")
    __sub__, __rsub__ = _arithmetic(operator.sub, "sub")
    __mul__, __rmul__ = _arithmetic(operator.mul, "mul")
    __floordiv__, __rfloordiv__ = _arithmetic(sizes.floordiv, "floordiv")
    __mod__, __rmod__ = _arithmetic(sizes.mod, "mod")
    __truediv__, __rtruediv__ = _arithmetic(None, "truediv")
    __eq__ = _comparison("eq", "==", decide_equal)
    __ne__ = _comparison("ne", "!=", decide_equal)
    __lt__ = _comparison("lt", "<", lambda a, b: decide_nonnegative(b - a - 1))
    __le__ = _comparison("le", "<=", lambda a, b: decide_nonnegative(b - a))
    __gt__ = _comparison("gt", ">", lambda a, b: decide_nonnegative(a - b - 1))
    __ge__ = _comparison("ge", ">=", lambda a, b: decide_nonnegative(a - b))


numbers.Integral.register(Dim)
