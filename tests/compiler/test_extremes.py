"""The gradient of `min` over distances costs one term for each row, and ties still share it."""

import numpy as np
import pytest

import cotan as ct
from cotan._ops.indexing import Gather, Scatter
from cotan._transforms.control.branch import Branch

rng = np.random.default_rng(0)
POINTS, CENTRES = rng.normal(size=(600, 3)), rng.normal(size=(32, 3))


def squares(p, c):
    return ((p[:, None] - c) ** 2).sum(-1)


def chamfer(p, c):
    d = ct.sqrt(squares(p, c))
    return d.min(1).mean() + 3 * d.min(0).mean()


COSTS = {
    "k-means": lambda p, c: ct.sin(squares(p, c).min(1)).sum(),
    "chamfer": chamfer,
    "farthest in L1": lambda p, c: (abs(p[:, None] - c).sum(-1).T.max(0) ** 2).sum(),
    "weighted": lambda p, c: ((p[:, None] - c) ** 2 * c[0] * p[:, None, :1]).sum(-1).min(1).sum(),
    "short axis first": lambda p, c: ((p.T[:, :, None] - c.T[:, None]) ** 2).sum(0).min(1).sum(),
    "batched": lambda p, c: ct.vmap(chamfer)(ct.stack([p, p + 1]), ct.stack([c, c * 2])).prod(),
}


def agree(got, want, tolerance=1e-11):
    for a, b in zip(ct.tree.leaves(got), ct.tree.leaves(want), strict=True):
        np.testing.assert_allclose(np.asarray(a), np.asarray(b), rtol=tolerance, atol=tolerance, strict=True)


def branches(f):
    graph = f._compiled(next(iter(f._variants.values()))[0]).graph
    return [node.op for node in graph.walk() if isinstance(node.op, Branch)]


@pytest.mark.parametrize("name", COSTS)
@np.errstate(all="ignore")
def test_gradients_are_the_eager_ones(name):
    gradient = ct.grad(COSTS[name], (0, 1))
    compiled = ct.jit(gradient)
    tied, with_nan, far = CENTRES.copy(), POINTS.copy(), CENTRES.copy()
    tied[7], with_nan[5, 1], far[3] = tied[20], np.nan, 1e200
    for p, c in [(POINTS, CENTRES), (POINTS, tied), (with_nan, CENTRES), (POINTS, far)]:
        agree(compiled(p, c), gradient(p, c))
    assert branches(compiled)


def test_ties_share_equally():
    gradient = ct.jit(ct.grad(lambda c: squares(POINTS, c).min(1).sum()))(np.zeros((32, 3)))
    agree(gradient, np.tile(-2 * POINTS.sum(0) / 32, (32, 1)))


def test_without_ties_nothing_of_the_size_of_the_distances_is_computed():
    f = ct.jit(ct.grad(COSTS["k-means"], 1))
    f(POINTS, CENTRES)
    ((_, sparse),) = (op.branches for op in branches(f))
    assert {Gather, Scatter} <= {type(node.op) for node in sparse.nodes}
    assert max(value.type.size for node in sparse.nodes for value in node.outputs) == POINTS.size


def test_symbolic_sizes():
    gradient = ct.grad(lambda p, c: squares(p, c).min(1, initial=9.0).sum(), (0, 1))
    compiled = ct.jit(gradient, shapes={"p": "n 3", "c": "k 3"})
    for n, k in [(600, 32), (0, 4), (5, 1), (3, 0)]:
        agree(compiled(POINTS[:n], CENTRES[:k]), gradient(POINTS[:n], CENTRES[:k]))
    assert branches(compiled)


def test_in_a_loop_in_float32_and_to_second_order():
    slope = ct.grad(chamfer, 1)

    def descend(p, c):
        return ct.fori_loop(0, 3, lambda _, c: c - 0.1 * slope(p, c), c)

    def curvature(p, c):
        return ct.grad(lambda c: (slope(p, c) ** 2).sum())(c), ct.jvp(lambda c: slope(p, c), (c,), (c,))

    p, c = POINTS.astype(np.float32), CENTRES.astype(np.float32)
    want = ct.asarray(c)
    for _ in range(3):
        want = want - 0.1 * slope(p, want)
    agree(ct.jit(descend)(p, c), want, 1e-5)
    agree(ct.jit(curvature)(POINTS, CENTRES), curvature(POINTS, CENTRES))


def test_ties_among_narrow_integers_are_counted_without_wrapping():
    scores = np.ones((80, 300, 1), np.int8)
    scores[:, 7] = scores[3, :257] = 0
    weights = np.random.default_rng(0).random((80, 1, 8))

    def shares(scores, weights):
        return np.where(scores == scores.min(1, keepdims=True), weights, 0).sum(0)

    np.testing.assert_allclose(ct.jit(shares)(scores, weights), shares(scores, weights))
