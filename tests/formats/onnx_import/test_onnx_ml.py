"""The ops of ai.onnx.ml against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import cotan as ct
from tests.support.onnx_helpers import assert_agrees, noise, peer_outputs

MODES = "LEQ", "LT", "GTE", "GT", "EQ", "NEQ"
LEVELS = np.array([-np.inf, -1, 0, 0.5, 2, np.inf], np.float32)
ROWS = np.random.default_rng(0).choice([*LEVELS, -0.0, 1, np.nan], (300, 3)).astype(np.float32)


def one_node(op, x, version=3, **attributes):
    outputs = ["label", "y"] if op.endswith("Classifier") else ["y"]
    node = helper.make_node(op, ["x"], outputs, "node", domain="ai.onnx.ml", **attributes)
    taken = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]])
    graph = helper.make_graph([node], "g", [taken], [onnx.ValueInfoProto(name=name) for name in outputs])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def check(op, x, version=3, **attributes):
    proto = one_node(op, x, version, **attributes)
    assert_agrees(ct.load(proto), proto, x=x)


def old_forest(voters, targets, trees=19, seed=0, lowest=-1.0):
    """Random trees with every mode, where thresholds equal the features, and each leaf votes for some `targets`."""
    rng, nodes, votes = np.random.default_rng(seed), [], []

    def grow(tree, number, depth):
        if depth == 0 or rng.random() < 0.15:
            nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0, 0))
            chosen = targets[:1] if len(targets) == 1 else rng.choice(targets, 2, replace=False).tolist()
            return votes.extend((tree, number, target, rng.uniform(lowest, 0.1)) for target in chosen)
        test = f"BRANCH_{rng.choice(MODES)}", int(rng.integers(3)), float(rng.choice(LEVELS)), int(rng.integers(2))
        nodes.append((tree, number, *test, 2 * number + 1, 2 * number + 2))
        for child in 1, 2:
            grow(tree, 2 * number + child, depth - 1)

    for tree in range(trees):
        grow(tree, 0, 4)
    names = [
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "missing_value_tracks_true",
        "truenodeids",
        "falsenodeids",
    ]
    attributes = {f"nodes_{name}": column for name, column in zip(names, zip(*nodes))}
    return attributes | {f"{voters}_{k}": x for k, x in zip(("treeids", "nodeids", "ids", "weights"), zip(*votes))}


@pytest.mark.parametrize(("aggregate", "targets"), [("SUM", 1), ("AVERAGE", 3), ("MIN", 40), ("MAX", 5)])
def test_regression_trees_with_every_mode_and_missing_values(aggregate, targets):
    forest = old_forest("target", list(range(targets)))
    if targets < 40:  # ONNX Runtime leaves out the base of a target that gets no vote
        forest["base_values"] = noise(targets).tolist()
    check("TreeEnsembleRegressor", ROWS, aggregate_function=aggregate, n_targets=targets, **forest)


@pytest.mark.parametrize(
    ("labels", "voted", "lowest", "settings"),
    [
        ([3, 8], [0], 0.0, {}),
        ([3, 8], [0], -0.1, {"post_transform": "LOGISTIC", "base_values": [0.05]}),
        ([3, 8, 1], [0, 1, 2], -0.1, {"post_transform": "SOFTMAX", "base_values": [0.1, 0.2, 0.0]}),
    ],
)
def test_classification_trees(labels, voted, lowest, settings):
    forest = old_forest("class", voted, 10, lowest=lowest)
    check("TreeEnsembleClassifier", ROWS, classlabels_int64s=labels, **forest, **settings)


def test_the_new_form_with_sets_in_float64():
    def tensor(values, dtype=np.float64):
        return numpy_helper.from_array(np.array(values, dtype))

    branches = {"nodes_truenodeids": [1, 0, 2, 4], "nodes_trueleafs": [0, 1, 1, 1]}
    branches |= {"nodes_falsenodeids": [2, 1, 3, 5], "nodes_falseleafs": [0, 1, 1, 1]}
    tests = {"nodes_modes": tensor([1, 6, 6, 3], np.uint8), "nodes_splits": tensor([0.5 + 1e-12, 0, 0, 0])}
    tests |= {"nodes_featureids": [0, 1, 2, 1], "nodes_missing_value_tracks_true": [1, 0, 0, 1]}
    leaves = {"leaf_targetids": [0, 1, 0, 1, 1, 0], "leaf_weights": tensor([1, 2, 4, 8, 16, 32])}
    sets = tensor([2, -1, 0, np.nan, 1, np.nan])
    x = np.column_stack([ROWS[:, 0], np.ceil(ROWS[:, 1:])]).astype(np.float64)  # ONNX Runtime takes 0.5 to be in {0}
    check("TreeEnsemble", x, 5, n_targets=2, tree_roots=[0, 3], membership_values=sets, **branches, **tests, **leaves)


def test_a_forest_takes_any_batch_works_in_a_loop_and_has_no_gradient(tmp_path):
    proto = one_node("TreeEnsembleRegressor", ROWS, n_targets=1, **old_forest("target", [0], 3))
    model, want = ct.load(proto), peer_outputs(proto, {"x": ROWS})["y"]
    model.save(tmp_path / "forest.cotan")
    for count in 0, 1, 257:
        found = ct.load(tmp_path / "forest.cotan")({"x": ROWS[:count]})["y"]
        np.testing.assert_allclose(np.asarray(found), want[:count], atol=1e-6, strict=True)
    lanes = ct.vmap(lambda x: model({"x": x})["y"])(ROWS.reshape(3, 100, 3))
    np.testing.assert_allclose(lanes.reshape(300, 1), want, atol=1e-6)
    assert not ct.grad(lambda x: model({"x": x})["y"].sum())(noise(4, 3)).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"nodes_truenodeids": [0, 0, 0]}, "cycle"), ({"nodes_truenodeids": [7, 0, 0]}, "does not have"),
     ({"target_ids": [0, 1]}, "not among the 1"), ({"nodes_featureids": [3, 0, 0]}, "read 4 features")],
)  # fmt: skip
def test_damaged_trees_are_refused(change, message):
    stump = {"nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"]}
    stump |= {"nodes_featureids": [0] * 3, "nodes_values": [0.0] * 3, "nodes_truenodeids": [1, 0, 0]}
    stump |= {"nodes_falsenodeids": [2, 0, 0], "target_treeids": [0, 0], "target_nodeids": [1, 2]}
    stump |= {"target_ids": [0, 0], "target_weights": [1.0, 2.0]}
    with pytest.raises(ValueError, match=f"'node'.*{message}"):
        ct.load(one_node("TreeEnsembleRegressor", ROWS, n_targets=1, **stump | change))({"x": ROWS})


LINE = {"coefficients": [0.1, -0.2, 0.05], "intercepts": [0.3]}
PLANES = {"coefficients": [0.1, -0.2, 0.05, 0, 0, 0], "intercepts": [0.3, 0.0]}
KERNEL = {"kernel_params": [0.0, 0.0, 0.0]}
IDS = np.array([[4, -2, 9], [7, 4, 0]])


@pytest.mark.parametrize(
    ("op", "x", "attributes"),
    [
        ("Imputer", IDS, {"imputed_value_int64s": [1, 2, 3], "replaced_value_int64": 4}),
        ("Scaler", IDS, {"offset": [1.0], "scale": [0.5]}),
        ("Normalizer", np.float32([[-3, 1], [0, 0], [-1, -2]]), {"norm": "MAX"}),
        ("FeatureVectorizer", IDS, {"inputdimensions": [4]}),
        ("OneHotEncoder", IDS, {"cats_int64s": [9, 4, -2]}),
        ("LabelEncoder", IDS, {"keys_int64s": [9, 4, -2], "values_floats": [0.5, 1.5, 2.5], "default_float": 7.0}),
        ("LabelEncoder", ROWS, {"keys_floats": [2.0, np.nan, 0.0], "values_int64s": [5, 6, 7]}),
        ("LinearRegressor", np.float32(IDS), LINE | {"post_transform": "LOGISTIC"}),
        ("LinearRegressor", np.float32(IDS), PLANES | {"targets": 2, "post_transform": "SOFTMAX_ZERO"}),
        ("LinearClassifier", IDS, LINE | {"classlabels_ints": [5, 6]}),
        ("LinearClassifier", IDS, PLANES | {"classlabels_ints": [5, 6], "post_transform": "LOGISTIC"}),
        ("SVMRegressor", noise(5, 3), {"coefficients": [1.0, -2.0, 0.5], "rho": [0.1], "one_class": 1} | KERNEL),
    ],
)
def test_corners_that_exporters_rarely_reach(op, x, attributes):
    check(op, x, 4, **attributes)


def test_a_linear_model_can_be_trained_and_saved_as_it_was(tmp_path):
    x = noise(8, 3)
    model = ct.load(one_node("LinearRegressor", x, **LINE))
    grads = ct.grad(lambda params: model({"x": x}, params)["y"].sum())(model.trainable)
    np.testing.assert_allclose(grads["node.coefficients"], x.sum(0), rtol=1e-5)
    assert grads["node.intercepts"].tolist() == [8]
    (tuned := model.with_params(grads)).save(tmp_path / "tuned.onnx")
    assert_agrees(tuned, onnx.load(tmp_path / "tuned.onnx"), x=x)


def test_scores_load_without_labels_that_are_strings():
    proto = one_node("LinearClassifier", x := noise(4, 3), classlabels_strings=["cat", "dog"], **PLANES)
    with pytest.raises(ct.UnsupportedError, match="LinearClassifier of strings"):
        ct.load(proto)
    found = ct.load(proto, outputs=["y"])({"x": x})["y"]
    np.testing.assert_allclose(found, peer_outputs(proto, {"x": x})["y"], atol=1e-6)


@pytest.mark.parametrize("name", ["logistic/3", "svc with probabilities/3", "svc/2", "boosting/2", "svr", "columns"])
def test_scikit_learn_exports(name):
    pytest.importorskip("skl2onnx")
    from tests.generators.check_sklearn_exports import cases, check_export

    check_export(*cases()[name])
