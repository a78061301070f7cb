"""The like steps of a long Python loop compile as one, and give what they give eagerly."""

import random

import numpy as np
import pytest

import cotan as ct
from cotan._compiler.graph import rerolling
from cotan._core.tensor import type_of
from cotan._core.trace import trace_function
from cotan._ir.verify import verify
from cotan._transforms.engine.running import run_graph
from tests.support.transform_helpers import assert_close, normal

DATA = normal(400, 3, seed=1)
SEEDS = 30


def euler(p, steps):
    x = p
    for _ in range(steps):
        x = x + 0.01 * ct.sin(x * p)
    return x.sum()


def leapfrog(p, steps):
    """Reads two and three steps back, and returns values from before the last step."""
    xs = [p, p * 0.9, p * 0.8]
    for _ in range(steps):
        xs.append(0.5 * xs[-2] + ct.cos(xs[-1]) * 0.3 - 0.1 * xs[-3] * p)
    return (xs[-1] * xs[-2] + xs[-4] + xs[-7] + xs[5]).sum()


def driven(p, steps):
    """Constants and rows that differ from step to step."""
    x, data = p, ct.asarray(DATA)
    for t in range(steps):
        x = ct.tanh(x * (t / steps) + data[399 - t] * p[1] + data[t, 1] + ct.asarray([t, 0.0, 1.0]) / 500)
    return x.sum()


def recurrent(p, steps):
    w = ct.sin(ct.outer(ct.tile(p, 4), ct.arange(12.0))) / 4
    h, loss = w[0], 0.0
    for _ in range(steps):
        h = ct.maximum(h @ w, 0.1 * h) + 0.1
        loss = loss + h.max() ** 2
    return loss


def first_step_is_kept(p, steps):
    x, first = p, None
    for _ in range(steps):
        y = ct.sin(x)
        first = y if first is None else first
        x = y * first + 0.5
    return x.sum()


def two_loops(p, steps):
    return euler(p * euler(p, steps) / 9, steps)


def nodes(f, x):
    return str(f.explain(x).graph).count("\n")


@pytest.mark.parametrize("program", [euler, leapfrog, driven, recurrent, first_step_is_kept, two_loops])
def test_code_does_not_grow_with_the_steps(program):
    p, sizes = normal(3), []
    for steps in (110, 221):
        f = ct.value_and_grad(lambda p, steps=steps: program(p, steps))
        compiled = ct.jit(f)
        assert_close(compiled(p), f(p))
        sizes.append(nodes(compiled, p))
    assert sizes[1] < 1.2 * sizes[0]


def test_every_step_may_be_a_result_and_one_may_differ():
    def f(p):
        xs = [p + 1j]
        for t in range(130):
            xs.append(xs[-1] * 0.99j + (p if t != 10 else xs[3]) + DATA[t * t % 7])
        return ct.stack(xs).real

    compiled = ct.jit(f)
    assert_close(compiled(normal(3)), f(ct.asarray(normal(3))))
    assert str(compiled.explain(normal(3)).graph).count("multiply") < 100


def test_an_index_out_of_range_still_raises():
    def f(i):
        total, data = 0.0, ct.asarray(DATA)
        for _ in range(120):
            total, i = total + data[i, 0], i + 1
        return total

    compiled = ct.jit(f)
    assert_close(compiled(280), DATA[280:, 0].sum())
    assert nodes(compiled, 280) < 120
    with pytest.raises(IndexError):
        compiled(300)


def test_elementwise_steps_on_large_tensors_stay_fused():
    x = np.zeros(100_000)
    assert "loop(" not in str(ct.jit(lambda p: euler(p, 101)).explain(x).graph)


def random_steps(seed, p, data):
    """Stretches of like steps that read recent, fixed and far values, with a few operands chosen afresh."""
    rng, values = random.Random(seed), [p, ct.cos(p)]
    functions = [ct.add, ct.subtract, ct.maximum, lambda a, b: ct.sin(a) * ct.cos(b)]
    for _ in range(rng.randint(1, 3)):
        start = len(values)
        readers = [
            lambda t, n: values[-min(n, len(values))],
            lambda t, n, start=start: values[min(start + n - 2, len(values) - 1)],
            lambda t, n, start=start: values[max(start - 1 - n * t, 0)],
            lambda t, n: data[n * t],
            lambda t, n: data[t * t % 11],
            lambda t, n: 0.1 * (t // n),
        ]
        step = [(rng.choice(functions), rng.choice(readers), rng.randint(1, 6)) for _ in range(rng.randint(1, 3))]
        for t in range(rng.randint(8, 30)):
            for function, read, n in step:
                values.append(function(values[-1], rng.choice(values) if rng.random() < 0.02 else read(t, n)))
    return (values[-1] + rng.choice(values) * rng.choice(values[-9:])).sum()


def test_random_steps_keep_their_bits(monkeypatch):
    monkeypatch.setattr(rerolling, "_LEAST_STEPS", 6)
    arrays, rolled = [normal(3), DATA], 0
    for seed in range(SEEDS):
        f = ct.value_and_grad(lambda p, data, seed=seed: random_steps(seed, p, data))
        graph, _ = trace_function(f, [type_of(ct.asarray(x)) for x in arrays])
        verify(new := rerolling.reroll(graph))
        rolled += new is not graph
        for got, want in zip(run_graph(new, arrays), run_graph(graph, arrays), strict=True):
            np.testing.assert_array_equal(got, want, f"seed {seed}")
    assert rolled > SEEDS // 2
