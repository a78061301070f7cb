"""Turning assignments to variables into plain dataflow, by giving each variable a new tensor at each write.

    assign_add(v, x); y = read(v)        becomes    v1 = v0 + x; y = v1
    if p: assign(v, x)                   becomes    v1 = Merge(x where p holds, v0 where it does not)
    while c: assign_add(v, x)            becomes    a loop with one more carry

Reads and writes happen in an order that the graph's edges allow, control edges included.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cotan._formats.importing.budgets import FillBudget
from cotan._formats.importing.graphs import reachable
from cotan._formats.tensorflow_import.frames import Frame
from cotan._formats.tensorflow_import.loop_plan import Planner
from cotan._formats.tensorflow_import.nodes import Edge, Node, Nodes, is_alias, origin
from cotan._formats.tensorflow_import.ops import OPS
from cotan._formats.tensorflow_import.structure import Conditions, Predicate, Structure, changes_state
from cotan._ir.errors import UnsupportedError

_HANDLE_READERS = "ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # TensorFlow's shared name for a variable that shares nothing

Side = tuple[Predicate, int]


def _as_function(node: Node) -> str | None:
    """The op that gives the variable's new value, if the node is a write that cotan knows."""
    name = "_" + node.op.removeprefix("Resource").removesuffix("VariableOp")
    return name if changes_state(node) and (name == "_Assign" or name in OPS) else None


def thread_variables(nodes: Nodes, variables: Mapping[str, bool], results: list[Edge]) -> dict[str, Edge]:
    """Rewrite `nodes` and `results`, and give the last value of each variable that is written.

    `variables` says of each whether it is a resource, and not a reference. Its node comes to stand for its first value.
    """
    if not any(map(_as_function, nodes.values())):
        return {}
    reads = [node for node in nodes.values() if node.reads_variable]
    for node in reads:  # two reads of one variable are no longer one tensor
        node.op = "ReadVariableOp"
    last = _Threading(nodes, variables, results).run()
    for node in reads:
        node.op = "Identity"
    kept = reachable((edge.node for edge in (*results, *last.values())), lambda name: nodes[name].sources)
    for name in nodes.keys() - kept - variables.keys():
        del nodes[name]
    return last


def first_value(nodes: Nodes, variable: str) -> np.ndarray | None:
    """What the graph's own initialiser gives the variable, if that is a constant. `nodes` is the graph as written."""

    def constant(edge: Edge) -> np.ndarray | None:
        node = nodes.get(edge.node)
        if node is None or node.op not in ("Const", "Fill"):
            return None
        if node.op == "Const":
            return node.attribute("value")
        if any(nodes.get(x.node, node).op != "Const" for x in node.inputs):
            return None
        dims, value = (nodes[node.input(at).node].attribute("value") for at in range(2))
        FillBudget().take(math.prod(dims.tolist()), 1, f"the first value of {variable!r} is {dims.tolist()}")
        return np.broadcast_to(value, dims.tolist())

    assign = nodes.get(f"{variable}/Assign")
    is_initialiser = assign and _as_function(assign) == "_Assign" and assign.input(0) == Edge(variable)
    return constant(assign.input(1)) if assign and is_initialiser else None


class _Threading:
    def __init__(self, nodes: Nodes, variables: Mapping[str, bool], results: list[Edge]) -> None:
        self.nodes, self.results, self.is_resource = nodes, results, variables
        self.named = {at: origin(nodes, edge).node for at, edge in enumerate(results)}
        for at, edge in enumerate(results):  # a reference that is an output is read there
            if edge.node not in variables and variables.get(self.named[at]) is False:
                results[at] = self._add("_Value", [edge])
                del self.named[at]
        self.structure = structure = Structure(nodes)
        self.planner = Planner(structure, ())
        shared: dict[Any, str] = {}
        self.variables = {name: shared.setdefault(_identity(nodes[name]), name) for name in sorted(variables)}
        targets = {x.name: self._holder(x.input(0)) for x in nodes.values() if _as_function(x)}
        self.writes = {name: self.variables[holder] for name, holder in targets.items() if holder in variables}
        self.written: dict[Frame, set[str]] = defaultdict(set)  # in each loop, or in one inside it
        for name, variable in self.writes.items():
            for frame in _outward(structure.frames[name]):
                self.written[frame].add(variable)
        self.changed = {name: v for name, v in self.variables.items() if v in self.writes.values()}
        self.reads = {x.name: list(self._reads(x)) for x in nodes.values()}
        self.members = {frame: self._in_order(frame) for frame in set(structure.frames.values())}
        self.tests = {frame: self._test(frame) for frame in self.members}

    def run(self) -> dict[str, Edge]:
        top = next(frame for frame in self.members if frame.parent is None)
        current = {variable: Edge(variable) for variable in sorted(self.written[top])}
        # What passed a variable around now passes a token, so that one with no stored value can still be assigned.
        tokens = {name: self._add("_Token", [], self.nodes[name].after) for name in self.changed}
        for node in self.nodes.values():
            node.inputs = [tokens.get(edge.node, edge) for edge in node.inputs]
            node.after = [] if node.name in tokens else [tokens.get(name, Edge(name)).node for name in node.after]
        self._thread(top, self.members[top], current, frozenset())
        for at, name in self.named.items():
            if name in self.changed:
                self.results[at] = current[self.changed[name]]
        return current

    def _add(self, op: str, inputs: list[Edge], after: Sequence[str] = (), **attributes: Any) -> Edge:
        name = f"(state {len(self.nodes)})"
        while name in self.nodes:
            name += "'"
        self.nodes[name] = Node(name, op, inputs, list(after), attributes)
        return Edge(name)

    def _holder(self, edge: Edge) -> str:
        """The node that a handle or a reference comes from, through loops and earlier writes."""
        is_carried = False
        while (name := self.planner.source(edge).node) not in self.variables:
            frame = self.structure.frames[name]
            if name in frame.carries and self.planner.is_fixed(frame, name):
                edge, is_carried = frame.carries[name].start, True
            elif _as_function(self.nodes[name]):
                edge = self.nodes[name].input(0)
            else:
                return name
        if is_carried and not self.is_resource[name]:
            raise UnsupportedError(f"a loop both carries and changes a reference to the variable {name!r}")
        return name

    def _reads(self, node: Node) -> Iterator[tuple[int, str]]:
        """The inputs that read a variable which changes. An Identity does not read a reference, but shares it."""
        if node.op in _HANDLE_READERS:
            holder = self._holder(node.input(0))
            if self.nodes[holder].op in ("Merge", "Exit") and self.changed:
                raise UnsupportedError(f"{node} reads a variable that is chosen as the graph runs, while some change")
            if holder in self.changed:
                yield 0, self.changed[holder]
        passed_on = len(node.inputs) if node.op == "IdentityN" else int(is_alias(node) or node.name in self.writes)
        for at, edge in list(enumerate(node.inputs))[passed_on:]:
            if (holder := origin(self.nodes, edge).node) in self.changed and not self.is_resource[holder]:
                if node.op == "Switch":
                    raise UnsupportedError(f"{node} branches on a reference to a variable that changes")
                yield at, self.changed[holder]

    def _in_order(self, frame: Frame) -> list[Node | Frame]:
        """Its reads, its writes and its inner loops, each of which stands where its first Exit does."""
        nodes = sorted(frame.members, key=lambda node: self.structure.positions[node.name])
        steps: list[Node | Frame] = []
        for node in nodes:
            if node.op == "Exit":
                steps.append(self.structure.loop_left_by(node))
            elif node.op != "Enter" and (node.name in self.writes or self.reads[node.name]):
                steps.append(node)
        return list(dict.fromkeys(steps))

    def _test(self, frame: Frame) -> set[str]:
        """The nodes that run before the loop's condition is known."""

        def sources(name: str) -> list[str]:
            is_entry = self.nodes[name].op == "Enter" and self.structure.frames[name] is frame
            return [] if is_entry else [source for source in self.nodes[name].sources if source not in frame.carries]

        return reachable((node.name for node in frame.having("LoopCond")), sources)

    def _thread(self, frame: Frame, steps: Sequence[Node | Frame], current: dict[str, Edge], base: Conditions) -> None:
        """`current` has each variable's value, which exists under the conditions `base`."""
        for step in steps:
            if isinstance(step, Frame):
                self._loop(step, frame, current, base)
                continue
            self._read(step, current)
            if variable := self.writes.get(step.name):
                sides = self._sides(self.structure.conditions[step.name] - base)
                old, bypasses = self._into(frame, current[variable], sides)
                target, *operands = step.inputs
                step.after = [
                    *step.after,
                    *(self._add("Identity", [x]).node for x in ([target, old] if sides else [target])),
                ]
                function = str(_as_function(step))
                step.op, step.inputs = ("_Value", operands) if function == "_Assign" else (function, [old, *operands])
                current[variable] = self._out_of(Edge(step.name), bypasses)

    def _read(self, node: Node, current: dict[str, Edge]) -> None:
        for at, variable in self.reads[node.name]:
            place = self._add("Identity", [node.inputs[at]])  # which keeps the read in its branch
            node.inputs[at] = self._add("Identity", [current[variable]], [place.node])

    def _loop(self, loop: Frame, outer: Frame, current: dict[str, Edge], base: Conditions) -> None:
        enters, conditions = loop.having("Enter"), self.structure.conditions
        for enter in enters:
            self._read(enter, current)
        inside = frozenset().union(base, *(conditions[enter.name] for enter in enters))
        sides, carried = self._sides(inside - base), sorted(self.written[loop])
        values = {v: self._enter(loop, edge, True) for v, edge in current.items() if v not in carried}
        bypasses = {}
        for variable in carried:
            start, bypasses[variable] = self._into(outer, current[variable], sides)
            values[variable] = self._add("Merge", [self._enter(loop, start, False)])
        merges, steps = dict(values), self.members[loop]
        test = self.tests[loop]
        tested = [x for x in steps if any(y.name in test for y in (x.members if isinstance(x, Frame) else [x]))]
        self._thread(loop, tested, values, inside)
        for variable in carried:
            switch = self._add("Switch", [values[variable], Edge(loop.having("LoopCond")[0].name)])
            values[variable] = Edge(switch.node, 1)
            current[variable] = self._out_of(self._add("Exit", [switch]), bypasses[variable])
        self._thread(loop, [x for x in steps if x not in tested], values, inside)
        for variable in carried:
            self.nodes[merges[variable].node].inputs.append(self._add("NextIteration", [values[variable]]))

    def _enter(self, loop: Frame, edge: Edge, is_constant: bool) -> Edge:
        return self._add("Enter", [edge], frame_name=loop.name, is_constant=is_constant)

    def _sides(self, conditions: Conditions) -> list[Side]:
        """From the outermost branch in."""
        return sorted(conditions, key=lambda side: (len(self.structure.conditions_of(side[0].edge)), side))

    def _into(self, frame: Frame, value: Edge, sides: Sequence[Side]) -> tuple[Edge, list[list[Edge]]]:
        """`value` inside these branches, and at each level the edges by which it goes round them."""
        bypasses = []
        for predicate, side in sides:
            index = predicate.edge
            for loop in list(_outward(frame))[: frame.depth - self.structure.frames[index.node].depth][::-1]:
                index = self._enter(loop, index, True)
            switch = self._add("Switch", [value, index], num_outs=predicate.sides).node
            bypasses.append([Edge(switch, other) for other in range(predicate.sides) if other != side])
            value = Edge(switch, side)
        return value, bypasses

    def _out_of(self, value: Edge, bypasses: list[list[Edge]]) -> Edge:
        others = [edge for level in bypasses for edge in level]
        return self._add("Merge", [value, *others]) if others else value


def _identity(variable: Node) -> Any:
    """Nodes with one shared name are one variable."""
    name = variable.attributes.get("shared_name", "")
    return variable.name if name in ("", _ANONYMOUS) else (variable.attributes.get("container", ""), name)


def _outward(frame: Frame | None) -> Iterator[Frame]:
    while frame is not None:
        yield frame
        frame = frame.parent
