"""Choosing the loops that run as gangs, by a rough count of cycles, and those that threads share."""

from collections import Counter
from collections.abc import Sequence

from cotan._compiler.gangs import Unsuitable, require
from cotan._compiler.gangs.addresses import accesses_in, conflicts_between_lanes, expressions_of
from cotan._compiler.gangs.costs import LATENCY, GangCosts, steps_of
from cotan._compiler.gangs.recurrences import around_recurrences, find_counters
from cotan._compiler.gangs.scalars import ScalarForm, is_scalar_code
from cotan._compiler.gangs.variance import find_strides
from cotan._compiler.program import (
    BranchStep,
    Gang,
    LoopStep,
    Program,
    Step,
    accesses,
    all_steps,
    blocks,
    is_small,
    own_accesses,
)
from cotan._compiler.target import Target
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._statements.costs import arithmetic
from cotan._statements.tree import BindSize, Buffer, Check, Statement

_WORTH_COMPILING = 5000  # cycles in all runs of a loop
_WORTH_THREADS = 50_000  # cycles in one run
_LEAST_GAIN = 1.25
_FEW_POINTS = 32  # of statements, which are quick to survey


def form_gangs(program: Program, target: Target) -> None:
    if any(map(blocks, program.steps)):
        chooser = _Chooser(program, target)
        chooser.block(program.steps, runs=1)
        chooser.share_among_threads(program.steps)


def _touched(steps: Sequence[Step]) -> Counter[Buffer]:
    return Counter(x.storage for step in all_steps(steps) for buffers in own_accesses(step) for x in buffers)


def _is_one_recurrence(loop: LoopStep) -> bool:
    """Is most of its work on small tensors that wait for the last step, as in a filter? Surveying that takes long."""
    statements = [step for step in loop.body if isinstance(step, Statement)]
    reads = {step: {x.storage for x in own_accesses(step)[0]} for step in statements}
    carries = [(x.storage, y.storage) for x, y in loop.carries if is_small(x) and x.dtype != INT64]
    fed, needed, waiting = {x for x, _ in carries}, {y for _, y in carries}, 0
    for step in statements:
        if reads[step] & fed:
            fed.add(step.target.buffer.storage)
    for step in reversed(statements):
        if step.target.buffer.storage in needed:
            needed |= reads[step]
            waiting += sizes.as_int(step.work) if step.axes and step.target.buffer.storage in fed else 0
    points = sum(sizes.as_int(x.work) for x in all_steps(loop.body) if isinstance(x, Statement))
    return waiting > max(points // 2, _FEW_POINTS)


class _Chooser:
    def __init__(self, program: Program, target: Target) -> None:
        self.target = target
        self.independent: dict[LoopStep, Gang] = {}
        self.uses = _touched(program.steps) + Counter([*program.inputs, *program.outputs, *program.constants])

    def block(self, steps: Sequence[Step], runs: int) -> float:
        """The cycles of `steps`, once their loops are chosen."""
        cycles = 0.0
        for step in steps:
            if isinstance(step, LoopStep):
                cycles += self._loop(step, runs)
            elif isinstance(step, BranchStep):
                cycles += 2 + sum(self.block(arm, runs) for arm in step.branches) / len(step.branches)
            elif expressions := expressions_of(step):
                memory = sum(not is_small(access.element.buffer) for access in accesses_in([step]))
                width = -(-sizes.as_int(step.work) // 4) if isinstance(step, Statement) else 1
                cycles += 0.4 * width * (arithmetic(*expressions) + memory)
        return cycles

    def _loop(self, loop: LoopStep, runs: int) -> float:
        count, lanes = steps_of(loop), max(self.target.vector_bytes // 8, 4)
        each = max(self.block(loop.body, runs * count), LATENCY)
        is_brief = isinstance(loop.length, int) and runs * count * each < _WORTH_COMPILING
        is_counted = loop.running is None and not loop.resized and not loop.moves
        if not is_counted or count < 2 or is_brief or not is_scalar_code(loop.body) or _is_one_recurrence(loop):
            return count * each
        inner = [x for x in all_steps(loop.body) if isinstance(x, LoopStep)]
        # Two vectors hide each other's wait for the last step of an inner loop.
        width = 2 * lanes if inner and count >= 12 * lanes else lanes
        try:
            gang, is_independent = self._survey(loop, width)
        except Unsuitable:
            return count * each
        left = count % width if isinstance(loop.length, int) else width // 2
        cycles = (count - left) / width * GangCosts(gang, width / lanes).block(gang.body) + left * each
        is_long = min(cycles, count * each) > _WORTH_THREADS or not isinstance(loop.length, int)
        if is_independent and is_long and all(x.buffer.type == ((), INT64) for x in gang.homes.values()):
            self.independent[loop] = gang
        if count < width or cycles * _LEAST_GAIN > count * each:
            return count * each
        loop.gang = gang
        for x in inner:  # they are left with a few steps, which do not pay for the code
            x.gang = None
        return cycles

    def _survey(self, loop: LoopStep, width: int) -> tuple[Gang, bool]:
        """The loop as a gang, and whether its steps are wholly independent."""
        inside = _touched(loop.body) + Counter(x.storage for _, x in loop.carries)
        private = {x for x, count in inside.items() if count == self.uses[x]}
        form = ScalarForm(loop, private, width)
        counters = find_counters(form)
        strides, blended = find_strides(form, counters, -1 if loop.reverse else 1)
        scratch = list(form.scratch.values())
        conflicts = conflicts_between_lanes(form.body, strides, form.row, scratch)
        require(conflicts.are_harmless and _fails_again(form))
        body = around_recurrences(form, counters)
        gang = Gang(width, body, form.row, form.lane, strides, form.homes, counters, blended, conflicts.sums, scratch)
        return gang, conflicts.are_absent and form.homes.keys() == counters.keys()

    def share_among_threads(self, steps: Sequence[Step]) -> None:
        """The outermost loops that are long enough, and whose steps are independent."""
        for step in steps:
            if isinstance(step, LoopStep) and step in self.independent:
                gang = self.independent[step]
                step.counters = {gang.homes[x].buffer: stride for x, stride in gang.counters.items()}
                step.independent = True
            for block in () if isinstance(step, LoopStep) and step.independent else blocks(step):
                self.share_among_threads(block)


def _fails_again(form: ScalarForm) -> bool:
    """If a check fails, the gang's steps run again in turn to find the first error, which no write may hide."""
    steps = list(all_steps(form.body))
    if not any(isinstance(step, Check) for step in steps):
        return True
    scratch = set(form.scratch.values())
    changed = {x.storage for step in form.body for x in accesses(step)[1]} - form.variables.keys() - scratch
    statements = [(step.target.buffer, own_accesses(step)[0]) for step in steps if isinstance(step, Statement)]
    statements += [(start, [final]) for start, final in form.finals.items()]
    while fresh := {x.storage for x, reads in statements if any(y.storage in changed for y in reads)} - changed:
        changed |= fresh
    steering = [x for step in steps if isinstance(step, (Check, BindSize, BranchStep)) for x in own_accesses(step)[0]]
    steering += [step.running for step in steps if isinstance(step, LoopStep) and step.running]
    return changed.isdisjoint(x.storage for x in steering)
