"""Tree ensembles from scikit-learn beside ONNX Runtime, on one thread, by the size of the forest and of the batch.

Needs scikit-learn, skl2onnx and onnxruntime. Target: a batch takes at most twice ONNX Runtime's time.
"""

from functools import partial

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn import ensemble

import cotan as ct
from harness import ONE_THREAD, Table, conclude, duration, in_new_process, median_seconds, ratio, take_turns, timed

FORESTS = {
    "20 deep trees": ensemble.ExtraTreesRegressor(20, max_features=1, random_state=0),
    "200 deep trees": ensemble.ExtraTreesRegressor(200, max_features=1, random_state=0),
    "100 trees, 5 classes": ensemble.RandomForestClassifier(100, max_features=1, max_depth=8, random_state=0),
    "300 boosted trees": ensemble.GradientBoostingRegressor(n_estimators=300, max_features=1, random_state=0),
}


def measure(name):
    """The forest's nodes, the seconds to load it and call it once, and the speeds for a row and for a batch."""
    x = np.random.default_rng(0).normal(size=(12_000, 20)).astype(np.float32)
    y = np.digitize(x[:, 0] + x[:, 1] * x[:, 2], [-1, -0.3, 0.3, 1])
    options, forest = onnxruntime.SessionOptions(), FORESTS[name]
    options.intra_op_num_threads = 1
    settings = {"zipmap": False} if hasattr(forest, "predict_proba") else None
    proto = to_onnx(forest.fit(x[:2000], y[:2000]), x[:1], options=settings, target_opset={"": 18, "ai.onnx.ml": 3})
    nodes = next(len(a.ints) for node in proto.graph.node for a in node.attribute if a.name == "nodes_nodeids")
    peer, output = onnxruntime.InferenceSession(proto.SerializeToString(), options), proto.graph.output[-1].name
    loading, model = timed(partial(ct.load, proto))
    first, found = timed(partial(model, {"X": x}))
    np.testing.assert_allclose(found[output], peer.run([output], {"X": x})[0], atol=1e-4)

    def speed(rows):
        calls = partial(model, feeds := {"X": x[-rows:]}), partial(peer.run, None, feeds)
        own, theirs = take_turns([partial(median_seconds, call, seconds=0.02, at_least=2) for call in calls], 2, min)
        return theirs / own

    return nodes, loading + first, speed(1), speed(10_000)


def main():
    table = Table("Forest", "Nodes", "First start", "Speed, 1 row", "10,000 rows")
    for name in FORESTS:
        nodes, start, row, batch = in_new_process(measure, name, environment=ONE_THREAD)
        table.add(name, f"{nodes:,}", duration(start), ratio(row), ratio(batch))
        yield name, batch >= 0.5


if __name__ == "__main__":
    conclude(main())
