"""Recognising kernels that differ only in the buffers and sizes that they are given, as the layers of a model do."""

import dataclasses
from typing import Any

from cotan._ir.sizes import Compound, Poly, Symbol
from cotan._statements.tree import Buffer, Const, Expr


class Likeness:
    """`key` is equal for two kernels if one becomes the other by swapping their `parts`, position by position."""

    def __init__(self, kernel: Any) -> None:
        self.parts: dict[Any, int] = {}  # buffers, symbols and expressions, in the order met
        self.key = self._describe(kernel)

    def _describe(self, item: Any) -> Any:
        if isinstance(item, Buffer):
            item = item.storage
        if isinstance(item, (Buffer, Symbol, Compound, Expr)):
            if item in self.parts:
                return "part", self.parts[item]
            self.parts[item] = len(self.parts)
            return type(item), self._describe(_contents(item))
        if isinstance(item, Poly):
            return Poly, self._describe(item.terms)
        if isinstance(item, (tuple, list)):
            return tuple([self._describe(x) for x in item])
        if isinstance(item, set):  # of buffers that the statements name
            return frozenset([self.parts.get(x.storage) for x in item])
        if dataclasses.is_dataclass(item):
            return type(item), self._describe(list(vars(item).values()))
        return item


def _contents(part: Buffer | Symbol | Compound | Expr) -> list[Any]:
    if isinstance(part, Buffer):
        return [part.dtype, part.size == 0]
    if isinstance(part, Symbol):
        return [part.least, part.extent]
    if isinstance(part, Compound):
        return [part.kind, part.left, part.right]
    if isinstance(part, Const):
        return [part.dtype, repr(part.value)]
    return [part.dtype, part.args, *(getattr(part, name) for name in type(part).__slots__)]
