"""Where and when each node runs: its loop, the branches that it is in, and an order.

A tensor exists under a set of conditions, each a predicate and a side. A Switch adds one, every op inherits those of
its inputs and control dependencies, and a Merge takes away the one on which its inputs differ:

    f, t = Switch(x, p)        f under {(p, 0)}, and t under {(p, 1)}
    a = Exp(t)                 under {(p, 1)}
    y = Merge(f, a)            under {}, and becomes `cond(p, lambda: exp(x), lambda: x)`
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from cotan._formats.importing.faults import check_nesting
from cotan._formats.importing.graphs import ordered_nodes, reachable
from cotan._formats.tensorflow_import.frames import Frame, find_frames, forward_sources, is_loop_switch
from cotan._formats.tensorflow_import.nodes import Edge, Node, Nodes, origin
from cotan._ir.errors import FormatError


class Predicate(NamedTuple):
    edge: Edge
    sides: int


Conditions = frozenset[tuple[Predicate, int]]


class Choice(NamedTuple):
    """For each side of a predicate, the position of a Merge's input, or a further choice."""

    predicate: Predicate
    options: list[Choice | int]


_CHANGES_STATE = re.compile(
    r"(Resource)?(Assign|Scatter(Nd)?(?=[A-Z][a-z]{2})|(Sparse)?Apply|StridedSliceAssign|CountUpTo).*"
    r"|TensorArray(Write|Scatter|Split).*"
)
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")


def changes_state(node: Node) -> bool:
    return _CHANGES_STATE.fullmatch(node.op) is not None


class Structure:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes, self.frames = nodes, find_frames(nodes)
        self._enters = {frame: [node.name for node in frame.having("Enter")] for frame in set(self.frames.values())}
        self.conditions: dict[str, Conditions] = {}
        self.choices: dict[str, Choice | int] = {}
        order = ordered_nodes(nodes, (), nodes, self._waits_for)
        for node in order:
            self.conditions[node.name] = self._conditions(node)
            check_nesting(self.frames[node.name].depth + len(self.conditions[node.name]))
        self.batches: dict[str, list[str]] = {}  # the Merges that share one branch op
        self.positions = {name: position for position, name in enumerate(self._schedule(order))}
        self.effectful = self._effectful()
        for node in order:
            if node.op == "Assert":
                texts = [nodes[origin(nodes, edge).node] for edge in node.inputs[1:]]
                node.attributes = {"texts": [text.attribute("value") for text in texts if text.op == "Const"]}
        self.reads = {node.name: self._reads(node) for node in order}

    def loop_left_by(self, exit: Node) -> Frame:
        return self.frames[exit.input(0).node]

    def is_outermost(self, edge: Edge) -> bool:
        return self.frames[edge.node].parent is None and not self.conditions_of(edge)

    def conditions_of(self, edge: Edge) -> Conditions:
        node = self.nodes[edge.node]
        if node.op != "Switch" or is_loop_switch(self.nodes, node):
            return self.conditions[edge.node]
        predicate = Predicate(origin(self.nodes, node.input(1)), node.attributes.get("num_outs", 2))
        if edge.port >= predicate.sides:
            raise FormatError(f"{node} has no result {edge.port}")
        return self.conditions[edge.node] | {(predicate, edge.port)}

    def needed(self, names: Iterable[str], known: Container[str] = ()) -> list[Node]:
        """The nodes that must run for these, beyond the `known` ones, in an order in which they can."""

        def unknown(names: Iterable[str]) -> list[str]:
            return [name for name in names if name not in known]

        found = reachable(unknown(names), lambda name: unknown(self.reads[name]))
        return [self.nodes[name] for name in sorted(found, key=self.positions.__getitem__)]

    def _waits_for(self, node: Node) -> list[str]:
        enters = self._enters[self.loop_left_by(node)] if node.op == "Exit" else []
        return forward_sources(self.nodes, node) + enters

    def _conditions(self, node: Node) -> Conditions:
        if node.op == "Merge" and node.name not in self.frames[node.name].carries:
            options = dict(enumerate(map(self.conditions_of, node.inputs or [node.input(0)])))
            possible = {at: option for at, option in options.items() if len(dict(option)) == len(option)}
            options = possible or {0: options[0]}  # a branch inside another on the same predicate has a dead side
            shared = frozenset.intersection(*options.values())
            self.choices[node.name] = self._choice(node, {at: dict(option - shared) for at, option in options.items()})
            return shared
        waits = self._waits_for(node)
        parts = {self.conditions_of(edge) for edge in node.inputs if edge.node in waits}
        parts.update(self.conditions[name] for name in waits)
        return parts.pop() if len(parts) == 1 else frozenset().union(*parts)

    def _choice(self, merge: Node, options: dict[int, dict[Predicate, int]]) -> Choice | int:
        if len(options) == 1 and not any(options.values()):
            return next(iter(options))
        common = set.intersection(*map(set, options.values())) if options else set()
        if not common:
            raise FormatError(f"malformed branch: {merge} must have exactly one input for each side of a Switch")
        predicate = min(common, key=lambda p: (len(self.conditions_of(p.edge)), p))
        taken = {at: option.pop(predicate) for at, option in options.items()}
        sides = ({at: options[at] for at in options if taken[at] == side} for side in range(predicate.sides))
        return Choice(predicate, [self._choice(merge, side) for side in sides])

    def _schedule(self, order: list[Node]) -> Iterator[str]:
        """Put each Merge off for as long as possible, so that all the results of one cond are ready together."""
        readers, missing = defaultdict(list), {}
        for node in order:
            missing[node.name] = len(sources := set(self._waits_for(node)))
            for source in sources:
                readers[source].append(node.name)
        keys = {
            name: (self.frames[name], self.conditions[name], choice.predicate)
            for name, choice in self.choices.items()
            if isinstance(choice, Choice)
        }
        left = Counter(keys.values())
        ready = deque(node.name for node in order if not missing[node.name])
        waiting: dict[tuple[Frame, Conditions, Predicate], list[str]] = {}
        while ready or waiting:
            if ready and ready[0] in keys:
                waiting.setdefault(keys[ready[0]], []).append(ready.popleft())
                continue
            if ready:
                names = [ready.popleft()]
            else:  # a whole cond if there is one, or else the innermost
                key = max(waiting, key=lambda key: (len(waiting[key]) == left[key], key[0].depth + len(key[1])))
                names = waiting.pop(key)
                left[key] -= len(names)
                self.batches.update(dict.fromkeys(names, names))
            yield from names
            for reader in (reader for name in names for reader in readers[name]):
                missing[reader] -= 1
                if not missing[reader]:
                    ready.append(reader)

    def _effectful(self) -> set[str]:
        """The nodes that come after a check or a change of state. Only a control dependency on these does anything."""
        readers = defaultdict(list)
        for node in self.nodes.values():
            for source in node.sources:
                readers[source].append(node.name)
        effects = [name for name, node in self.nodes.items() if node.op in _CHECKS or changes_state(node)]
        return reachable(effects, readers.__getitem__)

    def operands(self, node: Node) -> list[Edge]:
        """The inputs whose values matter. A TensorArray lives in its flow, and an Assert's message is fixed."""
        if node.op == "PrintV2":
            return []
        if node.op in ("Switch", "Assert"):
            return [node.input(0)]
        return node.inputs[1:] if node.op.startswith("TensorArray") and node.op != "TensorArrayV3" else node.inputs

    def effects(self, node: Node) -> list[str]:
        return [name for name in node.after if name in self.effectful]

    def _reads(self, node: Node) -> list[str]:
        names = [edge.node for edge in self.operands(node)]
        names += self.effects(node)
        if node.op == "Exit":
            names += [condition.name for condition in self.loop_left_by(node).having("LoopCond")]
        elif node.op == "Switch" and not is_loop_switch(self.nodes, node):
            names.append(node.input(1).node)
        choices = [self.choices.get(node.name)]
        for choice in choices:
            if isinstance(choice, Choice):
                names.append(choice.predicate.edge.node)
                choices += choice.options
        return names
