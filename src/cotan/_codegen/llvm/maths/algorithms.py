"""Printing `_special`'s algorithms, each as one function of a register of float64 that all its uses call."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from cotan._codegen.llvm.builder import F64, I64, Function, Operand, Val, unify
from cotan._codegen.llvm.maths.arithmetic import polynomial
from cotan._codegen.llvm.maths.exponential import exp, expm1
from cotan._codegen.llvm.maths.logarithm import log, log1p
from cotan._codegen.llvm.maths.power import hypot, power
from cotan._codegen.llvm.maths.trigonometric import atan, atan2, cos, sin
from cotan._codegen.units import KERNEL
from cotan._compiler.target import Target
from cotan._special.machine import Machine, Step
from cotan._special.table import ALGORITHMS, evaluate

_ELEMENTARY: dict[str, Callable[..., Val]] = {
    function.__name__: function for function in (atan, atan2, cos, exp, expm1, hypot, log, log1p, power, sin)
}
_WITH_RARE_OPERANDS = "cos", "sin", "power"  # which run as slow scalar code, so an idle lane must have none


def _operator(function: Callable[[Val, Val], Val], reflected: bool = False) -> Any:
    def method(self: _Lanes, other: Any) -> Any:
        if not isinstance(other, _Lanes | int | float):
            return NotImplemented
        operands = unify(self.val, _operand(other))
        return _Lanes(function(*(operands[::-1] if reflected else operands)))

    return method


class _Lanes:
    """A `Val` with all of an array's operators."""

    __slots__ = ("val",)

    def __init__(self, val: Val) -> None:
        self.val = val

    __add__, __radd__ = _operator(Val.__add__), _operator(Val.__add__, True)
    __sub__, __rsub__ = _operator(Val.__sub__), _operator(Val.__sub__, True)
    __mul__, __rmul__ = _operator(Val.__mul__), _operator(Val.__mul__, True)
    __truediv__, __rtruediv__ = _operator(Val.__truediv__), _operator(Val.__truediv__, True)
    __lt__, __le__, __eq__ = _operator(Val.__lt__), _operator(Val.__le__), _operator(Val.eq)
    __gt__, __ge__ = _operator(Val.__gt__), _operator(Val.__ge__)
    __and__, __or__ = _operator(Val.__and__), _operator(Val.__or__)

    def __neg__(self) -> _Lanes:
        return _Lanes(-self.val)

    def __invert__(self) -> _Lanes:
        return _Lanes(~self.val)

    def __abs__(self) -> _Lanes:
        return _Lanes(self.val.intrinsic("fabs"))

    def __bool__(self) -> bool:
        return bool(self.val)


def _operand(x: _Lanes | float) -> Operand:
    return x.val if isinstance(x, _Lanes) else x


class _Printer(Machine):
    """A branch is skipped, and a loop ends, when no lane needs it."""

    def __init__(self, fn: Function, target: Target) -> None:
        self.fn, self.target, self.lanes = fn, target, fn.result.lanes
        super().__init__()

    def _wide(self, x: _Lanes | float) -> Val:
        return (x.val if isinstance(x, _Lanes) else self.fn.const(x, F64)).splat(self.lanes)

    def constant(self, number: float) -> _Lanes:
        return _Lanes(self.fn.const(number, F64))

    def apply(self, function: str, *operands: _Lanes | float) -> _Lanes:
        if function in _WITH_RARE_OPERANDS:
            operands = tuple(self.select(self.active, x, 1.0) for x in operands)
        first, *rest = map(self._wide, operands)
        emit = _ELEMENTARY.get(function)
        return _Lanes(emit(self.target, first, *rest) if emit else first.intrinsic(function))

    def select(self, condition: _Lanes, on_true: _Lanes | float, on_false: _Lanes | float) -> _Lanes:
        return _Lanes(condition.val.select(self._wide(on_true), self._wide(on_false)))

    def polynomial(self, coefficients: Sequence[float], x: _Lanes) -> _Lanes:
        return _Lanes(polynomial(self.target, x.val, coefficients, serial=min(2, len(coefficients) - 1)))

    def entry(self, table: Sequence[float], count: _Lanes) -> _Lanes:
        address = self.fn.symbol(self.fn.module.data(struct.pack(f"<{len(table)}d", *table)))
        return _Lanes(address.offset(count.val.convert("fptosi", I64), F64).load(F64))

    def when(self, condition: _Lanes, compute: Callable[[], list[Any]]) -> list[Any]:
        with self.fn.when(condition.val.any()):
            results = [self.fn.variable(self._wide(x)) for x in compute()]
        # Unless it is frozen, what a skipped branch leaves could differ between two reads.
        return [_Lanes(x.get().frozen()) for x in results]

    def repeat(self, step: Step, state: list[Any], limit: int) -> tuple[list[Any], _Lanes]:
        fn, done = self.fn, self.fn.label()
        variables, running = [fn.variable(self._wide(x)) for x in state], fn.variable(self._wide(self.active))
        with fn.loop(0, limit) as index:
            count, known = _Lanes(index.convert("sitofp", F64)), [_Lanes(x.get()) for x in variables]
            following, goes_on = self.advance(step, count, known, _Lanes(running.get()))
            for variable, x in zip([*variables, running], [*following, goes_on]):
                variable.set(self._wide(x))
            fn.jump_if(~goes_on.val.any(), done)
        fn.enter(done)
        return [_Lanes(x.get()) for x in variables], _Lanes(running.get())


def call_algorithm(target: Target, name: str, *operands: Val) -> Val:
    """`name` is that of a `Special` op. Any number of lanes is cut, or filled up with copies, to whole registers."""
    fn, lanes = operands[0].fn, operands[0].type.lanes
    type = F64.times(1 if lanes == 1 else target.vector_bytes // 8)
    symbol = f"{name.replace('.', '_')}_{type.suffix}"
    if symbol not in fn.module:
        function, *orders = name.split(".")
        helper = Function(fn.module, type)
        parameters = [_Lanes(helper.parameter(type)) for _ in range(ALGORITHMS[function].arity)]
        printer = _Printer(helper, target)
        helper.ret(printer._wide(evaluate(printer, function, [*map(int, orders)] or [0] * len(operands), parameters)))
        fn.module.define(symbol, helper, "noinline" if target.is_gpu else f"noinline {KERNEL}", "internal")
    result = None
    for start in range(0, lanes, type.lanes):
        picks = [min(start + lane, lanes - 1) for lane in range(type.lanes)]
        part = fn.call(symbol, type, *(x.shuffle(picks) for x in operands))
        placed = part.shuffle([lane - start if 0 <= lane - start < type.lanes else -1 for lane in range(lanes)])
        merged = [*range(start), *range(lanes + start, 2 * lanes)]
        result = placed if result is None else result.shuffle(merged, placed)
    assert result is not None
    return result
