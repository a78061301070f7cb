"""Errors of Python and NumPy that would hide their cause leave cotan as errors that name it."""

import sys

import numpy as np
import pytest

import cotan as ct
from tests.support.systems import IS_WINDOWS


@pytest.fixture(autouse=True)
def default_recursion_limit():
    """Some libraries raise it as they are imported."""
    outer = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield
    sys.setrecursionlimit(outer)


def nested(level, depth):
    f = ct.sin
    for _ in range(depth):
        f = level(f)
    return f


LEVELS = {
    "cond": lambda f: lambda x: ct.cond(x > 9, ct.cos, f, x),
    "fori_loop": lambda f: lambda x: ct.fori_loop(0, 1, lambda _, x: f(x), x),
    "while_loop": lambda f: lambda x: ct.while_loop(lambda x: x > 0.4, f, x),
    "jit": ct.jit,
    "checkpoint": ct.checkpoint,
    "vmap": lambda f: lambda x: ct.vmap(f)(x[None])[0],
    "value_and_grad": lambda f: lambda x: ct.value_and_grad(f)(x)[0],
}


@pytest.mark.parametrize("wrap", [lambda f: f, ct.jit, ct.grad], ids=["eager", "jit", "grad"])
@pytest.mark.parametrize("name", LEVELS)
def test_nesting_past_the_limit_is_named(name, wrap):
    with pytest.raises(ct.Error, match=r"(?s)nested more deeply.*recursion limit.*test_failures.py.*hint"):
        wrap(nested(LEVELS[name], 600))(ct.asarray(0.5))


@pytest.mark.parametrize("name", ["cond", "checkpoint", "value_and_grad"])
def test_the_stated_depth_works(name):
    assert float(ct.jit(ct.grad(nested(LEVELS[name], 50)))(0.5)) == pytest.approx(np.cos(0.5))


def test_a_depth_that_only_the_derivative_exceeds_is_named():
    _, pull_back = ct.vjp(nested(ct.checkpoint, 50), ct.asarray(0.5))

    def from_deep(frames):
        return from_deep(frames - 1) if frames else pull_back(1.0)

    with pytest.raises(ct.Error, match="nested more deeply"):
        from_deep(800)


def deep_list(depth):
    value = 1.0
    for _ in range(depth):
        value = [value]
    return value


def test_a_tree_past_the_limit_is_named():
    limit, endless = 500 if IS_WINDOWS else 1000, []
    endless.append(endless)
    warm = ct.jit(lambda tree: 0)
    warm([1.0])
    for f in (warm, ct.tree.leaves, ct.stop_gradient, ct.grad(ct.sum), ct.vmap(ct.sum)):
        for tree in (deep_list(2000), endless):
            with pytest.raises(ct.Error, match=f"more than {limit} levels deep, or contains itself"):
                f(tree)
    assert float(ct.jit(lambda tree: ct.tree.leaves(tree)[0])(deep_list(limit - 10))) == 1


def test_a_list_with_too_many_levels_for_a_tensor_is_named():
    with pytest.raises(ct.Error, match="at most 64 axes"):
        ct.asarray(deep_list(2000))


def fills_an_array(x):
    np.zeros(2)[0] = x
    return x


def under_a_tape(x):
    with ct.Tape() as tape:
        tape.watch(x := ct.asarray(x))
        fills_an_array(x)


@pytest.mark.parametrize("f", [ct.jit(fills_an_array), ct.grad(fills_an_array), under_a_tape])
def test_storing_a_followed_tensor_in_an_array_is_named(f):
    with pytest.raises(ct.TraceError, match=r"np.zeros\(2\)\[0\] = x"):
        f(0.5)
