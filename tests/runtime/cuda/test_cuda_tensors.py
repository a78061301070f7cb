"""Tensors on the GPU: moving them, sharing them, their memory, and the errors of mixing devices."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import cotan as ct
from cotan._ir.errors import DeviceError
from cotan._runtime.cuda.arrays import description
from cotan._runtime.cuda.device import Device
from cotan._runtime.cuda.simulator import Simulator
from tests.support.cuda_helpers import ON_HARDWARE, assert_close, gpu, jit  # noqa: F401

X = np.arange(600.0).reshape(20, 30)


def on_gpu(x):
    return ct.asarray(x, device="cuda")


def address(x):
    return x._data.memory.address


def test_moving_there_and_back():
    for array in (X, X.T, X.astype(">f4"), X[:0], X > 9, np.float64(3), X * 1j):
        x = ct.asarray(array).to_device("cuda")
        assert (x.device, x.shape, x.to_device("cpu").device) == ("cuda", array.shape, "cpu")
        np.testing.assert_array_equal(np.asarray(x), array)
    x = on_gpu([1.5, 2])
    assert (repr(x), str(x), x.tolist()) == ("Tensor([1.5, 2. ], dtype=float64, device='cuda')", "[1.5 2. ]", [1.5, 2])
    assert (float(on_gpu(2.5)), f"{on_gpu(2.5):.2f}", len(x)) == (2.5, "2.50", 2)
    assert address(ct.asarray(x)) == address(on_gpu(x)) == address(copy.copy(x)) != address(ct.asarray(x, copy=True))
    for restored in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert (restored.device, restored.tolist()) == ("cuda", [1.5, 2])


def test_results_stay_on_the_device_and_closures_may_hold_them(gpu):  # noqa: F811
    large, small = on_gpu(X), on_gpu(2.0)

    @jit(device="cuda")
    def step(x, rate):
        assert x.device == "cuda"
        return x * small + rate * large + ct.ones(30, device=x.device)

    x, rate = step(X, 0.5), on_gpu(0.5)
    step(x, rate)
    with mock.patch.object(gpu.driver, "upload") as upload, mock.patch.object(gpu.driver, "download") as download:
        x = step(x, rate)
    assert not upload.called and not download.called and x.device == "cuda"
    assert_close(x, 5.5 * X + 3)


def test_nothing_runs_on_the_cpu_in_silence():
    x, double = on_gpu(X), jit(lambda x, y=1: (2 * x * y).sum(), device="cuda")
    eager = [lambda: x + 1, lambda: x[0], x.sum, lambda: x @ X.T, lambda: np.sin(x), lambda: x.astype("float32")]
    mixed = [lambda: jit(ct.sin)(x), lambda: jit(lambda y: x + y)(X), lambda: double(x, ct.asarray(X))]
    for call in (*eager, *mixed, lambda: jit(lambda y: y.to_device("cuda"))(X), lambda: ct.grad(ct.sum)(x)):
        with pytest.raises(DeviceError, match="'cuda'"):
            call()
    for transform in (ct.grad, ct.vmap, jit):
        with pytest.raises(ct.UnsupportedError, match="outermost"):
            transform(double)(X)
    with pytest.raises(ct.TraceError, match="drop its gradient"):
        ct.grad(lambda y: y.to_device("cuda"))(ct.asarray(1.0))
    with pytest.raises(ValueError, match="no device 'tpu'"):
        x.to_device("tpu")
    assert_close(jit(ct.grad(double), device="cuda")(x), np.full_like(X, 2))


def test_calls_that_repeat_replay_a_graph_and_allocate_nothing(gpu):  # noqa: F811
    def f(x):
        return ct.fori_loop(0, 5, lambda _, x: ct.sin(x) + x.mean(), x)

    compiled, reference, x, expected = jit(f, device="cuda"), jit(f), on_gpu(X), X
    for _ in range(8):
        x, expected = compiled(x), reference(expected)
    with mock.patch.object(gpu.driver, "launch") as launch, mock.patch.object(gpu.driver, "allocate") as allocate:
        for _ in range(4):
            x, expected = compiled(x), reference(expected)
    assert not launch.called and not allocate.called
    assert_close(x, expected)


def test_threads_may_share_a_function():
    f = jit(lambda x: (x - x.mean()).max(), device="cuda")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: float(f(k * X)), range(24))) == [299.5 * k for k in range(24)]


def test_the_pool_gives_back_what_it_holds_before_it_runs_out():
    device = Device(Simulator(capacity=1 << 20))
    with device.using():
        first = device.allocate(700_000).address
        assert device.allocate(690_000).address == first
        held = device.allocate(900_000)
        with pytest.raises(MemoryError, match="no room for another 500,000 bytes"):
            device.allocate(500_000)
        del held
        assert device.allocate(500_000).address


def test_running_out_of_memory_is_an_error_that_passes():
    f = jit(lambda n: ct.cumsum(ct.arange(n))[-1], device="cuda")
    for count in (1 << 40, 1 << 62):
        with pytest.raises(MemoryError, match="the GPU has no room"):
            f(count)
    assert int(f(5)) == 10


@pytest.mark.parametrize("dtype", [np.float32, np.bool_, ml_dtypes.bfloat16])
def test_dlpack_shares_memory_and_keeps_it_alive(dtype):
    class Foreign:
        def __init__(self, x):
            self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    x = on_gpu(X.astype(dtype))
    for version in (None, (1, 0)):
        capsule = x.__dlpack__(max_version=version)
        described = description(capsule)
        assert (described.data, described.device_type, described.device_id, described.ndim) == (address(x), 2, 0, 2)
    y = ct.from_dlpack(Foreign(x))
    assert (address(y), y.device, y.dtype) == (address(x), "cuda", dtype)
    assert address(ct.from_dlpack(Foreign(x), copy=True)) != address(x)
    del x, capsule
    gc.collect()
    assert address(y) not in [address(on_gpu(np.zeros(X.shape, dtype))) for _ in range(3)]
    np.testing.assert_array_equal(np.asarray(y), X.astype(dtype))


@pytest.mark.skipif(not ON_HARDWARE, reason="needs a GPU")
def test_dlpack_with_pytorch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    theirs = torch.tensor(X, device="cuda")
    x = ct.from_dlpack(theirs)
    y = jit(lambda x: x + 1, device="cuda")(x)
    assert (address(x), torch.from_dlpack(y).data_ptr()) == (theirs.data_ptr(), address(y))
    assert torch.equal(torch.from_dlpack(y), theirs + 1)
    with pytest.raises(BufferError, match="contiguous"):
        ct.from_dlpack(theirs.T)
