"""Cells, which hold all that a program can change, and the copies that stand in for aliases.

    if c: x = x * 2       # `x` is now one of two arrays
    x[0] = 1              # which may have changed the old `x`
    return old_x.sum()    # and that is read

Remembering which array `x` is costs a branch at every use, and it only matters if one is written and the other then
read. So the join makes a copy (free, in SSA form), and notes that it *may alias* both. A write to an object makes its
aliases *stale*. If a stale one is ever used, as on the last line, tracing starts again, and that join keeps a tag.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from cotan._njit.compilation import current, now


class Cell:
    def __init__(self, value: Any, name: Hashable = None) -> None:
        self.value, self.name, self.born = value, name, now()

    def set(self, value: Any) -> None:
        region = current().regions[-1]
        if self.born < region.born:
            region.before.setdefault(self, self.value)
        self.value = value


class AliasMatters(Exception):
    """The copies made at `joins` can be told from the aliases that Python has there."""

    def __init__(self, joins: frozenset[Hashable]) -> None:
        self.joins = joins


class Mutable(Cell):
    """An object with an identity: an array's storage, a list, a dict or an instance."""

    after_write: Callable[[Any], None] | None = None  # it is told what was stale before

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.aliases: dict[Mutable, frozenset[Hashable]] = {}  # what Python may have had as this object, and why
        self.last_use, self.was_written = 0, False

    def read(self) -> Any:
        if self in current().stale:
            raise AliasMatters(current().stale[self])
        self.last_use = now()
        return self.value

    def write(self, value: Any) -> None:
        self.read()
        before = dict(current().stale)
        current().stale.update(self.aliases)
        self.was_written = True
        self.set(value)
        if self.after_write:
            self.after_write(before)

    def add_alias(self, other: Mutable, joins: frozenset[Hashable]) -> None:
        if other is not self:
            self.aliases[other] = other.aliases[self] = joins | self.aliases.get(other, frozenset())

    def stands_for(self, original: Mutable, reason: Hashable) -> None:
        """Note that Python may have had `original` itself here."""
        for other, joins in [(original, frozenset[Hashable]()), *original.aliases.items()]:
            self.add_alias(other, joins | {reason})
