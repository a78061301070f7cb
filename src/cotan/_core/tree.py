"""Trees: nested tuples, lists, dicts and registered classes, with tensors at the leaves."""

from collections.abc import Callable, Iterable
from typing import Any

import optree

from cotan._ir.errors import NestingError

NAMESPACE = "cotan"
Structure = optree.PyTreeSpec


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    try:
        return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)
    except RecursionError as error:
        if "flattening" not in str(error):  # Python's own stack is what ran out
            raise
        raise NestingError(
            f"a tree is nested more than {optree.MAX_RECURSION_DEPTH} levels deep, or contains itself",
            hint="keep its leaves in one list or dict",
        ) from None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return structure.unflatten(leaves)


def register(kind: Any, take_apart: Callable[..., Any], put_together: Callable[..., Any], **options: Any) -> Any:
    return optree.register_pytree_node(kind, take_apart, put_together, namespace=NAMESPACE, **options)


def tuple_structure(children: Iterable[Structure]) -> Structure:
    return optree.treespec_tuple(children, namespace=NAMESPACE)


def map_leaves(function: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.unflatten(map(function, leaves, *map(structure.flatten_up_to, rest)))


def per_leaf(prefix: Structure, items: Iterable[Any], tree: Any) -> list[Any]:
    """For each leaf of `tree`, the item at the leaf of `prefix` above it. A `ValueError` if it is no prefix."""
    prefix.flatten_up_to(tree)
    # By path, as an ordered dict may list the same keys in another order.
    found = dict(zip(prefix.paths(), items))
    return [
        next(found[path[:depth]] for depth in range(len(path) + 1) if path[:depth] in found)
        for path in flatten(tree)[1].paths()
    ]


def leaf_names(structure: Structure, root: str) -> list[str]:
    """How a message names each leaf, such as `init[0]['h']`."""
    return [accessor.codify(root) for accessor in structure.accessors()]


def leaf_paths(structure: Structure) -> list[str]:
    """The keys that lead to each leaf, joined by dots, such as `layers.0.w`."""
    return [".".join(str(getattr(step, "name", step.entry)) for step in path) for path in structure.accessors()]


def show_structure(structure: Structure) -> str:
    return str(structure).removeprefix("PyTreeSpec(").removesuffix(")").removesuffix(f", namespace={NAMESPACE!r}")
