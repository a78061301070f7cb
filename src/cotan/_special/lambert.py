"""Lambert's W on every branch, with the starting points of Corless, Gonnet, Hare, Jeffrey and Knuth (1996)."""

import math
from collections.abc import Sequence

from cotan._special.control import cases, repeat
from cotan._special.jets import angle, constant, cos_and_sin, exp, hypot, log, log1p, polynomial, sqrt, where
from cotan._special.machine import Lanes
from cotan._special.products import Complex, times

_INVERSE_E = 0.36787944117144233, -1.2428753672788363e-17  # as a head and a tail
_AT_BRANCH_POINT = [-1, 1, -1 / 3, 11 / 72, -43 / 540, 769 / 17280, -221 / 8505]  # in sqrt(2 (e z + 1))


def _divided(z: Complex, w: Complex) -> Complex:
    size = w[0] * w[0] + w[1] * w[1]
    return times(z, (w[0] / size, -w[1] / size))


def _log(z: Complex) -> Complex:
    return log(hypot(z[0] / 2, z[1] / 2)) + math.log(2), angle(*z)


def _from_branch_point(x: Lanes) -> Lanes:
    return 2 * math.e * ((x + _INVERSE_E[0]) + _INVERSE_E[1])


def _real(x: Lanes, branch: Lanes) -> Lanes:
    """Two steps of the quartic iteration of Fritsch, Shafer and Crowley (1973)."""
    p = where(branch == 0, 1.0, -1.0) * sqrt(abs(_from_branch_point(x)))
    first = where(branch == 0, log1p(x), log(abs(x)))
    second = log(where(branch == 0, 1 + first, -first))
    far = where(branch == 0, first - first * second / (2 + first), first - second + second / first)
    w = start = where(x < -0.25, polynomial(_AT_BRANCH_POINT, p), far)
    for _ in range(2):
        ratio = x / w
        residual = where(ratio > 1e-300, log(ratio), first - log(abs(w))) - w
        q = 2 * (1 + w) * (1 + w + residual * (2 / 3))
        w = w + w * (residual * (q - residual) / ((1 + w) * (q - 2 * residual)))
    return where(abs(p) < 0.01, start, where(abs(x) < 1e-17, where(branch == 0, x, w), w))


def _complex(x: Lanes, y: Lanes, branch: Lanes) -> Complex:
    """For `y >= 0`, by Halley's method on `w - z exp(-w)`."""
    log_z, side = _log((x, y)), where(branch == 0, 1.0, -1.0)
    u, v = _from_branch_point(x), 2 * math.e * y
    size, half_turn = sqrt(hypot(u, v)), cos_and_sin(angle(u, v) / 2)
    p, near = (side * size * half_turn[0], side * size * half_turn[1]), (constant(0), constant(0))
    for coefficient in reversed(_AT_BRANCH_POINT):
        real, imag = times(near, p)
        near = real + coefficient, imag
    # On the principal branch, log(1 + z) takes the place of log(z).
    shifted = _log((1 + x, y))
    damping = _divided(_log((1 + shifted[0], shifted[1])), (2 + shifted[0], shifted[1]))
    principal = times(shifted, (1 - damping[0], -damping[1]))
    first = log_z[0], log_z[1] + math.tau * branch
    second = _log(first)
    third = _divided(second, first)
    far = [a - b + c for a, b, c in zip(first, second, third)]
    is_principal = (branch == 0) & (x > -0.25) & (hypot(x, y) < 4)
    is_near = ((branch == 0) & (size < 2) & (x <= -0.25)) | ((branch == -1) & (size < 1))
    start = [where(is_near, a, where(is_principal, b, c)) for a, b, c in zip(near, principal, far)]
    is_tiny = (branch == 0) & (log_z[0] < -5)

    def step(_: Lanes, real: Lanes, imag: Lanes) -> tuple[Sequence[Lanes], Lanes]:
        half, (cosine, sine) = exp(-real / 2), cos_and_sin(imag)
        target = times((x * half * half, y * half * half), (cosine, -sine))
        residual = real - target[0], imag - target[1]
        bend = _divided(times(residual, (real + 2, imag)), (2 * real + 2, 2 * imag))
        change = _divided(residual, (real + 1 - bend[0], imag - bend[1]))
        tolerance = 1e-9 * hypot(real + 1, imag) * where(is_tiny, 1e-3, 1.0)
        return (real - change[0], imag - change[1]), hypot(*change) > tolerance

    start = [where(is_tiny, own, other) for own, other in zip((x, y), start)]
    return cases((is_near & (size < 0.01), lambda: near), otherwise=lambda: tuple(repeat(step, *start, limit=50)))


def lambertw(part: int, x: Lanes, y: Lanes, branch: Lanes) -> Lanes:
    """The real or the imaginary part. On a cut, the sign of a zero `y` chooses the side."""
    is_below = (y < 0) | (1 / y < 0)
    y, branch = abs(y), where(is_below, -branch, branch)
    is_real = (y == 0) & (x >= -_INVERSE_E[0]) & (x < math.inf) & ((branch == 0) | ((branch == -1) & (x < 0)))
    is_infinite = (abs(x) == math.inf) | (y == math.inf)
    found = cases(
        (is_real, lambda: (_real(x, branch), constant(0))),
        ((x == 0) & (y == 0), lambda: (constant(-math.inf), constant(0))),
        (is_infinite, lambda: (constant(math.inf), angle(x, y) + math.tau * branch)),
        otherwise=lambda: _complex(x, y, branch),
    )
    return where(is_below, -found[1], found[1]) if part else found[0]
