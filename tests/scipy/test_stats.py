"""Distributions against SciPy's, their derivatives against differences, and their far tails against mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest
import scipy.stats

import cotan as ct
from tests.support.numerics import close, differences, noise
from tests.support.sweeps import only_in_sweep, sample_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
stats = ct.scipy.stats

# A row of shapes is one distribution. The first is typical, and the last has a bad parameter.
CONTINUOUS = {
    **dict.fromkeys(["norm", "cauchy", "laplace", "logistic", "halfnorm", "halfcauchy", "expon", "rayleigh"], ()),
    **dict.fromkeys(["gumbel_r", "gumbel_l", "maxwell", "uniform"], ()),
    **dict.fromkeys(["t", "lognorm", "weibull_min", "invweibull", "lomax", "pareto", "gompertz"], (2.5, 1, 0.4, 30, 0)),
    **dict.fromkeys(
        ["powerlaw", "gamma", "chi2", "chi", "nakagami", "invgamma", "loggamma"], (2.5, 1, 2, 0.4, 300, -1)
    ),
    **dict.fromkeys(["gennorm", "fisk", "truncexpon", "exponnorm", "invgauss"], (2.5, 1, 0.4, 8, 0)),
    **dict.fromkeys(["vonmises", "vonmises_line"], (2.5, 0.4, 20, -1)),
    **dict.fromkeys(["genpareto", "genextreme"], (0.3, 0, -0.4, 1, -1, np.inf)),
    **dict.fromkeys(["beta", "betaprime", "f"], ((2.5, 3.5), (1, 2), (2, 1), (0.4, 0.6), (300, 500), (1, 0))),
    "erlang": (3, 1, 0),
    "skewnorm": (2.5, 0, -0.5, -8, np.inf),
    "triang": (0.3, 0, 1, 1.5),
    "truncnorm": ((-1, 2), (3, np.inf), (-np.inf, 0.5), (-12, -11), (2, 1)),
    "loguniform": ((0.5, 3), (0.125, 1e4), (3, 2)),
}
DISCRETE = {
    "bernoulli": (0.3, 0, 1, 1.5),
    "geom": (0.3, 1e-3, 1, 0),
    "poisson": (3.5, 0, 400, -1),
    "zipf": (3.5, 6, 1),
    "binom": ((9, 0.3), (5, 0), (5, 1), (0, 0.5), (900, 0.6), (2.5, 0.5)),
    "nbinom": ((2.5, 0.3), (5, 1), (400, 0.6), (2, 0)),
    "randint": ((-2, 7), (3, 4), (3, 3)),
    "betabinom": ((9, 1.5, 2.5), (30, 0.2, 0.3), (9, 1, 0)),
    "hypergeom": ((30, 12, 9), (20, 15, 11), (5, 6, 2)),
}
COUNTS = {"binom": [0], "randint": [0, 1], "betabinom": [0], "hypergeom": [0, 1, 2]}  # shapes that must be whole
TAILS = ["cdf", "logcdf", "sf", "logsf"]


def columns(rows):
    return list(np.array(rows, float).reshape(len(rows), -1).T[:, :, None]) if rows else []


def test_every_distribution_is_tested():
    vectors = {"multivariate_normal", "multivariate_t", "dirichlet", "multinomial"}
    assert set(stats.__all__) == {*CONTINUOUS, *DISCRETE, *vectors}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_values(name):
    ours, theirs, shapes = getattr(stats, name), getattr(scipy.stats, name), columns(CONTINUOUS[name])
    assert ours.shapes == theirs.shapes
    q = np.array([np.nan, -0.1, 0, 1e-3, 0.2, 0.5, 0.9, 0.999, 1, 1.1])
    for method in {"exponnorm": ["ppf"], "invgauss": ["isf"], "vonmises_line": []}.get(name, ["ppf", "isf"]):
        close(getattr(ours, method)(q, *shapes, 1, 2), getattr(theirs, method)(q, *shapes, 1, 2), 1e-9, 1e-12)
    inside = np.nan_to_num(np.atleast_2d(theirs.ppf(q[2:-1], *shapes)), nan=0.5, posinf=np.inf, neginf=-np.inf)
    x = 1 + 2 * np.concatenate([inside, inside[:, :1] - 1, inside[:, -1:] + 1, inside[:, :1] * np.nan], axis=1)
    x = np.where(np.isinf(x), np.nan, x) if name == "vonmises" else x
    for method in ("pdf", "logpdf", *TAILS):
        got, want = (
            np.array(getattr(ours, method)(x, *shapes, loc=1, scale=2)),
            getattr(theirs, method)(x, *shapes, 1, 2),
        )
        if "pdf" in method:  # at infinity, some of SciPy's formulas give NaN
            want = np.where(np.isinf(x) & np.isnan(want), got, want)
            assert not np.isnan(got[0][np.isinf(x[0])]).any()
        np.testing.assert_allclose(got, want, 1e-9, 1e-14, err_msg=method)
    assert np.isnan(ours.cdf(0.5, *shapes, scale=np.array([0.0, -1.0]))).all()


@pytest.mark.parametrize("name", sample_of(DISCRETE, "bernoulli", "geom", "poisson", "randint"))
def test_discrete_values(name):
    ours, theirs, shapes = getattr(stats, name), getattr(scipy.stats, name), columns(DISCRETE[name])
    k = np.array([np.nan, -4, 0, 1, 2, 2.5, 3, 4, 6, 7, 10, 11, 13, 31, 250, 270, 400, 540])
    for method in ("pmf", "logpmf", *TAILS):
        points = k if "pmf" in method else np.floor(k)
        got, want = np.array(getattr(ours, method)(points, *shapes, loc=1)), getattr(theirs, method)(points, *shapes, 1)
        if method in ("logcdf", "logsf"):  # SciPy's are logarithms of rounded numbers
            got, want = np.exp(got), getattr(theirs, method[3:])(points, *shapes, 1)
        np.testing.assert_allclose(got[:-1], want[:-1], 1e-9, 1e-14, err_msg=method)
        assert np.isnan(got[-1]).all()
    close(ours.cdf(2.5, *shapes), ours.cdf(2, *shapes), 0)
    q = np.array([np.nan, -0.1, 0, 1e-3, 0.21, 0.51, 0.91, 0.9991, 1])
    low, high = theirs.support(*shapes)
    close(ours.ppf(q, *shapes), np.maximum(theirs.ppf(q, *shapes), np.where(q > 0, low, -np.inf)))
    first, k = [shape[0] for shape in shapes], np.minimum(low[0] + np.arange(9), high[0] - 1)
    close(ours.isf(theirs.sf(k, *first), *first), k)


def check_two_derivatives(f, operands):
    """Every element of `f` depends on the same element of each operand. One call moves all operands in turn."""
    operands, step = np.array(np.broadcast_arrays(*operands), float), 1e-5
    moves = np.eye(len(operands))[:, :, None] * step
    near = np.concatenate([operands[:, None] + moves, operands[:, None] - moves, operands[:, None]], axis=1)
    gradient = ct.grad(lambda xs: f(*xs).sum())

    def central(values):
        return (values[..., : len(operands), :] - values[..., len(operands) : -1, :]) / (2 * step)

    slopes = np.array(gradient(near))
    close(slopes[:, -1], central(np.array(f(*near))), 1e-6, 1e-8)
    direction = noise(*operands.shape)
    curvature = ct.jvp(gradient, (operands,), (direction,))[1]
    close(curvature, (central(slopes) * direction).sum(axis=1), 1e-5, 1e-6)


@pytest.mark.parametrize("name", sample_of(CONTINUOUS, "norm", "gamma", "weibull_min", "truncnorm"))
def test_continuous_derivatives(name):
    ours, shapes = getattr(stats, name), [shape[0, 0] for shape in columns(CONTINUOUS[name])]
    q = np.array([0.1, 0.8])
    x = getattr(scipy.stats, name).ppf(q, *shapes, 1, 2)

    def total(x, *parameters):
        methods = ["pdf", "logpdf", *TAILS]
        return sum((at + 1) * getattr(ours, method)(x, *parameters) for at, method in enumerate(methods))

    check_two_derivatives(total, [x, *shapes, 1, 2])
    if name not in ("vonmises", "vonmises_line", "exponnorm", "invgauss"):  # skewnorm has the same solver
        check_two_derivatives(ours.ppf if len(name) % 2 else ours.isf, [q, *shapes, 1, 2])


@pytest.mark.parametrize("name", sorted(DISCRETE.keys() - {"randint", "hypergeom"}))
def test_discrete_derivatives(name):
    ours, shapes = getattr(stats, name), [shape[0, 0] for shape in columns(DISCRETE[name])]
    fixed = len(COUNTS.get(name, []))
    k = np.array([0, 0] if name == "bernoulli" else [1, 5])

    def total(*moved):
        methods = ["pmf", "logpmf", *TAILS * (name != "betabinom")]
        return sum((at + 1) * getattr(ours, method)(k, *shapes[:fixed], *moved) for at, method in enumerate(methods))

    check_two_derivatives(total, [np.full(2, shape) for shape in shapes[fixed:]])


@pytest.mark.parametrize("name", CONTINUOUS)
def test_points_at_and_past_the_ends_spoil_no_gradient(name):
    ours, shapes = getattr(stats, name), [shape[0, 0] for shape in columns(CONTINUOUS[name])]
    if name == "vonmises":
        pytest.skip("it has no ends")
    low, high = getattr(scipy.stats, name).support(*shapes)
    x = np.array([-np.inf, low - 1, high + 1, np.inf] + [0.0] * int(low == 0))

    def total(parameters):
        *own, scale = parameters
        return sum(getattr(ours, method)(x, *own, scale=scale).sum() for method in ("pdf", "cdf", "sf"))

    parameters = np.array([*shapes, 1.0])
    expected = differences(lambda parameters: float(total(parameters)), parameters)
    close(ct.grad(total)(parameters), expected, 1e-6, 1e-9)
    close(ct.jvp(total, (parameters,), (np.ones_like(parameters),))[1], expected.sum(), 1e-6, 1e-9)


def test_derivative_of_a_summed_tail():
    slope = ct.jvp(lambda a: stats.betabinom.logsf(5, 9, a, 2.5), (1.5,), (1.0,))[1]
    close(slope, differences(lambda a: scipy.stats.betabinom.logsf(5, 9, a, 2.5), np.array(1.5)))


def test_slopes_at_the_ends_of_parameters():
    slope = lambda f, at: ct.grad(lambda x: f(x).sum())(np.asarray(at, float))  # noqa: E731
    close(slope(lambda mu: stats.poisson.pmf([0, 1, 2], mu), [0] * 3), [-1, 1, 0])
    close(slope(lambda mu: stats.poisson.logpmf(0, mu) + stats.poisson.logcdf([0, 1], mu), [0] * 2), [-2, -1])
    close(slope(lambda p: stats.binom.logpmf([0, 4], 4, p), [0, 1]), [-4, 4])
    close(slope(lambda p: stats.binom.pmf([1, 3], 4, p), [0, 1]), [4, -4])
    close(slope(lambda p: stats.binom.logcdf(0, 4, p), 0), -4)
    close(slope(lambda kappa: stats.vonmises.logpdf(1.0, kappa), 0), math.cos(1))
    close(slope(lambda c: stats.genpareto.logsf(3.0, c), 0), 4.5)
    close(slope(lambda a: stats.truncnorm.logpdf(1.0, a, np.inf), 0), 2 * scipy.stats.norm.pdf(0))
    for name, shapes in [("t", [3.0]), ("laplace", []), ("cauchy", []), ("gennorm", [1.5]), ("vonmises", [2.0])]:
        ours, peak = getattr(stats, name), getattr(scipy.stats, name).pdf(0, *shapes)
        close(slope(lambda x: ours.cdf(x, *shapes) + ours.logcdf(x, *shapes), 0), 3 * peak)  # noqa: B023
        close(slope(lambda q: ours.ppf(q, *shapes), 0.5), 1 / peak)  # noqa: B023
    assert np.isnan(slope(lambda scale: stats.norm.logpdf(1.0, 0.0, scale), -1))


def log_integral(density, start, *steps):
    """Relative to the density at `start`, since `mp.quad` has an absolute tolerance."""
    peak = density(mp.mpf(start))
    return mp.log(abs(mp.quad(lambda x: density(x) / peak, [start + mp.mpf(step) for step in (0, *steps)])) * peak)


def skewed(a):
    return lambda x: 2 * mp.npdf(x) * mp.ncdf(a * x)


FAR_TAILS = [
    ("norm", "logcdf", (-1e5,), lambda x: mp.log(mp.ncdf(x))),
    ("norm", "logcdf", (30,), lambda x: -mp.ncdf(-x)),
    ("gamma", "logsf", (1e6, 2.5), lambda x, a: mp.log(mp.gammainc(a, x, regularized=True))),
    ("gamma", "logcdf", (1e-200, 9.0), lambda x, a: a * mp.log(x) - mp.loggamma(a + 1)),
    ("gamma", "logpdf", (1e15 + 5e7, 1e15), lambda x, a: (a - 1) * mp.log(x) - x - mp.loggamma(a)),
    ("chi", "logcdf", (1e-200, 3.0), lambda x, df: df / 2 * mp.log(x * x / 2) - mp.loggamma(df / 2 + 1)),
    ("triang", "logcdf", (1e-200, 0.3), lambda x, c: mp.log(x * x / c)),
    ("poisson", "logpmf", (1e12, 1e12 + 3e6), lambda k, mu: k * mp.log(mu) - mu - mp.loggamma(k + 1)),
    ("poisson", "logcdf", (2, 5e3), lambda k, mu: mp.log(1 + mu + mu * mu / 2) - mu),
    ("binom", "logsf", (2998, 3000, 0.25), lambda k, n, p: (n - 1) * mp.log(p) + mp.log(p + n * (1 - p))),
    ("t", "logcdf", (-1e250, 1), lambda x, df: mp.log(mp.atan(-1 / x) / mp.pi)),
    ("t", "logpdf", (3, 1e18), lambda x, df: mp.log(mp.npdf(x))),
    ("t", "ppf", (1e-280, 1), lambda q, df: -1 / (mp.pi * q)),
    ("beta", "logsf", (0.75, 1, 4e3), lambda x, a, b: b * mp.log(1 - x)),
    ("f", "logsf", (1e40, 2, 40), lambda x, dfn, dfd: -dfd / 2 * mp.log1p(2 * x / dfd)),
    ("loggamma", "logcdf", (-5e3, 0.5), lambda x, c: c * x - mp.loggamma(c + 1)),
    ("loggamma", "ppf", (0.25, 1e-6), lambda q, c: (mp.log(q) + mp.loggamma(c + 1)) / c),
    ("gumbel_r", "logsf", (2e3,), lambda x: -x),
    ("weibull_min", "logcdf", (1e-100, 9), lambda x, c: c * mp.log(x)),
    ("truncnorm", "logpdf", (101, 100, np.inf), lambda x, a, b: mp.log(mp.npdf(x) / mp.ncdf(-a))),
    ("truncnorm", "cdf", (1e-12, 0, np.inf), lambda x, a, b: mp.erf(x / mp.sqrt(2))),
    ("skewnorm", "logcdf", (-20, 5), lambda x, a: log_integral(skewed(a), x, -0.02, -0.2)),
    ("skewnorm", "logcdf", (-1e-3, 1e3), lambda x, a: log_integral(skewed(a), x, -0.003, -0.012)),
    ("skewnorm", "logcdf", (-50, 0.01), lambda x, a: log_integral(skewed(a), x, -0.2, -2)),
    ("skewnorm", "cdf", (0, 1e8), lambda x, a: mp.atan(1 / a) / mp.pi),
    ("skewnorm", "logcdf", (-1.9, 1), lambda x, a: 2 * mp.log(mp.ncdf(x))),
    ("skewnorm", "logsf", (50, 5), lambda x, a: mp.log(2 * mp.ncdf(-x))),
    (
        "exponnorm",
        "logcdf",
        (-30, 1e3),
        lambda x, K: mp.log(mp.ncdf(x) - mp.exp((0.5 / K - x) / K) * mp.ncdf(x - 1 / K)),
    ),
    (
        "invgauss",
        "logsf",
        (1e7, 2),
        lambda x, mu: mp.log(mp.ncdf((1 - x / mu) / x**0.5) - mp.exp(2 / mu) * mp.ncdf((-1 - x / mu) / x**0.5)),
    ),
    (
        "vonmises",
        "logsf",
        (1, 1e4),
        lambda x, k: (
            log_integral(lambda t: mp.exp(k * mp.cos(t)), x, 1e-3, 1e-2) - mp.log(2 * mp.pi * mp.besseli(0, k))
        ),
    ),
]


@pytest.mark.parametrize(("name", "method", "args", "exact"), FAR_TAILS, ids=[f"{x[0]}.{x[1]}" for x in FAR_TAILS])
def test_far_tails(name, method, args, exact):
    with mp.workdps(20 if name in ("skewnorm", "vonmises") else 50):
        close(getattr(getattr(stats, name), method)(*args), float(exact(*map(mp.mpf, args))), 3e-13)


def test_quantiles_of_huge_counts():
    q = np.array([1e-200, 0.3, 1 - 1e-6])
    k = stats.poisson.ppf(q, 1e12)
    assert (stats.poisson.cdf(k, 1e12) >= q).all() and (stats.poisson.logcdf(k - 1, 1e12) < np.log(q)).all()
    close(stats.poisson.ppf(q, np.array([np.inf, np.nan, 1e300])), [np.inf, np.nan, 1e300], 1e-14)


@only_in_sweep
def test_compiled_in_float32_under_vmap():
    x, a = np.float32([[0.5, 2, 7], [1, 3, -1]]), np.float32([1.5, 4])

    def everything(stats, x, a):
        frozen = stats.gamma(a, scale=2)
        return frozen.logpdf(x), frozen.sf(x), stats.t.ppf(0.1, df=a), stats.poisson.ppf(0.7, 9 * a), stats.norm.cdf(x)

    found = ct.jit(ct.vmap(lambda x, a: everything(stats, x, a)))(x, a)
    for got, want in zip(found, everything(scipy.stats, x, a[:, None])):
        assert got.dtype == np.float32
        close(got, want.squeeze(), 1e-6)


def test_inside_njit():
    prior = scipy.stats.gamma(2.0, scale=3.0)

    def log_joint(mu, y):
        total = prior.logpdf(mu) + scipy.stats.t(4, loc=mu).logcdf(y).sum()
        for item in y:
            total += scipy.stats.norm.logpdf(item, mu, scale=2.0)
        return total + scipy.stats.multivariate_normal.logpdf(y, cov=mu * np.eye(len(y)))

    y, compiled = noise(3), ct.njit(log_joint)
    close(compiled(1.5, y), log_joint(1.5, y), 1e-12)
    close(ct.grad(compiled)(1.5, y), differences(lambda mu: log_joint(mu, y), np.array(1.5)))


def test_arguments_are_checked():
    with pytest.raises(TypeError, match=r"gamma.pdf: takes the parameters a, loc, scale, but a is missing"):
        stats.gamma.pdf(1.0)
    with pytest.raises(TypeError, match=r"poisson: takes the parameters mu, loc, .*scale"):
        stats.poisson(2.0, scale=2)
    with pytest.raises(ct.ShapeError, match=r"norm.cdf.*\[3\].*\[2\]"):
        stats.norm.cdf(np.zeros(3), np.zeros(2))
    with pytest.raises(ct.ShapeError, match="first axis"):
        stats.dirichlet.logpdf(np.ones((5, 3)) / 3, np.ones(3))
    frozen, theirs = stats.beta(2, b=3, scale=2), scipy.stats.beta(2, b=3, scale=2)
    close([*frozen.support(), *frozen.interval(0.9), frozen.median()], [0, 2, *theirs.interval(0.9), theirs.median()])


ROOT = noise(3, 3)
COVARIANCE, POINTS = ROOT @ ROOT.T + np.eye(3), noise(2, 4, 3, seed=1)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("multivariate_normal", (POINTS, np.arange(3.0), COVARIANCE)),
        ("multivariate_normal", (POINTS[0, :1], None, COVARIANCE)),
        ("multivariate_normal", (POINTS[0, 0], np.ones(3), np.array([1.0, 2, 3]))),
        ("multivariate_normal", (POINTS[0, 0], np.ones(3), 2.0)),
        ("multivariate_normal", (POINTS[0, 0], 1.0, 2.0)),
        ("multivariate_normal", (np.array([[1.0, 2], [1, 3]]), None, np.array([[1.0, 2], [2, 4]]), True)),
        ("multivariate_t", (POINTS, np.arange(3.0), COVARIANCE, 4.5)),
        ("dirichlet", (np.array([[0.2, 0.0], [0.3, 0.4], [0.5, 0.6]]), np.array([1.0, 0.5, 3]))),
        ("dirichlet", (np.array([0.2, 0.3]), np.array([2.0, 0.5, 3]))),
        ("multinomial", (np.array([[1, 2, 3], [0, 6, 0], [1, 1, 1], [7, -1, 0]]), 6, np.array([0.25, 0.75, 0]))),
        ("multinomial", (np.array([1, 2, 3]), 6, np.array([[0.25, 0.25, 0.5], [-0.5, 0.5, 1]]))),
    ],
)
def test_densities_of_vectors(name, args):
    for method in ("logpmf", "pmf") if name == "multinomial" else ("logpdf", "pdf"):
        want = getattr(getattr(scipy.stats, name), method)(*args)
        close(getattr(getattr(stats, name), method)(*args), want, 1e-12)
        close(getattr(getattr(stats, name)(*args[1:]), method)(args[0]), want, 1e-12)


@only_in_sweep
def test_derivatives_of_densities_of_vectors():
    def total(x, root, positive):
        simplex = ct.nn.softmax(x)
        return (
            stats.multivariate_normal.logpdf(x, positive, root @ root.T)
            + stats.multivariate_t.logpdf(x, positive, root @ root.T, positive[0])
            + stats.dirichlet.logpdf(simplex, positive)
            + stats.multinomial.logpmf([1, 0, 3], 4, simplex)
        )

    ct.check_grads(total, (POINTS[0, 0], ROOT + 3 * np.eye(3), np.array([2.5, 0.5, 4])), order=2)
    assert np.isnan(stats.multivariate_normal.logpdf(POINTS[0], cov=np.stack([-COVARIANCE] * 4))).all()
    close(
        stats.multivariate_t.pdf(POINTS, None, COVARIANCE, np.inf),
        stats.multivariate_normal.pdf(POINTS, cov=COVARIANCE),
    )
    assert stats.dirichlet.logpdf([0.5, 0.6], [2, 2]) == -np.inf


def test_a_frozen_distribution_takes_no_more_parameters():
    frozen = stats.gamma(2)
    for call in lambda: frozen.pdf(0.5, scale=2), lambda: frozen.cdf(1, 3), lambda: frozen.median(3), frozen.ppf:
        with pytest.raises(TypeError, match="parameters are frozen"):
            call()
    close(frozen.ppf(q=frozen.cdf(x=1.5)), 1.5)


def test_what_a_frozen_distribution_lacks_is_named():
    normal = stats.multivariate_normal(np.zeros(2))
    for call, name in (normal.rvs, "rvs"), (lambda: normal.cdf(np.zeros(2)), "cdf"):
        with pytest.raises(ct.UnsupportedError, match=f"multivariate_normal.{name} is not available"):
            call()


def test_intervals_of_several_confidences():
    found, wanted = stats.norm.interval([0.5, 0, -0.5, 1.5], 1), scipy.stats.norm.interval([0.5, 0], 1)
    np.testing.assert_allclose(found, np.pad(wanted, ((0, 0), (0, 2)), constant_values=np.nan))
    assert stats.norm.interval(0.9, np.float32(1))[0].dtype == np.float32


@pytest.mark.parametrize("allow_singular", [False, True])
def test_a_covariance_is_read_from_its_lower_triangle(allow_singular):
    def density(cov):
        return stats.multivariate_normal.logpdf(POINTS[0, 0], None, cov, allow_singular)

    close(density(np.tril(COVARIANCE)), scipy.stats.multivariate_normal.logpdf(POINTS[0, 0], None, COVARIANCE))
    ct.check_grads(density, (COVARIANCE,), order=1)
