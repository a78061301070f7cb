"""The op table and random programs on the GPU. COTAN_TEST_SEEDS sets the sample: 1000 takes in the whole table."""

import os
import random
import re

import pytest

import cotan as ct
from tests.array import test_op_table
from tests.generators import check_random_programs
from tests.generators.random_programs import generate
from tests.support.cuda_helpers import OnGpu, gpu  # noqa: F401
from tests.support.op_table import ROWS

SEEDS = int(os.environ.get("COTAN_TEST_SEEDS", 4))
SAMPLE = random.Random(0).sample(ROWS, min(2 * SEEDS, len(ROWS)))


@pytest.fixture(autouse=True)
def jit_for_the_gpu(monkeypatch):
    monkeypatch.setattr(ct, "jit", OnGpu)


@pytest.mark.parametrize("row", SAMPLE, ids=[row.text[:50] for row in SAMPLE])
def test_a_row_of_the_op_table(row):
    test_op_table.test_compiled_equals_eager(row)
    if re.search(r"\b[nmk]\b", " ".join(row.operands)):
        test_op_table.test_one_compilation_serves_every_size(row)


@pytest.mark.parametrize("seed", range(300_000, 300_000 + SEEDS))
def test_random_programs(seed):
    check_random_programs.check(generate(seed))
