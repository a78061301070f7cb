"""Long sorts in generated code, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cotan as ct
from cotan._codegen.llvm.routines.sorting import Sorting
from tests.support.matrices import calls_python, use_processor


def both(x):
    return ct.sort(x), ct.argsort(x)


def check(compiled, x):
    values, order = compiled(x)
    expected = np.argsort(x.astype(np.float32) if x.dtype == ct.bfloat16 else x, stable=True)
    assert_array_equal(order, expected)
    assert values.dtype == x.dtype
    assert_array_equal(
        *(
            np.asarray(y).astype(x.dtype if x.dtype.kind in "iu" else complex)
            for y in (values, np.take_along_axis(x, expected, -1))
        )
    )


def patterns(n, rng):
    ramp, x = np.arange(n, dtype=float), rng.standard_normal(n)
    yield from (x, ramp, -ramp, np.minimum(ramp, n - ramp), ramp % 16, np.ones(n), np.round(x), np.full(n, np.nan))
    yield rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45, -1e-45], n)
    yield np.where(x > 2, -1e30, 1 + np.round(x * 50) * 2.0**-52)  # told apart by their last bits alone


@pytest.mark.parametrize("dtype", ["d", "f"])
@pytest.mark.parametrize("cpu", ["", "haswell", "x86-64"])
def test_any_length_and_pattern(cpu, dtype, monkeypatch):
    use_processor(cpu, monkeypatch)
    compiled, rng = ct.jit(both, shapes={"x": "rows n"}), np.random.default_rng(0)
    for n in (0, 1, 2, 17, 63, 64, 65, 127, 128, 129, 191, 192, 193, 256, 257, 383, 384, 385, 1000, 5003):
        x = np.stack([*patterns(n, rng)]).astype(dtype)
        check(compiled, x)
    assert not calls_python(compiled, x)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.uint32, np.int64, np.uint64, np.float16, ct.bfloat16])
def test_every_bit_pattern_of_a_dtype(dtype):
    raw = np.random.default_rng(0).integers(0, 2 if dtype is bool else 256, (400, np.dtype(dtype).itemsize), np.uint8)
    raw[:40, -1], raw[:40, :-1] = 1 if dtype is bool else 127, 255
    with np.errstate(invalid="ignore"):
        check(ct.jit(both), raw.view(dtype)[:, 0])


def test_complex_numbers_axes_and_gradients():
    rng = np.random.default_rng(0)
    check(ct.jit(both), rng.choice([0, 1, -1, np.nan], (100, 2)).view(complex)[:, 0])
    x, weights = rng.standard_normal((2, 2, 70, 3))
    gradient = ct.vmap(ct.grad(lambda x, w: ct.sum(ct.sort(x, axis=0, descending=True) * w)))
    assert_array_equal(ct.jit(gradient)(x, weights), gradient(x, weights))


def test_the_worst_pivots_leave_the_work_to_heapsort(monkeypatch):
    """With the first key of a sorted range as the pivot, each partition takes off a single value."""
    monkeypatch.setattr(Sorting, "_median_of_samples", lambda self, keys, count: keys.load(self.element))
    compiled = ct.jit(lambda x: ct.sort(x))
    for x in (np.arange(600_001), np.arange(600_001) // 3):
        assert_array_equal(compiled(x), x)
