"""Hyperparameters that are traced, batched or differentiated."""

import numpy as np
import pytest

import cotan as ct
from cotan import optim

START = {"w": np.array([1.0, -2.0, 0.0])}
OPTIMISERS = {
    "sgd": (lambda rate, momentum, decay: optim.sgd(rate, momentum, True, decay), [0.1, 0.9, 0.5]),
    "adamw": (optim.adamw, [0.1, 0.8, 0.9, 0.01, 0.5]),
    "schedule": (lambda rate, steps: optim.sgd(optim.warmup(optim.cosine_decay(rate, steps), steps)), [0.1, 3.5]),
}


def trained(opt, params=START):
    state = opt.init(params)
    for _ in range(2):
        params, state = opt.step(params, {"w": params["w"] ** 3}, state)
    return params["w"]


def test_hyperparameters_can_be_arguments():
    p = {"w": ct.ones(2)}

    @ct.jit
    def step(rate, decay):
        opt = optim.adamw(rate, weight_decay=decay)
        return opt.step(p, {"w": ct.zeros(2)}, opt.init(p))[0]

    np.testing.assert_allclose(step(0.1, 0.5)["w"], 0.95)


@pytest.mark.parametrize("name", OPTIMISERS)
def test_a_sweep_is_one_vmap_and_has_a_gradient(name):
    make, values = OPTIMISERS[name]
    sweep = np.outer([1, 0.5], values)
    found = ct.jit(ct.vmap(lambda row: trained(make(*row))))(sweep)
    np.testing.assert_allclose(found, [trained(make(*row)) for row in sweep.tolist()], rtol=1e-12)
    ct.check_grads(lambda row: trained(make(*row)), (sweep[0],))


def test_a_setting_of_zero_still_has_its_gradient():
    def after_one_step(decay):
        opt = optim.adamw(0.1, weight_decay=decay)
        return opt.step(START, {"w": np.zeros(3)}, opt.init(START))[0]["w"].sum()

    assert float(ct.grad(after_one_step)(0.0)) == pytest.approx(0.1)
    ct.check_grads(lambda momentum: trained(optim.sgd(0.1, momentum)), (0.0,))


def test_a_state_that_lacks_the_velocity_is_named():
    with pytest.raises(ValueError, match="no 'velocity'"):
        optim.sgd(0.1, ct.asarray(0.9)).step(START, START, optim.sgd(0.1).init(START))
