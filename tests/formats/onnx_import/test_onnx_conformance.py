"""The node tests that ship with ONNX: all of them interpreted, and a seeded sample compiled."""

import copy
import random
import warnings

import numpy as np
import pytest
from onnx.backend.test.loader import load_model_tests

import cotan as ct
from cotan._formats.onnx_import.parsing import NEWEST_REVIEWED, default_opset

RANDOM_OPS = ("bernoulli", "training_dropout", "random")


@pytest.fixture(scope="module")
def cases():
    def in_scope(case):
        values = [x for inputs, outputs in case.data_sets for x in (*inputs, *outputs)]
        return (
            len(case.model.opset_import) == 1
            and 0 < (default_opset(case.model.opset_import) or 0) <= NEWEST_REVIEWED
            and all(isinstance(x, np.ndarray | np.generic) and x.dtype.isbuiltin == 1 for x in values)
            and all(x.dtype.kind in "biuf" for x in values)
            and not any(word in case.name for word in RANDOM_OPS)
        )

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(filter(in_scope, load_model_tests(kind="node")), key=lambda case: case.name)


def passes(case, model=None):
    """False if the case is refused. A wrong answer fails the test."""
    try:
        prepared = ct.onnx.prepare(model or case.model)
        for inputs, expected in case.data_sets:
            for got, want in zip(prepared.run(list(inputs)), expected, strict=True):
                rtol, atol = (1e-2, 1e-3) if want.dtype == np.float16 else (case.rtol, 1e-5)
                np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, strict=True, err_msg=case.name)
    except ct.UnsupportedError:
        return False
    return True


def with_open_axes(model):
    model = copy.deepcopy(model)
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        for dim in dims if len(dims) > 1 else ():
            dim.Clear()
    return model


def test_none_is_wrong_and_nearly_all_pass(cases, monkeypatch):
    monkeypatch.setenv("COTAN_DISABLE_JIT", "1")
    assert len(cases) > 1000
    assert sum(map(passes, cases)) > 0.97 * len(cases)


def test_a_sample_compiled_with_symbolic_sizes(cases):
    sample = random.Random(0).sample(cases, 30)
    assert sum(passes(case, with_open_axes(case.model)) for case in sample) >= 27
