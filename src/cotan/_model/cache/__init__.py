"""Compiled models on disk, from which a later process starts without parsing, tracing or optimising."""
