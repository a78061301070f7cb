"""The GPU as this process sees it: a driver that one thread uses at a time, and a pool of its memory."""

import functools
import heapq
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cotan._ir.errors import ArgumentError, OutOfMemoryError
from cotan._runtime.cuda.driver import Driver
from cotan._support.locks import new_lock

_GRAIN = 512  # bytes


class Memory:
    """An address, which goes back to `release` when the last user drops it."""

    __slots__ = ("address", "device", "is_shared", "release")

    def __init__(self, address: int, release: Callable[[], object], device: "Device") -> None:
        self.address, self.release, self.device = address, release, device
        self.is_shared = False  # with another library, whose work is in other queues

    def __del__(self) -> None:
        (self.device.when_idle if self.is_shared else self.device.released).append(self.release)


class Device:
    """All of cotan's work is in one queue, so memory can be reused as soon as it is dropped, without a wait.

    Objects may be dropped on any thread and at any time, so they only leave a note in `released`, or in `when_idle`
    if the device has to finish first, as for memory that another library has had.
    """

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.released: deque[Callable[[], object]] = deque()
        self.when_idle: deque[Callable[[], object]] = deque()
        self._lock = new_lock()
        self._free: dict[int, list[int]] = {}

    @contextmanager
    def using(self) -> Iterator[Driver]:
        with self._lock, self.driver.current():
            if waiting := len(self.when_idle):
                self.driver.synchronise()
                self.released.extend(self.when_idle.popleft() for _ in range(waiting))
            yield self.driver

    def allocate(self, nbytes: int) -> Memory:
        """Call it within `using`. The lowest free address is taken, so that calls which repeat see the same ones."""
        while self.released:
            self.released.popleft()()
        grain = max(_GRAIN, 1 << max(nbytes.bit_length() - 4, 0))
        size = max(1, -(-nbytes // grain)) * grain
        free = self._free.setdefault(size, [])
        address = heapq.heappop(free) if free else self._fresh(size)
        if address is None:
            hint = "if this is the gradient of a long loop, pass checkpoints= to the loop; otherwise use smaller inputs"
            raise OutOfMemoryError(f"cuda: the GPU has no room for another {nbytes:,} bytes", hint)
        return Memory(address, functools.partial(heapq.heappush, free, address), self)

    def _fresh(self, size: int) -> int | None:
        if size >> 62:
            return None
        if (address := self.driver.allocate(size)) is not None:
            return address
        self.driver.synchronise()
        for free in self._free.values():
            while free:
                self.driver.free(free.pop())
        return self.driver.allocate(size)


_opening = new_lock()


def current_device() -> Device:
    with _opening:
        return _open(os.environ.get("COTAN_CUDA", "").strip().lower() or "hardware")


@functools.cache
def _open(kind: str) -> Device:
    if kind == "simulator":
        from cotan._runtime.cuda.simulator import Simulator

        return Device(Simulator())
    if kind != "hardware":
        raise ArgumentError(f"COTAN_CUDA is {kind!r}", hint="set it to 'simulator' or 'hardware', or unset it")
    from cotan._runtime.cuda.nvidia import NvidiaDriver

    return Device(NvidiaDriver())
