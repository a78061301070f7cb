"""Convolution. Both of its gradients are convolutions too, so no order of derivative unfolds the windows."""

import math
from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import Lowered, Maybe, Site
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import arithmetic_dtype
from cotan._ir.errors import DTypeError, ShapeError
from cotan._ir.graph import TensorType, define_op, show_shape
from cotan._ir.sizes import Shape, Size
from cotan._ops.functions import adjoint
from cotan._ops.linear import Bilinear
from cotan._ops.movement import Slice, full, move_axis, replaced, reshape, slice_axis, stack, transpose
from cotan._ops.windows import place, strided, window_steps
from cotan._statements.tree import Apply, Buffer, Expr, fold

_WORTH_COMPILING = 20_000_000  # multiplications
_MOST_PHASES = 16  # each is a kernel to compile


@define_op
class Convolve(Bilinear):
    """`out[n, g, o, p] += x[n, g, c, strides * p + dilation * k] * w[g, o, c, k]`, for `p` in the shape `positions`.

    Where `padded` is given, `x` is first laid into zeros of that shape, from `below` on in steps of `spacing`. The op
    holds the padding so that its gradient is computed for `x` alone, and not for the zeros around it.
    """

    positions: Shape
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padded: Shape = ()
    below: Shape = ()
    spacing: tuple[int, ...] = ()

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        if x.dtype != w.dtype:
            raise DTypeError(f"conv: {x} and {w} have different dtypes")
        if not x.rank == w.rank == len(self.positions) + 3 or x.shape[1:3] != (w.shape[0], w.shape[2]):
            raise ShapeError(f"conv: {show_shape(x.shape)} does not fit the filters {show_shape(w.shape)}")
        return x.with_shape((x.shape[0], *w.shape[:2], *self.positions))

    def _pad(self, x: Tensor) -> Tensor:
        return place(x, self.below, self.spacing, self.padded) if self.padded else x

    def reference(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        dtype, rank = x.dtype, len(self.positions)
        x, w = (array.astype(arithmetic_dtype(dtype), copy=False) for array in (x, w))
        out = np.zeros((len(x), *w.shape[:2], *sizes.as_ints(self.positions)), x.dtype)
        if self.padded:
            with recording_into(None):
                x = self._pad(Tensor(x))._data
        steps = window_steps(x.ndim, self.strides, self.dilation)
        windows = strided(x, (0,) * x.ndim, steps, (*x.shape[:3], *self.positions, *w.shape[3:]))
        position_count, tap_count = math.prod(out.shape[3:]), math.prod(w.shape[3:])
        if tap_count <= position_count:
            for tap in np.ndindex(w.shape[3:]):
                items = windows[(..., *tap)].reshape(*x.shape[:3], position_count)
                out += (w[(..., *tap)] @ items).reshape(out.shape)
        else:
            filters = w.reshape(*w.shape[:2], w.shape[2] * tap_count)
            for position in np.ndindex(out.shape[3:]):
                window = windows[(..., *position, *[slice(None)] * rank)].reshape(*x.shape[:2], filters.shape[2])
                out[(..., *position)] = (filters @ window.transpose(1, 2, 0)).transpose(2, 0, 1)
        return out.astype(dtype, copy=False)

    def runs_compiled(self, x: np.ndarray, w: np.ndarray) -> bool:
        return sizes.at_most(_WORTH_COMPILING, len(x) * w.size * sizes.product(self.positions))

    def vjp(self, at: Site, grad: Tensor) -> Sequence[Maybe]:
        x, w = at.inputs
        return [
            self.transposed(grad, adjoint(w), shape_of(x)[3:]) if at.wanted[0] else None,
            self._filter_gradient(adjoint(x), grad, shape_of(w)[3:]) if at.wanted[1] else None,
        ]

    def transposed(self, y: Tensor, w: Tensor, lengths: Shape) -> Tensor:
        """The transpose in `x`, whose spatial axes have these lengths: `y` under the flipped filters."""
        window, rank = shape_of(w)[3:], len(lengths)
        below, spacing = self.below or (0,) * rank, self.spacing or (1,) * rank
        spans = [step * sizes.maximum(size - 1, 0) for step, size in zip(self.dilation, window)]
        flipped = Slice((0, 0, 0, *(size - 1 for size in window)), (1, 1, 1, *[-1] * rank), shape_of(w))(w)
        padded = tuple(step * length + span for step, length, span in zip(spacing, lengths, spans))
        starts = tuple(span - start for span, start in zip(spans, below))
        return Convolve(lengths, spacing, self.dilation, padded, starts, self.strides)(y, _swap(flipped, 0, 2, 1))

    def _filter_gradient(self, x: Tensor, grad: Tensor, window: Shape) -> Tensor:
        # The batch takes the part of the channels, and the cotangent that of the filters.
        by_channel = Convolve(window, self.dilation, self.strides)(_swap(self._pad(x), 2, 1, 0), _swap(grad, 1, 2, 0))
        return _swap(by_channel, 1, 2, 0)

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        x, w = inputs
        if all(batched):
            axis, length, out = 1, shape_of(w)[1], self(_merge_lanes(x, 1), _merge_lanes(w, 0))
        elif batched[0]:
            axis, length, out = 0, shape_of(x)[1], self(_merge_lanes(x, 0), w)
        else:
            axis, length, out = 2, shape_of(w)[2], self(x, _merge_lanes(w, 1))
        shape = shape_of(out)
        return [move_axis(reshape(out, (*shape[:axis], size, length, *shape[axis + 1 :])), axis, 0)]

    def expand(self, x: Tensor, w: Tensor) -> Sequence[Tensor] | None:
        if not self.padded:
            return None
        phased = [axis for axis, step in enumerate(self.spacing) if step > 1 and self.strides[axis] == 1]
        if phased and math.prod(self.spacing) <= _MOST_PHASES and sizes.is_static(self.below):
            return [self._by_phases(x, w, phased[0])]
        return [Convolve(self.positions, self.strides, self.dilation)(self._pad(x), w)]

    def _by_phases(self, x: Tensor, w: Tensor, axis: int) -> Tensor:
        """The result without multiplying the zeros between the elements of `x` along one axis.

        Positions that are `spacing` apart meet `x` under the same taps, so each such phase is a dense convolution.
        With `x` spread as `a 0 b 0 c` under three taps, the even positions meet `w[0]` and `w[2]`, and the odd `w[1]`.
        """
        spacing, dilation, below = self.spacing[axis], self.dilation[axis], self.below[axis]
        period, count = spacing // math.gcd(spacing, dilation), sizes.ceildiv(self.positions[axis], spacing)
        positions, phases = replaced(self.positions, axis, count), []
        for phase in range(spacing):
            first = next((tap for tap in range(period) if (phase + dilation * tap - below) % spacing == 0), None)
            taps = 0 if first is None else sizes.maximum(sizes.ceildiv(shape_of(w)[3 + axis] - first, period), 0)
            if first is None or taps == 0:
                phases.append(full((shape_of(x)[0], *shape_of(w)[:2], *positions), 0, x.dtype))
                continue
            step = dilation * period // spacing
            dense = Convolve(
                positions,
                self.strides,
                replaced(self.dilation, axis, step),
                replaced(self.padded, axis, count + step * sizes.maximum(taps - 1, 0)),
                replaced(self.below, axis, (below - phase - dilation * first) // spacing),
                replaced(self.spacing, axis, 1),
            )
            phases.append(dense(x, slice_axis(w, 3 + axis, first, taps, period)))
        woven = reshape(stack(phases, 4 + axis), replaced(shape_of(phases[0]), 3 + axis, count * spacing))
        return slice_axis(woven, 3 + axis, 0, self.positions[axis])

    def lower(self, outputs: Sequence[Buffer], x: Buffer, w: Buffer) -> Lowered:
        def element(index: Shape, position: Shape) -> Expr:
            (n, group, o, *places), (c, *tap) = index, position
            source = [s * p + d * k for s, p, d, k in zip(self.strides, places, self.dilation, tap)]
            return Apply("multiply", [x[n, group, c, *source], w[group, o, c, *tap]], x.dtype)

        return [fold(outputs[0], "add", w.shape[2:], element)]


def _swap(x: Tensor, *order: int) -> Tensor:
    return transpose(x, (*order, *range(len(order), x.ndim)))


def _merge_lanes(x: Tensor, axis: int) -> Tensor:
    """Fold the leading lanes into `axis` of a lane."""
    lanes, *shape = shape_of(x)
    return reshape(move_axis(x, 0, axis), (*shape[:axis], lanes * shape[axis], *shape[axis + 1 :]))
