"""Lanes whose loops take different numbers of steps still run together under `vmap(grad(f))`."""

import numpy as np
import pytest

import cotan as ct
from cotan._core.tensor import type_of
from cotan._core.trace import trace_function
from cotan._transforms.control.loop import Loop
from tests.support.transform_helpers import assert_close, normal

TABLE, MIXING = normal(40), normal(2, 2, seed=1)


def shrink(x):
    """Takes no step if `x` is below 1, where a step would give NaN."""
    return ct.while_loop(lambda y: y[0] > 1, lambda y: ct.sqrt(y[0] - 1) * y / 4, ct.stack([x, x])).prod()


def look_up(x):
    """The index is in range only in the steps that a lane takes."""

    def step(state):
        i, y = state
        return i + 1, ct.sin(MIXING @ y * ct.asarray(TABLE)[39 - i * i] + x)

    return ct.while_loop(lambda state: state[0] < x, step, (0, ct.ones(2)), max_steps=7)[1].sum()


def twice(x):
    return shrink(3 * look_up(x) ** 2)


def scanned(reverse):
    def f(x):
        ys = ct.scan(lambda y, _: (y * 0.6, y), x, length=30, until=lambda y: y < 1)[1]
        total, parts = ct.scan(lambda c, y: (ct.sin(c) + y, c * y), 0.0, ys, reverse=reverse)
        return total + ct.scan(lambda c, part: (c / 2 + part, None), 0.0, parts)[0] + ys.shape[0]

    return f


FUNCTIONS = {
    "shrink": ct.value_and_grad(shrink),
    "look_up": ct.grad(look_up),
    "twice": ct.grad(twice),
    "scanned": scanned(False),
    "scanned in reverse": scanned(True),
}


def starts(count):
    return np.random.default_rng(count).uniform(0.2, 6.5, count) * np.where(np.arange(count) % 5, 1, -1)


def one_by_one(f):
    return lambda xs: ct.scan(lambda _, x: (None, f(x)), None, xs)[1]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_lanes_run_together_and_agree(name):
    f = FUNCTIONS[name]
    mapped, looped = (ct.jit(form(f), shapes={"xs": "n"}) for form in (lambda f: lambda xs: ct.vmap(f)(xs), one_by_one))
    for xs in (starts(70), starts(1), starts(0), -abs(starts(40))):
        assert_close(mapped(xs), looped(xs))
    graph, _ = trace_function(lambda xs: ct.tree.leaves(ct.vmap(f)(xs)), [type_of(ct.zeros(64))])
    assert [node.op.length for node in graph.nodes if isinstance(node.op, Loop)] == [2]  # blocks


@pytest.mark.parametrize("name", ["shrink", "look_up"])
def test_the_result_differentiates_again(name):
    def total(form, xs):
        return ct.tree.leaves(form(FUNCTIONS[name])(xs))[-1].sum()

    xs = starts(9)
    assert_close(*(ct.grad(total, 1)(form, xs) for form in (ct.vmap, one_by_one)))
