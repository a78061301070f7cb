"""What each thread is recording."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cotan._core.recording import Recording
    from cotan._core.trace import Trace
    from cotan._ir.graph import Node


class State(threading.local):
    trace: Trace | None = None  # the innermost function being traced
    tapes: tuple[Recording, ...] = ()  # those open within that trace
    unattached: tuple[Node, ...] = ()  # nodes with no results, built by hand, that wait for one to hang on
    detecting_nan = False
    nan_checking_tape: type[Recording]  # set along with `detecting_nan`
    busy = False  # any of the above, in one lookup for the fast paths
    most_elements: int | None = None  # in the result of an op that runs while a file's constants are folded
    device = "cpu"  # what the function being traced is compiled for

    def refresh(self) -> None:
        self.busy = self.trace is not None or bool(self.tapes) or self.detecting_nan


state = State()


@contextmanager
def recording_into(trace: Trace | None, tapes: tuple[Recording, ...] = ()) -> Iterator[None]:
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
