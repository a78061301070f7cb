"""Multiply-adds, polynomials, and sums and products that keep their rounding error.

A `Pair` is an unevaluated sum, head first. The algorithms on pairs are those of Dekker (1971) and Knuth.
"""

from collections.abc import Sequence

from cotan._codegen.llvm.builder import I32, I64, Operand, Val, unify
from cotan._compiler.target import Target

Pair = tuple[Val, Val]


def by_precision(x: Val, single: float, double: float) -> float:
    return single if x.type.bits == 32 else double


def fraction_bits(x: Val) -> int:
    return 23 if x.type.bits == 32 else 52


def to_bits(x: Val) -> Val:
    return x.convert("bitcast", I32 if x.type.bits == 32 else I64)


def magnitude(x: Val) -> Val:
    return x.intrinsic("fabs")


def with_sign(x: Val, sign: Val) -> Val:
    return x.intrinsic("copysign", sign)


def at_most(x: Val, limit: float) -> Val:
    """The smaller of the two, or NaN if `x` is."""
    return (x > limit).select(limit, x)


def at_least(x: Val, limit: float) -> Val:
    return (x < limit).select(limit, x)


def multiply_add(target: Target, a: Operand, b: Operand, c: Operand) -> Val:
    """`a * b + c`, rounded once where the processor can."""
    a, b, c = unify(a, b, c)
    return a.intrinsic("fma", b, c) if target.has_fma else a * b + c


def polynomial(target: Target, x: Val, coefficients: Sequence[float], serial: int = 0) -> Val:
    """Estrin's scheme, for its short critical path. The lowest `serial` terms use Horner's, which rounds less."""
    terms: list[Operand] = list(coefficients[serial:])
    power = x
    while len(terms) > 3:
        pairs = [multiply_add(target, high, power, low) for low, high in zip(terms[::2], terms[1::2])]
        terms = [*pairs, *terms[2 * len(pairs) :]]
        power = power * power
    total = terms.pop()
    for term in reversed(terms):
        total = multiply_add(target, total, power, term)
    for term in reversed(coefficients[:serial]):
        total = multiply_add(target, total, x, term)
    return x.like(total)


def fast_two_sum(large: Val, small: Val) -> Pair:
    """The exact sum, when `large` is a multiple of the last place of `small`."""
    total = large + small
    return total, (large - total) + small


def two_sum(a: Val, b: Val) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def split_significand(x: Val) -> Pair:
    """`x` as a head with the upper half of its significant bits, and the rest."""
    head = (to_bits(x) & -(1 << (fraction_bits(x) + 2) // 2)).convert("bitcast", x.type)
    return head, x - head


def two_product(target: Target, a: Val, b: Val) -> Pair:
    product = a * b
    if target.has_fma:
        return product, multiply_add(target, a, b, -product)
    (a_head, a_tail), (b_head, b_tail) = split_significand(a), split_significand(b)
    return product, (a_head * b_head - product) + a_head * b_tail + a_tail * b_head + a_tail * b_tail


def cancelling_multiply_add(target: Target, a: Val, b: Val, c: Val) -> Val:
    """`a * b + c` for a product close to `-c`, whose low bits therefore matter."""
    if target.has_fma:
        return multiply_add(target, a, b, c)
    product, error = two_product(target, a, b)
    return (product + c) + error


def pair_quotient(target: Target, numerator: Pair, denominator: Pair) -> Pair:
    quotient = numerator[0] / denominator[0]
    remainder = cancelling_multiply_add(target, -quotient, denominator[0], numerator[0]) + numerator[1]
    return quotient, multiply_add(target, -quotient, denominator[1], remainder) / denominator[0]


def rounding_shift(x: Val) -> float:
    """Adding this rounds a small number to an integer, and leaves that integer in the low bits of the sum."""
    return 1.5 * 2.0 ** fraction_bits(x)


def nearest_integer(target: Target, x: Val, factor: Operand | None = None) -> Val:
    """The integer nearest to `x * factor`, which must be small beside `rounding_shift`."""
    shift = rounding_shift(x)
    return (x + shift if factor is None else multiply_add(target, x, factor, shift)) - shift
