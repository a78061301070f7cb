"""Elementwise activations."""

import math

from numpy.typing import ArrayLike

from cotan._array.arguments import real_operand
from cotan._core.tensor import Tensor
from cotan._ops import functions
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import cast, where

# `ct.kernel` takes these by bare name.
__all__ = ["elu", "gelu", "leaky_relu", "log_sigmoid", "relu", "sigmoid", "silu", "softplus"]


def relu(x: ArrayLike, cutoff: ArrayLike = 0) -> Tensor:
    """Keep the elements above a cutoff, and set the others to 0. NaN stays NaN.

    Args:
        x: Real numbers.
        cutoff: The largest value that becomes 0. The gradient there is 0.

    Returns:
        A tensor like `x`.

    Example:
        >>> print(ct.nn.relu([-1.0, 0.5, 2.0]), ct.nn.relu([-1.0, 0.5, 2.0], cutoff=1))
        [0.  0.5 2. ] [0. 0. 2.]
    """
    x = as_tensor(x)
    return where(x <= cutoff, 0, x)


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Tensor:
    """Keep the elements above 0, and scale down the others.

    Args:
        x: Real numbers.
        negative_slope: The factor of the others. It is also the gradient at 0.

    Returns:
        A tensor in the shape of `x`.

    Example:
        >>> print(ct.nn.leaky_relu([-2.0, 3.0], 0.1))
        [-0.2  3. ]
    """
    x = as_tensor(x)
    return where(x > 0, x, negative_slope * x)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Tensor:
    """Compute the exponential linear unit: `x` above 0, and `alpha * (exp(x) - 1)` elsewhere.

    Args:
        x: Real numbers.
        alpha: How far below 0 the result can go.

    Returns:
        Floats in the shape of `x`.

    Example:
        >>> print(ct.nn.elu([-np.inf, 0.0, 2.0]))
        [-1.  0.  2.]
    """
    x, dtype = real_operand(x, "elu")
    return cast(where(x > 0, x, alpha * functions.expm1(where(x > 0, 0, x))), dtype)


def sigmoid(x: ArrayLike) -> Tensor:
    """Compute the logistic function, `1 / (1 + exp(-x))`.

    Args:
        x: Real numbers.

    Returns:
        Floats from 0 to 1, in the shape of `x`.

    Example:
        >>> print(ct.nn.sigmoid([-np.inf, 0.0, np.inf]))
        [0.  0.5 1. ]
    """
    x, dtype = real_operand(x, "sigmoid")
    return cast(functions.sigmoid(x), dtype)


def silu(x: ArrayLike) -> Tensor:
    """Compute `x * sigmoid(x)`, which is also called swish.

    Args:
        x: Real numbers.

    Returns:
        Floats in the shape of `x`.

    Example:
        >>> print(ct.nn.silu([-1.0, 0.0, 1.0]).round(3))
        [-0.269  0.     0.731]
    """
    x, dtype = real_operand(x, "silu")
    return cast(x * functions.sigmoid(x), dtype)


def softplus(x: ArrayLike) -> Tensor:
    """Compute `log(1 + exp(x))` without overflow.

    Args:
        x: Real numbers.

    Returns:
        Floats in the shape of `x`.

    Example:
        >>> ct.nn.softplus([0.0, 1000.0]).round(3).tolist()
        [0.693, 1000.0]
    """
    x, dtype = real_operand(x, "softplus")
    return cast(functions.logaddexp(x, 0), dtype)


def log_sigmoid(x: ArrayLike) -> Tensor:
    """Compute `log(sigmoid(x))` without underflow.

    Args:
        x: Real numbers.

    Returns:
        Floats in the shape of `x`.

    Example:
        >>> ct.nn.log_sigmoid([-1000.0, 0.0]).round(3).tolist()
        [-1000.0, -0.693]
    """
    x, dtype = real_operand(x, "log_sigmoid")
    return cast(-functions.logaddexp(-x, 0), dtype)


def gelu(x: ArrayLike, approximate: bool = False) -> Tensor:
    """Compute the Gaussian error linear unit: `x` times the standard normal distribution function at `x`.

    Args:
        x: Real numbers.
        approximate: Whether to use the form with `tanh`, as GPT-2 does. JAX's default is True.

    Returns:
        Floats in the shape of `x`.

    Example:
        >>> print(ct.nn.gelu(1.0).round(4), ct.nn.gelu(1.0, approximate=True).round(4))
        0.8413 0.8412
    """
    x, dtype = real_operand(x, "gelu")
    if not approximate:
        return cast(0.5 * x * functions.erfc(x * -math.sqrt(0.5)), dtype)
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and does not cancel
    return cast(x * functions.sigmoid(x * (slope + slope * 0.044715 * (x * x))), dtype)
