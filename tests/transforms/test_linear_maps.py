"""`linearize`, and the functions that it and `vjp` return as trees."""

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close, eager_and_compiled, normal


def f(x, p):
    carry = ct.fori_loop(0, 3, lambda _, y: ct.sin(y) * p["a"], x)
    return {"y": carry, "total": x.sum(), "count": ct.sum(x > 0)}


ARGS, TANGENTS = (normal(4), {"a": 0.7}), (normal(4, seed=1), {"a": 2.0})
SEED = {"y": normal(4, seed=2), "total": 3.0, "count": None}


@eager_and_compiled
def test_linearize_is_jvp_with_one_run(run):
    runs = []
    value, linear, aux = run(lambda *args: ct.linearize(lambda *xs: (f(*xs), runs.append(1)), *args, has_aux=True))(
        *ARGS
    )
    for _ in range(2):
        assert_close((value, linear(*TANGENTS)), ct.jvp(f, ARGS, TANGENTS))
    assert runs == [1] and aux is None


def test_vjp_leaves_and_enters_compiled_code():
    forward, backward = ct.jit(lambda *args: ct.vjp(f, *args)), ct.jit(lambda pull, seed: pull(seed))
    for scale in (1.0, 2.0):
        args = scale * ARGS[0], ARGS[1]
        expected = ct.vjp(f, *args)[1](SEED)
        assert_close(forward(*args)[1](SEED), expected)
        assert_close(backward(forward(*args)[1], SEED), expected)
    assert backward.cache_info().traces == 1
    assert_close(backward(ct.vjp(f, *args)[1], SEED), expected)


def test_a_named_size_that_no_residual_has_leaves_too():
    forward = ct.jit(lambda x: ct.vjp(ct.mean, x)[1], shapes={"x": "n"})
    for n in (2, 5):
        assert_close(forward(np.ones(n))(1.0), [np.full(n, 1 / n)])


def test_the_residuals_are_differentiated_and_mapped():
    make, x = ct.jit(lambda x: ct.linearize(ct.sin, x)[1]), normal(2, 3)
    assert_close(ct.grad(lambda x: make(x)(np.ones((2, 3))).sum())(x), -np.sin(x))
    lanes = ct.vmap(make)(x)
    assert_close(ct.vmap(lambda linear, v: linear(v))(lanes, x), np.cos(x) * x)
    with pytest.raises(ct.ShapeError, match="call it through ct.vmap"):
        lanes(x)
