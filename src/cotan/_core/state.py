"""What each thread is recording."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np

from cotan._ir.graph import Node, Value
from cotan._ir.sizes import Size


# Tensors and primitives are built on this module, so it knows a tape and a trace only by what those ask of them.
class OpenTape(Protocol):
    """A `Recording`."""

    followed: set[object]

    def record(self, op: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None: ...

    def pass_over(self, op: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None: ...


class OpenTrace(Protocol):
    """A `Trace`."""

    parent: OpenTrace | None
    outer_tapes: tuple[OpenTape, ...]
    guards: dict[Size, None]
    origins: dict[Value, Value | Size]
    nodes: list[Node]
    finished: bool

    def value(self, x: Any) -> Value: ...

    def add(self, op: Any, inputs: Sequence[Any]) -> list[Any]: ...


class OpenNanTracker(Protocol):
    """A `NanTracker`."""

    def run(self, op: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]: ...

    def returned(self, results: Sequence[np.ndarray]) -> None: ...

    def converted(self, array: np.ndarray) -> None: ...

    def block(self) -> AbstractContextManager[None]: ...


class State(threading.local):
    trace: OpenTrace | None = None  # the innermost function being traced
    tapes: tuple[OpenTape, ...] = ()  # those open within that trace
    unattached: tuple[Node, ...] = ()  # nodes with no results, built by hand, that wait for one to hang on
    detecting_nan = False
    nan_checking_tape: Callable[[], Any]  # set along with `detecting_nan`
    nan_tracker: OpenNanTracker  # likewise
    busy = False  # any of the above, in one lookup for the fast paths
    most_elements: int | None = None  # in the result of an op that runs while a file's constants are folded
    numbers_steps: bool | None = None  # in a nest of `fori_loop`s that is being traced: are its indices sizes?
    device = "cpu"  # what the function being traced is compiled for

    def refresh(self) -> None:
        self.busy = self.trace is not None or bool(self.tapes) or self.detecting_nan


state = State()


@contextmanager
def recording_into(trace: OpenTrace | None, tapes: tuple[OpenTape, ...] = ()) -> Iterator[None]:
    """Send ops to `trace` and `tapes` alone. With neither, ops on real values just run."""
    outer = state.trace, state.tapes
    state.trace, state.tapes = trace, tapes
    state.refresh()
    try:
        yield
    finally:
        state.trace, state.tapes = outer
        state.refresh()


def jit_disabled() -> bool:
    return os.environ.get("COTAN_DISABLE_JIT", "0") not in ("", "0")
