"""Printing the kernels in which a thread runs whole steps: statements, checks, loops and branches."""

from collections.abc import Callable, Sequence

from cotan._codegen.llvm.builder import I1, I64, Val
from cotan._codegen.llvm.control import ControlPrinter
from cotan._codegen.llvm.operations import memory_type
from cotan._codegen.ptx.kernels import FAILURE_WORDS, Sequential
from cotan._codegen.ptx.points import KernelScope, Point, run_statement
from cotan._codegen.ptx.schedule import flat_copy
from cotan._codegen.ptx.threads import atomically, block_number, exchange_if, thread_number
from cotan._compiler.program import BranchStep, LoopStep, Step, Transfer, is_small
from cotan._ir.sizes import Size, Symbol, as_int
from cotan._statements.tree import BindSize, Buffer, Check, Statement


class Thread(ControlPrinter):
    """The CPU's loops and branches, over scalar statements and memory that is handed out before the launch.

    The large buffers of a block's threads are interleaved element by element, so that their accesses coalesce.
    """

    def __init__(self, outer: KernelScope, kernel: Sequential, status: Buffer, checks: list[Check]) -> None:
        super().__init__(outer)
        self.kernel, self.plan, self.checks = kernel, kernel.plan, checks
        self.status = outer.pointer(status)
        self.lacks_room = self.fn.variable(self.fn.const(0, I1))

    def pointer(self, buffer: Buffer) -> Val:
        storage = buffer.storage
        if storage not in self.places:
            assert is_small(storage)
            self.places[storage] = self.fn.alloca(f"[{storage.size} x {memory_type(storage.dtype)}]", align=8)
        return super().pointer(buffer)

    def print(self) -> None:
        fn, kernel, outer = self.fn, self.kernel, self.outer
        self._stop_if(self.status.load(I64).ne(0))  # what an earlier failure left behind could loop for ever
        for buffer in kernel.reads + kernel.writes:
            if buffer not in kernel.copied:
                self.places[buffer] = outer.pointer(buffer)
        rooms = {x: x.size for x in kernel.scratch} | {x: room.poly for x, room in kernel.capacities.items()}
        for buffer, room in rooms.items():
            first = block_number(fn) * self.size(room * kernel.threads) + thread_number(fn)
            memory = outer.pointer(kernel.scratch.get(buffer, buffer))
            self.places[buffer] = memory.offset(first, memory_type(buffer.dtype))
            self.spacing[buffer] = kernel.threads
        for buffer in kernel.copied:
            self._copy(outer.pointer(buffer), self.pointer(buffer), buffer)
        if kernel.lanes:
            self._lanes(kernel.lanes)
        else:
            self.print_steps(kernel.steps)
        for buffer in kernel.copied:
            if buffer in kernel.writes:
                self._copy(self.pointer(buffer), outer.pointer(buffer), buffer)
        for symbol in kernel.defined_sizes:
            self._reported(symbol).store(self.symbol(symbol))

    def _lanes(self, loop: LoopStep) -> None:
        fn, kernel = self.fn, self.kernel
        assert loop.length is not None
        first, count = block_number(fn) * kernel.threads + thread_number(fn), self.size(loop.length)
        together = self.size(kernel.blocks * kernel.threads)
        with fn.loop(0, (count - first + together - 1).binary("udiv", together)) as turn:
            self._point_at_rows(loop, first + turn * together, self.pointer)
            self.print_steps(loop.body)

    def print_steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if reserved := self.plan.reserved_at.get(step):
                for buffer in reserved:
                    self._resize(buffer, buffer.type.nbytes)
                self._stop_without_room()
            if isinstance(step, Statement):
                run_statement(self, step, step.axes)
            elif isinstance(step, Check):
                self._check(step)
            elif isinstance(step, BindSize):
                self.symbols[step.symbol] = Point(self).value(step.value)
            elif isinstance(step, Transfer):
                self._transfer(step)
            elif isinstance(step, BranchStep):
                self._choose(step)
            else:
                assert isinstance(step, LoopStep)
                self._loop(step)

    def _reported(self, item: Buffer | Symbol) -> Val:
        return self.status.offset(FAILURE_WORDS + self.kernel.report.index(item), I64)

    def _resize(self, buffer: Buffer, nbytes: Size) -> None:
        needed = self.bytes(nbytes, [nbytes]).binary("udiv", buffer.dtype.itemsize)
        with self.fn.when(needed.compare("ugt", self.symbol(self.kernel.capacities[buffer])), rare=True):
            atomically("umax", self._reported(buffer), needed)
            self.lacks_room.set(1)

    def _stop_without_room(self) -> None:
        """Apart from `_resize`, so that histories which fill up together all say so."""
        self._stop_if(self.lacks_room.get())

    def _copy(self, source: Val, target: Val, like: Buffer) -> None:
        type = memory_type(like.dtype)
        for at in range(as_int(like.size)):
            target.offset(at, type).store(source.offset(at, type).load(type))

    def _transfer(self, step: Transfer) -> None:
        self._resize(step.target, step.source.type.nbytes)
        self._stop_without_room()
        for variable, size in zip(self._extents(step.target), step.source.shape):
            variable.set(self.size(size))
        copy = flat_copy(step.source, step.target)
        run_statement(self, copy, copy.axes)

    def _point_at_rows(self, step: LoopStep, row: Val, whole: Callable[[Buffer], Val]) -> None:
        if step.running:
            self._stop_without_room()
        for buffer, view in step.sequences + step.stacks:
            self.spacing[view] = spacing = self.spacing.get(buffer.storage, 1)
            self.places[view] = whole(buffer).offset(row * self.size(view.size * spacing), memory_type(view.dtype))

    def _check(self, check: Check) -> None:
        fn = self.fn
        self.checks.append(check)
        with fn.when(~Point(self).value(check.condition), rare=True):
            with fn.when(exchange_if(self.status, fn.const(0), fn.const(len(self.checks))).eq(0)):
                for at, detail in enumerate(check.details, 1):
                    self.status.offset(at, I64).store(Point(self).value(detail))
            self._stop()
