"""What the scripts in fuzz/ have found, each reduced to a few lines."""

import onnx
from onnx import helper

import cotan as ct


def test_an_onnx_output_with_no_type_that_cannot_be_traced_still_prints(tmp_path):
    x, y = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, None), onnx.ValueInfoProto(name="y")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    assert "?[...]" in repr(ct.load(tmp_path / "m.onnx"))
