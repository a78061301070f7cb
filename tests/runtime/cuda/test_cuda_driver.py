"""The driver for real hardware, where there is none.

Each call first goes to NVIDIA's own bindings, which convert its arguments before they find that there is no driver.
Then the simulator does what the CUDA Driver API's documentation says that the call does.
"""

import ctypes
import gc
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import cotan as ct
from cotan._ir.errors import DeviceError
from cotan._runtime.cuda import device, nvidia
from cotan._runtime.cuda.driver import Operand
from cotan._runtime.cuda.module import to_ptx
from cotan._runtime.cuda.simulator import Simulator
from tests.support.cuda_helpers import assert_close, jit

api = pytest.importorskip("cuda.bindings.driver")
pathfinder = pytest.importorskip("cuda.pathfinder")
try:
    api.cuInit(0)
    pytest.skip("a real driver would take these made-up handles", allow_module_level=True)
except RuntimeError as error:
    NO_DRIVER = type(error)

STREAM = 0x5000
INVALIDATED = api.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
BLAS_EXECUTION_FAILED = 13


def host(address, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)


class Hardware:
    """The methods' parameters have the bindings' own names, in their order, which `Bindings` checks."""

    def __init__(self):
        self.simulator, self.depth, self.objects, self.ir = Simulator(1 << 26), 0, [None], {}
        self.is_invalidated = False  # the capture under way

    def _handle(self, kind, thing):
        self.objects.append(thing)
        return kind(len(self.objects) - 1)

    def cuInit(self, Flags):
        assert Flags == 0

    def cuDeviceGet(self, ordinal):
        return api.CUdevice(ordinal)

    def cuDeviceGetAttribute(self, attrib, dev):
        return {api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: 9}[attrib]

    def cuDevicePrimaryCtxRetain(self, dev):
        return api.CUcontext(1)

    def cuCtxPushCurrent(self, ctx):
        self.depth += 1

    def cuCtxPopCurrent(self):
        self.depth -= 1
        return api.CUcontext(1)

    def cuCtxSynchronize(self):
        self.simulator.synchronise()

    def cuStreamCreate(self, Flags):
        return api.CUstream(STREAM)

    def cuStreamSynchronize(self, hStream):
        self.simulator.synchronise()

    def cuMemAlloc(self, bytesize):
        assert bytesize > 0
        address = self.simulator.allocate(bytesize)
        return api.CUresult.CUDA_ERROR_OUT_OF_MEMORY if address is None else api.CUdeviceptr(address)

    def cuMemFree(self, dptr):
        self.simulator.free(dptr)

    def cuMemcpyHtoDAsync(self, dstDevice, srcHost, ByteCount, hStream):
        self.simulator.upload(dstDevice, host(srcHost, ByteCount))

    def cuMemcpyDtoHAsync(self, dstHost, srcDevice, ByteCount, hStream):
        self.simulator.download(host(dstHost, ByteCount), srcDevice)

    def cuMemcpyDtoDAsync(self, dstDevice, srcDevice, ByteCount, hStream):
        self.simulator.copy(dstDevice, srcDevice, ByteCount)

    def cuMemsetD8Async(self, dstDevice, uc, N, hStream):
        assert uc == 0
        self.simulator.clear(dstDevice, N)

    def cuModuleLoadData(self, image):
        assert image.endswith(b"\0")
        return self._handle(api.CUmodule, image[:-1].decode())

    def cuModuleGetFunction(self, hmod, name):
        ptx = self.objects[int(hmod)]
        parameters = re.search(rf"\.visible \.entry {name.decode()}\((.*?)\)\s*\.maxntid (\d+)", ptx, re.DOTALL)
        assert set(re.findall(r"\.param \.[a-z](\d+)", parameters[1])) == {"64"}
        library, (kernel,) = self.simulator.load(self.ir[ptx], [name.decode()])
        return self._handle(api.CUfunction, (library, kernel, parameters[1].count(".param"), int(parameters[2])))

    def cuModuleUnload(self, hmod):
        self.objects[int(hmod)] = None

    def cuLaunchKernel(
        self, f, gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes, hStream,
        kernelParams, extra,
    ):  # fmt: skip
        _, kernel, count, most_threads = self.objects[int(f)]
        assert (gridDimY, gridDimZ, blockDimY, blockDimZ, sharedMemBytes, extra) == (1, 1, 1, 1, 0, 0)
        assert blockDimX <= most_threads
        pointers = (ctypes.c_void_p * count).from_address(kernelParams)
        self.simulator.launch(kernel, gridDimX, blockDimX, [ctypes.c_int64.from_address(x).value for x in pointers])

    def cuStreamBeginCapture(self, hStream, mode):
        self.simulator._recording = []

    def cuStreamEndCapture(self, hStream):
        graph, self.simulator._recording = self.simulator._recording, None
        if self.is_invalidated:
            self.is_invalidated = False
            return INVALIDATED, None
        return self._handle(api.CUgraph, graph)

    def cuGraphInstantiate(self, hGraph, flags):
        return self._handle(api.CUgraphExec, list(self.objects[int(hGraph)]))

    def cuGraphDestroy(self, hGraph):
        self.objects[int(hGraph)] = None

    def cuGraphLaunch(self, hGraphExec, hStream):
        self.simulator.replay(self.objects[int(hGraphExec)])

    def cuGraphExecDestroy(self, hGraphExec):
        self.objects[int(hGraphExec)] = None

    def blas(self):
        def gemm(dtype):
            def run(handle, ta, tb, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, batch):
                if self.is_invalidated:
                    return BLAS_EXECUTION_FAILED
                assert [host(x, dtype.itemsize).view(dtype)[0] for x in (alpha, beta)] == [1, 0]
                operands = Operand(a, ta, lda, sa), Operand(b, tb, ldb, sb), Operand(c, False, ldc, sc)
                self.simulator.multiply(dtype, *operands, m, n, k, batch)

            return run

        def checked(name, run):
            def call(*arguments):
                for kind, argument in zip(nvidia.BLAS_SIGNATURES[name], arguments, strict=True):
                    kind.from_param(argument)
                return run(*arguments)

            return call

        runs = [lambda _: 0, lambda _, stream: stream != STREAM, gemm(np.dtype("f")), gemm(np.dtype("d"))]
        return SimpleNamespace(**{name: checked(name, run) for name, run in zip(nvidia.BLAS_SIGNATURES, runs)})


class Bindings:
    def __init__(self, hardware):
        self.hardware, self.called = hardware, set()
        self.after = lambda name: None  # what another thread does between two calls

    def __getattr__(self, name):
        real = getattr(api, name)
        if not name.startswith("cu"):
            return real

        def call(*arguments):
            with pytest.raises(NO_DRIVER):
                real(*arguments)
            method = getattr(self.hardware, name)
            names = method.__code__.co_varnames[1 : method.__code__.co_argcount]
            assert (
                list(names)
                == re.findall(r"(?m)^\s*(\w+) : ", real.__doc__.partition("Returns\n")[0])[-len(names) :][: len(names)]
            )
            assert self.hardware.depth or re.match("cuInit|cuDevice|cuCtxPush", name), "no context is current"
            assert int(dict(zip(names, arguments)).get("hStream", STREAM)) == STREAM
            self.called.add(name)
            if self.hardware.is_invalidated and "hStream" in names and name != "cuStreamEndCapture":
                return (INVALIDATED,)
            result = method(*arguments)
            self.after(name)
            if isinstance(result, tuple):
                return result
            if isinstance(result, api.CUresult):
                return (result,)
            return (api.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

        return call


@pytest.fixture
def bindings(monkeypatch):
    bindings = Bindings(hardware := Hardware())

    def remembering(ir):
        hardware.ir[ptx := to_ptx(ir)] = ir
        return ptx

    monkeypatch.setenv("COTAN_CUDA", "hardware")
    monkeypatch.setattr(nvidia, "load_bindings", lambda: bindings)
    monkeypatch.setattr(nvidia, "load_blas", hardware.blas)
    monkeypatch.setattr(nvidia, "to_ptx", remembering)
    yield bindings
    device._open.cache_clear()


def test_every_driver_call(bindings):
    def f(a, b):
        return a @ b.T, a.astype("float32") @ b.T.astype("float32"), ct.exp(a - a.max(1, keepdims=True))

    a, b = (np.random.default_rng(seed).integers(-9, 9, (70 + seed, 90)).astype(float) for seed in (0, 1))
    compiled, arguments = jit(f, device="cuda"), [ct.asarray(x, device="cuda") for x in (a, b)]
    for _ in range(3):
        assert_close(compiled(*arguments), f(ct.asarray(a), ct.asarray(b)))
    del compiled
    gc.collect()
    assert_close(ct.asarray(arguments[0], copy=True), a)
    with pytest.raises(MemoryError):
        ct.asarray(np.zeros(1 << 23), device="cuda")
    assert bindings.called == set(re.findall(r"\bcu[A-Z][a-z]\w+", Path(nvidia.__file__).read_text("utf-8")))
    assert bindings.hardware.depth == 0


@pytest.mark.parametrize("calls_before", range(6))
def test_a_capture_that_another_thread_invalidates_falls_back_to_launches(bindings, calls_before):
    def f(a):
        return ct.fori_loop(0, 3, lambda _, x: ct.sin(x @ x / 90), a)

    hardware, captured = bindings.hardware, []

    def wait_for_the_context(name):
        if hardware.simulator._recording is not None:
            captured.append(name)
            hardware.is_invalidated = len(captured) == calls_before + 1

    a = np.random.default_rng(0).normal(size=(90, 90)) + 1
    compiled, given, bindings.after = jit(f, device="cuda"), ct.asarray(a, device="cuda"), wait_for_the_context
    for _ in range(2):
        assert_close(compiled(given), f(a))
    assert len(captured) == calls_before + 1 and "cuGraphLaunch" not in bindings.called
    assert_close(compiled(given), f(a))
    assert "cuGraphLaunch" in bindings.called


def test_a_failure_of_its_own_during_a_capture_is_raised(bindings):
    driver = device.current_device().driver
    with driver.current(), pytest.raises(DeviceError, match="a grid cannot have 0 blocks"):
        driver.record(lambda: bindings.hardware.simulator.launch(None, 0, 1, []))
    assert bindings.hardware.simulator._recording is None and "cuGraphDestroy" in bindings.called


def test_no_driver(monkeypatch):
    monkeypatch.delenv("COTAN_CUDA", raising=False)
    f = jit(lambda x: x + 1, device="cuda")
    assert ".entry" in f.explain(np.ones(100)).assembly
    with pytest.raises(DeviceError, match="no NVIDIA driver is installed"):
        f(np.ones(100))


def test_no_device_or_an_old_one(bindings):
    bindings.hardware.cuDeviceGetAttribute = (lambda self, attrib, dev: 7).__get__(bindings.hardware)
    with pytest.raises(DeviceError, match="compute capability 7"):
        ct.asarray(1, device="cuda")
    bindings.hardware.cuInit = (lambda self, Flags: api.CUresult.CUDA_ERROR_NO_DEVICE).__get__(bindings.hardware)
    with pytest.raises(DeviceError, match="no GPU is visible"):
        ct.asarray(1, device="cuda")


def test_cublas_is_declared_as_its_header_declares_it():
    folder = pathfinder.find_nvidia_header_directory("cublas")
    if folder is None:
        pytest.skip("cuBLAS is not installed")
    header = Path(folder, "cublas_api.h").read_text("utf-8")
    kinds = {"cublasOperation_t": ctypes.c_int, "int64_t": ctypes.c_int64, "long long int": ctypes.c_int64}
    kinds |= dict.fromkeys(["cublasHandle_t", "cudaStream_t"], ctypes.c_void_p)
    library = nvidia.load_blas()
    for name in nvidia.BLAS_SIGNATURES:
        declared = [x.strip().rpartition(" ")[0] for x in re.search(rf"{name}\((.*?)\);", header, re.S)[1].split(",")]
        assert getattr(library, name).argtypes == [ctypes.c_void_p if "*" in x else kinds[x] for x in declared]
