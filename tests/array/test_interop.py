"""cotan beside NumPy, SciPy, einops, pickle and DLPack."""

import copy
import importlib
import io
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.special

import cotan as ct

X = np.array([0.5, 1.5, 2.5])


def close(got, want, rtol=1e-12):
    np.testing.assert_allclose(np.asarray(got), want, rtol=rtol, strict=True)


def test_a_numpy_likelihood_differentiates_and_compiles():
    design, counts = np.vander(X, 2), np.array([1.0, 0.0, 4.0])

    def loss(w):
        rate = np.exp(design @ w)
        terms = scipy.special.xlogy(counts, rate) - rate - scipy.special.gammaln(counts + 1)
        return -np.sum(terms) + np.float64(0.5) * np.linalg.norm(w) ** 2 / np.sqrt(w.shape[0])

    w = np.array([0.3, -0.2])
    want = design.T @ (np.exp(design @ w) - counts) + w / np.sqrt(2)
    for f in (ct.grad(loss), ct.jit(ct.grad(loss)), ct.jit(ct.grad(loss), shapes={"w": "n"})):
        close(f(w), want)


def _with_diagonal(matrix, values):
    np.fill_diagonal(matrix, values)
    return matrix


def test_numpy_computes_with_symbolic_sizes():
    def f(x):
        n = x.shape[0]
        assert np.float64(-1) < n and np.int64(2) * n == n + n
        return x / np.sqrt(n) + np.ones(1) * n + np.float64(0.5) * n

    close(ct.jit(f, shapes={"x": "n"})(X), f(X))


def test_numpys_keywords_and_ufunc_methods():
    def f(x):
        return [
            np.clip(x, a_min=1, a_max=2),
            np.tile(A=x, reps=2),
            np.repeat(x, repeats=2),
            np.moveaxis(x[None], source=0, destination=1),
            np.argsort(x, kind="stable"),
            np.sum(x, out=None),
            np.add.reduce(np.multiply.outer(x, X)),
            np.maximum.reduce(x),
            np.multiply.accumulate(x),
            np.add(x, 1, dtype=np.float32),
            np.divide(1, x, out=np.zeros_like(x), where=x > 1),
            _with_diagonal(np.outer(x, x), x),
            np.fft.irfft(np.fft.rfft(x), 3),
        ]

    for got, want in zip(f(ct.asarray(X)), f(X), strict=True):
        assert isinstance(got, ct.Tensor)
        close(got, want)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (np.common_type, "numpy.common_type"),
        (np.isnat, "numpy.isnat"),
        (lambda x: np.matmul(x, x, axes=[0, 0, ()]), "matmul: axes="),
        (lambda x: x.sum(dim=0), "sum: dim="),
        (scipy.special.airy, "scipy.special.airy"),
        (np.emath.sqrt, "scimath.sqrt"),
    ],
)
def test_a_function_that_cotan_lacks_is_named(call, name):
    with pytest.raises(TypeError, match=name):
        call(ct.asarray(X))


def _store(x):
    np.zeros(3)[0] = x


def _store_row(x):
    np.zeros(3)[:] = x


def _accumulate(x):
    total = np.zeros(3)
    total += x


@pytest.mark.parametrize(
    "leak",
    [
        float,
        complex,
        math.exp,
        np.asarray,
        np.float64,
        np.from_dlpack,
        pickle.dumps,
        _store,
        _store_row,
        _accumulate,
        lambda x: np.array([x, x]),
        lambda x: np.full(2, x),
        lambda x: np.copyto(np.zeros(1), x),
        lambda x: np.sum(x, out=np.zeros(())),
        lambda x: np.save(io.BytesIO(), x),
        lambda x: x.item(),
        lambda x: x.tolist(),
        lambda x: scipy.special.logsumexp(x),
    ],
)
def test_no_conversion_drops_a_gradient(leak):
    for transform in (ct.grad, ct.jit):
        with pytest.raises(ct.TraceError, match="ct.stack"):
            transform(lambda x: (leak(x), x)[1])(2.0)


def test_copies_keep_the_gradient():
    close(ct.grad(lambda x: copy.copy(x) * copy.deepcopy([x])[0] * np.copy(x) * np.atleast_1d(x)[0])(2.0), 32.0)


def test_arrays_are_shared_only_on_request():
    source = X.copy()
    safe, shared = ct.asarray(source), ct.asarray(source, copy=False)
    assert np.shares_memory(shared, source)
    source[0] = 9
    close(safe, X)
    assert not np.asarray(safe).flags.writeable
    assert np.shares_memory(np.asarray(safe), np.asarray(safe))
    for obj, dtype in (([1.0], None), (source, ct.float32), (source.astype(">f8"), None)):
        with pytest.raises(ValueError, match="copy"):
            ct.asarray(obj, dtype=dtype, copy=False)
    total = np.ones(3)
    total += safe
    close(total, X + 1)


@pytest.mark.parametrize("dtype", [ct.bool, ct.uint8, ct.float16, ct.bfloat16, ct.complex128])
def test_pickle(dtype):
    x = ct.asarray(X, dtype)[::-1]
    data = pickle.dumps(x)
    assert b"cotan._" not in data
    back = pickle.loads(data)
    assert type(back) is ct.Tensor
    assert (back.dtype, back.tolist()) == (x.dtype, x.tolist())


def test_dlpack_with_numpy():
    x = ct.asarray(X)
    close(np.from_dlpack(x[::-1]), X[::-1])
    close(ct.from_dlpack(X), X)
    assert np.shares_memory(np.from_dlpack(x, copy=False), x)
    assert np.shares_memory(ct.from_dlpack(X, copy=False), X)


def test_dlpack_with_torch_cannot_change_a_tensor():
    torch = pytest.importorskip("torch")
    x = ct.asarray(X)
    theirs = torch.from_dlpack(x)
    back = ct.from_dlpack(theirs)
    theirs += 1
    assert theirs.tolist() == (X + 1).tolist()
    close(x, X)
    close(back, X)


def test_dlpack_with_jax():
    jnp = pytest.importorskip("jax.numpy")
    close(ct.from_dlpack(2 * jnp.from_dlpack(ct.asarray(X, ct.float32))), np.float32(2 * X))


@pytest.mark.parametrize("modules", ["cotan, einops", "einops, cotan"])
def test_einops_knows_tensors_in_either_order_of_import(modules):
    code = f"import {modules}; print(repr(einops.einsum(cotan.ones((2, 3)), 'i j -> i')))"
    assert "Tensor([3., 3.]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout


@pytest.mark.parametrize("module", ["einops", "einops.array_api"])
def test_einops(module):
    einops = importlib.import_module(module)

    def f(x):
        pooled = einops.reduce(einops.rearrange(x, "b (h w) -> b w h", w=2), "b w h -> w b", "max")
        return einops.pack([einops.repeat(pooled, "w b -> w (b 2)"), pooled], "w *")[0]

    x = np.arange(12.0).reshape(2, 6)
    close(ct.jit(f)(x), f(x))
    close(ct.jit(f, shapes={"x": "batch 6"})(x), f(x))
    close(ct.grad(lambda x: f(x).sum())(x), np.array([[0.0, 0, 0, 0, 3, 3]] * 2))


def test_trees():
    @ct.tree.dataclass(frozen=True)
    class Layer:
        w: ct.Tensor
        b: dict
        name: str = ct.tree.field(static=True, default="first")

    layer = Layer(ct.asarray(X), {"z": np.float32([[2]]), "a": None})
    slopes = ct.jit(ct.grad(lambda layer: ct.sum(layer.w * layer.b["z"])))(layer)
    assert (type(slopes), slopes.name, slopes.b["a"]) == (Layer, "first", None)
    vector, unravel = ct.tree.ravel(slopes)
    close(vector, [2, 2, 2, 4.5])
    close(unravel(2 * vector).b["z"], np.float32([[9]]))
    leaves, structure = ct.tree.flatten(layer)
    close(ct.tree.map(ct.subtract, ct.tree.unflatten(structure, leaves), slopes).w, X - 2)
    with pytest.raises(ValueError, match="the trees differ"):
        ct.tree.map(ct.add, [1, 2], [1])
    with pytest.raises(ct.ShapeError):
        unravel(vector[1:])


def test_importing_cotan_loads_nothing_heavy():
    heavy = {"llvmlite", "onnx", "rich", "typer", "opt_einsum", "safetensors", "mpi4py", "matplotlib", "scipy"}
    code = f"import sys, cotan; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_every_listed_name_loads():
    for name in dir(ct):
        assert getattr(ct, name) is not None or name == "newaxis" or name.startswith("_")


@pytest.mark.parametrize("use", [ct.sum, ct.jit(ct.sum), ct.grad(ct.sum), lambda x: ct.asarray(x, ct.float32)])
def test_the_values_behind_a_mask_are_never_used(use):
    assert np.sum(use(np.ma.array([1.0, 1.0], mask=False))) == 2
    with pytest.raises(TypeError, match="(?s)masked array.*filled"):
        use(np.ma.array([1.0, 1.0], mask=[False, True]))
