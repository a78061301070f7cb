import llvmlite.binding
import numpy as np
import pytest

import cotan as ct


def test_cuda_alone_asks_for_a_recent_llvmlite(monkeypatch):
    monkeypatch.setattr(llvmlite.binding, "llvm_version_info", (20, 1, 8))
    with pytest.raises(ct.UnsupportedError, match=r"llvmlite 0\.48 or later"):
        ct.jit(ct.sum, device="cuda").explain(np.ones(100))
