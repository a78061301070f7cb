"""The driver for real hardware: the first visible GPU, through NVIDIA's Python bindings and cuBLAS."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np

from cotan._ir.dtypes import FLOAT32, DType
from cotan._ir.errors import DeviceError, OutOfMemoryError
from cotan._runtime.cuda.driver import Handle, Operand
from cotan._runtime.cuda.module import INSTALL, to_ptx
from cotan._support.locks import cached_property

_NO_GPU = "use device='cpu', or set COTAN_CUDA=simulator to check the kernels on the CPU"
_POINTER, _LONG, _ENUM = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int
_MATRIX = [_POINTER, _LONG, _LONG]
_GEMM = [_POINTER, _ENUM, _ENUM, _LONG, _LONG, _LONG, _POINTER, *_MATRIX, *_MATRIX, _POINTER, *_MATRIX, _LONG]
BLAS_SIGNATURES: dict[str, Sequence[type]] = {
    "cublasCreate_v2": [_POINTER],
    "cublasSetStream_v2": [_POINTER, _POINTER],
    "cublasSgemmStridedBatched_64": _GEMM,
    "cublasDgemmStridedBatched_64": _GEMM,
}
_BLAS_OUT_OF_MEMORY = 3


def load_bindings() -> ModuleType:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise DeviceError("cuda: NVIDIA's Python bindings are not installed", INSTALL) from None
    return driver


def load_blas() -> ctypes.CDLL:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except DynamicLibNotFoundError:
        raise DeviceError("cuda: large matrix products need cuBLAS, which is not installed", INSTALL) from None
    for name, signature in BLAS_SIGNATURES.items():
        getattr(library, name).argtypes = signature
    return library


class NvidiaDriver:
    """It uses the device's primary context, as PyTorch and CuPy do, and one stream of its own."""

    def __init__(self) -> None:
        self._api = api = load_bindings()
        try:
            (outcome,) = api.cuInit(0)
        except RuntimeError:
            raise DeviceError("cuda: no NVIDIA driver is installed", _NO_GPU) from None
        if outcome != api.CUresult.CUDA_SUCCESS:
            cause = "no GPU is visible" if outcome == api.CUresult.CUDA_ERROR_NO_DEVICE else "the driver cannot start"
            raise DeviceError(f"cuda: {cause} ({outcome.name})", _NO_GPU)
        device = self._call("cuDeviceGet", 0)
        major = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        if (generation := self._call("cuDeviceGetAttribute", major, device)) < 8:
            raise DeviceError(f"cuda: this GPU has compute capability {generation}, and cotan needs 8 or more", _NO_GPU)
        self._context = self._call("cuDevicePrimaryCtxRetain", device)
        with self.current():
            self._stream = self._call("cuStreamCreate", api.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        self.stream = int(self._stream)

    def _call(self, name: str, *arguments: object) -> Any:
        outcome, *results = getattr(self._api, name)(*arguments)
        self._check(name, outcome)
        return results[0] if results else None

    def _check(self, name: str, outcome: Enum) -> None:
        if outcome == self._api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise OutOfMemoryError(f"cuda: {name} found no memory left on the GPU", "free some, or use smaller inputs")
        if outcome != self._api.CUresult.CUDA_SUCCESS:
            raise DeviceError(f"cuda: {name} failed with {outcome.name}")

    @contextmanager
    def current(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    def allocate(self, nbytes: int) -> int | None:
        try:
            return int(self._call("cuMemAlloc", nbytes))
        except OutOfMemoryError:
            return None

    def free(self, address: int) -> None:
        self._call("cuMemFree", address)

    def upload(self, address: int, array: np.ndarray) -> None:
        self._call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self._stream)
        self._call("cuStreamSynchronize", self._stream)  # the array may be pinned, and then it is read later

    def download(self, array: np.ndarray, address: int) -> None:
        self._call("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, self._stream)
        self._call("cuStreamSynchronize", self._stream)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._call("cuMemcpyDtoDAsync", target, source, nbytes, self._stream)

    def clear(self, address: int, nbytes: int) -> None:
        self._call("cuMemsetD8Async", address, 0, nbytes, self._stream)

    def load(self, ir: str, names: Sequence[str]) -> tuple[Handle, list[Handle]]:
        module = self._call("cuModuleLoadData", to_ptx(ir).encode() + b"\0")
        return module, [self._call("cuModuleGetFunction", module, name.encode()) for name in names]

    def unload(self, module: Handle) -> None:
        self._call("cuModuleUnload", module)

    def launch(self, kernel: Handle, blocks: int, threads: int, words: Sequence[int]) -> None:
        values = (_LONG * len(words))(*words)
        first = ctypes.addressof(values)
        pointers = (_POINTER * len(words))(*range(first, first + 8 * len(words), 8))
        self._call(
            "cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, self._stream, ctypes.addressof(pointers), 0
        )

    @cached_property
    def _blas(self) -> tuple[ctypes.CDLL, ctypes.c_void_p]:
        library, handle = load_blas(), _POINTER()
        _call_blas(library, "cublasCreate_v2", ctypes.byref(handle))
        _call_blas(library, "cublasSetStream_v2", handle, self.stream)
        return library, handle

    def multiply(self, dtype: DType, a: Operand, b: Operand, c: Operand, m: int, n: int, k: int, batch: int) -> None:
        (library, handle), factors = self._blas, np.array([1, 0], dtype)
        alpha, beta = factors.ctypes.data, factors.ctypes.data + dtype.itemsize
        first, second, out = ((x.address, x.leading, x.batch_stride) for x in (a, b, c))
        name = f"cublas{'S' if dtype == FLOAT32 else 'D'}gemmStridedBatched_64"
        _call_blas(
            library, name, handle, a.transposed, b.transposed, m, n, k, alpha, *first, *second, beta, *out, batch
        )

    def record(self, work: Callable[[], None]) -> Handle | None:
        mode = self._api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._call("cuStreamBeginCapture", self._stream, mode)
        try:
            work()
        except BaseException as error:
            graph = self._end_capture()
            if graph is not None:
                self._call("cuGraphDestroy", graph)
            elif isinstance(error, DeviceError):  # every call fails once the capture is invalid, cuBLAS's too
                return None
            raise
        if (graph := self._end_capture()) is None:
            return None
        try:
            return self._call("cuGraphInstantiate", graph, 0)
        finally:
            self._call("cuGraphDestroy", graph)

    def _end_capture(self) -> Handle | None:
        """The graph, or None if the capture became invalid, as it does when any thread waits for the whole context."""
        outcome, graph = self._api.cuStreamEndCapture(self._stream)
        if outcome == self._api.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
            return None
        self._check("cuStreamEndCapture", outcome)
        return graph

    def replay(self, graph: Handle) -> None:
        self._call("cuGraphLaunch", graph, self._stream)

    def discard(self, graph: Handle) -> None:
        self._call("cuGraphExecDestroy", graph)

    def synchronise(self) -> None:
        self._call("cuCtxSynchronize")


def _call_blas(library: ctypes.CDLL, name: str, *arguments: object) -> None:
    status = getattr(library, name)(*arguments)
    if status == _BLAS_OUT_OF_MEMORY:
        raise OutOfMemoryError(f"cuda: {name} found no memory left on the GPU", "free some, or use smaller inputs")
    if status:
        raise DeviceError(f"cuda: {name} failed with status {status}")
