"""Loops outside `jit`: constants and lengths that vary compile nothing more, and each call gets its own."""

from collections import OrderedDict

import numpy as np
import pytest

import cotan as ct
from cotan._jit import eager
from cotan._runtime.cpu.executable import Executable

xs = np.random.default_rng(0).normal(size=(40, 3))


@pytest.fixture
def compiled(monkeypatch):
    graphs, build = [], Executable.__init__
    monkeypatch.setattr(eager, "_recent", OrderedDict())
    monkeypatch.setattr(Executable, "__init__", lambda self, graph: (graphs.append(graph), build(self, graph))[1])
    return graphs


def agrees(f, *args):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COTAN_DISABLE_JIT", "1")
        want = f(*args)
    for a, b in zip(ct.tree.leaves(f(*args)), ct.tree.leaves(want), strict=True):
        np.testing.assert_allclose(np.asarray(a), np.asarray(b), rtol=1e-12, atol=1e-14, strict=True)


def filtered(rate, rows):
    return ct.scan(lambda y, x: (y + rate * (x - ct.sin(y)),) * 2, ct.zeros(3), rows)


def test_new_floats_and_lengths_compile_once_more(compiled):
    for rate, length in [(0.1, 20), (0.2, 30), (0.0, 0), (1.0, 1), (-0.0, 40), (np.nan, 3), (0.1, 20)]:
        agrees(filtered, rate, xs[:length])
    assert len(compiled) == 2


def test_only_what_varies_becomes_an_argument(compiled):
    def decayed(rate):
        return ct.scan(lambda y, x: (y * rate + x / 3, None), ct.zeros(3), xs)

    for rate in (0.1, 0.2, 0.3):
        agrees(decayed, rate)
    first, second = compiled
    assert len(second.inputs) == len(first.inputs) + 1 and not second.symbols


@pytest.mark.parametrize("checkpoints", [None, 3])
def test_a_gradient_stops_compiling(compiled, checkpoints):
    def loss(rows):
        def step(y, x):
            return (y + (x - ct.sin(y)) / len(rows),) * 2

        return (ct.scan(step, ct.zeros(3), rows, checkpoints=checkpoints)[1] ** 2).sum()

    for length in (10, 11, 12, 1, 40):
        agrees(ct.grad(loss), xs[:length])
    assert len(compiled) == 4


def test_constants_reach_inner_loops_and_branches(compiled):
    def nested(a, b, column, steps):
        def step(y, _):
            y = ct.cond(y.argmax() == column, lambda y: y - a, lambda y: y * b + ct.asarray([a, b, 1.0]), y)
            return ct.while_loop(lambda y: abs(y).max() > 1 + a, lambda y: y * (b / 2), y), y

        return ct.scan(step, xs[0], length=steps)

    for arguments in [(0.3, 0.5, 0, 5), (0.4, 0.6, 1, 6), (0.7, 0.2, 2, 9), (0.2, 0.9, 0, 2)]:
        agrees(nested, *arguments)
    assert len(compiled) == 2


def test_a_varying_limit_and_index_still_raise():
    for limit in (9, 8, 7):
        assert ct.while_loop(lambda n: n < 7, lambda n: n + 1, 0, max_steps=limit) == 7
    with pytest.raises(ct.LoopLimitError):
        ct.while_loop(lambda n: n < 7, lambda n: n + 1, 0, max_steps=6)

    def shifted(shift):
        return ct.scan(lambda _, i: (None, ct.asarray(xs)[i + shift]), None, np.arange(38))

    for shift in (1, 2):
        agrees(shifted, shift)
    with pytest.raises(IndexError):
        shifted(3)


def test_constants_inside_a_custom_rule_are_told_apart():
    def run(scale):
        scaled = ct.custom_jvp(lambda x: x * scale)
        scaled.defjvp(lambda primals, tangents: (primals[0] * scale, tangents[0] * scale))
        return ct.scan(lambda y, x: (scaled(x) + y / scale, None), ct.zeros(3), xs)

    for scale in (2.0, 3.0, 4.0):
        agrees(run, scale)
