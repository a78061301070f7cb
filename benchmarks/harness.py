"""What the benchmarks share: new processes, timing, memory, comparing results and reporting.

It imports none of the systems.
"""

import argparse
import importlib.metadata
import os
import platform
import resource
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar
from unittest import mock

import numpy as np

T = TypeVar("T")
ONE_THREAD = {"COTAN_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
# By default glibc unmaps large freed blocks, and page faults then outweigh the computation.
KEEP_MEMORY = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:glibc.malloc.arena_max=1"
}
MISSED_TARGET = 3  # an exit status; a wrong result raises, which gives 1


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def in_new_process(function: Callable[..., T], *arguments: Any, environment: Mapping[str, str] | None = None) -> T:
    """`function(*arguments)` in a new interpreter, with an empty disk cache unless `environment` names one."""
    with (
        tempfile.TemporaryDirectory(prefix="cotan-bench-") as cache,
        mock.patch.dict(os.environ, {"COTAN_CACHE_DIR": cache, **(environment or {})}),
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
    want = np.asarray(want, np.complex128 if np.iscomplexobj(want) else np.float64)
    return float(np.sqrt(np.sum(abs(np.asarray(got) - want) ** 2) / (np.sum(abs(want) ** 2) or 1)))


def require_close(what: str, got: Any, want: Any, tolerance: float) -> None:
    error = relative_error(got, want) if np.shape(got) == np.shape(want) else np.inf
    if not error <= tolerance:
        raise ArithmeticError(f"{what} is off by {error:.1e}")


def duration(seconds: float) -> str:
    units = ("s", 1), ("ms", 1e3), ("µs", 1e6)
    unit, scale = next((unit for unit in units if seconds * unit[1] >= 0.9995), ("ns", 1e9))
    return f"{seconds * scale:.3g} {unit}"


def ratio(value: float) -> str:
    return f"{value:,.{2 if value < 2 else 1 if value < 20 else 0}f}x"


def versions(*packages: str) -> str:
    *most, last = (f"{package} {importlib.metadata.version(package)}" for package in packages)
    return ", ".join([f"Python {platform.python_version()}", *most]) + f" and {last}"


class Table:
    """Prints a Markdown table a row at a time, in columns that also line up in a terminal."""

    def __init__(self, *headings: str, label_width: int = 20) -> None:
        self.widths = [label_width, *(max(len(heading), 7) for heading in headings[1:])]
        self.add(*headings)
        self.add("-" * label_width, *(":".rjust(width, "-") for width in self.widths[1:]))

    def add(self, label: str, *cells: str) -> None:
        padded = [cell.rjust(width) for cell, width in zip(cells, self.widths[1:], strict=True)]
        print("|", " | ".join([label.ljust(self.widths[0]), *padded]), "|", flush=True)


def conclude(targets: Iterable[tuple[str, bool]]) -> None:
    """Runs a script, which yields each target and whether it was met, and then names those that it missed."""
    if missed := [target for target, is_met in targets if not is_met]:
        print("missed:", "; ".join(missed), file=sys.stderr)
        sys.exit(MISSED_TARGET)
