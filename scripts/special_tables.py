"""The tables of the special functions, for `fit_polynomials.py`.

Their derivatives are those of their polynomials, and the error of a minimax fit is steep. So each is a Chebyshev
series, which is cut where its terms are far below a rounding error.
"""

import textwrap
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import mpmath as mp
from mpmath import mpf

OUTPUT = Path(__file__).parents[1] / "src/cotan/_special/coefficients.py"
NODES = 48
VALUES, SLOPES = 2e-17, 2e-20  # the largest term that is dropped, if only values are used, and if derivatives are


def chebyshev(function: Callable[[mpf], mpf], low: float, high: float, bound: float = SLOPES) -> tuple[Any, ...]:
    """A centre and a scale that take the range to [-1, 1], and a polynomial there."""
    centre, scale = (low + high) / 2, 2 / (high - low)
    angles = [(k + mpf(0.5)) / NODES for k in range(NODES)]
    values = [function(centre + mp.cospi(angle) / scale) for angle in angles]
    series = [
        mp.fdot(values, [mp.cospi(n * angle) for angle in angles]) * (2 if n else 1) / NODES for n in range(NODES)
    ]
    least = bound * max(map(abs, values))
    terms = 1 + max(n for n, term in enumerate(series) if abs(term) > least)
    assert terms < NODES - 4, "the series has not converged"
    total, basis, previous = [mpf(0)] * terms, [1], [0, 1]
    for term in series[:terms]:
        total = [own + term * part for own, part in zip(total, basis + [0] * terms)]
        basis, previous = [2 * up - down for up, down in zip([0, *basis], [*previous, 0, 0])], basis
    return centre, scale, tuple(total)


def debye_polynomials(count: int) -> Iterator[tuple[Fraction, ...]]:
    """`U_k(p) / p**k` in powers of `p**2`, by the recurrence DLMF 10.41.9."""
    own = [Fraction(1)]
    for k in range(count):
        yield tuple(own)
        following = [Fraction(0)] * (len(own) + 1)
        for j, coefficient in enumerate(own):
            n = k + 2 * j
            following[j] += coefficient * (Fraction(n, 2) + Fraction(1, 8 * (n + 1)))
            following[j + 1] -= coefficient * (Fraction(n, 2) + Fraction(5, 8 * (n + 3)))
        own = following


def normal_quantile(w: mpf) -> mpf:
    radius = 1 / w**2
    return radius - mp.findroot(lambda z: mp.log(mp.ncdf(-z)) + radius**2 / 2, radius - 1 / (1 + radius))


def hankel(order: int, inverse_square: mpf) -> mp.mpc:
    """`P + i x Q`."""
    x = 1 / mp.sqrt(inverse_square)
    z = mp.hankel1(order, x) * mp.expj((2 * order + 1) * mp.pi / 4 - x) * mp.sqrt(mp.pi * x / 2)
    return mp.mpc(z.real, z.imag * x)


def irregular(order: int, t: mpf) -> mpf:
    weights = ((mp.digamma(k + 1) + mp.digamma(k + order + 1)) / 2 for k in range(40))
    return mp.fsum(weight * (-t) ** k / (mp.fac(k) * mp.fac(k + order)) for k, weight in enumerate(weights))


def by_order(function: Callable[[int, mpf], mpf], low: float, high: float) -> tuple[Any, ...]:
    return tuple(chebyshev(lambda x, order=order: function(order, x), low, high) for order in (0, 1))


def tables() -> dict[str, tuple[str, Any]]:
    def scaled_erfc(t: mpf) -> mpf:
        x = 4 * t / (1 - t)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)

    def scaled_exp1(w: mpf) -> mpf:
        return mp.exp(1 / w) * mp.e1(1 / w) / w

    nodes, weights = mp.gauss_quadrature(30, "legendre01")
    return {
        "BERNOULLI": ("B2, B4, ...", tuple(mp.bernoulli(2 * j) for j in range(1, 15))),
        "GAUSS_NODES": ("Gauss and Legendre's rule on [0, 1]", tuple(nodes)),
        "GAUSS_WEIGHTS": ("and its weights", tuple(weights)),
        "DEBYE": ("for each k, U_k(p) / p**k in powers of p**2", tuple(debye_polynomials(15))),
        "LOG_FACTORIAL": (
            "gammaln(1 + x) = x (x - 1) P(x)",
            chebyshev(lambda x: mp.loggamma(1 + x) / (x * (x - 1)), 0, 1),
        ),
        "ERFCX": ("erfcx(x) = P(x / (x + 4)) / (1 + 2 x)", chebyshev(scaled_erfc, 0, 1, 1e-18)),
        "ERFINV": (
            "erfinv(y) = y P(y**2), up to y = 1/2",
            chebyshev(lambda z: mp.erfinv(mp.sqrt(z)) / mp.sqrt(z), 0, 0.25, VALUES),
        ),
        "NORMAL_QUANTILE": (
            "-ndtri(exp(-r**2 / 2)) is near r - P(1 / sqrt(r))",
            chebyshev(normal_quantile, 0.0625, 0.9375, 3e-7),
        ),
        "EXP1_NEAR": ("exp1(x) = exp(-x) P(1 / x) / x, from 1 to 4", chebyshev(scaled_exp1, 0.25, 1, VALUES)),
        "EXP1_FAR": ("and from 4 on", chebyshev(scaled_exp1, 0, 0.25, VALUES)),
        "BESSEL_I": (
            "for the orders n = 0 and 1, ive(n, x) = P(1 / x) / sqrt(x)",
            by_order(lambda n, w: mp.besseli(n, 1 / w) * mp.exp(-1 / w) / mp.sqrt(w), 0, 0.1),
        ),
        "BESSEL_K": (
            "kve(n, x) = P(1 / x) / sqrt(x)",
            by_order(lambda n, w: mp.besselk(n, 1 / w) * mp.exp(1 / w) / mp.sqrt(w), 0, 0.5),
        ),
        "BESSEL_J": (
            "jv(n, x) = (x / 2)**n (1 + t P(t)), with t = x**2 / 4",
            by_order(lambda n, t: (mp.hyp0f1(n + 1, -t) - 1) / t, 0, 6.25),
        ),
        "BESSEL_Y": (
            "pi yv(n, x) / 2 = log(x / 2) jv(n, x) - (x / 2)**n P(t) - n / x",
            by_order(irregular, 0, 6.25),
        ),
        "HANKEL_P": (
            "jv + i yv = sqrt(2 / (pi x)) exp(i (x - (2 n + 1) pi / 4)) (P(1 / x**2) + i Q(1 / x**2) / x)",
            by_order(lambda n, w: hankel(n, w).real, 0, 0.04),
        ),
        "HANKEL_Q": ("and its Q", by_order(lambda n, w: hankel(n, w).imag, 0, 0.04)),
    }


def as_floats(table: Any) -> Any:
    return tuple(map(as_floats, table)) if isinstance(table, tuple) else float(table)


def write() -> None:
    lines = [
        '"""Written by `scripts/fit_polynomials.py`: change that, not this.',
        "",
        "A fit `P` is a centre, a scale, and a polynomial in `(x - centre) * scale` with its lowest power first.",
        '"""',
        "",
        "# fmt: off",
    ]
    with mp.workdps(40):
        for name, (about, table) in tables().items():
            lines += ["", f"# {about}", f"{name} = ("]
            lines += textwrap.wrap(
                repr(as_floats(table))[1:-1] + ",", 120, initial_indent="    ", subsequent_indent="    "
            )
            lines.append(")")
    OUTPUT.write_text("\n".join(lines) + "\n")
