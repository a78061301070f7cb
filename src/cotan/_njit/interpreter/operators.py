"""Python's operators, and its test for truth, on any values."""

import operator
from functools import partial
from typing import Any

import numpy as np

from cotan._array.products import matmul
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import BOOL
from cotan._ir.sizes import product
from cotan._njit.compilation import OUTSIDE, current
from cotan._njit.flow import lists
from cotan._njit.flow.control import branch, fork, resolving
from cotan._njit.flow.iteration import (
    Iterator,
    Proxy,
    collect,
    for_each,
    items_of,
    known_contents,
    range_length,
    unpacked,
)
from cotan._njit.flow.layouts import Rows
from cotan._njit.interpreter.attributes import refuse_change_of_set
from cotan._njit.interpreter.calls import call_method, defines
from cotan._njit.interpreter.operands import are_in_c_order, from_tensors, operand
from cotan._njit.interpreter.strings import text
from cotan._njit.lines import refuse
from cotan._njit.values import numbers
from cotan._njit.values.arrays import Array, with_known_units
from cotan._njit.values.errors import check, fail, natively
from cotan._njit.values.heap import AliasMatters, Cell, Mutable
from cotan._njit.values.numbers import COMPARISONS, NUMBERS, both, negation
from cotan._njit.values.objects import Dict, DictView, Foreign, Instance, List, Range, Text, is_constant
from cotan._njit.values.views import times
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor
from cotan._ops.movement import broadcast_to, reshape

_SEQUENCES = (tuple, List, Range)
_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def truth(value: Any) -> Any:
    """`bool(value)`: a bool, or a tensor of one."""
    return fork(value, _truth)


def _truth(value: Any) -> Any:
    if isinstance(value, NUMBERS):
        return numbers.truth(value)
    if isinstance(value, Array):
        message = "the truth value of an array that has not exactly one element is ambiguous"
        check(numbers.binary("eq", size(value), 1), ValueError, message)
        return numbers.truth(reshape(conform(value.read(), (1,) * value.ndim, "bool"), ()))
    if defines(value, "__bool__"):
        return truth(call_method(value, "__bool__"))
    if isinstance(value, (*_SEQUENCES, Dict, DictView)) or defines(value, "__len__"):
        return truth(length(value))
    if isinstance(value, Text):
        refuse("a string that depends on data is tested", hint="test the numbers that it is made of")
    return bool(value) if is_constant(value) else True


def size(array: Array) -> Any:
    return as_dim(product(array.shape))


def length(value: Any) -> Any:
    if isinstance(value, Array) and value.ndim:
        return as_dim(value.shape[0])
    if isinstance(value, List):
        return lists.length(value)
    if isinstance(value, Range):
        return range_length(value)
    if isinstance(value, Proxy | DictView):
        return items_of(value).length()
    if defines(value, "__len__"):
        return call_method(value, "__len__")
    if isinstance(value, Dict):
        return len(known_contents(value))
    if isinstance(value, tuple) or is_constant(value):
        return natively(len, value)
    if isinstance(value, Text):
        refuse("the length of a string that depends on data", hint="only print it or raise it")
    fail(TypeError, "this object has no len()")


def unary(name: str, value: Any) -> Any:
    def apply(x: Any) -> Any:
        if isinstance(x, Array):
            return from_tensors(numbers.unary(name, x.read()), x.in_c_order)
        if defines(x, f"__{name}__"):
            return call_method(x, f"__{name}__")
        return numbers.unary(name, x) if isinstance(x, NUMBERS) else _on_constants(name, x)

    return fork(value, apply)


def binary(name: str, a: Any, b: Any) -> Any:
    """`operator.<name>(a, b)`."""
    if isinstance(a, tuple) or isinstance(b, tuple):  # their items stay as they are
        return fork(a, lambda x: fork(b, lambda y: _binary(name, x, y)))
    return resolving(_binary, name, a, b)


def _binary(name: str, a: Any, b: Any) -> Any:
    if isinstance(a, NUMBERS) and isinstance(b, NUMBERS) and name != "matmul":
        return numbers.binary(name, a, b)
    if (result := _by_methods(name, a, b)) is not NotImplemented:
        return result
    if isinstance(a, Foreign | Instance) or isinstance(b, Foreign | Instance):
        return _on_objects(name, a, b)
    if isinstance(a, str | Text) or isinstance(b, str | Text):
        return _on_text(name, a, b)
    repeats = name == "mul" and not isinstance(a, Array) and not isinstance(b, Array)
    are_operands = all(isinstance(x, (Array, *NUMBERS, *_SEQUENCES)) for x in (a, b))
    if (_is_numpys(a) or _is_numpys(b)) and are_operands and not repeats:
        return from_tensors(on_arrays(name, a, b), name == "matmul" or are_in_c_order(a, b))
    if isinstance(a, tuple | List) or isinstance(b, tuple | List):
        return _on_sequences(name, a, b)
    if name in ("eq", "ne") and any(isinstance(x, NUMBERS) for x in (a, b)) and any(map(is_constant, (a, b))):
        return getattr(operator, name)(a, b) if is_constant((a, b)) else name == "ne"
    return _on_constants(name, a, b)


def _is_numpys(value: Any) -> bool:
    return isinstance(value, Array) or (isinstance(value, NUMBERS) and not numbers.is_weak(value))


def on_arrays(name: str, a: Any, b: Any) -> Tensor:
    x, y = operand(a), operand(b)
    if name == "matmul":
        return matmul(x, y)
    if isinstance(x, Tensor) and isinstance(y, Tensor) and x.ndim and y.ndim:
        x, y = with_known_units(x, shape_of(y)), with_known_units(y, shape_of(x))
    return numbers.binary(name, x, y)


def _on_constants(name: str, *operands: Any) -> Any:
    if is_constant(operands):
        return from_tensors(natively(getattr(operator, name), *operands))
    if any(x is None for x in operands) and name not in ("eq", "ne"):
        fail(TypeError, f"unsupported operand type for {name}: 'NoneType'")
    refuse(f"the operator `{name}` is not available for these values", hint="use numbers, arrays, tuples or lists")


def _by_methods(name: str, a: Any, b: Any) -> Any:
    """`a.__add__(b)`, then `b.__radd__(a)`, and their like, where the user's classes define them."""
    attempts = [(a, name, b)]
    # A tuple of its own class takes a named tuple as it is, and so does NumPy unless it is told to give way.
    gives_way = hasattr(type(b), "__array_ufunc__") or hasattr(type(b), "__array_priority__")
    if not isinstance(b, tuple) or not (type(a) is type(b) or (_is_numpys(a) and not gives_way)):
        attempts.append((b, _REFLECTED.get(name, f"r{name}"), a))
    for value, operation, other in attempts:
        method = f"__{operation.rstrip('_')}__"
        if defines(value, method) and (result := call_method(value, method, other)) is not NotImplemented:
            return result
    return NotImplemented


def _on_objects(name: str, a: Any, b: Any) -> Any:
    """What is left when their classes have no method for it."""
    if isinstance(a, Array) or isinstance(b, Array) or (isinstance(a, str) and name == "mod"):
        refuse(f"the operator `{name}` is not available for this object", hint="apply it to the object's attributes")
    if name == "ne":
        return negation(truth(_binary("eq", a, b)))
    return _is_same(a, b) if name == "eq" else fail(TypeError, f"unsupported operand types for {name}")


def _on_text(name: str, a: Any, b: Any) -> Any:
    if is_constant((a, b)):
        return natively(getattr(operator, name), a, b)
    if name in ("add", "mod", "mul"):
        return text(getattr(operator, name), a, b)
    if name in ("eq", "ne") and not any(isinstance(x, Text | Array) for x in (a, b)):
        return name == "ne"
    refuse("a string that depends on data is compared", hint="compare the numbers that it is made of")


def _on_sequences(name: str, a: Any, b: Any) -> Any:
    are_alike = all(isinstance(x, tuple) for x in (a, b)) or all(isinstance(x, List) for x in (a, b))
    if name == "mul":
        return _repeated(*((a, b) if isinstance(a, tuple | List) else (b, a)))
    if name in COMPARISONS and are_alike:
        return _compared(name, unpacked(a), unpacked(b))
    if name in ("eq", "ne"):
        return name == "ne"
    if name != "add" or not are_alike:
        fail(TypeError, f"unsupported operand types for {name}")
    if isinstance(a, tuple):
        return (*a, *b)
    lists.extend(result := lists.sliced(a, slice(None)), b)
    return result


def _repeated(items: tuple[Any, ...] | List, count: Any) -> Any:
    count = numbers.as_int(count)
    if isinstance(items, tuple):
        return tuple(items) * operator.index(count)
    contents = items.read()
    if not isinstance(contents, Rows) and isinstance(count, int) and count * len(contents) <= 64:
        return List(contents * count)
    copies = numbers.size_of(numbers.extreme("maximum", count, 0))

    def tiled(x: Tensor) -> Tensor:
        return reshape(broadcast_to(x, (copies, *shape_of(x))), (times(copies, shape_of(x)[0]), *shape_of(x)[1:]))

    return lists.rearranged(items, tiled)


def _compared(name: str, a: list[Any], b: list[Any]) -> Any:
    """Lexicographic order."""
    if not a or not b or (name in ("eq", "ne") and len(a) != len(b)):
        return getattr(operator, name)(len(a), len(b))
    decided = (lambda: name == "ne") if name in ("eq", "ne") else lambda: truth(binary(name, a[0], b[0]))
    return branch(truth(binary("eq", a[0], b[0])), lambda: _compared(name, a[1:], b[1:]), decided)


def in_place(name: str, target: Any, other: Any) -> Any:
    """The value that `target` has after `target += other`, and its like."""

    def apply(x: Any) -> Any:
        if isinstance(x, Array):
            fork(other, lambda y: store_result(x, as_tensor(on_arrays(name, x, y))))
        elif isinstance(x, List) and name == "add":
            lists.extend(x, fork(other, collect))
        elif isinstance(x, List) and name == "mul":
            lists.replace(x, _repeated(x, other))
        elif isinstance(x, frozenset) and (read := current().inputs.origin(x)) and isinstance(read.value, set):
            refuse_change_of_set()
        elif defines(x, method := f"__i{name.rstrip('_')}__"):
            return call_method(x, method, other)
        else:
            return binary(name, x, other)
        return x

    return fork(target, apply)


def store_result(out: Array, result: Tensor) -> None:
    """A ufunc's `out=`, which converts within a kind of number alone."""
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        fail(TypeError, f"cannot cast the result from {result.dtype} to {out.dtype} with casting rule 'same_kind'")
    if result.ndim > out.ndim:
        fail(ValueError, "the result has more axes than the array that is to hold it")
    out.write(result)


def is_same(a: Any, b: Any) -> Any:
    """`a is b`."""
    return fork(a, lambda x: fork(b, partial(_is_same, x)))


def _is_same(a: Any, b: Any) -> Any:
    if a is b or is_constant((a, b)):
        return a is b
    if isinstance(a, NUMBERS) and isinstance(b, NUMBERS):
        if not any(isinstance(x, bool) for x in (a, b)):
            refuse("`is` on numbers means different things from one Python to another", hint="compare them with ==")
        return all(numbers.is_weak(x) and numbers.dtype_of(x) == BOOL for x in (a, b)) and numbers.binary("eq", a, b)
    x, y = (value.storage if isinstance(value, Array) else value for value in (a, b))
    if isinstance(x, Mutable) and isinstance(y, Mutable) and y in x.aliases:
        raise AliasMatters(x.aliases[y])
    is_outer = [isinstance(v, Foreign) or getattr(v, "born", None) == OUTSIDE for v in (x, y)]
    if all(is_outer) and type(x) is type(y):
        return current().inputs.are_one(a, b)
    if x is y or (isinstance(a, tuple) and isinstance(b, tuple)):
        refuse("cannot tell whether these are one object", hint="compare their values, or pass a flag")
    return False


def contains(container: Any, item: Any) -> Any:
    """`item in container`."""
    return fork(container, lambda items: fork(item, partial(_contains, items)))


def _contains(items: Any, item: Any) -> Any:
    if isinstance(items, Array):
        return as_tensor(on_arrays("eq", items, item)).any()
    if defines(items, "__contains__"):
        return truth(call_method(items, "__contains__", item))
    if is_constant((items, item)):
        return natively(operator.contains, items, item)
    if isinstance(items, Range) and numbers.is_integer(item):
        offset = numbers.binary("sub", numbers.as_int(item), items.start)
        steps = numbers.binary("floordiv", offset, items.step)
        inside = both(numbers.binary("ge", steps, 0), numbers.binary("lt", steps, range_length(items)))
        return both(inside, negation(numbers.truth(numbers.binary("mod", offset, items.step))))
    if isinstance(items, Iterator | str):
        refuse("`in` on this kind of value", hint="use a tuple, a list, a range or an array")
    found = Cell(False)

    def compare(candidate: Any) -> Any:
        found.set(truth(binary("eq", candidate, item)))
        return negation(found.value)

    for_each(items, compare)
    return found.value
