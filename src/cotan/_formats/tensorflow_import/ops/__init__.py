"""TensorFlow's ops as cotan's, a file per family. Importing them fills the table."""

from cotan._formats.tensorflow_import.ops import (
    images,
    indexing,
    lists,
    networks,
    pointwise,
    reductions,
    shapes,
    slicing,
)

__all__ = ["images", "indexing", "lists", "networks", "pointwise", "reductions", "shapes", "slicing"]
