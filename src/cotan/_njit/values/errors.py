"""Python's exceptions, raised when the code runs. Even a certain one may be on a path that is never taken."""

from collections.abc import Callable
from typing import Any, NoReturn

from cotan._core.tensor import Tensor
from cotan._ir.errors import Error, PythonError
from cotan._ir.source import user_source
from cotan._njit.compilation import current
from cotan._ops.checks import Assert
from cotan._ops.creation import constant


class Unreachable(Exception):
    """The path being traced ends here."""


def require(ok: Any, build: Callable[..., BaseException], message: str = "", *details: Tensor) -> None:
    """Raise `build(*details)` unless `ok`. Saved and exported programs, which have no Python, say `message`."""
    if not isinstance(ok, Tensor) and ok:
        return
    example, source = build(*[0] * len(details)), user_source()
    if not isinstance(ok, Tensor):
        current().failure = example.with_traceback(source and source.traceback())
    holds = ok if isinstance(ok, Tensor) else constant(False)
    kind = PythonError("index" if isinstance(example, IndexError) else "value", build)
    Assert(kind, f"{type(example).__qualname__}: {message or example} ({source})")(holds, holds, *details)
    if not isinstance(ok, Tensor):
        raise Unreachable


def check(ok: Any, kind: type[Exception], message: str) -> None:
    """One of the checks that Python makes by itself."""
    source = user_source()
    require(ok, lambda: kind(f"{message}\n  {source.quoted()}" if source else message), message)


def fail(kind: type[Exception], message: str) -> NoReturn:
    check(False, kind, message)
    raise Unreachable


def rethrow(error: BaseException) -> NoReturn:
    """Raise when the code runs what was raised while tracing."""
    if isinstance(error, Error):
        kind, fields = type(error), (error.message, error.hint, error.source)
        require(False, lambda: kind(*fields), error.message)
    kind_of, args = type(error), error.args
    require(False, lambda: kind_of(*args))
    raise Unreachable


def natively(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a pure function of constants now."""
    try:
        return function(*args, **kwargs)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        rethrow(error)
