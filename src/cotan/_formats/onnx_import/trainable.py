"""The params of an ONNX model that are weights: by its exporter's marks, or else by how the graph reads them."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import onnx

from cotan._formats.importing.trainable import Dataflow, Key, Role, Step, trainable_params
from cotan._formats.onnx_import.files import Stored
from cotan._formats.onnx_import.nodes import OPS, Graph, Node
from cotan._ir.dtypes import INEXACT

TRAINABLE_KEY = "cotan.trainable"  # in the metadata of the initializers that cotan writes
_TORCH_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_TORCH_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_TORCH_NAME = re.compile(r"^onnx::|/Constant(_\d+)?_output_0$")  # quantising a file changes its producer, but not these
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"

_COEFFICIENTS = "coefficients", "intercepts", "rho"  # of linear models and support vector machines

_DISCRETE = "Equal Less LessOrEqual Greater GreaterOrEqual ArgMax ArgMin NonZero IsNaN IsInf Shape Size Floor Ceil Sign"
_ROLES = dict.fromkeys(_DISCRETE.split(), Role.DISCRETE) | {
    "Add": Role.ADD,
    "Sub": Role.SUBTRACT,
    "Neg": Role.NEGATE,
    "Mul": Role.MULTIPLY,
    "Div": Role.DIVIDE,
    "Reciprocal": Role.DIVIDE,
    "Max": Role.MAXIMUM,
    "Sqrt": Role.ROOT,
    "DynamicQuantizeLinear": Role.QUANTISE,
    "MatMulInteger": Role.INTEGER_PRODUCT,
    "ConvInteger": Role.INTEGER_PRODUCT,
}
# Of the ops that run by ONNX's own definition: tables of angles, and the weights of classes.
_SETTINGS = {"RotaryEmbedding": (1, 2), "NegativeLogLikelihoodLoss": (2,), "SoftmaxCrossEntropyLoss": (2,)}


def find_trainable(
    proto: onnx.ModelProto, graph: Graph, arrays: Mapping[str, np.ndarray], sources: Mapping[str, Stored]
) -> list[str]:
    flat = _Flattened()
    outputs = flat.add_graph(graph, ChainMap())
    flow = Dataflow(flat.steps, flat.params, {(id(graph), name) for name in graph.inputs})
    return trainable_params(flow, outputs, arrays, _declared(proto, arrays, sources), flat.quantised)


def _metadata(entries: Iterable[onnx.StringStringEntryProto]) -> dict[str, str]:
    return {entry.key: entry.value for entry in entries}


def _declared(
    proto: onnx.ModelProto, arrays: Mapping[str, np.ndarray], sources: Mapping[str, Stored]
) -> dict[str, bool]:
    """Whether each param is a weight, for those of which the exporter says so."""
    marks: dict[str, dict[str, str]] = defaultdict(dict)
    for value in (*proto.graph.value_info, *proto.graph.input, *proto.graph.initializer):
        marks[value.name] |= _metadata(value.metadata_props)
    signature = _metadata(proto.graph.metadata_props).get(_TORCH_SIGNATURE, "")
    parameters = set(re.findall(r"PARAMETER target='([^']*)'", signature))
    # Other exporters keep their weights in Constant nodes, where PyTorch has only what the module's code made.
    is_torch = proto.producer_name == "pytorch" or any(map(_TORCH_NAME.search, arrays))
    has_own_initializers = is_torch and any(tensor.dims for tensor in proto.graph.initializer if tensor.name in arrays)
    declared = {}
    for name, source in sources.items():
        mark = marks[name]
        if TRAINABLE_KEY in mark:
            declared[name] = mark[TRAINABLE_KEY] == "true"
        elif _TORCH_KIND in mark:
            declared[name] = mark[_TORCH_KIND] == "PARAMETER"
        elif _FOLDED_FROM in mark and signature:  # a transposed weight, or a slice of a buffer
            declared[name] = not parameters.isdisjoint(re.findall(r"'([^']*)'", mark[_FOLDED_FROM]))
        elif isinstance(source, onnx.AttributeProto) and source.name in _COEFFICIENTS:
            declared[name] = True
        elif isinstance(source, onnx.AttributeProto) and (has_own_initializers or arrays[name].size == 1):
            declared[name] = False
    return declared


class _Flattened:
    """The nodes of a graph and of all those inside it. A function's body appears once, for all its calls."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.params: dict[Key, str] = {}
        self.quantised: dict[Key, int] = {}
        self.results: dict[int, list[Key]] = {}  # of each graph that has been added
        self.arguments: dict[Key, list[Key]] = {}  # all that is passed for each input of a function

    def add_graph(self, graph: Graph, outer: ChainMap[str, Key]) -> list[Key]:
        if id(graph) not in self.results:
            own = [*graph.inputs, *graph.params, *graph.constants, *(y for node in graph.nodes for y in node.outputs)]
            keys = outer.new_child({name: (id(graph), name) for name in own})
            self.params |= {keys[name]: param for name, param in graph.params.items()}
            self.quantised |= {
                keys[name]: x._data.size for name, x in graph.constants.items() if x.dtype in (np.int8, np.uint8)
            }
            for node in graph.nodes:
                if node.inlined is None:
                    self._add_op(node, keys)
                else:
                    self._add_call(node, node.inlined, keys)
            self.results[id(graph)] = [keys.get(name) for name in graph.outputs]
        return self.results[id(graph)]

    def _add_call(self, node: Node, body: Graph, keys: ChainMap[str, Key]) -> None:
        for formal, actual in zip(body.inputs, filter(None, node.inputs)):
            key = id(body), formal
            if key not in self.arguments:
                self.arguments[key] = []
                self.steps.append(Step(Role.MOVE, self.arguments[key], [key]))
            self.arguments[key].append(keys[actual])
        for result, name in zip(self.add_graph(body, ChainMap()), filter(None, node.proto.output)):
            if name in node.outputs:
                self.steps.append(Step(Role.MOVE, [result], [keys[name]]))

    def _add_op(self, node: Node, keys: ChainMap[str, Key]) -> None:
        given = {at: keys[name] for at, name in enumerate(node.inputs) if name}
        outputs = [keys[name] for name in node.outputs if name]
        entry, role = OPS.get(node.op), _ROLES.get(node.op, Role.OTHER)
        settings = [key for at, key in given.items() if at in (entry.settings if entry else _SETTINGS.get(node.op, ()))]
        inputs = list(given.values())
        if node.op in ("Cast", "CastLike"):
            role, inputs = Role.MOVE if node.op == "CastLike" or node["to"] in INEXACT else Role.DISCRETE, inputs[:1]
        elif entry and entry.moves:
            role, inputs = Role.MOVE, [key for at, key in given.items() if at in entry.moves]
        for inner in node.attributes.values():
            if isinstance(inner, Graph):
                inputs += self.add_graph(inner, keys)
        self.steps.append(Step(role, inputs, outputs, settings))
