"""Reading a model and its tensors, none of which is trusted."""

import math
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from cotan._formats.importing.room import FillingRoom
from cotan._ir.dtypes import DType, supported
from cotan._ir.errors import FormatError, UnsupportedError

_LFS_POINTER = b"version https://git-lfs"


class UnsupportedTypeError(UnsupportedError):
    """An element type that cotan lacks."""


def _refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise FormatError(f"{path} is a Git LFS pointer, not the file itself", "fetch it with `git lfs pull`")


def read_model(path: Path) -> onnx.ModelProto:
    _refuse_lfs_pointer(path)
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise FormatError(
            f"{path} is truncated or damaged, nests too deep, or is not an ONNX model: {error}",
            "download or export it again",
        ) from None
    if not model.graph.output or not model.ir_version:
        raise FormatError(f"{path} is empty or truncated, or is not an ONNX model: it has no graph with outputs")
    return model


def dtype_of(code: int, subject: str = "the op") -> DType:
    if code == onnx.TensorProto.UNDEFINED or code not in onnx.TensorProto.DataType.values():
        raise FormatError(f"{subject} has the unknown element type {code}")
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if dtype not in supported():
        raise UnsupportedTypeError(f"{subject} has the type {onnx.TensorProto.DataType.Name(code)}, which cotan lacks")
    return dtype


def array_of(tensor: onnx.TensorProto, name: str, model_path: Path | None) -> np.ndarray:
    """The tensor's elements. Their number is checked against the bytes at hand before anything is allocated."""
    subject = f"the tensor {name!r}"
    dtype, shape = dtype_of(tensor.data_type, subject), tuple(tensor.dims)
    if any(size < 0 for size in shape):
        raise FormatError(f"{subject} has the shape {list(shape)}")
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            array = _external_array(tensor, subject, dtype, model_path).reshape(shape)
        else:
            array = numpy_helper.to_array(tensor)
    except FormatError:
        raise
    except (ValueError, OverflowError) as error:
        raise FormatError(f"the data of {subject} do not match its type, {dtype}{list(shape)}: {error}") from None
    array.flags.writeable = False
    return array


def _external_array(tensor: onnx.TensorProto, subject: str, dtype: DType, model_path: Path | None) -> np.ndarray:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if model_path is None:
        raise FormatError(f"{subject} is in the file {location!r}", "load the model with ct.load, or with its data")
    path = (model_path.parent / location).resolve()
    # In a download cache the model and its data are both links into one store.
    folders = model_path.parent.resolve(), model_path.resolve().parent
    if Path(location).is_absolute() or not any(map(path.is_relative_to, folders)):
        raise FormatError(f"{subject} has its external data at {location!r}, which is outside the model's folder")
    if not path.is_file():
        raise FormatError(
            f"the external data of {subject} are missing: no file {location!r}", "put it beside the model"
        )
    _refuse_lfs_pointer(path)
    offset, count = int(entries.get("offset", 0)), math.prod(tensor.dims)
    needed, available = count * dtype.itemsize, path.stat().st_size
    if int(entries.get("length", needed)) != needed:
        raise ValueError(f"it needs {needed} bytes, not {entries['length']}")
    if not 0 <= offset <= available - needed:
        raise FormatError(
            f"the external data file {location!r} is truncated: "
            f"{subject} needs {needed} bytes from offset {offset}, but the file has {available}"
        )
    return np.fromfile(path, dtype.newbyteorder("<"), count, offset=offset).astype(dtype, copy=False)


def dense_array(sparse: onnx.SparseTensorProto, name: str, model_path: Path | None, room: FillingRoom) -> np.ndarray:
    values, indices = (array_of(part, name, model_path) for part in (sparse.values, sparse.indices))
    room.take(math.prod(sparse.dims), values.size, f"the sparse tensor {name!r} is a {values.dtype}{list(sparse.dims)}")
    try:
        array = np.zeros(tuple(sparse.dims), values.dtype)
        array[tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, array.shape)] = values
    except (ValueError, IndexError, TypeError, MemoryError) as error:
        raise FormatError(f"the sparse tensor {name!r} is damaged: {error}") from None
    return array
