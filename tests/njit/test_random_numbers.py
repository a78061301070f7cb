"""`np.random` inside `njit`. tests/random has the shapes of the distributions."""

import math

import numpy as np
import pytest

import cotan as ct


def draws(seed, n):
    np.random.seed(seed)
    r = np.random
    one_by_one = np.array([r.normal(1.0, 2.0) for _ in range(n)])
    counts = r.poisson(40.0, n), r.binomial(100, 0.3, n), r.randint(2, 6, n), r.choice(3, n, p=np.array([0.5, 0, 0.5]))
    return one_by_one, r.rand(n), r.gamma(0.5, 2.0, n), r.beta(2.0, 3.0, n), r.exponential(3.0, n), *counts


def test_random_numbers_have_the_right_moments_and_repeat():
    compiled, n = ct.njit(draws), 20_000
    moments = [(1, 4), (0.5, 1 / 12), (1, 2), (0.4, 0.04), (3, 9), (40, 40), (30, 21), (3.5, 1.25), (1, 1)]
    for sample, (mean, variance) in zip(compiled(1, n), moments, strict=True):
        assert abs(sample.mean() - mean) < 5 * math.sqrt(variance / n)
        assert sample.var() == pytest.approx(variance, rel=0.12)
    np.testing.assert_array_equal(compiled(1, n)[0], compiled(1, n)[0])


def test_seeds_and_generators_last_from_call_to_call():
    seed, draw = ct.njit(lambda n: np.random.seed(n)), ct.njit(lambda: np.random.random())
    first, second = ((seed(5), draw(), draw()) for _ in range(2))
    assert first == second and first[1] != first[2]
    shuffled = ct.njit(lambda rng: rng.permutation(9) + rng.normal())
    rng = np.random.default_rng(0)
    a, b = shuffled(rng), shuffled(rng)
    assert np.array_equal(a, shuffled(np.random.default_rng(0))) and not np.array_equal(a, b)


@pytest.mark.parametrize("transform", [ct.value_and_grad, lambda f: ct.jit(ct.value_and_grad(f))])
def test_the_reverse_pass_sees_the_same_draws(transform):
    @ct.njit
    def noisy(x):
        return sum(x * np.random.normal() for _ in range(50))

    both = transform(noisy)
    (value, slope), (other, _) = both(2.0), both(2.0)
    assert float(value) == pytest.approx(2 * float(slope)) and value != other


@pytest.mark.parametrize("repeated", [ct.jit, ct.checkpoint])
def test_a_derivative_that_would_draw_again_is_refused_unless_the_function_has_a_seed(repeated):
    @ct.njit
    def noisy(x, seed=None):
        if seed is not None:
            np.random.seed(seed)
        return x * np.random.normal()

    with pytest.raises(ct.UnsupportedError, match="random numbers would differ"):
        ct.grad(repeated(noisy))(2.0)
    value, slope = ct.value_and_grad(repeated(noisy))(2.0, 7)
    assert float(value) == 2 * float(slope) == noisy(2.0, 7)


def test_a_model_draws_anew_at_each_call_and_can_be_saved_if_it_has_a_seed(tmp_path):
    @ct.njit
    def noisy(x, seed=None):
        if seed is not None:
            np.random.seed(seed)
        return x * np.random.normal()

    x = ct.placeholder("x", (), np.float64)
    y = noisy(x)
    model = ct.Model({"y": y, "slope": ct.gradients(y, [x])[0]})
    first, second = model({"x": 2.0}), model({"x": 2.0})
    assert first["y"] != second["y"] and first["y"] == 2 * first["slope"]
    with pytest.raises(ct.UnsupportedError, match="random numbers would differ"):
        ct.grad(lambda x: model({"x": x})["y"])(2.0)
    ct.Model({"y": noisy(x, 7)}).save(tmp_path / "m.cotan")
    assert float(ct.load(tmp_path / "m.cotan")({"x": 2.0})["y"]) == pytest.approx(noisy(2.0, 7))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("geometric", (1.5,)),
        ("pareto", (-1.0,)),
        ("weibull", (-1.0,)),
        ("chisquare", (0.0,)),
        ("triangular", (0.0, 2.0, 1.0)),
        ("multinomial", (3, [0.7, 0.7, 0.1])),
    ],
)
def test_parameters_that_numpy_rejects(name, args):
    for run in (lambda f: f), ct.njit:
        with pytest.raises(ValueError, match="[<>]"):
            run(lambda *args: getattr(np.random, name)(*args))(*args)
