"""Checks of values, which run with the code."""

import math
from typing import Any

from cotan._array.arguments import tensor
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import INEXACT
from cotan._linalg.failures import Errors, is_lenient
from cotan._ops.checks import Assert
from cotan._ops.movement import StopGradient
from cotan._ops.reduction import reduce


def finite(x: Any, check_finite: bool, context: str, errors: Errors = "raise") -> Tensor:
    """SciPy's `check_finite`."""
    x = tensor(x)
    if is_lenient(errors, context) or not check_finite or x.dtype not in INEXACT:
        return x
    check = Assert("value", f"{context}: array must not contain infs or NaNs", "check_finite=False lets them through")
    return check(x, reduce("minimum", abs(StopGradient()(x)) < math.inf))
