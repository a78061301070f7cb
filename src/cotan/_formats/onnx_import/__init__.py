"""Loading ONNX files. The `onnx` package is imported at the first load."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cotan._formats.importing.faults import import_extra
from cotan._formats.importing.outline import Outline
from cotan._model_ir.definition import Definition


def load_onnx(source: Any, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None) -> Definition:
    """The model at a `Path`, in bytes or in a `ModelProto`, or its part between the named tensors."""
    import_extra("onnx", "onnx", "loading an ONNX model")
    from cotan._formats.onnx_import.files import read_model
    from cotan._formats.onnx_import.model import convert

    return convert(read_model(source), source if isinstance(source, Path) else None, inputs, outputs)


def outline_of_onnx(path: Path) -> Outline:
    import_extra("onnx", "onnx", "loading an ONNX model")
    from cotan._formats.onnx_import.files import read_model
    from cotan._formats.onnx_import.outline import outline

    return outline(read_model(path))
