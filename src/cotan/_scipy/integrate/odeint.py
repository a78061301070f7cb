"""`odeint`: the older interface, with the state before the time."""

import math
from collections.abc import Callable
from typing import Any

from cotan._array import namespace as xp
from cotan._core.tensor import type_of
from cotan._ir.errors import DTypeError, ShapeError
from cotan._scipy.integrate import drivers
from cotan._scipy.integrate.collecting import sampled
from cotan._scipy.integrate.problem import make_stepper
from cotan._scipy.integrate.results import wording
from cotan._scipy.integrate.stepping import Progress
from cotan._scipy.messages import message_for
from cotan._scipy.solving import in_double, require
from cotan._transforms.api.closures import as_one_call


def _diagonals(count: int | None) -> int | None:
    """As in SciPy, a negative number counts as not given."""
    return None if count is None or count < 0 else count


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    args: tuple[Any, ...] = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: int | None = None,
    mu: int | None = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    hmin: Any = 0.0,
    ixpr: Any = 0,
    mxstep: Any = 0,
    mxhnil: Any = 0,
    mxordn: Any = 12,
    mxords: Any = 5,
    printmessg: Any = 0,
    tfirst: bool = False,
) -> Any:
    """The solution of `dy/dt = func(y, t, *args)` with a row for each of the times `t`, by `solve_ivp`'s "LSODA".

    Rows that were not reached are NaN. `mxstep` allows that many steps for each time, in all, and 0 sets no limit.
    `Dfun`, and the options about LSODA's orders and its printing, have no effect.
    """
    if not isinstance(args, tuple):
        raise DTypeError("odeint: args must be a tuple", hint="write args=(x,)")

    def solve() -> tuple[Progress, drivers.Samples]:
        start, times = xp.atleast_1d(in_double(y0)), xp.atleast_1d(in_double(t))
        if times.ndim != 1:
            raise ShapeError(f"odeint: t must be a vector, not {type_of(times)}")
        stepper = make_stepper(
            "odeint",
            lambda t, y: func(t, y, *args) if tfirst else func(y, t, *args),
            (times[0], times[-1]),
            start,
            "LSODA",
            rtol=1.49012e-8 if rtol is None else rtol,
            atol=1.49012e-8 if atol is None else atol,
            first_step=None if isinstance(h0, int | float) and not h0 else xp.where(h0 == 0, 1e-6, abs(h0)),
            min_step=hmin,
            max_step=xp.where(hmax > 0, hmax, math.inf),
            max_steps=xp.where(mxstep > 0, mxstep * times.shape[0], xp.iinfo("int64").max),
            band=(_diagonals(ml), _diagonals(mu)),
            breaks=tcrit,
        )
        require(stepper.direction * xp.diff(times) >= 0, "odeint: t must rise or fall, though it may repeat")
        return sampled(stepper, start, times, None)

    end, samples = as_one_call(solve)
    if not full_output:
        return samples.y
    (steps, evaluations, jacobians), used = samples.work, xp.where(samples.mode > 0, 2, 1)
    rows = {
        "hu": samples.h,
        "tcur": samples.t_solver,
        "nst": steps,
        "nfe": evaluations,
        "nje": jacobians,
        "mused": used,
    }
    return samples.y, {name: x[1:] for name, x in rows.items()} | {"message": message_for(end.outcome, wording)}
