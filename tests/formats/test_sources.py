"""Models in memory, and the safetensors files of other programs."""

import json

import numpy as np
import pytest
import safetensors.numpy

import cotan as ct
from tests.support.onnx_helpers import build
from tests.support.tensorflow_graphs import Graph

X = np.float32([1, 2])


def test_bytes_of_every_format_and_a_proto(tmp_path):
    proto, g = build("g (float[2] x) => (float[2] y) { y = Mul(x, w) }", w=np.float32([3, 3])), Graph()
    g.Mul(g.input("x", (2,)), 3.0, name="y")
    w = ct.variable("w", ct.asarray([3, 3], dtype=ct.bfloat16))
    ct.Model({"y": ct.placeholder("x", "2", ct.float32) * w}).save(tmp_path / "m.cotan")
    data = proto.SerializeToString()
    sources = proto, data, memoryview(data), g.proto.SerializeToString(), (tmp_path / "m.cotan").read_bytes()
    models = list(map(ct.load, sources))
    proto.Clear()
    models[0].save(tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == data
    assert [model({"x": X})["y"].tolist() for model in models] == [[3, 6]] * 5
    for damaged in b"", b"model.onnx", data[:-9], sources[3][:-3], sources[4][:-1], sources[4][:-1] + b"?":
        with pytest.raises(ct.FormatError):
            ct.load(damaged)
    with pytest.raises(TypeError, match="a path, bytes or"):
        ct.load(3)


def test_a_checkpoint_loads_by_name_or_into_a_tree(tmp_path):
    path, weight = tmp_path / "model.safetensors", np.ones((3, 2), ct.bfloat16)
    safetensors.numpy.save_file({"layers.0.weight": weight, "layers.0.bias": X, "contents": X > 1}, path, {"a": "b"})
    found = ct.load_tree(path)
    assert found["layers.0.weight"].dtype == ct.bfloat16 and found["contents"].tolist() == [False, True]
    like = {"layers": [ct.nn.Linear(weight, 0 * X)], "contents": X > 0}
    assert ct.load_tree(path, like)["layers"][0].bias.tolist() == [1, 2]
    for wrong, message in ({"layers": like["layers"]}, "no place for 'contents'"), (like | {"z": X}, "lacks 'z'"):
        with pytest.raises(ct.ShapeError, match=message):
            ct.load_tree(path, wrong)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ct.FormatError, match="truncated"):
        ct.load_tree(path)
    header = json.dumps({"w": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + b"\0")
    with pytest.raises(ct.UnsupportedError, match="'w' is F8_E4M3"):
        ct.load_tree(path)
