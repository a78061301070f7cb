"""Printing a gang: several steps of a scalar loop at once, with a mask of the lanes that are active.

The masks work as in ispc. A branch runs if any active lane takes it, and a loop repeats until no lane goes on:

    while abs(z) < 2:         becomes       while any(mask := mask & (abs(z) < 2)):
        z = z * z + c[i]                        z = where(mask, z * z + c[i : i + 8], z)
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from cotan._codegen.llvm import access
from cotan._codegen.llvm.builder import I1, I64, Val, Variable
from cotan._codegen.llvm.control import ControlPrinter
from cotan._codegen.llvm.lanes import Lanes
from cotan._codegen.llvm.operations import combine, fold_lanes, from_memory, memory_type, register_type, to_memory
from cotan._compiler.gangs.recurrences import serial_inputs
from cotan._compiler.gangs.variance import address_stride, diverges, index_stride, without_wrapping, wraps_in
from cotan._compiler.program import BranchStep, Gang, LoopStep, Serial, Step
from cotan._compiler.scheduling.axes import target_of
from cotan._ir import sizes
from cotan._ir.sizes import Compound, Size, Symbol
from cotan._statements.rewrite import Rewriter
from cotan._statements.tree import BindSize, Buffer, Check, Element, Expr, Inside, Statement, walk


class _GangLanes(Lanes):
    """A size that varies is a vector to the scope. If its stride is steady, addresses start from its first lane."""

    scope: "GangPrinter"

    def __init__(self, printer: "GangPrinter") -> None:
        super().__init__(printer, mask=printer.mask)
        self.count, self.strides = printer.gang.width, printer.strides

    def _split(self, index: Size) -> tuple[Size, np.ndarray | None]:
        stride = index_stride(index, self.strides)
        if stride is None:
            return index, None
        return sizes.substitute(index, self.scope.first_lanes), stride * np.arange(self.count)

    def _condition(self, guard: Expr) -> access.Mask:
        if isinstance(guard, Inside) and index_stride(guard.extent, self.strides) != 0:
            return self._index(guard.index).compare("ult", self._index(guard.extent))
        return super()._condition(guard)

    def _load(self, element: Element) -> Val:
        variable = self.scope.variables.get(element.buffer)
        return super()._load(element) if variable is None else variable.get()

    def add_in_turn(self, statement: Statement) -> None:
        """An addition to memory in which several lanes may hit one element."""
        target, fn = target_of(statement), self.fn
        base, moved, offsets, by_lane, for_all = self._locate(target)
        active = access.intersect(fn, by_lane, self.mask)
        if for_all is not None:
            active = access.intersect(fn, active, for_all.splat(self.count))
        taken, terms = access.mask_value(fn, active, self.count), self.value(statement.value).splat(self.count)

        def add(pointer: Val, term: Val, is_taken: Val) -> None:
            with fn.scope() if active is None else fn.when(is_taken):
                total = from_memory(pointer.load(memory_type(target.dtype)), target.dtype)
                pointer.store(to_memory(combine("add", total, term, target.dtype), target.dtype))

        if offsets is not None:
            terms = terms if active is None else taken.select(terms, 0)
            return add(self._pointer(target, base, moved), fold_lanes("add", terms, target.dtype), taken.any())
        assert moved is not None
        start = self._pointer(target, base, None)
        for lane in range(self.count):
            add(start.offset(moved.lane(lane), memory_type(target.dtype)), terms.lane(lane), taken.lane(lane))


class GangPrinter(ControlPrinter):
    def __init__(self, frame: ControlPrinter, gang: Gang) -> None:
        super().__init__(frame)
        self.frame, self.gang, self.strides = frame, gang, dict(gang.strides)
        self.mask: Val | None = None  # wherever code runs, at least one lane is active
        self.first_lanes: dict[Symbol, Size] = {gang.lane: 0}
        self.symbols[gang.lane] = self.fn.vector(range(gang.width), I64)
        self.variables = {
            x: Variable(self.fn, register_type(x.dtype).times(1 if stride == 0 else gang.width))
            for x, stride in gang.strides.items()
            if isinstance(x, Buffer)
        }
        self.results: list[tuple[Element, Val]] = []  # of the carries, stored once no check can fail any more

    def pointer(self, buffer: Buffer) -> Val:
        return self.frame.pointer(buffer)

    def in_registers(self, buffer: Buffer) -> bool:
        return self.frame.in_registers(buffer)

    def _poll(self, step: LoopStep, steps: Val | int = 1) -> None:
        self.frame._poll(step, steps)

    def _steps_per_poll(self, step: LoopStep) -> int | None:
        return self.frame._steps_per_poll(step)

    def print_gangs(self, loop: LoopStep, begin: Val, end: Val) -> Val:
        """Gives the first step that is left: to fill no gang, or because a check fails in the gang that it starts."""
        fn, gang, lanes = self.fn, self.gang, self.symbols[self.gang.lane]
        position = fn.variable(begin)
        with fn.forever() as done:
            self.exit = done  # where a failed check goes
            first = position.get()
            fn.jump_if(first + gang.width > end, done)
            assert loop.length is not None
            self._bind(gang.row, self.size(loop.length) - 1 - first - lanes if loop.reverse else lanes + first)
            for counter, stride in gang.counters.items():
                start = Lanes(self.frame).value(gang.homes[counter])
                self.variables[counter].set(lanes * stride + start if stride else start)
                if stride:
                    self.results.append((gang.homes[counter], start + stride * gang.width))
            self.print_steps(gang.body)
            for home, value in self.results:
                Lanes(self.frame).store(home, value)
            position.set(first + gang.width)
            self._poll(loop, gang.width)
        return position.get()

    def _bind(self, symbol: Symbol, value: Val) -> None:
        """Idle lanes keep to the stride too, even out of range: the first lane may be one of them."""
        if self.strides[symbol] != 0:
            value = value.splat(self.gang.width)
            self.first_lanes[symbol] = self.bind(value.lane(0))
        self.symbols[symbol] = value

    def _scalar(self, buffer: Buffer) -> Val:
        return _GangLanes(self).value(Element(buffer, 0))

    def _active(self, condition: Val) -> Val:
        return condition if self.mask is None or condition.type.lanes == 1 else condition & self.mask

    @contextmanager
    def _masked(self, mask: Val) -> Iterator[None]:
        outer, self.mask = self.mask, mask if mask.type.lanes > 1 else self.mask
        yield
        self.mask = outer

    def print_steps(self, steps: Sequence[Step | Serial]) -> None:
        for step in steps:
            if isinstance(step, Statement):
                self._assign(step)
            elif isinstance(step, Serial):
                self._lane_by_lane(step)
            elif isinstance(step, Check):
                self.fn.jump_if(self._active(~_GangLanes(self).value(step.condition)).any(), self.exit, rare=True)
            elif isinstance(step, BindSize):
                self._bind(step.symbol, _GangLanes(self).value(step.value))
            elif isinstance(step, BranchStep):
                self._choose(step)
            else:
                assert isinstance(step, LoopStep)
                self._loop(step)

    def _assign(self, statement: Statement) -> None:
        """An index that wraps round seldom does so within a gang, and then its lanes are neighbours in memory.

        So `x[(i + 1) % n]` is printed twice: as `x[first : first + 8]` if no lane wraps, and otherwise as a gather.
        """
        wraps = wraps_in([statement.target, statement.value], self.strides)
        if not wraps:
            return self._run(statement, statement)
        is_straight, values = self.fn.const(1, I1), dict[Compound, Size]()
        for wrap in wraps:
            first, period = self.size(sizes.substitute(wrap.left, self.first_lanes)), self.size(wrap.right)
            first = (first < 0).select(first + period, (first < period).select(first, first - period))
            symbol, stride = Symbol("wrapped"), sizes.as_int(index_stride(wrap.left, self.strides))
            self.strides[symbol], values[wrap] = stride, symbol.poly
            self._bind(symbol, self.symbols[self.gang.lane] * stride + first)
            for end in first, first + stride * (self.gang.width - 1):
                is_straight &= (end >= 0) & (end < period)

        def straightened(expr: Expr) -> Expr | None:
            moved = rewriter.rebuild(expr) if isinstance(expr, Element) else None
            return without_wrapping(moved, values) if isinstance(moved, Element) else None

        rewriter = Rewriter(rule=straightened)
        with self.fn.when(is_straight):
            target = without_wrapping(target_of(statement), values)
            self._run(replace(statement, target=target, value=rewriter(statement.value)), statement)
        with self.fn.when(~is_straight):
            self._run(statement, statement)

    def _run(self, statement: Statement, original: Statement) -> None:
        lanes, variable = _GangLanes(self), self.variables.get(statement.target.buffer)
        if variable is not None:
            value = lanes.value(statement.value).splat(variable.type.lanes)
            variable.set(lanes.select(value, variable.get()) if original in self.gang.blended else value)
        elif original in self.gang.colliding and not address_stride(target_of(statement), self.strides):
            lanes.add_in_turn(statement)
        else:
            lanes.run(statement)

    def _lane_by_lane(self, serial: Serial) -> None:
        """A recurrence such as `total += f(x[i])`: `f` runs on the whole vector, then each lane adds in turn."""
        vectors, gang = _GangLanes(self), self.gang
        inputs = {x: vectors.value(x) for x in serial_inputs(serial)}
        reads = [x for x in walk(*(x.value for x in serial.statements)) if isinstance(x, Element)]
        state = {start: Lanes(self.frame).value(gang.homes[start]) for start, _ in serial.carries}
        for lane in range(gang.width):
            values = dict(state)
            for statement in serial.statements:
                scalars = Lanes(self)
                scalars.given = {x: value.lane(lane) for x, value in inputs.items()}
                scalars.given |= {x: values[x.buffer] for x in reads if x.buffer in values}
                values[statement.target.buffer] = scalars.value(statement.value)
            for buffer, value in values.items():
                variable = self.variables[buffer]
                variable.set(variable.get().with_lane(lane, value) if lane else value.splat(variable.type.lanes))
            state = {x: values[y] if y in values else self.variables[y].get().lane(lane) for x, y in serial.carries}
        self.results += [(gang.homes[start], value) for start, value in state.items()]

    def _choose(self, step: BranchStep) -> None:
        index = self._scalar(step.index)
        for number, arm in enumerate(step.branches):
            taken = self._active(index.eq(number))
            with self.fn.when(taken.any()), self._masked(taken):
                self.print_steps(arm)

    def _loop(self, step: LoopStep) -> None:
        fn, length = self.fn, None if step.length is None else self.size(step.length)
        lanes = self.gang.width if diverges(step, self.gang.strides) else 1
        if lanes == 1 and length is not None and step.running is None:
            return self._counted_loop(step, length)
        counter = fn.variable(fn.const(0))
        active = fn.variable(self._active(fn.const(1, I1.times(lanes))))
        with fn.forever() as done:
            goes_on = active.get() if step.running is None else active.get() & self._scalar(step.running)
            goes_on = goes_on if length is None else goes_on & (counter.get() < length)
            fn.jump_if(~goes_on.any(), done)
            active.set(goes_on)
            with self._masked(goes_on):
                self.print_steps(step.body)
            counter.set(counter.get() + 1)
            self._poll(step)
