"""What the scripts in fuzz/ have found, each reduced to a few lines."""

import numpy as np
import onnx
import pytest
from onnx import helper

import cotan as ct
from tests.support.memory_helpers import memory_below
from tests.support.onnx_helpers import build, load
from tests.support.tensorflow_graphs import INT, Graph


def test_an_onnx_output_with_no_type_that_cannot_be_traced_still_prints(tmp_path):
    x, y = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, None), onnx.ValueInfoProto(name="y")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    assert "?[...]" in repr(ct.load(tmp_path / "m.onnx"))


def test_an_onnx_input_with_no_type_in_a_graph_whose_types_cannot_be_inferred(tmp_path):
    x, y = onnx.ValueInfoProto(name="x"), onnx.ValueInfoProto(name="y")
    nodes = [helper.make_node("Relu", ["x"], ["y"]), helper.make_node("Unused", ["x"], ["z"], domain="undeclared")]
    graph = helper.make_graph(nodes, "g", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    with pytest.raises(ct.FormatError, match="No opset import for domain undeclared"):
        ct.load(tmp_path / "m.onnx")


def test_a_shape_with_a_million_axes_is_refused(tmp_path):
    proto = build("g (float[2] x, int64[1048576] shape) => (float[2] y) { y = Reshape(x, shape) }")
    with pytest.raises(ct.UnsupportedError, match="lists 1,048,576 sizes"):
        load(tmp_path, proto).save(tmp_path / "m.cotan")


@pytest.mark.parametrize("large", ["Add(column, row)", "MatMul(column, row)", "Tile(column, repeats)"])
def test_large_constants_are_not_computed_until_the_model_runs(tmp_path, large):
    text = f"""g (float x) => (float y) {{
        one = Constant<value = int64[2, 1] {{1, 1}}>()
        column = Tile(one, tall)
        row = Transpose(column)
        large = {large}
        top = ReduceMax<keepdims = 0>(large)
        scale = Cast<to = 1>(top)
        y = Mul(x, scale)
    }}"""
    proto = build(text, tall=[2000, 1], repeats=[1, 4000])
    with memory_below(64e6):  # `large` has 128 MB
        model = load(tmp_path, proto)
        assert model._definition.general_graph.graph.nodes
    assert model({"x": np.float32(3)})["y"] == (6 if large.startswith("Add") else 3)


def test_axes_that_take_too_much_work_to_find_are_refused(tmp_path):
    g = Graph()
    g.Sum(g.input("x", [2]), g.Range(0, 2**31 - 1, 1), name="y")
    with pytest.raises(ct.UnsupportedError, match="axes must be known .* elements of work"):
        g.load(tmp_path, "y")({"x": np.ones(2, np.float32)})


def test_a_shape_that_takes_too_much_work_to_find_is_left_until_the_model_runs(tmp_path):
    g = Graph()
    rows = g.Min(g.Range(2, 2**26, 1), 0)
    g.Reshape(g.input("x", [6]), g.Pack(rows, 3), name="y")
    assert g.load(tmp_path, "y")({"x": np.ones(6, np.float32)})["y"].shape == (2, 3)


@pytest.mark.parametrize("growing", ["Mul(s{0}, s{0})", "Mod(s{0}, t{0})"])
def test_a_size_whose_formula_doubles_at_each_node_is_refused(tmp_path, growing):
    steps = "".join(f"t{at} = Add(s{at}, m) s{at + 1} = {growing.format(at)} " for at in range(40))
    text = f"g (float[n] x, float[k] w) => (int64[1] y) {{ s0 = Shape(x) m = Shape(w) {steps} y = Identity(s40) }}"
    with pytest.raises(ct.UnsupportedError, match="formula of a symbolic size"):
        load(tmp_path, build(text)).save(tmp_path / "m.cotan")


@pytest.mark.parametrize("rest_at", [None, 0, 17])
def test_a_split_into_many_lengths_that_come_from_data(tmp_path, rest_at):
    g, lengths = Graph(), np.arange(70, dtype=np.int32) % 3
    g.SplitV(g.input("x", [-1]), g.input("lengths", [70], INT), 0, num_split=70, name="y")
    x = np.arange(lengths.sum(), dtype=np.float32)
    given = np.where(np.arange(70) == rest_at, -1, lengths)
    found = g.load(tmp_path, "y:0", "y:17", "y:68")({"x": x, "lengths": given})
    for piece, at in zip(found.values(), (0, 17, 68), strict=True):
        np.testing.assert_array_equal(piece, np.split(x, lengths.cumsum())[at])


@pytest.mark.parametrize(
    "call",
    [
        lambda: ct.asarray([44, 1]) ** -5,
        lambda: ct.jit(lambda: ct.asarray([44, 1]) ** -5)(),
        lambda: ct.jit(ct.power)(np.int8(2), np.array([3, -5], np.int8)),
        lambda: ct.vmap(ct.jit(ct.power))(np.array([2, 2]), np.array([3, -5])),
        lambda: ct.fori_loop(0, 9, lambda i, total: total + 2 ** (-5 * i), 0.0),
        lambda: ct.kernel("t = 44 ** ~4")(),
        lambda: ct.kernel("t += X[i] * 2 ** -i")(X=np.ones(6)),
    ],
)
def test_an_integer_to_a_negative_power_is_refused_as_in_numpy(call):
    with pytest.raises(ct.Error, match=r"power: an integer cannot be raised to -5(.|\n)*2.0 \*\* n"):
        call()


@pytest.mark.parametrize("count", [0, 1, 37])
def test_other_integer_powers_pass(count):
    exponents = np.arange(count)
    np.testing.assert_array_equal(ct.jit(lambda n: 3**n, shapes={"n": "k"})(exponents), 3**exponents)


def test_a_negative_power_in_a_branch_that_is_not_taken_is_no_error():
    f = ct.jit(ct.vmap(lambda n: ct.cond(n >= 0, lambda: 2**n, lambda: n)))
    np.testing.assert_array_equal(f(np.array([3, -2, 0])), [8, -2, 1])
