"""Powers and roots."""

import math

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.maths.arithmetic import (
    by_precision,
    cancelling_multiply_add,
    fast_two_sum,
    magnitude,
    multiply_add,
    nearest_integer,
    polynomial,
    rounding_shift,
    split_significand,
    to_bits,
    two_product,
    with_sign,
)
from cotan._codegen.llvm.maths.coefficients import CBRT, LN2, LOG_HEADS, LOG_NEAR_ONE, LOG_TAILS, RECIPROCALS
from cotan._codegen.llvm.maths.exponential import LOG2_E, Reduced
from cotan._codegen.llvm.maths.instructions import lookup, power_of_two, scale_or_zero, split_exponent
from cotan._codegen.llvm.maths.rare import libm, patch_lanes
from cotan._compiler.target import Target


def _precise_log(target: Target, x: Val) -> tuple[Val, Val, Val]:
    """A quick estimate of `log(x)`, then a head and a tail whose sum has about ten bits more than one float."""
    width = x.type.bits
    exponent, mantissa = split_exponent(target, x)
    cell = multiply_add(target, mantissa, 20, rounding_shift(x))
    reciprocal, log_head, log_tail = (
        lookup(target, table[width], cell) for table in (RECIPROCALS, LOG_HEADS, LOG_TAILS)
    )
    # The reciprocals are so short that r is exact.
    if target.has_fma:
        r = multiply_add(target, mantissa, reciprocal, -1)
    else:
        head, tail = split_significand(mantissa)
        r = (head * reciprocal - 1) + tail * reciprocal
    coarse = multiply_add(target, exponent, LN2[width][0], log_head)
    fine = multiply_add(target, exponent, LN2[width][1], log_tail)
    estimate = multiply_add(target, r * r, polynomial(target, r, (-1 / 2, 1 / 3, -1 / 4)), (coarse + fine) + r)
    linear, linear_error = fast_two_sum(coarse, r)
    quadratic = multiply_add(target, r * -0.5, r, linear)
    quadratic_error = cancelling_multiply_add(target, r * -0.5, r, linear - quadratic)
    errors = (fine + linear_error) + quadratic_error
    return estimate, quadratic, multiply_add(target, r * r * r, polynomial(target, r, LOG_NEAR_ONE[width]), errors)


def power(target: Target, x: Val, y: Val) -> Val:
    ln2_head, ln2_tail = LN2[x.type.bits]
    # For a whole y this is the power of |x|, with the sign of x if y is odd. A constant y settles both beforehand.
    is_whole, half = y.intrinsic("trunc").eq(y), y * 0.5
    sign_bit = to_bits(x).like(-1 << x.type.bits - 1)
    base = (to_bits(x) & is_whole.select(~sign_bit, -1)).convert("bitcast", x.type)
    sign = to_bits(x) & (is_whole & half.intrinsic("trunc").ne(half)).select(sign_bit, 0)
    estimate, log_head, log_tail = _precise_log(target, base)
    n = nearest_integer(target, estimate, y * LOG2_E)  # from the estimate, so as not to wait for the tail
    head = cancelling_multiply_add(target, y, log_head, n * -ln2_head)
    linear, rest = Reduced(n, head, multiply_add(target, y, log_tail, n * -ln2_tail)).mantissa(target)
    # A zero base and a deep underflow are common enough to stay in line.
    limit = by_precision(x, 200, 1500)
    vanishes = (n < -limit) & (to_bits(base) >= 0)
    result = (to_bits(scale_or_zero(target, linear + rest, n, vanishes)) | sign).convert("bitcast", x.type)
    return patch_lanes(result, ~((magnitude(n) <= limit) | vanishes), libm("pow"), x, y)


def hypot(target: Target, x: Val, y: Val) -> Val:
    a, b = magnitude(x), magnitude(y)
    larger = (a > b).select(a, b)
    limit, step = by_precision(x, 2.0**40, 2.0**320), by_precision(x, 2.0**90, 2.0**720)
    factor = (larger > limit).select(1 / step, (larger < 1 / limit).select(step, x.like(1)))
    u, v = a * factor, b * factor
    # The larger square is the one left unrounded, so the result doesn't depend on the order of the operands.
    u, v = (a > b).select(u, v), (a > b).select(v, u)
    length = multiply_add(target, u, u, v * v).intrinsic("sqrt") / factor
    return (a.eq(math.inf) | b.eq(math.inf)).select(math.inf, length)


def cbrt(target: Target, x: Val) -> Val:
    size = magnitude(x)
    exponent, mantissa = split_exponent(target, size)
    third = nearest_integer(target, exponent, 1 / 3)
    cube = mantissa * power_of_two(multiply_add(target, third, -3, exponent))
    root = polynomial(target, cube - 1, CBRT[x.type.bits])
    for _ in range(x.type.bits // 32):  # each of Newton's steps doubles the 15 good bits
        square, error = two_product(target, root, root)
        excess = multiply_add(target, error, root, cancelling_multiply_add(target, square, root, -cube))
        root = root - excess / (square * 3)
    return ((size > 0) & (size < math.inf)).select(with_sign(root * power_of_two(third), x), x)
