"""A statement's axes: the strides along them, and splitting and merging them into the simplest form."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations

from cotan._ir import sizes
from cotan._ir.sizes import Compound, Size, Symbol
from cotan._statements.rewrite import Rewriter
from cotan._statements.tree import Element, IndexValue, Inside, Statement, axes_in, extent, walk

_SHORTEST_RUN = 8  # elements; a shorter innermost axis is not worth splitting off


@lru_cache(maxsize=256)
def slope(index: Size, axis: Symbol) -> Size | None:
    """How much `index` grows with each step along `axis`, or None if that is not steady."""
    if axis not in sizes.symbols_of(index):
        return 0
    step, rest = sizes.split(index, axis)
    steady = axis not in sizes.symbols_of(rest) and all(x.extent is None for x in sizes.symbols_of(step))
    return step if steady else None


def stride(element: Element, axis: Symbol) -> Size | None:
    if any(axis in lookup.symbols for lookup in element.lookups):
        return None
    return slope(element.offset, axis)


def target_of(statement: Statement) -> Element:
    assert isinstance(statement.target, Element)
    return statement.target


def _indices(statement: Statement) -> list[Size]:
    found = [
        expr.offset if isinstance(expr, Element) else expr.index
        for expr in walk(statement.target, statement.value)
        if isinstance(expr, (Element, Inside, IndexValue))
    ]
    return list(dict.fromkeys(found))


def replace_axes(statement: Statement, bindings: dict[Symbol, Size], at: Symbol, new: tuple[Symbol, ...]) -> Statement:
    """`statement` with the `new` axes in the place of `at`, and the old ones in `bindings` gone."""

    def swapped(axes: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
        return tuple(x for axis in axes for x in (new if axis is at else () if axis in bindings else (axis,)))

    result = Rewriter(bindings).statement(statement, swapped(statement.axes))
    result.ordered = swapped(statement.ordered)
    return result


def in_memory_order(axes: Sequence[Symbol], element: Element) -> list[Symbol]:
    """`axes` from the longest stride in `element` to the shortest."""
    return sorted(axes, key=lambda x: -math.inf if (step := stride(element, x)) is None else -abs(sizes.estimate(step)))


def simplify_axes(statement: Statement) -> Statement:
    """Split an axis that an index divides, as after a reshape, and merge axes that always move as one."""
    if not statement.update:
        statement.axes = tuple(in_memory_order(statement.axes, target_of(statement)))
    while (changed := _split_one(statement)) is not None:
        statement = changed
    while (changed := _merge_two(statement)) is not None:
        statement = changed
    return statement


def _split_one(statement: Statement) -> Statement | None:
    for index in _indices(statement):
        for atom in sizes.atoms_of(index):
            while isinstance(atom, Compound) and atom.kind in ("floordiv", "mod"):
                axis, length = sizes.as_symbol(atom.left), atom.right
                if axis is None or axis not in statement.axes:
                    atom = sizes.atoms_of(atom.left)[-1] if isinstance(atom.left, sizes.Poly) else Symbol("")
                    continue
                count = sizes.exact_quotient(extent(axis), length)
                is_short = sizes.estimate(length) < _SHORTEST_RUN and stride(target_of(statement), axis) == 1
                if count is None or is_short or axes_in(length):
                    break
                outer, inner = Symbol("i", extent=count), Symbol("i", extent=length)
                return replace_axes(statement, {axis: outer.poly * length + inner.poly}, axis, (outer, inner))
    return None


def _merge_two(statement: Statement) -> Statement | None:
    if len(statement.axes) < 2:
        return None
    indices = _indices(statement)
    slopes = {axis: [slope(index, axis) for index in indices] for axis in statement.axes}
    reduced = statement.reduced
    for outer, inner in permutations(statement.axes, 2):
        ordered = [axis for axis in statement.ordered if axis in (outer, inner)]
        if (outer in reduced) != (inner in reduced) or (ordered and list(statement.ordered[-2:]) != [outer, inner]):
            continue
        if all(
            a is not None and b is not None and a == b * extent(inner) for a, b in zip(slopes[outer], slopes[inner])
        ):
            merged = Symbol("i", extent=extent(outer) * extent(inner))
            return replace_axes(statement, {outer: 0, inner: merged.poly}, inner, (merged,))
    return None
