"""Many ops on short rows run as one loop, with nothing between them in memory."""

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close, normal

TURN = normal(3, 3, seed=3)


def project(camera, point):
    axis = camera[:3] / ct.linalg.norm(camera[:3])
    offset = TURN @ (point - camera[3:6])
    turned = ct.linalg.cross(axis, offset)[::-1] * ct.sin(camera[6]) + axis * (axis @ offset)
    return turned[:2] / (9 + turned.max() ** 2)


jacobians = ct.vmap(ct.jacrev(project, (0, 1)))


def rows(count):
    return normal(count, 7), normal(count, 3, seed=1)


@pytest.mark.parametrize("count", [2000, 2001])
@pytest.mark.parametrize("f", [jacobians, ct.vmap(project)], ids=["jacobians", "values"])
def test_only_the_results_take_memory(f, count):
    compiled, arguments = ct.jit(f), rows(count)
    results = compiled(*arguments)
    assert_close(results, f(*arguments))
    assert compiled.explain(*arguments).peak_bytes < 4096 + sum(x.nbytes for x in ct.tree.leaves(results))


def test_symbolic_rows():
    compiled = ct.jit(lambda cameras, points: jacobians(cameras, points), shapes={"cameras": "n 7", "points": "n 3"})
    for count in (0, 1, 3, 300):
        assert_close(compiled(*rows(count)), jacobians(*rows(count)))
    assert "loop(" in str(compiled.explain(*rows(5)).graph)


def test_ops_across_rows_stay_outside():
    def f(cameras, points):
        _, slopes = jacobians(cameras, points)
        moved = points[::-1] - slopes.mean((0, 1)) + ct.roll(slopes[:, 0], 1, 0)
        return slopes, ct.vmap(project)(cameras, moved), ct.vmap(project)(cameras[1:], moved[:-1]), np.cumsum(moved, 0)

    compiled = ct.jit(f)
    assert_close(compiled(*rows(512)), f(*rows(512)))
    assert str(compiled.explain(*rows(512)).graph).count("loop(") >= 2


def test_a_few_ops_stay_kernels():
    compiled = ct.jit(ct.vmap(lambda p: ct.exp(p) / ct.linalg.norm(p)))
    assert "loop(" not in str(compiled.explain(normal(2000, 3)).graph)
