"""Seeded random loops that update a few elements of long arrays at each step, as Python source.

A program runs twice: on tensors, and on NumPy arrays with Python's own control flow. The second takes complex numbers,
so a complex step gives its derivatives to full precision.
"""

import random
import textwrap
from types import SimpleNamespace

import numpy as np

import cotan as ct

MARGIN = 6  # how far from the step's number an index may be


def _fori_loop(lower, upper, body, state):
    for i in range(int(lower), int(upper)):
        state = body(i, state)
    return state


def _while_loop(holds, body, state):
    while holds(state):
        state = body(state)
    return state


def _updated(x, key, values, combine):
    out = x.astype(complex)
    if combine == "set":
        out[key] = values
    else:
        getattr(np, combine).at(out, key, values)
    return out


ON_ARRAYS = SimpleNamespace(
    fori_loop=_fori_loop,
    while_loop=_while_loop,
    cond=lambda holds, on_true, on_false, state: (on_true if holds else on_false)(state),
    checkpoint=lambda f: f,
    update=_updated,
    count=lambda x: int(x.real > 0.1) + int(x.real > 0.5),
    array=np.asarray,
)
ON_TENSORS = SimpleNamespace(
    fori_loop=ct.fori_loop,
    while_loop=ct.while_loop,
    cond=ct.cond,
    checkpoint=ct.checkpoint,
    update=lambda x, key, values, combine: getattr(x.at[key], combine)(values),
    count=lambda x: (x > 0.1).astype(int) + (x > 0.5).astype(int),
    array=ct.asarray,
)


class _Writer:
    """The state is a vector `x`, a matrix `m` and a scalar `s`. `given` is the vector that `x` starts as."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), 0

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def pick(self, *options):
        return self.random.choice(options)

    def index(self, near):
        at = self.pick(*near)
        return self.pick(at, f"{at} - 1", f"{at} + 1", f"{at} - B.count(x[{at}])", f"{at} - x.shape[0]")

    def window(self, near):
        at = self.pick(*near)
        return self.pick(
            f"{at} - 2 : {at} + 1",
            f"{at} + 1 : {at} - 2 : -1",
            f"{at} - B.count(x[{at}]) : {at} + 1",
            f"{at} + B.array([0, -1, 0])",
        )

    def scalar(self, near, scalars, depth=2):
        if depth:
            a, b = (self.scalar(near, scalars, self.random.randrange(depth)) for _ in range(2))
            return self.pick(f"np.sin({a} * {b} + 0.3)", f"0.4 * ({a} - {b})", f"np.cos({a}) * {b}")
        array, at = self.pick("x", "x", "given"), self.index(near)
        return self.pick(
            f"{array}[{at}]",
            f"m[{at}, {self.pick(0, 2)}]",
            f"m.T[1][{near[0]}]",
            f"np.sin(np.sum({array}[{self.window(near)}] ** 2))",
            self.pick("s", *scalars),
        )

    def statement(self, near, scalars, depth):
        value, at, window = self.scalar(near, scalars), self.index(near), self.window(near)
        kind = self.random.randrange(12 if depth else 7)
        if kind < 2:
            return f"x = B.update(x, {at}, {value}, '{self.pick('set', 'set', 'multiply')}')"
        if kind == 2:
            return f"x = B.update(x, np.s_[{window}], np.sin(x[{window}] + {value}), '{self.pick('set', 'multiply')}')"
        if kind == 3:
            return f"x = B.update(x, np.s_[{window}], 0.1 * {value}, 'add')"
        if kind == 4:
            return self.pick(f"m = B.update(m, {at}, np.sin(m[{near[0]}] + {value}), 'set')", f"s = {value}")
        if kind == 5:
            return f"m = B.update(m, ({at}, 1), 0.1 * {value}, 'add')"
        if kind == 6:
            scalars.append(self.name("kept"))
            return f"{scalars[-1]} = {value}"
        body, state = self.name("body"), "x, m, s"
        if kind < 9:
            other = self.name("body")
            blocks = [self.function(name, "state", near, scalars, depth - 1) for name in (body, other)]
            on_false = self.pick(other, "lambda state: state")
            return f"{''.join(blocks)}{state} = B.cond(np.real({value}) > 0.2, {body}, {on_false}, ({state}))"
        if kind == 9:
            block = self.function(body, "state", near, scalars, depth - 1)
            return f"{block}{state} = B.checkpoint({body})(({state}))"
        if kind == 10:
            j, i = self.name("j"), near[0]
            lower = self.pick(f"{i} - 2", f"{i} - B.count(x[{i}])")
            block = self.function(body, f"{j}, state", [*near, j], scalars, depth - 1)
            return f"{block}{state} = B.fori_loop({lower}, {i} + {self.pick(0, 1)}, {body}, ({state}))"
        block = self.function(body, "state", near, scalars, depth - 1)
        holds = f"lambda state: (state[0] < 3) & (np.real(state[1][0][{near[0]}]) > 0.2)"
        step = f"lambda state: (state[0] + 1, {body}(state[1]))"
        return f"{block}{state} = B.while_loop({holds}, {step}, (0, ({state})))[1]"

    def function(self, name, parameters, near, scalars, depth):
        scalars = list(scalars)
        lines = [self.statement(near, scalars, depth) for _ in range(self.random.randint(1, 3))]
        body = "\n".join(["x, m, s = state", *lines, "return x, m, s"])
        return f"def {name}({parameters}):\n{textwrap.indent(body, '    ')}\n"


def source(seed):
    step = textwrap.indent(_Writer(seed).function("step", "i, state", ["i"], [], 2), "    ")
    return (
        f"def program(given):\n{step}"
        "    start = given, given[:, None] * np.array([1.0, 0.5, -0.7]), given[0]\n"
        f"    x, m, s = B.fori_loop({MARGIN}, given.shape[0] - {MARGIN}, step, start)\n"
        "    return np.sum(np.sin(x)) + np.sum(m * m) + s\n"
    )


def program(seed, backend):
    scope = {"np": np, "B": backend}
    exec(source(seed), scope)
    return scope["program"]
