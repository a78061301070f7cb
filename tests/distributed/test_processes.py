"""Under a launcher, only a rank's own death ends the job, and only the rank joins it."""

import pytest

from tests.support.mpi import launch, needs_mpi

LAUNCHED_SHELLS = [{"PMIX_RANK": "0"}, {"PMI_RANK": "1", "PMI_SIZE": "2"}]


@pytest.mark.parametrize("shell", LAUNCHED_SHELLS)
@pytest.mark.parametrize("prompt", [["-iq"], ["-c", "import code; code.interact()"]])
def test_a_prompt_inside_a_launched_shell_survives_an_exception(prompt, shell):
    done = launch(None, *prompt, typed="import cotan\n1 / 0\nprint('still here')\n", **shell)
    assert (done.returncode, "still here" in done.stdout) == (0, True)


@pytest.mark.parametrize("shell", LAUNCHED_SHELLS)
def test_a_script_inside_a_launched_shell_fails_as_any_other(shell):
    assert launch(None, "-c", "import cotan; 1 / 0", **shell).returncode == 1


FAILING = """
import atexit, os, sys, cotan
sys.excepthook = lambda *_: print("the user's hook ran", flush=True)
{joining}
if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "0":
    log = open(sys.argv[1], "w")
    log.write("so far")
    atexit.register(log.write, ", and at exit")
    1 / 0
cotan.distributed.all_sum(1.0)
"""


@needs_mpi
@pytest.mark.parametrize(
    ("ranks", "joining"), [(1, ""), (2, ""), (2, "cotan.distributed.rank()"), (2, "from mpi4py import MPI")]
)
def test_a_rank_that_fails_shuts_down_as_usual_and_then_ends_the_job(ranks, joining, tmp_path):
    done = launch(ranks, "-c", FAILING.format(joining=joining), tmp_path / "log", MPIEXEC_TIMEOUT="60")
    assert done.returncode != 0 and "timed out" not in (done.stdout + done.stderr).lower()
    assert "the user's hook ran" in done.stdout
    assert (tmp_path / "log").read_text() == "so far, and at exit"


@needs_mpi
def test_a_thread_that_never_ends_does_not_keep_a_failed_rank_alive():
    code = """
import threading, cotan
cotan._distributed.failure.GRACE_SECONDS = 1
if cotan.distributed.rank() == 1:
    threading.Thread(target=threading.Event().wait).start()
    1 / 0
cotan.distributed.all_sum(1.0)
"""
    done = launch(2, "-c", code, MPIEXEC_TIMEOUT="60")
    assert done.returncode != 0 and "timed out" not in (done.stdout + done.stderr).lower()
    assert "ZeroDivisionError" in done.stderr


@needs_mpi
def test_an_exception_that_is_only_reported_ends_nothing():
    code = """
import code, sys, cotan
cotan.distributed.rank()
code.InteractiveInterpreter().runsource("1 / 0")
try:
    1 / 0
except ZeroDivisionError:
    sys.excepthook(*sys.exc_info())
print("ranks:", int(cotan.distributed.all_sum(1)))
"""
    done = launch(2, "-c", code)
    assert (done.returncode, done.stdout.count("ranks:")) == (0, 2), done.stderr


WITH_CHILDREN = """
import multiprocessing, subprocess, sys
import cotan as ct
from cotan import distributed

{at_the_top}

def child():
    place = distributed.rank(), distributed.size()
    try:
        distributed.all_sum(1) if {joined} else None
    except ct.Error as error:
        assert "no rank itself" in str(error)
    else:
        assert not {joined} or place == (0, 1)
    sys.exit(10 * place[1] + place[0])

if __name__ == "__main__":
    if sys.argv[1:]:
        child()
    statuses = [subprocess.run([sys.executable, __file__, "child"]).returncode] if {joined} else []
    for method in "fork", "spawn", "forkserver":
        worker = multiprocessing.get_context(method).Process(target=child)
        worker.start()
        worker.join()
        statuses.append(worker.exitcode)
    assert set(statuses) == {{10 * distributed.size() + distributed.rank()}}, statuses
    assert distributed.all_sum(1) == distributed.size()
    assert subprocess.run([sys.executable, "-c", "import cotan; 1 / 0"], capture_output=True).returncode == 1
    print("passed")
"""


@needs_mpi
@pytest.mark.parametrize(("ranks", "joined"), [(1, True), (2, True), (2, False)])
def test_the_children_of_a_rank_know_its_place_and_do_not_join(ranks, joined, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(WITH_CHILDREN.format(joined=joined, at_the_top="distributed.rank()" if joined else ""))
    done = launch(ranks, script, MPIEXEC_TIMEOUT="120")
    assert (done.returncode, done.stdout.count("passed")) == (0, ranks), done.stderr
