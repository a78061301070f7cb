"""Trees: nested tuples, lists, dicts and registered classes, with tensors at the leaves."""

from collections.abc import Callable, Iterable
from typing import Any

import optree

NAMESPACE = "cotan"
Structure = optree.PyTreeSpec


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return structure.unflatten(leaves)


def map_leaves(function: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    return optree.tree_map(function, tree, *rest, namespace=NAMESPACE)


def leaf_names(structure: Structure, root: str) -> list[str]:
    """How a message names each leaf, such as `init[0]['h']`."""
    return [accessor.codify(root) for accessor in structure.accessors()]


def show_structure(structure: Structure) -> str:
    return str(structure).removeprefix("PyTreeSpec(").removesuffix(")").removesuffix(f", namespace={NAMESPACE!r}")
