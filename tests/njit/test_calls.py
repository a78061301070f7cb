"""Calling a compiled function: its arguments, its cache, its errors, and its place among the transforms."""

import importlib.util
import math
import pickle
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import cotan as ct
from tests.support import c_harness
from tests.support.cpython import run_as_cell
from tests.support.interrupts import interrupted

X = np.array([0.5, -1.0, 2.0])
SCALE, COUNT, TABLE = 2.0, 3, np.ones(3)


@ct.njit
def energy(x):
    total = 0
    for i in range(len(x)):
        if x[i] < -5:
            raise ValueError("too low")
        if x[i] < 0:
            continue
        total += x[i] ** 3
    return total


def test_sizes_and_integers_do_not_compile_for_each_value():
    f = ct.njit(lambda x, n, k: np.zeros(n).sum() + x[:n].sum() + k)
    for n in range(2, 12):
        assert f(np.ones(n + 1), n, 5 - n) == 5
    assert f.cache_info().traces <= 3


def test_globals_and_closures_are_read_at_each_call(monkeypatch):
    shift = 1.0
    f = ct.njit(lambda: sum(SCALE * TABLE[i] for i in range(COUNT)) + shift)
    assert f() == 7
    shift = 2.0
    for name, value in {"SCALE": 3.0, "COUNT": 2, "TABLE": np.arange(3.0)}.items():
        monkeypatch.setitem(globals(), name, value)
    assert f() == 5 and f.cache_info().traces == 1


def test_a_replaced_helper_is_seen_and_a_recreated_closure_compiles_once():
    apply = ct.njit(lambda f, x: f(x))
    assert [apply(lambda x, k=k: x * k, 2.0) for k in (1.0, 2.0)] + [apply(math.exp, 0.0)] == [2, 4, 1]
    assert apply.cache_info().traces == 2


def test_arguments_with_any_strides_and_views_that_come_back():
    @ct.njit
    def mark(m):
        m[0, -1] = -1
        return m, m[1:, ::-1]

    for take in (lambda m: m, lambda m: m.T, lambda m: m[::-1, ::2]):
        ours, theirs = np.arange(12.0).reshape(3, 4), np.arange(12.0).reshape(3, 4)
        same, view = mark(given := take(ours))
        view[0, 0] = mark.py_func(take(theirs))[1][0, 0] = 99
        assert same is given and np.array_equal(ours, theirs)
    ours.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        mark(ours)


def test_an_argument_is_changed_with_no_copy():
    @ct.njit
    def bump(x, y, n):
        for i in range(n):
            if y[i] > 0:
                x[i] += y[i]
        y[0] = 5

    x, y = np.zeros(1 << 20), np.ones(1 << 20)
    bump(x, y, 3)
    assert not [buffer for buffer in bump.explain(x, y, 3).buffers if buffer.place.startswith("arena")]
    tracemalloc.start()
    bump(x, y, 3)
    assert tracemalloc.get_traced_memory()[1] < 1 << 16
    tracemalloc.stop()
    assert x[:4].tolist() == [6, 2, 2, 0]


class Odd(Exception):
    def __init__(self, value, unit):
        super().__init__(f"{value} {unit}")
        self.value = value


def _checked(v):
    if v > 1:
        raise Odd(v, "m")
    return 1 // int(v + 1)


def test_exceptions_have_the_users_class_message_and_traceback():
    f = ct.njit(lambda x, i: _checked(x[i]))
    for i, kind, line in [(2, Odd, "raise Odd"), (1, ZeroDivisionError, "return 1 //"), (3, IndexError, "f = ct.njit")]:
        with pytest.raises(kind) as caught:
            f(X, i)
        lines = [frame.line for frame in traceback.extract_tb(caught.tb)]
        assert lines[-1].startswith(line) and any(text.startswith("f = ct.njit") for text in lines)
        assert kind is not Odd or (str(caught.value), caught.value.value) == ("2.0 m", 2.0)

    @ct.njit
    def describe(x):
        assert x.sum() < 0, f"{x} sums to {x.sum():.2f}"

    with pytest.raises(AssertionError, match=r"\[ 0.5 -1.   2. \] sums to 1.50"):
        describe(X)


def test_an_index_is_checked_even_if_nothing_uses_it():
    with pytest.raises(IndexError):
        ct.njit(lambda x, at: [x[at[0]], 1][1])(X, np.array([7]))


def test_print_runs_once_for_each_step(capsys):
    @ct.njit
    def chatty(x):
        for i, v in enumerate(x):
            if v > 0:
                print("at", i, f"{v:.1f}", end="; ")
        return (x * x).sum()

    chatty(X), ct.grad(chatty)(X), ct.jit(ct.grad(chatty))(X)
    assert capsys.readouterr().out == "at 0 0.5; at 2 2.0; " * 3


def _catches(x):
    try:
        return x[9]
    except IndexError:
        return 0.0


def _rebinds_a_global(x):
    global SCALE
    SCALE = x[0]


def _recurs_on_data(x):
    return 0 if x[0] < 0 else _recurs_on_data(x - 1)


def _appends_what_it_changes(x):
    history, state = [], x.copy()
    while state[0] < 9:
        state += 1
        history.append(state)
    return np.array(history)


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (_catches, "try:"),
        (_rebinds_a_global, "SCALE = x"),
        (_recurs_on_data, "return 0 if"),
        (_appends_what_it_changes, "history.append"),
        (lambda x: open("file"), "open"),  # noqa: SIM115
        (lambda x: np.load("file"), "np.load"),
        (lambda x: {x[0]: 1}, "x[0]: 1"),
        (lambda x: set().add(1), "add(1)"),
        (lambda x: list(x).index(2.0, 1), "index"),
    ],
)
def test_refusals_name_the_line_and_the_way_out(function, line):
    with pytest.raises(ct.UnsupportedError) as caught:
        ct.njit(function)(X)
    assert line in caught.value.source.quoted() and caught.value.hint


def test_source_that_is_missing_or_in_a_notebook():
    names, text = {}, "f, g = lambda x: x + 1, lambda x: x + 2\n"
    exec(compile(text, "<nowhere>", "exec"), names)
    with pytest.raises(ct.UnsupportedError, match="no source"):
        ct.njit(names["f"])(1)
    names = run_as_cell(text, "<cell 1>")
    assert (ct.njit(names["f"])(1), ct.njit(names["g"])(1)) == (2, 3)


@pytest.mark.parametrize("edit", [("+", "-"), (" and ", " or "), (" is ", " is not "), ("    x *=", "        x *=")])
def test_source_that_was_edited_since_its_import(tmp_path, edit):
    text = "def f(x, y):\r\n    if x and y is x:\r\n        x = x + 1\r\n    x *= 2\r\n    return x\r\n"
    (file := tmp_path / "edited.py").write_bytes(text.encode())
    spec = importlib.util.spec_from_file_location("edited", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    file.write_bytes(text.replace(*edit).encode())
    with pytest.raises(ct.UnsupportedError, match="not what Python loaded"):
        ct.njit(module.f)(1, None)


def test_methods_options_pickles_and_the_switch(monkeypatch):
    class Model:
        rate = 3.0

        @ct.njit("f8(f8)", cache=True, nogil=True, fastmath=True, inline="always", locals={}, error_model="numpy")
        def step(self, x):
            return self.rate * x + 1 // int(x - 2)

    assert Model().step(2.0) == 6
    assert pickle.loads(pickle.dumps(energy)) is energy
    with pytest.raises(ValueError, match="no option 'fast'"):
        ct.njit(fast=True)
    monkeypatch.setenv("COTAN_DISABLE_JIT", "1")
    assert ct.njit(lambda x: repr(x))(1.5) == "1.5"


def test_vectorize():
    clipped = ct.vectorize(lambda x, top: top if x > top else math.sqrt(abs(x)))
    want = np.where(X[:, None] > X, X, np.sqrt(abs(X))[:, None])
    np.testing.assert_allclose(clipped(X[:, None], X), want)
    np.testing.assert_allclose(ct.grad(lambda x: clipped(x, 1.0).sum())(X), [0.5**0.5, -0.5, 0])
    halved = ct.vectorize(["i8(i8)", "float32(float32)"])(lambda n: n / 2)
    assert halved(np.array([3], np.int8)).tolist() == [1] and ct.njit(lambda x: halved(x))(np.ones(2, "f")).dtype == "f"


def test_vectorize_tells_operands_from_out():
    given, out = X.copy(), np.zeros(3)
    assert ct.vectorize(lambda x, /, y=1.0: x + y)(X, given).tolist() == [1, -2, 4]
    assert ct.vectorize(lambda *terms: sum(terms))(given, X).tolist() == [1, -2, 4]
    assert np.array_equal(given, X)
    assert ct.njit(ct.vectorize(lambda x: max(x, 0.0)))(X, out=(out,)) is out and out.tolist() == [0.5, 0, 2]


def test_under_transforms():
    rows = np.stack([X, -X])
    np.testing.assert_allclose(ct.vmap(energy)(rows), [8.125, 1])
    np.testing.assert_allclose(ct.hessian(energy)(X), np.diag([3, 0, 12]))
    np.testing.assert_allclose(ct.jit(ct.vmap(ct.grad(ct.checkpoint(energy))))(rows), [[0.75, 0, 12], [0, 3, 0]])
    np.testing.assert_allclose(ct.jvp(energy, (X,), (X,))[1], 3 * 8.125)
    np.testing.assert_allclose(ct.scan(lambda c, x: (c + energy(x), None), 0.0, rows)[0], 9.125)
    assert float(ct.jit(energy, shapes={"x": "n"})(np.ones(7))) == 7
    with pytest.raises(ValueError, match="too low"):
        ct.jit(ct.grad(energy))(X - 9)


def test_transforms_inside():
    slope = ct.grad(energy)

    @ct.njit
    def descend(x):
        for _ in range(2):
            x -= 0.01 * slope(x) + ct.grad(lambda y: ct.sum(y * SCALE))(x)
        return ct.vmap(lambda v: v if v > -4 else 0.0)(x)

    np.testing.assert_allclose(descend(X.copy()), [-3.5075, 0, -2.12])


def test_a_write_to_a_tensor_updates_that_object_alone():
    @ct.njit
    def double(x):
        x *= 2

    def loss(x):
        double(x)
        return x.sum()

    tensor = ct.asarray(X)
    double(tensor)
    assert np.array_equal(tensor, 2 * X) and np.array_equal(ct.jit(ct.grad(loss))(X), [2, 2, 2]) and X[0] == 0.5


def test_roundings_are_kept_inside_jit_unless_fastmath():
    def gap(a, b):
        return a * a - b * b

    x = np.random.default_rng(0).normal(size=1000)
    assert ct.njit(lambda x: sum(x[i] for i in range(len(x))))(x) == np.cumsum(x)[-1]
    assert ct.jit(ct.njit(gap))(0.1, 0.1) == ct.jit(gap, fastmath=False)(0.1, 0.1) == 0
    assert ct.njit(gap, fastmath=True)(0.1, 0.1) == ct.jit(gap)(0.1, 0.1)


def test_in_a_model_that_is_saved_and_exported(tmp_path):
    x = ct.placeholder("x", "n", np.float64)
    ct.Model({"energy": energy(x), "slope": ct.grad(energy)(x)}).save(tmp_path / "m.cotan")
    model = ct.load(tmp_path / "m.cotan")
    np.testing.assert_allclose(model({"x": X})["slope"], [0.75, 0, 12])
    with pytest.raises(ValueError, match="too low"):
        model({"x": X - 9})
    if c_harness.HAS_CC:
        exported = c_harness.export(model, tmp_path)
        np.testing.assert_allclose(exported([X], [3], [0.0, X])[1], [0.75, 0, 12])
        with pytest.raises(c_harness.Failed):
            exported([X - 9], [3], [0.0, X])


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint64])
def test_an_exception_that_is_made_from_two_numbers_can_be_saved(tmp_path, dtype):
    @ct.njit
    def checked(x):
        if x[0] > 0:
            raise KeyError(x[1], x[0] > 1)
        return x

    x = np.array([3, -2]).astype(dtype)
    with pytest.raises(KeyError) as caught:
        checked(x)
    assert caught.value.args == (x[1], True) and type(caught.value.args[0]) is dtype
    ct.Model({"y": checked(ct.placeholder("x", "n", dtype))}).save(tmp_path / "m.cotan")
    with pytest.raises(ValueError, match="KeyError"):
        ct.load(tmp_path / "m.cotan")({"x": x})


def test_from_threads():
    f = ct.njit(energy.py_func)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: f(np.ones(n)), range(2, 30))) == list(range(2, 30))


def test_ctrl_c_stops_it():
    @ct.njit
    def spin(x):
        while x != 0:
            x = math.cos(x)
        return x

    spin(0.0)
    with interrupted():
        spin(1.0)


def test_a_deep_nest_is_traced_in_few_passes():
    lines = [f"{'    ' * (d + 1)}for i{d} in range(2):\n{'    ' * (d + 2)}if x[0] > 9: return t\n" for d in range(12)]
    text = f"def f(x):\n    t = 0\n{''.join(lines)}{'    ' * 13}t += x[1]\n    return t\n"
    names = run_as_cell(text, "<nest>")
    assert ct.njit(names["f"])(X) == -4096


def test_signatures_and_locals_convert_numbers():
    @ct.njit(["i4(i8[:], i8)", "f8(f8[:], f8)"], locals={"small": np.uint8})
    def mixed(x, k):
        small = 257
        return x[0] + k // 2 + small - 2

    assert mixed(np.array([1 << 32]), 3.0) == 0 and mixed(np.array([0.5]), 3) == 0.5


def test_the_parts_of_a_sparse_matrix_are_read_at_each_call():
    total, matrix = ct.njit(lambda m: m.data.sum() * m.shape[0]), scipy.sparse.csr_array(np.eye(2))
    assert total(matrix) == 4
    matrix.data = 3 * matrix.data
    assert total(matrix) == 12


def test_many_early_returns_do_not_nest():
    text = "def f(x):\n" + "".join(f"    if x[0] == {k}: return x[1] * {k}\n" for k in range(100)) + "    return 0\n"
    names = run_as_cell(text, "<returns>")
    value, slopes = ct.value_and_grad(ct.njit(names["f"]))(np.array([70.0, 2.0]))
    assert (float(value), slopes.tolist()) == (140, [0, 70])


def test_a_slice_of_a_tensor_that_is_written_is_never_read_in_silence():
    @ct.njit
    def first(a, b):
        a[0] = 5 * b[1]
        return b.at[1].add(1.0).sum()

    assert ct.grad(lambda x: first(x, x))(X).tolist() == [0, 6, 1]
    with pytest.raises(ct.TraceError, match="slice"):
        ct.grad(lambda x: first(x, x[:2]))(X)
    head = (x := ct.asarray(X))[:2]
    first(x, X)
    with pytest.warns(ct.AliasWarning):
        head.sum()
