"""Recovering loops from Enter, Merge, LoopCond, Switch, NextIteration and Exit, by the edges alone.

TensorFlow calls the nodes of one loop a *frame*. It writes `while x < n: x = f(x)` as a cycle:

    current = Merge(Enter(x), NextIteration(f(going)))
    done, going = Switch(current, LoopCond(current < Enter(n, is_constant=True)))
    result = Exit(done)
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from cotan._formats.importing.faults import check_nesting
from cotan._formats.importing.graphs import ordered_nodes
from cotan._formats.tensorflow_import.nodes import Edge, Node, Nodes, origin
from cotan._ir.errors import FormatError


class Carry(NamedTuple):
    start: Edge  # outside the loop
    following: Edge


@dataclass(eq=False)
class Frame:
    """One loop, or with no parent the graph itself."""

    parent: Frame | None = None
    name: str = ""
    depth: int = 0
    same_as: Frame | None = None
    members: list[Node] = field(default_factory=list)
    carries: dict[str, Carry] = field(default_factory=dict)  # by the name of the Merge
    predicate: Edge = Edge("")  # noqa: RUF009

    def root(self) -> Frame:
        frame = self
        while frame.same_as is not None:
            frame.same_as = frame.same_as.same_as or frame.same_as
            frame = frame.same_as
        return frame

    def __str__(self) -> str:
        return f"the loop {self.name!r}" if self.parent else "the top level"

    def having(self, op: str) -> list[Node]:
        return [node for node in self.members if node.op == op]


def malformed(problem: str) -> FormatError:
    return FormatError(f"malformed loop frame: {problem}")


def forward_sources(nodes: Nodes, node: Node) -> list[str]:
    """What a node waits for, the edge that closes a loop apart."""
    return [name for name in node.sources if node.op != "Merge" or nodes[name].op != "NextIteration"]


def in_order(nodes: Nodes) -> list[Node]:
    return ordered_nodes(nodes, (), nodes, lambda node: forward_sources(nodes, node))


def is_loop_switch(nodes: Nodes, node: Node) -> bool:
    return node.op == "Switch" and nodes[origin(nodes, node.input(1)).node].op == "LoopCond"


def find_frames(nodes: Nodes) -> dict[str, Frame]:
    """The frame that each node runs in. An Enter runs in the one that it enters, and an Exit in the one it leaves for.

    Each Enter opens a frame of its own, and frames whose tensors meet are one.
    """
    top, order = Frame(), in_order(nodes)
    frames: dict[str, Frame] = {}
    for node in order:
        frame = _common(node, [frames[name] for name in forward_sources(nodes, node)] or [top])
        if node.op == "Enter":
            frame = Frame(frame, node.attribute("frame_name"), frame.depth + 1)
            check_nesting(frame.depth)
        elif frame.parent is None and node.op in ("Exit", "NextIteration", "LoopCond"):
            raise malformed(f"{node} is in no loop, as no Enter leads to it")
        elif frame.parent is not None and node.op == "Exit":
            frame = frame.parent
        frames[node.name] = frame
    for node in order:
        if node.op == "Merge":
            _common(node, [frames[name] for name in [node.name, *node.sources]])
    for node in order:
        frames[node.name] = frame = frames[node.name].root()
        frame.members.append(node)
    for frame in dict.fromkeys(frames.values()):
        if frame.parent is not None:
            frame.parent = frame.parent.root()
            _read_loop(nodes, frame)
    for node in order:
        _check_reads(nodes, frames, node)
    return frames


def _common(node: Node, frames: Iterable[Frame]) -> Frame:
    first, *others = frames
    for other in others:
        a, b = first.root(), other.root()
        while a is not b:
            if a.parent is None or b.parent is None or (a.name, a.depth) != (b.name, b.depth):
                raise malformed(f"{node} has inputs from both {a} and {b}, with no Enter or Exit between")
            b.same_as = a
            a, b = a.parent.root(), b.parent.root()
    return first.root()


def _read_loop(nodes: Nodes, frame: Frame) -> None:
    conditions = frame.having("LoopCond")
    if len(conditions) > 1:
        raise malformed(f"{frame} has two LoopCond nodes, {conditions[0].name!r} and {conditions[1].name!r}")
    if conditions:  # one that lacks it is refused at its Exit
        frame.predicate = conditions[0].input(0)
    for merge in frame.having("Merge"):
        by_op = {nodes[edge.node].op: edge for edge in merge.inputs}
        if "NextIteration" in by_op:
            if len(merge.inputs) != 2 or "Enter" not in by_op:
                raise malformed(f"{merge} must join one Enter and one NextIteration")
            frame.carries[merge.name] = Carry(nodes[by_op["Enter"].node].input(0), by_op["NextIteration"])


def _check_reads(nodes: Nodes, frames: dict[str, Frame], node: Node) -> None:
    if node.op == "Exit":
        switch = nodes[node.input(0).node]
        while switch.op == "Identity" and nodes[switch.input(0).node].op in ("Identity", "Switch"):
            node, switch = switch, nodes[switch.input(0).node]
        if not is_loop_switch(nodes, switch) or node.input(0).port:
            raise malformed(f"{node} must read the false side of a Switch on a LoopCond")
        return
    is_carry = node.name in frames[node.name].carries
    for edge in node.inputs:
        source = nodes[edge.node]
        if source.op == "NextIteration" and not is_carry:
            raise malformed(f"{source} feeds {node}, which is not the Merge of a loop")
        if source.op == "Enter" and not is_carry and not source.attributes.get("is_constant", False):
            raise malformed(f"{source} is not constant, but no NextIteration gives {node} its later values")
        if node.op not in ("Identity", "Exit") and not edge.port and is_loop_switch(nodes, source):
            raise malformed(f"{node} reads the false side of {source}, which only an Exit may")
