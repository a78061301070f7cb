"""`qr`, `eigh` and `svd` in generated code: NumPy's results, signs included, and stability on hard matrices."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cotan as ct
from cotan import linalg
from cotan._runtime.cpu import pool
from tests.support.matrices import assert_same, calls_python, draw, use_processor

SHAPES = [
    (0, 0),
    (1, 1),
    (2, 2),
    (3, 3),
    (7, 7),
    (13, 13),
    (0, 2),
    (2, 0),
    (1, 4),
    (4, 1),
    (4, 3),
    (3, 4),
    (9, 4),
    (5, 40),
]


def rectangular(la, a):
    return la.qr(a), la.qr(a, "complete"), la.svd(a), la.svd(a, full_matrices=False), la.svdvals(a)


def square(la, a):
    return la.eigh(a), la.eigvalsh(a, "U"), la.eigvalsh(a)


@pytest.mark.parametrize(("cpu", "dtype"), [("", "D"), ("x86-64", "d")])
def test_one_compilation_gives_numpys_factors_at_every_shape(cpu, dtype, monkeypatch):
    use_processor(cpu, monkeypatch)
    compiled = ct.jit(lambda a, h: (rectangular(linalg, a), square(linalg, h)), shapes={"a": "b m n", "h": "b m m"})
    for m, n in [*SHAPES, (30, 27)]:
        a, h = draw(3, m, n, dtype=dtype), draw(3, m, m, dtype=dtype)
        expected = rectangular(np.linalg, a), square(np.linalg, h)
        with monkeypatch.context() as patch:
            for name in ["qr"] if m > 25 else ["qr", "svd", "svdvals", "eigh", "eigvalsh"]:
                patch.setattr(np.linalg, name, None)
            assert_same(compiled(a, h), expected)


@pytest.mark.parametrize(("cpu", "shape", "dtype"), [("", (3, 3), "f"), ("", (2, 3), "D"), ("haswell", (6, 5), "d")])
def test_small_matrices_side_by_side(cpu, shape, dtype, monkeypatch):
    def function(la, a):
        return la.qr(a), la.svd(a), la.pinv(a), la.eigh(a[:, : min(shape), : min(shape)])

    use_processor(cpu, monkeypatch)
    compiled = ct.jit(lambda a: function(linalg, a), shapes={"a": "b _ _"})
    for count in (37, 1, 0):
        a = draw(count, *shape, dtype=dtype)
        assert_same(compiled(a), function(np.linalg, a), 1e-5 if dtype == "f" else 1e-11)
    assert not calls_python(compiled, a)


def hard_matrices(n, count=100):
    rng = np.random.default_rng(0)
    a, q = draw(count, n, n), np.linalg.qr(draw(count, n, n)).Q
    grades, wild = 10.0 ** rng.uniform(-20, 0, (count, n, 1)), a * 10.0 ** rng.uniform(-300, 300, a.shape)
    kinds = [np.rint(a / 2), a[..., :1] @ a[:, :1], grades * a * grades.mT, wild, np.triu(np.tril(wild, 1), -1)]
    return np.concatenate([*kinds, a * 1e-305, a * 1e305, (q * rng.integers(1, 3, (count, 1, n))) @ q.mT, 0 * a[:1]])


@pytest.mark.parametrize("n", [4, 17])
def test_hard_matrices_converge_and_are_reproduced(n):
    a = hard_matrices(n)
    h = np.tril(a) + np.tril(a, -1).mT
    (q, r), (w, z), (u, s, vh) = ct.tree.map(
        np.asarray, ct.jit(lambda a: (linalg.qr(a), linalg.eigh(a), linalg.svd(a)))(a)
    )
    for matrix, left, right in ((a, q, r), (h, z, w[..., None] * z.mT), (a, u, s[..., None] * vh)):
        assert (abs(left @ right - matrix).max((1, 2)) <= 5e-14 * abs(matrix).max((1, 2))).all()
    for basis in (q, z, u, vh):
        assert abs(basis @ basis.mT - np.eye(n)).max() < 1e-14
    assert (np.diff(w) >= 0).all() and (np.diff(s) <= 0).all() and (s >= 0).all()


def test_small_singular_values_of_a_band_keep_their_digits():
    a = np.triu(np.tril(draw(50, 6, 6) * 10.0 ** np.random.default_rng(0).uniform(-30, 0, (50, 6, 6)), 1))
    logarithms = np.log(ct.jit(linalg.svdvals)(a)).sum(1)
    assert_same(logarithms, np.log(abs(np.linalg.diagonal(a))).sum(1), 1e-14)


def test_simple_matrices_and_those_that_are_not_finite():
    svd, eigh = ct.jit(linalg.svd), ct.jit(linalg.eigh)
    for a in (np.eye(3), np.diag([2.0, -5, 3]), np.zeros((3, 3)), np.diag([1.0, 2, 4]) + np.eye(3, k=-1)):
        assert_same((svd(a), eigh(a)), (np.linalg.svd(a), np.linalg.eigh(a)))
    a = draw(3, 3)
    a[0, 0] = np.inf
    assert_array_equal([svd(a).S, eigh(a).eigenvalues], np.full((2, 3), np.nan))
    a[0, 0] = np.nan
    for name, function in (("svd", svd), ("eigh", eigh)):
        with pytest.raises(np.linalg.LinAlgError, match=f"{name}: a matrix of 3 rows did not converge"):
            function(a)


def test_gradients_in_a_loop_under_vmap_on_any_number_of_threads():
    def loss(a):
        def step(a, _):
            u, s, vh = linalg.svd(a)
            values, vectors = linalg.eigh(a + a.T)
            return a + 0.1 * (u @ vh + ct.outer(vectors[:, 0], vectors[:, 0]) + linalg.qr(a).R), s[0] + values[1]

        return ct.scan(step, a, length=2)[1].sum()

    a, compiled, results = draw(3001, 3, 3), ct.jit(ct.vmap(ct.grad(loss))), []
    for count in (3, 1, pool.thread_count()):
        pool.set_thread_count(count)
        results.append(compiled(a))
    assert_array_equal(*results[:2])
    with ct.Tape() as tape:
        tape.watch(first := ct.asarray(a[-1]))
        total = loss(first)
    assert_same(results[0][-1], tape.gradient(total, first), 1e-9)
