"""For the accuracy sweep: exact forms of the special functions that have algorithms, and hard points for each."""

import functools
import itertools
import math

import mpmath as mp
import numpy as np
import scipy.special as sp

import cotan as ct
from tests.support import jets as j


def function(name):
    special, stats = ct.scipy.special, ct.scipy.stats
    others = {
        "riemann zeta": lambda s: special.zeta(s),
        "lambertw": lambda x: special.lambertw(x).real,
        "lambertw, branch -1": lambda x: special.lambertw(x, -1).real,
        "polygamma(3, x)": lambda x: special.polygamma(3, x),
        "expn(7, x)": lambda x: special.expn(7, x),
    }
    return others.get(name) or functools.reduce(getattr, name.split("."), stats if "." in name else special)


def by_differences(f):
    """A function of the sweep's variables, by central differences in so many bits that they are exact."""

    def apply(*variables):
        point, count = [x.value for x in variables], len(variables)
        with mp.workprec(230 + 3 * sum(abs(mp.mag(x)) for x in point if abs(x) > 1e-80)):
            steps, units = [mp.ldexp(min(abs(x), 1), -60) for x in point], np.eye(count, dtype=int)

            @functools.cache
            def at(*moves):
                return f(*(x + step * int(move) for x, step, move in zip(point, steps, moves)))

            def bend(moves):
                return at(*moves) + at(*-moves) - 2 * at(*0 * moves)

            gradient, hessian = np.zeros(count, object), np.zeros((count, count), object)
            for i, k in itertools.combinations_with_replacement(range(count), 2):
                gradient[i] = (at(*units[i]) - at(*-units[i])) / (2 * steps[i])
                mixed = bend(units[i]) if i == k else (bend(units[i] + units[k]) - bend(units[i]) - bend(units[k])) / 2
                hessian[i, k] = hessian[k, i] = mixed / (steps[i] * steps[k])
            return j.Jet(at(*0 * units[0]), gradient, hessian)

    return apply


def gamma_tail(a, x, upper):
    if upper:
        return mp.gammainc(a, x, regularized=True)
    return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def beta_tail(a, b, x, y):
    """The lower one. Its series is summed from the nearer end, and the complement is taken with bits to spare."""

    def series(a, b, x):
        scale = mp.exp(a * mp.log(x) + b * mp.log1p(-x) + mp.loggamma(a + b) - mp.loggamma(a + 1) - mp.loggamma(b))
        return scale * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)

    if x < 0.8:
        return series(a, b, x)
    lost = max(0, -(a * mp.log(x) + b * mp.log(y) - mp.log(mp.beta(a, b) * a)) / mp.ln2)
    with mp.extraprec(30 + int(lost)):
        return 1 - series(b, a, y)


def gamma_tails(a, x):
    """Both, from the smaller."""
    upper = x.value > a.value + mp.mpf(1) / 2
    own = by_differences(lambda a, x: gamma_tail(a, x, upper))(a, x)
    return (1 - own, own) if upper else (own, 1 - own)


def beta_tails(a, b, x):
    upper = x.value * (b.value + 1) > (1 - x.value) * (a.value + 1)
    own = by_differences(lambda a, b, x: beta_tail(b, a, 1 - x, x) if upper else beta_tail(a, b, x, 1 - x))(a, b, x)
    return (1 - own, own) if upper else (own, 1 - own)


def student_tails(df, t):
    own = by_differences(lambda df, t: beta_tail(df / 2, mp.mpf(0.5), df / (df + t * t), t * t / (df + t * t)) / 2)(
        df, t
    )
    return (own, 1 - own) if t.value < 0 else (1 - own, own)


def log_of(tails, side):
    """As a method of a distribution, whose point comes first."""

    def apply(x, *shapes):
        variables = j.Jet.variables([v.value for v in (*shapes, x)])
        both, order = tails(*variables), np.roll(np.arange(len(variables)), 1)
        with mp.workprec(800):
            found = j.log(both[side]) if both[side].value < 0.5 else j.log1p(-both[1 - side])
        return j.Jet(found.value, found.gradient[order], found.hessian[np.ix_(order, order)])

    return apply


def inverse_of(tails, side, name):
    """The root of the tail's quadratic model, about a point that Newton's method has moved from cotan's result."""

    def apply(*variables):
        *shapes, p = variables
        x = mp.mpf(float(getattr(ct.scipy.special, name)(*(float(v.value) for v in variables))))
        for _ in range(8):
            tail = tails(*j.Jet.variables([*(v.value for v in shapes), x]))[side]
            moves = [*(v - v.value for v in shapes), p * 0]
            for _ in range(4):
                pairs = itertools.product(enumerate(moves), repeat=2)
                model = sum(u * v * (tail.hessian[i, k] / 2) for (i, u), (k, v) in pairs)
                model = model + sum(u * slope for u, slope in zip(moves, tail.gradient))
                moves[-1] = moves[-1] - (model + (-p + tail.value)) / tail.gradient[-1]
            if abs(moves[-1].value * tail.hessian[-1, -1]) < 1e-19 * abs(tail.gradient[-1]):
                return moves[-1] + x
            x += moves[-1].value
        raise AssertionError(f"{name} is far off at {[v.value for v in variables]}")

    return apply


def owens_t(h, a):
    """By integrals of the derivatives in `h`, which are of one sign."""
    h, a = h.value, a.value
    with mp.workprec(70):
        reach = min(abs(a), 11 / abs(h))
        ends = [0, *(x for x in 8 ** np.arange(12.0) if x < reach), reach]
        total = reach * mp.quad(
            lambda u: mp.exp(-((h * reach * u) ** 2) / 2) / (1 + (reach * u) ** 2),
            [end / reach for end in ends],
            method="gauss-legendre",
        )
    bell = mp.exp(-h * h * (1 + a * a) / 2) / (2 * mp.pi)
    in_h, in_a = -mp.npdf(h) * mp.erf(a * h / mp.sqrt(2)) / 2, bell / (1 + a * a)
    hessian = [[-h * in_h - a * bell, -h * bell], [-h * bell, -a * in_a * (h * h + 2 / (1 + a * a))]]
    value = mp.sign(a) * total * mp.exp(-h * h / 2) / (2 * mp.pi)
    return j.Jet(value, np.array([in_h, in_a]), np.array(hessian))


def of_order(bessel, n, sign, shift=0):
    """From the orders `n` and `n - 1` and Bessel's equation, which is quicker. `shift` scales by `exp(shift * |x|)`."""

    def apply(x):
        cancels = bessel in (mp.besselj, mp.besseli) if abs(x.value) < 1 else shift
        with mp.extraprec(3 * abs(mp.mag(x.value)) if cancels else 0):
            value, below = bessel(n, x.value), bessel(abs(n - 1), x.value)
            slope = below * (-1 if bessel is mp.besselk or (sign < 0 and n == 0) else 1) - n * value / x.value
            found = x.chain(value, slope, (sign + (n / x.value) ** 2) * value - slope / x.value)
            return found * j.exp(abs(x) * shift)

    return apply


def between(rng, low, high):
    return 10 ** rng.uniform(low, high)


def signed(rng, x):
    return x * rng.choice([-1, 1])


def size(rng, top=300):
    """Mostly an ordinary one."""
    return rng.choice([between(rng, -top, top), between(rng, -8, 8), rng.uniform(0, 12), rng.uniform(0, 50)])


def shape(rng):
    choices = [between(rng, -20, 0), between(rng, -2, 2), between(rng, 1, 4), rng.integers(1, 25) / 2]
    return rng.choice(choices, p=[0.15, 0.35, 0.3, 0.2])


def probability(rng):
    return rng.choice([rng.uniform(), between(rng, -30, 0), between(rng, -300, 0), 1 - between(rng, -15, 0)])


def gamma_point(rng):
    a = shape(rng)
    choices = [abs(a + math.sqrt(a + 1) * rng.normal() * rng.choice([1, 8])), a * between(rng, -1, 1), size(rng, 60)]
    return a, rng.choice(choices, p=[0.5, 0.25, 0.25])


def beta_point(rng):
    a, b = shape(rng), shape(rng)
    logit = math.log((a + 1) / (b + 1)) + math.sqrt(1 / (a + 1) + 1 / (b + 1)) * rng.normal() * rng.choice([1, 8])
    x = rng.choice([sp.expit(logit), probability(rng)], p=[0.7, 0.3])
    return (a, b, x) if x < 1 - 1e-7 and (x < 0.8 or a * math.log(x) > -2000) else None


def inverse_point(name, *draws):
    """One whose result is inside the range of float32."""

    def draw(rng):
        point = [own(rng) for own in draws]
        x = abs(getattr(sp, name)(*point))
        return point if 1e-30 < x < (1 - 1e-6 if "beta" in name else 1e30) and point[-1] < 1 - 1e-7 else None

    return draw


def bessel_point(rng):
    v = rng.choice([between(rng, -8, 0), rng.uniform(0, 12), rng.uniform(0, 70), between(rng, 1, 2.4)])
    return signed(rng, v), rng.choice([size(rng, 30), abs(v + 6 * (1 + v) ** (1 / 3) * rng.normal())], p=[0.7, 0.3])


def natural_floor(*units):
    """Terms of a derivative cancel where it is far below what is natural for it.

    That is the function, or its slope in the other operand, over the distance at which each operand matters.
    """

    def floor(truth, position):
        lengths = [unit(abs(x)) for unit, x in zip(units, truth.point)]
        rests = [position[:at] + position[at + 1 :] for at in range(len(position))]
        return sum((abs(truth.parts[rest]) + floor(truth, rest)) / lengths[i] for i, rest in zip(position, rests))

    return floor


def relative(x):
    return x


def absolute(x):
    return 1 + x


def sampled(sampler, rng, dtype, count):
    with np.errstate(over="ignore"):
        points = (np.array(point, dtype) for point in map(sampler, itertools.repeat(rng)) if point is not None)
        usable = (x for x in points if np.isfinite(x).all() and (abs(x) >= np.finfo(dtype).smallest_normal).all())
        return list(np.array(list(itertools.islice(usable, count))).T)


def positive(rng):
    return [size(rng)]


def real(rng):
    return [signed(rng, size(rng))]


def gamma_logpdf(x, a):
    return (a - 1) * j.log(x) - x - j.gammaln(a)


def gamma_logsf(x, a):
    """Differences of the tail itself are too coarse far out, where its logarithm is almost straight."""
    return mp.log(gamma_tail(a, x, True)) if x > a + 0.5 else mp.log1p(-gamma_tail(a, x, False))


def beta_logcdf(x, a, b):
    """Nor do differences of the tail give the mixed derivatives of its logarithm at a tiny `x` or shape."""
    is_upper = x * (b + 1) > (1 - x) * (a + 1)
    return mp.log1p(-beta_tail(b, a, 1 - x, x)) if is_upper else mp.log(beta_tail(a, b, x, 1 - x))


def beta_logpdf(x, a, b):
    return (a - 1) * j.log(x) + (b - 1) * j.log1p(-x) + j.gammaln(a + b) - j.gammaln(a) - j.gammaln(b)


def t_logpdf(x, df):
    return j.gammaln((df + 1) / 2) - j.gammaln(df / 2) - j.log(df * mp.pi) / 2 - (df + 1) / 2 * j.log1p(x * x / df)


def point_first(sampler):
    return lambda rng: None if (point := sampler(rng)) is None else np.roll(point, 1)


def student_point(rng):
    df, t = rng.choice([shape(rng), between(rng, 4, 9)], p=[0.9, 0.1]), signed(rng, size(rng, 60))
    return (df, t) if df * math.log1p(t * t / df) < 2000 or t * t > df else None


def lambertw(branch):
    return j.lifted(
        lambda x: mp.lambertw(x, branch).real,
        lambda x, w: mp.exp(-w) / (1 + w),
        lambda x, w, d: -d * d * (2 + w) / (1 + w),
    )


def ndtri_exp(y):
    with mp.extraprec(3 * abs(mp.mag(y.value))):
        log_tail = min(y.value, mp.log(-mp.expm1(y.value)))
        x = mp.findroot(lambda x: mp.log(mp.ncdf(x)) / log_tail - 1, mp.mpf(sp.ndtri_exp(float(log_tail))))
        x = x if log_tail == y.value else -x
        slope = mp.exp(y.value) / mp.npdf(x)
        return y.chain(x, slope, slope * (1 + x * slope))


SHAPED = {"cost": 10}
ORDERED = {"cost": 10, "natural_floor": natural_floor(absolute, lambda x: math.inf)}
TABLE = {
    "gammainc": (lambda *xs: gamma_tails(*xs)[0], gamma_point, SHAPED),
    "gammaincc": (lambda *xs: gamma_tails(*xs)[1], gamma_point, SHAPED),
    "gammaincinv": (
        inverse_of(gamma_tails, 0, "gammaincinv"),
        inverse_point("gammaincinv", shape, probability),
        SHAPED,
    ),
    "gammainccinv": (
        inverse_of(gamma_tails, 1, "gammainccinv"),
        inverse_point("gammainccinv", shape, probability),
        SHAPED,
    ),
    "betainc": (lambda *xs: beta_tails(*xs)[0], beta_point, SHAPED),
    "betaincc": (lambda *xs: beta_tails(*xs)[1], beta_point, SHAPED),
    "betaincinv": (
        inverse_of(beta_tails, 0, "betaincinv"),
        inverse_point("betaincinv", shape, shape, probability),
        {"cost": 20},
    ),
    "stdtr": (lambda *xs: student_tails(*xs)[0], student_point, SHAPED),
    "stdtrit": (inverse_of(student_tails, 0, "stdtrit"), inverse_point("stdtrit", shape, probability), {"cost": 20}),
    "gamma.logpdf": (gamma_logpdf, point_first(gamma_point), {"cost": 4, "cancels": 1}),
    "gamma.logcdf": (log_of(gamma_tails, 0), point_first(gamma_point), SHAPED),
    "gamma.logsf": (by_differences(gamma_logsf), point_first(gamma_point), SHAPED),
    "beta.logpdf": (beta_logpdf, point_first(beta_point), {"cost": 4, "cancels": 1}),
    "beta.logcdf": (by_differences(beta_logcdf), point_first(beta_point), SHAPED),
    "t.logpdf": (t_logpdf, point_first(student_point), {"cost": 4, "cancels": 1}),
    "t.logcdf": (log_of(student_tails, 0), point_first(student_point), SHAPED),
    **{
        f"{letter}{n}{scaled}": (of_order(bessel, n, sign, shift * bool(scaled)), sampler, {"cost": cost})
        for letter, bessel, sign, shift, sampler, cost in [
            ("j", mp.besselj, -1, 0, real, 2),
            ("y", mp.bessely, -1, 0, positive, 10),
            ("i", mp.besseli, 1, -1, real, 2),
            ("k", mp.besselk, 1, 1, positive, 10),
        ]
        for n in (0, 1)
        for scaled in ("", "e")[: 1 + abs(shift)]
    },
    "jv": (by_differences(mp.besselj), bessel_point, ORDERED),
    "yv": (by_differences(mp.bessely), bessel_point, ORDERED),
    "iv": (by_differences(mp.besseli), bessel_point, ORDERED),
    "ive": (by_differences(lambda v, x: mp.besseli(v, x) * mp.exp(-x)), bessel_point, ORDERED),
    "kv": (by_differences(mp.besselk), bessel_point, ORDERED),
    "kve": (by_differences(lambda v, x: mp.besselk(v, x) * mp.exp(x)), bessel_point, ORDERED),
    "exp1": (j.lifted(mp.e1, lambda x, y: -mp.exp(-x) / x, lambda x, y, d: -d * (1 + 1 / x)), positive, {}),
    "expi": (j.lifted(mp.ei, lambda x, y: mp.exp(x) / x, lambda x, y, d: d * (1 - 1 / x)), real, {}),
    "expn(7, x)": (
        j.lifted(lambda x: mp.expint(7, x), lambda x, y: -mp.expint(6, x), lambda x, y, d: mp.expint(5, x)),
        positive,
        SHAPED,
    ),
    "zeta": (by_differences(mp.zeta), lambda rng: (1 + between(rng, -6, 1.7), between(rng, -3, 4)), {"cost": 20}),
    "riemann zeta": (by_differences(mp.zeta), lambda rng: [signed(rng, between(rng, -3, 2))], SHAPED),
    "polygamma(3, x)": (
        j.lifted(lambda x: mp.psi(3, x), lambda x, y: mp.psi(4, x), lambda x, y, d: mp.psi(5, x)),
        positive,
        {"cost": 4},
    ),
    "ellipk": (
        by_differences(mp.ellipk),
        lambda rng: [m] if (m := 1 - size(rng, 60)) < 1 - 1e-7 else None,
        {"cost": 2},
    ),
    "ellipe": (
        by_differences(mp.ellipe),
        lambda rng: [m] if (m := 1 - size(rng, 60)) < 1 - 1e-7 else None,
        {"cost": 2},
    ),
    "lambertw": (lambertw(0), lambda rng: [rng.choice([size(rng), (between(rng, -6, 0) - 1) / math.e])], {"cost": 2}),
    "lambertw, branch -1": (
        lambertw(-1),
        lambda rng: [-rng.choice([between(rng, -300, -0.5), (1 - between(rng, -6, 0)) / math.e])],
        {"cost": 2},
    ),
    "owens_t": (owens_t, lambda rng: [signed(rng, size(rng, 8)), signed(rng, size(rng, 8))], SHAPED),
    "erfcinv": (lambda y: j.ndtri(y / 2) / -mp.sqrt(2), lambda rng: [2 * min(probability(rng), 1 - 1e-7)], {"cost": 4}),
    "ndtri_exp": (ndtri_exp, lambda rng: [-size(rng, 60)], {"cost": 4}),
    "rgamma": (by_differences(mp.rgamma), lambda rng: [signed(rng, size(rng, 2))], {"cost": 2}),
    "poch": (
        by_differences(mp.rf),
        lambda rng: [signed(rng, shape(rng)), signed(rng, size(rng, 2))],
        {"cost": 4, "natural_floor": natural_floor(relative, absolute)},
    ),
    "binom": (
        by_differences(mp.binomial),
        lambda rng: [shape(rng), signed(rng, size(rng, 2))],
        {"cost": 4, "natural_floor": natural_floor(relative, absolute)},
    ),
}

# Where the largest errors are above 16.
BOUNDS = {
    **dict.fromkeys(["gammainc", "gammaincc", "betainc", "betaincc", "riemann zeta", "k0e", "iv"], 128),
    **dict.fromkeys(["gamma.logpdf", "gamma.logcdf", "gamma.logsf", "beta.logpdf", "beta.logcdf", "binom"], 128),
    **dict.fromkeys(["stdtr", "stdtrit", "t.logpdf", "t.logcdf", "i0e", "i1e", "ellipe", "rgamma", "poch"], 512),
    **dict.fromkeys(["erfcinv", "ndtri_exp", "betaincinv"], 1024),
    **dict.fromkeys(["gammaincinv", "gammainccinv", "ive"], 4096),
}
