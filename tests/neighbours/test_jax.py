"""`ct.to_jax`, against the same functions written in JAX."""

import dataclasses
import runpy
from functools import partial

import numpy as np
import pytest

import cotan as ct
from tests.support.paths import ROOT
from tests.support.simulators import counted, filtered, filtered_in, grown, grown_in

jax = pytest.importorskip("jax")
jnp = jax.numpy
layer, native = ct.to_jax(filtered), partial(filtered_in, jnp)


def assert_close(found, expected):
    rtol = 1e-11 if jax.config.jax_enable_x64 else 2e-5
    jax.tree.map(partial(np.testing.assert_allclose, rtol=rtol, strict=True), found, expected)


def loss(f):
    return lambda *args: jnp.sin(f(*args)).sum()


TRANSFORMS = {
    "grad": lambda f: jax.value_and_grad(loss(f), (0, 1)),
    "jit of grad": lambda f: jax.jit(jax.value_and_grad(loss(f), (0, 1))),
    "grad of jit of vmap": lambda f: jax.grad(loss(jax.jit(lambda r, x: jax.vmap(f, (0, None))(r * x, x)))),
    "vmap of grad": lambda f: jax.jit(lambda r, x: jax.vmap(jax.grad(loss(f), 1), (0, 1))(r * x, jnp.outer(x, x))),
    "hessian": lambda f: jax.jit(jax.hessian(loss(f), 1)),
    "reverse twice": lambda f: jax.jit(jax.grad(jax.grad(loss(f)))),
    "reverse of forward": lambda f: jax.jit(jax.grad(loss(jax.jacfwd(f, 1)))),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms(transform):
    with jax.enable_x64():
        args = jnp.float64(0.3), jnp.linspace(0.5, 2, 3)
        assert_close(transform(layer)(*args), jax.jit(transform(native))(*args))


def test_residuals_keep_their_64_bits_where_jax_has_32():
    x = jnp.linspace(0.5, 2, 100)
    wide = ct.to_jax(lambda x: ((x.astype(np.float64) + 1e9).cumsum() - 1e9 * np.arange(1, 101)) ** 2)
    assert_close(jax.jit(jax.grad(lambda x: wide(x).sum()))(x), jax.grad(lambda x: (x.cumsum() ** 2).sum())(x))


def test_a_loop_of_unknown_length_in_reverse_mode():
    x = jnp.array([0.5, 1.0])
    assert_close(jax.jit(jax.grad(loss(ct.to_jax(grown))))(x), jax.grad(loss(partial(grown_in, jnp)))(x))


def test_the_forward_pass_runs_once():
    steps = []
    bridged = ct.to_jax(counted(steps, "scan"))
    found = jax.jit(jax.value_and_grad(lambda x: bridged(x).sum()))(jnp.ones(2))
    expected = jax.value_and_grad(lambda x: (jnp.sin(jnp.sin(jnp.sin(x) * 1.5) * 1.5) * 1.5).sum())(jnp.ones(2))
    assert_close(found, expected)
    assert steps == [0, 1, 2]


def test_many_lengths():
    gradient = jax.jit(jax.grad(loss(ct.to_jax(lambda x: filtered(0.3, x)[1:]))))
    for steps in (3, 4, 5):
        x = jnp.linspace(0.5, 2, steps)
        assert_close(gradient(x), jax.jit(jax.grad(loss(lambda x: native(0.3, x)[1:])))(x))


def test_jaxs_trees_numbers_and_static_arguments():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class State:
        x: object
        count: object

    def advance(state, *, scale, power):
        return State(state.x**power * scale, state.count + 1)

    def gradient(f, scale):
        def total(x):
            state = f(State(x, jnp.int32(1)), scale=scale, power=3)
            return state.x.sum(), state

        return jax.grad(total, has_aux=True)(jnp.array([1, 2], jnp.float16))

    assert_close(jax.jit(partial(gradient, ct.to_jax(advance)))(0.5), gradient(advance, 0.5))


def test_complex_gradients_follow_jaxs_convention():
    z = jnp.array([0.5 + 1j, 2 - 1j])
    assert_close(jax.grad(lambda z: ct.to_jax(ct.exp)(z).imag.sum())(z), jax.grad(lambda z: jnp.exp(z).imag.sum())(z))


def test_errors():
    with pytest.raises(ct.ShapeError, match="depends on data"):
        ct.to_jax(lambda x: x[x > 0])(jnp.ones(3))
    lookup = ct.to_jax(lambda x, i: x[i])
    with pytest.raises(IndexError):
        lookup(jnp.ones(3), jnp.int32(3))
    with pytest.raises(Exception, match="out of"):
        jax.jit(lookup)(jnp.ones(3), 3).block_until_ready()
    assert jax.jit(lookup)(jnp.arange(3.0), 2) == 2


def test_the_example_finds_the_pendulum():
    example = runpy.run_path(str(ROOT / "examples/jax_layer.py"))
    jax.tree.map(partial(np.testing.assert_allclose, atol=0.01), example["main"](), example["TRUTH"])
