"""A graph as a native function in this process."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cotan._codegen import abi
from cotan._codegen.llvm.builder import Module
from cotan._codegen.llvm.program import AroundKernel, HostSite, Printed, print_program
from cotan._compiler.collector import collector_paused
from cotan._compiler.pipeline import build_program, optimise
from cotan._compiler.program import LoopStep, Program, Return, all_steps
from cotan._compiler.scheduling.schedule import work_of
from cotan._compiler.target import Target
from cotan._core.tensor import Tensor
from cotan._core.trace import blaming
from cotan._ir import sizes
from cotan._ir.dtypes import DType
from cotan._ir.errors import OutOfMemoryError
from cotan._ir.graph import Graph, Op, TensorType
from cotan._ir.interpreter import evaluate
from cotan._ir.sizes import Size, Symbol
from cotan._ops import checks
from cotan._runtime.cpu import engine
from cotan._runtime.cpu.entry import make_entry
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
            guards += [symbol.poly - symbol.least] if symbol.poly == size else [symbol.poly - size, size - symbol.poly]
    numbers = {size: ~number for number, size in enumerate(symbols)}
    axes = [[size if isinstance(size, int) else numbers[size] for size in type.shape] for type in types]
    return list(symbols.values()), axes, guards


class Executable:
    """`entry(*arrays or tensors)` gives tensors, or NotImplemented if the arguments do not fit as they are.

    `bound` stands for the graph's last inputs. With `single`, the one result is not wrapped in a tuple.
    The graph's last results replace the inputs `updated`, which must be writable, and too large for registers.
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
    ) -> None:
        target = engine.host_target()
        self.graph = optimise(graph, target)
        program = build_program(self.graph, target, fixed=len(bound), updated=updated)
        arrays = [as_native(array) for array in bound]
        if program.preparation:
            self._link(program.preparation, target)
            arrays += [packed._data for packed in self.entry(*arrays)]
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
        self.printed = Printed(Module(target.function_attributes), program, target, True, around_kernel=around_kernel)
        print_program(self.printed, symbols, [*own_guards, *guards])
        self.llvm = str(self.printed.module)
        if debugging("llvm"):
            print(self.llvm, file=sys.stderr)
        library = engine.load(self.llvm, target)
        self.from_disk = library.from_disk
        is_brief = not symbols and work_of(program.steps) < _KEEPS_GIL
        loops = [step for step in all_steps(program.steps) if isinstance(step, LoopStep)]
        is_brief = is_brief and all(isinstance(loop.length, int) for loop in loops)
        self.inputs = [(buffer.dtype, shape) for buffer, shape in zip(program.inputs, axes)]
        self.bound = bound
        self.entry: Callable[..., Any] = make_entry(
            library,
            self.inputs,
            [(output.dtype, len(output.shape)) for output in program.outputs],
            self.printed.slots,
            _Server(self.printed.sites),
            partial(_failure, self.printed.sites),
            Tensor,
            bound=bound,
            release_gil=not is_brief,
            single=single,
        )
        if True in program.returned and not single:
            order = np.argsort(np.argsort(program.returned, kind="stable")).tolist()
            self.entry = partial(_in_order, self.entry, order)

    def run(self, arrays: Sequence[np.ndarray]) -> Any:
        """Like `entry`, for arrays in any layout."""
        results = self.entry(*arrays)
        return self.entry(*map(as_native, arrays)) if results is NotImplemented else results


def _in_order(entry: Callable[..., Any], order: Sequence[int], *arguments: Any) -> Any:
    """Results of data-dependent size come back last."""
    results = entry(*arguments)
    return results if results is NotImplemented else tuple(results[at] for at in order)


def as_native(array: np.ndarray) -> np.ndarray:
    """`array` as compiled code reads it: in C order, aligned, in this machine's byte order."""
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"])


def _failure(sites: Sequence[Check | HostSite], site: int, a: int, b: int) -> BaseException:
    if site == abi.OUT_OF_MEMORY:
        wanted = f"{b:,} bytes" if b >= 0 else "more bytes than can be counted"
        hint = "if this is the gradient of a long loop, pass checkpoints= to the loop; otherwise use smaller inputs"
        return OutOfMemoryError(f"compiled code could not get {wanted}", hint)
    check = sites[site]
    assert isinstance(check, Check)
    return checks.failure(check.error, check.message, (a, b)[: len(check.details)], check.hint, check.source)


class _Specialised(NamedTuple):
    """A host call for some values of its sizes."""

    sizes: list[int]
    op: Op | None  # None for a `Return`
    arrays: list[tuple[tuple[int, ...], DType, "type[ctypes.Array[ctypes.c_char]]"]]  # shape, dtype and memory


def _specialise(site: HostSite, numbers: list[int]) -> _Specialised:
    bindings = dict(zip(site.symbols, numbers))
    types = [buffer.type.substitute(bindings) for buffer in site.buffers]
    arrays = [(sizes.as_ints(x.shape), x.dtype, ctypes.c_char * sizes.as_int(x.nbytes)) for x in types]
    return _Specialised(numbers, None if isinstance(site.step, Return) else site.step.op.substitute(bindings), arrays)


class _Server:
    """Answers the calls from compiled code into Python."""

    def __init__(self, sites: Sequence[Check | HostSite]) -> None:
        self.sites = sites
        self._last: dict[int, _Specialised] = {}  # by site

    def __call__(self, number: int, address: int, late_results: list[Tensor]) -> None:
        site = self.sites[number]
        assert isinstance(site, HostSite)
        step, count = site.step, len(site.buffers)
        words = (ctypes.c_int64 * (count + len(site.symbols))).from_address(address)[:]
        last = self._last.get(number)
        if last is None or last.sizes != words[count:]:
            last = self._last[number] = _specialise(site, words[count:])
        _, op, forms = last

        def view(at: int) -> np.ndarray:
            """No variable may hold this: a traceback outlives the memory."""
            shape, dtype, raw = forms[at]
            return np.ndarray(shape, dtype, memoryview(raw.from_address(words[at])))

        if isinstance(step, Return):
            late_results.append(Tensor(view(0).copy()))
            return
        assert op is not None
        with blaming(step.source), np.errstate(all="ignore"):
            results = evaluate(op, [view(at).copy() for at in range(len(step.inputs))])
        for at, result in zip(range(len(step.inputs), count), results, strict=True):
            view(at)[...] = result
