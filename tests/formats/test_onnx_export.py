"""Saving as ONNX, judged by ONNX's checker and by ONNX Runtime. COTAN_TEST_ALL_OPS=1 exports every row of op_table."""

import os
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import cotan as ct
from cotan._formats.onnx_export import model as exporter
from tests.array import test_op_table as table
from tests.support import sample_model
from tests.support.onnx_helpers import build
from tests.support.saved_models import check_random_program, feeds_of, model_of, onnx_runner

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("COTAN_DISABLE_JIT", "1")  # the oracle
    return tmp_path / "model.onnx"


def check(function, path, *arrays, shapes=None, rtol=1e-11, atol=1e-12, opset=None):
    shapes = shapes or [x.shape for x in arrays]
    model_of(function, *([shape, x.dtype] for shape, x in zip(shapes, arrays))).save(path, opset)
    found = onnx_runner(path)(feeds_of(*arrays))
    for at, y in enumerate(ct.tree.leaves(function(*map(ct.asarray, arrays)))):
        if y.dtype.kind == "f":
            np.testing.assert_allclose(found[f"y{at}"], np.asarray(y), rtol, atol, err_msg=f"y{at}", strict=True)
        else:
            np.testing.assert_array_equal(found[f"y{at}"], np.asarray(y), err_msg=f"y{at}", strict=True)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 34])
def test_random_programs(seed, path):
    check_random_program(seed, path)


@pytest.mark.parametrize(
    "row", table.ROWS[:: 1 if os.environ.get("COTAN_TEST_ALL_OPS") else 9], ids=lambda row: row.text[:40]
)
def test_the_array_namespace(row, path):
    shapes = [operand.rpartition(":")[2] for operand in row.operands]
    for dtype in (np.float64, *[np.int32] * row.integers):
        if "nextafter" not in row.text:
            check(table.function(row), path, *table.operands(row, dtype), shapes=shapes)


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-12), ("float32", 2e-5)])
def test_composed_functions_keep_their_tails(dtype, rtol, path):
    names = "expm1 log1p sinh cosh asinh acosh atanh asin acos atan erf erfc cbrt sign trunc signbit exp2 log2".split()  # noqa: SIM905
    x = np.array([0, 1e-20, 1e-7, 0.3, 0.6, 1, 1.7, 5, 8.5, 25, 1e12, np.inf], dtype)
    x = np.concatenate([x, -x, np.full(1, np.nan, dtype)])

    def function(x, y):
        return (
            [getattr(ct, name)(x) for name in names],
            ct.nn.sigmoid(x),
            ct.atan2(y, x[:, None]),
            ct.hypot(y, x[:, None]),
        )

    check(function, path, x, x[1:], rtol=rtol, atol=1e-37)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
def test_integers_wrap_and_divide_by_zero(dtype, path):
    info = np.iinfo(dtype)
    x = np.array([info.min, info.max, 0, 1, 7, 100, -1 if info.min else 2, -9 if info.min else 3], dtype)

    def function(x):
        y = x[:, None]
        return x + y, x * y, x // y, x % y, x >> y, x << y, ct.maximum(x, y), x.max(), x.argmin(), ct.sort(x), x**3

    check(function, path, x)


def test_float64_constants_that_round_to_0_or_1_in_float32_are_kept(path):
    def function(x):
        near = 1 + 1e-9
        integral = ct.scipy.integrate.quad(lambda t: t * x[1], 0.0, 1.0)[0]
        return ct.log(x + 1e-300), 1 / (x - 1e-300), x * near - x, near * x - x, x / near - x, integral

    check(function, path, np.array([0.0, 2.0]), atol=0)


def test_floor_division_and_scatters_with_infinity_and_nan(path):
    def function(x):
        places = np.array([0, 0, 1, 1, 2, 2, 3])
        return x[:, None] // x, x[:, None] % x, x[::-2].at[places].max(x), x[:4].at[places].min(x)

    check(function, path, np.array([np.nan, 1, -2.5, np.inf, 0, -np.inf, 0.1]))


def test_nan_and_masked_rows(path):
    x = np.array([[1, np.nan, 3], [-np.inf] * 3, [np.nan, np.inf, 0]])
    check(lambda x: (x.max(1), x.argmin(1), ct.argsort(x), ct.nn.softmax(x)), path, x)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-11)])
def test_convolutions_and_their_gradients(dtype, tolerance, path):
    def loss(x, w):
        y = ct.nn.conv(x, w, stride=2, padding=1, groups=2)
        return (ct.nn.max_pool(y, 2) ** 2).sum() + ct.nn.avg_pool(y, 2).sum()

    x, w = (np.random.default_rng(0).normal(size=shape).astype(dtype) for shape in [(2, 4, 9, 8), (6, 2, 3, 3)])
    check(ct.value_and_grad(loss, (0, 1)), path, x, w, shapes=["batch 4 h 8", w.shape], rtol=tolerance, atol=tolerance)


def test_loops_of_any_length_and_solves(path):
    def function(xs, a):
        doubled = ct.while_loop(lambda v: v.sum() < 50, lambda v: 2 * v + 1, xs.sum(0) ** 2)
        return ct.scan(lambda h, x: (h * x + 1, h), ct.ones(2), xs, reverse=True), doubled, ct.linalg.inv(a)

    for length in (0, 3):
        check(function, path, np.full((length, 2), 0.5), np.eye(3) + 0.2, shapes=["time 2", "n n"])


def test_checks_still_fail(path):
    model_of(lambda x, i: (x[i], x[3]), "n", ["", ct.int64]).save(path)
    run = onnx_runner(path)
    assert run(feeds_of(np.arange(4.0), -2))["y0"] == 2
    for length, index in [(4, 4), (3, 0)]:
        with pytest.raises(Exception, match="out of range"):
            run(feeds_of(np.arange(float(length)), index))


def test_a_fine_tuned_import_saves_back_under_its_own_names(path):
    weights = {"dense/w:0": np.eye(2, dtype=np.float32), "t0": np.ones(2, np.float32)}
    nodes = [helper.make_node("Gemm", ["in put", *weights], ["z"]), helper.make_node("Relu", ["z"], ["out"])]
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 2])] for name in ("in put", "out")]
    graph = helper.make_graph(nodes, "g", *ends, [numpy_helper.from_array(x, name) for name, x in weights.items()])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    ct.load(path).with_params({"t0": np.array([2, -9], np.float32)}).save(path)
    assert onnx_runner(path)({"in put": np.ones((3, 2), np.float32)})["out"].tolist() == [[3, 0]] * 3
    again = ct.load(path)
    assert list(again.trainable) == list(weights)
    assert (str(again.inputs["in put"]), str(again.outputs["out"])) == ("float32[batch, 2]",) * 2


def test_large_weights_go_beside_the_file(path, monkeypatch):
    monkeypatch.setattr(exporter, "MOST_INLINE_BYTES", 8)
    model = sample_model.build()
    model.save(path)
    assert sample_model.WEIGHTS.tobytes() in path.with_suffix(".onnx.data").read_bytes()
    found = onnx_runner(path)(sample_model.FEEDS)
    for name, y in model(sample_model.FEEDS).items():
        np.testing.assert_allclose(found[name], np.asarray(y), 1e-12, 1e-14, err_msg=name)


def test_all_that_onnx_lacks_is_listed(path):
    with pytest.raises(ct.UnsupportedError, match="eigh x1.*complex"):
        model_of(lambda a: (ct.linalg.eigvalsh(a), ct.fft.rfft(a)), "3 3").save(path)
    assert not path.exists()


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


@pytest.mark.parametrize("shape", ["batch 3 9 8", "batch 3 h w"])
def test_pools_are_the_runtimes_own_and_keep_nan(shape, path):
    def pools(x):
        largest = ct.nn.max_pool(x, 3, 2, 1), ct.nn.max_pool(x, 2, padding="same"), ct.nn.max_pool(x, 2, 1, 1, 2)
        return *largest, ct.nn.avg_pool(x, (3, 2), 1, 1), ct.nn.avg_pool(x, 3, 2, 1, count_include_pad=False)

    x = normal(2, 3, 9, 8)
    check(pools, path, x, shapes=[shape], rtol=1e-5, atol=1e-6)
    assert (operators(path)["MaxPool"], operators(path)["AveragePool"]) == (3, 2)
    first = next(node for node in onnx.load(path).graph.node if node.op_type == "MaxPool")
    assert first.input == ["x0"]  # it does its own padding
    x[0, 0, 4, 4], x[1, 1] = np.nan, -np.inf
    check(pools, path, x, shapes=[shape], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("opset", [None, 23])
def test_norms_and_activations_are_the_runtimes_own(opset, path):
    def layers(x, w):
        norms = ct.nn.layer_norm(x, w, -w), ct.nn.group_norm(x, 2), ct.nn.rms_norm(x, w), ct.nn.layer_norm(x, axis=1)
        extremes = x * np.float32([1, 1e9, 30, 1, 1, np.nan])
        return (
            *norms,
            ct.nn.layer_norm(x) * x,
            (x + 1).reshape(-1).reshape(x.shape) / 2,
            [f(extremes) for f in (ct.nn.relu, ct.nn.gelu, ct.nn.silu)],
        )

    check(layers, path, normal(2, 4, 6), normal(6), shapes=["batch 4 6", "6"], rtol=1e-5, atol=2e-6, opset=opset)
    found = operators(path)
    assert [found[x] for x in ("LayerNormalization", "Relu", "Erf", "Sigmoid")] == [3, 1, 1, 1]
    assert found["RMSNormalization"] == (opset == 23)
    check(ct.nn.layer_norm, path, 300 + normal(3, 64), rtol=0, atol=2e-4, opset=opset)


@pytest.mark.parametrize("opset", [None, 23])
def test_attention_keeps_its_rows_that_see_nothing(opset, path):
    def attend(q, k, mask):
        added = ct.where(mask, np.float32(0.5), -np.inf)
        return (
            ct.nn.attention(q, q, q),
            ct.nn.attention(q, k, 2 * k, mask, causal=True),
            ct.nn.attention(q[:, :2], k, k, added),
            ct.nn.softmax(q @ q.mT / 3 + ct.maximum(added, np.finfo(np.float32).min)) @ q,  # as Hugging Face masks
            ct.nn.attention(q[0], q[0], q[0], causal=True),
        )

    mask = np.array([[0, 1, 1, 0, 1], [0] * 5], bool).reshape(2, 1, 1, 5)
    shapes = ["2 4 time 8", "2 2 time 8", "2 1 1 time"]
    check(attend, path, normal(2, 4, 5, 8), normal(2, 2, 5, 8), mask, shapes=shapes, rtol=1e-5, atol=2e-6, opset=opset)
    assert (operators(path)["Attention"], operators(path)["Softmax"]) == ((4, 1) if opset else (0, 5))


@pytest.mark.parametrize("opset", [None, 23])
def test_attention_ignores_a_bias_that_its_mask_hides(opset, path):
    def attend(q, distances):
        return ct.nn.attention(q, q, q, -ct.log1p(distances), causal=True)  # infinite or NaN above the diagonal

    distances = np.subtract.outer(*[np.arange(5, dtype=np.float32)] * 2)
    check(attend, path, normal(2, 4, 5, 8), distances, rtol=1e-5, atol=2e-6, opset=opset)


@pytest.mark.parametrize("opset", [None, 23])
@pytest.mark.parametrize("hidden", [np.nan, np.inf, 3e38])
def test_attention_ignores_a_key_that_its_mask_hides(opset, hidden, path):
    def attend(q, k, mask):
        by_hand = ct.nn.softmax(ct.where(mask, q[:, :2] @ k.mT / 3, -np.inf)) @ q[:, :2]
        return ct.nn.attention(q, k, q[:, :2], mask), ct.nn.attention(q[:, :2, :4], k, q[:, :2], causal=True), by_hand

    q, k = 4 * abs(normal(2, 4, 5, 8)), normal(2, 2, 5, 8) / 4
    k[0, 1, 4] = hidden
    mask = np.array([[1, 0, 1, 1, 0], [0] * 5], bool).reshape(2, 1, 1, 5)
    check(attend, path, q, k, mask, rtol=1e-5, atol=2e-6, opset=opset)
    assert operators(path)["MatMul"] == (0 if opset else 6)  # the exact form is all inside its branch


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-11)])
@pytest.mark.parametrize("length", [1, 11, 1024])
def test_fourier_transforms(dtype, tolerance, length, path):
    def transforms(x):
        z = ct.fft.rfft(x, norm="ortho")
        back = ct.fft.irfft(z * z.conj() * (1 + 2j), x.shape[1]), ct.fft.ifft(ct.fft.fft(x, axis=0) * 1j).imag
        return abs(z), *back, ct.grad(lambda x: ct.fft.rfft(x, norm="forward").imag.sum())(x)

    for shape in "batch n", f"3 {length}":
        check(transforms, path, normal(3, length).astype(dtype), shapes=[shape], rtol=0, atol=tolerance)


def test_a_cut_import_with_an_stft_is_saved(path):
    text = """g (float[1, n, 1] x) => (float[1, f, 9, 2] y) { z = STFT(x, step, window) y = Neg(z) }"""
    model = ct.load(build(text, step=np.int64(4), window=np.hanning(16).astype(np.float32)), outputs=["z"])
    model.save(path)
    feeds = {"x": normal(1, 50, 1)}
    np.testing.assert_allclose(onnx_runner(path)(feeds)["z"], model(feeds)["z"], atol=1e-6)


def test_a_table_of_positions_is_added_without_a_gather(path):
    text = """g (float[n] x) => (float[n] y) { n = Shape(x) positions = Slice(table, zero, n) y = Add(x, positions) }"""
    ct.load(build(text, table=np.float32([1, 2, 3]), zero=np.array([0]))).save(path.with_suffix(".cotan"))
    model = ct.load(path.with_suffix(".cotan"))
    assert not any(node.op.name == "gather" for node in model._definition.general_graph.graph.walk())
    assert [model({"x": np.ones(n)})["y"].tolist() for n in (0, 1, 3)] == [[], [2], [2, 3, 4]]
    with pytest.raises(ct.ShapeError, match="do not broadcast"):
        model({"x": np.ones(4)})
