"""From LLVM IR to object code, and from object code to addresses in this process."""

import ctypes
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cotan._compiler.target import Target

from ..llvm.builder import Module
from . import abi, cache, context, dispatch, half, memory, pool, process
from .binding import locked_llvm, parsed
from .native import IS_LINUX
from .targets import host_target, target_for

__all__ = ["Library", "assembly", "compile_object", "host_target", "load", "runtime", "target_for"]

_CORE_SYMBOLS = abi.RESERVE, abi.THREADS, abi.CHILD, abi.FAILED, abi.FAIL, abi.POLL, abi.HOST
# A JIT takes 130 kB, and keeps 9 kB for each library that it has unloaded, so each serves a few.
_LIBRARIES_PER_JIT = 16
_library_numbers = itertools.count()


def run_passes(llvm: Any, module: Any, machine: Any, unroll: bool = False) -> None:
    """llvmlite offers LICM and GVN only as part of a stock pipeline."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling, options.loop_interleaving = unroll, False
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite's own `close` finds an empty method first, and leaks the passes.
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()


@functools.cache
def _machine(target: Target, pic: bool, optimise: bool) -> Any:
    with locked_llvm() as llvm:
        return llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.features, opt=2 if optimise else 0, reloc="pic" if pic else "static", codemodel="small"
        )


@contextmanager
def _prepared(ir: str, machine: Any, optimise: bool) -> Iterator[Any]:
    with locked_llvm() as llvm, parsed(ir) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        if optimise:
            run_passes(llvm, module, machine)
        yield module


def compile_object(ir: str, target: Target, pic: bool = True, optimise: bool = True) -> bytes:
    machine = _machine(target, pic, optimise)
    with _prepared(ir, machine, optimise) as module:
        return machine.emit_object(module)


def assembly(ir: str, target: Target) -> str:
    machine = _machine(target, pic=True, optimise=True)
    with _prepared(ir, machine, optimise=True) as module:
        return machine.emit_assembly(module)


@functools.lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    """JITLink puts all sections side by side, as the small code model needs."""
    with locked_llvm() as llvm:
        return llvm.create_lljit_compiler(_machine(target_for(None), True, False), use_jit_link=True)


class Library:
    """Object code linked into this process, until the library is dropped."""

    def __init__(self, code: bytes, imports: dict[str, int], from_disk: bool) -> None:
        self.from_disk = from_disk
        self._addresses: dict[str, int] = {}
        with locked_llvm() as llvm:
            number = next(_library_numbers)
            jit, self._name = _jit(number // _LIBRARIES_PER_JIT), f"library{number}"
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name, address in imports.items():
                builder.import_symbol(name, address)
            self._handles = [jit, builder.link(jit, self._name)]
        weakref.finalize(self, _unload, self._handles).atexit = False

    def address(self, name: str) -> int:
        with locked_llvm():
            if name not in self._addresses:
                self._handles.append(self._handles[0].lookup(self._name, name))  # closing it would unload the code
                self._addresses[name] = self._handles[-1][name]
            return self._addresses[name]


def _unload(handles: list[Any]) -> None:
    with locked_llvm():
        while len(handles) > 1:
            handles.pop().close()
        handles.clear()  # the JIT goes with its last library


@functools.cache
def _compiler_version() -> str:
    """All that turns IR into code: LLVM, and this file, which unlike a version number changes with the passes."""
    import llvmlite

    with locked_llvm() as llvm:
        return cache.key_of(Path(__file__).read_text("utf-8"), llvmlite.__version__, str(llvm.llvm_version_info))


def _cached_object(ir: str, target: Target, optimise: bool) -> tuple[bytes, bool]:
    key = cache.key_of(ir, repr(target), str(optimise), _compiler_version())
    if (code := cache.read(key)) is not None:
        return code, True
    code = compile_object(ir, target, optimise=optimise)
    cache.write(key, code)
    return code, False


def _load_part(imports: dict[str, int], *definitions: Callable[[Module], None]) -> Library:
    module = Module()
    module.add_global(process.SYMBOL, "external global i8")
    for define in definitions:
        define(module)
    # The first call ever made waits for this, and the runtime spends its time in Python, NumPy and cache misses.
    code, from_disk = _cached_object(str(module), target_for(None), optimise=False)
    return Library(code, {process.SYMBOL: ctypes.addressof(process.state), **imports}, from_disk)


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


def runtime() -> Library:
    """Memory, contexts and the entry. Every part of the runtime is loaded once, and stays."""
    with locked_llvm():
        return _core()


def load(ir: str, target: Target) -> Library:
    code, from_disk = _cached_object(ir, target, optimise=True)
    parts = {**dict.fromkeys(_CORE_SYMBOLS, _core), abi.PARALLEL: _pool}
    if IS_LINUX:  # macOS has its own, with another calling convention
        parts.update(dict.fromkeys(half.SYMBOLS, _half))
    with locked_llvm():
        # An object file spells out the names it needs, so a part that is not needed is never built.
        imports = {name: part().address(name) for name, part in parts.items() if name.encode() in code}
        return Library(code, imports, from_disk)
