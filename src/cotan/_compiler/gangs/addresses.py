"""Whether two accesses to an array may touch the same element."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from cotan._compiler.program import LoopStep, Step, all_steps, blocks
from cotan._compiler.scheduling.axes import target_of
from cotan._ir import sizes
from cotan._ir.sizes import Bindings, Size, Symbol
from cotan._statements.tree import BindSize, Buffer, Check, Element, Expr, Statement, walk


class Access(NamedTuple):
    element: Element
    step: Step
    writes: bool

    @property
    def accumulates(self) -> bool:
        """Is it a term of a sum whose order is free, as that of a cotangent is?"""
        source = self.element.buffer.source
        is_free = self.element.dtype.kind in "iu" or source is None or not source.keeps_roundings
        return self.writes and isinstance(self.step, Statement) and self.step.combiner == "add" and is_free


def expressions_of(step: Step) -> Sequence[Expr]:
    """What a scalar step evaluates."""
    if isinstance(step, Statement):
        return step.value, *step.target.args
    if isinstance(step, Check):
        return step.condition, *step.details
    return (step.value,) if isinstance(step, BindSize) else ()


def accesses_in(steps: Sequence[Step]) -> Iterator[Access]:
    """Those of the scalar steps at any depth, in order."""
    for step in all_steps(steps):
        yield from (Access(x, step, False) for x in walk(*expressions_of(step)) if isinstance(x, Element))
        if isinstance(step, Statement):
            yield Access(target_of(step), step, True)


def _paired_coordinates(a: Element, b: Element) -> list[tuple[Size, Size]]:
    is_comparable = (a.buffer.shape, a.buffer.order) == (b.buffer.shape, b.buffer.order)
    pairs = zip(a.coordinates, b.coordinates) if is_comparable and len(a.coordinates) == len(b.coordinates) else ()
    known = [(x, y) for x, y in pairs if x is not None and y is not None]
    return known if a.lookups or b.lookups else [*known, (a.offset, b.offset)]


def are_apart(a: Element, b: Element, elsewhere: Bindings | None = None) -> bool:
    """Are they provably different elements, if `b` takes its symbols from `elsewhere`?"""
    return any(sizes.provably_different(x, sizes.substitute(y, elsewhere or {})) for x, y in _paired_coordinates(a, b))


def _in_later_lane(body: Sequence[Step], strides: Mapping[Buffer | Symbol, int | None], row: Symbol) -> Bindings:
    """The sizes of a gang's body as some later lane has them, at any step of its inner loops."""
    gap = Symbol("gap").poly + 1
    found: dict[Symbol, Size] = {row: row.poly + gap * sizes.as_int(strides[row])}

    def visit(steps: Sequence[Step], is_repeated: bool) -> None:
        for step in steps:
            if isinstance(step, BindSize):
                symbol, stride = step.symbol, strides[step.symbol]
                if stride is None or is_repeated:
                    below = None if symbol.below is None else sizes.substitute(symbol.below, found)
                    found[symbol] = Symbol(symbol.name, below=below).poly
                else:
                    found[symbol] = symbol.poly + gap * stride
            for block in blocks(step):
                visit(block, is_repeated or isinstance(step, LoopStep))

    visit(body, False)
    return found


class Conflicts(NamedTuple):
    are_harmless: bool  # when all lanes take each top-level step before any takes the next
    sums: set[Statement]  # the additions in which lanes may meet
    are_absent: bool


def conflicts_between_lanes(
    body: Sequence[Step], strides: Mapping[Buffer | Symbol, int | None], row: Symbol, private: Sequence[Buffer]
) -> Conflicts:
    """`x[i] = x[i + 1]` is harmless, as the lane that reads comes before the one that writes. `x[i - 1]` is not."""
    by_array: dict[Buffer, list[tuple[int, Access]]] = {}
    for position, step in enumerate(body):
        for access in accesses_in([step]):
            if (storage := access.element.buffer.storage) not in strides and storage not in private:
                by_array.setdefault(storage, []).append((position, access))
    later, sums, are_absent = _in_later_lane(body, strides, row), set[Statement](), True
    for accesses in by_array.values():
        # `early` is made by some lane and `late` by a later one, in the top-level steps `first` and `second`.
        for (first, early), (second, late) in product(accesses, accesses):
            if not (early.writes or late.writes) or are_apart(early.element, late.element, later):
                continue
            are_absent = False
            if early.accumulates and late.accumulates:
                if early is late and isinstance(early.step, Statement):
                    sums.add(early.step)
                continue
            reads_before_own_write = early.step is late.step is body[first] and not early.writes
            if first >= second and not reads_before_own_write:
                return Conflicts(False, sums, False)
    return Conflicts(True, sums, are_absent)
