"""Each optimisation: that it happens, and that the results are still the interpreter's."""

import numpy as np
import pytest

import cotan as ct
from cotan._compiler.program import LoopStep, all_steps
from cotan._ir.interpreter import interpret
from cotan._transforms.control.loop import run_loop

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float64):
    return rng.standard_normal(shape).astype(dtype)


def checked(f, *args, shapes=None, tolerance=1e-10):
    """The explanation of `f`, once its compiled results are seen to be those of its graph as traced."""
    compiled = ct.jit(f, shapes=shapes)
    results = ct.tree.leaves(compiled(*args))
    ((variant,),) = compiled._variants.values()
    expected = interpret(variant.graph, [np.asarray(x) for x in [*variant.captured, *ct.tree.leaves(args)]])
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * np.abs(want).max(initial=0), strict=True)
    return compiled.explain(*args)


def loops(report):
    return [step for step in all_steps(report._printed.program.steps) if isinstance(step, LoopStep)]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("m", "k", "n"), [(67, 131, 203), (5, 9000, 40), (300, 7, 1), (1, 300, 500), (290, 64, 70)])
def test_products_in_every_layout(m, k, n, symbolic):
    def f(a, b, at, bt):
        return a @ b, ct.tanh(a @ bt.T + b[0]), (at.T @ b).T * 2, at.T @ bt.T

    a, b = normal(m, k, dtype=np.float32), normal(k, n, dtype=np.float32)
    shapes = {"a": "m k", "b": "k n", "at": "k m", "bt": "n k"} if symbolic else None
    checked(f, a / k**0.5, b, a.T.copy(), b.T.copy(), shapes=shapes, tolerance=2e-5)


@pytest.mark.parametrize("symbolic", [False, True])
def test_transposes_and_reductions_over_every_axis(symbolic):
    def f(x):
        sums = [x.sum(axes) for axes in (0, 1, 2, (0, 1), (0, 2), (1, 2), None)]
        return sums, x.max(1), x.argmin(2), x.transpose(2, 0, 1) + 1, x.transpose(0, 2, 1).reshape(-1)[::3]

    checked(f, normal(19, 70, 83), shapes={"x": "a b c"} if symbolic else None)


def test_a_row_wise_chain_and_its_gradient_visit_each_row_once():
    def loss(x, scale):
        return ct.sum(ct.nn.softmax(ct.nn.layer_norm(x) * scale) ** 2)

    x = normal(300, 250)
    report = checked(ct.value_and_grad(loss, argnums=(0, 1)), x, normal(250))
    assert sum("passes" in kernel.schedule for kernel in report.kernels) == 1
    assert report.peak_bytes < 1.3 * x.nbytes


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, y: ct.sum(ct.sum(ct.exp(-((x[:, None] - y) ** 2)), axis=1) ** 2),
        lambda x, y: ct.log(ct.sum(ct.exp(-((x[:, None] - y) ** 2)))),
        lambda x, y: ct.sum(ct.sum(abs(x.reshape(50, 1, 20) - y.reshape(1, 40, 20)), axis=2) ** 2),
    ],
)
def test_a_broadcast_that_is_reduced_is_never_stored(loss):
    assert checked(ct.value_and_grad(loss, argnums=(0, 1)), normal(1000), normal(800)).peak_bytes < 400_000


def test_a_loop_runs_forward_once_and_its_products_leave_it():
    def loss(w, u, xs):
        return ct.sum(ct.scan(lambda h, x: (ct.tanh(w @ h + u @ x), h @ u), ct.zeros(40), xs)[1] ** 2)

    report = checked(ct.value_and_grad(loss, argnums=(0, 1)), normal(40, 40) / 9, normal(40, 30), normal(25, 30))
    forward, backward = loops(report)
    for loop in (forward, backward):
        assert sum(bool(x.combiner) for step in loop.body for x in getattr(step, "statements", [step])) == 1


def test_nested_loops_run_forward_once():
    def loss(x):
        def row(above, r):
            return ct.scan(lambda c, a: (ct.sin(c + a * r),) * 2, above[0], above)[1], None

        return ct.sum(ct.scan(row, x, x)[0])

    assert len(loops(checked(ct.value_and_grad(loss), normal(70)))) == 4


@pytest.mark.parametrize("shape", [(500,), (500, 3)])
def test_updates_in_a_loop_touch_one_row_in_both_passes(shape):
    def loss(x):
        return ct.sum(ct.fori_loop(1, 500, lambda i, y: y.at[i].set(ct.sin(y[i - 1]) + x[i]), x) ** 2)

    for loop in loops(checked(ct.value_and_grad(loss), normal(*shape))):
        assert not any(hasattr(step, "statements") for step in loop.body)


def test_carries_that_swap_alias_and_are_updated_in_place():
    def f(a, b):
        def step(i, state):
            a, b, c, d = state
            inner = ct.fori_loop(0, 3, lambda j, x: x.at[i + j].add(a[j]), c)
            return b, a + c.sum(), inner, c.at[i].set(d[0])

        return ct.fori_loop(0, 5, step, (a, b, a, a)), a.at[3].set(b[0]), a

    checked(f, normal(100), normal(100))


@pytest.mark.parametrize("lanes", [5, 64, 1001])
def test_an_ensemble_of_small_systems(lanes):
    def loss(y, m):
        return ct.sum(ct.scan(lambda y, _: (ct.tanh(m @ y + y[::-1]), y[0]), y, None, length=6)[1] ** 2)

    ensemble = ct.vmap(ct.value_and_grad(loss, argnums=(0, 1)))
    checked(lambda y, m: ensemble(y, m), normal(lanes, 3), normal(lanes, 3, 3), shapes={"y": "n 3", "m": "n 3 3"})


def test_max_finds_its_own_elements_when_they_are_recomputed():
    def loss(a, b):
        return ct.sum(ct.max(a[:, :, None] * b + ct.exp(b), axis=1))

    checked(ct.grad(loss, argnums=(0, 1)), normal(40, 50), normal(50, 60))


def test_a_long_chain_compiles_without_recursion():
    def f(x):
        for step in range(1500):
            x = x * 0.999 + step
        return x

    checked(f, normal(100))


def test_a_split_sum_of_symbolic_length_packs_its_operand():
    def f(x, w):
        return ct.grad(lambda w: ct.sum(ct.nn.conv(x, w, padding="same") ** 2))(w)

    checked(f, normal(5, 3, 11, 10), normal(5, 3, 4, 1), shapes={"x": "n 3 a b"})


def test_updates_in_a_branch_of_a_loop_touch_one_element():
    gates = rng.integers(0, 3, 300)

    def branches(i):
        return [
            lambda y, s: (y, s + y[i]),
            lambda y, s: (y.at[i].set(ct.sin(y[i - 1])).at[0].multiply(0.9), s),
            lambda y, s: (y.at[i + 1].max(s * y[i]), ct.cos(s)),
        ]

    def loss(x):
        y, s = ct.fori_loop(1, 299, lambda i, state: ct.switch(ct.take(gates, i), branches(i), *state), (x, 0.5))
        return ct.sum(y**2) + s

    def by_hand(x):
        y, s = x, 0.5
        for i in range(1, 299):
            y, s = branches(i)[gates[i]](y, s)
        return ct.sum(y**2) + s

    x = normal(300)
    np.testing.assert_allclose(ct.jit(ct.grad(loss))(x), ct.grad(by_hand)(x), rtol=1e-9, atol=1e-12)
    assert not any(hasattr(step, "statements") for step in loops(checked(loss, x))[0].body)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_rounds_the_same_fused_or_stored(dtype):
    def f(a, b):
        return (a * b).astype("float32"), ct.grad(lambda a: ct.max(a[:, None] * b + 1, axis=1).sum())(a)

    a, b = (ct.asarray(normal(n), dtype=dtype) for n in (200, 200))
    (product, gradient), (eager_product, eager_gradient) = ct.jit(f)(a, b), f(a, b)
    np.testing.assert_array_equal(product, eager_product)
    np.testing.assert_allclose(gradient.astype("float32"), eager_gradient.astype("float32"), rtol=2**-6)


@pytest.mark.parametrize("shape", [(), (100,)])
def test_a_long_chain_with_shortcuts_does_not_exhaust_the_stack(shape):
    def chain(x):
        for _ in range(200):
            x = ct.sin(x * 0.5 + 1) * x + 0.25
        return x

    x = np.full(shape, 0.3)
    np.testing.assert_allclose(ct.jit(chain)(x), chain(x), rtol=1e-12)


def test_a_sum_of_symbolic_length_with_few_results_is_right_at_every_length():
    def moments(x, y):
        return x.T @ y, ct.max(x[:, :, None] - y[:, None], axis=0, initial=-9.0)

    f, rng = ct.jit(moments, shapes={"x": "n 5", "y": "n 12"}), np.random.default_rng(0)
    for n in (0, 1, 2047, 2048, 4097, 70_001):
        x, y = rng.normal(size=(n, 5)), rng.normal(size=(n, 12))
        for got, want in zip(f(x, y), moments(x, y), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-10)


@pytest.mark.parametrize(("m", "n", "k"), [(300, 70, 1000), (50, 700, 601), (130, 130, 9001)])
@pytest.mark.parametrize("shapes", [None, {"a": "k _", "b": "k _"}])
def test_products_whose_terms_lie_far_apart(m, n, k, shapes):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(k, m)), rng.normal(size=(k, n))
    np.testing.assert_allclose(ct.jit(lambda a, b: ct.tanh(a.T @ b), shapes=shapes)(a, b), np.tanh(a.T @ b), atol=1e-11)


def test_carries_that_change_size_may_trade_places():
    def traded(a, b):
        return run_loop(lambda carries, _: (carries[::-1], []), [a, b], [], 3).carries

    a, b = np.arange(100.0), -np.arange(70.0)
    for got, want in zip(ct.jit(traded)(a, b), (b, a)):
        np.testing.assert_array_equal(got, want)
