"""TensorFlow's ops against NumPy, where their meaning is TensorFlow's own. The corpus holds the common ones."""

import numpy as np
import pytest

import cotan as ct
from tests.support.tensorflow_graphs import FLOAT, INT, Graph, uniform

X, IMAGE = uniform(4, 6), uniform(2, 5, 6, 4)
WHOLE = np.array([-7, 7, 5, -9], np.int32)
IDS = np.array([0, 0, 2, 2], np.int32)


def windows(x, size, stride, padding, fill=0):
    x = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, size, (1, 2))[:, ::stride, ::stride]


def convolved(x, w):
    """With stride 2 and SAME padding, for a 3 by 3 filter on `IMAGE`."""
    return np.einsum("nhwcij,ijco->nhwo", windows(x, (3, 3), 2, [(1, 1), (0, 1)]), w)


def nchw(g, op, x, *rest, **attributes):
    return g.Transpose(g.op(op, g.Transpose(x, [0, 3, 1, 2]), *rest, data_format="NCHW", **attributes), [0, 2, 3, 1])


FILTER, HALF = uniform(3, 3, 4, 2), uniform(3, 3, 2, 4)
SAME = {"strides": [1, 2, 2, 1], "padding": "SAME"}
POOLED = windows(IMAGE, (3, 3), 2, [(1, 1), (0, 1)], np.nan)
LOWEST = np.finfo(np.float32).min

CASES = {
    "nchw conv": (
        IMAGE,
        lambda g, x: nchw(g, "Conv2D", x, FILTER, strides=[1, 1, 2, 2], padding="SAME"),
        convolved(IMAGE, FILTER),
    ),
    "grouped conv": (
        IMAGE,
        lambda g, x: g.Conv2D(x, HALF, **SAME),
        np.concatenate([convolved(IMAGE[..., at : at + 2], HALF[..., at : at + 2]) for at in (0, 2)], -1),
    ),
    "3-d conv": (
        IMAGE[:, None],
        lambda g, x: g.Conv3D(x, FILTER[None], strides=[1, 1, 2, 2, 1], padding="SAME"),
        convolved(IMAGE, FILTER)[:, None],
    ),
    "nchw average": (
        IMAGE,
        lambda g, x: nchw(g, "AvgPool", x, ksize=[1, 1, 3, 3], strides=[1, 1, 2, 2], padding="SAME"),
        np.nanmean(POOLED, (4, 5)),
    ),
    "pool by tensors": (
        IMAGE,
        lambda g, x: g.MaxPoolV2(x, [1, 3, 3, 1], [1, 2, 2, 1], padding="SAME"),
        np.nanmax(POOLED, (4, 5)),
    ),
    "pool over depth": (
        IMAGE,
        lambda g, x: g.MaxPool(x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"),
        IMAGE.reshape(2, 5, 6, 2, 2).max(-1),
    ),
    "nchw bias": (IMAGE, lambda g, x: nchw(g, "BiasAdd", x, X[:, 0].copy()), IMAGE + X[:, 0]),
    "batch norm trains by default": (
        IMAGE,
        lambda g, x: g.FusedBatchNorm(x, [2.0] * 4, [1.0] * 4, np.zeros(0, np.float32), np.zeros(0, np.float32)),
        2 * (IMAGE - IMAGE.mean((0, 1, 2))) / np.sqrt(IMAGE.var((0, 1, 2)) + 1e-4) + 1,
    ),
    "integers divide toward zero": (WHOLE, lambda g, x: g.Div(x, 2), np.int32([-3, 3, 2, -4])),
    "an integer mean too": (WHOLE, lambda g, x: g.Mean(g.Sub(x, [0, 0, 0, 1]), 0), np.int32(-1)),
    "shifts are clamped": (WHOLE, lambda g, x: g.RightShift(x, [1, -3, 40, 40]), np.int32([-4, 7, 0, -1])),
    "a vector selects rows": (
        X,
        lambda g, x: g.Select([True, False, False, True], x, g.Neg(x)),
        X * np.float32([[1], [-1], [-1], [1]]),
    ),
    "an empty sorted segment is 0": (
        X,
        lambda g, x: g.SegmentMin(x, IDS),
        np.stack([X[:2].min(0), 0 * X[0], X[2:].min(0)]),
    ),
    "an empty unsorted one is lowest": (
        X,
        lambda g, x: g.UnsortedSegmentMax(x, [1, -1, 1, -1], 2),
        np.stack([np.full(6, LOWEST), X[::2].max(0)]),
    ),
    "gather with batch axes": (
        IMAGE,
        lambda g, x: g.GatherV2(x, [[5, 0, 1], [2, 2, 3]], 2, batch_dims=1),
        np.stack([IMAGE[0][:, [5, 0, 1]], IMAGE[1][:, [2, 2, 3]]]),
    ),
    "every mask of a slice": (
        IMAGE,
        lambda g, x: g.StridedSlice(
            x,
            [-1, 0, 0, 9],
            [0, 0, 0, 0],
            [1, 1, 1, -2],
            shrink_axis_mask=1,
            new_axis_mask=2,
            ellipsis_mask=4,
            end_mask=8,
        ),
        IMAGE[-1, None, ..., 9::-2],
    ),
    "a shape from data": (
        X,
        lambda g, x: g.Reshape(x, g.Pack(g.Cast(g.Ceil(g.AddV2(g.Max(x, [0, 1]), 2.0)), DstT=INT), -1, 2)),
        X.reshape(3, 4, 2),
    ),
    "exclusive reversed product": (
        X,
        lambda g, x: g.Cumprod(x, 1, exclusive=True, reverse=True),
        np.stack([X[:, at + 1 :].prod(1) for at in range(6)], 1),
    ),
    "unique keeps the order": (np.int32([4, 1, 4, 0, 1]), lambda g, x: g.Unique(x) + ":1", np.int32([0, 1, 0, 2, 1])),
    "no NaN from a zero": (X, lambda g, x: g.DivNoNan(x, g.ZerosLike(x)), 0 * X),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """All the cases as one model, with every axis of every input unknown."""
    g, feeds, outputs = Graph(), {}, {}
    for at, (name, (x, build, _)) in enumerate(CASES.items()):
        feeds[f"x{at}"] = x
        outputs[name] = build(g, g.input(f"x{at}", [-1] * x.ndim, FLOAT if x.dtype.kind == "f" else INT))
    found = g.load(tmp_path_factory.mktemp("ops"), *outputs.values())(feeds)
    return {name: found[tensor] for name, tensor in outputs.items()}


@pytest.mark.parametrize("name", CASES)
def test_op(results, name):
    np.testing.assert_allclose(results[name], CASES[name][2], rtol=1e-4, atol=1e-5, strict=True)


def test_an_unknown_axis_broadcasts_and_an_index_is_checked(tmp_path):
    g = Graph()
    y = g.GatherV2(g.Mul(g.input("a", [-1]), g.input("b", [-1])), g.input("i", dtype=INT), 0, name="picked")
    model = g.load(tmp_path, y)
    assert model({"a": [2.0], "b": [1.0, 4.0], "i": 1})[y] == 8
    with pytest.raises(IndexError, match="GatherV2: the index -1 .* in 'picked'"):
        model({"a": [2.0], "b": [1.0, 4.0], "i": -1})
    with pytest.raises(ValueError, match="Mul node .* do not broadcast"):
        model({"a": [2.0, 1.0, 0.0], "b": [1.0, 4.0], "i": 0})


def test_the_gradient_of_a_norm_is_0_at_0(tmp_path):
    g = Graph()
    model = g.load(tmp_path, y := g.EuclideanNorm(g.input("x", [2, 2]), 1))
    slopes = ct.grad(lambda x: model({"x": x})[y].sum())(np.float32([[0, 0], [3, 4]]))
    np.testing.assert_allclose(slopes, [[0, 0], [0.6, 0.8]], rtol=1e-6)


def test_a_short_list_of_values_repeats_its_last(tmp_path):
    g = Graph()
    tensor = g[g.constant(np.zeros((2, 2), np.float32), "c")].attr["value"].tensor
    tensor.ClearField("tensor_content")
    tensor.float_val[:] = [1, 2]
    np.testing.assert_array_equal(g.load(tmp_path, "c").params["c"], [[1, 2], [2, 2]])
