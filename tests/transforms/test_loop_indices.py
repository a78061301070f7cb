"""The index of a `fori_loop` is a size. What is proved of it saves checks, and changes no result and no error."""

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close

X = np.random.default_rng(0).random(300)


def test_indices_that_follow_the_step_need_no_check_at_any_size():
    def smooth(x):
        return ct.fori_loop(3, x.shape[0], lambda i, x: x.at[i].set(x[i - 3 : i] @ np.array([0.2, 0.3, 0.5])), x)

    compiled = ct.jit(smooth, shapes={"x": "n"})
    assert "assert(" not in compiled.explain(X).graph
    assert_close(compiled(X[:2]), X[:2])


def test_a_hash_of_the_index_wraps_as_tensors_do():
    def picked(x):
        return ct.fori_loop(0, 9, lambda i, total: total + x[(i * 6364136223846793005) % 300], 0.0)

    assert_close(ct.jit(picked)(X), X[(np.arange(9) * 6364136223846793005) % 300].sum())


def test_an_index_out_of_range_raises_only_in_a_step_that_is_taken():
    f = ct.jit(lambda x, n: ct.fori_loop(0, n, lambda i, total: total + x[i + 300], 0.0))
    assert float(f(X, 0)) == 0
    with pytest.raises(IndexError, match="300 is out of range"):
        f(X, 1)


def test_a_quotient_of_indices_is_zero_where_the_divisor_is():
    def picked(x):
        return ct.fori_loop(0, 3, lambda i, total: total + x[i // i] + x[(2 * i + 1) // i], 0.0)

    assert_close(ct.jit(picked)(X), X[[0, 0, 1, 3, 1, 2]].sum())


@pytest.mark.parametrize("shapes", [None, {"x": "n"}])
def test_what_holds_of_a_step_is_not_assumed_of_a_loop_that_takes_none(shapes):
    def total(x):
        end = x.shape[0] - 10**9
        return ct.sum(ct.fori_loop(0, end, lambda j, y: y.at[j].set(y[j - 1] * ct.cos(x[j:end][-1])), x) ** 2)

    assert_close(ct.jit(lambda x: ct.grad(total)(x), shapes=shapes)(X), 2 * X)


CLASHES = {
    "two windows": lambda i, x: ct.sum(ct.cond(x[i] > 0.5, lambda: x[i : i + 2], lambda: x[i : i + 3]) ** 2),
    "before or after": lambda i, x: ct.sum(ct.cond(x[i] > 0.5, lambda: x[:i], lambda: x[i:]) ** 2),
    "a branch never taken": lambda i, x: ct.cond(i >= 3, lambda: x[i - 3 : i] @ np.ones(3), lambda: x[i]),
    "an inner loop of no steps": lambda i, x: ct.fori_loop(i + 2, 2, lambda j, s: s + x[i:j][-1], x[i]),
}


@pytest.mark.parametrize("name", CLASHES)
def test_lengths_that_follow_the_step_need_agree_only_where_code_runs(name):
    def total(x):
        return ct.fori_loop(0, 3, lambda i, s: s + CLASHES[name](i, x), 0.0)

    terms = {
        "two windows": [np.sum(X[i : i + (2 if X[i] > 0.5 else 3)] ** 2) for i in range(3)],
        "before or after": [np.sum((X[:i] if X[i] > 0.5 else X[i:]) ** 2) for i in range(3)],
    }
    assert_close(ct.jit(total)(X), np.sum(terms.get(name, X[:3])))
    ct.check_grads(ct.jit(total), (X,), order=1)


def test_a_window_of_the_wrong_length_raises_in_a_step_that_is_taken():
    with pytest.raises(ct.ShapeError, match="test_loop_indices.py"):
        ct.jit(lambda x: ct.fori_loop(4, 300, lambda i, x: x.at[i].set(x[i - 3 : i] @ np.ones(4)), x))(X)


def test_a_signed_bound_and_a_uint64_give_an_integer_index():
    marked = ct.fori_loop(np.int64(-1), np.uint64(2), lambda i, x: x.at[i].set(1), ct.zeros(4))
    assert marked.tolist() == [1, 1, 0, 1]
