"""What the edges say about a loop: which carries never change, which count its steps, and which lists it streams.

A loop that counts up to a bound, reading and writing lists at its counter, is a scan. The compiler can then take
the work on its inputs out of it, and its gradient handles a row at each step, not a list.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from cotan._formats.tensorflow_import.frames import Frame
from cotan._formats.tensorflow_import.nodes import Edge, Node, is_alias, origin
from cotan._formats.tensorflow_import.structure import Structure

_READS = ("TensorArrayReadV3", "TensorListGetItem")
_WRITES = ("TensorArrayWriteV3", "TensorListSetItem", "TensorListPushBack")


class Access(NamedTuple):
    """A node that reads or writes one element of a list at each step."""

    node: Node
    array: Edge
    counter: str | None  # None for a push
    value: Edge | None = None


class Bound(NamedTuple):
    """`counter < limit + inclusive`."""

    counter: str
    limit: Edge
    inclusive: bool


class LoopPlan(NamedTuple):
    fixed: list[str]  # the carries that never change
    bounds: list[Bound]  # if there are any, they are all that ends the loop
    reads: list[Access]
    writes: dict[str, Access]  # by the carry, which nothing else in the loop reads


class Planner:
    def __init__(self, structure: Structure, live: Iterable[Node]) -> None:
        self.structure, self.nodes = structure, structure.nodes
        self.live = {node.name: node for node in live}
        self._fixed: dict[str, bool] = {}
        self.readers = Counter(
            origin(self.nodes, edge)
            for node in self.live.values()
            if not is_alias(node) and node.op not in ("Exit", "IdentityN")
            for edge in structure.operands(node)
        )

    def source(self, edge: Edge) -> Edge:
        """As `origin`, and also through inner loops that leave the tensor as it is."""
        while self.nodes[(edge := origin(self.nodes, edge)).node].op == "Exit":
            exit = self.nodes[edge.node]
            frame, merge = self.structure.loop_left_by(exit), origin(self.nodes, exit.input(0)).node
            if merge not in frame.carries or not self.is_fixed(frame, merge):
                break
            edge = frame.carries[merge].start
        return edge

    def is_fixed(self, frame: Frame, merge: str) -> bool:
        if merge not in self._fixed:
            self._fixed[merge] = self.source(frame.carries[merge].following) == Edge(merge)
        return self._fixed[merge]

    def plan(self, frame: Frame) -> LoopPlan:
        carries = [merge for merge in frame.carries if merge in self.live]
        fixed = [merge for merge in carries if self.is_fixed(frame, merge)]
        counters = {merge for merge in carries if self.counts(frame, merge)}
        members = [node for node in frame.members if node.name in self.live]
        bounds = self._bounds(frame, counters, self._varying(members, set(carries) - set(fixed)))
        reads = [self._access(node) for node in members if bounds and node.op in _READS]
        reads = [read for read in reads if read.counter in counters and self._reads_at_every_step(frame, fixed, read)]
        writes = {merge: write for merge in carries if (write := self._only_write(frame, merge))}
        writes = {merge: write for merge, write in writes.items() if write.counter in (None, *counters)}
        return LoopPlan(fixed, bounds, reads, writes)

    def _varying(self, members: list[Node], changing: set[str]) -> set[str]:
        """The nodes whose values may differ between steps. Those of inner loops and branches are taken to."""
        varying = set(changing)
        for node in members:
            is_nested = node.op == "Exit" or node.name in self.structure.choices
            operands = [] if node.op == "Merge" else self.structure.operands(node)
            if is_nested or any(edge.node in varying for edge in operands):
                varying.add(node.name)
        return varying

    def _reads_at_every_step(self, frame: Frame, fixed: list[str], read: Access) -> bool:
        """Is it in no branch, and of a list that the loop does not change?"""
        conditions, array = self.structure.conditions, read.array.node
        unchanged = array in fixed or self.structure.frames[array].depth < frame.depth
        return unchanged and conditions[read.node.name] <= conditions[frame.predicate.node]

    def _only_write(self, frame: Frame, merge: str) -> Access | None:
        """The write that takes a carry to its next value, if nothing else in the loop reads either."""
        node = self.nodes[origin(self.nodes, frame.carries[merge].following).node]
        if node.op not in _WRITES or self.readers[Edge(merge)] != 1 or self.readers[Edge(node.name)] != 1:
            return None
        write = self._access(node)
        return write if write.array == Edge(merge) else None

    def _access(self, node: Node) -> Access:
        if node.op == "TensorListPushBack":
            return Access(node, self.source(node.input(0)), None, node.input(1))
        array = node.input(len(node.inputs) - 1 if node.op.startswith("TensorArray") else 0)
        value = node.input(2) if node.op in _WRITES else None
        return Access(node, self.source(array), self.source(node.input(1)).node, value)

    def counts(self, frame: Frame, merge: str) -> bool:
        """Does the carry go up by the integer 1 at each step?"""
        step = self.nodes[self.source(frame.carries[merge].following).node]
        terms = {self.source(edge).node for edge in step.inputs}
        if step.op not in ("Add", "AddV2") or len(terms) != 2 or merge not in terms:
            return False
        (other,) = (self.nodes[name] for name in terms - {merge})
        value = other.attribute("value") if other.op == "Const" else None
        return value is not None and value.dtype.kind == "i" and value.shape == () and value == 1

    def _bounds(self, frame: Frame, counters: set[str], varying: set[str]) -> list[Bound]:
        outside = {node.name for node in frame.having("Enter")} | set(frame.carries)
        test = self.structure.needed([node.name for node in frame.having("LoopCond")], outside)
        if any(node.op == "Assert" for node in test):
            return []
        bounds, pending, seen = [], [frame.predicate], set()
        while pending:
            node = self.nodes[self.source(pending.pop()).node]
            if node.op in ("LogicalAnd", "_Truth"):
                pending += [] if node.name in seen else node.inputs
                seen.add(node.name)
                continue
            if node.op not in ("Less", "LessEqual", "Greater", "GreaterEqual"):
                return []
            low, high = (node.input(0), node.input(1))[:: 1 if node.op.startswith("Less") else -1]
            if self.source(low).node not in counters or high.node in varying:
                return []
            bounds.append(Bound(self.source(low).node, high, node.op.endswith("Equal")))
        return bounds
