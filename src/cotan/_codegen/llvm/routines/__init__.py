"""Algorithms whose loops no statement can express.

Each is a function of a range of tasks, the thread, its buffers and its numbers, and is printed once for a module.
"""

from cotan._codegen import units
from cotan._codegen.llvm.builder import I64, Module
from cotan._codegen.llvm.operations import memory_type
from cotan._codegen.llvm.routines.decompositions import Decompositions
from cotan._codegen.llvm.routines.factorisations import Factorisations
from cotan._codegen.llvm.routines.fourier import Fourier
from cotan._codegen.llvm.routines.long_fourier import LongFourier
from cotan._codegen.llvm.routines.positions import Positions
from cotan._codegen.llvm.routines.sorting import Sorting
from cotan._codegen.llvm.routines.sparse import SparseProducts
from cotan._compiler.target import Target
from cotan._statements.tree import Routine

_PRINTERS = {
    **dict.fromkeys(["substitute", "cholesky", "lu"], Factorisations),
    **dict.fromkeys(["qr", "eigh", "svd"], Decompositions),
    **dict.fromkeys(["sort", "argsort"], Sorting),
    **dict.fromkeys(["sparse_product", "sparse_transposed", "sparse_sampled"], SparseProducts),
    "fft": Fourier,
    "positions": Positions,
    "long_fft": LongFourier,
}


def define_routine(module: Module, target: Target, routine: Routine) -> str:
    element = memory_type(routine.inputs[0].dtype)
    if (name := "_".join(map(str, [routine.name, element, *routine.constants]))) not in module:
        printer = _PRINTERS[routine.name](module, target, element)
        begin, end, printer.thread = printer.parameters(I64, I64, I64)
        getattr(printer, routine.name)(begin, end, *routine.constants)
        module.define(name, printer.fn, f"noinline {units.KERNEL}", "internal")
    return name
