"""`x[key]`, `x[key] = value` and `del x[key]`."""

import operator
from functools import partial
from typing import Any

import numpy as np

from cotan._core.dim import Dim
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import BOOL, INT64
from cotan._njit.flow import lists
from cotan._njit.flow.control import branch, fork, resolving
from cotan._njit.flow.iteration import Proxy, collect, known_contents, range_length
from cotan._njit.interpreter.calls import call_method, defines
from cotan._njit.interpreter.operands import from_tensors, operand, to_tensors
from cotan._njit.interpreter.operators import binary, truth
from cotan._njit.interpreter.registry import INDEXERS
from cotan._njit.lines import refuse
from cotan._njit.values import numbers
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import fail, natively, rethrow
from cotan._njit.values.numbers import NUMBERS
from cotan._njit.values.objects import Choice, Dict, List, Range, is_constant, options_of
from cotan._njit.values.views import plus, position, times
from cotan._ops.creation import as_tensor


def _plain_key(key: Any) -> Any:
    """Integers of any width index alike, so a choice among them is settled before the access and not round it."""
    if isinstance(key, tuple):
        return tuple(map(_plain_key, key))
    if isinstance(key, slice):
        return slice(*_plain_key((key.start, key.stop, key.step)))
    if isinstance(key, Choice) and all(map(numbers.is_integer, options_of(key))):
        return fork(key, numbers.as_int)
    return key.read() if isinstance(key, Array) and not key.ndim else key


def _is_basic(item: Any) -> bool:
    if isinstance(item, NUMBERS) and not isinstance(item, Tensor) and numbers.dtype_of(item).kind in "fc":
        fail(IndexError, "only integers, slices, ..., None and integer or boolean arrays are valid indices")
    is_number = isinstance(item, NUMBERS) and numbers.dtype_of(item) != BOOL
    return is_number or item is None or item is ... or isinstance(item, slice)


def _advanced(key: tuple[Any, ...]) -> tuple[Any, ...]:
    items = [to_tensors(item) for item in key]
    return tuple(as_tensor(np.zeros(0, INT64)) if isinstance(x, list | tuple) and not x else x for x in items)


def get_item(container: Any, key: Any) -> Any:
    plain = _plain_key(key)
    item = fork(container, lambda x: resolving(partial(_get_item, x), plain))
    # An array with no axes indexes as its number does, except that NumPy then makes a copy.
    copies = any(isinstance(x, Array) and not x.ndim for x in (key if isinstance(key, tuple) else [key]))
    if copies and isinstance(container, Array) and isinstance(item, Array):
        return Array.new(item.read(), item.in_c_order)
    return item


def _get_item(x: Any, key: Any) -> Any:
    if isinstance(x, Array):
        items = key if isinstance(key, tuple) else (key,)
        if not all(map(_is_basic, items)):
            return from_tensors(x.read()[_advanced(items)], x.in_c_order and not _is_basic(items[0]))
        is_element = len(items) == x.ndim and all(isinstance(item, NUMBERS) for item in items)
        result = x.viewed(x.view.indexed(items, unchecked=is_element))
        return result.read() if is_element else result
    if defines(x, "__getitem__"):
        return call_method(x, "__getitem__", key)
    if isinstance(x, tuple):
        return natively(operator.getitem, x, _known_slice(key)) if isinstance(key, slice) else lists.pick(x, key)
    if isinstance(x, List):
        return lists.sliced(x, key) if isinstance(key, slice) else lists.get(x, key)
    if isinstance(x, Dict):
        return by_key(x, key, lambda known: x.read()[known], lambda: _missing(key))
    if isinstance(x, Range) and not isinstance(key, slice):
        return plus(x.start, times(x.step, position(key, numbers.size_of(range_length(x)))))
    if isinstance(x, Proxy):
        return x.get(key)
    if isinstance(x, np.generic | Tensor) and key in ((), ...):
        return x
    if x is None or isinstance(x, NUMBERS):
        fail(TypeError if x is None or numbers.is_weak(x) else IndexError, "a scalar or None cannot be indexed")
    if id(x) in INDEXERS:
        return INDEXERS[id(x)](key)
    if not is_constant((x, key)):
        refuse(f"cannot index a {type(x).__name__} with this", hint="use an array, a list, a tuple or a dict")
    return from_tensors(natively(operator.getitem, x, key))


def _known_slice(part: slice) -> slice:
    bounds = part.start, part.stop, part.step
    if any(isinstance(bound, Tensor) for bound in bounds):
        refuse("the length of this slice of a tuple depends on data", hint="slice a list or an array")
    return slice(*(int(bound) if isinstance(bound, Dim) else bound for bound in bounds))


def _missing(key: Any) -> Any:
    return rethrow(KeyError(key)) if is_constant(key) else fail(KeyError, "the dict has no such key")


def by_key(mapping: Dict, key: Any, use: Any, otherwise: Any) -> Any:
    """`use(k)` for the key `k` of the dict that equals `key`, which may be data."""
    keys = list(known_contents(mapping))
    if is_constant(key):
        return use(key) if natively(operator.contains, mapping.read(), key) else otherwise()

    def search(at: int) -> Any:
        if at == len(keys):
            return otherwise()
        return branch(truth(binary("eq", key, keys[at])), lambda: use(keys[at]), lambda: search(at + 1))

    return search(0)


def set_item(container: Any, key: Any, value: Any) -> None:
    key = _plain_key(key)
    fork(container, lambda x: resolving(lambda known: _set_item(x, known, value), key))


def _set_item(x: Any, key: Any, value: Any) -> None:
    if isinstance(x, Array):
        _set_elements(x, key if isinstance(key, tuple) else (key,), value)
    elif isinstance(x, List) and isinstance(key, slice):
        _splice(x, key, fork(value, collect))
    elif isinstance(x, List):
        lists.put(x, key, value)
    elif isinstance(x, Dict):
        by_key(x, key, lambda known: x.write(x.read() | {known: value}), lambda: _add_key(x, key, value))
    elif defines(x, "__setitem__"):
        call_method(x, "__setitem__", key, value)
    elif isinstance(x, Proxy):
        x.put(key, value)
    else:
        fail(TypeError, "this object does not support item assignment")


def _set_elements(x: Array, items: tuple[Any, ...], value: Any) -> None:
    if isinstance(value, Choice) and all(isinstance(option, NUMBERS) for option in options_of(value)):
        value = fork(value, lambda option: numbers.stored(option, x.dtype))
    if all(map(_is_basic, items)):
        is_element = len(items) == x.ndim and all(isinstance(item, NUMBERS) for item in items)
        target = x.viewed(x.view.indexed(items, unchecked=is_element))
        fork(value, lambda option: target.write(_assigned(option, is_element)))
    else:
        at = x.read().at[_advanced(items)]
        fork(value, lambda option: x.write(at.set(numbers.stored(_assigned(option, False), x.dtype))))


def _assigned(value: Any, is_element: bool) -> Any:
    if value is None or isinstance(value, str):
        refuse(f"{value!r} is stored in an array of numbers", hint="store a number, such as np.nan")
    value = operand(value)
    if is_element and isinstance(value, Tensor) and value.ndim:
        fail(ValueError, "setting an array element with a sequence")
    return value


def _add_key(mapping: Dict, key: Any, value: Any) -> None:
    if not is_constant(key):
        refuse("a key of this dict depends on data", hint="give it all its keys where it is made, or use an array")
    mapping.write(mapping.read() | {key: value})


def _splice(items: List, part: slice, new: List) -> None:
    """`items[a:b] = new`, as `items[:a] + new + items[max(a, b):]`."""
    if part.step is not None:
        refuse("assignment to a slice of a list with a step", hint="assign its items in a loop")
    result = lists.sliced(items, slice(0 if part.start is None else part.start))
    kept = lists.length(result)
    lists.extend(result, new)
    if part.stop is not None:
        end = numbers.extreme("maximum", lists.length(lists.sliced(items, slice(part.stop))), kept)
        lists.extend(result, lists.sliced(items, slice(end, None)))
    lists.replace(items, result)


def delete_item(container: Any, key: Any) -> None:
    def delete(x: Any) -> None:
        if isinstance(x, Dict):
            rest = lambda known: x.write({k: v for k, v in x.read().items() if k != known})  # noqa: E731
            by_key(x, key, rest, lambda: _missing(key))
        elif defines(x, "__delitem__"):
            call_method(x, "__delitem__", key)
        elif not isinstance(x, List):
            fail(TypeError, "this object does not support item deletion")
        elif isinstance(key, slice):
            _splice(x, key, List([]))
        else:
            at = position(key, numbers.size_of(lists.length(x)))
            _splice(x, slice(at, at + 1), List([]))

    fork(container, delete)
