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
    """Sum each leaf of a tree over the ranks.

    Every rank must make this call, as with `all_mean`, `all_gather` and `broadcast`. All four work inside `jit` and
    loops. Under `grad`, each rank gets the gradient of the sum of all ranks' losses, in its own arguments.

    Args:
        tree: This rank's tensors. Bools are counted, as int64.

    Returns:
        The tree of sums, on every rank.

    Raises:
        ShapeError: If the ranks pass different trees, shapes or dtypes.
        RuntimeError: If another rank makes another call, or has ended.

    Example:
        >>> print(ct.distributed.all_sum({"correct": 7})["correct"])  # 28 on four ranks
        7
    """
    tensors, names, structure = _flatten(tree)
    terms = [convert(x, INT64) if x.dtype == BOOL else x for x in tensors]
    return structure.unflatten(_exchange("sum", "all_sum", terms, names))


def all_mean(tree: Any, weight: Any = None) -> Any:
    """Average each leaf of a tree over the ranks, as data-parallel training does with gradients.

    Args:
        tree: This rank's tensors. Integers and bools give float64.
        weight: A scalar that weighs this rank, such as the length of its shard. A rank of weight 0 adds nothing, not
            even the NaN that is the mean of an empty shard.

    Returns:
        The tree of means, on every rank.

    Raises:
        ShapeError: If the ranks pass different trees, shapes or dtypes, or `weight` is no scalar.
        RuntimeError: If another rank makes another call, or has ended.

    Example:
        >>> x = ct.distributed.shard(np.arange(10.0))
        >>> print(ct.distributed.all_mean(x.mean(), weight=len(x)))  # the mean of all ten, however they are shared
        4.5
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
    """Collect each leaf of a tree from all ranks.

    Args:
        tree: This rank's tensors.

    Returns:
        The tree, on every rank. Each leaf has a new first axis, with a row for each rank.

    Raises:
        ShapeError: If the ranks pass different trees, shapes or dtypes.
        RuntimeError: If another rank makes another call, or has ended.

    Example:
        >>> ct.distributed.all_gather(np.zeros(3)).shape  # (4, 3) on four ranks
        (1, 3)
    """
    tensors, names, structure = _flatten(tree)
    return structure.unflatten(_exchange("gather", "all_gather", tensors, names))


def broadcast(tree: Any, root: int = 0) -> Any:
    """Send the tree of one rank to all, as is done with the first params.

    Args:
        tree: On the root, the tensors to send. The other ranks pass a tree of the same shapes and dtypes.
        root: The rank that sends.

    Returns:
        The root's tree, on every rank.

    Raises:
        ValueError: If there is no such rank.
        ShapeError: If the ranks pass different trees, shapes or dtypes.
        RuntimeError: If another rank makes another call, or has ended.

    Example:
        >>> print(ct.distributed.broadcast(100 + ct.distributed.rank()))
        100
    """
    if not 0 <= (root := operator.index(root)) < size():
        raise ArgumentError(f"broadcast: there is no rank {root} among {size()}")
    tensors, names, structure = _flatten(tree)
    return structure.unflatten(_exchange("broadcast", f"broadcast from rank {root}", tensors, names, root))


def shard(tree: Any) -> Any:
    """Take this rank's share of the rows of a data set. Nothing is sent.

    Args:
        tree: Arrays or tensors with the same number of rows, as every rank has them.

    Returns:
        The tree, with one run of each leaf's rows. The ranks' runs cover all rows, and differ in length by at most 1,
        so pass that length to `all_mean` as its `weight`. An array stays an array, so a memory-mapped one is not read.

    Raises:
        ShapeError: If a leaf is a scalar, or the numbers of rows differ.

    Example:
        >>> x, y = ct.distributed.shard((np.zeros((10, 3)), np.zeros(10)))
        >>> x.shape  # (5, 3) on two ranks
        (10, 3)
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
