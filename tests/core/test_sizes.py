"""Symbolic sizes as users meet them: `Dim`, `assert_shape`, and data-dependent sizes."""

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close, derivatives, interpreted_and_compiled, normal


def test_assert_shape_binds_names_across_tensors():
    dims = ct.assert_shape(np.ones((2, 5, 64)), "batch time 64")
    assert dims == {"batch": 2, "time": 5}
    assert ct.assert_shape(ct.ones((2, 7, 1, 3)), "batch _ ... k", dims=dims) == dims | {"k": 3}
    assert ct.assert_shape(ct.ones((2, 3)), (2, None, ...)) == {}
    assert ct.assert_shape(1.0, "") == {}
    assert dims == {"batch": 2, "time": 5}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("a", r"\[2, 3\] does not match \[a\], as it has 2 axes"),
        ("a b c ...", "it has 2 axes"),
        ("a a", "axis 1 is 3 and a is 2"),
        ("batch _", "axis 0 is 2 and batch is 4"),
        ((2, 4), "axis 1 is 3 and not 4"),
        ("2 x-y", "'x-y' .* is not an axis"),
        ("... ...", "more than one"),
    ],
)
def test_assert_shape_says_what_differs(spec, message):
    with pytest.raises(ValueError, match=message):
        ct.assert_shape(np.ones((2, 3)), spec, dims={"batch": 4})


@pytest.mark.parametrize("shapes", [None, {"x": "n", "y": "m"}])
def test_assert_shape_holds_for_every_call_of_compiled_code(shapes):
    def f(x, y):
        return x.sum() + ct.assert_shape(y, "k", dims=ct.assert_shape(x, "k"))["k"]

    compiled = ct.jit(f, shapes=shapes)
    assert [float(compiled(np.ones(n), np.ones(n))) for n in (2, 3, 4)] == [4, 6, 8]
    for n, m in [(4, 5), (5, 4)]:
        with pytest.raises(ct.ShapeError, match="assert_shape"):
            compiled(np.ones(n), np.ones(m))


def test_a_dim_computes_as_an_int_in_shapes_slices_and_loops():
    def f(x):
        n = x.shape[0]
        total = ct.fori_loop(1, n, lambda i, c: c + x[i] * i, np.float32(0))
        return total, x[: n // 2] * n, ct.zeros((2 * n + 1, n % 3)), ct.scan(lambda c, _: (c + 1, c), 0, length=n)[1]

    compiled = ct.jit(f, shapes={"x": "n"})
    for n in (0, 1, 2, 7):
        x = np.arange(n, dtype=np.float32)
        assert_close(compiled(x), [x @ x, x[: n // 2] * n, np.zeros((2 * n + 1, n % 3)), np.arange(n)])
        assert compiled(x)[1].dtype == np.float32
    assert compiled.cache_info().traces == 1


@pytest.mark.parametrize("checkpoints", [None, 2])
def test_one_trace_gives_a_loops_derivatives_at_every_size(checkpoints):
    def f(x):
        h, ys = ct.scan(lambda h, row: (ct.tanh(h + row), h * row), x.sum(0), x, checkpoints=checkpoints)
        return h.sum() + ct.vmap(lambda y: y @ y)(ys).sum()

    def unrolled(x):
        h, total = x.sum(0), 0.0
        for row in x:
            h, total = ct.tanh(h + row), total + ((h * row) ** 2).sum()
        return h.sum() + total

    results = derivatives if checkpoints is None else ct.value_and_grad
    compiled = ct.jit(results(f), shapes={"x": "time width"})
    for shape in [(3, 2), (0, 2), (1, 1), (2, 0), (5, 19)]:
        assert_close(compiled(normal(*shape)), results(unrolled)(normal(*shape)))
    assert compiled.cache_info().traces == 1


@interpreted_and_compiled
def test_data_dependent_sizes_differentiate_in_loops_and_calls(run):
    def positive(x):
        return ct.concat([x[x > 0] ** 2, x[:1]])

    def f(x, call, loop):
        return loop(lambda c: c * call(positive)(c - x[0]).sum() / 9 + ct.sin(x), x)[call(positive)(x).shape[0] - 1]

    found = run(derivatives(lambda x: f(x, ct.checkpoint, lambda g, x: ct.fori_loop(0, 2, lambda _, c: g(c), x))))
    for x in (normal(5), -np.abs(normal(5))):
        assert_close(found(x), derivatives(lambda x: f(x, lambda g: g, lambda g, x: g(g(x))))(x))
