"""TensorFlow's protocol buffers, from tensorboard, and their attributes and tensors as plain data."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cotan._formats.importing.budgets import FillBudget
from cotan._formats.importing.faults import import_extra
from cotan._ir.dtypes import HALVES, DType, bfloat16
from cotan._ir.errors import FormatError, UnsupportedError


def _imported(module: str) -> Any:
    return import_extra(module, "tensorflow", "loading a TensorFlow graph")


crc32c = _imported("google_crc32c")
descriptor_pb2 = _imported("google.protobuf.descriptor_pb2")
message = _imported("google.protobuf.message")
message_factory = _imported("google.protobuf.message_factory")
text_format = _imported("google.protobuf.text_format")
graph_pb2 = _imported("tensorboard.compat.proto.graph_pb2")
meta_graph_pb2 = _imported("tensorboard.compat.proto.meta_graph_pb2")
shape_pb2 = _imported("tensorboard.compat.proto.tensor_shape_pb2")
types_pb2 = _imported("tensorboard.compat.proto.types_pb2")
variable_pb2 = _imported("tensorboard.compat.proto.variable_pb2")

LARGEST_CONSTANT = 2**31  # bytes, as for a protocol buffer: a short list of values must not unfold into more
RESULT_LIMIT = 65_536  # of one node
RESULT_COUNTS = ("num", "num_split", "num_partitions", "num_outs")  # the attributes that say how many it has
GraphDef, VariableDef, DecodeError = graph_pb2.GraphDef, variable_pb2.VariableDef, message.DecodeError

# The messages that tensorboard leaves out, with the fields that are read here.
_SCHEMA = f"""
name: "cotan/tensorflow.proto" package: "cotan.tensorflow" syntax: "proto3"
dependency: ["{meta_graph_pb2.DESCRIPTOR.name}", "{shape_pb2.DESCRIPTOR.name}"]
message_type {{ name: "SavedModel"
  field {{ number: 1 name: "saved_model_schema_version" type: TYPE_INT64 }}
  field {{ number: 2 name: "meta_graphs" label: LABEL_REPEATED type_name: ".tensorboard.MetaGraphDef" }} }}
message_type {{ name: "BundleHeader"
  field {{ number: 1 name: "num_shards" type: TYPE_INT32 }}
  field {{ number: 2 name: "big_endian" type: TYPE_BOOL }} }}
message_type {{ name: "BundleEntry"
  field {{ number: 1 name: "dtype" type: TYPE_INT32 }}
  field {{ number: 2 name: "shape" type_name: ".tensorboard.TensorShapeProto" }}
  field {{ number: 3 name: "shard_id" type: TYPE_INT32 }}
  field {{ number: 4 name: "offset" type: TYPE_INT64 }}
  field {{ number: 5 name: "size" type: TYPE_INT64 }}
  field {{ number: 6 name: "crc32c" type: TYPE_FIXED32 }}
  field {{ number: 7 name: "slices" label: LABEL_REPEATED type_name: ".cotan.tensorflow.Slice" }} }}
message_type {{ name: "Slice"
  field {{ number: 1 name: "extent" label: LABEL_REPEATED type_name: ".cotan.tensorflow.Extent" }} }}
message_type {{ name: "Extent" oneof_decl {{ name: "has_length" }}
  field {{ number: 1 name: "start" type: TYPE_INT64 }}
  field {{ number: 2 name: "length" type: TYPE_INT64 oneof_index: 0 }} }}
message_type {{ name: "MaybeOnnx"
  field {{ number: 1 name: "version" type: TYPE_INT64 }}
  field {{ number: 7 name: "onnx_graph" type: TYPE_BYTES }} }}
"""
_file = graph_pb2.DESCRIPTOR.pool.AddSerializedFile(
    text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()).SerializeToString()
)
SavedModel, BundleHeader, BundleEntry, MaybeOnnx = (
    message_factory.GetMessageClass(_file.message_types_by_name[name])
    for name in ("SavedModel", "BundleHeader", "BundleEntry", "MaybeOnnx")
)

_NUMPY_NAMES: dict[str, str | DType] = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bfloat16": bfloat16(),
    "bool": "bool",
}
_NUMPY_NAMES |= {name: name for name in ("complex64", "complex128")}
_NUMPY_NAMES |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_VALUE_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "float16": "half_val",
    "bfloat16": "half_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "bool": "bool_val",
}
# The kinds of the attributes that loading itself reads. A fault in any other shows when its op runs.
_STRUCTURAL = {"value": "tensor", "shape": "shape", "dtype": "type", "is_constant": "b"}
_STRUCTURAL |= dict.fromkeys(RESULT_COUNTS, "i") | dict.fromkeys(("frame_name", "shared_name"), "s")
_STRUCTURAL |= dict.fromkeys(("f", "cond", "body", "then_branch", "else_branch"), "func")
_STRUCTURAL_LISTS = {"branches": "func", "_output_shapes": "shape"}

PartialShape = tuple[int | None, ...] | None  # None is an unknown size, or an unknown rank


def parse_text(text: str, empty: Any) -> Any:
    try:
        return text_format.Parse(text, empty)
    except (text_format.ParseError, RecursionError) as error:
        raise DecodeError(ascii(str(error)[:200])[1:-1]) from None


def decode_dtype(code: int) -> DType | str:
    """NumPy's dtype, or the name of one that cotan lacks, such as `string`."""
    if code not in types_pb2.DataType.values():
        return f"dtype {code}"
    name = types_pb2.DataType.Name(code).removeprefix("DT_").removesuffix("_REF").lower()
    return np.dtype(_NUMPY_NAMES[name]) if name in _NUMPY_NAMES else name


def decode_shape(shape: Any) -> PartialShape:
    return None if shape.unknown_rank else tuple(None if axis.size < 0 else axis.size for axis in shape.dim)


def decode_tensor(tensor: Any, subject: str, budget: FillBudget) -> np.ndarray:
    """A `TensorProto` as an array. Strings become objects."""
    dtype, shape = decode_dtype(tensor.dtype), tuple(axis.size for axis in tensor.tensor_shape.dim)
    if isinstance(dtype, str):
        if dtype == "string":
            return np.array([text.decode(errors="replace") for text in tensor.string_val], object)
        raise UnsupportedError(f"{subject} is a tensor of {dtype}, a dtype that cotan lacks")
    count, content = math.prod(shape), tensor.tensor_content
    described = f"{subject} is a {dtype}{list(shape)}"
    if min(shape, default=0) < 0 or len(shape) > 32:
        raise FormatError(f"{described}, which is not a shape")
    if content:
        if len(content) != count * dtype.itemsize:
            raise FormatError(f"{described}, but holds {len(content)} bytes")
        return from_bytes(content, dtype, shape)
    if math.prod(size or 1 for size in shape) * dtype.itemsize > LARGEST_CONSTANT:
        raise FormatError(f"{described}, past the limit of {LARGEST_CONSTANT >> 30} GiB for a constant")
    listed = getattr(tensor, _VALUE_FIELDS.get(dtype.name, "int_val"))
    if dtype in HALVES:
        values = np.array(listed).astype(np.uint16).view(dtype)
    elif dtype.kind == "c":
        values = np.array(listed[: len(listed) // 2 * 2], np.finfo(dtype).dtype).view(dtype)
    else:
        values = np.array(listed, np.int32 if dtype.itemsize < 4 else dtype)
    if len(values) > count:
        raise FormatError(f"{described}, but holds {len(values)} values")
    if len(values) <= 1 and count != len(values):
        return np.broadcast_to(values.astype(dtype) if len(values) else np.zeros((), dtype), shape)
    budget.take(count, len(values), described)
    return np.pad(values.astype(dtype), (0, count - len(values)), "edge").reshape(shape)


def from_bytes(content: bytes, dtype: DType, shape: tuple[int, ...], big_endian: bool = False) -> np.ndarray:
    array = np.frombuffer(content, dtype).reshape(shape)
    if dtype.kind == "b":
        return np.asarray(array.view(np.uint8) != 0)
    return array if big_endian != np.little_endian else array.byteswap()


def _is_of_its_kind(name: str, field: str, value: Any) -> bool:
    if name in _STRUCTURAL_LISTS:
        return field == "list" and all(kind.name == _STRUCTURAL_LISTS[name] for kind, _ in value.ListFields())
    return field == _STRUCTURAL.get(name, field)


class Attributes(Mapping[str, Any]):
    """A node's attributes, decoded when they are read, so that nothing in an unused node can fail."""

    def __init__(self, protos: Mapping[str, Any], node: str, budget: FillBudget) -> None:
        self.protos, self.node, self.budget = protos, node, budget
        self.tensors: dict[str, np.ndarray] = {}  # every copy of a function reads the same ones

    def __iter__(self) -> Iterator[str]:
        return iter(self.protos)

    def __len__(self) -> int:
        return len(self.protos)

    def __contains__(self, name: Any) -> bool:
        return name in self.protos

    def __getitem__(self, name: str) -> Any:
        field = self.protos[name].WhichOneof("value") if name in self.protos else None
        if field is None:
            raise KeyError(name)
        if field == "placeholder":
            raise UnsupportedError(f"the node {self.node!r} takes its {name!r} from its function, which is a template")
        value = getattr(self.protos[name], field)
        if not _is_of_its_kind(name, field, value):
            raise FormatError(f"the attribute {name!r} of the node {self.node!r} is of the wrong kind")
        if name in RESULT_COUNTS and value > RESULT_LIMIT:
            raise UnsupportedError(f"the node {self.node!r} has {value:,} results, and the limit is {RESULT_LIMIT:,}")
        if field == "list":
            return [self._decode(kind.name, item) for kind, items in value.ListFields() for item in items]
        if field != "tensor":
            return self._decode(field, value)
        if name not in self.tensors:
            self.tensors[name] = self._decode(field, value)
        return self.tensors[name]

    def _decode(self, field: str, value: Any) -> Any:
        match field:
            case "s":
                return value.decode(errors="replace")
            case "type":
                return decode_dtype(value)
            case "shape":
                return decode_shape(value)
            case "tensor":
                return decode_tensor(value, f"the constant {self.node!r}", self.budget)
            case "func":
                return value.name
        return value
