"""Cases that are too slow for every run. `make test-solvers` runs them."""

import os

import pytest

only_in_sweep = pytest.mark.skipif(not os.environ.get("COTAN_TEST_ALL_SOLVERS"), reason="see make test-solvers")


def in_sweep(*values):
    return [pytest.param(value, marks=only_in_sweep) for value in values]
