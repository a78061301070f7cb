"""Handing tensors to other libraries: DLPack, pickle, the Array API's entry point, and NumPy's view of the class."""

import ctypes
import sys
from functools import partial
from typing import Any

import numpy as np

from cotan._array.creation import asarray
from cotan._array.devices import DLPACK_CPU, DLPACK_CUDA
from cotan._core.tensor import OnDevice, Tensor, read
from cotan._ir.errors import ArgumentError

_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")


def dlpack_device(x: Tensor) -> tuple[int, int]:
    return DLPACK_CUDA if isinstance(x._data, OnDevice) else DLPACK_CPU, 0


def to_dlpack(
    x: Tensor, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    """A copy unless `copy=False`, since consumers such as PyTorch ignore the flag that says read-only.

    A tensor on the GPU is shared unless `copy=True`.
    """
    if isinstance(x._data, OnDevice) and (dl_device is None or tuple(dl_device) == dlpack_device(x)):
        data: Any = x._data
        return (data.copy() if copy else data).to_dlpack(max_version)
    array = np.asarray(x) if copy is False else read(x, "a DLPack capsule").copy()
    return array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy and None)


def pickled(x: Tensor) -> tuple[Any, ...]:
    make = partial(asarray, device=x._data.device) if isinstance(x._data, OnDevice) else asarray
    return make, (read(x, "a pickle"),)


asarray.__module__ = "cotan"  # what pickles name must be public


def array_namespace(x: Tensor, /, *, api_version: str | None = None) -> Any:
    if api_version not in (None, *_VERSIONS):
        raise ArgumentError(f"cotan implements the Array API up to {_VERSIONS[-1]}, not {api_version!r}")
    return sys.modules["cotan"]


def subscript_as_mapping(cls: type) -> None:
    """Make `PySequence_Check` false for a class that has `__getitem__`, as it is for a dict.

    When `array[i] = x` fails to convert a sequence, NumPy raises "setting an array element with a sequence" in place
    of the error that says why. Python offers no way to fill `mp_subscript` without `sq_item`, so that slot is cleared.
    """
    sq_item, tp_as_sequence, within_table = 44, 13, 3  # the slot's number, and two offsets in words
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
    words = (ctypes.c_void_p * (type.__basicsize__ // ctypes.sizeof(ctypes.c_void_p))).from_address(id(cls))
    at = ((words[tp_as_sequence] or 0) - id(cls)) // ctypes.sizeof(ctypes.c_void_p) + within_table
    if 0 <= at < len(words) and words[at] == get_slot(cls, sq_item):  # an interpreter laid out otherwise is left alone
        words[at] = None
