"""With `errors="nan"`, a matrix that is unfit spoils its own lane and no other."""

import numpy as np
import pytest

import cotan as ct
from cotan import linalg
from tests.support.matrices import assert_same, draw

SOLVERS = {
    "solve": lambda a, **options: linalg.solve(a, a[..., :1] + 1, **options),
    "triangular": lambda a, **options: linalg.solve_triangular(a, a[..., :1] + 1, **options),
    "banded": lambda a, **options: ct.scipy.linalg.solve_banded((1, 1), a[..., :3, :], a[..., :1] + 1, **options),
    "inv": linalg.inv,
    "cholesky": linalg.cholesky,
}
ITERATIONS = {
    "eigvalsh": linalg.eigvalsh,
    "svdvals": linalg.svdvals,
    "pinv": linalg.pinv,
    "sqrtm": lambda a, **options: ct.scipy.linalg.sqrtm(a + a.mT, **options),
}


def with_gradient(function, **options):
    def run(a):
        value, pull = ct.vjp(lambda a: function(a, **options), a)
        return value, pull(ct.ones_like(value))[0]

    return run


@pytest.mark.parametrize("n", [3, 9])
@pytest.mark.parametrize(("group", "unfit"), [(SOLVERS, 0), (ITERATIONS, np.nan)], ids=["singular", "nan"])
def test_one_lane_is_nan(group, unfit, n):
    def everything(a):
        return {name: with_gradient(function, errors="nan")(a) for name, function in group.items()}

    a = draw(5, n, n) + 3 * n * np.eye(n)
    a[3] = unfit
    for results in (everything(ct.asarray(a)), ct.jit(ct.vmap(everything))(a)):
        for name, (value, gradient) in ct.tree.map(np.asarray, results).items():
            assert np.isnan(value[3]).all() and np.isnan(gradient[3]).any(), name
            expected = with_gradient(group[name])(ct.asarray(np.delete(a, 3, 0)))
            assert_same([np.delete(y, 3, 0) for y in (value, gradient)], expected)
    for function in group.values():
        with pytest.raises(np.linalg.LinAlgError, match='errors="nan"'):
            function(ct.asarray(a))


def test_a_saved_model_keeps_the_choice(tmp_path):
    a = ct.placeholder("a", "b 2 2", ct.float64)
    outputs = {
        "factor": linalg.cholesky(a, errors="nan"),
        "lu": ct.scipy.linalg.lu_solve(ct.scipy.linalg.lu_factor(a), a),
    }
    ct.Model(outputs).save(tmp_path / "m.cotan")
    found = ct.load(tmp_path / "m.cotan")({"a": np.stack([np.eye(2), -np.eye(2)])})
    assert np.isnan(found["factor"]).all((1, 2)).tolist() == [False, True]
    assert_same(found["lu"], np.stack([np.eye(2)] * 2))
    with pytest.raises(ValueError, match="inv: errors cannot be 'ignore'"):
        linalg.inv(a, errors="ignore")
