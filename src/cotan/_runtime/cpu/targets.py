"""From the name of a processor to a `Target`."""

import dataclasses
import functools
import os
import re

from cotan._compiler.target import Target
from cotan._runtime.cpu.binding import locked_llvm, parsed
from cotan._runtime.cpu.system import system

_PROBE = """
define void @probe(ptr %a, ptr %b) "min-legal-vector-width"="512" "prefer-vector-width"="512" {
  %i = load <16 x i32>, ptr %a
  %j = mul <16 x i32> %i, %i
  store <16 x i32> %j, ptr %a
  %x = load double, ptr %b
  %y = call double @llvm.fmuladd.f64(double %x, double %x, double %x)
  store double %y, ptr %b
  ret void
}
"""


_BYTES_PROBE = """
define i32 @{0}_{1}(<16 x i8> %a, <16 x i8> %b) {{
  %x = {0} <16 x i8> %a to <16 x i32>
  %y = {1} <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}}
"""
_DOT_PRODUCTS_PROBE = f"""
{_BYTES_PROBE.format("zext", "sext")}
{_BYTES_PROBE.format("sext", "sext")}
define void @probe(ptr %a, ptr %b) "min-legal-vector-width"="512" "prefer-vector-width"="512" {{
  %i = load <32 x i16>, ptr %a
  %j = mul <32 x i16> %i, %i
  store <32 x i16> %j, ptr %a
  %x = load <16 x float>, ptr %b
  %y = fptrunc <16 x float> %x to <16 x bfloat>
  store <16 x bfloat> %y, ptr %b
  ret void
}}
"""
_REGISTERS = {16: "%xmm", 32: "%ymm", 64: "%zmm"}


def _probe(triple: str, cpu: str, features: str = "", ir: str = _PROBE) -> str:
    """LLVM does not list a processor's features, so see what it emits. An unknown name has none."""
    with locked_llvm() as llvm, parsed(llvm, ir) as module:
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, codemodel="default")
        return machine.emit_assembly(module)


def _with_x86_dot_products(target: Target, words: bool, vnni: bool = False, bf16: bool = False) -> Target:
    has = {
        "pmaddwd": words,
        "pmaddubsw": words and target.vector_bytes > 16 and not vnni,
        "vpdpbusd": vnni,
        # On Sapphire Rapids it multiplies half as many numbers a cycle as float32 code does.
        "vdpbf16ps": bf16 and not target.cpu.endswith("rapids"),
    }
    return dataclasses.replace(target, dot_products=tuple(name for name in has if has[name]))


def _with_dot_products(target: Target) -> Target:
    """LLVM aborts at an instruction that the target lacks, so take only those that it is seen to use."""
    code = _probe(target.triple, target.cpu, target.features, _DOT_PRODUCTS_PROBE)

    def uses(pattern: str) -> bool:
        return re.search(pattern, code) is not None

    if _is_x86(target.triple):
        words = uses(f"pmullw.*{_REGISTERS[target.vector_bytes]}")
        bf16 = target.vector_bytes == 64 and uses("vcvtneps2bf16")
        return _with_x86_dot_products(target, words, uses("vpdpbusd"), bf16)
    mixed = "usdot" if uses("usdot") else "usdot_by_sdot"
    for_bytes = ("sdot", "udot", mixed) if uses(r"\bsdot") else ()
    return dataclasses.replace(target, dot_products=(*for_bytes, "bfdot") if uses("bfcvt") else for_bytes)


def _x86(triple: str, cpu: str, features: str, vector_bytes: int, has_fma: bool) -> Target:
    wide = vector_bytes == 64
    return Target(triple, cpu, features, vector_bytes, 32 if wide else 16, has_fma, has_masks=wide)


def _neon(triple: str, cpu: str, features: str) -> Target:
    return Target(triple, cpu, features, 16, 32, has_fma=True, has_masks=False)


def _is_x86(triple: str) -> bool:
    architecture = triple.partition("-")[0]
    if architecture not in ("x86_64", "aarch64", "arm64"):
        raise ValueError(f"cannot compile for {triple!r}: the triple must start with x86_64, aarch64 or arm64")
    return architecture == "x86_64"


def _host_triple() -> str:
    with locked_llvm() as llvm:
        return llvm.get_process_triple() + system.triple_suffix


@functools.cache
def target_for(cpu: str | None, triple: str | None = None) -> Target:
    """The processor that LLVM calls `cpu`, or the baseline, of `triple` or of this machine."""
    triple = triple or _host_triple()
    is_x86 = _is_x86(triple)
    if cpu is None or cpu == "generic":
        if is_x86:
            return _with_x86_dot_products(_x86(triple, "x86-64", "", 16, has_fma=False), words=True)
        return _neon(triple, "generic", "")
    if is_x86:
        # In 64-bit mode LLVM aborts the process for a name it does not know.
        code = _probe("i686-unknown-linux-gnu", cpu)
        if "pmul" in code:
            vector_bytes = 64 if "%zmm" in code else 32 if "%ymm" in code else 16
            return _with_dot_products(_x86(triple, cpu, "+64bit", vector_bytes, has_fma="vfmadd" in code))
    elif "fmadd" in _probe(triple, cpu):
        return _with_dot_products(_neon(triple, cpu, ""))
    examples = "x86-64, x86-64-v3, x86-64-v4 or znver4" if is_x86 else "generic, neoverse-v1 or apple-m1"
    raise ValueError(f"LLVM knows no CPU {cpu!r} for {triple}; use a name such as {examples}")


def host_target() -> Target:
    """This machine, or the processor in COTAN_CPU without any instruction that this machine lacks."""
    return _host_target(os.environ.get("COTAN_CPU", "").strip().lower())


@functools.cache
def _host_target(cpu: str) -> Target:
    with locked_llvm() as llvm:
        triple, name, has = _host_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    if _is_x86(triple):
        vector_bytes = 64 if has.get("avx512f") else 32 if has.get("avx2") else 16
        host = _x86(triple, name, has.flatten(), vector_bytes, has_fma=bool(has.get("fma")))
        wide = vector_bytes == 64
        words, vnni = not wide or has.get("avx512bw"), has.get("avx512vnni" if wide else "avxvnni")
        host = _with_x86_dot_products(host, words, vnni, has.get("avx512bf16"))
    else:
        host = _with_dot_products(_neon(triple, name, has.flatten()))
    if cpu in ("", "native", name):
        return host
    try:
        named = target_for(cpu)
    except ValueError as error:
        raise ValueError(f"COTAN_CPU: {error}") from None
    # On AArch64, LLVM reports too few of the host's features to vouch for another processor's code.
    unchecked = not _is_x86(triple) and cpu != "generic"
    if unchecked or named.vector_bytes > host.vector_bytes or (named.has_fma and not host.has_fma):
        raise ValueError(f"COTAN_CPU: this machine ({name}) may not run code for {cpu!r}; unset it, or use 'generic'")
    lacking = [f"-{feature}" for feature in sorted(has) if not has[feature]]
    return _with_dot_products(dataclasses.replace(named, features=",".join(filter(None, [named.features, *lacking]))))
