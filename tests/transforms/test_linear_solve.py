"""`custom_linear_solve`, against the derivatives of a dense solve."""

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close, derivatives, eager_and_compiled, interpreted, normal

BASE, RIGHT = 4 * np.eye(3) + normal(3, 3), normal(3, seed=1)


def matrix(p):
    return BASE + ct.outer(ct.sin(p), p * p) / 4


def by_callback(a):
    return lambda _, b: ct.callback(np.linalg.solve, b, a, b)


def richardson(matvec, b):
    def far(x):
        return abs(b - matvec(x)).max() > 1e-14 * abs(b).max()

    return ct.while_loop(far, lambda x: x + (b - matvec(x)) / 5, ct.zeros_like(b))


SOLVERS = {
    "callback": lambda a, b: ct.custom_linear_solve(lambda x: a @ x, b, by_callback(a), by_callback(a.T)),
    "loop": lambda a, b: ct.custom_linear_solve(lambda x: a @ x, b, richardson, richardson),
}


def loss(solve):
    return lambda p: ct.sum(abs(solve(matrix(p), RIGHT * p)) ** 3)


@pytest.mark.parametrize("run", [interpreted, ct.jit], ids=["interpreted", "jit"])
@pytest.mark.parametrize("name", SOLVERS)
def test_both_modes_to_second_order(name, run):
    p = normal(3, seed=2)
    assert_close(run(derivatives(loss(SOLVERS[name])))(p), derivatives(loss(ct.linalg.solve))(p))


@pytest.mark.parametrize("name", SOLVERS)
def test_over_lanes_inside_and_outside_a_gradient(name):
    def both(f):
        return lambda ps: (ct.vmap(ct.grad(f))(ps), ct.grad(lambda ps: ct.vmap(f)(ps).sum())(ps))

    ps = normal(4, 3)
    assert_close(ct.jit(both(loss(SOLVERS[name])))(ps), both(loss(ct.linalg.solve))(ps))


def test_third_order_and_in_a_loop():
    def steps(solve):
        return lambda p: ct.fori_loop(0, 3, lambda _, x: solve(matrix(x + p), x), ct.asarray(RIGHT)).sum()

    def third(f):
        return ct.grad(lambda p: ct.grad(lambda p: ct.grad(f)(p)[0])(p)[1])

    p, solve = normal(3), SOLVERS["callback"]
    assert_close(third(loss(solve))(p), third(loss(ct.linalg.solve))(p))
    assert_close(ct.jit(ct.grad(steps(solve)))(p), interpreted(ct.grad(steps(ct.linalg.solve)))(p))


@pytest.mark.parametrize("symmetric", [False, True])
def test_complex_systems_take_the_plain_transpose(symmetric):
    def system(p):
        a = matrix(p) + 1j * ct.outer(p, RIGHT)
        return a + a.T if symmetric else a

    def dense(matvec, b):
        return ct.linalg.solve(ct.vmap(matvec, 1, 1)(ct.eye(3, dtype=b.dtype)), b)

    def implicit(p):
        a = system(p)
        x = ct.custom_linear_solve(lambda x: a @ x, RIGHT, dense, None if symmetric else dense, symmetric)
        return (x.real * x.imag).sum()

    def direct(p):
        x = ct.linalg.solve(system(p), RIGHT)
        return (x.real * x.imag).sum()

    assert_close(derivatives(implicit)(normal(3)), derivatives(direct)(normal(3)))


@eager_and_compiled
def test_trees_and_further_results(run):
    def f(d):
        def solve(_, b):
            return {"u": b["u"] / d, "v": b["v"] / d[0]}, {"steps": 1, "scale": d.sum()}

        b = {"u": np.ones(3), "v": 2}
        x, aux = ct.custom_linear_solve(lambda x: {"u": d * x["u"], "v": d[0] * x["v"]}, b, solve, solve, has_aux=True)
        return x["u"].sum() + x["v"] + aux["scale"], aux

    d = np.array([1.0, 2.0, 4.0])
    gradient, aux = run(ct.grad(f, has_aux=True))(d)
    assert_close((gradient, aux), (-np.array([3, 1, 1]) / d**2, {"steps": 1, "scale": 7}))


def test_inside_a_custom_rule_it_is_transposed():
    @ct.custom_jvp
    def f(b):
        return ct.linalg.solve(BASE, b)

    f.defjvp(lambda primals, tangents: (f(*primals), SOLVERS["callback"](ct.asarray(BASE), *tangents)))
    assert_close(ct.jit(ct.grad(lambda b: f(b).sum()))(RIGHT), np.linalg.solve(BASE.T, np.ones(3)))


def test_without_a_transposed_solver_only_forward_mode_works():
    def f(b):
        return ct.custom_linear_solve(lambda x: BASE @ x, b, by_callback(BASE)).sum()

    assert_close(ct.jvp(f, (RIGHT,), (RIGHT,))[1], f(RIGHT))
    with pytest.raises(TypeError, match="transpose_solve="):
        ct.grad(f)(RIGHT)
    with pytest.raises(ct.ShapeError, match="solve must give the shape of b"):
        ct.custom_linear_solve(lambda x: x, RIGHT, lambda _, b: b[1:])


def test_named_axes_and_files(tmp_path):
    def f(d):
        return ct.custom_linear_solve(lambda x: (4 + d) * x, d, richardson, symmetric=True).sum()

    d = ct.placeholder("d", "n", ct.float64)
    ct.Model({"y": f(d)}).save(tmp_path / "solve.cotan")
    model, given = ct.load(tmp_path / "solve.cotan"), np.linspace(0, 1, 5)
    assert_close(ct.grad(lambda d: model({"d": d})["y"])(given), 4 / (4 + given) ** 2)
