"""The ops of `ai.onnx.ml` that prepare features: scalers, imputers and encoders of numbers."""

import numpy as np

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._formats.importing.arithmetic import cast, reduce
from cotan._formats.importing.folded import lift
from cotan._formats.onnx_import.nodes import ML, OPS, Node
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, INEXACT, INT64
from cotan._ir.errors import FormatError, ShapeError
from cotan._ops.checks import Assert, conform
from cotan._ops.creation import iota
from cotan._ops.indexing import Gather, checked_index
from cotan._ops.movement import concat, insert_axes, pad_axis, reshape, slice_axis


def listed(node: Node, name: str, dtype: np.dtype = FLOAT32) -> np.ndarray:
    """An attribute that is a list, or its twin that is a tensor."""
    tensor = node.get(f"{name}_as_tensor")
    return np.array(node.get(name, ()), dtype) if tensor is None else tensor.reshape(-1)


def table(array: np.ndarray) -> Tensor:
    return lift(Tensor(np.asarray(array)))


def as_rows(x: Tensor) -> Tensor:
    """`[rows, features]`. A vector is one row."""
    if x.ndim not in (1, 2):
        raise ShapeError(f"takes [rows, features], not {type_of(x)}")
    return insert_axes(x, range(2 - x.ndim))


def _per_feature(values: np.ndarray, x: Tensor) -> Tensor:
    return table(values.reshape(())) if values.size == 1 else conform(table(values), shape_of(x)[-1:], "the features")


@OPS.op(f"{ML}.Scaler")
def scale(node: Node, x: Tensor) -> Tensor:
    x = x if x.dtype in INEXACT else cast(x, FLOAT32)
    offset, factor = (np.array(node.get(name) or [unit], FLOAT32) for name, unit in (("offset", 0), ("scale", 1)))
    return cast((x - _per_feature(offset, x)) * _per_feature(factor, x), FLOAT32)


@OPS.op(f"{ML}.Imputer")
def impute(node: Node, x: Tensor) -> Tensor:
    kind = "float" if x.dtype in INEXACT else "int64"
    missing, values = node[f"replaced_value_{kind}"], np.array(node[f"imputed_value_{kind}s"], x.dtype)
    return xp.where(x != x if np.isnan(missing) else x == missing, _per_feature(values, x), x)


@OPS.op(f"{ML}.Normalizer")
def normalize(node: Node, x: Tensor) -> Tensor:
    rows = cast(as_rows(x), FLOAT32)
    combiner, terms = {"MAX": ("maximum", rows), "L1": ("add", abs(rows)), "L2": ("add", rows * rows)}[node["norm"]]
    norm = reduce(combiner, terms, [1], True)
    norm = xp.where(norm == 0, 1, norm)
    return reshape(rows / (xp.sqrt(norm) if node["norm"] == "L2" else norm), shape_of(x))


@OPS.op(f"{ML}.Binarizer")
def binarize(node: Node, x: Tensor) -> Tensor:
    return cast(x > node["threshold"], x.dtype)


@OPS.op(f"{ML}.ArrayFeatureExtractor")
def pick_features(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    x, flat = insert_axes(x, [0]) if x.ndim == 1 else x, reshape(indices, [type_of(indices).size])
    return Gather(x.ndim - 1)(x, checked_index(flat, shape_of(x)[-1], x.ndim - 1))


@OPS.op(f"{ML}.FeatureVectorizer")
def join_features(node: Node, *parts: Tensor) -> Tensor:
    """Each part is cut, or padded with zeros, to its stated width."""
    columns, count = [], shape_of(parts[0])[0] if parts[0].ndim > 1 else 1
    for x, width in zip(parts, node["inputdimensions"], strict=True):
        x = as_rows(x) if x.ndim < 3 else reshape(x, (shape_of(x)[0], sizes.product(shape_of(x)[1:])))
        x = pad_axis(slice_axis(cast(x, FLOAT32), 1, 0, sizes.minimum(shape_of(x)[1], width)), 1, 0, width)
        columns.append(conform(x, (count, width), "the rows"))
    return concat(columns, 1)


def _positions(keys: np.ndarray, x: Tensor) -> Tensor:
    """Where each element is among `keys`, by bisection: the last of equal keys, or past the end for none."""
    numbers = np.flatnonzero(keys == keys)
    if numbers.size:
        order = numbers[np.argsort(keys[numbers], kind="stable")]
        at = xp.searchsorted(ordered := table(keys[order]), x, side="right") - 1
        found = xp.where((at >= 0) & (Gather(0)(ordered, at) == x), Gather(0)(table(order), at), len(keys))
    else:
        found = xp.full(x.shape, len(keys))
    return found if len(numbers) == len(keys) else xp.where(x != x, int(np.flatnonzero(keys != keys)[-1]), found)


@OPS.op(f"{ML}.OneHotEncoder")
def encode_categories(node: Node, x: Tensor) -> Tensor:
    categories = np.array(node["cats_int64s"], INT64)
    at = _positions(categories, cast(x, INT64))
    if not node["zeros"]:
        message = f"the OneHotEncoder {node.name!r} was given a category that it does not know"
        at = Assert("value", message)(at, reduce("minimum", at < len(categories)))
    return cast(insert_axes(at, [x.ndim]) == iota(len(categories)), FLOAT32)


@OPS.op(f"{ML}.LabelEncoder")
def encode_labels(node: Node, x: Tensor) -> Tensor:
    def given(role: str) -> np.ndarray:
        for kind, dtype in ("tensor", None), ("int64s", INT64), ("floats", FLOAT32):
            if (values := node.get(f"{role}_{kind}")) is not None:
                return np.asarray(values, dtype).reshape(-1)
        raise FormatError(f"it lists no {role}")

    keys, values = given("keys"), given("values")
    if len(keys) != len(values):
        raise FormatError(f"it has {len(keys)} keys, but {len(values)} values")
    default = node.get("default_tensor", node["default_float" if values.dtype in INEXACT else "default_int64"])
    return Gather(0)(table(np.append(values, np.asarray(default, values.dtype))), _positions(keys, x))


@OPS.op(f"{ML}.ZipMap")
def label_scores(node: Node, scores: Tensor) -> Tensor:
    """A dict for each row would cost more than the model does, so the scores stay as columns in the labels' order."""
    rows, labels = as_rows(scores), node.get("classlabels_int64s") or node["classlabels_strings"]
    return conform(rows, (shape_of(rows)[0], len(labels)), "a score for each label")
