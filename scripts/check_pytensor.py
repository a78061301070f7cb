"""Run PyTensor's tests of its JAX linker on the mode COTAN, and count how many pass.

    python scripts/check_pytensor.py CHECKOUT [pytest's options]

CHECKOUT is a copy of PyTensor's repository at the installed release, of which only `tests` is used. The tests need JAX.
The exit status is 1 if fewer than 90% pass. Those that are skipped or expected to fail are not counted.
"""

import functools
import importlib
import os
import sys
import types
from collections import Counter

import numpy as np
import pytensor.compile.mode as modes
import pytensor.link.jax
import pytensor.link.jax.dispatch  # it registers rewrites, which are named below
import pytensor.link.jax.linker
import pytest

from cotan.pytensor import COTAN, CotanLinker

TARGET = 0.9


class StandIn(CotanLinker):
    """The tests ask for JAX's rewrites by name, and those bring in ops that are JAX's alone."""

    incompatible_rewrites = (
        *CotanLinker.incompatible_rewrites,
        *(name for name in modes.optdb.__position__ if name.startswith("jax_")),
        "lazy_ifelse",
    )


class Tally(Counter):
    def pytest_runtest_logreport(self, report):
        if not hasattr(report, "wasxfail") and (report.when == "call" or report.failed):
            self[report.outcome] += 1
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            print(f"\nfails: {report.nodeid}: {' '.join(str(crash or report.longrepr).split())[:300]}", flush=True)

    __hash__ = object.__hash__


def main(checkout, *options):
    modes.JAX = modes.predefined_modes["JAX"] = modes.Mode(StandIn(), COTAN.provided_optimizer)
    modes.predefined_linkers["jax"] = modes.JAX.linker
    modes.JAXLinker = pytensor.link.jax.JAXLinker = pytensor.link.jax.linker.JAXLinker = StandIn
    os.chdir(checkout)
    sys.modules.pop("tests", None)
    sys.path.insert(0, os.getcwd())
    basic_tests = importlib.import_module("tests.link.jax.test_basic")
    basic_tests.jax = types.SimpleNamespace(Array=np.ndarray | np.generic)  # what they expect results to be
    # This helper insists on a warning that JAX cannot use shared generators, which COTAN can.
    random_tests = importlib.import_module("tests.link.jax.test_random")
    random_tests.compile_random_function = functools.partial(pytensor.function, mode=random_tests.jax_mode)
    tally = Tally()
    has_paths = any(option.startswith("tests") for option in options)
    pytest.main(
        [*([] if has_paths else ["tests/link/jax"]), "-q", "--benchmark-disable", "--tb=no", *options], plugins=[tally]
    )
    counted = tally["passed"] + tally["failed"]
    print(f"{tally['passed']} of {counted} pass: {tally['passed'] / counted:.1%}, where the target is {TARGET:.0%}")
    return tally["passed"] < TARGET * counted


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
