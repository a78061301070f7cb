import copy
import pickle

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import assert_close, eager_and_compiled, normal

W, B, DATA = normal(3, 2), normal(2, seed=1), normal(4, 3, seed=2)


def layer(p, x):
    return ct.tanh(x @ ct.exp(p["w"]) + p["b"]) * p["scale"]


PARAMS = {"w": W, "b": B, "scale": np.array(2.0)}


@pytest.fixture(scope="module")
def model():
    x, params = ct.placeholder("x", "batch 3"), ct.variables(PARAMS)
    y = layer(params, x)
    (dw,) = ct.gradients(y[:, 0].sum(), [params["w"]])
    return ct.Model({"y": y, "dw": dw})


def test_a_model_describes_itself(model):
    assert (str(model.inputs["x"].shape), model.inputs["x"].dtype) == ("(batch, 3)", np.float64)
    assert [(name, str(y.shape)) for name, y in model.outputs.items()] == [("y", "(batch, 2)"), ("dw", "(3, 2)")]
    assert_close(model.params, PARAMS)
    assert set(model.trainable) == {"w", "b"}
    assert "'x'" in repr(model) and "float64[batch, 3]" in repr(model)
    page = ct.Model({"<b>": ct.placeholder("<script>", ())})._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>" not in page


@pytest.mark.parametrize("batch", [0, 1, 4])
def test_a_model_serves_every_size(model, batch):
    x = DATA[:batch]
    dw = ct.grad(lambda p: layer(p, x)[:, 0].sum())(PARAMS)["w"]
    assert_close(model({"x": x}), {"y": layer(PARAMS, x), "dw": dw})


@eager_and_compiled
def test_a_model_is_an_ordinary_function(model, run):
    def results(f):
        loss = ct.grad(lambda p, x: (f(p, x) ** 2).sum(), argnums=(0, 1))
        return run(lambda p, x: (loss(p, x), ct.vmap(lambda x: f(p, x))(ct.stack([x, -x]))))({"b": -B}, DATA)

    expected = results(lambda p, x: layer(PARAMS | p, x))
    assert_close(results(lambda p, x: model({"x": x}, params=p)["y"]), expected)
    assert_close(results(lambda p, x: model.with_params(p)({"x": x})["y"]), expected)


def test_a_model_pickles_with_its_params(model):
    changed = model.with_params({"w": 2 * W})
    for original in model, changed:
        restored = pickle.loads(pickle.dumps(original))
        assert repr(restored) == repr(original) and list(restored.trainable) == list(original.trainable)
        assert_close(restored({"x": DATA}), original({"x": DATA}))
        assert_close(restored({"x": DATA[:1]}, {"scale": 5.0}), original({"x": DATA[:1]}, {"scale": 5.0}))


def test_a_model_that_calls_python_says_why_it_cannot_be_pickled():
    x = ct.placeholder("x", "2")
    with pytest.raises(ct.UnsupportedError, match="callback runs Python"):
        pickle.dumps(ct.Model({"y": ct.callback(np.sin, x, x)}))


def test_a_tape_may_watch_the_params(model):
    with ct.Tape() as tape:
        tape.watch(model.trainable)
        outputs = model({"x": DATA})
        loss = outputs["y"][:, 0].sum()
    assert_close(tape.gradient(loss, model.params["w"]), outputs["dw"])


def test_with_params_leaves_the_model_as_it_was(model):
    before = model({"x": DATA})
    changed = model.with_params({"scale": 4})
    model.params["b"][0] = 9.0
    assert_close([changed({"x": DATA})["y"], model({"x": DATA})], [2 * before["y"], before])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_the_same_function(model, duplicate):
    assert_close(duplicate(model)({"x": DATA})["y"], layer(PARAMS, DATA))


def test_what_depends_on_weights_alone_is_evaluated_once():
    calls = []
    x, w = ct.placeholder("x", "n 3"), ct.variable("w", B[:1] + np.zeros(3))
    doubled = ct.callback(lambda w: calls.append(1) or 2 * w, w, w)
    model = ct.Model({"y": x.sum() * ct.broadcast_to(doubled, (1000, 3))})
    for n in (2, 4):
        assert_close(model({"x": DATA[:n]})["y"], np.full((1000, 3), DATA[:n].sum() * 2 * B[0]))
    assert len(calls) == 1
    assert [array.shape for array in model._definition.folded(model._definition.general_graph).constants] == [(3,)]


def test_a_result_does_not_change_with_the_callers_array():
    x, data = ct.placeholder("x", "_ _"), DATA.copy()
    model = ct.Model({"same": x, "view": x.T})
    outputs = [model({"x": data}), model({"x": data}), model({"x": data}, params={})]
    data[:] = 0
    assert_close(outputs, [{"same": DATA, "view": DATA.T}] * 3)


def test_variables_are_named_by_path_and_tied_once():
    p = ct.variables({"layers": [{"w": W}, {"w": 2 * W}], "steps": np.arange(2)})
    first, second = (layer["w"] for layer in p["layers"])
    model = ct.Model({"y": (first * first + second)[p["steps"]] * np.ones(2)})
    assert (sorted(model.params), sorted(model.trainable)) == (
        ["layers.0.w", "layers.1.w", "steps"],
        sorted(model.params)[:2],
    )
    assert_close(model({})["y"], (W * W + 2 * W)[:2])


def test_graphs_by_hand_hold_loops_transforms_and_data_dependent_sizes():
    def f(w, x):
        h, ys = ct.scan(lambda h, row: (ct.sin(h * w + row), h), w, x)
        h = ct.while_loop(lambda h: (h * h).sum() < 9, lambda h: h * (1 + w * w), h)
        h = ct.cond(h[0] > 0, lambda: h * w, lambda: ct.grad(lambda v: (v**3).sum())(h))
        return h.sum() + ys[ys > 0].mean() + ct.jit(ct.vmap(lambda row: row @ w))(x).sum() / x.shape[0]

    x, w = ct.placeholder("x", "time 3"), ct.variable("w", W[:, 0])
    y = f(w, x)
    dw, dx = ct.gradients(y, (w, x))
    model = ct.Model({"y": y, "dw": dw, "dx": dx, "second": ct.gradients(dw, w, seed=np.ones(3))})
    value, (dw, dx) = ct.jit(ct.value_and_grad(f, (0, 1)))(W[:, 0], DATA)
    second = ct.jit(ct.hessian(f))(W[:, 0], DATA).sum(0)
    assert_close(model({"x": DATA}), {"y": value, "dw": dw, "dx": dx, "second": second})


def test_gradients_in_intermediates_and_unreached_leaves():
    x, unused = ct.placeholder("x", "n"), ct.placeholder("unused", [2])
    hidden = 3 * x
    gradients = ct.gradients((hidden**2).sum(), {"x": x, "hidden": hidden, "unused": unused})
    assert_close(ct.Model(gradients)({"x": B}), {"x": 18 * B, "hidden": 6 * B, "unused": np.zeros(2)})


def test_replace_copies_with_new_arguments():
    x, params = ct.placeholder("x", "batch 3"), ct.variables(PARAMS)
    y = layer(params, x) / x.shape[0]
    other = ct.placeholder("other", "rows 3")
    model = ct.Model({"copy": ct.replace(y, {"x": ct.concat([other, other]), "b": -params["b"]}), "y": y})
    expected = layer(PARAMS | {"b": -B}, np.tile(DATA[:1], (2, 1))) / 2
    assert_close(model({"x": DATA, "other": DATA[:1]}), {"copy": expected, "y": layer(PARAMS, DATA) / 4})
    assert_close(ct.replace(y, PARAMS | {"x": DATA}), layer(PARAMS, DATA) / 4)


def test_checks_are_part_of_a_graph_built_by_hand():
    x = ct.placeholder("x", "n")
    ct.assert_shape(ct.placeholder("unrelated", "m"), "3")
    assert_close(ct.Model({"y": -x})({"x": B}), -B)
    with pytest.raises(IndexError):
        ct.Model({"y": x[5]})({"x": B})
    with pytest.raises(ct.ShapeError):
        ct.Model({"y": x.reshape(-1, 2).sum(0)})({"x": W[:, 0]})
    with pytest.raises(ct.LoopLimitError):
        ct.Model({"y": ct.while_loop(lambda v: v.sum() < 99, lambda v: v + 1, x, max_steps=3)})({"x": B})


def test_feeds_are_converted_only_where_nothing_is_lost_in_kind():
    model = ct.Model({"y": ct.placeholder("x", "n", ct.float32) * ct.placeholder("k", "n", ct.int8)})
    assert model({"x": [1, 2], "k": [3, 4]})["y"].dtype == np.float32
    with pytest.raises(TypeError, match="'k' takes int8, not float64"):
        model({"x": B, "k": B})
    with pytest.raises(TypeError, match="cannot hold"):
        model({"x": B, "k": [1, 300]})
    for _ in range(2):
        with pytest.raises(ct.ShapeError, match=r"'k' takes int8\[n\] with n = 2, not int8\[1\]"):
            model({"x": np.ones(2, np.float32), "k": np.ones(1, np.int8)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m({}), r"no value for the input 'x'(.|\n)*float64\[batch, 3\]"),
        (lambda m: m(DATA), "a dict of inputs"),
        (lambda m: m({"x": DATA, "z": DATA}), r"no input 'z'(.|\n)*the inputs are 'x'"),
        (lambda m: m({"x": DATA.T}), r"'x' takes float64\[batch, 3\], not float64\[3, 4\]"),
        (lambda m: m({"x": DATA}, params={"v": W}), "no param 'v'"),
        (lambda m: m.with_params({"w": W.T}), r"'w' takes float64\[3, 2\], not float64\[2, 3\]"),
        (lambda m: ct.replace(ct.placeholder("x", "2") + 1, {"y": B}), "no argument 'y'"),
        (lambda m: ct.replace(ct.placeholder("x", "2") + 1, {"x": W}), r"takes float64\[2\]"),
        (lambda m: ct.Model({"y": ct.variable("w", B) + ct.variable("w", -B)}), "two different"),
        (lambda m: ct.Model({"y": ct.zeros(ct.placeholder("x", "n").shape)}), "reach no placeholder"),
        (lambda m: ct.Model(ct.placeholder("x", "n")), "must be a dict"),
        (lambda m: ct.placeholder("x", "n ..."), "fixed rank"),
        (lambda m: ct.gradients(ct.placeholder("x", "2").sum(), [B]), "ct.variable"),
        (lambda m: ct.grad(lambda w: ct.Model({"y": ct.placeholder("x") * w})({"x": 1.0})["y"])(1.0), "drop its"),
    ],
)
def test_misuse_is_named(model, call, message):
    with pytest.raises(ct.Error, match=message):
        call(model)
