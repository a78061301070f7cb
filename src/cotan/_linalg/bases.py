"""Pieces that the derivatives of the decompositions share, on matrices whose columns are unit vectors."""

from cotan._core.primitive import Maybe
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._linalg.matrices import as_row, columns_of, hermitian, keep, product
from cotan._ops.functions import adjoint as conjugate
from cotan._ops.functions import imag, make_complex, real
from cotan._ops.movement import concat, zeros
from cotan._ops.reduction import reduce


def projections(left: Tensor, right: Tensor) -> Tensor:
    """The real diagonal of `hermitian(left) @ right`."""
    return real(reduce("add", conjugate(left) * right, [left.ndim - 2]))


def imaginary_diagonal(a: Tensor) -> Tensor:
    return keep(make_complex(0, imag(a)), lambda i, j: i == j)


def with_diagonal(a: Tensor, diagonal: Maybe) -> Tensor:
    return a if diagonal is None else a + keep(as_row(diagonal) + zeros(type_of(a)), lambda i, j: i == j)


def orthogonal_part(a: Tensor, basis: Tensor) -> Tensor:
    return a - product(basis, product(hermitian(basis), a))


def across_each(a: Tensor, vectors: Tensor) -> Tensor:
    """Each column of `a` without its part along the same column of `vectors`."""
    return a - vectors * reduce("add", conjugate(vectors) * a, [a.ndim - 2], keepdims=True)


def with_complement(basis: Tensor, tangent: Tensor, outward: Tensor) -> Tensor:
    """The tangent of an orthonormal `basis` from that of its first columns, which leave their span by `outward`.

    The other columns turn only as they must.
    """
    count, total = shape_of(tangent)[-1], shape_of(basis)[-1]
    if count == total:
        return tangent
    rest = product(hermitian(outward), columns_of(basis, count, total - count))
    return concat([tangent, -product(columns_of(basis, 0, count), rest)], basis.ndim - 1)
