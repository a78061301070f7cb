import pytest

from cotan import UnsupportedError
from cotan._runtime.cuda.module import require_recent_llvm


@pytest.fixture(autouse=True)
def recent_llvm():
    try:
        require_recent_llvm()
    except UnsupportedError:
        pytest.skip("CUDA needs a later llvmlite than the CPU does")
