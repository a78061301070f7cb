"""Programs outside the main suite, to check that the speed is general: `general.py [NAME ...]`.

Each runs on JAX with whole loops compiled, on cotan with fixed sizes, and on cotan with its leading axes symbolic,
in one process.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from adapters import Cotan, Jax
from cases import leaves, map_leaves
from harness import Table, duration, median_seconds, ratio, require_close, take_turns

PROGRAMS: dict[str, tuple[Callable, Callable, dict[str, str]]] = {}


def program(inputs: Callable, **shapes: str) -> Callable:
    def register(build: Callable) -> Callable:
        PROGRAMS[build.__name__] = build, inputs, shapes
        return build

    return register


def single(r: np.random.Generator, *shape: int) -> np.ndarray:
    return r.standard_normal(shape, dtype=np.float32)


@program(lambda r: (r.uniform(0, 6, 20001), r.uniform(0, 0.9, 20001)), a="n", b="n")
def kepler_newton(B):
    """Newton's method under vmap, with a trip count for each lane."""
    xp = B.xp

    def solve(mean, e):
        def step(x):
            return x - (x - e * xp.sin(x) - mean) / (1 - e * xp.cos(x))

        return B.while_loop(lambda x: xp.abs(x - e * xp.sin(x) - mean) > 1e-12, step, mean + e * xp.sin(mean), 12)

    return lambda a, b: B.vmap(B.value_and_grad(solve, argnums=1))(a, b)


@program(lambda r: (r.standard_normal((2001, 3)), r.uniform(20, 28, 2001)), a="n 3", b="n")
def lorenz_ensemble(B):
    xp = B.xp

    def loss(y, rho):
        def step(_, y):
            return y + 0.004 * xp.stack([10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 2.6 * y[2]])

        return xp.sum(B.fori_loop(0, 300, step, y) ** 2)

    return lambda a, b: B.vmap(B.value_and_grad(loss))(a, b)


@program(lambda r: (single(r, 500, 3), single(r, 500, 3)), a="n 3", b="n 3")
def particles(B):
    xp = B.xp

    def loss(x, v):
        def step(_, state):
            x, v = state
            d = x[:, None] - x[None]
            square = xp.sum(d * d, axis=-1) + 0.5
            v = v - 1e-3 * xp.sum(d / (square * xp.sqrt(square))[..., None], axis=1)
            return x + 0.01 * v, v

        return xp.sum(B.fori_loop(0, 10, step, (x, v))[0] ** 2)

    return lambda a, b: B.value_and_grad(loss)(a, b)


@program(lambda r: ((single(r, 12, 5), 0.1 * single(r, 12, 5)), single(r, 50001, 5)), b="n 5")
def mixture(B):
    def loss(params, x):
        z = (x[:, None] - params[0]) * B.xp.exp(-params[1])
        return -B.xp.mean(B.logsumexp(-0.5 * B.xp.sum(z * z, axis=-1) - B.xp.sum(params[1], axis=-1), axis=1))

    return lambda a, b: B.value_and_grad(loss)(a, b)


@program(lambda r: (single(r, 3, 701, 933), single(r, 3, 701, 933)), a="3 h w", b="3 h w")
def image_loss(B):
    xp = B.xp

    def loss(x, y):
        dx, dy = x[:, 1:, 1:] - x[:, 1:, :-1], x[:, 1:, 1:] - x[:, :-1, 1:]
        return xp.mean(xp.sqrt(dx * dx + dy * dy + 1e-3)) + xp.mean(xp.abs(x - y))

    return lambda a, b: B.value_and_grad(loss)(a, b)


@program(lambda r: (single(r, 333, 517), single(r, 517, 729)), a="m k", b="k n")
def odd_matmul(B):
    return lambda a, b: B.value_and_grad(lambda a: B.xp.sum(B.xp.tanh(a @ b / 20) ** 2))(a)


@program(lambda r: (single(r, 6, 4, 200, 48), single(r, 6, 4, 200, 48)), a="b 4 t 48", b="b 4 t 48")
def attention(B):
    return lambda a, b: B.value_and_grad(lambda a: B.xp.sum(B.nn.attention(a, b, a, causal=True) ** 2))(a)


@program(lambda r: (single(r, 20000, 48), r.integers(0, 20000, (30000, 2))), a="v 48", b="n 2")
def embeddings(B):
    def loss(table, pairs):
        return B.xp.mean(B.xp.logaddexp(0.0, -B.xp.sum(table[pairs[:, 0]] * table[pairs[:, 1]], axis=-1)))

    return lambda a, b: B.value_and_grad(loss)(a, b)


@program(lambda r: (r.standard_normal(3000), r.standard_normal(3000)), a="n", b="n")
def fill_in_place(B):
    def loss(x, w):
        def step(i, y):
            return y.at[i].set(B.xp.tanh(0.9 * y[i - 1] + x[i]))

        return B.xp.sum(B.fori_loop(1, x.shape[0], step, x) * w)

    return lambda a, b: B.value_and_grad(loss)(a, b)


@program(lambda r: (r.random(150), r.random(170)), a="n", b="m")
def soft_time_warping(B):
    xp = B.xp

    def loss(x, y):
        def row(above, costs):
            def cell(left, inputs):
                cost, up, diagonal = inputs
                value = cost - xp.log(xp.exp(-left) + xp.exp(-up) + xp.exp(-diagonal))
                return value, value

            cells = B.scan(cell, above[0] + 1, (costs, above[1:], above[:-1]))[1]
            return xp.concat([above[:1] + 1, cells]), None

        return B.scan(row, xp.zeros(y.shape[0] + 1, dtype=y.dtype), (x[:, None] - y) ** 2)[0][-1]

    return lambda a, b: B.value_and_grad(loss)(a, b)


@program(lambda r: (single(r, 32, 48, 28, 28), single(r, 48)), a="n 48 28 28")
def batch_norm(B):
    xp = B.xp

    def loss(x, scale):
        centred = x - xp.mean(x, axis=(0, 2, 3), keepdims=True)
        y = centred / xp.sqrt(xp.mean(centred**2, axis=(0, 2, 3), keepdims=True) + 1e-5) * scale[:, None, None]
        return xp.mean(B.nn.relu(y + 0.1) ** 3)

    return lambda a, b: B.value_and_grad(loss, argnums=(0, 1))(a, b)


@program(
    lambda r: ((r.standard_normal((2, 24)), 0.2 * r.standard_normal((24, 2))), r.standard_normal((400, 2))), b="t 2"
)
def neural_ode(B):
    xp = B.xp

    def loss(params, path):
        def f(y):
            return xp.tanh(y @ params[0]) @ params[1]

        def step(y, seen):
            y = y + 0.01 * f(y + 0.005 * f(y))
            return y, xp.sum((y - seen) ** 2)

        return xp.sum(B.scan(step, path[0], path)[1])

    return lambda a, b: B.value_and_grad(loss)(a, b)


@program(lambda r: (r.standard_normal(40), r.standard_normal((3000, 40))), b="n 40")
def poisson_hessian(B):
    def loss(w, x):
        return B.xp.mean(B.xp.exp(0.1 * x @ w) - x[:, 0] * (x @ w))

    return lambda a, b: (B.jax if isinstance(B, Jax) else B.xp).hessian(loss)(a, b)


def main() -> None:
    jax, cotan = Jax("float64", ("whole_loops",)), Cotan()
    table = Table("Program", "cotan", "Speed over JAX's", "Symbolic sizes, over fixed")
    for name in sys.argv[1:] or PROGRAMS:
        build, make, shapes = PROGRAMS[name]
        arrays = make(np.random.default_rng(0))
        function, inputs = jax.jit(build(jax)), map_leaves(jax.asarray, arrays)
        expected = [np.asarray(x) for x in leaves(function(*inputs))]
        peer = median_seconds(partial(function, *inputs), seconds=0.3, wait=jax.wait)
        functions = [cotan.jit(build(cotan), shapes=named) for named in (None, shapes)]
        inputs = map_leaves(cotan.asarray, arrays)
        for function in functions:
            for got, want in zip(map(np.asarray, leaves(function(*inputs))), expected, strict=True):
                require_close(name, got, want, 1e-3 if got.dtype == np.float32 else 1e-7)
        fixed, symbolic = take_turns([partial(median_seconds, partial(f, *inputs), seconds=0.05) for f in functions], 7)
        table.add(f"`{name}`", duration(fixed), ratio(peer / fixed), ratio(fixed / symbolic))


if __name__ == "__main__":
    main()
