"""Grouping the statements of a block into kernels: row-wise ones, and tiled ones with their epilogues."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from cotan._compiler.dependences import Dependences
from cotan._compiler.program import Step, accesses, is_small
from cotan._compiler.scheduling.axes import stride, target_of
from cotan._compiler.scheduling.packing import Planned, plain_nest, plan
from cotan._compiler.scheduling.rows import Domain, Member, as_member, build_rows
from cotan._compiler.scheduling.tiling import is_short_run
from cotan._compiler.target import Target
from cotan._ir import sizes
from cotan._ir.graph import SMALL
from cotan._ir.sizes import Size
from cotan._statements.costs import TRANSCENDENTAL, arithmetic
from cotan._statements.rewrite import Rewriter
from cotan._statements.tree import Buffer, Element, Statement, extent, ravel_index, unravel_index

_MAX_ROW_COST = 800  # instructions
_MAX_EPILOGUE_STREAMS = 2  # whole tensors; a tile visits them in an order that prefetchers cannot follow
_CACHED = 4096  # elements; reading fewer than this twice costs nothing


def runs_in_registers(statement: Statement) -> bool:
    work = statement.work
    if not isinstance(work, int) or work == 0 or statement.ordered or not sizes.is_static(map(extent, statement.axes)):
        return False
    if work > SMALL // 2 and arithmetic(statement.value) >= TRANSCENDENTAL:
        return False  # a loop is as fast, and much less code
    small = is_small(statement.target.buffer) and all(is_small(read.buffer) for read in statement.reads())
    return work <= (8 * SMALL if small else SMALL)


@dataclass(eq=False)
class _Group:
    positions: list[int]
    members: list[Member] = field(default_factory=list)  # if it is row-wise
    domain: Domain = (1, 1)
    planned: Planned | None = None  # if it is a nest

    @property
    def is_flat(self) -> bool:
        return all(member.is_flat for member in self.members)


class Fusion:
    def __init__(
        self, steps: Sequence[Step], exported: Collection[Buffer], target: Target, invariant: Callable[[Buffer], bool]
    ) -> None:
        self.steps, self.target, self.invariant = steps, target, invariant
        self.dependences = Dependences(steps)
        self.readers: dict[Buffer, list[int]] = {buffer.storage: [-1] for buffer in exported}
        self.writes: Counter[Buffer] = Counter()
        for at, step in enumerate(steps):
            reads, writes = accesses(step)
            self.writes.update(buffer.storage for buffer in writes)
            for buffer in reads:
                self.readers.setdefault(buffer.storage, []).append(at)
        self.group_of: dict[int, _Group] = {}
        for at, step in enumerate(steps):
            if isinstance(step, Statement):
                self._place(at, step)

    def _place(self, at: int, statement: Statement) -> None:
        in_registers = runs_in_registers(statement)
        member = None if in_registers else as_member(statement)
        group = _Group([at], [member], member.domain) if member else _Group([at])
        if not member and not in_registers:
            group.planned = self._plan(statement)
        self.group_of[at] = group
        reads = [read.buffer.storage for read in statement.reads()]
        producers = [other for other in sorted(self.dependences.before[at], reverse=True) if other in self.group_of]
        if any(self._join_as_epilogue(self.group_of[other], at, statement) for other in producers if member):
            return
        if any(self._join_as_scalar(self.group_of[other], at, statement) for other in producers):
            return
        shared = [
            buffer for buffer in reads if sizes.estimate(buffer.size) * 2 > sizes.estimate(statement.work) >= _CACHED
        ]
        siblings = [other for buffer in shared for other in [x for x in self.readers[buffer] if 0 <= x < at][-3:]]
        for other in producers + siblings[::-1] if member else ():
            if other in self.group_of:
                self._join_rows(self.group_of[other], self.group_of[at])

    def _plan(self, statement: Statement) -> Planned | None:
        return plan(statement, self.target, self.invariant)

    def _can_merge(self, a: _Group, b: _Group) -> bool:
        hazards = self.dependences.hazards
        if a is b or any((x, y) in hazards or (y, x) in hazards for x in a.positions for y in b.positions):
            return False
        return self.dependences.can_merge(a.positions[0], b.positions[0])

    def _merge(self, a: _Group, b: _Group) -> None:
        self.dependences.merge(*sorted((a.positions[0], b.positions[0])))
        pairs = sorted(zip(a.positions + b.positions, a.members + b.members), key=lambda pair: pair[0])
        a.positions, a.members = sorted(a.positions + b.positions), [member for _, member in pairs]
        self.group_of.update(dict.fromkeys(b.positions, a))

    def _aligned(self, producers: Sequence[Member], consumers: Sequence[Member], domain: Domain) -> bool:
        """Does each consumer read, of what the producers make, only what is made for its own row and column?"""
        made = {member.statement.target.buffer.storage: member for member in producers}
        for consumer in consumers:
            for read in consumer.statement.reads():
                producer = made.get(read.buffer.storage)
                if producer and (
                    read.args
                    or producer.crosses_rows
                    or self.writes[read.buffer.storage] > 1
                    or consumer.offset(read, domain) != producer.offset(target_of(producer.statement), domain)
                ):
                    return False
        return True

    def _join_rows(self, a: _Group, b: _Group) -> None:
        if not a.members or sum(member.cost + 8 for member in a.members + b.members) > _MAX_ROW_COST:
            return
        domain = b.domain if a.is_flat else a.domain
        fits = all(group.domain in (domain, (1, sizes.product(domain))) for group in (a, b))
        if (
            fits
            and self._can_merge(a, b)
            and self._aligned(a.members, b.members, domain)
            and self._aligned(b.members, a.members, domain)
        ):
            self._merge(a, b)
            a.domain = domain

    def _hides(self, width: Size, scalar: Statement) -> bool:
        """Is a row long enough to hide work on one value, which leaves the other lanes idle?"""
        return sizes.estimate(width) >= 2 * arithmetic(scalar.value) + 24

    def _join_as_scalar(self, group: _Group, at: int, statement: Statement) -> bool:
        """Work on one value for each row, such as the `rsqrt` of a layer norm, runs between the passes."""
        if not group.members or group.is_flat or statement.combiner or statement.update or not statement.axes:
            return False
        own = _Group([at], [Member(statement, statement.axes, None)])
        if statement.work != group.domain[0] or not self._hides(group.domain[1], statement):
            return False
        if not self._can_merge(group, own) or not self._aligned(group.members, own.members, group.domain):
            return False
        self._merge(group, own)
        return True

    def _join_as_epilogue(self, group: _Group, at: int, statement: Statement) -> bool:
        """In `relu(a @ b + c)`, the sum and `relu` run on each tile of the product while it is in registers."""
        if group.planned is None or group.planned.after or statement.combiner:
            return False
        nest = group.planned.nest
        out = target_of(nest.statement)
        if (
            not nest.statement.combiner
            or nest.statement.update
            or statement.work != out.buffer.size
            or nest.vector in (None, *nest.inner)
        ):
            return False
        assert nest.vector is not None
        shape = tuple(map(extent, statement.axes))
        own = ravel_index([axis.poly for axis in statement.axes], shape)
        made = {x.target.buffer.storage: target_of(x) for x in (nest.statement, *nest.epilogue)}
        fed = [read for read in statement.reads() if read.buffer.storage in made]
        if not fed or any(
            read.args or read.offset != own or made[read.buffer.storage].offset != out.offset for read in fed
        ):
            return False
        rewriter = Rewriter(dict(zip(statement.axes, unravel_index(out.offset, shape))))
        moved = rewriter.statement(statement, [axis for axis in nest.statement.axes if axis not in nest.inner])
        others: list[Element] = [
            read for x in (*nest.epilogue, moved) for read in x.reads() if read.buffer.storage not in made
        ]
        streams = sum(read.symbols.issuperset(moved.axes) for read in others) + len(nest.epilogue)
        transposed = stride(out, nest.vector) != 1
        if (
            streams > _MAX_EPILOGUE_STREAMS
            or any(self.writes[storage] > 1 for storage in made)
            or any(stride(read, nest.vector) not in (0, 1) for read in others)
            or stride(target_of(moved), nest.vector) != stride(out, nest.vector)
            or (transposed and arithmetic(moved.value) > 6)
            or not self._can_merge(group, self.group_of[at])
        ):
            return False
        nest.epilogue.append(moved)
        self._merge(group, _Group([at]))
        return True

    def _is_private(self, group: _Group) -> Callable[[Buffer], bool]:
        positions = set(group.positions)
        return lambda storage: self.writes[storage] == 1 and positions.issuperset(self.readers.get(storage, [-1]))

    def stored(self) -> list[Buffer]:
        """The results of statements that other kernels read."""
        return [
            step.target.buffer
            for at, step in enumerate(self.steps)
            if isinstance(step, Statement) and not self._is_private(self.group_of[at])(step.target.buffer.storage)
        ]

    def kernels(self, hoist: Callable[[Statement, Step], bool]) -> list[Step]:
        """The block's scheduled steps. `hoist` is offered those that only prepare invariants."""
        scheduled: list[Step] = []

        def alone(statements: Sequence[Statement]) -> list[Step]:
            return [x if runs_in_registers(x) else plain_nest(x, self.target) for x in statements]

        for at in self.dependences.order():
            step, group = self.steps[at], self.group_of.get(at)
            if group is None or not (group.members or group.planned):
                scheduled.append(step)
            elif len(group.members) > 1 or (group.members and _is_long_sum(group.members[0])):
                rows, finishing = build_rows(group.members, group.domain, self._is_private(group), self.target)
                scheduled += [rows, *alone(finishing)]
            else:
                planned = group.planned or plan(group.members[0].statement, self.target, self.invariant)
                nest = planned.nest
                made = [x.target.buffer for x in (nest.statement, *nest.epilogue)] if nest.epilogue else []
                nest.unstored = {buffer for buffer in made if self._is_private(group)(buffer.storage)}
                for statement, kernel in zip(planned.hoisted, alone(planned.hoisted)):
                    if not hoist(statement, kernel):
                        scheduled.append(kernel)
                scheduled += [*alone(planned.before), nest, *alone(planned.after)]
        return scheduled


def _is_long_sum(member: Member) -> bool:
    """A sum over many rows streams through memory, and is shared among threads, by chunks of rows."""
    work = member.statement.work
    return member.crosses_rows and not is_short_run(member.statement) and (not isinstance(work, int) or work > 1 << 16)
