"""The distributions that need loops, as plain Python over a `stream` of uniform and normal draws."""

import math
from typing import Any

import numpy as np


def filled(sample: Any, stream: Any, shape: Any, parameters: Any) -> Any:
    """An array of `sample(stream, *parameters)`, for parameters that broadcast to `shape`."""
    columns = [np.broadcast_to(x, shape).flatten() for x in parameters]
    out = np.empty(shape, np.float64 if sample is gamma else np.int64)
    row = out.reshape(-1)
    for at in range(len(row)):
        row[at] = sample(stream, *[column[at] for column in columns])
    return out


def gamma(stream: Any, shape: float) -> float:
    """Marsaglia and Tsang's rejection from a cubed normal."""
    if not shape >= 0:
        raise ValueError("shape < 0")
    boost = 1.0
    if shape < 1:
        boost, shape = stream.random() ** (1.0 / shape), shape + 1
    d = shape - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x = stream.standard_normal()
        v = (1 + c * x) ** 3
        if v > 0 and not math.log(1 - stream.random()) >= 0.5 * x * x + d - d * v + d * math.log(v):
            return d * v * boost


def binomial(stream: Any, n: int, p: float) -> int:
    """How many of `n` uniforms are below `p`. Their median is a beta variable, and drawing it settles half."""
    if n < 0 or not 0 <= p <= 1:
        raise ValueError("binomial takes n >= 0 and 0 <= p <= 1")
    n, p, count = int(n), float(p), 0
    while n > 16:
        below = 1 + n // 2
        x = gamma(stream, float(below))
        x /= x + gamma(stream, float(n + 1 - below))
        if x >= p:
            n, p = below - 1, p / x
        else:
            count, n, p = count + below, n - below, (p - x) / (1 - x)
    for _ in range(n):
        count += stream.random() < p
    return count


def poisson(stream: Any, mean: float) -> int:
    """The arrivals before the time `mean`. That of a late one is a gamma variable, and drawing it skips most."""
    if not 0 <= mean < 9e18:
        raise ValueError("lam < 0, or lam is too large")
    mean, count = float(mean), 0
    while mean > 16:
        arrivals = int(0.875 * mean)
        time = gamma(stream, float(arrivals))
        if time >= mean:
            return count + binomial(stream, arrivals - 1, mean / time)
        count, mean = count + arrivals, mean - time
    level, limit = stream.random(), math.exp(-mean)
    while level > limit:
        count, level = count + 1, level * stream.random()
    return count


def choice(stream: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
    count = a if np.ndim(a) == 0 else len(a)
    if p is not None:
        p = np.asarray(p, np.float64)
        if len(p) != count or not (p >= 0).all() or not abs(p.sum() - 1) < 1e-6:
            raise ValueError("p must be a probability for each entry of a")
    if replace or size is None:
        if p is None:
            picks = stream.integers(0, count, size)
        else:
            levels = np.cumsum(p)
            picks = np.searchsorted(levels / levels[-1], stream.random(size), side="right")
    else:
        wanted = np.empty(size).size
        if wanted > (count if p is None else np.count_nonzero(p)):
            raise ValueError("cannot take a larger sample than the population without replacement")
        times = stream.standard_exponential(count)  # the first to ring of clocks with the rates p
        picks = np.argsort(times if p is None else times / p)[:wanted].reshape(size)
    return picks if np.ndim(a) == 0 else np.asarray(a)[picks]


def multinomial(stream: Any, n: int, pvals: Any) -> Any:
    counts, left = np.zeros(len(pvals), np.int64), 1.0
    for at in range(len(pvals) - 1):
        counts[at] = binomial(stream, n, min(pvals[at] / left, 1.0) if left > 0 else 0.0)
        n, left = n - counts[at], left - pvals[at]
    counts[-1] = n
    return counts
