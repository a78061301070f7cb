"""Handing tensors to other libraries: DLPack, pickle, and the Array API's entry point."""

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
        return (x._data.copy() if copy else x._data).to_dlpack(max_version)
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
