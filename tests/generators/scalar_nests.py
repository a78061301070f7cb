"""Seeded random nests of scalar loops, long enough for gangs and threads, checked against CPython bit for bit.

    python -m tests.generators.scalar_nests FIRST LAST

Their indices make steps independent about half the time, and now and then leave the array.
"""

import math

import numpy as np

import cotan as ct
from tests.generators.sweeps import Chooser, sweep
from tests.support.cpython import run_as_cell


class Writer(Chooser):
    def __init__(self, seed):
        super().__init__(seed)
        self.is_tame = self.rng.random() < 0.6  # each step keeps to its own elements
        self.indices = []

    def index(self):
        i = self.pick(*self.indices)
        rare = f"{i} + 2" if self.rng.random() < 0.1 else i
        return self.pick(i, i, i, f"{i} - 1", f"({i} + 1) % n", f"ids[{i}]", f"n - 1 - {i}", "3", "p % n", rare)

    def written(self):
        if self.is_tame:
            return self.pick("y[i]", f"Y[i, {self.index()}]", f"Y[i, {self.indices[-1]}]", "own[p % 3]")
        return self.pick(
            "y[i]", f"y[{self.index()}]", f"Y[{self.index()}, {self.index()}]", f"sums[{self.index()} % 4]"
        )

    def number(self, depth=2):
        if depth <= 0 or self.rng.random() < 0.2:
            reads = f"x[{self.index()}]", f"X[{self.index()}, {self.index()}]", f"w[{self.index()} % 5]"
            return self.pick(
                *reads, *reads, "a", "b", "w[2]", "r[1]", "0.75", self.written, f"0.01 * {self.indices[-1]}"
            )
        x = lambda: self.number(depth - 1)  # noqa: E731
        return self.pick(
            lambda: f"({x()} {self.pick('+', '-')} {x()}) * 0.5",
            lambda: f"{x()} / (1.5 + abs({x()}))",
            lambda: f"math.sqrt(1.0 + abs({x()}))",
            lambda: f"{self.pick('min', 'max')}({x()}, {x()} + 0.001)",
            lambda: f"({x()} if {self.condition()} else {x()})",
        )

    def condition(self):
        i, j = self.pick(*self.indices), self.pick(*self.indices)
        return self.pick(lambda: f"{self.number(0)} < {self.number(0)} + 0.0123", f"{i} % 3 != {j} % 2", "w[0] > 0")

    def simple(self):
        carried = [lambda: f"s += {self.number()}", lambda: f"s = 0.5 * s + {self.number(1)}", "a += 0.1 * s"]
        carried += [lambda: f"top = max(top, {self.number(1)})", "count += 1", "a, last = last, a"]
        return self.pick(
            *[lambda: f"{self.pick('a', 'b')} {self.pick('=', '+=')} {self.number()}"] * 4,
            *[lambda: f"{self.written()} {self.pick('=', '+=')} {self.number()}"] * 4,
            lambda: f"p = {self.pick('p + 1', f'ids[{self.index()}]', f'int(abs({self.number(0)}) * 5)')}",
            lambda: f"r = r * 0.5 + {self.pick('w[:3]', f'X[{self.indices[-1]}, :3]', 'r[::-1]')}",
            *carried * (len(self.indices) == 1 or not self.is_tame),
        )

    def block(self, depth, index=None):
        outer, self.indices = self.indices, self.indices + [index] * bool(index)
        lines = [f"    {line}" for _ in range(self.rng.randint(1, 1 + depth)) for line in self.statement(depth - 1)]
        self.indices = outer
        return lines

    def statement(self, depth):
        luck, j = self.rng.random(), f"j{depth}"
        if depth <= 0 or luck < 0.45:
            return [self.simple()]
        if luck < 0.5:
            return [
                f"if {self.number(0)} > 2.9:",
                f"    raise {self.pick('ValueError', 'KeyError')}({self.indices[0]})",
            ]
        if luck < 0.7:
            return [
                f"if {self.condition()}:",
                *self.block(depth),
                *self.pick([], lambda: ["else:", *self.block(depth)]),
            ]
        if luck < 0.8:
            return [f"{j} = 0", f"while {j} < 4 and {self.condition()}:", f"    {j} += 1", *self.block(depth, j)]
        i = self.indices[-1]
        steps = self.pick("3", "n", i, f"{i} + 1, n", "n - 1, -1, -2", f"ids[{i}] % 7")
        ending = self.pick([], [], lambda: [f"    if {self.condition()}:", "        break"])
        return [f"for {j} in range({steps}):", *self.block(depth, j), *ending]

    def module(self):
        start = ["n, s, top, last, count = len(x), 0.0, 0.0, 0.0, 0", "y, Y, sums = x * 0.5, X * 0.5, np.zeros(4)"]
        head = f"for i in range({self.pick('n', 'n', '1, n - 1', 'n - 1, -1, -1', '0, n, 2')}):"
        own = "    a, b, p, r, own = x[i], 0.25, i, w[1:4] * x[i], np.zeros(3)"
        body = [*self.block(3, "i"), f"    {self.pick('y[i]', 's')} += a + b + r[2] + own[1]"]
        lines = [*start, head, own, *body, "return s + top + last + count, y, Y, sums"]
        return "\n    ".join(["def main(x, X, w, ids):", *lines]) + "\n"


def load(seed):
    text = Writer(seed).module()
    return run_as_cell(text, f"<nest {seed}>", math=math, np=np)["main"], text


def arguments(seed, n):
    rng = np.random.default_rng([seed, n])
    return rng.normal(size=n), rng.normal(size=(n, n)), rng.normal(size=5), rng.integers(0, n, n)


def outcome(function, args):
    try:
        return function(*args), None
    except (IndexError, ValueError, KeyError) as error:
        return None, IndexError if isinstance(error, IndexError) else (type(error), error.args)


def check_gradient(plain, compiled, args):
    def loss(function, *floats):
        number, *arrays = function(*floats, args[3])
        return number + sum(np.sin(x).sum() for x in arrays)

    rng = np.random.default_rng(0)
    direction = [rng.normal(size=x.shape) for x in args[:3]]
    before, after = (
        np.diff([loss(plain, *(x + h * d for x, d in zip(args, direction))) for h in (-1e-7, 0, 1e-7)]) / 1e-7
    )
    if abs(before - after) < 1e-5 * (1 + abs(after)):
        gradients = ct.jit(ct.grad(lambda *floats: loss(compiled, *floats), (0, 1, 2)))(*args[:3])
        slope = sum(np.sum(np.asarray(g) * d) for g, d in zip(gradients, direction))
        np.testing.assert_allclose(slope, (before + after) / 2, rtol=1e-4, atol=1e-4, err_msg="the gradient")


def check(seed):
    """Raises if they disagree. Otherwise it says how the loops ran. The second size is compiled as a symbol."""
    plain, _ = load(seed)
    compiled = ct.njit(plain)
    for n in (19, 8, 35) if seed % 4 else (101, 17):
        args = arguments(seed, n)
        (want, expected), (got, raised) = outcome(plain, args), outcome(compiled, args)
        assert raised == expected, f"raised {raised}, not {expected}"
        for ours, theirs in zip(got or (), want or (), strict=True):
            np.testing.assert_array_equal(ours, theirs)
    if not expected:
        check_gradient(plain, compiled, args)
    schedule = str(compiled.explain(*args))
    return [word for word in ("gangs", "parallel loop") if word in schedule] + ["raises"] * bool(expected)


if __name__ == "__main__":
    from cotan._compiler.gangs import choosing

    choosing._LEAST_GAIN = choosing._WORTH_COMPILING = 0
    sweep(lambda seed: ["programs", *check(seed)], lambda seed: load(seed)[1])
