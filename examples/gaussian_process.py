"""Gaussian process regression: tune the kernel by the marginal likelihood, then predict with error bars."""

import numpy as np
import scipy.optimize

import cotan as ct

NOISE = 0.1


def signal(x):
    return np.sin(x) + 0.5 * np.cos(2.3 * x)


def covariance(log_params, a, b):
    amplitude, length, _ = ct.exp(log_params)
    return amplitude**2 * ct.exp(-0.5 * ((a[:, None] - b) / length) ** 2)


def whiten(log_params, x, values):
    """The Cholesky factor of the data's covariance, and `values` with that covariance taken out."""
    noise = ct.exp(log_params[2])
    factor = ct.linalg.cholesky(covariance(log_params, x, x) + noise**2 * ct.eye(x.shape[0]))
    return factor, ct.linalg.solve_triangular(factor, values, lower=True)


def negative_log_evidence(log_params, x, y):
    factor, white = whiten(log_params, x, y)
    return 0.5 * white @ white + ct.sum(ct.log(ct.linalg.diagonal(factor)))


def predict(log_params, x, y, queries):
    factor, white = whiten(log_params, x, y)
    weights = ct.linalg.solve_triangular(factor, covariance(log_params, x, queries), lower=True)
    variance = ct.exp(2 * log_params[0]) - ct.sum(weights**2, axis=0)
    return white @ weights, ct.sqrt(variance)


def main(points=500):
    random = np.random.default_rng(0)
    x = random.uniform(-5, 5, points)
    y = signal(x) + NOISE * random.standard_normal(points)

    objective = ct.jit(ct.value_and_grad(negative_log_evidence))
    fit = scipy.optimize.minimize(objective, np.zeros(3), args=(x, y), jac=True, bounds=[(-4, 2)] * 3)
    amplitude, length, noise = np.exp(fit.x)
    print(f"amplitude {amplitude:.2f}, length {length:.2f}, noise {noise:.3f} (truly {NOISE})")

    queries = np.linspace(-4.5, 4.5, 10)
    mean, deviation = map(np.asarray, ct.jit(predict)(fit.x, x, y, queries))
    for row in zip(queries, mean, 2 * deviation, signal(queries)):
        print("f({:4.1f}) = {:6.3f} ± {:.3f}  (truly {:6.3f})".format(*row))
    return noise, queries, mean, deviation


if __name__ == "__main__":
    main()
