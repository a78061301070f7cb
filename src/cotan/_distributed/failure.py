"""Ending the job when a rank dies of an exception, as the others would wait for it for ever.

Python first shuts down as usual, so exit handlers run and files are flushed.
"""

import ctypes
import functools
import os
import signal
import sys
from contextlib import suppress

from cotan._distributed import launcher
from cotan._support.private_apis import before_threads_are_joined

GRACE_SECONDS = 10  # for a shutdown that waits for a thread


def is_dying() -> bool:
    """Whether an exception has ended the program. Prompts and test runners record theirs too, from a deeper frame."""
    traceback = getattr(sys, "last_traceback", None)
    return traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1")


@functools.cache
def end_job_on_failure() -> None:
    with suppress(RuntimeError):  # Python is already shutting down
        before_threads_are_joined(functools.partial(_end_job_if_dying, os.getpid()))


def _end_job_if_dying(process: int) -> None:
    if os.getpid() != process or not is_dying() or launcher.cannot_join():
        return
    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(GRACE_SECONDS)
    if "mpi4py.MPI" in sys.modules:
        from mpi4py.run import set_abort_status

        set_abort_status(1)
    elif sys.platform != "win32" and ("PMI_FD" in os.environ or "PMI_PORT" in os.environ):
        # MPICH's launcher overlooks a rank that exits before starting MPI, unless a signal ends it.
        # C's exit handlers run once Python has finished.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["raise"], ctypes.c_void_p(signal.SIGTERM), None)


def watch_from_the_start() -> None:
    """A rank may fail, as in reading its data, before its first use of `ct.distributed`."""
    if launcher.started_several() or "PMI_PORT" in os.environ:
        end_job_on_failure()
