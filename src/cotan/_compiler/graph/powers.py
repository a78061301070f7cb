"""A base that is raised to a table of small whole numbers, as in `t[:, None] ** arange(n)`."""

import functools
import operator
from typing import Any

import numpy as np

from cotan._core.tensor import Tensor, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, FLOAT64
from cotan._ir.graph import Value
from cotan._ir.interpreter import evaluate
from cotan._ops.creation import LITERAL_LIMIT, Constant, Iota, constant
from cotan._ops.elementwise import Cast, Elementwise, elementwise, where
from cotan._ops.movement import Reshape, Slice

_LIMIT = 30  # the first exponent with four rounded factors, whose product would pass the error that `pow` may have


def power_by_table(base: Tensor, exponent: Tensor, out_size: sizes.Size) -> Tensor | None:
    """`x ** 13` is `x * x**4 * x**8`, and all the exponents that one `x` meets share those few factors.

    The factors are true powers, since each squaring would double the error so far.
    """
    if base.dtype not in (FLOAT32, FLOAT64) or sizes.estimate(out_size) < 3 * sizes.estimate(type_of(base).size):
        return None
    table = _known(exponent._data, depth=6)
    if table is None or not table.any() or not np.isin(table, range(_LIMIT)).all():
        return None
    factors = []
    for step in (1, 2, 4, 8, 16):
        if (is_set := table.astype(int) & step != 0).any():
            factor = base if step == 1 else base * base if step == 2 else elementwise("power", base, step)
            factors.append(where(constant(is_set), factor, 1))
    return functools.reduce(operator.mul, factors)


def _known(value: Value, depth: int) -> np.ndarray | None:
    """The elements of a small tensor that is a few ops away from constants and ranges."""
    node, size = value.node, value.type.size
    if node is None or not depth or not isinstance(size, int) or size > LITERAL_LIMIT:
        return None
    if not isinstance(node.op, (Constant, Iota, Reshape, Slice, Cast, Elementwise)) or node.op.symbols:
        return None
    operands: list[Any] = [_known(x, depth - 1) for x in node.inputs]
    if any(x is None for x in operands) or (node.op == Elementwise("power") and value.dtype.kind == "i"):
        return None  # that one may raise
    with np.errstate(all="ignore"):
        return evaluate(node.op, operands)[0]
