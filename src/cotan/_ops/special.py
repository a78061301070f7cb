"""The op that applies one of `_special`'s algorithms, or a derivative of it."""

import functools
from collections.abc import Callable

import numpy as np

from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT64
from cotan._ir.errors import ArgumentError, UnsupportedError
from cotan._ir.graph import TensorType, define_op
from cotan._ops.checks import broadcast_shapes
from cotan._ops.elementwise import Elementwise, Function, Rule, cast, convert, where
from cotan._ops.functions import exp, imag, make_complex, minimum, real
from cotan._ops.movement import broadcasts_to
from cotan._special.machine import Machine
from cotan._special.table import ALGORITHMS, HIGHEST_ORDER, evaluate
from cotan._special.tails import NARROW
from cotan._support.locks import cached_property

_MOST_INTERPRETED = 20_000  # elements, past which compiling is worth its time
_MOST_ONE_BY_ONE = 6  # elements, up to which NumPy's scalars are quicker than its arrays


@define_op
class Special(Elementwise):
    """The function, differentiated `orders[i]` times in its operand `i`. It computes in float64."""

    function: str
    orders: tuple[int, ...]

    @property
    def name(self) -> str:
        """`gammainc.1.0` is the first derivative in the shape."""
        return ".".join([self.function, *map(str, self.orders)]) if any(self.orders) else self.function

    @cached_property
    def rules(self) -> Function:
        slope = _OWN_SLOPES.get(self.function, _next_order)
        rules = tuple(_rule(functools.partial(slope, self, at), len(self.orders)) for at in range(len(self.orders)))
        return Function(self.reference, rules)

    def infer(self, *operands: TensorType) -> TensorType:
        arity = ALGORITHMS[self.function].arity
        if len(operands) != arity or len(self.orders) != arity or any(x.dtype != FLOAT64 for x in operands):
            raise ArgumentError(f"{self.function}: takes {arity} operands of float64 and as many orders")
        if min(self.orders) < 0 or sum(self.orders) > (0 if self.function in _OWN_SLOPES else HIGHEST_ORDER):
            raise UnsupportedError(
                f"{self.function}: has no derivative of the orders {self.orders}",
                hint=f"take at most {HIGHEST_ORDER} derivatives, and the rest by differences",
            )
        return TensorType(self.broadcast_shape(operands), FLOAT64)

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        points, run = np.broadcast(*operands), functools.partial(evaluate, Machine(), self.function, self.orders)
        with np.errstate(all="ignore"):
            if points.size <= _MOST_ONE_BY_ONE:
                return np.reshape(np.array([run(point) for point in points], FLOAT64), points.shape)
            return np.array(np.broadcast_to(run([x[()] for x in operands]), points.shape), FLOAT64)

    def runs_compiled(self, *arrays: np.ndarray) -> bool:
        return np.broadcast(*arrays).size > _MOST_INTERPRETED


def special(function: str, *operands: Tensor | float, derivative: int | None = None) -> Tensor:
    """With broadcasting, in the dtype of the first tensor. `derivative` is an operand to differentiate in."""
    tensors = [convert(x, FLOAT64) for x in operands]
    shape = broadcast_shapes([x._data.shape for x in tensors], function)
    op = Special(function, tuple(int(at == derivative) for at in range(len(operands))))
    result = op(*[broadcasts_to(x, shape, function) for x in tensors])
    return cast(result, next(x.dtype for x in operands if isinstance(x, Tensor)))


def _rule(slope: Callable[..., Tensor], arity: int) -> Rule:
    """A partial of `Function`, which reads the names of its parameters."""
    rules: list[Rule] = [
        lambda out, x: slope(out, x),
        lambda out, x, y: slope(out, x, y),
        lambda out, x, y, z: slope(out, x, y, z),
    ]
    return rules[arity - 1]


def _next_order(op: Special, at: int, out: Tensor, *operands: Tensor) -> Tensor:
    return Special(op.function, tuple(n + (k == at) for k, n in enumerate(op.orders)))(*operands)


def _inverse_of(log_tail: str) -> Callable[..., Tensor]:
    """The slopes of the `out` for which `log_tail(*shapes, out)` is `log(p)`. No shape moves an end of the range."""

    def slope(op: Special, at: int, out: Tensor, *operands: Tensor) -> Tensor:
        *shapes, p = operands
        rate = special(log_tail, *shapes, out, derivative=len(shapes))
        if log_tail != "log_stdtr":
            rate = where(functools.reduce(minimum, shapes) < NARROW, rate, np.nan)
        if at == len(shapes):
            return 1 / rate / p
        return where(abs(out) == np.inf, 0, -special(log_tail, *shapes, out, derivative=at) / rate)

    return slope


def _lambert_slope(op: Special, at: int, out: Tensor, x: Tensor, y: Tensor, branch: Tensor) -> Tensor:
    """`exp(-w) / (1 + w)`, shared out by the equations of Cauchy and Riemann."""
    w = make_complex(special("lambertw_real", x, y, branch), special("lambertw_imag", x, y, branch))
    is_small = abs(w) < 1
    slope = where(is_small, exp(-w), w / make_complex(where(is_small, 1, x), y)) / (1 + w) * (1, 1j, 0)[at]
    return real(slope) if op.function == "lambertw_real" else imag(slope)


# An iteration's steps say little about its limit's derivatives, and expn's recurrences cancel.
_OWN_SLOPES: dict[str, Callable[..., Tensor]] = {
    "log_gammaincinv": _inverse_of("log_gammainc_exp"),
    "log_gammainccinv": _inverse_of("log_gammaincc_exp"),
    "logit_betaincinv": _inverse_of("log_betainc_expit"),
    "stdtrit": _inverse_of("log_stdtr"),
    "lambertw_real": _lambert_slope,
    "lambertw_imag": _lambert_slope,
    "expn": lambda op, at, out, n, x: -op(n - 1, x) if at else n * 0,
}
