"""Kernels in index notation, and folds over sliding windows."""

from cotan._kernels.definition import kernel
from cotan._kernels.window_fold import reduce_window

__all__ = ["kernel", "reduce_window"]
