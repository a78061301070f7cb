"""Reading a GraphDef or a SavedModel from a file, and saying what the file is if it is neither."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cotan._formats.importing.faults import refuse_lfs_pointer
from cotan._formats.tensorflow_import import protos
from cotan._ir.errors import FormatError

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


@dataclass(frozen=True)
class Contents:
    graph: Any  # a GraphDef
    meta_graph: Any = None  # of a SavedModel
    checkpoint: Path | None = None
    values: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)  # those read from it, by key and slice

    def __reduce__(self) -> tuple[Any, ...]:
        message = self.graph if self.meta_graph is None else self.meta_graph
        return _restored, (message.SerializeToString(), self.meta_graph is not None, self.checkpoint, self.values)


def _restored(
    data: bytes, is_meta: bool, checkpoint: Path | None, values: dict[tuple[str, str], np.ndarray]
) -> Contents:
    if not is_meta:
        return Contents(protos.GraphDef.FromString(data))
    meta = protos.meta_graph_pb2.MetaGraphDef.FromString(data)
    return Contents(meta.graph_def, meta, checkpoint, values)


def is_onnx(data: bytes) -> bool:
    """An ONNX model begins with a version, as a SavedModel does, but has its graph in a field of its own."""
    try:
        return data.startswith(b"\x08") and bool(protos.MaybeOnnx.FromString(data).onnx_graph)
    except protos.DecodeError:
        return False


def model_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    for name in _SAVED_MODEL_FILES:
        if (path / name).is_file():
            return path / name
    inner = sorted(found.parent.name for found in path.glob("*/saved_model.pb*"))
    hint = f"did you mean its folder {inner[-1]!r}?" if inner else "pass the model's own file or folder"
    raise FormatError(f"{path} is not a SavedModel, as it holds no saved_model.pb", hint)


def parse(path: Path, data: bytes) -> Contents:
    refuse_lfs_pointer(path, data)
    try:
        message = _from_text(data) if path.suffix.lower() == ".pbtxt" else _from_binary(data)
    except (protos.DecodeError, UnicodeDecodeError) as cause:
        raise FormatError(
            f"{path} is truncated or damaged, or is no TensorFlow graph: {cause}",
            "a binary graph is named .pb, and one saved as text .pbtxt",
        ) from None
    if isinstance(message, protos.GraphDef):
        contents = Contents(message)
    else:
        served = [meta for meta in message.meta_graphs if "serve" in meta.meta_info_def.tags] or message.meta_graphs
        meta = served[0] if served else protos.meta_graph_pb2.MetaGraphDef()
        contents = Contents(meta.graph_def, meta, path.parent / "variables" / "variables")
    if not contents.graph.node:
        raise FormatError(f"{path} holds no nodes: it is empty, or is no TensorFlow graph")
    return contents


def _from_binary(data: bytes) -> Any:
    """A SavedModel's first field is a number, and a GraphDef's never is."""
    return (protos.SavedModel if data.startswith(b"\x08") else protos.GraphDef).FromString(data)


def _from_text(data: bytes) -> Any:
    text = data.decode("utf-8-sig")
    is_saved_model = text.lstrip().startswith(("saved_model_schema_version", "meta_graphs"))
    return protos.parse_text(text, protos.SavedModel() if is_saved_model else protos.GraphDef())
