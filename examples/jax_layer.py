"""Fit a pendulum with JAX, through SciPy's adaptive solver.

JAX has no reverse derivative of a loop of unknown length. This one is cotan's, under `jax.jit` and `jax.vmap`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import cotan as ct

TIMES = np.linspace(0, 3, 30)
TRUTH = {"length": 1.3, "friction": 0.4}


@ct.to_jax
@ct.njit
def swing(params, start):
    def slope(t, state):
        angle, speed = state
        return [speed, -9.81 / params["length"] * np.sin(angle) - params["friction"] * speed]

    return solve_ivp(slope, (0.0, 3.0), np.array([start, 0.0]), t_eval=TIMES, rtol=1e-6).y[0]


swings = jax.vmap(swing, in_axes=(None, 0))


@jax.jit
def descend(params, starts, observed):
    loss, slopes = jax.value_and_grad(lambda params: jnp.mean((swings(params, starts) - observed) ** 2))(params)
    return jax.tree.map(lambda x, slope: x - 0.5 * slope, params, slopes), loss


def main(steps=200):
    starts = jnp.linspace(0.2, 1.5, 8)
    observed = swings(TRUTH, starts) + 0.01 * jax.random.normal(jax.random.key(0), (len(starts), len(TIMES)))
    params = {"length": jnp.float32(1.0), "friction": jnp.float32(1.0)}
    for _ in range(steps):
        params, loss = descend(params, starts, observed)
    for name, truth in TRUTH.items():
        print(f"{name:9}{params[name]:.3f}  (truly {truth})")
    print(f"misfit   {loss**0.5:.3f}")
    return params


if __name__ == "__main__":
    main()
