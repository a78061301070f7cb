"""Building sparse matrices from diagonals and from other matrices."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.arguments import flattened
from cotan._core.dim import as_dim, decide_equal
from cotan._core.sparse import adopted, is_sparse
from cotan._core.tensor import Tensor
from cotan._ir import sizes
from cotan._ir.dtypes import as_dtype
from cotan._ir.errors import ArgumentError, ShapeError
from cotan._ir.sizes import Size
from cotan._ops.checks import require_size
from cotan._ops.creation import as_tensor
from cotan._ops.elementwise import convert, result_dtype
from cotan._ops.movement import broadcast_to, pad_axis, slice_axis, stack
from cotan._scipy.sparse.algebra import joined, selected
from cotan._scipy.sparse.base import CLASSES, Entries, Extents, Stored, extents
from cotan._scipy.sparse.formats import coo_array, dia_array, dia_matrix
from cotan._scipy.sparse.indices import folding, index_vector, length


def issparse(x: Any) -> bool:
    """Is `x` a sparse matrix, cotan's or SciPy's?"""
    return is_sparse(x)


def as_sparse(x: Any) -> Stored:
    return adopted(x) if is_sparse(x) else coo_array(xp.atleast_2d(x))


def _from_diagonals(kind: Any, diagonals: Any, offsets: Any, shape: Any, format: str | None, dtype: Any) -> Any:
    if np.ndim(offsets) == 0:
        is_nested = isinstance(diagonals, list | tuple) and len(diagonals) == 1
        diagonals, offsets = diagonals if is_nested else [diagonals], [offsets]
    if isinstance(offsets, Tensor):
        offsets = index_vector(offsets, "offsets")._data
    offsets = [operator.index(k) for k in offsets]
    given = [as_tensor(diagonal) if isinstance(diagonal, list | tuple) else diagonal for diagonal in diagonals]
    if not given or len(given) != len(offsets) or any(np.ndim(diagonal) > 1 for diagonal in given):
        raise ShapeError(f"diags: the offsets {offsets} need a vector or a number each, and there are {len(given)}")
    dtype = result_dtype(*given, 1.0) if dtype is None else as_dtype(dtype)
    vectors = [flattened(convert(diagonal, dtype)) for diagonal in given]
    m, n = extents(shape) if shape is not None else (length(vectors[0]) + abs(offsets[0]),) * 2
    rows = []
    for k, vector in zip(offsets, vectors):
        count = sizes.minimum(m + min(k, 0), n - max(k, 0))
        require_size(count, f"diags: the offset {k} is outside the matrix")
        count = sizes.maximum(count, 0)
        if length(vector) != 1:
            require_size(
                length(vector) - count, f"diags: diagonal {k} has {{}} elements, not {{}}", length(vector), count
            )
        vector = broadcast_to(vector, (count,)) if length(vector) == 1 else slice_axis(vector, 0, 0, count)
        rows.append(pad_axis(vector, 0, max(k, 0), n))
    return kind._from_arrays((stack(rows), offsets), (m, n)).asformat(format)


def diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: str | None = None, dtype: Any = None
) -> Any:
    """A matrix with a vector, or one number, on each of the diagonals `offsets`. Upper ones are positive."""
    return _from_diagonals(dia_array, diagonals, offsets, shape, format, dtype)


def diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: str | None = None, dtype: Any = None) -> Any:
    """`diags_array`, as a `dia_matrix`."""
    return _from_diagonals(dia_matrix, diagonals, offsets, shape, format, dtype)


def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: str | None = None) -> Any:
    """A `dia_matrix` whose diagonal `diags[d]` has `data[d, j]` in column `j`."""
    shape = (np.shape(data)[-1],) * 2 if m is None else m if n is None else (m, n)
    return dia_matrix((data, diags), shape=shape).asformat(format)


def _eye(kind: Any, m: Any, n: Any, k: int, dtype: Any, format: str | None) -> Any:
    shape = extents((m, m if n is None else n))
    return kind._of(xp.ones((1, as_dim(shape[1])), dtype=dtype), [[operator.index(k)]], shape).asformat(format)


def eye_array(m: Any, n: Any = None, *, k: int = 0, dtype: Any = float, format: str | None = None) -> Any:
    """Ones on diagonal `k`."""
    return _eye(dia_array, m, n, k, dtype, format)


def eye(m: Any, n: Any = None, k: int = 0, dtype: Any = float, format: str | None = None) -> Any:
    """`eye_array`, as a `dia_matrix`."""
    return _eye(dia_matrix, m, n, k, dtype, format)


def identity(n: Any, dtype: Any = "d", format: str | None = None) -> Any:
    """The identity, as a `dia_matrix`."""
    return eye(n, n, 0, dtype, format)


def _assembled(entries: Entries, shape: Extents, given: Sequence[Any], format: str | None, dtype: Any = None) -> Any:
    """The result is a `*_matrix` if all that was sparse among `given` was."""
    kinds = {adopted(x)._is_matrix for x in given if is_sparse(x)}
    return CLASSES["coo", kinds == {True}]._from_entries(entries, shape)._cast(dtype).asformat(format)


def kron(A: Any, B: Any, format: str | None = None) -> Any:
    """The Kronecker product."""
    a, b = as_sparse(A), as_sparse(B)
    first, second, (m, n), (p, q) = a._entries(), b._entries(), a._extents(), b._extents()
    with folding(*first[1:], *second[1:], p, q):
        rows, columns = (flattened(i[:, None] * as_dim(size) + j) for i, j, size in zip(first[1:], second[1:], (p, q)))
    values = flattened(first.values[:, None] * second.values)
    return _assembled(Entries(values, rows, columns), (m * p, n * q), [A, B], format)


def kronsum(A: Any, B: Any, format: str | None = None) -> Any:
    """`kron(I, A) + kron(B, I)`, for square matrices."""
    a, b = as_sparse(A), as_sparse(B)
    if any(x.shape[0] != x.shape[1] for x in (a, b)):
        raise ShapeError(f"kronsum: the matrices must be square, not {a.shape} and {b.shape}")
    total = kron(eye_array(b.shape[0], dtype=a.dtype), a) + kron(b, eye_array(a.shape[0], dtype=b.dtype))
    return _assembled(total._entries(), total._extents(), [A, B], format or "csr")


def _moved(block: Stored, down: Size, across: Size) -> Entries:
    values, rows, columns = block._entries()
    with folding(rows, columns, down, across):
        return Entries(values, rows + as_dim(down), columns + as_dim(across))


def _starts(lines: Sequence[Sequence[Stored | None]], axis: int) -> list[Size]:
    """Where each row or column of blocks begins, and where the last ends."""
    found = [[block._extents()[axis] for block in line if block is not None] or [0] for line in lines]
    for at, (first, *others) in enumerate(found):
        if not all(decide_equal(first, other) for other in others):
            raise ShapeError(f"sparse: the blocks of {('row', 'column')[axis]} {at} have the lengths {found[at]}")
    return [*itertools.accumulate((first for first, *_ in found), initial=0)]


def block_array(blocks: Any, *, format: str | None = None, dtype: Any = None) -> Any:
    """A matrix from rows of blocks, with None for a block of zeros."""
    grid = [[None if block is None else as_sparse(block) for block in row] for row in blocks]
    if len(set(map(len, grid))) != 1 or all(block is None for row in grid for block in row):
        raise ArgumentError("sparse: the blocks must form rows of one length, and cannot all be None")
    downs, acrosses = _starts(grid, 0), _starts([*zip(*grid)], 1)
    parts = [_moved(x, i, j) for row, i in zip(grid, downs) for x, j in zip(row, acrosses) if x is not None]
    return _assembled(joined(parts), (downs[-1], acrosses[-1]), [x for row in blocks for x in row], format, dtype)


def bmat(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    """`block_array`."""
    return block_array(blocks, format=format, dtype=dtype)


def _shared_format(blocks: Sequence[Any]) -> str | None:
    formats = {getattr(block, "format", None) for block in blocks}
    return formats.pop() if formats in ({"csr"}, {"csc"}) else None


def hstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    """Matrices side by side."""
    return block_array([blocks], format=format or _shared_format(blocks), dtype=dtype)


def vstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    """Matrices one above another."""
    return block_array([[block] for block in blocks], format=format or _shared_format(blocks), dtype=dtype)


def block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> Any:
    """Matrices along the diagonal."""
    if not (mats := list(mats)):
        raise ArgumentError("block_diag: needs at least one matrix")
    blocks = [as_sparse(block) for block in mats]
    downs, acrosses = (_starts([[block] for block in blocks], axis) for axis in (0, 1))
    return _assembled(joined([*map(_moved, blocks, downs, acrosses)]), (downs[-1], acrosses[-1]), mats, format, dtype)


def _triangle(given: Any, k: int, sign: int, format: str | None) -> Any:
    entries = (matrix := as_sparse(given))._entries()
    with folding(entries.rows, entries.columns):
        is_kept = sign * (entries.columns - entries.rows - operator.index(k)) >= 0
    return _assembled(selected(entries, is_kept), matrix._extents(), [given], format)


def tril(A: Any, k: int = 0, format: str | None = None) -> Any:
    """The entries on and below diagonal `k`."""
    return _triangle(A, k, -1, format)


def triu(A: Any, k: int = 0, format: str | None = None) -> Any:
    """The entries on and above diagonal `k`."""
    return _triangle(A, k, 1, format)
