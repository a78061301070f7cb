"""Loading ONNX files. The `onnx` package is imported at the first load."""

import os
from collections.abc import Sequence
from pathlib import Path

from cotan._formats.importing.faults import import_extra
from cotan._model_ir.definition import Definition


def load_onnx(
    path: str | os.PathLike[str], inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
) -> Definition:
    """The model in an ONNX file, or its part between the named tensors."""
    import_extra("onnx", "onnx", "loading an ONNX model")
    from cotan._formats.onnx_import.files import read_model
    from cotan._formats.onnx_import.model import convert

    return convert(read_model(Path(path)), Path(path), inputs, outputs)
