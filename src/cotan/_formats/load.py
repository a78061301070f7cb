"""Choosing a reader by the file's suffix."""

import errno
import os
from collections.abc import Sequence
from pathlib import Path

from cotan._ir.errors import FormatError
from cotan._model_ir.definition import Definition


def load_definition(path: Path, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> Definition:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in (".pb", ".pbtxt"):
        from cotan._formats.tensorflow_import import load_tensorflow

        return load_tensorflow(path, inputs, outputs)
    if suffix == ".onnx":
        from cotan._formats.onnx_import import load_onnx

        return load_onnx(path, inputs, outputs)
    if suffix == ".cotan":
        from cotan._formats.cotan_file.models import load_cotan

        return load_cotan(path, inputs, outputs)
    raise FormatError(
        f"{path}: cannot tell the format from the suffix {path.suffix!r}",
        hint="cotan loads .cotan, .onnx, .pb and .pbtxt files, and SavedModel folders",
    )
