"""Products of a matrix in compressed rows with dense vectors and matrices."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np

from cotan._core.primitive import Lowered, Maybe, Primitive, Site
from cotan._core.state import recording_into, state
from cotan._core.tensor import Tensor, is_concrete, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, INT32, INT64
from cotan._ir.errors import ShapeError
from cotan._ir.graph import TensorType, define_op
from cotan._ir.sizes import Size
from cotan._jit.decorator import jit
from cotan._ops.elementwise import cast
from cotan._ops.functions import imag, make_complex, real
from cotan._ops.movement import move_axis, reshape, slice_axis, stack
from cotan._ops.reduction import reduce
from cotan._scipy.sparse.indices import BAD_PATTERN, BAD_PATTERN_HINT, length, rows_of, summed_into, take, within
from cotan._statements.tree import Apply, Buffer, Check, Const, IndexValue, Routine, fold
from cotan._statements.tree import cast as cast_expression

Form = Literal["product", "transposed", "sampled"]
FORMS = "product", "transposed", "sampled"

_ROWS_PER_TASK = 512
_WIDEST_FIXED = 8  # columns of a dense operand that get code of their own
_COST = 16  # of an entry, in multiply-adds of a dense product
_WORTH_COMPILING = 2_000  # entries, outside `jit`


@define_op
class SparseProduct(Primitive):
    """Takes two of `data`, `u` and `v`, and then `indices` and `indptr`. With `A` for the matrix of `data`:

        product(data, v) = A @ v        transposed(data, u) = A.T @ u        sampled(u, v) = the entries of u @ v.T

    These are the three gradients of `sum(u * (A @ v))`, so the derivatives of each are the other two. `u` and `v` are
    both vectors or both matrices, and nothing is complex.
    """

    form: Form
    columns: Size

    can_fail = True

    def infer(self, first: TensorType, second: TensorType, indices: TensorType, indptr: TensorType) -> TensorType:
        if indices.rank == indptr.rank == 1 and second.rank in (1, 2) and indptr.shape != (0,):
            data, u, v = indices.shape, *((size, *second.shape[1:]) for size in (indptr.shape[0] - 1, self.columns))
            *given, result = {"product": (data, v, u), "transposed": (data, u, v), "sampled": (u, v, data)}[self.form]
            has_dtypes = first.dtype == second.dtype and indices.dtype == indptr.dtype and first.dtype.kind != "c"
            if [first.shape, second.shape] == given and has_dtypes and indices.dtype in (INT32, INT64):
                return first.with_shape(result)
        raise ShapeError(f"sparse {self.form}: {[first, second, indices, indptr]} do not fit {self.columns} columns")

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        with recording_into(None):
            return self.expand_portable(*map(Tensor, inputs))[0]._data

    def expand_portable(self, first: Tensor, second: Tensor, indices: Tensor, indptr: Tensor) -> Sequence[Tensor]:
        rows, columns = rows_of(indptr, length(indices)), within(indices, self.columns)
        if self.form == "sampled":
            return [reduce("add", take(first, rows) * take(second, columns), range(1, second.ndim))]
        data = reshape(first, shape_of(first) + (1,) * (second.ndim - 1))
        if self.form == "product":
            return [summed_into(length(indptr) - 1, data * take(second, columns), rows)]
        return [summed_into(self.columns, data * take(second, rows), columns)]

    def expand(self, *inputs: Tensor) -> Sequence[Tensor] | None:
        is_empty = any(0 in shape_of(x) for x in inputs) or self.columns == 0
        return self.expand_portable(*inputs) if is_empty or inputs[0].dtype not in (FLOAT32, FLOAT64) else None

    def lower(
        self, outputs: Sequence[Buffer], first: Buffer, second: Buffer, indices: Buffer, indptr: Buffer
    ) -> Lowered:
        (count,), rows, width = indices.shape, indptr.shape[0] - 1, sizes.product(second.shape[1:])
        tasks = 1 if self.form == "transposed" else sizes.maximum(sizes.ceildiv(rows, _ROWS_PER_TASK), 1)
        faults, fault = Buffer(TensorType((tasks,), INT64)), Buffer(TensorType((), INT64))
        routine = Routine(
            f"sparse_{self.form}",
            [first, second, indices, indptr],
            [*outputs, faults],
            (rows, self.columns, count, width, rows if tasks == 1 else _ROWS_PER_TASK),
            tasks,
            _COST * count * sizes.ceildiv(width, _WIDEST_FIXED),
            (8 * indices.dtype.itemsize, width if isinstance(width, int) and width <= _WIDEST_FIXED else 0),
        )
        ends = [cast_expression(indptr[at,], INT64) for at in (0, rows)]
        pairs = zip([*ends, fault[()]], [Const(0, INT64), IndexValue(count), Const(0, INT64)])
        checks = [Check(Apply("equal", pair, BOOL), "index", BAD_PATTERN, hint=BAD_PATTERN_HINT) for pair in pairs]
        return [routine, fold(fault, "maximum", (tasks,), lambda _, task: faults[task]), *checks]

    def keeps(self, followed: Sequence[bool]) -> tuple[Sequence[bool], bool]:
        return [followed[1], followed[0], True, True], False

    def jvp(self, at: Site, d_first: Maybe, d_second: Maybe, *_: Maybe) -> Sequence[Maybe]:
        first, second, *pattern = at.inputs
        pairs = (d_first, second), (first, d_second)
        term, *more = [self(a, b, *pattern) for a, b in pairs if a is not None and b is not None]
        return [sum(more, term)]

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        first, second, *pattern = at.inputs
        rules: dict[Form, list[tuple[Form, Tensor, Tensor]]] = {
            "product": [("sampled", grad, second), ("transposed", first, grad)],
            "transposed": [("sampled", second, grad), ("product", first, grad)],
            "sampled": [("product", grad, second), ("transposed", grad, first)],
        }
        return [
            dataclasses.replace(self, form=form)(a, b, *pattern) if wanted else None
            for (form, a, b), wanted in zip(rules[self.form], at.wanted)
        ]

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor] | None:
        """The lanes of a dense operand become further columns, so that the matrix is read once."""
        if self.form == "sampled" or list(batched) != [False, True, False, False]:
            return None
        data, x, *pattern = inputs
        rows, *rest = shape_of(x := move_axis(x, 0, 1))
        y = self(data, reshape(x, (rows, sizes.product(rest))), *pattern)
        return [move_axis(reshape(y, (length(y), *rest)), 1, 0)]


def _product(op: SparseProduct, data: Tensor, x: Tensor, indices: Tensor, indptr: Tensor) -> Tensor:
    dtype = np.result_type(data.dtype, x.dtype)
    if data.dtype.kind == "c":
        first, second = (_product(op, part(data), cast(x, dtype), indices, indptr) for part in (real, imag))
        return make_complex(real(first) - imag(second), imag(first) + real(second))
    if x.dtype.kind == "c":
        pairs = stack([real(x := cast(x, dtype)), imag(x)], x.ndim)
        y = _product(op, data, reshape(pairs, (length(x), sizes.product(shape_of(pairs)[1:]))), indices, indptr)
        shape = length(y), *shape_of(x)[1:]
        return make_complex(*(reshape(slice_axis(reshape(y, (*shape, 2)), x.ndim, at, 1), shape) for at in (0, 1)))
    working = FLOAT32 if dtype in HALVES else dtype
    index_type = INT32 if indices.dtype == indptr.dtype == INT32 else INT64
    return cast(op(cast(data, working), cast(x, working), cast(indices, index_type), cast(indptr, index_type)), dtype)


@jit
def _compiled_product(data: Tensor, x: Tensor, indices: Tensor, indptr: Tensor) -> Tensor:
    return _product(SparseProduct("product", length(x)), data, x, indices, indptr)


@jit
def _compiled_transposed(data: Tensor, x: Tensor, indices: Tensor, indptr: Tensor, ruler: Tensor) -> Tensor:
    return _product(SparseProduct("transposed", length(ruler)), data, x, indices, indptr)


def product(data: Tensor, indices: Tensor, indptr: Tensor, columns: Size, x: Tensor, transposed: bool) -> Tensor:
    """`A @ x` or `A.T @ x`, for an `x` of the right length."""
    operands = data, x, indices, indptr
    if state.trace is not None or not all(map(is_concrete, operands)) or data.size < _WORTH_COMPILING:
        return _product(SparseProduct("transposed" if transposed else "product", columns), *operands)
    if transposed:
        return _compiled_transposed(*operands, Tensor(np.empty((sizes.as_int(columns), 0), BOOL)))
    return _compiled_product(*operands)
