"""Checks, branches, and ops that hold another op or a graph."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

import cotan as ct
from cotan._core.tensor import Tensor
from cotan._core.trace import trace_function
from cotan._ir.dtypes import BOOL, INT64
from cotan._ir.errors import PythonError
from cotan._ops.checks import Assert
from cotan._ops.elementwise import cast
from cotan._ops.movement import broadcast_to, reshape
from cotan._pytensor import values
from cotan._pytensor.rewriting import inner_graph
from cotan._pytensor.rules.broadcasting import common_shape
from cotan._pytensor.table import is_a, rule
from cotan._pytensor.translation import evaluate, evaluate_graph
from cotan._pytensor.values import tensor
from cotan._transforms.control.branch import apply_branches


@rule("CheckAndRaise", folds=False)
def _check(node: Apply, x: Any, *conditions: Any) -> Any:
    op, undecided = node.op, [tensor(ok, BOOL) for ok in conditions if not (values.is_known(ok) and ok)]
    if not undecided:
        return x
    holds = functools.reduce(Tensor.__and__, undecided)
    if getattr(op, "can_be_replaced_by_ninf", False) and x.dtype.kind == "f":
        return ct.where(holds, tensor(x), -math.inf)  # PyMC asks for this too, but not inside every inner graph
    error = PythonError("value", functools.partial(op.exc_type, op.msg))
    # It runs `always`, as `x` may be used for its shape alone.
    check = Assert(error, f"{op.exc_type.__name__}: {op.msg}", always=True)
    check(holds, holds)
    return x


@rule("IfElse", folds=False)
def _branch(node: Apply, condition: Any, if_true: Callable[[], list[Any]], if_false: Callable[[], list[Any]]) -> Any:
    if values.is_known(condition):
        return if_true() if condition else if_false()

    def parts_of(side: Callable[[], list[Any]]) -> list[Tensor]:
        return values.all_parts(side(), node.outputs)

    sides = [trace_function(functools.partial(parts_of, side), []) for side in (if_false, if_true)]
    return values.from_all_parts(apply_branches(cast(tensor(condition, BOOL), INT64), sides), node.outputs)


@rule("OpFromGraph", "pymc.SymbolicRandomVariable", shaping=slice(None), folds=False)
def _inlined(node: Apply, *inputs: Any) -> list[Any]:
    # PyTensor's own special functions are written in their stable forms already.
    is_stable = is_a(node.op, "FusibleSymbolicOp")
    return evaluate_graph(node.op.fgraph if is_stable else inner_graph(node.op), inputs)


@rule("Blockwise", shaping=slice(1, None), folds=False)
def _blockwise(node: Apply, *inputs: Any) -> list[Any]:
    op, rank = node.op, node.op.batch_ndim(node)
    batch = common_shape(node, inputs, rank)
    if is_a(op.core_op, "Dot") and not all(map(values.is_known, inputs)) and {x.ndim for x in inputs} == {rank + 2}:
        return [ct.matmul(*[tensor(x, node.outputs[0].dtype) for x in inputs])]
    operands = [x.type.clone(shape=x.type.shape[rank:])() for x in node.inputs]
    core = functools.partial(evaluate, operands, op.core_op.make_node(*operands).outputs)
    return [_spread(y, batch) for y in _mapped(core, list(inputs), rank)]


def _mapped(core: Callable[[Sequence[Any]], list[Any]], inputs: list[Any], rank: int) -> list[Any]:
    """`core` over the first `rank` axes. What is the same all along one is not mapped, so it may stay known."""
    if not rank:
        return core(inputs)
    varies = [_varies(x) for x in inputs]
    shared = [None if has else _first(x) for x, has in zip(inputs, varies)]

    def lane(*mapped: Tensor) -> list[Any]:
        given = iter(mapped)
        return _mapped(core, [next(given) if has else x for x, has in zip(shared, varies)], rank - 1)

    if True not in varies:
        return [y[None] for y in lane()]
    return ct.vmap(lambda *xs: list(map(tensor, lane(*xs))))(*[tensor(x) for x, has in zip(inputs, varies) if has])


def _varies(x: Any) -> bool:
    return values.shape(values.without_repeats(x) if values.is_known(x) else x)[0] != 1


def _first(x: Any) -> Any:
    return np.asarray(x[0]) if values.is_known(x) else reshape(tensor(x), values.shape(x)[1:])


def _spread(y: Any, batch: tuple[Any, ...]) -> Any:
    shape = (*batch, *values.shape(y)[len(batch) :])
    return y if shape == values.shape(y) else broadcast_to(tensor(y), shape)
