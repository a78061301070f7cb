"""Fit the polynomials and compute the constants of the vector maths and of the special functions.

`python scripts/fit_polynomials.py [maths] [special]` writes the `coefficients.py` of each. A polynomial of the vector
maths is the shortest weighted minimax fit that meets its bound.
"""

import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import special_tables
from mpmath import mpf

mp.mp.prec = 256

OUTPUT = Path(__file__).parents[1] / "src/cotan/_codegen/llvm/maths/coefficients.py"
PRECISIONS = {32: 24, 64: 53}  # significant bits, by width
GRID_POINTS = 300
Real = Callable[[mpf], mpf]


class Fit(NamedTuple):
    about: str
    function: Real
    weight: Real  # turns an error in `function` into a relative error of the final result
    low: float
    high: float
    bound: float  # on the weighted error, in units of 2**-precision


def rounded(value: mpf, bits: int) -> mpf:
    with mp.workprec(bits):
        return +value


def horner(coefficients: Sequence[mpf], x: mpf) -> mpf:
    total = mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def remez(xs: list[mpf], values: list[mpf], weights: list[mpf], terms: int) -> tuple[list[mpf], mpf]:
    """The minimax polynomial on a grid, and its weighted error, by Remez's exchange algorithm."""
    reference = [round((k + 0.25) * (len(xs) - 1) / (terms + 0.5)) for k in range(terms + 1)]
    while True:
        rows = [[xs[i] ** k for k in range(terms)] + [(-1) ** row / weights[i]] for row, i in enumerate(reference)]
        *coefficients, level = mp.lu_solve(rows, [values[i] for i in reference])
        errors = [(value - horner(coefficients, x)) * weight for x, value, weight in zip(xs, values, weights)]
        sizes = [abs(error) for error in errors]
        if max(sizes) < abs(level) * 1.01:
            return coefficients, max(sizes)
        candidates = [i for i, size in enumerate(sizes) if size > abs(level) * 0.9999]
        positive = [error > 0 for error in errors]
        reference = [max(run, key=sizes.__getitem__) for _, run in groupby(candidates, positive.__getitem__)]
        while len(reference) > terms + 1:
            reference.pop(0 if sizes[reference[0]] < sizes[reference[-1]] else -1)


def solve(fit: Fit, precision: int) -> list[mpf]:
    middle, radius = (mpf(fit.high) + fit.low) / 2, (mpf(fit.high) - fit.low) / 2
    xs = [middle - radius * mp.cospi((k + mpf(0.5)) / GRID_POINTS) for k in range(GRID_POINTS)]
    values, weights = [fit.function(x) for x in xs], [abs(fit.weight(x)) for x in xs]
    terms = 2
    while (excess := remez(xs, values, weights, terms)[1] * 2**precision / fit.bound) > 1:
        terms += max(1, int(mp.log(excess, 2) / 12))
    # Round the leading coefficients one at a time, so that the later ones make up for it.
    fixed = []
    for done in count():
        free = [rounded(c, precision) for c in remez(xs, values, weights, terms - done)[0]]
        if done == min(3, terms - 1):
            return fixed + free
        fixed.append(free[0])
        values = [(value - free[0]) / x for x, value in zip(xs, values)]
        weights = [abs(weight * x) for x, weight in zip(xs, weights)]


def of_square(function: Real) -> Real:
    return lambda z: function(mp.sqrt(z))


def odd_tail(name: str, function: Real, high: float, bound: float) -> Fit:
    tail, weight = of_square(lambda x: (function(x) - x) / x**3), of_square(lambda x: x**3 / function(x))
    return Fit(f"{name}(x) = x + x**3 P(x**2)", tail, weight, 0, high**2, bound)


def even_tail(name: str, function: Real, high: float, bound: float) -> Fit:
    tail, weight = of_square(lambda x: (function(x) - 1) / x**2), of_square(lambda x: x**2 / function(x))
    return Fit(f"{name} = 1 + x**2 P(x**2)", tail, weight, 0, high**2, bound)


def log_table() -> Iterator[tuple[mpf, mpf]]:
    """For each `round(20 m) % 16`, a short reciprocal of m and the largest `abs(m * reciprocal - 1)`."""
    for cell in sorted(range(15, 31), key=lambda cell: cell % 16):
        ends = max(0.75, (cell - 0.501) / 20), min(1.5, (cell + 0.501) / 20)
        steps = 16 if cell < 20 else 32
        reciprocal = mp.nint(steps * 2 / sum(ends)) / steps
        reach = max(abs(m * reciprocal - 1) for m in ends)
        assert reach < 1 / 16, "m * reciprocal - 1 must be exact"
        yield reciprocal, reach


def digamma_root() -> mpf:
    return mp.findroot(mp.digamma, 1.46)


def fits(width: int) -> dict[str, Fit]:
    reach, root = float(max(reach for _, reach in log_table())), digamma_root()
    quarter_turn = 0.7854 * (1.02 if width == 32 else 1.001)  # the quadrant is chosen in working precision

    def scaled_erfc(u: mpf) -> mpf:
        t = u + 0.5
        x = 3 * t / (1 - t)
        return (mp.log(mp.erfc(x) * (1 + 2 * x)) + x * x) / t

    def stirling(w: mpf) -> mpf:
        return (mp.loggamma(1 / w) + (1 / w - 0.5) * (mp.log(w) + 1) + 0.5 - mp.log(2 * mp.pi) / 2) / w

    if width == 32:
        log = Fit(
            "log(1 + f) = f + f**2 P(f)",
            lambda f: (mp.log1p(f) - f) / f**2,
            lambda f: f**2 / mp.log1p(f),
            *(-0.25, 0.5, 0.2),
        )
    else:
        log = odd_tail("atanh", mp.atanh, 0.2, 0.25)
    return {
        "EXP": Fit(
            "exp(r) = 1 + r + r**2 P(r)",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / mp.expm1(r),
            *(-0.3467, 0.3467, 0.3),
        ),
        "EXP2": Fit("2**r = 1 + r P(r)", lambda r: (2**r - 1) / r, lambda r: r / 2**r, -0.5, 0.5, 0.2),
        "COTH": even_tail("x coth(x)", lambda x: x * mp.coth(x), 0.6, 0.2),
        "LOG": log,
        "LOG_NEAR_ONE": Fit(
            "log(1 + r) = r - r**2 / 2 + r**3 P(r); pow multiplies the error by the largest exponent",
            lambda r: (mp.log1p(r) - r + r**2 / 2) / r**3,
            lambda r: r**2 * (104 if width == 32 else 745),
            *(-reach, reach, 0.3),
        ),
        "SIN": odd_tail("sin", mp.sin, quarter_turn, 0.2),
        "COS": even_tail("cos(x)", mp.cos, quarter_turn, 0.2),
        "COT": even_tail("x cot(x)", lambda x: x * mp.cot(x), quarter_turn, 0.2),
        "ASIN": odd_tail("asin", mp.asin, 0.5, 0.2),
        "ATAN": odd_tail("atan", mp.atan, 1, 0.1),
        "CBRT": Fit(
            "cbrt(1 + f) = P(f), to start Newton's method",
            lambda f: mp.cbrt(1 + f),
            lambda f: 1 / mp.cbrt(1 + f),
            *(-0.625, 2, 2.0 ** (PRECISIONS[width] - 15)),
        ),
        "ERF_SMALL": Fit(
            "erf(x) = x + x P(x**2)",
            of_square(lambda x: mp.erf(x) / x - 1),
            of_square(lambda x: x / mp.erf(x)),
            *(0, 1, 0.3),
        ),
        "ERF_LARGE": Fit(
            "erfc(1 + t) = 2**P(t)",
            lambda t: mp.log(mp.erfc(1 + t), 2),
            lambda t: mp.erfc(1 + t) * mp.ln2,
            *(0, 3 if width == 32 else 5, 0.3),
        ),
        "ERFC": Fit(
            "erfc(x) = exp(t P(t - 1/2) - x**2) / (1 + 2 x), with t = x / (x + 3)",
            scaled_erfc,
            lambda u: u + 0.5,
            *(-0.5, 0.286 if width == 32 else 0.404, 0.2),
        ),
        "GAMMALN": Fit(
            "gammaln(2 + t) = t (t + 1) P(t)",
            lambda t: mp.loggamma(2 + t) / (t * (t + 1)),
            lambda t: t * (t + 1) / mp.loggamma(2 + t),
            *(-1, 1, 0.2),
        ),
        "GAMMALN_LARGE": Fit(
            "gammaln(x) = (x - 1/2) (log(x) - 1) + (log(2 pi) - 1) / 2 + P(1 / x**2) / x",
            of_square(stirling),
            of_square(lambda w: w / 6),
            *(0, 1 / 49, 0.2),
        ),
        "DIGAMMA": Fit(
            "digamma(3/2 + t) = (3/2 + t - root) P(t) / (3/2 + t)",
            lambda t: mp.digamma(1.5 + t) * (1.5 + t) / (1.5 + t - root),
            lambda t: mpf(0.75),
            *(-0.5, 0.5, 0.2),
        ),
        "DIGAMMA_LARGE": Fit(
            "digamma(x) = log(x) - 1 / (2 x) + P(1 / x**2) / x**2",
            of_square(lambda w: (mp.digamma(1 / w) + mp.log(w) + w / 2) / w**2),
            lambda z: z / 2,
            *(0, 1 / 49, 0.2),
        ),
    }


def pieces(value: mpf, *bits: int) -> list[mpf]:
    """Numbers with that many significant bits each, whose sum is close to `value`."""
    parts: list[mpf] = []
    for size in bits:
        parts.append(rounded(value - sum(parts), size))
    return parts


def constants(width: int) -> dict[str, tuple[str, list[mpf]]]:
    full = PRECISIONS[width]
    short = full // 2
    grid = mpf(2) ** (-16 if width == 32 else -42)  # any exponent times a multiple of this, below 1, is exact

    def on_grid(value: mpf) -> list[mpf]:
        head = mp.floor(value / grid) * grid
        return [head, rounded(value - head, full)]

    reciprocals = [reciprocal for reciprocal, _ in log_table()]
    heads, tails = zip(*(on_grid(-mp.log(reciprocal)) for reciprocal in reciprocals))
    short_pieces = (12, 12, 12, 12, 24) if width == 32 else (33, 33, 33, 53)
    return {
        "LN2": ("a head whose product with any exponent is exact, and a positive tail", on_grid(mp.ln2)),
        "LOG10_2": ("split like LN2", on_grid(mp.log10(2))),
        "LOG2_E": ("a head of half the precision, and a tail", pieces(1 / mp.ln2, short, full)),
        "LOG10_E": ("split like LOG2_E", pieces(1 / mp.ln10, short, full)),
        "HALF_PI": ("three pieces of full precision", pieces(mp.pi / 2, full, full, full)),
        "HALF_PI_SHORT": ("pieces whose products with a quadrant count are exact", pieces(mp.pi / 2, *short_pieces)),
        "DIGAMMA_ROOT": ("the positive zero of digamma, in two pieces", pieces(digamma_root(), full, full)),
        "RECIPROCALS": ("near 1 / m, indexed by round(20 m) % 16, for m in [3/4, 3/2)", reciprocals),
        "LOG_HEADS": ("-log(RECIPROCALS), split like LN2", list(heads)),
        "LOG_TAILS": ("what LOG_HEADS leaves", list(tails)),
    }


def tables(width: int) -> dict[str, tuple[str, list[mpf]]]:
    solved = {name: (fit.about, solve(fit, PRECISIONS[width])) for name, fit in fits(width).items()}
    return solved | constants(width)


def write_maths() -> None:
    by_width = {width: tables(width) for width in PRECISIONS}
    lines = [
        '"""Written by `scripts/fit_polynomials.py`: change that, not this.',
        "",
        "Each table is keyed by the width of the float. Polynomials list their lowest power first.",
        '"""',
        "",
        "# fmt: off",
        "Table = dict[int, tuple[float, ...]]",
    ]
    for name in by_width[64]:
        abouts = dict.fromkeys(table[name][0] for table in by_width.values())
        lines += ["", f"# {'; in float64, '.join(abouts)}", f"{name}: Table = {{"]
        for width, table in by_width.items():
            numbers = ", ".join(repr(float(number)) for number in table[name][1])
            lines += textwrap.wrap(f"{width}: ({numbers}),", 120, initial_indent=" " * 4, subsequent_indent=" " * 9)
        lines.append("}")
        print(name, *(len(table[name][1]) for table in by_width.values()))
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("maths", "special"):
        {"maths": write_maths, "special": special_tables.write}[part]()
