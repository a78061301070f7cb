"""The Krylov methods, after Barrett and others, "Templates for the Solution of Linear Systems" (1994).

Each takes a system and a first guess. They are never differentiated.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._transforms.api.control_flow import fori_loop, while_loop

BREAKDOWN = -11


class System(NamedTuple):
    times: Callable[[Tensor], Tensor]
    precondition: Callable[[Tensor], Tensor] | None
    b: Tensor
    tolerance: Tensor  # of the norm of `b - A x`
    most_steps: Tensor
    counted: Callable[[Tensor, Tensor], Tensor]  # adds 1 to the steps, and shows a value to the user's callback

    def preconditioned(self, x: Tensor) -> Tensor:
        return x if self.precondition is None else self.precondition(x)


class Outcome(NamedTuple):
    x: Tensor
    residual: Tensor
    has_broken_down: Any = False


def squared_norm(x: Tensor) -> Tensor:
    return xp.real(xp.vdot(x, x))


def norm(x: Tensor) -> Tensor:
    return xp.sqrt(squared_norm(x))


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    return xp.where(b == 0, 0, a / b)


def conjugate_gradients(system: System, x: Tensor) -> Outcome:
    def goes_on(state: Any) -> Tensor:
        steps, *_, squared = state
        return (xp.sqrt(squared) > system.tolerance) & (steps < system.most_steps)

    def step(state: Any) -> Any:
        steps, x, r, p, last_rho, squared = state
        z = system.preconditioned(r)
        rho = squared.astype(r.dtype) if system.precondition is None else xp.vdot(r, z)
        p = z + _ratio(rho, last_rho) * p
        q = system.times(p)
        alpha = rho / xp.vdot(p, q)
        x, r = x + alpha * p, r - alpha * q
        return system.counted(steps, x), x, r, p, rho, squared_norm(r)

    r = system.b - system.times(x)
    _, x, *_, squared = while_loop(goes_on, step, (0, x, r, xp.zeros_like(x), xp.zeros((), x.dtype), squared_norm(r)))
    return Outcome(x, xp.sqrt(squared))


class _Stabilised(NamedTuple):
    steps: Any
    x: Tensor
    r: Tensor
    shadow: Tensor
    p: Tensor
    rho: Tensor
    residual: Tensor
    failures: Any  # steps in a row that could not be finished


def stabilised_biconjugate_gradients(system: System, x: Tensor) -> Outcome:
    """Van der Vorst's. Where a divisor vanishes it starts again from the residual, unless that is no help."""
    tiny = float(xp.finfo(x.dtype).eps) ** 2

    def goes_on(now: _Stabilised) -> Tensor:
        return (now.residual > system.tolerance) & (now.steps < system.most_steps) & (now.failures < 2)

    def step(now: _Stabilised) -> _Stabilised:
        y = system.preconditioned(now.p)
        v = system.times(y)
        alpha = _ratio(now.rho, xp.vdot(now.shadow, v))
        s = now.r - alpha * v
        z = system.preconditioned(s)
        t = system.times(z)
        omega = xp.where(norm(s) <= system.tolerance, 0, _ratio(xp.vdot(t, s), xp.vdot(t, t)))
        x, r = now.x + alpha * y + omega * z, s - omega * t
        rho, squared = xp.vdot(now.shadow, r), squared_norm(r)
        restarts = (alpha == 0) | (omega == 0) | (abs(rho) <= tiny * xp.sqrt(squared))
        p = r + xp.where(restarts, 0, (rho / now.rho) * (alpha / omega)) * (now.p - omega * v)
        shadow, rho = xp.where(restarts, r / xp.sqrt(squared), now.shadow), xp.where(restarts, xp.sqrt(squared), rho)
        failures = xp.where((alpha == 0) & (omega == 0), now.failures + 1, 0)
        return _Stabilised(system.counted(now.steps, x), x, r, shadow, p, rho, xp.sqrt(squared), failures)

    residual = norm(r := system.b - system.times(x))
    last = while_loop(goes_on, step, _Stabilised(0, x, r, r / residual, r, residual.astype(x.dtype), residual, 0))
    return Outcome(last.x, last.residual, last.failures >= 2)


class _Arnoldi(NamedTuple):
    """After `k` steps: `A` maps `basis[:k]` to `basis[: k + 1]` by a matrix that the rotations turn into `triangle`."""

    k: Any
    steps: Tensor
    basis: Tensor
    triangle: Tensor  # a row for each column
    cosines: Tensor
    sines: Tensor
    right: Tensor  # the rotated right side, whose element `k` is the residual


def _extended(system: System, now: _Arnoldi) -> _Arnoldi:
    k, basis = now.k, now.basis

    def project(j: Tensor, state: Any) -> Any:
        w, column = state
        h = xp.vdot(basis[j], w)
        return w - h * basis[j], column.at[j].set(h)

    def rotate(j: Tensor, column: Tensor) -> Tensor:
        c, s, upper, lower = now.cosines[j], now.sines[j], column[j], column[j + 1]
        return column.at[j].set(xp.conj(c) * upper + s * lower).at[j + 1].set(c * lower - s * upper)

    w, column = fori_loop(0, k + 1, project, (system.preconditioned(system.times(basis[k])), xp.zeros_like(now.right)))
    column, below = fori_loop(0, k, rotate, column), norm(w)
    pivot = xp.hypot(abs(column[k]), below)
    c, s = _ratio(column[k], pivot), _ratio(below, pivot)
    right = now.right.at[k].set(xp.conj(c) * now.right[k]).at[k + 1].set(-s * now.right[k])
    basis = basis.at[k + 1].set(w * _ratio(xp.ones_like(below), below))
    triangle = now.triangle.at[k].set(column.at[k].set(pivot))
    return _Arnoldi(k + 1, now.steps, basis, triangle, now.cosines.at[k].set(c), now.sines.at[k].set(s), right)


def minimal_residuals(system: System, x: Tensor, restart: Any, callback_type: str | None) -> Outcome:
    """GMRES of Saad and Schultz, preconditioned on the left. `most_steps` counts cycles, except for "legacy"."""
    counts_cycles, unit = callback_type != "legacy", norm(system.b)

    def cycle(state: Any) -> Any:
        steps, x, z, residual, _ = state
        start = norm(z)
        # The steps see the preconditioned residual alone, so they aim to shrink that as much as the true one must.
        aim = start * system.tolerance / residual * (1 if system.precondition is None else 0.25)

        def goes_on(now: _Arnoldi) -> Tensor:
            return (now.k < restart) & (abs(now.right[now.k]) > aim) & (now.steps < system.most_steps)

        def step(now: _Arnoldi) -> _Arnoldi:
            now = _extended(system, now)
            if callback_type in ("pr_norm", "legacy"):
                counted = system.counted(now.steps, abs(now.right[now.k]) / unit)
                return now._replace(steps=counted - int(counts_cycles))
            return now

        def substitute(done: Tensor, state: Any) -> Any:
            (x, right), j = state, last.k - 1 - done
            y = _ratio(right[j], last.triangle[j, j])
            return x + y * last.basis[j], right - y * last.triangle[j]

        right, basis = xp.zeros(restart + 1, x.dtype), xp.zeros((restart + 1, *x.shape), x.dtype)
        small = xp.zeros((restart, restart + 1), x.dtype), right, xp.zeros_like(start, shape=right.shape)
        last = while_loop(goes_on, step, _Arnoldi(0, steps, basis.at[0].set(z / start), *small, right.at[0].set(start)))
        x, _ = fori_loop(0, last.k, substitute, (x, last.right))
        steps = system.counted(last.steps, x) if callback_type == "x" else last.steps + int(counts_cycles)
        z = system.preconditioned(r := system.b - system.times(x))
        return steps, x, z, norm(r), norm(z) < start

    def is_open(state: Any) -> Tensor:
        steps, _, _, residual, has_progressed = state  # a cycle that gains nothing would be repeated exactly
        return (residual > system.tolerance) & (steps < system.most_steps) & has_progressed

    r = system.b - system.times(x)
    _, x, _, residual, _ = while_loop(is_open, cycle, (xp.asarray(0), x, system.preconditioned(r), norm(r), True))
    return Outcome(x, residual)
