"""Whatever a transform returns can be sent to another process."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import cotan as ct

X = np.array([0.5, 2.0])


def cube(x, scale=1.0):
    """The sum of cubes."""
    return scale * (x**3).sum()


def doubled_slope(tangent, result, x):
    return 2 * ct.cos(x) * tangent


@ct.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (ct.minimum(g, 1),))
by_terms = ct.custom_jvp(ct.sin)
by_terms.defjvps(doubled_slope)


@ct.vmap
@ct.grad
def decorated(x):
    return clipped(x) ** 2


class Scaled:
    scale = 2.0

    @ct.checkpoint
    def total(x):
        return x.sum()

    @ct.jit(static_argnums=0)
    def compiled(self, x):
        return self.scale * x

    @(lambda method: ct.grad(method, 1))
    def slope(self, x):
        return cube(x, self.scale)


FUNCTIONS = {
    "jit of grad": ct.jit(ct.grad(cube)),
    "grad of jit": ct.grad(ct.jit(cube, shapes={"x": "n"})),
    "value_and_grad": ct.value_and_grad(cube, argnums=(0,)),
    "vmap": ct.vmap(ct.grad(cube), in_axes=(0,), out_axes=-1),
    "jacfwd": ct.jacfwd(ct.exp),
    "jacrev": ct.jacrev(ct.tanh),
    "hessian": ct.hessian(cube),
    "checkpoint": ct.grad(ct.checkpoint(cube, static_argnums=1)),
    "custom_vjp": ct.jacrev(clipped),
    "custom_jvp": ct.jacfwd(by_terms),
    "decorated": decorated,
    "in a class": Scaled.total,
    "jitted method": Scaled().compiled,
    "differentiated method": Scaled().slope,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_transformed_function_pickles(name):
    f = FUNCTIONS[name]
    expected = ct.tree.leaves(f(X))
    for found, value in zip(ct.tree.leaves(pickle.loads(pickle.dumps(f))(X)), expected, strict=True):
        np.testing.assert_array_equal(found, value)


def test_a_transformed_function_passes_for_its_function():
    f = ct.vmap(ct.grad(cube))
    assert (f.__name__, f.__doc__, inspect.signature(f)) == ("cube", cube.__doc__, inspect.signature(cube))
    assert repr(f).startswith("vmap(grad(<function cube")
    assert copy.deepcopy(f) is f


@pytest.mark.parametrize(
    "make",
    [
        lambda: ct.optim.sgd(0.1, momentum=0.9),
        lambda: ct.optim.adam(0.1),
        lambda: ct.optim.adamw(ct.optim.cosine_decay(0.1, 10)),
    ],
)
def test_an_optimiser_pickles(make):
    def stepped(optimiser):
        return optimiser.step(X, X, optimiser.init(X))[0]

    np.testing.assert_array_equal(stepped(pickle.loads(pickle.dumps(make()))), stepped(make()))
