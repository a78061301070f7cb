"""`global_norm` overflows or underflows only where its result does."""

import numpy as np
import pytest

import cotan as ct
from tests.support.transform_helpers import eager_and_compiled


@eager_and_compiled
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float32", 1e30), ("float32", 1e-30), ("bfloat16", 2.0**100), ("float64", 1e200), ("float64", 1e-200)],
)
def test_global_norm_at_any_scale(run, dtype, scale):
    def results(grads):
        clipped = ct.optim.clip_by_global_norm(grads, scale * 2.5)
        return ct.optim.global_norm(grads), clipped, ct.grad(ct.optim.global_norm)(grads)

    norm, clipped, slopes = run(results)([ct.asarray(np.array(x) * scale).astype(dtype) for x in ([3.0], [0, 4.0])])
    np.testing.assert_allclose(float(norm), 5 * scale, rtol=1e-6)
    np.testing.assert_allclose(float(clipped[1][1]), 2 * scale, rtol=1e-6)
    np.testing.assert_allclose(float(slopes[0][0]), 0.6, rtol=2 * ct.finfo(dtype).eps)


@eager_and_compiled
def test_global_norm_of_mixed_leaves(run):
    norm = run(ct.optim.global_norm)([np.complex64(3e30j), np.array([4e30]), np.zeros(0, np.float16)])
    assert norm.dtype == np.float64
    np.testing.assert_allclose(float(norm), 5e30, rtol=1e-6)
    assert float(run(ct.optim.global_norm)({})) == 0
