"""A PDE inverse problem: find a plate's conductivity from noisy temperatures, by Newton's method through `cg`.

The temperature `u` obeys `-div(k grad u) = source` on the unit square, and is 0 on its edge.
"""

import numpy as np
import scipy.optimize

import cotan as ct
from cotan.scipy import sparse

NOISE, SMOOTHING = 1e-3, 1e-6


def true_log_conductivity(n):
    x, y = np.meshgrid(*[np.linspace(0, 1, n)] * 2)
    return np.exp(-((x - 0.35) ** 2 + (y - 0.6) ** 2) / 0.04).ravel()


def stiffness(log_k, n):
    """Finite volumes on `n` by `n` cells. A face conducts as the geometric mean of the cells on its two sides."""
    cells = np.arange(n * n).reshape(n, n)
    a, b = np.concatenate([cells[:-1], cells[:, :-1].T], None), np.concatenate([cells[1:], cells[:, 1:].T], None)
    edge = np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    face = ct.exp((log_k[a] + log_k[b]) / 2)
    values = ct.concat([face, face, -face, -face, 2 * ct.exp(log_k[edge])])
    rows, columns = np.concatenate([a, b, a, b, edge]), np.concatenate([a, b, b, a, edge])
    return sparse.csr_array((values, (rows, columns)), shape=(n * n, n * n))


def temperature(log_k, n):
    u, _ = sparse.linalg.cg(stiffness(log_k, n), ct.full(n * n, 15 / n**2), rtol=1e-10)
    return u


def misfit(log_k, measured, n):
    field = log_k.reshape(n, n)
    roughness = ct.sum(ct.diff(field, axis=0) ** 2) + ct.sum(ct.diff(field, axis=1) ** 2)
    return (ct.mean((temperature(log_k, n) - measured) ** 2) + SMOOTHING * roughness) / NOISE**2


def main(n=48):
    truth = true_log_conductivity(n)
    measured = temperature(ct.asarray(truth), n) + NOISE * np.random.default_rng(0).standard_normal(n * n)

    def objective(log_k):
        return misfit(log_k, measured, n)

    fit = scipy.optimize.minimize(
        ct.jit(ct.value_and_grad(objective)),
        np.zeros(n * n),
        jac=True,
        hessp=ct.jit(lambda log_k, v: ct.jvp(ct.grad(objective), (log_k,), (v,))[1]),
        method="trust-ncg",
        options={"gtol": 1e-2},
    )
    error = np.linalg.norm(fit.x - truth) / np.linalg.norm(truth)
    print(f"{n * n} unknowns, {fit.nit} Newton steps: the conductivity's logarithm is within {error:.1%}")
    return error


if __name__ == "__main__":
    main()
