"""The sizes of a file: a table of symbols and of functions of sizes, and polynomials over that table."""

from typing import Any

from cotan._formats.cotan_file.container import check, exactly
from cotan._formats.cotan_file.vocabulary import (
    MOST_ELEMENTS,
    MOST_RANK,
    MOST_SIZE_DEPTH,
    MOST_SIZE_FACTORS,
    MOST_TERMS,
)
from cotan._ir import sizes
from cotan._ir.sizes import Size, Symbol


def read_int(entry: Any, limit: int = MOST_ELEMENTS) -> int:
    check(abs(exactly(int, entry)) <= limit, f"a number is beyond the limit of {limit:,}")
    return entry


def bounded_product(factors: list[Size] | tuple[Size, ...]) -> Size:
    product: Size = 1
    for factor in factors:
        product = product * factor
        check(len(sizes.terms_of(product)) <= MOST_TERMS, f"a size has more than the limit of {MOST_TERMS} terms")
    return product


class SizeTable:
    def __init__(self, entries: Any) -> None:
        self.rows: list[Size] = []
        self.depths: list[int] = []
        self.weights: list[int] = []  # rows share rows, so one may be far longer than the table when written out
        self.named: set[Symbol] = set()
        for entry in exactly(list, entries):
            if entry is None or type(entry) is str:
                self._add_symbol(entry)
            else:
                self._add_function(*exactly(list, entry))

    def _add_symbol(self, name: str | None) -> None:
        # Names that begin with # are the compiler's own.
        size = sizes.fresh_size() if name is None else sizes.named_size(name.lstrip("#"))
        if name is not None:
            check(self.named.isdisjoint(sizes.symbols_of(size)), f"two sizes are named {name!r}")
            self.named |= sizes.symbols_of(size)
        self.rows.append(size)
        self.depths.append(0)
        self.weights.append(1)

    def _add_function(self, kind: str, *operands: Any) -> None:
        # Imported slices end at the largest integer, which only ever meets min or max.
        left, right = (
            read_int(x, (1 << 63) - 1) if type(x) is int and kind in ("min", "max") else self.read(x) for x in operands
        )
        used = [row for operand in operands if type(operand) is list for term in operand for row in term[1:]]
        self.depths.append(1 + max((self.depths[row] for row in used), default=0))
        self.weights.append(1 + sum(self.weights[row] for row in used))
        check(self.depths[-1] <= MOST_SIZE_DEPTH, f"a size nests deeper than the limit of {MOST_SIZE_DEPTH}")
        check(self.weights[-1] <= MOST_SIZE_FACTORS, f"a size has more than the limit of {MOST_SIZE_FACTORS:,} factors")
        self.rows.append(sizes.FUNCTIONS[kind](left, right))

    def read(self, entry: Any) -> Size:
        if type(entry) is not list:
            return read_int(entry)
        check(len(entry) <= MOST_TERMS, f"a size has more than the limit of {MOST_TERMS} terms")
        total: Size = 0
        for coefficient, *rows in entry:
            check(len(rows) <= MOST_RANK, f"a term has more than the limit of {MOST_RANK} factors")
            check(all(0 <= exactly(int, row) < len(self.rows) for row in rows), "a size is used before it is defined")
            total = total + bounded_product([read_int(coefficient), *(self.rows[row] for row in rows)])
        return total
