"""Whether an MPI launcher started this process, and ending the job if it fails before it has joined."""

import os
import signal
import sys
from typing import Any

# A launcher reaches its ranks through one of these interfaces, and each leaves its mark in the environment.
VARIABLES = "PMI_RANK", "PMI_PORT", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID"


def is_launched() -> bool:
    return any(name in os.environ for name in VARIABLES)


def report_early_failures() -> None:
    """MPICH's launcher overlooks a rank that exits before starting MPI, and the others wait for it for ever.

    It does end the job for a rank that dies of a signal.
    """
    earlier_hook = sys.excepthook

    def die(*exception: Any) -> None:
        try:
            earlier_hook(*exception)
            sys.stderr.flush()
            sys.stdout.flush()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    if is_launched():
        sys.excepthook = die
