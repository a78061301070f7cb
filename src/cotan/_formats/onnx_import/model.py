"""From a `ModelProto` to a `Model`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
from onnx.shape_inference import InferenceError

from cotan._core.tensor import Tensor
from cotan._formats.importing.faults import refuse_unsupported, unknown_name
from cotan._formats.importing.graphs import ordered_nodes
from cotan._formats.importing.variants import Declared, imported_model
from cotan._formats.onnx_import.files import dtype_of
from cotan._formats.onnx_import.nodes import OPS, Graph
from cotan._formats.onnx_import.parsing import Parser, default_opset, reads
from cotan._formats.onnx_import.running import Body
from cotan._ir.errors import Error, FormatError, UnsupportedError
from cotan._model_ir.definition import Definition

OLDEST_OPSET = 7
Names = Sequence[str] | str | None


def convert(
    proto: onnx.ModelProto, path: Path | None = None, inputs: Names = None, outputs: Names = None
) -> Definition:
    """The model, or its part between the named tensors. External data are looked for beside `path`."""
    try:
        return _convert(proto, path, inputs, outputs)
    except Error:
        raise
    except (TypeError, ValueError, LookupError, InferenceError) as error:  # such as a name that is not text
        raise FormatError(f"{path or 'the model'} is damaged: {error}") from error


def _convert(proto: onnx.ModelProto, path: Path | None, inputs: Names, outputs: Names) -> Definition:
    subject = path or "the model"
    proto, opset = _in_supported_opset(proto, subject)
    parser = Parser(proto.functions, path, collects_params=True)
    parser.inlined_size(proto.graph.node)
    fed, wanted = _boundary(proto.graph, inputs, outputs)
    graph = parser.graph(proto.graph, opset, cut=(fed, wanted))
    refuse_unsupported(subject, parser.unsupported)
    types = _declared_types(proto, fed)
    settings = _find_settings(graph)[0] | parser.fixed
    trainable = [name for name, array in parser.params.items() if name not in settings and _is_weight(array)]

    def function(feeds: Mapping[str, Tensor], params: Mapping[str, Tensor]) -> list[Tensor]:
        results = Body(graph, params)(*(feeds[name] for name in fed))
        for name, result in zip(wanted, results):
            if not isinstance(result, Tensor):
                raise UnsupportedError(f"the output {name!r} is not a tensor", "choose others with outputs=")
        return results

    declared = {name: _declared(name, types[name]) for name in fed}
    # After a cut, the file's names for sizes may no longer be those of the inputs.
    results = {name: _declared(name, types[name]) if name in types and not inputs else None for name in wanted}
    return imported_model(function, declared, results, parser.params, trainable)


def _in_supported_opset(proto: onnx.ModelProto, subject: object) -> tuple[onnx.ModelProto, int]:
    if not proto.opset_import:
        raise FormatError(f"{subject} is truncated or damaged: it names no opset")
    newest = onnx.defs.onnx_opset_version()
    opset = default_opset(proto.opset_import) or newest
    if opset > newest:
        raise UnsupportedError(f"{subject} uses opset {opset}, but onnx knows only {newest}", "pip install -U onnx")
    if opset >= OLDEST_OPSET:
        return proto, opset
    try:
        return onnx.version_converter.convert_version(proto, OLDEST_OPSET), OLDEST_OPSET
    except Exception as error:  # the converter raises several unrelated classes
        raise UnsupportedError(
            f"{subject} uses opset {opset}, and cannot be raised to {OLDEST_OPSET}: {error}"
        ) from None


def _boundary(graph: onnx.GraphProto, inputs: Names, outputs: Names) -> tuple[list[str], list[str]]:
    """The names to feed and to return. After a cut, those of the file's own inputs that are still needed remain."""
    weights = {tensor.name for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))}
    own = [value.name for value in graph.input if value.name not in weights]
    if inputs is None and outputs is None:
        return own, list(dict.fromkeys(value.name for value in graph.output))
    producers = {name: node for node in graph.node for name in node.output if name}
    fed, wanted = (
        list(dict.fromkeys([names] if isinstance(names, str) else names or ())) for names in (inputs, outputs)
    )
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


def _is_weight(array: np.ndarray) -> bool:
    """Neither a scalar nor a mask of infinities."""
    return array.ndim > 0 and array.size > 0 and bool(np.isfinite(array.min()) and np.isfinite(array.max()))


def _find_settings(graph: Graph) -> tuple[set[str], set[str]]:
    """The params that ops read as statistics, scales or bounds, and the other tensors that lead to such operands."""
    params: set[str] = set()
    names: set[str] = set()
    for node in reversed(graph.nodes):
        for inner in node.attributes.values():
            if isinstance(inner, Graph):
                found, leading = _find_settings(inner)
                params, names = params | found, names | leading
        if node.inlined is not None:
            found, leading = _find_settings(node.inlined)
            params |= found
            names.update(
                name for name, formal in zip(filter(None, node.inputs), node.inlined.inputs) if formal in leading
            )
        elif (entry := OPS.get(node.op)) is not None:
            passes_on = not names.isdisjoint(node.outputs)
            names.update(
                name
                for at, name in enumerate(node.inputs)
                if at in entry.settings or (passes_on and (at in entry.moves or node.op == "Cast"))
            )
            names.discard("")
    return params | {param for name, param in graph.params.items() if name in names}, names
