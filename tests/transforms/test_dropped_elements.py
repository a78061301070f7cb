"""An element that the result never reads has the derivative 0, whatever its own slope is."""

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close, derivatives, interpreted, interpreted_and_compiled

# The first element is the one to drop. Its value and slope are infinite, or NaN.
AT_A_POLE, OUTSIDE = np.array([0.0, 2.0, 3.0, 5.0]), np.array([-1.0, 2.0, 3.0, 5.0])
REST = np.array([3, 1, 2])


def assigned(y, key):
    y = y * 1
    y[key] = 0
    return y


def off_diagonal(y):
    a = y.reshape(2, 2) * 1
    np.fill_diagonal(a, 0)
    return a


def kernel(text, **options):
    return lambda y: ct.kernel(text, **options)(X=y)


BY_POSITION = {
    "slice": lambda y: y[1:],
    "stride": lambda y: y[::-2],
    "element": lambda y: y[2],
    "indices": lambda y: y[REST],
    "traced index": lambda y: y[ct.argmax(ct.asarray(AT_A_POLE))],
    "mask": lambda y: y[AT_A_POLE > 0],
    "take_along_axis": lambda y: ct.take_along_axis(y, REST, axis=0),
    "split": lambda y: ct.split(y, 2)[1],
    "unstack": lambda y: ct.unstack(y)[1],
    "concat": lambda y: ct.concat([y, y * 2])[5:],
    "roll": lambda y: ct.roll(y, -1)[:-1],
    "pad": lambda y: ct.pad(y, 1, mode="edge")[2:],
    "tile": lambda y: ct.tile(y, 2)[1:4],
    "repeat": lambda y: ct.repeat(y, np.array([0, 1, 2, 1])),
    "tril": lambda y: ct.tril(y.reshape(2, 2), -1),
    "diagonal": lambda y: ct.diagonal(y.reshape(2, 2), 1),
    "trace": lambda y: ct.trace(y.reshape(2, 2)[::-1]),
    "einsum": lambda y: ct.einsum("ii->i", y.reshape(2, 2)[::-1]),
    "diff": lambda y: ct.diff(y)[1:],
    "row of a sum": lambda y: y.reshape(2, 2).sum(1)[1],
    "row of a max": lambda y: y.reshape(2, 2).max(1)[1],
    "row of a logsumexp": lambda y: ct.logsumexp(y.reshape(2, 2), 1)[1],
    "cumsum": lambda y: ct.cumsum(y[::-1])[:3],
    "further ops": lambda y: (ct.sin(y) * y / (1 + y) ** y).astype("complex128").real[1:],
    "ops after a pad": lambda y: ct.sin(ct.pad(y, 1))[2:],
    "item": lambda y: assigned(y, 0),
    "window": lambda y: assigned(y, slice(2)),
    "masked assignment": lambda y: assigned(y, AT_A_POLE == 0),
    "set": lambda y: y.at[np.array([0, 2])].set(1),
    "earlier of two writes": lambda y: ct.zeros(3).at[np.array([0, 0, 1, 2])].set(y),
    "segment": lambda y: ct.segment_sum(y, np.array([0, 1, 1, 1]), num_segments=2)[1],
    "filled diagonal": off_diagonal,
    "strided pool": lambda y: ct.nn.avg_pool(y[None, None, ::-1], 3, 3),
    "branch": lambda y: ct.cond(y[1] > 0, lambda a, b: b, lambda a, b: a, y[0], y[1]),
    "operand of a branch": lambda y: ct.cond(y[1] > 0, lambda: y[1], y.sum),
    "result of a branch": lambda y: ct.cond(y[1] > 0, ct.sin, ct.cos, y)[1:],
    "first carry": lambda y: ct.scan(lambda c, row: (row, None), y[0], y[1:])[0],
    "overwritten carry": lambda y: ct.scan(lambda c, row: (ct.sin(row), None), 0.0, y)[0],
    "last carry": lambda y: ct.scan(lambda c, row: (ct.sin(row), c), 0.0, y[::-1])[1],
    "stacked row": lambda y: ct.scan(lambda c, row: (c, row * row), 0.0, y)[1][1:],
    "steps not taken": lambda y: ct.while_loop(lambda c: c[0] > 0, lambda c: (c[0] - 1, c[1] + y[c[0]]), (3, 0.0))[1],
    "jitted helper": ct.jit(lambda y: y[1:]),
    "result of a checkpoint": lambda y: ct.checkpoint(ct.sin)(y)[1:],
    "lane": lambda y: ct.vmap(ct.sin)(y)[1:],
    "kernel, shifted": kernel("Y[i] = X[i + 1]"),
    "kernel, conditional": kernel("Y[i] = sin(X[i]) if i > 0 else 0"),
    "kernel, lookup": lambda y: ct.kernel("s += X[ids[i]] ** 2")(X=y, ids=REST),
    "result of a kernel": lambda y: kernel("Y[i] = X[i] * X[i]")(y)[1:],
}

BY_VALUE = {
    "max": ct.max,
    "min": lambda y: ct.min(-y),
    "maximum": lambda y: ct.maximum(y, -5),
    "minimum": lambda y: ct.minimum(5, -y),
    "fmax": lambda y: ct.fmax(y, -5),
    "clip": lambda y: ct.clip(y, -5, 5),
    "relu": ct.nn.relu,
    "sort": lambda y: ct.sort(y)[1:],
    "top_k": lambda y: ct.top_k(y, 2)[0],
    "median": ct.median,
    "max_pool": lambda y: ct.nn.max_pool(y[None, None], 2),
    "window": lambda y: ct.reduce_window(y, -np.inf, ct.maximum, (2,)),
    "scatter": lambda y: y.at[np.array([0])].max(-5),
    "scattered": lambda y: ct.zeros(2).at[np.array([0, 0, 1, 1])].max(y),
    "nan_to_num": lambda y: ct.nan_to_num(y, neginf=-7),
    "running max": lambda y: ct.scan(lambda c, row: (ct.maximum(c, row), None), -5.0, y)[0],
    "kernel, max": kernel("s max= X[i]"),
    "kernel, maximum": kernel("Y[i] = maximum(X[i], -5)"),
}
DROPS = BY_POSITION | BY_VALUE


def check(run, drop, inner, x):
    """The derivatives are those with a harmless constant in the dropped place."""

    def harmless(x):
        return ct.sum(drop(ct.concat([ct.full(1, -7.0), inner(x[1:])])) ** 2)

    with np.errstate(all="ignore"):
        found = run(derivatives(lambda x: ct.sum(drop(inner(x)) ** 2)))(x)
        assert_close(found, interpreted(derivatives(harmless))(x))


@interpreted_and_compiled
@pytest.mark.parametrize("name", DROPS)
def test_an_infinity_that_is_dropped(run, name):
    check(run, DROPS[name], ct.log, AT_A_POLE)


@pytest.mark.parametrize("name", BY_POSITION)
def test_a_nan_that_is_dropped(name):
    check(interpreted, BY_POSITION[name], ct.sqrt, OUTSIDE)


@interpreted_and_compiled
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.maximum(np.log(x), -5).sum(),
        lambda x: np.log(x).max(),
        lambda x: np.log(x)[1:].sum(),
        lambda x: np.log(x)[x > 0].sum(),
        lambda x: np.log(x).at[0].set(0).sum(),
        lambda x: np.clip(np.log(x), -5, 5).sum(),
        lambda x: np.where(x > 0, np.log(x), 0).sum(),
        lambda x: ct.kernel("s max= log(X[i])")(X=x),
        lambda x: ct.kernel("s += maximum(log(X[i]), -5)")(X=x),
        lambda x: ct.kernel("Y[i] = log(X[i])")(X=x)[1],
    ],
)
def test_an_element_that_is_dropped_gives_no_gradient(run, f):
    with np.errstate(all="ignore"):
        found = run(lambda x: (ct.grad(f)(x), ct.jacfwd(f)(x), ct.hessian(f)(x)))(np.array([0.0, 2.0]))
    assert_close(found, [np.array([0, 0.5]), np.array([0, 0.5]), np.diag([0, -0.25])])


@interpreted_and_compiled
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sqrt(np.where(x > 0, x, 0)).sum(),
        lambda x: np.sqrt(np.maximum(x, 0)).sum(),
        lambda x: np.sqrt(np.clip(x, 0, None)).sum(),
        lambda x: np.sqrt(ct.nn.relu(x)).sum(),
        lambda x: np.sqrt(x.at[0].set(0)).sum(),
        lambda x: np.sqrt(ct.pad(x[1:], 1)).sum(),
        lambda x: ct.kernel("s += sqrt(maximum(X[i], 0))")(X=x),
    ],
)
def test_forward_mode_through_a_clamp_before_a_root(run, f):
    found = run(lambda x: (ct.grad(f)(x), ct.jacfwd(f)(x)))(np.array([-1.0, 4.0]))
    assert_close(found, [np.array([0, 0.25])] * 2)


@interpreted_and_compiled
@pytest.mark.parametrize("checkpoints", [None, 1])
def test_a_discarded_last_carry_does_not_poison_the_gradient(run, checkpoints):
    def f(x):  # x + sqrt(x). The last carry, sqrt(-1), is thrown away.
        return ct.scan(lambda c, u: (ct.sqrt(c - u), c), x, np.array([0.0, 3.0]), checkpoints=checkpoints)[1].sum()

    assert_close(run(derivatives(f))(4.0), [6.0, 1.25, 1.25, [-1 / 32] * 3])
