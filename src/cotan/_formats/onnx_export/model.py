"""A `Model` as an ONNX file, under the model's own names."""

from collections import Counter
from numbers import Integral
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cotan._compiler.graph.complex import split_complex
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor
from cotan._core.trace import replay, trace_closed
from cotan._formats.atomic import replacing
from cotan._formats.onnx_export.fourier import with_dft
from cotan._formats.onnx_export.layers.rewriter import Rewriter
from cotan._formats.onnx_export.original import Unwritten, with_weights
from cotan._formats.onnx_export.printer import Block, value_info
from cotan._formats.onnx_export.rules import PRINTED
from cotan._formats.onnx_import.model import OnnxOrigin
from cotan._formats.onnx_import.trainable import TRAINABLE_KEY
from cotan._formats.standalone import expanded, size_names, standalone
from cotan._ir.errors import ArgumentError, UnsupportedError
from cotan._ir.graph import Graph, TensorType
from cotan._model_ir.definition import Definition
from cotan._ops.complex import AsPairs, FromPairs
from cotan._ops.creation import constant

OPSETS = range(18, 24)
MOST_INLINE_BYTES = 1_900_000_000  # a protobuf message ends at 2 GiB


def save_onnx(model: Definition, path: Path, opset: int | None = None) -> None:
    if opset is not None and not (isinstance(opset, Integral) and opset in OPSETS):
        raise ArgumentError(f"save: cotan writes the opsets {OPSETS[0]} to {OPSETS[-1]}, not {opset!r}")
    origin = model.origin if isinstance(model.origin, OnnxOrigin) else None
    if origin and origin.is_whole and opset is None:
        return _write(*with_weights(origin, model.arrays(model.changed)), path)
    proto, unwritten = _printed(model, opset or OPSETS[0])
    if origin:
        proto.metadata_props.extend(origin.proto.metadata_props)
        proto.doc_string, proto.model_version = origin.proto.doc_string, origin.proto.model_version
    _write(proto, unwritten, path)


def _printed(model: Definition, opset: int) -> tuple[onnx.ModelProto, Unwritten]:
    graph, params, constants = standalone(model, with_dft)
    with recording_into(None):
        graph, constants = _with_literals(graph, constants)
        graph = expanded(split_complex(graph), Rewriter(opset))
    _refuse_unprintable(graph)
    if both := model.inputs.keys() & params.keys():
        raise UnsupportedError(f"in ONNX an input and a param cannot both be named {min(both)!r}", "rename one")
    block = Block({*model.inputs, *params, *model.outputs})
    axis_names = {symbol.poly: name for symbol, name in size_names(graph).items()}
    weights = params | {next(block.fresh): array for array in constants}
    for name, result in zip(model.outputs, block.run(graph, [*model.inputs, *weights])):
        if name != result and (name in model.inputs or name in params):
            raise UnsupportedError(f"in ONNX an output cannot share the name {name!r} with another tensor", "rename it")
        if name != result:
            block.nodes.append(helper.make_node("Identity", [result], [name], next(block.fresh)))

    def info(name: str, type: TensorType) -> onnx.ValueInfoProto:
        axes = [size if isinstance(size, int) else axis_names.get(size) for size in type.shape]
        return value_info(name, type.dtype, axes)

    inputs, outputs = map(info, model.inputs, graph.input_types), map(info, model.outputs, graph.output_types)
    proto = helper.make_model_gen_version(
        helper.make_graph(block.nodes, "model", list(inputs), list(outputs)),
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name="cotan",
    )
    unwritten = []
    for name, array in (weights | model.defaults).items():
        tensor = proto.graph.initializer.add(name=name, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        tensor.dims.extend(array.shape)
        tensor.metadata_props.add(key=TRAINABLE_KEY, value="true" if name in model.trainable else "false")
        unwritten.append((tensor, array))
    return proto, unwritten


def _with_literals(graph: Graph, constants: tuple[np.ndarray, ...]) -> tuple[Graph, tuple[np.ndarray, ...]]:
    """The graph with those of its constants built in that patterns look for, or that have to be split in two."""
    named = len(graph.inputs) - len(constants)
    kept = {at: x for at, x in enumerate(constants) if x.size != 1 and x.dtype.kind not in "bc"}

    def bound(*inputs: Tensor) -> list[Tensor]:
        passed = dict(zip(kept, inputs[named:]))
        return replay(
            graph, [*inputs[:named], *(passed[at] if at in kept else constant(x) for at, x in enumerate(constants))]
        )

    types = [*graph.input_types[:named], *(graph.input_types[named + at] for at in kept)]
    return trace_closed(bound, types), tuple(kept.values())


def _refuse_unprintable(graph: Graph) -> None:
    problems = Counter(node.op.name for node in graph.walk() if not isinstance(node.op, (*PRINTED, AsPairs, FromPairs)))
    values = [*graph.inputs, *(value for node in graph.walk() for value in node.outputs)]
    listed = [f"{name} x{count}" for name, count in sorted(problems.items())]
    if any(value.dtype.kind == "c" for value in values):
        listed.append("complex inputs, outputs or weights")
    if listed:
        raise UnsupportedError(f"this model has no ONNX form: it uses {', '.join(listed)}", "save it as .cotan")


def _write(proto: onnx.ModelProto, unwritten: Unwritten, path: Path) -> None:
    if proto.ByteSize() + sum(array.nbytes for _, array in unwritten) <= MOST_INLINE_BYTES:
        for tensor, array in unwritten:
            tensor.raw_data = numpy_helper.from_array(array).raw_data
        with replacing(path) as file:
            file.write(proto.SerializeToString())
        return
    beside = path.with_name(f"{path.name}.data")
    with replacing(path) as file, replacing(beside) as data:
        offsets: dict[int, int] = {}  # tensors that shared their bytes still do
        for tensor, array in unwritten:
            if id(array) not in offsets:
                offsets[id(array)] = data.tell()
                data.write(numpy_helper.from_array(array).raw_data)
            if array.size:
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in ("location", beside.name), ("offset", offsets[id(array)]), ("length", array.nbytes):
                    tensor.external_data.add(key=key, value=str(value))
        file.write(proto.SerializeToString())
        file.flush()  # a full disk shows before either old file is replaced
