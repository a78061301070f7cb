"""Random programs: compiled against interpreted, derivatives against finite differences, threads against one thread.

COTAN_TEST_SEEDS sets how many programs each CPU gets. Each run is a process of its own, as it may crash.
"""

import os
import subprocess
import sys

import pytest
from numpy._core._multiarray_umath import __cpu_features__

from tests.support.systems import IS_X86

SEEDS = int(os.environ.get("COTAN_TEST_SEEDS", 16))


def run(first, *options, **environment):
    command = [sys.executable, "-m", "tests.generators.check_random_programs", str(first), str(SEEDS)]
    done = subprocess.run([*command, *options], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, f"seed {done.stdout.splitlines()[-1:]} failed:\n{done.stderr}"
    assert len(done.stdout.splitlines()) == SEEDS
    return done.stdout.splitlines()


@pytest.mark.parametrize(("cpu", "first"), [(None, 0), ("haswell", 100_000), ("x86-64", 200_000)])
def test_random_programs(cpu, first):
    if cpu and (not IS_X86 or (cpu == "haswell" and not __cpu_features__["AVX2"])):
        pytest.skip(f"this machine cannot run code for {cpu}")
    target = {"COTAN_CPU": cpu} if cpu else {}
    assert run(first, COTAN_NUM_THREADS="1", **target) == run(first, "--bits", COTAN_NUM_THREADS="3", **target)
