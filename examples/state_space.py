"""Fit a noisy, damped oscillator by maximum likelihood: a Kalman filter, its gradient, and SciPy's optimiser."""

import numpy as np
import scipy.optimize

import cotan as ct

NAMES = "damping", "frequency", "process noise", "sensor noise"
TRUTH = np.array([0.95, 0.4, 0.3, 0.5])


def transition(damping, frequency):
    c, s = ct.cos(frequency), ct.sin(frequency)
    return damping * ct.asarray([[c, -s], [s, c]])


def simulate(key, steps):
    damping, frequency, process, sensor = TRUTH
    shocks, errors = ct.random.normal(key, (2, steps, 2))
    move = transition(damping, frequency)
    _, states = ct.scan(lambda x, shock: (move @ x + process * shock, x), ct.zeros(2), shocks)
    return states + sensor * errors


def negative_log_likelihood(log_params, observations):
    damping, frequency, process, sensor = ct.exp(log_params)
    move = transition(damping, frequency)

    def step(belief, y):
        mean, covariance = belief
        factor = ct.linalg.cholesky(covariance + sensor**2 * ct.eye(2))
        surprise = ct.linalg.solve_triangular(factor, y - mean, lower=True)
        gain = ct.linalg.solve_triangular(factor, covariance, lower=True)
        mean, covariance = mean + surprise @ gain, covariance - gain.T @ gain
        cost = 0.5 * surprise @ surprise + ct.sum(ct.log(ct.linalg.diagonal(factor)))
        return (move @ mean, move @ covariance @ move.T + process**2 * ct.eye(2)), cost

    return ct.sum(ct.scan(step, (ct.zeros(2), ct.eye(2)), observations)[1])


def main(steps=20_000):
    observations = simulate(ct.random.key(0), steps)
    objective = ct.jit(ct.value_and_grad(negative_log_likelihood))
    start, bounds = np.log([0.5, 1.0, 1.0, 1.0]), [(-5, 0), (-5, 1), (-5, 1), (-5, 1)]  # a damping of at most 1
    fit = scipy.optimize.minimize(objective, start, args=(observations,), jac=True, bounds=bounds)

    # The curvature at the optimum gives standard errors. This differentiates the loop twice.
    curvature = ct.jit(ct.hessian(negative_log_likelihood))(fit.x, observations)
    estimates = np.exp(fit.x)
    errors = estimates * np.sqrt(np.diag(np.linalg.inv(np.asarray(curvature))))
    for name, truth, estimate, error in zip(NAMES, TRUTH, estimates, errors):
        print(f"{name:14} {estimate:.3f} ± {error:.3f}  (truly {truth})")
    return estimates, errors


if __name__ == "__main__":
    main()
