"""Making the function's writes reach the caller's arrays, tensors, lists and dicts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from cotan._array.views import StaleTensor
from cotan._core.tensor import Tensor
from cotan._ir.errors import TraceError
from cotan._njit.boundary import overlap
from cotan._njit.boundary.guard import Read
from cotan._njit.boundary.inputs import Inputs
from cotan._njit.boundary.results import Exporter, Outputs
from cotan._njit.values.arrays import Storage
from cotan._njit.values.heap import Mutable

Commit = Callable[[Outputs], None]  # makes one of the function's writes visible to the caller


@dataclasses.dataclass
class Lessons:
    """What earlier attempts at one trace found out."""

    tagged_joins: frozenset[Hashable] = frozenset()
    read_only: frozenset[str] = frozenset()  # the paths of arrays that are written, and cannot be
    overlapping: list[list[str]] = dataclasses.field(default_factory=list)
    constants: dict[str, Any] = dataclasses.field(default_factory=dict)  # that those paths mention


class StartAgain(Exception):
    """The trace has learnt something that it should have known from the start."""


class Writes:
    def __init__(self, inputs: Inputs, is_transformed: bool) -> None:
        self.inputs, self.is_transformed = inputs, is_transformed
        self.commits: list[Commit] = []
        self.updates: dict[int, Tensor] = {}  # the new contents of the inputs that compiled code writes in place

    def plan(self, owner: Mutable, read: Read, exporter: Exporter) -> None:
        contents, kept = owner.read(), self.inputs.keep(read.name)
        if not isinstance(owner, Storage):
            recipe = exporter.recipe(contents)
            self.commits.append(lambda outputs: _refill(outputs.reads[kept], recipe(outputs)))
        elif isinstance(read.value, Tensor):
            at = exporter.output(contents)
            tensors = [x for x in self.inputs.owners.values() if isinstance(x.value, Tensor) and x is not read]
            others = [self.inputs.keep(x.name) for x in tensors]
            self.commits.append(lambda run: _assign(run.reads[kept], run.tensors[at], [run.reads[k] for k in others]))
        elif self.is_transformed:
            pass  # a transform leaves the caller's ndarrays as they are
        elif read.name in self.inputs.feeds and contents.dtype.kind != "c":
            self.updates[self.inputs.feeds.index(read.name)] = contents
        else:
            at = exporter.output(contents)
            self.commits.append(lambda outputs: np.copyto(outputs.reads[kept], outputs.tensors[at]._data))

    def check(self, lessons: Lessons) -> None:
        """The trace took the caller's objects to be distinct and writable. That only matters for those it wrote."""
        owners = self.inputs.owners
        written = {owners[x].path for x in owners if x.was_written}
        arrays = {read.path: read for read in owners.values() if isinstance(read.value, np.ndarray)}
        if groups := overlap.groups({path: read.value for path, read in arrays.items()}, written & arrays.keys()):
            for group in groups:
                members = {member for path in group for member in self.inputs.arrays.members(path)}
                lessons.overlapping = [x for x in lessons.overlapping if members.isdisjoint(x)] + [sorted(members)]
            raise StartAgain
        for read in owners.values():
            if read.path in written:
                self._require_writable(read, lessons)
                self._require_apart(read)

    def _require_writable(self, read: Read, lessons: Lessons) -> None:
        guard = self.inputs.guard
        if self.is_transformed or not isinstance(read.value, np.ndarray):
            return
        if not read.value.flags.writeable:
            lessons.read_only |= {read.path}
            raise StartAgain
        guard.require(f"{read.name}.flags.writeable")
        if not read.value.flags.forc:
            guard.require(f"not {guard.constant(overlap.repeats_elements)}({read.name})")

    def _require_apart(self, read: Read) -> None:
        guard = self.inputs.guard
        for other in self.inputs.owners.values():
            if other is read:
                continue
            a, b = sorted([read.name, other.name])  # so that a pair which are both written is tested once
            if isinstance(read.value, np.ndarray) and isinstance(other.value, np.ndarray):
                own_their_memory = f"{a}.base is None and {b}.base is None and {a} is not {b}"
                guard.require(f"{own_their_memory} or not {guard.constant(overlap.overlap)}({a}, {b})")
            elif type(other.value) is type(read.value):
                guard.require(f"{a} is not {b}")


def _assign(x: Tensor, new: Tensor, others: Sequence[Tensor]) -> None:
    fresh = [other for other in others if type(other) is not StaleTensor]
    x[...] = new
    if any(type(other) is StaleTensor for other in fresh):
        raise TraceError(
            "njit: the function writes to a tensor, and is also given a slice of it, which is no view",
            hint="take the slice inside the function, or pass a .copy() of it",
        )


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    if isinstance(contents, dict):
        container.update(contents)
    else:
        container.extend(contents)
