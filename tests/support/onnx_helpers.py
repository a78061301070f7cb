"""Small ONNX models for tests, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import cotan as ct

rng = np.random.default_rng(0)


def noise(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def build(text, opset=18, **weights):
    """A model from a graph in ONNX's own text form, with `weights` as its initializers."""
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return proto


def load(folder, proto, **cut):
    path = folder / "model.onnx"
    path.write_bytes(proto.SerializeToString())
    return ct.load(path, **cut)


def peer_outputs(proto, feeds):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    results = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    return {value.name: y for value, y in zip(proto.graph.output, results)}


def assert_agrees(model, proto, **feeds):
    feeds = {name: np.asarray(x) for name, x in feeds.items()}
    got = model(feeds)
    for name, want in peer_outputs(proto, feeds).items():
        np.testing.assert_allclose(np.asarray(got[name]), want, rtol=1e-4, atol=1e-5, strict=True, err_msg=name)


def graphs_made(model):
    return len(model._definition.graphs.variants)
