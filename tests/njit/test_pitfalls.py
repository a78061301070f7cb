"""Where compilers of Python are apt to differ from CPython. Each expected value is written out."""

import math

import numpy as np
import pytest

from cotan import grad, njit, prange


def floats(*values):
    return np.array(values, float)


def same(got, want):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_array_equal(got, want)


def close(got, want):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(np.asarray(got), want, rtol=1e-6, atol=1e-7)


def test_overlapping_slice_assignment_reads_before_it_writes():
    @njit
    def push(queue, at, value):
        queue[at + 1 :] = queue[at:-1]
        queue[at] = value

    line, table = floats(1, 2, 3, 4, 5), np.arange(8.0).reshape(4, 2)
    push(line, 1, 9.0)
    push(table, 0, -1.0)
    same(line, [1, 9, 2, 3, 4])
    same(table, [[-1, -1], [0, 1], [2, 3], [4, 5]])


def test_two_arguments_that_share_memory():
    @njit
    def spread(source, target):
        for i in range(len(target)):
            target[i] = 2 * source[i] + source[0]

    apart, x, y = np.zeros(3), np.ones(3), np.ones(40)
    spread(np.ones(3), apart)
    spread(x, x)
    spread(y[:-1], y[1:])
    same(apart, [3, 3, 3])
    same(x, [3, 5, 5])
    same(y, 2.0 ** np.arange(1, 41) - 1)


def test_writes_through_views_that_are_never_read_reach_the_base():
    @njit
    def marks(n):
        m = np.zeros((n, 2))
        np.asarray(m[1:])[0, 0] = 1.0
        m.T[1, 0] = 2.0
        m.reshape(-1)[-1] = 3.0
        m.flatten()[0] = 4.0  # a copy
        return m

    same(marks(3), [[0, 2], [1, 0], [0, 3]])


def test_carry_that_starts_as_a_view_and_becomes_a_fresh_array():
    @njit
    def blend(x, steps):
        head = x[:2]
        for i in range(steps):
            head = 2 * head + x[i + 1 : i + 3]
        head[0] = -1.0
        return head

    x = floats(1, 2, 3, 4)
    same(blend(x, 2), [-1, 18])
    same(x, [1, 2, 3, 4])
    same(blend(x, 0), [-1, 2])
    same(x, [-1, 2, 3, 4])


def test_augmented_assignment_changes_the_callers_array_and_rebinding_does_not():
    @njit
    def rescale(x, y):
        x /= x.max()
        y = y / y.max()
        return y

    x, y = floats(1, 4, 2), floats(1, 4, 2)
    out = rescale(x, y)
    assert type(out) is np.ndarray
    same(np.stack([x, y, out]), [[0.25, 1, 0.5], [1, 4, 2], [0.25, 1, 0.5]])


def test_negative_index_known_only_at_run_time():
    @njit
    def tail(x, n):
        digits = 0
        for i in range(n):
            digits = 10 * digits + x[-1 - i]
        return digits

    assert tail(np.array([1, 2, 3]), 3) == 321


def test_index_past_either_end_raises():
    @njit(boundscheck=True)
    def read(m, i, j):
        return m[i, j]

    for i, j in [(0, 3), (1, -4), (2, 0)]:  # the first two still lie inside the buffer
        with pytest.raises(IndexError):
            read(np.ones((2, 3)), i, j)


def test_slices_with_run_time_bounds_and_steps():
    @njit
    def cut(x, start, stop, step):
        return x[start:stop:step].copy(), x[start::step].copy(), x[:stop:step].copy()

    x = np.arange(5)
    for start, stop, step in [(7, 9, 1), (3, 1, 1), (9, -9, -2), (0, -7, -1), (-8, 2, -1), (-2, 0, -3)]:
        for got, want in zip(cut(x, start, stop, step), (x[start:stop:step], x[start::step], x[:stop:step])):
            same(got, want)


def test_loop_variable_after_the_loop():
    @njit
    def last(x, level):
        i = -5
        for i in range(0, len(x), 2):
            if x[i] > level:
                break
        rest = 0
        for _ in range(i + 1, len(x)):
            rest += 1
        return i, rest

    x = np.arange(6.0)
    assert [last(x, 1.0), last(x, 9.0), last(x[:0], 1.0)] == [(2, 3), (4, 1), (-5, 4)]


def test_accumulator_that_starts_as_an_int_and_becomes_a_float():
    @njit
    def shifted(x):
        total = 0
        for v in x:
            total += v / 4
        return x + total

    same(shifted(np.array([1, 2])), [1.75, 2.75])


def test_variable_unset_on_the_path_taken_raises():
    @njit
    def band(x):
        if x < 0:
            width = 1.5
        elif x > 0:
            width = 2.5
        return width

    assert band(1.0) == 2.5
    with pytest.raises(UnboundLocalError):
        band(0.0)


def test_guards_short_circuit():
    @njit(boundscheck=True)
    def run_length(x, d):
        i = 0
        while i < len(x) and (d == 0 or x[i] % d == 0):
            i += 1
        return i, x[i] if i < len(x) else -1

    x = np.array([4, 6, 9])
    assert [run_length(x, d) for d in (0, 1, 2)] == [(3, -1), (3, -1), (2, 9)]


def test_else_on_a_loop():
    @njit
    def first_prime(start, stop):
        for n in range(start, stop):
            d = 2
            while d * d <= n:
                if n % d == 0:
                    break
                d += 1
            else:
                break  # leaves the for
        else:
            return -1
        return n

    assert [first_prime(24, 40), first_prime(24, 28), first_prime(5, 5)] == [29, -1, -1]


RATE = 2.0


def test_global_changed_between_calls(monkeypatch):
    """Numba freezes it by design. Unchanged Python sees the new value."""

    @njit
    def grown(x):
        return RATE * x

    assert grown(1.0) == 2
    monkeypatch.setitem(globals(), "RATE", 5.0)
    assert grown(1.0) == 5


def test_floor_division_and_remainder_follow_the_divisor():
    @njit
    def split(a, b):
        return a // b, a % b

    assert [split(*p) for p in [(-7, 2), (7, -2), (-7, -2), (-7.5, 2.0)]] == [(-4, 1), (-4, -1), (3, -1), (-4.0, 0.5)]
    with pytest.raises(ZeroDivisionError):
        split(1, 0)


def test_integer_to_a_negative_power_is_not_silently_zero():
    """CPython gives a float. Compiled code cannot choose the type by the sign, so it raises as NumPy does."""

    @njit
    def power(a, n):
        return a**n

    assert power(3, 39) == 4052555153018976267
    with pytest.raises(ValueError, match="raised to -2"):
        power(4, -2)


def test_uint64_with_a_literal_stays_an_exact_integer():
    @njit
    def mix(words):
        h = words[0]
        for w in words[1:]:
            h = h * 31 + w
        return h

    assert int(mix(np.array([2**63 + 1, 7], np.uint64))) == 2**63 + 38


def test_python_scalars_do_not_widen_float32():
    @njit
    def residue(x):
        return (1 + x[0]) - 1, 1 - x

    scalar, array = residue(np.array([1e-9], np.float32))
    assert scalar == 0 and array.dtype == np.float32


def test_prange_reductions_that_subtract_multiply_and_take_the_largest():
    @njit(parallel=True)
    def tally(x, left):
        sign, top = 3.0, -math.inf
        for i in prange(len(x)):
            left = left - x[i]
            sign *= -1.0
            top = max(top, -x[i])
        return left, sign, top

    assert tally(np.full(30_001, 2.0), 10.0) == (-59_992, -3, -2)


def test_prange_update_that_is_no_reduction_runs_in_order():
    @njit(parallel=True)
    def shrink(n):
        size = 10**6
        for _ in prange(n):
            size //= 3
        return size

    assert shrink(6) == 1371


def test_prange_scratch_array_is_private_to_each_step():
    @njit(parallel=True)
    def triangles(n):
        out = np.empty(n)
        for i in prange(n):
            scratch = np.empty(4)
            for k in range(4):
                scratch[k] = i * k
            out[i] = scratch.sum()
        return out

    same(triangles(50_000), 6 * np.arange(50_000))


def test_gradient_through_break_and_early_return():
    @njit
    def spend(x, budget):
        used = 1.0
        for v in x:
            if v < 0:
                return used * v * v
            used *= v
            if used > budget:
                break
        return used

    close(grad(spend)(floats(2, 3, 4, 5), 5.0), [3, 2, 0, 0])
    close(grad(spend)(floats(2, -3, 4, 5), 5.0), [9, -12, 0, 0])


def test_gradient_of_a_value_made_before_a_loop_and_used_after_it():
    @njit
    def weighted(x, n):
        area, load = x[0] * x[0], 1.0
        for i in range(1, n):
            load += x[i]
        return area / load

    close(grad(weighted)(floats(3, 1, 2), 3), [1.5, -9 / 16, -9 / 16])
    close(grad(weighted)(floats(3, 1, 2), 0), [6, 0, 0])


def test_overwritten_element_gives_no_gradient():
    @njit
    def replaced(x):
        y = np.empty(3)
        y[:] = 5 * x
        y[1] = x[0] * x[2]
        return y.sum()

    close(grad(replaced)(floats(2, 7, 3)), [8, 0, 7])


def test_gradient_when_the_argument_is_updated_in_place():
    @njit
    def compound(x):
        for i in range(1, len(x)):
            x[i] = x[i] * x[i - 1]
        return x[-1] + x[1]

    x = floats(2, 3, 0, 5)
    close(grad(compound)(x), [3, 2, 30, 0])
    same(x, [2, 3, 0, 5])


def test_gradient_uses_the_values_from_before_a_later_overwrite():
    @njit
    def cubes(x):
        old = x.copy()
        total = (x * x * x).sum()
        x[:] = 10.0
        return total + (old * x).sum()

    close(grad(cubes)(floats(1, 2)), [13, 22])


def test_gradient_flows_through_a_scratch_argument_that_is_not_differentiated():
    @njit
    def misfit(x, scratch):
        for i in range(len(x)):
            scratch[i] = 3 * x[i] - 1
        return (scratch * scratch).sum()

    close(grad(misfit)(floats(1, 2), np.zeros(2)), [12, 30])


def test_gradient_of_a_conditional_expression_that_reads_one_element_on_both_sides():
    @njit
    def corrected(x, d):
        total = 0.0
        for i in range(len(x)):
            total += x[i] / d[i] if d[i] != 0 else x[i]
        return total

    close(grad(corrected)(floats(1, 2), floats(4, 0)), [0.25, 1])


def test_views_and_helpers_under_a_gradient():
    def kick(v, a):
        v -= 0.5 * a

    @njit
    def leapfrog(x):
        y = x.copy()
        q, p = y[:1], y[1:]
        for _ in range(2):
            kick(p, q)
            q += 0.5 * p
        return y.sum()

    assert leapfrog(floats(1, 0)) == -0.5625
    close(grad(leapfrog)(floats(1, 0)), [-0.5625, 1.625])


def test_compensated_sum_and_equal_squares_keep_their_roundings():
    @njit
    def careful(x, a, b):
        total = lost = 0.0
        for v in x:
            ahead = total + (v - lost)
            lost = (ahead - total) - (v - lost)
            total = ahead
        return total, a * a - b * b

    assert careful(floats(1, *[2.0**-60] * 1024), 0.1, 0.1) == (1 + 2.0**-50, 0)


def test_list_that_grows_in_a_loop():
    @njit
    def peaks(x):
        found = []
        for i in range(1, len(x) - 1):
            if x[i - 1] < x[i] > x[i + 1]:
                found.append(x[i] ** 2)
        if not found:
            raise ValueError("no peak")
        return np.array(found).mean()

    close(grad(peaks)(floats(0, 2, 1, 4, 3)), [0, 2, 0, 4, 0])
    with pytest.raises(ValueError, match="no peak"):
        peaks(floats(1, 2, 3))
