"""`solve_ivp` and `odeint`: options, events, failures, and the ways in which they are called."""

import dataclasses

import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import cotan as ct
from benchmarks.ode_problems import lotka_volterra, robertson
from cotan.scipy.integrate import odeint, solve_ivp
from tests.support import c_harness
from tests.support.sweeps import in_sweep, only_in_sweep

TIGHT = {"rtol": 1e-10, "atol": 1e-12}
TIMES = np.linspace(0, 2, 5)


def decay(t, y, k):
    return -k * y


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
def test_explicit_methods_take_scipys_steps(method):
    arguments = lotka_volterra, (3, 0), [1, 2], method
    options = {"args": (1.0,), "dense_output": True, "atol": [1e-6, 1e-4], "max_step": 0.4}
    got, want = solve_ivp(*arguments, **options), scipy.integrate.solve_ivp(*arguments, **options)
    for field in ("t", "y", "status", "success"):
        assert_allclose(got[field], want[field], rtol=1e-9, atol=1e-12)
    assert_allclose(got.sol(TIMES), want.sol(TIMES), rtol=1e-9)
    assert (got.sol(1.0).shape, got.t_events, got.message) == (
        (2,),
        None,
        "The solver reached the end of the interval.",
    )


@dataclasses.dataclass
class Tank:
    inflow: float
    closes: float


def tank(t, y, settings, rates):
    dy = np.zeros(2)
    if t < settings.closes:
        dy[0] = settings.inflow
    if y[0] > 0:
        dy[0] -= rates["out"] * np.sqrt(y[0])
    dy[1] = y[0] - y[1]
    return dy


def half_full(t, y, settings, rates):
    return y[0] - 0.5


def overflows(t, y, settings, rates):
    return y[1] - 0.8


overflows.terminal = True


def test_a_script_for_scipy_only_needs_the_decorator():
    @ct.njit
    def script(settings, out):
        events, args = [half_full, overflows], (settings, {"out": out})
        sol = scipy.integrate.solve_ivp(tank, [0, 8], [0, 0], "LSODA", 4 * TIMES, True, events, args=args, **TIGHT)
        if not sol.success:
            raise RuntimeError(sol.message)
        return sol, sol.sol(1.0)

    for inflow, status in (1.0, 0), (2.0, 1):
        (got, at_one), (want, expected) = script(Tank(inflow, 3.0), 1.0), script.py_func(Tank(inflow, 3.0), 1.0)
        assert type(got.y) is np.ndarray and got.status == want.status == status
        fields = [[x.t, x.y, *x.t_events, *map(np.ravel, x.y_events)] for x in (got, want)]
        for ours, theirs in zip(*fields, strict=True):
            assert_allclose(ours, theirs, atol=1e-7, strict=True)
        assert_allclose([at_one, got.sol(1.0)], [expected] * 2, rtol=1e-7)
    assert script.cache_info().compilations + script.cache_info().disk_hits == 1
    with pytest.raises(RuntimeError, match="No step was small enough"):
        script(Tank(np.nan, 3.0), 1.0)


def test_events_count_and_have_directions_and_derivatives():
    def crossings(w, **options):
        def zero(t, y):
            return y[0]

        def top(t, y):
            return y[0] - 0.5 * w

        zero.terminal, top.direction = 3, 1
        return solve_ivp(
            lambda t, y: [y[1], -w * w * y[0]], (0, np.inf), [1, 0], events=[zero, top], **TIGHT, **options
        )

    sol, slope = ct.jvp(lambda w: (lambda x: (x.t_events, x.y_events[0][:, 1], x.t[-1]))(crossings(w)), (1.2,), (1.0,))
    zeros, rise = np.pi * np.array([0.5, 1.5, 2.5]) / 1.2, (2 * np.pi - np.arccos(0.6)) / 1.2
    assert_allclose(np.hstack(ct.tree.leaves(sol)), [*zeros, rise, -1.2, 1.2, -1.2, zeros[-1]], rtol=1e-8)
    want = [*(-zeros / 1.2), (0.5 / 0.8 - rise) / 1.2, -1, 1, -1, -zeros[-1] / 1.2]
    assert_allclose(np.hstack(ct.tree.leaves(slope)), want, rtol=1e-7)

    padded = ct.vmap(lambda w: crossings(w, t_eval=[1, 5], pad_events=2))(np.array([1.2, 3.0]))
    assert_allclose(padded.t_events[1], [[rise, np.nan], [np.nan] * 2], rtol=1e-8)
    assert_allclose(padded.y[:, 0], [np.cos([1.2, 6]), [np.cos(3), np.nan]], rtol=1e-8)


@pytest.mark.parametrize("options", [{}, *in_sweep({"checkpoints": 3}, {"dense_output": True})], ids=str)
def test_derivatives_in_every_argument(options):
    def solved(k, start, end, y0, times):
        sol = solve_ivp(lambda t, y: -k * t * y, (start, end), y0, t_eval=times, **TIGHT, **options)
        return sol.y.sum() + (sol.sol(end / 2).sum() if sol.sol else 0)

    def exact(k, start, end, y0, times):
        times = ct.append(times, end / 2) if "dense_output" in options else times
        return y0.sum() * ct.exp(k * (start**2 - times**2) / 2).sum()

    point = 0.7, 0.5, 2.0, np.array([1.0, 3.0]), np.array([0.5, 0.6, 2.0])
    got, want = (ct.jit(ct.grad(f, range(5)))(*point) for f in (solved, exact))
    assert_allclose(np.hstack(got), np.hstack(want), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("method", ["RK45", *in_sweep("RK23", "DOP853", "Radau", "LSODA")])
def test_derivatives_of_a_state_at_rest(method):
    """The state stays at 0 exactly, so by its own error, the whole span would be a step or two."""

    def end(y0, force):
        return solve_ivp(lambda t, y: force * ct.cos(5 * t) - y / 4, (0, 30), [y0], method, [30], **TIGHT).y[0, 0]

    forced = (np.cos(150) / 4 + 5 * np.sin(150) - np.exp(-7.5) / 4) / (25 + 1 / 16)
    assert_allclose(ct.jit(ct.grad(end, (0, 1)))(0.0, 0.0), [np.exp(-7.5), forced], rtol=1e-6)


def test_a_stiff_state_at_rest_takes_few_steps_and_an_infinite_slope_there_does_no_harm():
    solve = ct.jit(lambda power: solve_ivp(lambda t, y: -1e6 * y**power, (0, 1e4), [0], "LSODA", [1e4]))
    for power in 1.0, 0.5:
        assert solve(power).y[0, 0] == 0 and solve(power).nfev < 2000


@only_in_sweep
def test_doses_between_solves():
    times, doses = np.array([0.0, 0, 1, 1, 3]), np.array([0.0, 2, 0, 1, 0])

    @ct.njit
    def last_level(k, times):
        y = np.zeros(1)
        for i in range(1, len(times)):
            y = scipy.integrate.solve_ivp(decay, times[i - 1 : i + 1], y, args=(k,), **TIGHT).y[:, -1]
            y[0] += doses[i]
        return y[0]

    def exact(k, times):
        return ct.sum(doses * ct.exp(-k * (times[-1] - times)))

    got, want = (ct.jit(ct.grad(f, (0, 1)))(0.4, times) for f in (last_level, exact))
    assert_allclose(np.hstack(got), np.hstack(want), rtol=1e-7, atol=1e-9)


@only_in_sweep
@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_a_thousand_subjects_of_which_some_fail(method):
    """`y' = k y^2` ends at `t = 1 / k`. The product is there because no mask passes through one."""
    rates = np.random.default_rng(0).uniform(-1, 0.4, 1000)
    rates[::10], rates[5::100] = 0.8, np.nan

    def subject(shared, rate):
        sol = solve_ivp(
            lambda t, y: ct.full((1, 1), shared * rate) @ y**2, (0, 2), [shared], method, TIMES, rtol=1e-8, atol=1e-8
        )
        return sol.y[0], sol.status

    @ct.jit
    def study(rates):
        def total(shared):
            y, status = ct.vmap(subject, (None, 0))(shared, rates)
            return ct.where(status == 0, y[:, -1], 0).sum(), (y, status)

        return ct.grad(total, has_aux=True)(1.0), ct.vmap(ct.grad(lambda rate: subject(1.0, rate)[0][-1]))(rates)

    (shared, (y, status)), slopes = study(rates)
    fine, exact = rates < 0.5, 1 / (1 - rates[:, None] * TIMES)
    exact[:, 0] = 1
    assert_array_equal(status, np.where(fine, 0, -1))
    assert_allclose(y, np.where(exact > 0, exact, np.nan), rtol=1e-6)
    assert_allclose(slopes, np.where(fine, 2 * exact[:, -1] ** 2, np.nan), rtol=1e-5)
    assert_allclose(shared, np.sum(((1 + 2 * rates) * exact[:, -1] ** 2)[fine]), rtol=1e-6)


def test_a_failure_leaves_nan_where_the_end_would_be():
    sol = solve_ivp(decay, (0, 9), [1], args=(1.0,), dense_output=True, max_step=1, first_step=1, rtol=1, max_steps=3)
    assert (int(sol.status), bool(sol.success)) == (-1, False) and "max_steps" in sol.message
    assert_allclose(sol.y[0], [1, np.exp(-1), np.exp(-2), np.nan], rtol=1e-2)
    assert_allclose(sol.sol([2.5, 3.5])[0], [np.exp(-2.5), np.nan], rtol=1e-2)


def test_a_rejected_step_that_is_nan_leaves_the_gradient_alone():
    def end(k):
        sol = solve_ivp(lambda t, y: -k * ct.sqrt(y) ** 2, (0, 5), [1], first_step=5, **TIGHT)
        return sol.y[0, -1]

    assert_allclose(ct.grad(end)(1.0), -5 * np.exp(-5), rtol=1e-8)


@only_in_sweep
@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_complex_state_with_a_function_that_is_not_holomorphic(method):
    def end(w):
        return solve_ivp(lambda t, y: 1j * w * abs(y) ** 2 * y, (0, 1), [2 + 0j], method, [1], **TIGHT).y[0, 0].real

    assert_allclose(ct.jit(ct.value_and_grad(end))(0.5), [2 * np.cos(2), -8 * np.sin(2)], rtol=1e-7)


def test_stiff_solutions_are_right_between_the_steps():
    times = np.linspace(0, 10, 200)
    sol = solve_ivp(lambda t, y: -1e9 * (y - ct.sin(t)) + ct.cos(t), (0, 10), [0], "Radau", times, rtol=1e-6)
    assert_allclose(sol.y[0], np.sin(times), atol=1e-5)


def test_a_function_that_calls_python_gets_a_jacobian_by_differences():
    def fun(t, y):
        return ct.callback(lambda t, y: -1e5 * (y - np.cos(t)) - np.sin(t), y, t, y)

    sol = solve_ivp(fun, (0, 1), [1], "Radau", rtol=1e-6)
    assert_allclose(sol.y[0, -1], np.cos(1), rtol=1e-6)
    assert sol.t.size < 50


@only_in_sweep
@pytest.mark.parametrize("structure", ["pattern", "dense"])
def test_diffusion_on_a_ring(structure):
    n = 70
    wave, eye = np.cos(2 * np.pi * np.arange(n) / n), np.eye(n)
    pattern = scipy.sparse.csr_array(
        eye + np.roll(eye, 1, 0) + np.roll(eye, -1, 0) if structure == "pattern" else 1 + eye
    )

    @ct.njit
    def amplitude(d):
        def fun(t, u):
            return d * (np.roll(u, 1) - 2 * u + np.roll(u, -1))

        sol = scipy.integrate.solve_ivp(fun, (0, 1), wave, "BDF", [1], jac_sparsity=pattern, rtol=1e-8, atol=1e-10)
        return sol.y[0, 0], sol.njev

    (value, steps), slope = ct.jit(ct.value_and_grad(amplitude, has_aux=True))(200.0)
    rate = 2 * np.cos(2 * np.pi / n) - 2
    assert_allclose([value, slope], np.exp(200 * rate) * np.array([1, rate]), rtol=1e-7)
    assert steps < 50


@only_in_sweep
def test_the_band_of_two_species_on_a_grid_is_found_at_each_size():
    @ct.njit
    def spread(u):
        def fun(t, y):
            a, b = y.reshape(2, len(u), len(u))
            da = np.zeros_like(a)
            if t > 0.01:  # not at the start, where the pattern is looked for
                da[1:-1, 1:-1] = 1e3 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2] - 4 * a[1:-1, 1:-1])
            return np.concatenate([da.ravel(), (a - b).ravel()])

        sol = scipy.integrate.solve_ivp(fun, (0, 0.1), np.append(u, 0 * u), "Radau", [0.1], rtol=1e-8, atol=1e-10)
        return sol.y[u.size // 2, 0], sol.njev

    for n in 17, 35:
        wave = np.sin(np.linspace(0, np.pi, n))
        middle, steps = spread(np.outer(wave, wave))
        assert_allclose(middle, np.exp(360 * (np.cos(np.pi / (n - 1)) - 1)), rtol=1e-6)
        assert steps < 200
    assert spread.explain(np.outer(wave, wave)).peak_bytes < 8 * (2 * n * n) ** 2  # one dense matrix


def test_odeint_turns_implicit_when_it_must():
    times, options = [0, 0, 1e-3, 40, 4e10], {"tfirst": True, "full_output": True, "atol": 1e-16}
    got, info = odeint(robertson, [1, 0, 0], times, (1.0,), **options)
    want, _ = scipy.integrate.odeint(robertson, [1, 0, 0], times, (1.0,), rtol=1e-11, mxstep=10_000, **options)
    assert_allclose(got, want, rtol=1e-6, atol=1e-14)
    assert info["mused"].tolist() == [1, 1, 2, 2] and info["nst"][-1] < 1000


@only_in_sweep
def test_odeint_stops_at_critical_times():
    pulse = ct.njit(lambda y, t: 1e3 if 5 <= t < 5.001 else 0)
    assert_allclose(odeint(pulse, 0, [0, 10], tcrit=[5, 5.001]), [[0], [1]], atol=1e-6)


@only_in_sweep
def test_a_negative_side_of_odeints_band_is_not_given():
    assert_allclose(odeint(lambda y, t: -y, np.ones(70), [0, 1], ml=0, mu=-1)[1], np.exp(-1), rtol=1e-6)


def test_memory_does_not_grow_with_the_steps_and_sizes_may_be_symbolic():
    f = ct.jit(lambda y, t: solve_ivp(decay, (0, 2), y, t_eval=t, args=(1.0,), **TIGHT).y, shapes={"y": "n", "t": "m"})
    for n, m in (3, 5), (100, 1), (1, 0):
        assert_allclose(f(np.ones(n), TIMES[:m]), np.ones((n, 1)) * np.exp(-TIMES[:m]), rtol=1e-8)
    assert f.cache_info().traces == 1 and "steps" not in str(f.explain(np.ones(3), TIMES).buffers)


@only_in_sweep
def test_a_model_with_solvers_is_saved_and_exported(tmp_path):
    def function(k):
        y = solve_ivp(decay, (0, 2), [1], "Radau", [2], args=(k,), **TIGHT).y[0, 0]
        area = ct.scipy.integrate.quad(lambda x: x**k, 0, 1)[0]
        return y + area + ct.scipy.optimize.brentq(lambda x: x * x - k, 0, 9)

    want = [np.exp(-2) + 0.5 + 1, -2 * np.exp(-2) - 0.25 + 0.5]
    k = ct.placeholder("k", (), ct.float64)
    ct.Model({"y": function(k)}).save(tmp_path / "solvers.cotan")
    loaded = ct.load(tmp_path / "solvers.cotan")
    both = ct.Model(dict(zip(("y", "dy"), ct.value_and_grad(lambda k: loaded({"k": k})["y"])(k))))
    if not c_harness.HAS_CC:
        pytest.skip("there is no C compiler")
    assert_allclose(c_harness.export(both, tmp_path)([np.float64(1)], [], want), want, rtol=1e-7)


@pytest.mark.parametrize(
    "change, error, message",
    [
        ({"method": "Euler"}, ValueError, "no method 'Euler'"),
        ({"y0": [[1.0]]}, ValueError, "y0 must be a vector"),
        ({"y0": [np.nan]}, ValueError, "y0 is not finite"),
        ({"fun": lambda t, y: [1, 2]}, ValueError, r"returns float64\[2\] for a state of float64\[1\]"),
        ({"fun": lambda t, y: 1j * y}, TypeError, "complex"),
        ({"t_eval": [0.5, 3]}, ValueError, "not within t_span"),
        ({"t_eval": [0.5, 0.2]}, ValueError, "not sorted"),
        ({"args": 1.0}, TypeError, "args must be a tuple"),
    ],
)
def test_errors_name_the_users_line(change, error, message):
    with pytest.raises(error, match=f"solve_ivp: .*{message}(.|\n)*test_solve_ivp.py"):
        solve_ivp(**{"fun": lambda t, y: -y, "t_span": (0, 1), "y0": [1.0]} | change)


def test_a_function_that_is_sure_to_raise_does_so_in_njit():
    @ct.njit
    def script(k):
        if k > 0:
            return scipy.integrate.solve_ivp(decay, (0, 1), [k]).y[0, -1]
        return k

    assert script(-1.0) == -1
    with pytest.raises(TypeError, match="missing the argument 'k'"):
        script(1.0)


def test_what_a_solver_cannot_do_in_njit_is_refused():
    def counting(t, y, calls):
        calls[0] += 1
        return -y

    with pytest.raises(ct.UnsupportedError, match="changes something outside itself"):
        ct.njit(lambda calls: scipy.integrate.solve_ivp(counting, (0, 1), [1.0], args=(calls,)).y)(np.zeros(1))
    with pytest.raises(ct.UnsupportedError, match=r"integrate.solve_bvp is not available\n  test_solve_ivp.py"):
        ct.njit(lambda x: scipy.integrate.solve_bvp(decay, decay, x, x))(TIMES)
