"""The data of a tensor that lives on the GPU, and sharing it by DLPack.

NumPy makes and reads the capsules, and so keeps their owners alive. The arrays that it does so for lie over device
addresses, so they are never read.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from cotan._core.tensor import OnDevice
from cotan._ir.dtypes import as_dtype, as_native, bfloat16, is_bfloat16
from cotan._ir.graph import TensorType
from cotan._ir.sizes import as_int, as_ints
from cotan._runtime.cuda.device import Device, Memory, current_device

_CPU, _CUDA = 1, 2  # DLDeviceType
_UNSIGNED, _BFLOAT = 1, 4  # DLDataTypeCode
_VERSIONED_HEADER = 32  # bytes of a DLManagedTensorVersioned before its DLTensor
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Description(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    ]


def description(capsule: object) -> _Description:
    name = _capsule_name(capsule)
    header = 0 if name == b"dltensor" else _VERSIONED_HEADER
    return _Description.from_address(_capsule_pointer(capsule, name) + header)


class CudaArray(OnDevice):
    """Dense, in C order."""

    device = "cuda"

    def __init__(self, type: TensorType, memory: Memory) -> None:
        super().__init__(type)
        self.memory = memory

    def to_host(self) -> np.ndarray:
        array = np.empty(as_ints(self.shape), self.dtype)
        with self.memory.device.using() as driver:
            if array.size:
                driver.download(array, self.memory.address)
        return array

    def wait(self) -> None:
        with self.memory.device.using() as driver:
            driver.synchronise()

    def copy(self) -> "CudaArray":
        with self.memory.device.using():
            return copied(self.memory.device, self.type, self.memory.address)

    def to_dlpack(self, max_version: tuple[int, int] | None) -> object:
        """The data is complete when this returns, whichever stream the consumer uses."""
        self.wait()
        self.memory.is_shared = True
        typestr = np.dtype(np.uint16 if is_bfloat16(self.dtype) else self.dtype).str
        interface = {"version": 3, "shape": self.shape, "typestr": typestr, "data": (self.memory.address, False)}
        holder = SimpleNamespace(__array_interface__=interface, memory=self.memory)
        capsule = np.asarray(holder).__dlpack__(max_version=max_version)
        described = description(capsule)
        described.device_type = _CUDA
        if is_bfloat16(self.dtype):
            described.code = _BFLOAT
        return capsule


def copied(device: Device, type: TensorType, address: int) -> CudaArray:
    nbytes = as_int(type.nbytes)
    memory = device.allocate(nbytes)
    if nbytes:
        device.driver.copy(memory.address, address, nbytes)
    return CudaArray(type, memory)


def upload(array: np.ndarray) -> CudaArray:
    device, array = current_device(), as_native(array)
    with device.using() as driver:
        memory = device.allocate(array.nbytes)
        if array.size:
            driver.upload(memory.address, array)
    return CudaArray(TensorType(array.shape, as_dtype(array.dtype)), memory)


@contextmanager
def _disguised(described: _Description) -> Iterator[None]:
    """NumPy takes neither a GPU's memory nor bfloat16."""
    code = described.code
    described.device_type, described.code = _CPU, _UNSIGNED if code == _BFLOAT else code
    try:
        yield
    finally:
        described.device_type, described.code = _CUDA, code


def from_dlpack(source: Any) -> CudaArray:
    if tuple(source.__dlpack_device__()) != (_CUDA, 0):
        raise BufferError(f"from_dlpack: cotan uses the first visible GPU, not the device {source.__dlpack_device__()}")
    device = current_device()
    capsule = source.__dlpack__(stream=device.driver.stream)  # its owner makes our stream wait for the data
    described = description(capsule)
    is_bfloat = described.code == _BFLOAT
    with _disguised(described):
        producer = SimpleNamespace(__dlpack__=lambda **_: capsule)
        owners = [np.from_dlpack(producer)]
    flags, address = owners[0].flags, owners[0].ctypes.data
    if not flags.c_contiguous or not flags.aligned:
        raise BufferError("from_dlpack: a tensor on the GPU has to be in C order; make it contiguous first")
    memory = Memory(address, owners.clear, device)
    memory.is_shared = True
    return CudaArray(TensorType(owners[0].shape, bfloat16() if is_bfloat else as_dtype(owners[0].dtype)), memory)
