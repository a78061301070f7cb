"""Every use of what CPython and the libraries do not promise to keep. Look here first when one of them is updated."""

import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

T = TypeVar("T")

# CPython's runtime

frame_above = sys._getframe


def has_gil() -> bool:
    return getattr(sys, "_is_gil_enabled", lambda: True)()


def reset_lock(lock: "threading.RLock") -> None:
    """Free `lock` in a forked child, where the thread that holds it does not exist."""
    lock._at_fork_reinit()  # type: ignore[attr-defined]


def before_threads_are_joined(callback: Callable[[], None]) -> None:
    """Call `callback` as shutdown begins. `atexit` comes only after every other thread has ended."""
    threading._register_atexit(callback)  # type: ignore[attr-defined]


class cached_property(functools.cached_property[T]):
    """Python 3.11 locks a property for all instances at once, so two that read each other can deadlock."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


# CPython's objects, as generated code sees them

OBJECT_HEADER_BYTES = object.__basicsize__
TYPE_OFFSET = OBJECT_HEADER_BYTES - 8
TUPLE_ITEMS_OFFSET = tuple.__basicsize__
NONE_SYMBOL, NOT_IMPLEMENTED_SYMBOL = "_Py_NoneStruct", "_Py_NotImplementedStruct"


def slot_offset(cls: type, name: str) -> int:
    """Where instances keep a slot, found by filling it."""
    instance: object = object.__new__(cls)
    marker = object()
    object.__setattr__(instance, name, marker)
    words = (ctypes.c_size_t * (cls.__basicsize__ // 8)).from_address(id(instance))
    return 8 * list(words).index(id(marker))


# NumPy


def numpy_api_capsule() -> object:
    """The capsule that holds NumPy's table of C functions."""
    from numpy._core._multiarray_umath import _ARRAY_API

    return _ARRAY_API


# PyTorch


def torch_is_transforming(torch: Any) -> bool:
    """Does anything but plain autograd have to see each op: `torch.func`, forward mode, or a tracer?"""
    return bool(
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
    )


def opaque_to_dynamo(torch: Any, function: Callable[..., T]) -> Callable[..., T]:
    """`torch.compile` records the ops that the result applies, with no graph break, and never reads its bytecode."""
    unread = torch.compiler.disable(function)
    return torch._dynamo.nonstrict_trace(lambda *args, **kwargs: unread(*args, **kwargs))


# nutpie


def nutpie_graphs(model: Any, mode: Any, initial_values: Callable[..., Any], var_names: Any) -> dict[str, Any]:
    """The fields of nutpie's compiled model that any back end has, PyTensor's functions among them."""
    from nutpie import compile_pymc

    count, expanded, logp, expand, initial_point, shapes, *renamed = compile_pymc._make_functions(
        model,
        mode=mode,
        compute_grad=True,
        join_expanded=True,
        pymc_initial_point_fn=initial_values,
        var_names=var_names,
    )
    dims, coords = compile_pymc._prepare_dims_and_coords(model, shapes, *renamed)
    return {
        "_n_dim": count,
        "n_expanded": expanded,
        "logp_func": logp,
        "expand_func": expand,
        "initial_point_func": initial_point,
        "shape_info": shapes,
        "_shapes": {name: tuple(shape) for name, _, shape in zip(*shapes)},
        "dims": dims,
        "_coords": coords,
        **dict(zip(["reparameterized_names"], renamed)),
    }


# llvmlite takes one lock around every call. `_cfn` is the function without it, so that threads compile side by side.


def run_passes(passes: Any, module: Any, builder: Any) -> None:
    """Run `passes`, and free them."""
    from llvmlite.binding import ffi, newpassmanagers

    ffi.lib.LLVMPY_RunNewModulePassManager._cfn(passes, module, builder)
    newpassmanagers.NewPassManager._dispose(passes)  # llvmlite's own `close` finds an empty method first
    passes.detach()


def emit_object(machine: Any, module: Any) -> bytes:
    from llvmlite.binding import ffi

    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
