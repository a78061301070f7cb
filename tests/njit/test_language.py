"""Python's statements and values. Each function is compiled, and compared with what CPython makes of it."""

import collections
import enum
import functools
import itertools
import math

import numpy as np
import pytest

import cotan as ct
from tests.support.cpython import cases

X, Y = np.array([3.0, -1.0, 4.0, 1.5]), np.array([-2.0, 0.5, 7.0, -3.0, 1.0])
M = np.arange(6.0).reshape(2, 3)
Point = collections.namedtuple("Point", "x y", defaults=[2.0])


class Mode(enum.Enum):
    LOW = 1
    HIGH = 2

    def scaled(self, x):
        return x * self.value


@cases((X, Mode.LOW, "sum"), (Y, Mode.HIGH, "max"))
def test_enums_and_strings_are_constants(x, mode, how):
    chosen = Mode.HIGH if x[0] > 0 else Mode.LOW
    total = x.sum() if how.upper() == "SUM" else x.max()
    return mode.scaled(total), chosen, chosen is mode, chosen.name, "up" if x[1] > 0 else "down"


@cases((Point(1.0, X), {"a": 2.0, "b": Y}))
def test_named_tuples_and_dicts(p, options):
    state = {"total": 0, "best": None, **options}
    for v in p.y:
        state["total"] += v * state["a"]
        if state["best"] is None or v > state["best"]:
            state["best"] = v
    options["a"] = 5.0
    return Point(state["total"])._replace(y=state.get("c", 3)), {k: v for k, v in state.items() if k != "b"}


@cases((X,))
def test_a_dicts_values_show_later_writes(x):
    state = {"a": x[0], "b": x[1]}
    values = state.values()
    state.update([("a", 9.0)])
    total = sum(values) + len(values)
    for _, v in state.items():
        state["b"] = 100.0
        total += v
    return total, max(values), dict(state.items())


@cases((X,))
def test_a_string_has_the_values_from_when_it_was_made(x):
    state = {"x": x}
    texts = "%s" % (x,), f"{[x]} {state}"  # noqa: UP031
    x[0], state["y"] = 0, 1
    return texts


def test_a_change_to_the_callers_set_is_refused():
    @ct.njit
    def mark(seen):
        seen |= {3}

    with pytest.raises(ct.UnsupportedError, match="set is changed"):
        mark({1})


def _scaled(x, /, factor=2.0, *rest, shift=0.0, **named):
    return x * factor + shift + sum(rest) + named.get("extra", 0)


@cases((X,))
def test_defaults_keywords_and_stars(x):
    first, *middle, last = x
    return (
        _scaled(x),
        _scaled(x, 3, *middle, shift=last),
        _scaled(first, **{"extra": 1}),
        functools.partial(_scaled, shift=1)(x),
    )


@cases((X,), (Y,))
def test_closures_lambdas_and_functions_as_values(x):
    total = 0

    def add(v, weight=2):
        nonlocal total
        total += weight * v

    apply = math.sin if x[0] > 0 else lambda v: v + total
    for v in x:
        add(apply(v))
    return total, list(map(abs, filter(lambda v: v < 0, x))), functools.reduce(max, x)


def _power(x, n):
    return 1.0 if n == 0 else x * _power(x, n - 1)


@cases((1.5, 3), (2.5, 4), (2.0, 6))
def test_recursion_whose_depth_is_known(x, n):
    return _power(x, 5) + _power(x, n)


def _rising(x):
    for i in range(1, len(x)):
        if x[i] > x[i - 1]:
            x[i] += 100
            yield i


@cases((X,), (Y,))
def test_generators_run_in_step_with_their_consumer(x):
    for count, i in enumerate(_rising(x)):  # noqa: B007
        if count == 0:
            break
    return i, any(x[k] > 0 for k in range(99)), next((v for v in x if v > 200), None)


@cases((M,), (M.T,))
def test_iteration(m):
    total = 0.0
    for i, j in np.ndindex(m.shape):
        total = total * 0.5 + m[i, j]
    for (i, j), v in np.ndenumerate(m):
        total += v * i - j
    for row, k in zip(reversed(m), (5, 7)):
        row *= k
    for v in m.flat:
        total = total * 0.5 + v
    return total, [a * b for a, b in itertools.product((1, 2), range(3))]


@cases((X, 3), (Y, 40), (Y, 0))
def test_comprehensions(x, n):
    rows = [[i * j for j in range(2)] for i in range(n)]
    return [v * v for v in x if v > 0], rows, np.array([x * i for i in range(n + 1)]), max([0, *x])


@cases((X,), (Y,), (np.arange(40.0),))
def test_list_methods(x):
    items = list(x)
    items.append(9.0)
    items.insert(1, items.pop())
    items.extend(x[:2])
    items[0] += 1
    del items[2]
    items.remove(items[-1])
    items.reverse()
    return items, sorted(items), sorted(items, key=abs, reverse=True)[:2], items.index(9.0), 9.0 in items, items * 2


@cases((np.array([[0, 1, 1, 0], [0, 0, 0, 1], [0, 0, 0, 1], [0, 0, 0, 0]]),))
def test_a_list_as_a_queue_and_as_a_stack(edges):
    queue, stack, order = [0], [(0, 0.0)], []
    for node in queue:
        for other in range(len(edges)):
            if edges[node, other] and other not in queue:
                queue.append(other)
    while stack:
        node, depth = stack.pop()
        order.append(depth)
        stack += [(other, depth + 1) for other in range(len(edges)) if edges[node, other]]
    return queue, order


@cases((X,), (Y,))
def test_lists_of_arrays_and_lists(x):
    heads, groups = [], []
    for i in range(len(x)):
        if x[i] > 0:
            heads.append(x[: i + 1].copy())
            groups.append([k for k in range(i)])  # noqa: C416
    return heads, groups, heads[-1].sum(), np.concatenate(heads)


@cases((X,), (Y,))
def test_a_growing_list_is_joined_along_a_later_axis(x):
    ragged, even = [], []
    for i in range(len(x)):
        if x[i] > 0:
            ragged.append(np.outer(M[0], x[: i + 1]))
            even.append(M * x[i])
    return np.hstack(ragged), np.concatenate(ragged, axis=-1), np.column_stack(even), np.stack(even, 1)


@cases((3,), (30,), (31,))
def test_items_of_a_list_are_changed_in_place(n):
    rows, neighbours = [np.zeros(2) for _ in range(n)], [[] for _ in range(n)]
    for i in range(2 * n):
        rows[i % n][i % 2] += i
        neighbours[i * i % n].append(i)
    return rows, neighbours


@cases(([1.0, 2.0], [X, Y]), ([4.0, 5.0, 6.0], [Y, X]))
def test_list_arguments_are_changed_in_place(numbers, arrays):
    for i in range(len(arrays)):
        arrays[i][0] = numbers[i]
        numbers.append(arrays[i].sum())


@cases((X, Y[:4], 3), (X, Y[:4], 4))
def test_swapped_arrays(a, b, steps):
    c, d = a.copy(), b.copy()
    for _ in range(steps):
        b[:], d[:] = a[::-1] + 1, c * 2
        a, b, c, d = b, a, d, c
    return a, c, a is b


@cases((X,), (Y,))
def test_two_names_for_an_array_that_a_branch_made(x):
    if x[0] > 0:
        whole = x * 2
        tail = whole[1:]
    else:
        whole, tail = x * 3, np.zeros(2)
    tail[0] = 99
    return whole, tail


@cases((X,), (X[:1],), (X[:0],))
def test_unpacking_and_truth_are_checked(x):
    if x[:1]:
        a, b, c, d = x
        return a + b + c + d
    return None


@cases((np.array([200, 100], np.uint8), 0), (np.array([200, 100], np.uint8), 1))
def test_a_python_int_is_not_narrowed_by_a_join(x, k):
    value = -1
    for i in range(k):
        value = x[i]
    return value + 100, (x[0] > 5) + (x[1] > 5), (k > -1) + (k > -2), k < 2**64 - 1, k / 2**64


@cases((X, 2), (X, 3))
def test_tuples_that_grow_and_compare(x, n):
    shape = ()
    for axis in range(n):
        shape += (axis + 1,)
    return np.zeros(shape).shape, (x[0], 1) < (x[0], n), (n, 1) == (2, 1), n in (1, 2), n in range(3, 9, 2)


@cases((X, 1), (X, 9), (X, -1))
def test_walrus_del_and_with(x, i):
    if (gap := x[i] - x[0]) < -3:
        del gap
    with np.errstate(divide="ignore"):
        return gap / 0.0


@cases((X, 3), (X, 30))
def test_an_array_is_appended_and_then_used_again(x, steps):
    history = [x]
    for _ in range(steps):
        x = 0.5 * x + history[-1][0]
        history.append(x)
    return np.stack(history), np.hstack(history), x


@cases((30,))
def test_an_array_that_is_in_a_list_twice(n):
    twice = [np.zeros(2)] * 2
    twice[n % 7 - 1][0] = 1
    return twice


def test_a_growing_list_costs_what_it_holds():
    @ct.njit
    def orbit(x, n):
        points = [x]
        while len(points) < n:
            points.append(0.99999 * points[-1])
        return sum(points)

    assert "concat" not in orbit.explain(1.0, 10**6).graph
    assert orbit(1.0, 10**6) == pytest.approx(float(ct.grad(orbit)(1.0, 10**6)))


@pytest.mark.parametrize("make", [lambda row, n: [row] * n, lambda row, n: [row for _ in range(n)]])
def test_a_write_to_an_item_that_may_be_in_a_long_list_twice_is_refused(make):
    @ct.njit
    def shared(n):
        rows = make(np.zeros(2), n)
        rows[n // 2][0] = 1
        return rows[0]

    with pytest.raises(ct.UnsupportedError, match="may be the same one"):
        shared(100)


@cases((X, Y, 3), (X, Y, 4))
def test_arrays_of_different_lengths_change_places(a, b, steps):
    current, previous = a * 1, b * 1
    for _ in range(steps):
        a, b = b, a
        current, previous = np.append(current, previous[0]), current
    return a * 1, b * 1, current, previous
