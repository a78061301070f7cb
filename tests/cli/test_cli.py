"""The command line, as a user meets it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import cotan as ct
from cotan._cli import demo, main
from cotan._cli.demo import lynx_hare
from tests.support import sample_model
from tests.support.onnx_helpers import build
from tests.support.paths import DATA
from tests.support.tensorflow_graphs import Graph

SAMPLE = DATA / "cotan_samples" / "version1.cotan"
HOSTILE = '<b>[red]x="\\N&lt;\n\x1b[2J</b>'


@pytest.fixture
def cotan(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has net.cotan and x.npy, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    x, w = ct.placeholder("x", "batch 96"), ct.variable("w", np.full((96, 80), 0.5))
    ct.Model({"file": x @ w}).save("net.cotan")
    np.save("x.npy", np.ones((50, 96), ">f4"))

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert exit.value.code == status, err
        return err if status else out

    return run


def test_the_module_runs_from_any_folder(tmp_path):
    done = subprocess.run([sys.executable, "-m", "cotan", "--help"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0
    assert all(command in done.stdout for command in ("demo", "run", "show", "convert", "profile"))


def test_the_demo(cotan):
    out = cotan("demo")
    # The least-squares fit, as SciPy finds it with its own solver.
    assert re.search(r"0\.540.*0\.0271.*0\.796.*0\.0236", out, re.DOTALL)
    assert "microseconds per gradient" in out
    assert float(re.search(r"([\d.]+)% correct", out)[1]) >= 96
    assert Path("lynx-hare.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_needs_no_extras(cotan, monkeypatch):
    monkeypatch.setattr(demo, "find_spec", lambda name: None)
    out = cotan("demo")
    assert "per gradient" in out and "pip install 'cotan[demo]'" in out and not Path("lynx-hare.png").exists()


def test_the_demos_solver_matches_scipy():
    a, b, c, d, *start = guess = list(lynx_hare.PARAMETERS.values())
    times = np.arange(21.0)
    exact = solve_ivp(lambda _, y: y * [a - b * y[1], d * y[0] - c], (0, 20), start, t_eval=times, rtol=1e-11, atol=0)
    np.testing.assert_allclose(np.asarray(lynx_hare.populations(np.log(guess), times)), exact.y.T, 1e-5)


@pytest.mark.parametrize("option", ["x=d.npz", "d.npz"])
@pytest.mark.parametrize("arrays", [{"x": np.ones((2, 96)), "meta": {"source": "lab"}}, {"arr_0": np.ones((2, 96))}])
def test_run_reads_from_an_npz_only_the_inputs(cotan, option, arrays):
    np.savez("d.npz", **arrays)
    assert "48, 48" in cotan("run", "net.cotan", "-i", option)


@pytest.mark.parametrize(
    ("dtype", "cause"), [(object, "Python objects"), (str, "strings"), ("f8,f8", "no plain numbers")]
)
def test_an_array_that_is_not_of_numbers_is_named_as_the_cause(cotan, dtype, cause):
    np.save("d.npy", np.ones((2, 96), dtype))  # DataFrame.values gives objects for mixed columns
    np.savez("d.npz", x=np.ones((2, 96), dtype))
    assert f"d.npy holds {cause}" in cotan("run", "net.cotan", "-i", "d.npy", status=1)
    assert f"'x' in d.npz holds {cause}" in cotan("run", "net.cotan", "-i", "d.npz", status=1)


def test_run_with_gradients(cotan):
    assert "float64[50, 80]" in cotan(
        "run", "net.cotan", "-i", "x=x.npy", "-o", "out.npz", "--grad", "x", "--grad", "w"
    )
    with np.load("out.npz") as found:
        assert {name: set(y.flat) for name, y in found.items()} == {"file": {48}, "grad_x": {40}, "grad_w": {50}}
    np.savez("feeds.npz", **sample_model.FEEDS)
    cotan("run", SAMPLE, "-i", "feeds.npz", "--to", "chosen", "-o", "chosen.npy")
    np.testing.assert_array_equal(abs(np.load("chosen.npy")), abs(sample_model.FEEDS["x"][[2, 0, -1]]))


def test_show_and_convert(cotan):
    cotan("convert", "net.cotan", "net.ONNX")
    cotan("convert", "net.ONNX", "back.cotan")
    out = cotan("show", "back.cotan")
    assert "float64[batch, 96]" in out and "7,680 numbers" in out and re.search(r"contract +1\b", out)
    cotan("convert", "back.cotan", "c", "--c", "--name", "net")
    assert "net_run" in Path("c/net.h").read_text("utf-8") and Path("c/net.o").exists()


def test_show_names_the_tensors_around_an_unknown_op(cotan):
    text = "g (float[n] x) => (float[n] y) { before = Relu(x) [odd] after = local.Odd(before) y = Neg(after) }"
    Path("odd.onnx").write_bytes(build(text).SerializeToString())
    assert re.search(r"(?s)float32\[n\].*odd +local.Odd +before +after", cotan("show", "odd.onnx"))
    assert re.search(r"Neg +after +y", cotan("show", "odd.onnx", "--nodes"))
    cotan("show", "odd.onnx", "-o", "odd.dot")
    assert Path("odd.dot").read_text().count("->") == 3
    g = Graph()
    g.Neg(g.Zeta(g.Relu(g.input("x", (2,)), name="before"), name="odd"))
    assert re.search(r"odd +Zeta +before", cotan("show", g.save(Path())))


def test_profile_names_the_nodes_of_a_model_with_noise(cotan):
    text = """g (float[n, 96] x) => (float[n, 96] y) {
        [project] h = MatMul(x, w)  e = RandomNormalLike(h)  [jitter] y = Add(h, e) }"""
    Path("noisy.onnx").write_bytes(build(text, w=np.ones((96, 96), np.float32)).SerializeToString())
    assert re.search(r"fold by add.*project", cotan("profile", "noisy.onnx", "-i", "x.npy", "--seconds", "0"))
    for seed in "01":
        cotan("run", "noisy.onnx", "-i", "x.npy", "--seed", seed, "-o", f"{seed}.npy")
    assert 1.3 < np.std(np.load("0.npy") - np.load("1.npy")) < 1.5


def test_profile_counts_the_work(cotan):
    out = cotan("profile", "net.cotan", "-i", "x.npy", "--seconds", "0.02")
    time, unit, speed = re.search(r"([\d.]+) (µs|ms) +[\d.]+% +1 +([\d.]+) .*fold by add", out).groups()
    nanoseconds = float(time) * {"µs": 1e3, "ms": 1e6}[unit]
    assert float(speed) == pytest.approx(2 * 50 * 96 * 80 / nanoseconds, rel=0.06, abs=0.06)  # both are rounded


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show absent.onnx", "absent.onnx: No such file"),
        ("show x.npy", "cannot tell the format"),
        ("show net.cotan -o net.bmp", "use .svg"),
        ("show net.cotan --to fil", "did you mean 'file'"),
        ("run net.cotan", "pass -i x=FILE.npy"),
        ("run net.cotan -i y=x.npy", "no input 'y'"),
        ("run net.cotan -i x=net.cotan", "no .npy or .npz"),
        ("run net.cotan -i x=pickled.npy", "no .npy or .npz"),
        ("run net.cotan -i x=flat.npy", "takes float64[batch, 96], not float64[3]"),
        ("run net.cotan -i x.npy --grad ww", "did you mean 'w'"),
        ("run net.cotan -i x.npy -o absent/out.npz", "absent: No such file"),
        ("convert net.cotan net.pb", "use .cotan or .onnx"),
    ],
)
def test_a_failure_is_one_line(cotan, arguments, message):
    np.save("pickled.npy", np.array([{}]))
    np.save("flat.npy", np.ones(3))
    (line,) = cotan(*arguments.split(), status=1).strip().splitlines()
    assert line.startswith("error: ") and message in line


def test_wrong_usage_exits_with_2(cotan):
    assert "go with" in cotan("convert", "net.cotan", "net.onnx", "--cpu", "haswell", status=2)
    assert "goes with" in cotan("convert", "net.cotan", "c", "--c", "--opset", "18", status=2)


def test_names_stay_text(cotan):
    ct.Model({"y": ct.placeholder(HOSTILE, "50 96") + 1}).save("odd.cotan")
    assert repr(HOSTILE)[1:-1].replace("\\\\", "\\") in cotan("show", "odd.cotan")
    assert "\x1b" not in cotan("run", "odd.cotan", status=1)
    assert "float64[50, 96]" in cotan("run", "odd.cotan", "-i", f"{HOSTILE}=x.npy")


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_the_picture_has_nested_boxes_and_plain_names(cotan):
    def outer(total, row):
        return ct.fori_loop(0, 7, lambda i, x: ct.cond(x > 0, ct.sin, ct.cos, x + row), total), None

    ct.Model({"y": ct.scan(outer, 0.0, ct.placeholder(HOSTILE, "time"))[0]}).save("loops.cotan")
    cotan("show", "loops.cotan", "-o", "loops.svg")
    texts = {element.text for element in ElementTree.parse("loops.svg").iterfind(".//{*}text")}
    assert {"loop of time steps", "loop of 7 steps", "case 1", repr(HOSTILE)[1:-1].replace("\\\\", "\\")} <= texts
    cotan("show", "loops.cotan", "-o", "loops.dot")
    assert "\t\t\t\tsubgraph cluster" in Path("loops.dot").read_text("utf-8")
