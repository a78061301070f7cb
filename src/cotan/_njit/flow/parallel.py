"""`prange` on threads, where its steps are seen to be independent. Any other runs in order, which is always right.

    for i in prange(n):                       for i in range(n):  # it carries nothing, so threads share its steps
        for j in range(m):                        row, part = out[i], 0
            out[i, j] = f(i, j)      becomes      for j in range(m): row[j] = f(i, j); part += row[j]
            total += out[i, j]                    yield row, part
                                              out[:n], total = rows, total + parts.sum()

The parts are summed as any array is, so the result does not depend on the number of threads. Steps that work on
scalars alone, with no reduction, are left to the compiler, which shares out any independent loop. With
reductions, a block of them gives one part, so that the parts take little memory.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from cotan._array import namespace as xp
from cotan._core.dim import as_dim, decide_nonnegative
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.sizes import Shape, Size
from cotan._njit.compilation import Bookmark, current
from cotan._njit.flow.control import attempt, check_next_step
from cotan._njit.flow.growth import loop
from cotan._njit.flow.layouts import Boundary, Copying
from cotan._njit.flow.ops import LoopBody
from cotan._njit.values.arrays import Array, Elsewhere, Storage
from cotan._njit.values.heap import Cell
from cotan._njit.values.numbers import NUMBERS, dtype_of, is_weak, size_of
from cotan._njit.values.objects import UNDEFINED
from cotan._njit.values.views import plus
from cotan._ops.creation import iota, size_value, weak
from cotan._ops.elementwise import convert
from cotan._ops.indexing import Gather, scatter
from cotan._ops.movement import Identity, broadcast_to, full, transpose

Place = dict[int, Size]  # the axes of a storage on which a step stays at one position, and that position
_FOLDS = {"add": xp.sum, "mul": xp.prod, "max": xp.max, "min": xp.min}
_BLOCK = 1024  # steps


class Dependent(Exception):
    """The steps may depend on each other."""


def run_in_parallel(count: Any, step: Callable[[Tensor], Any], reductions: dict[Cell, str]) -> bool:
    """Whether it could. `reductions` are variables that the body only adds to, multiplies, or takes extremes with."""
    if not all(isinstance(cell.value, NUMBERS) for cell in reductions):
        return False
    start = Bookmark()
    try:
        survey, accesses = _traced(count, step, {})
        places = {x: _place(survey, accesses[x]) for x in survey.region.after if isinstance(x, Storage)}
        finals = {cell: survey.region.after.get(cell, cell.value) for cell in reductions}
        _require(survey.computes_arrays or reductions)
        _require(_only_changes(survey, reductions) and all(isinstance(x, NUMBERS) for x in finals.values()))
        start.rewind()
        if survey.computes_arrays or survey.has_loops:
            _emit(count, step, survey, places, reductions, finals)
        elif places:
            _emit_in_place(*_by_blocks(count, step), reductions, finals)
        else:
            _emit(*_by_blocks(count, step), survey, places, reductions, finals)
    except Dependent:
        start.rewind()
        return False
    return True


def _by_blocks(count: Any, step: Callable[[Tensor], Any]) -> tuple[Any, Callable[[Tensor], bool]]:
    """The same loop as one over blocks of its steps."""
    length = size_of(count)
    # A short loop inside another is better left plain, as that one can then run in gangs. This costs a guard.
    _require(decide_nonnegative(length - _BLOCK - 1) is not False if _in_loop() else not sizes.at_most(length, _BLOCK))

    def block(number: Tensor) -> bool:
        first = size_of(number) * _BLOCK
        with current().along("block"):
            loop(as_dim(sizes.minimum(_BLOCK, length - first)), lambda i: step(plus(as_dim(first), i)))
        return True

    return as_dim(sizes.ceildiv(length, _BLOCK)), block


def _in_loop() -> bool:
    return any(region.is_loop for region in current().regions)


def _require(holds: object) -> None:
    if not holds:
        raise Dependent


def _traced(
    count: Any, step: Callable[[Tensor], Any], starts: dict[Cell, Callable[[Size], Any]]
) -> tuple[LoopBody, Any]:
    """One pass over the body, with the views that it read or wrote of each storage."""
    compilation, body = current(), LoopBody(count)
    effects, compilation.accesses = compilation.effects, (accesses := {})  # type: ignore[var-annotated]
    try:
        with body.region.entered():
            for cell, start in starts.items():
                cell.set(start(body.step))
            _require(attempt(partial(step, body.index)) is True and compilation.effects == effects)
    finally:
        compilation.accesses = None
    return body, accesses


def _only_changes(body: LoopBody, reductions: dict[Cell, str]) -> bool:
    changed = {cell: value for cell, value in body.region.after.items() if not isinstance(cell, Storage)}
    return all(cell in reductions or value is UNDEFINED or value is cell.value for cell, value in changed.items())


def _place(body: LoopBody, views: list[tuple[Shape, Shape, list[Size | None]]]) -> Place:
    """Steps are apart if every access is at one position along an axis, which moves with the step."""
    outside, (t,) = Boundary(body.region, Copying.NEVER), sizes.symbols_of(body.step)
    _require(all(source == shape for source, shape, _ in views))
    place, moves = Place(), False
    for axis in range(len(views[0][0])):
        starts = {fixed[axis] for _, _, fixed in views}
        if len(starts) == 1 and (start := starts.pop()) is not None and sizes.nonnegative(start):
            slope, first = sizes.split(start, t)
            if isinstance(slope, int) and outside.is_outside(first):
                place[axis], moves = start, moves or slope != 0
    # Inside another loop, copying whole rows might cost more than the steps touch.
    _require(moves and (len(place) == len(views[0][0]) or not _in_loop()))
    return place


def _emit(
    count: Any,
    step: Any,
    survey: LoopBody,
    places: dict[Storage, Place],
    reductions: dict[Cell, str],
    finals: dict[Cell, Any],
) -> None:
    """Trace the body again, on its own part of each storage and from each reduction's identity, and combine those."""
    (t,) = sizes.symbols_of(survey.step)

    def own_block(storage: Storage, number: Size) -> Tensor:
        storage.place = {axis: sizes.substitute(start, {t: number}) for axis, start in places[storage].items()}
        whole = transpose(storage.value, _order(storage.value, places[storage]))
        return Identity()(Gather(0)(whole, *map(size_value, storage.place.values())))

    def own_start(cell: Cell, _: Size) -> Any:
        return _identity(reductions[cell], cell.value, finals[cell])

    starts: Any = {x: partial(own_block, x) for x in places} | {cell: partial(own_start, cell) for cell in reductions}
    try:
        body, _ = _traced(count, step, starts)
    except Elsewhere:
        raise Dependent from None
    finally:
        for storage in places:
            storage.place = None
    parts = [body.region.after[cell] for cell in reductions]
    _require(
        _only_changes(body, reductions) and {x for x in body.region.after if isinstance(x, Storage)} == set(places)
    )
    _require(all(isinstance(x, NUMBERS) and dtype_of(x) == dtype_of(y) for x, y in zip(parts, finals.values())))
    check_next_step(body.region)
    stacks = body.emit_independent([*(body.region.after[storage] for storage in places), *parts])
    for (storage, place), blocks in zip(places.items(), stacks):
        order, steps = _order(storage.value, place), iota(shape_of(blocks)[0])
        lines = [sizes.split(start, t) for start in place.values()]
        indices = [steps * size_value(slope) + size_value(first) for slope, first in lines]
        whole = scatter(transpose(storage.value, order), blocks, indices, None, unique=True)
        storage.set(Identity()(transpose(whole, map(order.index, range(len(order))))))
    for (cell, name), column in zip(reductions.items(), stacks[len(places) :]):
        cell.set(_combined(name, cell.value, column, finals[cell]))
    for cell, value in body.region.after.items():
        if value is UNDEFINED:
            cell.set(UNDEFINED)


def _emit_in_place(count: Any, step: Any, reductions: dict[Cell, str], finals: dict[Cell, Any]) -> None:
    """Each step also stores its parts, so the loop carries only arrays, and the compiler shares it out.

    That is for steps that write single elements, which would take longer to stack and scatter than to compute.
    """
    starts = {cell: cell.value for cell in reductions}
    columns = {cell: Array.new(full((size_of(count),), 0, dtype_of(finals[cell]))) for cell in reductions}

    def step_alone(number: Tensor) -> bool:
        for cell, name in reductions.items():
            cell.set(_identity(name, starts[cell], finals[cell]))
        step(number)
        for cell, column in columns.items():
            _require(isinstance(cell.value, NUMBERS) and dtype_of(cell.value) == column.dtype)
            column.viewed(column.view.indexed([number])).write(cell.value)
            cell.set(starts[cell])
        return True

    loop(count, step_alone)
    for cell, name in reductions.items():
        cell.set(_combined(name, starts[cell], columns[cell].read(), finals[cell]))


def _identity(name: str, start: Any, like: Any) -> Tensor:
    """What a part starts from. For `max` and `min`, the reduction's own start serves."""
    return _in_type({"add": 0, "mul": 1}.get(name, start), like)


def _combined(name: str, start: Any, parts: Tensor, like: Any) -> Tensor:
    return _in_type(_FOLDS[name](xp.concat([broadcast_to(convert(start, parts.dtype), (1,)), parts])), like)


def _in_type(value: Any, like: Any) -> Tensor:
    x = convert(value, dtype_of(like))
    return weak(x) if is_weak(like) else x


def _order(x: Tensor, place: Place) -> list[int]:
    return [*place, *(axis for axis in range(x.ndim) if axis not in place)]
