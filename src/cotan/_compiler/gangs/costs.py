"""A rough count of the cycles that a gang takes."""

from collections.abc import Sequence

from cotan._compiler.gangs.addresses import expressions_of
from cotan._compiler.gangs.recurrences import serial_inputs
from cotan._compiler.gangs.variance import address_stride, diverges, stride_of, without_wrapping, wraps_in
from cotan._compiler.program import BranchStep, Gang, LoopStep, Serial, Step
from cotan._ir import sizes
from cotan._statements.costs import arithmetic, cost_of
from cotan._statements.tree import Apply, Check, Element, Expr, Statement, walk

LATENCY = 2.5  # cycles that a step takes at least, as it mostly waits for the last one
_WHILE_STEPS, _SYMBOLIC_STEPS = 10, 200  # guesses; a size that was small while tracing may be large later


def steps_of(loop: LoopStep) -> int:
    if loop.running is not None or loop.length is None:
        return _WHILE_STEPS
    return loop.length if isinstance(loop.length, int) else max(sizes.estimate(loop.length), _SYMBOLIC_STEPS)


class GangCosts:
    """The cycles of a gang that is `vectors` registers wide."""

    def __init__(self, gang: Gang, vectors: float) -> None:
        self.gang, self.vectors = gang, vectors

    def block(self, steps: Sequence[Step | Serial]) -> float:
        return sum(map(self._step, steps))

    def _step(self, step: Step | Serial) -> float:
        gang = self.gang
        if isinstance(step, Serial):
            inputs, values = serial_inputs(step), [x.value for x in step.statements]
            scalar = 0.4 * (arithmetic(*values) - arithmetic(*inputs)) + 0.5 * len(inputs)
            return self._values(inputs) + gang.width * max(scalar, LATENCY)
        if isinstance(step, LoopStep):
            each = max(self.block(step.body), LATENCY)
            return steps_of(step) * (1.5 * each + 3 if diverges(step, gang.strides) else each)
        if isinstance(step, BranchStep):
            arms = sum(map(self.block, step.branches))
            return 2 + (arms if diverges(step, gang.strides) else arms / len(step.branches))
        cycles = self._values(expressions_of(step))
        if isinstance(step, Statement) and step.update:
            assert isinstance(step.target, Element)
            if address_stride(step.target, gang.strides) == 0:  # all lanes write one element
                return cycles + 4 + self.vectors
            return cycles + (3 if step.combiner else 2) * self._access(step.target)
        return cycles + isinstance(step, Check)

    def _values(self, roots: Sequence[Expr]) -> float:
        cycles = 0.0
        for expr in walk(*roots):
            if isinstance(expr, Apply):
                cycles += self._cycles_per_instruction(expr) * cost_of(expr.function)
            elif isinstance(expr, Element) and expr.buffer not in self.gang.strides:
                cycles += self._access(expr)
        return cycles

    def _cycles_per_instruction(self, expr: Apply) -> float:
        if stride_of(expr, self.gang.strides) == 0:
            return 0.4
        if expr.function in ("floor_divide", "remainder", "fmod"):
            has_simple_divisor = expr.dtype.kind == "i" and not expr.args[1].args
            if not has_simple_divisor:  # no vector instruction divides so
                return 0.4 * self.gang.width
        return 0.6 * self.vectors

    def _access(self, element: Element) -> float:
        unwrapped = without_wrapping(element, {x: x.left for x in wraps_in([element], self.gang.strides)})
        stride = address_stride(unwrapped, self.gang.strides)
        if stride is not None and abs(stride) <= 4:
            return 0.5 + 0.8 * abs(stride) * self.vectors
        return self.gang.width * (1.0 if stride else 1.5)
