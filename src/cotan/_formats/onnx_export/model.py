"""A `Model` as an ONNX file, under the model's own names."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from cotan._formats.atomic import replacing
from cotan._formats.onnx_export.printer import Block, value_info
from cotan._formats.onnx_export.rules import PRINTED, rewrite
from cotan._formats.standalone import size_names, standalone
from cotan._ir import sizes
from cotan._ir.errors import UnsupportedError
from cotan._ir.graph import Graph, TensorType
from cotan._model_ir.definition import Definition

OPSET = 18
MOST_INLINE_BYTES = 1_900_000_000  # a protobuf message ends at 2 GiB


def save_onnx(model: Definition, path: Path) -> None:
    graph, params, constants = standalone(model, rewrite)
    _refuse_unprintable(graph)
    if shared := model.inputs.keys() & params.keys():
        raise UnsupportedError(f"in ONNX an input and a param cannot shared be named {min(shared)!r}", "rename one")
    block, axis_names = Block({*model.inputs, *params, *model.outputs}), size_names(graph)
    weights = params | {next(block.fresh): array for array in constants}
    for name, result in zip(model.outputs, block.run(graph, [*model.inputs, *weights])):
        if name != result and (name in model.inputs or name in params):
            raise UnsupportedError(f"in ONNX an output cannot share the name {name!r} with another tensor", "rename it")
        if name != result:
            block.nodes.append(helper.make_node("Identity", [result], [name], next(block.fresh)))

    def info(name: str, type: TensorType) -> onnx.ValueInfoProto:
        axes = [size if isinstance(size, int) else axis_names.get(sizes.as_symbol(size)) for size in type.shape]  # type: ignore[arg-type]
        return value_info(name, type.dtype, axes)

    inputs, outputs = map(info, model.inputs, graph.input_types), map(info, model.outputs, graph.output_types)
    proto = helper.make_model_gen_version(
        helper.make_graph(block.nodes, "model", list(inputs), list(outputs)),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="cotan",
    )
    _write(proto, weights | model.defaults, path)


def _refuse_unprintable(graph: Graph) -> None:
    problems = Counter(node.op.name for node in graph.walk() if not isinstance(node.op, PRINTED))
    values = [*graph.inputs, *(value for node in graph.walk() for value in node.outputs)]
    listed = [f"{name} x{count}" for name, count in sorted(problems.items())]
    listed += ["complex numbers"] * any(value.dtype.kind == "c" for value in values)
    if listed:
        raise UnsupportedError(f"this model has no ONNX form: it uses {', '.join(listed)}", "save it as .cotan")


def _write(proto: onnx.ModelProto, weights: dict[str, np.ndarray], path: Path) -> None:
    if sum(array.nbytes for array in weights.values()) <= MOST_INLINE_BYTES:
        proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
        with replacing(path) as file:
            file.write(proto.SerializeToString())
        return
    beside = path.with_name(f"{path.name}.data")
    with replacing(path) as file, replacing(beside) as data:
        for name, array in weights.items():
            tensor = numpy_helper.from_array(array, name)
            if array.size:
                external_data_helper.set_external_data(tensor, beside.name, data.tell(), array.nbytes)
                data.write(tensor.raw_data)
                tensor.ClearField("raw_data")
            proto.graph.initializer.append(tensor)
        file.write(proto.SerializeToString())
        file.flush()  # a full disk shows before either old file is replaced
