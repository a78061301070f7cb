"""Functions for the tests of the bridges, each beside its plain form in another library."""

import numpy as np

import cotan as ct


def filtered(rate, observed):
    def step(level, y):
        level = level + rate * ct.tanh(y - level)
        return level, level

    return ct.scan(step, ct.zeros((), observed.dtype), observed)[1]


def filtered_in(library, rate, observed):
    level, levels = 0, []
    for y in observed:
        level = level + rate * library.tanh(y - level)
        levels.append(level)
    return library.stack(levels)


def grown(x):
    """A loop whose length depends on data."""
    return ct.while_loop(lambda x: x.sum() < 20, lambda x: x * 1.5 + ct.sin(x), x)


def grown_in(library, x):
    while x.sum() < 20:
        x = x * 1.5 + library.sin(x)
    return x


def counted(steps_taken, loop):
    """A loop that notes each step that it really takes."""

    def note(i):
        steps_taken.append(int(i))
        return np.float32(0)

    def step(state):
        i, x = state
        return i + 1, ct.sin(x) * 1.5 + ct.callback(note, np.float32(0), i)

    def function(x):
        if loop == "while":
            return ct.while_loop(lambda state: state[1].sum() * 0 + state[0] < 3, step, (0, x))[1]
        return ct.scan(lambda state, _: (step(state), None), (0, x), length=3)[0][1]

    return function
