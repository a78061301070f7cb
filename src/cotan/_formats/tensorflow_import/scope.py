"""Running a graph's nodes as cotan ops, with a scope for each loop and branch."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from cotan._core.tensor import Tensor, type_of
from cotan._formats.importing import control
from cotan._formats.importing.faults import in_node
from cotan._formats.importing.folded import constant_value, from_elements, lift
from cotan._formats.tensorflow_import.arrays import flatten, forms, unflatten, widen
from cotan._formats.tensorflow_import.frames import Frame
from cotan._formats.tensorflow_import.loop_plan import LoopPlan
from cotan._formats.tensorflow_import.loops import LoopRun
from cotan._formats.tensorflow_import.nodes import VARIABLES, Edge, Node
from cotan._formats.tensorflow_import.ops import OPS
from cotan._formats.tensorflow_import.structure import Choice, Conditions, Predicate, Structure
from cotan._ir.dtypes import BOOL, INT32
from cotan._ir.errors import FormatError, ShapeError, UnsupportedError
from cotan._ir.sizes import Symbol
from cotan._ops.elementwise import where

_PASSED_ON = {
    "Identity",
    "IdentityN",
    "PlaceholderWithDefault",
    "Enter",
    "NextIteration",
    "LoopCond",
    "NoOp",
    "PrintV2",
}
KNOWN_OPS = frozenset({*OPS, *_PASSED_ON, *VARIABLES, "Const", "Placeholder", "Switch", "Merge", "Exit"})


@dataclass
class Scope:
    """The values of the nodes that have run. A node runs in the outermost scope where it exists."""

    structure: Structure
    plans: dict[Frame, LoopPlan]
    values: ChainMap[str, list[Any]]
    frame: Frame
    leaves: dict[str, Tensor]  # the placeholders, constants and variables, which may still wait for an Assert
    assumed: Conditions = frozenset()

    def __getitem__(self, edge: Edge) -> Any:
        results = self.values[edge.node]
        if edge.port >= len(results):
            raise FormatError(f"the tensor {str(edge)!r} is read, but that node has only {len(results)} results")
        return results[edge.port]

    def inside(self, frame: Frame, values: dict[str, list[Any]], assumed: Conditions = frozenset()) -> Scope:
        return replace(self, values=self.values.new_child(values), frame=frame, assumed=self.assumed | assumed)

    def run(self, names: Iterable[str]) -> None:
        """Run these nodes and all that they need. What lies in an inner scope is left to its Merge or Exit."""
        structure = self.structure
        needed = {node.name: node for node in structure.needed(names, self.values)}
        for name, node in needed.items():
            if name in self.values or structure.frames[name] is not self.frame:
                continue
            if not structure.conditions[name] <= self.assumed:
                continue
            if node.op == "Exit":
                self._run_loop(structure.loop_left_by(node), needed)
            elif node.op == "Merge":
                merges = [needed[other] for other in structure.batches.get(name, [name]) if other in needed]
                results = self._merge([(merge, structure.choices[merge.name]) for merge in merges])
                self.values.update({merge.name: results[2 * at : 2 * at + 2] for at, merge in enumerate(merges)})
            else:
                self.values[name] = self._results(node)

    def _results(self, node: Node) -> list[Any]:
        if node.name in self.leaves:
            return [self.leaves[node.name]]
        operands = [self[edge] for edge in self.structure.operands(node)]
        if node.op == "Switch":
            return operands * node.attributes.get("num_outs", 2)
        if node.op in _PASSED_ON:
            return operands
        with in_node(node.op, node.name):
            if node.op not in OPS:
                raise UnsupportedError("cotan lacks this op", "leave the input that selects its branch at its default")
            return OPS[node.op](node, operands)

    def _run_loop(self, frame: Frame, needed: dict[str, Node]) -> None:
        exits = [node for node in self.frame.having("Exit") if node.name in needed]
        exits = [node for node in exits if self.structure.loop_left_by(node) is frame]
        with in_node("Exit", exits[0].name):
            last = LoopRun(self, frame, self.plans[frame], [merge for merge in frame.carries if merge in needed]).run()
            last.run(node.input(0).node for node in exits)
            self.values.update({node.name: [last[node.input(0)]] for node in exits})

    def _merge(self, merges: Sequence[tuple[Node, Choice | int]]) -> list[Any]:
        """The value and the index that each Merge gives. Those that still have a choice make it on one predicate."""
        node, choice = merges[0]
        if isinstance(choice, int):
            self.run([node.inputs[choice].node, *self.structure.effects(node)])
            return [self[node.inputs[choice]], from_elements(choice, INT32)]
        predicate, scope_start = choice.predicate, Symbol("branch")
        returned: list[list[Any]] = []
        earlier: list[list[Any]] = []

        def take(side: int) -> list[Tensor]:
            scope = self.inside(self.frame, {}, frozenset({(predicate, side)}))
            options = [(merge, choice.options[side]) for merge, choice in merges if isinstance(choice, Choice)]
            scope.run(merge.inputs[option].node for merge, option in options if isinstance(option, int))
            values = [value for option in options for value in scope._merge([option])]
            for like in earlier:
                values = widen(values, like, scope_start)
            returned.append(values)
            if forms(values) != forms(returned[0]):
                raise _FormsDiffer
            return flatten(values)

        with in_node("Merge", node.name):
            while True:
                try:
                    results = control.branch(self._side(predicate), [partial(take, i) for i in range(predicate.sides)])
                    return unflatten(results, returned[0])
                except _FormsDiffer:
                    earlier += returned
                    returned.clear()

    def _side(self, predicate: Predicate) -> Tensor:
        self.run([predicate.edge.node])
        index = self[predicate.edge]
        if type_of(index).size != 1:
            raise ShapeError(f"the predicate {str(predicate.edge)!r} is a {type_of(index)}, not one value")
        if index.dtype == BOOL:
            return index
        last, known = predicate.sides - 1, constant_value(index)
        if known is not None:
            return from_elements(known.item() if 0 <= known.item() < last else last)
        return where((lift(index) < 0) | (index > last), last, index)


class _FormsDiffer(Exception):
    """The branches return a list in different forms, so they have to be traced again."""
