"""A graph as a program for the GPU."""

import sys
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from cotan._codegen.ptx.kernels import TARGET, Sequential, touched
from cotan._codegen.ptx.schedule import build_program
from cotan._compiler.buffers.memory import ALIGNMENT, plan_memory
from cotan._compiler.collector import collector_paused
from cotan._compiler.pipeline import optimise
from cotan._compiler.program import BranchStep, LoopStep, Return, Step, all_steps, is_small
from cotan._ir import sizes
from cotan._ir.graph import Graph
from cotan._runtime.cpu.executable import entry_sizes
from cotan._runtime.cuda.arrays import CudaArray, upload
from cotan._runtime.cuda.device import Device, current_device
from cotan._runtime.cuda.driver import Handle
from cotan._runtime.cuda.host import Call, Loaded
from cotan._runtime.cuda.module import Printed, require_recent_llvm, to_ptx
from cotan._statements.tree import BindSize
from cotan._support.debug import debugging
from cotan._support.locks import cached_property

_REMEMBERED = 16  # calls, by their sizes and addresses
_LONGEST_GRAPH = 50_000  # launches


def _asks_device(step: Step) -> bool:
    """Does what the host does next depend on data?"""
    if isinstance(step, Sequential):
        return bool(step.report)
    return isinstance(step, (BindSize, BranchStep, Return)) or (isinstance(step, LoopStep) and step.running is not None)


class CudaExecutable:
    """Making one needs no GPU. `bound` stands for the graph's last inputs."""

    @collector_paused()
    def __init__(self, graph: Graph, bound: Sequence[np.ndarray | CudaArray] = ()) -> None:
        require_recent_llvm()
        self.graph, self._bound = optimise(graph, TARGET, portable=True), bound
        self.program = program = build_program(self.graph)
        self.printed = Printed(program)
        self.llvm = self.printed.llvm
        if debugging("llvm"):
            print(self.llvm, file=sys.stderr)
        steps = list(all_steps(program.steps))
        given = {*program.inputs, *program.outputs, *program.constants}
        given.update(x for step in steps if isinstance(step, Sequential) for x in step.capacities)
        self._symbols, self._axes, _ = entry_sizes([buffer.type for buffer in program.inputs])
        self.plan = plan = plan_memory(program.steps, given, self._symbols)
        # The plan leaves out small buffers, which a CPU keeps in registers.
        given.update(plan.slots, (row for x in steps if isinstance(x, LoopStep) for _, row in x.sequences + x.stacks))
        small = {
            x.storage: None for buffers in touched(steps) for x in buffers if is_small(x) and x.storage not in given
        }
        for buffer in (self.printed.status, *small):
            plan.offsets[buffer] = plan.arena_bytes
            plan.arena_bytes += sizes.ceildiv(buffer.type.nbytes, ALIGNMENT) * ALIGNMENT
        self.printed.plans.append(plan)
        self._can_repeat = not plan.slots and not any(map(_asks_device, steps))
        self._graphs: OrderedDict[Hashable, Handle | None] = OrderedDict()  # None for a call that has been seen once

    @cached_property
    def ptx(self) -> str:
        return to_ptx(self.printed.llvm)

    @cached_property
    def _loaded(self) -> Loaded:
        loaded = Loaded(current_device(), self.printed, self.plan)
        self._constants = {buffer: upload(array) for buffer, array in self.program.constants.items()}
        self._bound = list(map(_on_device, self._bound))
        unload = partial(_unload, loaded.device, loaded.module, self._graphs)
        weakref.finalize(self, loaded.device.when_idle.append, unload).atexit = False
        return loaded

    def run(self, arguments: Sequence[np.ndarray | CudaArray]) -> list[CudaArray]:
        device, program = current_device(), self.program
        with device.using():
            loaded = self._loaded
            inputs = [_on_device(x) for x in (*arguments, *self._bound)]
            known = {
                self._symbols[~axis]: sizes.as_int(size)
                for x, axes in zip(inputs, self._axes, strict=True)
                for axis, size in zip(axes, x.shape)
                if axis < 0
            }
            types = [buffer.type.substitute(known) for buffer in program.outputs]
            outputs = [CudaArray(type, device.allocate(sizes.as_int(type.nbytes))) for type in types]
            arrays = {**dict(zip(program.inputs + program.outputs, inputs + outputs)), **self._constants}
            call = Call(loaded, known, {buffer: x.memory.address for buffer, x in arrays.items()})
            arena = device.allocate(call.size(self.plan.arena_bytes))
            self._carry_out(call, arena.address)
            if self.printed.checks:
                call.status()
        allocated, returned = iter(outputs), iter(call.returned)
        return [next(returned if is_returned else allocated) for is_returned in program.returned]

    def _carry_out(self, call: Call, arena: int) -> None:
        """The second call with the same sizes and addresses is recorded as a CUDA graph, which later ones replay.

        If the recording is spoilt, this call launches its kernels one by one, and the next tries again.
        """
        driver, status, graphs = call.driver, self.printed.status, self._graphs
        key = arena, *call.known.values(), *call.places.values()

        def work(call: Call) -> None:
            offsets = self.plan.offsets
            call.places.update({buffer: arena + call.size(offset) for buffer, offset in offsets.items()})
            driver.clear(call.address(status), call.size(status.type.nbytes))
            call.run(self.program.steps)

        if key in graphs:
            graphs.move_to_end(key)
            if graphs[key] is None:
                graphs[key] = driver.record(lambda: work(Call(call.loaded, call.known, call.places)))
            if graphs[key] is not None:
                call.places[status] = arena + call.size(self.plan.offsets[status])
                driver.replay(graphs[key])
                return
        work(call)
        if self._can_repeat and 1 < call.launches <= _LONGEST_GRAPH:
            graphs[key] = None
            if len(graphs) > _REMEMBERED and (oldest := graphs.popitem(last=False)[1]) is not None:
                driver.discard(oldest)


def _on_device(x: np.ndarray | CudaArray) -> CudaArray:
    return x if isinstance(x, CudaArray) else upload(x)


def _unload(device: Device, module: Handle | None, graphs: dict[Hashable, Handle | None]) -> None:
    for graph in graphs.values():
        if graph is not None:
            device.driver.discard(graph)
    if module is not None:
        device.driver.unload(module)
