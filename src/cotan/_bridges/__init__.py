"""`to_torch` and `to_jax`: a function written for cotan, as one of another library's arrays."""

from collections.abc import Callable
from typing import Any

from cotan._ir.errors import ArgumentError


def to_torch(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function written for cotan, and make it a function of PyTorch's CPU tensors.

    Autograd, `torch.func` and `torch.compile` see it as one op, with derivatives of any order. Contiguous tensors are
    read in place.

    Args:
        fun: Anything that `jit` takes, an `njit` function included. It cannot change its arguments.

    Returns:
        A function of trees of PyTorch's tensors. Floats are passed as tensors are. Any other argument, such as an int
        or a string, is part of the program. It must be hashable, and each new value compiles again.

    Raises:
        ValueError: If `fun` is no function.
        Error: When called with a tensor on another device.

    Example:
        >>> import torch
        >>> x = torch.ones(3, requires_grad=True)
        >>> ct.to_torch(ct.cumsum)(x).sum().backward()
        >>> x.grad
        tensor([3., 2., 1.])
    """
    from cotan._bridges.torch import bridged

    return bridged(_function(fun, "to_torch"))


def to_jax(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function written for cotan, and make it a function of JAX's arrays on the CPU.

    `jax.jit`, `jax.vmap` and JAX's derivatives of any order see it as one op. Under `jax.jit` each call goes through
    Python, so it suits work that takes well over 100 microseconds.

    Args:
        fun: Anything that `jit` takes, an `njit` function included. It cannot change its arguments.

    Returns:
        A function of trees of JAX's arrays. Floats are passed as arrays are. Any other argument, such as an int or a
        string, is part of the program. It must be hashable, and each new value compiles again.

    Raises:
        ValueError: If `fun` is no function.
        ShapeError: When called, if the size of a result depends on data.

    Example:
        >>> import jax
        >>> print(jax.grad(lambda x: ct.to_jax(ct.cumsum)(x).sum())(jax.numpy.ones(3)))
        [3. 2. 1.]
    """
    from cotan._bridges.jax import bridged

    return bridged(_function(fun, "to_jax"))


def _function(fun: Callable[..., Any], context: str) -> Callable[..., Any]:
    if not callable(fun):
        raise ArgumentError(f"{context}: takes a function, not {type(fun).__name__}")
    return fun
