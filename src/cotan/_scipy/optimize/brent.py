"""A root in a bracket, by chapter 4 of Brent's Algorithms for Minimization without Derivatives, 1973."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._scipy.solving import choose
from cotan._transforms.api.control_flow import while_loop

Sample = tuple[Tensor, Tensor]  # x and f(x)


class Found(NamedTuple):
    x: Tensor
    value: Tensor
    converged: Tensor
    iterations: Tensor


class _Bracket(NamedTuple):
    best: Sample
    opposite: Sample  # where f has the other sign
    previous: Sample
    step: Tensor
    earlier_step: Tensor
    iterations: Tensor


def _best_first(now: _Bracket) -> _Bracket:
    swapped = now._replace(best=now.opposite, opposite=now.best, previous=now.best)
    return choose(abs(now.opposite[1]) < abs(now.best[1]), swapped, now)


def _interpolated(now: _Bracket) -> Tensor:
    """The step to where `x`, as a polynomial in `f` through the last two or three samples, has `f = 0`."""
    (a, fa), (b, fb), (c, fc) = now.previous, now.best, now.opposite
    secant = (a - b) * (fb / (fb - fa))
    quadratic = secant * (fc / (fc - fa)) + (c - b) * (fb / (fb - fc)) * (fa / (fa - fc))
    return xp.where(a == c, secant, quadratic)


def brent(f: Callable[[Tensor], Tensor], left: Sample, right: Sample, xtol: Any, rtol: Any, most: Any) -> Found:
    def tolerance(now: _Bracket) -> Tensor:
        return (xtol + rtol * abs(now.best[0])) / 2

    def halfway(now: _Bracket) -> Tensor:
        return now.opposite[0] / 2 - now.best[0] / 2

    def has_converged(now: _Bracket) -> Tensor:
        return (now.best[1] == 0) | (abs(halfway(now)) < tolerance(now))

    def goes_on(now: _Bracket) -> Tensor:
        return ~has_converged(now) & ~xp.isnan(now.best[1]) & (now.iterations < most)

    def narrow(now: _Bracket) -> _Bracket:
        least, half, guess = tolerance(now), halfway(now), _interpolated(now)
        # Interpolation must stay well inside the bracket, and halve its steps. If not, bisection is safer.
        is_useful = (abs(now.earlier_step) > least) & (abs(now.best[1]) < abs(now.previous[1])) & (guess / half >= 0)
        is_useful &= 2 * abs(guess) < xp.minimum(abs(now.earlier_step), 3 * abs(half) - least)
        step, earlier_step = choose(is_useful, (guess, now.step), (half, half))
        x = now.best[0] + xp.where(abs(step) > least, step, xp.copysign(least, half))
        new, moved = (x, f(x)), x - now.best[0]
        crossed = (new[1] > 0) != (now.best[1] > 0)
        opposite, step, earlier_step = choose(crossed, (now.best, moved, moved), (now.opposite, step, earlier_step))
        return _best_first(_Bracket(new, opposite, now.best, step, earlier_step, now.iterations + 1))

    width = right[0] - left[0]
    end = while_loop(goes_on, narrow, _best_first(_Bracket(right, left, left, width, width, xp.asarray(0))))
    x, value = end.best
    return Found(x, value, has_converged(end) & ~xp.isnan(value), end.iterations)
