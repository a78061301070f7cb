"""Trees: nested tuples, lists, dicts and dataclasses, with tensors at the leaves."""

from cotan._array.trees import dataclass, field, flatten, leaves, map, map_with_path, ravel, structure, unflatten

__all__ = ["dataclass", "field", "flatten", "leaves", "map", "map_with_path", "ravel", "structure", "unflatten"]
