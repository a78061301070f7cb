"""Random variables. A generator is traced as a key, and each variable makes new ones of it, to draw and to pass on."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Apply

import cotan as ct
from cotan._core.dim import as_dim, as_sizes
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import FLOAT64, INT64, DType
from cotan._ops.checks import Assert, broadcast_shapes
from cotan._ops.movement import broadcasts_to
from cotan._pytensor import values
from cotan._pytensor.rules.python import in_python
from cotan._pytensor.table import rule
from cotan._pytensor.values import tensor
from cotan._random.samplers import open_uniform

rule("RandomVariable", shaping=slice(1, None), folds=False)(in_python)


class _Domain(NamedTuple):
    """The values of a parameter that NumPy takes. NaN passes, and gives NaN."""

    dtype: DType
    problem: str = ""
    is_outside: Callable[[Tensor], Tensor] | None = None


_DOMAINS = {
    "real": _Domain(FLOAT64),
    "integer": _Domain(INT64),
    "count": _Domain(INT64, "negative", lambda x: x < 0),
    ">=0": _Domain(FLOAT64, "negative", lambda x: x < 0),
    ">0": _Domain(FLOAT64, "not positive", lambda x: x <= 0),
    "[0,1]": _Domain(FLOAT64, "outside [0, 1]", lambda x: (x < 0) | (x > 1)),
    "(0,1]": _Domain(FLOAT64, "outside (0, 1]", lambda x: (x <= 0) | (x > 1)),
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

    def checked(self, x: Tensor, is_wrong: Tensor, problem: str) -> Tensor:
        """`x`, but `ValueError` if any element of `is_wrong` holds."""
        return Assert("value", f"{self.op.name}: {problem}")(x, ~ct.any(is_wrong))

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
    """`parameters` names one of `_DOMAINS` for each."""
    domains = [_DOMAINS[word] for word in parameters.split()]

    def translate(node: Apply, generator: Any, size: Any, *given: Any) -> list[Tensor]:
        op, tensors = node.op, [tensor(x, domain.dtype) for x, domain in zip(given, domains, strict=True)]
        batches = [shape_of(x)[: x.ndim - rank] for x, rank in zip(tensors, op.ndims_params)]
        shape = broadcast_shapes(batches, op.name) if size is None else tuple(map(values.size, values.elements(size)))
        draw, arguments = _Draws(tensor(generator), shape, op), []
        for at, (x, domain, batch) in enumerate(zip(tensors, domains, batches)):
            if domain.is_outside:
                x = draw.checked(x, domain.is_outside(x), f"parameter {at} is {domain.problem}")
            arguments.append(broadcasts_to(x, shape + shape_of(x)[len(batch) :], op.name))
        return [draw.key, sample(draw, *arguments)]

    rule(name, shaping=slice(1, 2), folds=False)(translate)


def _uniform(draw: _Draws, low: Tensor, high: Tensor) -> Tensor:
    return low + draw.checked(high - low, high < low, "the range is empty") * draw.uniform()


def _weibull(draw: _Draws, power: Tensor) -> Tensor:
    return ct.where(power == 0, 0, draw.exponential() ** (1 / power))


def _triangular(draw: _Draws, left: Tensor, mode: Tensor, right: Tensor) -> Tensor:
    is_wrong = (mode < left) | (mode > right) | (left == right)
    u, width = draw.uniform(), draw.checked(right - left, is_wrong, "it needs left <= mode <= right, and left < right")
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


def _truncated_exponential(draw: _Draws, end: Tensor, start: Tensor, scale: Tensor) -> Tensor:
    return start - scale * ct.log1p(draw.uniform() * ct.expm1(-end))


def _clipped_beta(draw: _Draws, a: Tensor, b: Tensor) -> Tensor:
    limits = np.finfo(FLOAT64 if draw.op.dtype == "floatX" else draw.op.dtype)
    return ct.clip(draw.of("beta", a, b), float(limits.smallest_subnormal), 1 - float(limits.epsneg))


def _integers(draw: _Draws, low: Tensor, high: Tensor) -> Tensor:
    high = draw.checked(high, high <= low, "the range is empty")
    return ct.random.randint(draw.key, draw.shape, low, high)


def _categorical(draw: _Draws, p: Tensor) -> Tensor:
    totals = ct.cumsum(p, -1)
    return ct.sum(totals < draw.uniform()[..., None] * totals[..., -1:], -1)


def _multinomial(draw: _Draws, count: Tensor, p: Tensor) -> Tensor:
    """Each class takes a binomial share of what the earlier ones have left. As in NumPy, the last has the rest."""
    p = ct.moveaxis(p, -1, 0)
    rest = 1 - ct.sum(p[:-1], 0)
    p = p.at[-1].set(ct.maximum(draw.checked(rest, rest < -1e-12, "the probabilities sum to more than 1"), 0))
    later = ct.cumsum(p[::-1], 0)[::-1]

    def take(left: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        taken = ct.random.binomial(row[0], left, row[1], draw.shape, INT64)
        return left - taken, taken

    shares = ct.where(later > 0, ct.minimum(p / later, 1), 0)
    _, counts = ct.scan(take, ct.broadcast_to(count, draw.shape), (ct.random.split(draw.key, p.shape[0]), shares))
    return ct.moveaxis(counts, 0, -1)


def _multivariate_normal(draw: _Draws, mean: Tensor, covariance: Tensor) -> Tensor:
    if draw.op.method == "cholesky":
        factor = ct.linalg.cholesky(covariance, errors="nan")
    else:
        variances, axes = ct.linalg.eigh(covariance, errors="nan")
        factor = axes * ct.sqrt(abs(variances))[..., None, :]
    return mean + (factor @ draw.normal(mean.shape[-1], 1))[..., 0]


_SAMPLERS: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "UniformRV": ("real real", _uniform),
    "TriangularRV": ("real real real", _triangular),
    "NormalRV": ("real >=0", lambda draw, centre, scale: centre + scale * draw.normal()),
    "HalfNormalRV": ("real >=0", lambda draw, centre, scale: centre + scale * abs(draw.normal())),
    "LogNormalRV": ("real >=0", lambda draw, centre, scale: ct.exp(centre + scale * draw.normal())),
    "ExponentialRV": (">=0", lambda draw, scale: scale * draw.exponential()),
    "TruncExponentialRV": (">0 real >=0", _truncated_exponential),
    "LaplaceRV": ("real >=0", lambda draw, centre, scale: centre + scale * (draw.exponential() - draw.exponential())),
    "LogisticRV": ("real >=0", _logistic),
    "GumbelRV": ("real >=0", lambda draw, centre, scale: centre - scale * ct.log(draw.exponential())),
    "WeibullRV": (">=0", _weibull),
    "ParetoRV": (">0 >=0", lambda draw, power, scale: scale * ct.exp(draw.exponential() / power)),
    "CauchyRV": ("real >=0", lambda draw, centre, scale: centre + scale * draw.cauchy()),
    "HalfCauchyRV": ("real >=0", lambda draw, centre, scale: centre + scale * abs(draw.cauchy())),
    "GammaRV": (">=0 >=0", lambda draw, a, scale: scale * draw.of("gamma", a)),
    "InvGammaRV": (">=0 >=0", lambda draw, a, scale: scale / draw.of("gamma", a)),
    "GenGammaRV": (">0 real >=0", lambda draw, a, power, scale: scale * ct.exp(draw.of("loggamma", a / power) / power)),
    "BetaRV": (">0 >0", lambda draw, a, b: draw.of("beta", a, b)),
    "StudentTRV": (">0 real >=0", lambda draw, df, centre, scale: centre + scale * draw.of("t", df)),
    "WaldRV": (">0 >0", _wald),
    "BernoulliRV": ("[0,1]", lambda draw, p: draw.uniform() < p),
    "GeometricRV": ("(0,1]", lambda draw, p: ct.maximum(ct.ceil(draw.exponential() / -ct.log1p(-p)), 1)),
    "PoissonRV": (">=0", lambda draw, mean: draw.of("poisson", mean)),
    "BinomialRV": ("count [0,1]", lambda draw, n, p: draw.of("binomial", n, p)),
    "NegBinomialRV": (">0 (0,1]", lambda draw, n, p: draw.of("poisson", draw.of("gamma", n) * (1 - p) / p)),
    "BetaBinomialRV": ("count >0 >0", lambda draw, n, a, b: draw.of("binomial", n, draw.of("beta", a, b))),
    "IntegersRV": ("integer integer", _integers),
    "CategoricalRV": ("real", _categorical),
    "MultinomialRV": ("count [0,1]", _multinomial),
    "DirichletRV": (">=0", lambda draw, alpha: draw.of("dirichlet", alpha)),
    "MvNormalRV": ("real real", _multivariate_normal),
    "pymc.BetaClippedRV": (">0 >0", _clipped_beta),
    "pymc.DiscreteUniformRV": ("integer integer", lambda draw, low, high: _integers(draw, low, high + 1)),
    "pymc.SkewNormalRV": ("real >=0 real", _skew_normal),
    "pymc.TruncatedNormalRV": ("real >=0 real real", _truncated_normal),
    "pymc.WaldRV": (">0 >0 real", lambda draw, mean, scale, shift: _wald(draw, mean, scale) + shift),
}
for _name, (_parameters, _sample) in _SAMPLERS.items():
    _variable(_name, _parameters, _sample)
