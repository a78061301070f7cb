"""`prange`: on threads where the steps are independent, and right in any case."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

import cotan as ct
from cotan import prange
from tests.support.cpython import agrees
from tests.support.paths import ROOT

A = np.random.default_rng(0).normal(size=(300, 400))


def rows_and_totals(a, out, sums):
    total, top, count = 1.5, -math.inf, 0
    for i in prange(1, len(a)):
        running = 0.0
        for j in range(a.shape[1]):
            running = 0.5 * running + a[i - 1, j]
            if running < 0:
                continue
            out[i, j] += running
            total -= a[i, j] * running
            count += 1
        sums[i - 1] = running
        top = max(top, running)
    return total + top + count


def columns(a, out, sums):
    for j in prange(len(a)):
        out[:, j] = np.cumsum(a[j, : len(a)])
    return out.sum()


def reads_another_step(a, out, sums):
    for i in prange(1, len(a)):
        sums[i] = 0.5 * sums[i - 1] + sum(a[i])
    return sums[-1]


def all_write_one_place(a, out, sums):
    for i in prange(len(a)):
        for j in range(9):
            sums[j] += a[i, j]
    return sums[0]


def reads_its_total(a, out, sums):
    total = 0.0
    for i in prange(len(a)):
        total += sum(a[i])
        sums[i] = total
    return total


def stops_early(a, out, sums):
    for i in prange(len(a)):
        sums[i] = sum(a[i])
        if i == 7:
            break
    return sums.sum()


def _arguments(rows=300):
    return A[:rows], np.ones((rows, 400)), np.ones(rows)


@pytest.mark.parametrize(
    "function", [rows_and_totals, columns, reads_another_step, all_write_one_place, reads_its_total, stops_early]
)
def test_values_and_gradients(function):
    compiled = agrees(function, _arguments(), _arguments(20), (A, np.ones((300, 400)), np.ones(5)))
    assert ("carries=0" in compiled.explain(*_arguments()).graph) == (function in (rows_and_totals, columns))
    a, *others = _arguments(20)
    slope = (function(a * (1 + 1e-7), *_arguments(20)[1:]) - function(a * (1 - 1e-7), *_arguments(20)[1:])) / 2e-7
    assert float((ct.grad(compiled)(a, *others) * a).sum()) == pytest.approx(slope, rel=1e-5)


def test_the_bits_do_not_depend_on_the_threads():
    code = "from tests.njit import test_prange as t; print(t.ct.njit(t.rows_and_totals)(*t._arguments()).hex())"
    runs = [
        subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"COTAN_NUM_THREADS": count})
        for count in "13"
    ]
    assert runs[0] == runs[1]


def scalar_reductions(x, ids):
    total, top, count = 0, -math.inf, 0
    for i in prange(ids[0], len(x), 2):
        if x[i] < -1:
            continue
        total += math.sin(x[i] * x[ids[i]])
        top = max(top, x[i])
        count += 1
    return total + top * count if count else 0.0


def writes_and_reduces(x, ids):
    total, out = 0.0, np.zeros(len(x))
    for i in prange(len(x)):
        out[i] = math.sin(x[i] * x[ids[i]])
        total += out[i] ** 2
    return total * out[0]


def reduces_inside_a_loop(x, ids):
    level = 0.5
    for _ in range(3):
        total = 0.0
        for i in prange(len(x)):
            total += math.sin(level * x[i]) * x[ids[i]]
        level = total / len(x) + 0.5
    return level


def _vectors(length):
    return A.ravel()[:length].copy(), np.arange(length)[::-1] // 1000


@pytest.mark.parametrize("function", [scalar_reductions, writes_and_reduces, reduces_inside_a_loop])
def test_reductions_of_single_numbers_run_on_threads(function):
    compiled = ct.njit(function)
    for length in 100_000, 2, 1024, 2049, 2051:
        assert compiled(*_vectors(length)) == pytest.approx(function(*_vectors(length)), rel=1e-11)
    assert "parallel loop" in str(compiled.explain(*_vectors(100_000)))
    x, ids = _vectors(3000)
    with pytest.raises(IndexError):
        compiled(x, np.where(np.arange(3000) > 2500, 3000, ids))

    def scaled(scale):
        return compiled(scale * x, ids)

    above, middle, below = (function((1 + step) * x, ids) for step in (1e-6, 0, -1e-6))
    assert float(ct.jit(ct.grad(scaled))(1.0)) == pytest.approx((above - below) / 2e-6, rel=1e-5)
    np.testing.assert_allclose(ct.vmap(scaled)(np.ones(2)), middle, rtol=1e-11)


def test_steps_that_write_single_elements_copy_nothing():
    def one_hot(ids, out):
        total = 0
        for i in prange(len(ids)):
            out[i, ids[i]] = 1
            total += ids[i]
        return total

    arguments = np.arange(50_000) % 7, np.zeros((50_000, 7))
    assert agrees(one_hot, arguments).explain(*arguments).peak_bytes < 10_000


@pytest.mark.parametrize(("outer", "length"), [(prange, 2000), (range, 5)])
def test_an_inner_sum_leaves_the_threads_to_the_loop_round_it(outer, length):
    def row_sums(a, out):
        for i in outer(len(a)):
            total = 0.0
            for j in prange(a.shape[1]):
                total += a[i, j]
            out[i] = total

    calls = [(np.resize(A, (50 + more, length + more)), np.zeros(50 + more)) for more in (0, 1)]
    listing = str(agrees(row_sums, *calls).explain(*calls[1]))
    assert "parallel loop of n0" in listing and "1024" not in listing


def test_a_long_sum_takes_little_memory():
    @ct.njit
    def harmonic(x):
        total = 0.0
        for i in prange(len(x)):
            total += x[i] / (i + 1)
        return total

    x = np.ones(10**6)
    assert harmonic(x) == pytest.approx(math.log(x.size) + np.euler_gamma + 0.5 / x.size, rel=1e-13)
    assert 1000 < harmonic.explain(x).peak_bytes < x.nbytes // 100
