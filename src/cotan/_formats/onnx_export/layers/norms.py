"""Layer normalisation, and its form by the root mean square."""

from typing import NamedTuple

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.onnx_export.history import History, Made, same
from cotan._formats.onnx_export.layers.shared import LAYER_OPSET, averaged, kept_shape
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


def normalisation(past: History, made: Made, opset: int) -> Tensor | None:
    if (norm := _norm(past, made)) is None:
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


def _norm(past: History, made: Made) -> _Norm | None:
    for y, other in past.either_way(made, "add"):
        norm = _plain_norm(past, past.made(y)) or _scaled_norm(past, past.made(y))
        if norm and norm.is_centred and (bias := _per_feature(other, norm)) is not None:
            return norm._replace(bias=bias)
    return _plain_norm(past, made) or _scaled_norm(past, made)


def _scaled_norm(past: History, made: Made) -> _Norm | None:
    for y, other in past.either_way(made, "multiply"):
        if (norm := _plain_norm(past, past.made(y))) and (scale := _per_feature(other, norm)) is not None:
            return norm._replace(scale=scale)
    return None


def _plain_norm(past: History, made: Made) -> _Norm | None:
    """`c * (1 / sqrt(mean(c * c) + eps))`, where `c` may be `x - mean(x)`."""
    for centred, factor in past.either_way(made, "multiply"):
        quotient = past.of(factor, "divide")
        if not quotient or past.number(quotient[0]) != 1 or not (root := past.of(quotient[1], "sqrt")):
            continue
        for variance, eps in past.either_way(past.made(root[0]), "add"):
            squares, number = _row_mean(past, variance), past.number(eps)
            pair = past.of(squares[0], "multiply") if squares and isinstance(number, float) else ()
            if squares and pair and all(same(centred, y) for y in pair) and shape_of(factor) == shape_of(variance):
                terms = past.of(centred, "subtract")
                mean = _row_mean(past, terms[1]) if terms else None
                is_centred = mean is not None and same(mean[0], terms[0]) and mean[1] == squares[1]
                return _Norm(terms[0] if is_centred else centred, squares[1], number, is_centred)
    return None


def _row_mean(past: History, y: Tensor) -> tuple[Tensor, tuple[int, ...]] | None:
    """What `y` is the mean of over its last axes, which it keeps."""
    if (mean := averaged(past, past.made(y))) is None:
        return None
    x, axes, shape = mean
    return (x, axes) if axes[0] == x.ndim - len(axes) and shape == kept_shape(x, axes) else None


def _per_feature(y: Tensor, norm: _Norm) -> Tensor | None:
    features = shape_of(norm.x)[norm.axes[0] :]
    extra = y.ndim - len(features)
    return reshape(y, features) if y.ndim <= norm.x.ndim and shape_of(y) == (1,) * extra + features else None
