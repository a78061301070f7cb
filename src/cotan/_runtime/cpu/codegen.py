"""From LLVM IR to object code, on several threads."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import TYPE_CHECKING, Literal

from cotan._codegen.units import Unit, split
from cotan._compiler.target import Target
from cotan._runtime.cpu import pool
from cotan._runtime.cpu.binding import locked_llvm, parsed
from cotan._support.private_apis import emit_object, run_passes

if TYPE_CHECKING:
    from llvmlite.binding import ModuleRef, TargetMachine

Effort = Literal["none", "light", "full"]
_LIGHT_PASSES = "always_inliner", "global_dead_code_eliminate", "sroa", "instruction_combine", "simplify_cfg"
_MOST_THREADS = 8


def optimise(
    llvm: ModuleType, module: ModuleRef, machine: TargetMachine, light: bool = False, unroll: bool = False
) -> None:
    """llvmlite offers LICM and GVN only as part of a stock pipeline, which takes as long as the code generator."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling, options.loop_interleaving = unroll, False
    # Each builder leaks 1.5 kB, but none can serve twice: a run leaves it callbacks that point into that run's stack.
    builder = llvm.create_pass_builder(machine, options)
    if light:
        passes = llvm.create_new_module_pass_manager()
        for name in _LIGHT_PASSES:
            getattr(passes, f"add_{name}_pass")()
    else:
        passes = builder.getModulePassManager()
    run_passes(passes, module, builder)


@functools.cache
def machine_for(target: Target, optimised: bool = True, thread: int = 0) -> TargetMachine:
    """A machine keeps state, so each `thread` has its own."""
    # On Windows the linker in the process places each section alone, so code and data may be over 2 GiB apart.
    is_scattered = target.is_windows and target.triple.endswith("-elf")
    relocation, code_model = ("static", "large") if is_scattered else ("pic", "small")
    with locked_llvm() as llvm:
        return llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.features, opt=2 if optimised else 0, reloc=relocation, codemodel=code_model
        )


@contextmanager
def _prepared(llvm: ModuleType, ir: str, machine: TargetMachine, effort: Effort) -> Iterator[ModuleRef]:
    with parsed(llvm, ir) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        if effort != "none":
            optimise(llvm, module, machine, light=effort == "light")
        yield module


def _effort(unit: Unit) -> Effort:
    return "light" if unit.only_kernels else "full"


def compile_object(ir: str, target: Target, effort: Effort = "full") -> bytes:
    machine = machine_for(target, effort != "none")
    with locked_llvm() as llvm, _prepared(llvm, ir, machine, effort) as module:
        return machine.emit_object(module)


def compile_objects(ir: str, target: Target) -> list[bytes]:
    """Objects that link to the program `ir`. No pass may change a result, so the bits do not depend on the cuts."""
    threads = min(pool.thread_count(), _MOST_THREADS)
    units = split(ir, threads)
    with locked_llvm() as llvm:
        return _side_by_side(llvm, units, [machine_for(target, True, at) for at in range(min(threads, len(units)))])


def _side_by_side(llvm: ModuleType, units: Sequence[Unit], machines: Sequence[TargetMachine]) -> list[bytes]:
    waiting, objects, errors = deque(enumerate(units)), [b""] * len(units), list[BaseException]()

    def work(machine: TargetMachine) -> None:
        try:
            while not errors:
                try:
                    at, unit = waiting.popleft()
                except IndexError:
                    return
                with _prepared(llvm, unit.ir, machine, _effort(unit)) as module:
                    objects[at] = emit_object(machine, module)
        except BaseException as error:
            errors.append(error)

    helpers = [threading.Thread(target=work, args=(machine,)) for machine in machines[1:]]
    with suppress(RuntimeError):  # the caller does the work of a thread that cannot start
        for helper in helpers:
            helper.start()
    work(machines[0])
    for helper in helpers:
        while helper.is_alive():  # even after Ctrl-C, as the next caller would share its machine
            try:
                helper.join()
            except BaseException as error:
                errors.append(error)
    if errors:
        raise errors[0]
    return objects


def assembly(ir: str, target: Target) -> str:
    machine, parts = machine_for(target), []
    with locked_llvm() as llvm:
        for unit in split(ir, threads=1):
            with _prepared(llvm, unit.ir, machine, _effort(unit)) as module:
                parts.append(machine.emit_assembly(module))
    return "\n".join(parts)
