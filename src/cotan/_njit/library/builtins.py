"""Python's builtins, and the few functions of `functools`, `itertools` and `operator` that numerical code uses."""

import functools
import heapq
import itertools
import operator
import warnings
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from cotan._core.dim import Dim
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import INT64
from cotan._njit.boundary.effects import perform
from cotan._njit.compilation import current
from cotan._njit.flow import lists
from cotan._njit.flow.control import branch, fork
from cotan._njit.flow.iteration import Items, Iterator, collect, items_of, source_of, unpacked
from cotan._njit.interpreter import operators
from cotan._njit.interpreter.attributes import get_attribute
from cotan._njit.interpreter.calls import class_of, defines
from cotan._njit.interpreter.expressions import BINARY
from cotan._njit.interpreter.operators import truth
from cotan._njit.interpreter.registry import implements
from cotan._njit.interpreter.strings import text
from cotan._njit.interpreter.subscripts import get_item, set_item
from cotan._njit.library import prelude
from cotan._njit.library.support import interpreted, scalar
from cotan._njit.lines import refuse
from cotan._njit.values import numbers
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import check, fail, natively
from cotan._njit.values.numbers import as_int, dtype_of
from cotan._njit.values.objects import (
    Dict,
    DictView,
    Foreign,
    Function,
    Instance,
    Intrinsic,
    List,
    ParallelRange,
    Partial,
    Range,
    Text,
    is_constant,
)
from cotan._njit.values.views import plus


def prange(*args: Any) -> range:
    """A `range` whose steps `njit` may share among threads.

    The steps may add to or multiply a variable, or take its `max` or `min`. Such a reduction may be reordered, and
    gives the same bits for any number of threads. Each array that is written must be touched only at the step's own
    index along some axis. Any other loop runs in order, so it cannot race.

    Args:
        *args: Those of `range`.

    Returns:
        Outside `njit`, the plain `range`.

    Example:
        >>> @ct.njit
        ... def sum_of_squares(x):
        ...     total = 0.0
        ...     for i in ct.prange(len(x)):
        ...         for value in x[i]:
        ...             total += value**2
        ...     return total
        >>> print(sum_of_squares(np.ones((100, 50))))
        5000.0
    """
    return range(*args)


def _range(kind: type[Range], *args: Any) -> Range:
    if not 1 <= len(args) <= 3:
        fail(TypeError, f"range expected 1 to 3 arguments, got {len(args)}")
    bounds = [as_int(scalar(x)) for x in args]
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    check(numbers.truth(step), ValueError, "range() arg 3 must not be zero")
    return kind(start, stop, step)


implements(range)(partial(_range, Range))
implements(prange, "numba:prange")(partial(_range, ParallelRange))


def _extreme(name: str, *args: Any, **options: Any) -> Any:
    """The first of the best, by `<` or `>` alone, so a NaN stays if it comes first."""
    if len(args) == 1 and isinstance(args[0], tuple) and args[0] and not options:
        args = args[0]
    elif len(args) == 1 or options:
        is_better = Intrinsic(partial(operators.binary, name))
        return interpreted(prelude.extreme)(is_better, args[0] if len(args) == 1 else args, **options)

    def better(a: Any, b: Any) -> Any:
        if all(numbers.is_weak(x) and dtype_of(x) == INT64 for x in (a, b)):
            return numbers.extreme("minimum" if name == "lt" else "maximum", a, b)
        return branch(truth(operators.binary(name, b, a)), lambda: b, lambda: a)

    return reduce(better, args)


@implements(zip, takes_choices=True)
def _zip(*iterables: Any, strict: bool = False) -> Iterator:
    columns = [items_of(x) for x in iterables]
    if strict:
        for a, b in itertools.pairwise(columns):
            check(numbers.binary("eq", a.length(), b.length()), ValueError, "zip() arguments differ in length")

    def length() -> Any:
        return reduce(partial(numbers.extreme, "minimum"), [column.length() for column in columns] or [0])

    def at(index: Any) -> tuple[Any, ...]:
        return tuple(column.at(index) for column in columns)

    return Iterator(Items(length, at, any(x.unrolls for x in columns), any(x.may_grow for x in columns)))


def _map(function: Any, *columns: Any) -> Iterator:
    is_one = len(columns) == 1
    return interpreted(prelude.mapped)(function, columns[0] if is_one else _zip(*columns), is_one)


@implements(enumerate, takes_choices=True)
def _enumerate(iterable: Any, start: Any = 0) -> Iterator:
    items, first = source_of(iterable), fork(start, as_int)
    if not isinstance(items, Items):
        return interpreted(prelude.numbered)(Iterator(items), first)
    return Iterator(Items(items.length, lambda i: (plus(i, first), items.at(i)), items.unrolls, items.may_grow))


@implements(reversed, takes_choices=True)
def _reversed(sequence: Any) -> Iterator:
    if isinstance(sequence, Iterator):
        fail(TypeError, "an iterator is not reversible")
    items = items_of(sequence)
    count = items.length()
    return Iterator(Items(lambda: count, lambda i: items.at(count - 1 - i), items.unrolls))


@implements(itertools.product, takes_choices=True)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    factors = [x if isinstance(x, Range | tuple) else collect(x) for x in iterables] * operator.index(repeat)
    return interpreted(prelude.combinations_of)(*factors) if factors else ((),)


@implements(dict)
def new_dict(pairs: Any = (), /, **named: Any) -> Dict:
    result = Dict(dict(pairs.read()) if isinstance(pairs, Dict) else {})
    for pair in [*(() if isinstance(pairs, Dict) else unpacked(pairs)), *named.items()]:
        set_item(result, *unpacked(pair, 2))
    return result


@implements(sorted)
def sorted_list(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> List:
    items = collect(iterable)
    keys = items if key is None else collect(_map(key, items))
    if isinstance(known := keys.read(), list) and is_constant((known, reverse)):
        order = natively(sorted, range(len(known)), key=known.__getitem__, reverse=reverse)
        return List([lists.get(items, at) for at in order])
    order = interpreted(prelude.sorting_order)(keys, reverse).read()
    return lists.rearranged(items, lambda column: column[order])


def _type(value: Any) -> Any:
    if isinstance(value, Tensor | Dim):
        dtype = dtype_of(value)
        return type(dtype.type(0).item()) if numbers.is_weak(value) else dtype.type
    if isinstance(value, Foreign | Instance):
        return class_of(value)
    kinds = {Array: np.ndarray, List: list, Dict: dict, Range: range, Text: str, Function: type(prange)}
    if type(value) not in kinds and not isinstance(value, tuple | slice) and not is_constant(value):
        refuse("the type of this value is not known", hint="test another value, or pass a flag")
    return kinds.get(type(value), type(value))


@implements(hasattr)
def _hasattr(value: Any, name: str) -> bool:
    if isinstance(value, Foreign):
        return current().inputs.get(value.read, f"hasattr(@, {name!r})")
    is_own = isinstance(value, Instance) and name in value.read()
    is_found = is_own or hasattr(value if is_constant(value) else _type(value), name)
    if not is_found and defines(value, "__getattr__"):
        refuse("hasattr() of an object whose class has __getattr__", hint="pass a flag")
    return is_found


@implements(getattr)
def _getattr(value: Any, name: str, *default: Any) -> Any:
    return default[0] if default and not _hasattr(value, name) else get_attribute(value, name)


@implements(print, takes_choices=True)
def _print(*values: Any, **options: Any) -> None:
    if options.get("file") is not None:
        refuse("print to a file", hint="print to the standard output, or return the values")
    perform(lambda given: print(*given[0], **given[1]), (values, options))


@implements(warnings.warn)
def _warn(message: Any, category: Any = None, **_: Any) -> None:
    perform(lambda given: warnings.warn(given[0], given[1], stacklevel=1), (message, category))


def _constants_only(function: Any, *args: Any) -> Any:
    args = tuple(tuple(unpacked(x)) if isinstance(x, List | Range | Iterator | DictView) else x for x in args)
    if not is_constant(args):
        refuse(f"{function.__name__}() of a value that depends on data", hint="use arrays and numbers")
    return natively(function, *args)


_SIMPLE: dict[Any, Callable[..., Any]] = {
    abs: partial(operators.unary, "abs"),
    all: interpreted(prelude.all_of),
    any: interpreted(prelude.any_of),
    callable: lambda x: isinstance(x, Partial | Intrinsic) or "__call__" in dir(_type(x)),
    divmod: lambda a, b: (operators.binary("floordiv", a, b), operators.binary("mod", a, b)),
    filter: interpreted(prelude.filtered),
    isinstance: lambda x, kinds: natively(issubclass, _type(x), kinds),
    iter: lambda x: Iterator(source_of(x)),
    len: operators.length,
    list: lambda items=(): collect(items),
    map: _map,
    next: interpreted(prelude.first_of),
    slice: slice,
    tuple: lambda items=(): tuple(unpacked(items)),
    type: _type,
    functools.partial: lambda function, *args, **named: Partial(function, args, tuple(named.items())),
    functools.reduce: interpreted(prelude.reduced),
    heapq.heapify: interpreted(prelude.make_heap),
    heapq.heappop: interpreted(prelude.heap_pop),
    heapq.heappush: interpreted(prelude.heap_push),
    heapq.heappushpop: interpreted(prelude.heap_push_pop),
    heapq.heapreplace: interpreted(prelude.heap_replace),
    operator.getitem: get_item,
    operator.index: as_int,
    operator.neg: partial(operators.unary, "neg"),
    operator.not_: lambda x: numbers.negation(truth(x)),
    **{getattr(operator, name): partial(operators.binary, name) for name in BINARY.values()},
    **{function: partial(text, function) for function in (str, repr, format)},
    **{function: partial(_constants_only, function) for function in (bin, chr, frozenset, hex, issubclass, ord)},
    set: partial(_constants_only, frozenset),
}
for _function, _stand_in in _SIMPLE.items():
    implements(_function, takes_choices=_function in (all, any, filter, iter, map))(_stand_in)
implements(sum, takes_choices=True)(interpreted(prelude.total))
implements(min, takes_choices=True)(partial(_extreme, "lt"))
implements(max, takes_choices=True)(partial(_extreme, "gt"))
