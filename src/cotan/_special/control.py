"""Branches and loops on numbers, and the sums that are made of them."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from cotan._special.coefficients import GAUSS_NODES, GAUSS_WEIGHTS
from cotan._special.jets import Number, Powers, constant, jet, terms_of, value, varying, where
from cotan._special.machine import Lanes, machine

_NEGLIGIBLE = 2.0**-55
_MOST_TERMS = 1000  # several times what any region of any function needs
Layout = list[list[Powers]]


def _layout(numbers: Sequence[Number]) -> Layout:
    return [list(terms_of(x)) for x in numbers]


def _flattened(numbers: Sequence[Number], layout: Layout) -> list[Lanes]:
    flat = []
    for x, own in zip(numbers, layout, strict=True):
        assert terms_of(x).keys() <= set(own), "a loop's state that gains derivatives must start as `varying`"
        flat += [value(x), *(terms_of(x).get(powers, 0.0) for powers in own)]
    return flat


def _rebuilt(flat: Sequence[Lanes], layout: Layout) -> list[Number]:
    parts = iter(flat)
    return [jet(next(parts), {powers: next(parts) for powers in own}) for own in layout]


def cases(*branches: tuple[Lanes, Callable[[], Any]], otherwise: Any) -> Any:
    """In each lane, the result of the first branch whose condition holds: a number, or a tuple of them.

        cases((x < 1, lambda: near(x)), (x < 9, lambda: middle(x)), otherwise=lambda: far(x))

    A branch that no lane takes is not computed. `otherwise` is a last branch, or a result that is at hand.
    """
    remaining, taken = machine().active, []
    for condition, compute in branches:
        taken.append((remaining & condition, compute))
        remaining = remaining & ~condition
    result = None
    if callable(otherwise):
        taken.append((remaining, otherwise))
    else:
        result = otherwise
    for lanes, compute in taken:
        if (own := _branch(lanes, compute)) is None:
            continue
        if result is None:
            result = own
        elif isinstance(own, tuple):
            result = tuple.__new__(type(own), [where(lanes, new, old) for new, old in zip(own, result, strict=True)])
        else:
            result = where(lanes, own, result)
    return result


def _branch(lanes: Lanes, compute: Callable[[], Any]) -> Any:
    result: Any = None

    def parts() -> Sequence[Number]:
        return result if isinstance(result, tuple) else [result]

    def run() -> list[Lanes]:
        nonlocal result
        with machine().only(lanes):
            result = compute()
        return _flattened(parts(), _layout(parts()))

    if (flat := machine().when(lanes, run)) is None:
        return None
    numbers = _rebuilt(flat, _layout(parts()))
    return tuple.__new__(type(result), numbers) if isinstance(result, tuple) else numbers[0]


def repeat(
    step: Callable[..., tuple[Sequence[Number], Lanes]], *state: Number, limit: int = _MOST_TERMS
) -> list[Number]:
    """`state, goes_on = step(n, *state)` for `n` from 0, at least once, and in each lane for as long as it goes on.

    A lane that has not ended within the `limit` is NaN.
    """
    layout = _layout(state)

    def flat_step(count: Lanes, flat: list[Lanes]) -> tuple[list[Lanes], Lanes]:
        following, goes_on = step(count, *_rebuilt(flat, layout))
        return _flattened(following, layout), goes_on

    def plain_step(count: Lanes, flat: list[Lanes]) -> Any:
        return step(count, *flat)

    flat, unfinished = machine().repeat(flat_step if any(layout) else plain_step, _flattened(state, layout), limit)
    return _rebuilt([where(unfinished, math.nan, x) for x in flat], layout)


def matters(term: Number, total: Number) -> Lanes:
    """Does `term` change `total` or any of its derivatives? At a whole parameter, only the value's terms may end."""
    pairs = [(value(term), value(total)), *((part, total.terms[powers]) for powers, part in terms_of(term).items())]
    return functools.reduce(operator.or_, [abs(part) > _NEGLIGIBLE * abs(whole) for part, whole in pairs])


def series(ratio: Callable[[Lanes], Number], weight: Callable[[Lanes], Number] | None = None) -> Number:
    """The sum for `n` from 1 of `ratio(1) * ... * ratio(n) * weight(n)`."""

    def step(n: Lanes, product: Number, total: Number) -> tuple[Sequence[Number], Lanes]:
        product = product * ratio(n + 1)
        term = product if weight is None else product * weight(n + 1)
        total = total + term
        return (product, total), matters(term, total)

    return repeat(step, varying(1.0), varying(0.0))[1]


def continued_fraction(level: Callable[[Lanes], tuple[Number, Number]], limit: int = _MOST_TERMS) -> Number:
    """`a1 / (b1 + a2 / (b2 + ...))` with `an, bn = level(n)`, as the sum of its convergents' differences (Steed)."""

    def step(n: Lanes, ratio: Number, change: Number, total: Number) -> tuple[Sequence[Number], Lanes]:
        numerator, denominator = level(n + 2)
        carried = numerator * ratio
        ratio = 1 / (denominator + carried)
        change = -(carried * ratio) * change
        total = total + change
        return (ratio, change, total), matters(change, total)

    numerator, denominator = level(constant(1))
    first = varying(numerator / denominator)
    return repeat(step, varying(1 / denominator), first, first, limit=limit)[2]


def integral(integrand: Callable[[Number], Number], length: Number) -> Number:
    """From 0 to `length` by Gauss's rule, which resolves a bell curve until it has fallen by `exp(-45)`."""

    def step(n: Lanes, total: Number) -> tuple[Sequence[Number], Lanes]:
        node, weight = (machine().entry(table, n) for table in (GAUSS_NODES, GAUSS_WEIGHTS))
        return (total + weight * integrand(length * node),), n < len(GAUSS_NODES) - 1

    return length * repeat(step, varying(0.0))[0]
