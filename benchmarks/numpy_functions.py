"""NumPy's rarer functions and `ct.random` on a million elements, uncompiled and under `jit`, on one thread."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import cotan as ct
from harness import ONE_THREAD, Table, duration, in_new_process, ratio, sample

COUNT = 1_000_000
rng = np.random.default_rng(0)
X, IDS = rng.normal(size=COUNT), rng.integers(0, 1000, COUNT)

FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "histogram, 100 bins": (lambda x: np.histogram(x, 100), X),
    "bincount, weighted": (np.bincount, IDS, X),
    "add.reduceat, runs of 100": (lambda x, starts: np.add.reduceat(x, starts), X, np.arange(0, COUNT, 100)),
    "maximum.accumulate": (lambda x: np.maximum.accumulate(x), X),
    "mean of sliding windows of 16": (lambda x: np.lib.stride_tricks.sliding_window_view(x, 16).mean(-1), X),
    "partition": (lambda x: np.partition(x, COUNT // 2), X),
    "argpartition": (lambda x: np.argpartition(x, COUNT // 2), X),
    "median": (lambda x: np.median(x), X),
}
DRAWS = {"gamma": (2.5,), "poisson": (100.0,), "binomial": (100, 0.3)}


def seconds(function: Callable[..., Any], *args: Any) -> float:
    function(*args)
    return min(sample(partial(function, *args)))


def main() -> None:
    table = Table("Function", "NumPy", "Speed, uncompiled", "Under `jit`", label_width=30)

    def report(name: str, reference: float, function: Callable[..., Any], *args: Any) -> None:
        speeds = [reference / seconds(f, *args) for f in (function, ct.jit(lambda *args: function(*args)))]
        table.add(name, duration(reference), *map(ratio, speeds))

    for name, (function, *arrays) in FUNCTIONS.items():
        report(name, seconds(function, *arrays), function, *map(ct.asarray, arrays))
    for name, parameters in DRAWS.items():
        reference = seconds(partial(getattr(rng, name), *parameters, size=COUNT))
        draw = partial(getattr(ct.random, name), shape=COUNT)
        report(f"random.{name}", reference, lambda key, f=draw, given=parameters: f(key, *given), ct.random.key(0))


if __name__ == "__main__":
    in_new_process(main, environment=ONE_THREAD)
