"""Layer normalisation, and its form by the root mean square."""

from typing import NamedTuple

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.onnx_export.history import History, Producer, same
from cotan._formats.onnx_export.layers.shared import LAYER_OPSET, Mean, as_mean, kept_shape
from cotan._formats.onnx_export.operators import onnx, pointwise, vector
from cotan._ops.creation import constant
from cotan._ops.movement import full, reshape


class _Norm(NamedTuple):
    x: Tensor
    axes: tuple[int, ...]
    eps: float
    is_centred: bool
    scale: Tensor | None = None
    bias: Tensor | None = None


def normalisation(history: History, last: Producer, opset: int) -> Tensor | None:
    if (norm := _norm(history, last)) is None:
        return None
    x, axes, eps, is_centred, scale, bias = norm
    weights = [
        full(shape_of(x)[axes[0] :], 1, x.dtype) if scale is None else scale,
        *([] if bias is None else [bias]),
    ]
    if is_centred or opset >= LAYER_OPSET:
        op_type = "LayerNormalization" if is_centred else "RMSNormalization"
        return onnx(op_type, shape_of(x), x, *weights, axis=-len(axes), epsilon=eps)
    squares = pointwise("Pow", x, constant(2, x.dtype))  # runtimes fuse this spelling
    root = pointwise("Sqrt", onnx("ReduceMean", kept_shape(x, axes), squares, vector(range(-len(axes), 0))) + eps)
    return x / root if scale is None else x / root * scale


def _norm(history: History, last: Producer) -> _Norm | None:
    for y, other in last.either_order("add"):
        norm = _plain_norm(history, history.producer(y)) or _scaled_norm(history, history.producer(y))
        if norm and norm.is_centred and (bias := _per_feature(other, norm)) is not None:
            return norm._replace(bias=bias)
    return _plain_norm(history, last) or _scaled_norm(history, last)


def _scaled_norm(history: History, last: Producer) -> _Norm | None:
    for y, other in last.either_order("multiply"):
        if (norm := _plain_norm(history, history.producer(y))) and (scale := _per_feature(other, norm)) is not None:
            return norm._replace(scale=scale)
    return None


def _plain_norm(history: History, last: Producer) -> _Norm | None:
    """`c * (1 / sqrt(mean(c * c) + eps))`, where `c` may be `x - mean(x)`."""
    for centred, factor in last.either_order("multiply"):
        quotient = history.operands_of(factor, "divide")
        if not quotient or history.number(quotient[0]) != 1 or not (root := history.operands_of(quotient[1], "sqrt")):
            continue
        for variance, eps in history.producer(root[0]).either_order("add"):
            squares, number = _row_mean(history, variance), history.number(eps)
            pair = history.operands_of(squares.x, "multiply") if squares and isinstance(number, float) else ()
            if squares and pair and all(same(centred, y) for y in pair) and shape_of(factor) == shape_of(variance):
                terms = history.operands_of(centred, "subtract")
                mean = _row_mean(history, terms[1]) if terms else None
                is_centred = mean is not None and same(mean.x, terms[0]) and mean.axes == squares.axes
                return _Norm(terms[0] if is_centred else centred, squares.axes, number, is_centred)
    return None


def _row_mean(history: History, y: Tensor) -> Mean | None:
    """If `y` is a mean over the last axes, which it keeps."""
    if (mean := as_mean(history, history.producer(y))) is None:
        return None
    x, axes, shape = mean
    return mean if axes[0] == x.ndim - len(axes) and shape == kept_shape(x, axes) else None


def _per_feature(y: Tensor, norm: _Norm) -> Tensor | None:
    features = shape_of(norm.x)[norm.axes[0] :]
    extra = y.ndim - len(features)
    return reshape(y, features) if y.ndim <= norm.x.ndim and shape_of(y) == (1,) * extra + features else None
