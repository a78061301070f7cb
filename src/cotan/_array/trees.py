"""Functions of trees: nested tuples, lists, dicts and registered classes."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any, dataclass_transform

import optree

from cotan._array.arguments import flattened, tensor
from cotan._array.creation import zeros
from cotan._array.joining import concat
from cotan._core import tree
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.tree import NAMESPACE, Structure
from cotan._ir.errors import ArgumentError
from cotan._ops.checks import conform
from cotan._ops.elementwise import cast
from cotan._ops.movement import reshape, slice_axis

IsLeaf = Callable[[Any], bool] | None


def flatten(value: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """The leaves of a tree, with dict keys sorted, and its structure. None is a tree with no leaves."""
    return tree.flatten(value, is_leaf)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The tree that `flatten` took apart, with these leaves."""
    return structure.unflatten(leaves)


def leaves(value: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of a tree."""
    return tree.flatten(value, is_leaf)[0]


def structure(value: Any, is_leaf: IsLeaf = None) -> Structure:
    """The structure of a tree."""
    return tree.flatten(value, is_leaf)[1]


def map(function: Callable[..., Any], value: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree of `function` applied to the matching leaves of one or more trees."""
    first, layout = tree.flatten(value, is_leaf)
    try:
        others = [layout.flatten_up_to(other) for other in rest]
    except ValueError:
        shown = " and ".join(tree.show_structure(structure(each)) for each in (value, *rest))
        raise ArgumentError(f"tree.map: the trees differ: {shown}") from None
    return layout.unflatten([function(*items) for items in zip(first, *others)])


def map_with_path(function: Callable[..., Any], value: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """As `map`, but `function` first takes the leaf's path: its keys, joined by dots, as `ct.variables` names it.

    >>> map_with_path(lambda path, x: path, {"layers": [{"w": 1.0}]})
    {'layers': [{'w': 'layers.0.w'}]}
    """
    paths = iter(tree.leaf_paths(structure(value, is_leaf)))
    return map(lambda *items: function(next(paths), *items), value, *rest, is_leaf=is_leaf)


def ravel(value: Any) -> tuple[Tensor, Callable[[Any], Any]]:
    """All the leaves as one vector, and the function from such a vector back to a tree. Both differentiate."""
    items, layout = tree.flatten(value)
    parts = [tensor(item) for item in items]
    types = [type_of(x) for x in parts]
    vector = concat([flattened(x) for x in parts]) if parts else zeros(0)
    shape, mixed = shape_of(vector), len({type.dtype for type in types}) > 1

    def unravel(flat: Any) -> Any:
        flat = conform(tensor(flat), shape, "unravel")
        starts = itertools.accumulate([type.size for type in types], initial=0)
        pieces = [reshape(slice_axis(tensor(flat), 0, at, type.size), type.shape) for at, type in zip(starts, types)]
        return layout.unflatten([cast(x, type.dtype) if mixed else x for x, type in zip(pieces, types)])

    return vector, unravel


def field(*, static: bool = False, **options: Any) -> Any:
    """`dataclasses.field`. A `static` field is part of the structure, not a leaf, so it must be hashable."""
    return dataclasses.field(metadata={**options.pop("metadata", {}), "static": static}, **options)


@dataclass_transform(field_specifiers=(field, dataclasses.field))
def dataclass(cls: Any = None, /, **options: Any) -> Any:
    """Make a class a dataclass, if it is not one, and a tree whose children are its fields."""
    if cls is None:
        return lambda cls: dataclass(cls, **options)
    if "__dataclass_fields__" not in vars(cls):
        cls = dataclasses.dataclass(cls, **options)
    static = [each.name for each in dataclasses.fields(cls) if each.metadata.get("static")]
    children = tuple(each.name for each in dataclasses.fields(cls) if each.name not in static)

    def take_apart(instance: Any) -> tuple[Any, ...]:
        return [getattr(instance, x) for x in children], tuple(getattr(instance, x) for x in static), children

    def put_together(constants: Any, values: Any) -> Any:
        instance = object.__new__(cls)  # not by __init__, as __post_init__ has already run on these values
        for name, value in (*zip(static, constants), *zip(children, values)):
            object.__setattr__(instance, name, value)
        return instance

    return optree.register_pytree_node(
        cls, take_apart, put_together, path_entry_type=optree.GetAttrEntry, namespace=NAMESPACE
    )
