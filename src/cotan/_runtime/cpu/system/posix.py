"""Linux and macOS."""

import math
import mmap
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cotan._codegen.llvm.builder import I32, I64, PTR, VOID, Function, Val
from cotan._runtime.cpu.system.interface import Folder, System

assert sys.platform != "win32"  # for type checkers

_IS_LINUX = sys.platform == "linux"
_MADV_HUGEPAGE, _MREMAP_MAYMOVE, _PROT_NONE = 14, 1, 0
_FUTEX_WAIT_PRIVATE, _FUTEX_WAKE_PRIVATE, _UL_COMPARE_AND_WAIT = 128, 129, 1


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


def _null_if_failed(mapping: Val) -> Val:
    return mapping.convert("ptrtoint", I64).eq(-1).select(0, mapping)


class Posix(System):
    is_x86 = os.uname().machine == "x86_64"
    has_jitlink, triple_suffix = True, ""
    can_remap = _IS_LINUX

    def c_functions(self) -> dict[str, int]:
        return {}

    def usable_cores(self, root: Path = Path("/")) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        quotas = [
            *_cgroup_numbers("", "cpu.max", root=root),
            *_cgroup_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", root=root),
        ]
        return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])

    def usable_memory(self, root: Path = Path("/")) -> int:
        limits = [
            *_cgroup_numbers("", "memory.max", root=root),
            *_cgroup_numbers("memory", "memory.limit_in_bytes", root=root),
        ]
        return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])

    def start_threads(self, body: Val, first: Val, stop: Val, stack_bytes: int) -> None:
        fn = body.fn
        set_mask = fn.const(signal.SIG_SETMASK, I32)
        everything, saved, attributes, handle = (fn.alloca("[128 x i8]", 16) for _ in range(4))
        fn.call("sigfillset", I32, everything)
        fn.call("pthread_sigmask", I32, set_mask, everything, saved)
        fn.call("pthread_attr_init", I32, attributes)
        fn.call("pthread_attr_setstacksize", I32, attributes, fn.const(stack_bytes))
        with fn.loop(first, stop) as number:
            fn.call("pthread_create", I32, handle, attributes, body, number)
        fn.call("pthread_attr_destroy", I32, attributes)
        fn.call("pthread_sigmask", I32, set_mask, saved, fn.const(0, PTR))

    def thread_id(self, fn: Function) -> Val:
        return fn.call("pthread_self", I64)

    def _futex(self, flag: Val, operation: int) -> None:
        fn = flag.fn
        number = fn.const(202 if self.is_x86 else 98)
        fn.call("syscall", I64, number, flag, fn.const(operation), fn.const(1), fn.const(0, PTR))

    def wait(self, flag: Val) -> None:
        fn = flag.fn
        if _IS_LINUX:
            self._futex(flag, _FUTEX_WAIT_PRIVATE)
        else:
            fn.call("__ulock_wait", I32, fn.const(_UL_COMPARE_AND_WAIT, I32), flag, fn.const(1), fn.const(0, I32))

    def wake(self, flag: Val) -> None:
        fn = flag.fn
        if _IS_LINUX:
            self._futex(flag, _FUTEX_WAKE_PRIVATE)
        else:
            fn.call("__ulock_wake", I32, fn.const(_UL_COMPARE_AND_WAIT, I32), flag, fn.const(0))

    def yield_core(self, fn: Function) -> None:
        fn.call("sched_yield", I32)

    def sleep(self, fn: Function, microseconds: int) -> None:
        fn.call("usleep", I32, fn.const(microseconds, I32))

    def nanoseconds(self, fn: Function) -> Val:
        timespec = fn.alloca("[2 x i64]")
        fn.call("clock_gettime", I32, fn.const(time.CLOCK_MONOTONIC, I32), timespec)
        return timespec.load(I64) * 10**9 + timespec.offset(8).load(I64)

    def allocate(self, size: Val, alignment: int) -> Val:
        return size.fn.call("aligned_alloc", PTR, size.like(alignment), size)

    def free(self, base: Val) -> None:
        base.fn.call("free", VOID, base)

    def map(self, length: Val) -> Val:
        fn = length.fn
        numbers = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1
        options = (fn.const(number, I32) for number in numbers)
        return _null_if_failed(fn.call("mmap", PTR, fn.const(0, PTR), length, *options, fn.const(0)))

    def unmap(self, base: Val, length: Val) -> None:
        base.fn.call("munmap", I32, base, length)

    def forbid(self, base: Val, length: Val) -> None:
        base.fn.call("mprotect", I32, base, length, base.fn.const(_PROT_NONE, I32))

    def remap(self, base: Val, length: Val, new_length: Val) -> Val:
        fn = base.fn
        return _null_if_failed(fn.call("mremap", PTR, base, length, new_length, fn.const(_MREMAP_MAYMOVE, I32)))

    def prefer_huge_pages(self, base: Val, length: Val) -> None:
        if _IS_LINUX:
            base.fn.call("madvise", I32, base, length, base.fn.const(_MADV_HUGEPAGE, I32))

    def require_private(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise PermissionError("another user could have written this code")

    @contextmanager
    def private_folder(self, path: str) -> Iterator[Folder]:
        """A descriptor, so that the folder cannot be swapped once it is checked."""
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            self.require_private(descriptor)
            yield Folder("", descriptor)
        finally:
            os.close(descriptor)

    def replace(self, draft: Path, target: Path) -> None:
        draft.replace(target)
