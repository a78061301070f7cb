"""Pruning a graph, and lowering its function calls, `If`s and `While`s to Switch and Merge on the way.

Both generations of control flow then share one recovery, and a function's unused results are pruned like all else.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from cotan._formats.importing.budgets import FillBudget
from cotan._formats.importing.faults import check_nesting
from cotan._formats.tensorflow_import.nodes import PORTS, Edge, Node, Nodes, read_nodes
from cotan._ir.errors import FormatError, UnsupportedError

INLINING_LIMIT = 1_000_000  # nodes; functions that each call the next twice would otherwise never end


class Function:
    def __init__(self, definition: Any, budget: FillBudget) -> None:
        self.name = definition.signature.name
        self.arguments = [argument.name for argument in definition.signature.input_arg]
        ops = {node.name: node.op for node in definition.node_def}

        def parse(name: str) -> Edge:
            node, result, index = [*name.split(":"), "", ""][:3]
            ports = PORTS.get(ops.get(node, ""), [])
            return Edge(node, (ports.index(result) if result in ports else 0) + Edge.parse(f"_:{index}").port)

        self.nodes = read_nodes(definition.node_def, budget, parse)
        self.results = [
            parse(definition.ret.get(result.name, result.name)) for result in definition.signature.output_arg
        ]
        self.effects = sorted(definition.control_ret.values())


class Library:
    """A graph's nodes by name. Those of a function appear when a walk first comes to its call."""

    def __init__(self, graph: Any) -> None:
        self.budget = FillBudget()
        self.nodes = read_nodes(graph.node, self.budget)
        self.definitions = {function.signature.name: function for function in graph.library.function}
        self.functions: dict[str, Function] = {}
        self.results: dict[str, list[Edge]] = {}  # of each call that has been lowered
        self.inlined = 0

    def reach(self, names: Iterable[str], fed: dict[Edge, Node] | None = None) -> Nodes:
        """Copies of these nodes and of all that they depend on, with `fed` standing in for some tensors."""
        fed = fed or {}
        whole = {edge.node: node.name for edge, node in fed.items()}  # a control dependency on what is fed is met
        reached: Nodes = {node.name: node for node in fed.values()}
        pending: list[tuple[str, Node | None]] = [(name, None) for name in names]
        while pending:
            name, reader = pending.pop()
            if name not in reached:
                node = self.lowered(name, reader)
                inputs = [Edge(fed[edge].name) if edge in fed else self.resolve(edge, node) for edge in node.inputs]
                after = [whole.get(source, source) for source in node.after]
                reached[name] = node = dataclasses.replace(node, inputs=inputs, after=after)
                pending += [(source, node) for source in reversed(node.sources)]
        return reached

    def resolve(self, edge: Edge, reader: Node | None = None) -> Edge:
        """`edge`, or what stands for it if it is a result of a call."""
        self.lowered(edge.node, reader)
        if edge.node in self.results and edge.port >= len(self.results[edge.node]):
            raise FormatError(f"{reader or 'the model'} reads {str(edge)!r}, which is not a result of that node")
        return self.results[edge.node][edge.port] if edge.node in self.results else edge

    def lowered(self, name: str, reader: Node | None = None) -> Node:
        if name not in self.nodes:
            raise FormatError(f"{reader or 'the model'} reads {name!r}, which is not in the graph")
        node = self.nodes[name]
        lower = {"While": self._while, "If": self._branches, "Case": self._branches, "PartitionedCall": self._call}
        if node.op in lower or node.op in self.definitions:
            results, effects = lower.get(node.op, self._call)(node)
            # The call lives on as what a control dependency on it waits for, and its results wait for that too.
            self.nodes[name] = Node(name, "NoOp", [], [*effects, *node.after])
            self.results[name] = [self._add(node, i, "Identity", [edge], [name]) for i, edge in enumerate(results)]
        return self.nodes[name]

    def _add(
        self, call: Node, label: object, op: str, inputs: list[Edge], after: Sequence[str] = (), **attributes: Any
    ) -> Edge:
        return self._insert(Node(f"{call.name}({label})", op, inputs, list(after), attributes))

    def _insert(self, node: Node) -> Edge:
        if node.name in self.nodes:
            raise FormatError(f"two nodes are named {node.name!r}")
        self.inlined += 1
        if self.inlined > INLINING_LIMIT:
            raise UnsupportedError(f"the graph's functions unfold into more than the limit of {INLINING_LIMIT:,} nodes")
        self.nodes[node.name] = node
        return Edge(node.name)

    def _inline(
        self, call: Node, role: str, name: str, arguments: Sequence[Edge], after: list[str]
    ) -> tuple[list[Edge], list[str]]:
        """Copy a function into the graph, to run `after` some nodes. Gives its results and its effects."""
        if name not in self.definitions:
            raise FormatError(f"{call} calls {name!r}, which is not in the graph's library")
        check_nesting(call.depth + 1)
        if name not in self.functions:
            self.functions[name] = Function(self.definitions[name], self.budget)
        function = self.functions[name]
        if len(arguments) != len(function.arguments):
            raise FormatError(
                f"{call} gives {len(arguments)} inputs to {name!r}, which takes {len(function.arguments)}"
            )
        prefix = f"{call.name}({role})/"

        def inside(edge: Edge) -> Edge:
            return Edge(prefix + edge.node, edge.port)

        for parameter, argument in zip(function.arguments, arguments):
            self._insert(Node(prefix + parameter, "Identity", [argument], after))
        for node in function.nodes.values():
            waits = [prefix + source for source in node.after] if node.sources else after
            inputs = [inside(edge) for edge in node.inputs]
            param = f"{name}/{node.name}"
            while param in self.nodes:  # the name of another constant
                param += "'"
            place: dict[str, Any] = {
                "name": prefix + node.name,
                "inputs": inputs,
                "after": waits,
                "depth": call.depth + 1,
            }
            self._insert(dataclasses.replace(node, param=param, **place))
        return [inside(edge) for edge in function.results], [prefix + effect for effect in function.effects]

    def _call(self, call: Node) -> tuple[list[Edge], list[str]]:
        name = call.attribute("f") if call.op == "PartitionedCall" else call.op
        # Waiting for an input puts the function's constants in the caller's loop or branch.
        start = self._add(call, "start", "NoOp", [], [*call.after, *(edge.node for edge in self._one_input(call))])
        results, effects = self._inline(call, "call", name, call.inputs, [start.node])
        return results, [start.node, *effects]

    def _one_input(self, call: Node) -> list[Edge]:
        return [self._add(call, "input", "Identity", call.inputs[:1])] if call.inputs else []

    def _branches(self, call: Node) -> tuple[list[Edge], list[str]]:
        if call.op == "If":
            names = [call.attribute("else_branch"), call.attribute("then_branch")]
            index = self._add(call, "index", "_Truth", [call.input(0)], call.after)
        else:
            names = call.attribute("branches")
            index = self._add(call, "index", "Identity", [call.input(0)], call.after)
        switch = self._add(call, "switch", "Switch", [index, index], num_outs=len(names))
        sides = []
        for side, name in enumerate(names):
            pivot = self._add(call, f"pivot {side}", "Identity", [Edge(switch.node, side)])
            results, effects = self._inline(call, f"branch {side}", name, call.inputs[1:], [pivot.node])
            ends = [self._add(call, f"{side}:{i}", "Identity", [edge], [pivot.node]) for i, edge in enumerate(results)]
            sides.append([self._add(call, f"done {side}", "Identity", [pivot], effects), *ends])
        if len(set(map(len, sides))) != 1:
            raise FormatError(f"the branches of {call} do not have the same number of results")
        done, *results = [self._add(call, f"merge {i}", "Merge", list(ends)) for i, ends in enumerate(zip(*sides))]
        return results, [done.node]

    def _while(self, call: Node) -> tuple[list[Edge], list[str]]:
        def label(role: str, carry: int) -> Edge:
            return Edge(f"{call.name}({role} {carry})")

        # An extra carry, the last, holds nothing: the functions' constants and effects hang on it.
        token = self._add(call, "token", "_Token", [], [*call.after, *(edge.node for edge in self._one_input(call))])
        starts, last = [*call.inputs, token], len(call.inputs)
        merges = [label("merge", i) for i in range(last + 1)]
        going = [Edge(label("switch", i).node, 1) for i in range(last + 1)]
        pivot = self._add(call, "pivot", "Identity", [going[last]])
        test, test_effects = self._inline(call, "cond", call.attribute("cond"), merges[:last], [merges[last].node])
        following, effects = self._inline(call, "body", call.attribute("body"), going[:last], [pivot.node])
        if len(test) != 1 or len(following) != last:
            raise FormatError(f"the functions of {call} do not return one condition and {last} carries")
        condition = self._add(call, "condition", "LoopCond", [self._add(call, "test", "_Truth", test, test_effects)])
        exits = []
        for i, (start, end) in enumerate(zip(starts, [*following, pivot])):
            enter = self._add(call, f"enter {i}", "Enter", [start], frame_name=call.name)
            back = self._add(call, f"next {i}", "NextIteration", [end], effects if i == last else [])
            switch = self._add(
                call, f"switch {i}", "Switch", [self._add(call, f"merge {i}", "Merge", [enter, back]), condition]
            )
            exits.append(self._add(call, f"exit {i}", "Exit", [switch]))
        return exits[:last], [exits[last].node]
