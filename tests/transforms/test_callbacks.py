"""Reaching Python from compiled code: `callback` and `debug_print`."""

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close, eager_and_compiled

X = np.array([0.5, 1.0, 2.0])


@eager_and_compiled
def test_callback_in_loops_and_lanes_with_a_rule(run):
    @ct.custom_jvp
    def f(x):
        return ct.callback(lambda x, by: {"y": np.sinh(x) * by}, {"y": x}, x, by=2)["y"]

    f.defjvps(lambda t, _, x: 2 * ct.callback(np.cosh, x, x) * t)
    found = run(ct.vmap(ct.value_and_grad(lambda x: ct.fori_loop(0, 2, lambda _, c: f(c), x))))(X / 4)
    inner = 2 * np.sinh(X / 4)
    assert_close(found, [2 * np.sinh(inner), 4 * np.cosh(inner) * np.cosh(X / 4)])


@eager_and_compiled
def test_callback_errors(run):
    with pytest.raises(ct.ShapeError, match=r"returned float64\[\], but result_like has float64\[3\]"):
        run(lambda x: ct.callback(np.sum, x, x))(X)
    with pytest.raises(ZeroDivisionError):
        run(lambda x: ct.callback(lambda _: 1 // 0, x, x))(X)
    with pytest.raises(ct.UnsupportedError, match="custom_vjp"):
        run(ct.grad(lambda x: ct.callback(np.sin, x, x).sum()))(X)


@eager_and_compiled
@pytest.mark.parametrize("checkpoints", [None, 2])
def test_debug_print_runs_once_per_step_in_order(run, checkpoints, capsys):
    def step(i, x):
        ct.debug_print("{} {name} {x:.0f}", i, name="{step}", x=x)
        ct.cond(i == 1, lambda: ct.debug_print("taken"), lambda: None)
        return ct.checkpoint(lambda x: ct.debug_print("inner") or x * x)(x)

    run(ct.grad(ct.grad(lambda x: ct.fori_loop(0, 2, step, x, checkpoints=checkpoints))))(2.0)
    assert capsys.readouterr().out.split("\n") == ["0 {step} 2", "inner", "1 {step} 4", "taken", "inner", ""]


@eager_and_compiled
def test_debug_print_is_silent_in_finished_lanes(run, capsys):
    def count_down(n):
        n = ct.while_loop(lambda n: n > 0, lambda n: ct.debug_print("{n}", n=n) or n - 1, n)
        return ct.cond(n < 0, lambda: ct.debug_print("negative"), lambda: None)

    run(ct.vmap(count_down))(np.array([2, -1, 1]))
    assert sorted(capsys.readouterr().out.split()) == ["1", "1", "2", "negative"]


@eager_and_compiled
def test_a_rule_prints_its_cotangents(run, capsys):
    spy = ct.custom_vjp(lambda x: ct.debug_print("forward") or x)
    spy.defvjp(lambda x: (spy(x), None), lambda _, g: (ct.debug_print("{g:.0f}", g=g) or g,))
    run(ct.grad(lambda x: ct.fori_loop(0, 2, lambda _, c: 3 * spy(c), x)))(1.0)
    assert capsys.readouterr().out.split() == ["forward", "forward", "3", "9"]


@eager_and_compiled
def test_a_forward_rule_prints_but_its_function_does_not_print_twice(run, capsys):
    f = ct.custom_jvp(lambda x: ct.debug_print("value") or x)
    f.defjvp(lambda xs, ts: (f(*xs), ct.debug_print("{:.0f}", *ts) or ts[0]))
    run(lambda x: ct.jvp(f, (x,), (7.0,)))(1.0)
    assert capsys.readouterr().out.split() == ["value", "7"]


def test_debug_print_names_a_missing_field():
    with pytest.raises(ValueError, match="pass x="):
        ct.jit(lambda y: ct.debug_print("{x}", y=y))(X)
