"""Planning memory by liveness: one arena for all whose size is known on entry, and growable slots for the rest."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from cotan._compiler.program import (
    THREADS,
    BranchStep,
    LoopStep,
    Step,
    accesses,
    all_steps,
    blocks,
    is_small,
    own_accesses,
)
from cotan._ir import sizes
from cotan._ir.sizes import Size, Symbol
from cotan._statements.tree import Buffer
from cotan._support.debug import debugging

ALIGNMENT = 64
_PAGE, _STAGGER = 4096, 320  # buffers that start at the same place in a page fight over the same cache sets


@dataclass
class MemoryPlan:
    """Where the buffers of one function live. Small ones are on the stack, and are not listed."""

    offsets: dict[Buffer, Size] = field(default_factory=dict)  # in the arena, which is slot 0
    arena_bytes: Size = 0
    slots: dict[Buffer, int] = field(default_factory=dict)
    reserved_at: dict[Step, list[Buffer]] = field(default_factory=dict)  # slots to size just before a step
    resized: set[Buffer] = field(default_factory=set)  # slots that the steps which fill them size
    slot_count: int = 1


def self_sized(step: Step) -> list[Buffer]:
    """The buffers whose size `step` finds out as it runs."""
    if isinstance(step, LoopStep):
        return [current for current, _ in step.resized] + [stack for stack, _ in step.stacks if step.running]
    return step.resized if isinstance(step, BranchStep) else []


class _Lifetimes:
    def __init__(self, steps: Sequence[Step], external: Collection[Buffer]) -> None:
        self.external = set(external)
        self.spans: dict[Buffer, list[int]] = {}
        self.first_step: dict[Buffer, Step] = {}
        self.self_sized = {buffer for step in all_steps(steps) for buffer in self_sized(step)}
        self.swapped: list[tuple[Buffer, Buffer]] = []
        self.clock = 0
        self._visit(steps)
        pairs = [(self.spans[a], self.spans[b]) for a, b in self.swapped if a in self.spans and b in self.spans]
        while unequal := [(a, b) for a, b in pairs if a != b]:
            for a, b in unequal:
                a[:] = b[:] = min(a[0], b[0]), max(a[1], b[1])

    def _touch(self, step: Step, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            storage = buffer.storage
            if storage not in self.external and (not is_small(storage) or storage in self.self_sized):
                self.spans.setdefault(storage, [self.clock, 0])[1] = self.clock
                self.first_step.setdefault(storage, step)

    def _visit(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self.clock += 1
            if isinstance(step, LoopStep):
                self.external.update(row for _, row in step.sequences + step.stacks)
                self.swapped += step.moves.items()
            own = [buffer for buffers in own_accesses(step) for buffer in buffers]
            self._touch(step, own)
            if isinstance(step, LoopStep):
                self._visit(step.prologue)
                start = self.clock
                if not step.independent:
                    self._visit(step.body)
                # What the body finds already there has to last until the loop ends.
                inside = [buffer.storage for buffers in accesses(step) for buffer in buffers]
                own += [buffer for buffer in inside if self.spans.get(buffer, [start + 1])[0] <= start]
            else:
                for block in blocks(step):
                    self._visit(block)
            self._touch(step, own)


def plan_memory(steps: Sequence[Step], external: Collection[Buffer], known: Collection[Symbol]) -> MemoryPlan:
    """Plan all that `steps` touch but `external`. The body of an independent loop has a plan of its own."""
    lifetimes = _Lifetimes(steps, external)
    spans, plan = lifetimes.spans, MemoryPlan(resized=lifetimes.self_sized)
    fixed, symbolic, late = (list[Buffer]() for _ in range(3))
    apart = debugging("guard")  # each buffer in a slot of its own, which the runtime fences with guard pages
    for buffer in sorted(spans, key=lambda buffer: spans[buffer][0]):
        symbols = buffer.type.symbols
        is_late = apart or buffer in lifetimes.self_sized or not symbols <= {*known, THREADS}
        (late if is_late else symbolic if symbols else fixed).append(buffer)

    # Fixed sizes come first in the arena, each in the smallest gap between live buffers that holds it.
    live: list[tuple[int, int, Buffer]] = []
    top = 0
    for buffer in fixed:
        size = _padded(buffer)
        assert isinstance(size, int)
        live = sorted((entry for entry in live if spans[entry[2]][1] >= spans[buffer][0]), key=lambda entry: entry[0])
        gaps = zip([0, *(end for _, end, _ in live)], [*(start for start, _, _ in live), 1 << 200])
        offset = min((end - start, start) for start, end in gaps if end - start >= size)[1]
        live.append((offset, offset + size, buffer))
        plan.offsets[buffer], top = offset, max(top, offset + size)
    plan.arena_bytes = top

    # A symbolic size reuses a dead region that is provably large enough, or else gets a new one.
    regions: list[tuple[Size, Size, Buffer]] = []
    for buffer in symbolic:
        needed = buffer.type.nbytes
        free = [
            at
            for at, (_, room, user) in enumerate(regions)
            if spans[user][1] < spans[buffer][0] and sizes.at_most(needed, room)
        ]
        if free:
            at = min(free, key=lambda at: sizes.estimate(regions[at][1]))
            regions[at] = *regions[at][:2], buffer
            plan.offsets[buffer] = regions[at][0]
        else:
            regions.append((plan.arena_bytes, needed, buffer))
            plan.offsets[buffer], plan.arena_bytes = plan.arena_bytes, plan.arena_bytes + _padded(buffer)

    # A size that is found while the code runs takes a growable slot, whose last user is dead.
    users: list[Buffer] = []
    for buffer in late:
        free_slots = (at for at, user in enumerate(users) if spans[user][1] < spans[buffer][0])
        at = len(users) if apart else next(free_slots, len(users))
        users[at : at + 1] = [buffer]
        plan.slots[buffer] = at + 1
        if buffer not in lifetimes.self_sized:
            plan.reserved_at.setdefault(lifetimes.first_step[buffer], []).append(buffer)
    plan.slot_count = len(users) + 1
    return plan


def _padded(buffer: Buffer) -> Size:
    size = sizes.ceildiv(sizes.maximum(buffer.type.nbytes, 0), ALIGNMENT) * ALIGNMENT
    return size + _STAGGER if not isinstance(size, int) or size % _PAGE == 0 else size
