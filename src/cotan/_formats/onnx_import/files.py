"""Reading a model and its tensors, none of which is trusted."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from cotan._formats.importing.budgets import OVERLAP_LIMIT, FillBudget
from cotan._formats.importing.faults import refuse_lfs_pointer
from cotan._ir.dtypes import DType, supported
from cotan._ir.errors import Error, FormatError, UnsupportedError

Stored = onnx.TensorProto | onnx.SparseTensorProto | onnx.AttributeProto  # where a file may keep a constant


class UnsupportedTypeError(UnsupportedError):
    """An element type that cotan lacks."""


def read_model(source: Path | bytes | onnx.ModelProto) -> onnx.ModelProto:
    """A proto that nobody else holds."""
    model, subject = onnx.ModelProto(), source if isinstance(source, Path) else "the model"
    if isinstance(source, Path):
        refuse_lfs_pointer(source)
    try:
        if isinstance(source, onnx.ModelProto):
            model.CopyFrom(source)
        else:
            model.ParseFromString(source.read_bytes() if isinstance(source, Path) else source)
    except DecodeError as error:
        raise FormatError(
            f"{subject} is truncated or damaged, nests too deep, or is not an ONNX model: {error}",
            "download or export it again",
        ) from None
    if not model.graph.output or not model.ir_version:
        raise FormatError(f"{subject} is empty or truncated, or is not an ONNX model: it has no graph with outputs")
    return model


def dtype_of(code: int, subject: str = "the op") -> DType:
    if code == onnx.TensorProto.UNDEFINED or code not in onnx.TensorProto.DataType.values():
        raise FormatError(f"{subject} has the unknown element type {code}")
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if dtype not in supported():
        raise UnsupportedTypeError(f"{subject} has the type {onnx.TensorProto.DataType.Name(code)}, which cotan lacks")
    return dtype


class ExternalData:
    """The bytes that a model keeps in files beside it. Tensors that name the same bytes share one array."""

    def __init__(self, model_path: Path | None) -> None:
        self.model_path = model_path
        self.pieces: dict[tuple[str, int, int], np.ndarray] = {}  # by location, offset and length
        self.bytes_read: Counter[tuple[int, int]] = Counter()  # by device and inode, as a file may have many names

    def read(self, tensor: onnx.TensorProto, subject: str = "a tensor") -> np.ndarray:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        needed = math.prod(tensor.dims) * dtype_of(tensor.data_type, subject).itemsize
        if int(entries.get("length", needed)) != needed:
            raise ValueError(f"it needs {needed} bytes, not {entries['length']}")
        key = entries.get("location", ""), int(entries.get("offset", 0)), needed
        if key not in self.pieces:
            self.pieces[key] = self._from_file(*key, subject)
        return self.pieces[key]

    def _from_file(self, location: str, offset: int, needed: int, subject: str) -> np.ndarray:
        path = self._path(location, subject)
        refuse_lfs_pointer(path)
        status = path.stat()
        if not 0 <= offset <= status.st_size - needed:
            raise FormatError(
                f"the external data file {location!r} is truncated: "
                f"{subject} needs {needed} bytes from offset {offset}, but the file has {status.st_size}"
            )
        self.bytes_read[status.st_dev, status.st_ino] += needed
        if self.bytes_read[status.st_dev, status.st_ino] > OVERLAP_LIMIT * status.st_size:
            raise UnsupportedError(
                f"the tensors in {location!r} overlap: with {subject} they take over {OVERLAP_LIMIT} times "
                f"its {status.st_size:,} bytes, which is the limit",
                "save the model again, so that each tensor has bytes of its own",
            )
        return np.fromfile(path, np.uint8, needed, offset=offset)

    def _path(self, location: str, subject: str) -> Path:
        if self.model_path is None:
            raise FormatError(f"{subject} is in the file {location!r}", "pass ct.load the path of the model")
        # In a download cache the model and its data are both links into one store.
        folders = self.model_path.parent.resolve(), self.model_path.resolve().parent
        # On Windows, resolving `//server/share` would already call on that server.
        path = None if Path(location).anchor else (self.model_path.parent / location).resolve()
        if path is None or not any(map(path.is_relative_to, folders)):
            raise FormatError(f"{subject} has its external data at {location!r}, which is outside the model's folder")
        if not path.is_file():
            raise FormatError(
                f"the external data of {subject} are missing: no file {location!r}", "put it beside the model"
            )
        return path


def stored_in(model: onnx.ModelProto) -> Iterator[Stored]:
    """Each initializer and attribute anywhere in the model, in an order that a copy of it shares."""
    graphs = [model.graph, *(x for info in model.training_info for x in (info.initialization, info.algorithm))]
    attributes = [attribute for function in model.functions for attribute in function.attribute_proto]
    attributes += [attribute for function in model.functions for node in function.node for attribute in node.attribute]
    while graphs or attributes:
        if graphs:
            graph = graphs.pop()
            yield from (*graph.initializer, *graph.sparse_initializer)
            attributes += [attribute for node in graph.node for attribute in node.attribute]
        else:
            attribute = attributes.pop()
            yield attribute
            graphs += [attribute.g] if attribute.HasField("g") else attribute.graphs


def tensors_in(place: Stored) -> list[onnx.TensorProto]:
    if isinstance(place, onnx.TensorProto):
        return [place]
    if isinstance(place, onnx.SparseTensorProto):
        return [place.values, place.indices]
    return [place.t, *place.tensors, *tensors_in(place.sparse_tensor)]


def array_of(tensor: onnx.TensorProto, name: str, external: ExternalData) -> np.ndarray:
    """The tensor's elements. Their number is checked against the bytes at hand before anything is allocated."""
    subject = f"the tensor {name!r}"
    dtype, shape = dtype_of(tensor.data_type, subject), tuple(tensor.dims)
    if any(size < 0 for size in shape):
        raise FormatError(f"{subject} has the shape {list(shape)}")
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            array = (
                external.read(tensor, subject).view(dtype.newbyteorder("<")).astype(dtype, copy=False).reshape(shape)
            )
        else:
            array = numpy_helper.to_array(tensor)
    except Error:
        raise
    except (ValueError, OverflowError) as error:
        raise FormatError(f"the data of {subject} do not match its type, {dtype}{list(shape)}: {error}") from None
    array.flags.writeable = False
    return array


def dense_array(sparse: onnx.SparseTensorProto, name: str, external: ExternalData, budget: FillBudget) -> np.ndarray:
    values, indices = (array_of(part, name, external) for part in (sparse.values, sparse.indices))
    budget.take(
        math.prod(sparse.dims), values.size, f"the sparse tensor {name!r} is a {values.dtype}{list(sparse.dims)}"
    )
    try:
        array = np.zeros(tuple(sparse.dims), values.dtype)
        array[tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, array.shape)] = values
    except (ValueError, IndexError, TypeError, MemoryError) as error:
        raise FormatError(f"the sparse tensor {name!r} is damaged: {error}") from None
    return array
