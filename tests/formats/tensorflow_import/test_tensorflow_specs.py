"""Where cotan must agree with TensorFlow. The expected values are those that TensorFlow 2.22 gives."""

import pickle
import shutil

import numpy as np
import pytest

import cotan as ct
from cotan._formats.tensorflow_import.bundle import Bundle
from tests.support.paths import DATA
from tests.support.tensorflow_graphs import BOOL, FLOAT, Graph, uniform

SAMPLES = DATA / "tensorflow_samples"
F = np.float32
BFLOAT16 = 14


def run(tmp_path, op, *operands, **attributes):
    g = Graph()
    feeds = {f"x{at}": np.asarray(x) for at, x in enumerate(operands)}
    inputs = [g.input(name, [-1] * x.ndim, g[g.constant(x)].attr["dtype"].type) for name, x in feeds.items()]
    dtype = attributes.pop("type", None)
    g.op(op, *inputs, name="y", **attributes)
    if dtype:
        g["y"].attr["type"].type = dtype
    return np.asarray(g.load(tmp_path, "y")(feeds)["y"])


def test_unnamed_variables_keep_their_own_trainable_flags():
    first_values = sorted(float(x.reshape(-1)[0]) for x in ct.load(SAMPLES / "unnamed").trainable.values())
    assert first_values == [1, 2]  # 3 is the frozen one


def test_the_statistics_of_a_keras_normalization_are_not_trainable():
    assert sorted(ct.load(SAMPLES / "normalization").trainable) == ["sequential/dense/bias", "sequential/dense/kernel"]


def test_a_frozen_keras_layer_is_not_trainable():
    names = [name.removeprefix("sequential/") for name in ct.load(SAMPLES / "frozen_layer").trainable]
    assert sorted(names) == ["b/bias", "b/kernel", "bn/beta", "bn/gamma"]


def test_a_keras_model_saved_as_a_plain_module_finds_its_variables():
    feeds, exported = uniform(2, 4), ct.load(SAMPLES / "frozen_layer")
    (found,) = ct.load(SAMPLES / "keras_module")({"x": feeds}).values()
    (expected,) = exported(dict.fromkeys(exported.inputs, feeds)).values()
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_frozen_graph_shows_its_statistics_and_masks_by_their_use(tmp_path):
    g = Graph()
    mean, variance, stopped, w = (g.constant(abs(uniform(3)), name) for name in ("mean", "variance", "stopped", "w"))
    x = g.RealDiv(g.Sub(g.Relu(g.input("x", [3, 3])), mean), g.Maximum(g.Sqrt(variance), 1e-7))
    x = g.Mul(g.AddV2(x, g.StopGradient(stopped)), g.Identity(g.constant(np.tri(3, dtype=F))))
    assert list(g.load(tmp_path, g.Mul(x, g.Identity(w))).trainable) == ["w"]


def test_a_checkpoint_cut_into_shards_by_size_loads():
    y = ct.load(SAMPLES / "sharded")({"x": np.ones((1, 64), F)})["y"]
    np.testing.assert_allclose(y, np.full((1, 64), 69))


def test_a_variable_is_read_in_other_parts_than_it_was_saved_in():
    bundle, whole = Bundle(SAMPLES / "session_model" / "variables" / "variables"), np.arange(260).reshape(130, 2)
    np.testing.assert_array_equal(bundle.read("w"), whole)
    np.testing.assert_array_equal(bundle.read("w", "130 2 60,10:1,1"), whole[60:70, 1:])
    np.testing.assert_array_equal(bundle.read("shift", "2 1,1"), [-0.5])
    with pytest.raises(ct.FormatError, match="does not lie in"):
        bundle.read("w", "130 2 125,10:-")


def test_a_pickled_saved_model_needs_no_files(tmp_path):
    folder, feeds = shutil.copytree(SAMPLES / "sharded", tmp_path / "model"), {"x": np.ones((1, 64), F)}
    model = ct.load(folder)
    data = pickle.dumps(model.with_params({name: 2 * x for name, x in model.trainable.items()}))
    shutil.rmtree(folder)
    restored = pickle.loads(data)
    assert list(restored.trainable) == list(model.trainable)
    np.testing.assert_allclose(restored(feeds)["y"], np.full((1, 64), 135))


def test_a_float32_range_is_counted_in_float32():
    assert ct.load(SAMPLES / "range")({"x": F(1)})["y"].shape == (100,)


def test_einsum_broadcasts_a_batch_of_unknown_length():
    feeds = {"a": np.ones((1, 2, 3), F), "b": np.ones((4, 3, 2), F)}
    np.testing.assert_array_equal(ct.load(SAMPLES / "einsum")(feeds)["y"], np.full((4, 2, 2), 3))


def test_bitcast_to_a_narrower_dtype_adds_an_axis():
    x = F([1, 2, 3])
    np.testing.assert_array_equal(ct.load(SAMPLES / "bitcast")({"x": x})["y"], x.view(np.uint8).reshape(3, 4))


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "expected"),
    [
        ("Bitcast", [F([1, -2]).view(np.uint8).reshape(2, 4)], {"type": FLOAT}, [1, -2]),
        ("FloorDiv", [F([1, 2.5, np.inf]), F([0.1, 0.1, 1])], {}, [10, 25, np.inf]),
        ("Complex", [F([1]), F([np.inf])], {}, [complex(1, np.inf)]),
        ("ClipByValue", [F([0, 3]), F(2), F(1)], {}, [2, 2]),
        ("Cast", [np.complex64([2j, 1])], {"DstT": BOOL}, [False, True]),
        ("Cast", [F([1.2945588, np.inf])], {"DstT": BFLOAT16, "Truncate": True}, [1.2890625, np.inf]),
        ("NotEqual", [F([1, 2]), F([1, 2, 3])], {"incompatible_shape_error": False}, True),
        ("GatherNd", [F([1, 2]), np.int32([[1], [2], [-1]])], {"bad_indices_policy": "IGNORE"}, [2, 0, 0]),
        ("Reshape", [np.zeros((0, 2, 3), F), np.int32([0, -1])], {}, np.zeros((0, 6))),
    ],
)
def test_corners_of_single_ops(tmp_path, op, operands, attributes, expected):
    y = run(tmp_path, op, *operands, **attributes)
    assert y.shape == np.shape(expected)
    np.testing.assert_array_equal(y.astype(np.asarray(expected).dtype), expected)
