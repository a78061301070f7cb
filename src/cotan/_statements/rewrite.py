"""Changing the indices and reads of expressions."""

import operator
from collections.abc import Callable, Sequence

from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, INT64, widens
from cotan._ir.sizes import Bindings, Compound, Size, Symbol
from cotan._statements.tree import Apply, Const, Element, Expr, Index, IndexValue, Inside, Load, Statement, ravel_index

Rule = Callable[[Expr], Expr | None]
_INDEX_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


class Rewriter:
    """Rebuilds expressions with `bindings` substituted. Where `rule` returns an expression, that is used instead."""

    def __init__(self, bindings: Bindings | None = None, rule: Rule | None = None) -> None:
        self.bindings, self.rule = bindings or {}, rule
        self._done: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        done = self._done.get(expr)
        if done is None:
            done = self._done[expr] = (self.rule and self.rule(expr)) or self.rebuild(expr)
        return done

    def rebuild(self, expr: Expr) -> Expr:
        bindings = self.bindings
        if isinstance(expr, Apply):
            return simplified(expr.function, [self(arg) for arg in expr.args], expr)
        if isinstance(expr, Element):
            offset = compact(sizes.substitute(expr.offset, bindings)) if bindings else expr.offset
            guards = [guard for guard in map(self, expr.guards) if not is_constant(guard, True)]
            # Axes that are merged run past the end of a coordinate.
            kept = expr.coordinates if not bindings or sizes.is_static(bindings.values()) else ()
            coordinates = [None if x is None else sizes.substitute(x, bindings) for x in kept]
            return Element(expr.buffer, offset, [self(x) for x in expr.lookups], expr.strides, guards, coordinates)
        if isinstance(expr, Load):
            indices = [self(i) if isinstance(i, Expr) else sizes.substitute(i, bindings) for i in expr.indices]
            return Load(expr.buffer, tuple(indices), expr.checked)
        if isinstance(expr, IndexValue):
            index = sizes.substitute(expr.index, bindings)
            return Const(index, INT64) if isinstance(index, int) else IndexValue(index)
        if isinstance(expr, Inside):
            return inside(sizes.substitute(expr.index, bindings), expr.extent) if bindings else expr
        return expr

    def statement(self, old: Statement, axes: Sequence[Symbol]) -> Statement:
        target = self.rebuild(old.target)
        assert isinstance(target, (Load, Element))
        return Statement(tuple(axes), target, self(old.value), old.combiner, old.update, old.ordered)


def element_at(producer: Statement, load: Load) -> Expr:
    """A pointwise statement's expression for the element that `load` reads."""
    assert isinstance(producer.target, Load)
    bindings: dict[Symbol, Size] = {}
    for own, index in zip(producer.target.indices, load.indices):
        if not isinstance(own, Expr) and (axis := sizes.as_symbol(own)):
            assert not isinstance(index, Expr)
            bindings[axis] = index

    def checked(expr: Expr) -> Expr | None:
        moved = rewriter.rebuild(expr) if isinstance(expr, Load) else None
        return Load(moved.buffer, moved.indices, True) if isinstance(moved, Load) else None

    rewriter = Rewriter(bindings, checked if load.checked else None)
    return rewriter(producer.value)


def is_constant(expr: Expr, value: object) -> bool:
    return isinstance(expr, Const) and bool(expr.value == value)


def is_widening(expr: Expr) -> bool:
    """Is it a read of a narrow integer as an int32, which the instruction that loads or multiplies it does for free?"""
    is_cast = isinstance(expr, Apply) and expr.function == "cast"
    return is_cast and isinstance(expr.args[0], (Load, Element)) and widens(expr.args[0].dtype, expr.dtype)


def simplified(function: str, args: Sequence[Expr], like: Expr) -> Expr:
    if function == "where" and isinstance(args[0], Const):
        return args[1] if args[0].value else args[2]
    if like.dtype == INT64 and function in _INDEX_ARITHMETIC:
        indices = [index for index in map(as_index, args) if index is not None]
        if len(indices) == 2:
            return IndexValue(_INDEX_ARITHMETIC[function](*indices))
    return Apply(function, args, like.dtype)


def as_index(expr: Expr) -> Size | None:
    """An int64 that does not depend on data, as a polynomial."""
    if isinstance(expr, Const) and expr.dtype == INT64:
        return int(expr.value)
    return expr.index if isinstance(expr, IndexValue) else None


def inside(index: Size, extent: Size) -> Expr:
    """The condition `0 <= index < extent`, decided if it can be."""
    if sizes.within(index, extent):
        return Const(True, BOOL)
    if sizes.nonnegative(-index - 1) or sizes.at_most(extent, index):
        return Const(False, BOOL)
    return Inside(index, extent)


def compact(offset: Size) -> Size:
    """Put `x // n * n + x % n` back together, as happens when a reshaped index becomes an address."""
    for atom in reversed(sizes.atoms_of(offset)):
        if isinstance(atom, Compound) and atom.kind == "mod":
            slope, rest = sizes.split(offset, atom)
            joined = rest + slope * (atom.left - atom.right * sizes.floordiv(atom.left, atom.right))
            if _divisions(joined) < _divisions(offset):
                return compact(joined)
    return offset


def _divisions(size: Size) -> int:
    atoms = sizes.atoms_of(size)
    return sum(1 + _divisions(atom.left) for atom in atoms if isinstance(atom, Compound))


def address(load: Load) -> Element:
    """`load` by its address, guarded wherever it may leave its buffer."""
    shape = tuple(load.buffer.shape[axis] for axis in load.buffer.order)
    indices = [load.indices[axis] for axis in load.buffer.order]
    positions, lookups, strides = [], [], []
    guards: list[Expr] = []
    coordinates: list[Size | None] = []
    for axis, (index, size) in enumerate(zip(indices, shape)):
        position, lookup = _affine_part(index)
        positions.append(position)
        coordinates.append(position if lookup is None else None)
        if lookup is not None:
            assert isinstance(index, Expr)
            lookups.append(lookup)
            strides.append(sizes.product(shape[axis + 1 :]))
            guards.append(Apply("below", [index, IndexValue(size)], BOOL))
        elif (load.checked or isinstance(index, Expr)) and not is_constant(guard := inside(position, size), True):
            guards.append(guard)
    return Element(load.buffer, compact(ravel_index(positions, shape)), lookups, strides, guards, coordinates)


def _affine_part(index: Index) -> tuple[Size, Expr | None]:
    """`index` as a polynomial plus data, so that a window at a traced position is still contiguous."""
    if not isinstance(index, Expr):
        return index, None
    if (position := as_index(index)) is not None:
        return position, None
    if isinstance(index, Apply) and index.function == "add":
        for term, rest in (index.args, index.args[::-1]):
            if (position := as_index(term)) is not None:
                return position, rest
    return 0, index
