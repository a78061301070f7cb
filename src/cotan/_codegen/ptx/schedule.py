"""Scheduling for a GPU: what runs inside one thread, what becomes a parallel kernel, and what the host drives."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from cotan._codegen.ptx.kernels import LANE_BLOCK, TARGET, Sequential, touched
from cotan._codegen.ptx.mapping import kernels_for, kernels_for_rows
from cotan._compiler.buffers.memory import plan_memory, self_sized
from cotan._compiler.lowering.lower import lower
from cotan._compiler.program import (
    BranchStep,
    HostCall,
    Launch,
    LoopStep,
    Program,
    Return,
    Step,
    Transfer,
    all_steps,
    is_small,
    own_accesses,
    sizes_defined_in,
)
from cotan._compiler.scheduling.fusion import Fusion
from cotan._compiler.scheduling.rows import Domain, Member
from cotan._compiler.scheduling.schedule import Scheduler
from cotan._ir import sizes
from cotan._ir.errors import UnsupportedError
from cotan._ir.graph import SMALL, Graph, TensorType
from cotan._ir.sizes import Size, Symbol
from cotan._statements.tree import BindSize, Buffer, Check, Element, Statement, new_axes

_LIGHT = 512  # points of a statement in a loop, which one thread covers in about the time of a few launches
_LONGEST_RUN = 200  # steps in one thread's kernel, since each may add parameters
_MOST_LANE_BLOCKS = 4096
_SCRATCH_BYTES = 2 << 30  # lanes whose own memory would exceed this take turns


def build_program(graph: Graph) -> Program:
    """The program of an optimised graph, as kernels and the steps that the host takes between them."""
    program = lower(graph)
    for step in all_steps(program.steps):
        if isinstance(step, HostCall):
            operands = ", ".join(str(x.type) for x in step.inputs)
            hint = "it runs through NumPy, so move it out of the function, or use device='cpu'"
            raise UnsupportedError(f"{step.op.name}({operands}) has no form for the GPU", hint, step.source)
    program.steps = _Scheduler(TARGET).block(program.steps, program.outputs)
    program.steps = _Placement(program).block(program.steps)
    return program


@dataclass(eq=False)
class _RowWise(Launch):
    """Statements that can share a row-wise kernel, until it is known whether they run inside a thread."""

    members: list[Member]
    domain: Domain
    is_private: Callable[[Buffer], bool]


class _Grouping(Fusion):
    def _plan(self, statement: Statement) -> None:
        return None

    def _hides(self, width: Size, scalar: Statement) -> bool:
        return True  # another launch costs more than idle threads

    def kernels(self, hoist: object) -> list[Step]:
        steps: list[Step] = []
        for at in self.dependences.order():
            group = self.group_of.get(at)
            if group is None or len(group.members) < 2:
                steps.append(self.steps[at])
            else:
                buffers = touched([member.statement for member in group.members])
                steps.append(_RowWise(*buffers, group.members, group.domain, self._is_private(group)))
        return steps


class _Scheduler(Scheduler):
    grouping = _Grouping

    def _loop(self, loop: LoopStep) -> None:
        loop.body = self.block(loop.body, [own for _, own in loop.carries + loop.stacks], loop.carries, loop)


def flat_copy(source: Buffer, target: Buffer) -> Statement:
    axes, (index,) = new_axes([source.size])
    return Statement(axes, Element(target, index), Element(source, index))


def _for_one_thread(steps: Sequence[Step]) -> list[Step]:
    """`steps` as plain statements, loops and branches. Carries are copied, as a thread cannot trade their addresses."""
    plain: list[Step] = []
    for step in steps:
        if isinstance(step, _RowWise):
            plain += [member.statement for member in step.members]
        elif isinstance(step, LoopStep):
            copies = [flat_copy(new, old) for old, new in step.carries if old.storage is not new.storage]
            plain.append(replace(step, body=[*_for_one_thread(step.body), *copies], carries=[], independent=False))
        elif isinstance(step, BranchStep):
            plain.append(replace(step, branches=list(map(_for_one_thread, step.branches))))
        else:
            plain.append(step)
    return plain


def _widths(steps: Sequence[Step]) -> list[Size] | None:
    """How many threads each part of `steps` could use, or None if no thread can run them. A history counts as one."""
    widths: list[Size] = [1]
    for step in all_steps(steps):
        moves_complex = isinstance(step, Transfer) and "c" in (step.source.dtype.kind, step.target.dtype.kind)
        if moves_complex or isinstance(step, Return):
            return None
        if isinstance(step, Statement):
            widths.append(step.work)
        elif isinstance(step, _RowWise):
            widths.append(sizes.product(step.domain))
        elif isinstance(step, LoopStep) and step.independent and step.length is not None:
            widths.append(step.length * (_LIGHT // 4))
    ones = dict.fromkeys(sizes_defined_in(steps), 1)
    return [sizes.substitute(width, ones) for width in widths]


def _suits_one_thread(step: Step) -> bool:
    if isinstance(step, Check):
        return bool(own_accesses(step)[0])  # the host knows the sizes
    if isinstance(step, (BindSize, Transfer)) or (isinstance(step, (LoopStep, BranchStep)) and step.resized):
        return False
    widths, limit = _widths([step]), _LIGHT if isinstance(step, (LoopStep, BranchStep)) else SMALL
    return widths is not None and all(isinstance(width, int) and width <= limit for width in widths)


def _suits_lanes(loop: LoopStep) -> bool:
    widths = _widths(loop.body)
    if not loop.independent or loop.length is None or widths is None:
        return False
    return max(map(sizes.estimate, widths)) <= max(_LIGHT, 16 * sizes.estimate(loop.length))


def _uses(steps: Sequence[Step]) -> Counter[Buffer]:
    return Counter(buffer.storage for buffers in touched(list(all_steps(steps))) for buffer in buffers)


class _Placement:
    def __init__(self, program: Program) -> None:
        self.uses = _uses(program.steps) + Counter([*program.inputs, *program.outputs, *program.constants])

    def block(self, steps: Sequence[Step]) -> list[Step]:
        placed: list[Step] = []
        run: list[Step] = []
        for step in steps:
            joins = _suits_one_thread(step)
            if run and (not joins or len(run) == _LONGEST_RUN):
                placed.append(self._sequential(run, None))
                run = []
            if joins:
                run.append(step)
            else:
                placed += self._step(step)
        return placed + ([self._sequential(run, None)] if run else [])

    def _step(self, step: Step) -> Sequence[Step]:
        if isinstance(step, Statement):
            return kernels_for(step)
        if isinstance(step, _RowWise):
            return kernels_for_rows(step.members, step.domain, step.is_private)
        if isinstance(step, LoopStep):
            if _suits_lanes(step):
                return [self._sequential([step], step)]
            step.body, step.independent = self.block(step.body), False
        elif isinstance(step, BranchStep):
            step.branches = [self.block(branch) for branch in step.branches]
        return [step]

    def _sequential(self, run: Sequence[Step], lanes: LoopStep | None) -> Sequential:
        whole, defined_sizes = _for_one_thread(run), sizes_defined_in(run)
        everything = list(all_steps(whole))
        reads, writes = ({x.storage: None for x in buffers} for buffers in touched(everything))
        views = {row for step in everything if isinstance(step, LoopStep) for _, row in step.sequences + step.stacks}
        inside, resized = _uses(run), {x for step in everything for x in self_sized(step)}
        outside = [
            x
            for x in reads | writes
            if x not in views and x not in resized and not x.type.symbols & defined_sizes and inside[x] < self.uses[x]
        ]
        if lanes:  # its stacks are every thread's, even if nothing reads them
            outside = list(dict.fromkeys(outside + [stack.storage for stack, _ in lanes.stacks]))
        known = frozenset[Symbol]().union(*(x.type.symbols for x in reads | writes)) - defined_sizes
        plan = plan_memory(whole, outside, known)
        blocks: Size = 1
        if lanes and lanes.length is not None:
            own_bytes = LANE_BLOCK * sum(x.type.nbytes for x in plan.offsets) + 1
            most = _MOST_LANE_BLOCKS // (4 if plan.slots else 1)
            affordable = sizes.maximum(1, sizes.minimum(most, sizes.floordiv(_SCRATCH_BYTES, own_bytes)))
            blocks = sizes.minimum(sizes.ceildiv(lanes.length, LANE_BLOCK), affordable)
        threads = LANE_BLOCK if lanes else 1
        scratch = {x: Buffer(TensorType((blocks, x.size, threads), x.dtype), x.source) for x in plan.offsets}
        statements = [step for step in everything if isinstance(step, Statement)]
        kernel = Sequential(
            [x for x in outside if x in reads],
            [*(x for x in outside if x in writes), *scratch.values(), *plan.slots],
            statements=statements,
            blocks=blocks,
            threads=threads,
            description="a thread per lane" if lanes else "one thread",
            steps=whole,
            lanes=whole[0] if lanes and isinstance(whole[0], LoopStep) else None,
            plan=plan,
            copied=[x for x in outside if is_small(x) and not (lanes and x in writes)],
            scratch=scratch,
            capacities={x: Symbol("capacity") for x in plan.slots},
            defined_sizes=_sizes_learnt(whole),
        )
        if plan.slots and not lanes:
            changed: Collection[Buffer] = {*reads, *(x.target.buffer.storage for x in statements if x.update)}
            kernel.restored = [x for x in outside if x in writes and x in changed and not is_small(x)]
        return kernel


def _sizes_learnt(steps: Sequence[Step]) -> list[Symbol]:
    """The numbers of steps that while loops took, where those are the lengths of histories."""
    loops = [step for step in steps if isinstance(step, LoopStep) and step.running]
    return sorted({symbol for loop in loops for stack, _ in loop.stacks for symbol in sizes.symbols_of(stack.shape[0])})
