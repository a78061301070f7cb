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
from cotan._core.tree import Structure
from cotan._ir.errors import ArgumentError
from cotan._ops.checks import conform
from cotan._ops.elementwise import cast
from cotan._ops.movement import reshape, slice_axis

IsLeaf = Callable[[Any], bool] | None


def flatten(value: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """Take a tree apart into its leaves and its structure.

    Args:
        value: The tree. The leaves of a dict come in the order of its sorted keys, and None has no leaves.
        is_leaf: A function that is true of the containers to keep whole.

    Returns:
        A list of the leaves, and the structure, which `unflatten` takes.

    Raises:
        UnsupportedError: If the tree contains itself, or nests too deeply.

    Example:
        >>> leaves, structure = ct.tree.flatten({"w": [1.0, 2.0], "b": 3.0, "unused": None})
        >>> leaves, structure.num_leaves
        ([3.0, 1.0, 2.0], 3)
    """
    return tree.flatten(value, is_leaf)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Put a tree together, undoing `flatten`.

    Args:
        structure: The structure that `flatten` or `structure` gave.
        leaves: A value for each leaf, in the order of `flatten`.

    Returns:
        The tree.

    Raises:
        ValueError: If there are too few leaves or too many.

    Example:
        >>> ct.tree.unflatten(ct.tree.structure({"w": [0, 0], "b": 0}), "xyz")
        {'w': ['y', 'z'], 'b': 'x'}
    """
    return structure.unflatten(leaves)


def leaves(value: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """List the leaves of a tree.

    Args:
        value: The tree.
        is_leaf: A function that is true of the containers to keep whole.

    Returns:
        The leaves, in the order of `flatten`.

    Example:
        >>> sum(x.size for x in ct.tree.leaves({"w": np.ones((3, 2)), "b": np.ones(2)}))
        8
    """
    return tree.flatten(value, is_leaf)[0]


def structure(value: Any, is_leaf: IsLeaf = None) -> Structure:
    """Describe the containers of a tree, without its leaves.

    Args:
        value: The tree.
        is_leaf: A function that is true of the containers to keep whole.

    Returns:
        An `optree.PyTreeSpec`, which can be compared, hashed and given to `unflatten`.

    Example:
        >>> ct.tree.structure([1, (2, 3)]) == ct.tree.structure(["a", ("b", "c")])
        True
    """
    return tree.flatten(value, is_leaf)[1]


def map(function: Callable[..., Any], value: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply a function to each leaf of a tree, or to the matching leaves of several.

    Args:
        function: Takes one argument from each tree.
        value: The first tree, which decides what is a leaf.
        *rest: Trees with the same containers. Where `value` has a leaf, they may have a subtree.
        is_leaf: A function that is true of the containers to keep whole.

    Returns:
        A tree like `value`, of the results.

    Raises:
        ValueError: If the trees differ.

    Example:
        >>> ct.tree.map(lambda p, g: p - 0.5 * g, {"w": 1.0, "b": 2.0}, {"w": 4.0, "b": 2.0})
        {'w': -1.0, 'b': 1.0}
    """
    first, layout = tree.flatten(value, is_leaf)
    try:
        others = [layout.flatten_up_to(other) for other in rest]
    except ValueError:
        shown = " and ".join(tree.show_structure(structure(each)) for each in (value, *rest))
        raise ArgumentError(f"tree.map: the trees differ: {shown}") from None
    return layout.unflatten([function(*items) for items in zip(first, *others)])


def map_with_path(function: Callable[..., Any], value: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply a function to each leaf of a tree, as `map` does, and tell it where the leaf is.

    Args:
        function: Takes the path, and then one argument from each tree. The path is the keys that lead to the leaf,
            joined by dots, as `ct.variables` names it.
        value: The first tree, which decides what is a leaf.
        *rest: Trees with the same containers.
        is_leaf: A function that is true of the containers to keep whole.

    Returns:
        A tree like `value`, of the results.

    Raises:
        ValueError: If the trees differ.

    Example:
        >>> ct.tree.map_with_path(lambda path, x: path, {"layers": [{"w": 1.0}]})
        {'layers': [{'w': 'layers.0.w'}]}
    """
    paths = iter(tree.leaf_paths(structure(value, is_leaf)))
    return map(lambda *items: function(next(paths), *items), value, *rest, is_leaf=is_leaf)


def ravel(value: Any) -> tuple[Tensor, Callable[[Any], Any]]:
    """Join all the leaves of a tree into one vector, as SciPy's optimisers want their unknowns.

    Args:
        value: A tree of tensors, arrays and numbers.

    Returns:
        The vector, and a function from such a vector back to a tree. Both differentiate. If the leaves differ in dtype,
        the vector has their common one, and the function restores each. It raises `ShapeError` for another length.

    Example:
        >>> vector, unravel = ct.tree.ravel({"b": 1.0, "w": np.array([2.0, 3.0])})
        >>> print(vector, unravel(10 * vector)["w"])
        [1. 2. 3.] [20. 30.]
    """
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
    """Declare a field of a `tree.dataclass`.

    Args:
        static: Whether the field is part of the structure, and not a leaf. It must then be hashable. Transforms pass
            it on as it is, and `jit` traces anew for each value.
        **options: Those of `dataclasses.field`, such as `default`.

    Returns:
        The field, to assign in the body of the class.

    Example:
        >>> @ct.tree.dataclass
        ... class Power:
        ...     scale: float
        ...     degree: int = ct.tree.field(static=True, default=2)
        >>> ct.tree.map(lambda x: 10 * x, Power(1.5))
        Power(scale=15.0, degree=2)
    """
    return dataclasses.field(metadata={**options.pop("metadata", {}), "static": static}, **options)


@dataclass_transform(field_specifiers=(field, dataclasses.field))
def dataclass(cls: Any = None, /, **options: Any) -> Any:
    """Make a class a dataclass, if it is not one, and a tree whose children are its fields. It is a decorator.

    An instance that a transform puts together is made without calling `__init__` or `__post_init__`, so it has only its
    fields.

    Args:
        cls: The class.
        **options: Those of `dataclasses.dataclass`, such as `frozen`.

    Returns:
        The class. Without `cls`, a decorator.

    Example:
        >>> @ct.tree.dataclass
        ... class Line:
        ...     slope: float
        ...     offset: float
        >>> grads = ct.grad(lambda line: line.slope * 3 + line.offset)(Line(2.0, 0.0))
        >>> print(grads.slope, grads.offset)
        3.0 1.0
    """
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

    return tree.register(cls, take_apart, put_together, path_entry_type=optree.GetAttrEntry)
