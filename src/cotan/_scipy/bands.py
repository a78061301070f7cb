"""From a Jacobian's sparsity pattern to a narrow band."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cotan._array.arguments import is_traced
from cotan._core import tree
from cotan._core.tensor import Tensor
from cotan._ir.errors import UnsupportedError
from cotan._ir.graph import SMALL, Value
from cotan._scipy.sparsity.patterns import pattern_of
from cotan._transforms.api.closures import Closure

_MOST_PER_ROW = 100


@dataclass(frozen=True, eq=False)
class Pattern:
    """The row and the column of each entry that may differ from 0."""

    shape: tuple[Any, ...]
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, matrix: Any) -> "Pattern | None":
        """That of a dense or a sparse matrix, unless it is traced."""
        if isinstance(matrix, Pattern):
            return matrix
        matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else matrix
        parts = [matrix.indptr, matrix.indices] if hasattr(matrix, "indptr") else [matrix]
        if any(map(is_traced, tree.flatten(parts)[0])):
            return None
        if len(parts) == 1:
            return cls(np.shape(matrix), *np.nonzero(np.atleast_2d(np.asarray(matrix)))[-2:])
        starts, columns = map(np.array, parts)
        return cls(tuple(matrix.shape), np.repeat(np.arange(len(starts) - 1), np.diff(starts)), columns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and all(map(np.array_equal, vars(self).values(), vars(other).values()))


def find_pattern(linear: Closure, count: int) -> Pattern | None:
    """That of `linear(*point, direction)` in the direction, at any point. None if it is far from sparse."""
    anywhere = [Tensor(Value(type)) for type in linear.graph.input_types[len(linear.parameters) : -1]]
    try:
        rows, columns = pattern_of(linear.graph, [*linear.parameters, *anywhere], anywhere, _MOST_PER_ROW * count)
    except UnsupportedError:
        return None
    return Pattern((count, count), rows, columns)


def narrowest_band(pattern: Pattern) -> tuple[int, int, np.ndarray | None]:
    """The diagonals below and above the main one, and the order of the unknowns if it pays to change that."""

    def extent(offsets: np.ndarray) -> tuple[int, int]:
        return int(-offsets.min(initial=0)), int(offsets.max(initial=0))

    rows, columns, count = pattern.rows, pattern.columns, pattern.shape[0]
    given = extent(columns - rows)
    # A small vector lives in registers, and LLVM takes minutes over dozens of permutations of one.
    if count <= SMALL or sum(given) < 2 * np.bincount(rows, minlength=1).max():
        return *given, None
    order = _cuthill_mckee(rows, columns, count)
    position = np.argsort(order)
    reordered = extent(position[columns] - position[rows])
    return (*reordered, order) if 3 * sum(reordered) < 2 * sum(given) else (*given, None)


def _cuthill_mckee(rows: np.ndarray, columns: np.ndarray, count: int) -> np.ndarray:
    """Breadth first from an unknown with few neighbours, so that neighbours end up close together."""
    links = np.unique(np.concatenate([rows * np.int64(count) + columns, columns * np.int64(count) + rows]))
    sources, targets = np.divmod(links, count)
    degrees = np.bincount(sources, minlength=count)
    neighbours = np.split(targets[np.lexsort((degrees[targets], sources))], np.cumsum(degrees)[:-1])
    order: dict[int, None] = {}
    for first in np.argsort(degrees, kind="stable").tolist():
        queue = [] if first in order else [first]
        order[first] = None
        for unknown in queue:
            new = [other for other in neighbours[unknown].tolist() if other not in order]
            order.update(dict.fromkeys(new))
            queue += new
    return np.array(list(order))
