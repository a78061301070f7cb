"""The scientific examples, at small sizes, against what made their data."""

import runpy
from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose, assert_array_less
from scipy.special import softmax

from tests.support.paths import ROOT


def example(name):
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / f"{name}.py")))


def test_state_space_model_recovers_its_parameters():
    model = example("state_space")
    estimates, errors = model.main(steps=1000)
    assert_array_less(errors, 0.03)
    assert_array_less(abs(estimates - model.TRUTH), 4 * errors)


def test_poisson_inverse_problem_finds_the_conductivity():
    assert example("poisson_inverse").main(n=16) < 0.2


def test_gaussian_process_finds_the_noise_and_covers_the_signal():
    model = example("gaussian_process")
    noise, queries, mean, deviation = model.main(points=120)
    assert_allclose(noise, model.NOISE, rtol=0.2)
    assert_array_less(deviation, model.NOISE)
    assert_array_less(abs(mean - model.signal(queries)), 4 * deviation)


def test_hmc_agrees_with_importance_sampling():
    model = example("hmc")
    positions, acceptance = model.main(points=100, draws=4000)
    assert abs(acceptance - model.TARGET_ACCEPTANCE) < 0.15

    features, labels = model.make_data(100)
    unit = np.random.default_rng(0).standard_normal((30_000, 4))
    weights = positions.mean(axis=0) + 1.5 * unit @ np.linalg.cholesky(np.cov(positions.T)).T
    logits = weights @ features.T
    log_posterior = (labels * logits - np.logaddexp(0, logits)).sum(axis=1) - 0.5 * ((weights / 10) ** 2).sum(axis=1)
    shares = softmax(log_posterior + 0.5 * (unit**2).sum(axis=1))
    mean = shares @ weights
    deviation = np.sqrt(shares @ (weights - mean) ** 2)
    assert_array_less(abs(positions.mean(axis=0) - mean), 0.1 * deviation)
    assert_allclose(positions.std(axis=0), deviation, rtol=0.1)


def test_dosing_model_recovers_its_parameters():
    model = example("dosing")
    estimates, errors = model.main(patients=20)
    assert_array_less(errors, 0.2 * model.TRUTH)
    assert_array_less(abs(estimates - model.TRUTH), 3 * errors)
