"""Fit a drug's kinetics to 60 patients who each take several doses, and give standard errors.

The model is a script for SciPy. The decorator compiles it, `vmap` runs it for every patient, and its second derivatives
give the errors.
"""

import numpy as np
import scipy.optimize
from scipy.integrate import solve_ivp

import cotan as ct

NAMES = "absorption, 1/h", "volume, L/kg", "most elimination, mg/h", "half saturation, mg/L", "noise"
TRUTH = np.array([1.2, 0.5, 20.0, 4.0, 0.1])


def kinetics(t, amounts, absorption, volume, most, half):
    gut, blood = amounts
    level = blood / volume
    return [-absorption * gut, absorption * gut - most * level / (half + level)]


@ct.njit
def levels(params, weight, times, doses):
    """The concentration at each of a patient's records. A dose is a jump, so it goes between two solves."""
    absorption, volume_per_kg, most, half = params[:4]
    args = absorption, volume_per_kg * weight, most, half
    amounts, found = np.zeros(2), np.zeros(len(times))
    for i in range(1, len(times)):
        amounts[0] += doses[i - 1]
        amounts = solve_ivp(kinetics, (times[i - 1], times[i]), amounts, args=args, rtol=1e-7, atol=1e-9).y[:, -1]
        found[i] = amounts[1] / args[1]
    return found[1:]


predict = ct.vmap(levels, in_axes=(None, 0, 0, 0))


def simulate(patients):
    """A dose about every 12 hours, with blood taken soon after it and before the next."""
    rng = np.random.default_rng(0)
    schedule = np.array([0.0, 1, 4, 12, 14, 24, 25, 30, 36])
    times = schedule + rng.uniform(0, 0.5, (patients, len(schedule)))
    doses = rng.choice([100.0, 200.0, 400.0], (patients, 1)) * np.isin(schedule, [0, 12, 24])
    records = rng.uniform(50, 100, patients), times, doses
    exact = np.asarray(ct.jit(predict)(TRUTH, *records))
    return records, exact * np.exp(TRUTH[4] * rng.standard_normal(exact.shape))


def negative_log_likelihood(log_params, records, observed):
    misfit = ct.log(observed / predict(ct.exp(log_params), *records)) / ct.exp(log_params[4])
    return ct.mean(0.5 * misfit**2 + log_params[4])


def main(patients=60):
    data = simulate(patients)
    objective = ct.jit(ct.value_and_grad(negative_log_likelihood))
    start = np.log([2.0, 1.0, 10.0, 10.0, 1.0])
    fit = scipy.optimize.minimize(objective, start, args=data, jac=True, bounds=[(-3, 4)] * len(start))

    curvature = data[1].size * np.asarray(ct.jit(ct.hessian(negative_log_likelihood))(fit.x, *data))
    estimates = np.exp(fit.x)
    errors = estimates * np.sqrt(np.diag(np.linalg.inv(curvature)))
    for name, truth, estimate, error in zip(NAMES, TRUTH, estimates, errors):
        print(f"{name:24} {estimate:7.3f} ± {error:.3f}  (truly {truth})")
    return estimates, errors


if __name__ == "__main__":
    main()
