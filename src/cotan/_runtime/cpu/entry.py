"""A compiled program as a builtin function. This fills in the table that `dispatch` reads."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from cotan._codegen import abi
from cotan._runtime.cpu import context, dispatch, memory, pool
from cotan._runtime.cpu.engine import Library, runtime
from cotan._runtime.cpu.native import permanent, record
from cotan._support.debug import debugging
from cotan._support.private_apis import has_gil, slot_offset

_MethodDef = record("*name *function flags *doc")
_METH_FASTCALL, _METH_KEYWORDS = 0x80, 0x2


class _MemoryHandler(ctypes.Structure):
    """NumPy's PyDataMem_Handler. It is never the current handler, so it only resizes and frees."""

    _fields_ = [("name", ctypes.c_char * 127), ("version", ctypes.c_uint8)]
    _fields_ += [(name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")]


def _python_api(name: str, *parameters: type) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(ctypes.py_object, *parameters)((name, ctypes.pythonapi))


def _permanent_text(text: bytes) -> int:
    return ctypes.memmove(permanent(len(text) + 1), text, len(text))


@functools.cache
def _memory_handler() -> object:
    handler = _MemoryHandler.from_address(permanent(ctypes.sizeof(_MemoryHandler)))
    handler.name, handler.version = b"cotan", 1
    handler.realloc, handler.free = map(runtime().address, (memory.RESIZE_RESULT, memory.FREE_RESULT))
    new_capsule = _python_api("PyCapsule_New", *[ctypes.c_void_p] * 3)
    return new_capsule(ctypes.addressof(handler), _permanent_text(b"mem_handler"), None)


@functools.cache
def _function_name() -> int:
    return _permanent_text(b"compiled")


def function_maker(address: int, takes_keywords: bool = False) -> Callable[[tuple], Callable[..., Any]]:
    """Makes builtin functions of the native code at `address`, each from its `self`.

    CPython reads a function's definition even after it has dropped `self`, so the definition is never freed.
    """
    if not has_gil():
        raise RuntimeError("compiled calls need the GIL: start this free-threaded Python with PYTHON_GIL=1")
    method = _MethodDef.from_address(permanent(ctypes.sizeof(_MethodDef)))
    method.name, method.function = _function_name(), address
    method.flags = _METH_FASTCALL | (_METH_KEYWORDS if takes_keywords else 0)
    new_function = _python_api("PyCFunction_NewEx", ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return lambda owner: new_function(ctypes.addressof(method), owner, None)


@functools.cache
def _entry_maker() -> Callable[[tuple], Callable[..., Any]]:
    return function_maker(runtime().address(dispatch.ENTRY))


def _input_rows(inputs: Sequence[tuple[np.dtype, Sequence[int]]], bound: Sequence[np.ndarray]) -> list[int]:
    rows, seen = [], set()
    sources = [0] * (len(inputs) - len(bound)) + [id(array) for array in bound]
    for source, (dtype, shape) in zip(sources, inputs, strict=True):
        rows += [source, id(dtype), len(shape)]
        for axis in shape:
            rows.append(axis if axis >= 0 else dispatch.axis_code(~axis, first_use=axis not in seen))
            seen.add(axis)
    return rows


def _raise_too_large(dtype: np.dtype, rank: int, dims: int) -> NoReturn:
    shape = list((ctypes.c_int64 * rank).from_address(dims))
    raise MemoryError(f"not enough memory for a {dtype} result of shape {shape}")


def _guarded_side() -> int:
    if not debugging("guard"):
        return 0
    return memory.GUARD_START if debugging("underrun") else memory.GUARD_END


class _Resources:
    """What a function owns outside Python's heap."""

    def __init__(self, library: Library, table: ctypes.Structure) -> None:
        self.library, self.table = library, table
        self.free_contexts = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(runtime().address(context.FREE))

    def __del__(self) -> None:
        self.free_contexts(self.table.idle)


def make_entry(
    library: Library,
    inputs: Sequence[tuple[np.dtype, Sequence[int]]],
    results: Sequence[tuple[np.dtype, int]],
    slots: int,
    on_host: Callable[[int, int, list], object] | None,
    on_failure: Callable[[int, int, int], BaseException],
    box: type,
    *,
    bound: Sequence[np.ndarray] = (),
    release_gil: bool = True,
    single: bool = False,
) -> Callable[..., Any]:
    """The program as a function from arrays or boxes to boxes, or to NotImplemented if they do not fit it.

    A box is an instance of `box` that holds an array. An axis of an input is a length, or `~k` for symbolic size `k`.
    `bound` stands for the last inputs.
    """

    def raise_failure(recorded: int, site: int, a: int, b: int) -> NoReturn:
        raise on_failure(site, a, b) if recorded else RuntimeError("compiled code failed and recorded no reason")

    def add_late_results(boxes: tuple, late: list) -> object:
        return late[0] if single else (*boxes, *late)

    pool.thread_count()  # settles the default
    inputs = [(np.dtype(dtype), shape) for dtype, shape in inputs]
    results = [(np.dtype(dtype), rank) for dtype, rank in results]
    bound = tuple(bound)
    input_rows = np.array(_input_rows(inputs, bound), np.int64)
    result_rows = np.array([(id(dtype), rank, dtype.itemsize) for dtype, rank in results], np.int64)
    objects = {
        "box": box,
        "memory_handler": _memory_handler(),
        "on_host": on_host,
        "raise_failure": raise_failure,
        "raise_too_large": _raise_too_large,
        "add_late_results": add_late_results,
    }
    table = dispatch.Table(
        shapes=library.address(abi.SHAPES),
        main=library.address(abi.MAIN),
        arguments=len(inputs) - len(bound),
        inputs=len(inputs),
        results=len(results),
        sizes=max([0, *(-axis for _, shape in inputs for axis in shape)]),
        dims=sum(rank for _, rank in results),
        slots=slots,
        guarded=_guarded_side(),
        release_gil=release_gil,
        single=single,
        input_rows=input_rows.ctypes.data,
        result_rows=result_rows.ctypes.data,
        data_offset=slot_offset(box, "_data"),
        key_offset=slot_offset(box, "_key"),
        **{name: id(value) for name, value in objects.items()},
    )
    # The collector cannot see into an array, so it never frees the code while a finaliser could still call it.
    resources = np.array(_Resources(library, table), object)
    words = np.frombuffer(memoryview(table), np.int64)
    return _entry_maker()((words, resources, objects, inputs, results, bound, input_rows, result_rows))


def table_words(entry: Callable[..., Any]) -> np.ndarray:
    """The table of a function that `make_entry` gave."""
    return entry.__self__[0]  # type: ignore[attr-defined]
