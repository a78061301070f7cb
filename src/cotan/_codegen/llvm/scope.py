"""What generated code has at hand at some point: the values of sizes and indices, and the addresses of buffers."""

from collections.abc import Callable

from cotan._codegen.llvm.builder import F64, I64, PTR, Function, Module, Val
from cotan._compiler.target import Target
from cotan._ir import sizes
from cotan._ir.sizes import Atom, Compound, Size, Symbol
from cotan._statements.tree import Buffer


class Scope:
    def __init__(self, fn: Function, target: Target) -> None:
        self.fn, self.target = fn, target
        self.symbols: dict[Symbol, Val] = {}
        self.constant: set[Buffer] = set()  # not written while this function runs
        self.streamed: set[Buffer] = set()  # aligned, and too large for any cache, so best written around it
        self.spacing: dict[Buffer, int] = {}  # between the elements of a buffer that a GPU's threads interleave

    def symbol(self, symbol: Symbol) -> Val:
        return self.symbols[symbol]

    def pointer(self, buffer: Buffer) -> Val:
        raise NotImplementedError

    def given(self, part: Buffer | Symbol) -> Val:
        """`part` as an argument for a call."""
        return self.pointer(part) if isinstance(part, Buffer) else self.symbol(part)

    def in_registers(self, buffer: Buffer) -> bool:
        """Is it a local of this function, which LLVM keeps in registers if it is always accessed whole?"""
        return False

    def bind(self, value: Val | int, extent: Size | None = None) -> Size:
        """A symbol that stands for `value`, which is not negative, so that it can take part in index arithmetic."""
        if isinstance(value, int):
            return value
        symbol = Symbol("v", extent=extent)
        self.symbols[symbol] = value
        return symbol.poly

    def size(self, size: Size, lookup: Callable[[Symbol], Val] | None = None) -> Val:
        total = None
        # Terms are sorted by age, so the sum of the outer loops' terms is a prefix that LLVM can hoist.
        for monomial, coefficient in sorted(sizes.terms_of(size), key=lambda term: (not term[0], term[0][::-1])):
            term = None if coefficient == 1 and monomial else self.fn.const(coefficient)
            for atom in monomial:
                factor = self._atom(atom, lookup)
                term = factor if term is None else factor * term
            assert term is not None
            total = term if total is None else total + term
        assert total is not None
        return total

    def _atom(self, atom: Atom, lookup: Callable[[Symbol], Val] | None) -> Val:
        if isinstance(atom, Symbol):
            return (lookup or self.symbol)(atom)
        assert isinstance(atom, Compound)
        left, right = self.size(atom.left, lookup), self.size(atom.right, lookup)
        if atom.kind in ("min", "max"):
            return left.intrinsic("s" + atom.kind, right)
        if atom.kind == "mod" and sizes.within(atom.left, 2 * atom.right):  # as at a periodic boundary
            return (left < right).select(left, left - right)
        if atom.kind == "mod" and sizes.within(atom.left + atom.right, 2 * atom.right):
            return (left < 0).select(left + right, left)
        if sizes.nonnegative(atom.left) and sizes.nonnegative(atom.right - 1):
            divisor = right if right.type.lanes == 1 else right.intrinsic("umax", 1)  # no proof holds in an idle lane
            return left.binary("udiv" if atom.kind == "floordiv" else "urem", divisor)
        quotient, remainder = floor_divmod(left, right)
        return quotient if atom.kind == "floordiv" else remainder

    def bytes(self, size: Size, parts: list[Size]) -> Val:
        """`size`, or -1 if any of the products in `parts` overflows."""
        value = self.size(size) if not isinstance(size, int) or size < 1 << 62 else self.fn.const(-1)
        for monomial, coefficient in dict.fromkeys(term for part in parts for term in sizes.terms_of(part) if term[0]):
            estimate = self.fn.const(float(abs(coefficient)), F64)
            for atom in monomial:
                estimate = estimate * self._atom(atom, None).convert("sitofp", F64)
            value = (estimate < 2.0**52).select(value, -1)
        return value


def floor_divmod(left: Val, right: Val) -> tuple[Val, Val]:
    """Python's signed division, except that it wraps and gives 0 for a divisor of 0."""
    by_zero, by_minus_one = right.eq(0), right.eq(-1)
    divisor = (by_zero | by_minus_one).select(1, right)
    quotient, rest = left.binary("sdiv", divisor), left.binary("srem", divisor)
    adjust = rest.ne(0) & ((rest ^ divisor) < 0)
    quotient = by_minus_one.select(-left, adjust.select(quotient - 1, quotient))
    return by_zero.select(0, quotient), adjust.select(rest + divisor, rest)


class Closure(Scope):
    """The scope of a function that takes, as parameters, whatever it turns out to need from its caller."""

    def __init__(self, module: Module, target: Target) -> None:
        super().__init__(Function(module), target)
        self.pointers: dict[Buffer, Val] = {}
        self.needs: list[Buffer | Symbol] = []

    def symbol(self, symbol: Symbol) -> Val:
        if symbol not in self.symbols:
            self.needs.append(symbol)
            self.symbols[symbol] = self.fn.parameter(I64)
        return self.symbols[symbol]

    def pointer(self, buffer: Buffer) -> Val:
        storage = buffer.storage
        if storage not in self.pointers:
            self.needs.append(storage)
            self.pointers[storage] = self.fn.parameter(PTR, "noalias")
        return self.pointers[storage]

    def arguments(self, caller: Scope) -> list[Val]:
        return list(map(caller.given, self.needs))
