"""Users' trees as flat lists of tensors, for all the public transforms."""

from collections.abc import Sequence
from typing import Any

from cotan._core import tree
from cotan._core.primitive import Maybe
from cotan._core.sparse import flatten_adopting, flatten_whole
from cotan._core.state import state
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import DTypeError
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import convert


def flatten_tensors(value: Any, whole: bool = False) -> tuple[list[Tensor], tree.Structure]:
    """With `whole`, the indices and the shape of a sparse matrix are leaves too."""
    leaves, structure = (flatten_whole if whole else flatten_adopting)(value)
    return [as_tensor(leaf) for leaf in leaves], structure


def traced_copy(x: Tensor) -> Tensor:
    """An argument for the function being traced: its own object, which it may assign into."""
    assert state.trace is not None
    return type(x)(state.trace.value(x))


def as_pair(returned: Any, problem: str, hint: str | None = None) -> Sequence[Any]:
    """What a user's function returned, which has to be a pair."""
    if not isinstance(returned, (tuple, list)) or len(returned) != 2:
        raise DTypeError(problem, hint)
    return returned


def seeds_like(seeds: Any, structure: tree.Structure, like: Sequence[Tensor], context: str) -> list[Maybe]:
    """A user's tree of tangents or cotangents in the types of `like`, with None for those that are zero."""
    try:
        leaves = structure.flatten_up_to(seeds)
    except ValueError:
        given = tree.show_structure(tree.flatten(seeds)[1])
        raise DTypeError(f"{context}: expected a tree like {tree.show_structure(structure)}, not {given}") from None
    return [_seed_like(seed, x, context) for seed, x in zip(leaves, like)]


def _seed_like(seed: Any, x: Tensor, context: str) -> Maybe:
    if seed is None or x.dtype not in INEXACT:
        return None
    return conform(convert(seed, x.dtype), shape_of(x), context)
