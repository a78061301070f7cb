"""Choosing steps for a state that is at rest, where only its derivatives move.

From `y = 0`, every step of `y' = -y` is exact, so each is ten times the last. But the derivative in `y0` is `exp(-t)`,
and a step of 100 makes that 1e9. So until the state has left its start, a step must also suit a *probe*: the derivative
of the solution along one irregular direction of `y0` and of the function's parameters.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import Error
from cotan._ops.movement import or_zeros
from cotan._scipy.integrate.methods import Method, Point, Step, Tolerance
from cotan._scipy.solving import irregular
from cotan._transforms.api.closures import Closure
from cotan._transforms.api.control_flow import cond
from cotan._transforms.api.derivatives import stop_gradient
from cotan._transforms.engine.linearize import push_forward

_NEGLIGIBLE = 1e-4  # a squared error of the probe that leaves the steps as the state alone would choose them


class Probe(NamedTuple):
    tangent: Tensor
    is_needed: Tensor


@dataclass(frozen=True)
class Rest:
    y0: Tensor
    linearized: Closure  # the probe's slope, given the time, the state and the probe

    @classmethod
    def of(cls, f: Closure, t: Tensor, y0: Tensor) -> Rest | None:
        """None if `f` has no forward derivative."""
        f, y0 = f.quiet().detached(), stop_gradient(y0)

        def linearized(t: Tensor, y: Tensor, tangent: Tensor) -> Tensor:
            changes = [
                irregular(x, at) * xp.where(x == 0, 1, x) if x.dtype in INEXACT else None
                for at, x in enumerate(f.parameters, 1)
            ]
            _, (slope,) = push_forward(
                lambda y, *parameters: [f.with_parameters(parameters)(t, y)], [y, *f.parameters], [tangent, *changes]
            )
            return or_zeros(slope, y)

        try:
            return cls(y0, Closure.of(linearized, t, y0, y0).quiet())
        except Error:
            return None

    def first_probe(self, tolerance: Tolerance, is_needed: Tensor) -> Probe:
        return Probe(irregular(self.y0) * tolerance.scale(self.y0, self.y0) / tolerance.relative, is_needed)

    def checked(
        self, step: Step, probe: Probe, method: Method, start: Point, h: Tensor, tolerance: Tolerance, mode: Tensor
    ) -> tuple[Step, Probe]:
        """`step` with the probe's error if that is the larger, and the probe after it."""
        t, y, _ = start
        end = y + step.curve[0]
        # A state that moves by the root of the tolerance is controlled to that share of its movement.
        moved = tolerance.mean_square(xp.sqrt(tolerance.relative) * (end - self.y0), y, end)

        def slope(t: Tensor, tangent: Tensor) -> Tensor:
            return self.linearized(t, y, tangent)

        def follow() -> tuple[Tensor, Tensor, Probe]:
            own = method.step(slope, Point(t, probe.tangent, slope(t, probe.tangent)), h, tolerance, mode)
            is_finite = xp.isfinite(own.error)  # not so at an infinite slope, which must not fail the solution
            error = xp.where(is_finite & (own.error > _NEGLIGIBLE), xp.maximum(own.error, step.error), step.error)
            return error, xp.fmax(own.stiffness, step.stiffness), Probe(probe.tangent + own.curve[0], is_finite)

        def give_up() -> tuple[Tensor, Tensor, Probe]:
            return step.error, step.stiffness, probe._replace(is_needed=xp.asarray(False))

        error, stiffness, following = cond(probe.is_needed & (moved < 1), follow, give_up)
        return step._replace(error=error, stiffness=stiffness), following
