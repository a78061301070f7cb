"""A dozen programs as users of Numba write them, with inputs. The gradient is taken in the first argument."""

import math

import numpy as np


def garch(params, returns):
    variance, total = 1.0, 0.0
    for r in returns:
        total += math.log(variance) + r * r / variance
        variance = params[0] + params[1] * r * r + params[2] * variance
    return total


def thomas(diagonal, lower, upper, right):
    n = len(right)
    c, x = np.empty(n), np.empty(n)
    c[0], x[0] = upper[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / pivot
        x[i] = (right[i] - lower[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


def heat(u, steps):
    u, v = u.copy(), u.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = u[i, j] + 0.2 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j])
        u, v = v, u
    return u


def gauss_seidel(u, sweeps):
    u = u.copy()
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


def black_scholes(prices, strikes):
    values = np.empty(len(prices))
    for i in range(len(prices)):
        d = (math.log(prices[i] / strikes[i]) + 0.07) / 0.2
        held, paid = 0.5 * math.erfc(-d / math.sqrt(2)), 0.5 * math.erfc((0.2 - d) / math.sqrt(2))
        values[i] = prices[i] * held - strikes[i] * math.exp(-0.05) * paid
    return values


def kernel_density(samples, grid):
    density = np.zeros(len(grid))
    for i in range(len(grid)):
        for j in range(len(samples)):
            density[i] += math.exp(-0.5 * ((grid[i] - samples[j]) / 0.3) ** 2)
    return density


def distances(points):
    n = len(points)
    result = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            total = 0.0
            for k in range(points.shape[1]):
                total += (points[i, k] - points[j, k]) ** 2
            result[i, j] = math.sqrt(total + 1e-9)
    return result


def cholesky(a):
    factor = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            total = a[i, j]
            for k in range(j):
                total -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(total) if i == j else total / factor[j, j]
    return factor


def lorenz(params, steps):
    def slope(y):
        return np.array([params[0] * (y[1] - y[0]), y[0] * (params[1] - y[2]) - y[1], y[0] * y[1] - params[2] * y[2]])

    y, h = np.array([1.0, 1.0, 1.0]), 1e-3
    for _ in range(steps):
        a = slope(y)
        b = slope(y + 0.5 * h * a)
        c = slope(y + 0.5 * h * b)
        y = y + h / 6 * (a + 2 * b + 2 * c + slope(y + h * c))
    return y


def deposit(positions, cells):
    density = np.zeros(cells + 1)
    for x in positions:
        cell = int(x * cells)
        share = x * cells - cell
        density[cell] += 1 - share
        density[cell + 1] += share
    return density


def binomial_tree(params, steps):
    up, values = math.exp(params[1] / math.sqrt(steps)), np.empty(steps + 1)
    for j in range(steps + 1):
        values[j] = max(100 - params[0] * up ** (2.0 * j - steps), 0.0)
    chance = (1 - 1 / up) / (up - 1 / up)
    for level in range(steps - 1, -1, -1):
        for j in range(level + 1):
            values[j] = chance * values[j + 1] + (1 - chance) * values[j]
    return values[0]


def kepler(anomalies, eccentricity):
    result = np.empty(len(anomalies))
    for i in range(len(anomalies)):
        e, error = anomalies[i], 1.0
        while abs(error) > 1e-12:
            error = e - eccentricity * math.sin(e) - anomalies[i]
            e -= error / (1 - eccentricity * math.cos(e))
        result[i] = e
    return result


def _positive_definite(random, n):
    a = random.random((n, n))
    return a @ a.T + n * np.eye(n)


INPUTS = {
    garch: lambda random: (np.array([0.1, 0.1, 0.8]), random.standard_normal(100_000)),
    thomas: lambda random: (3 + random.random(100_000), *random.random((3, 100_000))),
    heat: lambda random: (random.random((200, 200)), 50),
    gauss_seidel: lambda random: (random.random((200, 200)), 10),
    black_scholes: lambda random: tuple(80 + 40 * random.random((2, 100_000))),
    kernel_density: lambda random: (random.standard_normal(1000), np.linspace(-3, 3, 300)),
    distances: lambda random: (random.random((300, 8)),),
    cholesky: lambda random: (_positive_definite(random, 200),),
    lorenz: lambda random: (np.array([10, 28, 8 / 3]), 5000),
    deposit: lambda random: (random.random(200_000), 1000),
    binomial_tree: lambda random: (np.array([101.3, 0.2]), 2000),
    kepler: lambda random: (6 * random.random(20_000), 0.4),
}
