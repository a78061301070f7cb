"""The half-precision conversions that LLVM calls on x86-64 where there is no instruction. libc has none."""

from cotan._codegen.llvm.builder import F16, F32, F64, I16, I32, I64, Module, Val
from cotan._compiler.target import Target
from cotan._runtime.cpu.native import define

SYMBOLS = ("__extendhfsf2", "__truncsfhf2", "__truncdfhf2")


def needs_conversions(target: Target) -> bool:
    """macOS has its own, with another calling convention."""
    return target.triple.startswith("x86_64") and not target.is_apple


def _widen(half: Val) -> Val:
    bits = half.convert("bitcast", I16).convert("zext", I32)
    magnitude = bits & 0x7FFF
    subnormal = (magnitude.convert("sitofp", F32) * 2.0**-24).convert("bitcast", I32)
    rebased = (magnitude << 13) + (magnitude >= 0x7C00).select(bits.like(224 << 23), 112 << 23)
    return ((magnitude < 0x400).select(subnormal, rebased) | ((bits & 0x8000) << 16)).convert("bitcast", F32)


def _narrow(double: Val) -> Val:
    """Rounds once, to nearest, ties to even."""
    size = double.intrinsic("fabs")
    bits = size.convert("bitcast", I64)
    normal = (bits - (1008 << 52) + ((1 << 41) - 1) + ((bits >> 42) & 1)) >> 42
    # Doubles near 2**28 are spaced as subnormal halves are, so the addition does the rounding.
    subnormal = (size + 2.0**28).convert("bitcast", I64) & 0x7FF
    number = (size < 2.0**-14).select(subnormal, normal.intrinsic("smin", 0x7C00))
    sign = (double.convert("bitcast", I64) >> 48) & 0x8000
    return (size.ne(size).select(0x7E00, number) | sign).convert("trunc", I16).convert("bitcast", F16)


def define_half_conversions(module: Module) -> None:
    widen, narrow_float, narrow_double = SYMBOLS
    with define(module, widen, F32, F16) as (fn, (x,)):
        fn.ret(_widen(x))
    with define(module, narrow_float, F16, F32) as (fn, (x,)):
        fn.ret(_narrow(x.convert("fpext", F64)))
    with define(module, narrow_double, F16, F64) as (fn, (x,)):
        fn.ret(_narrow(x))
