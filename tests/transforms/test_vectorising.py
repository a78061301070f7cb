"""A `fori_loop` whose steps are independent runs as array ops, with the results that its steps would give."""

import random

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close

A, B = np.random.default_rng(0).random((2, 20, 20))


def stepwise(body, lower, upper, a):
    a = ct.asarray(a)
    for j in range(lower, upper):
        a = body(j, a)
    return a


INDEPENDENT = {
    "a row": lambda j, a: a.at[3, j].set(a[3, j] - a[2, 5] * a[1, j]),
    "a column": lambda j, a: a.at[j, 0].add(ct.sin(a[j, 1]) * j),
    "backwards": lambda j, a: a.at[0, 19 - j].multiply(ct.asarray(B)[j, 2]),
    "strided": lambda j, a: a.at[0, 2 * j].set(a[1, j]).at[2, j].set(a[0, 2 * j] ** 2),
    "rows": lambda j, a: a.at[j + 1, 4:].add(a[j + 1, 0] * a[0, 4:]),
    "an index from data": lambda j, a: a.at[(ct.asarray(B)[0, 0] * 5).astype(int) - 7, j].set(j),
    "reading ahead": lambda j, a: a.at[0, j].set(a[0, j] * a[0, j + 1]),
    "a lookup": lambda j, a: a.at[1, j].set(ct.asarray(B)[0, (a[0, j] * 20).astype(int)]),
}


@pytest.mark.parametrize("shapes", [None, {"a": "m n"}])
@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_steps_need_no_loop(name, shapes):
    body = INDEPENDENT[name]
    f = ct.jit(lambda a, n: ct.fori_loop(0, n, body, a), shapes=shapes)
    assert "loop(" not in ct.jit(lambda a: ct.fori_loop(0, 9, body, a)).explain(A).graph
    # At unknown sizes an index that may be negative, or a checked one beside a slice, keeps the loop.
    assert ("loop(" in f.explain(A, 9).graph) == (name in ("backwards", "rows"))
    for n in 9, 1, 0, -2:
        assert_close(f(A, n), stepwise(body, 0, n, A))
    slope = ct.grad(lambda a: ct.sum(stepwise(body, 0, 9, a) * B))(A)
    assert_close(ct.jit(ct.grad(lambda a: ct.sum(f(a, 9) * B)))(A), slope)


def test_the_first_index_out_of_range_is_reported():
    f = ct.jit(lambda a, row, n: ct.fori_loop(0, n, lambda j, a: a.at[row, j].set(1.0), a))
    assert_close(f(A, 99, 0), A)
    for row, n, message in (0, 25, "20 is out of range for axis 1"), (-21, 1, "-21 is out of range for axis 0"):
        with pytest.raises(IndexError, match=message):
            f(A, row, n)


@pytest.mark.parametrize("seed", range(100))
def test_random_accesses_keep_their_order(seed):
    """Most of these steps depend on each other, through a read or through a write."""
    choose = random.Random(seed).choice
    places = [
        f"{choose(['0', '1', '2', 'j', 'j'])}, {choose(['j', 'j', 'j + 1', '2 * j', '9 - j', '3'])}" for _ in "abcd"
    ]
    body = eval("lambda j, a: (b := a.at[{}].set(a[{}] + 1)).at[{}].add(b[{}] * 0.5)".format(*places))
    assert_close(ct.jit(lambda a: ct.fori_loop(1, 8, body, a))(A), stepwise(body, 1, 8, A))


def test_a_step_that_stops_the_gradient_of_its_array_stops_that_of_earlier_steps():
    def total(x):
        return ct.sum(ct.fori_loop(0, 100, lambda i, y: ct.stop_gradient(y).at[i].set(3 * x[i]), x))

    np.testing.assert_array_equal(ct.jit(ct.grad(total))(np.ones(100)), [0] * 99 + [3])
