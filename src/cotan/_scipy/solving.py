"""What the solvers share: their arguments, their results, and their ways of failing."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from cotan._array import namespace as xp
from cotan._core import tree
from cotan._core.tensor import Tensor, type_of
from cotan._ir.dtypes import INEXACT, DType
from cotan._ir.errors import DTypeError, ShapeError
from cotan._ops.checks import Assert
from cotan._ops.creation import as_tensor
from cotan._ops.surrogate import Surrogate
from cotan._transforms.api.derivatives import stop_gradient

T = TypeVar("T")
EPSILON, TINY = float(np.finfo(float).eps), float(np.finfo(float).tiny)


class Fields:
    """A result whose fields can also be read as those of a dict, as SciPy's can."""

    _derived: tuple[str, ...] = ("message",)  # the properties that count as fields

    def keys(self) -> list[str]:
        return [*(field.name for field in dataclasses.fields(self)), *self._derived]  # type: ignore[arg-type]

    def __getitem__(self, name: str) -> Any:
        if name not in self.keys():
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, name: str) -> bool:
        return name in self.keys()


def in_double(x: Any) -> Tensor:
    """As float64 or complex128, which is what SciPy's solvers work in."""
    x = xp.asarray(x)
    return xp.astype(x, np.complex128 if x.dtype.kind == "c" else np.float64)


def as_result(x: Any, dtype: DType, context: str) -> Tensor:
    """What a user's function returned, in the dtype of the unknowns."""
    if x is None:
        raise DTypeError(f"{context}: the function returned None", hint="return its values")
    x = xp.asarray(x)
    if x.dtype.kind == "c" and dtype.kind != "c":
        raise DTypeError(f"{context}: the function returns {type_of(x)} for real input", "start from a complex value")
    return xp.astype(x, dtype)


def real_scalar(x: Any, context: str) -> Tensor:
    x = as_result(x, np.dtype(np.float64), context)
    if type_of(x).size != 1:
        raise ShapeError(f"{context}: expected one number, not {type_of(x)}")
    return xp.reshape(x, ())


def extra_arguments(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def require(ok: Any, message: str, hint: str | None = None, error: str = "value") -> None:
    """Raise unless all of `ok` holds, when the code runs."""
    if ok is not True:
        holds = xp.all(ok)
        Assert(error, message, hint, always=True)(holds, holds)


def choose(condition: Tensor, chosen: T, other: T) -> T:
    """`where`, on trees."""
    return tree.map_leaves(lambda a, b: xp.where(condition, a, b), chosen, other)


def with_derivative_of(stand_in: T, value: T) -> T:
    """`value`, differentiated as `stand_in` is, which is only computed for that."""
    return tree.map_leaves(lambda a, b: Surrogate()(as_tensor(a), as_tensor(b)), stop_gradient(value), stand_in)


def not_reached(inputs: Sequence[Tensor]) -> Tensor:
    """A NaN whose derivative in each of the `inputs` is NaN. Where it is not selected, it spoils no gradient."""
    parts = [xp.sum(in_double(x)) for x in inputs if x.dtype in INEXACT]
    total = sum((xp.real(x) + xp.imag(x) if x.dtype.kind == "c" else x for x in parts), xp.zeros(()))
    return with_derivative_of(xp.exp(total * math.nan), xp.asarray(math.nan))  # exp has derivatives of every order


def irregular(like: Tensor, seed: int = 0) -> Tensor:
    """Numbers of either sign, with sizes from 0.5 to 1, in a pattern that no problem is likely to share."""
    count = xp.astype(xp.arange(like.size), np.float64) + 0.37 * seed + 1
    share = count * count * 0.6180339887 % 1 - 0.5
    return xp.astype(xp.reshape(share + xp.copysign(0.5, share), like.shape), like.dtype)


def squared_norm(x: Tensor) -> Tensor:
    return xp.sum(xp.real(x) ** 2 + xp.imag(x) ** 2 if x.dtype.kind == "c" else x * x)


def to_pairs(z: Tensor) -> Tensor:
    return xp.ravel(xp.stack([xp.real(z), xp.imag(z)], axis=-1))


def from_pairs(x: Tensor) -> Tensor:
    pairs = xp.reshape(x, (x.shape[0] // 2, 2))
    return pairs[:, 0] + 1j * pairs[:, 1]
