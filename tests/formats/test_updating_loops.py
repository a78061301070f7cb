"""Loops that update arrays in place, and their gradients, wherever else a program can run."""

import numpy as np
import pytest

import cotan as ct
from tests.generators.updating_programs import ON_ARRAYS, ON_TENSORS, program
from tests.support import c_harness
from tests.support.cuda_helpers import skip_on_old_llvm
from tests.support.saved_models import feeds_of, model_of, onnx_runner

X, PROBE = np.random.default_rng(0).random((2, 70))


def from_file(name, reader):
    def run(f, shape, folder, _):
        model_of(f, shape).save(folder / name)
        results = reader(folder / name)(feeds_of(X))
        return results["y0"], results["y1"]

    return run


def as_c(f, shape, folder, _):
    if not c_harness.HAS_CC:
        pytest.skip("needs a C compiler")
    return c_harness.export(model_of(f, shape), folder)([X], [len(X)] if shape == "n" else [], [X[0], X, X])[:2]


def on_gpu(f, shape, _, monkeypatch):
    skip_on_old_llvm()
    monkeypatch.setenv("COTAN_CUDA", "simulator")
    return [y.to_device("cpu") for y in ct.jit(lambda x: f(x), shapes={"x": shape}, device="cuda")(X)]


def guarded(f, shape, _, monkeypatch):
    monkeypatch.setenv("COTAN_DEBUG", "guard,verify")
    return ct.jit(lambda x: f(x), shapes={"x": shape})(X)


RUNNERS = {
    "cotan": from_file("model.cotan", ct.load),
    "onnx": from_file("model.onnx", onnx_runner),
    "c": as_c,
    "cuda": on_gpu,
    "guard": guarded,
}


@pytest.mark.parametrize(("seed", "shape"), [(3, "n"), (4, X.shape)])
@pytest.mark.parametrize("name", RUNNERS)
def test_random_programs_and_their_gradients(name, seed, shape, tmp_path, monkeypatch):
    value, gradient = RUNNERS[name](ct.value_and_grad(program(seed, ON_TENSORS)), shape, tmp_path, monkeypatch)
    expected = program(seed, ON_ARRAYS)(X + 1e-30j * PROBE)
    np.testing.assert_allclose([float(value), np.asarray(gradient) @ PROBE], [expected.real, expected.imag / 1e-30])
