"""Tensors are values, where NumPy's arrays share memory. This finds the programs that rely on the difference.

An assignment through a view is refused. Any other write that NumPy would show under a second name makes the tensor of
that name *stale*, and reading it warns:

    q = y[:3]      # q and y are noted as sharing memory
    q += 1         # the name q gets a new tensor; y is stale
    y[3:].sum()    # quiet: these elements were not written
    y.sum()        # AliasWarning

A stale tensor changes its class, so that the fast paths, which ask for `Tensor` itself, pay nothing for the check.
"""

import operator
import warnings
import weakref
from typing import Any, NamedTuple

from cotan._array import regions
from cotan._array.regions import Region, Step
from cotan._core.state import OpenTrace, state
from cotan._core.tensor import Sharing, Tensor, is_concrete, type_of
from cotan._ir.errors import AliasWarning, TraceError
from cotan._ir.source import Source, is_library, user_frame
from cotan._support.private_apis import frame_above

# What is followed is bounded, so that each op costs the same however many came before. The oldest and the newest stay.
_MOST_VIEWS = 32
_MOST_WRITES = 16
_MOST_STEPS = 32


class Write(NamedTuple):
    file: str
    line: int
    region: Region
    scatters: bool
    trace: OpenTrace | None
    outer_trace: OpenTrace | None

    def has_happened(self) -> bool:
        """Not so for a write in one branch, as the next is traced, or in a body that is being traced again."""
        return self.trace is None or not self.trace.finished or state.trace in (None, self.outer_trace)


class StaleTensor(Tensor):
    """A tensor that missed some writes to the memory that it would have in NumPy."""

    __slots__ = ()

    def __new__(cls, *fields: Any) -> Any:
        return Tensor(*fields)  # `type(x)(...)` makes a copy, which has missed nothing

    def _as_operand(self) -> Tensor:
        missed = self._missed
        _set_missed(self, [write for write in missed if not write.has_happened()])
        _warn_of_overlap(self, missed, _region_of(self), False)
        return unread(self)


def _shared(x: Tensor) -> Sharing:
    """`x._sharing`, also where nothing shares with `x`. The results of compiled code leave that slot unset."""
    return getattr(x, "_sharing", None) or (None, [], type_of(x), ())


def _region_of(x: Tensor) -> Region:
    """The steps that lead to `x` from the tensor that would own its memory."""
    sharing: Sharing | None = getattr(x, "_sharing", None)
    return () if sharing is None else sharing[-1]


def _set_missed(x: Tensor, writes: list[Write]) -> None:
    x._missed = writes if len(writes) <= _MOST_WRITES else _both_ends(writes, _MOST_WRITES)
    x.__class__ = StaleTensor if writes else Tensor


def _both_ends(items: list[Any], count: int) -> list[Any]:
    return items[: count // 2] + items[-count // 2 :]


def _warn_of_overlap(x: Tensor, writes: list[Write], read: Region, gathers: bool) -> None:
    _, _, owner, _ = _shared(x)
    for write in reversed(writes):
        if write.has_happened() and regions.overlap(owner, write.region, read, gathers or write.scatters):
            frame, level = user_frame()
            warnings.warn(
                f"in NumPy this {type_of(x)} would have been changed through another name; here it keeps its old values"
                f"\n  changed at {Source(write.file, write.line).quoted()}"
                f"\n  read at {Source(frame.f_code.co_filename, frame.f_lineno).quoted()}"
                "\n  hint: tensors share no memory. Update the original, as in y[3:] -= v, take slices after the "
                "update, and return what a helper changes; or use ct.njit, whose arrays are NumPy's. "
                "If the old values are meant, take a .copy() before the update",
                AliasWarning,
                stacklevel=level,
            )
            return


def viewing(base: object, result: Tensor, step: Step, assignable: bool = False) -> Tensor:
    """Note that in NumPy the new tensor `result` would be a view of `base`, which `step` takes."""
    if type(base) is not Tensor and type(base) is not StaleTensor:
        return result
    sharing: Sharing | None = getattr(base, "_sharing", None)
    if sharing is None:
        sharing = base._sharing = None, [weakref.ref(base)], type_of(base), ()
    original, members, owner, region = sharing
    if assignable:
        original = None
    elif original is None or original() is None:
        original = weakref.ref(base)
    is_scalar = not result._data.shape and not regions.has_ellipsis(step[1])
    if is_scalar or not base._data.shape or len(region) == _MOST_STEPS:  # NumPy's scalars share nothing
        if type(base) is StaleTensor:
            _warn_of_overlap(base, base._missed, (*region, step), False)
        if is_scalar:
            result._sharing = original, [], owner, ()
        else:  # it counts as the owner of new memory
            result._sharing = original, [weakref.ref(result)], type_of(result), ()
        return result
    result._sharing = original, members, owner, (*region, step)
    _join(members, result)
    if type(base) is StaleTensor:
        if regions.ends_in_copy(owner, _region_of(result)):
            _warn_of_overlap(base, base._missed, region, False)
        else:
            _set_missed(result, base._missed)
    return result


def _join(members: list[weakref.ref[Tensor]], x: Tensor) -> None:
    members.append(weakref.ref(x))
    if len(members) > 2 * _MOST_VIEWS:
        _live(members)


def _live(members: list[weakref.ref[Tensor]]) -> list[Tensor]:
    found = [x for member in members if (x := member()) is not None]
    if len(found) > _MOST_VIEWS:
        found = _both_ends(found, _MOST_VIEWS)
    members[:] = map(weakref.ref, found)
    return found


def unread(x: Any) -> Any:
    """`x` for a use that reads none of its values, such as taking a view."""
    return Tensor(x._data, x._key) if type(x) is StaleTensor else x


def note_gather(x: Tensor, key: Any) -> None:
    """`x[key]` copies the elements that arrays in `key` pick."""
    if type(x) is StaleTensor:
        _warn_of_overlap(x, x._missed, (*_region_of(x), (regions.index, key)), True)


def note_operator_in_place(x: Tensor, result: Tensor) -> None:
    """`x += v` gave `result`, which takes the place of `x` in their memory. Called by the operator itself."""
    frame = frame_above(2)
    file, trace = frame.f_code.co_filename, state.trace
    sharing: Sharing | None = getattr(x, "_sharing", None)
    region = () if sharing is None else _region_of(x)
    is_scalar = not x._data.shape and not region  # which is immutable in NumPy too
    if is_scalar or is_library(file) or type(x) not in (Tensor, StaleTensor):
        return
    write = Write(file, frame.f_lineno, region, False, trace, trace and trace.parent)
    _miss(x, write)
    if sharing is not None:
        _, members, owner, _ = sharing
        for member in _live(members):
            if member is not x:
                _miss(member, write)
        result._sharing = None, members, owner, region
        _join(members, result)


def _miss(x: Tensor, write: Write) -> None:
    if type(x) is StaleTensor:
        _set_missed(x, [*x._missed, write])
    else:
        x._missed, x.__class__ = [write], StaleTensor


def note_assignment(x: Tensor, key: Any, values: Any) -> None:
    """`x[key] = values` has updated `x`, and no other tensor."""
    sharing: Sharing | None = getattr(x, "_sharing", None)
    if (sharing is None and type(x) is not StaleTensor) or not x._data.shape:
        return
    _, members, owner, own = _shared(x)
    if _is_stored_back(x, key, values):
        _set_missed(x, x._missed[:-1])
        return
    region, scatters = (*own, (regions.index, key)), regions.holds_arrays(key)
    if type(x) is StaleTensor and not scatters:
        _set_missed(x, [write for write in x._missed if not regions.covers(owner, region, write.region)])
    others = [member for member in _live(members) if member is not x]
    if not others:
        return
    if not scatters and any(member is values for member in others):
        stored = _region_of(values)
        if regions.covers(owner, region, stored) and regions.covers(owner, stored, region):
            return  # a view is stored onto itself
    frame, trace = user_frame()[0], state.trace
    write = Write(frame.f_code.co_filename, frame.f_lineno, region, scatters, trace, trace and trace.parent)
    for member in others:
        _miss(member, write)


def _is_stored_back(x: Tensor, key: Any, values: Any) -> bool:
    """Is this the end of `x[key] += v`, which takes a view, updates it, and stores it under the very same key?"""
    if type(x) is not StaleTensor or type(values) is not Tensor or not (region := x._missed[-1].region):
        return False
    (_, last_key), own = region[-1], _region_of(x)
    if _region_of(values) is not region or last_key is not key:
        return False
    return len(region) == len(own) + 1 and all(map(operator.is_, region, own))


def check_assignable(x: Tensor) -> None:
    sharing: Sharing | None = getattr(x, "_sharing", None)
    reference = None if sharing is None else sharing[0]
    if reference is not None and (original := reference()) is not None:
        raise TraceError(
            f"index: this {type_of(x)} was taken from a {type_of(original)}, which assigning into it would not change",
            hint="index the original once, as in P[i, j] = v, or assign into a .copy()",
        )
    if state.trace is not None and (is_concrete(x) or x._data.scope is not state.trace):
        raise TraceError(
            f"index: a traced function or loop body cannot assign into the {type_of(x)} that it captured",
            hint="pass it as the carry or an argument and return it, or use x.at[...].set(...) for a new tensor",
        )
