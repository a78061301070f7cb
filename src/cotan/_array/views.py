"""Refusing the item assignments that could not do what they do in NumPy."""

from cotan._core.state import state
from cotan._core.tensor import Tensor, is_concrete, type_of
from cotan._ir.errors import TraceError


def viewing(base: object, result: Tensor) -> Tensor:
    """Note that in NumPy the new tensor `result` would be a view of `base`."""
    return result


def check_assignable(x: Tensor) -> None:
    if state.trace is not None and (is_concrete(x) or x._data.scope is not state.trace):
        raise TraceError(
            f"index: a traced function or loop body cannot assign into the {type_of(x)} that it captured",
            hint="pass it as the carry or an argument and return it, or use x.at[...].set(...) for a new tensor",
        )
