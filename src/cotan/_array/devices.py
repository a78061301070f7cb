"""Where a tensor lives, and moving it. The GPU's back end is imported when a tensor first goes there."""

from typing import Any

from cotan._core.state import state
from cotan._core.tensor import OnDevice, Tensor, read, snapshot
from cotan._ir.errors import ArgumentError, DeviceError

DLPACK_CPU, DLPACK_CUDA = 1, 2


def device_of(x: Tensor) -> str:
    """While a function is traced, all its tensors are where it will run."""
    if state.trace is not None:
        return state.device
    return x._data.device if isinstance(x._data, OnDevice) else "cpu"


def moved(x: Tensor, device: Any, context: str, copy: bool | None = None) -> Tensor:
    if device not in (None, "cpu", "cuda"):
        raise ArgumentError(f"{context}: there is no device {device!r}", hint="use 'cpu' or 'cuda'")
    if device in (None, device_of(x)):
        return Tensor(x._data.copy()) if copy and isinstance(x._data, OnDevice) else snapshot(x)
    if state.trace is not None:
        hint = "move tensors outside it, and pass device= to ct.jit"
        raise DeviceError(f"{context}: a function that runs on {state.device!r} cannot use {device!r}", hint)
    if copy is False:
        raise ArgumentError(f"{context}: moving a tensor to {device!r} takes a copy", hint="leave out copy=False")
    array = read(x, f"a tensor on {device!r}")
    if device == "cpu":
        return Tensor(array)
    from cotan._runtime.cuda.arrays import upload

    return Tensor(upload(array))


def borrowed(source: Any) -> Tensor:
    """A tensor over another library's array on the GPU."""
    from cotan._runtime.cuda.arrays import from_dlpack

    return Tensor(from_dlpack(source))
