"""The power series and Debye's expansions (DLMF 10.19 and 10.41), which all Bessel functions of any order share."""

from cotan._special.coefficients import DEBYE
from cotan._special.control import series
from cotan._special.gamma import log_factorial
from cotan._special.jets import Number, constant, exp, polynomial, power

DEBYE_REACH = 40  # the least large parameter at which the expansions have converged


def power_series(v: Number, x: Number, sign: int) -> Number:
    """`iv(v, x)`, or `jv(v, x)` with a negative `sign`, for `v >= 0`."""
    quarter = x * x * (sign / 4)
    return power(x / 2, v) * (exp(-log_factorial(v)) * (1 + series(lambda n: quarter / (n * (v + n)))))


def debye_sums(square: Number, inverse: Number, sign: int = 1) -> tuple[Number, Number]:
    """The even and the odd terms of `sum(U_k(p) / v**k)`, given `p**2` and `p / v`. With `sign` -1 both alternate."""
    step, sums = sign * inverse * inverse, [constant(0), constant(0)]
    for k in reversed(range(len(DEBYE))):
        sums[k % 2] = sums[k % 2] * step + polynomial(DEBYE[k], square)
    return sums[0], sums[1] * inverse
