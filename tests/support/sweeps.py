"""Cases that are too slow for every run. `make test-solvers` runs them."""

import os

import pytest

only_in_sweep = pytest.mark.skipif(not os.environ.get("COTAN_TEST_ALL_SOLVERS"), reason="see make test-solvers")


def in_sweep(*values):
    return [pytest.param(value, marks=only_in_sweep) for value in values]


def sample_of(values, *chosen):
    """The `chosen` ones in every run, and the others in the sweep."""
    assert set(chosen) <= set(values)
    return [*chosen, *in_sweep(*(value for value in values if value not in chosen))]
