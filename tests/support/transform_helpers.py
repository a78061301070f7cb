"""What the tests of the transforms share."""

import os
from unittest import mock

import numpy as np
import pytest

import cotan as ct


def interpreted(f):
    """`f` with no compiled code, which for eager loops is also much the quickest."""
    return mock.patch.dict(os.environ, COTAN_DISABLE_JIT="1")(lambda *args: f(*args))


eager_and_compiled = pytest.mark.parametrize("run", [lambda f: f, ct.jit], ids=["eager", "jit"])
interpreted_and_compiled = pytest.mark.parametrize("run", [interpreted, ct.jit], ids=["interpreted", "jit"])


def assert_close(found, expected, tolerance=1e-10):
    found, expected = ct.tree.leaves(found), ct.tree.leaves(expected)
    assert len(found) == len(expected)
    for a, b in zip(found, expected):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(np.asarray(a), np.asarray(b), rtol=tolerance, atol=tolerance, equal_nan=False)


def derivatives(f):
    """A function that gives the scalar `f`, both first derivatives, and the Hessian times ones in three ways."""

    def along_ones(g):
        return lambda x: ct.jvp(g, (x,), (ct.ones_like(x),))[1]

    def results(x):
        x = ct.asarray(x)
        slope, gradient = along_ones(f), ct.grad(f)
        second = [along_ones(gradient)(x), ct.grad(slope)(x), ct.grad(lambda x: gradient(x).sum())(x)]
        return f(x), gradient(x), slope(x), second

    return results


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)
