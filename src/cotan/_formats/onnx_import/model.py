"""From a `ModelProto` to a `Model`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.shape_inference import InferenceError

from cotan._core.tensor import Tensor
from cotan._formats.importing.faults import refuse_unsupported, unknown_name
from cotan._formats.importing.graphs import ordered_nodes
from cotan._formats.importing.variants import Declared, imported_model
from cotan._formats.onnx_import.files import ExternalData, Stored, dtype_of, stored_in, tensors_in
from cotan._formats.onnx_import.nodes import ML, Noise
from cotan._formats.onnx_import.parsing import Parser, Scope, default_opset, reads
from cotan._formats.onnx_import.running import Body
from cotan._formats.onnx_import.trainable import find_trainable
from cotan._ir.errors import Error, FormatError, UnsupportedError
from cotan._model_ir.definition import NO_KEY, RANDOM_KEY, Cut, Definition, Names
from cotan._ops.creation import constant
from cotan._ops.reduction import reduce


@dataclass(frozen=True, eq=False)
class OnnxOrigin:
    """The file behind a model, all in memory."""

    proto: onnx.ModelProto
    external: ExternalData
    inputs: Names
    outputs: Names
    sources: Mapping[str, Stored]  # where each param is in `proto`
    is_whole: bool  # is the model all of the file, with all of its data read?

    @property
    def cut(self) -> Cut:
        return self.inputs, self.outputs

    def parts(self) -> list[Any]:
        return [self.proto.SerializeToString(), *self.external.pieces.values()]

    def recipe(self) -> Callable[[], Definition]:
        return partial(_restore, self.proto.SerializeToString(), self.external.pieces, self.inputs, self.outputs)


def _restore(data: bytes, pieces: dict[tuple[str, int, int], np.ndarray], inputs: Names, outputs: Names) -> Definition:
    external = ExternalData(None)
    external.pieces |= pieces
    return _convert(onnx.ModelProto.FromString(data), external, inputs, outputs)


def convert(
    proto: onnx.ModelProto, path: Path | None = None, inputs: Names = None, outputs: Names = None
) -> Definition:
    """The model, or its part between the named tensors. It keeps `proto`. External data are sought beside `path`."""
    try:
        return _convert(proto, ExternalData(path), inputs, outputs)
    except Error:
        raise
    except (TypeError, ValueError, LookupError, InferenceError) as error:  # such as a name that is not text
        raise FormatError(f"{path or 'the model'} is damaged: {error}") from error


def _convert(proto: onnx.ModelProto, external: ExternalData, inputs: Names, outputs: Names) -> Definition:
    subject = external.model_path or "the model"
    imports = [*proto.opset_import, *(entry for function in proto.functions for entry in function.opset_import)]
    ml_opset = next((entry.version for entry in imports if entry.domain == ML), 1)
    scope = Scope(_opset(proto, subject))
    parser = Parser(proto.functions, external, collects_params=True, ml_opset=ml_opset)
    fed, wanted = _boundary(proto.graph, inputs, outputs)
    graph = parser.graph(proto.graph, scope, cut=(fed, wanted))
    refuse_unsupported(subject, parser.unsupported)
    types = _declared_types(proto, fed)
    trainable = find_trainable(proto, graph, parser.params, parser.sources)

    def function(feeds: Mapping[str, Tensor], params: Mapping[str, Tensor]) -> list[Tensor]:
        noise = Noise(key := feeds[RANDOM_KEY], reduce("maximum", key != constant(NO_KEY))) if graph.draws else None
        results = Body(graph, params, noise=noise)(*(feeds[name] for name in fed))
        for name, result in zip(wanted, results):
            if not isinstance(result, Tensor):
                raise UnsupportedError(f"the output {name!r} is not a tensor", "choose others with outputs=")
        return results

    declared = {name: _declared(name, types[name]) for name in fed}
    defaults = {RANDOM_KEY: NO_KEY} if graph.draws or RANDOM_KEY in fed else {}
    declared |= {name: Declared(x.shape, x.dtype) for name, x in defaults.items()}
    # After a cut, the file's names for sizes may no longer be those of the inputs.
    stated = {name for name in wanted if name in types and not inputs and not _is_zipped(types[name])}
    results = {name: _declared(name, types[name]) if name in stated else None for name in wanted}
    is_whole = (fed, wanted) == _boundary(proto.graph, None, None) and _read_remaining_data(proto, external)
    origin = OnnxOrigin(proto, external, inputs, outputs, parser.sources, is_whole)
    return imported_model(function, declared, results, parser.params, trainable, origin, defaults)


def _read_remaining_data(proto: onnx.ModelProto, external: ExternalData) -> bool:
    """Read the tensors that no output needs, as saving may overwrite their file. False if some cannot be read."""
    try:
        for tensor in (tensor for place in stored_in(proto) for tensor in tensors_in(place)):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                external.read(tensor)
    except (Error, ValueError):
        return False
    return True


def _opset(proto: onnx.ModelProto, subject: object) -> int:
    # Before version 3 of the format there were no opsets, and the ops were those of the first.
    if not proto.opset_import and not 0 < proto.ir_version < 3:
        raise FormatError(f"{subject} is truncated or damaged: it names no opset")
    newest = onnx.defs.onnx_opset_version()
    opset = default_opset(proto.opset_import) or (newest if proto.opset_import else 1)
    if opset > newest:
        raise UnsupportedError(f"{subject} uses opset {opset}, but onnx knows only {newest}", "pip install -U onnx")
    return opset


def _boundary(graph: onnx.GraphProto, inputs: Names, outputs: Names) -> tuple[list[str], list[str]]:
    """The names to feed and to return. After a cut, those of the file's own inputs that are still needed remain."""
    weights = {tensor.name for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))}
    weights.discard(RANDOM_KEY)  # in a file that cotan wrote, it is an input with a default
    own = [value.name for value in graph.input if value.name not in weights]
    if inputs is None and outputs is None:
        return own, list(dict.fromkeys(value.name for value in graph.output))
    producers = {name: node for node in graph.node for name in node.output if name}
    fed, wanted = (list(dict.fromkeys(names or ())) for names in (inputs, outputs))
    names = dict.fromkeys([*own, *producers, *sorted(weights)])
    for name in fed + wanted:
        if name not in names:
            raise unknown_name("tensor", name, names)
    wanted = wanted or list(dict.fromkeys(value.name for value in graph.output))
    nodes = ordered_nodes(wanted, {*fed, *own, *weights}, producers, reads)
    needed = {*wanted, *(name for node in nodes for name in reads(node))}
    return fed + [name for name in own if name in needed and name not in fed], wanted


def _declared_types(proto: onnx.ModelProto, needed: Sequence[str]) -> dict[str, onnx.TypeProto]:
    def listed(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
        weights = [(t, t.dims) for t in graph.initializer] + [(t.values, t.dims) for t in graph.sparse_initializer]
        types = {t.name: onnx.helper.make_tensor_type_proto(t.data_type, dims) for t, dims in weights}
        values = [*graph.value_info, *graph.output, *graph.input]
        return types | {value.name: value.type for value in values if _says_something(value.type)}

    types = listed(proto.graph)
    if not types.keys() >= set(needed):
        types = listed(onnx.shape_inference.infer_shapes(proto).graph) | types
    for name in needed:
        if name not in types:
            raise FormatError(f"the file does not say what type the input {name!r} has")
    return types


def _is_zipped(type: onnx.TypeProto) -> bool:
    """Is it what a `ZipMap` gives? cotan keeps that as a tensor with a column for each label."""
    return type.sequence_type.elem_type.HasField("map_type")


def _says_something(type: onnx.TypeProto) -> bool:
    return bool(type.tensor_type.elem_type if type.HasField("tensor_type") else type.WhichOneof("value"))


def _declared(name: str, type: onnx.TypeProto) -> Declared:
    if type.HasField("optional_type"):
        type = type.optional_type.elem_type
    if not _says_something(type):
        raise FormatError(f"the file does not say what type {name!r} has")
    if not type.HasField("tensor_type"):
        kind = type.WhichOneof("value").removesuffix("_type")
        raise UnsupportedError(
            f"{name!r} is of the kind {kind}, but a model takes and returns only tensors",
            "cut the graph with ct.load(..., inputs=, outputs=)",
        )

    def axis(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        return dim.dim_param if dim.dim_param not in ("", "?", "-1", "None") else None

    tensor = type.tensor_type
    shape = tuple(map(axis, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Declared(shape, dtype_of(tensor.elem_type, f"the tensor {name!r}"))
