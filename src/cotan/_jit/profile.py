"""Timing each kernel of a compiled graph, with clock reads that are compiled in around it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from cotan._codegen.llvm.builder import I64, PTR, Function
from cotan._compiler.program import LoopStep, Nest, Rows, Step, accesses, all_steps
from cotan._ir import sizes
from cotan._ir.dtypes import FLOATS, as_native
from cotan._ir.graph import Graph, TensorType
from cotan._ir.sizes import Size
from cotan._jit.explain import Explanation
from cotan._runtime.cpu.executable import Executable
from cotan._runtime.cpu.system import system
from cotan._statements.tree import Apply, Routine, Statement, extent, walk

_NOT_ARITHMETIC = "where", "cast", "bitcast"


class KernelProfile(NamedTuple):
    """Averages over one call of the whole graph. Amounts that depend on data are None."""

    description: str
    runs: float
    seconds: float
    flops: float | None
    bytes: float | None
    nodes: list[str]  # of an imported model: those whose results the kernel makes


class Profile(NamedTuple):
    calls: int
    seconds: float  # per call
    kernels: list[KernelProfile]


class _Stopwatches:
    def __init__(self) -> None:
        self.counters: dict[Step, np.ndarray] = {}  # nanoseconds and runs, which the compiled code adds to

    @contextmanager
    def around(self, fn: Function, step: Step) -> Iterator[None]:
        counter = self.counters.setdefault(step, np.zeros(2, np.int64))
        start = system.nanoseconds(fn)
        yield
        address = fn.emit(PTR, f"inttoptr i64 {counter.ctypes.data} to ptr")
        for at, amount in enumerate((system.nanoseconds(fn) - start, fn.const(1))):
            address.offset(at, I64).store(address.offset(at, I64).load(I64) + amount)


def _statements(step: Step) -> list[Statement]:
    return step.statements if isinstance(step, (Nest, Rows)) else [step] if isinstance(step, Statement) else []


def _flops(step: Step) -> Size:
    """A multiply-add counts as two, and any other function of floats as one."""
    if isinstance(step, LoopStep):
        return sum(map(_flops, step.body), 0) * (sizes.fresh_size() if step.length is None else step.length)
    total: Size = 2 * step.work if isinstance(step, Routine) else 0
    for statement in _statements(step):
        applied = [x.function for x in walk(statement.value) if isinstance(x, Apply) and x.dtype in FLOATS]
        count = sum(name not in _NOT_ARITHMETIC for name in applied) + applied.count("multiply_add")
        if statement.combiner and statement.value.dtype in FLOATS:
            count += 1
        total += statement.work * count
    return total


def _bytes(step: Step) -> Size:
    """The size of the buffers that it reads and writes, each counted once."""
    rows = {row for _, row in step.sequences + step.stacks} if isinstance(step, LoopStep) else set()
    return sum((x.type.nbytes for x in {x.storage for part in accesses(step) for x in part} - rows), 0)


def _file_nodes(step: Step) -> list[str]:
    statements = [statement for inner in all_steps([step]) for statement in _statements(inner)]
    written = [statement.target.buffer for statement in statements] or accesses(step)[1]
    return list(dict.fromkeys(x.source.file_node for x in written if x.source and x.source.file_node))


def _description(step: Step, explanation: Explanation) -> str:
    if isinstance(step, Routine):
        return f"{step.name} of {step.outputs[0].type}"
    statements = [statement for inner in all_steps([step]) for statement in _statements(inner)]
    main = step.statement if isinstance(step, Nest) else max(statements, key=lambda x: sizes.estimate(x.work))
    functions = [x.function for statement in statements for x in walk(statement.value) if isinstance(x, Apply)]
    names = [name for name in dict.fromkeys(functions) if name not in _NOT_ARITHMETIC]
    kind = "parallel loop" if isinstance(step, LoopStep) else "rows" if isinstance(step, Rows) else "map"
    kind = f"fold by {main.combiner}" if kind == "map" and main.combiner else kind
    space = "x".join(str(explanation._number(extent(axis)) or "?") for axis in main.axes)
    shown = names if len(names) <= 5 else [*names[:5], "..."]
    return f"{kind} over {space or 1}: {', '.join(shown) or 'copy'}"


def profile(graph: Graph, arrays: Sequence[np.ndarray], seconds: float) -> Profile:
    """Call the graph for about this long, and at least once after a call that warms it up."""
    watches, arrays = _Stopwatches(), [as_native(array) for array in arrays]
    executable = Executable(graph, around_kernel=watches.around)
    warm_up = executable.entry(*arrays)
    assert warm_up is not NotImplemented
    for counter in watches.counters.values():
        counter[:] = 0
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() - start < seconds:
        executable.entry(*arrays)
        calls += 1
    elapsed = time.perf_counter() - start
    explanation = Explanation(executable, [TensorType(array.shape, array.dtype) for array in arrays])
    kernels = []
    for step, (nanoseconds, runs) in watches.counters.items():
        if runs:
            amounts = map(explanation._number, (_flops(step), _bytes(step)))
            flops, moved = (None if amount is None else amount * runs / calls for amount in amounts)
            description, each = _description(step, explanation), nanoseconds / calls / 1e9
            kernels.append(KernelProfile(description, runs / calls, each, flops, moved, _file_nodes(step)))
    return Profile(calls, elapsed / calls, kernels)
