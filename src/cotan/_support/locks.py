"""Locks that a forked child can take, and a cached property that takes none."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

T = TypeVar("T")
_locks: "weakref.WeakSet[Any]" = weakref.WeakSet()


class cached_property(functools.cached_property[T]):
    """Python 3.11 locks a property for all instances at once, so two that read each other can deadlock."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def new_lock() -> "threading.RLock":
    """A reentrant lock that is free in a child, whichever other thread held it at the fork."""
    _locks.add(lock := threading.RLock())
    return lock


def _after_fork() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_after_fork)
