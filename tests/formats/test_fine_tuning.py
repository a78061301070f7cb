"""Loading a model, training it and saving it must not change what was never meant to move."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import cotan as ct
from cotan._formats.onnx_export import model as exporter
from tests.support.onnx_helpers import assert_agrees, build, load, noise, peer_outputs

F = np.float32
TORCH_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
TRIANGLE = np.triu(np.ones((3, 3), F))


def square(body, opset=18, **weights):
    return build(f"g (float[n, 3] x) => (float[?, ?] y) {{ {body} }}", opset, **weights)


def marked(proto, name, key, value):
    proto.graph.value_info.add(name=name).metadata_props.add(key=key, value=value)
    return proto


def test_a_fine_tuned_causal_model_stays_causal(tmp_path):
    proto = square("a = Mul(w, tril) y = MatMul(x, a)", w=np.ones((3, 3), F), tril=TRIANGLE)
    model = load(tmp_path, marked(proto, "tril", TORCH_KIND, "BUFFER"))
    grads = ct.grad(lambda p: model({"x": np.ones((1, 3), F)}, p)["y"].sum())(model.trainable)
    tuned = model.with_params(ct.tree.map(lambda p, g: p - 0.1 * g, model.trainable, grads))
    assert float(tuned({"x": F([[0, 0, 1]])})["y"][0, 0]) == 0  # the first output must not see the last input


@pytest.mark.parametrize("kind", ["BUFFER", "CONSTANT_TENSOR", "PARAMETER"])
def test_what_pytorch_says_of_a_tensor_comes_first(tmp_path, kind):
    proto = square("a = Mul(x, gate) y = Add(a, table)", gate=TRIANGLE, table=noise(3))
    model = load(tmp_path, marked(marked(proto, "gate", TORCH_KIND, kind), "table", TORCH_KIND, kind))
    assert list(model.trainable) == (["gate", "table"] if kind == "PARAMETER" else [])


def test_a_folded_tensor_is_a_weight_if_it_was_folded_from_one(tmp_path):
    proto = square("a = MatMul(x, val_1) b = Add(a, slice_1) y = Add(b, fused)", val_1=noise(3, 3))
    proto.graph.initializer.extend(numpy_helper.from_array(noise(3), name) for name in ("slice_1", "fused"))
    signature = "p_q_weight: PARAMETER target='q.weight'\nb_pe: BUFFER target='pe' persistent=True"
    proto.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value=signature)
    for name, sources in ("val_1", ["q.weight"]), ("slice_1", ["pe", "val_8"]):
        marked(proto, name, "pkg.onnxscript.optimizer.folded_from", str(sources))
    assert list(load(tmp_path, proto).trainable) == ["val_1", "fused"]


@pytest.mark.parametrize(("producer", "expected"), [("pytorch", ["w"]), ("paddle", ["w", "c"])])
def test_pytorch_keeps_no_weights_in_constant_nodes(tmp_path, producer, expected):
    proto = square("c = Constant<value_floats = [1., 2., 3.]>() a = Add(x, c) y = Mul(a, w)", w=noise(3))
    proto.producer_name = producer
    assert list(load(tmp_path, proto).trainable) == expected


@pytest.mark.parametrize(
    ("body", "fixed"),
    [
        ("t = Transpose(a) h = Mul(x, t)", {"a": TRIANGLE}),
        ("h = Add(x, a)", {"a": -1e9 * TRIANGLE}),
        ("c = Greater(a, x) h = Where(c, x, x)", {"a": noise(3)}),
        ("c = Cast<to = 9>(a) h = Where(c, x, x)", {"a": noise(3)}),
        ("c = Sub(x, a) h = Div(c, b)", {"a": noise(3), "b": noise(3)}),
        ("r = Relu(x) c = Sub(r, a) s = Sqrt(b) h = Div(c, s)", {"a": noise(3), "b": noise(3)}),
        ("c = Cast<to = 1>(q) d = Sub(c, a) m = Mul(d, b) h = MatMul(x, m)", {"a": noise(3), "b": noise(3)}),
    ],
)
def test_masks_statistics_and_scales_are_known_by_their_use(tmp_path, body, fixed):
    weights = {"w": np.eye(3, dtype=F), "gain": np.ones(3, F), "bias": np.zeros(3, F)}
    proto = square(f"{body} g = Mul(h, gain) y = Gemm(g, w, bias)", q=np.ones((3, 3), np.int8), **fixed, **weights)
    model = load(tmp_path, proto)
    assert (set(model.params), set(model.trainable)) == ({*fixed, *weights}, set(weights))


def test_a_weight_under_a_pruning_mask_of_bytes_is_trainable(tmp_path):
    proto = square("c = Cast<to = 1>(q) m = Mul(c, w) y = MatMul(x, m)", q=np.uint8(TRIANGLE), w=noise(3, 3))
    assert list(load(tmp_path, proto).trainable) == ["w"]


def test_frozen_takes_names_and_patterns(tmp_path):
    proto = square("a = Mul(x, p) b = Mul(a, q) y = Mul(b, r)", p=noise(3), q=noise(3), r=noise(3))
    for tensor, node, name in zip(proto.graph.initializer, proto.graph.node, ["encoder.0", "encoder.1", "head[0]"]):
        tensor.name = node.input[1] = name
    assert list(load(tmp_path, proto, frozen="encoder.*").trainable) == ["head[0]"]
    model = load(tmp_path, proto, frozen=["*.0", "head[0]"])
    model.save(tmp_path / "m.cotan")
    for same in model, ct.load(tmp_path / "m.cotan"), pickle.loads(pickle.dumps(model)):
        assert (len(same.params), list(same.trainable)) == (3, ["encoder.1"])
    with pytest.raises(ValueError, match=r"matches 'encodr\.\*'(.|\n)*did you mean 'encoder"):
        load(tmp_path, proto, frozen=["encodr.*"])


def test_a_model_built_by_hand_keeps_its_trainable_params_through_onnx(tmp_path):
    x, mean, spread = ct.placeholder("x", "n 100"), ct.variable("mean", np.zeros(100)), ct.variable("s", np.ones(100))
    ct.Model({"y": (x - mean) / spread * np.arange(100.0)}).save(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx")
    assert set(ct.load(tmp_path / "m.onnx").trainable) == {"mean", "s"}


@pytest.fixture
def dynamic_int8(tmp_path):
    """What onnxruntime's quantize_dynamic(per_channel=True) makes of (x + bias) @ w, where w is all ones."""
    proto = build(
        """g (float[n, 4] x) => (float[n, 2] y) {
        h = Add(x, bias)
        q, s, z = DynamicQuantizeLinear(h)
        i = MatMulInteger(q, w, z)
        f = Cast<to = 1>(i)
        scales = Mul(s, w_scale)
        y = Mul(f, scales) }""",
        bias=np.zeros(4, F),
        w=np.full((4, 2), 100, np.int8),
        w_scale=np.full(2, 0.01, F),
    )
    return load(tmp_path, proto)


def test_quantisation_scales_are_not_trainable(dynamic_int8):
    assert list(dynamic_int8.trainable) == ["bias"]


def test_gradient_through_int8_is_straight_through(dynamic_int8, tmp_path):
    dynamic_int8.save(tmp_path / "m.cotan")
    x = F([[1, 2, 3, 4]])
    for model in dynamic_int8, ct.load(tmp_path / "m.cotan"):

        def first(x, model=model):
            return model({"x": x})["y"][0, 0]

        np.testing.assert_allclose(ct.grad(first)(x), [[1, 1, 1, 1]], rtol=1e-5)
    np.testing.assert_allclose(ct.jit(ct.vmap(ct.jacfwd(first)))(x[None]), [[[1, 1, 1, 1]]], rtol=1e-5)
    np.testing.assert_allclose(ct.hessian(lambda x: first(x) ** 2)(x).reshape(4, 4), np.full((4, 4), 2), rtol=1e-5)


@pytest.mark.parametrize(
    ("body", "slope"),
    [
        ("y = DequantizeLinear(q, s, z)", [1, 1, 0]),
        ("t = Transpose(q) u = Concat<axis = 0>(t, t) y = DequantizeLinear(u, s, z)", [2, 2, 0]),
        ("m = MaxPool<kernel_shape = [3]>(q) y = DequantizeLinear(m, s, z)", [0, 1, 0]),
        ("m = QLinearMatMul(q, s, z, column, s, z, four, z) y = DequantizeLinear(m, four, z)", [0.5, 1, 0]),
        ("m = QLinearConv(q, s, z, window, s, z, four, z, bias) y = DequantizeLinear(m, four, z)", [0.5, 1, 0]),
        ("m = ConvInteger(q, window) f = Cast<to = 1>(m) y = Mul(f, s)", [1, 2, 0]),
    ],
)
def test_static_quantising_passes_the_gradient_of_what_is_in_range(tmp_path, body, slope):
    levels = np.int8([1, 2, 3])
    constants = {"column": levels[:, None], "window": levels[None, None], "bias": np.int32([40]), "four": F(4)}
    text = f"g (float[1, 1, 3] x) => (float[?, ?, ?] y) {{ q = QuantizeLinear(x, s, z) {body} }}"
    proto, x = build(text, s=F(0.5), z=np.int8(0), **constants), F([[[0.8, 3.1, -100]]])
    model = load(tmp_path, proto)
    assert_agrees(model, proto, x=x)
    np.testing.assert_allclose(ct.grad(lambda x: model({"x": x})["y"].sum())(x), [[slope]], rtol=1e-6)


def test_a_weight_that_the_graph_quantises_is_trained(tmp_path):
    proto = square("q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z) y = Mul(x, d)", w=noise(3))
    proto.graph.initializer.extend([numpy_helper.from_array(F(0.1), "s"), numpy_helper.from_array(np.int8(0), "z")])
    model, x = load(tmp_path, proto), noise(1, 3)
    grads = ct.grad(lambda p: model({"x": x}, p)["y"].sum())(model.trainable)
    np.testing.assert_allclose(grads["w"], x[0], rtol=1e-5)


def test_running_a_quantised_model_takes_no_product_in_floats(dynamic_int8):
    graph = ct.jit(lambda x: dynamic_int8({"x": x})["y"]).explain(noise(5, 4)).graph
    (product,) = [line for line in str(graph).splitlines() if "contract" in line]
    assert "int32" in product


def with_weights_everywhere():
    proto = build(
        """g (float[n, 3] x, bool c) => (float[n, 3] y) {
        k = Constant<value_floats = [1., 2., 3.]>()
        a = Gemm(x, w, k)
        b = local.F(a)
        d = local.F(b)
        e = Add(d, thin)
        y = If(c) <then_branch = t () => (float[n, 3] p) <float[3] inner = {4, 5, 6}> { p = Mul(e, inner) },
                   else_branch = f () => (float[n, 3] q) { half = Constant<value_float = 0.5>() q = Mul(e, half) }> }
        <domain: "local", opset_import: ["": 18]>
        F (u) => (v) { own = Constant<value = float[3] {7, 8, 9}>() v = Add(u, own) }""",
        w=noise(3, 3),
        unused=noise(400),
    )
    parts = numpy_helper.from_array(F([2]), "thin"), numpy_helper.from_array(np.int64([1]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3]))
    helper.set_model_props(proto, {"labels": "cat,dog"})
    return proto


def test_saving_an_import_gives_its_own_file_with_the_new_weights(tmp_path):
    proto, path = with_weights_everywhere(), tmp_path / "out.onnx"
    model = load(tmp_path, proto)
    assert set(model.params) == {"k", "w", "own", "thin", "inner", "half"}
    model.save(path)
    assert onnx.load(path) == proto
    tuned = model.with_params({name: 1 - x for name, x in model.params.items()})
    tuned.save(path)
    saved = onnx.load(path)
    assert [node.op_type for node in saved.graph.node] == [node.op_type for node in proto.graph.node]
    assert saved.metadata_props == proto.metadata_props
    for c in True, False:
        assert_agrees(tuned, saved, x=noise(2, 3), c=c)
        assert_agrees(model, proto, x=noise(2, 3), c=c)


def test_a_part_of_a_file_keeps_its_metadata(tmp_path):
    load(tmp_path, with_weights_everywhere(), outputs=["a"]).save(tmp_path / "out.onnx")
    assert {p.key: p.value for p in onnx.load(tmp_path / "out.onnx").metadata_props} == {"labels": "cat,dog"}


@pytest.mark.parametrize("most_inline", [0, 1 << 30])
def test_a_model_with_external_data_may_be_saved_over_itself_and_pickled(tmp_path, monkeypatch, most_inline):
    monkeypatch.setattr(exporter, "MOST_INLINE_BYTES", most_inline)
    proto, path, feeds = with_weights_everywhere(), tmp_path / "m.onnx", {"x": noise(2, 3), "c": np.array(True)}
    unused = numpy_helper.to_array(proto.graph.initializer[1])
    onnx.save(proto, path, save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    model = ct.load(path)
    for step in range(2):
        model = model.with_params({"w": model.params["w"] + step})
        model.save(path)
    saved = onnx.load(path)
    np.testing.assert_array_equal(numpy_helper.to_array(saved.graph.initializer[1]), unused)
    for file in tmp_path.iterdir():
        file.unlink()
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(restored(feeds)["y"], peer_outputs(saved, feeds)["y"], rtol=1e-5)
