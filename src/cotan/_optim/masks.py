"""Choosing some of the parameters of a tree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cotan._core import tree
from cotan._core.tensor import Tensor, is_concrete
from cotan._ir.errors import ArgumentError, DTypeError


@dataclass(frozen=True)
class Mask:
    """A tree of bools, taken apart so that an optimiser can be hashed, or a function that gives one."""

    name: str
    structure: tree.Structure
    chosen: tuple[bool, ...]
    function: Callable[[Any], Any] | None = None

    @classmethod
    def of(cls, given: Any, name: str) -> "Mask":
        leaves, structure = tree.flatten(given)
        if structure.is_leaf() and callable(given):  # a layer of bools can be called too, but is a tree
            return cls(name, structure, (), given)
        for path, leaf in zip(tree.leaf_names(structure, name), leaves):
            is_real = not isinstance(leaf, Tensor) or is_concrete(leaf)
            if not is_real or np.ndim(leaf) or np.asarray(leaf).dtype != bool:
                raise DTypeError(f"optimiser: {path} must be True or False, not {leaf!r}")
        return cls(name, structure, tuple(map(bool, leaves)))

    def flags(self, params: Any) -> list[bool]:
        """One for each leaf of `params`."""
        if self.function is not None:
            return Mask.of(self.function(params), self.name).flags(params)
        try:
            return tree.per_leaf(self.structure, self.chosen, params)
        except ValueError:
            found, own = tree.show_structure(tree.flatten(params)[1]), tree.show_structure(self.structure)
            raise ArgumentError(f"optimiser: params is {found}, but {self.name} is {own}") from None
