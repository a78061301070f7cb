"""The state that all programs in the process share, and the limits that the system sets on it."""

import functools
import math
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cotan._codegen.llvm.builder import Function
from cotan._runtime.cpu.native import View, permanent, record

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


def _cgroup_numbers(controller: str, *names: str, root: Path) -> Iterator[list[int]]:
    """The numbers in the files `names`, for each control group above this process that sets them."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):  # version 2 has the one controller ""
                # A container may see its own group at the top, under none of the names in the path.
                for level in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
                    folder = root / "sys/fs/cgroup" / controller / level
                    with suppress(OSError, ValueError):  # no limit is no file, "max" or -1
                        numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
                        if min(numbers) > 0:
                            yield numbers


def usable_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        *_cgroup_numbers("", "cpu.max", root=root),
        *_cgroup_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", root=root),
    ]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory(root: Path = Path("/")) -> int:
    limits = [
        *_cgroup_numbers("", "memory.max", root=root),
        *_cgroup_numbers("memory", "memory.limit_in_bytes", root=root),
    ]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])


@functools.cache
def initialise() -> None:
    memory = usable_memory()
    state.memory_limit = memory - memory // 8  # the rest of the process needs some too
    state.spare_limit = min(memory // 16, 512 << 20)
    state.main_thread = threading.main_thread().ident


def _after_fork() -> None:
    state.calls, state.main_thread = 0, threading.get_ident()


os.register_at_fork(after_in_child=_after_fork)
