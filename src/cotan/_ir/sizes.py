"""Symbolic sizes and indices: canonical integer polynomials over symbols, floordiv, mod, min and max.

`==` is structural. Whether a relation holds for all values is a separate question, for `nonnegative`
and its kin, whose False means "not proved".
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from cotan._ir.errors import UnsupportedError

_serials = itertools.count()
LENGTH_LIMIT = 1_000_000  # factors in one size, written out in full: a chain of n ops can otherwise ask for 2**n


class Atom:
    """A factor that polynomials cannot look into. Atoms are compared by identity and ordered by age."""

    symbols: frozenset[Symbol]
    length = 1

    def __init__(self) -> None:
        self.serial = next(_serials)
        self.poly = Poly((((self,), 1),))

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial


class Symbol(Atom):
    """An unknown integer: an axis length, or with `extent` a statement's index in `range(extent)`.

    One that is `below` some size, such as the number of a loop's step, is less than it wherever it is defined.
    """

    def __init__(
        self,
        name: str,
        least: int = 0,
        extent: Size | None = None,
        example: int | None = None,
        below: Size | None = None,
    ) -> None:
        super().__init__()
        self.name, self.least, self.extent = name, least, extent
        self.below = extent if below is None else below
        self.example = example  # the value seen while tracing, for an axis that jit made symbolic by itself
        self.is_measured = False  # the running code finds it out
        self.symbols = frozenset((self,))
        self.origin: Any = None  # the node that defines it, in a graph built by hand

    def __repr__(self) -> str:
        return self.name


class Compound(Atom):
    def __init__(self, kind: str, left: Size, right: Size) -> None:
        super().__init__()
        self.kind, self.left, self.right = kind, left, right
        self.symbols = symbols_of(left) | symbols_of(right)
        self.length = _checked_length(1 + _length(left) + _length(right))

    def __repr__(self) -> str:
        if self.kind in ("min", "max"):
            return f"{self.kind}({self.left}, {self.right})"
        left, right = (f"({x})" if " " in str(x) or "*" in str(x) else x for x in (self.left, self.right))
        return f"({left} {'//' if self.kind == 'floordiv' else '%'} {right})"


Monomial = tuple[Atom, ...]
Terms = tuple[tuple[Monomial, int], ...]


class Poly:
    """A polynomial that is not a constant; constants are plain ints."""

    __slots__ = ("terms", "_hash", "_symbols")

    def __init__(self, terms: Terms) -> None:
        self.terms, self._hash = terms, hash(terms)
        self._symbols: frozenset[Symbol] | None = None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Poly and self.terms == other.terms

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self} has no truth value")

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else from_terms((*self.terms, *terms_of(other)))

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            if other == 1:
                return self
            return Poly(tuple((m, c * other) for m, c in self.terms)) if other else 0
        _checked_length(_length(self) * len(other.terms) + _length(other) * len(self.terms))
        return from_terms((tuple(sorted(m + n)), c * d) for m, c in self.terms for n, d in other.terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return mod(self, other)

    def __rmod__(self, other: Size) -> Size:
        return mod(other, self)

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: -len(term[0])):
            factors = list(map(repr, monomial))
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            plus, minus = (" + ", " - ") if text else ("", "-")
            text += (minus if coefficient < 0 else plus) + "*".join(factors)
        return text


Size = int | Poly
Shape = tuple[Size, ...]
Bindings = Mapping[Symbol, Size]
NO_SYMBOLS: frozenset[Symbol] = frozenset()

_named: weakref.WeakValueDictionary[str, Symbol] = weakref.WeakValueDictionary()
_compounds: weakref.WeakValueDictionary[tuple[str, Size, Size], Compound] = weakref.WeakValueDictionary()


def named_size(name: str) -> Poly:
    """The size that users call `name`: the same symbol wherever the name is used."""
    return _named.setdefault(name, Symbol(name)).poly


def fresh_size(prefix: str = "n", below: Size | None = None) -> Poly:
    """A data-dependent size."""
    symbol = Symbol(prefix, below=below)
    symbol.name, symbol.is_measured = f"{prefix}#{symbol.serial}", True
    return symbol.poly


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Poly) else (((), size),)


def _length(size: Size) -> int:
    return sum(atom.length for monomial, _ in terms_of(size) for atom in monomial)


def _checked_length(length: int) -> int:
    if length > LENGTH_LIMIT:
        raise UnsupportedError(
            f"the formula of a symbolic size has over {LENGTH_LIMIT:,} factors, which is the limit",
            "give the inputs fixed sizes",
        )
    return length


def constant_term(size: Size) -> int:
    monomial, coefficient = terms_of(size)[0]
    return 0 if monomial else coefficient


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    if not kept:
        return 0
    if len(kept) == 1 and not kept[0][0]:  # a constant
        return kept[0][1]
    kept.sort()
    return Poly(tuple(kept))


def symbols_of(size: Size) -> frozenset[Symbol]:
    if not isinstance(size, Poly):
        return NO_SYMBOLS
    if size._symbols is None:
        size._symbols = NO_SYMBOLS.union(*(atom.symbols for monomial, _ in size.terms for atom in monomial))
    return size._symbols


def atoms_of(size: Size) -> list[Atom]:
    return sorted({atom for monomial, _ in terms_of(size) for atom in monomial})


def as_symbol(size: Size) -> Symbol | None:
    """The symbol that `size` is, if it is nothing more."""
    if isinstance(size, Poly):
        atom = size.terms[-1][0][0]
        if isinstance(atom, Symbol) and atom.poly == size:
            return atom
    return None


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def is_static(shape: Iterable[Size]) -> bool:
    return not any(isinstance(size, Poly) for size in shape)


def as_int(size: Size | None) -> int:
    """A size that the caller knows to be static."""
    assert isinstance(size, int), size
    return size


def as_ints(shape: Iterable[Size | None]) -> tuple[int, ...]:
    return tuple(map(as_int, shape))


def split(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`(slope, rest)` with `size == slope * atom + rest`, and no term of `rest` a multiple of `atom`."""
    slope, rest = [], []
    for monomial, coefficient in terms_of(size):
        if atom in monomial:
            at = monomial.index(atom)
            slope.append((monomial[:at] + monomial[at + 1 :], coefficient))
        else:
            rest.append((monomial, coefficient))
    return (from_terms(slope), from_terms(rest)) if slope else (0, size)


def substitute(size: Size, bindings: Bindings) -> Size:
    if not isinstance(size, Poly) or not any(symbol in bindings for symbol in symbols_of(size)):
        return size
    parts: list[Size] = []
    for monomial, coefficient in size.terms:
        part: Size = coefficient
        for atom in monomial:
            if isinstance(atom, Compound):
                part = part * FUNCTIONS[atom.kind](substitute(atom.left, bindings), substitute(atom.right, bindings))
            elif isinstance(atom, Symbol):
                part = part * bindings.get(atom, atom.poly)
        parts.append(part)
    return parts[0] if len(parts) == 1 else from_terms(term for part in parts for term in terms_of(part))


def estimate(size: Size, unknown: int = 256) -> int:
    """A plausible value, for choices that affect speed alone."""
    if isinstance(size, int):
        return size

    def guess(symbol: Symbol) -> int:
        if symbol.example is not None:
            return symbol.example
        return unknown if symbol.below is None or symbol.extent is not None else estimate(symbol.below, unknown) // 2

    return as_int(substitute(size, {symbol: guess(symbol) for symbol in symbols_of(size)}))


def _compound(kind: str, left: Size, right: Size) -> Poly:
    atom = _compounds.get((kind, left, right))
    if atom is None:
        atom = _compounds.setdefault((kind, left, right), Compound(kind, left, right))
    return atom.poly


def _divide(size: Size, divisor: Size) -> tuple[Size, Size]:
    """One step of polynomial division: `(q, r)` with `size == q * divisor + r`."""
    leading, scale = max(terms_of(divisor), key=lambda term: len(term[0]))
    quotient = []
    for monomial, coefficient in terms_of(size):
        left = list(monomial)
        for atom in leading:
            if atom in left:
                left.remove(atom)
        if len(left) + len(leading) == len(monomial) and (coefficient % scale == 0 or not monomial):
            quotient.append((tuple(left), coefficient // scale))
    q = from_terms(quotient)
    return q, size - q * divisor


def exact_quotient(size: Size, divisor: Size) -> Size | None:
    if divisor == 0:
        return None
    total: Size = 0
    for _ in range(4):
        quotient, size = _divide(size, divisor)
        total = total + quotient
        if size == 0:
            return total
    return None


@lru_cache(maxsize=8192)
def _divmod(size: Size, divisor: Size) -> tuple[Size, Size]:
    """The quotient and the remainder, with as little as possible left under `//` and `%`. Division by 0 gives 0.

    With `j < n`, `i*n + j` by `n` is `i` and `j`. With `j < 4`, `4*i + j` by 8 is `i // 2` and `4*(i % 2) + j`.
    """
    if divisor == 0:
        return 0, 0
    if isinstance(divisor, int):
        if isinstance(size, int):
            return divmod(size, divisor)
        if divisor < 0:
            quotient, rest = _divmod(-size, -divisor)
            return quotient, -rest
    elif (exact := exact_quotient(size, divisor)) is not None:
        return exact, 0
    quotient, rest = _divide(size, divisor)
    if within(rest, divisor):
        return quotient, rest
    if len(terms_of(divisor)) > 1:
        quotient, rest = 0, size
    if isinstance(divisor, int):
        for factor in sorted({math.gcd(c, divisor) for m, c in terms_of(rest) if m} - {1}, reverse=True):
            high, low = _divide(rest, factor)
            if within(low, factor):
                outer, inner = _divmod(high, divisor // factor)
                return quotient + outer, inner * factor + low
    whole: Size = _compound("floordiv", rest, divisor)
    first = atoms_of(rest)[0] if isinstance(rest, Poly) else None
    if isinstance(first, Compound) and first.kind == "floordiv" and nonnegative(divisor):
        # A quotient of a quotient is one quotient, as a chain of strided convolutions needs.
        shift = rest - first.poly
        if shift == 0 or (isinstance(shift, int) and nonnegative(first.right - 1)):
            whole = floordiv(first.left + shift * first.right, first.right * divisor)
    return quotient + whole, _compound("mod", rest, divisor)


def floordiv(size: Size, divisor: Size) -> Size:
    return _divmod(size, divisor)[0]


def mod(size: Size, divisor: Size) -> Size:
    return _divmod(size, divisor)[1]


def ceildiv(size: Size, divisor: Size) -> Size:
    return floordiv(size + divisor - 1, divisor)


def minimum(a: Size, b: Size) -> Size:
    return a if at_most(a, b) else b if at_most(b, a) else _compound("min", *sorted((a, b), key=terms_of))


def maximum(a: Size, b: Size) -> Size:
    return b if at_most(a, b) else a if at_most(b, a) else _compound("max", *sorted((a, b), key=terms_of))


def if_positive(size: Size) -> Size:
    """What `size` is wherever it is above 0."""
    atom = atoms_of(size)[0] if isinstance(size, Poly) else None
    if isinstance(atom, Compound) and atom.kind == "max" and atom.poly == size and 0 in (atom.left, atom.right):
        return if_positive(atom.left + atom.right)
    return size


FUNCTIONS = {"floordiv": floordiv, "mod": mod, "min": minimum, "max": maximum}


def at_most(a: Size, b: Size) -> bool:
    return nonnegative(b - a)


def within(index: Size, extent: Size) -> bool:
    return nonnegative(index) and nonnegative(extent - index - 1)


def nonnegative(size: Size) -> bool:
    return size >= 0 if isinstance(size, int) else _prove(size, 10)


def provably_different(a: Size, b: Size) -> bool:
    return nonnegative(a - b - 1) or nonnegative(b - a - 1)


@lru_cache(maxsize=16384)
def _prove(size: Size, fuel: int) -> bool:
    """Show `size >= 0` by replacing one atom at a time, youngest first, with its worst case.

    With `i < n - 3`, the size `n - i - 1` falls as `i` rises. At `i = n - 4` it is 3, so it is never negative.
    """
    if isinstance(size, int):
        return size >= 0
    atoms = atoms_of(size)
    bounded = [atom for atom in atoms if not isinstance(atom, Symbol) or atom.below is not None]
    if not bounded:
        shift = {atom: atom.poly + atom.least for atom in atoms if isinstance(atom, Symbol) and atom.least}
        return all(coefficient >= 0 for _, coefficient in terms_of(substitute(size, shift)))
    if fuel == 0:
        return False
    atom = bounded[-1]
    slope, rest = split(size, atom)

    def holds(value: Size) -> bool:
        return _prove(slope * value + rest, fuel - 1)

    if isinstance(atom, Compound) and atom.kind in ("min", "max") and holds(atom.left) and holds(atom.right):
        return True
    rising = _prove(slope, fuel - 1)
    if not rising and not _prove(-slope, fuel - 1):
        return False
    if any(holds(bound) for bound in _bounds(atom, lower=rising)):
        return True
    if isinstance(atom, Compound) and atom.kind == "floordiv" and isinstance(atom.right, int):
        # In units of the divisor, the quotient is the dividend less a remainder.
        scaled = atom.left - (atom.right - 1) if rising else atom.left
        return _prove(slope * scaled + rest * atom.right + atom.right - 1, fuel - 1)
    return False


def forget_proofs() -> None:
    """The caches hold loop indices, which are dead once their program is printed."""
    _prove.cache_clear()
    _divmod.cache_clear()


def _bounds(atom: Atom, lower: bool) -> list[Size]:
    """Sizes that `atom` is never below, or never above."""
    if isinstance(atom, Symbol):
        assert atom.below is not None
        return [0 if lower else atom.below - 1]
    assert isinstance(atom, Compound)
    left, right = atom.left, atom.right
    if atom.kind in ("min", "max"):
        return [left, right] if lower == (atom.kind == "max") else []
    indices = {symbol: symbol.extent - 1 for symbol in symbols_of(left) if symbol.extent is not None}
    if not nonnegative(right):
        return []
    if atom.kind == "mod":
        # An index is only ever divided by the length of an axis that has elements.
        return [0] if lower else [right - 1 if indices or nonnegative(right - 1) else right]
    if not nonnegative(left):
        return []
    if lower:
        return [0]
    top = substitute(left, indices)
    blocks = exact_quotient(top + 1, right) if indices and at_most(left, top) else None
    return [left] if blocks is None else [blocks - 1]
