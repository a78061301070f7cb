"""Running a program on memory that another library owns, results included: from Python, or as a C function."""

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cotan._codegen.abi import ALIGNMENT
from cotan._codegen.llvm.builder import I1, I32, I64, PTR, VOID, Function, Module, Val
from cotan._codegen.llvm.program import UNCACHED_BYTES
from cotan._ir.dtypes import as_native
from cotan._runtime.cpu import dispatch, engine
from cotan._runtime.cpu.context import Context
from cotan._runtime.cpu.entry import table_words
from cotan._runtime.cpu.executable import Executable
from cotan._runtime.cpu.native import View, atomic_load, compare_and_swap, define, return_if
from cotan._runtime.cpu.system import system


@functools.cache
def _parts_of_a_call() -> list[Callable[..., Any]]:
    pointer, flag = ctypes.c_void_p, ctypes.c_bool
    signatures: dict[str, tuple[Any, ...]] = {
        dispatch.ACQUIRE: (pointer, pointer),
        dispatch.EXECUTE: (None, pointer, pointer, pointer, pointer),  # ctypes raises what it leaves
        dispatch.RELEASE: (None, pointer, pointer, flag),
    }
    return [ctypes.PYFUNCTYPE(*types)(engine.runtime().address(name)) for name, types in signatures.items()]


def run_into(executable: Executable, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
    """Fill `results`, which are in C order. The caller vouches for every shape and dtype, and none depends on data."""
    if any(y.nbytes >= UNCACHED_BYTES and y.ctypes.data % ALIGNMENT for y in results):  # streaming stores would fault
        for y, computed in zip(results, executable.run(arguments), strict=True):
            y[...] = computed._data
        return
    inputs = [*map(as_native, arguments), *executable.bound]
    axes = (pair for x, (_, shape) in zip(inputs, executable.inputs) for pair in zip(shape, x.shape))
    lengths = {~axis: length for axis, length in axes if axis < 0}
    sizes = (ctypes.c_int64 * len(lengths))(*[lengths[at] for at in range(len(lengths))])
    addresses = [x.ctypes.data for x in (*inputs, *results)]
    acquire, execute, release = _parts_of_a_call()
    table, has_succeeded = table_words(executable.entry).ctypes.data, False
    context = acquire(table)
    try:
        execute(table, context, (ctypes.c_void_p * len(addresses))(*addresses), sizes)
        has_succeeded = True
    finally:
        release(table, context, has_succeeded)


_MOST_THREADS = 256  # that keep a context; any more take Python's lock at each call
_C_NAME = "cotan_c_function"


class CFunction:
    """`int64 f(int64 length..., void* input..., void* result..., void* unused)` at `address`, for any thread.

    The program has fixed sizes, and its last result is an int64, which `f` returns. It returns `on_failure` if the
    program fails or the lengths are not `lengths`. Only a thread's first call takes Python's lock, to get a context.
    """

    def __init__(self, executable: Executable, lengths: Sequence[int], on_failure: int) -> None:
        assert not executable.aligned_results
        self._executable, self._table = executable, table_words(executable.entry).ctypes.data
        _, _, self._release = _parts_of_a_call()
        self._contexts = np.zeros((_MOST_THREADS, 2), np.int64)  # each row is a thread's id and its context
        module, bound = Module(), [x.ctypes.data for x in executable.bound]
        arguments, results = len(executable.inputs) - len(bound), len(executable.printed.program.outputs) - 1
        # Addresses are read from memory, so that the code is the same in every process, and is found on disk.
        self._addresses = np.array([self._table, self._contexts.ctypes.data, *bound], np.uint64)
        module.add_global("addresses", "global ptr null")
        with define(module, _C_NAME, I64, *[I64] * len(lengths), *[PTR] * (arguments + results + 1)) as (fn, given):
            for length, expected in zip(given, lengths):
                return_if(length.ne(expected), on_failure)
            known, status = fn.symbol("addresses").load(PTR), fn.variable(fn.const(0))
            table, contexts, *constants = (known.offset(at, PTR).load(PTR) for at in range(len(self._addresses)))
            pointers = given[len(lengths) : -1]
            buffers = fn.alloca(f"[{len(pointers) + len(bound) + 1} x ptr]")
            for at, pointer in enumerate([*pointers[:arguments], *constants, *pointers[arguments:], status.address]):
                buffers.offset(at, PTR).store(pointer)
            return_if(~_run_on_this_thread(table, contexts, buffers), on_failure)
            fn.ret(status.get())
        self._library = engine.load_beside_runtime(str(module))
        ctypes.c_void_p.from_address(self._library.address("addresses")).value = self._addresses.ctypes.data
        self.address = self._library.address(_C_NAME)

    def __del__(self) -> None:
        for context in self._contexts[:, 1].tolist():
            if context:
                self._release(self._table, context, False)


def _run_on_this_thread(table: Val, contexts: Val, buffers: Val) -> Val:
    """Whether the program succeeded."""
    fn = table.fn
    thread, found = system.thread_id(fn), fn.label()
    spare = fn.variable(fn.const(0, PTR))
    place = fn.variable(spare.address)
    with fn.loop(0, _MOST_THREADS) as at:
        row = contexts.offset(at * 2, I64)
        with fn.when(atomic_load(row).eq(0)):
            compare_and_swap(row, 0, thread)
        with fn.when(atomic_load(row).eq(thread)):
            place.set(row.offset(1, I64))
            fn.jump(found)
    fn.enter(found)
    with fn.when(place.get().load(PTR).eq(0)), _holding_the_gil(fn):
        place.get().store(fn.call(dispatch.ACQUIRE, PTR, table))
    context, has_succeeded = View(Context, place.get().load(PTR)), fn.variable(fn.const(0, I1))
    with fn.when(context.pointer.ne(0)):
        status = fn.call(View(dispatch.Table, table).main, I32, context.pointer, buffers, buffers)
        has_succeeded.set(status.eq(0) & context.failed.eq(0))
        with fn.when(~has_succeeded.get() | spare.get().ne(0)), _holding_the_gil(fn):
            fn.call(dispatch.RELEASE, VOID, table, context.pointer, has_succeeded.get())
            place.get().store(fn.const(0, PTR))
    return has_succeeded.get()


@contextmanager
def _holding_the_gil(fn: Function) -> Iterator[None]:
    """An exception has no caller to go to, and is dropped."""
    state = fn.call("PyGILState_Ensure", I32)
    yield
    fn.call("PyErr_Clear", VOID)
    fn.call("PyGILState_Release", VOID, state)
