"""The params of a TensorFlow graph that are weights: as its SavedModel says, or else by how the graph reads them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cotan._formats.importing.trainable import Dataflow, Key, Role, Step, trainable_params
from cotan._formats.tensorflow_import import protos
from cotan._formats.tensorflow_import.nodes import VARIABLES, Edge, Node, Nodes, origin
from cotan._formats.tensorflow_import.objects import object_at, trainable_objects
from cotan._formats.tensorflow_import.ops import OPS
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import FormatError

_DISCRETE = "Equal NotEqual Less LessEqual Greater GreaterEqual ArgMax ArgMin Where IsNan IsInf IsFinite"
_DISCRETE += " Floor Ceil Sign Shape ShapeN Size Rank ZerosLike OnesLike StopGradient PreventGradient"
_ROLES = dict.fromkeys(_DISCRETE.split(), Role.DISCRETE) | {
    **dict.fromkeys(("Add", "AddV2"), Role.ADD),
    **dict.fromkeys(("RealDiv", "Div", "DivNoNan", "Reciprocal"), Role.DIVIDE),
    **dict.fromkeys(("Sqrt", "Rsqrt"), Role.ROOT),
    "Sub": Role.SUBTRACT,
    "Neg": Role.NEGATE,
    "Mul": Role.MULTIPLY,
    "Maximum": Role.MAXIMUM,
}
_PASSING = "Identity", "IdentityN", "PlaceholderWithDefault"  # their readers are taken to read what they pass on


def find_trainable(
    nodes: Nodes,
    live: Sequence[Node],
    results: Sequence[Edge],
    stored: Mapping[str, np.ndarray],
    params: Mapping[str, np.ndarray],
    declared: Mapping[str, bool],
) -> list[str]:
    """`stored` has each constant and variable by its node, and `declared` what the file says of each variable."""
    names: dict[Key, str] = {Edge(name): nodes[name].param for name in stored if nodes[name].param in params}
    steps = [_step(nodes, node) for node in live if node.op not in _PASSING]
    flow = Dataflow(steps, names, {Edge(node.name) for node in live if node.op == "Placeholder"})
    if any(node.op in VARIABLES and stored[node.name].dtype in INEXACT for node in live):
        declared = {node.param: False for node in live if node.op == "Const"} | dict(declared)  # it is not frozen
    quantised: dict[Key, int] = {Edge(name): x.size for name, x in stored.items() if x.dtype in (np.int8, np.uint8)}
    return trainable_params(flow, [origin(nodes, edge) for edge in results], params, declared, quantised)


def _step(nodes: Nodes, node: Node) -> Step:
    inputs, entry = [origin(nodes, edge) for edge in node.inputs], OPS.get(node.op)
    role = _ROLES.get(node.op, Role.OTHER)
    if node.op == "Cast":
        dtype = node.attributes.get("DstT")
        role = Role.MOVE if isinstance(dtype, np.dtype) and dtype in INEXACT else Role.DISCRETE
    elif entry and entry.moves:
        role, inputs = Role.MOVE, [edge for at, edge in enumerate(inputs) if at in entry.moves]
    elif node.op in ("Enter", "Switch") and origin(nodes, Edge(node.name)).node != node.name:
        inputs = []
    settings = [edge for at, edge in enumerate(inputs) if entry and at in entry.settings]
    count = node.result_count if role is Role.MOVE else 1
    return Step(role, inputs, [Edge(node.name, port) for port in range(count)], settings)


def declared_variables(meta_graph: Any, keys: Mapping[str, str]) -> dict[str, bool]:
    """Whether each variable is trainable, if the SavedModel says. `keys` has their keys in the checkpoint."""
    if meta_graph is None:
        return {}
    objects = meta_graph.object_graph_def.nodes
    if any(node.HasField("variable") for node in objects):
        trainable = trainable_objects(objects)
        return {name: object_at(objects, key) in trainable for name, key in keys.items()}
    if not {"variables", "trainable_variables"} & set(meta_graph.collection_def):
        return {}
    try:
        listed = map(protos.VariableDef.FromString, meta_graph.collection_def["trainable_variables"].bytes_list.value)
        names = {Edge.parse(variable.variable_name).node for variable in listed}
    except protos.DecodeError:
        raise FormatError("the SavedModel's list of trainable variables is damaged") from None
    return {name: name in names for name in keys}
