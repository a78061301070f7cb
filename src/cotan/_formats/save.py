"""Choosing a writer by the file's suffix."""

import os
from pathlib import Path

from cotan._formats.importing.faults import import_extra
from cotan._ir.errors import ArgumentError
from cotan._model_ir.definition import Definition


def save_definition(model: Definition, path: str | os.PathLike[str], opset: int | None = None) -> None:
    path = Path(path)
    suffix = path.suffix.lower()
    if opset is not None and suffix != ".onnx":
        raise ArgumentError(f"{path}: only an .onnx file has an opset")
    if suffix == ".cotan":
        from cotan._formats.cotan_file.models import save_cotan

        save_cotan(model, path)
    elif suffix == ".onnx":
        import_extra("onnx", "onnx", "saving as ONNX")
        from cotan._formats.onnx_export.model import save_onnx

        save_onnx(model, path, opset)
    else:
        raise ArgumentError(f"{path}: cannot save with the suffix {path.suffix!r}", hint="use .cotan or .onnx")
