"""The error and gamma functions."""

import math

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.maths.arithmetic import (
    at_most,
    by_precision,
    magnitude,
    multiply_add,
    polynomial,
    two_product,
    two_sum,
    with_sign,
)
from cotan._codegen.llvm.maths.coefficients import (
    DIGAMMA,
    DIGAMMA_LARGE,
    DIGAMMA_ROOT,
    ERF_LARGE,
    ERF_SMALL,
    ERFC,
    GAMMALN,
    GAMMALN_LARGE,
)
from cotan._codegen.llvm.maths.exponential import exp2_in_range, reduce_by_ln2
from cotan._codegen.llvm.maths.instructions import scale_or_zero
from cotan._codegen.llvm.maths.logarithm import log
from cotan._codegen.llvm.maths.rare import libm, patch_lanes
from cotan._compiler.target import Target

_ASYMPTOTIC = 7  # the gamma functions use Stirling's series from here on, and their recurrence below


def erf(target: Target, x: Val) -> Val:
    width, size = x.type.bits, magnitude(x)
    small = multiply_add(target, x, polynomial(target, x * x, ERF_SMALL[width], serial=1), x)
    complement = exp2_in_range(target, polynomial(target, at_most(size, by_precision(x, 4, 6)) - 1, ERF_LARGE[width]))
    return (size >= 1).select(with_sign(1 - complement, x), small)


def erfc(target: Target, x: Val) -> Val:
    size = at_most(magnitude(x), by_precision(x, 11, 28))
    t = size / (size + 3)
    square, square_error = two_product(target, size, size)
    exponent, error = two_sum(-square, t * polynomial(target, t - 0.5, ERFC[x.type.bits], serial=2))
    reduced = reduce_by_ln2(target, exponent)
    linear, rest = reduced._replace(tail=reduced.tail + (error - square_error)).mantissa(target)
    mantissa = (linear + rest) / multiply_add(target, size, 2, 1)
    upper = scale_or_zero(target, mantissa, reduced.n, (x > by_precision(x, 10.1, 27.3)) | (x < -7))
    return (x < 0).select(2 - upper, upper)


def gammaln(target: Target, x: Val) -> Val:
    width, large, below = x.type.bits, x >= _ASYMPTOTIC, x < 1
    # gamma(x) is gamma(2 + t) times the product, or over it if `below`, with t in [-1, 1).
    t, product = below.select(x - 1, x - 2), below.select(x, 1)
    for step in range(1, _ASYMPTOTIC - 2):
        passed = x >= step + 2
        t, product = passed.select(x - (step + 2), t), passed.select(product * (x - step), product)
    logarithm = log(target, large.select(x, product))
    zeros = t * below.select(x, t + 1)
    series = polynomial(target, t, GAMMALN[width], serial=3)
    near = multiply_add(target, zeros, series, below.select(-logarithm, logarithm))
    w = 1 / x
    constant = (math.log(2 * math.pi) - 1) / 2
    correction = multiply_add(target, w, polynomial(target, w * w, GAMMALN_LARGE[width]), constant)
    far = multiply_add(target, x - 0.5, logarithm - 1, correction)
    return patch_lanes(large.select(far, near), x < 0, libm("lgamma"), x)


def _reflect_digamma(mirrored: Val, x: Val) -> Val:
    """`digamma(x)` for a negative `x`, from `digamma(1 - x)`."""
    fraction = x - libm("round")(x)
    return fraction.eq(0).select(math.nan, mirrored - math.pi / libm("tan")(fraction * math.pi))


def digamma(target: Target, x: Val) -> Val:
    width, v = x.type.bits, (x < 0).select(1 - x, x)
    # Step down into [1, 2), summing the reciprocals passed as one fraction, or step up from below 1.
    numerator, denominator, steps = (v < 1).select(-1, x.like(0)), (v < 1).select(v, 1), (v < 1).select(-1, x.like(0))
    for step in range(1, _ASYMPTOTIC - 1):
        passed = v >= step + 1
        numerator = passed.select(multiply_add(target, numerator, v - step, denominator), numerator)
        denominator = passed.select(denominator * (v - step), denominator)
        steps = passed.select(step, steps)
    root_head, root_tail = DIGAMMA_ROOT[width]
    u = v - steps
    series = polynomial(target, u - 1.5, DIGAMMA[width], serial=2)
    near = multiply_add(target, ((u - root_head) - root_tail) / u, series, numerator / denominator)
    w = 1 / v
    far = multiply_add(
        target, w, multiply_add(target, w, polynomial(target, w * w, DIGAMMA_LARGE[width]), -0.5), log(target, v)
    )
    result = (v >= _ASYMPTOTIC).select(far, near)
    return patch_lanes(result, x < 0, _reflect_digamma, result, x)
