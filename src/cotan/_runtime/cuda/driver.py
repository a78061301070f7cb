"""All that cotan asks of a GPU. Work is queued in order, and only `download` and `synchronise` wait for it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from cotan._ir.dtypes import DType

Handle = Any  # a module, a kernel or a graph, which only the driver that made it looks into


class Operand(NamedTuple):
    """A stack of matrices as BLAS takes it: by columns, unless it is `transposed`. Distances are in elements."""

    address: int
    transposed: bool
    leading: int
    batch_stride: int


class Driver(Protocol):
    stream: int

    def current(self) -> AbstractContextManager[None]:
        """Within this, the calling thread may use the other methods."""

    def allocate(self, nbytes: int) -> int | None:
        """An address, or None if there is no memory left."""

    def free(self, address: int) -> None: ...

    def upload(self, address: int, array: np.ndarray) -> None: ...

    def download(self, array: np.ndarray, address: int) -> None: ...

    def copy(self, target: int, source: int, nbytes: int) -> None: ...

    def clear(self, address: int, nbytes: int) -> None: ...

    def load(self, ir: str, names: Sequence[str]) -> tuple[Handle, list[Handle]]:
        """The module of the LLVM IR `ir`, and the kernels in it that have `names`."""

    def unload(self, module: Handle) -> None: ...

    def launch(self, kernel: Handle, blocks: int, threads: int, words: Sequence[int]) -> None: ...

    def multiply(
        self, dtype: DType, a: Operand, b: Operand, c: Operand, m: int, n: int, k: int, batch: int
    ) -> None: ...

    def record(self, work: Callable[[], None]) -> Handle | None:
        """A graph of what `work` queues, which is not run, or None if another thread spoilt the recording."""

    def replay(self, graph: Handle) -> None: ...

    def discard(self, graph: Handle) -> None: ...

    def synchronise(self) -> None:
        """Wait for all work on the device, other libraries' too."""
