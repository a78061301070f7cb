"""Complex values: their derivatives, and the real code that is generated for them."""

import cmath
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cotan as ct
from cotan._compiler.graph.complex import split_complex
from cotan._compiler.graph.complex_functions import COMPLEX_FUNCTIONS
from cotan._core.tensor import type_of
from cotan._core.trace import trace_closed
from cotan._ir.interpreter import interpret
from cotan._ir.verify import verify
from cotan._ops.elementwise import FUNCTIONS, elementwise
from cotan._transforms.control.loop import run_loop
from tests.support.systems import IS_WINDOWS

UNARY = [name for name in COMPLEX_FUNCTIONS if len(FUNCTIONS[name].partials) == 1]
BINARY = [name for name in COMPLEX_FUNCTIONS if len(FUNCTIONS[name].partials) == 2 and name != "complex"]
INVERSES = ["asin", "acos", "atan", "asinh", "acosh", "atanh"]


def draw(*shape, seed=0, dtype=np.complex128):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary).astype(dtype)


def grid(values, dtype):
    return np.array([complex(x, y) for x in values for y in values], dtype)


def both_signs(*values):
    return [sign * value for value in values for sign in (1, -1)]


def split(function, *arrays):
    graph = split_complex(trace_closed(function, [type_of(ct.asarray(x)) for x in arrays]))
    verify(graph)
    return graph


def complex_ops(graph):
    nodes = graph.walk()
    return {node.op.name for node in nodes if any(x.dtype.kind == "c" for x in node.inputs + node.outputs)}


def assert_parts_close(got, expected, rtol, name):
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.dtype == expected.dtype, name
    for part in (np.real, np.imag):
        assert_allclose(part(got), part(expected), rtol=rtol, atol=np.finfo(np.float32).tiny, err_msg=name)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_compiled_functions_match_numpy(dtype):
    def every(z, w):
        return [elementwise(name, z) for name in UNARY + INVERSES] + [elementwise(name, z, w) for name in BINARY]

    z, w = draw(2, 3, dtype=dtype), draw(3, seed=1, dtype=dtype)
    for name, got, expected in zip(UNARY + INVERSES + BINARY, ct.jit(every)(z, w), every(z, w), strict=True):
        assert got.dtype == expected.dtype
        assert_allclose(got, expected, rtol=20 * np.finfo(dtype).eps, err_msg=name)


def reference(name, z):
    """The places in `z` at which the function is known, and its values there."""
    if not IS_WINDOWS or name == "absolute":
        return np.arange(len(z)), getattr(np, name)(z)
    # NumPy's functions there overflow early, and halve a part of a huge square root. Python's raise at an infinity.
    values = {}
    for at in np.flatnonzero(np.isfinite(z)):
        with suppress(OverflowError, ValueError):
            values[at] = getattr(cmath, name)(z[at])
    return list(values), np.array(list(values.values()), z.dtype)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_branch_cuts_overflow_and_special_values(dtype):
    names = ["sqrt", "log", "exp", "sinh", "cosh", "tanh", "sin", "cos", "tan", "absolute"]
    limits = np.finfo(dtype)
    barely_overflows = np.log(limits.max) + 0.5
    z = grid([*both_signs(0.0, 1e-6, 1.0, 2.5, 30.0, barely_overflows, limits.max / 1.5, np.inf), np.nan], dtype)
    for name, got in zip(names, ct.jit(lambda z: [elementwise(each, z) for each in names])(z)):
        with np.errstate(all="ignore"):
            known, expected = reference(name, z)
        got, finite = np.asarray(got)[known], np.isfinite(z[known])
        assert_parts_close(got[finite], expected[finite], 20 * limits.eps, name)
        # C99 leaves the sign of some of these open.
        for part in (np.real, np.imag):
            assert_allclose(abs(part(got)), abs(part(expected)), 20 * limits.eps, limits.tiny, err_msg=name)


def test_division_and_order_at_the_edges():
    z = grid([*both_signs(0.0, 3.0, 1e200, 1e-200, np.inf), np.nan], np.complex128)
    names = ["divide", "equal", "less", "greater_equal", "maximum", "minimum"]
    results = ct.jit(lambda z, w: [elementwise(name, z, w) for name in names] + [ct.sign(w)])(z[:, None], z)
    with np.errstate(all="ignore"):
        expected = [getattr(np, name)(z[:, None], z) for name in names] + [np.sign(z)]
    for name, got, wanted in zip([*names, "sign"], results, expected):
        assert_allclose(got, wanted, rtol=1e-15, err_msg=name)


def program(z, x):
    def step(carry, row):
        carry = ct.cond(ct.real(row[0]) > 0, lambda: carry * row / 2, lambda: carry + 1j * x)
        return carry, ct.sum(carry)

    last, sums = ct.scan(step, z[0], z, reverse=True)
    halved = ct.while_loop(lambda w: ct.max(abs(w)) > 0.1, lambda w: w * 0.5j, last)
    moved = ct.concat([z.T[::-1], ct.pad(z[:1].T, ((0, 0), (1, 0)))], axis=1)
    scattered = z.at[ct.asarray([0, 0, 2])].add(last)[ct.asarray([2, 0])]
    running = ct.cumsum(z, 0), ct.cumprod(z, 1), ct.prod(z, 0), z.astype(np.complex64), z.astype(bool)
    return [sums, halved, moved, scattered, z @ ct.conj(z).T, z[ct.real(z) > 0], *running]


def test_nothing_complex_is_left_but_the_conversions():
    z, x = draw(4, 3), np.arange(3.0)
    graph = split(program, z, x)
    assert complex_ops(graph) == {"as_pairs", "from_pairs"}
    expected = program(ct.asarray(z), ct.asarray(x))
    for results in (interpret(graph, [z, x]), ct.jit(program, shapes={"z": "n 3"})(z, x)):
        for got, wanted in zip(results, expected, strict=True):
            assert got.dtype == wanted.dtype
            assert_allclose(got, wanted, rtol=1e-13, atol=1e-15)


def test_gradient_through_loops_compiled():
    def loss(z, x):
        return sum(ct.sum(abs(y) ** 2) for y in program(z, x)[:-2])

    z, x = draw(4, 3), np.arange(3.0)
    gradient, direction = ct.jit(ct.grad(loss))(z, x), draw(4, 3, seed=1)
    ahead, behind = (float(loss(ct.asarray(z + step * direction), ct.asarray(x))) for step in (1e-6, -1e-6))
    assert_allclose(np.vdot(np.asarray(gradient), direction).real, (ahead - behind) / 2e-6, rtol=1e-7)


def test_a_complex_carry_may_grow():
    def grow(z):
        return run_loop(lambda carries, _: ([ct.concat([carries[0] * 1j, z])], []), [z], [], 2).carries

    z = draw(2)
    assert_allclose(ct.jit(grow)(z)[0], np.concatenate([-z, 1j * z, z]))


def test_callbacks_pass_complex_values_on_whole():
    graph = split(lambda z: [ct.fft.ifft(ct.fft.fft(z))], draw(8))
    assert [node.op.name for node in graph.nodes] == ["fft", "fft"]


def test_a_real_graph_is_left_alone():
    graph = trace_closed(lambda x: [x * x], [type_of(ct.ones(3))])
    assert split_complex(graph) is graph


@pytest.mark.parametrize("name", UNARY + INVERSES + ["add", "multiply", "masked_multiply", "divide", "power"])
def test_derivatives(name):
    operands = [draw(3, seed=seed) for seed in range(len(FUNCTIONS[name].partials))]
    ct.check_grads(lambda *zs: elementwise(name, *zs), operands, order=2)


def test_gradient_convention():
    z = np.array([3 + 4j, 0])
    assert_allclose(ct.grad(lambda z: ct.sum(abs(z) ** 2))(z), 2 * z)
    assert_array_equal(ct.grad(lambda z: ct.sum(ct.imag(z)))(z), [1j, 1j])
    ct.check_grads(lambda x, y: elementwise("complex", x, y) ** 2, (np.ones(3), np.arange(6.0).reshape(2, 3)), order=2)
