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
from cotan._njit.flow.iteration import Iterator, collect, for_each, known_contents, range_length, unpacked
from cotan._njit.flow.layouts import Rows
from cotan._njit.interpreter.calls import call_method, class_of
from cotan._njit.interpreter.operands import are_in_c_order, from_tensors, operand
from cotan._njit.lines import refuse
from cotan._njit.values import numbers
from cotan._njit.values.arrays import Array, with_known_units
from cotan._njit.values.errors import check, fail, natively
from cotan._njit.values.heap import AliasMatters, Cell, Mutable
from cotan._njit.values.numbers import COMPARISONS, NUMBERS, both, negation
from cotan._njit.values.objects import Dict, Foreign, Instance, List, Range, Text, is_constant
from cotan._njit.values.views import times
from cotan._ops.checks import conform
from cotan._ops.creation import as_tensor
from cotan._ops.movement import broadcast_to, reshape

_SEQUENCES = (tuple, List, Range)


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
    if isinstance(value, (*_SEQUENCES, Dict)):
        return numbers.truth(length(value))
    if isinstance(value, Text):
        refuse("a string that depends on data is tested", hint="test the numbers that it is made of")
    if isinstance(value, Foreign | Instance):
        has_test = any(hasattr(class_of(value), name) for name in ("__bool__", "__len__"))
        return (
            truth(call_method(value, "__bool__" if hasattr(class_of(value), "__bool__") else "__len__"))
            if has_test
            else True
        )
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
    if isinstance(value, Foreign | Instance):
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
        if isinstance(x, Foreign | Instance):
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
    if isinstance(a, Foreign | Instance) or isinstance(b, Foreign | Instance):
        return _on_objects(name, a, b)
    if isinstance(a, str | Text) or isinstance(b, str | Text):
        return _on_text(name, a, b)
    is_numeric = [isinstance(x, Array) or (isinstance(x, NUMBERS) and not numbers.is_weak(x)) for x in (a, b)]
    repeats = name == "mul" and not isinstance(a, Array) and not isinstance(b, Array)
    if any(is_numeric) and not repeats and all(isinstance(x, (Array, *NUMBERS, *_SEQUENCES)) for x in (a, b)):
        return from_tensors(on_arrays(name, a, b), name == "matmul" or are_in_c_order(a, b))
    if isinstance(a, tuple | List) or isinstance(b, tuple | List):
        return _on_sequences(name, a, b)
    if name in ("eq", "ne") and any(isinstance(x, NUMBERS) for x in (a, b)) and any(map(is_constant, (a, b))):
        return getattr(operator, name)(a, b) if is_constant((a, b)) else name == "ne"
    return _on_constants(name, a, b)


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


def _on_objects(name: str, a: Any, b: Any) -> Any:
    swapped = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}.get(name, f"r{name}")
    for value, method, other in ((a, name, b), (b, swapped, a)):
        method = f"__{method.rstrip('_')}__"
        is_defined = isinstance(value, Foreign | Instance) and hasattr(class_of(value), method)
        if is_defined and (result := call_method(value, method, other)) is not NotImplemented:
            return result
    fail(TypeError, f"unsupported operand types for {name}")


def _on_text(name: str, a: Any, b: Any) -> Any:
    if is_constant((a, b)):
        return natively(getattr(operator, name), a, b)
    if name in ("add", "mod", "mul"):
        return Text(getattr(operator, name), (a, b))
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
        elif isinstance(x, List) and name in ("add", "mul"):
            more = fork(other, collect) if name == "add" else _repeated(x, other)
            lists.extend(x, more) if name == "add" else lists.replace(x, more)
        elif isinstance(x, Foreign | Instance) and hasattr(class_of(x), method := f"__i{name.rstrip('_')}__"):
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
    if isinstance(items, Foreign | Instance):
        return truth(call_method(items, "__contains__", item))
    if is_constant((items, item)):
        return natively(operator.contains, items, item)
    if isinstance(items, Range) and numbers.is_integer(item):
        steps = numbers.binary(
            "floordiv", offset := numbers.binary("sub", numbers.as_int(item), items.start), items.step
        )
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
