"""Graphs that assign to variables."""

import numpy as np
import pytest

import cotan as ct
from tests.support.tensorflow_graphs import FLOAT, INT, Graph, uniform


def variable(g, name, first, op="VarHandleOp"):
    """With the initialiser that TensorFlow 1 writes, on which nothing depends."""
    handle = g.op(op, name=name, dtype=FLOAT, shape=np.shape(first))
    g.op("AssignVariableOp" if op == "VarHandleOp" else "Assign", handle, np.float32(first), name=f"{name}/Assign")
    return handle


@pytest.mark.parametrize("is_resource", [False, True])
def test_each_read_sees_the_writes_before_it(tmp_path, is_resource):
    g, x = Graph(), uniform(2, 2) + 2
    v, fed = variable(g, "v", np.ones((3, 2)), "VarHandleOp" if is_resource else "VariableV2"), g.input("x", (2, 2))
    state, reads, want = np.ones((3, 2), np.float32), [], []
    steps = [
        ("ScatterAdd", ([1, 1], fed), lambda: np.add.at(state, [1, 1], x)),
        ("ScatterDiv", ([0, 0], fed), lambda: np.divide.at(state, [0, 0], x)),
        ("ScatterUpdate", ([2, 0], fed), lambda: state.__setitem__([2, 0], x)),
        ("ScatterNdSub", ([[1], [2]], fed), lambda: np.subtract.at(state, [1, 2], x)),
        ("StridedSliceAssign", ([0], [3], [2], fed), lambda: state.__setitem__(slice(0, 3, 2), x)),
    ]
    for op, operands, change in steps:
        write = g.op(f"Resource{op}" if is_resource else op, v, *operands, after=reads[-1:])
        reads.append(g.ReadVariableOp(v, after=[write]) if is_resource else g.Mul(v, 1.0, after=[write]))
        change()
        want.append(state.copy())
    found = g.load(tmp_path, *reads, "v")({"x": x})
    np.testing.assert_allclose(list(found.values()), [*want, state], rtol=1e-6)


def test_writes_in_branches_of_nested_loops_and_their_gradient(tmp_path):
    g = Graph()
    v, x, n = variable(g, "v", 0.5), g.input("x"), g.input("n", dtype=INT)

    def inner(j, h):
        write = g.AssignAddVariableOp(v, g.Sin(h))
        return [g.Mul(h, g.ReadVariableOp(v, after=[write]))]

    def outer(i, h):
        def halve():
            return g.Identity(h, after=[g.AssignVariableOp(v, g.Mul(g.ReadVariableOp(v, after=[g.Identity(h)]), 0.5))])

        return [g.cond(g.Equal(g.FloorMod(i, 2), 0), lambda: g.repeat(2, inner, h)[0], halve)]

    (h,) = g.repeat(n, outer, x)
    model = g.load(tmp_path, y := g.AddV2(h, g.ReadVariableOp(v, after=[h])))

    def plain(h, n):
        v = 0.5
        for i in range(n):
            for _ in range(0 if i % 2 else 2):
                v = v + np.sin(h)
                h = h * v
            v = v * 0.5 if i % 2 else v
        return h + v

    for n in 0, 5:
        value, slope = ct.value_and_grad(lambda x, n=n: model({"x": x, "n": n})[y])(np.float32(0.3))
        np.testing.assert_allclose([value, slope], [plain(0.3, n), plain(0.3 + 1e-20j, n).imag * 1e20], rtol=1e-4)


def test_state_that_the_next_call_needs_is_an_output(tmp_path):
    g = Graph()
    total, calls, x = variable(g, "total", [0, 0]), variable(g, "calls", 0), g.input("x", (2,))
    writes = g.AssignAddVariableOp(total, x), g.AssignAddVariableOp(calls, 1.0)
    g.Neg(g.ReadVariableOp(total, after=writes), name="y")
    model = g.load(tmp_path)
    assert list(model.outputs) == ["y", "total:new"] and not model.trainable

    def step(total, x):
        out = model({"x": x}, {"total": total})
        return out["total:new"], out["y"]

    assert ct.scan(step, model.params["total"], np.ones((3, 2), np.float32))[1][:, 0].tolist() == [-1, -2, -3]


def test_handles_of_one_name_are_one_variable_which_needs_a_value_before_it_is_read(tmp_path):
    g = Graph()
    a, b = (g.VarHandleOp(dtype=FLOAT, shape=(), shared_name="v") for _ in range(2))
    y = g.ReadVariableOp(b, after=[g.AssignVariableOp(a, x := g.input("x"))])
    early = g.ReadVariableOp(b, after=[g.AssignAddVariableOp(a, x)])
    assert g.load(tmp_path, y)({"x": 3.0})[y] == 3
    with pytest.raises(ct.UnsupportedError, match="no value for the variables"):
        g.load(tmp_path, early)
