"""A TensorFlow graph as plain data: nodes that name the tensors they read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cotan._formats.importing.budgets import FillBudget
from cotan._formats.tensorflow_import.protos import RESULT_COUNTS, Attributes
from cotan._ir.errors import FormatError

VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})

# Inside a function a result is named `node:result:index`. These ops have results under several names.
PORTS = {
    "Switch": ["output_false", "output_true"],
    "RefSwitch": ["output_false", "output_true"],
    "Merge": ["output", "value_index"],
    "Unique": ["y", "idx"],
    "UniqueWithCounts": ["y", "idx", "count"],
    "MaxPoolWithArgmax": ["output", "argmax"],
    "TopK": ["values", "indices"],
    "TopKV2": ["values", "indices"],
    "SoftmaxCrossEntropyWithLogits": ["loss", "backprop"],
    "SparseSoftmaxCrossEntropyWithLogits": ["loss", "backprop"],
    "BroadcastGradientArgs": ["r0", "r1"],
    "NonMaxSuppressionV4": ["selected_indices", "valid_outputs"],
    "NonMaxSuppressionV5": ["selected_indices", "selected_scores", "valid_outputs"],
    "CombinedNonMaxSuppression": ["nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"],
    "DecodeWav": ["audio", "sample_rate"],
    "TensorArrayV3": ["handle", "flow"],
    "TensorArrayConcatV3": ["value", "lengths"],
    "TensorListPopBack": ["output_handle", "tensor"],
    "TensorListConcat": ["tensor", "lengths"],
    "TensorListConcatV2": ["tensor", "lengths"],
} | {
    f"FusedBatchNorm{version}": ["y", "batch_mean", "batch_variance", *(f"reserve_space_{i}" for i in (1, 2, 3))]
    for version in ("", "V2", "V3")
}


class Edge(NamedTuple):
    """The result number `port` of a node."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.port}" if self.port else self.node

    @classmethod
    def parse(cls, name: str) -> "Edge":
        node, _, port = name.rpartition(":")
        return cls(node, int(port)) if node and port.isdecimal() and len(port) < 10 else cls(name)


@dataclass(eq=False)
class Node:
    name: str
    op: str
    inputs: list[Edge] = field(default_factory=list)
    after: list[str] = field(default_factory=list)  # control dependencies
    attributes: Mapping[str, Any] = field(default_factory=dict)
    param: str = ""  # its name in `model.params`, which all copies of a function's constant share
    depth: int = 0  # how many functions it is inside
    reads_variable: bool = False  # it is a ReadVariableOp, which is an Identity unless the variable changes

    def __str__(self) -> str:
        return f"the {ascii(self.op)[1:-1]} node {self.name!r}"

    @property
    def sources(self) -> list[str]:
        return [*(edge.node for edge in self.inputs), *self.after]

    def input(self, position: int) -> Edge:
        if position >= len(self.inputs):
            raise FormatError(f"{self} has too few inputs")
        return self.inputs[position]

    @property
    def result_count(self) -> int:
        """Only for the ops that cotan knows."""
        if self.op in ("IdentityN", "ShapeN", "ConcatOffset"):
            return len(self.inputs)
        counts = (count for count in map(self.attributes.get, RESULT_COUNTS) if count is not None)
        return next(counts, len(PORTS.get(self.op, [0])))

    def attribute(self, name: str) -> Any:
        try:
            return self.attributes[name]
        except KeyError:
            raise FormatError(f"{self} lacks the attribute {name!r}") from None


Nodes = dict[str, Node]

# Ops that do the same to a value as another, under that other's name.
_SAME_AS = {f"Ref{op}": op for op in ("Enter", "Exit", "Merge", "Switch", "NextIteration", "Identity")}
_SAME_AS |= {"_SwitchN": "Switch", "ReadVariableOp": "Identity", "Snapshot": "Identity", "DeepCopy": "Identity"}
_SAME_AS |= {"Print": "Identity", "GuaranteeConst": "Identity", "ControlTrigger": "NoOp", "HostConst": "Const"}
_SAME_AS |= {"StatelessWhile": "While", "StatelessIf": "If", "StatelessCase": "Case", "PlaceholderV2": "Placeholder"}
_SAME_AS |= {"StatefulPartitionedCall": "PartitionedCall"}


def read_nodes(definitions: Iterable[Any], budget: FillBudget, parse: Any = Edge.parse) -> Nodes:
    """`NodeDef`s by name, with `parse` turning the name of an input into an edge."""
    nodes: Nodes = {}
    for definition in definitions:
        name, op = definition.name, _SAME_AS.get(definition.op, definition.op)
        if name in nodes:
            raise FormatError(f"two nodes are named {name!r}")
        inputs = [parse(source) for source in definition.input if not source.startswith("^")]
        after = [source[1:] for source in definition.input if source.startswith("^")]
        if op == "Identity":
            inputs = inputs[:1]
        attributes = Attributes(definition.attr, name, budget)
        nodes[name] = Node(name, op, inputs, after, attributes, name, reads_variable=definition.op == "ReadVariableOp")
    return nodes


def is_alias(node: Node) -> bool:
    """Is each of its results its first input, wherever it has one?"""
    if node.op == "Enter":
        return bool(node.attributes.get("is_constant", False))
    return node.op in ("Identity", "Switch", "NextIteration", "PlaceholderWithDefault")


def origin(nodes: Nodes, edge: Edge) -> Edge:
    """The tensor that `edge` merely passes on, in a graph whose only cycles are loops."""
    while True:
        node = nodes[edge.node]
        if not is_alias(node) and node.op != "IdentityN":
            return edge
        edge = node.input(edge.port if node.op == "IdentityN" else 0)
