"""TensorFlow's ops as cotan's, a file per family. Importing them fills the table."""

from cotan._formats.tensorflow_import.ops import (
    algebra,
    images,
    indexing,
    lists,
    networks,
    pointwise,
    reductions,
    shapes,
    slicing,
)
from cotan._formats.tensorflow_import.table import OPS

__all__ = ["OPS", "algebra", "images", "indexing", "lists", "networks", "pointwise", "reductions", "shapes", "slicing"]
