"""What a `for` runs over, and running over it: as one loop, or step by step where the steps differ in kind."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor
from cotan._ir.errors import UnsupportedError
from cotan._njit.compilation import Bookmark, current
from cotan._njit.flow import lists
from cotan._njit.flow.control import branch, fork, resolving
from cotan._njit.flow.growth import loop
from cotan._njit.flow.layouts import Rows
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import check, fail, natively
from cotan._njit.values.heap import Cell
from cotan._njit.values.numbers import NUMBERS, binary, both, extreme, unary
from cotan._njit.values.objects import Choice, Dict, DictView, Instance, List, Opaque, Range, is_constant, options_of
from cotan._njit.values.views import plus, times

Step = Callable[[Any], Any]  # takes an item, and says whether to go on
MOST_UNROLLED = 64  # steps of a loop that cannot be compiled as one
LISTED = 16  # steps of a comprehension that are unrolled, so that its items can be told apart
_SHORT = 8  # numbers in a tuple or a list; more are run over in a loop


@dataclasses.dataclass(frozen=True)
class Items:
    """`at(i)` for each `i` below `length()`."""

    length: Callable[[], Any]
    at: Callable[[Any], Any]
    unrolls: bool = False
    may_grow: bool = False


class Iterator(Opaque):
    """Items, or a generator, which is a function that gives each item to a `Step`. It can be run over once."""

    def __init__(self, source: Items | Callable[[Step], Any]) -> None:
        super().__init__()
        self.source, self.is_used = source, Cell(False)

    def take(self) -> Items | Callable[[Step], Any]:
        if self.is_used.value is not False:
            refuse("an iterator is used a second time", hint="make it again, or keep its items in a list")
        self.is_used.set(True)
        return self.source


class Proxy(Opaque):
    """An object that is only indexed and run over, such as `x.flat`."""

    def __init__(self, items: Items, get: Callable[[Any], Any], put: Callable[[Any, Any], None]) -> None:
        super().__init__()
        self.items, self.get, self.put = items, get, put


def range_length(numbers: Range) -> Any:
    distance = binary("sub", numbers.stop, numbers.start)
    if type(numbers.step) is not int:
        return extreme("maximum", unary("neg", binary("floordiv", unary("neg", distance), numbers.step)), 0)
    distance, stride = extreme("maximum", distance if numbers.step > 0 else -distance, 0), abs(numbers.step)
    return distance if stride == 1 else binary("floordiv", distance + stride - 1, stride)


def row(array: Array, index: Any) -> Any:
    result = array.viewed(array.view.indexed([index], unchecked=array.ndim == 1))
    return result if result.ndim else result.read()


def source_of(value: Any) -> Items | Callable[[Step], Any]:
    if isinstance(value, Iterator):
        return value.take()
    if isinstance(value, Choice):
        return _chosen_items(value)
    if isinstance(value, Proxy):
        return value.items
    if isinstance(value, Range):
        count = range_length(value)
        return Items(lambda: count, lambda i: plus(value.start, times(i, value.step)))
    if isinstance(value, Array):
        if not value.ndim:
            fail(TypeError, "iteration over a 0-d array")
        return Items(lambda: as_dim(value.shape[0]), partial(row, value))
    if isinstance(value, List):
        unrolls = not isinstance(value.read(), Rows) and _unrolls(value.read())
        return Items(partial(lists.length, value), partial(lists.get, value), unrolls, may_grow=True)
    if isinstance(value, DictView):
        return _entries(value)
    if isinstance(value, Dict):
        value = tuple(known_contents(value))
    elif isinstance(value, NUMBERS):
        fail(TypeError, "a number is not iterable")
    elif not isinstance(value, tuple) or type(value).__iter__ is not tuple.__iter__:
        if not is_constant(value):
            kind = value.kind if isinstance(value, Instance) else type(getattr(value, "value", value))
            refuse(f"cannot iterate over a {kind.__name__}", hint="use a range, an array, a list or a tuple")
        value = natively(tuple, value)
    return Items(lambda: len(value), partial(lists.pick, value), _unrolls(value))


def _entries(view: DictView) -> Items:
    """Each is read when its turn comes, as an earlier step may have assigned it."""

    def entries(method: str, mapping: Dict) -> tuple[Any, ...]:
        return tuple(getattr(known_contents(mapping), method)())

    def now() -> Items:
        return items_of(resolving(entries, view.method, view.mapping))

    first = now()
    return Items(first.length, lambda i: now().at(i), first.unrolls)


def _chosen_items(choice: Choice) -> Items:
    if any(isinstance(option, Iterator) for option in options_of(choice)):
        refuse("which iterator this is depends on data", hint="choose between the sequences, or between two loops")
    return Items(
        lambda: fork(choice, lambda option: items_of(option).length()),
        lambda i: fork(choice, lambda option: items_of(option).at(i)),
        may_grow=any(isinstance(option, List) for option in options_of(choice)),
    )


def known_contents(mapping: Dict | Any) -> dict[Any, Any]:
    if not isinstance(contents := mapping.read(), dict):
        refuse("the keys of this dict depend on data", hint="give it all its keys where it is made, or use an array")
    return contents


def _unrolls(items: Any) -> bool:
    return len(items) <= _SHORT or not all(isinstance(x, NUMBERS) for x in items)


def items_of(value: Any) -> Items:
    source = source_of(value)
    if not isinstance(source, Items):
        refuse("a generator can only be run from start to end", hint="put list(...) round it")
    return source


def for_each(iterable: Any, step: Step, unroll_up_to: int = 1) -> None:
    items = source_of(iterable)
    if not isinstance(items, Items):
        items(step)
        return
    count = items.length()
    if isinstance(count, int) and (items.unrolls or count <= unroll_up_to):
        _unrolled(items, step)
    elif isinstance(count, int) and count <= MOST_UNROLLED:
        or_else(partial(_looped, items, step), partial(_unrolled, items, step))
    else:
        _looped(items, step)


def _looped(items: Items, step: Step, first: int = 0, starts: Any = True) -> None:
    if not items.may_grow and not first:
        loop(items.length(), lambda i: step(items.at(i)))
        return

    def checked(i: Tensor) -> Any:
        return both(step(items.at(plus(i, first))), binary("lt", i + (first + 1), items.length()))

    loop(None, checked, both(starts, binary("lt", first, items.length())))


def _unrolled(items: Items, step: Step) -> None:
    start, goes_on = Bookmark(), True
    for at in itertools.count():
        start.come_back()
        if not isinstance(count := items.length(), int):
            return _looped(items, step, at, goes_on)
        if at >= count or goes_on is False:
            return
        with current().along(at):
            goes_on = branch(goes_on, lambda at=at: step(items.at(at)), lambda: False)  # type: ignore[misc]


def or_else(first: Callable[[], Any], second: Callable[[], Any]) -> None:
    """Trace `second` if `first` cannot be compiled. A loop changes nothing until it has been traced in full."""
    start = Bookmark()
    try:
        first()
    except (UnsupportedError, TypeError):
        start.rewind()
        second()


def collect(iterable: Any) -> List:
    """`list(iterable)`."""
    if isinstance(iterable, List):
        return lists.sliced(iterable, slice(None))
    if isinstance(iterable, tuple):
        return List(list(iterable))
    if isinstance(iterable, Array) and iterable.ndim == 1 and not _is_short(iterable.shape[0]):
        return List(lists.of_vector(iterable.read(), is_weak=False))
    result = List([])

    def keep(item: Any) -> bool:
        lists.append(result, item)
        return True

    for_each(iterable, keep, LISTED)
    return result


def _is_short(count: Any) -> bool:
    return isinstance(count, int) and count <= _SHORT


def unpacked(value: Any, count: int | None = None) -> list[Any]:
    """All the items, for `a, b = value` (with `count`) or `f(*value)`."""
    source = source_of(value)
    if not isinstance(source, Items):
        source = items_of(collect(Iterator(source)))
    if count is not None:
        check(binary("eq", source.length(), count), ValueError, f"the number of values to unpack is not {count}")
    elif isinstance(count := source.length(), Tensor):
        refuse("the number of items here depends on data", hint="keep them in a list or an array")
    return [source.at(at) for at in range(count)]
