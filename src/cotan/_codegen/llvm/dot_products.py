"""The instructions that multiply the narrow numbers in two 32-bit lanes, and add the products to a third.

Integer totals wrap, as sums of int32 do. `pmaddubsw` alone can saturate, and gets only weights too small for that.
"""

from collections.abc import Callable

from cotan._codegen.llvm.builder import F32, I8, I16, Type, Val
from cotan._codegen.llvm.maths import multiply_add
from cotan._compiler.target import Target

_BFLOAT = Type("bfloat")
_FEWEST_LANES = 4
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PMADDUBSW = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
_SIGN_BITS = 0x80808080


def _split(words: Val, element: Type, count: int) -> Val:
    return words.reinterpret(element.times(words.type.lanes * count))


def _call(name: str, like: Val, *args: Val) -> Val:
    return like.fn.call(f"llvm.{name}", like.type, *args, pure=True)


def _pmaddwd(total: Val, a: Val, b: Val) -> Val:
    """With VNNI, LLVM joins the two instructions into `vpdpwssd`."""
    return total + _call(f"x86.{_PMADDWD[total.type.lanes]}", total, _split(a, I16, 2), _split(b, I16, 2))


def _pmaddubsw(total: Val, a: Val, b: Val) -> Val:
    lanes = total.type.lanes
    pairs = _call(
        f"x86.{_PMADDUBSW[lanes]}", total.fn.const(0, I16.times(2 * lanes)), _split(a, I8, 4), _split(b, I8, 4)
    )
    return total + _call(f"x86.{_PMADDWD[lanes]}", total, pairs, pairs.like(1))


def _vpdpbusd(total: Val, a: Val, b: Val) -> Val:
    return _call(f"x86.avx512.vpdpbusd.{32 * total.type.lanes}", total, total, a, b)


def _vdpbf16ps(total: Val, a: Val, b: Val) -> Val:
    name = f"x86.avx512bf16.dpbf16ps.{32 * total.type.lanes}"
    return _call(name, total, total, _split(a, _BFLOAT, 2), _split(b, _BFLOAT, 2))


def _neon_bytes(name: str) -> Callable[[Val, Val, Val], Val]:
    intrinsic = f"aarch64.neon.{name}.v4i32.v16i8"
    return lambda total, a, b: _call(intrinsic, total, total, _split(a, I8, 4), _split(b, I8, 4))


def _usdot_by_sdot(total: Val, a: Val, b: Val) -> Val:
    """`a * b` is `(a - 128) * b - (-128) * b`. The rows of a tile share the second product."""
    sdot = _neon_bytes("sdot")
    return sdot(total, a ^ _SIGN_BITS, b) - sdot(total.like(0), a.like(_SIGN_BITS), b)


def _bfdot(total: Val, a: Val, b: Val) -> Val:
    return _call("aarch64.neon.bfdot.v4f32.v8bf16", total, total, _split(a, _BFLOAT, 2), _split(b, _BFLOAT, 2))


_INSTRUCTIONS: dict[str, Callable[[Val, Val, Val], Val]] = {
    "pmaddwd": _pmaddwd,
    "pmaddubsw": _pmaddubsw,
    "vpdpbusd": _vpdpbusd,
    "vdpbf16ps": _vdpbf16ps,
    **{name: _neon_bytes(name) for name in ("sdot", "udot", "usdot")},
    "usdot_by_sdot": _usdot_by_sdot,
    "bfdot": _bfdot,
}


def add_dot_product(name: str, total: Val, a: Val, b: Val) -> Val:
    lanes = total.type.lanes
    picks = [at % lanes for at in range(max(lanes, _FEWEST_LANES))]
    return _INSTRUCTIONS[name](*(x.splat(lanes).shuffle(picks) for x in (total, a, b))).shuffle(range(lanes))


def add_bfloat16_pairs(target: Target, total: Val, a: Val, b: Val) -> Val:
    """What the bfloat16 instructions compute, but with subnormal numbers kept."""
    for x, y in ((a << 16, b << 16), (a & 0xFFFF0000, b & 0xFFFF0000)):
        total = multiply_add(target, x.convert("bitcast", F32), y.convert("bitcast", F32), total)
    return total
