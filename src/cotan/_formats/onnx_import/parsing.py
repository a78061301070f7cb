"""From protos to graphs: pruned, ordered, checked against the schemas, and with their weights read.

No proto is copied. The calls of a function share its constants, and like calls share its parsed body.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from cotan._core.tensor import Tensor
from cotan._formats.importing.budgets import FillBudget
from cotan._formats.importing.faults import check_nesting
from cotan._formats.importing.graphs import ordered_nodes
from cotan._formats.onnx_import.files import ExternalData, Stored, UnsupportedTypeError, array_of, dense_array, dtype_of
from cotan._formats.onnx_import.nodes import ML, OPS, WEIGHTS, Graph, Node, full_op_name, node_name
from cotan._ir.dtypes import FLOATS
from cotan._ir.errors import FormatError, UnsupportedError

NEWEST_REVIEWED = 29  # the table follows ONNX's changes up to this opset
NEWEST_REVIEWED_ML = 5
NODE_LIMIT = 2_000_000  # after functions are inlined
_OPERANDS_PER_NODE = 16  # a node with more counts as several
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_CONSTANT_DTYPES = {
    AttributeProto.FLOAT: np.float32,
    AttributeProto.FLOATS: np.float32,
    AttributeProto.INT: np.int64,
    AttributeProto.INTS: np.int64,
}


def default_opset(imports: Iterable[onnx.OperatorSetIdProto]) -> int | None:
    return next((entry.version for entry in imports if entry.domain in ("", "ai.onnx")), None)


@cache
def schema_of(op: str, opset: int) -> Any:
    domain, _, name = op.rpartition(".")
    return onnx.defs.get_schema(name, opset, domain) if onnx.defs.has(name, opset, domain) else None


@cache
def defaults_of(op: str, opset: int) -> dict[str, AttributeProto]:
    entries = schema_of(op, opset).attributes.items()
    return {name: entry.default_value for name, entry in entries if entry.default_value.type}


def is_in_table(op: str, opset: int) -> bool:
    """Has `OPS` this version of the op? Any other runs by ONNX's own definition, if there is one."""
    newest = NEWEST_REVIEWED_ML if op.startswith(ML) else NEWEST_REVIEWED
    return op in OPS and schema_of(op, opset).since_version <= newest


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _weights(graph: onnx.GraphProto) -> dict[str, Stored]:
    dense: dict[str, Stored] = {tensor.name: tensor for tensor in graph.initializer}
    return dense | {sparse.values.name: sparse for sparse in graph.sparse_initializer}


def reads(node: onnx.NodeProto, depth: int = 0) -> list[str]:
    """The node's inputs, and what its graphs take from the scopes around them."""
    names = [name for name in node.input if name]
    for graph in _subgraphs(node):
        check_nesting(depth + 1)
        own = {*(value.name for value in graph.input), *_weights(graph), *(y for x in graph.node for y in x.output)}
        used = [*(name for inner in graph.node for name in reads(inner, depth + 1)), *(y.name for y in graph.output)]
        names += dict.fromkeys(name for name in used if name not in own)
    return names


@dataclass(frozen=True, eq=False)
class Scope:
    """Where a node stands: how deep, which outer tensors it sees, and the call of the function that holds it."""

    opset: int
    depth: int = 0
    visible: Container[str] = ()
    functions: tuple[int, ...] = ()  # the identities of those that it is inside
    arguments: Mapping[str, Attribute] = field(default_factory=dict)  # the call's attributes
    absent: frozenset[str] = frozenset()  # the function's inputs that the call leaves out

    def attributes(self, node: onnx.NodeProto) -> dict[str, Attribute]:
        """The node's own, with each reference replaced by what the call gives, or dropped if it gives nothing."""
        found = {}
        for proto in node.attribute:
            if proto.name.startswith("__"):  # ONNX leaves these names to tools, and its checker skips them
                continue
            if not proto.ref_attr_name:
                found[proto.name] = Attribute(proto, self)
            elif proto.ref_attr_name in self.arguments:
                found[proto.name] = self.arguments[proto.ref_attr_name]
        return found


@dataclass(frozen=True)
class Attribute:
    proto: AttributeProto
    scope: Scope  # where it is written

    @property
    def identity(self) -> Hashable:
        return id(self.proto), self.scope if self.proto.HasField("g") else None


class Parser:
    """Parses the graphs of one model. With `collects_params` its float constants become params."""

    def __init__(
        self, functions: Iterable[onnx.FunctionProto], external: ExternalData, collects_params: bool, ml_opset: int = 1
    ) -> None:
        self.ml_opset = ml_opset
        self.functions = {(f.domain, f.name, f.overload): f for f in functions}
        self.external, self.collects_params = external, collects_params
        self.params: dict[str, np.ndarray] = {}
        self.sources: dict[str, Stored] = {}  # where each param is in the file
        self.unsupported: list[tuple[str, str]] = []
        self.budget = FillBudget()
        self.nodes_parsed = 0
        # These go by the identity of protos, which lasts only while something holds them.
        self.constants: dict[int, tuple[Stored, Tensor | str]] = {}
        self.values: dict[tuple[int, str], tuple[AttributeProto, Any]] = {}
        self.bodies: dict[Hashable, tuple[Scope, Graph]] = {}

    def graph(
        self, proto: onnx.GraphProto, scope: Scope, cut: tuple[Sequence[str], Sequence[str]] | None = None
    ) -> Graph:
        """The part of `proto` that its outputs need, or the part between the inputs and outputs that `cut` names."""
        weights = _weights(proto)
        own = [x.name for x in proto.input if x.name not in weights], [y.name for y in proto.output]
        inputs, outputs = cut or own
        graph = Graph(list(inputs), list(outputs), ranks=[len(x.type.tensor_type.shape.dim) for x in proto.input])
        return self._filled(graph, proto.node, weights, scope)

    def function(
        self, function: onnx.FunctionProto, call: Node, attributes: Mapping[str, Attribute], scope: Scope
    ) -> Graph:
        """The body for one call, which takes the inputs that the call passes and gives the outputs that it names."""
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise FormatError(f"the node {call.name!r} has more inputs or outputs than the function {call.op!r}")
        if id(function) in scope.functions:
            raise FormatError(f"the graph has a cycle: the function {call.op!r} calls itself")
        passed = [formal for formal, actual in zip(function.input, call.inputs) if actual]
        wanted = [formal for formal, actual in zip(function.output, call.proto.output) if actual]
        opset = default_opset(function.opset_import) or scope.opset
        given = frozenset((name, attribute.identity) for name, attribute in attributes.items())
        key = id(function), opset, scope.depth, tuple(passed), tuple(wanted), given
        if key not in self.bodies:
            defaults = {proto.name: Attribute(proto, Scope(opset)) for proto in function.attribute_proto}
            absent = frozenset(function.input).difference(passed)
            inner = Scope(
                opset, scope.depth + 1, (), (*scope.functions, id(function)), {**defaults, **attributes}, absent
            )
            self.bodies[key] = inner, self._filled(Graph(passed, wanted), function.node, {}, inner)
        return self.bodies[key][1]

    def _filled(
        self, graph: Graph, protos: Iterable[onnx.NodeProto], weights: Mapping[str, Stored], scope: Scope
    ) -> Graph:
        check_nesting(scope.depth)
        producers, fed = _producers(protos, weights), set(graph.inputs)
        needs = {
            id(node): [x for x in reads(node, scope.depth) if x not in scope.absent] for node in producers.values()
        }
        used = {*graph.outputs, *(name for names in needs.values() for name in names)}
        given = fed | weights.keys() | {name for name in used if name not in producers and name in scope.visible}
        nodes = ordered_nodes(graph.outputs, given, producers, lambda node: needs[id(node)])
        used = {*graph.outputs, *(name for node in nodes for name in needs[id(node)])}
        for name, tensor in weights.items():
            if name in used and name not in fed:
                self._add_constant(graph, name, tensor)
        scope = replace(scope, visible=given | producers.keys())
        for proto in nodes:
            attributes = scope.attributes(proto)
            if proto.op_type == "Constant" and proto.domain in ("", "ai.onnx") and len(attributes) == 1:
                self._add_constant(graph, proto.output[0], next(iter(attributes.values())).proto)
            elif (node := self._node(proto, attributes, scope)) is not None:
                node.outputs = ["" if name in fed else name for name in node.outputs]
                graph.nodes.append(node)
                inner = [x for x in (node.inlined, *node.attributes.values()) if isinstance(x, Graph)]
                graph.size += sum(x.size for x in inner)
                node.draws = any(x.draws for x in inner) or _draws(node, graph)
                graph.draws |= node.draws
                self._add_weights(graph, node)
                if _needs_strings(node, used):
                    self.unsupported.append((f"{node.op} of strings", node.name))
            count = 1 + (len(proto.input) + len(proto.output)) // _OPERANDS_PER_NODE
            graph.size += count
            self.nodes_parsed += count
            if max(graph.size, self.nodes_parsed) > NODE_LIMIT:
                raise UnsupportedError(f"the model has more than {NODE_LIMIT:,} nodes, which is the limit")
        return graph

    def _add_weights(self, graph: Graph, node: Node) -> None:
        for attribute in WEIGHTS.get(node.op, ()):
            node.inputs.append(f"{node.name}.{attribute}" if node.get(attribute) else "")
            while node.inputs[-1] in graph.params:  # nodes may share a name
                node.inputs[-1] += "'"
            if node.inputs[-1]:
                self._add_constant(graph, node.inputs[-1], node.given[attribute])

    def _add_constant(self, graph: Graph, name: str, proto: Stored) -> None:
        if id(proto) not in self.constants:
            try:
                self.constants[id(proto)] = proto, self._constant(name, proto)
            except UnsupportedTypeError as error:
                self.unsupported.append((f"Constant that {error.message.split(repr(name))[-1].strip()}", name))
                return
        found = self.constants[id(proto)][1]
        if isinstance(found, str):
            graph.params[name] = found
        else:
            graph.constants[name] = found

    def _constant(self, name: str, proto: Stored) -> Tensor | str:
        """Its value, or the name of the param that it becomes."""
        array = self._array(proto, name)
        if not self.collects_params or array.dtype not in FLOATS:
            return Tensor(array)
        while name in self.params:  # sibling graphs may use the same names
            name = f"{name}#{len(self.params)}"
        self.params[name], self.sources[name] = array, proto
        return name

    def _array(self, proto: Stored, name: str) -> np.ndarray:
        if isinstance(proto, AttributeProto):
            if proto.type in _CONSTANT_DTYPES:
                return np.array(helper.get_attribute_value(proto), _CONSTANT_DTYPES[proto.type])
            if proto.type in (AttributeProto.STRING, AttributeProto.STRINGS):
                dtype_of(onnx.TensorProto.STRING, repr(name))
            proto = proto.sparse_tensor if proto.HasField("sparse_tensor") else proto.t
        if isinstance(proto, onnx.SparseTensorProto):
            return dense_array(proto, name, self.external, self.budget)
        return array_of(proto, name, self.external)

    def _node(self, proto: onnx.NodeProto, attributes: dict[str, Attribute], scope: Scope) -> Node | None:
        op, name, opset = full_op_name(proto), node_name(proto), self.ml_opset if proto.domain == ML else scope.opset
        inputs = ["" if name in scope.absent else name for name in proto.input]
        node = Node(op, name, inputs, list(proto.output), {}, opset, proto)
        if (function := self.functions.get((proto.domain, proto.op_type, proto.overload))) is not None:
            node.op = proto.op_type
            node.inlined = self.function(function, node, attributes, scope)
            return node
        schema = schema_of(op, opset) if proto.domain in ("", "ai.onnx", ML) else None
        if schema is None or not (is_in_table(op, opset) or _has_usable_body(schema)):
            self.unsupported.append((op, name))
            for graph in _subgraphs(proto):
                self.graph(graph, replace(scope, depth=scope.depth + 1))
            return None
        node.given = {name: attribute.proto for name, attribute in attributes.items()}
        _check_against_schema(node, schema)
        node.given.pop("consumed_inputs", None)  # before opset 6: a hint on reusing memory
        for key, value in (defaults_of(op, opset) | node.given).items():
            if value.type == AttributeProto.GRAPH:
                home = attributes[key].scope  # a graph that a call passes in cannot see the function's tensors
                visible = scope.visible if home is scope else ()
                node.attributes[key] = self.graph(value.g, replace(home, depth=scope.depth + 1, visible=visible))
            else:
                if (id(value), key) not in self.values:
                    self.values[id(value), key] = value, self._value(key, value, node)
                node.attributes[key] = self.values[id(value), key][1]
        return node

    def _value(self, name: str, proto: AttributeProto, node: Node) -> Any:
        value = helper.get_attribute_value(proto)
        if proto.type == AttributeProto.TENSOR:
            return array_of(value, node.name, self.external)
        if proto.type == AttributeProto.STRINGS:
            return [item.decode(errors="replace") for item in value]
        if proto.type == AttributeProto.STRING:
            value = value.decode(errors="replace")
        if name not in _DTYPE_ATTRIBUTES:
            return value
        code = onnx.TensorProto.DataType.Value(value.upper()) if isinstance(value, str) else value  # before opset 6
        try:
            return dtype_of(code, f"the node {node.name!r}") if code or name == "to" else None
        except UnsupportedTypeError:
            self.unsupported.append((f"{node.op} to {onnx.TensorProto.DataType.Name(code)}", node.name))
            return None


def _has_usable_body(schema: Any) -> bool:
    return schema.has_function or schema.has_context_dependent_function


def _draws(node: Node, graph: Graph) -> bool:
    if node.inlined is not None or node.op != "Dropout":
        return node.inlined is None and node.op.startswith(("Random", "Bernoulli", "Multinomial"))
    if "is_test" in node.given:
        return not node["is_test"] and bool(node["ratio"])
    training = "".join(node.inputs[2:])
    return bool(training) and (training not in graph.constants or bool(graph.constants[training]._data.any()))


def _needs_strings(node: Node, used: Container[str]) -> bool:
    """A classifier's scores can do without its labels, and a `ZipMap` is its scores."""
    if not node.op.startswith(ML) or node.op == f"{ML}.ZipMap":
        return False
    has_strings = any(name.endswith("_strings") and node[name] for name in node.given)
    return has_strings and node.outputs[0] in used


def _producers(nodes: Iterable[onnx.NodeProto], weights: Container[str]) -> dict[str, onnx.NodeProto]:
    producers: dict[str, onnx.NodeProto] = {}
    for node in nodes:
        for name in filter(None, node.output):
            if name in producers or name in weights:
                raise FormatError(f"the tensor {name!r} is defined twice")
            producers[name] = node
    return producers


def _check_against_schema(node: Node, schema: Any) -> None:
    place, allowed = f"{node.op} node {node.name!r}", schema.attributes
    if not schema.min_input <= len(node.inputs) <= schema.max_input or len(node.outputs) > schema.max_output:
        raise FormatError(f"{place} cannot have {len(node.inputs)} inputs and {len(node.outputs)} outputs")
    for name, attribute in node.given.items():
        if name not in allowed or attribute.type != allowed[name].type.value:
            raise FormatError(f"{place} has an attribute {name!r} that does not fit it in opset {node.opset}")
    if missing := [name for name, entry in allowed.items() if entry.required and name not in node.given]:
        raise FormatError(f"{place} lacks the attribute {missing[0]!r}")
