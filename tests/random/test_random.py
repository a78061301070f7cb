"""Random numbers: the cipher's published vectors, the distributions, and one stream however it is run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cotan as ct
from cotan import random

KEY, COUNT = random.key(7), 20_000


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        (0, 0, [0x6B200159, 0x99BA4EFE]),
        (2**64 - 1, 2**64 - 1, [0x1CB996FC, 0xBB002BE7]),
        (0x13198A2E03707344, 0x243F6A8885A308D3, [0xC4923A9C, 0x483DF7A0]),
    ],
)
def test_known_answers_of_threefry(key, counter, expected):
    assert_array_equal(random.fold_in(random.key(key), counter), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_distributions(dtype):
    normal, uniform = np.asarray(random.normal(KEY, COUNT, dtype)), np.asarray(random.uniform(KEY, COUNT, dtype, -1, 3))
    assert normal.dtype == uniform.dtype == dtype
    assert stats.kstest(normal, "norm").pvalue > 0.001
    assert stats.kstest(uniform, "uniform", (-1, 4)).pvalue > 0.001
    assert stats.pearsonr(normal[1:], normal[:-1]).pvalue > 0.001


@pytest.mark.parametrize("dtype", [np.float16, ct.bfloat16])
def test_uniform_never_rounds_up_to_its_open_end(dtype):
    assert float(ct.max(random.uniform(KEY, COUNT, dtype))) < 1
    assert float(ct.max(random.uniform(KEY, COUNT, dtype, 7, 8))) < 8


def test_discrete_distributions():
    def fits(draws, chances):
        counts = np.bincount(np.asarray(draws).astype(int), minlength=len(chances))
        return stats.chisquare(counts, np.multiply(chances, counts.sum())).pvalue > 0.001

    assert fits(random.bernoulli(KEY, 0.2, COUNT), [0.8, 0.2])
    assert fits(random.randint(KEY, COUNT, -2, 3) + 2, [0.2] * 5)
    assert fits(random.randint(KEY, COUNT, 0, 256, np.uint8), [1 / 256] * 256)
    assert fits(random.randint(KEY, COUNT, -(2**63), 2**62) // 2**62 + 2, [1 / 3] * 3)
    assert fits(random.categorical(KEY, np.array([0, np.log(3), -np.inf]), shape=[COUNT]), [0.25, 0.75, 1e-12])
    orders = ct.vmap(lambda key: random.permutation(key, 3))(random.split(KEY, 3000))
    assert fits(np.unique(np.asarray(orders), axis=0, return_inverse=True)[1], [1 / 6] * 6)
    assert_array_equal(random.randint(KEY, 2, 5, np.array([5, 6])), [5, 5])


def test_randint_covers_the_whole_of_a_dtype():
    draws = np.asarray(random.randint(KEY, 64, -(2**63), 2**63))
    assert len(set(draws)) == 64
    assert draws.min() < -(2**62) < 2**62 < draws.max()


def test_permutation_moves_whole_rows():
    x = np.arange(40).reshape(2, 20)
    assert_array_equal(random.permutation(KEY, x, axis=1), x[:, np.asarray(random.permutation(KEY, 20))])


def draws(seed, x):
    keys, n = random.split(random.fold_in(random.key(seed), 3), 6), x.shape[0]
    exact = [
        random.uniform(keys[0], (n, 2), np.float32),
        random.bernoulli(keys[1], 0.3, n),
        random.randint(keys[2], n, 0, n),
        random.categorical(keys[3], ct.zeros((n, 5))),
        random.permutation(keys[4], n),
    ]
    return exact, random.normal(keys[5], n)


def test_the_stream_is_the_same_eager_compiled_symbolic_and_mapped():
    compiled = ct.jit(draws, shapes={"x": "n"})
    for n in (37, 1, 0):
        x = np.zeros(n)
        exact, normal = draws(5, x)
        mapped = ct.tree.map(lambda lanes: lanes[1], ct.vmap(draws, (0, None))(np.array([4, 5]), x))
        for other_exact, other_normal in (compiled(5, x), mapped):
            ct.tree.map(assert_array_equal, other_exact, exact)
            assert_allclose(other_normal, normal, rtol=1e-13, atol=1e-15)
    assert compiled.cache_info().traces == 1


def test_bad_arguments():
    with pytest.raises(TypeError, match="ct.random.key"):
        random.normal(0, 3)
    with pytest.raises(TypeError, match="must be an integer"):
        random.key(0.5)
    with pytest.raises(ValueError, match="does not fit in uint8"):
        random.randint(KEY, 3, 0, 257, np.uint8)
    with pytest.raises(ct.ShapeError, match="cannot be -1"):
        random.uniform(KEY, -1)


def test_permutation_shuffles_any_sequence():
    assert_array_equal(random.permutation(KEY, range(3, 9)), random.permutation(KEY, np.arange(3, 9)), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_uniform_over_a_range_whose_width_overflows(dtype):
    top = np.finfo(dtype).max
    draws = np.asarray(random.uniform(KEY, 2000, dtype, -top, top))
    assert stats.kstest(draws / top, "uniform", (-1, 2)).pvalue > 0.001


@pytest.mark.parametrize("transform", [lambda f: f, ct.jit], ids=["eager", "jit"])
def test_randint_holds_arrays_to_the_range_of_its_dtype(transform):
    draw = transform(lambda low, high: random.randint(KEY, 3, low, high, np.uint8))
    assert_array_equal(draw(np.array(255), np.array([256])), [255] * 3)
    assert_array_equal(draw(np.array(2), np.array([-1])), [2] * 3)  # an empty range
    for low, high in (0, 257), (-1, 5), (256, 256):
        with pytest.raises(OverflowError, match="does not fit in uint8"):
            draw(np.array(low), np.array([high]))


def test_a_traced_integer_may_be_a_size():
    draw = ct.jit(lambda n: (random.uniform(KEY, n), random.permutation(KEY, n)))
    ct.tree.map(assert_array_equal, draw(np.array(5)), (random.uniform(KEY, 5), random.permutation(KEY, 5)))
