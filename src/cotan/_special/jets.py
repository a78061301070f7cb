"""Truncated Taylor series in several variables, and the elementary functions of those and of plain lanes."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from cotan._special.machine import CURRENT, Lanes, machine

Number = Any  # lanes, a Python float or a `Jet`
Powers = tuple[int, ...]
Terms = dict[Powers, Lanes]


@cache
def _monomials(orders: Powers) -> dict[Powers, None]:
    """Those that are kept, each after its divisors."""
    return dict.fromkeys(powers for powers in itertools.product(*(range(n + 1) for n in orders)) if any(powers))


def _kept() -> dict[Powers, None]:
    return _monomials(CURRENT.get()[1])


def _accumulate(total: Terms, powers: Powers, term: Lanes) -> None:
    total[powers] = total[powers] + term if powers in total else term


def _cross_terms(left: Terms, right: Terms, multiply: Callable[..., Lanes] = operator.mul) -> Terms:
    total: Terms = {}
    kept = _kept()
    for (i, a), (j, b) in itertools.product(left.items(), right.items()):
        if (powers := tuple(map(operator.add, i, j))) in kept:
            _accumulate(total, powers, multiply(a, b))
    return total


class Jet:
    """`value + sum(c * h**powers)` over the `terms`, where `h` moves the operands. Comparisons see the value alone.

    For the second derivative in the first of two operands, that operand is `Jet(a, {(1, 0): 1})`, products keep the
    powers up to `(2, 0)`, and the derivative is twice the result's term `(2, 0)`.
    """

    __slots__ = ("value", "terms")
    __array_ufunc__ = None  # so that an array leaves its operators to these

    def __init__(self, value: Lanes, terms: Terms) -> None:
        self.value, self.terms = value, terms

    def __add__(self, other: Number) -> "Jet":
        terms = dict(self.terms)
        for powers, term in terms_of(other).items():
            _accumulate(terms, powers, term)
        return Jet(self.value + value(other), terms)

    def __neg__(self) -> "Jet":
        return Jet(-self.value, {powers: -term for powers, term in self.terms.items()})

    def __sub__(self, other: Number) -> "Jet":
        return self + -other

    def __rsub__(self, other: Number) -> "Jet":
        return -self + other

    def __mul__(self, other: Number) -> "Jet":
        return _product(self, other, operator.mul)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Number) -> "Jet":
        return _quotient(self, other)

    def __rtruediv__(self, other: Number) -> "Jet":
        return _quotient(other, self)

    def __abs__(self) -> Number:
        return with_value(where(self < 0, -self, self), abs(self.value))

    def __lt__(self, other: Number) -> Lanes:
        return self.value < value(other)

    def __le__(self, other: Number) -> Lanes:
        return self.value <= value(other)

    def __gt__(self, other: Number) -> Lanes:
        return self.value > value(other)

    def __ge__(self, other: Number) -> Lanes:
        return self.value >= value(other)

    def __eq__(self, other: Number) -> Lanes:
        return self.value == value(other)


def value(x: Number) -> Lanes:
    """`x` as a constant to differentiation."""
    return x.value if type(x) is Jet else x


def terms_of(x: Number) -> Terms:
    return x.terms if type(x) is Jet else {}


def jet(x: Lanes, terms: Terms) -> Number:
    return Jet(x, terms) if terms else x


def with_value(x: Number, accurate: Lanes) -> Number:
    """The derivatives of `x`, and a value from a formula that rounds less."""
    return jet(accurate, terms_of(x))


def constant(number: float) -> Lanes:
    return machine().constant(number)


def varying(x: Number) -> Number:
    """`x` with room for every derivative, as the state of a loop needs."""
    start = constant(x) if isinstance(x, int | float) else value(x)
    return jet(start, dict.fromkeys(_kept(), constant(0)) | terms_of(x))


def undefined() -> Number:
    return jet(constant(math.nan), dict.fromkeys(_kept(), constant(math.nan)))


def isolated(x: Number, condition: Lanes) -> Number:
    """`x`, with no derivative in it where `condition` says that the function is not defined at its neighbours."""
    return jet(value(x), {powers: where(condition, math.nan, term) for powers, term in terms_of(x).items()})


def _product(x: Number, y: Number, multiply: Callable[..., Lanes]) -> Number:
    terms = _cross_terms(terms_of(x), terms_of(y), multiply)
    for powers, term in terms_of(x).items():
        _accumulate(terms, powers, multiply(term, value(y)))
    for powers, term in terms_of(y).items():
        _accumulate(terms, powers, multiply(value(x), term))
    return jet(multiply(value(x), value(y)), terms)


def masked_product(x: Number, y: Number) -> Number:
    """`x * y`, where an exact zero in `x` outweighs an infinity in `y`."""
    return _product(x, y, lambda a, b: machine().select(a == 0, 0.0, a * b))


def _quotient(x: Number, y: Number) -> Jet:
    """Solves `quotient * y = x` for one term after another."""
    quotient, rest, terms = value(x) / value(y), dict(terms_of(x)), {}
    for powers, term in terms_of(y).items():
        _accumulate(rest, powers, -(quotient * term))
    for powers in _kept():
        if powers in rest:
            terms[powers] = rest[powers] / value(y)
            for higher, term in _cross_terms({powers: terms[powers]}, terms_of(y)).items():
                _accumulate(rest, higher, -term)
    return Jet(quotient, terms)


def where(condition: Lanes, on_true: Number, on_false: Number) -> Number:
    select = machine().select
    if type(on_true) is not Jet and type(on_false) is not Jet:
        return select(condition, on_true, on_false)
    left, right = terms_of(on_true), terms_of(on_false)
    terms = {powers: select(condition, left.get(powers, 0.0), right.get(powers, 0.0)) for powers in left | right}
    return Jet(select(condition, value(on_true), value(on_false)), terms)


def minimum(x: Number, y: Number) -> Number:
    return where(x > y, y, x)


def maximum(x: Number, y: Number) -> Number:
    return where(x < y, y, x)


def _deviations(x: Number) -> Iterator[tuple[int, Terms]]:
    """The powers of `x - value(x)` that do not vanish, with their exponents."""
    terms, exponent = terms_of(x), 1
    while terms:
        yield exponent, terms
        terms, exponent = _cross_terms(terms, x.terms), exponent + 1


def composed(x: Number, result: Lanes, taylor: Callable[[int], Lanes]) -> Number:
    """A function of `x`, from its `result` at the value and its Taylor coefficients there."""
    total: Terms = {}
    for exponent, terms in _deviations(x):
        coefficient = taylor(exponent)
        for powers, term in terms.items():
            _accumulate(total, powers, coefficient * term)
    return jet(result, total)


def _plain(function: str, *operands: Number) -> Lanes:
    return machine().apply(function, *map(value, operands))


def floor(x: Number) -> Lanes:
    return _plain("floor", x)


def rint(x: Number) -> Lanes:
    return _plain("rint", x)


def _like_exp(x: Number, result: Lanes, slope: Lanes) -> Number:
    relative = composed(x, result, lambda k: 1 / math.factorial(k))
    return with_value(masked_product(slope, relative), result)


def exp(x: Number) -> Number:
    result = _plain("exp", x)
    return _like_exp(x, result, result) if type(x) is Jet else result


def expm1(x: Number) -> Number:
    result = _plain("expm1", x)
    return _like_exp(x, result, _plain("exp", x)) if type(x) is Jet else result


def _like_log(x: Jet, result: Lanes) -> Number:
    return composed(x / x.value, result, lambda k: (-1) ** (k + 1) / k)


def log(x: Number) -> Number:
    return _like_log(x, _plain("log", x)) if type(x) is Jet else _plain("log", x)


def log1p(x: Number) -> Number:
    return _like_log(1 + x, _plain("log1p", x)) if type(x) is Jet else _plain("log1p", x)


def sqrt(x: Number) -> Number:
    root = _plain("sqrt", x)
    if type(x) is not Jet:
        return root
    return composed(x / x.value, root, lambda k: root * math.prod((0.5 - j) / (j + 1) for j in range(k)))


def hypot(x: Number, y: Number) -> Number:
    length = _plain("hypot", x, y)
    if type(x) is not Jet and type(y) is not Jet:
        return length
    x, y = x / length, y / length
    return with_value(length * sqrt(x * x + y * y), length)


def power(x: Number, y: Number) -> Number:
    """By the binomial series in `x`, which is right at 0 and does not cancel for a whole `y`."""

    def lowered(k: int) -> Number:
        result = _plain("power", x, y - k)
        return _like_exp(masked_product(y - value(y), _plain("log", x)), result, result) if type(y) is Jet else result

    total, binomial = lowered(0), constant(1)
    for k, terms in _deviations(x):
        binomial = binomial * (y - (k - 1)) / k
        part = masked_product(Jet(constant(0), terms), masked_product(binomial, lowered(k)))
        total = total + part
    return total


def cos_and_sin(x: Number) -> tuple[Number, Number]:
    cosine, sine = _plain("cos", x), _plain("sin", x)
    if type(x) is not Jet:
        return cosine, sine
    cycle = sine, cosine, -sine, -cosine
    return (
        composed(x, cosine, lambda k: cycle[(k + 1) % 4] / math.factorial(k)),
        composed(x, sine, lambda k: cycle[k % 4] / math.factorial(k)),
    )


def cos_and_sin_pi(x: Number) -> tuple[Number, Number]:
    """Of `pi * x`, with exact zeros at the multiples of 1/2."""
    quarters = rint(2 * x)
    cosine, sine = cos_and_sin(math.pi * (x - quarters / 2))
    cosine, sine = where(is_odd(quarters), -sine, cosine), where(is_odd(quarters), cosine, sine)
    sign = where(is_odd(floor(quarters / 2)), -1.0, 1.0)
    return sign * cosine, sign * sine


def is_odd(whole: Number) -> Lanes:
    return floor(whole / 2) * 2 < whole


def atan(x: Number) -> Number:
    if type(x) is not Jet:
        return _plain("atan", x)
    turn = (x - x.value) / (1 + x * x.value)  # the tangent of the angle from `value(x)` to `x`
    return composed(turn, _plain("atan", x), lambda k: k % 2 * (-1) ** (k // 2) / k)


def angle(x: Lanes, y: Lanes) -> Lanes:
    return _plain("atan2", y, x)


def polynomial(coefficients: Sequence[float], x: Number) -> Number:
    """With the lowest power first."""

    def taylor(k: int) -> Lanes:
        return machine().polynomial([c * math.comb(n, k) for n, c in enumerate(coefficients)][k:] or [0.0], value(x))

    return composed(x, machine().polynomial(coefficients, value(x)), taylor)


def fitted(fit: tuple[float, float, Sequence[float]], x: Number) -> Number:
    """A table of `coefficients.py` that has a centre, a scale and a polynomial."""
    centre, scale, coefficients = fit
    return polynomial(coefficients, (x - centre) * scale)
