"""Corners of the ONNX specification: the first opsets, rounding in the stored dtype, empty lists and unknown sizes."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import cotan as ct
from tests.support.onnx_helpers import build, load, noise, peer_outputs

F = np.float32
NOTHING = np.zeros(0, np.int64)
X = noise(2, 3, 3)


def one_node(op, opset, feeds, *constants, symbolic=True, **attributes):
    feeds = {f"x{at}": np.asarray(x) for at, x in enumerate(feeds if isinstance(feeds, list) else [feeds])}
    names = ["" if c is None else f"c{at}" for at, c in enumerate(constants)]
    inputs = [
        helper.make_tensor_value_info(
            k, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim if symbolic else x.shape
        )
        for k, x in feeds.items()
    ]
    stored = [numpy_helper.from_array(np.asarray(c), name) for name, c in zip(names, constants) if name]
    node = helper.make_node(op, [*feeds, *names], ["y"], **attributes)
    graph = helper.make_graph([node], "one node", inputs, [onnx.ValueInfoProto(name="y")], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), feeds


def run_node(*arguments, **attributes):
    proto, feeds = one_node(*arguments, **attributes)
    return ct.onnx.prepare(proto).run(feeds)[0]


def assert_node_agrees(*arguments, **attributes):
    proto, feeds = one_node(*arguments, **attributes)
    got, want = ct.onnx.prepare(proto).run(feeds)[0], peer_outputs(proto, feeds)["y"]
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("COTAN_DISABLE_JIT", "1")


@pytest.mark.parametrize("width", [3, 5])
def test_prelu_of_opset_6_has_a_slope_for_each_channel(width):
    x, slope = -np.ones((1, 3, 2, width), F), F([1, 2, 3])
    np.testing.assert_allclose(run_node("PRelu", 6, x, slope), x * slope[:, None, None])


@pytest.mark.parametrize(
    ("op", "function"), [("Add", np.add), ("Div", np.divide), ("Pow", np.power), ("Less", np.less)]
)
def test_the_first_opsets_broadcast_from_a_named_axis(op, function):
    x, b = abs(X), F([0.5, 1, 2])
    np.testing.assert_allclose(run_node(op, 1, [x, b], broadcast=1, axis=1), function(x, b[:, None]), rtol=1e-6)
    np.testing.assert_allclose(run_node(op, 6, [x, b], broadcast=1), function(x, b), rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "constants", "attributes", "expected"),
    [
        ("Relu", [], {"consumed_inputs": [0]}, np.maximum(X, 0)),
        ("Cast", [], {"to": "DOUBLE"}, X.astype(float)),
        ("Clip", [], {"min": 0.0}, np.maximum(X, 0)),
        ("Reshape", [], {"shape": [0, -1]}, X.reshape(2, 9)),
        ("Concat", [X], {}, np.concatenate([X, X], 1)),
        ("Pad", [], {"paddings": [1, 0, 0, 0, 0, 2]}, np.pad(X, [(1, 0), (0, 0), (0, 2)])),
        ("Tile", [F(2), F(1)], {}, np.tile(X, (1, 2, 1))),
        ("Dropout", [], {"is_test": 1}, X),
    ],
)
def test_ops_of_opset_1(op, constants, attributes, expected):
    np.testing.assert_array_equal(run_node(op, 1, X, *constants, **attributes), expected, strict=True)


def test_upsample_of_opset_1_names_its_two_scales():
    y = run_node("Upsample", 1, X[None], height_scale=2.0, width_scale=3.0)
    np.testing.assert_array_equal(y, X[None].repeat(2, 2).repeat(3, 3))


def test_dropout_of_opset_6_draws_in_training_mode():
    assert set(run_node("Dropout", 6, np.ones(200, np.float32), is_test=0).tolist()) == {0, 2}


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("length", "scale", "size"), [(100, 0.53, 52), (10, 0.7, 7), (100, 0.3, 30), (100, 0.59, 58)])
def test_resize_counts_and_places_by_the_scale_as_stored(length, scale, size, symbolic):
    arguments = "Resize", 13, noise(1, 1, 1, length), None, F([1, 1, 1, scale])
    assert run_node(*arguments, symbolic=symbolic).shape[-1] == size
    assert_node_agrees(*arguments, symbolic=symbolic)
    assert_node_agrees(*arguments, symbolic=symbolic, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def test_attributes_with_two_leading_underscores_are_ignored():
    np.testing.assert_array_equal(run_node("Relu", 13, F([-1, 1]), **{"__note": 1}), [0, 1])


def test_pad_over_no_axes_changes_nothing():
    np.testing.assert_array_equal(run_node("Pad", 18, F([1, 2]), NOTHING, None, NOTHING), [1, 2])


def bytes_of(*shape):
    return np.uint8(abs(noise(*shape)) * 60)


@pytest.mark.parametrize(
    ("op", "opset", "feeds"),
    [
        ("Pow", 15, [np.float16([-1, 2]), np.int64([2049, 3])]),
        ("ThresholdedRelu", 10, [F([np.nan, 2, 1])]),
        ("Clip", 6, [F([np.inf, 1])]),
        ("QuantizeLinear", 13, [noise(2, 3) * 300, F([2]), bytes_of(1)]),
        ("DequantizeLinear", 13, [bytes_of(2, 3), F([2]), bytes_of(1)]),
        ("MatMulInteger", 10, [bytes_of(2, 3), bytes_of(3, 4), bytes_of(1), bytes_of(4)]),
        ("MatMulInteger", 10, [bytes_of(2, 2, 3), bytes_of(2, 3, 4), bytes_of(), bytes_of(2, 1, 4)]),
    ],
)
def test_operands_of_unknown_sizes_and_odd_values(op, opset, feeds):
    assert_node_agrees(op, opset, feeds)


def test_an_empty_part_of_a_concat_may_have_any_other_sizes():
    assert_node_agrees("Concat", 13, [noise(0, 5), noise(2, 3)], axis=0)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("size", [[1, 1, 2, 3], [2, 1, 2, 3, 4]])
def test_an_affine_grid_of_any_batch(size, corners):
    theta = noise(size[0], len(size) - 2, len(size) - 1)
    assert_node_agrees("AffineGrid", 20, theta, np.int64(size), align_corners=corners)


def test_a_function_may_be_passed_a_graph(tmp_path):
    proto = build(
        """g (bool c) => (float y) { y = local.Pick<yes = t () => (float p) { p = Constant<value_float = 3.>() }>(c) }
        <domain: "local", opset_import: ["": 18]>
        Pick <yes> (c) => (r) {
        r = If(c) <then_branch: graph = @yes, else_branch = e () => (float q) { q = Constant<value_float = 4.>() }> }"""
    )
    assert [float(load(tmp_path, proto)({"c": c})["y"]) for c in (True, False)] == [3, 4]


def test_a_pickled_import_still_serves_calls_that_need_different_graphs(tmp_path):
    proto = build(
        "g (float[2, 3] x, int64[1] axes) => (float[?] y) { h = Neg(x) y = ReduceSum<keepdims = 0>(h, axes) }"
    )
    model = pickle.loads(pickle.dumps(load(tmp_path, proto, inputs="h")))
    assert [model({"h": np.ones((2, 3)), "axes": [axis]})["y"].tolist() for axis in (0, 1)] == [[2, 2, 2], [3, 3]]
