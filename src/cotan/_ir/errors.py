"""cotan's exceptions. Each says what went wrong, on which of the user's lines, and the way out."""

import builtins
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cotan._ir.source import Source, user_source


class Error(Exception):
    """The base of every exception that cotan raises."""

    def __init__(self, message: str, hint: str | None = None, source: Source | None = None) -> None:
        super().__init__(message)
        self.message, self.hint, self.source = message, hint, source or user_source()

    def __str__(self) -> str:
        lines = [self.message, self.source and self.source.quoted(), self.hint and f"hint: {self.hint}"]
        return "\n  ".join(line for line in lines if line)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.hint, self.source)


class ShapeError(Error, ValueError):
    """Sizes or ranks that do not fit together."""


class TraceError(Error, TypeError):
    """A use of a traced or differentiated tensor that needs its value, or would lose its gradient."""


class LoopLimitError(Error, RuntimeError):
    """A `while_loop` that reached `max_steps`."""


class FormatError(Error, ValueError):
    """A damaged file."""


class UnsupportedError(Error, NotImplementedError):
    """Something valid that cotan cannot do."""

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
    """A tensor is read that NumPy would have changed through another name."""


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
