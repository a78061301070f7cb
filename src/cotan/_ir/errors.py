"""cotan's exceptions. Each says what went wrong, on which of the user's lines, and the way out."""

import builtins
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cotan._ir.source import Source, user_source


class Error(Exception):
    """The base class of cotan's exceptions.

    Each is also one of Python's own, such as `ValueError`, `TypeError` or `IndexError`, so either class catches it.
    Its text is the message, then your line that caused it, then the hint.

    Attributes:
        message: What went wrong.
        hint: The way out, or None.
        source: Your line, or None if there is none.

    Example:
        >>> try:
        ...     ct.grad(ct.sin)(1)
        ... except ct.Error as error:
        ...     print(error.message, error.hint, isinstance(error, TypeError), sep="; ")
        grad: args[0] is int64[], which has no derivative; pass floats, or leave it out of what is differentiated; True
    """

    def __init__(self, message: str, hint: str | None = None, source: Source | None = None) -> None:
        super().__init__(message)
        self.message, self.hint, self.source = message, hint, source or user_source()

    def __str__(self) -> str:
        lines = [self.message, self.source and self.source.quoted(), self.hint and f"hint: {self.hint}"]
        return "\n  ".join(line for line in lines if line)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.hint, self.source)


class ShapeError(Error, ValueError):
    """Sizes or ranks that do not fit together. It is a `ValueError`.

    With symbolic sizes, it may come when compiled code runs, and not while it is traced.

    Example:
        >>> try:
        ...     ct.ones(2) + ct.ones(3)
        ... except ct.ShapeError as error:
        ...     print(error.message)
        add: the shapes [2] and [3] do not broadcast
    """


class TraceError(Error, TypeError):
    """A use of a tensor that needs a value which it does not have yet, or would lose its gradient. It is a `TypeError`.

    A traced tensor, as inside `jit`, `vmap` or a loop body, cannot decide a Python `if`: use `cond`, `where` or
    `njit`. A differentiated one cannot become a float or an ndarray: use cotan's functions, or `stop_gradient`.

    Example:
        >>> import math
        >>> try:
        ...     ct.grad(lambda x: math.exp(x))(1.0)
        ... except ct.TraceError as error:
        ...     print(error.message)
        turning this float64[] into a float would drop its gradient
    """


class LoopLimitError(Error, RuntimeError):
    """A `while_loop` whose condition still holds after `max_steps` steps. It is a `RuntimeError`.

    Example:
        >>> try:
        ...     ct.while_loop(lambda x: x > 0, lambda x: x + 1, 1.0, max_steps=10)
        ... except ct.LoopLimitError as error:
        ...     print(error.message)
        while_loop: the condition still holds after max_steps=10 steps
    """


class FormatError(Error, ValueError):
    """A file that is damaged, or is not of a format that cotan reads. It is a `ValueError`.

    Example:
        >>> ct.save_tree("weights.bin", {"w": np.ones(2)})
        >>> try:
        ...     ct.load("weights.bin")
        ... except ct.FormatError as error:
        ...     print(error.message)
        weights.bin: cannot tell the format from the suffix '.bin'
    """


class UnsupportedError(Error, NotImplementedError):
    """Something valid that cotan cannot do. It is a `NotImplementedError`.

    It is raised for Python that `njit` cannot compile, for a model that cannot be exported, and for a file with ops
    that cotan lacks, all of which it lists.

    Example:
        >>> try:
        ...     ct.jit(ct.sin, device="tpu")
        ... except ct.UnsupportedError as error:
        ...     print(error.message)
        jit: there is no back end for the device 'tpu'
    """

    file_nodes: Sequence[tuple[str, str]] = ()  # the op and the name of each node of a file that is the cause


class NestingError(UnsupportedError):
    """Trees, loops or transforms that are nested past the limit."""


class DTypeError(Error, TypeError):
    """A dtype, or a kind of argument, that the operation does not take."""


class ArgumentError(Error, ValueError):
    """An argument of the right kind with a value that makes no sense."""


class AxisError(ShapeError, IndexError):
    """An axis that the tensor does not have."""


class OutOfRangeError(Error, IndexError):
    """An index outside its axis."""


class PatternError(ArgumentError, IndexError):
    """Indices that do not describe a sparse matrix of their shape."""


class IntegerOverflowError(Error, OverflowError):
    """A Python number that the integer dtype which it meets cannot hold."""


class OutOfMemoryError(Error, builtins.MemoryError):
    """An allocation that failed."""


class DeviceError(Error, RuntimeError):
    """A GPU that is missing or has failed, or a tensor that is on the wrong device."""


class LinAlgError(Error, np.linalg.LinAlgError):
    """A singular or indefinite matrix."""


class NanError(Error, FloatingPointError):
    """A NaN made under `detect_nan`."""


class AliasWarning(UserWarning):
    """A tensor is read that NumPy would have changed through another name.

    Tensors are values, never views, so it has kept its old elements. The warning gives the lines of the write and of
    the read. `warnings.simplefilter("error", ct.AliasWarning)` makes it an error.

    Example:
        >>> import warnings
        >>> x = ct.zeros(3)
        >>> tail = x[1:]
        >>> x[2] = 5.0  # NumPy would change `tail` too
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     print(tail.sum())
        0.0
        >>> caught[0].category is ct.AliasWarning
        True
    """


# What a run-time check may raise, by the name that graphs store.
RUN_TIME_ERRORS: dict[str, type[Error]] = {
    "shape": ShapeError,
    "index": OutOfRangeError,
    "value": ArgumentError,
    "loop_limit": LoopLimitError,
    "linalg": LinAlgError,
    "nan": NanError,
    "overflow": IntegerOverflowError,
    "unsupported": UnsupportedError,
}


class PythonError(str):
    """A key of `RUN_TIME_ERRORS` which, in the process that made it, stands for the exception `build(*details)`."""

    build: Callable[..., BaseException]

    def __new__(cls, key: str, build: Callable[..., BaseException]) -> "PythonError":
        self = super().__new__(cls, key)
        self.build = build
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)
