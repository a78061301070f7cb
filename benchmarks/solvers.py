"""Work against precision for `solve_ivp`: values beside SciPy, and gradients beside diffrax, on one core.

Each system solves each problem at a range of tolerances, with output at ten times. The error is relative, in the L2
norm, against SciPy at a tolerance of 1e-13 and its differences. Times are then compared at an error of 1e-5.

Targets, below 100 unknowns: solutions 50 times as quick as SciPy's, and gradients 10 times as quick as diffrax's.
"""

import os
import types
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import ONE_THREAD, Table, argument_parser, conclude, duration, ratio, relative_error, sample

os.environ |= ONE_THREAD | {"JAX_ENABLE_X64": "1", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false"}

import diffrax
import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp

import cotan as ct
from ode_problems import PROBLEMS, Problem

TOLERANCES = [1e-3, 1e-5, 1e-7, 1e-9]
ERROR = 1e-5
GOALS = {"value": 50, "gradient": 10}
Curve = list[tuple[float, float]]  # an error and the seconds for it


def times_of(problem: Problem) -> np.ndarray:
    return np.linspace(0, problem.end, 11)[1:]


def script(problem: Problem, method: str) -> Callable:
    """One function for SciPy and for cotan."""
    fun, y0, end, _, scale, options = problem
    times = times_of(problem)

    def solution(p, rtol):
        return solve_ivp(fun, (0, end), y0, method, times, args=(p,), rtol=rtol, atol=rtol * scale, **options).y

    return solution


def diffrax_gradient(problem: Problem, weights: np.ndarray, solver: diffrax.AbstractSolver) -> Callable:
    fun = types.FunctionType(problem.fun.__code__, {"np": jax.numpy})
    term, saved = diffrax.ODETerm(lambda *args: jax.numpy.asarray(fun(*args))), diffrax.SaveAt(ts=times_of(problem))

    def loss(p, rtol):
        controller = diffrax.PIDController(rtol, rtol * problem.scale)
        options = {"saveat": saved, "stepsize_controller": controller, "throw": False}
        return (diffrax.diffeqsolve(term, solver, 0, problem.end, None, problem.y0, p, **options).ys.T * weights).sum()

    gradient = jax.jit(jax.grad(loss))
    return lambda p, rtol: gradient(p, rtol).block_until_ready()


def work_precision(run: Callable, want: np.ndarray) -> Curve:
    def point(rtol: float) -> tuple[float, float]:
        error = relative_error(run(1.0, rtol), want)
        return error, min(sample(lambda: run(1.0, rtol), seconds=0.02, at_least=2))

    return [point(rtol) for rtol in TOLERANCES]


def seconds_at(curve: Curve, error: float) -> float:
    """Along straight lines on the plot. Infinite if it never gets there."""
    errors, seconds = np.log(np.array(sorted(x for x in curve if np.isfinite(x[0]))).T)
    return float(np.exp(np.interp(np.log(error), errors, seconds, left=np.inf)))


def measure(problem: Problem) -> dict[str, dict[str, Curve]]:
    is_stiff = problem.method == "Radau"
    exact = script(problem, "LSODA" if is_stiff else "DOP853")
    values, step = exact(1.0, 1e-13), 1e-5
    weights = 1 / (abs(values).max(axis=1, keepdims=True) + problem.scale)
    slope = np.sum(weights * (exact(1 + step, 1e-13) - exact(1 - step, 1e-13))) / (2 * step)

    ours = ct.njit(script(problem, problem.method))
    solutions = {f"cotan {problem.method}": ours}
    for method in ("LSODA",) if problem.options else (problem.method, "LSODA" if is_stiff else "DOP853"):
        solutions[f"SciPy {method}"] = script(problem, method)
    gradients = {f"cotan {problem.method}": ct.jit(ct.grad(lambda p, rtol: (ours(p, rtol) * weights).sum()))}
    if not problem.options:  # diffrax has no banded Jacobian
        solver = diffrax.Kvaerno5() if is_stiff else diffrax.Tsit5()
        gradients[f"diffrax {type(solver).__name__}"] = diffrax_gradient(problem, weights, solver)
    return {
        "value": {name: work_precision(run, values) for name, run in solutions.items()},
        "gradient": {name: work_precision(run, slope) for name, run in gradients.items()},
    }


def plot(results: dict[str, dict[str, dict[str, Curve]]], kind: str, path: Path) -> None:
    shown = {name: curves[kind] for name, curves in results.items() if len(curves[kind]) > 1}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cotan", "font.size": 8, "font.family": "sans-serif"})
    figure, panels = plt.subplots(2, (len(shown) + 1) // 2, figsize=(9, 5), sharey=True, layout="constrained")
    for panel, (name, curves) in zip(panels.flat, shown.items()):
        for label, curve in curves.items():
            panel.loglog(*zip(*curve), "o-", label=label, markersize=3)
        panel.set(title=name, xticks=[1e-9, 1e-6, 1e-3, 1])
        panel.minorticks_off()
        panel.legend(frameon=False)
    for panel in panels.flat[len(shown) :]:
        panel.remove()
    figure.supxlabel(f"relative error of the {kind}")
    figure.supylabel("seconds")
    figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))


def main() -> Iterator[tuple[str, bool]]:
    parser = argument_parser(__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--plots", type=Path, help="a folder for the two pictures")
    options, results = parser.parse_args(), {}
    speeds = "Over SciPy's same method", "Over DOP853 or LSODA"
    table = Table("Problem", "Solution", *speeds, "Gradient", "Over diffrax", label_width=24)
    for name in options.problems:
        problem, cells = PROBLEMS[name], []
        results[name] = measure(problem)
        for (kind, curves), columns in zip(results[name].items(), (2, 1)):
            ours, *others = (seconds_at(curve, ERROR) for curve in curves.values())
            if ours == np.inf:
                raise ArithmeticError(f"the {kind} of {name} does not reach an error of {ERROR}")
            shown = [ratio(seconds / ours) if seconds < np.inf else "falls short" for seconds in others]
            cells += [duration(ours), *[""] * (columns - len(shown)), *shown]
            if len(problem.y0) < 100:
                yield f"the {kind} of {name}", min(others) >= GOALS[kind] * ours
        table.add(f"`{name}`, {problem.method}", *cells)
    for kind in GOALS if options.plots else ():
        plot(results, kind, options.plots / f"ode-{kind}s.svg")


if __name__ == "__main__":
    conclude(main())
