"""Keeping an element in a register while a loop works on it.

    for k: c[i, j] += a[i, k] * b[k, j]    becomes    s = c[i, j]; for k: s += a[i, k] * b[k, j]; c[i, j] = s
    for i: x[i + 1] = f(x[i])              becomes    s = x[0]; for i: s = f(s); x[i + 1] = s

LLVM cannot, as it does not know which arrays overlap.
"""

from collections.abc import Sequence

from cotan._compiler.gangs.addresses import Access, accesses_in, are_apart
from cotan._compiler.program import (
    LoopStep,
    Step,
    accesses,
    all_steps,
    blocks,
    is_small,
    own_accesses,
    sizes_defined_in,
)
from cotan._ir import sizes
from cotan._ir.dtypes import HALVES
from cotan._ir.graph import TensorType
from cotan._ir.sizes import Size, Symbol
from cotan._statements.rewrite import Rewriter, as_index, inside, is_constant
from cotan._statements.tree import (
    Apply,
    BindSize,
    Buffer,
    Const,
    Element,
    Expr,
    IndexValue,
    Inside,
    Statement,
    walk,
    where_all,
)

_MOST_ACCESSES = 64  # to one array; each is compared with each


def promote_elements(steps: list[Step]) -> None:
    """In place, innermost loops first."""
    promoted: list[Step] = []
    for step in steps:
        for block in blocks(step):
            promote_elements(block)
        before, after = _promote(step) if isinstance(step, LoopStep) and not step.independent else ([], [])
        promoted += [*before, step, *after]
    steps[:] = promoted


def _touched_whole(step: Step) -> list[Buffer]:
    """The arrays that `step` needs in memory, as it does not name the elements that it touches."""
    if isinstance(step, LoopStep):
        return [*(x for pair in step.sequences for x in pair), *step.moves]
    if isinstance(step, Statement) or blocks(step):
        return []
    return [x for buffers in own_accesses(step) for x in buffers]


def _promote(loop: LoopStep) -> tuple[list[Step], list[Step]]:
    """Rewrites the loop's body, and gives the steps to run before the loop and after it."""
    arrays = {x.storage: list[Access]() for x, y in loop.carries if x.storage is y.storage and not is_small(x)}
    before, after = list[Step](), list[Step]()
    if not arrays:
        return before, after
    for step in all_steps(loop.body):
        for buffer in _touched_whole(step):
            arrays.pop(buffer.storage, None)
    for access in accesses_in(loop.body):
        arrays.get(access.element.buffer.storage, []).append(access)
    changing = {x.storage for x in accesses(loop)[1]}
    varying = sizes_defined_in([loop])

    def is_fixed(element: Element) -> bool:
        reads = [x.buffer.storage for x in walk(*element.args) if isinstance(x, Element)]
        return varying.isdisjoint(element.symbols) and changing.isdisjoint(reads) and element.dtype not in HALVES

    for found in arrays.values():
        if len(found) > _MOST_ACCESSES:
            continue
        while chosen := _choose(found, [x for x in found if x.writes and _is_scalar(x) and is_fixed(x.element)]):
            same, is_exact = chosen
            found[:] = [x for x in found if all(x is not y for y in same)]
            home = _in_range(same[0].element)
            variable = Element(Buffer(TensorType((), home.dtype), home.buffer.source), 0)
            _redirect(same, variable)
            before.append(Statement((), variable, home if is_exact else Const(0, home.dtype)))
            after.append(Statement((), home, variable, None if is_exact else "add", update=True))
        before += _forward_to_next_step(loop, found)
    return before, after


def _counter(loop: LoopStep) -> tuple[BindSize, int] | None:
    """The size that numbers the steps, and what each step adds to it."""
    bound = next((x for x in loop.body if isinstance(x, BindSize)), None)
    if bound is None or not isinstance(bound.value, Element):
        return None
    following = dict(loop.carries).get(bound.value.buffer)
    for step in loop.body:
        if isinstance(step, Statement) and step.target.buffer is following and isinstance(total := step.value, Apply):
            amount = as_index(total.args[-1])
            if total.function == "add" and _are_equal(total.args[0], bound.value) and isinstance(amount, int):
                return bound, amount
    return None


def _forward_to_next_step(loop: LoopStep, found: Sequence[Access]) -> list[Step]:
    """Let an array's only write hand its value to the reads of it in the next step. Gives what has to run first."""
    writes, counter = [x for x in found if x.writes], _counter(loop)
    if len(writes) != 1 or counter is None or not _is_scalar(writes[0]) or writes[0].step not in loop.body:
        return []
    (bound, amount), (written, store, _) = counter, writes[0]
    assert isinstance(store, Statement)
    is_plain = not store.combiner and not written.lookups and written.dtype not in HALVES and written.coordinates
    if not is_plain or written.symbols & sizes_defined_in([loop]) != {bound.symbol}:
        return []

    def written_at(step: Size) -> Element:
        """A step before the first may be out of range."""
        offset, *coordinates = (
            sizes.substitute(x, {bound.symbol: step}) for x in (written.offset, *written.coordinates) if x is not None
        )
        return Element(written.buffer, offset, guards=[Inside(offset, written.buffer.size)], coordinates=coordinates)

    at, last, first = loop.body.index(store), written_at(bound.symbol.poly - amount), Symbol("first")
    ahead = [x for x in found if not x.writes and _is_scalar(x) and x.step in all_steps(loop.body[: at + 1])]
    reads = [x for x in ahead if (x.element.offset, x.element.coordinates) == (last.offset, last.coordinates)]
    if not reads:
        return []
    variable = Element(Buffer(TensorType((), written.dtype), written.buffer.source), 0)
    _redirect(reads, variable)
    store.target, store.update = variable, False
    loop.body.insert(at + 1, Statement((), written, variable, update=True))
    return [BindSize(first, bound.value), Statement((), variable, written_at(first.poly - amount))]


def _is_scalar(access: Access) -> bool:
    return isinstance(access.step, Statement) and not access.step.axes


def _choose(found: Sequence[Access], candidates: Sequence[Access]) -> tuple[list[Access], bool] | None:
    """The accesses to one element, and whether it is held whole. If not, only what the loop adds to it is."""
    for candidate in candidates:
        same = [x for x in found if _is_scalar(x) and _are_equal(x.element, candidate.element)]
        near = [x for x in found if all(x is not y for y in same) and not are_apart(x.element, candidate.element)]
        if all(x.accumulates for x in (*same, *near)):
            return same, False
        if not near:
            return same, True
    return None


def _are_equal(a: Expr, b: Expr) -> bool:
    if type(a) is not type(b) or len(a.args) != len(b.args) or not all(map(_are_equal, a.args, b.args)):
        return False
    if isinstance(a, Element) and isinstance(b, Element):
        return (a.buffer.storage, a.offset, a.strides) == (b.buffer.storage, b.offset, b.strides)
    fields = {Const: ("value",), IndexValue: ("index",), Inside: ("index", "extent"), Apply: ("function", "dtype")}
    return all(getattr(a, name) == getattr(b, name) for name in fields[type(a)])


def _in_range(element: Element) -> Element:
    """An address may be in range only because the loop takes a step."""
    guards = list(element.guards)
    for coordinate, axis in zip(element.coordinates, element.buffer.order):
        guards += [] if coordinate is None else [inside(coordinate, element.buffer.shape[axis])]
    guards += [] if element.coordinates else [inside(element.offset, element.buffer.size)]
    guards = [guard for guard in guards if not is_constant(guard, True)]
    return Element(element.buffer, element.offset, element.lookups, element.strides, guards, element.coordinates)


def _redirect(same: Sequence[Access], variable: Element) -> None:
    replaced = {access.element for access in same}

    def redirected(expr: Expr) -> Expr | None:
        if isinstance(expr, Element) and expr in replaced:
            return where_all(expr.guards, variable, Const(0, variable.dtype))
        # Other accesses to the array keep their identity, as they may be next.
        return None if any(x in replaced for x in walk(expr)) else expr

    for statement in dict.fromkeys(access.step for access in same):
        assert isinstance(statement, Statement)
        rewriter = Rewriter(rule=redirected)
        target = variable if statement.target in replaced else rewriter(statement.target)
        assert isinstance(target, Element)
        statement.target, statement.value = target, rewriter(statement.value)
