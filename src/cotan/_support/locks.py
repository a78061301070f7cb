"""Locks that a forked child can take, and a cached property that takes none."""

import threading
import weakref

from cotan._support.forks import register_at_fork
from cotan._support.private_apis import cached_property as cached_property
from cotan._support.private_apis import reset_lock

_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()


def new_lock() -> "threading.RLock":
    """A reentrant lock that is free in a child, whichever other thread held it at the fork."""
    _locks.add(lock := threading.RLock())
    return lock


def _after_fork() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            reset_lock(lock)


register_at_fork(after_in_child=_after_fork)
