"""The order that the steps of one block must keep."""

import heapq
from collections.abc import Iterable, Sequence

from cotan._compiler.program import BranchStep, LoopStep, Step, accesses
from cotan._statements.tree import BindSize, Buffer, Check, Statement


def guards_sizes(step: Step) -> bool:
    """Does it define or check a size, which any later step may rely on?"""
    if isinstance(step, Check):
        return not accesses(step)[0]
    return isinstance(step, BindSize) or (isinstance(step, (LoopStep, BranchStep)) and bool(step.defined_sizes))


class Dependences:
    """A graph on the steps' positions, whose nodes can be merged. Sets of ancestors are bit masks."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.before: list[set[int]] = []
        self.hazards: set[tuple[int, int]] = set()  # edges that protect memory from being overwritten too soon
        writers: dict[Buffer, list[int]] = {}
        readers: dict[Buffer, list[int]] = {}
        barrier: list[int] = []
        last_opaque: list[int] = []  # all but statements keep their order
        for at, step in enumerate(steps):
            reads, writes = ({buffer.storage for buffer in buffers} for buffers in accesses(step))
            needs = {other for buffer in reads for other in writers.get(buffer, ())}
            for buffer in writes:
                # The parts of a concatenation are disjoint.
                is_part = isinstance(step, Statement) and not step.update and not readers.get(buffer)
                earlier = [] if is_part else [*readers.pop(buffer, ()), *writers.pop(buffer, ())]
                self.hazards.update((other, at) for other in earlier)
                needs.update(earlier)
                writers.setdefault(buffer, []).append(at)
            for buffer in reads - writes:
                readers.setdefault(buffer, []).append(at)
            needs.update(barrier if isinstance(step, Statement) else last_opaque)
            if not isinstance(step, Statement):
                barrier, last_opaque = [at] if guards_sizes(step) else barrier, [at]
            self.before.append(needs)
        self.after: list[set[int]] = [set() for _ in steps]
        self.ancestors = [0] * len(steps)
        for at, needs in enumerate(self.before):
            for other in needs:
                self.after[other].add(at)
                self.ancestors[at] |= self.ancestors[other] | 1 << other
        self.merged: set[int] = set()

    def reaches(self, first: int, second: int) -> bool:
        return bool(self.ancestors[second] >> first & 1)

    def can_merge(self, a: int, b: int) -> bool:
        """Is there no path between the two through a third?"""
        return not any(self.reaches(x, other) for x, y in ((a, b), (b, a)) for other in self.before[y] if other != x)

    def add(self, first: int, second: int) -> None:
        self.before[second].add(first)
        self.after[first].add(second)
        self._inherit([second], self.ancestors[first] | 1 << first)

    def merge(self, into: int, other: int) -> None:
        """Make `other` part of `into`."""
        for edges, reverse in ((self.before, self.after), (self.after, self.before)):
            for neighbour in edges[other]:
                reverse[neighbour].discard(other)
                if neighbour != into:
                    reverse[neighbour].add(into)
                    edges[into].add(neighbour)
            edges[other] = set()
        self.ancestors[into] = (self.ancestors[into] | self.ancestors[other]) & ~(1 << into)
        self._inherit(self.after[into], self.ancestors[into] | 1 << into)
        self.merged.add(other)

    def _inherit(self, nodes: Iterable[int], ancestors: int) -> None:
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if ancestors & ~self.ancestors[node]:
                self.ancestors[node] |= ancestors
                pending += self.after[node]

    def order(self) -> list[int]:
        """The nodes in an order that keeps every edge, and is otherwise the original one."""
        waiting = [len(needs) for needs in self.before]
        ready = [at for at, count in enumerate(waiting) if not count and at not in self.merged]
        order = []
        while ready:
            order.append(heapq.heappop(ready))
            for other in self.after[order[-1]]:
                waiting[other] -= 1
                if not waiting[other]:
                    heapq.heappush(ready, other)
        assert len(order) + len(self.merged) == len(waiting), "the steps depend on each other in a cycle"
        return order
