"""Grouping the columns of a Jacobian, so that one derivative gives a whole group (Curtis, Powell and Reid, 1974)."""

import itertools

import numpy as np


def colour_columns(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A colour from 0 up for each column, such that no row has entries in two columns of one colour.

    With `seeds[c, j] = colours[j] == c` and `compressed[c] = J @ seeds[c]`, the entry `J[i, j]` is
    `compressed[colours[j], i]`. Each column takes the lowest colour that is free, which is optimal for a band.
    """
    by_column = np.asarray(rows)[np.argsort(columns, kind="stable")]
    ends = np.cumsum(np.bincount(columns, minlength=shape[1])).tolist()
    used = [0] * shape[0]  # for each row, a bit for each colour that it has
    colours = []
    for start, end in itertools.pairwise([0, *ends]):
        own, taken = by_column[start:end].tolist(), 0
        for row in own:
            taken |= used[row]
        lowest_free = ~taken & (taken + 1)
        for row in own:
            used[row] |= lowest_free
        colours.append(lowest_free.bit_length() - 1)
    return np.array(colours, np.int64)
