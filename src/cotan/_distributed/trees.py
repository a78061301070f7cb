"""Collectives on trees of tensors, and dividing a data set among the ranks."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._core import tree as trees
from cotan._core.dim import as_sizes
from cotan._core.primitive import apply
from cotan._core.tensor import Tensor, type_of
from cotan._distributed.collective import Collective
from cotan._distributed.world import rank, size
from cotan._ir.dtypes import BOOL, FLOAT32, FLOAT64, INEXACT, INT64, arithmetic_dtype
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import convert, real_dtype, where


def _flatten(tree: Any) -> tuple[list[Tensor], list[str], trees.Structure]:
    leaves, structure = trees.flatten(tree)
    # New objects, and no longer weak scalars, whether or not there is another rank to send them to.
    tensors = [Tensor(x._data, x._key) for x in map(as_tensor, leaves)]
    return tensors, trees.leaf_names(structure, "tree"), structure


def _exchange(kind: str, call: str, tensors: list[Tensor], names: Sequence[str], root: int = 0) -> list[Tensor]:
    if size() == 1:
        return [x[None] for x in tensors] if kind == "gather" else tensors
    return apply(Collective(kind, size(), root, call, tuple(names)), tensors)


def all_sum(tree: Any) -> Any:
    """Each leaf summed over the ranks, on every rank. Bools are counted, as int64."""
    tensors, names, structure = _flatten(tree)
    terms = [convert(x, INT64) if x.dtype == BOOL else x for x in tensors]
    return structure.unflatten(_exchange("sum", "all_sum", terms, names))


def all_mean(tree: Any, weight: Any = None) -> Any:
    """Each leaf's mean over the ranks, on every rank.

    With `weight`, such as the length of this rank's shard, it is the weighted mean. A rank whose weight is 0 adds
    nothing, not even the NaN that is the mean of an empty shard.
    """
    tensors, names, structure = _flatten(tree)
    dtypes = [x.dtype if x.dtype in INEXACT else FLOAT64 for x in tensors]
    terms = [convert(x, arithmetic_dtype(dtype)) for x, dtype in zip(tensors, dtypes)]
    if weight is None:
        means = [total / size() for total in _exchange("sum", "all_mean", terms, names)]
    else:
        # In the leaves' own precision, it travels in their message.
        weight = convert(as_tensor(weight), np.result_type(FLOAT32, *(real_dtype(x.dtype) for x in terms)))
        if weight.ndim:
            raise ShapeError(f"all_mean: the weight must be a scalar, not {type_of(weight)}")
        terms = [where(weight != 0, x, 0) * convert(weight, real_dtype(x.dtype)) for x in terms]
        *totals, weights = _exchange("sum", "all_mean", [*terms, weight], [*names, "weight"])
        means = [total / convert(weights, real_dtype(total.dtype)) for total in totals]
    return structure.unflatten(map(convert, means, dtypes))


def all_gather(tree: Any) -> Any:
    """Each leaf of all ranks, stacked along a new first axis, on every rank."""
    tensors, names, structure = _flatten(tree)
    return structure.unflatten(_exchange("gather", "all_gather", tensors, names))


def broadcast(tree: Any, root: int = 0) -> Any:
    """The tree of rank `root`, on every rank. The others pass one with the same shapes and dtypes."""
    if not 0 <= (root := operator.index(root)) < size():
        raise ArgumentError(f"broadcast: there is no rank {root} among {size()}")
    tensors, names, structure = _flatten(tree)
    return structure.unflatten(_exchange("broadcast", f"broadcast from rank {root}", tensors, names, root))


def shard(tree: Any) -> Any:
    """This rank's run of the rows of each leaf. The runs cover all rows, and differ in length by at most 1.

    An array stays an array, so a memory-mapped data set is not read. Weigh the shards with `all_mean(..., weight=)`.
    """
    leaves, structure = trees.flatten(tree)
    leaves = [x if isinstance(x, np.ndarray) else as_tensor(x) for x in leaves]
    shards = []
    for name, x in zip(trees.leaf_names(structure, "tree"), leaves):
        rows = leaves[0].shape[:1]
        if not x.ndim or (all(isinstance(n, int) for n in rows + x.shape[:1]) and x.shape[:1] != rows):
            raise ShapeError(f"shard: {name} has the shape {x.shape}", "each leaf needs the same number of rows")
        if isinstance(x, Tensor):
            x = conform(x, as_sizes(rows + x.shape[1:]), f"shard: {name}")
        shards.append(x[rows[0] * rank() // size() : rows[0] * (rank() + 1) // size()])
    return structure.unflatten(shards)
