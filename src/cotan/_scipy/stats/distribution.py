"""What distributions of one variable share: their arguments, the ends of their support, and the frozen form."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from cotan._array.special.ufunc import real_operands
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import FLOAT64, arithmetic_dtype
from cotan._ir.errors import UnsupportedError
from cotan._ops.checks import broadcast_shapes
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast, where
from cotan._ops.functions import exp, expm1, log, log1p
from cotan._ops.movement import broadcast_to
from cotan._ops.special import special

Bound = Tensor | float
Support = tuple[Bound, Bound]


class Probability(NamedTuple):
    """Of one tail. Its complement is only as fine as 1 is, so a formula asks for the form that it needs."""

    value: Tensor
    is_upper: bool

    def of(self, upper: bool) -> Tensor:
        return self.value if upper == self.is_upper else 1 - self.value

    def log_of(self, upper: bool) -> Tensor:
        return log(self.value) if upper == self.is_upper else log1p(-self.value)

    def mirrored(self) -> "Probability":
        return Probability(self.value, not self.is_upper)


def nan_unless(condition: Tensor, x: Tensor) -> Tensor:
    """A product, unlike a choice, makes the derivatives NaN too."""
    return x * where(condition, x.dtype.type(1), math.nan)


def sided(name: str, complement: bool) -> str:
    """The name of a special function, or with a "c" in its braces that of its complement."""
    return name.format("c" if complement else "")


def log_complement(logarithm: Tensor) -> Tensor:
    """`log(1 - exp(logarithm))`."""
    is_near_one = logarithm > -math.log(2)
    near, far = where(is_near_one, logarithm, -1), where(is_near_one, -1, logarithm)
    return where(is_near_one, log(-expm1(near)), log1p(-exp(far)))


def exp_of_log(logarithm: Tensor) -> Tensor:
    """Where a probability is 0, so are its derivatives, though those of its logarithm are infinite."""
    return where(logarithm == -math.inf, 0, exp(logarithm))


def log_density(family: str, *operands: Tensor) -> Tensor:
    """Of the gamma, beta or t distribution, from the shapes and then the point."""
    return special(f"{family}_log_kernel", *operands) + special(f"{family}_log_norm", *operands[:-1])


class Named:
    @property
    def name(self) -> str:
        """SciPy's name for the distribution."""
        return type(self).__name__.strip("_")

    def __repr__(self) -> str:
        return f"<cotan.scipy.stats.{self.name}>"


class Distribution(Named):
    """A subclass gives the methods with an underscore, for the standard form and for points inside the support.

    The standard form has `loc=0` and `scale=1`. `_tail(upper, x)` is its `sf` or its `cdf`, and a subclass gives that,
    or `_log_tail`, or both.
    """

    shapes: ClassVar[str | None] = None  # their names, as in "a, b"
    _placement: ClassVar[dict[str, float]]  # `loc`, perhaps `scale`, and their defaults
    _is_wide: ClassVar[bool] = False  # it computes in float64, since float32 would cancel

    def _is_valid(self, *shapes: Tensor) -> Tensor | bool:
        return functools.reduce(operator.and_, [shape > 0 for shape in shapes], True)

    def _support(self, *shapes: Tensor) -> Support:
        return 0.0, math.inf

    def _tail(self, upper: bool, x: Tensor, *shapes: Tensor) -> Tensor:
        return exp_of_log(self._log_tail(upper, x, *shapes))

    def _log_tail(self, upper: bool, x: Tensor, *shapes: Tensor) -> Tensor:
        own, other = self._tail(upper, x, *shapes), self._tail(not upper, x, *shapes)
        return where(own < 0.5, log(own), log1p(-other))

    def _quantile(self, p: Probability, *shapes: Tensor) -> Tensor:
        raise NotImplementedError

    def _standard(self, x: Tensor, loc: Tensor, scale: Tensor, shapes: Sequence[Tensor]) -> Tensor:
        """The point of the standard form at which the tails are those of `x`."""
        raise NotImplementedError

    def _ends_of_quantiles(self, *shapes: Tensor) -> Support:
        return self._support(*shapes)

    def _bound(self, context: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """The shapes, `loc` and `scale`."""
        names = [*(self.shapes.split(", ") if self.shapes else ()), *self._placement]
        given = dict(zip(names, args))
        if len(args) > len(names) or not kwargs.keys() <= set(names) - given.keys():
            problem = f"got {len(args)} of them by position, and the keywords {sorted(kwargs)}"
        elif missing := [name for name in names if name not in given | kwargs | self._placement]:
            problem = f"{missing[0]} is missing"
        else:
            values = {"scale": 1.0} | self._placement | given | kwargs
            return [values[name] for name in dict.fromkeys([*names, "scale"])]
        raise TypeError(f"{context}: takes the parameters {', '.join(names)}, but {problem}")

    def _evaluate(
        self,
        method: str,
        formula: Callable[..., Any],
        points: Sequence[Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Tensor:
        """`formula(*points, loc, scale, shapes)`, where a bad parameter has made `scale` NaN."""
        context = f"{self.name}.{method}"
        operands = real_operands(context, *points, *self._bound(context, args, kwargs))
        shape, dtype = broadcast_shapes([shape_of(x) for x in operands], context), operands[0].dtype
        operands = [cast(x, FLOAT64 if self._is_wide else arithmetic_dtype(dtype)) for x in operands]
        *shapes, loc, scale = operands[len(points) :]
        with np.errstate(all="ignore"):
            scale = nan_unless((scale > 0) & self._is_valid(*shapes), scale)
            return broadcast_to(cast(formula(*operands[: len(points)], loc, scale, shapes), dtype), shape)

    def _any_tail(self, method: str, x: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        upper, is_log = method.endswith("sf"), method.startswith("log")
        nothing, everything = (-math.inf, 0.0) if is_log else (0.0, 1.0)

        def formula(x: Tensor, loc: Tensor, scale: Tensor, shapes: Sequence[Tensor]) -> Tensor:
            z, (low, high) = self._standard(x, loc, scale, shapes), self._ends_of_quantiles(*shapes)
            inside = (self._log_tail if is_log else self._tail)(upper, z, *shapes)
            inside = where(z >= high, nothing if upper else everything, where(z == z, inside, z))
            return where(z <= low, everything if upper else nothing, inside)

        return self._evaluate(method, formula, [x], args, kwargs)

    def _any_quantile(self, method: str, q: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        upper = method == "isf"

        def formula(q: Tensor, loc: Tensor, scale: Tensor, shapes: Sequence[Tensor]) -> Tensor:
            low, high = self._ends_of_quantiles(*shapes)
            first, last = (high, low) if upper else (low, high)
            q = nan_unless((q >= 0) & (q <= 1), q)
            inside = self._quantile(Probability(where((q == 0) | (q == 1), 0.5, q), upper), *shapes)
            return where(q == 0, first, where(q == 1, last, where(q == q, inside, q))) * scale + loc

        return self._evaluate(method, formula, [q], args, kwargs)

    def cdf(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The probability of at most `x`."""
        return self._any_tail("cdf", x, args, kwargs)

    def logcdf(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        """`log(cdf(x))`, also where that underflows or rounds to 1."""
        return self._any_tail("logcdf", x, args, kwargs)

    def sf(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The probability of more than `x`."""
        return self._any_tail("sf", x, args, kwargs)

    def logsf(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        """`log(sf(x))`, also where that underflows or rounds to 1."""
        return self._any_tail("logsf", x, args, kwargs)

    def ppf(self, q: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The least `x` whose `cdf` reaches `q`."""
        return self._any_quantile("ppf", q, args, kwargs)

    def isf(self, q: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The least `x` whose `sf` is down to `q`."""
        return self._any_quantile("isf", q, args, kwargs)

    def median(self, *args: Any, **kwargs: Any) -> Tensor:
        """`ppf(0.5)`."""
        return self.ppf(0.5, *args, **kwargs)

    def interval(self, confidence: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """The range with this probability that leaves equal tails."""
        tail = (1 - as_tensor(confidence)) / 2
        low, high = self.ppf(tail, *args, **kwargs), self.isf(tail, *args, **kwargs)
        return nan_unless(tail <= 0.5, low), nan_unless(tail <= 0.5, high)

    def support(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """The least and the greatest value."""

        def end(at: int) -> Tensor:
            def formula(loc: Tensor, scale: Tensor, shapes: Sequence[Tensor]) -> Tensor:
                return self._support(*shapes)[at] * scale + loc

            return self._evaluate("support", formula, [], args, kwargs)

        return end(0), end(1)

    def freeze(self, *args: Any, **kwargs: Any) -> "Frozen":
        """The distribution with these parameters, whose methods take no more."""
        self._bound(self.name, args, kwargs)
        return Frozen(self, args, kwargs)

    __call__ = freeze


def _forwarded(name: str, *keywords: str) -> Callable[..., Any]:
    """The method takes one point, by position or by any of the `keywords`. Without those it takes nothing."""

    def method(self: "Frozen", *points: Any, **named: Any) -> Any:
        if len(points) + len(named) != bool(keywords) or not named.keys() <= set(keywords):
            wanted = f"{keywords[0]} alone" if keywords else "no arguments"
            raise TypeError(f"{name}: takes {wanted}, as the parameters are frozen; pass them to the distribution")
        if not hasattr(self.dist, name):
            _refuse(self, name)
        return getattr(self.dist, name)(*points, *named.values(), *self.args, **self.kwds)

    method.__name__, method.__doc__ = name, f"The distribution's `{name}` with the frozen parameters."
    return method


def _refuse(frozen: "Frozen", name: str) -> NoReturn:
    hint = "draw with np.random or ct.random" if name == "rvs" else "write its formula, or use ct.callback"
    raise UnsupportedError(f"{frozen.dist.name}.{name} is not available", hint)


def _lacking(name: str) -> Callable[..., Any]:
    return lambda self, *_, **__: _refuse(self, name)


class Frozen:
    """A distribution with its parameters, as `norm(1, 2)` gives."""

    def __init__(self, dist: Any, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    pdf, logpdf, pmf, logpmf = (_forwarded(name, "x", "k") for name in ("pdf", "logpdf", "pmf", "logpmf"))
    cdf, logcdf, sf, logsf = (_forwarded(name, "x", "k") for name in ("cdf", "logcdf", "sf", "logsf"))
    ppf, isf, interval = _forwarded("ppf", "q"), _forwarded("isf", "q"), _forwarded("interval", "confidence")
    median, support = map(_forwarded, ("median", "support"))
    mean, var, std, stats, moment = map(_lacking, ("mean", "var", "std", "stats", "moment"))
    entropy, expect, rvs = map(_lacking, ("entropy", "expect", "rvs"))
