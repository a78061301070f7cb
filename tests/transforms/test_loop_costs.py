"""A step costs the elements that it touches, in the value and in every derivative. Costs are counted, not timed."""

import functools

import numpy as np
import pytest

import cotan as ct
from tests.generators.check_updating_programs import check
from tests.support.costs import step_work
from tests.support.transform_helpers import assert_close

X = np.random.default_rng(0).random(300)


@pytest.mark.parametrize("seed", [0, 1, 3, 4, 6, 7, 9, 10])
def test_random_programs_and_their_gradients(seed):
    check(seed, ["value", "gradient"])


@pytest.mark.parametrize(
    ("seed", "name"),
    [
        (0, "tangent"),
        (1, "forward over reverse"),
        (3, "reverse over reverse"),
        (4, "reverse over forward"),
        (7, "reverse over reverse"),
    ],
)
def test_random_programs_to_second_order(seed, name):
    check(seed, [name])


@pytest.mark.parametrize(("seed", "name"), [(4, "vmap of gradient"), (7, "gradient of vmap"), (3, "vmap of gradient")])
def test_random_programs_under_vmap(seed, name):
    check(seed, [name])


def sweep(step):
    return lambda given: ct.sum(ct.fori_loop(4, given.shape[0], lambda i, x: step(i, x, given), given) ** 2)


STEPS = {
    "repeated indices": lambda i, x, given: x.at[i - ct.asarray([0, 1, 0])].set(ct.sin(x[i - 3 : i])),
    "repeated maximum": lambda i, x, given: x.at[i - ct.asarray([0, 1, 0])].max(0.9 * x[i - 3 : i]),
    "a read after the update": lambda i, x, given: x.at[i].set(0.3).at[i - 1].set(ct.sin(x[i] * x[i - 2])),
    "through a reshape": lambda i, x, given: x.reshape(-1, 2).at[i // 2, i % 2].multiply(x[i - 1] + 0.5).reshape(-1),
    "a view of a capture": lambda i, x, given: x.at[i].set(given[::-1][i] * given.reshape(-1, 2)[i // 2][1]),
    "a jitted helper": lambda i, x, given: ct.jit(lambda x, i: x.at[i].set(ct.sin(x[i] * x[i - 1])))(x, i),
    "a checkpointed read": lambda i, x, given: x.at[i].set(ct.checkpoint(lambda: ct.sin(given[i] * x[i - 1]))()),
    "a switch": lambda i, x, given: ct.switch(
        i % 3, [lambda: x, lambda: x.at[i].multiply(x[i - 1]), lambda: x.at[i - 1 : i + 1].add(given[i] * x[i - 2])]
    ),
    "a scan": lambda i, x, given: ct.scan(lambda x, w: (x.at[i].set(ct.sin(x[i] * w)), None), x, given[i - 3 : i])[0],
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_does_not_pass_over_the_array(name):
    f = sweep(STEPS[name])
    ct.check_grads(ct.jit(f), (X,), order=1)
    for transformed in f, ct.grad(f), ct.grad(lambda x: ct.sum(ct.grad(f)(x) ** 2)):
        assert step_work(transformed, np.zeros(1200)) <= 8


def test_an_array_that_one_branch_replaces_is_copied_only_in_that_branch():
    def step(i, x, given):
        return ct.cond(i % 100 == 0, lambda: ct.sin(x[::-1]), lambda: x.at[i].multiply(x[i - 1] + 0.5))

    ct.check_grads(ct.jit(sweep(step)), (X,), order=2)
    explained = ct.jit(ct.grad(sweep(step))).explain(X)
    assert all(buffer.nbytes is None or buffer.nbytes < 4 * X.nbytes for buffer in explained.buffers)


def lu(a):
    def column(k, a):
        def entry(i, a):
            inner = ct.minimum(i, k)
            value = a[i, k] - a[i, :inner] @ a[:inner, k]
            return a.at[i, k].set(ct.where(i > k, value / a[k, k], value))

        return ct.fori_loop(0, a.shape[0], entry, a)

    return ct.sum(ct.fori_loop(0, a.shape[0], column, a) ** 2)


def test_the_reverse_pass_stores_what_was_overwritten_and_not_what_was_read():
    a = np.random.default_rng(0).random((40, 40)) + 40 * np.eye(40)
    ct.check_grads(ct.jit(lu), (a,), order=2)
    assert ct.jit(ct.grad(lu)).explain(a).peak_bytes < 7 * a.nbytes  # each step reads up to 80 elements


def test_a_linear_update_stores_nothing():
    def total(x):
        def smooth(_, x):
            return ct.fori_loop(1, x.shape[0], lambda i, x: x.at[i].add(0.01 * x[i - 1]), x)

        return ct.sum(ct.fori_loop(0, 50, smooth, x) ** 2)

    assert ct.jit(ct.grad(total)).explain(X).peak_bytes < 4 * X.nbytes


def test_a_small_read_is_stored_in_the_place_of_a_large_overwritten_window():
    def probed(x):
        def step(_, x):
            return x.at[:100].set(0.5 * x[100:200]).at[150].add(ct.sin(x[7]))

        return ct.sum(ct.fori_loop(0, 1000, step, x) ** 2)

    ct.check_grads(ct.jit(probed), (X,), order=1)
    assert ct.jit(ct.grad(probed)).explain(X).peak_bytes < 3 * 8 * 1000


def test_explain_names_a_copy_that_is_left_in_a_loop():
    def kept_both(x):
        def step(i, pair):
            return pair[0].at[i].set(pair[1][i - 1]), pair[0]

        return ct.fori_loop(1, 300, step, (x, x))

    explained = ct.jit(kept_both).explain(X)
    assert explained.copies and all("test_loop_costs.py" in copy.source for copy in explained.copies)
    assert "whole copies inside loops" in str(explained)
    assert not ct.jit(ct.grad(sweep(STEPS["a switch"]))).explain(X).copies


def test_an_unrolled_program_pads_each_element_once():
    def cofactors(a, row=0, columns=(0, 1, 2, 3, 4)):
        rest = [columns[:k] + columns[k + 1 :] for k in range(len(columns))]
        return (
            sum((-1) ** k * a[row, c] * cofactors(a, row + 1, rest[k]) for k, c in enumerate(columns)) if columns else 1
        )

    a = X[:25].reshape(5, 5)
    assert_close(ct.jit(ct.grad(cofactors))(a), np.linalg.det(a) * np.linalg.inv(a).T)
    assert ct.jit(ct.grad(cofactors)).explain(a).graph.count("pad(") <= 25


VIEWS = {
    "a row": lambda a, p, q: a[p][q] * a[q][2],
    "a transpose": lambda a, p, q: a.T[p, q] * a.T[q][p],
    "a column": lambda a, p, q: a[:, 1][p] * a[::-1, q][p],
    "chosen rows": lambda a, p, q: a[np.arange(len(a))[::-1], 1:][p, q % 9],
    "a grid": lambda a, p, q: a[np.ix_(range(60), range(9))][q % 60, q % 9],
    "a reshaped slice": lambda a, p, q: a[1:, ::2].T.reshape(-1, 5)[p + 7, q % 5],
    "several elements": lambda a, p, q: ct.sum(a.T[ct.stack([p, q, p]), 3:5] ** 2) + ct.sum(a[p][::-1][2:4]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_that_is_indexed_by_data_is_not_made(name):
    def step(i, a, given):
        p, q = i - (a[i, 0] > 0.5).astype(int), (7 * a[i, 1]).astype(int) - 2
        return a.at[i, 2].set(ct.sin(VIEWS[name](a, p, q) + VIEWS[name](given, q, p)))

    def unrolled(given):
        return ct.sum(functools.reduce(lambda a, i: step(i, a, given), range(4, len(given)), given) ** 2)

    a = np.random.default_rng(0).random((70, 70))
    f = ct.value_and_grad(sweep(step))
    assert_close(ct.jit(f)(a), ct.value_and_grad(unrolled)(ct.asarray(a)))
    assert step_work(f, np.zeros((300, 300))) <= 8


def test_short_rows_are_updated_in_place_through_a_reshape():
    f = sweep(lambda i, x, given: x.ravel().at[2 * i].set(x[i - 1, 0] * given.ravel()[i]).reshape(x.shape))
    ct.check_grads(ct.jit(f), (X.reshape(100, 3),), order=1)
    assert step_work(ct.value_and_grad(f), np.zeros((1000, 3))) <= 8
