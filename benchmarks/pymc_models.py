"""PyMC models of the usual kinds, on seeded data."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt


def eight_schools():
    effects, errors = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("offset", shape=8))
    pm.Normal("y", theta, errors, observed=effects)


def radon():
    """Varying intercepts and slopes, with data and dimensions that can be changed."""
    rng = np.random.default_rng(0)
    county, floor = rng.integers(85, size=919), rng.integers(2, size=919).astype(float)
    level = rng.normal(1.5, 0.3, 85)[county] - 0.7 * floor + rng.normal(0, 0.7, 919)
    pm.modelcontext(None).add_coord("county", np.arange(85))
    county, floor = pm.Data("county_of", county), pm.Data("floor", floor)
    intercept, slope = (
        pm.Normal(f"mu_{name}", 0, 2) + pm.HalfNormal(f"sd_{name}") * pm.Normal(name, dims="county") for name in "ab"
    )
    pm.Normal("y", intercept[county] + slope[county] * floor, pm.Exponential("sigma", 1), observed=level)


def horseshoe_logistic():
    rng = np.random.default_rng(1)
    features = rng.normal(size=(1000, 25))
    labels = rng.random(1000) < 1 / (1 + np.exp(-features[:, :3].sum(axis=1)))
    weights = pm.Normal("z", shape=25) * pm.HalfStudentT("local", 3, 1, shape=25) * pm.HalfNormal("scale")
    pm.Bernoulli("y", logit_p=pm.Normal("bias") + features @ weights, observed=labels)


def correlated_counts():
    """A negative binomial regression whose groups have correlated effects."""
    rng = np.random.default_rng(2)
    group, features = rng.integers(30, size=600), rng.normal(size=(600, 3))
    factor, _, _ = pm.LKJCholeskyCov("cov", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    effects = pm.Normal("mean", shape=3) + pm.Normal("z", shape=(30, 3)) @ factor.T
    rate = pt.exp(0.3 * (effects[group] * features).sum(axis=1))
    pm.NegativeBinomial("y", mu=rate, alpha=pm.Gamma("alpha", 2, 1), observed=rng.poisson(2, 600))


def stochastic_volatility():
    returns = np.random.default_rng(3).standard_t(5, 1000) / 100
    walk = pm.GaussianRandomWalk("walk", sigma=pm.Exponential("step", 10), init_dist=pm.Normal.dist(-4, 2), shape=1000)
    pm.StudentT("y", nu=pm.Exponential("nu", 0.1), sigma=pt.exp(walk), observed=returns)


def mixture():
    rng = np.random.default_rng(4)
    points = rng.normal(np.array([-3.0, 0, 4])[rng.integers(3, size=1000)], 1)
    centres = pm.Normal("centres", [-2, 0, 2], 3, transform=pm.distributions.transforms.ordered)
    weights, widths = pm.Dirichlet("weights", np.ones(3)), pm.HalfNormal("widths", shape=3)
    pm.NormalMixture("y", w=weights, mu=centres, sigma=widths, observed=points)


def gaussian_process():
    rng = np.random.default_rng(5)
    x = np.sort(rng.uniform(0, 10, 100))
    kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
    y = np.sin(x) + rng.normal(0, 0.2, 100)
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X=x[:, None], y=y, sigma=pm.HalfNormal("noise"))


def censored_survival():
    rng = np.random.default_rng(6)
    features = rng.normal(size=(500, 4))
    times = np.minimum(rng.weibull(1.5, 500) * np.exp(features @ [0.5, -0.3, 0, 0.2]), 2)
    lifetime = pm.Weibull.dist(pm.Gamma("shape", 2, 1), pt.exp(pm.Normal("bias") + features @ pm.Normal("w", shape=4)))
    pm.Censored("y", lifetime, lower=None, upper=2, observed=times)


def garch():
    """PyMC writes it with a scan."""
    returns = np.random.default_rng(7).normal(size=1000)
    omega, alpha, beta = pm.HalfNormal("omega"), pm.Beta("alpha", 2, 8), pm.Beta("beta", 4, 4)
    pm.GARCH11("y", omega=omega, alpha_1=alpha, beta_1=beta, initial_vol=1.0, observed=returns)


def hidden_markov():
    """The forward algorithm as a scan."""
    rng = np.random.default_rng(8)
    signal = rng.normal(np.repeat(rng.integers(3, size=30), 10), 0.5)
    transitions = pt.log(pm.Dirichlet("transitions", np.ones((3, 3)) + 4 * np.eye(3)))
    emissions = pm.logp(pm.Normal.dist(pm.Normal("levels", [0, 1, 2]), pm.HalfNormal("noise")), signal[:, None])
    forward = pytensor.scan(
        lambda emission, before, transitions: emission + pt.logsumexp(before[:, None] + transitions, axis=0),
        sequences=[emissions[1:]],
        outputs_info=[emissions[0]],
        non_sequences=[transitions],
        return_updates=False,
    )
    pm.Potential("y", pt.logsumexp(forward[-1]))


MODELS = {
    define.__name__: define
    for define in (
        eight_schools,
        radon,
        horseshoe_logistic,
        correlated_counts,
        stochastic_volatility,
        mixture,
        gaussian_process,
        censored_survival,
        garch,
        hidden_markov,
    )
}


def build(define):
    with pm.Model() as model:
        define()
    return model


def log_density_and_gradient(model, mode):
    """The function that PyMC's NUTS calls, and a point near the start."""
    with model:
        start = model.initial_point(0)
        compiled = model.logp_dlogp_function(ravel_inputs=True, initial_point=start, mode=mode)
    compiled.set_extra_values({})
    function = compiled._pytensor_function
    function.trust_input = True
    point = np.concatenate([start[x.name].ravel() for x in model.continuous_value_vars])
    return function, point + np.random.default_rng(0).uniform(-0.3, 0.3, point.size)
