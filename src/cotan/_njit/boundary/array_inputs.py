"""The caller's arrays and tensors, as views of storages that are inputs of the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cotan._core.state import recording_into
from cotan._core.tensor import Tensor, is_concrete, shape_of
from cotan._ir.dtypes import BOOL, as_dtype, as_native
from cotan._ir.sizes import Shape
from cotan._njit.boundary import overlap
from cotan._njit.boundary.graph_inputs import GraphInputs
from cotan._njit.boundary.guard import Read
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array, Storage
from cotan._njit.values.views import Axis, View


class ArrayInputs:
    def __init__(self, inputs: GraphInputs) -> None:
        self.inputs = inputs
        self.shared: dict[str, Array] = {}  # by path: the arrays that overlap
        self._members: dict[str, Sequence[str]] = {}

    def members(self, path: str) -> Sequence[str]:
        """The caller's arrays behind the storage that was read from `path`."""
        return self._members.get(path, [path])

    def _storage(self, read: Read, in_c_order: bool = True) -> Array:
        """An ndarray that compiled code cannot use where it lies is copied in, and out again if it is written."""
        x, name, guard = read.value, read.name, self.inputs.guard
        is_direct = isinstance(x, Tensor) or _is_direct(x)
        if is_direct and not isinstance(x, Tensor):
            guard.require(f"(flags := {name}.flags).c_contiguous and flags.aligned", by_entry=True)
        shape = self.inputs.shape(read.path, shape_of(x) if isinstance(x, Tensor) else x.shape)
        storage = Storage(
            self.inputs.feed(name if is_direct else f"{guard.constant(as_native)}({name})", shape, as_dtype(x.dtype)),
            in_c_order,
        )
        if read.path in self.inputs.read_only:
            guard.require(f"not {name}.flags.writeable")
            storage.is_read_only = True
        return Array(self.inputs.remembered(read, self.inputs.own(storage, read)), View.whole(shape))

    def array(self, read: Read) -> Array:
        value, name, guard = read.value, read.name, self.inputs.guard
        if type(value) not in (np.ndarray, np.memmap):
            refuse(f"a {type(value).__name__} does not compute as an ndarray does", hint="pass np.asarray(x)")
        is_fed = _is_direct(value) and read.path not in self.shared
        guard.require(f"{name}.ndim == {value.ndim} and {name}.dtype == {guard.constant(value.dtype)}", by_entry=is_fed)
        if read.path in self.shared:
            return self.shared[read.path]
        if value.flags.c_contiguous:
            guard.require(f"{name}.flags.c_contiguous", by_entry=is_fed)
            return self._storage(read)
        guard.require_equal(f"({name}.flags.c_contiguous, {name}.flags.f_contiguous)")
        if not value.flags.f_contiguous:
            return self._storage(read, in_c_order=False)
        flipped = self.inputs.fetch(read, "@.T")
        self._members[flipped.path] = [read.path]
        array = self._storage(flipped)
        return array.viewed(array.view.transposed(range(value.ndim)[::-1]))

    def share(self, paths: Sequence[str], value_of: Callable[[Read], Any]) -> None:
        """Make arrays that overlap views of one storage."""
        guard, members = self.inputs.guard, [self.inputs.fetch(None, path, True) for path in paths]
        for read in members:
            guard.require_type(read)
        found = guard.read(f"{guard.constant(overlap.span)}({', '.join(x.name for x in members)})", "span", False)
        if found.value is None:
            refuse("arguments share memory but not their dtype, and one is written", hint="pass a copy of one")
        guard.require(f"{found.name} is not None")
        found = found._replace(path=f"span({', '.join(x.path for x in members)})", is_argument=True)
        with recording_into(self.inputs.root.trace):
            row = self.inputs.fetch(found, "@[0]")
            self._members[row.path] = paths
            storage = self._storage(row).storage
            for at, read in enumerate(members):
                offset, *steps = value_of(self.inputs.fetch(found, f"@[1][{at}]"))
                axes = (Axis(0, step, size) for step, size in zip(steps, self._lengths(read)))
                self.shared[read.path] = Array(storage, View(shape_of(storage.value), (offset,), tuple(axes)))

    def _lengths(self, read: Read) -> Shape:
        shape = self.inputs.shape(read.path, read.value.shape)
        self.inputs.feed(f"{self.inputs.guard.constant(np.empty)}((*{read.name}.shape, 0), bool)", (*shape, 0), BOOL)
        return shape

    def tensor(self, read: Read) -> Any:
        self.inputs.given_tensors.append(x := read.value)
        self.inputs.guard.require_equal(
            f"({read.name}.dtype, {read.name}.ndim, {self.inputs.guard.constant(is_concrete)}({read.name}))"
        )
        if not x.ndim:
            return type(x)(self.inputs.feed(read.name, (), x.dtype)._data)
        return self._storage(read)


def _is_direct(x: np.ndarray) -> bool:
    return type(x) is np.ndarray and x.dtype.isnative and x.flags.c_contiguous and x.flags.aligned
