"""The distributions of `np.random`, of its generators and of Python's `random`."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import INT64, as_dtype
from cotan._njit.flow import lists
from cotan._njit.flow.control import resolving
from cotan._njit.interpreter import operators
from cotan._njit.interpreter.calls import call
from cotan._njit.interpreter.operands import as_array, from_tensors, operand
from cotan._njit.interpreter.registry import METHODS, implements
from cotan._njit.interpreter.subscripts import get_item
from cotan._njit.library import prelude
from cotan._njit.library.random_streams import next_key, reseed, stream_of
from cotan._njit.library.support import interpreted, shape_from
from cotan._njit.lines import refuse
from cotan._njit.values import numbers
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import check
from cotan._njit.values.numbers import NUMBERS
from cotan._njit.values.objects import Foreign, List, Stream
from cotan._ops.checks import broadcast_shapes
from cotan._ops.creation import weak
from cotan._ops.elementwise import cast
from cotan._random import distributions
from cotan._random import samplers as keyed

DISTRIBUTIONS: dict[str, Callable[..., Any]] = {}  # each takes a stream first


def distribution(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        DISTRIBUTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _shape(size: Any, *parameters: Any) -> tuple[Any, ...]:
    shapes = [shape_of(x) for x in parameters if isinstance(x, Tensor)]
    return tuple(map(as_dim, broadcast_shapes(shapes, "random") if size is None else shape_from(size)))


def _drawn(x: Tensor, size: Any) -> Any:
    return weak(x) if size is None and not x.ndim else Array.new(x)


class _Noise:
    """The draws that a formula is made of, all of one shape."""

    def __init__(self, stream: Stream, shape: tuple[Any, ...]) -> None:
        self.stream, self.shape = stream, shape

    def uniform(self) -> Tensor:
        return keyed.uniform(next_key(self.stream), self.shape)

    def normal(self) -> Tensor:
        return keyed.normal(next_key(self.stream), self.shape)

    def exponential(self) -> Tensor:
        return -xp.log1p(-self.uniform())

    def by(self, sampler: Callable[..., Tensor], *parameters: Any, **options: Any) -> Tensor:
        return sampler(next_key(self.stream), *parameters, self.shape, **options)

    def gamma(self, shape: Any) -> Tensor:
        check(xp.all(xp.greater_equal(shape, 0)), ValueError, "shape < 0")
        return self.by(distributions.gamma, shape)

    def beta(self, a: Any, b: Any) -> Tensor:
        return self.by(distributions.beta, a, b)

    def poisson(self, mean: Any) -> Tensor:
        check(xp.all(xp.less(mean, 9e18) & xp.greater_equal(mean, 0)), ValueError, "lam < 0, or lam is too large")
        return self.by(distributions.poisson, mean)

    def binomial(self, n: Any, p: Any) -> Tensor:
        counts = self.by(distributions.binomial, n, p, dtype=INT64)
        check(xp.all(counts >= 0), ValueError, "binomial takes n >= 0 and 0 <= p <= 1")
        return counts


def _formula(names: str, parameters: dict[str, Any], formula: Callable[..., Tensor]) -> None:
    """Define a distribution that takes `parameters` (with their defaults), and then `size` and `dtype`."""

    def draw(stream: Stream, *args: Any, **kwargs: Any) -> Any:
        given = {**parameters, "size": None, "dtype": None, **dict(zip([*parameters, "size", "dtype"], args)), **kwargs}
        size, dtype = given.pop("size"), given.pop("dtype")
        if given.keys() != parameters.keys() or len(args) > len(parameters) + 2:
            refuse(f"{names.split()[0]} takes only {[*parameters, 'size', 'dtype']}", hint="leave the others out")
        values = {name: operand(value) for name, value in given.items()}
        for name, value in values.items():
            if name in ("scale", "sigma"):
                check(~xp.any(xp.less(value, 0)), ValueError, f"{name} < 0")
            elif name in ("a", "b", "df", "dfnum", "dfden") and formula is not _weibull:
                check(~xp.any(xp.less_equal(value, 0)), ValueError, f"{name} <= 0")
        x = formula(_Noise(stream, _shape(size, *values.values())), *values.values())
        if dtype is None or as_dtype(dtype) == x.dtype:
            return _drawn(x, size)
        x = cast(x, as_dtype(dtype))
        return from_tensors(xp.minimum(x, np.nextafter(x.dtype.type(1), 0)) if formula is _Noise.uniform else x)

    distribution(*names.split())(draw)


def _triangular(noise: _Noise, left: Any, mode: Any, right: Any) -> Tensor:
    is_ordered = xp.less_equal(left, mode) & xp.less_equal(mode, right) & xp.less(left, right)
    check(xp.all(is_ordered), ValueError, "triangular takes left <= mode <= right, and left < right")
    level, width = noise.uniform(), right - left
    rising, falling = xp.sqrt(level * width * (mode - left)), xp.sqrt((1 - level) * width * (right - mode))
    return xp.where(level * width < mode - left, left + rising, right - falling)


def _weibull(noise: _Noise, a: Any) -> Tensor:
    check(~xp.any(xp.less(a, 0)), ValueError, "a < 0")
    return xp.where(xp.equal(a, 0), 0.0, noise.exponential() ** xp.divide(1.0, a))


def _geometric(noise: _Noise, p: Any) -> Tensor:
    _check_chance(p)
    return cast(xp.floor(-noise.exponential() / xp.log1p(-p)), INT64) + 1


def _negative_binomial(noise: _Noise, n: Any, p: Any) -> Tensor:
    _check_chance(p)
    return noise.poisson(noise.gamma(n) * (1 - p) / p)


def _check_chance(p: Any) -> None:
    check(xp.all(xp.greater(p, 0) & xp.less_equal(p, 1)), ValueError, "p <= 0 or p > 1")


_PLACED, _SCALED = {"loc": 0.0, "scale": 1.0}, {"scale": 1.0}
_FORMULAS: list[tuple[str, dict[str, Any], Callable[..., Tensor]]] = [
    ("random random_sample ranf sample", {}, _Noise.uniform),
    ("standard_normal", {}, _Noise.normal),
    ("standard_exponential", {}, _Noise.exponential),
    ("standard_cauchy", {}, lambda z: xp.tan(math.pi * (z.uniform() - 0.5))),
    ("standard_gamma", {"shape": None}, _Noise.gamma),
    ("standard_t", {"df": None}, lambda z, df: z.normal() * xp.sqrt(df / 2 / z.gamma(df / 2))),
    ("uniform", {"low": 0.0, "high": 1.0}, lambda z, low, high: low + (high - low) * z.uniform()),
    ("normal", _PLACED, lambda z, loc, scale: loc + scale * z.normal()),
    ("laplace", _PLACED, lambda z, loc, scale: loc + scale * (z.exponential() - z.exponential())),
    ("logistic", _PLACED, lambda z, loc, scale: loc + scale * xp.log(z.exponential() / z.exponential())),
    ("gumbel", _PLACED, lambda z, loc, scale: loc - scale * xp.log(z.exponential())),
    ("lognormal", {"mean": 0.0, "sigma": 1.0}, lambda z, mean, sigma: xp.exp(mean + sigma * z.normal())),
    ("exponential", _SCALED, lambda z, scale: scale * z.exponential()),
    ("rayleigh", _SCALED, lambda z, scale: scale * xp.sqrt(2 * z.exponential())),
    ("weibull", {"a": None}, _weibull),
    ("pareto", {"a": None}, lambda z, a: xp.expm1(z.exponential() / a)),
    ("power", {"a": None}, lambda z, a: z.uniform() ** (1.0 / a)),
    ("gamma", {"shape": None, **_SCALED}, lambda z, shape, scale: scale * z.gamma(shape)),
    ("chisquare", {"df": None}, lambda z, df: 2 * z.gamma(df / 2)),
    ("f", {"dfnum": None, "dfden": None}, lambda z, m, n: z.gamma(m / 2) * n / (z.gamma(n / 2) * m)),
    ("beta", {"a": None, "b": None}, _Noise.beta),
    ("triangular", {"left": None, "mode": None, "right": None}, _triangular),
    ("geometric", {"p": None}, _geometric),
    ("poisson", {"lam": 1.0}, _Noise.poisson),
    ("binomial", {"n": None, "p": None}, _Noise.binomial),
    ("negative_binomial", {"n": None, "p": None}, _negative_binomial),
]
for _row in _FORMULAS:
    _formula(*_row)
distribution("rand")(lambda stream, *shape: DISTRIBUTIONS["random"](stream, shape or None))
distribution("randn")(lambda stream, *shape: DISTRIBUTIONS["standard_normal"](stream, shape or None))
distribution("seed")(reseed)


@distribution("integers", "randint")
def _integers(
    stream: Stream, low: Any, high: Any = None, size: Any = None, dtype: Any = INT64, endpoint: bool = False
) -> Any:
    low, high = (0, operand(low)) if high is None else (operand(low), operand(high))
    high = numbers.binary("add", high, 1) if endpoint else high
    check(xp.all(xp.less(low, high)), ValueError, "low >= high")
    x = keyed.randint(next_key(stream), _shape(size, low, high), low, high, dtype)
    return _drawn(x, size) if x.dtype == INT64 else from_tensors(x)


@distribution("permutation")
def _permutation(stream: Stream, x: Any) -> Array:
    items = as_dim(*shape_from(x)) if isinstance(x, NUMBERS) else as_array(x).read()
    return Array.new(keyed.permutation(next_key(stream), items))


@distribution("shuffle")
def _shuffle(stream: Stream, x: Any) -> None:
    order = _permutation(stream, operators.length(x)).read()
    if isinstance(x, List):
        lists.replace(x, lists.rearranged(x, lambda column: column[order]))
    else:
        x.write(x.read()[order])


@distribution("dirichlet")
def _dirichlet(stream: Stream, alpha: Any, size: Any = None) -> Array:
    alpha = as_array(alpha).read()
    check(xp.all(alpha >= 0), ValueError, "alpha < 0")
    return Array.new(_Noise(stream, _shape(size)).by(distributions.dirichlet, alpha))


@distribution("multivariate_normal")
def _multivariate_normal(stream: Stream, mean: Any, cov: Any, size: Any = None) -> Array:
    mean, cov = as_array(mean).read(), as_array(cov).read()
    noise = _Noise(stream, _shape(size))
    return Array.new(noise.by(distributions.multivariate_normal, mean, cov, dtype=float, method="svd"))


@distribution("choice")
def _chosen(stream: Stream, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0) -> Any:
    items = as_dim(*shape_from(a)) if isinstance(a, NUMBERS) else as_array(a).read()
    if p is not None:
        p = as_array(p).read()
        check(abs(xp.sum(p, dtype=float) - 1) < 1e-6, ValueError, "probabilities do not sum to 1")
    x = distributions.choice(next_key(stream), items, _shape(size), replace, p, axis)
    return _drawn(x, size) if isinstance(a, NUMBERS) or size is not None else from_tensors(x)


@distribution("multinomial")
def _multinomial(stream: Stream, n: Any, pvals: Any) -> Any:
    chances = as_array(pvals).read()
    are_valid = xp.all(chances >= 0) & (xp.sum(chances[:-1], dtype=float) <= 1 + 1e-6)
    check(are_valid, ValueError, "pvals < 0, or sum(pvals[:-1]) > 1")
    return interpreted(prelude.multinomial)(stream, n, pvals)


@implements(np.random.default_rng, np.random.RandomState)
def _new_generator(seed: Any = None) -> Any:
    if isinstance(seed, Stream | Foreign):
        return seed
    reseed(stream := Stream(None), _draw("integers", 1 << 62) if seed is None else seed)
    return stream


def _from(name: str, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    return resolving(DISTRIBUTIONS[name], stream_of(generator), *args, **kwargs)


def _draw(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return _from(name, np.random, *args, **kwargs)


def _choice(items: Any) -> Any:
    return get_item(items, _draw("integers", operators.length(items)))


for _name in DISTRIBUTIONS:
    METHODS["generator", _name] = partial(_from, _name)
    if hasattr(np.random, _name):
        implements(getattr(np.random, _name))(partial(_draw, _name))

# Python's own module draws from NumPy's global stream too.
for _name in ("random", "seed", "shuffle", "uniform"):
    implements(getattr(random, _name))(partial(_draw, _name))
implements(random.choice)(_choice)
implements(random.expovariate)(lambda rate=1.0: operators.binary("truediv", _draw("standard_exponential"), rate))
implements(random.gauss, random.normalvariate)(lambda mu=0.0, sigma=1.0: _draw("normal", mu, sigma))
implements(random.randint)(lambda a, b: _draw("integers", a, b, endpoint=True))
implements(random.randrange)(lambda *bounds: _choice(call(range, *bounds)))
