"""Steps that AVX-512 has an instruction for, each with a portable form."""

import math
import struct
from collections.abc import Callable, Sequence

from cotan._codegen.llvm.builder import I8, I16, I32, I64, Val
from cotan._codegen.llvm.maths.arithmetic import fraction_bits, rounding_shift, to_bits
from cotan._compiler.target import Target

_CURRENT_ROUNDING = 4
_MANTISSA_NEAR_ONE_OR_NAN = 0b1111  # vgetmant: the interval [3/4, 3/2), and NaN for a negative number


def _has_avx512(target: Target) -> bool:
    return target.has_masks and target.triple.startswith("x86_64")


def _exponent_bias(x: Val) -> int:
    return 127 if x.type.bits == 32 else 1023


def _window(x: Val, start: int, lanes: int) -> Val:
    """That many lanes of `x` from `start`, undefined past its end."""
    if x.type.lanes == 1:
        return Val(x.fn, x.type.times(lanes), "poison").with_lane(0, x)
    return x.shuffle([lane if lane < x.type.lanes else -1 for lane in range(start, start + lanes)])


def _by_register(emit: Callable[..., Val], *operands: Val, narrowest: int = 128) -> Val:
    """Apply `emit`, which needs whole registers, to operands of any number of lanes."""
    type = operands[0].type
    step = next((bits for bits in (128, 256) if bits >= max(narrowest, type.lanes * type.bits)), 512) // type.bits
    parts = [emit(*(_window(x, start, step) for x in operands)) for start in range(0, type.lanes, step)]
    while len(parts) > 1:
        joined = range(2 * parts[0].type.lanes)
        if len(parts) % 2:
            parts.append(parts[-1])
        parts = [left.shuffle(joined, right) for left, right in zip(parts[::2], parts[1::2])]
    return parts[0].shuffle(range(type.lanes))


def _avx512(name: str, *operands: Val, control: int | None = None) -> Val:
    def emit(*registers: Val) -> Val:
        fn, type = registers[0].fn, registers[0].type
        bits = type.bits * type.lanes
        controls = [] if control is None else [fn.const(control, I32)]
        unmasked = [fn.const(0, type), fn.const(-1, I16 if type.lanes == 16 else I8)]
        rounding = [fn.const(_CURRENT_ROUNDING, I32)] if bits == 512 else []
        callee = f"llvm.x86.avx512.mask.{name}.{'ps' if type.bits == 32 else 'pd'}.{bits}"
        return fn.call(callee, type, *registers, *controls, *unmasked, *rounding, pure=True)

    return _by_register(emit, *operands)


def power_of_two(n: Val, offset: int = 0) -> Val:
    """`2**(n + offset)` for a whole exponent in the normal range."""
    biased = n + (rounding_shift(n) + _exponent_bias(n) + offset)
    # A scalar is shifted as a vector, which saves the trip to an integer register and back.
    wide = _window(biased, 0, 128 // n.type.bits) if n.type.lanes == 1 else biased
    return (to_bits(wide) << fraction_bits(n)).convert("bitcast", n.type).shuffle(range(n.type.lanes))


def scale(target: Target, x: Val, n: Val) -> Val:
    """`x * 2**n` for an `x` near 1 and a whole `n` within twice the range of normal exponents."""
    if _has_avx512(target):
        return _avx512("scalef", x, n)
    biased = to_bits(n + (rounding_shift(n) + 2 * _exponent_bias(n)))
    half = biased.binary("lshr", 1)
    first, second = ((part << fraction_bits(x)).convert("bitcast", x.type) for part in (half, biased - half))
    return x * first * second


def scale_or_zero(target: Target, x: Val, n: Val, vanishes: Val) -> Val:
    """`scale`, or 0 for any `x` and `n` where it `vanishes`. Intel's processors are 20 times slower to underflow."""
    return scale(target, vanishes.select(0, x), n if _has_avx512(target) else vanishes.select(0, n))


def split_exponent(target: Target, x: Val) -> tuple[Val, Val]:
    """`(e, m)` with `x = 2**e * m` and `m` in [3/4, 3/2).

    Zero and infinity have an infinite `e` and a finite `m`. If `x` is negative or NaN, `e` or `m` is NaN.
    """
    if _has_avx512(target):
        mantissa = _avx512("getmant", x, control=_MANTISSA_NEAR_ONE_OR_NAN)
        return _avx512("getexp", x) - _avx512("getexp", mantissa), mantissa
    places, bias = fraction_bits(x), _exponent_bias(x)
    subnormal = x < 2.0 ** (1 - bias)
    # Adding half a binade carries into the exponent from 3/2 upwards.
    carried = to_bits(subnormal.select(x * 2.0**places, x)) + (1 << places - 1)
    three_quarters = ((bias - 1) << places) + (1 << places - 1)
    mantissa = ((carried & (1 << places) - 1) + three_quarters).convert("bitcast", x.type)
    biased = (carried.binary("lshr", places) | (bias + places) << places).convert("bitcast", x.type)
    exponent = biased - subnormal.select(2.0**places + bias + places, x.like(2.0**places + bias))
    special = (x < 0).select(math.nan, x.eq(0).select(-math.inf, x))
    return ((x > 0) & (x < math.inf)).select(exponent, special), mantissa


def lookup(target: Target, table: Sequence[float], shifted: Val) -> Val:
    """The entries of a table of 16 that the low four bits of `shifted` pick."""
    fn, element, index = shifted.fn, shifted.type.times(1), to_bits(shifted)

    def permute(picks: Val) -> Val:
        type = element.times(picks.type.lanes)
        if element.bits == 32:
            return fn.call("llvm.x86.avx512.permvar.sf.512", type, fn.vector(table, element), picks, pure=True)
        low, high = fn.vector(table[:8], element), fn.vector(table[8:], element)
        return fn.call("llvm.x86.avx512.vpermi2var.pd.512", type, low, picks, high, pure=True)

    if _has_avx512(target) and target.vector_bytes == 64:
        return _by_register(permute, index, narrowest=512)
    address = fn.symbol(fn.module.data(struct.pack("<16f" if element.bits == 32 else "<16d", *table)))
    entries = shifted
    for lane in range(shifted.type.lanes):
        entry = address.offset((index & 15).lane(lane).convert("zext", I64), element)
        entries = entries.with_lane(lane, fn.pure(element, f"load {element}, {entry}"))
    return entries
