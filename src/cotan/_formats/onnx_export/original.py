"""A model that was loaded from ONNX, as its own file with the params that have changed."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from cotan._formats.onnx_import.files import Stored, stored_in, tensors_in
from cotan._formats.onnx_import.model import OnnxOrigin

Unwritten = list[tuple[onnx.TensorProto, np.ndarray]]  # tensors of a proto, and the contents that they still lack
_DATA_FIELDS = "raw_data", "float_data", "double_data", "int32_data", "int64_data", "external_data", "data_location"


def with_weights(origin: OnnxOrigin, changed: Mapping[str, np.ndarray]) -> tuple[onnx.ModelProto, Unwritten]:
    """A copy of the file, and those of its tensors that are still to be given their contents."""
    proto = onnx.ModelProto()
    proto.CopyFrom(origin.proto)
    by_source = {id(origin.sources[name]): array for name, array in changed.items()}
    unwritten: Unwritten = []
    for source, place in zip(stored_in(origin.proto), stored_in(proto), strict=True):
        if id(source) in by_source:
            unwritten += _replace(place, by_source[id(source)])
        else:
            unwritten += [(x, origin.external.read(x)) for x in tensors_in(place) if x.data_location == x.EXTERNAL]
    for tensor, _ in unwritten:
        for name in _DATA_FIELDS:
            tensor.ClearField(name)
    return proto, unwritten


def _replace(place: Stored, array: np.ndarray) -> Iterator[tuple[onnx.TensorProto, np.ndarray]]:
    if isinstance(place, onnx.TensorProto):
        yield place, array
    elif isinstance(place, onnx.SparseTensorProto):
        indices = np.flatnonzero(array)
        place.indices.CopyFrom(numpy_helper.from_array(indices, place.indices.name))
        place.values.dims[:] = indices.shape
        yield place.values, array.reshape(-1)[indices]
    elif place.type == AttributeProto.FLOAT:
        place.f = float(array)
    elif place.type == AttributeProto.FLOATS:
        place.floats[:] = array.tolist()
    else:
        yield from _replace(place.sparse_tensor if place.HasField("sparse_tensor") else place.t, array)
