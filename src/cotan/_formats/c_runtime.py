"""The code around an exported program: its two public functions, and the little of the runtime that it calls."""

from collections.abc import Callable, Sequence

from cotan._codegen import abi
from cotan._codegen.llvm.builder import I32, I64, PTR, VOID, Function, Module, Val
from cotan._codegen.llvm.program import Printed
from cotan._codegen.llvm.scope import Scope
from cotan._compiler.program import THREADS
from cotan._compiler.target import Target
from cotan._formats.c_interface import Interface, status_code
from cotan._runtime.cpu import half
from cotan._runtime.cpu.native import View, define, record, return_if
from cotan._statements.tree import Check

_Context = record("*workspace *slots status")
_Slot = record("*data capacity *base")
_SLOT_WORDS = 3

# Windows grows a stack one page at a time, so a function with a larger frame first has this touch each page of its
# `rax` bytes. MinGW and Microsoft's library call it by different names, so an object with its own links with either.
_STACK_PROBE = """.text
___chkstk_ms:
    movq %rsp, %r10
    movq %rsp, %r11
    subq %rax, %r11
1:  subq $4096, %r10
    cmpq %r11, %r10
    cmovbq %r11, %r10
    testb %al, (%r10)
    cmpq %r11, %r10
    ja 1b
    retq"""


class PrivateModule(Module):
    """Exports nothing unless told to, so that several models link into one program."""

    def define(self, name: str, fn: Function, attributes: str = "", linkage: str = "internal") -> None:
        super().define(name, fn, attributes, linkage)


def _aligned(base: Val) -> Val:
    return base.offset(-base.convert("ptrtoint", I64) & (abi.ALIGNMENT - 1))


def _slot(context: View, index: Val) -> View:
    return View(_Slot, context.slots.offset(index * _SLOT_WORDS, I64))


def _define_reserve(module: Module) -> None:
    """Slot 0 is the caller's workspace. The others grow on the heap."""
    with define(module, abi.RESERVE, PTR, PTR, I64, I64) as (fn, (pointer, index, size)):
        context = View(_Context, pointer)
        return_if(size < 0, 0)
        return_if(index.eq(0), _aligned(context.workspace))
        slot = _slot(context, index)
        old = slot.capacity
        return_if((size <= old) & slot.data.ne(0), slot.data)
        capacity = size.intrinsic("smax", old + (old >> 1))
        base = fn.call("malloc", PTR, capacity + abi.ALIGNMENT)
        return_if(base.eq(0), 0)
        with fn.when(old.ne(0)):
            fn.call("memcpy", PTR, _aligned(base), slot.data, old)
        fn.call("free", VOID, slot.base)
        slot.data, slot.capacity, slot.base = _aligned(base), capacity, base
        fn.ret(slot.data)


def _define_failure(printed: Printed) -> None:
    module = printed.module
    statuses = [status_code(site.error) if isinstance(site, Check) else 0 for site in printed.sites]
    with define(module, abi.FAIL, VOID, PTR, I64, I64, I64) as (fn, (context, site, _, _)):
        table = fn.symbol(module.data(b"".join(status.to_bytes(8, "little") for status in statuses)))
        View(_Context, context).status = table.offset(site, I64).load(I64)
    with define(module, abi.POLL, I32, PTR) as (fn, _):
        fn.ret(fn.const(0, I32))


def _define_half_conversions(module: Module) -> None:
    """Calls to these appear only after the passes, which would by then have dropped them as unused."""
    half.define_half_conversions(module)
    kept = ", ".join(f"ptr @{name}" for name in half.SYMBOLS)
    definition = f'appending global [{len(half.SYMBOLS)} x ptr] [{kept}], section "llvm.metadata"'
    module.add_global("llvm.compiler.used", definition)


def _sizes_fit(printed: Printed, given: Val) -> Val:
    dims = given.fn.alloca(f"[{sum(len(output.shape) for output in printed.program.outputs)} x i64]")
    return given.fn.call(abi.SHAPES, I32, given, dims).ne(0)


def _define_workspace_bytes(printed: Printed, interface: Interface) -> None:
    fn = Function(printed.module, I64)
    given, scope = fn.parameter(PTR).offset(len(interface.inputs), PTR), Scope(fn, printed.target)
    return_if(~_sizes_fit(printed, given), 0)
    scope.symbols = {symbol: given.offset(at, I64).load(I64) for at, symbol in enumerate(interface.symbols)}
    scope.symbols[THREADS] = fn.const(1)
    plan = printed.plans[0]
    size = scope.bytes(plan.arena_bytes, [buffer.type.nbytes for buffer in plan.offsets])
    fn.ret((size < 0).select(0, size + abi.ALIGNMENT))
    printed.module.define(f"{interface.name}_workspace_bytes", fn, linkage="")


def _define_run(printed: Printed, interface: Interface, stored: Callable[[Function], Sequence[Val | None]]) -> None:
    fn = Function(printed.module, I32)
    inputs, outputs, workspace = (fn.parameter(PTR) for _ in range(3))
    given = inputs.offset(len(interface.inputs), PTR)
    return_if(~_sizes_fit(printed, given), status_code("shape"))

    addresses = list(stored(fn))
    for at, default in enumerate(addresses[: len(interface.inputs)]):
        passed = inputs.offset(at, PTR).load(PTR)
        addresses[at] = passed if default is None else passed.eq(0).select(default, passed)
    addresses += [outputs.offset(at, PTR).load(PTR) for at in range(len(interface.outputs))]
    buffers = fn.alloca(f"[{len(addresses)} x ptr]")
    for at, address in enumerate(addresses):
        assert address is not None
        buffers.offset(at, PTR).store(address)

    context = View(_Context, fn.alloca("[3 x i64]"))
    context.workspace, context.slots = workspace, fn.alloca(f"[{printed.slots * _SLOT_WORDS} x i64]")
    context.status = status_code("memory")  # any other failure records its own
    with fn.loop(0, printed.slots) as index:
        slot = _slot(context, index)
        slot.data = slot.capacity = slot.base = 0
    failed = fn.call(abi.MAIN, I32, context.pointer, buffers, given).ne(0)
    with fn.loop(1, printed.slots) as index:
        fn.call("free", VOID, _slot(context, index).base)
    fn.ret(failed.select(context.status.convert("trunc", I32), status_code("ok")))
    printed.module.define(f"{interface.name}_run", fn, linkage="")


def define_runtime(printed: Printed, interface: Interface, stored: Callable[[Function], Sequence[Val | None]]) -> None:
    """`stored` gives an address for each input of the program: of a weight, of a default, or None."""
    _define_reserve(printed.module)
    _define_failure(printed)
    _define_workspace_bytes(printed, interface)
    _define_run(printed, interface, stored)
    if half.needs_conversions(printed.target):
        _define_half_conversions(printed.module)


def assembly_for(target: Target) -> str:
    """What has to stand before the module's IR."""
    if not (target.is_windows and target.triple.startswith("x86_64")):
        return ""
    return "".join(f'module asm "{line}"\n' for line in _STACK_PROBE.splitlines())
