"""Loops, conds and lists of both generations, against the same computation written in Python."""

import numpy as np
import pytest

import cotan as ct
from tests.support.tensorflow_graphs import BOOL, FLOAT, INT, Graph, uniform

W = uniform(3, 3)


def check(model, reference, *runs):
    """The model's one output, and its gradient in `x` and in the params, equal those of `reference`."""
    (name,) = model.outputs
    for feeds in runs:

        def imported(x, params, feeds=feeds):
            return model(feeds | {"x": x}, params)[name]

        def written(x, params, feeds=feeds):
            return reference(**feeds | {"x": x}, **params)

        (y, pullback), (expected, pull_expected) = (ct.vjp(f, feeds["x"], model.trainable) for f in (imported, written))
        np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-6, strict=True)
        seed = uniform(*y.shape)
        for got, want in zip(ct.tree.leaves(pullback(seed)), ct.tree.leaves(pull_expected(seed)), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-5, strict=True)


def ops_of(model, name):
    return [node.op for node in model._definition.general_graph.graph.walk() if node.op.name == name]


def runs(*counts):
    return [{"x": uniform(2, 3), "n": count} for count in counts]


def start():
    g = Graph()
    return g, g.input("x", [-1, 3]), g.input("n", dtype=INT)


def test_loops_and_conds_nest_in_any_order(tmp_path):
    g, x, n = start()

    def inner(j, h):
        positive = g.Greater(g.Sum(h, [0, 1]), 0.0)
        return [g.cond(positive, lambda: g.Tanh(g.MatMul(h, g.constant(W, "w"))), lambda: g.Sub(x, h))]

    def outer(i, h):
        return [g.cond(g.Equal(g.FloorMod(i, 2), 1), lambda: g.repeat(i, inner, h)[0], lambda: g.Sin(h))]

    def reference(x, n, w):
        h = x
        for i in range(n):
            for _ in range(i if i % 2 else 0):
                h = ct.tanh(h @ w) if h.sum() > 0 else x - h
            h = h if i % 2 else ct.sin(h)
        return h if n > 1 else -x

    y = g.cond(g.Greater(n, 1), lambda: g.repeat(n, outer, x)[0], lambda: g.Neg(x))
    check(g.load(tmp_path, y), reference, *runs(0, 4, 6))


def test_sibling_loops_with_one_frame_name_stay_apart(tmp_path):
    g, x, n = start()
    (a,) = g.repeat(n, lambda i, h: [g.Sin(h)], x)
    (b,) = g.repeat(2, lambda i, h: [g.Mul(h, a)], x)
    check(g.load(tmp_path, b), lambda x, n: x * (ct.sin(x) if n else x) ** 2, *runs(0, 1))


def test_the_body_reads_a_value_from_the_predicate(tmp_path):
    g, x, _ = start()
    norms = []

    def small(h):
        norms.append(g.Sum(g.Square(h), [0, 1]))
        return g.Less(norms[0], 50.0)

    def reference(x):
        while (norm := ct.sum(x * x)) < 50:
            x = x * ct.sqrt(norm) + x
        return x

    (y,) = g.loop(small, lambda h: [g.AddV2(g.Mul(h, g.Sqrt(norms[0])), h)], [x])
    check(g.load(tmp_path, y), reference, {"x": uniform(2, 3)}, {"x": 99 * uniform(2, 3)})


def test_a_carry_grows(tmp_path):
    g, x, n = start()
    (y,) = g.repeat(n, lambda i, h: [g.ConcatV2(h, g.Sin(g.Sum(h, 0, keep_dims=True)), 0)], x)

    def reference(x, n):
        for _ in range(n):
            x = ct.concat([x, ct.sin(x.sum(0, keepdims=True))])
        return x

    check(g.load(tmp_path, y), reference, *runs(0, 3))


def test_a_cond_that_reads_the_inside_of_another_on_its_predicate(tmp_path):
    """TensorFlow's gradient of a cond is wired so."""
    g, x, n = start()
    taken = g.Greater(n, 0)
    switch = g.raw("Switch", x, taken)
    inside = g.Exp(f"{switch}:1")
    again = g.raw("Switch", g.Sin(g.raw("Merge", switch, inside)), taken)
    y = g.raw("Merge", g.Mul(f"{again}:1", inside), again)
    check(g.load(tmp_path, y), lambda x, n: ct.sin(ct.exp(x)) * ct.exp(x) if n else ct.sin(x), *runs(0, 1))


def test_the_results_of_a_cond_share_one_branch(tmp_path):
    g, x, _ = start()
    switch = g.raw("Switch", x, g.Greater(g.Sum(x, [0, 1]), 0.0))
    expensive = g.Exp(f"{switch}:1")
    first, second = g.raw("Merge", switch, expensive), g.raw("Merge", g.Neg(expensive), g.Sin(switch))
    model = g.load(tmp_path, g.AddV2(g.Cos(first), second), f"{second}:1")
    assert len(ops_of(model, "branch")) == len(ops_of(model, "exp")) == 1
    assert [int(model({"x": np.full((1, 3), value)})[f"{second}:1"]) for value in (1.0, -1.0)] == [0, 1]


def test_an_untaken_branch_neither_fails_nor_spoils_the_gradient(tmp_path):
    g, x, n = start()
    y = g.cond(g.Less(n, 2), lambda: g.Sqrt(g.Abs(g.GatherV2(x, n, 0))), lambda: g.Sum(x, 0))
    check(g.load(tmp_path, y), lambda x, n: ct.sqrt(abs(x[n])) if n < 2 else x.sum(0), *runs(1, 7))


def scan_graph():
    g = Graph()
    x, w = g.input("x", [-1, 2, 3]), g.constant(W, "w")
    steps = g.StridedSlice(g.Shape(x), [0], [1], [1], shrink_axis_mask=1)
    source, target = (g.TensorArrayV3(steps, dtype=FLOAT) for _ in range(2))
    filled = g.TensorArrayScatterV3(source, g.Range(0, steps, 1), x, f"{source}:1")

    def step(i, h, flow):
        h = g.Tanh(g.AddV2(h, g.MatMul(g.TensorArrayReadV3(source, i, filled), w)))
        return h, g.TensorArrayWriteV3(target, i, h, flow)

    _, flow = g.repeat(steps, step, np.zeros((2, 3), np.float32), f"{target}:1")
    return g, g.TensorArrayGatherV3(target, g.Range(0, g.TensorArraySizeV3(target, flow), 1), flow)


def test_a_counted_loop_over_lists_becomes_a_scan(tmp_path):
    g, y = scan_graph()
    model = g.load(tmp_path, y)
    (loop,) = ops_of(model, "loop")
    assert not loop.conditional and not ops_of(model, "gather") and not ops_of(model, "scatter")

    def reference(x, **params):
        (h,) = (value for name, value in params.items() if name != "w")
        return ct.stack([h := ct.tanh(h + row @ params["w"]) for row in x])

    check(model, reference, {"x": uniform(4, 2, 3)}, {"x": uniform(1, 2, 3)})
    assert model({"x": uniform(0, 2, 3)})[y].shape == (0, 2, 3)


def test_a_list_that_is_read_as_it_is_written_takes_one_row_at_a_time(tmp_path):
    g, x, n = start()
    array = g.TensorArrayV3(g.AddV2(n, 1), dtype=FLOAT, identical_element_shapes=True)

    def step(i, flow):
        halfway = g.TensorArrayReadV3(array, g.FloorDiv(i, 2), flow)
        return [g.TensorArrayWriteV3(array, g.AddV2(i, 1), g.Mul(g.Cos(halfway), x), flow)]

    def reference(x, n):
        rows = [x]
        for i in range(n):
            rows.append(ct.cos(rows[i // 2]) * x)
        return ct.concat(rows)

    (flow,) = g.repeat(n, step, g.TensorArrayWriteV3(array, 0, x, f"{array}:1"))
    model = g.load(tmp_path, g.TensorArrayConcatV3(array, flow))
    check(model, reference, *runs(0, 5))
    (loop,) = ops_of(model, "loop")
    assert not loop.ragged and [node.op.name for node in loop.body.nodes].count("scatter") == 1


def test_a_growing_list_of_ragged_elements_written_in_a_cond(tmp_path):
    g, x, n = start()
    array = g.TensorArrayV3(0, dtype=FLOAT, dynamic_size=True)

    def step(i, flow):
        def write():
            return g.TensorArrayWriteV3(array, g.FloorDiv(i, 2), g.Tile(g.Sin(x), g.Pack(g.AddV2(i, 1), 1)), flow)

        return [g.cond(g.Equal(g.FloorMod(i, 2), 0), write, lambda: flow)]

    (flow,) = g.repeat(n, step, f"{array}:1")
    check(g.load(tmp_path, g.TensorArrayConcatV3(array, flow)), lambda x, n: ct.tile(ct.sin(x), (4, 1)), *runs(3))
    with pytest.raises(ct.ShapeError, match="2 long in one and 6 in another"):
        g.load(tmp_path, g.TensorArrayGatherV3(array, [0, 1], flow))(runs(3)[0])


def test_functional_loops_branches_and_calls(tmp_path):
    g, x, n = start()
    g.function("layer", 1, lambda f, h: [f.Tanh(f.MatMul(h, f.constant(W, "w")))])
    g.function("flip", 1, lambda f, h: [f.Neg(h)])
    g.function("twice", 1, lambda f, h: [f.layer(f.PartitionedCall(h, f="layer"))])
    g.function("below", 5, lambda f, i, n, *_: [f.Less(i, n)])

    def step(f, i, n, h, stack, unused):
        chosen = f.StatelessCase(f.Sub(i, 1), h, branches=["flip", "layer", "twice"])
        return f.AddV2(i, 1), n, chosen, f.TensorListPushBack(stack, h), f.NoSuchOp(unused)

    def unwind(f, total, stack):
        popped = f.TensorListPopBack(stack, [-1, 3])
        return f.AddV2(f.Sin(total), f"{popped}:tensor:0"), f"{popped}:output_handle:0"

    empty = g.EmptyTensorList([-1, 3], -1, element_dtype=FLOAT)
    forth = g.StatelessWhile(0, n, x, empty, 0, cond="below", body=g.function("step", 5, step))
    g.function("some", 2, lambda f, _, stack: [f.TensorListLength(stack)])
    back = g.While(f"{forth}:2", f"{forth}:3", cond="some", body=g.function("unwind", 2, unwind))

    def reference(x, n, **params):
        stack, w = [], params["layer/w"]
        for i in range(n):
            stack.append(x)
            x = -x if i == 1 else ct.tanh(x @ w) if i == 2 else ct.tanh(ct.tanh(x @ w) @ w)
        while stack:
            x = ct.sin(x) + stack.pop()
        return -x if n else ct.tanh(x @ w)

    model = g.load(tmp_path, g.If(n, back, then_branch="flip", else_branch="layer"))
    assert list(model.params) == ["layer/w"]
    check(model, reference, *runs(0, 5))


def test_an_assert_fails_only_where_it_runs(tmp_path):
    g, x, n = start()

    def step(i, h):
        text = g.Const(value=np.array(b"too {many} steps"), dtype=7)
        printed = g.PrintV2(g.StringFormat(h), after=[g.Assert(g.Less(i, 3), text, i)])
        return [g.Neg(h, after=[printed])]

    enabled = g.input("enabled", dtype=BOOL)
    y = g.cond(enabled, lambda: g.repeat(n, step, x)[0], lambda: x)
    model, (few, many) = g.load(tmp_path, y), runs(3, 4)
    np.testing.assert_array_equal(model(few | {"enabled": True})[y], -few["x"])
    np.testing.assert_array_equal(model(many | {"enabled": False})[y], many["x"])
    with pytest.raises(ValueError, match="assertion .* failed: 'too {many} steps'"):
        model(many | {"enabled": True})


def test_an_assert_in_a_function_runs_though_no_result_needs_it(tmp_path):
    g, x, n = start()
    g.function("below", 3, lambda f, i, n, h: [f.Less(i, n)])
    g.function("step", 3, lambda f, i, n, h: (f.Assert(f.Less(i, 2)), f.AddV2(i, 1), n, f.Neg(h))[1:])
    model = g.load(tmp_path, y := f"{g.While(0, n, x, cond='below', body='step')}:2")
    np.testing.assert_array_equal(model(runs(2)[0])[y], uniform(2, 3))
    with pytest.raises(ValueError, match="assertion"):
        model(runs(3)[0])


@pytest.mark.parametrize("op", ["read", "write"])
def test_a_loop_that_runs_past_its_list_raises(tmp_path, op):
    g, x, n = start()
    rows = g.TensorListFromTensor(x, [3])
    if op == "read":
        (y,) = g.repeat(n, lambda i, h: [g.AddV2(h, g.TensorListGetItem(rows, i, [3]))], g.Sum(x, 0))
    else:
        y = g.TensorListStack(g.repeat(n, lambda i, rows: [g.TensorListSetItem(rows, i, [1.0, 2, 3])], rows)[0], [3])
    model = g.load(tmp_path, y)
    expected = 2 * uniform(2, 3).sum(0) if op == "read" else [[1, 2, 3]] * 2
    np.testing.assert_allclose(model(runs(2)[0])[y], expected, rtol=1e-6)
    with pytest.raises(IndexError, match="index 2 is out of range for a length of 2"):
        model(runs(3)[0])
