"""The `.cotan` file: round trips, old files, damage, and graphs that must not reach native code as they are."""

import collections
import importlib
import os
import pkgutil

import numpy as np
import pytest

import cotan as ct
from cotan._formats.cotan_file import container
from cotan._formats.cotan_file.vocabulary import NOT_STORED, VOCABULARY
from cotan._ir.graph import OPS
from cotan._ops.elementwise import FUNCTIONS
from tests.array import test_op_table as table
from tests.support import sample_model
from tests.support.paths import DATA, ROOT
from tests.support.saved_models import check_random_program, feeds_of, model_of

SAMPLES = DATA / "cotan_samples"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.cotan"


def reloaded(model, path):
    model.save(path)
    return ct.load(path)


def assert_close(found, expected):
    for a, b in zip(ct.tree.leaves(found), ct.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(a), np.asarray(b), 1e-11, 1e-13, strict=True)


def write_graph(path, inputs, nodes, sizes=("n",)):
    """A correctly signed file whose graph is given as JSON. It returns its last value."""
    names = [f"x{at}" for at in range(len(inputs))]
    ends = {"inputs": names, "outputs": ["y"], "params": [], "trainable": [], "defaults": [], "constants": 0}
    container.write(path, {"kind": "model", **ends, "sizes": list(sizes), "graph": graph(inputs, nodes)}, {})


def graph(inputs, nodes):
    return {"inputs": inputs, "nodes": nodes, "outputs": [len(inputs) + sum(len(x["types"]) for x in nodes) - 1]}


def node(op, inputs, type, /, **attributes):
    return {"op": op, "inputs": inputs, "types": [type], "attributes": attributes}


def floats(*shape):
    return ["float64", *shape]


N, M = [[1, 0]], [[1, 1]]


def test_every_op_is_in_the_vocabulary_or_left_out_on_purpose():
    for package in ("_ops", "_transforms", "_array", "_linalg", "_nn", "_kernels", "_distributed", "_compiler"):
        for module in pkgutil.walk_packages(importlib.import_module(f"cotan.{package}").__path__, f"cotan.{package}."):
            importlib.import_module(module.name)
    stored = {row.op for row in VOCABULARY.values()}
    missing = {name for name, op in OPS.items() if op not in stored} | (FUNCTIONS.keys() - VOCABULARY.keys())
    assert missing == NOT_STORED.keys()
    hints = {"custom": {"rule_sizes"}, "scatter": {"unique"}, "measure": {"below"}}  # an op means the same without them
    for name, row in VOCABULARY.items():
        assert {*row.attributes, *row.fixed} == set(row.op.__match_args__) - hints.get(name, set()), name


def test_the_docs_list_the_vocabulary():
    page = (ROOT / "docs" / "internals" / "file-format.md").read_text("utf-8")
    for name, row in VOCABULARY.items():
        lines = [line for line in page.splitlines() if f"`{name}`" in line]
        assert any(all(f"`{key}`" in line for key in row.attributes) for line in lines), name


def test_version_1_files_still_load():
    model = ct.load(SAMPLES / "version1.cotan")
    assert {name: str(type) for name, type in model.inputs.items()} == {"x": "float64[time, 3]", "ids": "int64[n]"}
    for feeds in (sample_model.FEEDS, {"x": np.cos(np.arange(27.0)).reshape(9, 3), "ids": np.array([8])}):
        assert_close(model(feeds), sample_model.function(*map(ct.asarray, (*feeds.values(), sample_model.WEIGHTS))))
    tree = ct.load_tree(SAMPLES / "version1-tree.cotan")
    assert (tree["step"], tree["rate"], tree["notes"]) == (7, 0.1, ("adam", None, [True]))
    assert (complex(tree["params"]["z"][0]), tree["params"]["h"].dtype) == (1 + 2j, ct.bfloat16)
    assert_close(tree["params"]["w"], sample_model.WEIGHTS)


def test_saving_a_loaded_model_does_not_grow_it(path):
    once = reloaded(ct.load(SAMPLES / "version1.cotan"), path)
    size = path.stat().st_size
    reloaded(once, path)
    assert path.stat().st_size == size


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_random_programs_round_trip(seed, path):
    check_random_program(seed, path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row", table.ROWS, ids=lambda row: row.text[:40])
def test_the_array_namespace_round_trips(row, path, monkeypatch):
    monkeypatch.setenv("COTAN_DISABLE_JIT", "1")
    arrays = table.operands(row)
    specs = [[operand.rpartition(":")[2], x.dtype] for operand, x in zip(row.operands, arrays)]
    found, expected = (
        reloaded(model_of(table.function(row), *specs), path)(feeds_of(*arrays)),
        table.function(row)(*arrays),
    )
    table.assert_same([found[f"y{at}"] for at in range(len(expected))], expected)


def test_a_loaded_model_trains_and_can_be_cut(path):
    x, w = ct.placeholder("x", "batch 2"), ct.variable("w", np.array([1.0, 2.0]))
    model = ct.Model({"y": (x @ w) ** 2, "other": ct.placeholder("z", "3") + 1})
    loaded = reloaded(model.with_params({"w": np.array([3.0, 4.0])}), path.with_suffix(".COTAN"))
    part = ct.load(path.with_suffix(".COTAN"), outputs=["y"])
    assert (list(loaded.inputs), list(part.inputs), list(part.trainable)) == (["x", "z"], ["x"], ["w"])
    gradient = ct.grad(lambda params: part({"x": np.ones((1, 2))}, params)["y"].sum())(part.trainable)
    assert_close(gradient, {"w": np.array([14.0, 14.0])})


def test_linear_algebra_and_complex_values_round_trip(path):
    def function(a):
        linalg, spectrum, square = ct.linalg, ct.fft.rfft(a) * np.array([1j, 2]), a @ a.T
        solved = linalg.solve(a, a.T), linalg.solve_triangular(a, a, lower=True), linalg.inv(a), linalg.pinv(a)
        factors = linalg.svdvals(a), linalg.qr(a), linalg.cholesky(square), linalg.eigh(square), linalg.eigvals(a)
        determinants = linalg.det(a), linalg.slogdet(a), ct.grad(linalg.det)(a)
        return ct.tree.leaves([solved, factors, determinants, ct.fft.irfft(spectrum, n=3), ct.fft.ifft(spectrum)])

    a = np.arange(9.0).reshape(3, 3) ** 2 + np.eye(3)
    found, expected = reloaded(model_of(function, "3 3"), path)(feeds_of(a)), ct.jit(function)(a)
    assert_close([found[f"y{at}"] for at in range(len(expected))], expected)


def test_a_custom_derivative_is_kept_or_refused_but_never_replaced(path):
    def with_rule(backward):
        f = ct.custom_vjp(lambda x: ct.round(x))
        f.defvjp(lambda x: (f(x), None), lambda _, g: (backward(g),))
        model = reloaded(model_of(f, "n"), path)
        return ct.grad(lambda x: model({"x0": x})["y0"].sum())(np.ones(2))

    assert_close(with_rule(lambda g: 3 * g), np.array([3.0, 3.0]))
    with pytest.raises(ct.UnsupportedError, match="not in the model's file"):
        with_rule(lambda g: ct.callback(np.sin, g, g))


def test_what_cannot_be_loaded_is_not_saved(path):
    with pytest.raises(ct.UnsupportedError, match="runs Python"):
        model_of(lambda x: ct.callback(np.sin, x, x), "3").save(path)
    with pytest.raises(ct.UnsupportedError, match="limit of 32 axes"):
        model_of(lambda x: x.reshape([1] * 33), "1").save(path)
    with pytest.raises(ct.Error, match="use .cotan or .onnx"):
        model_of(ct.sin, "1").save(path.with_suffix(".pt"))
    assert not list(path.parent.iterdir())


def test_a_full_disk_leaves_the_old_file_whole(path, monkeypatch):
    ct.save_tree(path, [1])

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        ct.save_tree(path, [2])
    assert (ct.load_tree(path), list(path.parent.iterdir())) == ([1], [path])


def test_damage_anywhere_is_noticed(path):
    whole = (SAMPLES / "version1.cotan").read_bytes()
    for at in [*range(0, 400, 7), *range(400, len(whole), 211)]:
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(data)
            with pytest.raises(ct.FormatError, match="damaged"):
                ct.load(path)


def test_other_files_are_named_for_what_they_are(path, monkeypatch):
    with pytest.raises(ct.FormatError, match="holds a tree.*\n.*\n.*ct.load_tree"):
        ct.load(SAMPLES / "version1-tree.cotan")
    write_graph(path, [floats(2)], [node("warp", [0], floats(2)), node("weft", [1], floats(2))])
    with pytest.raises(ct.UnsupportedError, match="'warp', 'weft'"):
        ct.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 2)
        ct.save_tree(path, [])
    with pytest.raises(ct.FormatError, match="newer cotan.*version 2"):
        ct.load_tree(path)


def loop(inputs, type, body, **changes):
    plain = {"captures": 0, "carries": 1, "length": 2, "reverse": False, "conditional": False, "ragged": []}
    return node("loop", inputs, type, body=body, checkpoints=None, **plain | changes)


def nested(depth):
    return [loop([0], floats(), graph([floats()], nested(depth - 1)))] if depth else []


def convolve(positions):
    steps = {"strides": [1], "dilation": [1], "padded": [], "below": [], "spacing": []}
    return node("convolve", [0, 1], floats(1, 1, 1, positions), positions=[positions], **steps)


REFUSED = {
    "does not fit": ([floats(3)], [node("slice", [0], floats(2), starts=[2], steps=[1], shape=[2])]),
    "leave its buffer": ([floats(1, 1, 1, 4), floats(1, 1, 1, 2)], [convolve(4)]),
    "too many or few": ([floats(3)], [node("reshape", [0], floats(4), shape=[4])]),
    "it gives": ([floats(3)], [node("exp", [0], floats(300))]),
    "before it is defined": ([floats(3)], [node("exp", [-1], floats(3))]),
    "negative size": ([floats()], [node("broadcast", [0], floats(-1), shape=[-1])]),
    "where it is not known": ([floats()], [node("broadcast", [0], floats(N), shape=[N])]),
    "beyond the limit": ([floats()], [node("broadcast", [0], floats(2**40, 2**40), shape=[2**40, 2**40])]),
    "do not broadcast": ([floats(2, 2), ["int64", N], ["int64", M]], [node("gather", [0, 1, 2], floats(N), axis=0)]),
    "differ": ([floats(2), floats(9)], [node("recurrence", [0, 1], floats(9), axis=0)]),
    "other operands": ([floats(2)], [node("checkpoint", [0], floats(9), body=graph([floats(9)], []))]),
    "would leave": ([floats()], [loop([0], floats(), graph([floats()], []), length=-1)]),
    "size of its own": ([floats(N)], [loop([0], floats(M), graph([floats(N)], []), ragged=[[0, 0]])]),
    "neither 0 nor 1": ([], [node("constant", [], ["bool"], value={"type": ["bool"], "hex": "07"})]),
    "nest deeper": ([floats()], nested(25)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_graph_that_is_wrong_at_any_size_is_refused(cause, path):
    write_graph(path, *REFUSED[cause], sizes=["n", "m"])
    with pytest.raises(ct.FormatError, match=cause):
        ct.load(path)


SHORTER = [[1, 0], [-5]]
GUARDED = {
    "slice": (node("slice", [0], floats(2), starts=[4], steps=[1], shape=[2]), 6),
    "backwards": (node("slice", [0], floats(6), starts=[[[1, 0], [-1]]], steps=[-1], shape=[6]), 6),
    "pad": (node("pad", [0], floats(2), starts=[0], steps=[1], shape=[2]), 2),
    "affine": (node("affine", [0], floats(2, 2), starts=[0], steps=[[3, 2]], shape=[2, 2]), 6),
    "reshape": (node("reshape", [0], floats(900), shape=[900]), 900),
    "negative": (node("iota", [], ["int64", SHORTER], size=SHORTER), 7),
    "overflow": (node("slice", [0], floats(1), starts=[[[2**56, 0, 0, 0, 0, 0, 0]]], steps=[1], shape=[1]), None),
}


@pytest.mark.parametrize("name", GUARDED)
def test_what_depends_on_the_sizes_is_checked_when_it_runs(name, path):
    entry, fitting = GUARDED[name]
    write_graph(path, [floats(N)], [entry])
    model = ct.load(path)
    with pytest.raises((ct.ShapeError, MemoryError), match=r"outside its tensors|too large|shape \[-1\]"):
        model({"x0": np.ones(4)})
    if fitting:
        assert model({"x0": np.ones(fitting)})["y"].sum() > 0


def test_a_branch_index_is_checked(path):
    cases = [graph([floats()], [node(name, [0], floats())]) for name in ("negative", "floor")]
    write_graph(path, [["int64"], floats()], [node("branch", [0, 1], floats(), branches=cases)])
    model = ct.load(path)
    assert [float(model(feeds_of(index, 1.5))["y"]) for index in (0, 1)] == [-1.5, 1.0]
    for index in (-1, 2):
        with pytest.raises(ct.ShapeError, match="branch"):
            model(feeds_of(index, 1.5))


@ct.tree.dataclass
class Layer:
    w: object
    b: object


def test_training_resumes_from_a_tree(path):
    optimiser, pair = ct.optim.adam(0.1), collections.namedtuple("pair", "params state")
    params = [Layer(np.ones((2, 2), np.float32), np.zeros(2))]

    def step(run):
        return pair(*optimiser.step(run.params, ct.tree.map(lambda x: x + 1, run.params), run.state))

    start = pair(params, optimiser.init(params))
    ct.save_tree(path, step(start))
    assert_close(step(ct.load_tree(path, like=start)), step(step(start)))
    assert ct.load_tree(path)["params"][0].keys() == {"w", "b"}
    with pytest.raises(ct.ShapeError, match=r"tree\['params'\]\[0\]\['b'\] is float64\[2\] in the file"):
        ct.load_tree(path, like=pair([Layer(params[0].w, np.zeros(3))], start.state))
    with pytest.raises(ct.Error, match="is a set, which a file cannot hold"):
        ct.save_tree(path, {"a": {1}})
