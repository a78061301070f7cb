"""Making a function of tensors of one float dtype into a ufunc's counterpart."""

import functools
from typing import Any

import numpy as np

from cotan._array.arguments import inexact
from cotan._core.tensor import Tensor, type_of
from cotan._ir.errors import DTypeError
from cotan._ops.elementwise import promote
from cotan._ops.functions import Formula, in_float64

UFUNCS: dict[str, Formula] = {}  # by SciPy's names


def real_operands(context: str, *operands: Any) -> list[Tensor]:
    """As floats of their common dtype."""
    tensors = [inexact(x) for x in promote(*operands)]
    if tensors[0].dtype.kind == "c":
        types = ", ".join(str(type_of(x)) for x in tensors)
        raise DTypeError(f"{context}: is not defined for {types}", hint="pass real numbers, such as z.real")
    return tensors


def ufunc(formula: Formula, wide: bool = False, takes_complex: bool = False) -> Formula:
    name, count = formula.__name__, formula.__code__.co_argcount
    compute = in_float64(formula) if wide else formula

    @functools.wraps(formula)
    def apply(*operands: Any) -> Tensor:
        if len(operands) != count:
            raise TypeError(f"{name}() takes {count} arguments, but {len(operands)} were given")
        with np.errstate(all="ignore"):  # SciPy's are silent too
            return compute(*(map(inexact, promote(*operands)) if takes_complex else real_operands(name, *operands)))

    UFUNCS[name] = apply
    return apply


def complex_ufunc(formula: Formula) -> Formula:
    return ufunc(formula, takes_complex=True)


def wide_ufunc(formula: Formula) -> Formula:
    """One that computes in float64, since its steps would cancel or leave the range in float32."""
    return ufunc(formula, wide=True)
