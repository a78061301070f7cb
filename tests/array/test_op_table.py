"""Every row of `op_table`, through every check: values, dtypes, derivatives, vmap, compilation and symbolic sizes."""

import contextlib
import re
import warnings
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special

import cotan as ct
from tests.support.op_table import EXTRAS, ROWS, Updates, helpers_for

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NUMPY = SimpleNamespace(**{**vars(np), **vars(EXTRAS)})
USUAL = {"n": 3, "m": 4, "k": 5}
OTHER_SIZES = [(0, 2, 3), (2, 0, 1), (2, 3, 0), (1, 1, 1), (19, 2, 3), (2, 35, 2)]
DOMAINS = {
    "": lambda rng, shape: rng.uniform(0.2, 2, shape) * rng.choice([-1, 1], shape),
    "positive": lambda rng, shape: rng.uniform(0.5, 2.5, shape),
    "unit": lambda rng, shape: rng.uniform(-0.9, 0.9, shape),
    "int": lambda rng, shape: rng.integers(-5, 6, shape),
    "count": lambda rng, shape: rng.integers(0, 4, shape),
    "index": lambda rng, shape: rng.integers(-3, 3, shape),
    "bool": lambda rng, shape: rng.random(shape) < 0.5,
    "most": lambda rng, shape: rng.permutation(*shape) > 1,
}
TOLERANCES = {np.dtype("float64"): 1e-11, np.dtype("float32"): 2e-5}


def rows(keep=lambda row: True):
    chosen = [row for row in ROWS if keep(row)]
    return pytest.mark.parametrize("row", chosen, ids=[row.text[:50] for row in chosen])


def operands(row, dtype=np.float64, sizes=USUAL, seed=0):
    rng = np.random.default_rng([zlib.crc32(row.text.encode()), seed])
    arrays = []
    for domain, _, axes in (operand.rpartition(":") for operand in row.operands):
        x = np.asarray(DOMAINS[domain](rng, [int(sizes.get(axis, axis)) for axis in axes.split()]))
        arrays.append(np.asarray(2 * x if dtype == np.int32 else x, dtype) if x.dtype.kind == "f" else x)
    return arrays


def evaluate(row, xp, *args):
    """The results of the row, as a flat list."""
    at = (lambda x: x.at) if isinstance(args[0], ct.Tensor) else Updates
    names = {"xp": xp, "np": np, "special": scipy.special, "at": at, **helpers_for(xp)}
    return ct.tree.leaves(eval(row.text, names | dict(zip("abc", args))))


def function(row):
    return lambda *args: [ct.asarray(y) for y in evaluate(row, ct, *map(ct.asarray, args))]


def assert_same(got, want, tolerance=None):
    assert len(got) == len(want)
    for at, (y, expected) in enumerate(zip(map(np.asarray, got), map(np.asarray, want))):
        assert (y.shape, y.dtype) == (expected.shape, expected.dtype), f"result {at}"
        bound = tolerance or TOLERANCES.get(y.dtype, 0)
        np.testing.assert_allclose(y, expected, bound, bound * (y.dtype.kind == "f"), err_msg=f"result {at}")


def has_floats(row):
    return any(x.dtype.kind == "f" for x in operands(row))


def scalar(row, args):
    """A scalar function of the row's float operands, which weighs each element differently, and those operands."""
    floats = [at for at, x in enumerate(args) if x.dtype.kind == "f"]

    def loss(*inputs):
        given = dict(zip(floats, inputs))
        results = function(row)(*[given.get(at, x) for at, x in enumerate(args)])
        terms = [(at, ct.ravel(y)) for at, y in enumerate(results) if y.dtype.kind == "f"]
        weighed = [ct.sum(y * (((ct.arange(y.size) + at) % 7 + 1) / 4 + y / (8 + abs(y)))) for at, y in terms]
        return sum(weighed, ct.zeros(()))

    return loss, [args[at] for at in floats]


def gradients(row, args):
    loss, inputs = scalar(row, args)
    return list(ct.grad(loss, range(len(inputs)))(*inputs)) if inputs else []


def test_every_public_function_has_a_row():
    from cotan._array import namespace

    covered = {name for row in ROWS for name in re.findall(r"xp\.(\w+)", row.text)}
    about_dtypes = {"can_cast", "finfo", "iinfo", "isdtype", "result_type", "from_dlpack"}
    functions = {name for name, value in vars(namespace).items() if type(value) is type(rows)}
    assert functions - covered == about_dtypes


@rows()
def test_values_and_dtypes_are_numpys(row):
    for dtype in (np.float64, np.float32, *[np.int32] * row.integers):
        args = operands(row, dtype)
        assert_same(function(row)(*args), evaluate(row, NUMPY, *args), TOLERANCES.get(np.dtype(dtype)))


def complex_operands(row):
    pairs = zip(operands(row), operands(row, seed=1))
    return [np.asarray(x + 0.3j * y) if x.dtype.kind == "f" else x for x, y in pairs]


def takes_complex(row):
    with warnings.catch_warnings(action="error"), contextlib.suppress(TypeError, Warning):
        return has_floats(row) and "special" not in row.text and evaluate(row, NUMPY, *complex_operands(row))


@rows(takes_complex)
def test_complex_values_and_gradients(row):
    args, start = complex_operands(row), operands(row)
    assert_same(function(row)(*args), evaluate(row, NUMPY, *args), 1e-10)

    def loss(t):
        results = function(row)(*[x + t * (z - x) if z.dtype.kind == "c" else x for x, z in zip(start, args)])
        return sum((ct.sum(ct.abs(y + 5 + 3j)) for y in results), ct.zeros(()))

    slope = float(loss(1 + 1e-6) - loss(1 - 1e-6)) / 2e-6
    assert float(ct.grad(loss)(1.0)) == pytest.approx(slope, rel=1e-5, abs=1e-5)
    assert float(ct.jvp(loss, [1.0], [1.0])[1]) == pytest.approx(slope, rel=1e-5, abs=1e-5)


@rows(lambda row: has_floats(row) and "special" not in row.text)
def test_half_precision_stays_half(row):
    single = function(row)(*operands(row, np.float32))
    for half in (ct.float16, ct.bfloat16):
        got = [y.dtype for y in function(row)(*operands(row, half))]
        assert got == [half if y.dtype == np.float32 else y.dtype for y in single]


@rows(lambda row: not re.search(r"xp\.(asarray|array|full|arange|logsumexp|top_k|one_hot|segment_sum)\(", row.text))
def test_numpy_dispatches_to_the_same_function(row):
    args = operands(row)
    tensors = [ct.asarray(x) for x in args]
    assert_same(evaluate(row, NUMPY, *tensors), function(row)(*args))


@rows()
def test_results_are_new_objects(row):
    args = [ct.asarray(x) for x in operands(row)]
    results = [y for y in evaluate(row, ct, *args) if isinstance(y, ct.Tensor)]
    assert len({*map(id, args + results)}) == len(args + results)


@rows(lambda row: row.smooth and has_floats(row))
def test_derivatives_to_second_order(row):
    loss, x = scalar(row, operands(row))
    rng, step = np.random.default_rng(1), 1e-6
    v = [rng.normal(size=each.shape) for each in x]
    ahead, behind = ([each + sign * step * d for each, d in zip(x, v)] for sign in (1, -1))

    def along(gradient):
        return sum(ct.sum(g * d) for g, d in zip(gradient, v))

    gradient = ct.grad(loss, range(len(x)))
    slope = along(gradient(*x))
    assert float(slope) == pytest.approx(float(loss(*ahead) - loss(*behind)) / (2 * step), rel=1e-6, abs=1e-6)
    assert float(ct.jvp(loss, x, v)[1]) == pytest.approx(float(slope), rel=1e-10, abs=1e-10)

    curvature = ct.jvp(gradient, x, v)[1]
    assert_same(curvature, [(p - q) / (2 * step) for p, q in zip(gradient(*ahead), gradient(*behind))], 1e-5)
    assert_same(ct.grad(lambda *x: along(gradient(*x)), range(len(x)))(*x), curvature, 1e-9)
    assert_same(ct.grad(lambda *x: ct.jvp(loss, x, v)[1], range(len(x)))(*x), curvature, 1e-9)


@rows()
def test_vmap_equals_a_loop(row):
    def f(*args):
        results = function(row)(*args)
        return ([ct.sum(y) for y in results] if row.ragged else results) + gradients(row, args)

    lanes = [operands(row, seed=seed) for seed in range(2)]
    count = len(row.operands)
    for mapped in {(True,) * count, *(tuple(at == one for at in range(count)) for one in range(count))}:
        calls = [[x if on else first for x, first, on in zip(lane, lanes[0], mapped)] for lane in lanes]
        args = [np.stack(xs) if on else xs[0] for xs, on in zip(zip(*calls), mapped)]
        got = ct.vmap(f, in_axes=[0 if on else None for on in mapped])(*args)
        assert_same(got, [np.stack(ys) for ys in zip(*[f(*call) for call in calls])])


@rows()
def test_compiled_equals_eager(row):
    args = operands(row, np.float32)
    assert_same(ct.jit(function(row))(*args), function(row)(*args), TOLERANCES[np.dtype("float32")])


@rows(lambda row: re.search(r"\b[nmk]\b", " ".join(row.operands)))
def test_one_compilation_serves_every_size(row):
    def f(a, b=None, c=None):
        args = [a, b, c][: len(row.operands)]
        return function(row)(*args), gradients(row, args)

    shapes = {name: operand.rpartition(":")[2] for name, operand in zip("abc", row.operands)}
    compiled = ct.jit(f, shapes=shapes)
    for sizes in (USUAL, *(dict(zip("nmk", sizes)) for sizes in OTHER_SIZES)):
        args = operands(row, sizes=sizes)
        try:
            want = evaluate(row, NUMPY, *args)
        except (ValueError, IndexError):
            for refuses in (function(row), compiled):
                with pytest.raises((ValueError, IndexError)):
                    refuses(*args)
            continue
        values, slopes = compiled(*args)
        assert_same(values, want)
        assert_same(function(row)(*args), want)
        assert_same(slopes, gradients(row, args), 1e-9)
    assert compiled.cache_info().traces == 1
