"""Special functions and distributions on a million elements beside SciPy, on one thread.

Target: each is at least as quick as SciPy's, with the same values. The gradient is in every argument, and the first
call, of the value, starts from an empty cache.
"""

import functools

import numpy as np
import scipy.special
import scipy.stats

import cotan as ct
from harness import ONE_THREAD, Table, argument_parser, conclude, duration, in_new_process, ratio, sample, timed

POSITIVE, REAL, UNIT, SHAPE = (0, 20), (-8, 8), (0, 1), (0.1, 20)
# The ranges that the arguments are drawn from, uniformly and independently. A number is shared by all elements.
ARGUMENTS = {
    **dict.fromkeys(["gammainc", "jv", "yv", "ive", "kve"], (SHAPE, POSITIVE)),
    "betainc": (SHAPE, SHAPE, UNIT),
    "gammaincinv": (SHAPE, UNIT),
    "betaincinv": (SHAPE, SHAPE, UNIT),
    "stdtr": (SHAPE, REAL),
    **dict.fromkeys(["i0e", "k0", "j0", "y1", "exp1", "expi", "lambertw"], (POSITIVE,)),
    **dict.fromkeys(["erfcx", "log_ndtr"], (REAL,)),
    **dict.fromkeys(["ndtri", "ellipk", "ellipe"], (UNIT,)),
    "zeta": ((1.1, 20), SHAPE),
    "owens_t": (REAL, REAL),
    "norm.logpdf": (REAL, 1.0, 2.0),
    "gamma.logpdf": (POSITIVE, 2.5),
    "beta.logpdf": (UNIT, 2.5, 4.0),
    "t.logpdf": (REAL, 4.0),
    "truncnorm.logpdf": (UNIT, -1.0, 2.0),
    "poisson.logpmf": ("count", SHAPE),
    "poisson.ppf": (UNIT, SHAPE),
}


def function_of(scipy, name):
    found = functools.reduce(getattr, name.split("."), scipy.stats if "." in name else scipy.special)
    return (lambda x: found(x).real) if name == "lambertw" else found


def drawn(rng, kind, size):
    if isinstance(kind, float):
        return np.array(kind)
    return rng.poisson(8, size).astype(float) if kind == "count" else rng.uniform(*kind, size)


def measure(names, size):
    """For each function: SciPy's time, cotan's, its gradient's and its first call's."""
    rng, rows = np.random.default_rng(0), []
    ct.jit(lambda x: x + 1)(np.ones(3))  # loads the compiler
    for name in names:
        args = [drawn(rng, own, size) for own in ARGUMENTS[name]]
        ours = function_of(ct.scipy, name)
        calls = [ct.jit(ours), ct.jit(ct.grad(lambda *xs, f=ours: f(*xs).sum(), tuple(range(len(args)))))]
        first, got = timed(functools.partial(calls[0], *args))
        theirs, want = timed(functools.partial(function_of(scipy, name), *args))
        theirs = min(theirs, timed(functools.partial(function_of(scipy, name), *args))[0]) if theirs < 0.3 else theirs
        times = [min(sample(functools.partial(call, *args), at_least=2)) for call in calls]
        np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-12, equal_nan=False, err_msg=name)
        rows.append((theirs, *times, first))
    return rows


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", default=list(ARGUMENTS))
    parser.add_argument("--size", type=int, default=1_000_000)
    options = parser.parse_args()
    table = Table("Function", "An element", "Speed over SciPy's", "Its gradient", "First call")
    rows = in_new_process(measure, options.names, options.size, environment=ONE_THREAD)
    for name, (theirs, ours, gradient, first) in zip(options.names, rows):
        each, each_gradient = (duration(seconds / options.size) for seconds in (ours, gradient))
        table.add(f"`{name}`", each, ratio(theirs / ours), each_gradient, duration(first))
        yield name, ours <= theirs


if __name__ == "__main__":
    conclude(main())
