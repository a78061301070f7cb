import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import cotan as ct
from cotan._transforms.control.branch import run_branch
from cotan._transforms.control.loop import run_loop
from tests.support.systems import IS_WINDOWS
from tests.support.transform_helpers import (
    assert_close,
    derivatives,
    eager_and_compiled,
    interpreted,
    interpreted_and_compiled,
    normal,
)

X = np.array([1.2, 1.5, 1.1])


class Unrolled:
    """The loops and branches as plain Python, whose derivatives use none of their rules."""

    @staticmethod
    def scan(f, init, xs, reverse=False, until=None, checkpoints=None):
        carry, ys = init, []
        for x in xs[::-1] if reverse else xs:
            carry, y = f(carry, x)
            ys.append(y)
            if until is not None and until(carry):
                break
        return carry, ct.stack(ys[::-1] if reverse else ys)

    @staticmethod
    def while_loop(cond, body, state, max_steps=None, checkpoints=None):
        while cond(state):
            state = body(state)
        return state

    @staticmethod
    def fori_loop(lower, upper, body, state, checkpoints=None):
        for i in range(lower, upper):
            state = body(i, state)
        return state

    @staticmethod
    def cond(pred, on_true, on_false, *operands):
        return (on_true if pred else on_false)(*operands)

    @staticmethod
    def switch(index, branches, *operands):
        return branches[min(max(int(index), 0), len(branches) - 1)](*operands)


def sequence(lib, x, **options):
    def step(carry, row):
        count, h = carry
        return (count + 1, ct.sin(h * row) + x * count), h * row

    (_, h), ys = lib.scan(step, (0, x), ct.outer(ct.arange(1.0, 8.0), x) / 4, reverse=True, **options)
    return h.sum() + (ys * ys[::-1] * ct.arange(7)[:, None]).sum()


def until(lib, x, **options):
    xs = ct.concat([x, x, x])
    last, ys = lib.scan(lambda c, row: (c * row, c + row), 1.0, xs, until=lambda c: c > 3, **options)
    return last + (ys * ys).sum()


def newton(lib, x, **options):
    return lib.while_loop(lambda r: ct.abs(r * r - x).max() > 1e-3, lambda r: (3 * r + x / r) / 4, x, **options).prod()


def nested(lib, x, **options):
    def outer(i, c):
        inner = lib.fori_loop(0, i, lambda j, c: ct.tanh(c * x[j]), c, **options)
        return lib.while_loop(lambda v: v.sum() < 5 + i, lambda v: v * x, inner, max_steps=100)

    return lib.fori_loop(0, 4, outer, x, **options).sum()


def branches(lib, x, **options):
    def step(i, c):
        c = lib.switch(i - 1, [ct.sin, lambda c: c * x, lambda c: c[::-1] ** 2], c)
        return lib.cond(i % 2 == 0, lambda a, b: a / b, lambda a, b: a + 1, c, x)

    return lib.fori_loop(0, 5, step, x, **options).sum()


def updates(lib, x, **options):
    def step(i, c):
        return c.at[i % 3].set(c[(i + 1) % 3] * x[i % 3] + ct.cos(c[i % 3]))

    return (lib.fori_loop(1, 9, step, x, **options) ** 2).sum()


def swaps(lib, x, **options):
    a, _, c = lib.fori_loop(0, 4, lambda _, s: (s[1], s[2] * s[0], ct.ones(3)), (ct.ones(3), x * x, x), **options)
    return (a + c).sum()


PROGRAMS = [sequence, until, newton, nested, branches, updates, swaps]


@pytest.mark.parametrize("program", PROGRAMS)
def test_derivatives_to_second_order(program):
    found = ct.jit(derivatives(lambda x: program(ct, x)))(X)
    assert_close(found, derivatives(lambda x: program(Unrolled, x))(X), 1e-9)


@pytest.mark.parametrize("program", PROGRAMS)
def test_checkpoints_change_no_derivative(program):
    def f(x):
        return program(ct, x, checkpoints=2)

    expected = derivatives(lambda x: program(Unrolled, x))(X)
    assert_close(ct.jit(ct.value_and_grad(f))(X), expected[:2], 1e-9)
    assert_close(interpreted(derivatives(f))(X), expected, 1e-9)


def test_eager_derivatives():
    found, expected = (derivatives(lambda x, lib=lib: until(lib, x))(X) for lib in (ct, Unrolled))
    assert_close(found, expected, 1e-9)


def test_third_derivative_of_a_while_loop():
    def power(x):
        return ct.while_loop(lambda v: v < 20, lambda v: v * x, 1.0)

    assert_close(ct.jit(ct.grad(ct.jacfwd(ct.grad(power))))(2.0), 5 * 4 * 3 * 2.0**2)


@pytest.mark.parametrize("checkpoints", [1, 3, 1000])
def test_checkpoints_suit_any_number_of_steps(checkpoints):
    def f(x, steps):
        return ct.fori_loop(0, steps, lambda i, c: ct.sin(c) + x * i, x, checkpoints=checkpoints)

    reverse, forward = ct.jit(ct.grad(f)), ct.jit(ct.jacfwd(f))
    for steps in map(np.array, [0, 1, 2, 3, 4, 5, 11, 36]):
        assert_close(reverse(0.3, steps), forward(0.3, steps))


def test_checkpoints_recompute_as_little_as_the_binomial_schedule():
    calls = []
    counted = ct.custom_jvp(lambda x: ct.callback(lambda x: calls.append(1) or x, x, x))
    counted.defjvps(lambda t, *_: t)
    ct.jit(ct.grad(lambda x: ct.fori_loop(0, 35, lambda _, c: ct.sin(counted(c)), x, checkpoints=4)))(1.0)
    # Griewank: r * n - C(s + r, s + 1) steps, for n = C(s + r, s) = 35 with s = 4 and r = 3. Then each is reversed.
    assert len(calls) == 3 * 35 - 21 + 35


@eager_and_compiled
def test_scan_of_trees_and_of_no_steps(run):
    def f(xs):
        return ct.scan(lambda c, x: (c + x["a"] * x["b"][0], {"before": c, "none": None}), 0, xs)

    for n in (0, 4):
        a = np.arange(n, dtype=np.float32)
        total, ys = run(f)({"a": a, "b": np.ones((n, 2), np.float32)})
        assert (total.dtype, ys["before"].dtype, ys["none"]) == (np.float32, np.float32, None)
        assert_close([total, ys], [a.sum(), a.cumsum() - a])


@eager_and_compiled
def test_until_gives_a_row_per_step_or_pads(run):
    def f(xs):
        def scan(**options):
            return ct.scan(lambda c, x: (c + x, x), 0.0, xs, until=lambda c: c >= 3, **options)

        return scan(), scan(pad=True), scan(reverse=True), ct.scan(lambda c, _: (c + 1, c), 0, length=2, pad=True)

    stopped, padded, backward, whole = run(f)(np.array([1.0, 2.0, 1.0, 2.5]))
    assert_close([stopped, padded], [3.0, np.array([1, 2]), 3.0, np.array([1, 2, 0, 0]), 2])
    assert_close([backward, whole], [3.5, np.array([1, 2.5]), 2, np.array([0, 1]), 2])


@eager_and_compiled
def test_max_steps(run):
    def count(n, limit=3):
        return ct.while_loop(lambda v: v < n, lambda v: v + 1, 0.0 * n, max_steps=limit)

    assert float(run(count)(3.0)) == 3
    for failing in (count, ct.grad(lambda n: count(n) ** 2), lambda n: count(n, 0)):
        with pytest.raises(ct.LoopLimitError, match="max_steps=[03] "):
            run(failing)(4.0)


@pytest.mark.parametrize("wrap", [lambda f: f, ct.jit, lambda f: lambda x: ct.jit(ct.vmap(f))(np.full(40, x))])
def test_a_loop_whose_result_is_unused_still_raises_at_max_steps(wrap):
    def f(x):
        ct.while_loop(lambda v: v < 100, lambda v: v + 1, x, max_steps=10)
        return x

    wrap(f)(95.0)
    with pytest.raises(ct.LoopLimitError):
        wrap(f)(0.0)


@eager_and_compiled
def test_an_untaken_branch_neither_raises_nor_touches_the_gradient(run):
    def f(x, i):
        def forever(x):
            return ct.while_loop(lambda v: v == v, lambda v: v + 1, x[i])

        return ct.cond(i < 3, forever, lambda x: ct.cond(x[0] > 0, lambda: ct.sqrt(x[0]), lambda: 2 * x[1]), x)

    assert_close(run(ct.grad(f))(np.array([0.0, 1.0, 2.0]), np.array(7)), np.array([0.0, 2.0, 0.0]))


@eager_and_compiled
def test_scalars_take_the_dtype_of_the_other_branch(run):
    result = run(lambda x: ct.cond(x > 0, lambda: 1, lambda: x))(np.float32(2))
    assert (float(result), result.dtype) == (1, np.float32)


def test_switch_clamps_its_index():
    indices = [-5, np.int8(1), True, 9, np.uint64(2**63 + 1)]
    assert [int(ct.switch(index, [lambda: 0, lambda: 1, lambda: 2])) for index in indices] == [0, 1, 1, 2, 2]


def growing(x, loop):
    def step(carries, rows):
        (c,) = carries
        return [ct.concat([c[c > 0.9] * rows[0], ct.sin(c.sum() * x[:2])])], [c.sum()]

    (last,), (sums,) = loop(step, [x], [ct.concat([x, x])], 6)
    return (last**2).sum() + sums.prod()


def python_loop(step, carries, sequences, length):
    ys = []
    for at in range(length):
        carries, (y,) = step(carries, [x[at] for x in sequences])
        ys.append(y)
    return carries, [ct.stack(ys)]


def test_carries_that_change_size_as_imported_loops_have():
    expected = derivatives(lambda x: growing(x, python_loop))(X)
    assert_close(interpreted(derivatives(lambda x: growing(x, run_loop)))(X), expected)
    assert_close(ct.value_and_grad(growing)(X, run_loop), expected[:2])


@interpreted_and_compiled
def test_branches_whose_results_differ_in_size(run):
    def f(x, choose):
        (y,) = choose(ct.astype(x[0] > 0, ct.int64), [lambda: [x[x > 0] ** 3], lambda: [ct.concat([x, ct.sin(x)])]])
        return (y * y[::-1]).sum()

    found = run(derivatives(lambda x: f(x, run_branch)))
    for x in (X, X * [-1, 1, 1]):
        assert_close(found(x), derivatives(lambda x: f(x, lambda index, options: options[index]()))(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: ct.scan(lambda c, x: ({"h": ct.concat([c["h"], c["h"]])}, None), {"h": X}, X),
            ct.ShapeError,
            r"carry\['h'\] enters as float64\[3\] but leaves as float64\[6\]",
        ),
        (
            lambda: ct.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * 0.5), (0, np.arange(2))),
            TypeError,
            r"carry\[1\] enters as int64\[2\] but leaves as float64\[2\]",
        ),
        (lambda: ct.fori_loop(0, 2, lambda i, c: [c[0]], (X,)), TypeError, r"enters as \(\*,\) but leaves as \[\*\]"),
        (lambda: ct.scan(lambda c, x: c, 0.0, X), TypeError, "must return a pair"),
        (lambda: ct.scan(lambda c, x: (c, x), 0.0), ct.ShapeError, "pass length="),
        (lambda: ct.scan(lambda c, x: (c, x), 0.0, (X, X[:2])), ct.ShapeError, r"over 3 steps: \[2\]"),
        (lambda: ct.scan(lambda c, x: (c, x[x > 0]), 0.0, normal(2, 2)), ct.ShapeError, "depends on data"),
        (lambda: ct.scan(lambda c, x: (c, x), 0.0, X, checkpoints=0), ValueError, "positive int"),
        (lambda: ct.while_loop(lambda c: c > 0, lambda c: c, X), ct.ShapeError, "ct.any or ct.all"),
        (lambda: ct.fori_loop(0, 2.5, lambda i, c: c, X), TypeError, "integer scalars"),
        (lambda: ct.fori_loop(0, 2, lambda i, c: c if i else -c, X), ct.TraceError, "ct.cond"),
        (lambda: ct.cond(True, lambda: X, lambda: X[:2]), ct.ShapeError, r"float64\[2\] in one branch"),
        (lambda: ct.cond(True, lambda: X, lambda: (X,)), TypeError, "different trees"),
        (lambda: ct.switch(0.5, [lambda: X]), TypeError, "integer scalar"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message) as raised:
        call()
    assert "test_loops.py" in str(raised.value)


def test_a_traced_value_that_escapes_is_refused():
    leaked = []
    ct.fori_loop(0, 2, lambda _, c: leaked.append(c * 2) or c, X)
    for use in (lambda: leaked[0] + 1, lambda: ct.jit(lambda x: x + leaked[0])(X), lambda: float(leaked[0][0])):
        with pytest.raises(ct.TraceError, match="outside its trace"):
            use()


OUT_OF_MEMORY = """
import resource, numpy as np, cotan as ct
f = ct.jit(ct.grad(lambda x, n: ct.fori_loop(0, n, lambda _, c: ct.sin(c), x).sum()))
x = np.full(100_000, 0.5)
before = np.asarray(f(x, np.array(2)))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 200_000_000, resource.getrlimit(resource.RLIMIT_AS)[1]))
try:
    f(x, np.array(10_000))
except MemoryError as error:
    print(isinstance(error, ct.Error), error)
print(np.array_equal(f(x, np.array(2)), before))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space as Linux does")
def test_a_history_that_outgrows_memory_suggests_checkpoints():
    output = subprocess.run([sys.executable, "-c", OUT_OF_MEMORY], capture_output=True, text=True, check=True).stdout
    assert output.startswith("True") and "checkpoints=" in output and output.endswith("True\n")


ENDLESS = """
import ctypes, os, signal, sys, threading, cotan as ct
signal.signal(signal.SIGINT, signal.default_int_handler)
f = ct.jit(lambda x: ct.while_loop(lambda v: v < x, lambda v: ct.sin(v) + 1, 0.0))
try:
    print(f(0.5), flush=True)
    if sys.platform == "win32":  # the key goes to all on a console, so this process has its own, and presses it
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
        threading.Timer(0.2, os.kill, (0, signal.CTRL_C_EVENT)).start()
    f(9.0)
except KeyboardInterrupt:
    print("interrupted", f(0.5))
"""


def test_ctrl_c_interrupts_a_compiled_loop():
    command, flags = [sys.executable, "-c", ENDLESS], subprocess.CREATE_NO_WINDOW if IS_WINDOWS else 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, creationflags=flags) as process:
        try:
            assert process.stdout.readline() == "1.0\n"
            if not IS_WINDOWS:
                time.sleep(0.2)
                process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "interrupted 1.0\n"
        finally:
            process.kill()
