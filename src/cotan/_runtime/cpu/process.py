"""The state that all programs in the process share."""

import functools
import threading

from cotan._codegen.llvm.builder import Function
from cotan._runtime.cpu.native import View, permanent, record
from cotan._runtime.cpu.system import system
from cotan._support.forks import register_at_fork

SYMBOL = "cotan_process"
Process = record(
    "threads "  # the pool's size for the calls now running
    "wanted_threads "  # becomes `threads` when no call is running
    "calls "  # now running; changed under the GIL
    "main_thread "  # the only one on which Python handles signals
    "memory_limit held_bytes "  # of all slots and large results
    "spare_limit spare_bytes"  # of the dead results kept for reuse
)
state = Process.from_address(permanent(128))


def view(fn: Function) -> View:
    return View(Process, fn.symbol(SYMBOL))


@functools.cache
def initialise() -> None:
    memory = system.usable_memory()
    state.memory_limit = memory - memory // 8  # the rest of the process needs some too
    state.spare_limit = min(memory // 16, 512 << 20)
    state.main_thread = threading.main_thread().ident


def _after_fork() -> None:
    state.calls, state.main_thread = 0, threading.get_ident()


register_at_fork(after_in_child=_after_fork)
