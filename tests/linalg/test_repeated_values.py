"""Vectors of a repeated eigenvalue or singular value have the right derivative or NaN, and spoil no others."""

import numpy as np
import pytest

import cotan as ct
from tests.support.numerics import close, differences, eager_and_compiled, noise

cases = pytest.mark.parametrize


def adjoint(a):
    return np.conj(np.swapaxes(a, -1, -2))


def eigh(a):
    return np.linalg.eigh((a + adjoint(a)) / 2)


def basis(n, kind, seed):
    return np.eye(n) if kind == "exact" else np.linalg.qr(noise(n, n, seed=seed, complex=kind == "complex"))[0]


def with_eigenvalues(values, kind):
    q = basis(len(values), kind, 1)
    return (q * values) @ adjoint(q)


def with_singular_values(values, shape, kind):
    return (basis(shape[0], kind, 1)[:, : len(values)] * values) @ basis(shape[1], kind, 2)[: len(values)]


def weighed(x):
    return np.sum(np.real(x * noise(*x.shape, seed=3, complex=True)))


def projector(columns):
    return columns @ adjoint(columns)


def both_modes(run, f, a):
    """The slope along one direction, by each mode and by differences."""
    direction = noise(*a.shape, seed=4, complex=np.iscomplexobj(a))
    gradient, tangent = run(lambda a: (ct.grad(f)(a), ct.jvp(f, (a,), (direction.astype(a.dtype),))[1]), a)
    wide = a.astype(direction.dtype)
    expected = differences(lambda t: f(wide + t * direction), np.zeros(()))
    return np.array([np.vdot(gradient, direction).real, tangent]), np.full(2, expected)


def assert_right(run, f, a):
    close(*both_modes(run, f, a), rtol=1e-5, atol=1e-7)


def assert_right_or_nan(run, f, a, rtol=1e-5):
    got, expected = both_modes(run, f, a)
    close(np.where(np.isnan(got), expected, got), expected, rtol=rtol, atol=1e-7)


def matrix_function(function, pick=weighed):
    def f(a):
        values, vectors = eigh(a)
        return pick((vectors * function(values)) @ adjoint(vectors))

    return f


KINDS = ["exact", "rotated", "complex"]


@eager_and_compiled
@cases("kind", KINDS)
def test_isolated_eigenvector_beside_a_repeated_pair(run, kind):
    def f(a):
        values, vectors = eigh(a)
        return weighed(projector(vectors[..., -1:]) * values[..., -1:, None]) + np.sum(values**2)

    stack = np.stack([with_eigenvalues(values, kind) for values in ([1.0, 1, 4], [0.0, 0, 2], [1.0, 2, 3])])
    assert_right(run, f, stack)


@eager_and_compiled
@cases("kind", KINDS)
def test_ways_to_select_an_isolated_vector(run, kind):
    a, last = with_eigenvalues([1.0, 1, 4], kind), np.array([False, False, True])

    def with_its_value(a):
        values, vectors = eigh(a)
        return weighed(projector(np.where(last, vectors * values, 0)))

    for f in [
        lambda a: weighed(projector(eigh(a)[1][:, -1:])),
        lambda a: weighed(projector(eigh(a)[1] * last)),
        lambda a: weighed(projector(np.linalg.svd(a)[0][:, :1])),
        with_its_value,
    ]:
        close(run(ct.grad(f), a), differences(f, a), rtol=1e-5, atol=1e-7)


def eagerly(f, a):
    return ct.tree.map(np.asarray, f(ct.asarray(a)))


@cases("kind", KINDS)
@cases("gap", [0, 1e-15, 1e-13, 1e-11, 1e-9])
def test_matrix_functions_at_nearly_repeated_eigenvalues(kind, gap):
    for values, function in [([2, 2 + gap, 5], np.sqrt), ([0, gap / 100, 1], np.exp), ([-3, -3 + gap, 1], np.sin)]:
        assert_right_or_nan(eagerly, matrix_function(function), with_eigenvalues(values, kind), rtol=1e-4)


@eager_and_compiled
def test_a_pair_split_by_single_precision(run):
    a = with_eigenvalues([2.0, 2, 5], "rotated").astype(np.float32)
    assert_right_or_nan(run, matrix_function(np.sqrt), a)


@eager_and_compiled
def test_close_values_that_are_distinct_stay_finite(run):
    assert_right(run, matrix_function(np.sqrt), with_eigenvalues([2, 2 + 1e-8, 5], "rotated"))


@cases("values", [[1.0, 1, 1], [1.0, 1, 4]])
@cases("pick", [weighed, np.sum, lambda x: x[0, 1], lambda x: weighed(x[:2])])
def test_vectors_that_are_multiplied_by_zero_are_still_used(values, pick):
    assert_right_or_nan(eagerly, matrix_function(np.log, pick), np.diag(values))


def logarithm_by_svd(a):
    u, s, vh = np.linalg.svd(a)
    return np.maximum(u @ np.diag(np.log(s)) @ vh, -9).sum()


def descending_logarithm(a):
    values, vectors = eigh(a)
    order = np.argsort(-values)
    return np.einsum("ij,j,kj->ik", vectors[:, order], np.log(values[order]), vectors[:, order])[::-1].sum()


def quadratic_form(a):
    values, vectors = eigh(a)
    return np.maximum(np.sum(np.log(values) * (vectors.T @ np.ones(3)) ** 2), -9)


@eager_and_compiled
@cases(
    "f",
    [
        matrix_function(np.log, lambda x: np.maximum(x, -9).sum()),
        matrix_function(lambda values: np.log(np.maximum(values, 1e-9)), np.sum),
        matrix_function(np.log, lambda x: x[0, 1] + x[2, 2]),
        logarithm_by_svd,
        descending_logarithm,
        quadratic_form,
    ],
)
def test_a_mask_does_not_hide_vectors_that_are_multiplied_by_zero(run, f):
    assert_right_or_nan(run, f, np.diag([1.0, 1, 4]))


@eager_and_compiled
@cases("kind", KINDS)
@cases("shape", [(3, 3), (5, 3), (3, 4)])
def test_leading_singular_vectors_beside_repeats_and_zeros(run, kind, shape):
    def f(a):
        u, s, vh = np.linalg.svd(a)
        return weighed(u[..., :1] * s[..., :1, None] @ vh[..., :1, :])

    spectra = [4.0, 1, 1], [4.0, 0, 0], [4.0, 1, 0]
    assert_right(run, f, np.stack([with_singular_values(values, shape, kind) for values in spectra]))


@cases("kind", KINDS)
def test_null_vectors_beside_repeated_singular_values(kind):
    def f(a):
        return weighed(projector(adjoint(np.linalg.svd(a)[2])[:, -1:]))

    for values, shape in ([2.0, 2, 2], (3, 4)), ([2.0, 2, 0], (5, 3)), ([2.0, 2, 0], (3, 3)):
        assert_right(eagerly, f, with_singular_values(values, shape, kind))


@cases("kind", KINDS)
@cases("shape", [(3, 3), (5, 3), (3, 4)])
def test_functions_of_repeated_singular_values(kind, shape):
    def through(function):
        def f(a):
            u, s, vh = np.linalg.svd(a, full_matrices=False)
            return weighed((u * function(s)) @ vh[:3])

        return f

    for values in [5.0, 2, 2], [5.0, 1, 1], [5.0, 2, 0], [5.0, 0, 0]:
        for function in [np.tanh, np.log] if all(values) else [np.tanh]:
            assert_right_or_nan(eagerly, through(function), with_singular_values(values, shape, kind))


@cases("kind", KINDS)
def test_what_is_built_on_the_decompositions(kind):
    a, b = with_singular_values([5.0, 2, 2], (4, 3), kind), noise(4, 2)
    for f in [
        lambda a: weighed(np.linalg.pinv(a)),
        lambda a: weighed(np.linalg.lstsq(a, b)[0]),
        lambda a: np.linalg.norm(a, "nuc"),
        lambda a: np.linalg.norm(a, 2),
    ]:
        assert_right(eagerly, f, a)


@cases("kind", KINDS[:2])
def test_general_eigenvectors(kind):
    def leading(a):
        values, vectors = np.linalg.eig(a)
        return weighed(projector(vectors[:, np.argmax(np.real(values))][:, None]))

    def exponential(a):
        values, vectors = np.linalg.eig(a)
        return weighed((vectors * np.exp(values)) @ np.linalg.inv(vectors))

    p = np.eye(3) if kind == "exact" else noise(3, 3) + 2 * np.eye(3)
    a = (p * [1.0, 1, 4]) @ np.linalg.inv(p)
    assert_right(eagerly, leading, a)
    assert_right_or_nan(eagerly, exponential, a)


@cases("kind", KINDS[:2])
def test_second_derivatives_of_values(kind):
    a, direction = with_eigenvalues([1.0, 1, 4], kind), noise(3, 3)

    def curvatures(f):
        expected = (ct.grad(f)(a + 1e-5 * direction) - ct.grad(f)(a - 1e-5 * direction)) / 2e-5
        forward = ct.jvp(ct.grad(f), (a,), (direction,))[1]
        return np.array([forward, ct.grad(lambda a: np.sum(ct.grad(f)(a) * direction))(a)]), np.array([expected] * 2)

    for isolated in lambda a: eigh(a)[0][-1], lambda a: np.linalg.norm(a, 2):
        close(*curvatures(isolated), rtol=1e-5, atol=1e-8)
    for shared in lambda a: np.sum((eigh(a)[0][:2] - 1) ** 2), lambda a: np.sum(np.exp(np.linalg.svdvals(a))):
        got, expected = curvatures(shared)
        close(np.where(np.isnan(got), expected, got), expected, rtol=1e-5, atol=1e-8)
