"""The outline of a TensorFlow graph."""

from typing import Any

from cotan._formats.importing.outline import FileNode, Outline
from cotan._formats.tensorflow_import import protos
from cotan._formats.tensorflow_import.files import Contents
from cotan._formats.tensorflow_import.nodes import VARIABLES, Edge
from cotan._ir.graph import show_shape


def outline(contents: Contents) -> Outline:
    graph = contents.graph
    inputs = {x.name: _type_name(x) for x in graph.node if x.op.startswith("Placeholder")}
    weights = {x.name: _type_name(x) for x in graph.node if x.op == "Const" or x.op in VARIABLES}
    nodes = [_node(x, False) for x in graph.node if x.name not in inputs and x.name not in weights]
    read = {Edge.parse(source.removeprefix("^")).node for x in graph.node for source in x.input}
    outputs = {node.name: "?" for node in nodes if node.name not in read and node.inputs}
    nodes += [_node(x, True) for function in graph.library.function for x in function.node_def]
    return Outline(inputs, outputs, weights, nodes)


def _node(proto: Any, is_nested: bool) -> FileNode:
    inputs = [source.removesuffix(":0") for source in proto.input if not source.startswith("^")]
    return FileNode(proto.name, proto.op, inputs, [proto.name], is_nested)


def _type_name(proto: Any) -> str:
    if "value" in proto.attr:
        shape = protos.decode_shape(proto.attr["value"].tensor.tensor_shape)
    else:
        shape = protos.decode_shape(proto.attr["shape"].shape) if "shape" in proto.attr else None
    dtype = protos.decode_dtype(proto.attr["dtype"].type) if "dtype" in proto.attr else "?"
    return f"{dtype}{show_shape(['...'] if shape is None else ['?' if size is None else size for size in shape])}"
