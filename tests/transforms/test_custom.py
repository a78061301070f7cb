"""Custom derivative rules."""

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import (
    assert_close,
    derivatives,
    eager_and_compiled,
    interpreted_and_compiled,
    normal,
)

X = np.array([0.5, 1.0, 2.0])


def sine_by_vjp(scale=1.0):
    """`scale * sin(x)`, whose body has no derivative, so that only the rule can give one."""

    @ct.custom_vjp
    def f(x):
        return scale * ct.sin(ct.stop_gradient(x))

    f.defvjp(lambda x: (f(x), ct.cos(x)), lambda slope, g: (scale * slope * g,))
    return f


def sine_by_jvp(scale=1.0):
    @ct.custom_jvp
    def f(x):
        return scale * ct.sin(ct.stop_gradient(x))

    f.defjvp(lambda xs, ts: (f(*xs), f(xs[0] + np.pi / 2) * ts[0]))
    return f


def plain_sine(scale=1.0):
    return lambda x: scale * ct.sin(x)


USES = {
    "alone": lambda sine, x: (sine()(x) ** 2).sum(),
    "mapped": lambda sine, x: ct.vmap(lambda a, b: sine()(a * b) * sine()(x).sum())(x, x[::-1]).sum(),
    "closure in a loop": lambda sine, x: ct.scan(lambda c, k: (sine(k)(c) + x, None), x, X)[0].sum(),
    "closure in lanes": lambda sine, x: (ct.vmap(lambda k: sine(k)(x))(X) ** 2).sum(),
    "in a branch": lambda sine, x: ct.cond(x[0] > 0, sine(X), ct.exp, x).prod(),
}


@interpreted_and_compiled
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_rules_nest_with_every_transform(run, use):
    def results(x):
        return [derivatives(lambda x, sine=sine: use(sine, x))(x) for sine in (sine_by_vjp, sine_by_jvp)]

    assert_close(run(results)(X), [derivatives(lambda x: use(plain_sine, x))(X)] * 2)


@eager_and_compiled
def test_the_derivative_in_a_closure_is_the_bodys_own(run):
    def f(x):
        scale = x[0] * x[1]
        g = ct.custom_vjp(lambda x: scale * ct.sin(x))
        g.defvjp(lambda x: (g(x), x), lambda x, d: (scale * ct.cos(x) * d,))
        return (g(x) ** 2).sum()

    assert_close(run(derivatives(f))(X), derivatives(lambda x: ((x[0] * x[1] * ct.sin(x)) ** 2).sum())(X))


def test_a_rule_that_alone_closes_over_a_loops_value():
    def f(x):
        def step(c, k):
            g = ct.custom_vjp(lambda x: x * x)
            g.defvjp(lambda x: (g(x), x), lambda x, ct_: (k * x * ct_,))
            return g(c), None

        return ct.scan(step, x, np.array([3.0, 5.0]))[0]

    assert_close([ct.grad(f)(2.0), ct.grad(ct.grad(f))(2.0)], [15 * 2.0**3, 15 * (4 + 3 * 4.0)])


def test_rules_with_symbolic_sizes():
    @ct.custom_vjp
    def mean(x):
        return x.sum() / x.shape[0]

    mean.defvjp(lambda x: (mean(x), x.shape[0]), lambda n, g: (ct.full((n,), 2 * g / n),))
    f = ct.jit(ct.grad(lambda x: ct.vmap(mean)(x).sum() + mean(x[x > 0])), shapes={"x": "rows columns"})
    for x in (normal(2, 3), normal(4, 5)):
        assert_close(f(x), 2 / x.shape[1] + 2 * (x > 0) / (x > 0).sum())


@eager_and_compiled
def test_nondiff_argnums_trees_and_keywords(run):
    def scaled(apply, p, n, shift=1.0):
        return {"y": apply(p["a"]) * p["b"] + n + shift}

    f, g = ct.custom_vjp(scaled, nondiff_argnums=(0,)), ct.custom_jvp(scaled, nondiff_argnums=(0,))
    f.defvjp(lambda *args: (f(*args), ()), lambda apply, _, d: ({"a": apply(d["y"]), "b": None}, None, 7 * d["y"]))
    g.defjvp(lambda apply, xs, ts: (g(apply, *xs), {"y": apply(ts[0]["a"]) + 7 * ts[2]}))

    def gradients(p, shift):
        return [ct.grad(lambda p, s, h=h: h(lambda v: 3 * v, p, 2, shift=s)["y"], (0, 1))(p, shift) for h in (f, g)]

    assert_close(run(gradients)({"a": 1.0, "b": 5.0}, 0.5), [({"a": 3.0, "b": 0.0}, 7.0)] * 2)


def test_eager_rules_may_use_python_and_numpy():
    calls = []

    @ct.custom_vjp
    def f(x):
        return np.asarray(x) ** 3

    def fwd(x):
        calls.append("fwd")
        return f(x), np.asarray(x) if x[0] > 0 else None

    f.defvjp(fwd, lambda x, g: (3 * x**2 * np.asarray(g),))
    assert_close(ct.grad(lambda x: f(x).sum())(X), 3 * X**2)
    assert calls == ["fwd"]
    assert_close(ct.jacrev(f)(X), np.diag(3 * X**2))
    ct.check_grads(f, (X,))
    with pytest.raises(ct.TraceError, match="drop its gradient"):
        ct.grad(lambda x: ct.grad(lambda x: f(x).sum())(x).sum())(X)
    with pytest.raises(ct.UnsupportedError, match="custom_jvp"):
        ct.jvp(f, (X,), (X,))


def test_a_fixed_point_whose_rule_is_another_fixed_point():
    def solve(f, a, x):
        return ct.while_loop(lambda s: abs(s[0] - s[1]) > 1e-13, lambda s: (s[1], f(a, s[1])), (x, f(a, x)))[1]

    def bwd(f, residuals, g):
        def adjoint(given, u):
            (a, x), g = given
            return g + ct.vjp(lambda x: f(a, x), x)[1](u)[0]

        a, x = residuals
        return ct.vjp(lambda a: f(a, x), a)[1](fixed_point(adjoint, (residuals, g), g))[0], None

    fixed_point = ct.custom_vjp(solve, nondiff_argnums=(0,))
    fixed_point.defvjp(lambda f, a, x: (y := fixed_point(f, a, x), (a, y)), bwd)
    slope = ct.grad(lambda a: fixed_point(lambda a, x: (x + a / x) / 2, a, a))
    assert_close(ct.jit(ct.vmap(ct.value_and_grad(slope)))(X), [0.5 * X**-0.5, -0.25 * X**-1.5])


def test_a_pullback_serves_as_the_residual():
    f = ct.custom_vjp(lambda x: (x**3).sum())
    f.defvjp(lambda x: ct.vjp(lambda x: (x**3).sum(), x), lambda pull_back, g: pull_back(g))
    assert_close([ct.hessian(f)(X), ct.jit(ct.hessian(f))(X)], [np.diag(6 * X)] * 2)


@eager_and_compiled
def test_a_rule_need_not_be_linear_unless_it_is_transposed(run):
    clip = ct.custom_vjp(lambda x: x)
    clip.defvjp(lambda x: (x, None), lambda _, g: (ct.minimum(g, 1),))
    assert_close(run(ct.grad(lambda x: (clip(x) * X).sum()))(X), [np.minimum(X, 1)])
    with pytest.raises(ct.UnsupportedError, match="must be linear"):
        run(ct.jacfwd(clip))(X)


def with_tangent(rule):
    f = ct.custom_jvp(lambda x: x)
    f.defjvp(lambda xs, ts: (xs[0], rule(xs[0], ts[0])))
    return f


@eager_and_compiled
@pytest.mark.parametrize(
    "rule",
    [
        lambda x, t: ct.where(t > 0, t, 0),
        lambda x, t: t + ct.floor(t),
        lambda x, t: t + ct.stop_gradient(t),
        lambda x, t: t.astype(int).astype(float),
        lambda x, t: t.max() * x,
        lambda x, t: ct.sort(t),
        lambda x, t: t[ct.argsort(t)],
        lambda x, t: (t @ t) * x,
        lambda x, t: ct.cumprod(t),
        lambda x, t: ct.nn.softmax(t),
        lambda x, t: ct.fori_loop(0, 2, lambda _, c: c * t, x),
        lambda x, t: ct.cond(x[0] > 0, ct.tanh, ct.negative, t),
        lambda x, t: ct.jit(ct.square)(t),
    ],
)
def test_no_nonlinear_rule_is_transposed(run, rule):
    with pytest.raises(ct.UnsupportedError, match="must be linear"):
        run(ct.jacrev(with_tangent(rule)))(X)


@eager_and_compiled
@pytest.mark.parametrize(
    "rule",
    [
        lambda x, t: ct.where(x > 0.7, t, 0) + t.mean(),
        lambda x, t: ct.cumsum(t)[ct.argsort(-x)],
        lambda x, t: ct.linalg.solve(ct.diag(x) + 1, ct.outer(x, x) @ t),
        lambda x, t: ct.fft.ifft(ct.fft.fft(t) * x).real,
        lambda x, t: ct.fori_loop(0, 2, lambda _, c: c * x + t, x * 0),
        lambda x, t: ct.cond(x[0] > 0, ct.flip, ct.negative, t),
        lambda x, t: x.at[1].set(0).at[::2].set(t[:2]),
        lambda x, t: ct.jvp(lambda x: ct.nn.softmax(ct.cumprod(x)) * x.max(), (x,), (t,))[1],
    ],
)
def test_linear_rules_are_transposed(run, rule):
    expected = np.stack([rule(ct.asarray(X), t) for t in ct.eye(3)], 1)
    assert_close(run(ct.jacrev(with_tangent(rule)))(X), [expected])


@eager_and_compiled
@pytest.mark.parametrize(
    ("fwd", "bwd", "message"),
    [
        (lambda x: x, lambda _, g: (g,), "fwd must return a pair"),
        (lambda x: (x, None), lambda _, g: g, "bwd must return a tuple of 1"),
        (lambda x: (x, None), lambda _, g: (g[:2],), r"bwd: \[2\] does not match \[3\]"),
    ],
)
def test_a_faulty_rule_is_named_only_when_it_is_needed(run, fwd, bwd, message):
    f = ct.custom_vjp(lambda x: x)
    f.defvjp(fwd, bwd)
    assert_close(run(f)(X), X)
    with pytest.raises(ct.Error, match=message):
        run(ct.grad(lambda x: f(x).sum()))(X)


@eager_and_compiled
@pytest.mark.parametrize(
    "rule",
    [
        lambda x, t: t + 1,
        lambda x, t: ct.cos(x),
        lambda x, t: ct.cos(x) + t,
        lambda x, t: ct.where(x > 0.7, t, 1),
        lambda x, t: ct.concat([t[:2], x[2:]]),
        lambda x, t: x.at[0].set(t[0]),
        lambda x, t: ct.checkpoint(lambda t: t - x)(t),
        lambda x, t: ct.fori_loop(0, 2, lambda _, c: c * x + t, x),
    ],
)
def test_no_affine_rule_is_transposed(run, rule):
    with pytest.raises(ct.UnsupportedError, match=r"(?s)adds a term that is not 0.*test_custom.py"):
        run(ct.grad(lambda x: with_tangent(rule)(x).sum()))(X)


@eager_and_compiled
def test_an_affine_reverse_rule_serves_its_own_mode_alone(run):
    f = ct.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, x), lambda x, g: (g + x,))
    assert_close(run(ct.grad(lambda x: f(x).sum()))(X), [1 + X])
    with pytest.raises(ct.UnsupportedError, match="adds a term"):
        run(ct.jacfwd(f))(X)


def test_a_plainly_linear_rule_is_not_tested_when_the_code_runs():
    def checks(rule):
        plan = ct.jit(ct.grad(lambda x: with_tangent(rule)(x).sum())).explain(X)
        return "assert" in str(plan.graph)

    assert not checks(lambda x, t: ct.where(x > 0, t / x, 0) + ct.outer(x, x) @ t + ct.zeros(3).at[0].add(t[1]))
    assert checks(lambda x, t: t + x)


def self_calling(solver):
    solve = ct.custom_jvp(solver)

    @solve.defjvp
    def _(primals, tangents):
        (a, b), (da, db) = primals, tangents
        x = solve(a, b)
        return x, solve(a, db - da @ x)

    return solve


def by_iteration(a, b):
    return ct.fori_loop(0, 60, lambda _, x: x + (b - a @ x) / 4, ct.zeros_like(b))


def loss_through(solve):
    return lambda x: (solve(ct.diag(x) + 2 * ct.eye(3) + 0.1, ct.sin(x)) ** 2).sum()


@interpreted_and_compiled
@pytest.mark.parametrize("solver", [ct.linalg.solve, by_iteration])
def test_a_rule_may_apply_its_function_to_tangents(run, solver):
    expected = derivatives(loss_through(ct.linalg.solve))(X)
    assert_close(run(derivatives(loss_through(self_calling(solver))))(X), expected)


@eager_and_compiled
def test_a_rule_may_apply_its_function_to_tangents_in_a_loop_or_over_lanes(run):
    divide = ct.custom_jvp(lambda a, b: b / a)

    @divide.defjvp
    def _(primals, tangents):
        x = divide(*primals)
        rest = tangents[1] - tangents[0] * x
        return x, ct.scan(lambda _, row: (None, divide(*row)), None, (primals[0], rest))[1] if x.ndim else divide(
            primals[0], rest
        )

    for f in (divide, ct.vmap(divide)):
        assert_close(run(ct.grad(lambda a, b, f=f: f(a, b).sum(), (0, 1)))(X, X + 1), [-(X + 1) / X**2, 1 / X])


@eager_and_compiled
def test_a_self_calling_rule_whose_function_cannot_be_transposed_is_refused(run):
    solve = self_calling(lambda a, b: ct.callback(np.linalg.solve, b, a, b))
    with pytest.raises(ct.UnsupportedError, match=r"(?s)calls itself on tangents.*ct.custom_vjp"):
        run(ct.grad(loss_through(solve)))(X)


@pytest.mark.parametrize("position", [1, -1])
def test_nondiff_argnums_count_from_either_end(position):
    by_vjp, by_jvp = (kind(lambda x, name: x, nondiff_argnums=(position,)) for kind in (ct.custom_vjp, ct.custom_jvp))
    by_vjp.defvjp(lambda x, name: (x, None), lambda name, _, g: (len(name) * g,))
    by_jvp.defjvp(lambda name, xs, ts: (xs[0], len(name) * ts[0]))
    assert ct.grad(by_vjp)(1.0, "abc") == ct.grad(by_jvp)(1.0, "abc") == 3


def test_a_keyword_only_parameter_may_keep_its_default():
    f = ct.custom_jvp(lambda x, scale=2.0, *, shift=1.0: scale * x + shift)
    f.defjvps(lambda t, _, x, scale: scale * t, None)
    assert ct.value_and_grad(f)(3.0) == (7, 2)
    with pytest.raises(ValueError, match=r"keyword-only \['shift'\]"):
        f(3.0, shift=0.0)


def test_defjvps_warns_of_an_argument_with_no_rule():
    f = ct.custom_jvp(lambda x, y: x * y)
    f.defjvps(lambda t, _, x, y: t * y)
    with pytest.warns(UserWarning, match="rules for 1 of 2 arguments"):
        assert ct.grad(f, (0, 1))(2.0, 3.0) == (3, 0)
