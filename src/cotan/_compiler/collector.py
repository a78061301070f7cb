"""Pausing Python's cycle collector, which would spend a tenth of a compilation on objects that are all still alive."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from cotan._support.forks import register_at_fork

_pauses: list[None] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    gc.disable()
    try:
        yield
    finally:
        _resume()


def _resume() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


register_at_fork(after_in_child=_resume)  # the thread that paused it does not live on in the child
