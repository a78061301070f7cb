"""From a file to a `Model`: prune, recover the control flow, gather the params, and refuse what cannot run."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cotan._core.tensor import Tensor
from cotan._formats.importing.faults import refuse_unsupported
from cotan._formats.importing.outline import Outline
from cotan._formats.importing.variants import Declared, imported_model
from cotan._formats.onnx_import import load_onnx, outline_of_onnx
from cotan._formats.tensorflow_import import ends, files
from cotan._formats.tensorflow_import.arrays import Array
from cotan._formats.tensorflow_import.assignments import first_value, thread_variables
from cotan._formats.tensorflow_import.functions import Library
from cotan._formats.tensorflow_import.loop_plan import Planner
from cotan._formats.tensorflow_import.nodes import VARIABLES, Edge, Node, Nodes, origin
from cotan._formats.tensorflow_import.outline import outline
from cotan._formats.tensorflow_import.scope import KNOWN_OPS, Scope
from cotan._formats.tensorflow_import.sinks import find_sinks
from cotan._formats.tensorflow_import.structure import Structure, changes_state
from cotan._formats.tensorflow_import.table import OPS
from cotan._formats.tensorflow_import.trainable import declared_variables, find_trainable
from cotan._formats.tensorflow_import.variables import read_variables
from cotan._ir.dtypes import BOOL, INEXACT
from cotan._ir.errors import ArgumentError, FormatError, UnsupportedError
from cotan._model_ir.definition import Definition

# Audio models start from a file's bytes, so they are cut after this op.
_DECODED = {("DecodeWav", 0): ("float32", (None, None)), ("DecodeWav", 1): ("int32", ())}


def load_tensorflow(
    source: Path | bytes, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
) -> Definition:
    """The model in a frozen `.pb` or its bytes, a `.pbtxt` or a SavedModel folder, cut at the named tensors."""
    file = Path("the graph") if isinstance(source, bytes) else files.model_file(source)
    data = source if isinstance(source, bytes) else file.read_bytes()
    if files.is_onnx(data):
        return load_onnx(file, inputs, outputs)
    return _TensorFlowOrigin(file, files.parse(file, data), inputs, outputs).load()


def outline_of_tensorflow(path: Path) -> Outline:
    file = files.model_file(path)
    data = file.read_bytes()
    return outline_of_onnx(file) if files.is_onnx(data) else outline(files.parse(file, data))


@dataclass(frozen=True, eq=False)
class _TensorFlowOrigin:
    file: Path
    contents: files.Contents
    inputs: Sequence[str] | None
    outputs: Sequence[str] | None

    def load(self) -> Definition:
        return _Loader(self).load(self.inputs, self.outputs)

    def recipe(self) -> Callable[[], Definition]:
        return self.load


class _Loader:
    def __init__(self, source: _TensorFlowOrigin) -> None:
        self.source, self.file, self.contents = source, source.file, source.contents
        self.library = Library(self.contents.graph)
        self.written = dict(self.library.nodes)  # as in the file, before any call is lowered

    def load(self, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> Definition:
        signature = ends.choose_signature(self.contents.meta_graph, outputs)
        cuts = ends.find_tensors(inputs or (), signature.inputs, self.written)
        if len(set(cuts.values())) < len(cuts):
            raise ArgumentError(f"the inputs {list(cuts)} name one tensor twice")
        if outputs is not None:
            if not outputs:
                raise ArgumentError("the list of outputs is empty", "name some, or pass outputs=None")
            targets = ends.find_tensors(outputs, signature.outputs, self.written)
        else:
            interior = [edge for edge in cuts.values() if not self.written[edge.node].op.startswith("Placeholder")]
            targets = dict(signature.outputs) or find_sinks(
                self.library, self.written, interior, bool(self.contents.checkpoint)
            )
        if inputs is None:
            cuts = {key: edge for key, edge in signature.inputs.items() if edge.node in self.written}
        names = {edge: key for key, edge in signature.inputs.items()}
        return self._model(cuts, targets, names, expose_defaults=inputs is None, expose_state=outputs is None)

    def _placeholder(self, name: str, edge: Edge) -> Node:
        """What stands for a tensor that is fed."""
        node = self.written[edge.node]
        if node.op.startswith("Placeholder") or node.op in VARIABLES:
            attributes: Mapping[str, Any] = node.attributes
        else:
            attributes = self._type_of(name, edge)
        return Node(f"{edge}(fed)", "Placeholder", attributes=attributes)

    def _type_of(self, name: str, edge: Edge) -> dict[str, Any]:
        """By running the graph up to it, or where that cannot be done, as far as the nodes around it say."""
        if decoded := _DECODED.get((self.written[edge.node].op, edge.port)):
            return {"dtype": np.dtype(decoded[0]), "shape": decoded[1]}
        try:
            shape, dtype = self._model({}, {name: edge}, {}, expose_defaults=False).outputs[name]
        except (UnsupportedError, FormatError):
            shape = dtype = None
        node = self.written[edge.node]
        if shape is not None:
            return {"dtype": dtype, "shape": tuple(size if isinstance(size, int) else None for size in shape)}
        readers = [other for other in self.written.values() if other.inputs[:1] == [edge] and other.op in OPS]
        stated = [
            reader.attributes.get(key) for reader in readers if "Select" not in reader.op for key in ("T", "SrcT")
        ]
        stated += [node.attributes.get(key) for key in ("dtype", "DstT", "out_type", "output_type", "T")]
        shapes = node.attributes.get("_output_shapes", [])[edge.port :]
        chosen = next((dtype for dtype in stated if isinstance(dtype, np.dtype | str)), None)
        if chosen is None:
            raise UnsupportedError(f"the graph does not say which dtype {name!r} has", "cut it at another tensor")
        return {"dtype": chosen, "shape": shapes[0] if shapes else None}

    def _declared(self, node: Node) -> Declared:
        shape = node.attributes.get("shape")
        # Before version 22 of the format, an empty shape stood for any.
        return Declared(
            shape if shape or self.contents.graph.versions.producer not in range(1, 22) else None,
            node.attribute("dtype"),
        )

    def _model(
        self,
        cuts: dict[str, Edge],
        targets: dict[str, Edge],
        names: Mapping[Edge, str],
        expose_defaults: bool,
        expose_state: bool = False,
    ) -> Definition:
        """The model from `cuts` to `targets`. `names` has the signature's names for placeholders that are not cut.

        `expose_defaults` makes inputs of the placeholders that have defaults, and `expose_state` makes outputs of the
        variables that the next call would read.
        """
        fed = {edge: self._placeholder(name, edge) for name, edge in cuts.items()}
        results = [Edge(fed[edge].name) if edge in fed else self.library.resolve(edge) for edge in targets.values()]
        nodes = self.library.reach([edge.node for edge in results], fed)
        placeholders = {name: fed[edge] for name, edge in cuts.items()}
        defaults = _take_defaults(nodes) if expose_defaults else {}
        structure = Structure(nodes)
        _check_ends(structure, dict(zip(targets, results)))
        ops = {name: node.op for name, node in nodes.items()}
        ops |= {node.name: self.written[edge.node].op for edge, node in fed.items()}  # a variable may be fed
        is_resource = {name: op == "VarHandleOp" for name, op in ops.items() if op in VARIABLES}
        if last := thread_variables(nodes, is_resource, results):
            nodes |= {node.name: node for node in fed.values()}
            structure = Structure(nodes)
        if expose_state:
            state = _carried_over(structure, results, last)
            targets = targets | {f"{name.removesuffix('(fed)')}:new": edge for name, edge in state.items()}
            results += state.values()
        live = structure.needed(edge.node for edge in results)
        unnamed = {node.name for node in live if node.op == "Placeholder"} - {node.name for node in fed.values()}
        placeholders |= {names.get(Edge(name), name): nodes[name] for name in self.written if name in unnamed}
        constants = {
            node.name: node.attribute("value") for node in live if node.op == "Const" and not _lacks_dtype(node)
        }
        planner = Planner(structure, live)
        refuse_unsupported(self.file, _unsupported(planner, results, constants | defaults))
        variables = [node for node in live if node.op in VARIABLES]
        initial = {name: first for name in last if (first := first_value(self.written, name)) is not None}
        values, keys = read_variables(self.contents, self.library, variables, initial)
        stored = constants | values
        params = {nodes[name].param: x for name, x in stored.items() if x.dtype in INEXACT or name not in constants}
        declared = dict.fromkeys(last, False) | declared_variables(self.contents.meta_graph, keys)
        plans = {frame: planner.plan(frame) for frame in set(structure.frames.values()) if frame.parent}
        top = next(frame for frame in structure.frames.values() if frame.parent is None)

        def function(feeds: dict[str, Tensor], given: dict[str, Tensor]) -> list[Tensor]:
            values = {name: given.get(nodes[name].param, Tensor(x)) for name, x in stored.items()}
            values |= {node.name: feeds[name] for name, node in placeholders.items()}
            scope = Scope(structure, plans, ChainMap({}), top, values)
            scope.run(edge.node for edge in results)
            return [x.stacked() if isinstance(x := scope[edge], Array) else x for edge in results]

        return imported_model(
            function,
            inputs={name: self._declared(node) for name, node in placeholders.items()},
            outputs=dict.fromkeys(targets),
            params=params,
            trainable=find_trainable(nodes, live, results, stored, params, declared),
            origin=self.source,
            defaults={name: defaults[node.name] for name, node in placeholders.items() if node.name in defaults},
        )


def _check_ends(structure: Structure, outputs: Mapping[str, Edge]) -> None:
    for node in structure.nodes.values():
        for edge in node.inputs:
            if ends.is_missing(structure.nodes, edge):
                raise FormatError(f"{node} reads {str(edge)!r}, which is not a result of that node")
    for name, edge in outputs.items():
        if not structure.is_outermost(edge):
            hint = "name the Exit or Merge that follows it"
            raise ArgumentError(f"the tensor {name!r} exists only inside a loop or a branch", hint)


def _carried_over(structure: Structure, results: Sequence[Edge], last: Mapping[str, Edge]) -> dict[str, Edge]:
    """Of the variables that a call changes, those whose values the next call would use."""
    state: dict[str, Edge] = {}
    while True:
        live = structure.needed(edge.node for edge in (*results, *state.values()))
        if len(found := {node.name: last[node.name] for node in live if node.name in last}) == len(state):
            return state
        state = found


def _take_defaults(nodes: Nodes) -> dict[str, np.ndarray]:
    """Make an input of each placeholder whose default is a constant, and give those defaults."""
    defaults = {}
    for node in nodes.values():
        if node.op == "PlaceholderWithDefault" and not node.depth and not node.after:
            source = nodes[node.input(0).node]
            if source.op == "Const" and not source.after and not _lacks_dtype(source):
                defaults[node.name], node.op, node.inputs = source.attribute("value"), "Placeholder", []
    return defaults


def _lacks_dtype(node: Node) -> bool:
    return isinstance(node.attributes.get("dtype"), str)


def _unsupported(planner: Planner, results: Sequence[Edge], known: Mapping[str, np.ndarray]) -> list[tuple[str, str]]:
    """The nodes that cannot run, but for those in a branch that a constant or a default rules out."""
    found = []
    returned = {origin(planner.nodes, edge) for edge in results}
    for node in planner.live.values():
        conditions = planner.structure.conditions[node.name]
        choices = [(known.get(predicate.edge.node), side) for predicate, side in conditions if predicate.sides == 2]
        if any(x is not None and x.dtype == BOOL and x.size == 1 and x.item() != side for x, side in choices):
            continue
        if node.op not in KNOWN_OPS:
            found.append((node.op, node.name))
        elif node.op in ("Const", "Placeholder", *VARIABLES) and _lacks_dtype(node):
            found.append((f"{node.op} of {node.attributes['dtype']}", node.name))
        elif changes_state(node) and not planner.readers[Edge(node.name)] and Edge(node.name) not in returned:
            found.append((f"{node.op} whose flow is not passed on", node.name))
    return found
