"""A file of a few bytes may describe gigabytes. Loading it takes little memory, or is refused."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import cotan as ct
from tests.support.memory_helpers import memory_below
from tests.support.onnx_helpers import assert_agrees, build, load
from tests.support.tensorflow_graphs import FLOAT, Graph


def repeating(g, listed, shape, dtype=np.float32, name=None):
    """A constant as TensorFlow shortens it: the last value listed stands for all the rest."""
    name = g.constant(dtype(0), name)
    tensor = g[name].attr["value"].tensor
    values = tensor.float_val if dtype is np.float32 else tensor.int_val
    values[:] = listed
    for size in shape:
        tensor.tensor_shape.dim.add(size=size)
    return name


def sparse(name, values, indices, shape):
    parts = numpy_helper.from_array(np.float32(values), name), numpy_helper.from_array(np.int64(indices))
    return helper.make_sparse_tensor(*parts, shape)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("op", ["Neg", "Sum", "Unique", "TopKV2"])
def test_a_constant_of_one_value_takes_no_memory(tmp_path, dtype, op):
    g = Graph()
    g.op(op, repeating(g, [3], [2**25], dtype), *{"Sum": [0], "TopKV2": [1]}.get(op, []), name="y")
    with memory_below(32e6):  # the constant has 134 MB
        assert g.load(tmp_path, "y")._definition.general_graph.graph.outputs


@pytest.mark.parametrize("listed", [[], [3], [3, -1, 2]])
@pytest.mark.parametrize("width", [3, 50])
def test_a_shortened_constant_is_a_weight_like_any_other(tmp_path, listed, width):
    g = Graph()
    g.MatMul(g.input("x", [-1, 4]), repeating(g, listed, [4, width], name="w"), name="y")
    model, x = g.load(tmp_path, "y"), np.arange(8, dtype=np.float32).reshape(2, 4)
    w = np.float32(listed + (listed[-1:] or [0]) * (4 * width - len(listed))).reshape(4, width)
    np.testing.assert_array_equal(model({"x": x})["y"], x @ w)
    gradient = ct.grad(lambda params: model({"x": x}, params)["y"].sum())
    for found in (gradient(model.trainable), ct.jit(gradient)(model.trainable)):
        np.testing.assert_array_equal(found["w"], x.T @ np.ones((2, width)))
    for suffix in ("cotan", "onnx"):
        model.save(tmp_path / f"m.{suffix}")
        saved = ct.load(tmp_path / f"m.{suffix}")
        np.testing.assert_array_equal(saved.params["w"], w)
        np.testing.assert_array_equal(saved({"x": x})["y"], x @ w)


def test_an_integer_constant_of_one_value_runs(tmp_path):
    g = Graph()
    g.Sum(repeating(g, [3], [2**21], np.int32), 0, name="y")
    assert g.load(tmp_path, "y")()["y"] == 3 * 2**21


def test_a_constant_of_one_value_is_a_default_like_any_other(tmp_path):
    g = Graph()
    g.Neg(g.PlaceholderWithDefault(repeating(g, [3], [100]), dtype=FLOAT, shape=[100], name="x"), name="y")
    model = g.load(tmp_path, "y")
    model.save(tmp_path / "m.cotan")
    for found in (model(), model(), ct.load(tmp_path / "m.cotan")()):
        np.testing.assert_array_equal(found["y"], np.full(100, -3))


def test_shortened_constants_have_one_limit_for_the_file(tmp_path):
    g = Graph()
    names = [repeating(g, [1, 2], [6_000_000]) for _ in range(3)]
    g.AddN(*names[:2], name="two")
    g.AddN(*names, name="three")
    assert g.load(tmp_path, "two").outputs["two"].shape == (6_000_000,)
    with pytest.raises(ct.UnsupportedError, match=r"float32\[6000000\] with only 2 of its values listed"):
        g.load(tmp_path, "three")


def test_the_calls_of_a_function_share_its_constants(tmp_path):
    g = Graph()
    f = g.function("f", 1, lambda inner, x: [inner.AddV2(x, repeating(inner, [1, 2], [2**20]))])
    y = g.input("x", [1])
    for _ in range(40):
        y = g.PartitionedCall(y, f=f)
    with memory_below(64e6):
        model = g.load(tmp_path, y)
    np.testing.assert_array_equal(model({"x": np.ones(1, np.float32)})[y][:3], [41, 81, 81])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_loads_dense(tmp_path, indices):
    proto = build("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    proto.graph.sparse_initializer.append(sparse("w", [4, 7], indices, [2, 3]))
    model = load(tmp_path, proto)
    np.testing.assert_array_equal(model.params["w"], [[0, 4, 0], [0, 0, 7]])
    assert_agrees(model, proto, x=np.ones((2, 3), np.float32))


def test_a_sparse_initializer_past_the_limit_is_refused_and_can_be_fed(tmp_path):
    proto = build("g (float x) => (float[n] y) { y = Add(x, w) }")
    proto.graph.sparse_initializer.append(sparse("w", [4, 7], [1, 5], [2**28]))
    with memory_below(32e6), pytest.raises(ct.UnsupportedError, match=r"^the sparse tensor 'w' .* past the limit"):
        load(tmp_path, proto)
    assert "w" in load(tmp_path, proto, inputs=["w"]).inputs


def test_folding_has_one_limit_for_the_graph(tmp_path):
    g = Graph()
    y = g.Cast(g.Range(0, 2**20, 1), DstT=4)  # uint8
    for _ in range(200):
        y = g.AddV2(y, np.uint8(1))
    with memory_below(100e6):  # each node gives 1 MB
        model = g.load(tmp_path, y)
        assert model._definition.general_graph.graph.nodes
    np.testing.assert_array_equal(model()[y], (np.arange(2**20) + 200).astype(np.uint8))


def test_stored_constants_past_that_limit_still_fold(tmp_path):
    g = Graph()
    y = g.constant(np.ones(2**23, np.int8))
    for _ in range(7):
        y = g.Neg(y)
    program = g.load(tmp_path, y)._definition.general_graph
    assert not program.graph.nodes
    assert np.all(program.constants[0] == -1)


@pytest.mark.parametrize("passed", [False, True])
def test_the_calls_of_an_onnx_function_share_its_constants(tmp_path, monkeypatch, passed):
    monkeypatch.setenv("COTAN_DISABLE_JIT", "1")
    proto, weight = build("g (float x) => (float y) { y = local.F8(x) }"), np.ones(2**18, np.float32)
    value = helper.make_attribute("value", numpy_helper.from_array(weight))
    reference = helper.make_attribute_ref("value", value.type, ref_attr_name="value")
    body = [helper.make_node(*node) for node in [("Constant", [], ["w"]), ("Neg", ["w"], ["n"])]]
    body += [helper.make_node("Mul", ["a", "n"], ["p"]), helper.make_node("ReduceMax", ["p"], ["b"], keepdims=0)]
    body[0].attribute.append(reference if passed else value)
    proto.graph.node[0].attribute.append(value)
    for level in range(9):
        proto.functions.append(helper.make_function("local", f"F{level}", ["a"], ["b"], body, proto.opset_import))
        body = [helper.make_node(f"F{level}", [x], [y], domain="local") for x, y in ("am", "mb")]
        for call in body:
            call.attribute.append(reference)
    with memory_below(64e6):  # 256 calls of 1 MB each
        model = load(tmp_path, proto)
        assert model({"x": 2.0})["y"] == 2
    assert list(model.params) == ["w"]


def reading_one_file(folder, offsets):
    np.ones(2**18 + 200, np.float32).tofile(folder / "data")
    proto = build(f"g (float x) => (float[?] y) {{ y = Sum(x, {', '.join(f'w{at}' for at in range(len(offsets)))}) }}")
    for at, offset in enumerate(offsets):
        tensor = proto.graph.initializer.add(name=f"w{at}", data_type=1, dims=[2**18], data_location=1)
        tensor.external_data.add(key="location", value="data")
        tensor.external_data.add(key="offset", value=str(offset))
    return proto


def test_external_tensors_that_name_the_same_bytes_share_them(tmp_path):
    with memory_below(32e6):
        model = load(tmp_path, reading_one_file(tmp_path, [0] * 200))
    assert len(model.params) == 200 and np.all(model.params["w199"] == 1)


def test_external_tensors_that_overlap_have_a_limit(tmp_path):
    with memory_below(32e6), pytest.raises(ct.UnsupportedError, match="overlap.* over 4 times"):
        load(tmp_path, reading_one_file(tmp_path, range(0, 800, 4)))
