"""Circular functions and their inverses."""

import math
from typing import NamedTuple

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.maths.arithmetic import (
    by_precision,
    fast_two_sum,
    magnitude,
    multiply_add,
    pair_quotient,
    polynomial,
    rounding_shift,
    to_bits,
    two_product,
    two_sum,
    with_sign,
)
from cotan._codegen.llvm.maths.coefficients import ASIN, ATAN, COS, COT, HALF_PI, HALF_PI_SHORT, SIN
from cotan._codegen.llvm.maths.rare import libm, patch_lanes
from cotan._compiler.target import Target


class _Angle(NamedTuple):
    """`abs(x) = quadrant * pi / 2 + head + tail`, except in the lanes that are `too_large`."""

    quadrant: Val  # an integer, of which only the low bits count
    head: Val
    tail: Val
    too_large: Val


def _reduce(target: Target, x: Val, keep_rounding: bool = False) -> _Angle:
    """Cody and Waite's reduction. With `keep_rounding`, the tail includes the rounding error of the head."""
    size, shift = magnitude(x), rounding_shift(x)
    shifted = multiply_add(target, size, 2 / math.pi, shift)
    n = shifted - shift
    if target.has_fma:
        first, second, third = HALF_PI[x.type.bits]
        exact = multiply_add(target, n, -first, size)
        head, tail = multiply_add(target, n, -second, exact), n * -third
        if keep_rounding:
            product, product_error = two_product(target, n, x.like(-second))
            head, error = two_sum(exact, product)
            tail = (product_error + tail) + error
        return _Angle(to_bits(shifted), head, tail, size > by_precision(x, 2.0**17, 2.0**40))
    first, *middle, last = HALF_PI_SHORT[x.type.bits]
    head, tail = size - n * first, n * -last
    for piece in middle:
        head, error = fast_two_sum(head, n * -piece)
        tail = tail + error
    return _Angle(to_bits(shifted), *fast_two_sum(head, tail), size > by_precision(x, 2.0**12, 2.0**20))


def _sine_and_cosine(target: Target, angle: _Angle) -> tuple[Val, Val]:
    r, width = angle.head, angle.head.type.bits
    square = r * r
    sine = r + multiply_add(target, r * square, polynomial(target, square, SIN[width]), angle.tail)
    return sine, multiply_add(target, square, polynomial(target, square, COS[width], serial=1), 1)


def _negated_where(x: Val, top_bit: Val) -> Val:
    return (to_bits(x) ^ (top_bit & 1 << x.type.bits - 1)).convert("bitcast", x.type)


def sin(target: Target, x: Val) -> Val:
    angle = _reduce(target, x)
    sine, cosine = _sine_and_cosine(target, angle)
    value = (angle.quadrant & 1).eq(0).select(sine, cosine)
    signed = _negated_where(value, (angle.quadrant << x.type.bits - 2) ^ to_bits(x))
    return patch_lanes(signed, angle.too_large, libm("sin"), x)


def cos(target: Target, x: Val) -> Val:
    angle = _reduce(target, x)
    sine, cosine = _sine_and_cosine(target, angle)
    value = (angle.quadrant & 1).eq(0).select(cosine, sine)
    signed = _negated_where(value, (angle.quadrant + 1) << x.type.bits - 2)
    return patch_lanes(signed, angle.too_large, libm("cos"), x)


def tan(target: Target, x: Val) -> Val:
    # With d = r cot(r), the tangent is r / d in even quadrants and -d / r in odd ones.
    angle = _reduce(target, x, keep_rounding=True)
    r = fast_two_sum(angle.head, angle.tail)
    square = r[0] * r[0]
    series = polynomial(target, square, COT[x.type.bits], serial=1)
    d = fast_two_sum(x.like(1), multiply_add(target, square, series, r[0] * r[1] * (-2 / 3)))
    even = (angle.quadrant & 1).eq(0)
    numerator = even.select(r[0], d[0]), even.select(r[1], d[1])
    denominator = even.select(d[0], r[0]), even.select(d[1], r[1])
    quotient, correction = pair_quotient(target, numerator, denominator)
    signed = _negated_where(quotient + correction, (angle.quadrant << x.type.bits - 1) ^ to_bits(x))
    return patch_lanes(signed, angle.too_large, libm("tan"), x)


def _add_quarter_turns(target: Target, turns: Val, s: Val, beyond_linear: Val) -> Val:
    """`turns * pi / 2 + s + beyond_linear`, for 0, 1 or 2 turns."""
    head, tail, _ = HALF_PI[s.type.bits]
    total, error = fast_two_sum(turns * head, s)
    return total + (multiply_add(target, turns, tail, error) + beyond_linear)


def _folded_arcsine(target: Target, x: Val) -> tuple[Val, Val, Val]:
    """`(folded, s, rest)`, where `s + rest` is `acos(abs(x))` if folded and otherwise `asin(abs(x))`."""
    size = magnitude(x)
    folded = size > 0.5
    square = folded.select(multiply_add(target, size, -0.5, 0.5), x * x)
    s = folded.select(square.intrinsic("sqrt") * 2, size)
    return folded, s, s * square * polynomial(target, square, ASIN[x.type.bits])


def asin(target: Target, x: Val) -> Val:
    folded, s, rest = _folded_arcsine(target, x)
    return with_sign(folded.select(_add_quarter_turns(target, x.like(1), -s, -rest), s + rest), x)


def acos(target: Target, x: Val) -> Val:
    folded, s, rest = _folded_arcsine(target, x)
    turns = folded.select((x < 0).select(2, x.like(0)), 1)
    sign = with_sign(x.like(1), folded.select(x, -x))
    return _add_quarter_turns(target, turns, s * sign, rest * sign)


def _first_octant(target: Target, ratio: Val, turns: Val) -> Val:
    """`turns * pi / 2 + atan(ratio)`, for a ratio in [-1, 1]."""
    square = ratio * ratio
    rest = ratio * square * polynomial(target, square, ATAN[ratio.type.bits], serial=3)
    return _add_quarter_turns(target, turns, ratio, rest)


def atan(target: Target, x: Val) -> Val:
    size = magnitude(x)
    steep = size > 1
    return with_sign(_first_octant(target, steep.select(-1 / size, size), steep.select(1, x.like(0))), x)


def atan2(target: Target, y: Val, x: Val) -> Val:
    rise, run = magnitude(y), magnitude(x)
    steep, backward = rise > run, to_bits(x) < 0
    ratio = steep.select(run, rise) / steep.select(rise, run)
    ratio = rise.eq(run).select(rise.eq(0).select(0, x.like(1)), ratio)  # two zeros, or two infinities
    turns = steep.select(1, backward.select(2, x.like(0)))
    return with_sign(_first_octant(target, (steep ^ backward).select(-ratio, ratio), turns), y)
