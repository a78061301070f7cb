"""llvmlite, imported at its first use and used by one thread at a time."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_lock = threading.RLock()
# A child must not inherit LLVM in the middle of another thread's work.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def _initialised() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


@contextmanager
def locked_llvm() -> Iterator[Any]:
    with _lock:
        yield _initialised()


@contextmanager
def parsed(ir: str) -> Iterator[Any]:
    """A verified module in a context of its own, since a context keeps every constant it has seen."""
    with locked_llvm() as llvm, llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        module.verify()
        yield module
