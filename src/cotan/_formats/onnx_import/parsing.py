"""From protos to graphs: pruned, ordered, checked against the schemas, and with their weights read."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from cotan._core.tensor import Tensor
from cotan._formats.importing.faults import check_nesting
from cotan._formats.importing.graphs import ordered_nodes
from cotan._formats.importing.room import FillingRoom
from cotan._formats.onnx_import.files import UnsupportedTypeError, array_of, dense_array, dtype_of
from cotan._formats.onnx_import.nodes import OPS, Graph, Node
from cotan._ir.dtypes import FLOATS
from cotan._ir.errors import FormatError, UnsupportedError

NEWEST_REVIEWED = 29  # the table follows ONNX's changes up to this opset
NODE_LIMIT = 2_000_000  # after functions are inlined
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_CONSTANT_DTYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}

FunctionKey = tuple[str, str, str]


def default_opset(imports: Iterable[onnx.OperatorSetIdProto]) -> int | None:
    return next((entry.version for entry in imports if entry.domain in ("", "ai.onnx")), None)


@cache
def schema_of(op: str, opset: int) -> Any:
    return onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset, "") else None


def is_written_out(op: str, opset: int) -> bool:
    return op in OPS and schema_of(op, opset).since_version <= NEWEST_REVIEWED


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _defined(graph: onnx.GraphProto) -> set[str]:
    weights = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    return {value.name for value in (*graph.input, *weights)} | {name for node in graph.node for name in node.output}


def reads(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and what its graphs take from the scopes around them."""
    names = [name for name in node.input if name]
    for graph in _subgraphs(node):
        own = _defined(graph)
        used = [*(name for inner in graph.node for name in reads(inner)), *(value.name for value in graph.output)]
        names += dict.fromkeys(name for name in used if name not in own)
    return names


def instantiate(function: onnx.FunctionProto, call: onnx.NodeProto, defaults: Iterable[AttributeProto]) -> Any:
    """The function as a `GraphProto`, with the attributes and the absent inputs of this call filled in."""
    given = {attribute.name: attribute for attribute in (*defaults, *call.attribute)}
    passed = [formal for formal, actual in zip(function.input, call.input) if actual]
    absent = set(function.input).difference(passed)

    def fill(node: onnx.NodeProto) -> None:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for graph in _subgraphs(node):
            for inner in graph.node:
                fill(inner)
        for at, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[at]

    wanted = [formal for formal, actual in zip(function.output, call.output) if actual]
    inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names] for names in (passed, wanted))
    graph = onnx.GraphProto(node=function.node, input=inputs, output=outputs)
    for node in graph.node:
        fill(node)
    return graph


class Parser:
    """Parses the graphs of one model. With `collects_params` its float constants become params."""

    def __init__(self, functions: Iterable[onnx.FunctionProto], path: Path | None, collects_params: bool) -> None:
        self.functions = {(f.domain, f.name, f.overload): f for f in functions}
        self.path, self.collects_params = path, collects_params
        self.params: dict[str, np.ndarray] = {}
        self.fixed: set[str] = set()  # the params that are written as numbers in the program, not as weights
        self.unsupported: list[tuple[str, str]] = []
        self.sizes: dict[FunctionKey, int | None] = {}
        self.room = FillingRoom()

    def inlined_size(self, nodes: Iterable[onnx.NodeProto], depth: int = 0) -> int:
        check_nesting(depth)
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in self.functions and key not in self.sizes:
                self.sizes[key] = None
                self.sizes[key] = self.inlined_size(self.functions[key].node, depth + 1)
            own = self.sizes.get(key, 1)
            if own is None:
                raise FormatError(f"the graph has a cycle: the function {node.op_type!r} calls itself")
            total += own + sum(self.inlined_size(graph.node, depth + 1) for graph in _subgraphs(node))
        if total > NODE_LIMIT:
            raise UnsupportedError(f"the model has more than {NODE_LIMIT:,} nodes, which is the limit")
        return total

    def graph(
        self,
        proto: onnx.GraphProto,
        opset: int,
        depth: int = 0,
        outer: Container[str] = (),
        cut: tuple[Sequence[str], Sequence[str]] | None = None,
    ) -> Graph:
        """The part of `proto` that its outputs need, or the part between the inputs and outputs that `cut` names."""
        check_nesting(depth)
        inputs, outputs = cut or ([value.name for value in proto.input], [value.name for value in proto.output])
        weights = {tensor.name: tensor for tensor in proto.initializer}
        weights |= {sparse.values.name: sparse for sparse in proto.sparse_initializer}
        if cut is None:
            inputs = [name for name in inputs if name not in weights]
        producers = _producers(proto, weights)
        fed = set(inputs)
        needs = {id(node): reads(node) for node in producers.values()}
        used = {*outputs, *(name for names in needs.values() for name in names)}
        given = fed | weights.keys() | {name for name in used if name not in producers and name in outer}
        nodes = ordered_nodes(outputs, given, producers, lambda node: needs[id(node)])
        graph = Graph(list(inputs), list(outputs))
        graph.ranks = [len(value.type.tensor_type.shape.dim) for value in proto.input]
        used = {*outputs, *(name for node in nodes for name in needs[id(node)])}
        for name, tensor in weights.items():
            if name in used and name not in fed:
                self._add_constant(graph, name, tensor, is_weight=True)
        visible = given | producers.keys()
        for node in nodes:
            if node.op_type == "Constant" and node.domain in ("", "ai.onnx") and len(node.attribute) == 1:
                self._add_constant(graph, node.output[0], node.attribute[0], is_weight=False)
            elif (parsed := self._node(node, opset, depth, visible)) is not None:
                parsed.outputs = ["" if name in fed else name for name in parsed.outputs]
                graph.nodes.append(parsed)
        return graph

    def _add_constant(self, graph: Graph, name: str, proto: Any, is_weight: bool) -> None:
        try:
            array = self._array(proto, name)
        except UnsupportedTypeError as error:
            self.unsupported.append((f"Constant that {error.message.split(repr(name))[-1].strip()}", name))
            return
        if not self.collects_params or array.dtype not in FLOATS:
            graph.constants[name] = Tensor(array)
            return
        unique = name
        if unique in self.params:  # sibling graphs may use the same names
            unique = f"{name}#{len(self.params)}"
        graph.params[name], self.params[unique] = unique, array
        if array.size == 1 and not is_weight:
            self.fixed.add(unique)

    def _array(self, proto: Any, name: str) -> np.ndarray:
        if isinstance(proto, AttributeProto):
            if proto.name in _CONSTANT_DTYPES:
                return np.array(helper.get_attribute_value(proto), _CONSTANT_DTYPES[proto.name])
            if proto.name.startswith("value_string"):
                dtype_of(onnx.TensorProto.STRING, repr(name))
            proto = proto.sparse_tensor if proto.name == "sparse_value" else proto.t
        if isinstance(proto, onnx.SparseTensorProto):
            return dense_array(proto, name, self.path, self.room)
        return array_of(proto, name, self.path)

    def _node(self, proto: onnx.NodeProto, opset: int, depth: int, visible: Container[str]) -> Node | None:
        op, name = proto.op_type, proto.name or next(filter(None, proto.output))
        node = Node(op, name, list(proto.input), list(proto.output), {}, opset, proto)
        if (function := self.functions.get((proto.domain, op, proto.overload))) is not None:
            if len(proto.input) > len(function.input) or len(proto.output) > len(function.output):
                raise FormatError(f"the node {name!r} has more inputs or outputs than the function {op!r}")
            body = instantiate(function, proto, function.attribute_proto)
            node.inlined = self.graph(body, default_opset(function.opset_import) or opset, depth + 1)
            return node
        schema = schema_of(op, opset) if proto.domain in ("", "ai.onnx") else None
        if schema is None or not (is_written_out(op, opset) or _has_usable_body(schema)):
            self.unsupported.append((f"{proto.domain}.{op}" if proto.domain else op, name))
            for graph in _subgraphs(proto):
                self.graph(graph, opset, depth + 1, visible)
            return None
        _check_against_schema(node, schema)
        defaults = [entry.default_value for entry in schema.attributes.values() if entry.default_value.type]
        for attribute in (*defaults, *proto.attribute):
            node.attributes[attribute.name] = self._attribute(attribute, node, depth, visible)
        return node

    def _attribute(self, proto: AttributeProto, node: Node, depth: int, visible: Container[str]) -> Any:
        value = helper.get_attribute_value(proto)
        if proto.type == AttributeProto.GRAPH:
            return self.graph(value, node.opset, depth + 1, visible)
        if proto.type == AttributeProto.TENSOR:
            return array_of(value, node.name, self.path)
        if proto.type == AttributeProto.STRING:
            return value.decode(errors="replace")
        if proto.type == AttributeProto.STRINGS:
            return [item.decode(errors="replace") for item in value]
        if proto.name in _DTYPE_ATTRIBUTES:
            try:
                return dtype_of(value, f"the node {node.name!r}") if value else None
            except UnsupportedTypeError:
                self.unsupported.append((f"{node.op} to {onnx.TensorProto.DataType.Name(value)}", node.name))
                return None
        return value


def _has_usable_body(schema: Any) -> bool:
    # Bernoulli's body draws random numbers, which would be found only at the first call.
    return (schema.has_function or schema.has_context_dependent_function) and schema.name != "Bernoulli"


def _producers(proto: onnx.GraphProto, weights: Mapping[str, Any]) -> dict[str, onnx.NodeProto]:
    producers: dict[str, onnx.NodeProto] = {}
    for node in proto.node:
        for name in filter(None, node.output):
            if name in producers or name in weights:
                raise FormatError(f"the tensor {name!r} is defined twice")
            producers[name] = node
    return producers


def _check_against_schema(node: Node, schema: Any) -> None:
    place = f"{node.op} node {node.name!r}"
    if not schema.min_input <= len(node.inputs) <= schema.max_input or len(node.outputs) > schema.max_output:
        raise FormatError(f"{place} cannot have {len(node.inputs)} inputs and {len(node.outputs)} outputs")
    given, allowed = {attribute.name: attribute.type for attribute in node.proto.attribute}, schema.attributes
    for name, type in given.items():
        if name not in allowed or type != allowed[name].type.value:
            raise FormatError(f"{place} has an attribute {name!r} that does not fit it in opset {node.opset}")
    if missing := [name for name, entry in allowed.items() if entry.required and name not in given]:
        raise FormatError(f"{place} lacks the attribute {missing[0]!r}")
