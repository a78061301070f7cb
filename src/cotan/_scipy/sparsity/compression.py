"""The entries of a sparse Jacobian, from one derivative for each colour."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from cotan._core.primitive import Maybe
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import replay, trace_function
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INEXACT, DType
from cotan._ir.errors import DTypeError, TraceError, UnsupportedError
from cotan._ir.graph import TensorType
from cotan._ops.creation import iota
from cotan._ops.elementwise import cast
from cotan._ops.indexing import Gather
from cotan._ops.movement import concat, reshape, slice_axis, zeros
from cotan._scipy.sparse.formats import csr_array
from cotan._scipy.sparsity.colouring import colour_columns
from cotan._scipy.sparsity.patterns import pattern_of
from cotan._transforms.api.control_flow import scan
from cotan._transforms.api.derivatives import Linearized
from cotan._transforms.api.vmap import vmap

_FEW_COLOURS = 16
_ROOM = 1 << 21  # elements of a tensor over the colours that are computed together


def _offsets(leaves: Sequence[Tensor]) -> list[int]:
    return [*itertools.accumulate((sizes.as_int(type_of(x).size) for x in leaves), initial=0)]


class _Matrix:
    """A linear map between lists of tensors, traced as one between vectors."""

    def __init__(
        self, linear: Callable[[Sequence[Maybe]], Sequence[Tensor]], inputs: Sequence[Tensor], dtype: DType
    ) -> None:
        def flat(vector: Tensor) -> list[Tensor]:
            pieces = [slice_axis(vector, 0, at, type_of(x).size) for at, x in zip(_offsets(inputs), inputs)]
            seeds = [
                cast(reshape(v, shape_of(x)), x.dtype) if x.dtype in INEXACT else None for v, x in zip(pieces, inputs)
            ]
            return [concat([cast(reshape(y, (type_of(y).size,)), dtype) for y in linear(seeds)], 0)]

        self.graph, self.captured = trace_function(flat, [TensorType((_offsets(inputs)[-1],), dtype)])
        self.height, self.width = (sizes.as_int(x[-1].shape[0]) for x in (self.graph.outputs, self.graph.inputs))
        self.dtype = dtype

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Tensor:
        """The values at these places, which are all that their rows have."""
        if not len(rows):
            return zeros(TensorType((0,), self.dtype))
        colours = colour_columns(rows, columns, (self.height, self.width))
        colours[np.bincount(columns, minlength=self.width) == 0] = -1
        places, count = Tensor(colours[columns] * self.height + rows), int(colours.max()) + 1

        def of_colours(first: Tensor | int, lanes: int) -> Tensor:
            """Those of other colours are out of range, and so 0."""
            seeds = cast(reshape(iota(lanes) + first, (lanes, 1)) == Tensor(colours), self.dtype)
            products = vmap(lambda seed: replay(self.graph, [*self.captured, seed])[0])(seeds)
            return Gather(0)(reshape(products, (lanes * self.height,)), places - first * self.height)

        largest = max(sizes.estimate(y.type.size) for node in self.graph.nodes for y in node.outputs)
        lanes = max(_FEW_COLOURS, _ROOM // largest, len(rows) // self.height)
        if count <= 2 * lanes:
            return of_colours(0, count)
        start = zeros(TensorType((len(rows),), self.dtype))
        return scan(lambda total, first: (total + of_colours(first, lanes), None), start, np.arange(0, count, lanes))[0]


def _in_long_rows(rows: np.ndarray, columns: np.ndarray) -> np.ndarray | None:
    """The entries that the other mode gives with far fewer colours, as it does a dense row. None if there are none."""
    lengths = np.bincount(rows)[rows]
    best, fewest = None, lengths.max(initial=0) / 2
    for limit in (_FEW_COLOURS << power for power in range(int(fewest / _FEW_COLOURS).bit_length())):
        is_long = lengths > limit
        if (colours := lengths[~is_long].max(initial=0) + np.bincount(columns[is_long]).max()) < fewest:
            best, fewest = is_long, colours
    return best


def _require_numbers(symbols: frozenset[sizes.Symbol], context: str) -> None:
    """`jit` and `njit` answer this by tracing again with no symbols of their own."""
    if symbols:
        raise UnsupportedError(
            f"{context}: to find a pattern, sparse=True needs the sizes {sorted(symbols)} as numbers",
            hint="leave those axes out of shapes=, and give results a size that does not depend on data",
        )


def sparse_blocks(run: Linearized, by_columns: bool, holomorphic: bool) -> list[list[csr_array]]:
    """A matrix for each leaf of the result and each of the arguments."""
    leaves = [*run.inputs, *run.outputs]
    _require_numbers(frozenset().union(*(type_of(x).symbols for x in leaves)), run.context)
    if not run.inputs or not run.outputs:
        return [[] for _ in run.outputs]
    dtype = np.result_type(*[x.dtype for x in leaves if x.dtype in INEXACT] or [FLOAT64])
    forward, backward = (run.forward, run.inputs), (run.backward, run.outputs)
    own_mode, other_mode = (forward, backward) if by_columns else (backward, forward)
    matrix = _Matrix(*own_mode, dtype)
    _require_numbers(frozenset(x for x in matrix.graph.symbols if x.example is not None), run.context)
    rows, columns = pattern_of(matrix.graph, matrix.captured, run.inputs)

    transposed, is_long = None, _in_long_rows(rows, columns)
    if is_long is not None and dtype.kind != "c":
        with suppress(UnsupportedError, DTypeError, TraceError):  # the other mode may be missing
            transposed = _Matrix(*other_mode, dtype)
    if transposed is None or is_long is None:
        values = matrix.entries(rows, columns)
    else:
        short, long = (rows[~is_long], columns[~is_long]), (rows[is_long], columns[is_long])
        values = concat([matrix.entries(*short), transposed.entries(*long[::-1])], 0)
        rows, columns = map(np.concatenate, zip(short, long))
    if not by_columns:
        rows, columns, values = columns, rows, values.conj() if holomorphic else values

    def block(down: tuple[int, int], across: tuple[int, int], like: Tensor) -> csr_array:
        is_inside = (rows >= down[0]) & (rows < down[1]) & (columns >= across[0]) & (columns < across[1])
        own = values if is_inside.all() else Gather(0)(values, Tensor(np.flatnonzero(is_inside)))
        places = rows[is_inside] - down[0], columns[is_inside] - across[0]
        return csr_array((cast(own, like.dtype), places), shape=(down[1] - down[0], across[1] - across[0]))

    downs, acrosses = ([*zip(itertools.pairwise(_offsets(side)), side)] for side in (run.outputs, run.inputs))
    return [[block(down, across, y if by_columns else x) for across, x in acrosses] for down, y in downs]
