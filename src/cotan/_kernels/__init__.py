"""Kernels in index notation, and folds over sliding windows."""
