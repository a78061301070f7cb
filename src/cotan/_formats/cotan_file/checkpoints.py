"""The safetensors files that other programs write: named tensors, and nothing more."""

from pathlib import Path

import numpy as np
import safetensors

from cotan._formats.cotan_file.container import STORED_DTYPES, Arrays, checked_array, opened
from cotan._ir.errors import UnsupportedError


def read_checkpoint(path: Path) -> Arrays | None:
    """Its tensors, or None if cotan wrote the file, or its name says so."""
    if path.suffix.lower() == ".cotan":
        return None
    with opened(path) as file:
        if "cotan" in (file.metadata() or {}):
            return None
        return {name: checked_array(_array(file, name, path)) for name in file.keys()}  # noqa: SIM118


def _array(file: safetensors.safe_open, name: str, path: Path) -> np.ndarray:
    if (dtype := file.get_slice(name).get_dtype()) not in STORED_DTYPES:
        raise UnsupportedError(
            f"{path}: the tensor {name!r} is {dtype}, which cotan lacks", "use a file of 16-bit floats"
        )
    return file.get_tensor(name)
