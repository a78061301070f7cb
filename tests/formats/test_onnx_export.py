"""Saving as ONNX, judged by ONNX's checker and by ONNX Runtime. COTAN_TEST_ALL_OPS=1 exports every row of op_table."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import cotan as ct
from cotan._formats.onnx_export import model as exporter
from tests.array import test_op_table as table
from tests.support import sample_model
from tests.support.saved_models import check_random_program, feeds_of, model_of, onnx_runner

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("COTAN_DISABLE_JIT", "1")  # the oracle
    return tmp_path / "model.onnx"


def check(function, path, *arrays, shapes=None, rtol=1e-11, atol=1e-12):
    shapes = shapes or [x.shape for x in arrays]
    model_of(function, *([shape, x.dtype] for shape, x in zip(shapes, arrays))).save(path)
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
    with pytest.raises(ct.UnsupportedError, match="eigh x1.*rfft x1.*complex"):
        model_of(lambda a: (ct.linalg.eigvalsh(a), ct.fft.rfft(a)), "3 3").save(path)
    assert not path.exists()
