"""The outline of an ONNX file."""

from collections.abc import Iterable

import onnx

from cotan._formats.importing.outline import FileNode, Outline
from cotan._formats.onnx_import.files import stored_in
from cotan._formats.onnx_import.nodes import full_op_name, node_name
from cotan._ir.graph import show_shape


def outline(proto: onnx.ModelProto) -> Outline:
    graph = proto.graph
    weights = {x.name: _dtype_name(x.data_type) + show_shape(x.dims) for x in graph.initializer}
    inner = [x.g for x in stored_in(proto) if isinstance(x, onnx.AttributeProto) and x.HasField("g")]
    nodes = _nodes(graph.node, False) + [
        node for part in (*inner, *proto.functions) for node in _nodes(part.node, True)
    ]
    inputs = {x.name: _type_name(x.type) for x in graph.input if x.name not in weights}
    return Outline(inputs, {y.name: _type_name(y.type) for y in graph.output}, weights, nodes)


def _nodes(protos: Iterable[onnx.NodeProto], is_nested: bool) -> list[FileNode]:
    return [
        FileNode(node_name(x), full_op_name(x), [*filter(None, x.input)], [*filter(None, x.output)], is_nested)
        for x in protos
    ]


def _dtype_name(code: int) -> str:
    kinds = onnx.TensorProto.DataType
    name = kinds.Name(code).lower() if code and code in kinds.values() else "?"
    return {"float": "float32", "double": "float64"}.get(name, name)


def _type_name(type: onnx.TypeProto) -> str:
    if not type.HasField("tensor_type"):
        return (type.WhichOneof("value") or "?").removesuffix("_type")
    tensor = type.tensor_type
    axes = [axis.dim_value if axis.HasField("dim_value") else axis.dim_param or "?" for axis in tensor.shape.dim]
    return _dtype_name(tensor.elem_type) + show_shape(axes if tensor.HasField("shape") else ["..."])
