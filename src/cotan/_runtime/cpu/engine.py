"""From LLVM IR, through the disk cache, to addresses in this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cotan._codegen import abi, units
from cotan._codegen.llvm.builder import Module
from cotan._compiler.target import Target
from cotan._runtime.cpu import cache, codegen, context, dispatch, half, memory, pool, process
from cotan._runtime.cpu.binding import locked_llvm, when_free
from cotan._runtime.cpu.system import system
from cotan._runtime.cpu.targets import host_target, target_for

if TYPE_CHECKING:
    from llvmlite.binding import LLJIT, ResourceTracker

__all__ = ["Library", "host_target", "link", "load", "runtime", "target_for"]

_CORE_SYMBOLS = abi.RESERVE, abi.THREADS, abi.CHILD, abi.FAILED, abi.FAIL, abi.POLL, abi.HOST
# A JIT takes 130 kB, and keeps 9 kB for each library that it has unloaded, so each serves a few.
_LIBRARIES_PER_JIT = 16
_library_numbers = itertools.count()
_LENGTH = struct.Struct("<Q")  # before each object in a cache entry


@functools.lru_cache(maxsize=1)
def _jit(generation: int) -> LLJIT:
    with locked_llvm() as llvm:
        return llvm.create_lljit_compiler(codegen.machine_for(target_for(None), False), use_jit_link=system.has_jitlink)


class Library:
    """Object code linked into this process, until the library is dropped."""

    def __init__(self, objects: Sequence[bytes], imports: dict[str, int], from_disk: bool) -> None:
        self.objects, self.from_disk = objects, from_disk
        self._addresses: dict[str, int] = {}
        with locked_llvm() as llvm:
            number = next(_library_numbers)
            jit, self._name = _jit(number // _LIBRARIES_PER_JIT), f"library{number}"
            builder = llvm.JITLibraryBuilder().add_current_process()
            for code in objects:
                builder.add_object_img(code)
            for name, address in (system.c_functions() | imports).items():
                builder.import_symbol(name, address)
            self._handles = [jit, builder.link(jit, self._name)]
        weakref.finalize(self, when_free, functools.partial(_unload, self._handles)).atexit = False

    def address(self, name: str) -> int:
        with locked_llvm():
            if name not in self._addresses:
                self._handles.append(self._handles[0].lookup(self._name, name))  # closing it would unload the code
                self._addresses[name] = self._handles[-1][name]
            return self._addresses[name]


def _unload(handles: list[LLJIT | ResourceTracker]) -> None:
    while len(handles) > 1:
        handles.pop().close()
    handles.clear()  # the JIT goes with its last library


@functools.cache
def _compiler_version() -> str:
    """All that turns IR into code: LLVM, and the source that, unlike a version number, changes with the passes."""
    import llvmlite

    sources = [Path(name).read_text("utf-8") for name in (__file__, codegen.__file__, units.__file__)]
    with locked_llvm() as llvm:
        return cache.key_of(*sources, llvmlite.__version__, str(llvm.llvm_version_info))


def _cached_objects(ir: str, target: Target, optimise: bool) -> tuple[list[bytes], bool]:
    key = cache.key_of(ir, repr(target), str(optimise), _compiler_version())
    if (entry := cache.read(key)) is not None:
        return _unpacked(entry), True
    objects = codegen.compile_objects(ir, target) if optimise else [codegen.compile_object(ir, target, "none")]
    cache.write(key, b"".join(_LENGTH.pack(len(code)) + code for code in objects))
    return objects, False


def _unpacked(entry: bytes) -> list[bytes]:
    objects, end = [], 0
    while end < len(entry):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(entry, end)[0]
        objects.append(entry[start:end])
    return objects


def _load_part(imports: dict[str, int], *definitions: Callable[[Module], None]) -> Library:
    module = Module()
    module.add_global(process.SYMBOL, "external global i8")
    for define in definitions:
        define(module)
    # The first call ever made waits for this, and the runtime spends its time in Python, NumPy and cache misses.
    objects, from_disk = _cached_objects(str(module), target_for(None), optimise=False)
    return Library(objects, {process.SYMBOL: ctypes.addressof(process.state), **imports}, from_disk)


@functools.cache
def _core() -> Library:
    process.initialise()
    return _load_part(dispatch.numpy_symbols(), memory.define_memory, context.define_context, dispatch.define_dispatch)


@functools.cache
def _pool() -> Library:
    return _load_part({pool.SYMBOL: pool.address, abi.POLL: _core().address(abi.POLL)}, pool.define_pool)


@functools.cache
def _half() -> Library:
    return _load_part({}, half.define_half_conversions)


def load_beside_runtime(ir: str) -> Library:
    """Code that calls Python, NumPy and the parts of a call that `dispatch` exports."""
    parts = dispatch.NEW_RESULT, dispatch.ACQUIRE, dispatch.EXECUTE, dispatch.RELEASE
    objects, from_disk = _cached_objects(ir, target_for(None), optimise=False)
    return Library(objects, dispatch.numpy_symbols() | {name: runtime().address(name) for name in parts}, from_disk)


def runtime() -> Library:
    """Memory, contexts and the entry. Every part of the runtime is loaded once, and stays."""
    with locked_llvm():
        return _core()


def load(ir: str, target: Target) -> Library:
    objects, from_disk = _cached_objects(ir, target, optimise=True)
    return link(objects, target, from_disk)


def link(objects: Sequence[bytes], target: Target, from_disk: bool) -> Library:
    parts = {**dict.fromkeys(_CORE_SYMBOLS, _core), abi.PARALLEL: _pool}
    if half.needs_conversions(target):
        parts.update(dict.fromkeys(half.SYMBOLS, _half))
    with locked_llvm():
        # An object file spells out the names it needs, so a part that is not needed is never built.
        needed = [name for name in parts if any(name.encode() in code for code in objects)]
        return Library(objects, {name: parts[name]().address(name) for name in needed}, from_disk)
