"""A model starts from the disk cache without being parsed or traced, and never from code that was made for another."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import cotan as ct
from cotan._formats.importing import variants
from cotan._model.cache.contents import Contents
from cotan._support import installation
from tests.support.onnx_helpers import assert_agrees, build, load, noise

LAYER = """g (int64[n] ids) => (float[n, 40] y) {
    rows = Gather(table, ids)
    hidden = Gemm<transB = 1>(rows, w)
    y = Mul(hidden, scale)
}"""
IDS = {"ids": np.array([3, 1, 4, 1, 5])}


def layer(**changed):
    return build(LAYER, **({"table": noise(30, 300), "w": noise(40, 300), "scale": np.float32(0.5)} | changed))


@pytest.fixture(autouse=True)
def traces(monkeypatch, tmp_path):
    """An empty cache, and a list that grows with each trace of a model."""
    monkeypatch.setenv("COTAN_CACHE_DIR", str(tmp_path / "cache"))
    made, trace_model = [], variants.trace_model
    monkeypatch.setattr(variants, "trace_model", lambda *args: made.append(args) or trace_model(*args))
    return made


def test_a_new_process_needs_neither_onnx_nor_the_compiler(tmp_path):
    first = load(tmp_path, layer())
    wanted = [np.asarray(first({"ids": np.arange(count)})["y"]) for count in (5, 23)]
    program = f"""
import pickle, sys, numpy as np, cotan as ct
model = ct.load(sys.argv[1])
found = [np.asarray(model({{"ids": np.arange(count)}})["y"]) for count in (5, 23)]
assert str(model.inputs) == {str(first.inputs)!r} and str(model.outputs) == {str(first.outputs)!r}
assert "onnx" not in sys.modules and "cotan._compiler.pipeline" not in sys.modules
pickle.dump(found, open(sys.argv[2], "wb"))
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "model.onnx", tmp_path / "found"], check=True)
    for found, y in zip(pickle.loads((tmp_path / "found").read_bytes()), wanted, strict=True):
        np.testing.assert_array_equal(found, y, strict=True)


def test_weights_are_not_copied_into_the_cache(tmp_path):
    table = np.concatenate([np.zeros((2000, 300), np.float32), noise(1000, 300)])
    load(tmp_path, layer(table=table))(IDS)
    assert sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file()) < table.nbytes // 10


@pytest.mark.parametrize("name", ["scale", "w"])
def test_another_file_at_the_same_path_gets_its_own_code(name, tmp_path, traces):
    proto = layer()
    assert_agrees(load(tmp_path, proto), proto, **IDS)
    assert_agrees(load(tmp_path, proto), proto, **IDS)
    assert len(traces) == 1
    tensor = next(x for x in proto.graph.initializer if x.name == name)
    tensor.raw_data = tensor.raw_data[:-1] + bytes([tensor.raw_data[-1] ^ 0x80])  # one sign
    assert_agrees(load(tmp_path, proto), proto, **IDS)
    assert len(traces) == 2


def test_a_cut_and_changed_params_get_their_own_code(tmp_path):
    proto = layer()
    y = np.asarray(load(tmp_path, proto)(IDS)["y"])
    np.testing.assert_allclose(load(tmp_path, proto, outputs=["hidden"])(IDS)["hidden"], 2 * y, rtol=1e-5)
    model = load(tmp_path, proto)
    for changed in {"scale": np.float32(-0.5)}, {"w": -model.params["w"]}:
        np.testing.assert_allclose(model.with_params(changed)(IDS)["y"], -y, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(model(IDS, changed)["y"], -y, rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(load(tmp_path, proto)(IDS)["y"], y)


@pytest.mark.parametrize("change", ["source", "upgrade while running", "onnx", "processor", "switches"])
def test_other_tools_trace_again(change, tmp_path, monkeypatch, traces):
    proto = layer()
    load(tmp_path, proto)(IDS)
    if change == "source":
        monkeypatch.setattr(installation, "source_digest", lambda: "another")
    elif change == "upgrade while running":
        monkeypatch.setattr(installation, "_IMPORTED_AT", 0.0)
    elif change == "onnx":
        monkeypatch.setattr(onnx, "__version__", "1.0")
    else:
        monkeypatch.setenv(*(("COTAN_CPU", "generic") if change == "processor" else ("COTAN_DEBUG", "guard")))
    assert_agrees(load(tmp_path, proto), proto, **IDS)
    assert len(traces) == 2


def test_what_a_graph_assumed_of_its_feeds_is_checked(tmp_path, traces):
    proto = build(
        """g (float[a, 6] x, float[b, 6] y, int64[1] axes) => (float[?] z) {
            both = Add(x, y)
            z = ReduceSum<keepdims = 0>(both, axes)
        }"""
    )
    calls = [((3, 3), 0), ((3, 3), 1), ((4, 1), 0), ((5, 5), 1), ((2, 2), 0)]
    for order in calls, calls[::-1], calls:
        model, before = load(tmp_path, proto), len(traces)
        for (a, b), axis in order:
            assert_agrees(model, proto, x=noise(a, 6), y=noise(b, 6), axes=np.array([axis]))
    assert len(traces) == before > 0
    with pytest.raises(ct.ShapeError, match="do not broadcast"):
        load(tmp_path, proto)({"x": noise(2, 6), "y": noise(3, 6), "axes": [0]})


def test_sizes_from_data_and_quantised_weights(tmp_path, traces):
    proto = build(
        """g (float[n, 50] x) => (float[?] kept, int64[2, ?] places) {
            levels = QuantizeLinear(w, step)
            rounded = DequantizeLinear(levels, step)
            y = MatMul(x, rounded)
            high = Greater(y, step)
            places = NonZero(high)
            rows = Transpose(places)
            kept = GatherND(y, rows)
        }""",
        w=noise(50, 60),
        step=np.float32(0.125),
    )
    for count in 4, 9:
        assert_agrees(load(tmp_path, proto), proto, x=np.round(4 * noise(count, 50)))
    assert len(traces) == 1


def test_external_data_are_part_of_the_key(tmp_path, traces):
    onnx.save(layer(), tmp_path / "m.onnx", save_as_external_data=True, location="data")
    y = np.asarray(ct.load(tmp_path / "m.onnx")(IDS)["y"])
    np.testing.assert_array_equal(ct.load(tmp_path / "m.onnx")(IDS)["y"], y)
    assert len(traces) == 1
    (2 * np.fromfile(tmp_path / "data", np.float32)).tofile(tmp_path / "data")
    np.testing.assert_array_equal(ct.load(tmp_path / "m.onnx")(IDS)["y"], 4 * y)


def test_a_cached_model_is_whole_and_outlives_its_file(tmp_path):
    proto = layer()
    first = load(tmp_path, proto)
    y = first(IDS)["y"]
    model = load(tmp_path, proto)
    twin = copy.copy(model)
    (tmp_path / "model.onnx").write_bytes(b"gone")
    np.testing.assert_array_equal(model(IDS)["y"], y)
    np.testing.assert_allclose(ct.jit(twin)(IDS)["y"], y, rtol=1e-4, atol=1e-5)
    slopes = [ct.grad(lambda params, m=m: m(IDS, params)["y"].sum())(m.trainable)["w"] for m in (first, model)]
    np.testing.assert_array_equal(*slopes)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(IDS)["y"], y)
    model.save(tmp_path / "again.onnx")
    assert onnx.load(tmp_path / "again.onnx") == proto


def test_an_error_in_cached_code_names_the_line_of_this_call(tmp_path, traces):
    proto = layer()
    load(tmp_path, proto)(IDS)
    with pytest.raises(IndexError, match=r"(?s)\b30\b.*\[7, 30\]"):
        load(tmp_path, proto)({"ids": np.array([7, 30])})
    assert len(traces) == 1


def test_a_damaged_entry_is_compiled_again(tmp_path, traces):
    proto = layer()
    load(tmp_path, proto)(IDS)
    for path in (tmp_path / "cache").glob("*/*"):
        path.write_bytes(path.read_bytes()[:-1])
    assert_agrees(load(tmp_path, proto), proto, **IDS)
    assert len(traces) == 2


def test_an_array_is_found_only_where_all_of_it_is():
    array = noise(5000)
    almost = array.copy()
    almost[-1] += 1
    contents = Contents([b"abc" + array.tobytes() + b"de", b"f" + array.tobytes()[:-1]])
    assert contents.find(almost) is None
    assert Contents([b"abc" + array.tobytes() + b"de"]).find(array) == (0, 3)
