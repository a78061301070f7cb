"""Importing this fills the table of rules."""

from cotan._pytensor.rules import (
    control,
    elementwise,
    indexing,
    linalg,
    python,
    random,
    reductions,
    scan,
    shapes,
    sparse,
)

__all__ = ["control", "elementwise", "indexing", "linalg", "python", "random", "reductions", "scan", "shapes", "sparse"]
