"""Starting Python as the ranks of a job on this machine."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_FOLDERS = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
MPIEXEC = os.environ.get("COTAN_TEST_MPIEXEC") or shutil.which("mpiexec", path=_FOLDERS)
needs_mpi = pytest.mark.skipif(not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs MPI")
_OPEN_MPI_IN_A_CONTAINER = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


def launch(ranks, *arguments, typed=None, **environment):
    """With `ranks=None` there is no launcher."""
    command = [*([MPIEXEC, "-n", str(ranks)] if ranks else []), sys.executable, *map(str, arguments)]
    settings = {"COTAN_NUM_THREADS": "", "MPIEXEC_TIMEOUT": "280", **_OPEN_MPI_IN_A_CONTAINER, **environment}
    return subprocess.run(command, env=os.environ | settings, input=typed, capture_output=True, text=True, timeout=300)
