"""`jit` as users meet it: caching, named and automatic sizes, odd arrays, errors and `explain`."""

import collections
import dataclasses
import math

import numpy as np
import pytest

import cotan as ct

rng = np.random.default_rng(0)


def code_runs(f):
    info = f.cache_info()
    return info.compilations + info.disk_hits


def test_one_compilation_of_a_scan_gradient_serves_every_length():
    def loss(w, xs):
        return ct.sum(ct.scan(lambda h, x: (ct.tanh(h @ w + x),) * 2, ct.zeros((xs.shape[1], 5)), xs)[1] ** 2)

    def by_hand(w, xs):
        h, total = ct.zeros((xs.shape[1], 5)), ct.sum(0 * w)
        for x in xs:
            h = ct.tanh(h @ w + x)
            total = total + ct.sum(h * h)
        return total

    f = ct.jit(lambda w, xs: ct.grad(loss)(w, xs), shapes={"xs": "time batch 5"})
    w = rng.standard_normal((5, 5)) / 3
    for time, batch in [(7, 3), (0, 2), (1, 1), (40, 0), (33, 17)]:
        xs = rng.standard_normal((time, batch, 5))
        np.testing.assert_allclose(f(w, xs), ct.grad(by_hand)(w, xs), rtol=1e-10)
    assert (f.cache_info().traces, code_runs(f)) == (1, 1)


def test_a_named_axis_never_broadcasts():
    same = ct.jit(lambda a, b: a + b, shapes={"a": "n", "b": "n"})
    apart = ct.jit(lambda a, b: a + b, shapes={"a": "n", "b": "m"})
    for f in (same, apart):
        np.testing.assert_array_equal(f(np.ones(3), np.ones(3)), [2, 2, 2])
        with pytest.raises(ct.ShapeError):
            f(np.ones(3), np.ones(1))
    with pytest.raises(ct.ShapeError, match="shapes="):
        same(np.ones((3, 1)), np.ones(3))


def test_a_dim_computes_and_promotes_as_an_int():
    def f(x):
        n = x.shape[0]
        return x[: n // 2] * n, ct.zeros(2 * n + 1), x.sum() / n, n % 3, x * n**-0.5

    compiled = ct.jit(f, shapes={"x": "n"})
    for n in (1, 4, 9):
        x = np.arange(n, dtype=np.float32)
        for got, want in zip(compiled(x), f(ct.asarray(x))):
            np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)
    with pytest.raises(ct.TraceError, match="n > 3"):
        ct.jit(lambda x: x if x.shape[0] > 3 else -x, shapes={"x": "n"})(np.ones(5))


def test_an_axis_that_varies_becomes_symbolic():
    f = ct.jit(lambda a, b: (a @ b).sum(0))
    for n in (5, 8, 13, 2, 100):
        a, b = rng.standard_normal((n, 3)), rng.standard_normal((3, 4))
        np.testing.assert_allclose(f(a, b), (a @ b).sum(0))
    assert code_runs(f) == 2


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * 2 if x.shape[0] > 6 else x - 1,
        lambda x: x * len(x),
        lambda x: x.astype(np.float32) / np.prod(x.shape),
        lambda x: x.astype(np.float32) * (x.shape[0] // np.int64(2)),
        lambda x: x.astype(np.float32) * (np.int64(2) * x.shape[0]),
        lambda x: x * 2 ** (3 - x.size) * (x.size**30 / 1e20),
        lambda x: x if np.isscalar(x.size) else -x,
        lambda x: x / math.sqrt(x.shape[0]),
        lambda x: sum(x[i] for i in range(x.shape[0])) + x,
        lambda x: x * {4: 1.0, 7: 2.0}.get(x.shape[0], 3.0),
        lambda x: x[1:] + x[:1] if x.shape[0] % 2 else x[:2] * x[-1:],
        lambda x: x[:, None] * x[1:][:2],
    ],
)
def test_automatic_sizes_never_change_a_result(f):
    compiled = ct.jit(f)
    for n in (4, 9, 7, 2, 3, 8, 4, 1):
        x = rng.standard_normal(n)
        np.testing.assert_allclose(compiled(x), f(x), rtol=1e-12, strict=True)


def test_static_arguments_keywords_and_methods():
    @ct.jit(static_argnames="power")
    def f(x, power=2, *, shift=0.0):
        return {"y": x**power + shift}

    x = np.arange(3, dtype=np.float32)
    for args, kwargs, want in [((), {}, x**2), ((3,), {}, x**3), ((), {"power": 1, "shift": 2.0}, x + 2)]:
        np.testing.assert_array_equal(f(x, *args, **kwargs)["y"], want, strict=True)
    with pytest.raises(TypeError, match="hashable"):
        f(x, [1])
    with pytest.raises(TypeError, match="static_argnames"):
        f("text")
    with pytest.raises(ValueError, match="no parameter 'y'"):
        ct.jit(lambda x: x, shapes={"y": "n"})


def test_python_scalars_stay_weak_and_do_not_recompile():
    f = ct.jit(lambda x, s: x * s)
    x = np.ones(3, np.float32)
    for s in (2.0, 0.5, np.float64(3), 7.0, 4):
        np.testing.assert_array_equal(f(x, s), x * s, strict=True)
    assert f.cache_info().traces == 3


def test_odd_arrays_just_work():
    f = ct.jit(lambda x: 2 * x + x.sum())
    x = np.arange(200.0)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float64, offset=1)
    for odd in (x, x.astype(">f8"), unaligned, np.repeat(x, 2)[::2], np.broadcast_to(x, x.shape)):
        np.testing.assert_array_equal(f(odd), 2 * x + x.sum(), strict=True)


def test_a_closed_over_tensor_keeps_its_gradient_and_its_value():
    array = rng.standard_normal((70, 70))
    w = ct.asarray(array)
    f, x = ct.jit(lambda x: ct.sum(x @ w.T @ array)), rng.standard_normal((30, 70))
    want = np.sum(x @ array.T @ array)
    np.testing.assert_allclose(f(x), want)
    with ct.Tape() as tape:
        tape.watch(w)
        y = f(x)
    np.testing.assert_allclose(tape.gradient(y, w), np.outer(array.sum(1), x.sum(0)))
    array[:] = 0
    np.testing.assert_allclose(f(x), want)


def test_errors_name_the_op_the_shapes_and_the_line():
    with pytest.raises(ct.ShapeError, match=r"(?s)add.*\[2, 3\] and \[4\].*test_jit.py:\d+ .*a \+ b"):
        ct.jit(lambda a, b: a + b)(np.ones((2, 3)), np.ones(4))
    with pytest.raises(ct.TraceError, match="ct.cond"):
        ct.jit(lambda x: x if x > 0 else -x)(1.0)
    with pytest.raises(IndexError, match=r"(?s)7 is out of range for axis 0, of size 3.*test_jit.py"):
        ct.jit(lambda x, i: x[i])(np.ones(3), np.array([0, 7]))


def test_disable_jit_runs_python(monkeypatch):
    monkeypatch.setenv("COTAN_DISABLE_JIT", "1")
    f = ct.jit(lambda x: x if x > 0 else -x)
    assert float(f(-2.0)) == 2.0
    assert code_runs(f) == 0


def test_explain():
    f = ct.jit(lambda x, w: ct.nn.softmax(x @ w), shapes={"x": "n 96"})
    report = f.explain(np.ones((200, 96), np.float32), np.ones((96, 128), np.float32))
    assert "contract" in report.graph and "102,400 bytes, test_jit.py" in report.graph
    assert any("exp" in statement for kernel in report.kernels for statement in kernel.statements)
    assert {"argument", "result"} <= {buffer.place for buffer in report.buffers}
    assert 102_400 <= report.peak_bytes < 1_000_000
    assert "cotan_main" in report.llvm and "cotan_main" in report.assembly
    assert "peak:" in str(report)


def test_a_dict_in_another_order_is_another_call():
    f = ct.jit(lambda d: ct.stack(list(d["inner"].values())))
    for inner in ({"b": 1.0, "a": 2.0}, {"a": 2.0, "b": 1.0}, {"b": 3.0, "a": 4.0}):
        np.testing.assert_array_equal(f({"inner": inner}), list(inner.values()))


def test_equal_static_records_of_different_types():
    Options = collections.namedtuple("Options", "step")
    f = ct.jit(lambda x, options: x + options.step, static_argnums=1)
    for step in (1, 1.0, True):
        np.testing.assert_array_equal(f(np.arange(2), Options(step)), np.arange(2) + step, strict=True)


@dataclasses.dataclass(frozen=True)
class Settings:
    value: object
    notes: list = dataclasses.field(default_factory=list, compare=False)


def test_equal_static_dataclasses_that_differ_further_in():
    f = ct.jit(lambda x, settings: x * settings.value[0].value, static_argnums=1)
    for factor in (0, 0.0, -0.0, 0):
        got, want = np.asarray(f(np.arange(2), Settings((Settings(factor),)))), np.arange(2) * factor
        assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())
    assert f.cache_info().traces == 3
