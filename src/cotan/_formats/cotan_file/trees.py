"""Saving and resuming trees: parameters, optimiser state, and the numbers and strings beside them."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import optree

from cotan._core import tree
from cotan._core.tensor import Tensor, is_concrete
from cotan._formats.cotan_file import container
from cotan._formats.cotan_file.checkpoints import read_checkpoint
from cotan._formats.cotan_file.container import Arrays, check, exactly
from cotan._ir.dtypes import as_dtype
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError, TraceError
from cotan._ir.graph import TensorType
from cotan._model_ir.arguments import listing

MOST_DEPTH = 64
_PLAIN = (bool, int, float, str, type(None))

Place = tuple[Any, ...]  # the keys that lead to a part of a tree


def save_tree(path: str | os.PathLike[str], value: Any) -> None:
    """Write a tree, such as the params and the optimiser's state, to a file that `load_tree` reads.

    An earlier file is replaced only once the new one is whole.

    Args:
        path: The file.
        value: Tensors, arrays, bools, ints, floats, strings and None, in dicts, lists, tuples and dataclass trees.

    Raises:
        TypeError: For any other leaf, or a key that is neither a string nor an int.
        TraceError: If a tensor is traced or differentiated.
        ValueError: If the tree nests more than 64 deep.

    Example:
        >>> ct.save_tree("run.cotan", {"w": np.ones(2), "epoch": 3})
        >>> ct.load_tree("run.cotan")
        {'w': Tensor([1., 1.], dtype=float64), 'epoch': 3}
    """
    arrays: Arrays = {}
    container.write(Path(path), {"kind": "tree", "tree": _describe(value, (), arrays)}, arrays)


def load_tree(path: str | os.PathLike[str], like: Any = None) -> Any:
    """Read the tree that `save_tree` wrote, or any `.safetensors` file. Loading never runs code from the file.

    Args:
        path: The file.
        like: A tree with the keys, shapes and dtypes that the file must have, whose classes the result takes. For
            another program's `.safetensors` file, each leaf is the tensor named by its path, such as `layers.0.weight`.

    Returns:
        The tree, with tensors for its arrays. A file names no classes, so without `like`, dataclasses and named tuples
        come back as dicts, and another program's file as one dict of tensors by name.

    Raises:
        FormatError: If the file is damaged.
        ShapeError: If it does not match `like`.

    Example:
        >>> layer = ct.nn.Linear.init(ct.random.key(0), 3, 2)
        >>> ct.save_tree("layer.cotan", layer)
        >>> sorted(ct.load_tree("layer.cotan"))
        ['bias', 'weight']
        >>> ct.load_tree("layer.cotan", like=layer).weight.shape
        (2, 3)
    """
    if (named := read_checkpoint(Path(path))) is not None:
        return _by_paths(like, {name: Tensor(array) for name, array in named.items()})
    with container.reading(Path(path), "tree") as (contents, arrays):
        stored = _rebuild(contents["tree"], arrays, 0)
    return stored if like is None else _in_form_of(like, stored, ())


def _by_paths(like: Any, tensors: dict[str, Tensor]) -> Any:
    if like is None:
        return tensors
    leaves, structure = tree.flatten(like)
    paths = tree.leaf_paths(structure)
    if missing := [path for path in paths if path not in tensors]:
        raise ShapeError(f"load_tree: the file lacks {listing(missing)}", f"it has {listing(tensors)}")
    if extra := sorted(tensors.keys() - paths):
        raise ShapeError(f"load_tree: `like` has no place for {listing(extra)}", "load without like=, and pick by name")
    return structure.unflatten([_in_form_of(leaf, tensors[path], (path,)) for path, leaf in zip(paths, leaves)])


def _name(place: Place) -> str:
    return "tree" + "".join(f"[{key!r}]" for key in place)


def _is_array(value: Any) -> bool:
    return isinstance(value, (Tensor, np.ndarray, np.generic))


def _take_apart(value: Any, place: Place) -> tuple[dict[Any, Any], tree.Structure]:
    """The children of a container by key, and what puts them together again."""
    children, layout = tree.flatten(value, is_leaf=lambda part: part is not value)
    if layout.is_leaf():
        raise DTypeError(
            f"{_name(place)} is a {type(value).__name__}, which a file cannot hold",
            hint="use tensors, arrays, numbers and strings, in dicts, lists, tuples and ct.tree.dataclass",
        )
    keys = value._fields if optree.is_namedtuple(value) else layout.entries()
    return dict(zip(keys, children)), layout


def _describe(value: Any, place: Place, arrays: Arrays) -> Any:
    if len(place) > MOST_DEPTH:
        raise ArgumentError(f"save_tree: the tree nests more than {MOST_DEPTH} deep")
    if type(value) in _PLAIN:
        return {"float": value.hex()} if type(value) is float else value
    if _is_array(value):
        if isinstance(value, Tensor) and not is_concrete(value):
            raise TraceError(f"save_tree: {_name(place)} is traced", hint="save it outside the jitted function")
        arrays[_name(place)] = np.asarray(value, as_dtype(value.dtype))
        return {"array": _name(place)}
    children = value if isinstance(value, dict) else _take_apart(value, place)[0]
    for key in children:
        if type(key) not in (str, int):
            raise DTypeError(f"save_tree: {_name(place)} has the key {key!r}", hint="use strings or ints as keys")
    parts = [[key, _describe(child, (*place, key), arrays)] for key, child in children.items()]
    return {type(value).__name__: [part for _, part in parts]} if type(value) in (list, tuple) else {"dict": parts}


def _rebuild(entry: Any, arrays: Arrays, depth: int) -> Any:
    check(depth <= MOST_DEPTH, f"the tree nests more than {MOST_DEPTH} deep")
    if type(entry) in _PLAIN:
        return entry
    ((kind, content),) = exactly(dict, entry).items()
    if kind == "float":
        return float.fromhex(content)
    if kind == "array":
        return Tensor(arrays[content])
    if kind == "dict":
        return {key: _rebuild(part, arrays, depth + 1) for key, part in content}
    return {"list": list, "tuple": tuple}[kind](_rebuild(part, arrays, depth + 1) for part in exactly(list, content))


def _in_form_of(like: Any, stored: Any, place: Place) -> Any:
    def shown(value: Any) -> str:
        return str(TensorType(value.shape, as_dtype(value.dtype))) if _is_array(value) else type(value).__name__

    def mismatch(found: str, wanted: str) -> ShapeError:
        return ShapeError(f"load_tree: {_name(place)} is {found} in the file, but {wanted} in `like`")

    is_container = isinstance(stored, (dict, list, tuple))
    if _is_array(like) or type(like) in _PLAIN or not is_container:
        # A counter that starts as a Python number is a tensor once it has been through a jitted step.
        is_counter = type(like) in (bool, int, float) and _is_array(stored) and not stored.ndim
        if shown(like) != shown(stored) and not is_counter:
            raise mismatch(shown(stored), shown(like))
        return stored
    children, layout = _take_apart(like, place)
    parts = stored if isinstance(stored, dict) else dict(enumerate(stored))
    if parts.keys() != children.keys():
        raise mismatch(f"keyed by {list(parts)}", f"by {list(children)}")
    return layout.unflatten([_in_form_of(child, parts[key], (*place, key)) for key, child in children.items()])
