"""Choosing a reader: by a file's suffix, or by the first bytes of a model in memory."""

import errno
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cotan._formats.importing.outline import Outline
from cotan._ir.errors import DTypeError, FormatError
from cotan._model_ir.definition import Definition

_SUFFIXES = {".pb": "tensorflow", ".pbtxt": "tensorflow", ".onnx": "onnx", ".cotan": "cotan"}


def identify(source: Any) -> tuple[str, Any]:
    """The format, and the source as a `Path`, `bytes` or a `ModelProto`."""
    if isinstance(source, (str, os.PathLike)):
        return _format_of_file(source := Path(source)), source
    if isinstance(source, (bytes, bytearray, memoryview)):
        return _format_of_bytes(source := bytes(source)), source
    if "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto):
        return "onnx", source
    raise DTypeError(f"load: takes a path, bytes or an onnx.ModelProto, not {type(source).__name__}")


def load_definition(
    format: str, source: Any, inputs: Sequence[str] | None, outputs: Sequence[str] | None
) -> Definition:
    if format == "tensorflow":
        from cotan._formats.tensorflow_import import load_tensorflow

        return load_tensorflow(source, inputs, outputs)
    if format == "onnx":
        from cotan._formats.onnx_import import load_onnx

        return load_onnx(source, inputs, outputs)
    from cotan._formats.cotan_file.models import load_cotan

    return load_cotan(source, inputs, outputs)


def read_outline(path: Path) -> Outline | None:
    """None for a .cotan file, whose nodes have no names."""
    format = _format_of_file(path)
    if format == "tensorflow":
        from cotan._formats.tensorflow_import import outline_of_tensorflow

        return outline_of_tensorflow(path)
    if format == "onnx":
        from cotan._formats.onnx_import import outline_of_onnx

        return outline_of_onnx(path)
    return None


def _format_of_file(path: Path) -> str:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if path.is_dir():
        return "tensorflow"
    if path.suffix.lower() not in _SUFFIXES:
        raise FormatError(
            f"{path}: cannot tell the format from the suffix {path.suffix!r}",
            hint="cotan loads .cotan, .onnx, .pb and .pbtxt files, and SavedModel folders",
        )
    return _SUFFIXES[path.suffix.lower()]


def _format_of_bytes(data: bytes) -> str:
    if data[4:10] == b'\0\0\0\0{"':  # the length of a safetensors header, and its start
        return "cotan"
    return "tensorflow" if data.startswith(b"\n") else "onnx"  # a GraphDef opens with its first node
