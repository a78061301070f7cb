"""Shared by the tests of values and derivatives at the edges of their range."""

import numpy as np
import pytest

import cotan as ct


def _eagerly(f, *args):
    return ct.tree.map(np.asarray, f(*map(ct.asarray, args)))


def _compiled(f, *args):
    return _eagerly(ct.jit(f), *args)


eager_and_compiled = pytest.mark.parametrize("run", [_eagerly, _compiled], ids=["eager", "jit"])


def noise(*shape, seed=0, complex=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=shape)
    return x + 1j * rng.normal(size=shape) if complex else x


def close(got, want, rtol=1e-6, atol=0.0):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)


def differences(f, x, h=1e-6):
    """Central differences of a real `f` on ndarrays. For a complex `x`, d/dre + 1j * d/dim."""
    out = np.zeros_like(x)
    for i in np.ndindex(x.shape):
        for unit in (1, 1j) if np.iscomplexobj(x) else (1,):
            step = np.zeros_like(x)
            step[i] = unit * h
            out[i] += unit * (f(x + step) - f(x - step)) / (2 * h)
    return out


def slope(f):
    return ct.grad(lambda x: f(x).sum())
