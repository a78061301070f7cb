from collections import OrderedDict

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close, derivatives, eager_and_compiled, normal


def looped(f, *args):
    return ct.tree.map(lambda *lanes: np.stack(lanes), *(f(*lane) for lane in zip(*args)))


def test_axes_follow_the_keys_of_an_ordered_dict():
    w, b, axes = normal(3, 3), normal(3, 3, seed=1), {"b": 0, "w": 1}
    assert_close(ct.vmap(lambda p: p["w"] + 2 * p["b"], [axes])(OrderedDict(w=w, b=b)), w.T + 2 * b)
    assert_close(ct.vmap(lambda x: OrderedDict(w=x, b=x), out_axes=axes)(w)["w"], w.T)


@eager_and_compiled
def test_axes_are_trees(run):
    a, b, c = normal(3, 4), normal(3, seed=1), normal(4, 2, seed=2)

    def f(p, c, scale):
        return {"y": ct.outer(p["a"] + p["b"], c) * scale, "b": p["b"], "one": 1.0}

    mapped = ct.vmap(f, in_axes=({"a": -1, "b": None}, 0), out_axes={"y": 1, "b": None, "one": 0})
    expected = {"y": (a + b[:, None])[:, :, None] * c * c[:, :1], "b": b, "one": np.ones(4)}
    assert_close(run(mapped)({"a": a, "b": b}, c, scale=c[:, 0]), expected)


@eager_and_compiled
def test_nested_maps_and_no_lanes(run):
    x = normal(3, 2)
    pairs = run(ct.vmap(ct.vmap(lambda a, b: a @ b, (None, 0)), (0, None)))
    assert_close([pairs(x, x), pairs(x[:0], x)], [x @ x.T, np.zeros((0, 3))])
    assert_close(run(ct.vmap(lambda: 2.0, axis_size=3))(), np.full(3, 2.0))


def collatz(x):
    """A trip count, a branch and an index that all differ from lane to lane."""
    table = ct.stack([x, x * x, ct.sin(x)])

    def step(state):
        n, total = state
        return ct.cond(n % 2 == 0, lambda: (n // 2, total + table[n % 3]), lambda: (3 * n + 1, ct.tanh(total) * x))

    return ct.while_loop(lambda state: state[0] > 1, step, (ct.astype(x, ct.int64), x))[1]


def vector_state(x):
    return ct.while_loop(lambda v: v.sum() < 300, lambda v: v * x + 1, ct.ones(20)).sum()


def stops_early(x):
    _, ys, steps = ct.scan(lambda c, k: (c * x, c * k), x, ct.arange(6.0), until=lambda c: c > 20, pad=True)
    return ys.sum() / steps


@pytest.mark.parametrize(("f", "lanes"), [(collatz, 5), (collatz, 70), (vector_state, 5), (stops_early, 5)])
def test_lanes_take_their_own_number_of_steps(f, lanes):
    x = np.linspace(1.5, 9.5, lanes)
    one_lane = ct.jit(lambda x: (f(x), ct.grad(f)(x), ct.jacfwd(f)(x)))
    mapped = ct.jit(lambda x: (ct.vmap(f)(x), ct.grad(lambda x: ct.vmap(f)(x).sum())(x), ct.vmap(ct.grad(f))(x)))
    assert_close(mapped(x), looped(one_lane, x))


def test_checkpoints_and_second_derivatives_under_vmap():
    def f(x, checkpoints=None):
        return ct.while_loop(lambda v: v < 30, lambda v: v * x + ct.sin(v), x, checkpoints=checkpoints)

    x = np.array([1.5, 40.0, 3.0])
    assert_close(ct.jit(ct.vmap(ct.grad(lambda x: f(x, 2))))(x), looped(ct.grad(f), x))
    assert_close(ct.jit(ct.vmap(derivatives(f)))(x), looped(ct.jit(derivatives(f)), x))


@eager_and_compiled
@pytest.mark.parametrize("width", [1, 20])
def test_idle_lanes_never_raise_hang_or_touch_a_gradient(run, width):
    table = np.array([1.0, 2.0, 3.0])

    def finishes(x, start):
        def step(state):
            i, v = state
            return i + 1, v * ct.asarray(table)[i] * ct.sqrt(3.0 - i + 0 * x)

        return ct.while_loop(lambda state: state[0] < 3, step, (start, x * ct.ones(width)), max_steps=3)[1].mean()

    def guarded(x, n):
        def count_down():
            return ct.while_loop(lambda s: s[0] != 0, lambda s: (s[0] - 1, s[1] * ct.log(x)), (n, x))[1] * table[1]

        return ct.cond(n >= 0, count_down, lambda: ct.asarray(table)[n] * x)

    def gradient(f):
        return run(ct.grad(lambda x, n: ct.vmap(f)(x, n).sum()))

    assert_close(gradient(finishes)(np.ones(3), np.array([0, 2, 9])), np.array([6 * 6**0.5, 3, 1]))
    assert_close(gradient(guarded)(np.array([np.e, 0.0, 1.0]), np.array([5, -1, 0])), np.array([12.0, 3, 2]))


@eager_and_compiled
def test_a_data_dependent_size_may_be_used_but_not_returned(run):
    x = normal(4, 5)
    assert_close(run(ct.vmap(ct.value_and_grad(lambda r: r[r > 0].sum())))(x), [(x * (x > 0)).sum(1), 1.0 * (x > 0)])
    with pytest.raises(ct.ShapeError, match="depends on data"):
        run(ct.vmap(lambda r: r[r > 0]))(x)
    with pytest.raises(ct.ShapeError, match="depends on data"):
        run(ct.vmap(lambda r: ct.scan(lambda c, v: (c + v, c), 0.0, r, until=lambda c: c > 0)))(x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ct.vmap(ct.add)(x, x[:2]), r"over 3 lanes: \[2\]"),
        (lambda x: ct.vmap(ct.sin, in_axes=1)(x), "no axis 1"),
        (lambda x: ct.vmap(ct.sin, in_axes=None)(x), "no argument is mapped"),
        (lambda x: ct.vmap(ct.sin, in_axes=(0, 0))(x), "not a prefix"),
        (lambda x: ct.vmap(ct.sin, out_axes=None)(x), "depends on a mapped argument"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones(3))


@eager_and_compiled
def test_a_size_that_all_lanes_share_is_not_their_number(run):
    def stopped(x):
        ys = ct.scan(lambda c, _: ((c[0] + 1, c[1] * x), c[1] * x), (0, x), length=20, until=lambda c: c[0] >= 5)[1]
        return ys.mean(), ys[::-1][1]

    def branched(x, signs):
        return ct.cond(signs[0] > 0, lambda: (x * signs)[signs > 0], lambda: (x * signs)[signs < 0]).mean()

    x = normal(3)
    assert_close(run(ct.vmap(stopped))(x), (sum(x**n for n in range(2, 7)) / 5, x**5))
    assert_close(ct.jit(ct.vmap(branched, (0, None)))(x, np.array([1.0, -1, 2, -1, -1])), 1.5 * x)
