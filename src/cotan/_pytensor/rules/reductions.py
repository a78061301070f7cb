"""Reductions, running sums and softmax."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

import cotan as ct
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL
from cotan._ir.errors import UnsupportedError
from cotan._ops.movement import reshape, transpose
from cotan._ops.reduction import reduce
from cotan._pytensor.rules.elementwise import COMBINERS
from cotan._pytensor.table import rule
from cotan._pytensor.values import tensor


@rule("CAReduce", "NonZeroDimsCAReduce")
def _reduce(node: Apply, value: Any) -> Tensor:
    op, name = node.op, type(node.op.scalar_op).__name__
    x = tensor(value, op.acc_dtype or node.outputs[0].dtype)
    axes = tuple(range(x.ndim) if op.axis is None else op.axis)
    if name in ("Maximum", "Minimum") and not getattr(op, "initial", False):
        return (ct.max if name == "Maximum" else ct.min)(x, axes)  # these raise for an empty axis
    if name in COMBINERS:
        return reduce(COMBINERS[name], x, axes)
    if name == "MulWithoutZeros":
        return ct.where(ct.any(x != 0, axes), reduce("multiply", ct.where(x == 0, 1, x), axes), 0)
    if name not in ("AND", "OR", "XOR"):
        raise UnsupportedError(f"{op}: there is no reduction by {name}", hint="write it as a scan")
    if x.dtype == BOOL and name != "XOR":
        return reduce("minimum" if name == "AND" else "maximum", x, axes)
    return getattr(np, f"bitwise_{name.lower()}").reduce(x, axis=axes)


@rule("Argmax")
def _argmax(node: Apply, value: Any) -> Tensor:
    x = tensor(value)
    axes = list(range(x.ndim) if node.op.axis is None else node.op.axis)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = *(shape_of(x)[axis] for axis in kept), sizes.product(shape_of(x)[axis] for axis in axes)
    return ct.argmax(reshape(transpose(x, kept + axes), shape), -1)


@rule("CumOp")
def _cumulative(node: Apply, x: Any) -> Tensor:
    return (ct.cumsum if node.op.mode == "add" else ct.cumprod)(tensor(x, node.outputs[0].dtype), node.op.axis)


@rule("Softmax", "LogSoftmax", folds=False)
def _softmax(node: Apply, value: Any) -> Tensor:
    x = tensor(value, node.outputs[0].dtype)
    axes = tuple(range(x.ndim)) if node.op.axis is None else node.op.axis
    return (ct.nn.softmax if type(node.op).__name__ == "Softmax" else ct.nn.log_softmax)(x, axes)


@rule("SoftmaxGrad")
def _softmax_gradient(node: Apply, seed: Any, softmax: Any) -> Tensor:
    weighted = tensor(seed) * tensor(softmax)
    return weighted - ct.sum(weighted, node.op.axis, keepdims=True) * tensor(softmax)
