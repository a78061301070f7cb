"""TensorFlow's ops as cotan's, a file per family. Importing them fills the table."""

from cotan._formats.tensorflow_import.ops import (  # noqa: F401
    algebra,
    detection,
    images,
    indexing,
    lists,
    networks,
    pointwise,
    reductions,
    shapes,
    signals,
    slicing,
    updates,
)
from cotan._formats.tensorflow_import.table import OPS

__all__ = ["OPS"]
