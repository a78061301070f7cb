"""What an MPI launcher's environment says of this process, which may be a rank or only a rank's child."""

import os
import stat
import sys
from typing import NamedTuple

# A launcher reaches its ranks through one of these interfaces, and each leaves its mark in the environment.
_RANK_VARIABLES = "PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID"
_SIZE_VARIABLES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"
# Children inherit those marks. This one, a `Joined`, tells them that the rank is taken.
_JOINED = "COTAN_JOINED_RANK"


class Joined(NamedTuple):
    process: int
    rank: int
    size: int


def _largest(names: tuple[str, ...]) -> int | None:
    return max((int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()), default=None)


def is_launched() -> bool:
    return any(name in os.environ for name in (*_RANK_VARIABLES, "PMI_PORT"))


def announced_rank() -> int | None:
    return _largest(_RANK_VARIABLES)


def announced_size() -> int | None:
    """PMIx has no variable for it, but Slurm has."""
    return _largest(_SIZE_VARIABLES) or (_largest(("SLURM_STEP_NUM_TASKS",)) if is_launched() else None)


def started_several() -> bool:
    return (announced_rank() or 0) > 0 or (announced_size() or 1) > 1


def mark_as_joined(rank: int, size: int) -> None:
    os.environ[_JOINED] = f"{os.getpid()} {rank} {size}"


def who_joined() -> Joined | None:
    """This process or one above it, unless a job of another size has been launched in between."""
    if _JOINED not in os.environ:
        return None
    joined = Joined(*map(int, os.environ[_JOINED].split()))
    return joined if joined.process == os.getpid() or announced_size() in (None, joined.size) else None


def _has_lost_its_socket() -> bool:
    """MPICH's launcher and Slurm's PMI-2 talk to a rank over a socket, which `subprocess` does not hand down."""
    descriptor = _largest(("PMI_FD",))
    try:
        return descriptor is not None and not stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    except OSError:
        return True


def cannot_join() -> bool:
    """Starting MPI here would hang or abort the whole job."""
    if joined := who_joined():
        return joined.process != os.getpid()
    return "mpi4py.MPI" not in sys.modules and _has_lost_its_socket()


def is_worker() -> bool:
    """Whether `multiprocessing` started this process. It may still be importing the main script again."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return False
    is_fork_server = any(word.startswith("from multiprocessing.forkserver import") for word in sys.orig_argv)
    return is_fork_server or multiprocessing.current_process().name != "MainProcess"
