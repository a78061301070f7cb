"""The GPU's tests run in the simulator, or with COTAN_CUDA=hardware on a GPU."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import cotan as ct
from cotan._core.state import state
from cotan._runtime.cuda.device import current_device
from cotan._runtime.cuda.module import require_recent_llvm

ON_HARDWARE = os.environ.get("COTAN_CUDA") == "hardware"
jit = ct.jit  # tests of other modules are rerun with `ct.jit` replaced


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setenv("COTAN_CUDA", "hardware" if ON_HARDWARE else "simulator")
    yield current_device()
    with current_device().using() as driver:
        driver.synchronise()  # reports a write outside any allocation


def skip_on_old_llvm():
    try:
        require_recent_llvm()
    except ct.UnsupportedError:
        pytest.skip("CUDA needs a later llvmlite than the CPU does")


def assemble(ptx, architectures=("sm_80", "sm_90")):
    """What NVIDIA's assembler says of the kernels' registers and memory."""
    ptxas = pytest.importorskip("cuda.pathfinder").find_nvidia_binary_utility("ptxas")
    if ptxas is None:
        pytest.skip("ptxas is not installed")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.ptx").write_text(ptx)
        for architecture in architectures:
            command = [ptxas, "--verbose", "--warning-as-error", f"--gpu-name={architecture}", "module.ptx"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    return done.stderr


def to_host(results):
    return ct.tree.map(lambda x: x.to_device("cpu"), results)


class OnGpu:
    """Stands in for `ct.jit`. Results come back to the CPU, and each compilation's PTX is assembled."""

    def __init__(self, fun, **options):
        pytest.importorskip("cuda.pathfinder")
        skip_on_old_llvm()
        self.compiled = jit(fun, **options, device="cuda")
        self.cache_info, self.explain = self.compiled.cache_info, self.compiled.explain

    def __call__(self, *args, **kwargs):
        before = self.cache_info().compilations
        results = self.compiled(*args, **kwargs)
        if self.cache_info().compilations > before:
            assemble(self.explain(*args, **kwargs).assembly, ["sm_80"])
        return results if state.trace else to_host(results)


def assert_close(got, want, tolerance=1e-10):
    for y, expected in zip(ct.tree.leaves(got), ct.tree.leaves(want), strict=True):
        y, expected = np.asarray(y), np.asarray(expected)
        assert (y.shape, y.dtype) == (expected.shape, expected.dtype)
        if y.dtype.kind in "biu":
            np.testing.assert_array_equal(y, expected)
        else:
            np.testing.assert_allclose(y.astype(complex), expected.astype(complex), tolerance, tolerance)
