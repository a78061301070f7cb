"""Joining the job, sharing the host's cores, and making sure that no rank waits for ever for another."""

import atexit
import functools
import hashlib
import os
import sys
import time
import traceback
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING

import numpy as np

from cotan._distributed import failure, launcher
from cotan._ir.errors import Error, ShapeError, UnsupportedError
from cotan._support.locks import new_lock

if TYPE_CHECKING:
    from mpi4py.MPI import Request

_yield_core = getattr(os, "sched_yield", lambda: time.sleep(0))
_SPIN_SECONDS = 0.02
_ENDED = "the end of the program"
_joining = new_lock()


class RankError(Error, RuntimeError):
    """Ranks that do not make the same collective calls in the same order."""


class World:
    """All ranks of the job, on a communicator of cotan's own, so that users' messages never mix with these."""

    def __init__(self, mpi: ModuleType) -> None:
        self.mpi, self.communicator = mpi, mpi.COMM_WORLD.Dup()
        self.rank, self.size = self.communicator.Get_rank(), self.communicator.Get_size()
        self._process, self._earlier_hook = os.getpid(), sys.excepthook
        sys.excepthook = self._report
        failure.end_job_on_failure()
        atexit.register(self._leave)
        self._share_cores()

    def require_agreement(self, call: str, types: tuple[str, ...]) -> None:
        """Raise on every rank unless all are making this call, on tensors of these types."""
        calls = self._differing_calls(call, types)
        if calls is None:
            return
        other, (their_call, theirs) = next((at, x) for at, x in enumerate(calls) if x != calls[0])
        if their_call != calls[0][0]:
            raise RankError(
                f"rank 0 is at {calls[0][0]}, but rank {other} is at {their_call}",
                "every rank must make the same collective calls in the same order, and differentiate the same ones",
            )
        first, second = next(x for x in zip((*calls[0][1], "no more"), (*theirs, "no more")) if x[0] != x[1])
        raise ShapeError(
            f"{call}: rank 0 passes {first}, but rank {other} passes {second}",
            "every rank must pass the same tree, shapes and dtypes; reduce or pad an uneven shard first",
        )

    def _differing_calls(self, call: str, types: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]] | None:
        """Every rank's call, unless they are all this one. MPI itself would sum whatever bytes it is given."""
        digest = int.from_bytes(hashlib.sha256(repr((call, types)).encode()).digest()[:7])
        extremes = np.array([digest, -digest])  # one maximum finds both the greatest digest and the least
        self._wait(self.communicator.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX))
        return None if extremes[0] == -extremes[1] else self.communicator.allgather((call, types))

    def _wait(self, request: "Request") -> None:
        """This is where a rank waits for a slower one. MPI's own wait would hold a core, and ignore Ctrl-C."""
        start = time.monotonic()
        while not request.Test():
            waited = time.monotonic() - start
            if waited < _SPIN_SECONDS:
                _yield_core()
            else:
                time.sleep(min(waited / 500, 0.005))

    def _leave(self) -> None:
        """Answer every call that the others still make, so that they raise rather than wait."""
        if os.getpid() != self._process or self.mpi.Is_finalized():
            return
        if failure.is_dying():
            time.sleep(0.2)  # the job is about to be aborted, and the launcher drops what it has not yet forwarded
            return
        while self._differing_calls(_ENDED, ()):
            pass

    def _report(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        heading = f"rank {self.rank} of {self.size} failed:\n" if os.getpid() == self._process else ""
        if self._earlier_hook is sys.__excepthook__:
            # One write, so that the ranks' messages do not interleave.
            sys.stderr.write(heading + "".join(traceback.format_exception(error)))
        else:
            sys.stderr.write(heading)
            self._earlier_hook(kind, error, trace)

    def _share_cores(self) -> None:
        """Divide this rank's cores among the ranks that may run on them. A launcher may already have bound each."""
        from threadpoolctl import ThreadpoolController

        from cotan._runtime.cpu import pool
        from cotan._runtime.cpu.system import system

        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        host = self.communicator.Split_type(self.mpi.COMM_TYPE_SHARED)
        sharers = sum(1 for cores in host.allgather(own) if own & cores)
        host.Free()
        share = min(max(system.usable_cores() // sharers, 1), pool.MAX_THREADS)
        if not os.environ.get("COTAN_NUM_THREADS", "").strip():
            pool.set_thread_count(share)
        for library in ThreadpoolController().lib_controllers:  # NumPy's BLAS runs the eager products
            library.set_num_threads(min(library.num_threads, share))


@functools.cache
def _join() -> World | None:
    """None for a process on its own, which needs no MPI."""
    if "mpi4py.MPI" not in sys.modules and not launcher.is_launched():
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        hint = "pip install 'cotan[mpi]', and load your cluster's MPI or pip install mpich"
        raise UnsupportedError(
            f"this process was started as an MPI rank, but MPI does not load: {error}", hint
        ) from None
    rank, size = MPI.COMM_WORLD.Get_rank(), MPI.COMM_WORLD.Get_size()
    if size == 1 and launcher.started_several():
        raise UnsupportedError(
            f"several ranks were started, but {MPI.get_vendor()[0]} sees only this one",
            "use the mpiexec of the MPI library that mpi4py loads, or give srun the right --mpi=",
        )
    joined = World(MPI) if size > 1 else None
    if joined or launcher.is_launched():
        launcher.mark_as_joined(rank, size)
    return joined


def world(call: str) -> World:
    """The job of several ranks, for the collective `call`."""
    if launcher.cannot_join():
        hint = "make collective calls from the rank itself, and under `if __name__ == '__main__':` if it starts workers"
        raise RankError(f"{call}: this process is the child of a rank, and no rank itself", hint)
    with _joining:
        joined = _join()
    if joined is None:
        raise RankError(f"{call}: this was traced for several ranks, but the process is on its own")
    return joined


def _rank_and_size() -> tuple[int, int]:
    """A rank's child answers as the rank does, and leaves MPI to it."""
    if known := launcher.who_joined():
        return known.rank, known.size
    if launcher.cannot_join() or (launcher.is_worker() and launcher.is_launched()):
        rank, size = launcher.announced_rank(), launcher.announced_size()
        if rank is None or size is None:
            hint = "call distributed.rank() in the rank before it starts other processes"
            raise RankError("this process is the child of a rank, and the launcher does not say of how many", hint)
        return rank, size
    with _joining:
        joined = _join()
    return (joined.rank, joined.size) if joined else (0, 1)


def rank() -> int:
    """Give the number of this process in its MPI job, from 0. The first call joins the job.

    Without a launcher such as `mpiexec`, the process is rank 0 of 1 and needs no MPI. A child process of a rank gets
    that rank's answer.

    Returns:
        The number.

    Raises:
        UnsupportedError: If a launcher started the process, but MPI does not load or is not the launcher's own.

    Example:
        >>> if ct.distributed.rank() == 0:
        ...     print("only one rank reports")
        only one rank reports
    """
    return _rank_and_size()[0]


def size() -> int:
    """Give the number of processes, called ranks, in the MPI job. The first call joins the job.

    Returns:
        The number, which is 1 without a launcher such as `mpiexec`.

    Raises:
        UnsupportedError: If a launcher started the process, but MPI does not load or is not the launcher's own.

    Example:
        >>> ct.distributed.size()  # 4 under `mpiexec -n 4`
        1
    """
    return _rank_and_size()[1]
