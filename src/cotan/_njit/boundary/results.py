"""Values that leave the graph: the tensors to compute, and a recipe that makes Python's objects of them.

return x, (2.0, y.sum())      Assembled(tuple, [Kept(0), Assembled(tuple, [Fixed(2.0), Computed(0, "scalar")])])
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from cotan._core.dim import Dim
from cotan._core.tensor import Tensor, WeakTensor
from cotan._njit.compilation import OUTSIDE, current
from cotan._njit.flow import lists
from cotan._njit.flow.control import fork
from cotan._njit.flow.layouts import Block, Copy, Known, Layout, Number, Parts, Rows, Stacked, Union
from cotan._njit.flow.packing import blocks
from cotan._njit.flow.stacking import stacked
from cotan._njit.lines import refuse
from cotan._njit.values.arrays import Array, Storage
from cotan._njit.values.errors import fail
from cotan._njit.values.heap import AliasMatters, Mutable
from cotan._njit.values.numbers import NUMBERS, is_weak, traced, wrapped
from cotan._njit.values.objects import (
    UNDEFINED,
    Choice,
    DictView,
    Foreign,
    Instance,
    Opaque,
    Partial,
    Range,
    Text,
    Thrown,
    options_of,
    put_together,
    take_apart,
)


class Outputs:
    """What one run gave."""

    __slots__ = ("tensors", "reads", "made")

    def __init__(self, tensors: Sequence[Tensor], reads: Sequence[Any] = ()) -> None:
        self.tensors, self.reads = tensors, reads
        self.made: dict[int, Any] = {}  # so that an object which is returned twice is one object


class Recipe(Protocol):
    def __call__(self, outputs: Outputs, /) -> Any: ...


class Fixed(NamedTuple):
    value: Any

    def __call__(self, outputs: Outputs) -> Any:
        return self.value


class Kept(NamedTuple):
    """One of the caller's own objects."""

    number: int

    def __call__(self, outputs: Outputs) -> Any:
        return outputs.reads[self.number]


class Computed(NamedTuple):
    """A result of the graph, as an array, a NumPy scalar or a Python number."""

    at: int
    form: Literal["array", "scalar", "number"]

    def __call__(self, outputs: Outputs) -> Any:
        array = outputs.tensors[self.at]._data
        return array if self.form == "array" else array[()] if self.form == "scalar" else array.item()


class Assembled(NamedTuple):
    kind: Any
    parts: list[Recipe]

    def __call__(self, outputs: Outputs) -> Any:
        parts = [part(outputs) for part in self.parts]
        is_record = not isinstance(self.kind, tuple) and self.kind in _RECORDS
        return _RECORDS[self.kind](*parts) if is_record else put_together(self.kind, parts)


_RECORDS: dict[type, Callable[..., Any]] = {
    DictView: lambda method, mapping: tuple(getattr(mapping, method)()),
    Range: range,
    Text: lambda function, args: function(*args),
    Thrown: lambda kind, args, keywords: kind(*args, **dict(keywords)),
    Partial: lambda function, args, keywords: functools.partial(function, *args, **dict(keywords)),
}


class Exporter:
    """Makes ndarrays and scalars. With `keeps_aliases`, the caller's own objects come back, and views are views."""

    def __init__(self, keeps_aliases: bool) -> None:
        self.keeps_aliases = keeps_aliases
        self.tensors: list[Tensor] = []
        self._recipes: dict[Any, Recipe] = {}

    def output(self, x: Tensor) -> int:
        self.tensors.append(x)
        return len(self.tensors) - 1

    def recipe(self, value: Any) -> Recipe:
        if self.keeps_aliases and (number := current().inputs.kept(value)) is not None:
            return Kept(number)
        if isinstance(value, Tensor | Dim):
            return self.scalar(self.output(traced(value)), is_weak(value))
        if isinstance(value, Array):
            return self._once(value, self.array)
        if isinstance(value, Choice):
            return self.choice(value)
        if isinstance(value, Mutable):
            return self._once(value, self._mutable)
        if isinstance(value, Rows):
            return self.rows(value)
        if isinstance(value, Opaque | Foreign):
            refuse("a function, an iterator or an object of the caller's cannot leave here", hint="use its values")
        if (apart := take_apart(value)) is None:
            return Fixed(wrapped(value) if type(value) is int else value)
        return Assembled(apart[0], [self.recipe(part) for part in apart[1]])

    def _once(self, value: Any, plan: Callable[[Any], Recipe]) -> Recipe:
        if value not in self._recipes:
            recipe = plan(value)

            def shared(outputs: Outputs) -> Any:
                if id(recipe) not in outputs.made:
                    outputs.made[id(recipe)] = recipe(outputs)
                return outputs.made[id(recipe)]

            self._recipes[value] = recipe if isinstance(recipe, Computed | Kept) else shared
        return self._recipes[value]

    def scalar(self, at: int, is_weak: bool) -> Recipe:
        return Computed(at, "number" if is_weak else "scalar")

    def array(self, array: Array) -> Recipe:
        view = array.view
        if not self.keeps_aliases:
            return Computed(self.output(array.read()), "array")
        base = self._once(array.storage, self._storage)
        if view.is_whole and view.source == array.storage.value._data.shape:
            return base
        numbers = self.recipe(view.numbers)
        alongs, is_writable = view.alongs, not array.is_read_only
        return lambda outputs: _view(base(outputs), is_writable, alongs, *numbers(outputs))

    def _storage(self, storage: Storage) -> Recipe:
        x = storage.read()
        if (number := current().inputs.kept(storage)) is not None:
            return Kept(number)
        for alias, joins in storage.aliases.items():  # the caller can tell its own array from a copy
            if alias.born == OUTSIDE and all(isinstance(join, ast.If | ast.IfExp) for join in joins):
                raise AliasMatters(joins)
        return Computed(self.output(x), "array")

    def choice(self, choice: Choice) -> Recipe:
        at, options = self.output(choice.tag), [self.recipe(option) for option in choice.options]
        return lambda outputs: options[outputs.tensors[at]._data.item()](outputs)

    def _mutable(self, value: Mutable) -> Recipe:
        contents = self.recipe(value.read())
        if isinstance(value, Instance):
            return lambda outputs: new_instance(value.kind, contents(outputs))
        return contents

    def rows(self, rows: Rows) -> Recipe:
        places = [self.output(x) for x in (traced(rows.length), traced(rows.most), *rows.columns)]
        return lambda outputs: _python(Stacked(rows.item), iter([outputs.tensors[at]._data for at in places]))


class TensorExporter(Exporter):
    """Makes tensors, for a transform to follow."""

    def __init__(self) -> None:
        super().__init__(keeps_aliases=True)

    def recipe(self, value: Any) -> Recipe:
        return self._once(value, self.array) if isinstance(value, Array) else super().recipe(value)

    def scalar(self, at: int, is_weak: bool) -> Recipe:
        kind = WeakTensor if is_weak else Tensor
        return lambda outputs: kind(outputs.tensors[at]._data, outputs.tensors[at]._key)

    def array(self, array: Array) -> Recipe:
        return self.scalar(self.output(array.read()), False)

    def choice(self, choice: Choice) -> Recipe:
        def settled(option: Any) -> Any:
            if option is None:
                fail(TypeError, "the function returned None on this path, and a transform needs a number")
            return Array.new(option.read()) if isinstance(option, Array) else option

        are_numbers = all(isinstance(option, NUMBERS) for option in options_of(choice))
        value = lists.merged_number(choice) if are_numbers else fork(choice, settled)
        if isinstance(value, Choice):
            refuse("under a transform, a result is of another kind on another path", hint="return one kind everywhere")
        return self.recipe(value)

    def rows(self, rows: Rows) -> Recipe:
        x = stacked(rows)
        if not isinstance(count := x._data.shape[0], int):
            refuse(
                "under a transform, the length of a list that is returned must be known", hint="return np.array(...)"
            )
        return self.recipe([Array.new(x[at]) if x.ndim > 1 else x[at] for at in range(count)])


def _view(base: Any, is_writable: bool, alongs: Any, source: Any, starts: Any, steps: Any, shape: Any) -> np.ndarray:
    base = base.reshape(source)
    strides = [0 if along is None else step * base.strides[along] for along, step in zip(alongs, steps)]
    corner = base[(*(slice(max(start, 0), None) for start in starts), ...)]
    return np.lib.stride_tricks.as_strided(corner, shape, strides, writeable=is_writable)


def new_instance(kind: type, attributes: dict[str, Any]) -> Any:
    instance: object = object.__new__(kind)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance


def _python(layout: Layout, arrays: Iterator[np.ndarray]) -> Any:
    """An item of a list, from arrays as `packing` lays them out."""
    match layout:
        case Known(value):
            return None if value is UNDEFINED else value
        case Number(_, weak):
            return next(arrays).item() if weak else next(arrays)[()]
        case Block():
            return np.array(next(arrays))
        case Parts(kind, parts):
            return put_together(kind, [_python(part, arrays) for part in parts])
        case Copy(kind, contents):
            contents = _python(contents, arrays)
            return contents if issubclass(kind, Mutable) else new_instance(kind, contents)
        case Union(members):
            tag = int(next(arrays))
            return [_python(member, arrays) for member in members][tag]
        case Stacked(item):
            count, _, *columns = (next(arrays) for _ in blocks(layout))
            if isinstance(item, Number):
                return columns[0][:count].tolist() if item.is_weak else list(columns[0][:count])
            return [_python(item, _row(item, columns, at)) for at in range(count)]
    raise AssertionError(layout)


def _row(item: Layout, columns: Sequence[Any], at: int) -> Iterator[np.ndarray]:
    own = blocks(item)
    lengths = iter(columns[len(own) :])
    return iter([x[(at, *(slice(next(lengths)[at]) for _ in block.shape), ...)] for x, block in zip(columns, own)])
