"""Optimisers, their masks and their schedules, against the formulas."""

from collections import OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cotan as ct
from cotan import nn, optim
from tests.support import numerics
from tests.support.numerics import noise
from tests.support.transform_helpers import eager_and_compiled


def close(actual, expected):
    numerics.close(actual, expected, rtol=1e-10, atol=1e-12)


def adam_by_hand(p, g, t, memory, decay):
    memory[:] = 0.9 * memory[0] + 0.1 * g, 0.999 * memory[1] + 0.001 * g * g
    return p - 0.1 * (memory[0] / (1 - 0.9**t) / (np.sqrt(memory[1] / (1 - 0.999**t)) + 1e-8) + decay * p)


def nesterov_by_hand(p, g, t, memory):
    memory[0] = 0.5 * memory[0] + g + 0.1 * p
    return p - 0.1 * (g + 0.1 * p + 0.5 * memory[0])


@eager_and_compiled
@pytest.mark.parametrize(
    ("optimizer", "by_hand"),
    [
        (optim.sgd(optim.exponential_decay(0.1, 1, 0.5)), lambda p, g, t, memory: p - 0.1 * 0.5 ** (t - 1) * g),
        (optim.sgd(0.1, momentum=0.5, nesterov=True, weight_decay=0.1), nesterov_by_hand),
        (optim.adam(0.1), lambda *state: adam_by_hand(*state, 0)),
        (optim.adamw(0.1, weight_decay=0.2), lambda *state: adam_by_hand(*state, 0.2)),
    ],
    ids=["sgd", "nesterov", "adam", "adamw"],
)
def test_optimizer_matches_its_formula(optimizer, by_hand, run):
    params = {"w": noise(3), "small": [np.ones(2, np.float16), np.float32(1)]}
    state, expected, memory, step = optimizer.init(params), params["w"], [0, 0], run(optimizer.step)
    for t in range(1, 5):
        params, state = step(params, ct.tree.map(ct.sin, params), state)
        expected = by_hand(expected, np.sin(expected), t, memory)
        close(params["w"], expected)
    assert [x.dtype for x in params["small"]] == [np.float16, np.float32]
    with pytest.raises(ValueError, match="but grads is"):
        optimizer.step(params, {"w": noise(3)}, state)
    with pytest.raises(ct.ShapeError, match=r"params\['w'\]: \[1\] does not match \[3\]"):
        optimizer.step(params, params | {"w": noise(1)}, state)


def test_schedules():
    steps = np.array([0, 1, 2, 4, 9])
    close(optim.linear_schedule(1, 3, 4)(steps), [1, 1.5, 2, 3, 3])
    close(optim.cosine_decay(3, 4, end=1)(steps), [3, 2 + np.sqrt(0.5), 2, 1, 1])
    close(optim.exponential_decay(1, 2, 0.5, staircase=True)(steps), [1, 1, 0.5, 0.25, 0.0625])
    close(optim.warmup(optim.linear_schedule(4, 0, 4), 2)(steps), [2, 4, 4, 2, 0])


def test_clip_by_global_norm():
    grads = {"a": np.array([3.0], np.float32), "b": np.array([0.0, 4.0])}
    clipped = optim.clip_by_global_norm(grads, 2.5)
    assert_array_equal(clipped["a"], np.array([1.5], np.float32), strict=True)
    close(clipped["b"], [0, 2])
    close(optim.clip_by_global_norm(grads, 9)["b"], [0, 4])
    close(ct.grad(lambda x: ct.sum(optim.clip_by_global_norm(x, 1.0)))(np.zeros(2)), [1, 1])


def test_masks_follow_the_keys_of_an_ordered_dict():
    params = OrderedDict(weight=1.0, bias=1.0, fixed=1.0)
    mask, frozen = ({name: name == chosen for name in params} for chosen in ("weight", "fixed"))
    optimizer = optim.sgd(0.25, weight_decay=1.0, mask=mask, frozen=frozen)
    moved, _ = optimizer.step(params, params, optimizer.init(params))
    assert {name: float(p) for name, p in moved.items()} == {"weight": 0.5, "bias": 0.75, "fixed": 1.0}


@pytest.mark.parametrize("make", [optim.adamw, optim.sgd])
def test_masks_choose_what_decays_and_what_moves(make):
    params = {"head": nn.Linear(np.ones((2, 3)), np.ones(2)), "body": [np.ones(4), np.ones(4)]}
    decayed = ct.tree.map_with_path(lambda path, p: path != "head.bias", params)
    for mask in decayed, lambda params: ct.tree.map(lambda p: p.ndim > 1, params):
        optimizer = make(0.1, weight_decay=0.5, mask=mask, frozen={"head": False, "body": True})
        grads = {"head": ct.tree.map(np.zeros_like, params["head"]), "body": params["body"]}
        moved, _ = ct.jit(optimizer.step)(params, grads, optimizer.init(params))
        assert_allclose(moved["head"].weight, 0.95)
        assert_allclose(np.concatenate([moved["head"].bias, *moved["body"]]), 1)
    assert optim.adam(0.1, frozen=True).init(params)["mean"]["head"].weight.size == 0
    with pytest.raises(ValueError, match="but mask is"):
        make(0.1, mask={"head": True}).step(params, params, make(0.1).init(params))
