"""`ct.to_torch`, against the same functions written in PyTorch."""

import runpy
from functools import partial

import numpy as np
import pytest

import cotan as ct
from tests.support.paths import ROOT
from tests.support.simulators import counted, filtered, filtered_in, grown, grown_in

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close
layer = ct.to_torch(filtered)


def native(rate, observed):
    return filtered_in(torch, rate, observed)


def inputs(steps=5, dtype=torch.float64):
    rate, observed = torch.tensor(0.3, dtype=dtype), torch.linspace(-1, 2, steps, dtype=dtype) ** 2
    return rate.requires_grad_(), observed.requires_grad_()


def value_and_gradients(function, *args):
    value = function(*args)
    return value, torch.autograd.grad(value.sin().sum(), args)


def test_gradcheck_and_gradgradcheck():
    assert torch.autograd.gradcheck(layer, inputs(), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(layer, inputs(), check_fwd_over_rev=True)


def test_a_loop_of_unknown_length_to_second_order():
    x, bridged = torch.tensor([0.5, 1.0], dtype=torch.float64, requires_grad=True), ct.to_torch(grown)
    for start in (x, x / 100, x * 100):
        assert_close(value_and_gradients(bridged, start), value_and_gradients(lambda x: grown_in(torch, x), start))
    assert torch.autograd.gradgradcheck(bridged, [x])


def test_float32_at_many_lengths_is_traced_a_few_times():
    traces = []
    bridged = ct.to_torch(lambda *args: traces.append(1) or filtered(*args)[1:])
    for steps in range(3, 12):
        args = inputs(steps, torch.float32)
        assert_close(value_and_gradients(bridged, *args), value_and_gradients(lambda *a: native(*a)[1:], *args))
    assert len(traces) <= 4


@pytest.mark.parametrize("loop", ["scan", "while"])
def test_the_forward_pass_runs_once(loop):
    steps, x = [], torch.ones(2, requires_grad=True)
    y = ct.to_torch(counted(steps, loop))(x)
    assert steps == [0, 1, 2]
    expected = (((x.sin() * 1.5).sin() * 1.5).sin() * 1.5).sum()
    assert_close(torch.autograd.grad(y.sum(), x), torch.autograd.grad(expected, x))
    assert steps == [0, 1, 2]


def test_torch_func():
    rate, observed = (x.detach() for x in inputs())
    rates, func = torch.tensor([0.1, 0.5, 0.9], dtype=torch.float64), torch.func

    def results(f):
        def loss(rate, observed):
            return f(rate, observed).sin().sum()

        return (
            func.vmap(f, (0, None))(rates, observed),
            func.vmap(func.grad(loss, (0, 1)), (0, 1))(rates, observed[:, None] * rates),
            func.vjp(f, rate, observed)[1](observed),
            func.hessian(loss, 1)(rate, observed),
            value_and_gradients(lambda rates: func.vmap(f, (0, None))(rates, observed), rates.clone().requires_grad_()),
        )

    assert_close(results(layer), results(native))


def test_torch_compile_has_no_graph_break_and_tells_functions_apart():
    def model(bridged, rate, observed):
        return bridged(rate * 2, observed.exp()) + 1

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for bridged, steps in (layer, 5), (ct.to_torch(lambda rate, x: grown(x * rate)), 5), (layer, 6):
        found, expected = (value_and_gradients(partial(f, bridged), *inputs(steps)) for f in (compiled, model))
        assert_close(found, expected)


def test_trees_numbers_and_static_arguments():
    weights = np.arange(100.0, dtype=np.float32)

    @ct.to_torch
    def function(params, ids, *, scale, power, name):
        return {name: params["w"][ids] ** power * scale + params["b"][0] * weights.sum(), "best": params["w"].argmax()}

    w, b, ids = torch.tensor([1.0, 3, 2], requires_grad=True), torch.tensor(0.0), torch.tensor([2, 0, 2])
    for scale, power in (0.5, 2), (2.0, 3):
        found = function({"w": w, "b": [b]}, ids, scale=scale, power=power, name="y")
        expected = w[ids] ** power * scale
        assert_close(found, {"y": expected, "best": torch.tensor(1)})
        assert_close(torch.autograd.grad(found["y"].sum(), w), torch.autograd.grad(expected.sum(), w))


def test_the_order_of_a_dict_is_kept():
    first = ct.to_torch(lambda items: next(iter(items.values())))
    a, b = torch.tensor(1.0), torch.tensor(2.0)
    assert (first({"a": a, "b": b}), first({"b": b, "a": a})) == (a, b)


def test_an_unused_result_spoils_nothing():
    x = torch.tensor([0.0, 4.0], requires_grad=True)
    doubled, _ = ct.to_torch(lambda x: (2 * x, ct.sqrt(x)))(x)
    assert_close(torch.autograd.grad(doubled.sum(), x)[0], torch.full((2,), 2.0))


def test_a_large_constant_a_strided_input_and_a_result_changed_in_place():
    matrix = np.random.default_rng(0).normal(size=(20, 20))
    x = torch.rand(20, 3, dtype=torch.float64).T.requires_grad_()
    bridged = ct.to_torch(lambda x: ct.exp(x @ matrix))
    assert_close(
        value_and_gradients(lambda x: bridged(x).mul_(2), x),
        value_and_gradients(lambda x: (x @ torch.from_numpy(matrix)).exp() * 2, x),
    )


def test_an_input_changed_before_the_backward_pass_is_noticed():
    x = torch.ones(2, requires_grad=True) * 1
    y = ct.to_torch(ct.sin)(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


@pytest.mark.parametrize("dtype", [torch.complex128, torch.bfloat16])
def test_other_dtypes(dtype):
    x = torch.tensor([0.5 + 1j, 2] if dtype.is_complex else [0.5, 2], dtype=dtype, requires_grad=True)
    found, expected = ct.to_torch(lambda x: x * x)(x), x * x
    assert_close((found, torch.autograd.grad(found, x, x)), (expected, torch.autograd.grad(expected, x, x)))


def test_a_result_whose_size_depends_on_data():
    x, bridged = torch.tensor([1.0, -2, 3], requires_grad=True), ct.to_torch(lambda x: x[x > 0] ** 2)
    assert_close(value_and_gradients(bridged, x), value_and_gradients(lambda x: x[x > 0] ** 2, x))
    with pytest.raises(ct.ShapeError, match="depends on data"):
        torch.func.vmap(bridged)(x[None])


def test_errors():
    with pytest.raises(ct.Error, match="on meta"):
        layer(torch.ones((), device="meta"), torch.ones(3))
    with pytest.raises(TypeError, match=r"hashable.*set"):
        layer({1}, torch.ones(3))
    with pytest.raises(IndexError, match="test_torch"):
        ct.to_torch(lambda x, i: x[i])(torch.ones(3), torch.tensor(3))


def test_the_example_learns_to_throw():
    assert runpy.run_path(str(ROOT / "examples/torch_layer.py"))["main"]() < 0.5
