"""The distributions with parameters: seeded tests of fit, their gradients, and one stream however they are run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cotan as ct
from cotan import random

KEY, COUNT = random.key(11), 20_000


def fits(draws, distribution):
    return stats.kstest(np.asarray(draws), distribution.cdf).pvalue > 0.001


def counts_fit(draws, distribution):
    """Chi-square, over up to 20 bins of like probability."""
    cuts = np.unique(distribution.ppf(np.linspace(0.02, 0.98, 19)))
    cuts = cuts[distribution.sf(cuts) > 0]
    seen = np.bincount(np.searchsorted(cuts, np.asarray(draws)), minlength=len(cuts) + 1)
    return stats.chisquare(seen, np.diff([0, *distribution.cdf(cuts), 1]) * len(draws)).pvalue > 0.001


@pytest.mark.parametrize("a", [0.02, 0.5, 1.0, 2.5, 100.0, 1e12])
def test_gamma(a):
    assert fits(random.gamma(KEY, a, COUNT), stats.gamma(a) if a < 1e9 else stats.norm(a, a**0.5))


def test_shapes_so_small_that_a_gamma_variable_underflows():
    assert fits(-1e-6 * random.loggamma(KEY, 1e-6, COUNT), stats.expon())
    assert float(ct.mean(random.beta(KEY, 1e-6, 3e-6, COUNT))) == pytest.approx(0.25, abs=0.015)
    assert_allclose(random.dirichlet(KEY, np.full(3, 1e-6), COUNT).sum(1), 1)


@pytest.mark.parametrize(("a", "b"), [(0.3, 0.5), (2.0, 5.0), (1e5, 3.0)])
def test_beta_and_dirichlet(a, b):
    assert fits(random.beta(KEY, a, b, COUNT), stats.beta(a, b))
    assert fits(random.dirichlet(KEY, [b / 4, a, 3 * b / 4], COUNT)[:, 1], stats.beta(a, b))


@pytest.mark.parametrize("df", [0.2, 3.0, 1e8, np.inf])
def test_t(df):
    assert fits(random.t(KEY, df, COUNT), stats.t(df))


@pytest.mark.parametrize("bounds", [(-1, 2), (-np.inf, np.inf), (0, np.inf), (50, 51), (-np.inf, -300), (1, 1 + 1e-8)])
def test_truncated_normal(bounds):
    draws = np.asarray(random.truncated_normal(KEY, *bounds, COUNT))
    assert fits(draws, stats.truncnorm(*bounds)) and bounds[0] < draws.min() and draws.max() < bounds[1]


def test_rounding_does_not_reach_a_bound():
    draws = random.truncated_normal(KEY, 1, 1.01, COUNT, np.float16)
    assert draws.dtype == np.float16 and ct.min(draws) > 1 and ct.max(draws) < 1.01


def test_exponential():
    draws = random.exponential(KEY, COUNT, np.float32)
    assert draws.dtype == np.float32 and fits(draws, stats.expon())


@pytest.mark.parametrize("lam", [0.05, 1.0, 9.9, 10.0, 31.5, 1e4, 1e15])
def test_poisson(lam):
    draws = random.poisson(KEY, lam, 5 * COUNT)
    assert draws.dtype == np.int64
    assert counts_fit(draws, stats.poisson(lam)) if lam < 1e9 else fits(draws, stats.norm(lam, lam**0.5))


@pytest.mark.parametrize(
    ("n", "p"), [(1, 0.3), (19, 0.5), (20, 0.5), (100, 0.97), (300, 0.7), (1e12, 2e-11), (1e14, 0.3)]
)
def test_binomial(n, p):
    draws = random.binomial(KEY, n, p, 5 * COUNT)
    mean, variance = n * p, n * p * (1 - p)
    assert counts_fit(draws, stats.binom(n, p)) if mean < 1e9 else fits(draws, stats.norm(mean, variance**0.5))


def test_the_ends_of_the_parameters_and_beyond():
    assert_array_equal(random.gamma(KEY, [0, np.inf, -1, np.nan]), [0, np.inf, np.nan, np.nan])
    assert_array_equal(random.poisson(KEY, [0, -1, np.nan]), [0, -1, -1])
    assert_array_equal(random.binomial(KEY, [5, 5, 0, -1, 5], [0, 1, 0.5, 0.5, 1.5]), [0, 5, 0, np.nan, np.nan])
    assert_array_equal(random.truncated_normal(KEY, [2, 2], [2, 1]), [2, np.nan])
    with pytest.raises(OverflowError, match="does not fit in int8"):
        random.poisson(KEY, 1000, dtype=np.int8)
    with pytest.raises(ct.ShapeError, match="random.gamma"):
        random.gamma(KEY, np.ones(3), 4)


@pytest.mark.parametrize("method", ["cholesky", "eigh", "svd"])
def test_multivariate_normal(method):
    mean, cov = np.array([1.0, -2.0]), np.array([[2.0, 0.9], [0.9, 1.0]])
    draws = np.asarray(random.multivariate_normal(KEY, mean, cov, COUNT, method=method))
    assert fits((draws - mean) @ [1, -2], stats.norm(0, 2.4**0.5))
    assert_allclose(np.cov(draws.T), cov, atol=0.06)
    ct.check_grads(lambda *given: random.multivariate_normal(KEY, *given, 3, method=method), (mean, cov))
    assert random.multivariate_normal(KEY, mean, np.stack([cov] * 3), method=method).shape == (3, 2)


def test_a_singular_covariance():
    draws = random.multivariate_normal(KEY, np.zeros(3), np.ones((3, 3)), 5, method="eigh")
    assert_allclose(draws[:, 0], draws[:, 2], atol=1e-7, equal_nan=False)


def test_choice():
    def is_like(draws, chances):
        return stats.chisquare(np.bincount(np.asarray(draws)), np.multiply(chances, len(draws))).pvalue > 0.001

    weights = np.array([1.0, 0.0, 3.0, 4.0])
    assert is_like(random.choice(KEY, 4, COUNT), [0.25] * 4)
    assert is_like(random.choice(KEY, np.array([0, 9, 1, 2]), COUNT, p=weights), [1 / 8, 3 / 8, 4 / 8])
    pairs = ct.vmap(lambda key: random.choice(key, 3, 2, False, [1, 3, 4]))(random.split(KEY, COUNT))
    assert is_like(pairs[:, 1], [3 / 40 + 1 / 8, 3 / 56 + 3 / 8, 4 / 56 + 12 / 40]) and ct.all(
        pairs[:, 0] != pairs[:, 1]
    )
    assert sorted(random.choice(KEY, 6, (2, 3), replace=False).ravel().tolist()) == list(range(6))
    assert random.choice(KEY, np.ones((2, 5, 3)), (4, 1), axis=1).shape == (2, 4, 1, 3)
    for arguments in (3, 4, False), (0, 1), (4, 4, False, weights), (4, 1, True, -weights):
        with pytest.raises(ValueError, match="random.choice"):
            random.choice(KEY, *arguments)


@pytest.mark.parametrize("a", [0.05, 0.9, 4.0, 3000.0])
def test_a_gamma_draw_moves_as_its_quantile_does(a):
    def draw(a):
        return random.gamma(KEY, a, 8)

    def slope(a):
        return ct.jvp(draw, (a,), (1.0,))[1]

    level, step = stats.gamma.cdf(np.asarray(draw(a)), a), 1e-4 * min(a, a**0.5 * 10)
    behind, here, ahead = (stats.gamma.ppf(level, a + sign * step) for sign in (-1, 0, 1))
    assert_allclose(slope(a), (ahead - behind) / (2 * step), rtol=1e-4)
    assert_allclose(ct.jacrev(slope)(a), (ahead - 2 * here + behind) / step**2, rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize(
    ("statistic", "parameters", "slopes"),
    [
        (lambda a, b: random.beta(KEY, a, b, COUNT), (0.5, 1.5), (3 / 8, -1 / 8)),
        (lambda a, b: random.dirichlet(KEY, ct.stack([a, b]), COUNT)[:, 0], (0.5, 1.5), (3 / 8, -1 / 8)),
        (lambda df: random.t(KEY, df, COUNT) ** 2, (12.0,), (-0.02,)),
        (lambda a: random.loggamma(KEY, a, COUNT), (1e-4,), (1e8,)),
    ],
)
def test_gradients_of_expectations(statistic, parameters, slopes):
    gradient = ct.grad(lambda *given: statistic(*given).mean(), range(len(parameters)))
    assert_allclose(gradient(*parameters), slopes, rtol=0.06)


def test_the_gradient_in_the_bounds():
    ct.check_grads(lambda *bounds: random.truncated_normal(KEY, *bounds), (np.array([-1, 0.5, 40]), 41.0), order=2)
    slopes = ct.grad(lambda *bounds: random.truncated_normal(KEY, *bounds, COUNT).mean(), (0, 1))(0.0, np.inf)
    assert_allclose(slopes, [2 / np.pi, 0], rtol=0.02)


def draws(key, x):
    keys, n = random.split(key, 6), x.shape[0]
    gamma, slope = ct.jvp(lambda x: random.gamma(keys[0], x), (x,), (x,))
    counts = random.poisson(keys[1], x), random.binomial(keys[2], 60, x / 30), random.choice(keys[3], 2, n, p=[1, 2])
    return gamma, slope, *counts, random.truncated_normal(keys[4], -1, x), random.exponential(keys[5], n)


def test_the_stream_is_the_same_eager_compiled_symbolic_and_mapped():
    compiled = ct.jit(draws, shapes={"x": "n"})
    for n in (0, 1, 37):
        x = np.linspace(0.5, 29, n)
        eager = draws(KEY, x)
        ct.tree.map(lambda *pair: assert_allclose(*pair, rtol=1e-11), compiled(KEY, x), eager)
    mapped = ct.vmap(draws, (0, None))(ct.stack([random.key(0), KEY]), x)
    ct.tree.map(lambda lanes, want: assert_allclose(lanes[1], want, rtol=1e-11), mapped, eager)
    assert compiled.cache_info().traces == 1


def test_an_element_does_not_depend_on_the_others():
    assert_allclose(random.gamma(KEY, [2.0, 0.1, 9.0])[0], ct.jit(lambda: random.gamma(KEY, 2.0))(), rtol=1e-13)


def test_njit_draws_numpys_distributions_with_these_samplers():
    @ct.njit
    def sample(seed, n):
        rng = np.random.default_rng(seed)
        vectors = rng.dirichlet([1.0, 3.0], n), rng.multivariate_normal([0, 5], [[4, 2], [2, 1]], n)
        picks = rng.choice(np.arange(5.0), 5, replace=False), rng.choice(3), rng.choice([7, 8], p=[0.0, 1.0])
        return vectors, picks, rng.multinomial(n, [0.2, 0.0, 0.8]), rng.negative_binomial(3, 0.4, n)

    (shares, normals), (order, one, certain), counts, waits = sample(3, COUNT)
    assert fits(shares[:, 0], stats.beta(1, 3)) and fits(normals[:, 0], stats.norm(0, 2))
    assert_allclose(normals[:, 1], 5 + normals[:, 0] / 2, atol=1e-6)
    assert sorted(order) == [0, 1, 2, 3, 4] and one in range(3) and certain == 8
    assert counts.sum() == COUNT and counts[1] == 0 and counts[0] == pytest.approx(0.2 * COUNT, rel=0.06)
    assert counts_fit(waits, stats.nbinom(3, 0.4))
    with pytest.raises(ValueError, match="shape < 0"):
        ct.njit(lambda a: np.random.gamma(a))(-1.0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", ["eigh", "svd"])
@pytest.mark.parametrize("cov", [[[1.0, 2], [2, 1]], [[0.0, 1], [1, 0]]])
def test_an_indefinite_covariance_gives_nan(cov, method):
    assert ct.isnan(random.multivariate_normal(KEY, np.zeros(2), cov, method=method)).all()
