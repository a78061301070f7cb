"""How values differ between the lanes of a gang: not at all, by a steady stride, or in any way (None).

What is the same in all lanes stays a scalar, and an index with a stride of 1 is a plain vector load.
"""

from collections.abc import Iterator, Mapping, Sequence

from cotan._compiler.gangs.addresses import expressions_of
from cotan._compiler.gangs.scalars import ScalarForm
from cotan._compiler.program import BranchStep, LoopStep, Step, blocks
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ir.sizes import Compound, Size, Symbol
from cotan._statements.tree import Apply, BindSize, Buffer, Element, Expr, IndexValue, Statement, walk

Strides = Mapping[Buffer | Symbol, int | None]  # what is not listed is the same in all lanes
Path = tuple[tuple[Step, int], ...]  # the loops and the arms of branches around a step


def index_stride(index: Size, strides: Strides) -> int | None:
    total = 0
    varying = [symbol for symbol in sizes.symbols_of(index) if strides.get(symbol, 0) != 0]
    for symbol in varying:
        (slope, rest), stride = sizes.split(index, symbol), strides[symbol]
        if stride is None or not isinstance(slope, int) or symbol in sizes.symbols_of(rest):
            return None
        total += slope * stride
    return total if total or not varying else None


def address_stride(element: Element, strides: Strides) -> int | None:
    return None if any(stride_of(x, strides) != 0 for x in element.lookups) else index_stride(element.offset, strides)


def stride_of(expr: Expr, strides: Strides) -> int | None:
    if isinstance(expr, Element) and expr.buffer in strides:
        return strides[expr.buffer]
    if isinstance(expr, IndexValue):
        return index_stride(expr.index, strides)
    if isinstance(expr, Apply) and expr.dtype == INT64 and expr.function in ("add", "subtract"):
        a, b = (stride_of(x, strides) for x in expr.args)
        if a is None or b is None:
            return None
        return (a + b if expr.function == "add" else a - b) or (None if a else 0)
    read: list[Buffer | Symbol] = [*expr.symbols, *(x.buffer for x in walk(expr) if isinstance(x, Element))]
    return 0 if all(strides.get(x, 0) == 0 for x in read) else None


def wraps_in(roots: Sequence[Expr], strides: Strides) -> list[Compound]:
    """The remainders in addresses, as in `x[(i + 1) % n]`, that have a steady stride except where they wrap round."""
    atoms = {atom for x in walk(*roots) if isinstance(x, Element) for atom in sizes.atoms_of(x.offset)}
    remainders = [x for x in sorted(atoms) if isinstance(x, Compound) and x.kind == "mod"]
    return [x for x in remainders if index_stride(x.left, strides) and index_stride(x.right, strides) == 0]


def without_wrapping(element: Element, values: Mapping[Compound, Size]) -> Element:
    offset = element.offset
    for atom, value in values.items():
        slope, rest = sizes.split(offset, atom)
        offset = slope * value + rest
    return Element(element.buffer, offset, element.lookups, element.strides, element.guards)


def diverges(step: Step, strides: Strides) -> bool:
    """May lanes take different arms, or different numbers of steps?"""
    if isinstance(step, BranchStep):
        return strides.get(step.index, 0) != 0
    assert isinstance(step, LoopStep)
    has_one_length = step.length is None or index_stride(step.length, strides) == 0
    return not has_one_length or (step.running is not None and strides.get(step.running, 0) != 0)


def _with_paths(steps: Sequence[Step], path: Path = ()) -> Iterator[tuple[Step, Path]]:
    for step in steps:
        yield step, path
        for number, block in enumerate(blocks(step)):
            yield from _with_paths(block, (*path, (step, number)))


def find_strides(
    form: ScalarForm, counters: Mapping[Buffer, int], direction: int
) -> tuple[dict[Buffer | Symbol, int | None], set[Statement]]:
    """The strides, and the assignments that only some lanes make while others keep a value which is read later."""
    steps = list(_with_paths(form.body))
    read_at: dict[Buffer, set[Path]] = {final: {()} for final in form.finals.values()}
    for step, path in steps:
        reads = [x.buffer for x in walk(*expressions_of(step)) if isinstance(x, Element)]
        for buffer in [step.index] if isinstance(step, BranchStep) else reads:
            read_at.setdefault(buffer, set()).add(path)
    strides: dict[Buffer | Symbol, int | None] = {form.row: direction, form.lane: 1}
    strides |= {start: counters.get(start) for start in form.homes}
    blended: set[Statement] = set()
    before = None
    while before != strides:
        before = dict(strides)
        for step, path in steps:
            if isinstance(step, BindSize) or (isinstance(step, Statement) and not step.update):
                name = step.symbol if isinstance(step, BindSize) else step.target.buffer
                stride = stride_of(step.value, strides)
                depth = max((at + 1 for at, (x, _) in enumerate(path) if diverges(x, strides)), default=0)
                if isinstance(step, Statement) and any(
                    x[:depth] != path[:depth] for x in read_at.get(step.target.buffer, ())
                ):
                    blended.add(step)
                    stride = None
                strides[name] = stride if strides.get(name, stride) == stride else None
    return dict.fromkeys(form.variables, 0) | strides, blended
