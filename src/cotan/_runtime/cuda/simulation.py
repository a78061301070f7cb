"""Turning the LLVM IR of GPU kernels into code that a CPU runs, with nothing changed but the GPU's own instructions.

A kernel whose threads meet becomes a coroutine that suspends at each barrier and shuffle. A warp runs ahead until its
block's next barrier, and blocks and threads run in changing orders, so that a missing barrier gives a wrong result.
Threads that wait at different places are a fault, as they may hang a GPU.
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager

from cotan._codegen.llvm.builder import F32, I1, I32, I64, PTR, VOID, Function, Module, Type, Val
from cotan._codegen.ptx.kernels import BLOCK, WARP
from cotan._codegen.ptx.threads import BARRIER, BLOCK_NUMBER, SHUFFLE, THREAD, WARP_BARRIER

_KERNEL = re.compile(r"define ptx_kernel void @(\w+)\((.*?)\) [^\n]*\nentry:\n(.*?)\n}", re.DOTALL)
_MEETING = re.compile(
    rf"  (?:(%\w+) = )?call \w+ @({BARRIER}|{WARP_BARRIER}|{SHUFFLE})\((.*)\)\n  br label %(\w+)\n\w+:"
)
_FLOAT_ATOMIC = re.compile(r"atomicrmw fadd (ptr \S+, float \S+) .*")
_SUSPEND = """  %state.{0} = call i8 @llvm.coro.suspend(token none, i1 {1})
  switch i8 %state.{0}, label %suspended [i8 0, label %{0}]
{0}:"""
_COROUTINE = """define internal ptr @{name}({parameters}) presplitcoroutine {{
entry:
{allocas}
  %id = call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)
  %bytes = call i64 @llvm.coro.size.i64()
  %frame = call ptr @malloc(i64 %bytes)
  %handle = call ptr @llvm.coro.begin(token %id, ptr %frame)
{start}
{body}
finished:
{end}
  unreachable
suspended:
  call void @llvm.coro.end(ptr %handle, i1 false, token none)
  ret ptr %handle
}}"""
_SUPPORT = f"""
@thread = internal global i32 0
@block = internal global i32 0
@place = internal global i64 0
@offered = internal global [{WARP} x i32] zeroinitializer
@published = internal global [{WARP} x i32] zeroinitializer
@coroutines = internal global [{BLOCK} x ptr] zeroinitializer
declare ptr @malloc(i64)

define internal ptr @lane(ptr %words, i32 %distance) {{
  %thread = load i32, ptr @thread
  %other = xor i32 %thread, %distance
  %lane = and i32 %other, {WARP - 1}
  %word = getelementptr i32, ptr %words, i32 %lane
  ret ptr %word
}}
"""


def for_cpu(ir: str) -> str:
    """Each kernel `k` gets `i32 run_k(ptr words, i64 blocks, i64 threads)`, which gives 1 if threads diverged."""
    runners = Module()

    def convert(kernel: re.Match[str]) -> str:
        name, parameters, body = kernel.groups()
        meets, types = bool(_MEETING.search(body)), [Type(x.split()[0]) for x in parameters.split(",") if x]
        _define_runner(runners, name, types, meets, dict(re.findall(r"@(shared(\d+))", body)))
        if meets:
            return _coroutine(name, parameters, body)
        return f"define internal void @{name}({parameters}) {{\nentry:\n{body}\n}}"

    ir, float_atomics = _FLOAT_ATOMIC.subn(r"call float @add_flushing(\1)", ir)
    if float_atomics:
        _define_add_flushing(runners)
    ir = _KERNEL.sub(convert, ir)
    ir = ir.replace(f"call i32 @{THREAD}()", "load i32, ptr @thread")
    ir = ir.replace(f"call i32 @{BLOCK_NUMBER}()", "load i32, ptr @block")
    ir = re.sub(r"addrspacecast ptr addrspace\(3\) (@\w+) to ptr", r"getelementptr i8, ptr \1, i64 0", ir)
    ir = re.sub(r"(?m)^declare .*@llvm\.nvvm\..*$", "", ir).replace("addrspace(3) ", "")
    return ir + _SUPPORT + re.sub(r"(?m)^declare .*@kernel\d+\(.*$", "", str(runners))


def _define_add_flushing(module: Module) -> None:
    """A GPU's atomic sum of float32 in global memory takes subnormal operands and results for 0."""

    def flushed(x: Val) -> Val:
        return ((x > -(2.0**-126)) & (x < 2.0**-126)).select(x * 0.0, x)

    fn = Function(module, F32)
    address, term = fn.parameter(PTR), fn.parameter(F32)
    old = address.load(F32)
    address.store(flushed(flushed(old) + flushed(term)))
    fn.ret(old)
    module.define("add_flushing", fn, linkage="internal")


def _coroutine(name: str, parameters: str, body: str) -> str:
    places = itertools.count(1)

    def suspend(meeting: re.Match[str]) -> str:
        """`@place` says where the thread waits: above 0 for its block, below 0 for its warp."""
        result, callee, operands, label = meeting.groups()
        lines = [
            f"  store i64 {next(places) * (1 if callee == BARRIER else -1)}, ptr @place",
            _SUSPEND.format(label, "false"),
        ]
        if callee == SHUFFLE:
            _, value, distance, _ = operands.split(", ")
            lines.insert(0, f"  {result}.own = call ptr @lane(ptr @offered, i32 0)\n  store {value}, ptr {result}.own")
            lines.append(f"  {result}.other = call ptr @lane(ptr @published, {distance})")
            lines.append(f"  {result} = load i32, ptr {result}.other")
        return "\n".join(lines)

    lines = _MEETING.sub(suspend, body).replace("ret void", "br label %finished").splitlines()
    return _COROUTINE.format(
        name=name,
        parameters=parameters,
        allocas="\n".join(line for line in lines if " = alloca " in line),
        start=_SUSPEND.format("started", "false"),
        body="\n".join(line for line in lines if " = alloca " not in line).replace(", %entry]", ", %started]"),
        end=_SUSPEND.format("never", "true"),
    )


@contextmanager
def _in_either_order(fn: Function, count: Val, forwards: Val) -> Iterator[Val]:
    with fn.loop(0, count) as at:
        yield forwards.select(at, count - 1 - at)


def _define_runner(module: Module, name: str, types: list[Type], meets: bool, shared: dict[str, str]) -> None:
    fn = Function(module, I32)
    words, blocks, threads = fn.parameter(PTR), fn.parameter(I64), fn.parameter(I64)
    arguments = [words.offset(at, I64).load(type) for at, type in enumerate(types)]
    with _in_either_order(fn, blocks, fn.const(0, I1)) as block:
        fn.symbol("block").store(block.convert("trunc", I32))
        forwards = (block & 1).ne(0)
        for memory, nbytes in shared.items():  # what nothing wrote reads as NaN
            fn.fill_bytes(fn.symbol(memory), 0xFF, fn.const(int(nbytes)))
        with _in_either_order(fn, threads, forwards) as thread:
            fn.symbol("thread").store(thread.convert("trunc", I32))
            coroutine = fn.call(name, PTR if meets else VOID, *arguments)
            if meets:
                fn.symbol("coroutines").offset(thread, PTR).store(coroutine)
        if meets:
            diverged = fn.call(_block_runner(module), I1, threads, forwards)
            with fn.loop(0, threads) as thread:
                fn.call("free", VOID, fn.symbol("coroutines").offset(thread, PTR).load(PTR))
            with fn.when(diverged):
                fn.ret(fn.const(1, I32))
    fn.ret(fn.const(0, I32))
    module.define(f"run_{name}", fn)


def _block_runner(module: Module) -> str:
    fn = Function(module, I1)
    threads, forwards = fn.parameter(I64), fn.parameter(I1)
    unset = 1 << 40

    def agree(agreed: Val, place: Val) -> None:
        with fn.when(agreed.load(I64).ne(unset) & agreed.load(I64).ne(place)):
            fn.ret(fn.const(1, I1))
        agreed.store(place)

    of_block, of_warp = fn.alloca(I64), fn.alloca(I64)
    with fn.forever() as finished:
        of_block.store(fn.const(unset))
        with _in_either_order(fn, threads.binary("udiv", WARP), forwards) as warp:
            with fn.forever() as at_barrier:
                of_warp.store(fn.const(unset))
                with _in_either_order(fn, fn.const(WARP), forwards) as lane:
                    thread = warp * WARP + lane
                    fn.symbol("thread").store(thread.convert("trunc", I32))
                    fn.symbol("place").store(fn.const(0))
                    fn.call("llvm.coro.resume", VOID, fn.symbol("coroutines").offset(thread, PTR).load(PTR))
                    agree(of_warp, fn.symbol("place").load(I64))
                fn.symbol("published").store(fn.symbol("offered").load(I32.times(WARP)))
                fn.jump_if(of_warp.load(I64) >= 0, at_barrier)
            agree(of_block, of_warp.load(I64))
        fn.jump_if(of_block.load(I64).eq(0), finished)
    fn.ret(fn.const(0, I1))
    return module.share("run_block", fn, "noinline")
