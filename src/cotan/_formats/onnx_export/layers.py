"""Activations, norms, pools and attention, found among small ops and written as the large ones that runtimes tune.

Each pattern is tried at its last op. The small ops before it have been written already, and are pruned if unused.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.onnx_export.history import History, Made, same
from cotan._formats.onnx_export.operators import onnx, pointwise, vector
from cotan._formats.onnx_export.rules import as_matrices, rewrite
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, INT32, INT64
from cotan._ir.sizes import Shape
from cotan._ops.checks import broadcast_shapes
from cotan._ops.contraction import Contract
from cotan._ops.creation import Constant, constant
from cotan._ops.elementwise import cast, where
from cotan._ops.movement import Pad, Slice, broadcast_to, full, reshape, slice_axis, transpose
from cotan._ops.reduction import Reduce, reduce
from cotan._ops.softmax import Softmax
from cotan._ops.windows import Affine, WindowMaximum, window_steps
from cotan._transforms.control.branch import run_branch

_LOWEST = np.finfo(np.float32).min
_LAYER_OPSET = 23  # which has Attention and RMSNormalization


class _Norm(NamedTuple):
    x: Tensor
    axes: tuple[int, ...]
    eps: float
    is_centred: bool
    scale: Tensor | None = None
    bias: Tensor | None = None


class _Windows(NamedTuple):
    """A pool's view of `[batch, channels, ...]`, which is already padded."""

    view: Affine
    x: Tensor
    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]


class Rewriter:
    """`rules.rewrite`, after the patterns, which are for float32: runtimes have their quick kernels for no other."""

    def __init__(self, opset: int) -> None:
        self.opset, self.history = opset, History()

    def __call__(self, op: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        found = None
        if inputs and inputs[-1].dtype == FLOAT32 and not any(0 in shape_of(x) for x in inputs):
            patterns = self._sliced_view, self._activation, self._normalisation, self._pool, self._mean, self._attention
            found = next((y for pattern in patterns if (y := pattern((op, inputs))) is not None), None)
        results = rewrite(op, inputs) if found is None else [found]
        if results is not None and len(results) == 1:
            self.history.record(results[0], op, inputs)
        return results

    def _sliced_view(self, made: Made) -> Tensor | None:
        """Every hundredth window is gathered alone, and not picked from a copy of them all."""
        part, operands = made
        if not isinstance(part, Slice) or not isinstance((inner := self.history.made(operands[0]))[0], Affine):
            return None
        view, (x,) = inner
        starts = [start + sum(map(operator.mul, row, part.starts)) for start, row in zip(view.starts, view.steps)]
        steps = [tuple(map(operator.mul, row, part.steps)) for row in view.steps]
        return Affine(tuple(starts), tuple(steps), part.shape)(x)

    def _activation(self, made: Made) -> Tensor | None:
        past = self.history
        if choice := past.operands(made, "where"):
            test, x = past.of(choice[0], "less_equal"), choice[2]
            if test and same(test[0], x) and all(not y.ndim and past.number(y) == 0 for y in (test[1], choice[1])):
                return pointwise("Relu", x)
        for factor, gate in past.either_way(made, "multiply"):
            if inner := past.of(
                gate, "sigmoid"
            ):  # of x itself in SiLU, and of x times a polynomial in GELU's tanh form
                if any(same(factor, y) for y in (*inner, *past.of(inner[0], "multiply"))):
                    return factor * pointwise("Sigmoid", inner[0])
            elif inner := past.of(gate, "erfc"):
                halved, scaled = self._scaled_by(factor, 0.5), self._scaled_by(inner[0], -math.sqrt(0.5))
                if halved is not None and scaled is not None and same(x := halved, scaled):
                    return x * (pointwise("Erf", x / math.sqrt(2)) + 1) * 0.5  # runtimes fuse this spelling
        return None

    def _scaled_by(self, y: Tensor, factor: float) -> Tensor | None:
        pairs = self.history.either_way(self.history.made(y), "multiply")
        return next((x for x, other in pairs if self.history.is_scalar(other, factor)), None)

    def _averaged(self, made: Made) -> tuple[Tensor, tuple[int, ...], Shape] | None:
        """What a sum over a count is the mean of, its axes, and its shape."""
        if not (pair := self.history.operands(made, "divide")) or pair[1].ndim:
            return None
        op, operands = self.history.made(self.history.unshaped(pair[0]))
        if not isinstance(op, Reduce) or op.combiner != "add":
            return None
        count = sizes.product(shape_of(operands[0])[axis] for axis in op.axes)
        return (operands[0], op.axes, shape_of(pair[0])) if self.history.number(pair[1]) == count else None

    def _mean(self, made: Made) -> Tensor | None:
        if (mean := self._averaged(made)) is None:
            return None
        x, axes, shape = mean
        if (windows := self._windows(x)) and axes == tuple(range(windows.x.ndim, x.ndim)):
            return None if (pooled := self._average_pool(windows)) is None else reshape(pooled, shape)
        if not all(sizes.nonnegative(shape_of(x)[axis] - 1) for axis in axes):  # runtimes give 0 for no elements
            return None
        return reshape(onnx("ReduceMean", _kept(x, axes), x, vector(axes)), shape)

    def _row_mean(self, y: Tensor) -> tuple[Tensor, tuple[int, ...]] | None:
        """What `y` is the mean of over its last axes, which it keeps."""
        if (mean := self._averaged(self.history.made(y))) is None:
            return None
        x, axes, shape = mean
        return (x, axes) if axes[0] == x.ndim - len(axes) and shape == _kept(x, axes) else None

    def _norm(self, made: Made) -> _Norm | None:
        past = self.history
        for y, other in past.either_way(made, "add"):
            norm = self._plain_norm(past.made(y)) or self._scaled_norm(past.made(y))
            if norm and norm.is_centred and (bias := _per_feature(other, norm)) is not None:
                return norm._replace(bias=bias)
        return self._plain_norm(made) or self._scaled_norm(made)

    def _scaled_norm(self, made: Made) -> _Norm | None:
        for y, other in self.history.either_way(made, "multiply"):
            if (norm := self._plain_norm(self.history.made(y))) and (scale := _per_feature(other, norm)) is not None:
                return norm._replace(scale=scale)
        return None

    def _plain_norm(self, made: Made) -> _Norm | None:
        """`c * (1 / sqrt(mean(c * c) + eps))`, where `c` may be `x - mean(x)`."""
        past = self.history
        for centred, factor in past.either_way(made, "multiply"):
            quotient = past.of(factor, "divide")
            if not quotient or past.number(quotient[0]) != 1 or not (root := past.of(quotient[1], "sqrt")):
                continue
            for variance, eps in past.either_way(past.made(root[0]), "add"):
                squares, number = self._row_mean(variance), past.number(eps)
                pair = past.of(squares[0], "multiply") if squares and isinstance(number, float) else ()
                if squares and pair and all(same(centred, y) for y in pair) and shape_of(factor) == shape_of(variance):
                    terms = past.of(centred, "subtract")
                    mean = self._row_mean(terms[1]) if terms else None
                    is_centred = mean is not None and same(mean[0], terms[0]) and mean[1] == squares[1]
                    return _Norm(terms[0] if is_centred else centred, squares[1], number, is_centred)
        return None

    def _normalisation(self, made: Made) -> Tensor | None:
        if (norm := self._norm(made)) is None:
            return None
        x, axes, eps, is_centred, scale, bias = norm
        weights = [
            full(shape_of(x)[axes[0] :], 1, x.dtype) if scale is None else scale,
            *([] if bias is None else [bias]),
        ]
        if is_centred or self.opset >= _LAYER_OPSET:
            op_type = "LayerNormalization" if is_centred else "RMSNormalization"
            return onnx(op_type, shape_of(x), x, *weights, axis=-len(axes), epsilon=eps)
        squares = pointwise("Pow", x, constant(2, x.dtype))  # runtimes fuse this spelling
        root = pointwise("Sqrt", onnx("ReduceMean", _kept(x, axes), squares, vector(range(-len(axes), 0))) + eps)
        return x / root if scale is None else x / root * scale

    def _windows(self, y: Tensor) -> _Windows | None:
        view, operands = self.history.made(y)
        if not isinstance(view, Affine) or not 3 <= (x := operands[0]).ndim <= 5 or y.ndim != 2 * x.ndim - 2:
            return None
        strides = tuple(view.steps[axis][axis] for axis in range(2, x.ndim))
        dilations = tuple(view.steps[axis][x.ndim + axis - 2] for axis in range(2, x.ndim))
        is_pool = view.steps == window_steps(x.ndim, strides, dilations) and min(strides + dilations) > 0
        is_whole = set(view.starts) == {0} and view.shape[:2] == shape_of(x)[:2]
        if is_pool and is_whole and sizes.is_static(window := view.shape[x.ndim :]):
            return _Windows(view, x, sizes.as_ints(window), strides, dilations)
        return None

    def _unpadded(self, padded: Tensor, window: Sequence[int]) -> tuple[Tensor, tuple[int, ...]] | None:
        """The tensor before zeros were put around it, and the `pads`, if a pool can take them."""
        op, operands = self.history.made(padded)
        if not isinstance(op, Pad) or set(op.steps) != {1} or op.shape[:2] != shape_of(operands[0])[:2]:
            return None
        above = [total - start - length for total, start, length in zip(op.shape, op.starts, shape_of(operands[0]))]
        pads = (*op.starts[2:], *above[2:])
        fits = all(isinstance(pad, int) and 0 <= pad < size for pad, size in zip(pads, [*window, *window]))
        return (operands[0], sizes.as_ints(pads)) if fits else None

    def _pool(self, made: Made) -> Tensor | None:
        op, operands = made
        if not isinstance(op, (WindowMaximum, Reduce)) or (windows := self._windows(operands[0])) is None:
            return None
        if op == WindowMaximum(len(windows.window)):
            return self._max_pool(windows)
        is_sum = op == Reduce("add", tuple(range(windows.x.ndim, operands[0].ndim)))
        pooled = self._average_pool(windows) if is_sum else None
        return None if pooled is None else pooled * math.prod(windows.window)

    def _average_pool(self, windows: _Windows) -> Tensor | None:
        if set(windows.dilations) != {1}:
            return None
        x, pads = self._unpadded(windows.x, windows.window) or (windows.x, ())
        return _pooled("AveragePool", windows, x, pads, count_include_pad=1)

    def _max_pool(self, windows: _Windows) -> Tensor:
        """Runtimes pass over a NaN, and take -inf for the lowest number, so such data go the long way."""
        past, x, pads = self.history, windows.x, tuple[int, ...]()
        choice = past.of(x, "where")
        is_masked = bool(choice) and past.number(choice[2]) == -math.inf and shape_of(choice[1]) == shape_of(x)
        if is_masked and set(windows.dilations) == {1} and (found := self._unpadded(choice[1], windows.window)):
            x, pads = found if self._marks_inside(choice[0], *found) else (x, pads)
        pooled = _pooled("MaxPool", windows, x, pads, dilations=windows.dilations)
        data = choice[1] if is_masked and not pads else x
        total = reduce("add", onnx("GlobalAveragePool", _kept(data, range(2, x.ndim)), data))
        is_plain = total - total == 0
        if data is not x:  # a window may be all padding
            is_plain = is_plain & (onnx("ReduceMin", (), pooled, keepdims=0) > _LOWEST)

        def exactly() -> list[Tensor]:
            padded = where(choice[0], past.made(choice[1])[0](x), -math.inf) if pads else x
            return [reduce("maximum", windows.view(padded), range(x.ndim, len(windows.view.shape)))]

        return run_branch(cast(is_plain, INT64), [exactly, lambda: [pooled]])[0]

    def _marks_inside(self, mask: Tensor, x: Tensor, pads: tuple[int, ...]) -> bool:
        """Is `mask` true at the elements of `x`, and false at its padding?"""
        (op, operands), lengths = self.history.made(mask), shape_of(x)[2:]
        below, above = pads[: len(lengths)], pads[len(lengths) :]
        if isinstance(op, Constant) and sizes.is_static(lengths):
            return np.array_equal(op.value.array, np.pad(np.ones(sizes.as_ints(lengths), bool), [*zip(below, above)]))
        padding = Pad(below, (1,) * len(lengths), tuple(a + n + b for a, n, b in zip(below, lengths, above)))
        return op == padding and shape_of(operands[0]) == lengths and self.history.number(operands[0]) is True

    def _attention(self, made: Made) -> Tensor | None:
        """`softmax(products with masks) @ v`. The rows that see no key are found from the masks, which are small."""
        mixing, operands = made
        if not isinstance(mixing, Contract) or mixing.summed != mixing.left[-1:] or not _keeps_order(mixing):
            return None
        weights, values = operands
        softmax, scores = self.history.made(self.history.unshaped(weights))
        if not isinstance(softmax, Softmax) or softmax.axes != (scores[0].ndim - 1,):
            return None
        shape = shape_of(scores[0])
        if shape[-1] != shape_of(weights)[-1] or (found := self._unmasked(scores[0])) is None:
            return None
        products, terms = found
        bias = sum(terms[1:], terms[0]) if terms else None
        if bias is not None:
            bias = broadcast_to(bias, broadcast_shapes([shape_of(bias), (1,) * (len(shape) - 1) + shape[-1:]], "mask"))
        mixed = self._one_attention(mixing, products, bias, weights, values) if self.opset >= _LAYER_OPSET else None
        if mixed is None:
            masked = products if bias is None else products + bias
            mixed = mixing(reshape(pointwise("Softmax", masked, axis=-1), shape_of(weights)), values)
        if bias is None:
            return mixed
        blind = reduce("add", cast(bias != -math.inf, INT32), [bias.ndim - 1], keepdims=True) == 0
        if shape != shape_of(weights):
            blind = reshape(broadcast_to(blind, (*shape[:-1], 1)), (*shape_of(weights)[:-1], 1))
        return where(blind, 0, mixed)

    def _unmasked(self, scores: Tensor) -> tuple[Tensor, list[Tensor]] | None:
        """The products of queries and keys, and the masks as terms to add to them."""
        past = self.history
        if isinstance(past.made(self._unscaled(scores)[0])[0], Contract):
            return scores, []
        options = list(past.either_way(past.made(scores), "add"))
        if (choice := past.of(scores, "where")) and not choice[2].ndim and past.number(choice[2]) == -math.inf:
            options = [(choice[1], where(choice[0], 0, choice[2]))]
        for y, term in options:
            if shape_of(y) == shape_of(scores) and (found := self._unmasked(y)):
                return found[0], [*found[1], term]
        return None

    def _unscaled(self, y: Tensor) -> tuple[Tensor, Made]:
        """`y` from before it was reshaped, and multiplied or divided by a scalar, and that last op if there is one."""
        made = self.history.made(y := self.history.unshaped(y))
        pair = self.history.operands(made, "multiply") or self.history.operands(made, "divide")
        return (self.history.unshaped(pair[0]), made) if pair and not pair[1].ndim else (y, (None, ()))

    def _one_attention(
        self, mixing: Contract, products: Tensor, bias: Tensor | None, weights: Tensor, values: Tensor
    ) -> Tensor | None:
        plain, (scaling, scaled) = self._unscaled(products)
        scoring, operands = self.history.made(plain)
        (q, k), v = as_matrices(scoring, *operands), as_matrices(mixing, weights, values)[1]
        *outer, queries, keys = shape = shape_of(weights)
        if not _keeps_order(scoring) or len(outer) != 2 or {q.ndim, v.ndim} != {4} or shape_of(plain) != shape:
            return None
        q = q if scaling is None else scaling(q, scaled[1])
        masks = []
        if bias is not None:
            # ONNX Runtime takes the lowest number for -inf, but a row of nothing else has even weights.
            bias = where(bias == _LOWEST, np.nextafter(_LOWEST, 0), bias)
            bias = bias if shape_of(products) == shape else reshape(broadcast_to(bias, shape_of(products)), shape)
            masks = [broadcast_to(bias, (*shape_of(bias)[:2], queries, keys))]
        result = mixing.infer(type_of(weights), type_of(values)).shape
        return onnx("Attention", result, q, transpose(k, (0, 1, 3, 2)), v, *masks, scale=1.0)


def _kept(x: Tensor, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape_of(x)))


def _per_feature(y: Tensor, norm: _Norm) -> Tensor | None:
    features = shape_of(norm.x)[norm.axes[0] :]
    extra = y.ndim - len(features)
    return reshape(y, features) if y.ndim <= norm.x.ndim and shape_of(y) == (1,) * extra + features else None


def _keeps_order(op: Contract) -> bool:
    """Is it a stack of products of matrices, whose result has the axes of the left one and then a column?"""
    rows = [label for label in op.left if label not in op.right]
    return len(op.summed) == 1 == len(rows) and op.result[:-1] == op.left[:-1] and rows[0] == op.left[-2]


def _pooled(op_type: str, windows: _Windows, x: Tensor, pads: tuple[int, ...], **settings: Any) -> Tensor:
    view, padded, window, strides, dilations = windows
    found = [(n - d * (k - 1) - 1) // s + 1 for n, d, k, s in zip(shape_of(padded)[2:], dilations, window, strides)]
    settings |= {"kernel_shape": window, "strides": strides, "pads": pads or (0,) * (2 * len(window))}
    y = onnx(op_type, (*shape_of(x)[:2], *found), x, **settings)
    for axis in range(2, x.ndim):
        y = slice_axis(y, axis, 0, view.shape[axis])
    return y
