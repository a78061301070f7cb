"""The Lotka-Volterra equations, fitted by gradient descent through an adaptive Runge-Kutta solver."""

import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import cotan as ct
from cotan._cli.terminal import duration, progress_bar, say, show_table

# Thousands of snowshoe hare and Canada lynx pelts traded by the Hudson's Bay Company: public data from its records.
YEARS = np.arange(1900, 1921)
HARES = "30.0 47.2 70.2 77.4 36.3 20.6 18.1 21.4 22.0 25.4 27.1 40.3 57.0 76.6 52.3 19.5 11.2 7.6 14.6 16.2 24.7"
LYNXES = "4.0 6.1 9.8 35.2 59.4 41.7 19.0 13.0 8.3 9.1 7.4 8.0 12.3 19.5 45.7 51.1 29.7 15.8 9.7 10.1 8.6"
PELTS = np.array([HARES.split(), LYNXES.split()], float).T

# Each parameter with a first guess, which has a cycle of about ten years.
PARAMETERS = {
    "hare births, per year": 0.6,
    "hares taken, per 1,000 lynx": 0.05,
    "lynx deaths, per year": 0.6,
    "lynx births, per 1,000 hares": 0.02,
    "hares in 1900, thousands": 30.0,
    "lynx in 1900, thousands": 4.0,
}
STEPS, TOLERANCE, MOST_STEPS = 2000, 1e-7, 100_000

# Dormand and Prince's pair of orders 5 and 4 (1980). The last stage is at the new point, and starts the next step.
STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
ERROR = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40


@ct.njit(fastmath=True)
def solve(slope: Callable[[Any], Any], y: Any, times: Any) -> Any:
    """The solution of `y' = slope(y)` at each of `times`, from `y` at the first."""
    path = np.empty((len(times), len(y)))
    path[0], t, dt, k, i = y, times[0], 0.1, slope(y), 1
    for _ in range(MOST_STEPS):
        if i == len(times):
            return path
        arrives = t + dt >= times[i]
        h, slopes = times[i] - t if arrives else dt, [k]
        for weights in STAGES:
            ahead = y + h * sum(w * k for w, k in zip(weights, slopes))
            slopes.append(slope(ahead))
        error = h * sum(w * k for w, k in zip(ERROR, slopes))
        excess = ct.stop_gradient(np.mean((error / (TOLERANCE * (1 + abs(y)))) ** 2))
        if excess <= 1:
            t, y, k = t + h, ahead, slopes[-1]
            if arrives:
                path[i] = y
                i += 1
                continue
        dt = h * min(max(0.9 * excess**-0.1, 0.2), 5.0)
    raise RuntimeError("the solver needs too many steps")


@ct.njit(fastmath=True)
def populations(log_params: Any, times: Any) -> Any:
    params = np.exp(log_params)
    births, taken, deaths, fed = params[:4]

    def slope(y: Any) -> Any:
        hares, lynxes = y
        return y * np.array([births - taken * lynxes, fed * hares - deaths])

    return solve(slope, params[4:], times)


def loss(log_params: Any) -> Any:
    return np.mean(np.log(populations(log_params, YEARS.astype(float)) / PELTS) ** 2)


def fit() -> Any:
    """The logarithms of the fitted parameters."""
    say("Lynx and hares: pelts traded by the Hudson's Bay Company, 1900-1920", "bold")
    say("Fitting the Lotka-Volterra equations through an adaptive Runge-Kutta solver in plain Python.")
    params = ct.log(np.array(list(PARAMETERS.values())))
    optimiser, gradient = ct.optim.adam(0.01), ct.jit(ct.value_and_grad(loss))
    state, update = optimiser.init(params), ct.jit(optimiser.step)
    with progress_bar() as bar:
        task, start = bar.add_task("compiling", total=STEPS), time.perf_counter()
        gradient(params)
        compiling = time.perf_counter() - start
        for step in range(STEPS + 1):
            value, slopes = gradient(params)
            if step < STEPS:
                params, state = update(params, slopes, state)
            if step % 50 == 0:
                bar.update(task, completed=step, description="fitting")
            if step in (0, 10, 30, 100, 300, STEPS):
                bar.stop()
                say(f"  step {step:4}  mean squared log error {float(value):.5f}")
                bar.start()
    rows = zip(PARAMETERS, (f"{x:g}" for x in PARAMETERS.values()), (f"{x:.4g}" for x in np.exp(np.asarray(params))))
    show_table(["parameter", ">guess", ">fitted"], rows)
    each = min(timeit.repeat(lambda: gradient(params), number=200, repeat=5)) / 200
    source = "traced and read from the disk cache" if gradient.cache_info().disk_hits else "compiled"
    say(f"The solver and its gradient, one native function, {source} in {duration(compiling)}.")
    say(f"{each * 1e6:.1f} microseconds per gradient.", "bold")
    return params
