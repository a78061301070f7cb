"""Trees: nested tuples, lists, dicts and dataclasses, with tensors at the leaves.

Transforms, loops and optimisers take and return trees. Anything that is not such a container is a leaf, except None,
which is a tree with no leaves.
"""

from cotan._array.trees import dataclass, field, flatten, leaves, map, map_with_path, ravel, structure, unflatten

__all__ = ["dataclass", "field", "flatten", "leaves", "map", "map_with_path", "ravel", "structure", "unflatten"]
