import pytest

from tests.support.cuda_helpers import skip_on_old_llvm


@pytest.fixture(autouse=True)
def recent_llvm():
    skip_on_old_llvm()
