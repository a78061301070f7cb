"""Every algorithm by name, and running one for a value or a derivative."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from cotan._special import (
    bessel_cylinder,
    bessel_low_orders,
    bessel_modified,
    elliptic,
    exponential_integrals,
    gamma,
    incomplete_beta,
    incomplete_gamma,
    lambert,
    owen,
    student,
    zeta,
)
from cotan._special.control import cases
from cotan._special.incomplete_beta import Point
from cotan._special.jets import Jet, Number, constant, exp, floor, log, terms_of, value
from cotan._special.machine import CURRENT, Lanes, Machine
from cotan._special.tails import LOWER, UPPER

Formula = Callable[..., Number]
HIGHEST_ORDER = 8  # in all operands together; code grows with its square


class Algorithm(NamedTuple):
    compute: Formula
    domain: Callable[..., Lanes]  # outside it, the value and every derivative are NaN
    slopes: dict[int, Formula] = {}  # by operand: first derivatives in closed form, from which higher ones follow

    @property
    def arity(self) -> int:
        return self.domain.__code__.co_argcount


def _negated(formula: Formula) -> Formula:
    return lambda *operands: -formula(*operands)


def _gamma_domain(a: Lanes, x: Lanes) -> Lanes:
    return (a >= 0) & (x >= 0) & ((a > 0) | (x > 0)) & ((a < math.inf) | (x < math.inf))


def _beta_shapes(a: Lanes, b: Lanes) -> Lanes:
    return (a >= 0) & (b >= 0) & ((a > 0) | (b > 0)) & ((a < math.inf) | (b < math.inf))


def _beta_domain(a: Lanes, b: Lanes, x: Lanes) -> Lanes:
    return _beta_shapes(a, b) & (x >= 0) & (x <= 1)


def _is_shape(a: Lanes) -> Lanes:
    return (a > 0) & (a < math.inf)


def _is_probability(p: Lanes) -> Lanes:
    return (p >= 0) & (p <= 1)


def _has_real_bessel(v: Lanes, x: Lanes) -> Lanes:
    return (v > -math.inf) & ((x >= 0) | ((x < 0) & (v == floor(v))))


def _by_side(side: float, c: str) -> dict[str, Algorithm]:
    """The names of the upper tails have a `c`, for complement."""
    signed = (lambda formula: formula) if side == LOWER else _negated
    return {
        f"gammainc{c}": Algorithm(
            lambda a, x: incomplete_gamma.tail(a, x, log(x)).probability(side),
            _gamma_domain,
            {1: signed(incomplete_gamma.density)},
        ),
        f"log_gammainc{c}": Algorithm(partial(incomplete_gamma.log_tail, side), _gamma_domain),
        f"log_gammainc{c}_exp": Algorithm(
            lambda a, u: incomplete_gamma.tail(a, exp(u), u, side).logarithm(side), lambda a, u: _is_shape(a) & (u == u)
        ),
        f"log_gammainc{c}inv": Algorithm(
            partial(incomplete_gamma.log_quantile, side), lambda a, p: _is_shape(a) & _is_probability(p)
        ),
        f"betainc{c}": Algorithm(
            lambda a, b, x: incomplete_beta.tail(a, b, Point.at(x)).probability(side),
            _beta_domain,
            {2: signed(incomplete_beta.density)},
        ),
        f"log_betainc{c}": Algorithm(partial(incomplete_beta.log_tail, side), _beta_domain),
    }


def _of_order(n: int) -> dict[str, Algorithm]:
    table = {
        f"j{n}": Algorithm(partial(bessel_low_orders.first_kind, n), lambda x: x == x),
        f"y{n}": Algorithm(partial(bessel_low_orders.second_kind, n), lambda x: x >= 0),
    }
    for e, scaled in (("", False), ("e", True)):
        table[f"i{n}{e}"] = Algorithm(partial(bessel_low_orders.modified_first_kind, n, scaled), lambda x: x == x)
        table[f"k{n}{e}"] = Algorithm(partial(bessel_low_orders.modified_second_kind, n, scaled), lambda x: x >= 0)
    return table


ALGORITHMS: dict[str, Algorithm] = {
    **_by_side(LOWER, ""),
    **_by_side(UPPER, "c"),
    "gamma_pdf": Algorithm(incomplete_gamma.density, lambda a, x: _is_shape(a) & (x >= 0)),
    "gamma_log_norm": Algorithm(incomplete_gamma.log_norm, _is_shape),
    "gamma_log_kernel": Algorithm(incomplete_gamma.log_kernel, lambda a, x: _is_shape(a) & (x >= 0)),
    "beta_pdf": Algorithm(incomplete_beta.density, lambda a, b, x: _is_shape(a) & _is_shape(b) & _is_probability(x)),
    "beta_log_norm": Algorithm(incomplete_beta.log_norm, lambda a, b: _is_shape(a) & _is_shape(b)),
    "beta_log_kernel": Algorithm(
        incomplete_beta.log_kernel, lambda a, b, x: _is_shape(a) & _is_shape(b) & _is_probability(x)
    ),
    "log_betainc_expit": Algorithm(
        lambda a, b, s: incomplete_beta.tail(a, b, Point.of_logit(s), LOWER).logarithm(LOWER),
        lambda a, b, s: _beta_shapes(a, b) & (s == s),
    ),
    "logit_betaincinv": Algorithm(
        incomplete_beta.logit_quantile, lambda a, b, p: _is_shape(a) & _is_shape(b) & _is_probability(p)
    ),
    "t_log_norm": Algorithm(student.log_norm, lambda df: df > 0),
    "t_log_kernel": Algorithm(student.log_kernel, lambda df, t: (df > 0) & (t == t)),
    "stdtr": Algorithm(
        lambda df, t: student.tail(df, t).probability(LOWER),
        lambda df, t: (df > 0) & (t == t),
        {1: lambda df, t: exp(student.log_density(df, t))},
    ),
    "log_stdtr": Algorithm(lambda df, t: student.tail(df, t).logarithm(LOWER), lambda df, t: (df > 0) & (t == t)),
    "stdtrit": Algorithm(student.quantile, lambda df, p: (df > 0) & _is_probability(p)),
    "log_poch": Algorithm(gamma.log_poch, lambda x, a: _is_shape(x) & (a >= 0) & (a < math.inf)),
    **_of_order(0),
    **_of_order(1),
    "iv": Algorithm(partial(bessel_modified.first_kind, False), _has_real_bessel),
    "ive": Algorithm(partial(bessel_modified.first_kind, True), _has_real_bessel),
    "kv": Algorithm(partial(bessel_modified.second_kind, False), lambda v, x: (v == v) & (x >= 0)),
    "kve": Algorithm(partial(bessel_modified.second_kind, True), lambda v, x: (v == v) & (x >= 0)),
    "jv": Algorithm(bessel_cylinder.first_kind, _has_real_bessel),
    "yv": Algorithm(bessel_cylinder.second_kind, lambda v, x: (v > -math.inf) & (x >= 0)),
    "exp1": Algorithm(exponential_integrals.exp1, lambda x: x >= 0, {0: lambda x: -exp(-x) / x}),
    "expi": Algorithm(exponential_integrals.expi, lambda x: x == x, {0: exponential_integrals.expi_slope}),
    "expn": Algorithm(exponential_integrals.expn, lambda n, x: (n >= -HIGHEST_ORDER) & (x >= 0)),
    "zeta": Algorithm(
        zeta.hurwitz, lambda s, q: (s >= 1) & ((q >= 0) | ((q > -math.inf) & ((s == floor(s)) | (q == floor(q)))))
    ),
    "riemann_zeta": Algorithm(zeta.riemann, lambda s: s > -math.inf),
    "ellipk": Algorithm(lambda m: elliptic.first_kind(m, 1 - m), lambda m: m <= 1),
    "ellipkm1": Algorithm(lambda p: elliptic.first_kind(1 - p, p), lambda p: p >= 0),
    "ellipe": Algorithm(elliptic.second_kind, lambda m: m <= 1, {0: elliptic.second_kind_slope}),
    "lambertw_real": Algorithm(partial(lambert.lambertw, 0), lambda x, y, k: (x == x) & (y == y) & (k == floor(k))),
    "lambertw_imag": Algorithm(partial(lambert.lambertw, 1), lambda x, y, k: (x == x) & (y == y) & (k == floor(k))),
    "owens_t": Algorithm(
        owen.owens_t, lambda h, a: (h == h) & (a == a), {0: owen.slope_in_height, 1: owen.slope_in_slope}
    ),
    "log_skewnorm_cdf": Algorithm(
        lambda a, x: owen.skew_normal_tail(a, x).logarithm(LOWER), lambda a, x: (abs(a) < math.inf) & (x == x)
    ),
}


def evaluate(machine: Machine, name: str, orders: Sequence[int], operands: Sequence[Lanes]) -> Lanes:
    """The function `name`, differentiated so many times in each operand."""
    algorithm, wanted = ALGORITHMS[name], list(orders)
    formula = algorithm.compute
    if closed := [at for at in algorithm.slopes if wanted[at]]:
        formula = algorithm.slopes[closed[0]]
        wanted[closed[0]] -= 1

    def derivative() -> Lanes:
        seeds = [{tuple(int(k == at) for k in range(len(wanted))): constant(1)} for at in range(len(wanted))]
        result = formula(*[Jet(x, seed) if order else x for x, order, seed in zip(operands, wanted, seeds)])
        if not any(wanted):
            return value(result)
        term: Lanes = terms_of(result).get(tuple(wanted), constant(0))
        return term * math.prod(map(math.factorial, wanted))

    token = CURRENT.set((machine, tuple(wanted)))
    try:
        return cases((algorithm.domain(*operands), derivative), otherwise=constant(math.nan))
    finally:
        CURRENT.reset(token)
