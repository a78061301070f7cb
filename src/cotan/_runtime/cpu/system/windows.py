"""Windows 10 and later."""

import ctypes
import functools
import os
import sys
import sysconfig
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from cotan._codegen.llvm.builder import F64, I32, I64, PTR, VOID, Function, Val
from cotan._runtime.cpu.native import record
from cotan._runtime.cpu.system import windows_access
from cotan._runtime.cpu.system.interface import Folder, System

assert sys.platform == "win32"  # for type checkers

# Several libraries in one process may each have a `free` or a `pow`, and LLVM would take the last one loaded.
_LIBRARIES = {
    "ucrtbase": "_aligned_free _aligned_malloc _beginthreadex calloc free malloc memcmp memcpy memmove memset "
    "ceil ceilf cos exp2 floor floorf fma fmaf fmod fmodf ldexp lgamma pow rint rintf round sin sqrt sqrtf tan trunc "
    "truncf",
    "api-ms-win-core-synch-l1-2-0": "WaitOnAddress WakeByAddressSingle",
    "ntdll": "__chkstk",
}
_STACK_SIZE_IS_A_RESERVATION = 0x10000
_INFINITE = -1
_TIMER_HIGH_RESOLUTION, _TIMER_ALL_ACCESS = 0x2, 0x1F0003
_MEM_COMMIT_AND_RESERVE, _MEM_RELEASE, _PAGE_NOACCESS, _PAGE_READWRITE = 0x3000, 0x8000, 0x1, 0x4
_REPLACE_DELAYS = 0.01, 0.03, 0.1, 0.3, 0.6  # seconds

# MEMORYSTATUSEX. The low half of its first word is its own size.
_MemoryStatus = record("size physical free_physical paged free_paged virtual free_virtual reserved")
_kernel32 = ctypes.WinDLL("kernel32")


@functools.cache
def _addresses() -> dict[str, int]:
    libraries = {ctypes.CDLL(library): names.split() for library, names in _LIBRARIES.items()}
    functions = {name: library[name] for library, names in libraries.items() for name in names}
    return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}


class Windows(System):
    is_x86 = sysconfig.get_platform() == "win-amd64"
    # ELF objects that follow Windows's calling convention. COFF ones need an image base, which only a DLL has.
    has_jitlink, triple_suffix = False, "-elf"

    def c_functions(self) -> dict[str, int]:
        return _addresses()

    def usable_cores(self) -> int:
        """Those of one processor group, which is where Windows 10 keeps a process's threads."""
        own, everyones, this_process = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p(-1)
        _kernel32.GetProcessAffinityMask(this_process, ctypes.byref(own), ctypes.byref(everyones))
        return own.value.bit_count() or os.cpu_count() or 1  # the mask is 0 if the threads span several groups

    def usable_memory(self) -> int:
        status = _MemoryStatus(size=ctypes.sizeof(_MemoryStatus))
        if not _kernel32.GlobalMemoryStatusEx(ctypes.byref(status)):
            raise ctypes.WinError()
        return status.physical

    def start_threads(self, body: Val, first: Val, stop: Val, stack_bytes: int) -> None:
        fn = body.fn
        null, stack, flags = fn.const(0, PTR), fn.const(stack_bytes, I32), fn.const(_STACK_SIZE_IS_A_RESERVATION, I32)
        with fn.loop(first, stop) as number:
            thread = fn.call("_beginthreadex", PTR, null, stack, body, number, flags, null)
            with fn.when(thread.ne(0)):
                fn.call("CloseHandle", I32, thread)

    def thread_id(self, fn: Function) -> Val:
        return fn.call("GetCurrentThreadId", I32).convert("zext", I64)

    def wait(self, flag: Val) -> None:
        fn = flag.fn
        fn.call("WaitOnAddress", I32, flag, fn.variable(fn.const(1)).address, fn.const(8), fn.const(_INFINITE, I32))

    def wake(self, flag: Val) -> None:
        flag.fn.call("WakeByAddressSingle", VOID, flag)

    def yield_core(self, fn: Function) -> None:
        fn.call("SwitchToThread", I32)

    def sleep(self, fn: Function, microseconds: int) -> None:
        """`Sleep` would wait for the next tick, up to 16 ms away."""
        null, zero = fn.const(0, PTR), fn.const(0, I32)
        options = fn.const(_TIMER_HIGH_RESOLUTION, I32), fn.const(_TIMER_ALL_ACCESS, I32)
        timer = fn.call("CreateWaitableTimerExW", PTR, null, null, *options)
        with fn.when(timer.ne(0)):
            due = fn.variable(fn.const(-10 * microseconds))  # negative for "from now", in units of 100 ns
            with fn.when(fn.call("SetWaitableTimer", I32, timer, due.address, zero, null, null, zero).ne(0)):
                fn.call("WaitForSingleObject", I32, timer, fn.const(_INFINITE, I32))
            fn.call("CloseHandle", I32, timer)

    def nanoseconds(self, fn: Function) -> Val:
        per_second, ticks = ctypes.c_int64(), fn.alloca(I64)
        _kernel32.QueryPerformanceFrequency(ctypes.byref(per_second))  # fixed at boot
        fn.call("QueryPerformanceCounter", I32, ticks)
        return (ticks.load(I64).convert("sitofp", F64) * (1e9 / per_second.value)).convert("fptosi", I64)

    def allocate(self, size: Val, alignment: int) -> Val:
        return size.fn.call("_aligned_malloc", PTR, size, size.like(alignment))

    def free(self, base: Val) -> None:
        base.fn.call("_aligned_free", VOID, base)

    def map(self, length: Val) -> Val:
        fn = length.fn
        options = fn.const(_MEM_COMMIT_AND_RESERVE, I32), fn.const(_PAGE_READWRITE, I32)
        return fn.call("VirtualAlloc", PTR, fn.const(0, PTR), length, *options)

    def unmap(self, base: Val, length: Val) -> None:
        base.fn.call("VirtualFree", I32, base, length.like(0), base.fn.const(_MEM_RELEASE, I32))

    def forbid(self, base: Val, length: Val) -> None:
        fn = base.fn
        fn.call("VirtualProtect", I32, base, length, fn.const(_PAGE_NOACCESS, I32), fn.alloca(I32))

    def require_private(self, descriptor: int) -> None:
        if not windows_access.is_private(descriptor):
            raise PermissionError("another user could have written this code")

    def private_folder(self, path: str) -> AbstractContextManager[Folder]:
        """Any will do: a file inherits its folder's permissions, and is checked once it is open."""
        return nullcontext(Folder(path, None))

    def replace(self, draft: Path, target: Path) -> None:
        """An open file cannot be replaced. Virus scanners and indexers open each new one for a moment."""
        for delay in _REPLACE_DELAYS:
            with suppress(PermissionError):
                return os.replace(draft, target)
            time.sleep(delay)
        try:
            os.replace(draft, target)
        except PermissionError as error:
            reason = "cannot be replaced while it is open or read-only; close it, or choose another name"
            raise PermissionError(error.errno, reason, str(target)) from None
