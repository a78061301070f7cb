"""All the kernels of a program as one LLVM module, and that module as PTX."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cotan._codegen.llvm.builder import F32, F64, Module
from cotan._codegen.ptx.kernels import FAILURE_WORDS, TARGET, Fold, Kernel, Map, Product, RowGroups, Sequential, Tiles
from cotan._codegen.ptx.parallel import print_fold, print_map, print_rows
from cotan._codegen.ptx.points import KernelScope
from cotan._codegen.ptx.sequential import Thread
from cotan._codegen.ptx.tiles import print_tiles
from cotan._compiler.buffers.memory import MemoryPlan
from cotan._compiler.program import Program, all_steps
from cotan._ir.dtypes import INT64
from cotan._ir.errors import UnsupportedError
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Symbol
from cotan._runtime.cpu.binding import locked_llvm
from cotan._runtime.cpu.codegen import optimise
from cotan._statements.tree import Buffer, Check

INSTALL = "install the extra: pip install 'cotan[cuda]'"
_PRINTERS: dict[type, Callable[..., None]] = {
    Map: print_map,
    Fold: print_fold,
    RowGroups: print_rows,
    Tiles: print_tiles,
}
_MOST_PARAMETERS = 32764 // 8
_LIBM = re.compile(r"@(sin|cos|tan|pow|lgamma|round|fmodf?)\(")


class Entry(NamedTuple):
    name: str
    needs: list[Buffer | Symbol]  # its parameters, each of eight bytes


class Printed:
    """`status` is where kernels tell the host of a failure, by its number in `checks`, and leave their reports."""

    def __init__(self, program: Program) -> None:
        self.program, self.plans = program, list[MemoryPlan]()  # the one plan is the host's
        self.kernels = [step for step in all_steps(program.steps) if isinstance(step, Kernel)]
        longest = max((len(kernel.report) for kernel in self.kernels if isinstance(kernel, Sequential)), default=0)
        self.status = Buffer(TensorType((FAILURE_WORDS + longest,), INT64))
        self.checks: list[Check] = []
        self._module, self._names = Module(), dict[str, str]()
        self.entries = {kernel: self._print(kernel) for kernel in self.kernels if not isinstance(kernel, Product)}
        self.llvm = _with_exact_remainders(self._module)

    def _print(self, kernel: Kernel) -> Entry:
        scope = KernelScope(self._module, [*kernel.writes, self.status])
        if isinstance(kernel, Sequential):
            Thread(scope, kernel, self.status, self.checks).print()
        else:
            _PRINTERS[type(kernel)](scope, kernel)
        if len(scope.needs) > _MOST_PARAMETERS:
            message = f"a kernel would touch {len(scope.needs)} tensors, and CUDA allows {_MOST_PARAMETERS}"
            raise UnsupportedError(message, "stack the tensors that a loop reads into fewer")
        attributes = f'convergent "nvvm.maxntid"="{kernel.threads}"'
        name = self._names.setdefault(scope.fn.text(attributes), f"kernel{len(self._names)}")
        self._module.define(name, scope.fn, attributes, "ptx_kernel")
        return Entry(name, scope.needs)


def _with_exact_remainders(module: Module) -> str:
    """NVPTX turns `frem` into a division and a subtraction, which is wrong for large quotients."""
    names = {"float": "fmodf", "double": "fmod"}
    for type in (F32, F64):
        if f"= frem {type} " in str(module):
            module.declare(names[type.element], type, [type, type])
    return re.sub(
        r"= frem (\w+) (\S+), (\S+)",
        lambda x: f"= call {x[1]} @{names[x[1]]}({x[1]} {x[2]}, {x[1]} {x[3]})",
        str(module),
    )


def _libdevice() -> bytes:
    try:
        from cuda.pathfinder import find_bitcode_lib

        return Path(find_bitcode_lib("device")).read_bytes()
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(f"cuda: NVIDIA's libdevice is needed for this function, but: {error}", INSTALL) from None


def require_recent_llvm() -> None:
    """The kernels' barriers and thread bounds, and the simulator's coroutines, are spelt as LLVM 22 spells them."""
    with locked_llvm() as llvm:
        major = llvm.llvm_version_info[0]
    if major < 22:
        raise UnsupportedError(f"cuda: this needs llvmlite 0.48 or later, and the one here has LLVM {major}", INSTALL)


def to_ptx(ir: str) -> str:
    """A GPU has no libm, so the rare operands that the maths leaves to it go to libdevice."""
    ir, calls = _LIBM.subn(r"@__nv_\1(", ir)
    with locked_llvm() as llvm, llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        machine = llvm.Target.from_triple(TARGET.triple).create_target_machine(
            TARGET.cpu, TARGET.features, opt=3, codemodel="default"
        )
        layout = machine.triple, str(machine.target_data)
        module.triple, module.data_layout = layout
        module.verify()
        if calls:
            library = llvm.parse_bitcode(_libdevice(), context)
            library.triple, library.data_layout = layout
            for function in library.functions:
                if not function.is_declaration:
                    function.linkage = "linkonce_odr"  # linked only if it is called
            module.link_in(library)
            for function in module.functions:
                if function.linkage.name == "linkonce_odr":
                    function.linkage = "internal"
        optimise(llvm, module, machine, unroll=True)
        return machine.emit_assembly(module)
