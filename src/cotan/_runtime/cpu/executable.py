"""A graph as a native function in this process."""

import sys
from collections.abc import Sequence

import numpy as np

from cotan._codegen.llvm.builder import Module
from cotan._codegen.llvm.program import AroundKernel, HostSite, Printed, print_program
from cotan._compiler.collector import collector_paused
from cotan._compiler.pipeline import build_program, optimise
from cotan._compiler.program import LoopStep, Program, Return, all_steps
from cotan._compiler.scheduling.schedule import work_of
from cotan._compiler.target import Target
from cotan._ir import sizes
from cotan._ir.dtypes import as_native
from cotan._ir.graph import Graph, TensorType
from cotan._ir.sizes import Size, Symbol
from cotan._runtime.cpu import engine
from cotan._runtime.cpu.image import Failure, Image, Request, Runnable
from cotan._statements.tree import Check
from cotan._support.debug import debugging

_KEEPS_GIL = 5000  # element operations; a shorter call would spend more on handing the lock over


def entry_sizes(types: Sequence[TensorType]) -> tuple[list[Symbol], list[list[int]], list[Size]]:
    """The symbols that a call binds, each input's axes as the entry takes them, and what must then be >= 0."""
    symbols: dict[Size, Symbol] = {}
    guards: list[Size] = []
    for size in (size for type in types for size in type.shape):
        if not isinstance(size, int) and size not in symbols:
            symbol = symbols[size] = sizes.as_symbol(size) or Symbol("axis")
            if symbol.poly == size:
                guards.append(symbol.poly - symbol.least)
            else:  # a formula such as `2 * n` gets a symbol of its own, which must equal it
                guards += [symbol.poly - size, size - symbol.poly]
    numbers = {size: ~number for number, size in enumerate(symbols)}
    axes = [[size if isinstance(size, int) else numbers[size] for size in type.shape] for type in types]
    return list(symbols.values()), axes, guards


class Executable(Runnable):
    """`entry(*arrays or tensors)` gives tensors, or NotImplemented if the arguments do not fit as they are.

    `bound` stands for the graph's last inputs. With `single`, the one result is not wrapped in a tuple.
    The graph's last results replace the inputs `updated`, which must be writable, and too large for registers.
    Pass `aligned_results=False` for a program that is given its results' memory by a caller who may not align it.
    """

    @collector_paused()
    def __init__(
        self,
        graph: Graph,
        guards: Sequence[Size] = (),
        bound: Sequence[np.ndarray] = (),
        single: bool = False,
        around_kernel: AroundKernel | None = None,
        updated: Sequence[int] = (),
        aligned_results: bool = True,
    ) -> None:
        self.aligned_results = aligned_results
        target = engine.host_target()
        self.graph = optimise(graph, target)
        self.images: list[Image] = []  # the preparation's, if there is one, and the program's
        arrays = [as_native(array) for array in bound]
        program = build_program(self.graph, target, fixed=arrays, updated=updated)
        if program.preparation:
            self._link(program.preparation, target, bound=arrays)
            arrays = [*arrays, *(packed._data for packed in self.entry())]
        self._link(program, target, guards, arrays, single, around_kernel)

    def _link(
        self,
        program: Program,
        target: Target,
        guards: Sequence[Size] = (),
        bound: Sequence[np.ndarray] = (),
        single: bool = False,
        around_kernel: AroundKernel | None = None,
    ) -> None:
        symbols, axes, own_guards = entry_sizes([buffer.type for buffer in program.inputs])
        module = Module(target.function_attributes)
        self.printed = Printed(
            module, program, target, threaded=True, around_kernel=around_kernel, aligned_results=self.aligned_results
        )
        print_program(self.printed, symbols, [*own_guards, *guards])
        self.llvm = str(module)
        if debugging("llvm"):
            print(self.llvm, file=sys.stderr)
        library = engine.load(self.llvm, target)
        self.from_disk = library.from_disk
        is_brief = not symbols and work_of(program.steps) < _KEEPS_GIL
        loops = [step for step in all_steps(program.steps) if isinstance(step, LoopStep)]
        is_brief = is_brief and all(isinstance(loop.length, int) for loop in loops)
        self.inputs = [(buffer.dtype, shape) for buffer, shape in zip(program.inputs, axes)]
        results = [(output.dtype, len(output.shape)) for output in program.outputs]
        sites = list(map(_site, self.printed.sites))
        image = Image(library.objects, self.inputs, results, program.returned, self.printed.slots, sites, is_brief)
        self.images.append(image)
        self.bound, self.entry = bound, image.entry(library, bound, single)


def _site(site: Check | HostSite) -> Failure | Request:
    if isinstance(site, Check):
        return Failure(site.error, site.message, len(site.details), site.hint, site.source)
    step, types = site.step, [buffer.type for buffer in site.buffers]
    if isinstance(step, Return):
        return Request(None, types, 1, site.symbols, None)
    return Request(step.op, types, len(step.inputs), site.symbols, step.source)
