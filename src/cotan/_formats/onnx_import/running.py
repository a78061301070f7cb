"""Running a parsed graph as cotan ops."""

import dataclasses
import hashlib
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
from onnx import helper
from onnx.shape_inference import InferenceError

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.faults import in_node, refuse_unsupported
from cotan._formats.onnx_import import ops  # noqa: F401
from cotan._formats.onnx_import.files import ExternalData
from cotan._formats.onnx_import.nodes import OPS, Graph, Node, Noise
from cotan._formats.onnx_import.parsing import Attribute, Parser, Scope, defaults_of, is_in_table, schema_of
from cotan._formats.onnx_import.straight_through import passing_levels
from cotan._ir.errors import FormatError, UnsupportedError


@dataclass(frozen=True)
class Body:
    """A graph together with the tensors that it can see."""

    graph: Graph
    params: Mapping[str, Tensor]
    outer: ChainMap[str, Any] = field(default_factory=ChainMap)
    noise: Noise | None = None

    def at_step(self, step: Tensor) -> "Body":
        """The body of a loop, which draws new noise at each step."""
        return self if self.noise is None else dataclasses.replace(self, noise=self.noise.folded_in(step))

    def __call__(self, *inputs: Any) -> list[Any]:
        graph = self.graph
        if len(inputs) != len(graph.inputs):
            raise FormatError(f"a graph with {len(graph.inputs)} inputs is given {len(inputs)}")
        own = {name: self.params[param] for name, param in graph.params.items()}
        scope = self.outer.new_child(own | graph.constants | dict(zip(graph.inputs, inputs)))
        for node in graph.nodes:
            with in_node(node.op, node.name):
                results = self._run(node, [scope[name] if name else None for name in node.inputs], scope)
                if any(node.outputs[len(results) :]):
                    raise UnsupportedError(f"cotan gives only {len(results)} of its outputs")
            scope.update((name, result) for name, result in zip(node.outputs, results) if name)
        return [scope[name] for name in graph.outputs]

    def _run(self, node: Node, operands: list[Any], scope: ChainMap[str, Any]) -> list[Any]:
        noise = None
        if node.draws and self.noise is not None:  # by its name, so that a cut leaves the noise as it was
            name = next(filter(None, node.proto.output))
            noise = self.noise.folded_in(int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()))
        if node.inlined is None and is_in_table(node.op, node.opset):
            graphs = {key: g for key, g in node.attributes.items() if isinstance(g, Graph)}
            bodies = {key: Body(g, self.params, scope, noise) for key, g in graphs.items()}
            if bodies or noise:
                node = dataclasses.replace(node, attributes=node.attributes | bodies, noise=noise)
            return passing_levels(OPS[node.op], node, operands)
        body = Body(node.inlined or _standard_body(node, operands), self.params, noise=noise)
        results = iter(body(*(x for x, name in zip(operands, node.inputs) if name)))
        return [next(results) if name else None for name in node.proto.output]


def _standard_body(node: Node, operands: Sequence[Tensor | None]) -> Graph:
    """The op as ONNX itself defines it in terms of others."""
    schema = schema_of(node.op, node.opset)
    if schema.has_context_dependent_function:
        version = _closest(schema.context_dependent_function_opset_versions, node.opset)
        types = [_type_proto(x).SerializeToString() for x in operands]
        proto = _node_proto(node).SerializeToString()
        try:
            text = schema.get_context_dependent_function_with_opset_version(version, proto, types)
        except InferenceError as error:
            raise FormatError(f"ONNX rejects its operands or attributes: {error}") from error
    else:
        version = _closest(schema.function_opset_versions, node.opset)
        text = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        raise UnsupportedError("ONNX gives no definition of it for these operands")
    parser, scope = Parser((), ExternalData(None), collects_params=False), Scope(version)
    attributes = defaults_of(node.op, node.opset) | node.given
    graph = parser.function(function, node, {name: Attribute(x, scope) for name, x in attributes.items()}, scope)
    refuse_unsupported("its definition", parser.unsupported)
    return graph


def _node_proto(node: Node) -> onnx.NodeProto:
    """The node as it would be written outside any function."""
    proto = onnx.NodeProto(op_type=node.op, input=node.inputs, output=node.proto.output, attribute=node.given.values())
    for attribute, name in zip(proto.attribute, node.given):
        attribute.name = name
    return proto


def _closest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_proto(x: Tensor | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in shape_of(x)]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)
