"""A Python int that is traced (an argument, a size, a loop index) meets a narrow array as it does in NumPy."""

import operator

import numpy as np
import pytest

import cotan as ct

PIXELS = np.array([0, 5, 200, 255], np.uint8)
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def assert_same(got, expected):
    np.testing.assert_array_equal(np.asarray(got), expected, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64", "uint64"])
def test_an_int_is_compared_by_value(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low, 0, 1, high - 1, high], dtype)

    def compare(x, k):
        return np.stack([test(*pair) for test in COMPARISONS for pair in ((x, k), (k, x))])

    compiled = ct.jit(compare)
    for k in (low - 1, low, -1, 0, high, high + 1, 2**32, 2**63, 2**70):
        assert_same(compare(ct.asarray(x), k), compare(x, k))
        if -(2**63) <= k < 2**64:
            assert_same(compiled(x, k), compare(x, k))


def assigned(x, k):
    x = x.copy()
    x[1] = k
    return x


def added_in_place(x, k):
    x = x.copy()
    x += k
    return x


USES = {
    "clip above": lambda xp, x, k: xp.clip(x, 0, k),
    "clip below": lambda xp, x, k: xp.clip(x, k, 100),
    "isclose": lambda xp, x, k: xp.isclose(x, k),
    "isin": lambda xp, x, k: xp.isin(x, k),
    "searchsorted": lambda xp, x, k: xp.searchsorted(x, k),
    "divide": lambda xp, x, k: x / k,
    "dot": lambda xp, x, k: xp.dot(x, k),
    "outer": lambda xp, x, k: xp.outer(k, x),
    "polyval": lambda xp, x, k: xp.polyval(x, k),
    "diff": lambda xp, x, k: xp.diff(x, prepend=k),
    "append": lambda xp, x, k: xp.append(x, k),
    "multiply": lambda xp, x, k: x * k,
    "subtract": lambda xp, x, k: k - x,
    "remainder": lambda xp, x, k: x % k,
    "and": lambda xp, x, k: x & k,
    "maximum": lambda xp, x, k: xp.maximum(x, k),
    "initial": lambda xp, x, k: xp.max(x, initial=k),
    "full": lambda xp, x, k: xp.full(2, k, x.dtype),
    "full_like": lambda xp, x, k: xp.full_like(x, k),
    "asarray": lambda xp, x, k: xp.asarray(k, x.dtype),
    "array": lambda xp, x, k: xp.array([[1, k], [x[0], 2]], x.dtype),
    "assignment": lambda xp, x, k: assigned(x, k),
    "assignment of a float": lambda xp, x, k: assigned(x, k + 0.0),
    "in place": lambda xp, x, k: added_in_place(x, k),
}


@pytest.mark.parametrize("name", USES)
def test_an_int_argument_gives_numpys_value_or_its_error(name):
    compiled = ct.jit(lambda x, k: USES[name](ct, x, k))
    for k in (7, 255, 256, -1, 2**32 + 1):
        try:
            expected = USES[name](np, PIXELS, k)
        except OverflowError:
            with pytest.raises(OverflowError):
                compiled(PIXELS, k)
        else:
            assert_same(compiled(PIXELS, k), expected)


# NumPy wraps the first two, and has no others. cotan refuses them all, traced or not.
@pytest.mark.parametrize(
    "f",
    [
        lambda x, k: ct.where(x > 0, x, k),
        lambda x, k: ct.pad(x, 1, constant_values=k),
        lambda x, k: x.at[0].add(k),
        lambda x, k: ct.cond(x[0] > 0, lambda: x[1], lambda: k),
        lambda x, k: ct.scan(lambda carry, item: (ct.maximum(carry, item), None), k, x)[0],
        lambda x, k: ct.scan(lambda carry, item: (k, None), x[0], x)[0],
        lambda x, k: ct.kernel("Y[i] = X[i] + k")(X=x, k=k),
        lambda x, k: ct.random.randint(ct.random.key(0), (3,), k - 1, k, x.dtype),
    ],
)
def test_an_int_that_does_not_fit_is_refused(f):
    compiled = ct.jit(f)
    assert_same(compiled(PIXELS, 44), np.asarray(f(ct.asarray(PIXELS), 44)))
    with pytest.raises(OverflowError, match=r"(?s)Python integer \d+ is out of bounds for uint8.*test_python_scalars"):
        compiled(PIXELS, 300)


def test_a_result_does_not_depend_on_earlier_calls():
    count = ct.jit(lambda y: (y < y.shape[0]).sum())
    assert [int(count(np.full(n, 100, np.uint8))) for n in (200, 300)] == [200, 300]
    scaled = ct.jit(lambda y: y * y.shape[0])
    assert int(scaled(np.ones(200, np.uint8))[0]) == 200
    with pytest.raises(OverflowError, match="300"):
        scaled(np.ones(300, np.uint8))


def test_a_loop_index_is_a_python_int():
    counts = ct.fori_loop(0, 600, lambda i, counts: counts.at[i].set(ct.sum(i == PIXELS)), ct.zeros(600, int))
    assert_same(counts, np.bincount(PIXELS, minlength=600))
    with pytest.raises(OverflowError, match="256"):
        ct.fori_loop(0, 600, lambda i, x: x + i, PIXELS)


def test_an_index_of_a_kernel_is_a_python_int():
    assert_same(ct.kernel("Y[i] += X[j] == i", sizes={"i": 600})(X=PIXELS), np.bincount(PIXELS, minlength=600))


def test_a_branch_that_is_not_taken_does_not_raise():
    def f(x, k):
        return ct.vmap(lambda item: ct.cond((item > 0) & (k < 256), lambda: item + k, lambda: item))(x)

    assert_same(ct.jit(f)(PIXELS, 300), PIXELS)


def test_a_negative_seed_is_the_same_traced():
    assert_same(ct.jit(ct.random.key)(-3), np.asarray(ct.random.key(-3)))


@pytest.mark.parametrize(
    ("f", "k"),
    [
        (lambda k: (k > 0) + (k > 1), 2),
        (lambda k: (k > 0) - (k < 0), -2),
        (lambda k: -(k > 0), 2),
        (lambda k: k + k, True),
        (lambda k: k >> 60, 2**63 + 5),
        (lambda k: k & 0xFF, 2**63 + 5),
    ],
)
def test_scalars_among_themselves_compute_as_in_python(f, k):
    assert ct.jit(f)(k).item() == f(k)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f",
    [
        *(np.square, np.round, np.conj, np.reciprocal, np.deg2rad, np.rad2deg, np.fabs, np.angle, np.floor, np.sqrt),
        lambda b: b**2,
        lambda b: b**3,
        lambda b: np.power(b, 2),
        lambda b: np.heaviside(b, b),
        lambda b: np.logaddexp2(b, b),
        lambda b: np.vecdot(b, b),
        lambda b: np.correlate(b, b),
    ],
)
def test_functions_of_bools_have_numpys_dtype(f):
    b = np.array([True, False])
    got, expected = ct.jit(f)(b), f(b)
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(np.asarray(got).flat[0], expected.flat[0], rtol=2.0**-10)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "float16", "float32"])
@pytest.mark.parametrize(
    "f", [np.deg2rad, np.rad2deg, np.fabs, lambda x: np.heaviside(x, 1), lambda x: np.logaddexp2(x, x[::-1])]
)
def test_functions_with_only_float_loops_take_the_narrowest(f, dtype):
    x = np.array([0, 3, 90], dtype)
    got, expected = f(ct.asarray(x)), f(x)
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(np.asarray(got), expected, rtol=2 * np.finfo(expected.dtype).eps)


@pytest.mark.parametrize("run", [lambda f: f, ct.jit], ids=["eager", "compiled"])
def test_numbers_that_are_equal_keep_their_signs_and_precisions(run):
    for dtype in (np.float32, np.float64):
        x = np.ones(2, dtype)
        for number in (0.0, -0.0, 0, 0.1, 2**24 + 1):
            got = np.asarray(run(lambda x, number=number: x * number)(ct.asarray(x)))
            assert got.tobytes() == (x * number).tobytes()
