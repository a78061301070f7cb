"""Every smooth elementwise function, with two derivatives, against mpmath over the whole range of floats.

`make accuracy` runs this as a script, which prints the table in docs/accuracy.md. That page defines the unit.
"""

import argparse
import functools
import itertools
import math
import sys
from typing import NamedTuple

import mpmath as mp
import numpy as np
import scipy.special as sp

import cotan as ct
from tests.support import jets as j
from tests.support import special_oracles as oracles

DTYPES = [np.float32, np.float64]


class Case(NamedTuple):
    function: object
    exact: object  # on jets
    domain: object = lambda x: True  # on floats; its parameters are the function's
    bound: float = 8
    floors: object = None  # gives the size of the terms that cancel in the value and in each derivative
    cancels: int = 0  # how many times the bits of the largest exponent the textbook formula loses
    cost: int = 1  # of the oracle, which divides the number of samples
    full_range: int = 2  # derivatives above this order are checked only where the operands' fourth powers are in range
    natural_floor: object = None  # the same for each partial derivative, from the `Truth`
    sampler: object = None  # draws a point, where that is not left to `candidates`


def positive(*xs):
    return all(x > 0 for x in xs)


def regular(*xs):
    """Away from the poles of the gamma function."""
    return all(x > 0 or x != math.floor(x) for x in xs)


def anywhere(x, y):
    return True


def ndtr(x):
    return j.erfc(-x / mp.sqrt(2)) / 2


def softplus(x):
    return j.log1p(j.exp(x)) if x.value < 0 else x + j.log1p(j.exp(-x))


def logaddexp(x, y):
    return y + softplus(x - y) if x.value < y.value else x + softplus(y - x)


def atan2(y, x):
    angle = j.atan(y / x) if abs(y.value) < abs(x.value) else -j.atan(x / y)
    return j.Jet(mp.atan2(y.value, x.value), angle.gradient, angle.hessian)


def betaln(a, b):
    return j.gammaln(a) + j.gammaln(b) - j.gammaln(a + b)


def gamma_sign(x):
    return 1 if x.value > 0 else 1 - 2 * (int(mp.floor(x.value)) % 2)


def gelu_tanh(x):
    return x * j.sigmoid(2 * mp.sqrt(2 / mp.pi) * (x + x**3 * mp.mpf("0.044715")))


def saturating(x, factor=1, rate=1):
    """For speed, the slope of a sigmoid is formed from its value, and near 1 is only as fine as that.

    The sigmoid's argument changes at `rate`, and it is multiplied by `factor`.
    """
    if x < -1:
        return 0, 0, 0
    if x > 50:  # where that slope is exactly 0
        return 0, 1, 1
    return 0, abs(factor * rate) if x > 0 else 0, max(abs(factor), 1) * rate**2


def beta_domain(a, b):
    return regular(a, b, a + b) and min(a, b) > -1e4


CASES = {
    "multiply": Case(ct.multiply, lambda x, y: x * y, anywhere),
    "divide": Case(ct.divide, lambda x, y: x / y, anywhere),
    "reciprocal": Case(ct.reciprocal, lambda x: 1 / x),
    "square": Case(ct.square, lambda x: x * x),
    "fmod": Case(ct.fmod, lambda x, y: x - y * int(x.value / y.value), anywhere, cancels=2),
    "remainder": Case(ct.remainder, lambda x, y: x - y * mp.floor(x.value / y.value), anywhere, cancels=2),
    "pow": Case(ct.pow, lambda x, y: j.exp(y * j.log(x)), lambda x, y: x > 0, cancels=1, full_range=1, bound=256),
    "sqrt": Case(ct.sqrt, j.sqrt, lambda x: x > 0),
    "cbrt": Case(ct.cbrt, j.cbrt),
    "hypot": Case(ct.hypot, lambda x, y: j.sqrt(x * x + y * y), anywhere, cancels=4),
    "exp": Case(ct.exp, j.exp),
    "exp2": Case(ct.exp2, lambda x: j.exp(x * mp.ln2)),
    "exp10": Case(sp.exp10, lambda x: j.exp(x * mp.ln10)),
    "expm1": Case(ct.expm1, j.expm1),
    "log": Case(ct.log, j.log, lambda x: x > 0),
    "log2": Case(ct.log2, lambda x: j.log(x) / mp.ln2, lambda x: x > 0),
    "log10": Case(ct.log10, lambda x: j.log(x) / mp.ln10, lambda x: x > 0),
    "log1p": Case(ct.log1p, j.log1p, lambda x: x > -1),
    "logaddexp": Case(ct.logaddexp, logaddexp, anywhere),
    "logaddexp2": Case(ct.logaddexp2, lambda x, y: logaddexp(x * mp.ln2, y * mp.ln2) / mp.ln2, anywhere),
    "sin": Case(ct.sin, j.sin),
    "cos": Case(ct.cos, j.cos),
    "tan": Case(ct.tan, j.tan),
    "sinc": Case(ct.sinc, lambda x: j.sin(x * mp.pi) / (x * mp.pi), lambda x: abs(x) < 100, cancels=3),
    "asin": Case(ct.asin, j.asin, lambda x: abs(x) < 1),
    "acos": Case(ct.acos, j.acos, lambda x: abs(x) < 1),
    "atan": Case(ct.atan, j.atan),
    "atan2": Case(ct.atan2, atan2, anywhere),
    "sinh": Case(ct.sinh, j.sinh),
    "cosh": Case(ct.cosh, j.cosh),
    "tanh": Case(ct.tanh, j.tanh, floors=lambda x: (0, 1, int(abs(x) > 0.5))),
    "asinh": Case(ct.asinh, j.asinh),
    "acosh": Case(ct.acosh, j.acosh, lambda x: x > 1),
    "atanh": Case(ct.atanh, j.atanh, lambda x: abs(x) < 1),
    "sigmoid": Case(ct.nn.sigmoid, j.sigmoid, floors=saturating),
    "silu": Case(ct.nn.silu, lambda x: x * j.sigmoid(x), floors=lambda x: saturating(x, x)),
    "gelu": Case(ct.nn.gelu, lambda x: x * ndtr(x)),
    "gelu_tanh": Case(
        lambda x: ct.nn.gelu(x, approximate=True),
        gelu_tanh,
        floors=lambda x: saturating(x, x, 1.6 + 0.214 * x * x),
        full_range=0,
    ),
    "elu": Case(ct.nn.elu, lambda x: x if x.value > 0 else j.expm1(x)),
    "softplus": Case(ct.nn.softplus, softplus),
    "log_sigmoid": Case(ct.nn.log_sigmoid, lambda x: -softplus(-x)),
    "expit": Case(sp.expit, j.sigmoid, floors=lambda x: (0, 0, int(abs(x) < 1))),
    "log_expit": Case(sp.log_expit, lambda x: -softplus(-x)),
    "logit": Case(sp.logit, lambda p: j.log(p) - j.log1p(-p), lambda p: 0 < p < 1),
    "erf": Case(ct.erf, j.erf, full_range=1),
    "erfc": Case(ct.erfc, j.erfc, full_range=1),
    "erfcx": Case(sp.erfcx, lambda x: j.exp(x * x) * j.erfc(x), cancels=4, bound=512),
    "erfinv": Case(sp.erfinv, j.erfinv, lambda x: abs(x) < 1),
    "ndtr": Case(sp.ndtr, ndtr),
    "log_ndtr": Case(
        sp.log_ndtr, lambda x: j.log(ndtr(x)) if x.value < 0 else j.log1p(-ndtr(-x)), cancels=4, bound=128
    ),
    "ndtri": Case(sp.ndtri, j.ndtri, lambda p: 0 < p < 1, bound=1024),
    "gammaln": Case(ct.gammaln, j.gammaln, lambda x: regular(x)),
    "digamma": Case(ct.digamma, j.digamma, lambda x: regular(x)),
    "gamma": Case(sp.gamma, lambda x: j.exp(j.gammaln(x)) * gamma_sign(x), lambda x: regular(x)),
    "betaln": Case(sp.betaln, betaln, beta_domain, cancels=1, cost=4, bound=32),
    "beta": Case(
        sp.beta,
        lambda a, b: j.exp(betaln(a, b)) * (gamma_sign(a) * gamma_sign(b) * gamma_sign(a + b)),
        lambda a, b: beta_domain(a, b) and all(x > -0.5 or abs(x - round(x)) > 1e-3 for x in (a, b)),
        cancels=1,
        cost=4,
        full_range=0,
        floors=lambda a, b: (0, 0, abs(mp.beta(a, b) * j.digamma(*j.Jet.variables([mp.mpf(a) + b])).gradient[0])),
        bound=1024,
    ),
    "exprel": Case(sp.exprel, lambda x: j.expm1(x) / x, cancels=3),
    "boxcox": Case(
        sp.boxcox, lambda x, p: j.expm1(p * j.log(x)) / p, lambda x, p: x > 0, cancels=3, full_range=1, bound=256
    ),
    "boxcox1p": Case(
        sp.boxcox1p,
        lambda x, p: j.expm1(p * j.log1p(x)) / p,
        lambda x, p: x > -1,
        cancels=5,
        full_range=1,
        bound=256,
    ),
    "xlogy": Case(sp.xlogy, lambda x, y: x * j.log(y), lambda x, y: y > 0),
    "xlog1py": Case(sp.xlog1py, lambda x, y: x * j.log1p(y), lambda x, y: y > -1, full_range=1),
    "entr": Case(sp.entr, lambda x: -x * j.log(x), lambda x: x > 0),
    "rel_entr": Case(sp.rel_entr, lambda x, y: x * (j.log(x) - j.log(y)), lambda x, y: positive(x, y)),
    "kl_div": Case(sp.kl_div, lambda x, y: x * (j.log(x) - j.log(y)) - x + y, lambda x, y: positive(x, y)),
    "huber": Case(
        sp.huber,
        lambda d, r: r * r / 2 if abs(r.value) < d.value else d * (abs(r) - d / 2),
        lambda d, r: 0 < d != abs(r),
    ),
    "pseudo_huber": Case(
        sp.pseudo_huber, lambda d, r: d * (j.sqrt(d * d + r * r) - d), lambda d, r: d > 0, cancels=8, full_range=1
    ),
}

SPECIAL_CASES = {
    name: Case(
        oracles.function(name), exact, sampler=sampler, bound=oracles.BOUNDS.get(name, 16), full_range=0, **options
    )
    for name, (exact, sampler, options) in oracles.TABLE.items()
}
CASES |= SPECIAL_CASES


def candidates(rng, dtype, count):
    """Every magnitude, ordinary sizes, the edge of the exponential's range, and the neighbours of halves."""
    info = np.finfo(dtype)
    sizes = [
        2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1e-6, count),
        2 ** rng.uniform(-info.nmant - 5, info.nmant + 5, count),
        rng.uniform(0, 4, count),
        rng.uniform(0, 40, count),
        rng.uniform(0, 1.1 * math.log(info.max), count),
        rng.integers(0, 5, count) / 2 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, 0, count),
    ]
    return (
        rng.choice([-1, 1], count) * np.choose(rng.choice(6, count, p=[0.3, 0.2, 0.2, 0.1, 0.1, 0.1]), sizes)
    ).astype(dtype)


def samples(case, dtype, count, seed):
    rng = np.random.default_rng(seed)
    if case.sampler:
        return oracles.sampled(case.sampler, rng, dtype, count)
    operands = [candidates(rng, dtype, 20 * count) for _ in range(case.domain.__code__.co_argcount)]
    if len(operands) == 2:  # a third of the pairs are of one size, and some are nearly equal
        x, y = operands
        y[::6] = x[::6] * rng.uniform(-1, 1, len(x[::6]))
        y[1::6] = x[1::6] * (1 - 2 ** rng.uniform(-np.finfo(dtype).nmant, 0, len(x[1::6])))
    points = [point for point in np.transpose(operands).tolist() if all(point) and case.domain(*point)]
    return list(np.array(points[:count], dtype).T)


def with_derivatives(function):
    """For each order, the partial derivatives by their positions, in reverse mode and in forward mode."""

    def gradient(*xs):
        return ct.grad(lambda xs: function(*xs).sum())(xs)

    def every(*xs):
        found = [((), function(*xs))]
        for i, x in enumerate(xs):

            def along(f, i=i, x=x):
                return ct.jvp(lambda moved: f(*xs[:i], moved, *xs[i + 1 :]), (x,), (ct.ones_like(x),))[1]

            found += [((i,), gradient(*xs)[i]), ((i,), along(function))]
            for second in along(gradient), ct.grad(lambda xs, i=i: gradient(*xs)[i].sum())(xs):
                found += [((i, k), part) for k, part in enumerate(second)]
        positions[:] = [position for position, _ in found]
        return [part for _, part in found]

    positions = []
    return every, positions


def exact_parts(case, point):
    bits = 120 + case.cancels * max(abs(mp.mag(x)) for x in point) * (1 + (len(point) > 1 and case.cancels == 1))
    with mp.workprec(bits):
        jet = case.exact(*j.Jet.variables(point))
    return {(): jet.value} | {i: part[i] for part in (jet.gradient, jet.hessian) for i in np.ndindex(part.shape)}


class Truth:
    """The exact results at one point, and the unit that errors there are measured in."""

    def __init__(self, case, point, dtype):
        self.case, self.info, self.point = case, np.finfo(dtype), [mp.mpf(x) for x in point]
        self.parts = exact_parts(case, self.point)
        self.floors = case.floors(*point) if case.floors else (0, 0, 0)

    @functools.cached_property
    def highest_order(self):
        """Of the derivatives that are checked: those below the first that overflows."""
        moderate = all(abs(mp.mag(x)) < self.info.maxexp / 4 for x in self.point)
        overflowing = [max(len(position) - 1, 0) for position in self.parts if self.overflows(position)]
        if self.case.full_range < 2 and min(map(abs, self.point)) < float(self.info.smallest_normal):
            return 0
        return min([2 if moderate else self.case.full_range, *overflowing])

    @functools.cached_property
    def neighbours(self):
        """The results with one operand moved by a small part of a rounding."""
        with mp.workprec(120):
            step = 1 + mp.mpf(float(self.info.eps)) / 1024
            moved = [[x * step if k == i else x for k, x in enumerate(self.point)] for i in range(len(self.point))]
        return [exact_parts(self.case, point) for point in moved]

    def floor(self, position):
        return self.case.natural_floor(self, position) if self.case.natural_floor else self.floors[len(position)]

    def overflows(self, position):
        return abs(self.parts[position]) > float(self.info.max)

    def sensitivity(self, position):
        """The change that rounding each operand would make."""
        if len(position) == 2:
            return 1024 * sum(abs(near[position] - self.parts[position]) for near in self.neighbours)
        return float(self.info.eps) * sum(abs(x * self.parts[*position, i]) for i, x in enumerate(self.point))

    def error(self, position, got, worst=0):
        """One that is sure to be below the `worst` so far may be overstated."""
        true, eps = self.parts[position], float(self.info.eps)
        if self.overflows(position):
            return 0 if got == math.inf * mp.sign(true) else math.inf
        if not math.isfinite(got):
            return math.inf
        unit = eps * (abs(true) + self.floor(position)) + float(self.info.smallest_normal)
        if abs(got - true) > unit * max(1, worst):
            unit += self.sensitivity(position)
        return float(abs(got - true) / unit)


class Error(NamedTuple):
    size: float
    point: list
    position: tuple  # the operands that the derivative is in
    compiled: bool
    got: float


def worst_errors(name, dtype, count, seed=0, ways=(False, True)):
    """The largest error of the value, and of the derivatives of each order. `ways` says whether to compile."""
    case = CASES[name]
    operands = samples(case, dtype, max(count // case.cost, 3), seed)
    every, positions = with_derivatives(case.function)
    with np.errstate(all="ignore"):
        runs = {way: np.array((ct.jit(every) if way else every)(*map(ct.asarray, operands))) for way in ways}
    assert all(results.dtype == dtype for results in runs.values())
    worst = [Error(0, [], (), False, 0)] * 3
    for at, point in enumerate(np.transpose(operands).tolist()):
        truth = Truth(case, point, dtype)
        for (way, results), (row, position) in itertools.product(runs.items(), enumerate(positions)):
            if len(position) <= truth.highest_order:
                got, order = float(results[row, at]), len(position)
                error = Error(truth.error(position, got, worst[order].size), point, position, way, got)
                worst[order] = max(worst[order], error)
    assert worst[0].point
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=CASES, help='functions, or "special" for those with algorithms')
    parser.add_argument("--count", type=int, default=1000, help="samples for each function and precision")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="only float64, and without compiling")
    options, failures = parser.parse_args(), []
    dtypes, ways = ([np.float64], (False,)) if options.quick else (DTYPES, (False, True))
    for name in SPECIAL_CASES if options.names == ["special"] else options.names:
        found = [worst_errors(name, dtype, options.count, options.seed, ways) for dtype in dtypes]
        cells = [" / ".join(f"{error.size:.{1 if error.size < 10 else 0}f}" for error in errors) for errors in found]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
        failures += [f"{name}: {error}" for errors in found for error in errors if error.size > CASES[name].bound]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
