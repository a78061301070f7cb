"""How compiled code runs `qr`, `eigh` and `svd`: by the back end's routines, or for a large matrix by LAPACK."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from cotan._core.primitive import Lowered, Primitive, apply
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT64, INT64
from cotan._ir.graph import TensorType, define_op
from cotan._linalg.failures import NOT_CONVERGED
from cotan._linalg.matrix_op import ByLapack, MatrixOp
from cotan._linalg.routines import scratch_for
from cotan._ops.creation import size_value
from cotan._ops.elementwise import cast, complex_dtype
from cotan._ops.functions import imag, make_complex, real
from cotan._ops.movement import reshape
from cotan._statements.tree import Buffer, Routine
from cotan._transforms.control.branch import run_branch

# Above this many values, LAPACK finds vectors by another method, whose signs the routines would not share.
VECTOR_ROWS = 25
VALUE_ROWS = 32  # above this many, LAPACK is quicker although it is called through Python
_GROUP = 16  # small matrices in a task, side by side
_SMALL_MATRIX, _FEW_MATRICES = 256, 4


class Decomposition(MatrixOp):
    routine: ClassVar[str]

    @property
    def kept_vectors(self) -> int:
        """0 for none, 1 for as many as there are values, and 2 for whole bases."""
        raise NotImplementedError

    @property
    def generated_rows(self) -> int:
        """Up to this many rows or columns, whichever are fewer, a process does not call LAPACK."""
        return VECTOR_ROWS if self.kept_vectors else VALUE_ROWS

    def checked(self, a: Tensor, failed: Tensor, results: Sequence[Tensor]) -> Sequence[Tensor]:
        return NOT_CONVERGED.checked(self, type_of(a), failed, *results)

    def expand(self, a: Tensor) -> Sequence[Tensor] | None:
        rows, most = sizes.minimum(*shape_of(a)[-2:]), self.generated_rows
        if sizes.at_most(rows, most):
            return self.expand_standalone(a)
        if sizes.at_most(most + 1, rows):
            return None
        is_large = cast(size_value(rows) > most, INT64)
        return run_branch(is_large, [partial(self.expand_standalone, a), partial(apply, ByLapack(self), [a])])

    def expand_standalone(self, a: Tensor) -> Sequence[Tensor]:
        """In double precision, as NumPy's is."""
        *stack, m, n = shape_of(a)
        parts = [real(a), imag(a)] if a.dtype.kind == "c" else [a]
        parts = [cast(reshape(x, (sizes.product(stack), m, n)), FLOAT64) for x in parts]
        *planes, failed = apply(Decompose(self), parts)
        results = []
        for type in self.result_types([type_of(a)]):
            y = make_complex(planes.pop(0), planes.pop(0)) if type.dtype.kind == "c" else planes.pop(0)
            results.append(reshape(cast(y, type.dtype), type.shape))
        return self.checked(a, reshape(failed, stack), results)


@define_op
class Decompose(Primitive):
    """The parts of the results of `op` from those of a stack, and which matrices failed. Only the compiler forms it."""

    op: Decomposition

    def infer(self, *parts: TensorType) -> Sequence[TensorType]:
        whole = TensorType(parts[0].shape, FLOAT64 if len(parts) == 1 else complex_dtype(FLOAT64))
        shapes = [y.shape for y in self.op.result_types([whole]) for _ in range(2 if y.dtype.kind == "c" else 1)]
        return [*(TensorType(shape, FLOAT64) for shape in shapes), TensorType(whole.shape[:1], BOOL)]

    def reference(self, *parts: np.ndarray) -> list[np.ndarray]:
        lenient: Any = dataclasses.replace(self.op, lenient=True)
        results = lenient.reference(parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1])
        planes = [part for y in results for part in ((y.real, y.imag) if y.dtype.kind == "c" else (y,))]
        return [*planes, np.isnan(planes[0]).any(tuple(range(1, planes[0].ndim)))]

    def lower(self, outputs: Sequence[Buffer], *parts: Buffer) -> Lowered:
        count, m, n = parts[0].shape
        is_small = isinstance(m, int) and isinstance(n, int) and m * n <= _SMALL_MATRIX
        group = _GROUP if is_small and sizes.estimate(count) >= _FEW_MATRICES else 1
        k, vectors = sizes.minimum(m, n), self.op.kept_vectors
        longest = m if self.op.routine == "qr" else sizes.maximum(m, n)
        bases = longest * (0, k, longest)[vectors] + 3 * k * k
        room = 8 * sizes.ceildiv(group * len(parts) * (m * n + bases + 4 * (m + n) + 4), 8)  # whole cache lines
        tasks, shape = sizes.ceildiv(count, group), sizes.as_ints((m, n)) if is_small else (0, 0)
        work = count * 16 * (m * n * k + 32)
        numbers, constants = (room, count, m, n), (len(parts), group, vectors, *shape)
        scratch = scratch_for(tasks, room)
        return [Routine(self.op.routine, [*parts], [*outputs, scratch], numbers, tasks, work, constants)]
