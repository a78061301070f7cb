"""Running a kernel as ordinary ops over the whole space of its indices.

So every transform applies to a kernel, and the compiler's fusion is what keeps that space out of memory.
"""

import ast
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import INEXACT, INT64, INTEGERS, identity
from cotan._ir.errors import DTypeError, Error
from cotan._ir.sizes import Shape
from cotan._kernels.expressions import CONSTANTS, compute
from cotan._kernels.parser import Text
from cotan._kernels.ranges import infer, span
from cotan._kernels.resolved import Access, ResolvedKernel, Step
from cotan._ops.checks import Assert
from cotan._ops.contraction import contract
from cotan._ops.creation import as_tensor, iota, size_value, weak
from cotan._ops.elementwise import convert, elementwise, promote, result_dtype, where
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import Slice, broadcast_to, full, reshape, transpose
from cotan._ops.reduction import reduce
from cotan._ops.windows import Affine, Matrix, OverlapAdd, place


def run(resolved: ResolvedKernel, inputs: Mapping[str, Tensor]) -> list[Tensor]:
    tensors = dict(inputs)
    for step in resolved.steps:
        tensors[step.target.name] = _Space(step, tensors, resolved.text).result()
    return [tensors[name] for name in resolved.outputs]


class _Picks(NamedTuple):
    """An access as a gather or a scatter on its tensor, transposed to `order`."""

    order: list[int]
    axis: int
    positions: list[Tensor]
    indices: list[str]  # the axes of what is gathered


class _Space:
    """One statement. A value in it is a scalar, or has an axis for each index, of length 1 if it does not vary.

    In `D[i, j] += abs(A[i, k] - B[j, k])`, the reads have the shapes `[i, 1, k]` and `[1, j, k]`, and so broadcast.
    """

    def __init__(self, step: Step, tensors: Mapping[str, Tensor], text: Text) -> None:
        self.step, self.tensors, self.fill, self.indices = step, tensors, text.fill, list(step.indices)
        used = [*step.reads.values(), step.target] if step.continues else step.reads.values()
        self.lengths, self.shape = infer(step, {access.name: shape_of(tensors[access.name]) for access in used}, text)
        self.read_once: dict[str, Tensor] = {}

    def _extents(self, indices: Sequence[str]) -> Shape:
        return tuple(self.lengths[index] for index in indices)

    def _spread(self, x: Tensor, indices: Sequence[str]) -> Tensor:
        """A tensor whose axes are `indices`, as a value."""
        x = transpose(x, [indices.index(index) for index in self.indices if index in indices])
        return reshape(x, [self.lengths[index] if index in indices else 1 for index in self.indices])

    def _narrow(self, x: Tensor, indices: Sequence[str]) -> Tensor:
        """A value that varies with no other indices, as a tensor with these axes."""
        present = [index for index in self.indices if index in indices]
        x = broadcast_to(x, [self.lengths[index] if index in indices else 1 for index in self.indices])
        return transpose(reshape(x, self._extents(present)), map(present.index, indices))

    def _value(self, node: ast.expr) -> Tensor:
        try:
            return as_tensor(compute(node, self._leaf))
        except (TypeError, ValueError, OverflowError) as error:
            cause, hint = (error.message, error.hint) if isinstance(error, Error) else (str(error), None)
            if cause.startswith("kernel, line"):
                raise
            raise self.step.line.error(node, cause, hint, DTypeError) from None

    def _leaf(self, node: ast.expr) -> Any:
        access = self.step.reads.get(node)
        if access is not None:
            if str(access) not in self.read_once:
                x = self.tensors[access.name]
                self.read_once[str(access)] = self._spread(*self._read(access)) if access.forms else x
            return self.read_once[str(access)]
        if not isinstance(node, ast.Name):
            return None
        if node.id in self.lengths:
            return weak(self._spread(iota(self.lengths[node.id]), [node.id]))
        return CONSTANTS[node.id]

    def _read(self, access: Access) -> tuple[Tensor, list[str]]:
        """The elements that are read, and the index along each of their axes."""
        x, fill = self.tensors[access.name], self.fill.get(access.name)
        x = convert(x, x.dtype if fill is None else result_dtype(x, fill))
        if access.is_plain and shape_of(x) == self._extents(access.indices):
            return x, access.indices
        if None not in access.forms:
            below, padded, starts, steps = self._view(access, shape_of(x))
            x = place(x, below, (1,) * x.ndim, padded, fill or None)
            return Affine(starts, steps, self._extents(access.indices))(x), access.indices
        picks = self._picks(access, shape_of(x), access.indices)
        x = transpose(x, picks.order)
        found = Gather(picks.axis)(x, *picks.positions)
        if fill:  # a gather itself reads 0 outside
            for position, size in zip(picks.positions, shape_of(x)[picks.axis :]):
                inside = (position >= 0) & (position < size_value(size))
                trailing = found.ndim - picks.axis - inside.ndim
                found = where(reshape(inside, shape_of(inside) + (1,) * trailing), found, fill)
        return found, picks.indices

    def _view(self, access: Access, shape: Shape) -> tuple[Shape, Shape, Shape, Matrix]:
        """An affine access: the padding below, the padded shape, and the starts and steps in that."""
        forms = [form for form in access.forms if form is not None]
        below: Shape = (0,) * len(shape)
        if access.name in self.fill:
            ends = [span(form, self.lengths) for form in forms]
            below = tuple(sizes.maximum(-low, 0) for low, _ in ends)
            shape = tuple(pad + sizes.maximum(high + 1, size) for pad, (_, high), size in zip(below, ends, shape))
        starts = tuple(form.offset + pad for form, pad in zip(forms, below))
        return below, shape, starts, tuple(tuple(form.steps.get(i, 0) for i in access.indices) for form in forms)

    def _picks(self, access: Access, shape: Shape, indices: Sequence[str]) -> _Picks:
        """An axis that one index runs along stays whole, and each other is picked by a tensor of positions."""
        mentions = [index for used in access.uses for index in used]
        whole = {
            axis: index
            for axis, index in enumerate(access.alone)
            if index is not None and mentions.count(index) == 1 and self.lengths[index] == shape[axis]
        }
        picked = [axis for axis in range(len(shape)) if axis not in whole]
        before, after = [axis for axis in whole if axis < picked[0]], [axis for axis in whole if axis > picked[0]]
        varying = [index for index in indices if index not in whole.values()]
        positions = [self._narrow(self._position(access, axis, shape[axis]), varying) for axis in picked]
        gathered = [*map(whole.__getitem__, before), *varying, *map(whole.__getitem__, after)]
        return _Picks(before + picked + after, len(before), positions, gathered)

    def _position(self, access: Access, axis: int, size: sizes.Size) -> Tensor:
        line, subscript = self.step.line, access.subscripts[axis]
        position = self._value(subscript)
        if position.dtype not in INTEGERS:
            raise line.error(subscript, f"a subscript must be an integer, not {position.dtype}", kind=DTypeError)
        position = convert(position, INT64)
        if access.forms[axis] is not None or access.name in self.fill:
            return position
        low, high, length = reduce("minimum", position), reduce("maximum", position), size_value(size)
        cause = f"{access} is out of bounds: {ast.unparse(subscript)} reaches {{}} on an axis of length {{}}"
        check = Assert("index", line.point(subscript, cause), "subscripts never wrap; fill= gives the value outside")
        return check(position, (low >= 0) & (high < length), where(low < 0, low, high), length)

    def _product(self) -> Tensor | None:
        """The sum as a contraction, if it is of nothing but the product of two reads."""
        step, node = self.step, self.step.value
        if step.combiner != "add" or not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Mult):
            return None
        if node.left not in step.reads or node.right not in step.reads:
            return None
        left, right = step.reads[node.left], step.reads[node.right]
        lists = left.indices + right.indices + step.target.indices
        dtype = result_dtype(self.tensors[left.name], self.tensors[right.name])
        if dtype not in INEXACT or len(step.target.indices) == len(self.indices) or 1 in map(lists.count, lists):
            return None
        (a, a_indices), (b, b_indices) = self._read(left), self._read(right)
        a, b = promote(a, b)
        return contract(a, a_indices, b, b_indices, step.target.indices)

    def result(self) -> Tensor:
        """The right side, folded over the indices that the target lacks, and put where its subscripts say."""
        step, target, combiner = self.step, self.step.target, self.step.combiner or "add"
        start = self.tensors[target.name] if step.continues else None
        is_direct = target.is_plain and self.shape == self._extents(target.indices)
        # Ties in a scatter share the gradient equally only if they all meet in one op.
        kept = target.indices if is_direct or combiner == "add" else self.indices
        values = self._product()
        if values is None:
            values = self._folded(combiner, len(kept), start)
        if start is not None:
            start, values = promote(start, values)
        if not is_direct and combiner == "add" and None not in target.forms:
            below, padded, starts, steps = self._view(target, self.shape)
            values = OverlapAdd(starts, steps, padded)(values)
            values = values if padded == self.shape else Slice(below, (1,) * len(below), self.shape)(values)
        elif not is_direct and combiner == "add" and start is not None:
            return self._scattered(start, values, kept, combiner)
        elif not is_direct:
            blank = full(self.shape, identity(combiner, values.dtype), values.dtype)
            values = self._scattered(blank, values, kept, combiner)
        assert shape_of(values) == self.shape
        return values if start is None else elementwise(combiner, start, values)

    def _folded(self, combiner: str, kept: int, start: Tensor | None) -> Tensor:
        """The right side, reduced over all but the first `kept` indices."""
        values = self._value(self.step.value)
        dtype = values.dtype if start is None else result_dtype(start, values)
        if self.step.combiner in ("add", "multiply") and dtype not in INEXACT and (start is None or dtype.kind == "b"):
            dtype = np.add.reduce(np.zeros(0, dtype)).dtype  # NumPy sums narrow integers in wide ones
        values = broadcast_to(convert(values, dtype), self._extents(self.indices))
        return reduce(combiner, values, range(kept, len(self.indices)))

    def _scattered(self, base: Tensor, values: Tensor, indices: Sequence[str], combiner: str) -> Tensor:
        """`base` with `values`, whose axes are `indices`, combined into it at the target's subscripts."""
        picks = self._picks(self.step.target, self.shape, indices)
        values = transpose(values, map(indices.index, picks.indices))
        result = scatter(transpose(base, picks.order), values, picks.positions, combiner, picks.axis)
        return transpose(result, map(picks.order.index, range(len(self.shape))))
