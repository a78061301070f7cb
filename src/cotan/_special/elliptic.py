"""The complete elliptic integrals, by the arithmetic-geometric mean (DLMF 19.8)."""

import math
from collections.abc import Sequence

from cotan._special.control import cases, matters, repeat
from cotan._special.jets import Number, constant, sqrt, varying, where
from cotan._special.machine import Lanes


def _by_means(m: Number, complement: Number) -> tuple[Number, Number]:
    """`K`, and `(K - E) / (m K)`, whose terms are formed without the division by `m`."""

    def step(_: Lanes, *state: Number) -> tuple[Sequence[Number], Lanes]:
        a, b, share, weight, total = state  # the half difference of the means before a and b is `share * m`
        following = (a + b) / 2
        gap = share * m
        term = weight * share * gap
        total = total + term
        next_share = share * (gap / (4 * following))
        return (following, sqrt(a * b), next_share, 2 * weight, total), matters(next_share * m, following)

    root = sqrt(complement)
    start = (1 + root) / 2, sqrt(root), 0.5 / (1 + root), 1.0, 0.5
    mean, _, _, _, total = repeat(step, *map(varying, start))
    return math.pi / 2 / mean, total


def first_kind(m: Number, complement: Number) -> Number:
    return cases(
        ((complement > 0) & (complement < math.inf), lambda: _by_means(m, complement)[0]), otherwise=1 / complement
    )


def second_kind(m: Number) -> Number:
    def inside() -> Number:
        whole, share = _by_means(m, 1 - m)
        return whole * (1 - m * share)

    return cases(((m < 1) & (m > -math.inf), inside), otherwise=abs(m))


def second_kind_slope(m: Number) -> Number:
    def inside() -> Number:
        whole, share = _by_means(m, 1 - m)
        return whole * share / -2

    return cases(((m < 1) & (m > -math.inf), inside), otherwise=where(m == 1, -math.inf, constant(0)))
