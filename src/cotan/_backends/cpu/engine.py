"""From LLVM IR to object code, and from object code to addresses in this process."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..llvm.builder import Module
from ..llvm.target import Target
from . import abi, cache, context, dispatch, half, memory, pool, process
from .binding import locked_llvm, parsed
from .native import IS_LINUX
from .targets import host_target, target_for

__all__ = ["Library", "assembly", "compile_object", "host_target", "load", "runtime", "target_for"]

_Passes = Callable[[Any, Any], Any]  # from llvmlite and its pass builder to a module pass manager
_CORE_SYMBOLS = abi.RESERVE, abi.THREADS, abi.CHILD, abi.FAILED, abi.FAIL, abi.POLL, abi.HOST


def _program_passes(llvm: Any, machine: Any) -> tuple[Any, Any]:
    """llvmlite offers LICM and GVN only as part of a stock pipeline."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    return builder.getModulePassManager(), builder


def _runtime_passes(llvm: Any, machine: Any) -> tuple[Any, Any]:
    """Few, because the first call ever made waits for them."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())


@functools.cache
def _machine(target: Target, pic: bool) -> Any:
    with locked_llvm() as llvm:
        return llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.features, opt=2, reloc="pic" if pic else "static", codemodel="small"
        )


@contextmanager
def _optimised(ir: str, machine: Any, choose_passes: _Passes) -> Iterator[Any]:
    with locked_llvm() as llvm, parsed(ir) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        passes, builder = choose_passes(llvm, machine)
        passes.run(module, builder)
        # llvmlite's own `close` finds an empty method first, and leaks the passes.
        llvm.newpassmanagers.NewPassManager._dispose(passes)
        passes.detach()
        builder.close()
        yield module


def compile_object(ir: str, target: Target, pic: bool = True, passes: _Passes = _program_passes) -> bytes:
    machine = _machine(target, pic)
    with _optimised(ir, machine, passes) as module:
        return machine.emit_object(module)


def assembly(ir: str, target: Target) -> str:
    machine = _machine(target, True)
    with _optimised(ir, machine, _program_passes) as module:
        return machine.emit_assembly(module)


class Library:
    """Object code linked into this process, until the library is dropped."""

    def __init__(self, code: bytes, imports: dict[str, int], from_disk: bool) -> None:
        self.from_disk = from_disk
        self._addresses: dict[str, int] = {}
        with locked_llvm() as llvm:
            # A JIT to itself, since a shared one keeps a record of every library for good. JITLink
            # puts all sections side by side, as the small code model needs.
            self._jit = llvm.create_lljit_compiler(_machine(target_for(None), True), use_jit_link=True)
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name, address in imports.items():
                builder.import_symbol(name, address)
            self._handles = [self._jit, builder.link(self._jit, "program")]
        weakref.finalize(self, _unload, self._handles).atexit = False

    def address(self, name: str) -> int:
        with locked_llvm():
            if name not in self._addresses:
                self._handles.append(self._jit.lookup("program", name))  # closing it would unload the code
                self._addresses[name] = self._handles[-1][name]
            return self._addresses[name]


def _unload(handles: list[Any]) -> None:
    with locked_llvm():
        for handle in reversed(handles):
            handle.close()


@functools.cache
def _compiler_version() -> str:
    """All that turns IR into code: LLVM, and this file, which unlike a version number changes with the passes."""
    import llvmlite

    with locked_llvm() as llvm:
        return cache.key_of(Path(__file__).read_text("utf-8"), llvmlite.__version__, str(llvm.llvm_version_info))


def _cached_object(ir: str, target: Target, passes: _Passes) -> tuple[bytes, bool]:
    key = cache.key_of(ir, repr(target), passes.__name__, _compiler_version())
    if (code := cache.read(key)) is not None:
        return code, True
    code = compile_object(ir, target, passes=passes)
    cache.write(key, code)
    return code, False


def _load_part(imports: dict[str, int], *definitions: Callable[[Module], None]) -> Library:
    module = Module()
    module.add_global(process.SYMBOL, "external global i8")
    for define in definitions:
        define(module)
    code, from_disk = _cached_object(str(module), target_for(None), _runtime_passes)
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
    code, from_disk = _cached_object(ir, target, _program_passes)
    parts = {**dict.fromkeys(_CORE_SYMBOLS, _core), abi.PARALLEL: _pool}
    if IS_LINUX:  # macOS has its own, with another calling convention
        parts.update(dict.fromkeys(half.SYMBOLS, _half))
    with locked_llvm():
        # An object file spells out the names it needs, so a part that is not needed is never built.
        imports = {name: part().address(name) for name, part in parts.items() if name.encode() in code}
        return Library(code, imports, from_disk)
