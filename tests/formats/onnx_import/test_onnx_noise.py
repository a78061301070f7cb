"""ONNX's random ops, which draw from the key of the call."""

import numpy as np
import pytest
from scipy import stats

import cotan as ct
from tests.support.onnx_helpers import build

KEY = ct.random.key(0)


def test_each_op_has_its_distribution_and_a_stream_of_its_own(tmp_path):
    proto = build("""g (float[n] p, float[2, 3] logits) => (float[n] a, float[n] b, double[4000] u, float[n] coins,
                                                             int32[2, 4000] classes) {
        a = RandomNormalLike<mean = 2.0, scale = 3.0>(p)
        b = RandomNormalLike<mean = 2.0, scale = 3.0>(p)
        u = RandomUniform<shape = [4000], low = -1.0, high = 3.0, dtype = 11>()
        coins = Bernoulli(p)
        classes = Multinomial<sample_size = 4000>(logits)
    }""")
    model, chances = ct.load(proto), np.float32([[0.2, 0.3, 0.5], [0.7, 0.2, 0.1]])
    feeds = {"p": np.full(4000, 0.3, np.float32), "logits": np.log(chances) + 4}
    out = ct.tree.map(np.asarray, model(feeds, key=KEY))
    assert list(model.inputs) == ["p", "logits"]
    assert {name: y.dtype for name, y in out.items()} == {name: y.dtype for name, y in model.outputs.items()}
    assert stats.kstest(out["a"], "norm", (2, 3)).pvalue > 1e-3 < stats.kstest(out["u"], "uniform", (-1, 4)).pvalue
    assert abs(np.corrcoef(out["a"], out["b"])[0, 1]) < 0.06 and abs(out["coins"].mean() - 0.3) < 0.03
    np.testing.assert_allclose([np.bincount(row) / 4000 for row in out["classes"]], chances, atol=0.03)
    assert not np.any(model(feeds, key=ct.random.key(1))["u"] == out["u"])
    for path in tmp_path / "cut.cotan", tmp_path / "cut.onnx":
        ct.load(proto, outputs=["coins"]).save(path)
        np.testing.assert_array_equal(ct.load(path)({"p": feeds["p"]}, key=KEY)["coins"], out["coins"])
    with pytest.raises(ValueError, match=r"(?s)draws random numbers.*key=ct.random.key"):
        model(feeds)


def test_steps_of_loops_calls_of_functions_and_lanes_draw_anew():
    model = ct.load(
        build("""g (float[3, 2] x) => (float[3, 2] looped, float[3, 2] scanned, float[2] a, float[2] b) {
        three = Constant<value = int64 {3}>()
        looped = Loop(three, "") <body = l (int64 i, bool c) => (bool d, float[2] r) { d = Identity(c) r = local.F() }>
        scanned = Scan(x) <num_scan_inputs = 1, body = s (float[2] row) => (float[2] r) { r = RandomUniformLike(row) }>
        a = local.F()
        b = local.F()
    }
    <domain: "local", opset_import: ["": 18]> F () => (y) { y = RandomUniform<shape = [2]>() }""")
    )
    out = ct.vmap(lambda key: model({"x": np.zeros((3, 2))}, key=key))(ct.random.split(KEY))
    assert len(np.unique(ct.tree.ravel(out)[0])) == 32


def test_dropout_needs_a_key_only_when_it_trains():
    text = "g (float[n] x, bool training) => (float[n] y, bool[n] kept) { y, kept = Dropout(x, rate, training) }"
    model, x = ct.load(build(text, rate=np.float32(0.25))), np.ones(4000, np.float32)
    assert model({"x": x, "training": False})["y"].tolist() == x.tolist()
    assert ct.jit(lambda training: model({"x": x, "training": training})["kept"])(ct.asarray(False)).all()
    out = model({"x": x, "training": True}, key=KEY)
    assert abs(out["kept"].mean() - 0.75) < 0.03
    np.testing.assert_allclose(out["y"], out["kept"] / 0.75, rtol=1e-6)
    np.testing.assert_array_equal(ct.grad(lambda x: model({"x": x, "training": True}, key=KEY)["y"].sum())(x), out["y"])


def test_a_model_from_the_disk_cache_takes_its_key_too():
    data = build("g (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }").SerializeToString()
    feeds, other = {"x": np.zeros(5, np.float32)}, ct.random.key(1)
    want = ct.load(data)(feeds, key=KEY)["y"].tolist()
    again = ct.load(data)
    assert again(feeds, key=KEY)["y"].tolist() == want != again(feeds, key=other)["y"].tolist()
    assert list(again.inputs) == ["x"]
    with pytest.raises(ValueError, match="has no key"):
        again(feeds)
