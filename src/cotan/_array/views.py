"""Refusing the item assignments that could not do what they do in NumPy."""

import weakref

from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, type_of
from cotan._ir.errors import TraceError


def _original(x: Tensor) -> Tensor | None:
    """The tensor that `x` would be a view of, if the program still has it."""
    viewed = getattr(x, "_viewed", None)
    return None if viewed is None else viewed()


def viewing(base: object, result: Tensor) -> Tensor:
    """Note that in NumPy the new tensor `result` would be a view of `base`."""
    if isinstance(base, Tensor):
        original = _original(base)
        result._viewed = weakref.ref(base if original is None else original)
    return result


def check_assignable(x: Tensor) -> None:
    if (original := _original(x)) is not None:
        raise TraceError(
            f"index: this {type_of(x)} was taken from a {type_of(original)}, which assigning into it would not change",
            hint="index the original once, as in P[i, j] = v, or assign into a .copy()",
        )
    if state.trace is not None and (is_concrete(x) or x._data.scope is not state.trace):
        raise TraceError(
            f"index: a traced function or loop body cannot assign into the {type_of(x)} that it captured",
            hint="pass it as the carry or an argument and return it, or use x.at[...].set(...) for a new tensor",
        )
