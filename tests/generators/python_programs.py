"""Seeded random programs of plain Python, and holding `ct.njit` to CPython on them.

    python -m tests.generators.python_programs FIRST LAST      # seeds; prints the programs that disagree

They have views, aliases, helpers, early exits, exceptions, lists and mixed types. They keep clear of what `njit`
means differently on purpose: ints stay small, and no Python float is divided by zero.
"""

import math

import numpy as np

import cotan as ct
from tests.generators.sweeps import Chooser, sweep
from tests.support.cpython import run_as_cell

NAMES = {"float": "abc", "int": "kmn", "vector": "uvw", "matrix": "PQ"}


class Writer(Chooser):
    def __init__(self, seed):
        super().__init__(seed)
        self.helpers = []

    def name(self, kind):
        return self.rng.choice(NAMES[kind])

    def integer(self, depth=1):
        simple = [lambda: self.name("int"), lambda: str(self.rng.randint(-1, 3)), *self.indices * 2]
        if depth <= 0 or self.rng.random() < 0.5:
            return self.pick(*simple)
        i = lambda: self.integer(depth - 1)  # noqa: E731
        return self.pick(
            lambda: f"({i()} {self.pick('+', '-')} {i()})",
            lambda: f"({i()} * {i()} % 5)",
            lambda: f"(int({i()}) {self.pick('//', '%')} {self.pick('2', '-2', '3', lambda: f'int({i()})')})",
            lambda: f"{self.pick('min', 'max')}({i()}, {i()})",
            lambda: f"len({self.vector(depth - 1)})",
            lambda: f"z[{self.index('z')}]",
            lambda: f"({i()} if {self.condition(depth - 1)} else {i()})",
            lambda: f"int({self.condition(depth - 1)})",
            "len(found)",
        )

    def index(self, array):
        """Most are in range, so that programs get somewhere."""
        i = self.integer(0)
        return i if self.rng.random() < 0.12 else self.pick("0", "-1", *[f"{i} % max(len({array}), 1)"] * 3)

    def part(self):
        i = self.integer
        return self.pick("1:", ":-1", "::-1", "::2", ":", lambda: f"{i(0)}:", lambda: f":{i(0)}", lambda: f"{i(0)}::-1")

    def element(self):
        v, m = self.name("vector"), self.name("matrix")
        return self.pick(
            *[lambda: f"{v}[{self.index(v)}]"] * 3,
            lambda: f"{m}[{self.index(m)}, {self.index(f'{m}.T')}]",
            lambda: f"{m}[{self.index(m)}][{self.index(f'{m}.T')}]",
            lambda: f"{v}[::-1][{self.index(v)}]",
        )

    def number(self, depth=2):
        if depth <= 0 or self.rng.random() < 0.2:
            return self.pick(*[lambda: self.name("float")] * 2, self.element, self.element, "0.5", "RATE")
        x = lambda: self.number(depth - 1)  # noqa: E731
        return self.pick(
            *[lambda: f"({x()} {self.pick('+', '-')} {x()})"] * 2,
            lambda: f"({x()} * math.sin({x()}))",
            lambda: f"({x()} / (1.5 + abs({x()})))",
            lambda: f"({x()} + {self.integer(0)})",
            lambda: f"{self.pick('min', 'max')}({x()}, {x()})",
            lambda: f"({x()} if {self.condition(depth - 1)} else {x()})",
            lambda: f"{self.vector(depth - 1)}.sum()",
            lambda: f"sum(t * 0.5 for t in {self.vector(0)} if t > {self.number(0)})",
            lambda: f"(found[-1] if found else {x()})",
            lambda: self.call("float") or x(),
        )

    def view(self):
        v, m = self.name("vector"), self.name("matrix")
        return self.pick(
            v,
            v,
            lambda: f"{v}[{self.part()}]",
            lambda: f"{m}[{self.index(m)}]",
            lambda: f"{m}[:, {self.index(f'{m}.T')}]",
            lambda: f"{m}.T[{self.index(f'{m}.T')}, {self.part()}]",
        )

    def vector(self, depth=1):
        if depth <= 0 or self.rng.random() < 0.5:
            return self.view()
        v = lambda: self.vector(depth - 1)  # noqa: E731
        return self.pick(
            lambda: f"({v()} * 0.5 + {self.number(0)})",
            lambda: f"np.sin({v()})",
            lambda: f"{v()}.copy()",
            lambda: f"np.full(3, {self.number(0)} * 1.0)",
            lambda: f"{self.name('matrix')}.{self.pick('ravel', 'flatten')}()",
            lambda: f"({v()} if {self.condition(0)} else {v()})",
            lambda: f"({v()}, {v()})[{self.integer(0)} % 2]",
            lambda: self.call("vector") or v(),
        )

    def condition(self, depth=1):
        if depth <= 0 or self.rng.random() < 0.6:
            return self.pick(
                lambda: f"{self.number(0)} {self.pick('<', '>')} {self.number(0)} + 0.0123",
                lambda: f"{self.integer(0)} {self.pick('<', '>=', '==', '!=')} {self.integer(0)}",
            )
        c = lambda: self.condition(depth - 1)  # noqa: E731
        return self.pick(
            lambda: f"({c()} {self.pick('and', 'or')} {c()})",
            lambda: f"(not {c()})",
            lambda: f"0 <= {self.integer(0)} < {self.integer(0)}",
            "best is None",
        )

    def call(self, kind):
        names = [name for name, returns in self.helpers if returns == kind]
        arguments = f"{self.view()}, {self.view()}, {self.name('matrix')}, z, {self.number(0)}, {self.integer(0)}"
        return names and f"{self.rng.choice(names)}({arguments})"

    def simple(self):
        f, v, w, m = self.name("float"), self.name("vector"), self.name("vector"), self.name("matrix")
        return self.pick(
            *[lambda: f"{f} {self.pick('=', '+=', '-=')} {self.number()}"] * 3,
            *[lambda: f"{self.element()} {self.pick('=', '+=', '-=')} {self.number()}"] * 4,
            lambda: f"{self.name('int')} = {self.integer(2)} % 7",
            lambda: f"{f} = {self.integer(0)} + 0",
            lambda: f"{v} = {self.vector()}",
            lambda: f"{v}, {w} = {w}, {v}",
            lambda: f"{v} {self.pick('+=', '*=')} math.cos({self.number(1)})",
            lambda: f"{self.view()}[{self.part()}] = {self.number(1)}",
            lambda: f"{v}[1:] {self.pick('=', '+=')} {v}[:-1]",
            lambda: f"np.multiply({v}[::-1], 0.5, out={v})",
            lambda: f"{v}[{v} > {self.number(0)} + 0.0123] = {self.number(0)}",
            lambda: f"{m} = {self.name('matrix')}{self.pick('.T', '[::-1]', '.copy()', ' * 0.5', '')}",
            lambda: f"z[{self.index('z')}] = {self.integer()} % 4",
            lambda: f"found.append({self.number(1)} * 1.0)",
            lambda: f"best = {self.pick('None', self.number, self.number)}",
            lambda: f"{f} += 1.0 if best is None else best",
            lambda: self.call(self.pick("float", "vector")) or "pass",
        )

    def leave(self):
        rare = [
            lambda: f"raise {self.pick('ValueError', 'Problem')}({self.pick(repr('stop'), self.integer)})",
            lambda: f"assert {self.condition()}, 'broken'",
            lambda: f"{self.name('float')} += late",
        ]
        return self.pick(self.result, self.result, self.pick(*rare), *["break", "continue"] * 2 * self.in_loop)

    def block(self, depth, in_loop=False, index=None):
        outer = self.in_loop, self.indices
        self.in_loop, self.indices = in_loop or self.in_loop, self.indices + [index] * bool(index)
        lines = [line for _ in range(self.rng.randint(1, 2 + (depth > 1))) for line in self.statement(depth)]
        self.in_loop, self.indices = outer
        return [f"    {line}" for line in lines]

    def statement(self, depth):
        luck, i = self.rng.random(), f"i{depth}"
        if depth <= 0 or luck < 0.45:
            return [self.simple()]
        if luck < 0.58:
            return [f"if {self.condition()}:", *(self.block(0) if luck < 0.5 else []), f"    {self.leave()}"]
        otherwise = ["else:", *self.block(depth - 1)] if self.rng.random() < (0.5 if luck < 0.75 else 0.15) else []
        if luck < 0.75:
            return [f"if {self.condition()}:", *self.block(depth - 1), *["    late = 0.25"] * (luck < 0.66), *otherwise]
        if luck < 0.8:
            head = [f"{i} = 0", f"while {i} < 3 and {self.condition()}:", f"    {i} += 1"]
            return [*head, *self.block(depth - 1, True, i), *otherwise]
        head = self.pick(
            lambda: f"{i} in range({self.pick('3', self.integer, lambda: f'len({self.view()})')})",
            lambda: f"{i} in range({self.integer(0)}, {self.integer(0)}, {self.pick('1', '2', '-1')})",
            lambda: f"{i}, {self.name('float')} in enumerate({self.view()})",
            lambda: f"{i}, {self.name('vector')} in zip(range(3), {self.name('matrix')})",
            lambda: f"{i} in {self.pick('reversed(range(3))', '(2, 0)')}",
        )
        return [f"for {head}:", *self.block(depth - 1, True, i), *otherwise]

    def function(self, name, returns, depth):
        self.in_loop, self.indices = False, []
        self.result = {
            "float": lambda: f"return {self.number()}",
            "vector": lambda: f"return {self.vector()}",
            "all": lambda: f"return {self.number()} + sum(found), {self.vector()}, {self.integer(0)}",
        }[returns]
        start = ["b, c, m, n = 0, 1.5, 1, 2", "w, Q, found, best = np.ones(3), P, [], None"]
        lines = [*start, *(line for _ in range(depth) for line in self.statement(depth)), self.result(), "late = 0.0"]
        return "\n    ".join([f"def {name}(u, v, P, z, a, k):", *lines]) + "\n\n"

    def module(self):
        text = ""
        for at in range(self.rng.randint(0, 2)):
            returns = self.pick("float", "vector")
            text += self.function(f"helper{at}", returns, self.rng.randint(1, 2))
            self.helpers.append((f"helper{at}", returns))
        return text + self.function("main", "all", 3)


class Problem(Exception):
    pass


def load(seed):
    text, names = Writer(seed).module(), {"math": math, "np": np, "RATE": 0.75, "Problem": Problem}
    return run_as_cell(text, f"<program {seed}>", __name__="program", **names)["main"], text


def arguments(seed, run):
    """The second run has other sizes and integers, so it is compiled for symbols. Some have arrays that overlap."""
    rng, count = np.random.default_rng([seed, run]), 4 + min(run, 1) * (seed % 2)
    pool, matrix = rng.normal(size=3 * count), rng.normal(size=(3, count - 1))
    u, v = pool[:count], pool[count : 2 * count]
    if seed % 7 == 0:
        v = (u, pool[1 : count + 1], matrix[1], pool[::-2])[seed // 7 % 4]
    k = 2 if seed % 2 == 0 else int(rng.integers(0, 4))
    return [u, v, matrix.T if seed % 5 == 0 else matrix, rng.integers(0, 4, 3, np.int32), float(rng.normal()), k]


def outcome(function, args):
    kinds = IndexError, ValueError, ZeroDivisionError, UnboundLocalError, AssertionError, Problem
    try:
        return function(*args), None
    except kinds as error:
        is_users = type(error) in (AssertionError, Problem)
        return None, (next(kind for kind in kinds if isinstance(error, kind)), error.args if is_users else None)


def loss_of(function, args):
    def loss(u, v, matrix, a):
        u, v, matrix = u.copy(), v.copy(), matrix.copy()
        number, vector, _ = function(u, v, matrix, args[3].copy(), a, args[5])
        return number + np.sin(vector).sum() + (u * u).sum() + 2 * v.sum() + np.sin(matrix).sum()

    return loss


def check_gradient(plain, compiled, args):
    """Along one direction, where differences are steady."""
    point = [np.array(args[at]) for at in (0, 1, 2, 4)]
    rng, loss = np.random.default_rng(0), loss_of(plain, args)
    direction = [rng.normal(size=x.shape) for x in point]
    values = [outcome(loss, [(x + h * d)[()] for x, d in zip(point, direction)])[0] for h in (-1e-5, 0, 1e-5)]
    if None in values:
        return False
    before, after = np.diff(values) / 1e-5
    if not abs(before - after) < 1e-3 * (1 + abs(after)):
        return False
    gradients = ct.grad(loss_of(compiled, args), (0, 1, 2, 3))(*point)
    slope = sum(float(np.sum(np.asarray(g) * d)) for g, d in zip(gradients, direction))
    np.testing.assert_allclose(slope, (before + after) / 2, rtol=1e-4, atol=1e-5, err_msg="the gradient")
    return True


def check(seed):
    """Raises if they disagree. Otherwise it says how far the check got."""
    plain, _ = load(seed)
    compiled, reached = ct.njit(plain), "raises"
    try:
        for run in range(3):
            ours, theirs = arguments(seed, run), arguments(seed, run)
            (want, expected), (got, raised) = outcome(plain, theirs), outcome(compiled, ours)
            assert raised == expected, f"run {run} raised {raised}, not {expected}"
            if not expected:
                for a, b in zip([*got, *ours], [*want, *theirs], strict=True):
                    assert np.shape(a) == np.shape(b)
                    np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9, err_msg=f"run {run}")
                if reached == "raises":
                    reached = "gradients" if check_gradient(plain, compiled, arguments(seed, run)) else "values"
    except ct.UnsupportedError as error:
        if "may be the same one" not in str(error):
            raise
        return "refused"
    return reached


if __name__ == "__main__":
    sweep(lambda seed: [check(seed)], lambda seed: load(seed)[1])
