"""What the benchmarks share: new processes, timing, memory and comparing results. It imports none of the systems."""

import argparse
import os
import resource
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar
from unittest import mock

import numpy as np

T = TypeVar("T")
ONE_THREAD = {"COTAN_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def in_new_process(function: Callable[..., T], *arguments: Any, environment: Mapping[str, str] | None = None) -> T:
    """`function(*arguments)` in a new interpreter, with an empty disk cache."""
    with (
        tempfile.TemporaryDirectory(prefix="cotan-bench-") as cache,
        mock.patch.dict(os.environ, environment or {}, COTAN_CACHE_DIR=cache),
        ProcessPoolExecutor(1, get_context("spawn")) as process,
    ):
        return process.submit(function, *arguments).result()


def timed(call: Callable[[], T]) -> tuple[float, T]:
    start = perf_counter()
    result = call()
    return perf_counter() - start, result


def sample(
    call: Callable[[], Any], *, seconds: float = 0, at_least: int = 5, repeat: int = 1, wait: Callable = id
) -> list[float]:
    """Seconds per call, each sample the mean of `repeat` calls. `wait` blocks until a result is computed."""
    samples: list[float] = []
    end = perf_counter() + seconds
    while len(samples) < at_least or perf_counter() < end:
        start = perf_counter()
        for _ in range(repeat):
            wait(call())
        samples.append((perf_counter() - start) / repeat)
    return samples


def median_seconds(call: Callable[[], Any], **sampling: Any) -> float:
    return statistics.median(sample(call, **sampling))


def take_turns(
    measurements: Sequence[Callable[[], T]], rounds: int, summary: Callable[[Sequence[T]], T] = statistics.median
) -> list[T]:
    """One figure for each measurement. They alternate, so that all meet the same noise."""
    figures = [[measure() for measure in measurements] for _ in range(rounds)]
    return [summary(own) for own in zip(*figures)]


def peak_rss_mb() -> float:
    if sys.platform == "linux":  # ru_maxrss would include the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def relative_error(got: Any, want: Any) -> float:
    """In the L2 norm, or the absolute error if `want` is 0."""
    want = np.asarray(want, np.float64)
    return float(np.sqrt(np.sum((np.asarray(got) - want) ** 2) / (np.sum(want**2) or 1)))
