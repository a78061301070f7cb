"""The thread pool.

A job's ticket is one more than the count of all earlier chunks. Its chunks are split into one share per
thread, and a chunk is claimed by raising the share's counter from the ticket. Counters only rise, so
nothing is reset between jobs and a late worker's claim on an old job fails by itself. The caller
waits for chunks, never for workers.

Say that a job has the ticket 41 and 10 chunks, for two threads. The second share is chunks 5 to 9. Its counter is at
most 41, left there by an earlier job. A thread that raises it to 42 runs chunk 5, the next to 43 chunk 6, and at 46 the
share is empty. The next job's ticket is 51, so a worker that still holds 41 finds nothing to claim.
"""

import ctypes
import operator
import os

from cotan._codegen import abi
from cotan._codegen.llvm.builder import I1, I32, I64, PTR, VOID, Function, Module, Val
from cotan._runtime.cpu import process
from cotan._runtime.cpu.native import (
    CACHE_LINE,
    View,
    atomic_load,
    atomic_store,
    atomic_update,
    compare_and_swap,
    define,
    permanent,
    record,
    return_if,
)
from cotan._runtime.cpu.system import system
from cotan._support.forks import register_at_fork

MAX_THREADS = 1024
SYMBOL = "cotan_pool"

_SPIN_NS, _YIELD_AFTER_NS = 200_000, 30_000
_FAN_OUT = 4  # each thread wakes this many, so that no one makes all the system calls
_PATIENCE = 8  # a worker stops stealing after this many empty shares in a row
_STACK_BYTES = 8 << 20
_JOIN_SPINS, _JOIN_YIELDS, _JOIN_SLEEP_US = 2000, 5000, 50

_Job = record("ticket *task *args chunks width")  # the ticket is 0 while the rest is being written
_Caller = record("busy posted workers")
_Share = record("claimed finished")  # `finished` counts the chunks of all jobs
# Where each part of the pool's memory starts. Parts that different threads write are on different lines.
_JOB, _CALLER, _ASLEEP = 0, CACHE_LINE, 2 * CACHE_LINE
_EXPECTED = _ASLEEP + 8 * MAX_THREADS  # what each share's `finished` will be after the current job
_SHARES = _EXPECTED + 8 * MAX_THREADS
_POOL_BYTES = _SHARES + CACHE_LINE * MAX_THREADS
address = permanent(_POOL_BYTES)


def set_thread_count(count: int) -> None:
    """Set the pool's size, the calling thread included. It applies once no compiled call is running."""
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the thread count must be from 1 to {MAX_THREADS}, not {count}")
    process.state.wanted_threads = count


def thread_count() -> int:
    if not process.state.wanted_threads:
        text = os.environ.get("COTAN_NUM_THREADS", "").strip()
        if text and not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
            raise ValueError(f"COTAN_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}")
        set_thread_count(int(text) if text else min(system.usable_cores(), MAX_THREADS))
    return process.state.wanted_threads


def _forget_workers() -> None:
    if any(ctypes.string_at(address + _CALLER, ctypes.sizeof(_Caller))):
        ctypes.memset(address, 0, _POOL_BYTES)


register_at_fork(after_in_child=_forget_workers)


def _part(fn: Function, offset: int | Val) -> Val:
    return fn.symbol(SYMBOL).offset(offset)


def _share(index: Val) -> View:
    return View(_Share, _part(index.fn, index * CACHE_LINE + _SHARES))


def _asleep(thread: Val) -> Val:
    return _part(thread.fn, thread * 8 + _ASLEEP)


def _pause(fn: Function) -> None:
    if system.is_x86:
        fn.call("llvm.x86.sse2.pause", VOID)
    else:
        fn.call("llvm.aarch64.isb", VOID, fn.const(15, I32))  # `yield` does not wait at all


def _share_range(index: Val, chunks: Val, width: Val) -> tuple[Val, Val]:
    """The first chunk of a share, and how many it has."""
    each, extra = chunks.binary("udiv", width), chunks.binary("urem", width)
    return index * each + index.intrinsic("smin", extra), each + (index < extra).convert("zext", I64)


def _define_take_part(module: Module) -> None:
    with define(module, "take_part", VOID, I64, I64, PTR, PTR, I64, I64, I64) as (fn, parameters):
        thread, ticket, task, args, chunks, width, patience = parameters
        with fn.loop(thread * _FAN_OUT + 1, ((thread + 1) * _FAN_OUT + 1).intrinsic("smin", width)) as other:
            flag = _asleep(other)
            with fn.when(atomic_load(flag, "seq_cst").ne(0), rare=True):
                atomic_store(flag, 0, "seq_cst")
                system.wake(flag)

        empty = fn.variable(fn.const(0))
        with fn.loop(thread, thread + width) as turn:
            index = (turn < width).select(turn, turn - width)
            share, (first, count) = _share(index), _share_range(index, chunks, width)
            ran = fn.variable(fn.const(0))
            with fn.forever() as exhausted:
                counter = atomic_load(share.at("claimed"))
                taken = (counter - ticket).intrinsic("smax", 0)
                fn.jump_if(taken >= count, exhausted)
                with fn.when(compare_and_swap(share.at("claimed"), counter, ticket + taken + 1)):
                    fn.call(task, VOID, args, first + taken, thread)
                    ran.set(ran.get() + 1)
                    fn.jump_if((taken + 1).eq(count), exhausted)
            empty.set(empty.get() + 1)
            with fn.when(ran.get().ne(0)):
                atomic_update("add", share.at("finished"), ran.get())
                empty.set(0)
            return_if(empty.get() >= patience)


def _define_worker(module: Module) -> None:
    with define(module, "worker", PTR, I64) as (fn, (thread,)):
        job = View(_Job, _part(fn, _JOB))
        seen, spins, deadline = (fn.variable(fn.const(0)) for _ in range(3))
        with fn.forever():
            ticket = atomic_load(job.at("ticket"))
            with fn.when(ticket > seen.get()):
                task, args = (atomic_load(job.at(name), type=PTR) for name in ("task", "args"))
                chunks, width = (atomic_load(job.at(name)) for name in ("chunks", "width"))
                with fn.when(atomic_load(job.at("ticket")).eq(ticket)):  # else the fields mix two jobs
                    seen.set(ticket)
                    with fn.when(thread < width):
                        fn.call("take_part", VOID, thread, ticket, task, args, chunks, width, fn.const(_PATIENCE))
                        spins.set(0)
                        deadline.set(0)
            _pause(fn)
            spins.set(spins.get() + 1)
            with fn.when((spins.get() & 63).eq(0)):
                now = system.nanoseconds(fn)
                with fn.when(deadline.get().eq(0)):
                    deadline.set(now + _SPIN_NS)
                with fn.when(now > deadline.get() - (_SPIN_NS - _YIELD_AFTER_NS)):
                    system.yield_core(fn)  # the caller may be waiting for this very core
                with fn.when(now > deadline.get()):
                    atomic_store(_asleep(thread), 1, "seq_cst")
                    with fn.when(atomic_load(job.at("ticket"), "seq_cst").eq(seen.get())):
                        system.wait(_asleep(thread))
                        deadline.set(0)
                    atomic_store(_asleep(thread), 0)


def _define_start(module: Module) -> None:
    """A worker that cannot be started is no error: the others take its share."""
    with define(module, "start_workers", VOID, I64) as (fn, (width,)):
        caller = View(_Caller, _part(fn, _CALLER))
        system.start_threads(fn.symbol("worker"), caller.workers + 1, width, _STACK_BYTES)
        caller.workers = width - 1


def _define_parallel(module: Module) -> None:
    with define(module, "wait_longer", VOID, PTR, I64) as (fn, (context, waited)):
        fn.call(abi.POLL, I32, context)  # a failure reaches the tasks through their own polls
        with fn.when(waited > _JOIN_SPINS + _JOIN_YIELDS):
            system.sleep(fn, _JOIN_SLEEP_US)
        system.yield_core(fn)

    with define(module, abi.PARALLEL, VOID, PTR, PTR, PTR, I64) as (fn, (context, task, args, chunks)):
        job, caller = View(_Job, _part(fn, _JOB)), View(_Caller, _part(fn, _CALLER))
        width = chunks.intrinsic("smin", process.view(fn).threads)
        has_pool = fn.variable(fn.const(0, I1))
        with fn.when(width > 1):
            has_pool.set(compare_and_swap(caller.at("busy"), 0, 1))
        with fn.when(~has_pool.get()):
            with fn.loop(0, chunks) as chunk:
                fn.call(task, VOID, args, chunk, fn.const(0))
            fn.ret()

        with fn.when(caller.workers + 1 < width, rare=True):
            fn.call("start_workers", VOID, width)
        ticket = caller.posted + 1
        caller.posted += chunks
        for name, value in ("ticket", 0), ("task", task), ("args", args), ("chunks", chunks), ("width", width):
            atomic_store(job.at(name), value)
        atomic_store(job.at("ticket"), ticket, "seq_cst")
        fn.call("take_part", VOID, fn.const(0), ticket, task, args, chunks, width, width)

        spins = fn.variable(fn.const(0))
        with fn.loop(0, width) as index:
            expected = _part(fn, index * 8 + _EXPECTED)
            expected.store(expected.load(I64) + _share_range(index, chunks, width)[1])
            with fn.forever() as finished:
                fn.jump_if(atomic_load(_share(index).at("finished")).eq(expected.load(I64)), finished)
                _pause(fn)
                spins.set(spins.get() + 1)
                with fn.when(spins.get() > _JOIN_SPINS, rare=True):
                    fn.call("wait_longer", VOID, context, spins.get())
        atomic_store(caller.at("busy"), 0)


def define_pool(module: Module) -> None:
    module.add_global(SYMBOL, "external global i8")
    _define_take_part(module)
    _define_worker(module)
    _define_start(module)
    _define_parallel(module)
