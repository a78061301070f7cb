"""Choosing from lists by flags, and cutting them into runs, as rules do with the operands of an op."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def pick(items: Iterable[T], flags: Iterable[bool]) -> list[T]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Iterable[T], flags: Iterable[bool]) -> list[T | None]:
    """The inverse of `pick`: `spread("ac", [True, False, True])` is `["a", None, "c"]`."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def intersection(first: Iterable[bool], second: Iterable[bool]) -> list[bool]:
    return [a and b for a, b in zip(first, second, strict=True)]


def present(items: Iterable[Any]) -> list[bool]:
    return [item is not None for item in items]


def nonzero(parts: Iterable[T | None]) -> list[T]:
    """The tangents or cotangents that are `present`."""
    return [part for part in parts if part is not None]


def cut(items: Sequence[T], *counts: int) -> list[list[T]]:
    """Consecutive runs of these lengths, and then the rest: `cut([a, b, c, d], 1, 2)` is `[[a], [b, c], [d]]`."""
    runs, start = [], 0
    for count in counts:
        runs.append(list(items[start : start + count]))
        start += count
    return [*runs, list(items[start:])]


def settle(flags: Sequence[bool], step: Callable[[list[bool]], Sequence[bool]]) -> list[bool]:
    """Turn on what `step` turns on, until nothing changes."""
    flags = list(flags)
    while (following := [a or b for a, b in zip(flags, step(flags), strict=True)]) != flags:
        flags = following
    return flags
