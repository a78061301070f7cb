"""Random variables. A generator is traced as a key, and each variable makes new ones of it, to draw and to pass on."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

import cotan as ct
from cotan._core.dim import as_dim, as_sizes
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import FLOAT64, INT64
from cotan._ops.checks import Assert, broadcast_shapes
from cotan._ops.movement import broadcasts_to
from cotan._pytensor import values
from cotan._pytensor.rules.python import in_python
from cotan._pytensor.table import rule
from cotan._pytensor.values import tensor
from cotan._random.samplers import open_uniform

rule("RandomVariable", shaping=slice(1, None), folds=False)(in_python)

# What NumPy refuses, by the letter that stands for a parameter. NaN passes, and gives NaN.
_OUTSIDE: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    "s": ("negative", lambda x: x < 0),
    "k": ("negative", lambda x: x < 0),
    "a": ("not positive", lambda x: x <= 0),
    "p": ("outside [0, 1]", lambda x: (x < 0) | (x > 1)),
}


class _Draws:
    """Standard variables of one shape, each from a key of its own."""

    def __init__(self, key: Tensor, shape: tuple[Any, ...], op: Any) -> None:
        self._given, self._count = key, 0
        self.shape, self.op = tuple(map(as_dim, shape)), op

    @property
    def key(self) -> Tensor:
        self._count += 1
        return ct.random.fold_in(self._given, self._count)

    def uniform(self) -> Tensor:
        return open_uniform(self.key, as_sizes(self.shape))

    def normal(self, *core: Any) -> Tensor:
        return ct.random.normal(self.key, (*self.shape, *core))

    def exponential(self) -> Tensor:
        return -ct.log(self.uniform())

    def cauchy(self) -> Tensor:
        return ct.tan(math.pi * (self.uniform() - 0.5))

    def of(self, sampler: str, *parameters: Tensor) -> Tensor:
        return getattr(ct.random, sampler)(self.key, *parameters, self.shape)


def _variable(name: str, parameters: str, sample: Callable[..., Tensor]) -> None:
    """Each parameter has a letter: `x` for a float, `i` for an integer, `k` for a count, or one of `_OUTSIDE`."""

    def translate(node: Apply, generator: Any, size: Any, *given: Any) -> list[Tensor]:
        op, tensors = node.op, []
        for at, (letter, value) in enumerate(zip(parameters, given, strict=True)):
            x = tensor(value, INT64 if letter in "ik" else FLOAT64)
            if letter in _OUTSIDE:
                problem, is_outside = _OUTSIDE[letter]
                x = Assert("value", f"{op.name}: parameter {at} is {problem}")(x, ~ct.any(is_outside(x)))
            tensors.append(x)
        batches = [shape_of(x)[: x.ndim - rank] for x, rank in zip(tensors, op.ndims_params)]
        shape = broadcast_shapes(batches, op.name) if size is None else tuple(map(values.size, values.elements(size)))
        tensors = [broadcasts_to(x, shape + shape_of(x)[len(batch) :], op.name) for x, batch in zip(tensors, batches)]
        draw = _Draws(tensor(generator), shape, op)
        return [draw.key, sample(draw, *tensors)]

    rule(name, shaping=slice(1, 2), folds=False)(translate)


def _triangular(draw: _Draws, left: Tensor, mode: Tensor, right: Tensor) -> Tensor:
    u, width = draw.uniform(), right - left
    below, above = left + ct.sqrt(u * width * (mode - left)), right - ct.sqrt((1 - u) * width * (right - mode))
    return ct.where(u * width < mode - left, below, above)


def _wald(draw: _Draws, mean: Tensor, scale: Tensor) -> Tensor:
    """Michael, Schucany and Haas's choice between two roots, whose product is the square of the mean."""
    half = mean * draw.normal() ** 2 / (2 * scale)
    ratio = 1 + half + ct.sqrt(half * (half + 2))
    return ct.where(draw.uniform() * (1 + ratio) <= ratio, mean / ratio, mean * ratio)


def _logistic(draw: _Draws, centre: Tensor, scale: Tensor) -> Tensor:
    u = draw.uniform()
    return centre + scale * ct.log(u / (1 - u))


def _skew_normal(draw: _Draws, centre: Tensor, scale: Tensor, skew: Tensor) -> Tensor:
    return centre + scale * (skew * abs(draw.normal()) + draw.normal()) / ct.hypot(1, skew)


def _truncated_normal(draw: _Draws, centre: Tensor, scale: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    return centre + scale * draw.of("truncated_normal", (lower - centre) / scale, (upper - centre) / scale)


def _clipped_beta(draw: _Draws, a: Tensor, b: Tensor) -> Tensor:
    limits = np.finfo(FLOAT64 if draw.op.dtype == "floatX" else draw.op.dtype)
    return ct.clip(draw.of("beta", a, b), float(limits.smallest_subnormal), 1 - float(limits.epsneg))


def _integers(draw: _Draws, low: Tensor, high: Tensor) -> Tensor:
    high = Assert("value", f"{draw.op.name}: the range is empty")(high, ct.all(low < high))
    return ct.random.randint(draw.key, draw.shape, low, high)


def _categorical(draw: _Draws, p: Tensor) -> Tensor:
    totals = ct.cumsum(p, -1)
    return ct.sum(totals < draw.uniform()[..., None] * totals[..., -1:], -1)


def _multinomial(draw: _Draws, count: Tensor, p: Tensor) -> Tensor:
    """Each class takes a binomial share of what the earlier ones have left. As in NumPy, the last has the rest."""
    p = ct.moveaxis(p, -1, 0)
    p = p.at[-1].set(ct.maximum(1 - ct.sum(p[:-1], 0), 0))
    later = ct.cumsum(p[::-1], 0)[::-1]

    def take(left: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        taken = ct.random.binomial(row[0], left, row[1], draw.shape, INT64)
        return left - taken, taken

    shares = ct.where(later > 0, ct.minimum(p / later, 1), 0)
    return ct.moveaxis(
        ct.scan(take, ct.broadcast_to(count, draw.shape), (ct.random.split(draw.key, p.shape[0]), shares))[1], 0, -1
    )


def _multivariate_normal(draw: _Draws, mean: Tensor, covariance: Tensor) -> Tensor:
    if draw.op.method == "cholesky":
        factor = ct.linalg.cholesky(covariance, errors="nan")
    else:
        variances, axes = ct.linalg.eigh(covariance, errors="nan")
        factor = axes * ct.sqrt(abs(variances))[..., None, :]
    return mean + (factor @ draw.normal(mean.shape[-1], 1))[..., 0]


_SAMPLERS: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "UniformRV": ("xx", lambda draw, low, high: low + (high - low) * draw.uniform()),
    "TriangularRV": ("xxx", _triangular),
    "NormalRV": ("xs", lambda draw, centre, scale: centre + scale * draw.normal()),
    "HalfNormalRV": ("xs", lambda draw, centre, scale: centre + scale * abs(draw.normal())),
    "LogNormalRV": ("xs", lambda draw, centre, scale: ct.exp(centre + scale * draw.normal())),
    "ExponentialRV": ("s", lambda draw, scale: scale * draw.exponential()),
    "TruncExponentialRV": ("axs", lambda draw, end, at, scale: at - scale * ct.log1p(draw.uniform() * ct.expm1(-end))),
    "LaplaceRV": ("xs", lambda draw, centre, scale: centre + scale * (draw.exponential() - draw.exponential())),
    "LogisticRV": ("xs", _logistic),
    "GumbelRV": ("xs", lambda draw, centre, scale: centre - scale * ct.log(draw.exponential())),
    "WeibullRV": ("s", lambda draw, power: draw.exponential() ** (1 / power)),
    "ParetoRV": ("as", lambda draw, power, scale: scale * ct.exp(draw.exponential() / power)),
    "CauchyRV": ("xs", lambda draw, centre, scale: centre + scale * draw.cauchy()),
    "HalfCauchyRV": ("xs", lambda draw, centre, scale: centre + scale * abs(draw.cauchy())),
    "GammaRV": ("ss", lambda draw, a, scale: scale * draw.of("gamma", a)),
    "InvGammaRV": ("ss", lambda draw, a, scale: scale / draw.of("gamma", a)),
    "GenGammaRV": ("axs", lambda draw, a, power, scale: scale * ct.exp(draw.of("loggamma", a / power) / power)),
    "BetaRV": ("aa", lambda draw, a, b: draw.of("beta", a, b)),
    "StudentTRV": ("axs", lambda draw, df, centre, scale: centre + scale * draw.of("t", df)),
    "WaldRV": ("aa", _wald),
    "BernoulliRV": ("p", lambda draw, p: draw.uniform() < p),
    "GeometricRV": ("p", lambda draw, p: ct.maximum(ct.ceil(draw.exponential() / -ct.log1p(-p)), 1)),
    "PoissonRV": ("s", lambda draw, mean: draw.of("poisson", mean)),
    "BinomialRV": ("kp", lambda draw, n, p: draw.of("binomial", n, p)),
    "NegBinomialRV": ("ap", lambda draw, n, p: draw.of("poisson", draw.of("gamma", n) * (1 - p) / p)),
    "BetaBinomialRV": ("kaa", lambda draw, n, a, b: draw.of("binomial", n, draw.of("beta", a, b))),
    "IntegersRV": ("ii", _integers),
    "CategoricalRV": ("x", _categorical),
    "MultinomialRV": ("kp", _multinomial),
    "DirichletRV": ("s", lambda draw, alpha: draw.of("dirichlet", alpha)),
    "MvNormalRV": ("xx", _multivariate_normal),
    "pymc.BetaClippedRV": ("aa", _clipped_beta),
    "pymc.DiscreteUniformRV": ("ii", lambda draw, low, high: _integers(draw, low, high + 1)),
    "pymc.SkewNormalRV": ("xsx", _skew_normal),
    "pymc.TruncatedNormalRV": ("xsxx", _truncated_normal),
    "pymc.WaldRV": ("aax", lambda draw, mean, scale, shift: _wald(draw, mean, scale) + shift),
}
for _name, (_parameters, _sample) in _SAMPLERS.items():
    _variable(_name, _parameters, _sample)
