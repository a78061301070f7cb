"""The functions that exist for the accuracy of their derivatives can be saved, exported, and run on a GPU."""

import numpy as np
import pytest
import scipy.special as sp

import cotan as ct
from tests.support import c_harness
from tests.support.cuda_helpers import OnGpu, gpu  # noqa: F401
from tests.support.numerics import close
from tests.support.saved_models import feeds_of, model_of, onnx_runner

X, Y = np.array([0.3, 2.5, 40.0]), np.array([1.5, 2.4, 0.7])
FUNCTIONS = [sp.betaln, sp.xlogy, sp.rel_entr, sp.kl_div, sp.boxcox, sp.boxcox1p, sp.pseudo_huber, ct.logaddexp]


def with_gradient(x, y):
    def total(x, y):
        return sum(function(x, y) for function in FUNCTIONS) + ct.hypot(x, y) + ct.atan2(x, y)

    return [total(x, y), ct.grad(lambda x: total(x, y).sum())(x)]


@pytest.fixture(scope="module")
def model():
    return model_of(with_gradient, (3,), (3,))


def assert_expected(got):
    close(np.array(got), np.array(with_gradient(ct.asarray(X), ct.asarray(Y))), rtol=1e-11)


@pytest.mark.parametrize(("suffix", "load"), [(".cotan", ct.load), (".onnx", onnx_runner)])
def test_saved(model, suffix, load, tmp_path):
    model.save(path := tmp_path / f"model{suffix}")
    found = load(path)(feeds_of(X, Y))
    assert_expected([found["y0"], found["y1"]])


@pytest.mark.skipif(not c_harness.HAS_CC, reason="needs a C compiler")
def test_exported_to_c(model, tmp_path):
    assert_expected(c_harness.export(model, tmp_path)([X, Y], [], [X] * 4)[:2])


def test_on_a_gpu():
    assert_expected(OnGpu(with_gradient)(X, Y))
