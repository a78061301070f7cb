"""Programs and pickles of the last release keep working. Additions are free."""

import ast
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import cotan as ct
from tests.support import public_api
from tests.support.paths import DATA

RELEASED = DATA / "released"


def parse(signature):
    """The positional parameters, how many are positional alone, the defaults, and which of `*` and `**` it takes."""
    arguments = ast.parse(f"def f{signature}: pass").body[0].args
    positional = [x.arg for x in (*arguments.posonlyargs, *arguments.args)]
    names = positional + [x.arg for x in arguments.kwonlyargs]
    values = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    defaults = {name: value and ast.unparse(value) for name, value in zip(names, values)}
    return positional, len(arguments.posonlyargs), defaults, {x for x in ("vararg", "kwarg") if getattr(arguments, x)}


def serves(new, old):
    """Does every call that fits `old` fit `new`, with the same defaults?"""
    if not old or not new:
        return not old
    old_order, old_unnamed, old_defaults, old_rest = parse(old)
    order, unnamed, defaults, rest = parse(new)
    if len(order) < len(old_order) or ("vararg" in old_rest and len(order) > len(old_order)):
        return False
    if unnamed > old_unnamed or order[old_unnamed : len(old_order)] != old_order[old_unnamed:] or not old_rest <= rest:
        return False
    renamed = dict(zip(old_order, order))
    kept = {renamed.get(name, name): default for name, default in old_defaults.items()}
    is_kept = all(name in defaults and default in (None, defaults[name]) for name, default in kept.items())
    return is_kept and all(default is not None for name, default in defaults.items() if name not in kept)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("(y, /, axis=0, *, keep=False)", True),
        ("(x, axis=0, keep=False, more=1, *, again=2)", True),
        ("(x, /, axis=1, *, keep=False)", False),
        ("(x, /, axis, *, keep=False)", False),
        ("(x, /, dim=0, *, keep=False)", False),
        ("(x, axis=0, /, *, keep=False)", False),
        ("(x, /, *, axis=0, keep=False)", False),
        ("(x, /, more=1, axis=0, *, keep=False)", False),
        ("(x, /, axis=0)", False),
        ("(x, /, axis=0, *, keep=False, more)", False),
        ("", False),
    ],
)
def test_what_counts_as_a_break(new, expected):
    assert serves(new, "(x, /, axis=0, *, keep=False)") == expected


def test_every_released_name_takes_its_released_arguments():
    released = dict(line.partition("\t")[::2] for line in (RELEASED / "api.txt").read_text("utf-8").splitlines())
    modules = [name for name in public_api.public_modules() if any(path.startswith(f"{name}.") for path in released)]
    present = public_api.describe(modules)
    broken = {
        path: (old, present.get(path))
        for path, old in released.items()
        if path not in present or not serves(present[path], old)
    }
    assert not broken


def test_released_pickles_load():
    found = pickle.loads((RELEASED / "tensors.pickle").read_bytes())
    expected = {
        "matrix": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "scalar": np.array(-7),
        "empty": np.zeros((0, 2), bool),
        "complex": np.array([1 + 2j]),
        "bfloat16": np.array([0.5, 3], ml_dtypes.bfloat16),
    }
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert type(found[name]) is ct.Tensor
        np.testing.assert_array_equal(np.asarray(found[name]), array, strict=True)


def test_released_pickles_of_optimisers_load():
    expected = [ct.optim.sgd(0.1, 0.9, True, 0.01), ct.optim.adam(0.1, 0.8), ct.optim.adamw(0.1, weight_decay=0.5)]
    assert pickle.loads((RELEASED / "optimizers.pickle").read_bytes()) == expected


@pytest.mark.parametrize("name", ["Linear", "Conv", "Embedding", "LayerNorm", "LSTM", "GRU", "MultiHeadAttention"])
def test_released_pickles_find_their_layers(name):
    assert pickle.loads(f"ccotan._nn.layers\n{name}\n.".encode()) is getattr(ct.nn, name)


@pytest.mark.parametrize("path", public_api.public_files(), ids=public_api.public_modules())
def test_a_public_module_lists_its_names(path):
    targets = [node.targets[0] for node in ast.parse(path.read_text("utf-8")).body if isinstance(node, ast.Assign)]
    assert "__all__" in map(ast.unparse, targets)


def test_import_star_gives_every_function_and_needs_no_extra():
    assert set(public_api.public_names(ct)) <= set(ct.__all__)
    program = "import random, sys; sys.modules.update(onnx=None, mpi4py=None); from cotan import *; random.random()"
    subprocess.run([sys.executable, "-c", program], check=True)
