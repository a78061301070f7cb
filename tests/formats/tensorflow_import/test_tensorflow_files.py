"""Files as users have them, whole and damaged, and choosing a model's inputs, outputs and params."""

import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from google.protobuf import text_format

import cotan as ct
from cotan._formats.tensorflow_import import functions, protos
from tests.support.paths import DATA, ROOT
from tests.support.tensorflow_graphs import BOOL, FLOAT, INT, STRING, Graph, uniform

SAMPLES = DATA / "tensorflow_samples"
CORPUS = ROOT.parent / "shared" / "corpus"
W, X = uniform(3, 3), uniform(2, 3)


def layer():
    g = Graph()
    g.Tanh(g.MatMul(g.input("x", [-1, 3]), g.constant(W, "weights"), name="product"), name="hidden")
    return g


def assert_is_the_layer(model):
    assert (list(model.inputs), list(model.outputs), list(model.params)) == (["x"], ["hidden"], ["weights"])
    np.testing.assert_allclose(model({"x": X})["hidden"], np.tanh(X @ W), rtol=1e-5)


def test_text_with_any_line_ends_and_letter_case(tmp_path):
    text = text_format.MessageToString(layer().proto)
    path = tmp_path / "GRAPH.PBTXT"
    path.write_bytes(("# saved on Windows\n" + text).replace("\n", "\r\n").encode("utf-8-sig"))
    assert_is_the_layer(ct.load(path))


def test_savers_and_training_leftovers_do_not_stop_a_load(tmp_path):
    g = layer()
    variable = g.VariableV2(dtype=FLOAT, shape=[3])
    g.NoOp(after=[g.Assign(variable, g.TruncatedNormal([3])), g.ApplyAdam(variable, g.TanhGrad("product", "x"))])
    g.Identity(name := g.Const(value=np.array(b"model"), dtype=STRING), after=[g.SaveV2(name, variable)])
    g.Identity(variable)
    g.Mul(g.RandomUniform([3]), 2.0)
    g.ScalarSummary(name, g.input("unused"))
    assert_is_the_layer(g.load(tmp_path))


def test_unused_results_of_loops_and_conds_are_not_outputs(tmp_path):
    g = Graph()
    x = g.input("x")
    g.Identity(g.repeat(3, lambda i, h: [g.cond(g.Less(i, 1), lambda: g.Neg(h), lambda: h)], x)[0], name="y")
    assert g.load(tmp_path)({"x": 2.0}) == {"y": -2}


def test_every_result_of_a_last_split_is_an_output_but_no_list_is(tmp_path):
    g = Graph()
    g.Split(0, x := g.input("x", [2]), num_split=2, name="halves")
    g.repeat(2, lambda i, rows: [g.TensorListPushBack(rows, x)], g.EmptyTensorList(-1, -1, element_dtype=FLOAT))
    assert g.load(tmp_path)({"x": [3.0, 4.0]}) == {"halves": 3, "halves:1": 4}


def test_cutting_at_inner_tensors(tmp_path):
    g = layer()
    model = g.load(tmp_path, inputs=["product:0"])
    assert model.inputs == {"product:0": ((None, 3), np.float32)} and not model.params
    np.testing.assert_allclose(model({"product:0": X})["hidden"], np.tanh(X), rtol=1e-6)
    g.Neg(g.DecodeJpeg(g.input("file", dtype=STRING), name="image"), name="negative", T=FLOAT)
    np.testing.assert_array_equal(g.load(tmp_path, "negative", inputs=["image"])({"image": X})["negative"], -X)


def test_a_default_may_be_fed_and_hides_the_branch_that_it_rules_out(tmp_path):
    g = Graph()
    x, scale = g.input("x"), g.PlaceholderWithDefault(2.0, name="scale", dtype=FLOAT, shape=[])
    training = g.PlaceholderWithDefault(False, name="training", dtype=BOOL, shape=[])
    model = g.load(tmp_path, y := g.cond(training, lambda: g.RandomUniform(g.Shape(x)), lambda: g.Mul(x, scale)))
    assert (model({"x": 3.0})[y], model({"x": 3.0, "scale": 5.0})[y]) == (6, 15)
    with pytest.raises(ct.UnsupportedError, match="RandomUniform"):
        model({"x": 3.0, "training": True})


def test_a_default_goes_with_the_input_that_is_cut_away(tmp_path):
    g = layer()
    g.Neg(g.PlaceholderWithDefault(2.0, name="scale", dtype=FLOAT, shape=[]), name="other")
    g.load(tmp_path).save(tmp_path / "both.cotan")
    header = ct.load(tmp_path / "both.cotan", outputs=["hidden"]).export_c(tmp_path)[0].read_text()
    assert "*hidden;" in header and "scale" not in header


def test_running_statistics_and_scalars_are_params_but_not_trainable(tmp_path):
    g = Graph()
    x = g.input("x", [-1, 1, 1, 3])
    a, b, c, d, gamma, beta, mean, variance = (g.constant(abs(W[0]), name) for name in "abcdefgh")
    x = g.FusedBatchNormV3(x, a, b, c, d, is_training=False)
    scale = g.Mul(g.Rsqrt(g.AddV2(variance, g.constant(1e-3, "epsilon"))), gamma)
    model = g.load(tmp_path, g.AddV2(g.Mul(x, scale), g.Sub(beta, g.Mul(mean, scale))))
    assert sorted(model.params) == sorted([*"abcdefgh", "epsilon"])
    assert sorted(model.trainable) == ["a", "b", "e", "f"]


def test_a_session_model_with_a_partitioned_variable():
    model = ct.load(SAMPLES / "session_model")
    assert sorted(model.params) == ["shift", "w/part_0", "w/part_1"] and "shift" not in model.trainable
    x = uniform(2, 130)
    expected = x @ np.arange(260).reshape(130, 2) + [0.5, -0.5]
    np.testing.assert_allclose(model({"features": x})["scores"], expected, rtol=1e-4)


def test_an_object_model_by_its_folder_its_file_or_as_text(tmp_path):
    folder = shutil.copytree(SAMPLES / "object_model", tmp_path / "text")
    message = protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    (folder / "saved_model.pbtxt").write_text(text_format.MessageToString(message))
    (folder / "saved_model.pb").unlink()
    expected = x = uniform(3, 2)
    for _ in range(3):
        expected = np.tanh(expected @ [[0.5, -1.0], [0.25, 2.0]]) + [1, 2]
    for path in (SAMPLES / "object_model", SAMPLES / "object_model" / "saved_model.pb", folder):
        model = ct.load(path)
        assert sorted(model.params) == ["kernel", "offset"] and list(model.trainable) == ["kernel"]
        np.testing.assert_allclose(model({"x": x, "steps": 3})["y"], expected, rtol=1e-5)
    np.testing.assert_array_equal(ct.load(folder, outputs=["shifted"])({"x": [1.0, 1.0]})["shifted"], [2, 3])


def flip_byte(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("variables/variables.data-00000-of-00001", flip_byte(3), "fails its checksum"),
        ("variables/variables.data-00000-of-00001", lambda data: data[:10], "truncated"),
        ("variables/variables.data-00000-of-00001", None, "is missing"),
        ("variables/variables.index", flip_byte(20), "a block fails its checksum"),
        ("variables/variables.index", lambda data: data[:-9], "does not end as"),
        ("variables/variables.index", None, "is missing"),
        (
            "variables/variables.index",
            lambda _: (SAMPLES / "object_model/variables/variables.index").read_bytes(),
            "no tensor",
        ),
        ("saved_model.pb", lambda data: data[:-99], "truncated or damaged"),
        ("saved_model.pb", None, "holds no saved_model.pb"),
    ],
)
def test_a_damaged_saved_model(tmp_path, file, damage, cause):
    path = shutil.copytree(SAMPLES / "session_model", tmp_path / "model") / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(ct.FormatError, match=cause):
        ct.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pb", b"", "holds no nodes"),
        ("a.pb", layer().proto.SerializeToString()[:-5], "truncated or damaged"),
        ("a.pb", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.pb", b'node {\n  name: "x"\n}\n', r"as text \.pbtxt"),
        ("a.pbtxt", layer().proto.SerializeToString(), r"binary graph is named \.pb"),
        ("a.pbtxt", b'node {\n  name: "x"\n  inptu: "y"\n}', "3:3.*inptu"),
        ("a.pbtxt", b"node { " + b"attr { value { func { " * 5000, "damaged"),
    ],
    ids=range(7),
)
def test_a_damaged_graph(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ct.FormatError, match=cause):
        ct.load(tmp_path / name)


def test_a_pb_that_is_onnx_loads(tmp_path):
    from onnx import parser

    text = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
    (tmp_path / "model.pb").write_bytes(parser.parse_model(text).SerializeToString())
    np.testing.assert_array_equal(ct.load(tmp_path / "model.pb")({"x": [1.0, 2.0]})["y"], [-1, -2])


def counting_loop():
    g = Graph()
    (y,) = g.repeat(g.input("n", dtype=INT), lambda i, h: [g.Sin(h, name="inside")], g.input("x"))
    g.Identity(y, name="y")
    return g


def last(g, op):
    return [node for node in g.nodes if node.op == op][-1]


def rewire(node, position, source):
    node.input[position] = source


def resize_constant(g, size, content=b""):
    g.Neg(g.constant([1.0, 2.0], "c"), name="z")
    rewire(g["y"], 0, "z")
    tensor = g["c"].attr["value"].tensor
    tensor.tensor_shape.dim[0].size, tensor.tensor_content = size, content


FAULTS = {
    "which is not in the graph": lambda g: rewire(g["inside"], 0, "gone"),
    "'x:2', which is not a result": lambda g: rewire(g["y"], 0, "x:2"),
    "has a cycle": lambda g: rewire(g["y"], 0, g.Neg("y")),
    "two nodes are named 'x'": lambda g: g.input("x"),
    "lacks the attribute 'frame_name'": lambda g: last(g, "Enter").attr.pop("frame_name"),
    "'shape' of the node 'x' is of the wrong kind": lambda g: setattr(g["x"].attr["shape"], "i", 3),
    "'is_constant' of the node .* wrong kind": lambda g: last(g, "Enter").attr["is_constant"].tensor.SetInParent(),
    "with no Enter or Exit between": lambda g: g["inside"].input.append("^x"),
    "is in no loop": lambda g: rewire(g["y"], 0, g.raw("Exit", "x")),
    "must read the false side": lambda g: rewire(last(g, "Exit"), 0, "inside"),
    "no NextIteration gives": lambda g: last(g, "Merge").input.pop(),
    "must join one Enter and one NextIteration": lambda g: last(g, "Merge").input.append(last(g, "Enter").name),
    "two LoopCond nodes": lambda g: rewire(last(g, "Switch"), 1, g.raw("LoopCond", last(g, "Less").name)),
    "only an Exit may": lambda g: rewire(g["inside"], 0, last(g, "Switch").name),
    "one input for each side": lambda g: rewire(g["y"], 0, g.raw("Merge", "x", g.Neg("x"))),
    "has too few inputs": lambda g: last(g, "Switch").input.pop(),
    "not in the graph's library": lambda g: rewire(g["y"], 0, g.PartitionedCall("x", f="gone")),
    "but holds 3 bytes": lambda g: resize_constant(g, 2, b"abc"),
    "past the limit of 2 GiB": lambda g: resize_constant(g, 2**40),
}


def test_the_results_of_a_node_have_a_limit(tmp_path):
    g = counting_loop()
    rewire(g["y"], 0, g.Unpack("x", num=2**31))
    with pytest.raises(ct.UnsupportedError, match="the limit is 65,536"):
        g.load(tmp_path, "y")


def test_index_tuples_longer_than_the_rank_are_refused_at_once(tmp_path):
    g = counting_loop()
    rewire(g["y"], 0, g.GatherNd(g.constant([1.0, 2.0]), g.input("ids", (2, 2**31 - 1), "DT_INT32")))
    with pytest.raises(ct.ShapeError, match="2147483647 indices do not fit"):
        g.load(tmp_path, "y").save(tmp_path / "model.cotan")


def test_a_flag_where_a_dtype_belongs_is_refused(tmp_path):
    g = counting_loop()
    rewire(g["y"], 0, g.raw("ArgMax", g.input("v", (3,)), g.constant(0), name="top"))
    g["top"].attr["output_type"].b = True
    with pytest.raises(ct.FormatError, match="'output_type' is not a dtype"):
        g.load(tmp_path, "y").save(tmp_path / "model.cotan")


@pytest.mark.parametrize("cause", FAULTS)
def test_a_malformed_graph(tmp_path, cause):
    g = counting_loop()
    FAULTS[cause](g)
    with pytest.raises(ct.FormatError, match=cause):
        g.load(tmp_path, "y")


def test_unsupported_ops_are_listed_at_once(tmp_path):
    g = layer()
    counter = g.VarHandleOp(dtype=INT, shape=[])
    y = g.AddN(g.Zeta(g.Zeta("x", name="first"), name="second"), g.Lu("x"), after=[g.ResourceCountUpTo(counter)])
    with pytest.raises(ct.UnsupportedError) as raised:
        g.load(tmp_path, y)
    assert all(part in str(raised.value) for part in ("'Zeta' x2: 'first', 'second'", "'Lu' x1", "ResourceCountUpTo"))


def test_a_list_read_through_an_old_flow_is_refused(tmp_path):
    g = layer()
    array = g.TensorArrayV3(1, dtype=FLOAT)
    y = g.TensorArrayReadV3(array, 0, f"{array}:1", after=[g.TensorArrayWriteV3(array, 0, "x", f"{array}:1")])
    with pytest.raises(ct.UnsupportedError, match="flow is not passed on"):
        g.load(tmp_path, y)


def test_a_graph_that_is_not_frozen_says_so(tmp_path):
    g = layer()
    with pytest.raises(ct.UnsupportedError, match=r"(?s)no value for the variables \['bias'\].*freeze"):
        g.load(tmp_path, g.Add("hidden", g.VariableV2(dtype=FLOAT, shape=[3], name="bias")))


def test_names_that_are_unknown_or_inside_a_loop(tmp_path):
    for ends in ({"outputs": ["hiden:0"]}, {"inputs": ["Hidden"]}, {"outputs": ["hidden:1"]}):
        with pytest.raises(ValueError, match="did you mean 'hidden'"):
            ct.load(layer().save(tmp_path), **ends)
    for ends in ({"outputs": ["inside"]}, {"inputs": ["inside"]}):
        with pytest.raises(ValueError, match="'inside' exists only inside a loop"):
            ct.load(counting_loop().save(tmp_path), **ends)


@pytest.mark.parametrize("kind", ["loop", "cond"])
def test_nesting_up_to_the_limit_and_past_it(tmp_path, kind):
    def nested(depth):
        def wrap(depth, h):
            if not depth:
                return g.Neg(h)
            if kind == "loop":
                return g.repeat(1, lambda i, h: [wrap(depth - 1, h)], h)[0]
            return g.cond(g.Greater(h, float(-depth)), lambda: wrap(depth - 1, h), lambda: h)

        g = Graph()
        return g.load(tmp_path, g.Identity(wrap(depth, g.input("x")), name="y"))

    assert nested(24)({"x": 1.5})["y"] == -1.5
    with pytest.raises(ct.UnsupportedError, match="more than 24 deep"):
        nested(25)


def test_functions_that_recurse_or_multiply_are_refused(tmp_path, monkeypatch):
    g = Graph()
    g.function("again", 1, lambda f, x: [f.again(x)])
    g.function("f0", 1, lambda f, x: [f.Neg(x)])
    for level in range(20):
        g.function(f"f{level + 1}", 1, lambda f, x, name=f"f{level}": [f.op(name, f.op(name, x))])
    with pytest.raises(ct.UnsupportedError, match="more than 24 deep"):
        g.load(tmp_path, g.again(1.0))
    monkeypatch.setattr(functions, "INLINING_LIMIT", 1000)
    with pytest.raises(ct.UnsupportedError, match="limit of 1,000 nodes"):
        g.load(tmp_path, g.f20(1.0))


def test_a_long_chain_needs_no_recursion(tmp_path):
    g = Graph()
    y = g.input("x")
    for _ in range(5000):
        y = g.raw("Identity", y)
    assert g.load(tmp_path, y)({"x": 2.0})[y] == 2


def test_a_missing_extra_gives_its_install_line(tmp_path):
    program = "import sys, cotan; sys.modules['tensorboard'] = None; cotan.load(sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", program, layer().save(tmp_path)], capture_output=True, text=True)
    assert "pip install 'cotan[tensorflow]'" in result.stderr


def test_the_dynamic_rnn_example_learns_longer_sequences():
    errors = runpy.run_path(str(ROOT / "examples" / "dynamic_rnn.py"))["main"](steps=400)
    assert all(after < before / 2 for length, (before, after) in errors.items() if length >= 16)


@pytest.mark.skipif(not CORPUS.exists(), reason="needs the conformance corpus")
@pytest.mark.parametrize(
    "name",
    ["dl4j_while_simplewhile_nested", "keras_lstm_lowered", "savedmodel_loop", "v1_ta_no_loop", "op_strided_slice"],
)
def test_a_sample_of_the_corpus(name, monkeypatch):
    monkeypatch.syspath_prepend(CORPUS)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    from check_tf import Case, Checker

    checker = Checker(ct, Case.read(CORPUS / "tf" / name))
    checker.outputs(0)
    checker.gradients(0)
