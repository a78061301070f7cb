"""The user's classes inside `njit`, against CPython."""

import dataclasses
import functools
import sys
from typing import NamedTuple

import numpy as np
import pytest

import cotan as ct
from tests.support.cpython import agrees, cases

X, Y = np.array([3.0, -1.0, 4.0, 1.5]), np.array([-2.0, 0.5, 7.0, -3.0, 1.0])


@dataclasses.dataclass
class Spring:
    stiffness: float
    rest: np.ndarray
    history: list = dataclasses.field(default_factory=list)

    @property
    def span(self):
        return self.rest.max() - self.rest.min()

    def force(self, x):
        return -self.stiffness * (x - self.rest)

    def __call__(self, x):
        return self.force(x).sum()


class Counter:
    STEP = 2

    def __init__(self, start):
        self.__count = start

    def bump(self):
        self.__count += self.STEP
        return self.__count

    def __add__(self, other):
        return Counter(self.__count + other)


@cases((Spring(2.0, X), X * 2), (Spring(3.0, Y), Y * 3))
def test_objects_properties_and_methods(spring, x):
    other = Spring(spring.stiffness * 2, x)
    other.history.append(spring(x))
    spring.rest += 1
    return spring.force(x), spring.span, other


@cases((3,), (5,))
def test_an_object_that_the_function_makes(n):
    counter = Counter(n) + 1
    return sum(counter.bump() for _ in range(n))


class Fast(Counter):
    def __init__(self, start):
        super().__init__(2 * start)

    def bump(self):
        return super().bump() + 0.5

    def after(self, x):
        total = 0
        for v in x:
            total += v
        return super().bump() + total


@cases((Fast(1), 3))
def test_super(given, n):
    return Fast(n).bump(), given.__class__(n).after(X), given.STEP


class Vector(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, factor):
        return self.__class__(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __neg__(self):
        return self * -1

    def __lt__(self, other):
        return self.y < other.y

    def __bool__(self):
        return bool(self.y > 0)

    def count(self):
        return 2


@cases((X,), (Y,))
def test_a_named_tuples_own_operators(x):
    a, b = Vector(x[0], x[1]), Vector(x[2], x[3])
    for _ in x:
        a += 2 * -b
    return a + b * 3, a < b, a > b, a == b, bool(a), a.count(), x[:2] + a


def test_the_gradient_follows_them():
    assert ct.grad(ct.njit(lambda x: sum(Vector(x, x) * 2 + Vector(x, 1.0))))(1.0) == 5


class Table:
    def __init__(self, data):
        self.data, self.log = data, []

    def __getitem__(self, key):
        return self.data[key]

    def __setitem__(self, key, value):
        self.data[key] = value

    def __getattr__(self, name):
        if name != "missing":
            raise AttributeError(name)
        return 7.0

    @property
    def doubled(self):
        return 2 * self.data

    @doubled.setter
    def doubled(self, value):
        self.data[:] = value / 2

    @functools.cached_property
    def total(self):
        return self.data.sum()


@cases((Table(X), Y))
def test_augmented_assignment_puts_a_copy_back(given, y):
    for table in given, Table(y):
        table[np.array([0, 2])] += 1
        table.doubled += 10
        table.data *= 3
        table.log += [table.missing]
    y.flat[1:3] += 100


@cases((Counter(1),))
def test_plain_objects_are_equal_only_to_themselves(given):
    own = Counter(1)
    return own == own, own != given, given in [own, given], sys.float_info.epsilon


class Degrees(float):
    def __radd__(self, other):
        return (other + float(self)) % 360


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda x: 20 + x, Degrees(350), "its own arithmetic"),
        (lambda x: Table(x).total, X, "cached_property"),
        (lambda f: f(1.0), functools.cache(abs), "not written in Python"),
    ],
)
def test_code_of_a_class_that_would_be_skipped_is_refused(function, argument, message):
    with pytest.raises(ct.UnsupportedError, match=message):
        ct.njit(function)(argument)


class Metres(float):
    def __new__(cls, value):
        return super().__new__(cls, abs(value))


def test_a_number_of_its_own_class_with_plain_arithmetic():
    assert ct.njit(lambda x: 20 + x)(Metres(-3)) == 23


def test_the_values_of_one_of_two_dicts():
    def weighted(x):
        short, long = {"a": x[0]}, {"a": x[1], "b": x[2]}
        weights = short.values() if x[0] > 0 else long.values()
        long["b"] = 7.0
        return sum(weights) + len(weights)

    agrees(weighted, (np.arange(1.0, 4),), (-np.arange(1.0, 4),))
