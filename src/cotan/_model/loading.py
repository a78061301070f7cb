"""`ct.load`."""

import os
from collections.abc import Sequence
from pathlib import Path

from cotan._formats.load import load_definition
from cotan._model.model import Model


def load(
    path: str | os.PathLike[str], inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
) -> Model:
    """The model in a `.cotan`, `.onnx`, `.pb` or `.pbtxt` file or a SavedModel folder.

    `inputs` and `outputs` cut the graph at named tensors. Loading never runs code from the file.
    """
    return Model._of(load_definition(Path(path), inputs, outputs))
