"""Write the small TensorFlow files that the example and the tests load, so that they read what TensorFlow really saves.

It needs `pip install tensorflow tf_keras`, which nothing else in the project does.
"""

import os
import shutil
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf

ROOT = Path(__file__).resolve().parent.parent
v1 = tf.compat.v1


def write_dynamic_rnn(path: Path) -> None:
    """A GRU that sums the marked values of a sequence, after a little training on sequences of up to 8 steps."""
    rng = np.random.default_rng(0)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        v1.disable_control_flow_v2()
        v1.set_random_seed(0)
        x, length = v1.placeholder(tf.float32, [None, None, 2], "x"), v1.placeholder(tf.int32, [None], "length")
        states, _ = v1.nn.dynamic_rnn(v1.nn.rnn_cell.GRUCell(16), x, length, dtype=tf.float32)
        total = tf.reduce_sum(states * v1.get_variable("readout", [16]), -1, name="total")
        errors = (total - tf.cumsum(x[..., 0] * x[..., 1], 1)) * tf.sequence_mask(length, 8, tf.float32)
        step = v1.train.AdamOptimizer(0.01).minimize(tf.reduce_mean(errors**2))
        session.run(v1.global_variables_initializer())
        for _ in range(100):
            batch = np.stack([rng.uniform(-1, 1, (32, 8)), rng.random((32, 8)) < 0.25], -1)
            session.run(step, {x: batch, length: rng.integers(1, 9, 32)})
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["total"])
        v1.enable_control_flow_v2()
    path.write_bytes(frozen.SerializeToString())


def write_session_model(folder: Path) -> None:
    """TensorFlow 1: reference variables, one of them in two parts, and an optimiser's leftovers."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 130], "x")
        options = {"use_resource": False, "partitioner": v1.fixed_size_partitioner(2)}
        w = v1.get_variable("w", [130, 2], initializer=v1.zeros_initializer(), **options)
        shift = v1.get_variable("shift", initializer=[0.5, -0.5], trainable=False, use_resource=False)
        y = x @ w + shift
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y))
        session.run(v1.global_variables_initializer())
        for part, values in zip(w, np.arange(260).reshape(2, 65, 2)):
            part.load(values, session)
        v1.saved_model.simple_save(session, str(folder), {"features": x}, {"scores": y})


def write_object_model(folder: Path) -> None:
    """TensorFlow 2: variables that a loop reads, under checkpoint keys that are not their names, and two signatures."""
    module = tf.Module()
    module.first = tf.Variable([[0.5, -1.0], [0.25, 2.0]], name="kernel")
    module.second = tf.Variable([1.0, 2.0], name="offset", trainable=False)

    @tf.function(input_signature=[tf.TensorSpec([None, 2], name="x"), tf.TensorSpec([], tf.int32, name="steps")])
    def iterate(x, steps):
        def step(i, h):
            return i + 1, tf.tanh(h @ module.first) + module.second

        return {"y": tf.while_loop(lambda i, _: i < steps, step, (0, x))[1]}

    @tf.function(input_signature=[tf.TensorSpec([2], name="x")])
    def shift(x):
        return {"shifted": x + module.second}

    tf.saved_model.save(module, str(folder), {"serving_default": iterate, "shift": shift})


if __name__ == "__main__":
    write_dynamic_rnn(ROOT / "examples" / "dynamic_rnn.pb")
    for name, write in {"session_model": write_session_model, "object_model": write_object_model}.items():
        folder = ROOT / "tests" / "data" / "tensorflow_samples" / name
        shutil.rmtree(folder, ignore_errors=True)
        write(folder)
        (folder / "fingerprint.pb").unlink(missing_ok=True)
