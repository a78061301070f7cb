"""A quick sample of the random Python programs. `make sweep` runs many more."""

import pytest

from tests.generators.python_programs import check


@pytest.mark.parametrize("seed", [*range(40), 97, 4323, 4401])
def test_agrees_with_cpython(seed):
    assert check(seed) != "refused"
