"""Recognising integer tensors that are formulas in sizes and loop indices.

In `fori_loop(3, n, body, x)` the tensor `i - 3` is the size `t`, with `t < n - 3`. So `x[i - 3 : i]` is known to be in
range and to have three elements, and needs no check, no wrapping and no memory sized while the code runs.
"""

import operator
from collections.abc import Callable

from cotan._core.state import state
from cotan._core.tensor import Tensor
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.graph import Value
from cotan._ir.sizes import Size
from cotan._ops.creation import Constant, SizeValue
from cotan._ops.elementwise import Elementwise
from cotan._ops.movement import Identity

_MOST_VALUES = 64  # that are looked at for one formula


def _quotient(size: Size, divisor: Size) -> Size | None:
    """Sizes cancel `i // i` to 1, but a tensor divided by 0 is 0."""
    quotient = sizes.floordiv(size, divisor)
    if sizes.provably_different(divisor, 0):
        return quotient
    symbol = sizes.as_symbol(divisor)
    return quotient if symbol is not None and sizes.substitute(quotient, {symbol: 0}) == 0 else None


_FUNCTIONS: dict[str, Callable[..., Size | None]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "negative": operator.neg,
    "multiply": operator.mul,
    "minimum": sizes.minimum,
    "maximum": sizes.maximum,
    "floor_divide": _quotient,
    "remainder": sizes.mod,
}


def known_size(x: Tensor) -> Size | None:
    """The formula of an int64 scalar that is being traced, if it has one. It may be negative."""
    if state.trace is None or not isinstance(x._data, Value):
        return None
    origins, budget = state.trace.origins, _MOST_VALUES

    def formula(value: Value) -> Size | None:
        nonlocal budget
        budget -= 1
        if budget < 0 or value.type != ((), INT64) or value.scope is None:
            return None
        if value.node is None:
            origin = origins.get(value)
            return formula(origin) if isinstance(origin, Value) else origin
        op = value.node.op
        if isinstance(op, (Constant, SizeValue)):
            return _if_safe(int(op.value.array) if isinstance(op, Constant) else op.size)
        if isinstance(op, Identity):
            return formula(value.node.inputs[0])
        if not isinstance(op, Elementwise) or op.function not in _FUNCTIONS:
            return None
        operands = [size for size in map(formula, value.node.inputs) if size is not None]
        result = _FUNCTIONS[op.function](*operands) if len(operands) == len(value.node.inputs) else None
        return None if result is None else _if_safe(result)

    return formula(x._data)


def _if_safe(size: Size) -> Size | None:
    """Proofs are about integers, and tensors wrap. So a hash such as `i * 6364136223846793005` is left out."""
    limits = {0: 1 << 48, 1: 1 << 16, 2: 16}  # of a term's coefficient, by its degree
    for monomial, coefficient in sizes.terms_of(size):
        is_simple = len(monomial) < 2 or all(isinstance(atom, sizes.Symbol) for atom in monomial)
        if not is_simple or len(set(monomial)) < len(monomial) or abs(coefficient) > limits.get(len(monomial), 0):
            return None
    return size
