"""What the scripts in fuzz/ have found, each reduced to a few lines."""

import onnx
import pytest
from onnx import helper

import cotan as ct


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
