"""`switch` and `loop` for functions that take no arguments, and may write to any cell or return any value.

Each traces its code in a region, which logs what it wrote. Those cells, and no others, pass through the op.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from typing import Any

from cotan._core.tensor import Tensor, shape_of
from cotan._ir import errors
from cotan._njit.compilation import Bookmark, Region, current, now
from cotan._njit.flow.layouts import Boundary, Copying, Layout, survives_retracing, unify
from cotan._njit.flow.ops import Carry, LoopBody, emit_branch
from cotan._njit.flow.packing import (
    Aliasing,
    Packer,
    Slot,
    Unpacker,
    blocks,
    find_aliasing,
    new_inputs,
    record_aliasing,
)
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Storage
from cotan._njit.values.errors import Unreachable, rethrow
from cotan._njit.values.heap import AliasMatters, Cell, Mutable
from cotan._njit.values.objects import UNDEFINED, Choice, List, options_of
from cotan._ops.movement import Identity, full

Thunk = Callable[[], Any]
ENDED = object()  # the result of a path that raises
_MOST_PASSES = 12
# cotan raises these while tracing where NumPy would raise them when it runs.
_AT_RUN_TIME = (errors.ShapeError, errors.OutOfRangeError, errors.ArgumentError, errors.LinAlgError, OverflowError)


def attempt(code: Thunk) -> Any:
    """Trace a path to its end, which may be an exception."""
    try:
        try:
            return code()
        except _AT_RUN_TIME as error:
            if isinstance(error, errors.ShapeError) and current().inputs.history.has_unit:
                refuse("a symbolic size is 1, and may have to broadcast", hint="compile for its value")
            rethrow(error)
    except Unreachable:
        return ENDED


class Join(Bookmark):
    """A place in the user's code where paths meet."""

    def __init__(self, copying: Copying) -> None:
        super().__init__()
        self.born = now()
        self.copying = Copying.NEVER if self.node in self.compilation.tagged_joins else copying
        self.adopted: dict[Region, dict[Storage, None]] = {}

    def boundary(self, region: Region | None) -> Boundary:
        """Where a branch must keep aliases, the arrays that it made leave it as they are, each in its own result."""
        if region is None or region.is_loop or self.copying != Copying.NEVER:
            return Boundary(region, self.copying)
        return Boundary(region, self.copying, self.adopted.setdefault(region, {}))

    def pack(self, region: Region | None, layouts: dict[Any, Layout]) -> tuple[list[Tensor], Aliasing]:
        """What the cells hold now."""
        packer = Packer(self.boundary(region))
        tensors = [x for cell, layout in layouts.items() for x in packer.pack(layout, cell.value, _slot(cell))]
        for cell in layouts if packer.has_repeats else ():
            if isinstance(cell, List):
                cell.may_repeat = True
        aliasing = find_aliasing(packer, self.node)
        if region is None or region.is_loop:  # what an earlier pass over the body made is gone
            gone = {other for _, other in aliasing if isinstance(other, Mutable) and other.born > self.born}
            aliasing = {(slot, other): why for (slot, other), why in aliasing.items() if other not in gone}
        return tensors, aliasing

    def unpack(self, tensors: Sequence[Tensor], layouts: dict[Any, Layout], aliasing: Aliasing) -> None:
        unpacker = Unpacker(tensors)
        for cell, layout in layouts.items():
            cell.set(unpacker.unpack(layout, _slot(cell)))
        record_aliasing(unpacker, aliasing, {(cell, "items"): cell.items for cell in layouts if isinstance(cell, List)})

    def take_results(
        self, results: Sequence[Tensor], storages: Sequence[Storage], layouts: dict[Any, Layout], aliasing: Aliasing
    ) -> None:
        """The results of the op are the contents of the storages, and then the other cells, packed."""
        for storage, x in zip(storages, results):
            storage.set(Identity()(x))
        self.unpack(results[len(storages) :], layouts, aliasing)


def _slot(cell: Cell) -> Slot:
    return cell, "*"


def _merge(aliasing: Aliasing, more: Aliasing) -> Aliasing:
    return aliasing | {pair: joins | aliasing.get(pair, joins) for pair, joins in more.items()}


def branch(condition: Any, on_true: Thunk, on_false: Thunk = lambda: None) -> Any:
    if not isinstance(condition, Tensor):
        return on_true() if condition else on_false()
    return switch(condition, [on_false, on_true])


def fork(value: Any, use: Callable[[Any], Any]) -> Any:
    """`use(value)`, once for each option if it is a `Choice`."""
    if not isinstance(value, Choice):
        return use(value)
    compilation, tag = current(), value.tag._data

    def arm(number: int) -> Any:
        if value.options[number] is UNDEFINED:
            raise Unreachable
        outer, compilation.assumed = compilation.assumed, compilation.assumed | {tag: number}
        try:
            with compilation.along(number):
                return fork(value.options[number], use)
        finally:
            compilation.assumed = outer

    if tag in compilation.assumed:
        return arm(compilation.assumed[tag])
    if len(options := options_of(value)) == 1:
        return fork(options[0], use)
    return switch(value.tag, [partial(arm, number) for number in range(len(value.options))])


def switch(tag: Tensor, arms: Sequence[Thunk]) -> Any:
    """`arms[tag]()`.

    if c: x = 1; a[0] = x
    else: x = 2.5               becomes      a, x = branch(c, [(a, 2.5), (a.at[0].set(1), 1.0)])
    """
    join, result = Join(Copying.IF_ONE_IS_NEW), Cell(UNDEFINED)
    regions: list[Region] = []
    alive: dict[Region, dict[Any, Any]] = {}  # the arms that do not always raise, with what each made stale
    for arm in arms:
        regions.append(region := Region())
        if len(regions) == len(arms) and not alive:  # all the others raise, so this one is traced below, in line
            alive[region] = {}
            break
        with region.entered():
            if (value := attempt(arm)) is not ENDED:
                result.set(value)
                alive[region] = join.compilation.stale
        join.rewind()
    if len(alive) > 1:
        _merge_arms(join, tag, regions, alive)
        return result.value
    # There is nothing to merge, and what is known in the one arm stays known after it.
    emit_branch(tag, [(Region() if region in alive else region, []) for region in regions])
    if not alive:
        raise Unreachable
    return arms[regions.index(next(iter(alive)))]()


def _merge_arms(join: Join, tag: Tensor, regions: Sequence[Region], alive: dict[Region, dict[Any, Any]]) -> None:
    """Emit the branch. Each cell that an arm wrote becomes a result, in a layout that holds it for every arm."""
    written = list({cell: None for region in alive for cell in region.after})
    storages = [cell for cell in written if isinstance(cell, Storage)]
    described = []
    for region in alive:
        with region.logging():
            boundary = join.boundary(region)
            described.append({cell: boundary.describe(cell.value) for cell in written if not isinstance(cell, Storage)})
    widen = partial(unify, copying=join.copying)
    layouts = {cell: reduce(widen, [x[cell] for x in described]) for cell in described[0]}
    outputs, aliasing = [], Aliasing()
    for region in regions:
        if region not in alive:
            _leave_undefined(region, layouts)
        join.compilation.stale = alive.get(region, join.stale)
        with region.entered():
            tensors, more = join.pack(region, layouts)
            made = [x.value if own is region else _blank(x, own) for own, them in join.adopted.items() for x in them]
            outputs.append((region, [*(storage.value for storage in storages), *made, *tensors]))
        aliasing = _merge(aliasing, more)
    join.compilation.stale = reduce(dict.__or__, alive.values())
    storages += [storage for them in join.adopted.values() for storage in them]
    join.take_results(emit_branch(tag, outputs), storages, layouts, aliasing)


def _leave_undefined(region: Region, layouts: dict[Any, Layout]) -> None:
    """A region that always raises may give anything for these cells."""
    region.before, region.after = {cell: cell.value for cell in layouts}, dict.fromkeys(layouts, UNDEFINED)


def _blank(storage: Storage, region: Region) -> Tensor:
    boundary = Boundary(region, Copying.NEVER)
    return full([n if boundary.is_outside(n) else 0 for n in shape_of(storage.value)], 0, storage.value.dtype)


def loop(count: Any, step: Callable[[Tensor], Any], starts: Any = True) -> None:
    """Run `step(i)` for `i` in `range(count)`, or without end for None, for as long as it returns true.

        best = None                                          pass 1: `best` enters as None, and leaves as a float
        for v in x:                                          pass 2: it enters as None or a float, and leaves as a float
            best = v if best is None else max(best, v)       which that holds, so the loop carries a tag and a float

    The first pass takes every cell to stay as it is. Those that did not are widened, and the body is traced again,
    until a pass ends with what it began with. A storage never changes its type, so it needs no second pass. An inner
    loop starts from what it found last time, which keeps a nest from taking passes exponential in its depth.
    """
    join = Join(Copying.ALWAYS)
    compilation = join.compilation
    widen = partial(unify, copying=join.copying)
    outside, place = Boundary(None, join.copying), (compilation.path, join.node)
    remembered = {compilation.variables[name]: layout for name, layout in compilation.carried.get(place, {}).items()}
    layouts = {cell: widen(outside.describe(cell.value), layout) for cell, layout in remembered.items()}
    aliasing = Aliasing()
    for _ in range(_MOST_PASSES):
        join.rewind()
        read = {cell: layout for cell, layout in layouts.items() if cell.value is not UNDEFINED}
        aliasing = _merge(aliasing, join.pack(None, read)[1])
        body = LoopBody(count)
        region = body.region
        with region.entered():
            inputs = {cell: new_inputs(region, layout) for cell, layout in read.items()}
            join.unpack([x for part in inputs.values() for x in part], read, aliasing)
            goes_on = attempt(partial(step, body.index))
        join.come_back()
        if goes_on is ENDED:
            goes_on = False
            _leave_undefined(region, layouts)
        before = {cell: outside.describe(cell.value) for cell in region.after if not isinstance(cell, Storage)}
        with region.logging():
            ends = {cell: Boundary(region, join.copying).describe(cell.value) for cell in before}
        changed = [cell for cell in before if cell in layouts or ends[cell] != before[cell] or blocks(before[cell])]
        layouts = layouts | {cell: widen(layouts.get(cell, before[cell]), ends[cell]) for cell in changed}
        if any(layout != read.get(cell) and cell.value is not UNDEFINED for cell, layout in layouts.items()):
            aliasing = Aliasing()
            continue
        with region.entered():
            following, more = join.pack(region, layouts)
        new_pairs = more.keys() - aliasing.keys()  # a slot starts with its cell
        aliasing = _merge(aliasing, more)
        if not any(slot[0] in read for slot, _ in new_pairs):
            break
    else:
        refuse("a variable has another type at every step of this loop", hint="use a list or an array, not a tuple")
    compilation.carried[place] = {
        cell.name: layout for cell, layout in layouts.items() if cell.name is not None and survives_retracing(layout)
    }
    check_next_step(region)

    after, compilation.stale = compilation.stale, join.stale  # the loop starts from the cells as they were
    first = join.pack(None, layouts)[0]
    compilation.stale = after
    heads = [x for cell, layout in layouts.items() for x in inputs.get(cell) or new_inputs(region, layout)]
    storages = [cell for cell in region.after if isinstance(cell, Storage)]
    carries = [Carry(storage.value, storage.value, region.after[storage]) for storage in storages]
    results = body.emit([*carries, *map(Carry, first, heads, following)], starts, goes_on)
    join.take_results(results, storages, layouts, aliasing)


def check_next_step(region: Region) -> None:
    """What went stale late in one step must not be used early in the next."""
    for value, joins in current().stale.items():
        if value.born < region.born < value.last_use:
            raise AliasMatters(joins)


def resolving(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function` with no `Choice` among its arguments, or in the tuples and slices among them."""
    everything = args, tuple(kwargs.values())
    found = _first_choice(everything)
    if found is None:
        return function(*args, **kwargs)

    def use(option: Any) -> Any:
        positional, keywords = _substituted(everything, found, option)
        return resolving(function, *positional, **dict(zip(kwargs, keywords)))

    return fork(found, use)


def _first_choice(value: Any) -> Choice | None:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple):
        return next(filter(None, map(_first_choice, value)), None)
    return value if isinstance(value, Choice) else None


def _substituted(value: Any, choice: Hashable, option: Any) -> Any:
    if isinstance(value, slice):
        return slice(*_substituted((value.start, value.stop, value.step), choice, option))
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_substituted(x, choice, option) for x in value])
    return option if value is choice else value
