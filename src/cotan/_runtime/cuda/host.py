"""One call of a program on the host: it launches the kernels, and drives the loops and branches around them."""

from collections.abc import Mapping, Sequence

import numpy as np

from cotan._codegen.ptx.kernels import FAILURE_WORDS, Kernel, Product, Sequential
from cotan._compiler.buffers.memory import MemoryPlan
from cotan._compiler.program import BranchStep, LoopStep, Return, Step, Transfer
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64, DType
from cotan._ir.errors import UnsupportedError
from cotan._ir.sizes import Size, Symbol
from cotan._ops import checks
from cotan._runtime.cuda.arrays import CudaArray, copied
from cotan._runtime.cuda.device import Device, Memory
from cotan._runtime.cuda.driver import Handle, Operand
from cotan._runtime.cuda.module import Printed
from cotan._statements.tree import Apply, BindSize, Buffer, Check, Const, Element, Expr, IndexValue

_FIRST_CAPACITY = 256  # elements of a history, for each thread


class Loaded:
    """What the calls of one program on one device share."""

    def __init__(self, device: Device, printed: Printed, plan: MemoryPlan) -> None:
        self.device, self.printed, self.plan = device, printed, plan
        names = list(dict.fromkeys(entry.name for entry in printed.entries.values()))
        self.module: Handle | None
        self.module, kernels = device.driver.load(printed.llvm, names) if names else (None, [])
        self.kernels = dict(zip(names, kernels))
        self.capacities: dict[Buffer, int] = {}  # the most that each history has needed


def _error(check: Check, details: Sequence[int]) -> BaseException:
    return checks.failure(check.error, check.message, details[: len(check.details)], check.hint, check.source)


class Call:
    def __init__(self, loaded: Loaded, known: Mapping[Symbol, int], places: Mapping[Buffer, int]) -> None:
        self.loaded, self.device, self.driver, self.plan = loaded, loaded.device, loaded.device.driver, loaded.plan
        self.known, self.places = dict(known), dict(places)
        self.held: dict[int | Buffer, Memory] = {}  # by the plan's slot, or by the history
        self.shapes: dict[Buffer, Sequence[int]] = {}  # of the buffers that `Transfer` resizes
        self.returned: list[CudaArray] = []
        self.launches = 0

    def size(self, size: Size) -> int:
        return sizes.as_int(sizes.substitute(size, self.known))

    def address(self, buffer: Buffer) -> int:
        return self.places[buffer.storage]

    def _read(self, address: int, dtype: DType, count: int = 1) -> list[int]:
        array = np.empty(count, dtype)
        self.driver.download(array, address)
        return array.tolist()

    def status(self) -> list[int]:
        """Raise the error of a check that has failed on the device, or give the last kernel's report."""
        printed = self.loaded.printed
        words = self._read(self.address(printed.status), INT64, self.size(printed.status.size))
        if words[0]:
            raise _error(printed.checks[words[0] - 1], words[1:FAILURE_WORDS])
        return words[FAILURE_WORDS:]

    def _scalar(self, buffer: Buffer, dtype: DType = INT64) -> int:
        if self.loaded.printed.checks:
            self.status()
        return self._read(self.address(buffer), dtype)[0]

    def _evaluate(self, expr: Expr) -> int:
        if isinstance(expr, Apply):
            return getattr(np, expr.function)(*map(self._evaluate, expr.args))
        if isinstance(expr, Element):
            return self._scalar(expr.buffer)
        assert isinstance(expr, (Const, IndexValue))
        return expr.value if isinstance(expr, Const) else self.size(expr.index)

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            for buffer in self.plan.reserved_at.get(step, ()):
                self._reserve(buffer, self.size(buffer.type.nbytes))
            if isinstance(step, Product):
                self._multiply(step)
            elif isinstance(step, Sequential) and step.report:
                self._launch_until_it_fits(step)
            elif isinstance(step, Kernel):
                self._launch(step)
            elif isinstance(step, LoopStep):
                self._loop(step)
            elif isinstance(step, BranchStep):
                self.run(step.branches[self._scalar(step.index)])
                for result in step.resized:
                    self._learn_sizes(result, result, step.defined_sizes)
            elif isinstance(step, Transfer):
                self._transfer(step.source, step.target)
            elif isinstance(step, BindSize):
                self.known[step.symbol] = self._evaluate(step.value)
            elif isinstance(step, Return):
                type = step.buffer.type.substitute(self.known)
                self.returned.append(copied(self.device, type, self.address(step.buffer)))
            elif isinstance(step, Check) and not self._evaluate(step.condition):
                self.status()  # an earlier failure comes first
                raise _error(step, list(map(self._evaluate, step.details)))

    def _reserve(self, buffer: Buffer, nbytes: int, kept: int = 0) -> None:
        """New memory for `buffer`, which starts with the first `kept` bytes of the old."""
        memory = self.device.allocate(nbytes)
        if kept:
            self.driver.copy(memory.address, self.address(buffer), kept)
        self.held[self.plan.slots.get(buffer, buffer)], self.places[buffer] = memory, memory.address

    def _transfer(self, source: Buffer, target: Buffer) -> None:
        nbytes, origin = self.size(source.type.nbytes), self.address(source)
        if target in self.plan.resized:
            self.shapes[target] = list(map(self.size, source.shape))
            self._reserve(target, nbytes)
        if nbytes:
            self.driver.copy(self.address(target), origin, nbytes)

    def _learn_sizes(self, resized: Buffer, name: Buffer, own: frozenset[Symbol]) -> None:
        for number, size in zip(self.shapes[resized], name.shape):
            if (symbol := sizes.as_symbol(size)) and symbol in own:
                self.known[symbol] = number

    def _launch(self, kernel: Kernel) -> None:
        blocks, (name, needs) = self.size(kernel.blocks), self.loaded.printed.entries[kernel]
        if blocks >> 31:
            raise UnsupportedError(f"cuda: a kernel would need {blocks:,} blocks", "work on a part at a time")
        if blocks:
            words = [self.places[need] if isinstance(need, Buffer) else self.known[need] for need in needs]
            self.driver.launch(self.loaded.kernels[name], blocks, kernel.threads, words)
            self.launches += 1

    def _launch_until_it_fits(self, kernel: Sequential) -> None:
        """A kernel cannot allocate. It reports a history that outgrew its room, and runs again with twice the need."""
        capacities, threads = self.loaded.capacities, self.size(kernel.blocks) * kernel.threads
        before = {x: copied(self.device, x.type.substitute(self.known), self.address(x)) for x in kernel.restored}
        while True:
            for buffer, symbol in kernel.capacities.items():
                self.known[symbol] = capacity = capacities.get(buffer, _FIRST_CAPACITY)
                self.held.pop(buffer, None)
                try:
                    self._reserve(buffer, capacity * threads * buffer.dtype.itemsize)
                except MemoryError:
                    capacities.clear()  # or every later call would ask for as much
                    raise
            self.driver.clear(self.address(self.loaded.printed.status) + 8 * FAILURE_WORDS, 8 * len(kernel.report))
            self._launch(kernel)
            report = self.status()
            needs = {x: need % (1 << 64) for x, need in zip(kernel.capacities, report) if need}
            if not needs:
                self.known.update(zip(kernel.defined_sizes, report[len(kernel.capacities) :]))
                return
            capacities.update({buffer: 2 * need for buffer, need in needs.items()})
            for buffer, saved in before.items():
                if nbytes := self.size(buffer.type.nbytes):
                    self.driver.copy(self.address(buffer), saved.memory.address, nbytes)

    def _multiply(self, product: Product) -> None:
        counts, dtype = list(map(self.size, product.counts)), product.matrices[2].buffer.dtype
        if all(counts):
            a, b, c = (
                Operand(
                    self.address(x.buffer) + self.size(x.offset) * dtype.itemsize,
                    x.transposed,
                    self.size(x.leading),
                    self.size(x.batch_stride),
                )
                for x in product.matrices
            )
            self.driver.multiply(dtype, a, b, c, *counts)
            self.launches += 1

    def _loop(self, loop: LoopStep) -> None:
        length = None if loop.length is None else self.size(loop.length)
        rows = [(whole, row, self.size(row.type.nbytes)) for whole, row in loop.sequences + loop.stacks]
        growing = rows[len(loop.sequences) :] if loop.running else []
        for stack, _, _ in growing:
            self._reserve(stack, 0)
        count = capacity = 0
        while count != length and (loop.running is None or self._scalar(loop.running, BOOL)):
            for current, _ in loop.resized:
                self._learn_sizes(current, current, loop.defined_sizes)
            if growing and count == capacity:
                capacity = 2 * count + 4
                for stack, _, nbytes in growing:
                    self._reserve(stack, capacity * nbytes, kept=count * nbytes)
            at = length - 1 - count if length is not None and loop.reverse else count
            self.places.update({row: self.address(whole) + at * nbytes for whole, row, nbytes in rows})
            self.run(loop.body)
            for current, following in loop.carries:
                self.places[current.storage], self.places[following.storage] = map(self.address, (following, current))
            count += 1
        for stack, _, _ in growing:
            self.known.update(dict.fromkeys(sizes.symbols_of(stack.shape[0]), count))
        for current, final in loop.resized:
            self._learn_sizes(current, final, loop.defined_sizes)
