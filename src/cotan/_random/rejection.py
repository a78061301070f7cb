"""The samplers that try again until a draw is accepted, each written for one float64 and one key.

Every element has a key of its own, so it does not depend on how many attempts its neighbours need, and `vmap` runs
the attempts of a few elements at a time.
"""

import math
from collections.abc import Callable
from functools import cache

from numpy.typing import ArrayLike

from cotan._core.state import state
from cotan._core.tensor import Tensor
from cotan._ir import sizes
from cotan._ir.sizes import Shape
from cotan._jit.decorator import jit
from cotan._ops.creation import as_tensor, constant, iota
from cotan._ops.elementwise import where
from cotan._ops.functions import exp, floor, gammaln, log, log1p, minimum, sqrt
from cotan._ops.movement import StopGradient, broadcast_to, reshape
from cotan._ops.polynomials import horner
from cotan._random.samplers import box_muller, fold_in, open_uniform
from cotan._transforms.api.control_flow import cond, while_loop
from cotan._transforms.api.vmap import vmap

Sampler = Callable[..., Tensor]

_SMALL_MEAN = 10  # Hörmann's bounds hold from here on


def each_element(sampler: Sampler, key: ArrayLike, shape: Shape, *parameters: Tensor) -> Tensor:
    """`sampler(key, *parameters)` for each element of `shape`, to which the parameters broadcast. No gradient flows."""
    count = sizes.product(shape)
    columns = [reshape(broadcast_to(x, shape), (count,)) if x.ndim else x for x in map(StopGradient(), parameters)]
    if not shape and state.trace is not None:
        return sampler(fold_in(key, 0), *columns)
    mapped = _compiled if state.trace is None else _mapped
    return reshape(mapped(sampler)(as_tensor(key), iota(count), *columns), shape)


def _mapped(sampler: Sampler) -> Sampler:
    def one(key: Tensor, number: Tensor, *parameters: Tensor) -> Tensor:
        return sampler(fold_in(key, number), *parameters)

    return lambda key, *columns: vmap(one, (None, *(0 if x.ndim else None for x in columns)))(key, *columns)


@cache
def _compiled(sampler: Sampler) -> Sampler:
    """Uncompiled code would trace the loops again at every call."""
    return jit(_mapped(sampler))


def _first_accepted(key: Tensor, count: int, attempt: Callable[..., tuple[Tensor, Tensor]]) -> Tensor:
    """`attempt` makes of `count` uniform draws a candidate, and whether it is rejected."""

    def step(carry: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        used = carry[0]
        return used + count, *attempt(*open_uniform(key, (count,), used))

    return while_loop(lambda carry: carry[2], step, (constant(0), constant(0.0), constant(True)))[1]


def log_gamma(key: Tensor, a: Tensor) -> Tensor:
    """Marsaglia and Tsang, "A simple method for generating gamma variables" (2000), which cubes a normal variable.

    Below a = 1, a draw for a + 1 is scaled by a uniform one to the power `1 / a`. That soon underflows, hence the
    logarithm.
    """
    d = where(a < 1, a + 1, a) - 1 / 3
    c = 1 / sqrt(9 * d)

    def attempt(level: Tensor, turn: Tensor, u: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        x = box_muller(level, turn)
        t = c * x
        log_cube = 3 * log1p(t)
        excess = t * (3 + t * (3 + t))  # (1 + t)**3 - 1, which a huge `d` must not meet rounded to 1's digits
        boost = where(a < 1, log(scale) / abs(a), 0)
        return log_cube + boost, (t <= -1) | (log(u) >= x * x / 2 + d * (log_cube - excess))

    return where(a < 0, math.nan, log(d) + _first_accepted(key, 4, attempt))


def _log_poisson_mass(k: Tensor, mean: Tensor) -> Tensor:
    """In Loader's saddle-point form (2000), as `k * log(mean) - mean - log(k!)` cancels for a large mean."""
    m = k + 1
    stirling = horner([1 / 12, -1 / 360, 1 / 1260, -1 / 1680], 1 / (m * m)) / m
    rest = where(m < 16, gammaln(m) - (m - 0.5) * log(m) + m, stirling + math.log(math.tau) / 2)
    return (m - mean) - k * log1p((m - mean) / mean) - log(m) / 2 - rest


def _by_inversion(key: Tensor, first: Tensor, ratio: Callable[[Tensor], Tensor]) -> Tensor:
    """Walks up the masses, where `first` is that of 0 and `ratio(k)` leads from that of `k` to the next."""

    def step(carry: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        k, mass, left = carry
        return k + 1, mass * ratio(k), left - mass

    def goes_on(carry: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        k, mass, left = carry
        return (left > mass) & (mass * ratio(k) > 2.0**-80)  # the rounded masses may add up to less than the draw

    return while_loop(goes_on, step, (constant(0.0), first, open_uniform(key, ())))[0]


def _by_transformed_rejection(
    key: Tensor, a: Tensor, b: Tensor, centre: Tensor, most: Tensor | float, log_share: Callable[[Tensor], Tensor]
) -> Tensor:
    """A count from 0 to `most`, under a hat of the shape `a` and the width `b`. `log_share` has the masses' scale."""

    def attempt(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        edge = minimum(u, 1 - u)
        k = floor((2 * a / edge + b) * (u - 0.5) + centre)
        return k, (k < 0) | (k > most) | (log(v / (a / (edge * edge) + b)) > log_share(k))

    return _first_accepted(key, 2, attempt)


def poisson_count(key: Tensor, mean: Tensor) -> Tensor:
    """Hörmann, "The transformed rejection method for generating Poisson random variables" (1993)."""

    def small() -> Tensor:
        return _by_inversion(key, exp(-mean), lambda k: mean / (k + 1))

    def large() -> Tensor:
        b = 0.931 + 2.53 * sqrt(mean)
        scale = log(1.1239 + 1.1328 / (b - 3.4))
        return _by_transformed_rejection(
            key, 0.02483 * b - 0.059, b, mean + 0.43, math.inf, lambda k: _log_poisson_mass(k, mean) - scale
        )

    count = cond((mean >= _SMALL_MEAN) & (mean < math.inf), large, small)
    return where(mean == math.inf, mean, where(mean >= 0, count, math.nan))


def binomial_count(key: Tensor, n: Tensor, chance: Tensor) -> Tensor:
    """Hörmann, "The generation of binomial random variates" (1993). It counts the rarer outcome."""
    is_valid = (n >= 0) & (n < math.inf) & (chance >= 0) & (chance <= 1)
    n, p = where(is_valid, floor(n), 0), where(is_valid, minimum(chance, 1 - chance), 0)

    def small() -> Tensor:
        return _by_inversion(key, exp(n * log1p(-p)), lambda k: (n - k) / (k + 1) * (p / (1 - p)))

    def log_mass(k: Tensor) -> Tensor:
        """But for a constant: two Poisson counts that add up to `n` are binomial."""
        return _log_poisson_mass(k, n * p) + _log_poisson_mass(n - k, n - n * p)

    def large() -> Tensor:
        spread = sqrt(n * p * (1 - p))
        b = 1.15 + 2.53 * spread
        scale = log((2.83 + 5.1 / b) * spread) + log_mass(floor((n + 1) * p))
        a = 0.0248 * b + 0.01 * p - 0.0873
        return _by_transformed_rejection(key, a, b, n * p + 0.5, n, lambda k: log_mass(k) - scale)

    count = cond(n * p >= _SMALL_MEAN, large, small)
    return where(is_valid, where(chance > 0.5, n - count, count), math.nan)
