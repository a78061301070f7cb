"""Logarithms, and the inverse hyperbolic functions made from them."""

import math
from collections.abc import Sequence

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.maths.arithmetic import (
    Pair,
    cancelling_multiply_add,
    fast_two_sum,
    magnitude,
    multiply_add,
    pair_quotient,
    polynomial,
    split_significand,
    two_product,
    two_sum,
    with_sign,
)
from cotan._codegen.llvm.maths.coefficients import LN2, LOG, LOG2_E, LOG10_2, LOG10_E
from cotan._codegen.llvm.maths.exponential import odd_function
from cotan._codegen.llvm.maths.instructions import power_of_two, split_exponent
from cotan._compiler.target import Target


def _beyond_linear(target: Target, f: Val, addend: Val) -> Val:
    """`log(1 + f) - f + addend`, for `f` in [-1/4, 1/2]."""
    if f.type.bits == 32:
        return multiply_add(target, f * f, polynomial(target, f, LOG[32], serial=1), addend)
    # A polynomial in f would need 20 terms. Instead log(1 + f) = 2 atanh(s), where 2 s = f - s f.
    s = f / (f + 2)
    square = s * s
    series = polynomial(target, square, [2 * coefficient for coefficient in LOG[64]])
    return multiply_add(target, s, multiply_add(target, square, series, -f), addend)


def _assemble(target: Target, exponent: Val, f: Val, correction: Val | None = None) -> Val:
    """`log(2**exponent * (1 + f)) + correction`."""
    if f.type.bits == 32 and target.has_fma and correction is None:
        # log(2) happens to be within 1/30 of a last place of a float32.
        return _beyond_linear(target, f, multiply_add(target, exponent, math.log(2), f))
    ln2_head, ln2_tail = LN2[f.type.bits]
    small = exponent * ln2_tail if correction is None else multiply_add(target, exponent, ln2_tail, correction)
    return multiply_add(target, exponent, ln2_head, f) + _beyond_linear(target, f, small)


def log(target: Target, x: Val) -> Val:
    exponent, mantissa = split_exponent(target, x)
    return _assemble(target, exponent, mantissa - 1)


def log1p(target: Target, x: Val) -> Val:
    rounded = x + 1
    exponent, mantissa = split_exponent(target, rounded)
    # Take the mantissa again from x itself, to keep the bits that 1 + x drops.
    factor = power_of_two(-exponent)
    f = ((x > -1) & (x < 2.0**60)).select(multiply_add(target, x, factor, factor - 1), mantissa - 1)
    return with_sign(_assemble(target, exponent, f), x)


def _log_in_base(target: Target, x: Val, log_of_two: Sequence[float], log_of_e: Sequence[float]) -> Val:
    """The large terms are exact, so that whole powers of the base give whole numbers."""
    exponent, mantissa = split_exponent(target, x)
    f = mantissa - 1
    f_head, f_tail = split_significand(f)
    total, error = fast_two_sum(exponent * log_of_two[0], f_head * log_of_e[0])
    small = multiply_add(target, f_head, log_of_e[1], multiply_add(target, exponent, log_of_two[1], error))
    result = total + multiply_add(target, _beyond_linear(target, f, f_tail), sum(log_of_e), small)
    return (magnitude(total) < math.inf).select(result, total)


def log2(target: Target, x: Val) -> Val:
    return _log_in_base(target, x, (1, 0), LOG2_E[x.type.bits])


def log10(target: Target, x: Val) -> Val:
    return _log_in_base(target, x, LOG10_2[x.type.bits], LOG10_E[x.type.bits])


def _log_of_pair(target: Target, x: Pair, doublings: Val) -> Val:
    """`log(x * 2**doublings)`. A tail that is not finite is ignored."""
    exponent, mantissa = split_exponent(target, x[0])
    correction = x[1] / x[0]
    return _assemble(target, exponent + doublings, mantissa - 1, (magnitude(correction) < 1).select(correction, 0))


def _log_of_sum_with_root(target: Target, x: Val, offset: int) -> Val:
    """`log(x + sqrt(x**2 + offset))`."""
    square, square_error = two_product(target, x, x)
    radicand, error = two_sum(square, x.like(offset))
    radicand, error = fast_two_sum(radicand, error + square_error)
    root = radicand.intrinsic("sqrt")
    root_error = (cancelling_multiply_add(target, -root, root, radicand) + error) / (root + root)
    total, error = two_sum(x, root)
    huge = x > 2.0**30  # the root is x, and the square might overflow
    pair = huge.select(x, total), huge.select(0, error + root_error)
    return _log_of_pair(target, pair, huge.select(1, x.like(0)))


def asinh(target: Target, x: Val) -> Val:
    return odd_function(x, _log_of_sum_with_root(target, magnitude(x), 1))


def acosh(target: Target, x: Val) -> Val:
    return (x < 1).select(math.nan, _log_of_sum_with_root(target, x, -1))


def atanh(target: Target, x: Val) -> Val:
    one, size = x.like(1), magnitude(x)
    ratio = pair_quotient(target, fast_two_sum(one, size), fast_two_sum(one, -size))
    return odd_function(x, _log_of_pair(target, ratio, x.like(0)) * 0.5)
