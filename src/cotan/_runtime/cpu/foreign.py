"""Running a program on memory that another library owns, results included."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cotan._runtime.cpu import dispatch, engine
from cotan._runtime.cpu.executable import Executable
from cotan._runtime.cpu.image import as_native


@functools.cache
def _parts_of_a_call() -> list[Callable[..., Any]]:
    pointer, flag = ctypes.c_void_p, ctypes.c_bool
    signatures: dict[str, tuple[Any, ...]] = {
        dispatch.ACQUIRE: (pointer, pointer),
        dispatch.EXECUTE: (None, pointer, pointer, pointer, pointer),  # ctypes raises what it leaves
        dispatch.RELEASE: (None, pointer, pointer, flag),
    }
    return [ctypes.PYFUNCTYPE(*types)(engine.runtime().address(name)) for name, types in signatures.items()]


def _table_address(executable: Executable) -> int:
    return executable.entry.__self__[0].ctypes.data  # type: ignore[attr-defined]


def run_into(executable: Executable, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
    """Fill `results`, which are in C order. The caller vouches for every shape and dtype, and none depends on data."""
    inputs = [*map(as_native, arguments), *executable.bound]
    lengths = {
        ~axis: n for x, (_, axes) in zip(inputs, executable.inputs) for axis, n in zip(axes, x.shape) if axis < 0
    }
    sizes = (ctypes.c_int64 * len(lengths))(*map(lengths.get, range(len(lengths))))
    addresses = [x.ctypes.data for x in (*inputs, *results)]
    acquire, execute, release = _parts_of_a_call()
    table, has_succeeded = _table_address(executable), False
    context = acquire(table)
    try:
        execute(table, context, (ctypes.c_void_p * len(addresses))(*addresses), sizes)
        has_succeeded = True
    finally:
        release(table, context, has_succeeded)
