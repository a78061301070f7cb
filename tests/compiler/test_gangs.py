"""Scalar loops whose steps run in vector lanes and on threads give CPython's bits."""

import math

import numpy as np
import pytest

import cotan as ct
from cotan._compiler.gangs import choosing
from tests.generators import scalar_nests
from tests.support.costs import step_work

RANDOM = np.random.default_rng(0)


@pytest.fixture
def whatever_the_gain(monkeypatch):
    monkeypatch.setattr(choosing, "_LEAST_GAIN", 0)
    monkeypatch.setattr(choosing, "_WORTH_COMPILING", 0)


def inner_sums(x, w):
    total = 0.0
    for i in range(len(x)):
        z = 0.0
        for j in range(len(w)):
            z += w[j] * x[i, j]
        total += math.sqrt(1 + z * z)
    return total


def square_roots(x, w):
    out = np.empty(len(x))
    for i in range(len(x)):
        root = 1.0
        while abs(root * root - x[i, 0]) > 1e-9 * w[0]:
            root = (root + x[i, 0] / root) / 2
        out[i] = root
    return out


def forces(x, w):
    out = np.zeros((len(x), 2))
    for i in range(len(x)):
        for j in range(len(x)):
            if i != j:
                pull = w[0] / math.sqrt(0.1 + (x[i, 0] - x[j, 0]) * (x[i, 0] - x[j, 0]))
                out[i, 0] += pull * x[j, 1]
                out[i, 1] -= pull
    return out


def pairs_within_reach(x, w):
    energy = 0.0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            gap = abs(x[i, 0] - x[j, 1])
            if gap < w[1]:
                energy += 1 / math.sqrt(1 + gap)
    return energy


def recurrence_and_its_cost(x, w):
    level, total = 1.0, 0.0
    for i in range(len(x)):
        total += 1 / math.sqrt(level)
        level = w[0] * level + math.sqrt(x[i, 0]) / x[i, 1]
    return total


def reads_ahead(x, w):
    y = x[:, 0].copy()
    for i in range(len(y) - 1):
        z = y[i + 1]
        for j in range(len(w)):
            z = math.sqrt(z + w[j])
        y[i] = z
    return y


def reads_behind(x, w):
    y = x[:, 0].copy()
    for i in range(1, len(y)):
        y[i] = math.sqrt(y[i - 1] + y[i]) + w[0]
    return y


def reads_two_behind(x, w):
    """A register can hand on the last step's element, but not this one."""
    y = x[:, 0].copy()
    for i in range(2, len(y)):
        y[i] = math.sqrt(y[i - 2] + y[i]) + w[0]
    return y


def ensemble(x, w):
    y = np.zeros((len(x), 9))
    y[:, 0] = x[:, 0]
    for i in range(len(x)):
        for t in range(8):
            y[i, t + 1] = math.sqrt(y[i, t] + w[0])
    return y


def periodic(x, w):
    u, y = x[:, 0].copy(), np.empty(len(x))
    for i in range(len(u)):
        y[i] = math.sqrt(u[i - 1] * w[0] + u[(i + 2) % len(u)])
    return y


def divides_by_the_gap(x, w):
    """A lane whose inner loop has ended would divide by 0."""
    y = np.zeros(len(x))
    for i in range(len(x)):
        for j in range(i):
            y[i] += w[0] * x[(j + 7) % (i - j), 0] + x[i // (i - j), 1]
    return y


def scatters(x, w):
    y = np.zeros(70)
    for i in range(len(x)):
        y[int(x[i, 0] * 5)] += math.sqrt(x[i, 1]) * w[0]
    return y


@pytest.mark.parametrize(
    "program",
    [
        inner_sums,
        square_roots,
        forces,
        pairs_within_reach,
        recurrence_and_its_cost,
        reads_ahead,
        reads_behind,
        reads_two_behind,
        ensemble,
        periodic,
        divides_by_the_gap,
        scatters,
    ],
)
def test_gangs_keep_every_bit_and_gradient(whatever_the_gain, program):
    compiled, w = ct.njit(program), RANDOM.random(6)
    for rows in (3, 203, 37):
        x = RANDOM.random((rows, 6))
        np.testing.assert_array_equal(compiled(x, w), program(x, w))
    is_dependent = program in (reads_two_behind, scatters)
    assert ("in gangs" in str(compiled.explain(x, w))) != is_dependent
    gradient = ct.jit(ct.grad(lambda x: ct.sum(compiled(x, w) ** 2)), shapes={"x": "n 6"})(x)
    step = 1e-7 * RANDOM.normal(size=x.shape)
    above, below = (np.sum(program(x + sign * step, w) ** 2) for sign in (1, -1))
    np.testing.assert_allclose(np.sum(gradient * step), (above - below) / 2, rtol=1e-4)


def test_a_gradient_counts_down_from_the_index_of_a_loop_that_some_lanes_have_left(whatever_the_gain):
    def triangles(x):
        y = np.zeros(len(x))
        for i in range(len(x)):
            level = 0.0
            for j in range(len(x) - i):
                for k in range(j):
                    level = 0.9 * level + x[j, k]
            y[i] = level
        return y.sum()

    x, direction = RANDOM.normal(size=(2, 30, 30))
    gradient = ct.jit(ct.grad(ct.njit(triangles)))
    assert "in gangs" in str(gradient.explain(x))
    np.testing.assert_allclose(np.sum(gradient(x) * direction), triangles(direction), rtol=1e-11)  # it is linear


def test_lanes_that_add_booleans_to_one_element(whatever_the_gain):
    @ct.jit
    def marked(ids, flags):
        def step(i, seen):
            return seen.at[ct.while_loop(lambda at: at < ids[i], lambda at: at + 1, 0)].add(flags[i])

        return ct.fori_loop(0, len(ids), step, ct.zeros(100, bool))

    ids, flags = RANDOM.integers(0, 100, 400), RANDOM.random(400) < 0.7
    assert "in gangs" in str(marked.explain(ids, flags))
    np.testing.assert_array_equal(marked(ids, flags), np.isin(np.arange(100), ids[flags]))


def numbered(x, tickets):
    for i in range(len(x) - 1):
        x[i + 1] = x[i] + 1


def ticketed(x, tickets):
    for i in range(len(x)):
        x[i] = tickets[5]
        tickets[5] = tickets[5] + 2


@pytest.mark.parametrize("program", [numbered, ticketed])
def test_threads_count_on_from_an_element_of_an_array(program):
    compiled = ct.njit(program, fastmath=True)
    ours, theirs = ((np.full(300_000, 7), np.arange(100)) for _ in range(2))
    assert "parallel loop" in str(compiled.explain(*ours))
    compiled(*ours)
    program(*theirs)
    np.testing.assert_equal(ours, theirs)


def test_an_error_does_not_tell_of_a_step_that_ran_twice(whatever_the_gain):
    @ct.njit
    def counted(counts, is_bad):
        for i in range(len(counts)):
            counts[i] += 1
            if is_bad[i]:
                raise ValueError(counts[i])

    with pytest.raises(ValueError, match=r"^1$"):
        counted(np.zeros(100, int), np.arange(100) == 42)


@pytest.mark.parametrize("length", [2, 3, 5, 7])
def test_a_small_sum_has_the_same_bits_in_a_gang_and_after_it(whatever_the_gain, length):
    @ct.njit
    def lengths(x, m, out):
        for i in range(len(x)):
            y = x[i].copy()
            while np.dot(y, y) < 50:
                y = y + m @ y
            out[i] = y.sum()

    x, m, out = np.tile(RANDOM.random(length), (11, 1)), RANDOM.random((length, length)), np.zeros(11)
    lengths(x, m, out)
    assert "in gangs" in str(lengths.explain(x, m, out))
    assert len(set(out)) == 1


@pytest.mark.parametrize("first", [1, 10, 90_001])
def test_the_error_is_that_of_the_first_step_to_fail(first):
    @ct.njit
    def checked(x, out):
        for i in range(len(x)):
            if x[i] < 0:
                raise KeyError(i)
            root = math.exp(x[i])
            while root > 1.5:
                root = math.sqrt(root)
            if x[i] > 2:
                raise ValueError(i)
            out[i] = root

    x = RANDOM.random(100_000)
    x[first], x[first + 1 :] = 3, -1
    assert "parallel loop of 100000, in gangs" in str(checked.explain(x, x.copy()))
    with pytest.raises(ValueError, match=f"^{first}$"):
        checked(x, x.copy())


def test_carries_that_trade_places_are_not_copied():
    def rotated(x, steps):
        old, now, new = x.copy(), x * 0.5, x * 0.0
        for _ in range(steps):
            new[1:-1] = now[2:] * now[:-2] - old[1:-1]
            old, now, new = now, new, old
        return old, now, new

    compiled, x = ct.njit(rotated), RANDOM.random(100)
    for steps in range(5):
        np.testing.assert_array_equal(compiled(x, steps), rotated(x, steps))
    assert not compiled.explain(x, 4).copies


def test_a_small_array_that_a_loop_indexes_is_updated_in_place():
    def chained(x):
        x = x.copy()
        for i in range(1, len(x)):
            x[i] = x[i] * x[i - 1]
        return x[-1]

    x = RANDOM.random(40) + 0.5
    gradient = ct.jit(ct.grad(ct.njit(chained)))
    np.testing.assert_allclose(gradient(x), x.prod() / x)
    in_loops = [line for line in str(gradient.explain(x)).partition("kernels:")[2].splitlines() if line[:6].isspace()]
    assert in_loops
    assert not any("for i <" in line for line in in_loops)


def test_a_gradient_runs_a_loop_with_checks_once():
    def checked(x, ids):
        y = x.copy()
        for i in range(len(ids)):
            for j in range(len(ids)):
                y[ids[i]] = math.sin(y[ids[j]] + y[j])
        return y

    compiled, x, ids = ct.njit(checked), RANDOM.random(100), np.arange(20)
    gradient = ct.jit(ct.grad(lambda x, ids: ct.sum(compiled(x, ids) ** 2)))
    assert gradient.explain(x, ids).graph.count("= sin(") == 1
    with pytest.raises(IndexError):
        gradient(x, ids + 90)


def test_a_parallel_loop_does_not_make_its_whole_result_at_each_step():
    def filled(x):
        out = np.zeros_like(x)
        for i in ct.prange(len(x)):
            out[i, 1:] = np.sort(x[i, 1:])
        return out

    x = RANDOM.random((300, 100))
    np.testing.assert_array_equal(ct.njit(filled)(x), filled(x))
    assert step_work(ct.njit(filled), x) <= 100


@pytest.mark.parametrize("seed", range(12))
def test_random_nests(whatever_the_gain, seed):
    scalar_nests.check(seed)
