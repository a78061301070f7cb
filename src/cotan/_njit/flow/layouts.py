"""How a value is held in tensors where paths meet. Layouts form a lattice, whose least upper bound is `unify`.

0 and x[i]                      Number(float64)
None and (i, 2.5)               Union(Known(None), Parts(tuple, Number(int64), Known(2.5)))
A[i] and A[j]                   ViewOf(A's storage, with a Number for the row)
x and x * 2                     Copy(Storage, Block(float64[n]))
"""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from cotan._core.dim import Dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT64, INEXACT, INT32, INT64, DType
from cotan._ir.sizes import Size
from cotan._njit.compilation import Region
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array, Storage
from cotan._njit.values.heap import Mutable
from cotan._njit.values.numbers import CONSTANTS, NUMBERS, dtype_of, is_weak, wrapped
from cotan._njit.values.objects import UNDEFINED, Choice, Instance, List, Opaque, options_of, take_apart
from cotan._ops.elementwise import result_dtype


@dataclass(frozen=True)
class Known:
    """The same value on every path, which needs no tensor."""

    value: Any = field(compare=False)
    identity: Any


@dataclass(frozen=True)
class Number:
    dtype: DType
    is_weak: bool


@dataclass(frozen=True)
class Block:
    """The contents of a storage. An axis is None where the paths disagree."""

    dtype: DType
    shape: tuple[Size | None, ...]
    in_c_order: bool = True


@dataclass(frozen=True)
class Parts:
    kind: Any  # as `take_apart` gives it
    parts: tuple[Layout, ...]


@dataclass(frozen=True)
class ViewOf:
    """A view of a storage that is the same on every path. `numbers` are its source, starts, steps and lengths."""

    storage: Storage
    alongs: tuple[int | None, ...]
    is_read_only: bool
    numbers: Parts
    block: Block = field(compare=False)  # what a copy of it would be

    @property
    def form(self) -> Hashable:
        source: Any = self.numbers.parts[0]
        return self.storage, len(source.parts), self.alongs, self.is_read_only


@dataclass(frozen=True)
class Copy:
    """A mutable object, by its contents."""

    kind: type
    contents: Layout


@dataclass(frozen=True)
class Stacked:
    """The contents of a list whose length varies."""

    item: Layout
    room: Size | None = None  # the rows of its columns, if the paths agree


@dataclass(frozen=True)
class Union:
    members: tuple[Layout, ...]


Layout = Known | Number | Block | Parts | ViewOf | Copy | Stacked | Union
NOTHING: Layout = Known(UNDEFINED, UNDEFINED)


@dataclass(frozen=True, eq=False)
class Rows:
    """The items of a list, stacked: a column for each tensor of an item, and then for each one's shape."""

    item: Layout
    columns: tuple[Tensor, ...]
    length: Any  # the columns may have more rows
    most: Any  # the greatest length that it has had


class Copying(enum.IntEnum):
    """When two different objects are merged into a copy, rather than told apart by a tag."""

    NEVER = 0
    IF_ONE_IS_NEW = 1
    ALWAYS = 2


class Boundary:
    """The edge of a region. Whatever was made outside it is still there afterwards."""

    def __init__(self, region: Region | None, copying: Copying, adopted: dict[Storage, None] | None = None) -> None:
        """With `adopted`, each storage made inside is put there, to be given its own way out."""
        self.region, self.copying, self.adopted = region, copying, adopted

    def is_outside(self, x: Any) -> bool:
        if self.region is None or (isinstance(x, Storage) and x in (self.adopted or ())):
            return True
        if isinstance(x, Tensor):
            return getattr(x._data, "scope", None) is not self.region.trace
        if isinstance(x, sizes.Poly):  # a symbol with an example is an input's, however late that was read
            return all(s.serial < self.region.first_symbol or s.example is not None for s in sizes.symbols_of(x))
        return not isinstance(x, Mutable | Opaque) or x.born < self.region.born

    def describe(self, value: Any) -> Layout:
        if isinstance(value, Array):
            return self._array(value)
        if isinstance(value, Choice):
            return reduce(lambda a, b: unify(a, b, Copying.NEVER), map(self.describe, options_of(value)), NOTHING)
        if isinstance(value, Rows):
            return self._outlived(Stacked(value.item, shape_of(value.columns[0])[0] if value.columns else None))
        if (apart := take_apart(value)) is not None:
            return Parts(apart[0], tuple(map(self.describe, apart[1])))
        if self.is_outside(value._size if isinstance(value, Dim) else value):
            return known(value)
        if isinstance(value, NUMBERS):
            return Number(dtype_of(value), is_weak(value))
        if isinstance(value, Mutable):
            return self.copy_of(value)
        refuse(
            "a function or an iterator that was made in a branch or a loop is used after it",
            hint="make it before the branch or the loop, or use it inside",
        )

    def copy_of(self, value: Mutable) -> Copy:
        return Copy(value.kind if isinstance(value, Instance) else type(value), self.describe(value.value))

    def _array(self, array: Array) -> Layout:
        shape = tuple(size if self.is_outside(size) else None for size in array.shape)
        block, view = Block(array.dtype, shape, array.in_c_order), array.view
        if not self.is_outside(array.storage):
            if self.adopted is None:
                return Copy(Storage, block)
            self.adopted[array.storage] = None
        numbers: Any = self.describe(view.numbers)
        return ViewOf(array.storage, view.alongs, array.is_read_only, numbers, block)

    def _outlived(self, layout: Layout) -> Layout:
        """The layout of a list's item, without the sizes that end with the region."""
        match layout:
            case Block(dtype, shape, order):
                return Block(dtype, tuple(n if self.is_outside(n) else None for n in shape), order)
            case Parts(kind, parts):
                return Parts(kind, tuple(map(self._outlived, parts)))
            case Copy(kind, contents):
                return Copy(kind, self._outlived(contents))
            case Stacked(item, room):
                return Stacked(self._outlived(item), room if self.is_outside(room) else None)
            case Union(members):
                return Union(tuple(map(self._outlived, members)))
        return layout


class ItemBoundary(Boundary):
    """An item of a growing list outlives any region, so it is held by value."""

    def __init__(self) -> None:
        super().__init__(None, Copying.ALWAYS)

    def is_outside(self, x: Any) -> bool:
        return not isinstance(x, Mutable | Opaque | Tensor)

    def describe(self, value: Any) -> Layout:
        if isinstance(value, NUMBERS) and not isinstance(value, enum.Enum):
            return Number(dtype_of(value), is_weak(value))
        return super().describe(value)


ITEMS = ItemBoundary()


def known(value: Any) -> Layout:
    if isinstance(value, Tensor):
        return Known(value, (type(value), id(value._data)))
    if isinstance(value, Dim):
        return Known(value, value._size)
    if isinstance(value, (*CONSTANTS, str, bytes, np.dtype)):
        return Known(value, (type(value), repr(value)))
    return NOTHING if value is UNDEFINED else Known(value, id(value))


def unify(a: Layout, b: Layout, copying: Copying) -> Layout:
    if a == NOTHING or b == NOTHING:
        return b if a == NOTHING else a
    if isinstance(a, Union) or isinstance(b, Union):
        copying = min(copying, Copying.IF_ONE_IS_NEW)
    members = list(a.members if isinstance(a, Union) else [a])
    for new in b.members if isinstance(b, Union) else [b]:
        if (at := member_for(members, new, copying)) is None:
            members.append(new)
        else:
            members[at] = merged(members[at], new, copying)  # type: ignore[assignment]
    return members[0] if len(members) == 1 else Union(tuple(members))


def member_for(members: Any, layout: Layout, copying: Copying) -> int | None:
    """The first member that holds `layout` as it is, or failing that, the first that can be widened to."""
    for rule in sorted({Copying.NEVER, copying}):
        widened = [merged(member, layout, rule) for member in members]
        for wanted in ([a == b for a, b in zip(widened, members)], [x is not None for x in widened]):
            if True in wanted:
                return wanted.index(True)
    return None


def merged(a: Layout, b: Layout, copying: Copying) -> Layout | None:
    """One layout for both, short of a union."""
    if a == b and not isinstance(a, ViewOf):
        return a
    match a, b:
        case ViewOf(), ViewOf() if a.form == b.form:
            parts: Any = merged(a.numbers, b.numbers, copying), merged(a.block, b.block, copying)
            return ViewOf(a.storage, a.alongs, a.is_read_only, *parts)
        case Block(), Block() if a.dtype == b.dtype and len(a.shape) == len(b.shape):
            shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape))
            return Block(a.dtype, shape, a.in_c_order and b.in_c_order)
        case Parts(), Parts() if a.kind == b.kind and len(a.parts) == len(b.parts):
            return Parts(a.kind, tuple(unify(x, y, copying) for x, y in zip(a.parts, b.parts)))
        case ((Parts() | Stacked()), (Parts() | Stacked())) if _is_list(a) and _is_list(b):
            rooms = {getattr(x, "room", None) for x in (a, b)}
            return Stacked(unify_items(_item_of(a), _item_of(b)), rooms.pop() if len(rooms) == 1 else None)
        case Copy(), Copy() if a.kind == b.kind:
            is_array = a.kind is Storage
            contents = merged(a.contents, b.contents, copying) if is_array else unify(a.contents, b.contents, copying)
            return contents and Copy(a.kind, contents)
    if (number := _merged_numbers(a, b)) is not None:
        return number
    x, y = _copied(a), _copied(b)
    if x and y and (x, y) != (a, b) and copying >= (Copying.IF_ONE_IS_NEW if a is x or b is y else Copying.ALWAYS):
        return merged(x, y, copying)
    return None


def _copied(layout: Layout) -> Copy | None:
    if isinstance(layout, ViewOf):
        return None if layout.is_read_only else Copy(Storage, layout.block)
    if isinstance(layout, Known) and isinstance(layout.value, Mutable):
        return Boundary(None, Copying.ALWAYS).copy_of(layout.value)
    return layout if isinstance(layout, Copy) else None


def _is_list(layout: Parts | Stacked) -> bool:
    return isinstance(layout, Stacked) or layout.kind is list


def _item_of(layout: Parts | Stacked) -> Layout:
    return layout.item if isinstance(layout, Stacked) else reduce(unify_items, map(_by_value, layout.parts), NOTHING)


def _by_value(layout: Layout) -> Layout:
    match layout:
        case Known(value):
            return ITEMS.describe(value)
        case ViewOf():
            return Copy(Storage, layout.block)
        case Parts(kind, parts):
            return Parts(kind, tuple(map(_by_value, parts)))
        case Copy(kind, contents):
            return Copy(kind, _by_value(contents))
        case Union(members):
            return reduce(unify_items, map(_by_value, members))
    return layout


def unify_items(a: Layout, b: Layout) -> Layout:
    """The numbers of one list have one type."""
    if isinstance(a, Number) and isinstance(b, Number):
        return _merged_numbers(a, b) or Number(np.promote_types(a.dtype, b.dtype), False)
    if isinstance(a, Parts) and isinstance(b, Parts) and (a.kind, len(a.parts)) == (b.kind, len(b.parts)):
        return Parts(a.kind, tuple(map(unify_items, a.parts, b.parts)))
    if isinstance(a, Copy) and isinstance(b, Copy) and a.kind is b.kind is List:
        return Copy(List, unify_items(a.contents, b.contents))
    return unify(a, b, Copying.ALWAYS)


def _merged_numbers(a: Layout, b: Layout) -> Number | None:
    """One type for two numbers, unless it would change the value or the wrapping of either.

    int and float: float            0.5 and float32: float32          int and float32: float64
    0 and int32: int32              0.1 and float32: None             -1 and uint8: None
    """
    x, y = _as_number(a), _as_number(b)
    if x is None or y is None:
        return None
    if x.is_weak == y.is_weak or x.dtype == y.dtype or BOOL in (x.dtype, y.dtype):
        if x.dtype != y.dtype and x.dtype.kind in "iu" and y.dtype.kind in "iu":
            return None
        dtype = np.promote_types(x.dtype, y.dtype)
        return Number(dtype, all(n.is_weak for n in (x, y) if n.dtype == dtype) and dtype in (x.dtype, y.dtype))
    python, strong = (a, y.dtype) if x.is_weak else (b, x.dtype)
    own = x.dtype if x.is_weak else y.dtype
    dtype = result_dtype(own.type(0).item(), strong.type(0))
    if isinstance(python, Known) and isinstance(python.value, CONSTANTS) and _holds(dtype, python.value):
        return Number(dtype, strong not in INEXACT and dtype in INEXACT)
    if own == INT64 and dtype in INEXACT:
        return Number(np.promote_types(dtype, FLOAT64), False)
    return Number(dtype, strong not in INEXACT) if np.can_cast(own, dtype) else None


def _as_number(layout: Layout) -> Number | None:
    x = layout.value if isinstance(layout, Known) else None
    if isinstance(x, NUMBERS) and not isinstance(x, enum.Enum) and (type(x) is not int or x == wrapped(x)):
        return Number(dtype_of(x), is_weak(x))
    return layout if isinstance(layout, Number) else None


def _holds(dtype: DType, constant: Any) -> bool:
    if dtype in INEXACT:
        with np.errstate(all="ignore"):
            return bool(dtype.type(constant).item() == constant or constant != constant)
    return dtype == INT32 and abs(constant) < 1 << 16  # a narrower or unsigned int would soon wrap


def survives_retracing(layout: Layout) -> bool:
    """Does it still mean the same when the code round it is traced again? One that names a tensor does not."""
    match layout:
        case Known(value):
            return value is None or isinstance(value, (*CONSTANTS, enum.Enum))
        case Parts(_, parts) | Union(parts):
            return all(map(survives_retracing, parts))
    return isinstance(layout, Number)
