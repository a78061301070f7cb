"""`detect_nan` reports each NaN that is not dropped, and no other."""

import contextlib
import sys

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close, eager_and_compiled

X = np.array([-1.0, 2.0, 4.0])


def bad_log(x):
    return ct.log(x)


def in_a_block(f):
    with ct.detect_nan():
        f(ct.asarray(X))


def overwritten(x):
    y = bad_log(x)
    y[0] = 0
    return y


def second_row(reduction):
    return lambda x: reduction(ct.stack([bad_log(x), x]))[1]


def last_carry_unused(x):
    return ct.scan(lambda c, row: (bad_log(row), c * row), 1.0, x[::-1])[1]


DROPPED = {
    "where": lambda x: ct.where(x > 0, bad_log(x), 0),
    "numpy": lambda x: np.where(x > 0, np.log(x), 0),
    "further ops": lambda x: ct.where(x <= 0, x, ct.exp(x * bad_log(x)).astype("float32") + ct.sqrt(x)),
    "jitted helper": lambda x: ct.where(x > 0, ct.jit(bad_log)(x), 0),
    "mapped helper": lambda x: ct.where(x > 0, ct.vmap(bad_log)(x), 0),
    "checkpoint": lambda x: ct.where(x > 0, ct.checkpoint(bad_log)(x), 0),
    "nested where": lambda x: ct.where(x > 0, ct.where(bad_log(x) > 1, x, 2 * x), 0),
    "and": lambda x: ct.where((x > 0) & (bad_log(x) > 1), x, 0),
    "isnan": lambda x: ct.nan_to_num(bad_log(x)),
    "isfinite": lambda x: ct.where(ct.isfinite(y := bad_log(x)), y, 0),
    "maximum": lambda x: ct.maximum(bad_log(x), 1)[1:],
    "slice": lambda x: bad_log(x)[1:],
    "indices": lambda x: bad_log(x)[np.array([2, 1])],
    "overwrite": overwritten,
    "set": lambda x: bad_log(x).at[np.array([0])].set(1),
    "triangle": lambda x: ct.triu(bad_log(x) * x[:, None], 1),
    "sum": second_row(lambda a: a.sum(1)),
    "stacked": lambda x: ct.scan(lambda c, row: (c, bad_log(row)), 0.0, x, reverse=True)[1][1:],
    "sequence": lambda x: ct.scan(lambda c, row: (c + ct.where(*row, 0), c), 0.0, (x > 0, bad_log(x)))[0],
    "last carry": last_carry_unused,
}

KEPT = {
    "plain": bad_log,
    "selected": lambda x: ct.where(x < 3, bad_log(x), 0),
    "one of two uses": lambda x: ct.where(x > 0, y := bad_log(x), 0) + y,
    "after a dropped one": lambda x: ct.where(x > 0, ct.sqrt(x), 0) + bad_log(x),
    "beside a dropped one": lambda x: (ct.log2(3 - x) + bad_log(x))[:1],
    "rows of two origins": lambda x: ct.stack([ct.log2(x), bad_log(x)]).sum(1)[1],
    "times zero": lambda x: bad_log(x) * (x > 0),
    "compared": lambda x: ct.where(bad_log(x) > 0, x, 1),
    "position": lambda x: x * ct.argmax(bad_log(x)),
    "branch": lambda x: ct.cond(bad_log(x[0]) > 0, ct.sin, ct.cos, x),
    "half precision": lambda x: bad_log(x).astype("bfloat16").astype("float64"),
    "slice": lambda x: bad_log(x)[:2],
    "stacked": lambda x: ct.scan(lambda c, row: (c, bad_log(row)), 0.0, x, reverse=True)[1][:1],
    "endless loop": lambda x: ct.while_loop(lambda c: ~(c < 0), lambda c: c - 1, bad_log(x[0])),
}

# Each takes a scalar function.
TRANSFORMS = {
    "eager": lambda f: f,
    "jit": ct.jit,
    "grad": ct.value_and_grad,
    "jvp": lambda f: lambda x: ct.jvp(f, (x,), (np.ones(3),)),
    "hessian": lambda f: lambda x: (f(x), ct.hessian(f)(x)),
    "vmap of grad": lambda f: lambda x: ct.vmap(ct.value_and_grad(f))(ct.stack([x, abs(x)])),
    "loop": lambda f: ct.value_and_grad(lambda x: ct.fori_loop(0, 2, lambda i, c: c + f(x * (i + 1)), 0.0)),
    "branch": lambda f: ct.value_and_grad(lambda x: ct.cond(x[1] > 0, f, ct.sum, x)),
}
each_transform = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
NAMES_THE_LOG = r"^log\(.*\) made a NaN\n.*return ct.log\(x\)"


@each_transform
@pytest.mark.parametrize("name", DROPPED)
def test_a_dropped_nan_is_quiet(name, transform, monkeypatch):
    monkeypatch.setenv("COTAN_DISABLE_JIT", "1")
    f = transform(lambda x: DROPPED[name](x).sum())
    with ct.detect_nan():
        found = f(ct.asarray(X))
    with np.errstate(all="ignore"):
        assert_close(found, f(ct.asarray(X)))


@each_transform
@pytest.mark.parametrize("name", KEPT)
def test_any_other_nan_raises(name, transform):
    f = transform(lambda x: KEPT[name](x).sum())
    with pytest.raises(FloatingPointError, match=NAMES_THE_LOG):
        in_a_block(f)
    with ct.detect_nan(), pytest.raises(FloatingPointError, match=NAMES_THE_LOG):
        f(ct.asarray(X))
    assert sys.getprofile() is None


@pytest.mark.parametrize("by_rows", [lambda a: a @ np.ones((3, 2)), ct.nn.softmax, ct.sort, lambda a: ct.cumsum(a, 1)])
def test_a_nan_stays_in_its_row(by_rows):
    with ct.detect_nan():
        assert_close(second_row(by_rows)(X), by_rows(ct.asarray(X[None]))[0])
        with pytest.raises(FloatingPointError, match=NAMES_THE_LOG):
            by_rows(ct.stack([bad_log(X), X]))[0]


@pytest.mark.parametrize(
    "f", [ct.linalg.norm, lambda a, axis: ct.linalg.norm(a, 3, axis), ct.median, ct.logsumexp, ct.std]
)
def test_a_composite_function_passes_a_nan_on_and_keeps_none(f):
    with ct.detect_nan():
        assert np.isfinite(float(second_row(lambda a: f(a, axis=1))(X)))
        with pytest.raises(FloatingPointError, match=NAMES_THE_LOG):
            f(bad_log(X), axis=0)


def test_a_mask_drops():
    with ct.detect_nan():
        y = bad_log(X)
        assert_close([y[X > 0], y[~ct.isnan(y)]], [np.log(X[1:])] * 2)
        assert_close(ct.grad(lambda x: bad_log(x)[x > 0].sum())(X), np.array([0, 0.5, 0.25]))


@pytest.mark.parametrize("convert", [np.asarray, lambda y: float(y[0]), lambda y: bool(y.sum() > 0), ct.Tensor.tolist])
def test_a_conversion_raises_at_once(convert):
    reached = []
    with pytest.raises(FloatingPointError, match=NAMES_THE_LOG), contextlib.ExitStack() as stack:
        stack.enter_context(ct.detect_nan())
        y = bad_log(X)
        ct.where(X > 0, y, 0)
        reached.append(convert(y))
    assert not reached


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (bad_log(x), x)[1],
        lambda x: np.isnan(bad_log(x)),
        ct.jit(lambda x: (y := bad_log(x), y[1:])),
        ct.grad(lambda x: bad_log(x).sum()),
        lambda x: ct.jvp(lambda x: ct.exp(bad_log(x)), (x,), (0 * x,)),
        lambda x: ct.asarray(x)[bad_log(x).astype("int64")],
    ],
)
def test_a_nan_that_is_not_read_is_not_dropped(f):
    with pytest.raises(FloatingPointError, match=NAMES_THE_LOG):
        in_a_block(f)


def test_an_op_that_makes_a_nan_beside_one_that_it_is_given():
    rows = np.array([[np.nan, 1], [np.inf, -np.inf]])
    with ct.detect_nan():
        assert np.isnan(float(ct.sum(rows, 1)[0]))
        with pytest.raises(FloatingPointError, match="^reduce"):
            ct.sum(rows, 1)
        with pytest.raises(FloatingPointError, match="^log"):
            ct.log(np.array([np.nan, -1]))


def test_a_handler_inside_the_block_catches_only_what_it_does_not_drop():
    caught = []
    with ct.detect_nan():
        earlier = ct.sqrt(X)
        for limit in (0, -2, 0):
            try:
                y = bad_log(X)
                y = np.where(limit < X, y, 0)
            except FloatingPointError:
                caught.append(limit)
        with contextlib.suppress(ArithmeticError):
            for step in range(3):
                y = bad_log(ct.asarray(1.5 - step))
                caught.append(step)
        with np.errstate(all="ignore"):
            y = bad_log(X)
        ct.where(X > 0, y + earlier, 0)
    assert caught == [-2, 0, 1]


def test_a_profiler_keeps_its_hook():
    def profiler(*event):
        pass

    sys.setprofile(profiler)
    try:
        with ct.detect_nan(), pytest.raises(FloatingPointError, match=NAMES_THE_LOG):
            bad_log(X)
        assert sys.getprofile() is profiler
    finally:
        sys.setprofile(None)


def test_printing_does_not_raise(capsys):
    with ct.detect_nan():
        y = bad_log(X)
        print(y)
        ct.debug_print("{}", y)
        assert_close(y[1:], np.log(X[1:]))
    assert capsys.readouterr().out.count("nan") == 2


def in_loop(f):
    return lambda x: ct.fori_loop(0, 2, lambda i, c: ct.cond(i == 1, f, lambda c: c, c), x)


@eager_and_compiled
@pytest.mark.parametrize("place", [lambda f: f, in_loop])
def test_the_error_names_the_line_in_either_pass(run, place):
    x = np.array([0.5, 1.0, 2.0])

    def forward(x):
        return ct.log(x - 1) * 0

    def backward(x):
        root = ct.sqrt(x - 0.5)
        return root * 0

    def guarded(x):
        return ct.where(x > 0.5, ct.atan2(x - 0.5, x - 0.5) + ct.sqrt(x - 0.5), 0)

    with ct.detect_nan():
        with pytest.raises(FloatingPointError, match=r"log.* made a NaN\n.*return ct.log\(x - 1\)"):
            run(place(forward))(x)
        with pytest.raises(FloatingPointError, match=r"derivative of sqrt.*\n.*root = ct.sqrt"):
            run(ct.grad(lambda x: place(backward)(x).sum()))(x)
        assert_close(run(ct.grad(lambda x: place(guarded)(x).sum()))(x), np.array([0, 0.5**0.5, 6**-0.5]))
        assert_close(run(ct.vmap(lambda x: ct.cond(x > 1, forward, abs, x)))(x), np.array([0.5, 1, 0]))
        assert np.isnan(run(place(ct.exp))(np.array(np.nan)))
    with np.errstate(all="ignore"):
        assert np.isnan(run(place(forward))(x)[0])
