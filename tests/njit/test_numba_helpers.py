"""Code that is written for Numba. cotan does not depend on it, so these run only where it is installed."""

import numpy as np
import pytest

import cotan as ct

numba = pytest.importorskip("numba")
extending = pytest.importorskip("numba.extending")


def norm(x):
    raise NotImplementedError


@extending.overload(norm)
def _norm(x):
    return (lambda x: np.sqrt((x * x).sum())) if isinstance(x, numba.types.Array) else lambda x: abs(x)


@extending.register_jitable
def twice(x):
    return 2 * x


@numba.vectorize(["float64(float64)"])
def positive(x):
    return x if x > 0 else 0


@numba.njit("i4(i8)", locals={"low": numba.uint8})
def narrowed(n):
    low = n
    return (1 << 32) + low


@numba.njit(parallel=True)
def everything(x, weights):
    kept, out = numba.typed.List.empty_list(numba.float64), np.zeros(len(x), numba.float32)
    for i in numba.prange(len(x)):
        out[i] = norm(x[i]) * weights[i]
    kept.append(twice(norm(positive(x))))
    return kept[0] + out.sum() + narrowed(258)


def test_a_numba_function_and_its_helpers():
    x, weights = np.array([3.0, -1.0, 4.0]), numba.typed.List([1.0, 2.0, 3.0])
    assert ct.njit(everything)(x, weights) == 29
    np.testing.assert_allclose(ct.grad(ct.njit(everything))(x, weights), [2.2, -2, 4.6])
