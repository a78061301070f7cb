"""The linear models and support vector machines of `ai.onnx.ml`.

Where the specification is silent, as it is on two classes, they follow ONNX Runtime, for which exporters write.
"""

import itertools

import numpy as np

from cotan._array import namespace as xp
from cotan._array.special.normal import ndtri
from cotan._core.tensor import Tensor, shape_of
from cotan._formats.importing.arithmetic import cast, reduce
from cotan._formats.importing.shapes import reshape_to
from cotan._formats.onnx_import.nodes import ML, OPS, WEIGHTS, Node
from cotan._formats.onnx_import.ops.features import as_rows, table
from cotan._ir.dtypes import FLOAT32, FLOAT64, INT64
from cotan._ir.errors import FormatError
from cotan._nn.activations import sigmoid
from cotan._nn.dense import linear
from cotan._nn.probabilities import softmax
from cotan._ops.checks import conform
from cotan._ops.creation import constant, iota
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import concat, full, insert_axes, reshape, slice_axis, stack
from cotan._transforms.control.loop import run_loop

WEIGHTS[f"{ML}.LinearRegressor"] = WEIGHTS[f"{ML}.LinearClassifier"] = "coefficients", "intercepts"
WEIGHTS[f"{ML}.SVMRegressor"] = WEIGHTS[f"{ML}.SVMClassifier"] = "coefficients", "rho", "support_vectors"
_NEGLIGIBLE = 1e-7


def transformed(scores: Tensor, transform: str) -> Tensor:
    """`[rows, targets]` after a `post_transform`."""
    if transform == "SOFTMAX_ZERO":  # a score of zero stays zero
        return softmax(xp.where(abs(scores) > _NEGLIGIBLE, scores, -np.inf))
    return {"NONE": lambda x: x, "SOFTMAX": softmax, "LOGISTIC": sigmoid, "PROBIT": ndtri}[transform](scores)


def transformed_values(values: Tensor, transform: str) -> Tensor:
    """As `transformed`, for a regressor, whose single target only a probit changes."""
    return transformed(values, transform if shape_of(values)[1] != 1 or transform == "PROBIT" else "NONE")


def class_labels(node: Node) -> np.ndarray:
    """Strings are counted instead, as nothing reads them."""
    strings = range(len(node.get("classlabels_strings", ())))
    labels = np.array(node.get("classlabels_ints") or node.get("classlabels_int64s") or strings, INT64)
    if not labels.size:
        raise FormatError("it lists no class labels")
    return labels


def label_of(labels: np.ndarray, number: Tensor) -> Tensor:
    return Gather(0)(table(labels), cast(number, INT64))


def _features(x: Tensor) -> Tensor:
    return cast(as_rows(x), FLOAT32)


def _matrix(flat: Tensor, rows: int, x: Tensor) -> Tensor:
    """The list as so many rows, each with a number for every feature of `x`."""
    return conform(reshape_to(flat, (rows, len(flat) // rows)), (rows, shape_of(x)[1]), "the features")


@OPS.op(f"{ML}.LinearRegressor")
def linear_regression(node: Node, x: Tensor, coefficients: Tensor, intercepts: Tensor | None) -> Tensor:
    x = _features(x)
    return transformed_values(linear(x, _matrix(coefficients, node["targets"], x), intercepts), node["post_transform"])


@OPS.op(f"{ML}.LinearClassifier")
def linear_classes(node: Node, x: Tensor, coefficients: Tensor, intercepts: Tensor | None) -> list[Tensor]:
    x, labels, transform = _features(x), class_labels(node), node["post_transform"]
    count = len(labels) if intercepts is None else len(intercepts)
    scores = linear(x, _matrix(coefficients, count, x), intercepts)
    if count > 1:
        conform(scores, (shape_of(x)[0], len(labels)), "a score for each label")
        return [label_of(labels, xp.argmax(scores, 1)), transformed(scores, transform)]
    if len(labels) != 2:
        return [cast(scores[:, 0] > 0, INT64), transformed_values(scores, transform)]
    both = concat([1 - scores if transform == "NONE" else -scores, scores], 1)
    return [label_of(labels, scores[:, 0] > 0), transformed(both, transform)]


def _kernel(node: Node, x: Tensor, vectors: Tensor) -> Tensor:
    """Of each row with each support vector."""
    gamma, offset, degree = node.get("kernel_params") or (0.0, 0.0, 0.0)
    if node["kernel_type"] == "RBF":
        differences = insert_axes(x, [1]) - vectors  # expanding the square would cancel
        return xp.exp(-gamma * reduce("add", differences * differences, [2]))
    products = linear(x, vectors)
    if node["kernel_type"] == "LINEAR":
        return products
    inner = gamma * products + offset
    return {"POLY": lambda: inner**degree, "SIGMOID": lambda: xp.tanh(inner)}[node["kernel_type"]]()


@OPS.op(f"{ML}.SVMRegressor", settings=(3,))
def support_vector_regression(node: Node, x: Tensor, weights: Tensor, rho: Tensor, vectors: Tensor | None) -> Tensor:
    x = _features(x)
    if node["n_supports"] and vectors is not None:
        x = _kernel(node, x, _matrix(vectors, node["n_supports"], x))
    values = linear(x, _matrix(weights, 1, x)) + rho[0]
    return cast(xp.where(values > 0, 1, -1), FLOAT32) if node["one_class"] else values


@OPS.op(f"{ML}.SVMClassifier", settings=(3,))
def support_vector_classes(node: Node, x: Tensor, weights: Tensor, rho: Tensor, vectors: Tensor | None) -> list[Tensor]:
    x, labels, transform = _features(x), class_labels(node), node["post_transform"]
    counts, classes = node.get("vectors_per_class", ()), len(labels)
    if not sum(counts) or vectors is None:
        scores = linear(x, _matrix(weights, classes, x)) + rho[0]
        return [label_of(labels, xp.argmax(scores, 1)), transformed(scores, transform)]
    if len(counts) != classes or min(counts) < 0 or len(rho) != classes * (classes - 1) // 2:
        raise FormatError(f"its vectors_per_class or its rho do not fit {classes} classes")
    first, second = map(table, np.triu_indices(classes, 1))
    kernel = _kernel(node, x, _matrix(vectors, sum(counts), x))
    weights = reshape_to(weights, (classes - 1, sum(counts)))
    # One against one: `shares[:, c, k]` is what the vectors of class c add to its contest with the k-th other class.
    runs = zip(itertools.accumulate(counts, initial=0), counts)
    shares = stack([linear(slice_axis(kernel, 1, *run), slice_axis(weights, 1, *run)) for run in runs], 1)
    margins = Gather(1)(shares, first, second - 1) + Gather(1)(shares, second, first) + rho
    rows, winners = insert_axes(iota(shape_of(x)[0]), [1]), xp.where(margins > 0, first, second)
    votes = scatter(full((shape_of(x)[0], classes), 0, INT64), constant(1), [rows, winners], "add")
    if node.get("prob_a"):
        slope, shift = (conform(table(np.array(node[key], FLOAT32)), (len(rho),), key) for key in ("prob_a", "prob_b"))
        wins = xp.clip(sigmoid(-(margins * slope + shift)), _NEGLIGIBLE, 1 - _NEGLIGIBLE)
        scores = _coupled(cast(wins, FLOAT64), first, second, classes)
    else:
        scores = margins if classes > 2 else concat([-margins, margins], 1)
    return [label_of(labels, xp.argmax(votes, 1)), transformed(cast(scores, FLOAT32), transform)]


def _coupled(wins: Tensor, first: Tensor, second: Tensor, classes: int) -> Tensor:
    """The probability of each class, from that of winning each contest (Wu, Lin and Weng, 2004, method 2).

    It minimises `p @ q @ p` by sweeps over the classes, and stops as early as LIBSVM does, to give the same numbers.
    """
    own = insert_axes(iota(classes), [1]) == iota(classes)

    def of_row(_: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        r = scatter(full((classes, classes), 0, FLOAT64), rows[0], [first, second], None)
        r = scatter(r, 1 - rows[0], [second, first], None)
        q = xp.where(own, reduce("add", r * r, [0]), -r * r.mT)

        def is_unsettled(p: Tensor) -> Tensor:
            return reduce("maximum", abs(q @ p - p @ q @ p)) >= 0.005 / classes

        def adjust(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            (p,), (row, is_own) = state, rows
            change = (p @ q @ p - row @ p) / reduce("add", xp.where(is_own, row, 0))
            return [xp.where(is_own, p + change, p) / (1 + change)], []

        def sweep(state: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            (p,) = run_loop(adjust, state[1:], [q, own], classes).carries
            return [is_unsettled(p), p], []

        even = full((classes,), 1 / classes, FLOAT64)
        return [], [run_loop(sweep, [is_unsettled(even), even], [], 100, conditional=True).carries[1]]

    return reshape(run_loop(of_row, [], [wins], shape_of(wins)[0]).stacked[0], (shape_of(wins)[0], classes))
