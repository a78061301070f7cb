"""NumPy's array: a view of a storage, which holds one tensor at a time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cotan._core.dim import decide_equal, example
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import DType
from cotan._ir.sizes import Shape, Size
from cotan._njit.compilation import current
from cotan._njit.values import access
from cotan._njit.values.errors import fail
from cotan._njit.values.heap import Mutable
from cotan._njit.values.numbers import stored
from cotan._njit.values.views import View, position, position_formula
from cotan._ops.movement import Identity, broadcast_to, broadcasts_to, reshape


class Elsewhere(Exception):
    """An access outside the part of a storage that a step of a `prange` has."""


class Storage(Mutable):
    """No two storages hold the same graph value, which is how a loop finds the uses of one that it must carry."""

    is_read_only = False
    place: dict[int, Size] | None = None  # in a step of a `prange`, it holds just what is at these positions

    def __init__(self, x: Tensor, in_c_order: bool = True) -> None:
        super().__init__(Identity()(x))
        self.in_c_order = in_c_order  # if not, NumPy's memory may have any layout, and a reshape may copy it

    def write(self, x: Tensor) -> None:
        super().write(Identity()(x))


@dataclass(frozen=True, eq=False)
class Array:
    storage: Storage
    view: View
    is_read_only: bool = False

    @staticmethod
    def new(x: Tensor, in_c_order: bool = True) -> Array:
        return Array(Storage(x, in_c_order), View.whole(shape_of(x)))

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def ndim(self) -> int:
        return len(self.view.axes)

    @property
    def dtype(self) -> DType:
        return self.storage.value.dtype

    @property
    def in_c_order(self) -> bool:
        """Would NumPy's elementwise functions give a result in C order?"""
        order = [axis.along for axis in self.view.axes if axis.along is not None and axis.length != 1]
        return len(order) < 2 or (self.storage.in_c_order and order == sorted(set(order)))

    def viewed(self, view: View) -> Array:
        return Array(self.storage, view, self.is_read_only)

    def _placed(self) -> View:
        """The view, into what the storage holds. In a step of a `prange` that is a part of it; see `flow.parallel`."""
        view, place, accesses = self.view, self.storage.place, current().accesses
        if accesses is None:
            return view
        fixed = [None if at in view.alongs else position_formula(start) for at, start in enumerate(view.starts)]
        accesses.setdefault(self.storage, []).append((view.source, shape_of(self.storage.value), fixed))
        if place is None:
            return view
        if any(fixed[at : at + 1] != [start] for at, start in place.items()):
            raise Elsewhere
        for at in place:
            position(view.starts[at], view.source[at], at)
        return view.without(place)

    def read(self) -> Tensor:
        x = access.read(self.storage.read(), self._placed())
        return Identity()(x) if x._data is self.storage.value._data else Tensor(x._data, x._key)

    def write(self, values: Any) -> None:
        """`self[...] = values`, for a number or a tensor."""
        if self.is_read_only or self.storage.is_read_only:
            fail(ValueError, "assignment destination is read-only")
        values = spread(stored(values, self.dtype), self.shape)
        self.storage.write(access.written(self.storage.read(), self._placed(), values))


def spread(x: Tensor, shape: Shape) -> Tensor:
    """Broadcast as an assignment does."""
    extra = x.ndim - len(shape)
    if extra > 0:
        x = reshape(broadcasts_to(x, (1,) * extra + shape_of(x)[extra:], "assignment"), shape_of(x)[extra:])
    return broadcast_to(broadcasts_to(with_known_units(x, shape), shape, "assignment"), shape)


def with_known_units(x: Tensor, other: Shape) -> Tensor:
    """A symbolic axis never broadcasts. So if one has to in this call, the code is kept for calls where it is 1."""
    shape = list(shape_of(x))
    for at in range(-min(len(shape), len(other)), 0):
        differs = shape[at] != other[at] and example(shape[at]) not in (None, example(other[at]))
        if differs and other[at] != 1 and decide_equal(shape[at], 1):
            shape[at] = 1
    return reshape(x, shape)
