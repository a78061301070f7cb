"""The last, partly filled vector of a row."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cotan as ct


@pytest.mark.parametrize("width", [9, 10, 11, 18])
def test_selecting_between_a_row_and_a_function_of_it(width):
    """LLVM 22 miscompiles the obvious code for a tail of two float64 lanes on AVX-512."""

    def selections(x, mask):
        views = x, x[0], x[:, ::-1], np.repeat(x, 2, 1)[:, 1 : width + 1]
        return [np.where(mask, view + 1, view) for view in views]

    x, mask = np.random.default_rng(0).normal(size=(10, width)), np.eye(10, width, dtype=bool)
    for at, expected in enumerate(selections(x, mask)):
        assert_array_equal(ct.jit(lambda x, mask, at=at: selections(x, mask)[at])(x, mask), expected)
