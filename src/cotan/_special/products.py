"""Products of complex numbers, and with an exponential."""

from cotan._special.jets import Number, exp

Complex = tuple[Number, Number]


def times(z: Complex, w: Complex) -> Complex:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def times_exp(factor: Number, exponent: Number) -> Number:
    """In two steps, since the exponential alone may leave the range."""
    half = exp(exponent / 2)
    return factor * half * half
