"""Which sizes and integers to compile for: their values at first, and a symbol once they have been seen to vary."""

from cotan._ir.sizes import Size, Symbol
from cotan._njit.values.numbers import SMALL


class History:
    """The numbers of one trace, beside those of the earlier ones. With no `earlier`, all are taken as they are.

    After `f(zeros(3), zeros(3), 5)`, the call `f(zeros(4), zeros(4), 5)` is traced as `f(zeros(n0), zeros(n0), 5)`.
    """

    def __init__(self, earlier: list[dict[str, int]] | None) -> None:
        self.earlier, self.seen = earlier, dict[str, int]()
        self.symbols: dict[tuple[int | None, ...], Symbol] = {}
        self.is_general = self.has_unit = False  # is any number left open? Is a symbol 1 in this call?

    def _values(self, path: str, value: int) -> tuple[int | None, ...]:
        self.seen[path] = value
        return (*(trace.get(path) for trace in self.earlier or ()), value)

    def _symbol(self, values: tuple[int | None, ...], least: int) -> Size:
        """Numbers that have always been equal share a symbol, which proves most bounds."""
        self.is_general = True
        symbol = self.symbols.setdefault(values, Symbol(f"n{len(self.symbols)}", example=values[-1]))
        symbol.least = max(symbol.least, least)
        return symbol.poly

    def length(self, path: str, size: Size) -> Size:
        """An axis of length 1 broadcasts, so it has code of its own."""
        if not isinstance(size, int):
            return size
        values = self._values(path, size)
        if size < 2 or len(set(values) - {None}) == 1:
            return size
        return self._symbol(values, 2)

    def integer(self, path: str, value: int, may_be_fixed: bool) -> Size | None:
        """The value, a symbol, or None if it is to be plain data, as one that has been negative is.

        A global may not be fixed, since a change to one must compile nothing.
        """
        values = self._values(path, value)
        known = {x for x in values if x is not None}
        if self.earlier is None or (may_be_fixed and len(known) == 1 and abs(value) < SMALL):
            return value
        if not all(0 <= x < SMALL for x in known):
            self.is_general = True
            return None
        self.has_unit |= value == 1
        if not may_be_fixed:
            self.is_general = True
            return Symbol(f"g{len(self.seen)}", example=value).poly
        return self._symbol(values, 0)
