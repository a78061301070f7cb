"""A model's params: its float constants, and the variables in its checkpoint."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._formats.tensorflow_import import protos
from cotan._formats.tensorflow_import.bundle import Bundle
from cotan._formats.tensorflow_import.files import Contents
from cotan._formats.tensorflow_import.frames import in_order
from cotan._formats.tensorflow_import.functions import Library
from cotan._formats.tensorflow_import.nodes import VARIABLES, Edge, Node, Nodes, origin
from cotan._formats.tensorflow_import.ops import OPS
from cotan._ir.errors import FormatError, UnsupportedError


def read_variables(contents: Contents, library: Library, variables: Sequence[Node]) -> dict[str, np.ndarray]:
    if not variables:
        return {}
    saved = _restored(contents, library)
    if missing := [node.name for node in variables if node.name not in saved]:
        raise UnsupportedError(
            f"the file holds no value for the variables {missing[:8]}",
            "freeze the graph, save it as a SavedModel, or feed them with ct.load(..., inputs=)",
        )
    assert contents.checkpoint is not None
    bundle = Bundle(contents.checkpoint)
    arrays = {}
    for node in variables:
        arrays[node.name] = array = bundle.read(*saved[node.name])
        shape = node.attributes.get("shape")
        fits = not shape or (len(shape) == array.ndim and all(a in (None, b) for a, b in zip(shape, array.shape)))
        if not fits or array.dtype != node.attribute("dtype"):
            raise FormatError(f"the checkpoint holds a {array.dtype}{list(array.shape)}, which does not fit {node}")
    return arrays


def _restored(contents: Contents, library: Library) -> dict[str, tuple[str, str]]:
    """The key and the slice of each variable, as the graph's own restore op would read them."""
    if contents.meta_graph is None or not contents.meta_graph.saver_def.restore_op_name:
        return {}
    nodes = library.reach([Edge.parse(contents.meta_graph.saver_def.restore_op_name).node])
    saved = {}
    for node in in_order(nodes):
        if node.op in ("Assign", "AssignVariableOp"):
            variable, value = (origin(nodes, node.input(at)) for at in range(2))
            restore = nodes[value.node]
            if restore.op == "RestoreV2":
                keys, parts = (nodes[origin(nodes, restore.input(at)).node].attribute("value") for at in (1, 2))
                if value.port < len(keys):
                    saved[variable.node] = keys[value.port], "".join(parts[: value.port + 1][-1:])  # the last repeats
    return saved


def frozen_variables(meta_graph: Any, variables: Sequence[Node]) -> set[str]:
    """Those that a SavedModel marks as not trainable."""
    if meta_graph is None:
        return set()
    objects = [node.variable for node in meta_graph.object_graph_def.nodes if node.HasField("variable")]
    if objects:
        trainable = {variable.name for variable in objects if variable.trainable}
        return {node.name for node in variables if node.attributes.get("shared_name") not in trainable}
    try:
        listed = map(protos.VariableDef.FromString, meta_graph.collection_def["trainable_variables"].bytes_list.value)
        trainable = {Edge.parse(variable.variable_name).node for variable in listed}
    except protos.DecodeError:
        raise FormatError("the SavedModel's list of trainable variables is damaged") from None
    return {node.name for node in variables if trainable and node.name not in trainable}


def settings(nodes: Nodes, live: Sequence[Node]) -> set[str]:
    """The params that are not for an optimiser: an op's settings, and the running statistics of a batch norm."""

    def operands(node: Node) -> list[Node]:
        found = []
        for edge in node.inputs:
            while (source := nodes[origin(nodes, edge).node]).op in ("Reshape", "Cast", "ExpandDims", "StopGradient"):
                edge = source.input(0)
            found.append(source)
        return found

    def is_param(node: Node) -> bool:
        return node.op == "Const" or node.op in VARIABLES

    found: list[Node] = []
    scales: set[Node] = set()  # the square root of a stored variance, and its products with other params
    for node in live:
        given = operands(node) if node.op in OPS else []
        found += [source for at, source in enumerate(given) if at in OPS[node.op].settings]
        if node.op in ("Rsqrt", "Sqrt") and given and given[0].op in ("Add", "AddV2"):
            if all(map(is_param, operands(given[0]))):
                found += operands(given[0])
                scales.add(node)
        elif node.op in ("Mul", "RealDiv") and not scales.isdisjoint(given):
            found += [mean for source in given if source.op in ("Neg", "Sub") for mean in operands(source)[-1:]]
            if all(source in scales or is_param(source) for source in given):
                scales.add(node)
        elif node.op == "Sub" and given and given[-1] in scales:
            found += operands(given[-1])
    return {node.param for node in found if is_param(node)}
