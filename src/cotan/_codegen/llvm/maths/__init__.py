"""Elementary and special functions as inline vector code. `docs/accuracy.md` gives their measured errors.

Each takes a target and float32 or float64 values of any number of lanes. For one target, a lane's result depends on
neither the number of lanes nor what the others hold.
"""

from collections.abc import Callable

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.maths.arithmetic import multiply_add
from cotan._codegen.llvm.maths.exponential import cosh, exp, exp2, expm1, sigmoid, sinh, tanh
from cotan._codegen.llvm.maths.logarithm import acosh, asinh, atanh, log, log1p, log2, log10
from cotan._codegen.llvm.maths.power import cbrt, hypot, power
from cotan._codegen.llvm.maths.special import digamma, erf, erfc, gammaln
from cotan._codegen.llvm.maths.trigonometric import acos, asin, atan, atan2, cos, sin, tan

__all__ = ["FUNCTIONS", "multiply_add"]

FUNCTIONS: dict[str, Callable[..., Val]] = {
    "exp": exp,
    "exp2": exp2,
    "expm1": expm1,
    "sigmoid": sigmoid,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "log": log,
    "log2": log2,
    "log10": log10,
    "log1p": log1p,
    "asinh": asinh,
    "acosh": acosh,
    "atanh": atanh,
    "pow": power,
    "hypot": hypot,
    "cbrt": cbrt,
    "sin": sin,
    "cos": cos,
    "tan": tan,
    "asin": asin,
    "acos": acos,
    "atan": atan,
    "atan2": atan2,
    "erf": erf,
    "erfc": erfc,
    "gammaln": gammaln,
    "digamma": digamma,
}
