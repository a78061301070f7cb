"""Turning Python's and NumPy's errors into cotan's, where they leave a transform and would hide their cause."""

import sys

from cotan._core.state import state
from cotan._ir.errors import NestingError, TraceError


def raise_the_cause(error: BaseException | None) -> None:
    """Raise a clearer error in place of `error`, if there is one."""
    # When `array[i] = x` cannot convert x, NumPy says "setting an array element with a sequence".
    if type(error) is ValueError and isinstance(error.__cause__, TraceError):
        raise error.__cause__ from None
    if isinstance(error, RecursionError) and state.trace is None and not state.tapes:  # the outermost one reports it
        raise NestingError(
            "loops, branches, transforms and calls are nested more deeply than "
            f"Python's recursion limit of {sys.getrecursionlimit()} frames allows",
            hint="both sides of ct.cond are traced, so write a recursion as ct.while_loop and a chain of branches "
            "as ct.switch; if the depth is meant, call sys.setrecursionlimit",
        ) from None


class _ClearErrors:
    """A context that calls `raise_the_cause`."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            raise_the_cause(error)


clear_errors = _ClearErrors()
