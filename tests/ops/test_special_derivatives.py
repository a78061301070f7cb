"""Elementwise functions whose derivatives or generated code are put together from others."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import cotan as ct


def derivatives(function, count):
    functions = [function]
    for _ in range(count):
        functions.append(ct.grad(functions[-1]))
    return lambda x: [ct.vmap(function)(x) for function in functions[1:]]


@pytest.mark.parametrize("run", [lambda function: function, ct.jit])
def test_gammaln_to_the_fifth_order(run):
    x = np.array([1e-3, 0.5, 1.3, 7.0, 100.0, 1e9, -0.3, -5.7])
    for order, got in enumerate(run(derivatives(ct.gammaln, 5))(x)):
        assert_allclose(got, scipy.special.polygamma(order, x), rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float16, ct.bfloat16, np.float32, np.float64])
def test_nextafter_compiled(dtype):
    tiny = np.nextafter(np.zeros((), dtype), np.ones((), dtype))
    x = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, tiny, -tiny], dtype)
    got = np.asarray(ct.jit(ct.nextafter)(x[:, None], x))
    with np.errstate(all="ignore"):
        assert_array_equal(got.astype(float), np.nextafter(x[:, None], x).astype(float))


def test_power_at_base_zero():
    for exponent, expected in ((0.0, [0, 0, 0, 0]), (1.0, [1, 0, 0, 0]), (3.0, [0, 0, 6, 0])):
        slopes = derivatives(lambda x, p=exponent: x ** ct.asarray(p), 4)(np.zeros(1))
        assert_array_equal(np.concatenate(slopes), expected)
    with np.errstate(divide="ignore"):
        assert_array_equal(derivatives(lambda p: 0.0**p, 2)(np.array([-1.0, 0.0, 2.0])), np.zeros((2, 3)))
