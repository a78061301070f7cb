"""Algorithms whose loops no statement can express.

Each is a function of a range of tasks, the thread, its buffers and its numbers, and is printed once for a module.
"""

import importlib

from cotan._codegen import units
from cotan._codegen.llvm.builder import I64, Module
from cotan._codegen.llvm.operations import memory_type
from cotan._compiler.target import Target
from cotan._statements.tree import Routine

# By module and class, as a first call should not wait for the printers that it does not need.
_PRINTERS = {
    **dict.fromkeys(["substitute", "cholesky", "lu"], "factorisations:Factorisations"),
    **dict.fromkeys(["qr", "eigh", "svd"], "decompositions:Decompositions"),
    **dict.fromkeys(["sort", "argsort"], "sorting:Sorting"),
    **dict.fromkeys(["sparse_product", "sparse_transposed", "sparse_sampled"], "sparse:SparseProducts"),
    "fft": "fourier:Fourier",
    "positions": "positions:Positions",
    "long_fft": "long_fourier:LongFourier",
}


def define_routine(module: Module, target: Target, routine: Routine) -> str:
    element = memory_type(routine.inputs[0].dtype)
    if (name := "_".join(map(str, [routine.name, element, *routine.constants]))) not in module:
        file, class_name = _PRINTERS[routine.name].split(":")
        printer = getattr(importlib.import_module(f"{__name__}.{file}"), class_name)(module, target, element)
        begin, end, printer.thread = printer.parameters(I64, I64, I64)
        getattr(printer, routine.name)(begin, end, *routine.constants)
        module.define(name, printer.fn, f"noinline {units.KERNEL}", "internal")
    return name
