"""Elementwise activations."""

import math

from numpy.typing import ArrayLike

from cotan._array.operands import real_operand
from cotan._core.tensor import Tensor
from cotan._ops import functions
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast, where

__all__ = ["elu", "gelu", "leaky_relu", "log_sigmoid", "relu", "sigmoid", "silu", "softplus"]


def relu(x: ArrayLike, cutoff: ArrayLike = 0) -> Tensor:
    """`x` above the cutoff, else 0. NaN stays NaN."""
    x = as_tensor(x)
    return where(x <= cutoff, 0, x)


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Tensor:
    """`x` above 0, else `negative_slope * x`."""
    x = as_tensor(x)
    return where(x > 0, x, negative_slope * x)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Tensor:
    """`x` above 0, else `alpha * (exp(x) - 1)`."""
    x, dtype = real_operand(x, "elu")
    return cast(where(x > 0, x, alpha * functions.expm1(where(x > 0, 0, x))), dtype)


def sigmoid(x: ArrayLike) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    x, dtype = real_operand(x, "sigmoid")
    return cast(functions.sigmoid(x), dtype)


def silu(x: ArrayLike) -> Tensor:
    """`x * sigmoid(x)`."""
    x, dtype = real_operand(x, "silu")
    return cast(x * functions.sigmoid(x), dtype)


def softplus(x: ArrayLike) -> Tensor:
    """`log(1 + exp(x))`, without overflow."""
    x, dtype = real_operand(x, "softplus")
    return cast(functions.logaddexp(x, 0), dtype)


def log_sigmoid(x: ArrayLike) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    x, dtype = real_operand(x, "log_sigmoid")
    return cast(-functions.logaddexp(-x, 0), dtype)


def gelu(x: ArrayLike, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution function at `x`, or with `approximate` its tanh form."""
    x, dtype = real_operand(x, "gelu")
    if not approximate:
        return cast(0.5 * x * functions.erfc(x * -math.sqrt(0.5)), dtype)
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and does not cancel
    return cast(x * functions.sigmoid(x * (slope + slope * 0.044715 * (x * x))), dtype)
