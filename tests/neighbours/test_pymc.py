"""PyMC's models and samplers in the mode COTAN."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import cotan as ct
from tests.support.paths import ROOT

pm = pytest.importorskip("pymc")

import pytensor  # noqa: E402
import pytensor.tensor as pt  # noqa: E402
from pytensor.compile.mode import Mode  # noqa: E402

import cotan.pytensor  # noqa: E402
from benchmarks.pymc_models import MODELS, build, eight_schools, log_density_and_gradient  # noqa: E402

PYTHON = Mode("vm", "fast_run").excluding("fusion", "inplace")
rng = np.random.default_rng(0)
DATA, RING = rng.normal(size=20), np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0)


def truncated_and_censored():
    a, b = pm.HalfNormal("a"), pm.HalfNormal("b")
    pm.Truncated("t", pm.Gamma.dist(a + 1, b), upper=5, observed=abs(DATA))
    pm.Censored("c", pm.StudentT.dist(a + 2, mu=b), lower=-1, upper=1, observed=DATA.clip(-1, 1))
    pm.TruncatedNormal("n", a, b, lower=-4, observed=DATA)


def categories():
    cuts = pm.Normal("cuts", [-1, 1], transform=pm.distributions.transforms.ordered)
    pm.OrderedLogistic("o", eta=pm.ZeroSumNormal("z", shape=20), cutpoints=cuts, observed=rng.integers(3, size=20))
    pm.DirichletMultinomial("d", 6, pm.Exponential("a", 1, shape=3), observed=[[1, 2, 3], [6, 0, 0]])
    pm.ZeroInflatedPoisson("p", pm.Beta("psi", 2, 2), 2.0, observed=[0, 0, 3])
    pm.Interpolated("i", np.linspace(-1, 1, 9), 1.1 - np.linspace(-1, 1, 9) ** 2)


def matrices():
    pm.CAR("car", np.zeros(6), RING, pm.Uniform("alpha"), pm.Exponential("tau", 1))
    pm.MvStudentT("t", 4, mu=np.zeros(3), scale=np.eye(3) + pm.HalfNormal("s"), observed=DATA[:18].reshape(6, 3))
    kernel = pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 1))
    pm.Normal("y", pm.gp.HSGP(m=[8], c=2, cov_func=kernel).prior("f", X=DATA[:, None]), observed=DATA)


def series_with_gaps():
    rho = pm.Normal("rho", shape=2)
    level = pm.AR("level", rho, init_dist=pm.Normal.dist(shape=2), shape=20)
    pm.Normal("y", level, observed=np.ma.masked_greater(DATA, 1))

    def walk(step, size):
        def advance(x, step):
            following = pm.Normal.dist(pt.tanh(x), step)
            return following, pm.pytensorf.collect_default_updates([following])

        return pytensor.scan(advance, outputs_info=[pt.zeros(())], non_sequences=[step], n_steps=20)[0]

    pm.CustomDist("walk", pm.HalfNormal("step"), dist=walk, observed=DATA)


OTHERS = {f.__name__: f for f in (truncated_and_censored, categories, matrices, series_with_gaps)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("define", (MODELS | OTHERS).values(), ids=MODELS | OTHERS)
def test_log_density_and_gradient(define):
    model = build(define)
    function, point = log_density_and_gradient(model, "COTAN")
    with pytensor.config.change_flags(mode=PYTHON):
        expected = log_density_and_gradient(model, PYTHON)[0](point)
    for found, wanted in zip(function(point), expected):
        assert np.isfinite(wanted).all()
        assert_allclose(found, wanted, rtol=1e-9, atol=1e-11 * np.abs(wanted).max())
    for wild in (1e4, -1e4, np.inf, np.nan):  # what a diverging trajectory reaches
        assert not function(np.full_like(point, wild))[0] > 0


def test_a_parameter_out_of_bounds_inside_a_scan_is_rejected():
    scale = pt.scalar()
    terms = pytensor.scan(lambda y: pm.logp(pm.Normal.dist(0, scale * y**2), y), [DATA], return_updates=False)
    assert terms.sum().eval({scale: -1.0}, mode="COTAN") == -np.inf


@ct.njit
def decayed(rate, times):
    options = {"rtol": 1e-10, "atol": 1e-12, "max_steps": 1000}
    return solve_ivp(lambda t, y: -rate * y**2, (0.0, times[-1]), np.ones(1), t_eval=times, **options).y[0]


def test_an_ode_has_the_gradient_of_its_exact_solution_and_is_solved_once():
    times = np.linspace(0.1, 5, 20)

    def compiled(solution):
        with pm.Model() as model:
            pm.Normal("y", solution(pm.HalfNormal("rate"), times), 0.1, observed=DATA)
        return log_density_and_gradient(model, "COTAN")

    def loops(graph):
        return sum(node.op.name == "loop" for node in graph.walk())

    function, point = compiled(cotan.pytensor.as_op(decayed))
    for found, exact in zip(function(point), compiled(lambda rate, times: 1 / (1 + rate * times))[0](point)):
        assert_allclose(found, exact, rtol=1e-7)
    assert np.isnan(function(np.array([800.0]))[0])  # the rate overflows
    alone = ct.jit(ct.value_and_grad(lambda rate: ct.sum(decayed(rate, times) ** 2))).explain(1.0)
    (code,) = function.vm._calls
    assert loops(code.executable.graph) <= str(alone.graph).count("= loop(")


def assert_is_the_published_posterior(posterior):
    """The means of posteriordb's reference draws for these priors, within about four standard errors."""
    assert_allclose([posterior["mu"].mean(), posterior["tau"].mean()], [4.41, 3.60], atol=0.35)
    assert_allclose(
        posterior["theta"].mean(("chain", "draw")), [6.15, 4.94, 3.91, 4.80, 3.61, 4.05, 6.32, 4.88], atol=0.55
    )


def test_chains_in_processes_and_posterior_prediction():
    options = {"compile_kwargs": {"mode": "COTAN"}, "progressbar": False, "random_seed": 1}
    with build(eight_schools):
        trace = pm.sample(1000, tune=400, chains=2, cores=2, compute_convergence_checks=False, **options)
        predicted = pm.sample_posterior_predictive(trace, **options).posterior_predictive["y"].values
    assert_is_the_published_posterior(trace.posterior)
    noise = (predicted - trace.posterior["theta"].values) / [15, 10, 16, 11, 9, 11, 10, 18]
    assert_allclose([noise.mean(), noise.std()], [0, 1], atol=0.03)


def test_nutpie_on_threads():
    nutpie = pytest.importorskip("nutpie")
    compiled = cotan.pytensor.nutpie_model(build(eight_schools))
    trace = nutpie.sample(compiled, draws=2000, chains=4, cores=2, seed=1, progress_bar=False)
    assert_is_the_published_posterior(trace.posterior)


def test_nutpie_with_new_data_and_with_points_that_fail():
    nutpie = pytest.importorskip("nutpie")
    with pm.Model():
        mean = pm.Normal("mean", 0, 100, initval=0.0)
        pm.Normal("y", pytensor.raise_op.Assert("low")(mean, mean > -1.5), 1, observed=pm.Data("data", np.zeros(1)))
        compiled = cotan.pytensor.nutpie_model()

    def draws(compiled):
        return nutpie.sample(compiled, chains=2, seed=1, progress_bar=False).posterior["mean"].values

    assert -1.5 < draws(compiled).min() < -1.2
    assert_allclose(draws(compiled.with_data(data=np.full(100, 3.0))).mean(), 3, atol=0.02)
    with pytest.raises(ct.Error, match="named 'date'"):
        compiled.with_data(date=[1.0])


def test_the_example_fits_an_epidemic_through_solve_ivp():
    pytest.importorskip("nutpie")
    example = runpy.run_path(str(ROOT / "examples/pymc_epidemic.py"))
    posterior = example["main"](draws=200)
    for name, truth in example["TRUTH"].items():
        assert abs(posterior[name].mean() - truth) < 4 * posterior[name].std() < truth
