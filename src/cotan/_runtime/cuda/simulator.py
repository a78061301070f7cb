"""A driver that runs the GPU's kernels on the CPU, one thread at a time. It is for checking them, not for speed."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from cotan._ir.dtypes import DType
from cotan._ir.errors import DeviceError
from cotan._runtime.cpu import engine
from cotan._runtime.cuda.driver import Handle, Operand
from cotan._runtime.cuda.simulation import for_cpu

_RUNNER = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_FENCE = 256  # bytes on each side of an allocation, which nothing may write


class Simulator:
    """Fresh memory reads as NaN, and what a real driver would refuse is refused."""

    stream = 1

    def __init__(self, capacity: int = 4 << 30) -> None:
        self.capacity = capacity
        self._memory: dict[int, np.ndarray] = {}
        self._recording: list[Callable[[], object]] | None = None

    def _queue(self, work: Callable[[], object]) -> None:
        if self._recording is None:
            work()
        else:
            self._recording.append(work)

    def current(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _outside_graphs(self) -> None:
        if self._recording is not None:
            raise DeviceError("cuda: a graph cannot record a wait or an allocation")

    def allocate(self, nbytes: int) -> int | None:
        self._outside_graphs()
        if nbytes + sum(block.nbytes for block in self._memory.values()) > self.capacity:
            return None
        block = np.full(nbytes + 3 * _FENCE, 0xFF, np.uint8)
        block = block[-block.ctypes.data % _FENCE :][: nbytes + 2 * _FENCE]
        self._memory[block.ctypes.data + _FENCE] = block
        return block.ctypes.data + _FENCE

    def free(self, address: int) -> None:
        self._outside_graphs()
        del self._memory[address]

    def upload(self, address: int, array: np.ndarray) -> None:
        self._outside_graphs()
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array: np.ndarray, address: int) -> None:
        self._outside_graphs()
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._queue(partial(ctypes.memmove, target, source, nbytes))

    def clear(self, address: int, nbytes: int) -> None:
        self._queue(partial(ctypes.memset, address, 0, nbytes))

    def load(self, ir: str, names: Sequence[str]) -> tuple[Handle, list[Handle]]:
        library = engine.load(for_cpu(ir), engine.host_target())
        return [library], [_RUNNER(library.address(f"run_{name}")) for name in names]

    def unload(self, module: Handle) -> None:
        module.clear()

    def launch(self, kernel: Handle, blocks: int, threads: int, words: Sequence[int]) -> None:
        if not 0 < blocks < 1 << 31:
            raise DeviceError(f"cuda: a grid cannot have {blocks} blocks")
        packed = (ctypes.c_int64 * len(words))(*words)

        def run() -> None:
            if kernel(packed, blocks, threads):
                raise DeviceError("cuda: the threads of a block waited for each other at different places")

        self._queue(run)

    def multiply(self, dtype: DType, a: Operand, b: Operand, c: Operand, m: int, n: int, k: int, batch: int) -> None:
        def view(x: Operand, rows: int, columns: int) -> np.ndarray:
            if x.leading < max(1, columns if x.transposed else rows):
                raise DeviceError(
                    f"cuda: a matrix of {rows} by {columns} cannot have the leading dimension {x.leading}"
                )
            steps = x.batch_stride, *((x.leading, 1) if x.transposed else (1, x.leading))
            first = np.frombuffer(memoryview((ctypes.c_char * dtype.itemsize).from_address(x.address)), dtype)
            return np.lib.stride_tricks.as_strided(first, (batch, rows, columns), [s * dtype.itemsize for s in steps])

        self._queue(partial(np.matmul, view(a, m, k), view(b, k, n), out=view(c, m, n)))

    def record(self, work: Callable[[], None]) -> Handle | None:
        graph = self._recording = []
        try:
            work()
        finally:
            self._recording = None
        return graph

    def replay(self, graph: Handle) -> None:
        for work in graph:
            work()

    def discard(self, graph: Handle) -> None:
        graph.clear()

    def synchronise(self) -> None:
        self._outside_graphs()
        if any(min(block[:_FENCE].min(), block[-_FENCE:].min()) != 0xFF for block in self._memory.values()):
            raise DeviceError("cuda: a kernel wrote outside its memory")
