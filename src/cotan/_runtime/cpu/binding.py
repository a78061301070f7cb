"""llvmlite, imported at its first use and used by one caller at a time.

That caller may have helper threads, each with a context and a target machine of its own, as LLVM requires.
"""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from cotan._support.forks import register_at_fork

if TYPE_CHECKING:
    from llvmlite.binding import ModuleRef

_lock = threading.RLock()
_postponed: deque[Callable[[], None]] = deque()
# A child must not inherit LLVM in the middle of another thread's work.
register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def _initialised() -> ModuleType:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding


@contextmanager
def locked_llvm() -> Iterator[ModuleType]:
    with _lock:
        yield _initialised()
        _catch_up()


def when_free(work: Callable[[], None]) -> None:
    """Do `work` under the lock, now or later. A finaliser cannot wait: the lock's holder may wait for its thread."""
    _postponed.append(work)
    if _lock.acquire(blocking=False):
        try:
            _catch_up()
        finally:
            _lock.release()


def _catch_up() -> None:
    while _postponed:
        _postponed.popleft()()


@contextmanager
def parsed(llvm: ModuleType, ir: str) -> Iterator[ModuleRef]:
    """A verified module in a context of its own, since a context keeps every constant it has seen."""
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        module.verify()
        yield module
