"""Real ranks on this machine, started by mpiexec, and the same functions in a process on its own."""

import os

import numpy as np
import pytest

import cotan as ct
from cotan import distributed
from tests.distributed import rank_programs
from tests.support.mpi import launch, needs_mpi
from tests.support.paths import ROOT

PROGRAMS = rank_programs.__file__
EXAMPLE = ROOT / "examples" / "data_parallel.py"


def train(ranks, checkpoint):
    done = launch(ranks if ranks > 1 else None, EXAMPLE, "--steps", 50, "--checkpoint", checkpoint)
    assert done.returncode == 0, done.stderr
    assert f"ranks {ranks}" in done.stdout
    return ct.load_tree(checkpoint), done.stdout


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return train(1, tmp_path_factory.mktemp("alone") / "run.cotan")[0]


@pytest.mark.parametrize("check", ["values", "shards", "higher_derivatives"])
def test_a_process_on_its_own_is_one_rank(check):
    assert (distributed.rank(), distributed.size()) == (0, 1)
    getattr(rank_programs, check)()


def test_bad_arguments():
    with pytest.raises(ValueError, match="no rank 1 among 1"):
        distributed.broadcast(1.0, root=1)
    with pytest.raises(ct.ShapeError, match=r"tree\[1\] has the shape \(4,\)"):
        distributed.shard([np.ones(3), np.ones(4)])
    with pytest.raises(ct.ShapeError, match="weight must be a scalar"):
        distributed.all_mean(np.ones(2), weight=np.ones(2))


def test_results_are_new_objects():
    x = ct.zeros(2)
    distributed.all_sum(x)[0] = 1
    assert x[0] == 0


def test_a_rank_without_mpi_does_not_train_alone():
    code = "import sys, cotan; sys.modules['mpi4py'] = None; cotan.distributed.rank()"
    assert "started as an MPI rank, but MPI does not load" in launch(None, "-c", code, PMI_RANK="1").stderr


@needs_mpi
def test_a_rank_of_another_mpi_does_not_train_alone():
    done = launch(None, "-c", "import cotan; cotan.distributed.rank()", PALS_RANKID="1")
    assert "several ranks were started, but" in done.stderr


@needs_mpi
def test_collectives_on_three_ranks():
    done = launch(3, PROGRAMS, "all_checks")
    assert (done.returncode, done.stdout.count("passed")) == (0, 3), done.stderr


@needs_mpi
@pytest.mark.skipif(not os.environ.get("COTAN_TEST_LARGE"), reason="takes 12 GiB: set COTAN_TEST_LARGE=1")
def test_messages_of_over_two_gibibytes():
    done = launch(2, PROGRAMS, "over_two_gibibytes")
    assert done.stdout.count("passed") == 2, done.stderr


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 3])
def test_training_matches_one_process(ranks, alone, tmp_path):
    rank_programs.assert_trees_close(train(ranks, tmp_path / "run.cotan")[0], alone)


@needs_mpi
def test_a_killed_job_resumes(alone, tmp_path):
    checkpoint = tmp_path / "run.cotan"
    assert launch(2, PROGRAMS, "killed_while_saving", checkpoint).returncode != 0
    resumed, printed = train(3, checkpoint)
    assert "resuming after step 20" in printed
    rank_programs.assert_trees_close(resumed, alone)


@needs_mpi
def test_an_exception_before_the_first_collective_ends_the_job():
    code = """
import os, cotan
if "1" in (os.environ.get("PMI_RANK"), os.environ.get("PMIX_RANK")):
    raise OSError("no data on this node")
cotan.distributed.all_sum(1.0)
"""
    done = launch(2, "-c", code, MPIEXEC_TIMEOUT="60")
    assert done.returncode != 0 and "OSError: no data on this node" in done.stderr
    assert "timed out" not in (done.stdout + done.stderr).lower()


@needs_mpi
@pytest.mark.parametrize(
    ("program", "messages"),
    [
        ("one_raises", ["rank 1 of 2 failed", "OSError: the disk is on fire"]),
        ("one_leaves", ["rank 0 is at all_sum, but rank 1 is at the end of the program"]),
    ],
)
def test_one_rank_ends_the_job(program, messages):
    done = launch(2, PROGRAMS, program)
    assert done.returncode != 0
    assert all(message in done.stderr for message in messages), done.stderr
