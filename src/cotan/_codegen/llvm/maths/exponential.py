"""Exponentials, and the hyperbolic functions made from them."""

import math
from typing import NamedTuple

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.maths.arithmetic import (
    Pair,
    at_least,
    at_most,
    by_precision,
    fast_two_sum,
    magnitude,
    multiply_add,
    nearest_integer,
    pair_quotient,
    polynomial,
    two_sum,
    with_sign,
)
from cotan._codegen.llvm.maths.coefficients import COTH, EXP, EXP2, LN2
from cotan._codegen.llvm.maths.instructions import power_of_two, scale, scale_or_zero
from cotan._compiler.target import Target

LOG2_E = 1 / math.log(2)


class Reduced(NamedTuple):
    """The number `n log(2) + head + tail`, with a whole `n` and `abs(head + tail) <= log(2) / 2`."""

    n: Val
    head: Val
    tail: Val

    def beyond_linear(self, target: Target, addend: Val) -> Val:
        """`exp(r) - 1 - r + addend`, for `r = head + tail`."""
        r = self.head + self.tail
        return multiply_add(target, r * r, polynomial(target, r, EXP[r.type.bits]), addend)

    def mantissa(self, target: Target) -> Pair:
        """`exp(head + tail)`, with the rounding of its large terms kept."""
        linear, error = fast_two_sum(self.head.like(1), self.head)
        return linear, self.beyond_linear(target, error + self.tail)


def reduce_by_ln2(target: Target, x: Val) -> Reduced:
    ln2_head, ln2_tail = LN2[x.type.bits]
    n = nearest_integer(target, x, LOG2_E)
    return Reduced(n, multiply_add(target, n, -ln2_head, x), n * -ln2_tail)


def _saturation(x: Val) -> float:
    """Past this in either direction, `exp` is zero or infinite."""
    return by_precision(x, 110, 750)


def _underflows(x: Val, unit: float = 1) -> Val:
    """Does `exp(x / unit)` round to zero?"""
    return x < -unit * by_precision(x, 104, 745.2)


def exp(target: Target, x: Val) -> Val:
    ln2_head, ln2_tail = LN2[x.type.bits]
    vanishes, x = _underflows(x), at_most(x, _saturation(x))
    n = nearest_integer(target, x, LOG2_E)
    r = multiply_add(target, n, -ln2_tail, multiply_add(target, n, -ln2_head, x))
    mantissa = multiply_add(target, r * r, polynomial(target, r, EXP[x.type.bits]), r + 1)
    return scale_or_zero(target, mantissa, n, vanishes)


def _exp2_parts(target: Target, x: Val, serial: int) -> Pair:
    n = nearest_integer(target, x)
    r = x - n
    return multiply_add(target, r, polynomial(target, r, EXP2[x.type.bits], serial), 1), n


def exp2_in_range(target: Target, x: Val) -> Val:
    """For a result that is a normal number."""
    mantissa, n = _exp2_parts(target, x, serial=0)
    return scale(target, mantissa, n) if target.has_masks else mantissa * power_of_two(n)


def exp2(target: Target, x: Val) -> Val:
    mantissa, n = _exp2_parts(target, at_most(x, _saturation(x) * LOG2_E), serial=1)
    return scale_or_zero(target, mantissa, n, _underflows(x, LOG2_E))


def expm1(target: Target, x: Val) -> Val:
    reduced = reduce_by_ln2(target, at_most(at_least(x, -40), _saturation(x)))
    linear = (1 - power_of_two(-at_most(reduced.n, 100))) + reduced.head
    return with_sign(scale(target, linear + reduced.beyond_linear(target, reduced.tail), reduced.n), x)


def sigmoid(target: Target, x: Val) -> Val:
    # Both sides of the fraction carry this factor, so that exp(-x) stays finite while the result is subnormal.
    shrink = 64
    reduced = reduce_by_ln2(target, -at_most(at_least(x, -_saturation(x)), 40))
    one, power = x.like(2.0**-shrink), power_of_two(reduced.n, -shrink)
    # The denominator is one + power + power * expm1(r), summed so that only the last addition rounds much.
    large, lost = fast_two_sum(power, one)
    linear = multiply_add(target, power, reduced.head, lost)
    denominator = large + multiply_add(target, power, reduced.beyond_linear(target, reduced.tail), linear)
    return _underflows(x).select(0, one) / denominator


def tanh(target: Target, x: Val) -> Val:
    # With d = r coth(r), tanh(r) = r / d and exp(2 r) = (d + r) / (d - r): one short even polynomial serves both
    # small arguments and 1 - 2 / (exp(2 x) + 1), with a single division.
    size = at_most(magnitude(x), 20)
    small = magnitude(x) < 0.6
    n = small.select(0, nearest_integer(target, size, 2 * LOG2_E))
    r = size
    # The tail of log(2) matters little once the product is exact, as tanh flattens while n grows.
    for piece in [math.log(2)] if target.has_fma else LN2[x.type.bits]:
        r = multiply_add(target, n, -piece / 2, r)
    square = r * r
    d = multiply_add(target, square, polynomial(target, square, COTH[x.type.bits]), 1)
    half_power = power_of_two(n, -1)
    denominator = multiply_add(target, half_power + 0.5, d, (half_power - 0.5) * r)  # just d when n is zero
    quotient = small.select(r, d - r) / denominator
    return with_sign(small.select(quotient, 1 - quotient), x)


def _half_sum_of_exponentials(target: Target, x: Val, sign: int) -> Val:
    """`(exp(abs(x)) + sign * exp(-abs(x))) / 2`."""
    reduced = reduce_by_ln2(target, at_most(magnitude(x), _saturation(x)))
    rising = fast_two_sum(*reduced.mantissa(target))
    falling = pair_quotient(target, (power_of_two(at_most(reduced.n, 40) * -2) * sign, x.like(0)), rising)
    total, error = two_sum(rising[0], falling[0])
    return scale(target, total + (error + (rising[1] + falling[1])), reduced.n - 1)


def odd_function(x: Val, of_magnitude: Val) -> Val:
    """Finish a function that is `x + O(x**3)`, computed from `1 + abs(x)` and so inexact for tiny `x`."""
    return (magnitude(x) < by_precision(x, 2.0**-13, 2.0**-27)).select(x, with_sign(of_magnitude, x))


def sinh(target: Target, x: Val) -> Val:
    return odd_function(x, _half_sum_of_exponentials(target, x, -1))


def cosh(target: Target, x: Val) -> Val:
    return _half_sum_of_exponentials(target, x, 1)
