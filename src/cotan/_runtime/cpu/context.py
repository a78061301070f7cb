"""The context of one call: its slots, its children, its first failure and its way back to Python."""

import ctypes

from cotan._codegen import abi
from cotan._codegen.llvm.builder import I1, I32, I64, PTR, VOID, Module, Val
from cotan._runtime.cpu import memory, process
from cotan._runtime.cpu.native import (
    View,
    atomic_load,
    atomic_store,
    call_python,
    compare_and_swap,
    decref,
    define,
    record,
    return_if,
)
from cotan._runtime.cpu.system import system

NEW = "cotan_context_new"  # ptr (i64 slots, i64 guarded, i64 scratch_words)
FREE = "cotan_context_free"  # void (ptr context), and those after it in the idle list

# The slots follow the record, then a pointer per child, then the entry's scratch words.
Context = record(
    "*root slots threads guarded *children *scratch "
    # The rest is used in a root alone.
    "*next_idle *on_host *state "
    "failed site a b "
    "raised "  # a Python exception waits in the calling thread's state
    "next_signal_check"
)
_SIGNAL_INTERVAL_NS = 30_000_000


def _slot(context: Val, index: Val) -> View:
    return View(memory.Block, context.offset(index * memory.BLOCK_BYTES + ctypes.sizeof(Context)))


def _root(context: Val) -> View:
    return View(Context, View(Context, context).root)


def _define_lifetime(module: Module) -> None:
    with define(module, NEW, PTR, I64, I64, I64) as (fn, (slots, guarded, scratch_words)):
        threads = process.view(fn).threads
        size = slots * memory.BLOCK_BYTES + (threads + scratch_words) * 8 + ctypes.sizeof(Context)
        context = View(Context, fn.call("calloc", PTR, fn.const(1), size))
        return_if(context.pointer.eq(0), 0)
        context.root, context.slots, context.threads, context.guarded = context.pointer, slots, threads, guarded
        context.children = _slot(context.pointer, slots).pointer
        context.scratch = context.children.offset(threads, PTR)
        fn.ret(context.pointer)

    with define(module, FREE, VOID, PTR) as (fn, (pointer,)):
        return_if(pointer.eq(0))
        context = View(Context, pointer)
        with fn.loop(0, context.slots) as index:
            fn.call(memory.RELEASE, VOID, _slot(pointer, index).pointer)
        with fn.loop(0, context.threads) as index:
            fn.call(FREE, VOID, context.children.offset(index, PTR).load(PTR))
        fn.call(FREE, VOID, context.next_idle)
        fn.call("free", VOID, pointer)

    # Children belong to their parent, not the root: every nested job runs as its own thread 0.
    with define(module, abi.CHILD, PTR, PTR, I64) as (fn, (pointer, thread)):
        context = View(Context, pointer)
        place = context.children.offset(thread, PTR)
        known = place.load(PTR)
        return_if(known.ne(0), known)
        child = View(Context, fn.call(NEW, PTR, context.slots, context.guarded, fn.const(0)))
        with fn.when(child.pointer.eq(0)):
            fn.call(abi.FAIL, VOID, pointer, *map(fn.const, (abi.OUT_OF_MEMORY, 0, ctypes.sizeof(Context))))
            fn.ret(child.pointer)
        child.root = context.root
        place.store(child.pointer)
        fn.ret(child.pointer)


def _define_reserve(module: Module) -> None:
    with define(module, "grow_slot", PTR, PTR, I64, I64) as (fn, (context, index, size)):
        slot = _slot(context, index)
        with fn.when(fn.call(memory.GROW, I1, slot.pointer, size, View(Context, context).guarded)):
            fn.ret(slot.data)
        fn.call(abi.FAIL, VOID, context, fn.const(abi.OUT_OF_MEMORY), index, size)
        fn.ret(fn.const(0, PTR))

    with define(module, abi.RESERVE, PTR, PTR, I64, I64) as (fn, (context, index, size)):
        slot = _slot(context, index)
        data = slot.data
        with fn.when(size.compare("ugt", slot.capacity) | data.eq(0), rare=True):
            fn.ret(fn.call("grow_slot", PTR, context, index, size))
        fn.ret(data)


def _define_failure(module: Module) -> None:
    with define(module, abi.FAIL, VOID, PTR, I64, I64, I64) as (fn, (context, site, a, b)):
        root = _root(context)
        with fn.when(compare_and_swap(root.at("failed"), 0, 1)):
            root.site, root.a, root.b = site, a, b

    with define(module, abi.FAILED, I32, PTR) as (fn, (context,)):
        fn.ret(atomic_load(_root(context).at("failed")).convert("trunc", I32))


def _define_python_calls(module: Module) -> None:
    """Neither function enters Python after a failure, so a pending exception is left as it is."""

    def leave_python(root: View, gil: Val, raised: Val) -> None:
        fn = gil.fn
        with fn.when(raised):
            root.raised = 1
            atomic_store(root.at("failed"), 1)
        fn.call("PyGILState_Release", VOID, gil)
        fn.ret(raised.convert("zext", I32))

    with define(module, abi.POLL, I32, PTR) as (fn, (context,)):
        root = _root(context)
        return_if(atomic_load(root.at("failed")).ne(0), 1)
        return_if(system.thread_id(fn).ne(process.view(fn).main_thread), 0)
        now, due = system.nanoseconds(fn), root.next_signal_check
        return_if(now < due, 0)
        root.next_signal_check = now + _SIGNAL_INTERVAL_NS
        return_if(due.eq(0), 0)  # the first poll of a call only starts the clock
        gil = fn.call("PyGILState_Ensure", I32)
        leave_python(root, gil, fn.call("PyErr_CheckSignals", I32).ne(0))

    with define(module, abi.HOST, I32, PTR, I64, PTR) as (fn, (context, site, words)):
        root = _root(context)
        return_if(atomic_load(root.at("failed")).ne(0), 1)
        gil = fn.call("PyGILState_Ensure", I32)
        with fn.when(root.state.eq(0)):
            root.state = fn.call("PyList_New", PTR, fn.const(0))
        # If there is no list, the call gives null and keeps the MemoryError.
        answer = call_python(root.on_host, site, words.convert("ptrtoint", I64), root.state)
        decref(answer)
        leave_python(root, gil, answer.eq(0))


def define_context(module: Module) -> None:
    _define_lifetime(module)
    _define_reserve(module)
    _define_failure(module)
    _define_python_calls(module)
    with define(module, abi.THREADS, I64) as (fn, _):
        fn.ret(process.view(fn).threads)
