"""NPBench's NumPy programs under `ct.njit`, unchanged, beside the suite's own versions for Numba and JAX.

    git clone https://github.com/spcl/npbench
    python benchmarks/npbench_suite.py npbench [--only lu,spmv] [--preset M] [--systems cotan,numba]

Each time is the least of repeated calls in a new process with an empty cache. A peer is left out where it fails, or
passes the limit of time. cotan's values are checked against NumPy's, and its gradients against differences of NumPy's.
Each kernel's times go to the standard error, and the summary to the standard output.
The targets are those of `COMPARISONS`, each for the geometric mean over the kernels.
"""

import importlib
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from harness import KEEP_MEMORY, Table, argument_parser, conclude, duration, in_new_process, ratio, require_close, timed
from npbench_kernels import SUFFIXES, Kernel, Slope

SECONDS = 0.15  # of sampling
NUMBA = "numba", "numba-parallel"


class Times(NamedTuple):
    first: float
    steady: float


class Comparison(NamedTuple):
    """The best of the columns `peers`, over the column `own`."""

    title: str
    peers: tuple[str, ...]
    own: str = "cotan"
    figure: str = "steady"
    target: float = 0  # for the mean

    def speeds(self, results: dict[str, dict[str, Times]]) -> dict[str, float]:
        found = {}
        for name, row in results.items():
            peers = [getattr(row[peer], self.figure) for peer in self.peers if peer in row]
            if peers and self.own in row:
                found[name] = min(peers) / getattr(row[self.own], self.figure)
        return found


OVER_ALL = Comparison("a call, over the best of NumPy, Numba and JAX", ("numpy", *NUMBA, "jax"), target=1)
GRADIENTS = Comparison("a gradient, over JAX's", ("jax gradient",), "cotan gradient", target=1)
COMPARISONS = [
    Comparison("a call, over NumPy's", ("numpy",)),
    Comparison("a call, over Numba's", NUMBA, target=1.5),
    OVER_ALL,
    GRADIENTS,
    Comparison("a gradient, over its own value's", ("cotan",), "cotan gradient"),
    Comparison("the first call, over Numba's", ("numba",), figure="first", target=1),
]


def fresh(inputs: dict[str, Any], written: list[str]) -> dict[str, Any]:
    return inputs | {name: inputs[name].copy() for name in written if isinstance(inputs[name], np.ndarray)}


def check_values(kernel: Kernel, found: list[Any]) -> None:
    wanted = kernel.outputs(kernel.function("numpy"), fresh(kernel.inputs, kernel.written))
    for got, want in zip(found, wanted, strict=True):
        # A chaotic kernel states a wider tolerance. NaNs and infinities must be in the same places.
        pair = (np.nan_to_num(x, nan=7, posinf=8, neginf=9) for x in (got, want))
        require_close(kernel.name, *pair, kernel.facts.get("norm_error", 1e-5))


def check_gradient(kernel: Kernel, found: dict[str, Any], slopes: dict[str, Slope]) -> None:
    for name, slope in slopes.items():
        along = np.sum(slope.direction * np.asarray(found[name]).real)
        require_close(f"the gradient of {kernel.name} in {name}", along, slope.value, slope.tolerance)


def measure(kernel: Kernel, system: str, slopes: dict[str, Slope] | None, limit: int) -> Times:
    """Of the gradient if there are `slopes`, or else of the value."""
    library = importlib.import_module(system.partition("-")[0])
    if system == "jax":
        library.config.update("jax_enable_x64", True)
    signal.alarm(limit)  # unhandled, so it ends the process
    prepare: Callable = partial(kernel.gradient_call, varied=list(slopes)) if slopes else kernel.value_call
    loading, (call, inputs) = timed(partial(prepare, system))
    written = [] if slopes else kernel.written
    with np.errstate(all="ignore"):
        first, found = timed(partial(call, fresh(inputs, written)))
        times, end = [], perf_counter() + SECONDS
        while perf_counter() < end or (len(times) < 3 and sum(times) < 1):
            times.append(timed(partial(call, fresh(inputs, written)))[0])
        if system == "cotan":
            if slopes:
                check_gradient(kernel, found, slopes)
            else:
                check_values(kernel, found)
    return Times(loading + first, min(times))


def measure_all(kernel: Kernel, systems: list[str], limit: int) -> dict[str, Times]:
    runs = {system: (system, None) for system in systems}
    if slopes := kernel.slopes():
        runs |= {f"{system} gradient": (system, slopes) for system in systems if system in ("cotan", "jax")}
    row = {}
    for column, (system, slopes) in runs.items():
        try:
            times = row[column] = in_new_process(measure, kernel, system, slopes, limit, environment=KEEP_MEMORY)
            outcome = f"{duration(times.steady):>9}, first {duration(times.first)}"
        except Exception as error:
            if system == "cotan":
                raise
            outcome = "died, or passed the limit" if isinstance(error, BrokenProcessPool) else type(error).__name__
        print(f"{kernel.name:26}{column:16}{outcome}", file=sys.stderr, flush=True)
    return row


def main() -> Iterator[tuple[str, bool]]:
    parser = argument_parser(__doc__)
    parser.add_argument("suite", type=Path, help="a checkout of NPBench")
    parser.add_argument("--only", metavar="A,B", help="kernels (default: all)")
    parser.add_argument("--systems", default=",".join(SUFFIXES), help="default: %(default)s")
    parser.add_argument("--preset", default="S", choices=("S", "M", "L"), help="the suite's sizes (default: S)")
    parser.add_argument("--limit", type=int, default=20, help="seconds per process (default: %(default)s)")
    options, results = parser.parse_args(), {}
    if not (known := sorted(file.stem for file in options.suite.glob("bench_info/*.json"))):
        parser.error(f"{options.suite} has no folder bench_info")
    for name in options.only.split(",") if options.only else known:
        with np.errstate(all="ignore"):
            kernel = Kernel(options.suite.resolve(), name, options.preset)
            results[name] = measure_all(kernel, options.systems.split(","), options.limit)

    table = Table("Speed of", "Kernels", "Mean", "Lowest", label_width=46)
    for comparison in COMPARISONS:
        if speeds := comparison.speeds(results):
            mean, lowest = geometric_mean(speeds.values()), min(speeds, key=speeds.__getitem__)
            table.add(comparison.title, str(len(speeds)), f"**{ratio(mean)}**", f"`{lowest}`, {ratio(speeds[lowest])}")
            yield comparison.title, mean >= comparison.target
    for what, comparison in ("value", OVER_ALL), ("gradient", GRADIENTS):
        if losses := [f"`{name}`" for name, speed in comparison.speeds(results).items() if speed < 1 / 1.1]:
            print(f"\nA peer's {what} is over 10% quicker on: {', '.join(losses)}.")


if __name__ == "__main__":
    conclude(main())
