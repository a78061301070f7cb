"""Imported ONNX models: shapes, broadcasting, control flow, params and cuts."""

import numpy as np
import onnx
import pytest

import cotan as ct
from tests.support.onnx_helpers import assert_agrees, build, graphs_made, load, noise

ADD = "g (float[a, 3] x, float[b, 3] y) => (float[?, 3] z) { z = Add(x, y) }"
HEADS = """g (float[batch, time, 8] x, float[batch, time] mask) => (float[batch, time, 8] y) {
    shape = Shape(x)
    leading = Slice(shape, zero, two)
    split = Concat<axis = 0>(leading, heads)
    h = Reshape(x, split)
    time = Gather(shape, one)
    table = Slice(positions, zero, time)
    keep = Equal(shape, minus)
    wide = Where(keep, one, shape)
    column = Unsqueeze(mask, two)
    spread = Expand(column, wide)
    soft = Softmax(h)
    merged = Reshape(soft, shape)
    placed = Add(merged, table)
    y = Mul(placed, spread)
}"""


def heads():
    return build(HEADS, zero=[0], one=[1], two=[2], minus=[-1], heads=[2, -1], positions=noise(16, 8))


def test_shape_arithmetic_folds_so_one_graph_serves_every_batch_and_length(tmp_path):
    proto = heads()
    model = load(tmp_path, proto)
    for batch, time in (1, 1), (3, 5), (1, 16), (4, 4):
        assert_agrees(model, proto, x=noise(batch, time, 8), mask=noise(batch, time))
    assert graphs_made(model) == 1
    assert str(model.inputs["x"]) == str(model.outputs["y"]) == "float32[batch, time, 8]"
    with pytest.raises(ct.ShapeError, match="Add node 'placed'.*do not broadcast"):
        model({"x": noise(2, 17, 8), "mask": noise(2, 17)})
    assert_agrees(model, proto, x=noise(3, 5, 8), mask=noise(1, 5))  # both axes are called "batch"


@pytest.mark.parametrize("way", ["direct", "jit", "named", "saved"])
def test_any_axis_may_broadcast_whatever_it_is_called(tmp_path, way):
    model = load(tmp_path, build(ADD))
    if way == "saved":
        model.save(tmp_path / "model.cotan")
        model = ct.load(tmp_path / "model.cotan")

    def add(x, y):
        return model({"x": x, "y": y})["z"]

    add = {"jit": ct.jit(add), "named": ct.jit(add, shapes={"x": "m 3", "y": "n 3"})}.get(way, add)
    for a, b in (2, 2), (5, 5), (4, 4), (1, 4), (3, 1), (1, 1), (0, 1):
        x, y = noise(a, 3), noise(b, 3)
        np.testing.assert_array_equal(add(x, y), x + y, strict=True)
    with pytest.raises(ct.ShapeError):
        add(noise(2, 3), noise(4, 3))
    gradient = ct.grad(lambda x, y: add(x, y).sum())(noise(1, 3), noise(4, 3))
    np.testing.assert_array_equal(gradient, [[4, 4, 4]])


def test_a_first_call_on_empty_tensors_does_not_mislead_later_ones(tmp_path):
    proto = build(
        "g (float[n] x) => (float[?] y) { head = Slice(x, zero, two) y = Concat<axis = 0>(head, x) }", zero=[0], two=[2]
    )
    model = load(tmp_path, proto)
    for length in 0, 5, 1, 0:
        assert_agrees(model, proto, x=noise(length))


def test_a_data_dependent_size_broadcasts_too(tmp_path):
    proto = build("g (float[4] x, bool[4] keep, float[3] y) => (float[3] z) { k = Compress(x, keep) z = Add(k, y) }")
    model = load(tmp_path, proto)
    for keep in [1, 0, 1, 1], [0, 0, 1, 0]:
        assert_agrees(model, proto, x=noise(4), keep=np.array(keep, bool), y=noise(3))
    with pytest.raises(ct.ShapeError, match="do not broadcast"):
        model({"x": noise(4), "keep": np.array([1, 1, 0, 0], bool), "y": noise(3)})


def test_an_input_that_decides_a_shape_is_specialised_on_or_measured(tmp_path):
    proto = build("g (float[2, 6] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }")
    model, x = load(tmp_path, proto), noise(2, 6)
    shapes = [[n, rest] for n in (1, 2, 3, 4, 6, 12) for rest in (-1, 12 // n)] + [[0, -1]]
    for shape in shapes * 2:
        assert_agrees(model, proto, x=x, shape=shape)
    assert graphs_made(model) < len(shapes)
    traced = ct.jit(lambda shape: model({"x": x, "shape": shape})["y"])
    np.testing.assert_array_equal(traced(np.array([-1, 4])), x.reshape(3, 4))
    with pytest.raises(ct.ShapeError, match="cannot be reshaped"):
        traced(np.array([5, 2]))


def test_axes_must_be_real_values(tmp_path):
    proto = build("g (float[2, 3] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    model = load(tmp_path, proto)
    for axes in [0], [1], [0]:
        assert_agrees(model, proto, x=noise(2, 3), axes=axes)
    with pytest.raises(ct.UnsupportedError, match="the axes must be known"):
        ct.jit(lambda axes: model({"x": noise(2, 3), "axes": axes}))(np.array([0]))


def test_slices_of_a_symbolic_axis_follow_onnx_for_every_length(tmp_path):
    cases = [(1, 2**63 - 1, 1), (-3, -1, 1), (-1, -(2**63), -1), (-9, -20, -2), (4, 0, -2), (0, 3, 2), (5, 2, 1)]
    body = " ".join(f"y{n} = Slice(x, start{n}, end{n}, zero, step{n})" for n in range(len(cases)))
    bounds = {f"{key}{n}": [v] for n, case in enumerate(cases) for key, v in zip(("start", "end", "step"), case)}
    outputs = ", ".join(f"float[?] y{n}" for n in range(len(cases)))
    proto = build(f"g (float[n] x) => ({outputs}) {{ {body} }}", zero=[0], **bounds)
    model = load(tmp_path, proto)
    model.save(tmp_path / "general.cotan")
    for version in model, ct.load(tmp_path / "general.cotan"):
        for length in 1, 2, 4, 11:
            assert_agrees(version, proto, x=noise(length))


GROWING = """g (float[n] x, int64 limit, float bound) => (float[?] history, float[?] sums) {
    go = Greater(bound, zero)
    history, sums = Loop(limit, go, x) <
      body = b (int64 i, bool c, float[?] h) => (bool more, float[?] longer, float s) {
        s = ReduceSum<keepdims = 0>(h)
        scaled = Mul(s, rate)
        longer = Concat<axis = 0>(h, scaled)
        more = Less(s, bound)
    }>
}"""


def test_a_loop_stops_on_its_condition_or_its_limit_and_its_carry_grows(tmp_path):
    proto = build(GROWING, zero=np.float32(0), rate=np.float32([0.5]))
    model, x = load(tmp_path, proto), np.float32([1, 2])
    for limit, bound in (100, 20), (3, 20), (0, 20), (5, -1):
        assert_agrees(model, proto, x=x, limit=limit, bound=np.float32(bound))
    assert graphs_made(model) == 1
    gradient = ct.grad(lambda p: model({"x": x, "limit": 3, "bound": 20}, p)["history"].sum())(model.trainable)
    np.testing.assert_allclose(gradient["rate"], [3 * 3 * 1.5**2])  # the sum is 3 * (1 + rate)**3


def test_a_loop_stacks_slices_whose_bounds_come_from_its_counter(tmp_path):
    proto = build(
        """g (float[n] x, int64 steps) => (float[?, ?] rows, float[?] joined) {
        empty = SequenceEmpty()
        all, rows = Loop(steps, yes, empty) <
          body = b (int64 i, bool c, seq(float) s) => (bool d, seq(float) t, float[?] w) {
            start = Unsqueeze(i, zero)
            end = Add(start, two)
            w = Slice(x, start, end)
            t = SequenceInsert(s, w)
            d = Identity(c)
        }>
        joined = ConcatFromSequence<axis = 0>(all)
    }""",
        zero=[0],
        two=[2],
        yes=True,
    )
    model, x = load(tmp_path, proto), noise(6)
    for steps in 1, 5:
        assert_agrees(model, proto, x=x, steps=steps)
    gradient = ct.grad(lambda x: model({"x": x, "steps": 4})["joined"].sum())(x)
    np.testing.assert_array_equal(gradient, [1, 2, 2, 2, 1, 0])
    with pytest.raises(ct.ShapeError):
        model({"x": x, "steps": 6})  # the last slice is short


def test_sequences_of_unequal_tensors(tmp_path):
    proto = build(
        """g (float[6, 2] x, int64 at) => (float[?, 2] picked, float[?, 2] joined, int64 count) {
        parts = SplitToSequence(x, lengths)
        squares = SequenceMap(parts) <body = b (float[?, 2] p) => (float[?, 2] q) { q = Mul(p, p) }>
        picked = SequenceAt(squares, at)
        fewer = SequenceErase(squares, one)
        more = SequenceInsert(fewer, x, one)
        joined = ConcatFromSequence<axis = 0>(more)
        count = SequenceLength(fewer)
    }""",
        lengths=[1, 2, 3],
        one=1,
    )
    model = load(tmp_path, proto)
    for at in 0, -1:
        assert_agrees(model, proto, x=noise(6, 2), at=at)
    with pytest.raises(IndexError):
        model({"x": noise(6, 2), "at": 3})


def test_a_dense_sequence_is_edited_at_positions_that_are_data(tmp_path):
    proto = build(
        """g (float[n, 2] x, float[2] new, int64 at) => (float[2, ?] y) {
        rows = SplitToSequence<keepdims = 0>(x)
        more = SequenceInsert(rows, new, at)
        fewer = SequenceErase(more, two)
        y = ConcatFromSequence<axis = 1, new_axis = 1>(fewer)
    }""",
        two=2,
    )
    model = load(tmp_path, proto)
    for at in 0, 1, 4, -1, -4:
        assert_agrees(model, proto, x=noise(4, 2), new=noise(2), at=at)


def test_only_the_branch_that_is_taken_can_fail_or_touch_the_gradient(tmp_path):
    proto = build(
        """g (float[n] x) => (float[?] y) {
        low = ReduceMin<keepdims = 0>(x)
        positive = Greater(low, zero)
        y = If(positive) <
            then_branch = t () => (float[?] a) { logs = Log(x) a = Mul(logs, w) },
            else_branch = e () => (float[?] b) { b = Neg(x) }>
    }""",
        zero=np.float32(0),
        w=np.float32([1, 2, 3]),
    )
    model = load(tmp_path, proto)
    slope = ct.grad(lambda x: model({"x": x})["y"].sum())
    np.testing.assert_allclose(slope(np.float32([1, 4, 2])), [1, 0.5, 1.5])
    np.testing.assert_array_equal(slope(np.float32([0, -1])), [-1, -1])
    with pytest.raises(ct.ShapeError, match="Mul node 'a'"):
        model({"x": np.float32([1, 2])})


def test_branches_of_different_ranks_follow_the_sizes(tmp_path):
    proto = build(
        """g (float[2, n] x) => (float y) {
        width = Shape<start = 1>(x)
        thin = Equal(width, one)
        s = If(thin) <
            then_branch = t () => (float[2] a) { a = Squeeze(x, one) },
            else_branch = e () => (float[2, n] b) { b = Identity(x) }>
        p = Softmax(s)
        y = ReduceMax<keepdims = 0>(p)
    }""",
        one=[1],
    )
    model = load(tmp_path, proto)
    for width in 1, 3, 4, 1:
        assert_agrees(model, proto, x=noise(2, width))
    model.save(tmp_path / "one.cotan")
    saved = ct.load(tmp_path / "one.cotan")
    assert_agrees(saved, proto, x=noise(2, 1))
    with pytest.raises(ct.ShapeError):
        saved({"x": noise(2, 3)})


@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("LSTM", 4, "clip = 0.7"),
        ("LSTM", 4, "input_forget = 1"),
        ("GRU", 3, "linear_before_reset = 0"),
        (
            "RNN",
            1,
            'activations = ["LeakyRelu", "Affine"], activation_alpha = [0.1, 0.5], activation_beta = [0.2, 0.2]',
        ),
    ],
)
def test_recurrent_layers_run_both_ways_over_ragged_batches(tmp_path, op, gates, options):
    proto = build(
        f"""g (float[t, b, 3] x, int32[b] lengths, float[2, b, 4] h) => (float[t, 2, b, 4] y, float[2, b, 4] last) {{
        y, last = {op}<hidden_size = 4, direction = "bidirectional", {options}>(x, w, r, bias, lengths, h)
    }}""",
        w=noise(2, 4 * gates, 3),
        r=noise(2, 4 * gates, 4) / 2,
        bias=noise(2, 8 * gates),
    )
    model = load(tmp_path, proto)
    assert_agrees(model, proto, x=noise(5, 3, 3), lengths=np.int32([5, 2, 3]), h=noise(2, 3, 4))
    assert_agrees(model, proto, x=noise(2, 1, 3), lengths=np.int32([1]), h=noise(2, 1, 4))


@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor"])
def test_a_resize_by_a_scale_that_floats_cannot_hold_picks_the_intended_elements(tmp_path, rounding):
    text = f'g (float[h, w] x) => (float[?, ?] y) {{ y = Resize<nearest_mode = "{rounding}">(x, , scales) }}'
    proto = build(text, scales=np.float32([1 / 3, 1.3]))
    assert_agrees(load(tmp_path, proto), proto, x=noise(6, 9))


def test_local_functions_take_attributes_and_call_each_other(tmp_path):
    proto = build(
        """g (float[n] x) => (float[n] y) { a = local.Twice<slope = 0.5>(x) y = local.Twice(a) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice <slope: float = 0.25> (p) => (r) { q = local.Once<k = @slope>(p) r = local.Once<k = @slope>(q) }
        <domain: "local", opset_import: ["": 18]>
        Once <k> (p) => (q) { q = LeakyRelu<alpha: float = @k>(p) }"""
    )
    np.testing.assert_array_equal(load(tmp_path, proto)({"x": [-64.0, 2.0]})["y"], [-1, 2])


NET = """g (float[n, 2, h, w] x) => (float[n, 2, ?, ?] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, kernel)
    normal = BatchNormalization(c, scale, shift, mean, variance)
    tied = Conv<pads = [1, 1, 1, 1]>(normal, kernel)
    squared = Pow(tied, two)
    y = Resize<mode = "linear">(squared, , factors)
}"""


def net():
    statistics = {"mean": noise(2), "variance": 1 + noise(2) ** 2}
    settings = {"two": np.float32(2), "factors": np.float32([1, 1, 1.5, 2]), "unused": noise(3)}
    return build(NET, kernel=noise(2, 2, 3, 3) / 4, scale=noise(2), shift=noise(2), **statistics, **settings)


def test_params_hold_every_float_constant_once_and_trainable_only_the_weights(tmp_path):
    proto = net()
    model = load(tmp_path, proto)
    assert set(model.params) == {"kernel", "scale", "shift", "mean", "variance", "two", "factors"}
    assert set(model.trainable) == {"kernel", "scale", "shift"}
    assert_agrees(model, proto, x=noise(1, 2, 4, 3))
    assert_agrees(model, proto, x=noise(2, 2, 5, 6))
    assert graphs_made(model) == 1


def test_params_that_were_folded_can_be_changed_and_differentiated(tmp_path):
    model = load(tmp_path, build("g (float[2] x) => (float[2] y) { y = Pow(x, p) }", p=np.float32(2)))
    feeds = {"x": np.float32([2, 3])}
    np.testing.assert_allclose(model(feeds)["y"], [4, 9])
    np.testing.assert_allclose(model(feeds, {"p": 3})["y"], [8, 27], rtol=1e-6)
    np.testing.assert_allclose(model.with_params({"p": 1})(feeds)["y"], [2, 3], rtol=1e-6)
    slope = 4 * np.log(2) + 9 * np.log(3)
    np.testing.assert_allclose(ct.grad(lambda p: model(feeds, p)["y"].sum())(model.params)["p"], slope, rtol=1e-6)
    with ct.Tape() as tape:
        tape.watch(model.params["p"])
        total = model(feeds)["y"].sum()
    np.testing.assert_allclose(tape.gradient(total, [model.params["p"]])[0], slope, rtol=1e-6)


def test_a_param_that_decides_a_shape_is_never_ignored(tmp_path):
    proto = build("g (float[2] x) => (float[?] y) { y = Resize(x, , scale) }", scale=np.float32([2]))
    model, feeds, other = load(tmp_path, proto), {"x": np.float32([1, 2])}, {"scale": np.float32([3])}
    traced = ct.jit(lambda params: model(feeds, params)["y"])
    np.testing.assert_array_equal(traced(model.params), [1, 1, 2, 2])
    np.testing.assert_array_equal(model.with_params(other)(feeds)["y"], [1, 1, 1, 2, 2, 2])
    with pytest.raises(ct.Error, match="'scale' decides a shape"):
        traced(other)


def test_a_cut_gives_the_two_halves_and_skips_what_neither_needs(tmp_path):
    proto = build(
        "g (float[n, 3] x) => (float[n, 3] y) { h = MatMul(x, w) odd = local.Odd(h) a = Tanh(h) y = Add(a, odd) }",
        w=(w := noise(3, 3)),
    )
    x = noise(2, 3)
    first, second = load(tmp_path, proto, outputs=["h"]), load(tmp_path, proto, inputs=["h"], outputs=["a"])
    assert (list(first.params), list(second.params), list(second.inputs)) == (["w"], [], ["h"])
    assert str(first.outputs["h"]) == str(second.outputs["a"]) == "float32[n, 3]"
    np.testing.assert_allclose(second(first({"x": x}))["a"], np.tanh(x @ w), rtol=1e-5)
    fed_weight = load(tmp_path, proto, inputs=["w"], outputs=["h"])
    np.testing.assert_array_equal(fed_weight({"x": x, "w": np.eye(3)})["h"], x)


def test_a_model_is_an_ordinary_function_to_vmap(tmp_path):
    model, x, mask = load(tmp_path, heads()), noise(3, 2, 4, 8), noise(2, 4)
    lanes = ct.vmap(lambda x: model({"x": x, "mask": mask})["y"])(x)
    np.testing.assert_allclose(lanes, [model({"x": lane, "mask": mask})["y"] for lane in x], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("opset", [6, 7, 11, 13, onnx.defs.onnx_opset_version()])
def test_each_opset_keeps_its_own_meaning(tmp_path, opset):
    model = load(tmp_path, build("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax<axis = 1>(x) }", opset))
    totals = np.asarray(model({"x": noise(2, 3, 4)})["y"]).sum(axis=1 if opset >= 13 else (1, 2))
    np.testing.assert_allclose(totals, 1, rtol=1e-5)


def test_nodes_may_come_in_any_order(tmp_path):
    proto = build("g (float[1] x) => (float[1] y) { y = Neg(a) a = Abs(x) }")
    assert load(tmp_path, proto)({"x": [-2.0]})["y"][0] == -2


def test_the_backend_runs_models_and_nodes():
    proto, x, y = build(ADD), noise(2, 3), noise(1, 3)
    assert issubclass(ct.onnx.Backend, onnx.backend.base.Backend)
    np.testing.assert_array_equal(ct.onnx.prepare(proto).run([x, y])["z"], x + y)
    np.testing.assert_array_equal(ct.onnx.run_model(proto, {"x": x, "y": y})[0], x + y)
    np.testing.assert_array_equal(ct.onnx.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [x])[0], -x)
    assert ct.onnx.is_compatible(proto) and ct.onnx.supports_device("CPU") and not ct.onnx.supports_device("CUDA")
    assert not ct.onnx.is_compatible(build("g (float[1] x) => (float[1] y) { y = local.Odd(x) }"))


def test_the_quiet_bins_of_a_spectrogram_keep_their_phase(tmp_path):
    window = np.hanning(21)[:20].astype(np.float32)
    text = "g (float[n, 20, 1] x) => (float[n, 1, 11, 2] y) { y = STFT(x, step, window) }"
    levels = noise(500, 1, 1)
    found = load(tmp_path, build(text, step=5, window=window))({"x": np.tile(levels, (1, 20, 1))})["y"]
    np.testing.assert_allclose(found[..., 0], levels * np.fft.rfft(window.astype(np.float64)).real, rtol=1e-5)


def test_a_decoder_is_compiled_once_for_an_empty_cache_and_a_full_one(tmp_path):
    proto = build(
        """g (float[batch, new, 4] x, float[batch, old, 4] past) => (float[?, ?, 4] y, float[?, ?, 4] keys) {
            keys = Concat<axis = 1>(past, x)
            columns = Transpose<perm = [0, 2, 1]>(keys)
            scores = MatMul(x, columns)
            weights = Softmax(scores)
            y = MatMul(weights, keys)
        }"""
    )
    model = load(tmp_path, proto)
    for new, old in (5, 0), (1, 5), (1, 6):
        assert_agrees(model, proto, x=noise(1, new, 4), past=noise(1, old, 4))
    assert graphs_made(model) == 1


@pytest.mark.parametrize("empty", [(0, 7), (0, 3), (0,)])
def test_an_empty_input_of_a_concat_may_have_any_other_sizes(empty, tmp_path):
    declared = ", ".join("nm"[: len(empty)])
    model = load(
        tmp_path, build(f"g (float[{declared}] x, float[k, l] y) => (float[?, ?] z) {{ z = Concat<axis = 0>(x, y) }}")
    )
    y = noise(2, 3)
    np.testing.assert_array_equal(model({"x": noise(*empty), "y": y})["z"], y, strict=True)
