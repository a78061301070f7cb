"""Shared by the tests of linear algebra and of the other routines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cotan as ct
from cotan._runtime.cpu.targets import host_target
from tests.support.systems import IS_X86


def draw(*shape, dtype=np.float64, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(a):
    return a.conj().mT


def assert_same(got, expected, tolerance=1e-11):
    for x, y in zip(ct.tree.leaves(got), ct.tree.leaves(expected), strict=True):
        x, y = np.asarray(x), np.asarray(y)
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        assert_allclose(x, y, rtol=0, atol=tolerance * np.max(abs(y), initial=1))


def calls_python(compiled, *args):
    return any("Python" in kernel.schedule for kernel in compiled.explain(*args).kernels)


def use_processor(cpu, monkeypatch):
    """Compile for it, with a guard page after each buffer."""
    if cpu and (not IS_X86 or (cpu == "haswell" and not host_target().has_fma)):
        pytest.skip("this processor cannot run that code")
    monkeypatch.setenv("COTAN_CPU", cpu)
    monkeypatch.setenv("COTAN_DEBUG", "verify,guard")
