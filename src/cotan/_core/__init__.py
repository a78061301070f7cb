"""Tensors, applying an op to them, tracing, and the tape."""
