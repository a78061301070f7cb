"""Printing loops and branches, which a CPU and one thread of a GPU run alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cotan._codegen.llvm.builder import I8, I32, I64, VOID, Val, Variable
from cotan._codegen.llvm.scope import Scope
from cotan._compiler.program import (
    BranchStep,
    LoopStep,
    Step,
    is_small,
)
from cotan._ir import sizes
from cotan._ir.sizes import Size, Symbol
from cotan._statements.costs import arithmetic
from cotan._statements.tree import BindSize, Buffer, Check, Statement

_MOST_UNROLLED = 48  # instructions


def _unrolling(loop: LoopStep) -> int:
    """How many of its steps to write out: all of a few, as over the axes of space, or some that do very little."""
    others = [x for x in loop.body if not isinstance(x, (Check, BindSize))]
    statements = [x for x in others if isinstance(x, Statement) and not x.axes]
    if loop.gang or len(statements) < len(others):
        return 1
    cost = sum(arithmetic(x.value) for x in statements)
    if isinstance(loop.length, int) and loop.length <= 8:
        return loop.length if loop.length * cost <= _MOST_UNROLLED else 1
    return 4 if cost <= 4 else 1


class ControlPrinter(Scope):
    """A subclass says where buffers live and how they grow, and prints the other steps."""

    def __init__(self, outer: Scope) -> None:
        super().__init__(outer.fn, outer.target)
        self.outer = outer
        self.places: dict[Buffer, Val | Variable] = {}
        self.extents: dict[Buffer, list[Variable]] = {}  # of the buffers that `Transfer` resizes
        self.depth = 0  # of loops

    def print_steps(self, steps: Sequence[Step]) -> None:
        raise NotImplementedError

    def _resize(self, buffer: Buffer, nbytes: Size) -> None:
        raise NotImplementedError

    def _copy(self, source: Val, target: Val, like: Buffer) -> None:
        raise NotImplementedError

    def _poll(self, step: LoopStep, steps: Val | int = 1) -> None:
        """Look for Ctrl-C after so many `steps`, where that can be done."""

    def _steps_per_poll(self, step: LoopStep) -> int | None:
        """How many steps of a counted loop may run with no look at Ctrl-C. None for all of them."""
        return None

    def _run_gangs(self, step: LoopStep, begin: Val, end: Val) -> Val:
        """Take as many of these steps as can be taken several at once. Gives the number of the first that is left."""
        return begin

    def symbol(self, symbol: Symbol) -> Val:
        return self.symbols[symbol] if symbol in self.symbols else self.outer.symbol(symbol)

    def pointer(self, buffer: Buffer) -> Val:
        place = self.places[buffer.storage]
        return place.get() if isinstance(place, Variable) else place

    def _variable(self, buffer: Buffer) -> Variable:
        place = self.places[buffer.storage]
        assert isinstance(place, Variable)
        return place

    def _stop_if(self, failed: Val) -> None:
        with self.fn.when(failed, rare=True):
            self._stop()

    def _stop(self) -> None:
        self.fn.ret(None if self.fn.result == VOID else self.fn.const(1, I32))

    def _extents(self, buffer: Buffer) -> list[Variable]:
        if buffer not in self.extents:
            self.extents[buffer] = [Variable(self.fn, I64) for _ in buffer.shape]
        return self.extents[buffer]

    def _learn_sizes(self, resized: Buffer, name: Buffer, own: frozenset[Symbol]) -> None:
        """Bind the sizes in the shape of `name` to those that `resized` was last given."""
        for variable, size in zip(self._extents(resized), name.shape):
            if (symbol := sizes.as_symbol(size)) and symbol in own:
                self.symbols[symbol] = variable.get()

    def _choose(self, step: BranchStep) -> None:
        index = self.pointer(step.index).load(I64)
        for number, branch in enumerate(step.branches):
            with self.fn.when(index.eq(number)):
                self.print_steps(branch)
        for result in step.resized:
            self._learn_sizes(result, result, step.defined_sizes)

    def _point_at_rows(self, step: LoopStep, row: Val, whole: Callable[[Buffer], Val]) -> None:
        for buffer, view in step.sequences + step.stacks:
            self.places[view] = whole(buffer).offset(row * self.size(view.type.nbytes))

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self.depth += 1
        yield
        self.depth -= 1

    def _loop(self, step: LoopStep) -> None:
        length = None if step.length is None else self.size(step.length)
        with self._nested():
            if length is not None and step.running is None:
                self._counted_loop(step, length)
            else:
                self._conditional_loop(step, length)
        for current, final in step.resized:
            self._learn_sizes(current, final, step.defined_sizes)

    def _counted_loop(self, step: LoopStep, length: Val, part: tuple[Val, Val] | None = None) -> None:
        """Polls come between runs of steps, so that the inner loop holds no call and its values stay in registers."""

        def run(begin: Val, end: Val) -> None:
            with self.fn.loop(begin, end, unrolled=_unrolling(step)) as count:
                self._step(step, length - 1 - count if step.reverse else count)
                if per_poll == 1:
                    self._poll(step)

        per_poll = self._steps_per_poll(step)
        first, end = part or (self.fn.const(0), length)
        first = self._run_gangs(step, first, end)
        if per_poll is None or per_poll == 1:
            return run(first, end)
        with self.fn.loop(first, end, per_poll) as begin:
            steps = (end - begin).intrinsic("smin", per_poll)
            run(begin, begin + steps)
            self._poll(step, steps)

    def _conditional_loop(self, step: LoopStep, length: Val | None) -> None:
        fn = self.fn
        assert step.running is not None
        counter, capacity = fn.variable(fn.const(0)), fn.variable(fn.const(0))
        for stack, _ in step.stacks:
            self._resize(stack, 0)
        with fn.forever() as done:
            count, has_stopped = counter.get(), self.pointer(step.running).load(I8).eq(0)
            fn.jump_if(has_stopped if length is None else has_stopped | (count >= length), done)
            if step.stacks:
                with fn.when(count >= capacity.get(), rare=True):
                    capacity.set(count + (count >> 1) + 4)
                    for stack, row in step.stacks:
                        self._resize(stack, self.bind(capacity.get()) * row.type.nbytes)
            self._step(step, count)
            counter.set(count + 1)
            self._poll(step)
        for stack, _ in step.stacks:
            (steps_taken,) = sizes.symbols_of(stack.shape[0])
            self.symbols[steps_taken] = counter.get()

    def _step(self, step: LoopStep, row: Val) -> None:
        for current, _ in step.resized:
            self._learn_sizes(current, current, step.defined_sizes)
        self._point_at_rows(step, row, self.pointer)
        self.print_steps(step.body)
        for current, following in step.carries:
            if is_small(current):
                self._copy(self.pointer(following), self.pointer(current), current)
        addresses = {target: self.pointer(source) for target, source in step.moves.items()}
        for target, address in addresses.items():
            self._variable(target).set(address)
