import gc
import math
import weakref

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close, derivatives, eager_and_compiled, normal

X = np.array([0.5, -1.0, 2.0])


@eager_and_compiled
def test_grad_takes_trees_argnums_and_aux(run):
    def loss(params, x, scale):
        y = (params["w"] * x).sum() + params["b"][0]
        return scale * y**2, {"y": y}

    params = {"w": X, "b": (2.0,)}
    (value, aux), (d_params, d_x) = run(ct.value_and_grad(loss, argnums=(0, 1), has_aux=True))(params, X, scale=3.0)
    y = X @ X + 2
    assert_close([value, aux, d_params, d_x], [3 * y**2, {"y": y}, {"w": 6 * y * X, "b": (6 * y,)}, 6 * y * X])


def test_eager_grad_runs_python_on_real_values(capsys):
    def f(x):
        while x < 10:
            x = x * x if int(x) > 2 else 2 * x
        print(f"{x:.1f}")
        return x

    assert float(ct.grad(f)(2.0)) == 16.0
    assert capsys.readouterr().out == "16.0\n"


@pytest.mark.parametrize("leak", [math.exp, lambda t: np.array([t, t]).sum(), lambda t: np.zeros(2).__setitem__(0, t)])
def test_a_gradient_is_never_dropped_in_silence(leak):
    with pytest.raises(ct.TraceError, match="stop_gradient"):
        ct.grad(leak)(1.0)


def test_nested_derivatives_are_not_confused():
    assert float(ct.grad(lambda x: x * ct.grad(lambda y: x + y)(1.0))(1.0)) == 1.0
    assert float(ct.grad(lambda x: x * ct.grad(lambda y: x * y)(x))(3.0)) == 6.0
    assert_close(ct.grad(ct.grad(ct.grad(ct.sin)))(1.0), -math.cos(1.0))


@eager_and_compiled
def test_vjp_and_jvp_of_trees(run):
    def f(a, b):
        return {"product": a * b, "index": ct.argmax(a)}

    def both(a, b):
        value, pull_back = ct.vjp(f, a, b)
        return value, pull_back({"product": b, "index": None}), ct.jvp(f, (a, b), (a, b))[1]["product"]

    assert_close(run(both)(X, 2 * X), [{"product": 2 * X * X, "index": 2}, (4 * X * X, 2 * X * X), 4 * X * X])


def test_vjp_keeps_the_arguments_as_they_were():
    x = X.copy()
    _, pull_back = ct.vjp(lambda x: x * x, x)
    x[:] = 0
    assert_close([pull_back(np.ones(3)), pull_back(X)], [2 * X, 2 * X * X])


CONVENTIONS = {
    "max ties": (lambda x: ct.max(x), [1.0, 3.0, 3.0], [0, 0.5, 0.5]),
    "min ties": (lambda x: ct.min(x), [1.0, 1.0, 1.0], [1 / 3] * 3),
    "maximum ties": (lambda x: ct.maximum(x, 1.0), [0.0, 1.0, 2.0], [0, 0.5, 1]),
    "minimum ties": (lambda x: ct.minimum(1.0, x), [0.0, 1.0, 2.0], [1, 0.5, 0]),
    "max_pool ties": (lambda x: ct.nn.max_pool(x.reshape(1, 1, 4), 2), [1.0, 1.0, 0.0, 2.0], [1, 0, 0, 1]),
    "abs": (ct.abs, [-1.0, 0.0, 1.0], [-1, 0, 1]),
    "norm": (lambda x: ct.linalg.vector_norm(x), [0.0, 0.0], [0, 0]),
    "relu": (lambda x: ct.nn.relu(x, cutoff=1), [0.0, 1.0, 2.0], [0, 0, 1]),
    "clip": (lambda x: ct.clip(x, 0, 1), [-1.0, 0.0, 1.0, 2.0], [0, 1, 1, 0]),
    "pow in the base": (lambda x: x ** ct.asarray([0.0, 1.0, 2.0, 2.5]), [0.0] * 4, [0, 1, 0, 0]),
    "pow twice": (ct.grad(lambda x: (x ** ct.asarray([0.0, 1.0, 2.0, 3.0])).sum()), [0.0] * 4, [0, 0, 2, 0]),
    "pow in the exponent": (lambda p: 0.0**p, [0.5, 2.0], [0, 0]),
    "logsumexp": (lambda x: ct.logsumexp(x), [-np.inf, -np.inf], [0, 0]),
    "steps": (lambda x: ct.floor(x) + x // 2 + ct.round(x) + ct.sign(x) + (x > 1), [0.3, 1.7], [0, 0]),
    "where": (lambda x: ct.where(x > 0, ct.sqrt(x) * ct.log(x)[::-1][::-1], 0), [-1.0, 0.0, 1.0], [0, 0, 1]),
    "where twice": (ct.grad(lambda x: ct.where(x > 0, ct.log(x), x).sum()), [-1.0, 0.0, 2.0], [0, 0, -0.25]),
    "unused": (lambda x: ct.ones(2), [1.0, 2.0], [0, 0]),
    "stopped": (lambda x: x * ct.stop_gradient({"x": x})["x"], [1.0, 2.0], [1, 2]),
    "complex": (lambda z: ct.abs(z) ** 2, [1 + 2j, -3j], [2 + 4j, -6j]),
}


@eager_and_compiled
def test_conventions_at_kinks(run):
    def gradients(inputs):
        return {name: ct.grad(lambda x, f=f: f(x).sum())(inputs[name]) for name, (f, _, _) in CONVENTIONS.items()}

    with np.errstate(all="ignore"):
        found = run(gradients)({name: np.array(x) for name, (_, x, _) in CONVENTIONS.items()})
    for name, (_, _, expected) in CONVENTIONS.items():
        np.testing.assert_allclose(found[name], expected, err_msg=name)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ct.grad(lambda p: p["n"] * 1.0)({"n": 3}), TypeError, r"args\[0\]\['n'\] is int64"),
        (lambda: ct.grad(ct.sin)(X), TypeError, r"one real scalar, not float64\[3\]"),
        (lambda: ct.grad(ct.sin, has_aux=True)(1.0), TypeError, "must return a pair"),
        (lambda: ct.grad(ct.sin, argnums=1)(1.0), ValueError, "argnums=1"),
        (lambda: ct.jvp(ct.sin, X, X), TypeError, "must be tuples"),
        (lambda: ct.jvp(ct.sin, (X,), (X[:2],)), ct.ShapeError, r"\[2\] does not match \[3\]"),
        (lambda: ct.vjp(lambda x: (x, x), X)[1](X), TypeError, "a tree like"),
        (lambda: ct.jacrev(lambda x: x * 1j)(X), TypeError, "holomorphic"),
        (lambda: ct.jacrev(lambda x: x * 1j, holomorphic=True)(X), TypeError, r"args\[0\] is float64.*complex result"),
        (lambda: ct.grad(lambda x: x * 1j, holomorphic=True)(1.0), TypeError, r"args\[0\] is float64.*complex result"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message) as raised:
        call()
    assert isinstance(raised.value, ct.Error)
    assert "test_derivatives.py" in str(raised.value)


def test_tape_is_reusable_and_takes_seeds_and_intermediates():
    w, b, unused = ct.asarray(X), ct.asarray(2.0), ct.ones(2)
    with ct.Tape() as tape:
        tape.watch(w, {"b": b, "unused": unused})
        hidden = w * b
        loss = (hidden**2).sum()
    assert_close(tape.gradient(loss, [w, b, unused]), [8 * X, 4 * X @ X, np.zeros(2)])
    assert_close(tape.gradient(loss, {"h": hidden}), {"h": 4 * X})
    assert_close(tape.gradient(hidden, w, seed=X), 2 * X)
    with pytest.raises(TypeError, match="seed="):
        tape.gradient(hidden, w)


@eager_and_compiled
def test_tapes_nest(run):
    def f(x):
        x = ct.asarray(x)
        with ct.Tape() as outer:
            outer.watch(x)
            with ct.Tape() as inner:
                inner.watch(x)
                y = ct.fori_loop(0, 2, lambda _, c: c * x, x)
            slope = inner.gradient(y, x)
        return slope, outer.gradient(slope, x)

    assert_close(run(f)(np.array(2.0)), [12.0, 12.0])


def test_tape_refuses_what_it_did_not_follow():
    w, other = ct.asarray(X), ct.asarray(X)
    with ct.Tape() as tape:
        with pytest.raises(TypeError, match="ct.asarray"):
            tape.watch(X)
        with pytest.raises(TypeError, match="no derivative"):
            tape.watch(ct.arange(3))
        tape.watch(w)
        y = (w * other).sum()
        assert float(other.sum()) == X.sum()
    with pytest.raises(ct.TraceError, match=r"did not follow xs\[1\]"):
        tape.gradient(y, [w, other])


def test_tape_keeps_only_what_a_derivative_needs():
    x = ct.asarray(normal(1000))
    with ct.Tape() as tape:
        tape.watch(x)
        shifted, unwatched = x + 1, ct.exp(ct.ones(1000))
        y = (shifted + unwatched).sum()
    arrays = [weakref.ref(t._data) for t in (shifted, unwatched)]
    del shifted, unwatched
    gc.collect()
    assert [array() for array in arrays] == [None, None]
    assert_close(tape.gradient(y, x), np.ones(1000))


def test_tape_visits_no_node_off_the_path():
    visited = []

    def spy(name, x):
        f = ct.custom_vjp(lambda x: x)
        f.defvjp(lambda x: (x, None), lambda _, g: (visited.append(name) or g,))
        return f(x)

    a, b = ct.asarray(1.0), ct.asarray(2.0)
    with ct.Tape() as tape:
        tape.watch(a, b)
        spy("unused", a)
        y = spy("a", a) * spy("b", b)
    assert float(tape.gradient(y, a)) == 2.0
    assert visited == ["a"]


@eager_and_compiled
def test_jacobians_and_hessian(run):
    a = normal(2, 3)

    def f(x, p):
        return {"y": ct.sin(a @ x) * p["s"], "m": ct.outer(x, x)}, x[0]

    def results(x):
        jacobians = [jacobian(f, argnums=(0, 1), has_aux=True)(x, {"s": 2.0}) for jacobian in (ct.jacfwd, ct.jacrev)]
        return jacobians, ct.hessian(lambda x: ct.sin(a @ x).sum())(x), ct.jacrev(ct.sin)(x[:0])

    in_m = np.einsum("ik,j->ijk", np.eye(3), X) + np.einsum("i,jk->ijk", X, np.eye(3))
    jacobian = {"y": (2 * np.cos(a @ X)[:, None] * a, {"s": np.sin(a @ X)}), "m": (in_m, {"s": np.zeros((3, 3))})}
    assert_close(run(results)(X), [[(jacobian, X[0])] * 2, -(a.T * np.sin(a @ X)) @ a, np.zeros((0, 0))])


def test_holomorphic_derivatives():
    z = np.array([1 + 2j, 0.5j])
    for jacobian in (ct.jacfwd, ct.jacrev):
        assert_close(jacobian(ct.sin, holomorphic=True)(z), np.diag(np.cos(z)))
    assert_close(ct.grad(ct.sin, holomorphic=True)(z[0]), np.cos(z[0]))


@eager_and_compiled
def test_checkpoint_changes_no_derivative(run):
    def model(wrap):
        def f(x):
            layer = wrap(lambda h, power, bias=0.0: {"h": ct.tanh(h * x + bias) ** power})
            return layer(layer(x, 2)["h"], 3, bias=x[0])["h"].sum()

        return f

    checkpointed = model(lambda f: ct.checkpoint(f, static_argnums=1))
    assert_close(run(derivatives(checkpointed))(X), derivatives(model(lambda f: f))(X))


def test_check_grads_accepts_right_derivatives():
    ct.check_grads(lambda p, n: ct.tanh(p["w"] * p["b"])[n] ** 3, ({"w": X, "b": 0.5}, np.array([0, 0, 2])), order=2)
    ct.check_grads(lambda x: x**3, (0.0,), order=3)
    ct.check_grads(lambda x: ct.exp(x).sum(), (X.astype(np.float32),), order=2)
    ct.check_grads(lambda z: ct.abs(z) * z, (X + 1j,))


@pytest.mark.parametrize(("scale", "factor", "dtype"), [(1.0, 1.001, "f8"), (1e-4, 1.01, "f8"), (1.0, 1.1, "f4")])
@pytest.mark.parametrize("modes", [None, ["fwd"], ["rev"]])
def test_check_grads_finds_a_wrong_derivative(scale, factor, dtype, modes):
    f = ct.custom_jvp(lambda x: scale * ct.sin(x))
    f.defjvps(lambda t, _, x: factor * scale * ct.cos(x) * t)
    with pytest.raises(AssertionError, match="finite differences"):
        ct.check_grads(f, (X.astype(dtype),), modes=modes)


def test_check_grads_finds_a_wrong_second_derivative():
    f = ct.custom_jvp(ct.sin)
    f.defjvps(lambda t, _, x: ct.cos(ct.stop_gradient(x)) * t)
    ct.check_grads(f, (X,))
    with pytest.raises(AssertionError, match="of the vjp of f"):
        ct.check_grads(f, (X,), order=2)


def test_a_loss_that_is_finished_after_its_tape_has_closed_warns():
    w = ct.ones(2)
    with ct.Tape() as tape:
        tape.watch(w)
        squares = w * w
    with pytest.warns(UserWarning, match="after the `with` block"):
        tape.gradient(squares.sum(), w)


@pytest.mark.parametrize("transform", [ct.grad, ct.jacfwd, ct.jacrev])
def test_a_position_may_be_numpys_integer(transform):
    product = ct.checkpoint(lambda count, x: x * len(range(count)), static_argnums=np.int64(0))
    assert transform(product, np.int64(1))(3, 2.0) == 3
