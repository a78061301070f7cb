"""The tree ensembles of `ai.onnx.ml`, in the old form and the new."""

import numpy as np

from cotan._array import namespace as xp
from cotan._core.tensor import Tensor
from cotan._formats.importing.arithmetic import cast
from cotan._formats.importing.forests import Forest, Splits, Test, Votes
from cotan._formats.onnx_import.nodes import ML, OPS, Node
from cotan._formats.onnx_import.ops.features import as_rows, listed, table
from cotan._formats.onnx_import.ops.predictors import class_labels, label_of, transformed, transformed_values
from cotan._ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, arithmetic_dtype
from cotan._ir.errors import FormatError
from cotan._ops.movement import concat

_LEAF = -1
_TESTS = {f"BRANCH_{name}": test for name, test in zip(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"), Test)} | {"LEAF": _LEAF}
_COMBINERS = {"AVERAGE": "add", "SUM": "add", "MIN": "minimum", "MAX": "maximum"}  # in the order of their codes
_TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"

Trees = tuple[np.ndarray, Splits, list[np.ndarray], Votes]  # as `Forest` takes them


def _nan_passes(node: Node, count: int) -> np.ndarray:
    given = listed(node, "nodes_missing_value_tracks_true", BOOL)
    return np.pad(given, (0, max(count - len(given), 0)))


def _old_trees(node: Node, voters: str) -> Trees:
    """Leaves are listed among the nodes, and each is known by its tree's number and its own."""
    trees, numbers = (listed(node, f"nodes_{name}ids", INT64) for name in ("tree", "node"))
    tests = np.array([_TESTS[mode] for mode in node["nodes_modes"]], INT64)
    keys, inner = trees << 32 | numbers, tests != _LEAF
    order = np.argsort(keys, kind="stable")
    ordered, codes = keys[order], np.where(inner, np.cumsum(inner) - 1, -np.cumsum(~inner))
    if np.any((trees | numbers) >> 31) or np.any(ordered[1:] == ordered[:-1]):
        raise FormatError("the numbers of its nodes repeat, or are out of range")

    def code_of(trees: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        at = np.minimum(np.searchsorted(ordered, trees << 32 | numbers), len(keys) - 1)
        if np.any(ordered[at] != trees << 32 | numbers):
            raise FormatError("it points to a node that it does not have")
        return codes[order[at]]

    children = [code_of(trees[inner], listed(node, f"nodes_{side}nodeids", INT64)[inner]) for side in ("true", "false")]
    columns = (
        tests,
        listed(node, "nodes_featureids", INT64),
        listed(node, "nodes_values"),
        _nan_passes(node, len(tests)),
    )
    voting = code_of(*(listed(node, f"{voters}_{name}ids", INT64) for name in ("tree", "node")))
    votes = ~voting, listed(node, f"{voters}_ids", INT64), listed(node, f"{voters}_weights")
    roots = codes[np.unique(trees, return_index=True)[1]]
    return roots, Splits(*(x[inner] for x in columns), *children), [], Votes(*(x[voting < 0] for x in votes))


def _new_trees(node: Node) -> Trees:
    weights, tests = node["leaf_weights"].reshape(-1), node["nodes_modes"].reshape(-1).astype(INT64)
    children = []
    for side in "true", "false":
        numbers, is_leaf = listed(node, f"nodes_{side}nodeids", INT64), listed(node, f"nodes_{side}leafs", BOOL)
        if np.any(numbers < 0) or np.any(numbers[is_leaf] >= len(weights)):
            raise FormatError("it points to a leaf that it does not have")
        children.append(np.where(is_leaf, ~numbers, numbers))
    if np.any((roots := listed(node, "tree_roots", INT64)) < 0):
        raise FormatError("it points to a node that it does not have")
    values = node.get("membership_values", np.zeros(0)).reshape(-1)
    members = np.split(values, np.flatnonzero(values != values)) if values.size else []
    features, thresholds = listed(node, "nodes_featureids", INT64), node["nodes_splits"].reshape(-1)
    splits = Splits(tests, features, thresholds, _nan_passes(node, len(tests)), *children)
    weights = weights.astype(arithmetic_dtype(weights.dtype))
    return roots, splits, members, Votes(np.arange(len(weights)), listed(node, "leaf_targetids", INT64), weights)


def _scores(node: Node, x: Tensor, targets: int, aggregate: str) -> Tensor:
    """In float64, so that ties between classes do not depend on the order of a sum."""
    if x.dtype not in node.notes:
        voters = "class" if node.op.endswith("Classifier") else "target"
        roots, splits, members, votes = _new_trees(node) if node.op.endswith("Ensemble") else _old_trees(node, voters)
        dtype: DType = FLOAT64 if FLOAT64 in (x.dtype, splits.thresholds.dtype) else FLOAT32
        splits = splits._replace(thresholds=splits.thresholds.astype(dtype))
        node.notes[x.dtype] = Forest(roots, splits, members, votes, targets, _COMBINERS[aggregate]), len(roots)
    forest, trees = node.notes[x.dtype]
    totals = forest(cast(as_rows(x), forest.limits.dtype))
    if aggregate in ("MIN", "MAX"):
        totals = xp.where(totals == (np.inf if aggregate == "MIN" else -np.inf), 0, totals)
    return totals / trees if aggregate == "AVERAGE" else totals


def _with_base(scores: Tensor, base: np.ndarray) -> Tensor:
    return cast(scores + table(base.astype(FLOAT64)) if base.size else scores, FLOAT32)


@OPS.op(f"{ML}.TreeEnsemble", folds=False)
def ensemble(node: Node, x: Tensor) -> Tensor:
    totals = _scores(node, x, node["n_targets"], dict(enumerate(_COMBINERS))[node["aggregate_function"]])
    return cast(transformed_values(totals, dict(enumerate(_TRANSFORMS))[node["post_transform"]]), x.dtype)


@OPS.op(f"{ML}.TreeEnsembleRegressor", folds=False)
def regression(node: Node, x: Tensor) -> Tensor:
    totals = _scores(node, x, node["n_targets"], node["aggregate_function"])
    return transformed_values(_with_base(totals, listed(node, "base_values")), node["post_transform"])


@OPS.op(f"{ML}.TreeEnsembleClassifier", folds=False)
def classification(node: Node, x: Tensor) -> list[Tensor]:
    labels, base, transform = class_labels(node), listed(node, "base_values"), node["post_transform"]
    totals, voted = _scores(node, x, len(labels), "SUM"), set(node["class_ids"])
    if len(labels) != 2 or len(voted) != 1:
        scores = _with_base(totals, base)
        return [label_of(labels, xp.argmax(scores, 1)), transformed(scores, transform)]
    # Of two classes, the leaves may score only the second, under either number: by its probability or by a margin.
    (column,) = voted
    score = _with_base(totals[:, column : column + 1], base[column : column + 1] if len(base) == 2 else base)
    is_margin = transform == "LOGISTIC" or listed(node, "class_weights").min() < 0
    both = concat([-score if is_margin else 1 - score, score], 1)
    return [label_of(labels, score[:, 0] > (0 if is_margin else 0.5)), transformed(both, transform)]
