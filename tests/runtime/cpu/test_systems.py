"""What differs between operating systems, as users meet it: C's types, open files, and the console's encoding."""

import os
import subprocess
import sys

import numpy as np
import pytest

import cotan as ct
from tests.support.systems import IS_WINDOWS


@pytest.mark.parametrize("kind", [np.intc, np.uintc, np.long, np.ulong, np.longlong, np.ulonglong])
def test_c_integers_are_known_by_their_width(kind):
    def doubled(x, step):
        return x * 2 + step

    x = np.array([1, np.iinfo(kind).max // 2], kind)
    for function in ct.jit(doubled), ct.njit(doubled):
        for _ in range(3):  # later calls take the native entry
            np.testing.assert_array_equal(np.asarray(function(x, kind(1))), doubled(x, kind(1)), strict=True)


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize > 8, reason="long double is wider than float64")
def test_long_double_is_float64():
    def square(x):
        return np.sum(x * x) / 4

    for x in np.longdouble(3), np.array([3, 5], np.longdouble):
        for gradient in ct.grad(square), ct.jit(ct.grad(square)), ct.grad(ct.njit(square)):
            np.testing.assert_array_equal(np.asarray(gradient(x)), x / 2)
    assert ct.jit(ct.linalg.det)(np.diag(np.arange(1, 41, dtype=np.longdouble) ** 0)) == 1


def scaled(factor, name="x"):
    return ct.Model({"y": ct.placeholder(name, "2", ct.float64) * ct.variable("w", np.full(2, factor))})


@pytest.mark.parametrize("suffix", [".cotan", ".onnx"])
def test_a_file_is_replaced_while_its_model_lives(suffix, tmp_path):
    path = tmp_path / f"Łódź 東京{suffix}"
    scaled(2.0).save(path)
    first = ct.load(path)
    scaled(3.0).save(path)
    assert [float(model({"x": np.ones(2)})["y"][0]) for model in (first, ct.load(path))] == [2, 3]


def test_saving_over_an_open_file_loses_nothing(tmp_path):
    ct.save_tree(path := tmp_path / "state.cotan", np.ones(2))
    with path.open("rb"):
        if IS_WINDOWS:
            with pytest.raises(PermissionError, match="while it is open.*state.cotan"):
                ct.save_tree(path, np.zeros(2))
        else:
            ct.save_tree(path, np.zeros(2))
    assert ct.load_tree(path)[0] == (1 if IS_WINDOWS else 0)
    assert list(tmp_path.iterdir()) == [path]


def test_the_command_prints_to_a_console_that_is_not_utf8(tmp_path):
    scaled(2.0, "é東").save(path := tmp_path / "model.cotan")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-m", "cotan", "show", path], env=environment, capture_output=True)
    assert done.returncode == 0 and b"\xe9\\u6771" in done.stdout, done.stderr
