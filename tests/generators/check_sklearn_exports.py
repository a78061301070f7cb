"""Exports of scikit-learn's estimators, against ONNX Runtime: python -m tests.generators.check_sklearn_exports"""

import warnings

import numpy as np
from skl2onnx import to_onnx
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    preprocessing,
    svm,
    tree,
)

import cotan as ct
from tests.support.onnx_helpers import peer_outputs


def classifiers():
    return {
        "logistic": linear_model.LogisticRegression(),
        "ridge": linear_model.RidgeClassifier(),
        "huber": linear_model.SGDClassifier(loss="modified_huber"),
        "linear svc": svm.LinearSVC(),
        "svc": svm.SVC(),
        "svc with probabilities": svm.SVC(probability=True),
        "polynomial svc": svm.SVC(kernel="poly"),
        "sigmoid svc": svm.NuSVC(kernel="sigmoid", probability=True),
        "tree": tree.DecisionTreeClassifier(),
        "forest": ensemble.RandomForestClassifier(21, min_samples_leaf=3),
        "boosting": ensemble.GradientBoostingClassifier(n_estimators=9),
        "histograms": ensemble.HistGradientBoostingClassifier(max_iter=6),
        "adaboost": ensemble.AdaBoostClassifier(n_estimators=3),
        "bayes": naive_bayes.GaussianNB(),
        "neighbours": neighbors.KNeighborsClassifier(),
        "network": neural_network.MLPClassifier((6,), max_iter=20),
        "quadratic": discriminant_analysis.QuadraticDiscriminantAnalysis(),
        "calibrated": calibration.CalibratedClassifierCV(cv=2),
        "one against one": multiclass.OneVsOneClassifier(linear_model.LogisticRegression()),
    }


def others():
    columns = compose.ColumnTransformer([("a", preprocessing.StandardScaler(), [0, 1]), ("b", "passthrough", [3])])
    return {
        "lasso": linear_model.Lasso(0.1),
        "svr": svm.SVR(),
        "forest": ensemble.RandomForestRegressor(20),
        "boosting": ensemble.GradientBoostingRegressor(n_estimators=20),
        "stack": ensemble.StackingRegressor([("a", linear_model.Ridge()), ("b", svm.SVR())]),
        "one class": svm.OneClassSVM(),
        "isolation": ensemble.IsolationForest(n_estimators=2, max_samples=16),
        "robust": preprocessing.RobustScaler(),
        "normaliser": preprocessing.Normalizer("l1"),
        "binariser": preprocessing.Binarizer(),
        "powers": preprocessing.PowerTransformer(),
        "bins": preprocessing.KBinsDiscretizer(encode="onehot-dense"),
        "components": decomposition.PCA(2),
        "means": cluster.KMeans(3),
        "mixture": mixture.GaussianMixture(2),
        "best": feature_selection.SelectKBest(feature_selection.f_regression, k=2),
        "columns": pipeline.make_pipeline(columns, linear_model.Ridge()),
    }


def cases():
    """By name: an estimator, rows of which the first 120 train it, and their targets."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(160, 5)).astype(np.float32)
    gaps, counts = np.where(rng.random(x.shape) < 0.15, np.nan, x), np.clip((2 * x).astype(np.int64), -2, 2)
    labels = {2: (x[:, 0] + x[:, 1] * x[:, 2] > 0) * 5 + 2, 3: np.digitize(x[:, 0] + x[:, 3], [-0.6, 0.6]) * 3 + 1}
    values = 2 * x[:, 0] + np.sin(x[:, 1])
    found = {f"{name}/{n}": (model, x, y) for n, y in labels.items() for name, model in classifiers().items()}
    found |= {name: (model, x, values) for name, model in others().items()}
    return found | {
        "several targets": (ensemble.RandomForestRegressor(3), x, x[:, :2]),
        "imputer": (impute.SimpleImputer(), gaps, values),
        "histograms with gaps": (ensemble.HistGradientBoostingClassifier(max_iter=4), gaps, labels[2]),
        "one hot": (preprocessing.OneHotEncoder(sparse_output=False), counts, values),
        "ordinal": (preprocessing.OrdinalEncoder(), counts, values),
    }


def check_export(estimator, x, y):
    estimator.set_params(**{name: 0 for name in estimator.get_params() if name.endswith("random_state")})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        proto = to_onnx(estimator.fit(x[:120], y[:120]), x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    found = ct.load(proto)({"X": x[120:]})
    for name, want in peer_outputs(proto, {"X": x[120:]}).items():
        want = np.float32([list(row.values()) for row in want]) if isinstance(want, list) else want
        np.testing.assert_allclose(np.asarray(found[name]), want, rtol=1e-4, atol=2e-5, strict=True, err_msg=name)


if __name__ == "__main__":
    for name, case in cases().items():
        print(name)
        check_export(*case)
