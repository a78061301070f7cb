"""NumPy code that relies on shared memory is never misread in silence, and code that does not is never warned about."""

import gc
import sys
import warnings

import numpy as np
import pytest

import cotan as ct

X = np.array([0.3, 0.9, 0.5, 0.8, 0.2, 1.1])
MODES = {
    "eager": lambda f: lambda x: f(ct.asarray(x)),
    "grad": lambda f: lambda x: ct.value_and_grad(f)(x)[0],
    "jit": ct.jit,
    "named size": lambda f: ct.jit(f, shapes={"x": "n"}),
}


def kick(v, a):
    v += 0.1 * a


def run(program, x):
    """Run statements on `y`, a copy of `x`, and `P`, its outer product, and sum the expression after them."""
    statements, _, result = program.rpartition(";")
    names = {"np": np, "kick": kick, "x": x, "y": x * 1, "P": np.outer(x, x), "i": np.argmax(x), "j": np.argmin(x)}
    exec(statements.replace("; ", "\n"), names)
    return np.sum(eval(result, names) ** 3)


RELIANT = [
    "q, p = y[:3], y[3:]; p -= 0.1 * q[0]; y",
    "kick(y, x**2); y",
    "for row in P: row /= row.sum(); P",
    "for row in P: row /= row.sum(); P[0, 0]",
    "both = [y, x * 2]; for f in both: f *= 0.5; both[0]",
    "c = y[1:-1]; y[1:-1] = c * 2; c",
    "old = y; y += 1; y - old",
    "head = y[:2]; y *= 2; head",
    "head = y[:2]; y[1:3] += 1; head",
    "flat = P.ravel(); P[P < 0.5] = 0; flat",
    "head = y[:2]; y[[0, 4]] = 0; head",
    "head = y[:2]; head += 1; y[[1, 4]]",
    "t = P.T; t *= 2; P",
    "t = P.T; P[0, 1] = 5; t[1]",
    "d = np.diagonal(P); np.fill_diagonal(P, 0); d",
    "d = np.einsum('ii->i', P); d += 1; P",
    "t = np.einsum('...i->i...', P); P[0, 1] = 5; t[1]",
    "back = y[::-1]; np.add(y, 1, out=y); back",
    "a, b = np.split(y, [3]); b += 1; y",
    "column = y[:, None]; column += 1; y",
    "wide = np.broadcast_to(y, P.shape); y += 1; wide",
    "row = P[i]; P[i] = P[j]; P[j] = row; P",
    "row = P[i]; row += 1; P",
    "z = y * 1j; part = z.imag; part += 1; abs(z)",
    "flat = P.T.ravel(); head = flat[:2]; flat += 1; head",
    "y += 1; head = y[:2]; head += 1; y",
    "head = y[:2]; y += 1; head = y[:2]; y += 1; head",
    "y[1:][:2].__iadd__(1); y",
]
INDEPENDENT = [
    "y += 1; y *= y; y",
    "y[1:-1] += y[:-2]; y[0] -= 1; y[[1, 2]] *= 2; y[y > 1] += 1; y",
    "P[0] /= 2; P[:, 1] += P[:, 2]; P[i] += 1; P[i, j] += 1; P[j, 1:] *= 2; P",
    "y[j : j + 2] += 1; y",
    "q, p = y[:3], y[3:]; p -= q[0]; q += p[0]; p.sum() + q.sum()",
    "q, p = y[:3], y[3:]; p -= q[0]; y[:3]",
    "p = y[3:]; p += 1; y[0] + y[[1, 2]] + y.reshape(-1, 1)[0]",
    "p = y[3:]; p += 1; np.zeros_like(y) + np.ndim(y) + y.shape[0]",
    "p = y[3:]; p += 1; y[3:] = p; y.sum() + p.sum()",
    "p = y[3:]; p += 1; y[:] = 2; y",
    "p = y[3:]; p += 1; y[0] = 2; p",
    "even, odd = y[::2], y[1::2]; even += 1; odd",
    "a, b = P[:, 0], P[:, 1]; a *= 2; b",
    "d = np.diagonal(P); P[0, 1] = 0; d",
    "d = np.einsum('ii->i', P); P[0, 1] = 0; d",
    "s = np.einsum('ij->i', P); s += 1; P",
    "head = y[:2]; y[[3, 4]] = 0; head",
    "row = P[i]; P[j] = 0; row",
    "first = y[0]; y[0] = 5; y[1] = first; y += 1; y + first",
    "total = y.sum(); kept = total; total += 1; kept",
    "c = y[1:].copy(); y[1] = 0; c += 1; y.sum() + c.sum()",
    "picked = y[[0, 1]]; picked += 1; y",
    "flat = P.T.ravel(); flat += 1; P",
    "flat = P.T.reshape(-1); P += 1; flat",
    "flat = P.flatten(); flat += 1; P",
    "z = y * 1j; a, b = z.real, z.imag; a += 1; b",
    "rows = []; for row in P: row *= 2;rows.append(row); np.stack(rows)",
    "y[1:] = y[:-1]; y[:] = y[::-1]; y",
    "s = y.sum(); a, b = s[None], s[None]; a += 1; s + b",
    "empty = y[:0]; empty += 1; y",
]


def cases(programs):
    # A named size cannot be iterated over.
    return [(p, mode) for p in programs for mode in MODES if mode != "named size" or "in P" not in p]


@pytest.mark.parametrize(("program", "mode"), cases(RELIANT))
def test_code_that_relies_on_shared_memory_warns(program, mode):
    with pytest.warns(ct.AliasWarning):
        found = traced_or_run(program, mode)
    assert found != pytest.approx(run(program, X))


@pytest.mark.parametrize(("program", "mode"), cases(INDEPENDENT))
def test_code_that_does_not_is_quiet(program, mode):
    assert traced_or_run(program, mode) == pytest.approx(run(program, X))


def traced_or_run(program, mode):
    return float(MODES[mode](lambda x: run(program, x))(X))


def test_the_warning_names_both_lines_and_the_way_out():
    y = ct.ones(3)
    kick(y, 1)
    with pytest.warns(ct.AliasWarning) as caught:
        total = y.sum()
    (warning,) = caught
    assert (warning.filename, warning.lineno) == (__file__, sys._getframe().f_lineno - 2)
    assert all(text in str(warning.message) for text in ("v += 0.1 * a", "total = y.sum()", "hint:", ".copy()"))
    assert float(total) == 3
    assert type(y) is ct.Tensor


READS = [
    *(np.asarray, str, ct.exp, ct.sum, ct.copy, ct.stop_gradient, ct.jit(ct.sin), ct.grad(ct.sum), ct.vmap(ct.sin)),
    lambda y: 1 + y,
    lambda y: ct.ones(3) * y,
    lambda y: ct.ones(3) @ y,
    lambda y: float(y[0]),
    lambda y: y.tolist(),
    lambda y: y.at[0].set(1),
    lambda y: ct.stack([y, y]),
    lambda y: ct.scan(lambda c, x: (c, x), 0, y),
    lambda y: ct.nn.softmax(y),
    lambda y: ct.kernel("s += X[i]")(X=y),
]


@pytest.mark.parametrize("read", READS)
def test_every_kind_of_read_warns(read):
    y = ct.ones(3)
    read(y)
    kick(y, 1)
    with pytest.warns(ct.AliasWarning):
        read(y)


def test_a_function_gives_a_view_where_numpy_does():
    """Each function that NumPy also has, on arguments that leave it little or nothing to do."""
    compared = 0
    for name in dir(ct):
        if name.startswith(("_", "empty", "load")) or not callable(getattr(np, name, None)):
            continue
        for shape in (3,), (3, 3):
            for extra in (), (0,), (1,), (shape,), (float,):
                array, x = np.ones(shape), ct.ones(shape)
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    try:
                        expected, result = getattr(np, name)(array, *extra), getattr(ct, name)(x, *extra)
                    except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError):
                        continue
                    if not isinstance(expected, np.ndarray) or not isinstance(result, ct.Tensor):
                        continue
                    x += 1
                    result.sum()
                if any(warning.category is ct.AliasWarning for warning in caught):
                    assert np.shares_memory(array, expected), (name, extra)
                    compared += 1
    assert compared > 30


def test_one_branch_does_not_see_the_writes_of_another():
    def bumped(y):
        y += 1
        return y

    def f(x):
        y = x * 1
        return ct.switch(1, [lambda: bumped(y), lambda: bumped(y), lambda: y])

    np.testing.assert_array_equal(ct.jit(f)(X), X + 1)


def test_a_loop_body_that_changes_what_it_captured_warns():
    y = ct.ones(3)
    ct.fori_loop(0, 2, lambda _, carry: kick(y, carry) or carry, 1.0)
    with pytest.warns(ct.AliasWarning):
        y.sum()


def test_training_in_place_is_quiet():
    def step(carry, x):
        carry *= 0.5
        x += 1
        carry[1:] += x
        return carry, None

    params = {"w": ct.ones(3)}
    for _ in range(3):
        with ct.Tape() as tape:
            tape.watch(params)
            loss = ct.scan(step, params["w"], ct.ones((4, 2)))[0].sum()
        params["w"] -= tape.gradient(loss, params)["w"]
    np.testing.assert_allclose(params["w"], 1 - 3 / 16)


@pytest.mark.filterwarnings("ignore::cotan.AliasWarning")
def test_what_is_followed_stays_bounded():
    def objects_after(steps):
        y = ct.ones(4)
        views, moving = [y[:2], y[2:]], y
        for _ in range(steps):
            y[1:3] += 1
            y[0] = 1
            moving = moving[::-1]
        for _ in range(8):  # each collection untracks one more level of the nested tuples that earlier tests left
            gc.collect()
        return len(gc.get_objects()), views, moving

    few = objects_after(300)[0]
    assert objects_after(3000)[0] - few < 500


def random_program(random):
    """Views, updates and assignments on a matrix, as lines that work for any shape."""
    keys = ["0", "-1", "1:", ":2", "::2", "::-1", "..., 0", "..., 1:", "[0]", "None"]
    views = [".T", ".reshape(-1)", ".ravel()", ".copy()", ""] + [f"[{key}]" for key in keys]
    lines = []
    for count in range(1, random.integers(2, 8)):
        name, key, amount = f"v{random.integers(count)}", random.choice(keys), 2.0**count
        lines.append(f"v{count} = {name}{random.choice(views)}")
        name = f"v{random.integers(count + 1)}"
        lines.append(
            random.choice(["", f"{name} += {amount}", f"v0[{key}] = {amount + 0.5}", f"v0[{key}] += {amount}"])
        )
    return "\n".join(lines) + f"\nresult = np.array(v{random.integers(count + 1)})"


def test_random_programs_that_differ_from_numpy_warn():
    random, differing, agreeing = np.random.default_rng(0), 0, 0
    for _ in range(1500):
        program, start = random_program(random), random.uniform(size=(3, 4))
        theirs, ours = {"np": np, "v0": start.copy()}, {"np": np, "v0": ct.asarray(start)}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                exec(program, theirs), exec(program, ours)
            except (IndexError, TypeError):
                continue
        names = [name for name in theirs if name[0] == "v"]
        if not np.array_equal(theirs["result"], ours["result"]):
            differing += 1
            assert caught, program
        elif all(np.array_equal(theirs[name], ours[name]._data) for name in names):
            agreeing += 1
            assert not caught, program
    assert min(differing, agreeing) > 100
