"""Convolutions, pools and affine views against direct loops, on seeded random settings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cotan as ct
from cotan import nn
from cotan._ir.graph import TensorType
from cotan._ops.creation import as_tensor
from cotan._ops.windows import Affine, OverlapAdd
from cotan._statements.tree import Buffer


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


def visits(lengths, window, stride, padding, dilation, input_dilation):
    """The shape of the result, and each (position, tap, source) that does not fall on a zero."""
    spread = [(n - 1) * step + 1 for n, step in zip(lengths, input_dilation)]
    spans = [(k - 1) * d + 1 for k, d in zip(window, dilation)]
    if padding == "same":
        totals = [max((-(-n // s) - 1) * s + span - n, 0) for n, s, span in zip(spread, stride, spans)]
        padding = [(total // 2, total - total // 2) for total in totals]
    shape = [max((n + sum(pad) - span) // s + 1, 0) for n, pad, span, s in zip(spread, padding, spans, stride)]
    found = []
    for position in np.ndindex(*shape):
        for tap in np.ndindex(*window):
            at = np.multiply(position, stride) + np.multiply(tap, dilation) - [pad[0] for pad in padding]
            if np.all((at >= 0) & (at < spread) & (at % input_dilation == 0)):
                found.append((position, tap, tuple(at // input_dilation)))
    return shape, found


def direct_conv(x, w, bias, groups, rng, **settings):
    """The result, a cotangent, and the gradients of the data, the filters and the bias."""
    shape, found = visits(x.shape[2:], w.shape[2:], **settings)
    y = np.zeros((len(x), len(w), *shape)) + bias.reshape(-1, *[1] * len(shape))
    dy, dx, dw = rng.normal(size=y.shape), np.zeros_like(x), np.zeros_like(w)
    for o in range(len(w)):
        first = o // (len(w) // groups) * w.shape[1]
        channels = slice(first, first + w.shape[1])
        for position, tap, source in found:
            y[:, o, *position] += x[:, channels, *source] @ w[o, :, *tap]
            dx[:, channels, *source] += np.outer(dy[:, o, *position], w[o, :, *tap])
            dw[o, :, *tap] += dy[:, o, *position] @ x[:, channels, *source]
    return y, dy, (dx, dw, dy.sum(axis=(0, *range(2, y.ndim))))


def random_conv(seed):
    rng = np.random.default_rng(seed)
    rank, groups = 1 + seed % 3, int(rng.integers(1, 4))

    def draw(low, high):
        return tuple(map(int, rng.integers(low, high + 1, rank)))

    settings = {
        "stride": draw(1, 3),
        "padding": "same" if seed % 4 == 0 else list(zip(draw(-1, 3), draw(-1, 3))),
        "dilation": draw(1, 2),
        "input_dilation": draw(1, 1 + seed % 2),
    }
    batch, channels, filters = rng.integers(1, 4, 3)
    x = rng.normal(size=(batch, groups * channels, *draw(2, [19, 8, 5][rank - 1])))
    w = rng.normal(size=(groups * filters, channels, *draw(1, 3)))
    return rng, (x, w, rng.normal(size=len(w))), {"groups": groups, **settings}


def value_and_pullback(function):
    def both(dy, *inputs):
        y, pullback = ct.vjp(function, *inputs)
        return y, pullback(dy)

    return both


@pytest.mark.parametrize("seed", range(60))
def test_conv_and_its_gradients_match_direct_loops(seed):
    rng, inputs, settings = random_conv(seed)
    y, dy, gradients = direct_conv(*inputs, rng=rng, **settings)
    run = value_and_pullback(lambda *inputs: nn.conv(*inputs, **settings))
    for variant in (run, ct.jit(run)) if seed < 24 else (run,):
        actual, actual_gradients = variant(dy, *inputs)
        for a, b in zip((actual, *actual_gradients), (y, *gradients)):
            close(a, b)


@pytest.mark.parametrize("seed", range(30))
def test_conv_transpose_is_the_data_gradient(seed):
    rng, (x, w, bias), settings = random_conv(seed)
    settings |= {"input_dilation": (1,) * (x.ndim - 2), "padding": [(seed % 3 + 2, 2)] * (x.ndim - 2)}
    _, dy, (dx, _, _) = direct_conv(x, w, bias, rng=rng, **settings)
    del settings["input_dilation"]
    reached = np.subtract(dy.shape[2:], 1) * settings["stride"] + np.subtract(w.shape[2:], 1) * settings["dilation"]
    extra = np.array(x.shape[2:]) + seed % 3 + 3 - reached
    close(nn.conv_transpose(dy, w, output_padding=extra, **settings), dx)


@pytest.mark.parametrize(("window", "stride"), [(3, 2), (1, 2), (4, 3), (2, 1)])
def test_conv_transpose_same_undoes_the_shape_of_conv(window, stride):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(1, 2, 4 * stride)), rng.normal(size=(3, 2, window))
    settings = {"stride": (stride,), "padding": "same", "dilation": (1,)}
    _, dy, (dx, _, _) = direct_conv(x, w, np.zeros(3), 1, rng, input_dilation=(1,), **settings)
    close(nn.conv_transpose(dy, w, **settings), dx)


@pytest.mark.parametrize("seed", [1, 3, 4, 7])
def test_conv_to_second_order(seed):
    _, inputs, settings = random_conv(seed)
    ct.check_grads(lambda *inputs: nn.conv(*inputs, **settings) ** 2, inputs, order=2)


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_conv_under_vmap(axes):
    rng, inputs, settings = random_conv(4)
    inputs = [x if axis is None else rng.normal(size=(3, *x.shape)) for x, axis in zip(inputs, axes)]
    lanes = [nn.conv(*[x if a is None else x[i] for x, a in zip(inputs, axes)], **settings) for i in range(3)]
    mapped = ct.vmap(lambda x, w: nn.conv(x, w, **settings), in_axes=axes)
    close(mapped(*inputs), np.stack(lanes))
    close(ct.jit(mapped)(*inputs), np.stack(lanes))


@pytest.mark.parametrize("padding", ["same", "valid", [(2, -1)]])
def test_one_compilation_serves_every_length(padding):
    rng = np.random.default_rng(0)
    w = rng.normal(size=(3, 2, 3))

    def loss(x, w):
        y = nn.conv(x, w, stride=2, padding=padding)
        return ct.sum(nn.max_pool(y, 2, padding="same") ** 2) + ct.sum(nn.avg_pool(y, 3, 1, 1) ** 2)

    eager = ct.value_and_grad(loss, (0, 1))
    compiled = ct.jit(lambda x, w: eager(x, w), shapes={"x": "batch 2 time"})
    for batch, time in [(2, 9), (1, 16), (3, 1), (2, 0), (0, 5), (2, 4)]:
        x = rng.normal(size=(batch, 2, time))
        for actual, expected in zip(ct.tree.leaves(compiled(x, w)), ct.tree.leaves(eager(x, w))):
            close(actual, expected)
    assert compiled.cache_info().traces == 1


def test_conv_keeps_dtypes_and_conjugates():
    x, w = np.arange(6).reshape(1, 1, 6), np.array([[[1, -2]]])
    assert_array_equal(nn.conv(x, w), [[[-2, -3, -4, -5, -6]]], strict=True)
    for dtype in (np.float16, ct.bfloat16, np.float32):
        assert nn.conv(x.astype(dtype), w.astype(dtype), padding=1).dtype == dtype
        assert nn.max_pool(x.astype(dtype), 2, padding=1).dtype == nn.avg_pool(x.astype(dtype), 2).dtype == dtype
    dx, dw = ct.vjp(nn.conv, np.full((1, 1, 1), 1 + 2j), np.full((1, 1, 1), 3j))[1](np.ones((1, 1, 1), complex))
    assert (complex(dx), complex(dw)) == (-3j, 1 - 2j)


@pytest.mark.parametrize("seed", range(18))
def test_pools_match_direct_loops_with_ties(seed):
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 3
    window = tuple(map(int, rng.integers(2, 6 if rank < 3 else 4, rank)))
    stride = window if seed % 2 else tuple(map(int, rng.integers(1, 4, rank)))
    padding = [tuple(map(int, rng.integers(0, 2, 2))) for _ in window]
    x = rng.integers(-3, 0, (2, 2, *rng.integers(5, 9, rank))).astype(float)
    shape, found = visits(x.shape[2:], window, stride, padding, (1,) * rank, (1,) * rank)
    largest, totals, counts = np.full((2, 2, *shape), -np.inf), np.zeros((2, 2, *shape)), np.zeros(shape)
    dy, d_max, d_mean, winners = rng.normal(size=largest.shape), np.zeros_like(x), np.zeros_like(x), {}
    for position, _, source in found:
        totals[..., *position] += x[..., *source]
        counts[position] += 1
        d_mean[..., *source] += dy[..., *position] / np.prod(window)
        for row in np.ndindex(2, 2):
            if x[row + source] > largest[row + position]:
                largest[row + position], winners[row + position] = x[row + source], row + source
    for position, source in winners.items():
        d_max[source] += dy[position]

    def run(x):
        pools = [lambda x, pool=pool: pool(x, window, stride, padding) for pool in (nn.max_pool, nn.avg_pool)]
        results = [value_and_pullback(pool)(dy, x) for pool in pools]
        return results, nn.avg_pool(x, window, stride, padding, count_include_pad=False)

    expected = largest, d_max, totals / np.prod(window), d_mean, totals / counts
    for variant in (run, ct.jit(run)):
        for a, b in zip(ct.tree.leaves(variant(x)), expected, strict=True):
            close(a, b)


def test_max_pool_passes_nan_on():
    x = np.array([[[1.0, np.nan, np.nan, 5.0, 2.0, 2.0]]])
    run = value_and_pullback(lambda x: nn.max_pool(x, 2))
    for variant in (run, ct.jit(run)):
        y, (dx,) = variant(np.ones((1, 1, 3)), x)
        assert_array_equal(y, [[[np.nan, np.nan, 2]]])
        assert_array_equal(dx, [[[0, 1, 1, 0, 1, 0]]])


@pytest.mark.parametrize("seed", range(8))
def test_overlap_add_is_the_transpose_of_any_affine_view(seed):
    rng = np.random.default_rng(seed)
    ops, inputs, expected = [], [], []
    for _ in range(6):
        view = tuple(map(int, rng.integers(1, 5, rng.integers(1, 4))))
        steps = rng.choice([0, 0, 1, 1, -1, 2, -3, 4], (rng.integers(1, 4), len(view)))
        offsets = np.tensordot(steps, np.indices(view), 1).reshape(len(steps), -1)
        starts = rng.integers(0, 2, len(steps)) - offsets.min(axis=1)
        index = tuple(offsets + starts[:, None])
        x, dy = rng.normal(size=starts + offsets.max(axis=1) + 2), rng.normal(size=view)
        dx = np.zeros_like(x)
        np.add.at(dx, index, dy.ravel())
        ops.append(Affine(tuple(starts.tolist()), tuple(map(tuple, steps.tolist())), view))
        inputs.append((dy, x))
        expected += [x[index].reshape(view), dx]

    def run(inputs):
        return [value_and_pullback(op)(dy, as_tensor(x)) for op, (dy, x) in zip(ops, inputs)]

    for variant in (run, ct.jit(run)):
        for a, b in zip(ct.tree.leaves(variant(inputs)), expected, strict=True):
            close(a, b)


@pytest.mark.parametrize(("stride", "combiner"), [(3, None), (4, None), (2, "add")])
def test_overlap_add_is_a_gather_that_folds_only_where_windows_overlap(stride, combiner):
    out, windows = (Buffer(TensorType(shape, np.dtype(float))) for shape in [(40,), (9, 3)])
    (statement,) = OverlapAdd((0,), ((stride, 1),), (40,)).lower([out], windows)
    assert (statement.combiner, statement.update, statement.work) == (combiner, False, 120 if combiner else 40)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"groups": 2}, r"\[1, 4, 5\] and the filters \[6, 4, 2\] do not fit with groups=2"),
        ({"stride": 0}, "stride must be positive"),
        ({"dilation": (1, 2)}, "dilation has 2 entries for 1 axes"),
        ({"padding": "full"}, "'same', 'valid' or numbers"),
        ({"padding": [(1, 2, 3)]}, "does not fit 1 axes"),
        ({"bias": np.ones(5)}, r"bias: \[5\] does not match \[6\]"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        nn.conv(np.ones((1, 4, 5)), np.ones((6, 4, 2)), **settings)
