"""Sparse matrices that are differentiable in their data, and are trees to every transform."""

import typing as _typing

from cotan._scipy.sparse import conversions as _conversions
from cotan._scipy.sparse.construction import (
    block_array,
    block_diag,
    bmat,
    diags,
    diags_array,
    eye,
    eye_array,
    hstack,
    identity,
    issparse,
    kron,
    kronsum,
    spdiags,
    tril,
    triu,
    vstack,
)  # fmt: skip
from cotan._scipy.sparse.formats import (
    coo_array,
    coo_matrix,
    csc_array,
    csc_matrix,
    csr_array,
    csr_matrix,
    dia_array,
    dia_matrix,
)  # fmt: skip
from cotan.scipy.sparse import linalg

__all__ = [
    "block_array", "block_diag", "bmat", "coo_array", "coo_matrix", "csc_array", "csc_matrix", "csr_array",
    "csr_matrix", "dia_array", "dia_matrix", "diags", "diags_array", "eye", "eye_array", "hstack", "identity",
    "issparse", "kron", "kronsum", "linalg", "spdiags", "tril", "triu", "vstack",
]  # fmt: skip


def _from_scipy(kind: type, instance: _typing.Any) -> _typing.Any:
    """For `njit`, which reads every array anew at each call. So a matrix of diagonals cannot have fixed offsets."""
    if not hasattr(kind, "tocsr"):
        return None
    return _conversions.from_scipy(instance.tocsr() if instance.format == "dia" else instance, kind)
