"""The benchmark's workloads on the GPU, scaled down, against the CPU's back end."""

import importlib
import os
import sys

import numpy as np
import pytest

from tests.support.cuda_helpers import assemble, gpu  # noqa: F401
from tests.support.paths import ROOT

sys.path.append(str(ROOT / "benchmarks"))
from adapters import Cotan
from cases import CASES, TOLERANCE, leaves, map_leaves

# A larger sample than the usual one takes in every workload.
EVERY = "COTAN_TEST_SEEDS" in os.environ
NAMES = [name for name, case in CASES.items() if not case.eager] if EVERY else ["pendulum", "layernorm_gelu", "mlp"]


class Assembling(Cotan):
    def jit(self, f, **options):
        compiled = super().jit(f, **options)

        def call(*args):
            assemble(compiled.explain(*args).assembly)
            return compiled(*args)

        return call


@pytest.mark.parametrize("name", NAMES)
def test_workload(name):
    case = CASES[name]
    build = getattr(importlib.import_module(f"workloads.{case.group}"), name)
    got, want = (
        leaves(build(backend, *map_leaves(backend.asarray, case.inputs(scale=1 / 16)))())
        for backend in (Assembling("cuda"), Cotan())
    )
    for y, expected in zip(got, want, strict=True):
        assert (y.device, y.shape, y.dtype) == ("cuda", expected.shape, expected.dtype)
        y, expected = np.asarray(y), np.asarray(expected)
        assert np.linalg.norm(y - expected) <= TOLERANCE[case.dtype] * np.linalg.norm(expected)
