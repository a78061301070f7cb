"""A call to a jitted function, taken apart: static arguments, tensors, and which of their axes are symbolic."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cotan._core import tree
from cotan._core.sparse import flatten_whole
from cotan._core.tensor import Tensor, shape_of
from cotan._ir import sizes
from cotan._ir.dtypes import as_dtype
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._ir.graph import TensorType, show_shape
from cotan._ir.sizes import Size, Symbol
from cotan._ir.source import ExactSource, blame
from cotan._ops.creation import as_tensor
from cotan._transforms.api.shapes import parse_shape, without_ellipsis

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_INEXACT = (float, complex, np.inexact)


def _several(items: Any, one: type) -> tuple[Any, ...]:
    return () if items is None else (items,) if isinstance(items, one) else tuple(items)


def static_identity(value: Any) -> Any:
    """1, 1.0 and True are equal in Python, and 0.0 and -0.0 too, but they do not trace alike."""
    if isinstance(value, (tuple, frozenset)):
        return type(value), (tuple if isinstance(value, tuple) else frozenset)(map(static_identity, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return value, _spelling(value)
    return type(value), repr(value) if isinstance(value, _INEXACT) else value


def _spelling(value: Any) -> tuple[Any, ...]:
    """What `==` overlooks in the fields of a dataclass. The fields themselves need not be hashable."""
    if isinstance(value, (tuple, frozenset)):
        return type(value), (tuple if isinstance(value, tuple) else frozenset)(map(_spelling, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
        # One that `==` leaves out, or does not look into, may lead back to its owner.
        is_compared = type(value).__eq__ is not object.__eq__
        return tuple(_spelling(x) if is_compared and field.compare else type(x) for field, x in parts)
    return type(value), isinstance(value, _INEXACT) and value == 0 and repr(value)


@functools.lru_cache(maxsize=256)
def dicts_in(structure: tree.Structure) -> list[Callable[[Any], Any]]:
    """Getters for the dicts of a tree. Its structure does not say in what order they iterate, but a trace may."""
    found = (
        path[:at] for path in structure.accessors() for at, entry in enumerate(path) if issubclass(entry.type, dict)
    )
    return list(dict.fromkeys(found))


class Parameters:
    """What `jit` was told about a function's parameters, by position and by name."""

    def __init__(
        self, fun: Callable[..., Any], numbers: Any, names: Any, shapes: Mapping[str, Any] | None, fastmath: bool = True
    ) -> None:
        self.fastmath = fastmath
        self.static: set[int | str] = {*_several(numbers, int), *_several(names, str)}
        self.shapes: dict[int | str, Any] = {name: parse_shape(spec) for name, spec in (shapes or {}).items()}
        self.names: list[str] = []
        if not self.static and not self.shapes:
            return
        parameters = inspect.signature(fun).parameters
        self.names = [name for name, parameter in parameters.items() if parameter.kind in _POSITIONAL]
        unknown = [key for key in (*self.static, *self.shapes) if isinstance(key, str) and key not in parameters]
        if unknown and not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            raise ArgumentError(f"jit: the function has no parameter {unknown[0]!r}", f"it takes {list(parameters)}")
        for number, name in enumerate(self.names):
            if self.static & {number, name}:
                self.static |= {number, name}
            if name in self.shapes:
                self.shapes[number] = self.shapes[name]

    def split(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """The static arguments and the others, by position or name."""
        given: dict[Any, Any] = dict([*enumerate(args), *sorted(kwargs.items())])
        static = {
            key: value
            for key, value in given.items()
            if key in self.static or (isinstance(key, int) and key - len(args) in self.static)
        }
        return static, {key: value for key, value in given.items() if key not in static}


def as_argument(leaf: Any) -> Tensor:
    """Like `as_tensor`, but an array is read in place: the call is over before it can change."""
    if type(leaf) is np.ndarray:
        return Tensor(np.asarray(leaf, as_dtype(leaf.dtype)))
    try:
        return as_tensor(leaf)
    except DTypeError as error:
        hint = error.hint if isinstance(leaf, np.ndarray) else None
        raise DTypeError(f"jit: {error.message}", hint or "name other kinds of argument in static_argnames") from None


class Arguments:
    """One call. Calls with the same `key` differ only in the sizes and the values of their tensors."""

    def __init__(
        self, parameters: Parameters, args: Sequence[Any], kwargs: Mapping[str, Any], convert: Callable[[Any], Tensor]
    ) -> None:
        self.parameters = parameters
        self.static, self.dynamic = parameters.split(args, kwargs)
        values = tuple(self.dynamic.values())
        leaves, self.structure = flatten_whole(values)
        self.orders = tuple([tuple(get(values)) for get in dicts_in(self.structure)])
        self.tensors = [convert(leaf) for leaf in leaves]
        kinds = tuple([(type(x), x.dtype, x.ndim) for x in self.tensors])
        self.key = static_identity(tuple(self.static.items())), tuple(self.dynamic), self.structure, self.orders, kinds
        try:
            hash(self.key)
        except TypeError:
            raise DTypeError(
                f"jit: static arguments must be hashable, and {list(self.static.values())} are not"
            ) from None

    def call(self, fun: Callable[..., Any], tensors: Iterable[Tensor]) -> Any:
        """`fun` on these arguments, with `tensors` in the place of their own."""
        leaves = [type(own)(x._data, x._key) for own, x in zip(self.tensors, tensors, strict=True)]
        given = self.static | dict(zip(self.dynamic, self.structure.unflatten(leaves)))
        args = [given.pop(number) for number in sorted(key for key in given if isinstance(key, int))]
        outer, blame.kind = blame.kind, blame.kind if self.parameters.fastmath else ExactSource
        try:
            return fun(*args, **given)
        finally:
            blame.kind = outer

    def patterns(self) -> list[tuple[str, Any]]:
        """For each tensor: its argument's name, and the shape pattern that was given for it, if any."""
        names, shapes = self.parameters.names, self.parameters.shapes
        return [
            (names[key] if isinstance(key, int) and key < len(names) else str(key), shapes.get(key))
            for key, child in zip(self.dynamic, self.structure.children())
            for _ in range(child.num_leaves)
        ]

    def named_types(self) -> list[TensorType]:
        """The types with the axes that `shapes=` names made symbolic."""
        seen: dict[str, Size] = {}
        types = []
        for x, (name, pattern) in zip(self.tensors, self.patterns()):
            shape = shape_of(x)
            if pattern is not None:
                axes = without_ellipsis(pattern, len(shape))
                if len(axes) != len(shape):
                    raise ShapeError(
                        f"jit: {name} has the shape {show_shape(shape)}, but shapes= says {show_shape(pattern)}"
                    )
                for axis, size in zip(axes, shape):
                    expected = seen.setdefault(axis, size) if isinstance(axis, str) else size if axis is None else axis
                    if sizes.provably_different(expected, size):
                        raise ShapeError(
                            f"jit: {name} has the shape {show_shape(shape)}, but its axis {axis} should be {expected}",
                            hint="axes with one name must have one size; a named axis never broadcasts",
                        )
                shape = tuple(
                    sizes.named_size(axis) if isinstance(axis, str) else size for axis, size in zip(axes, shape)
                )
            types.append(TensorType(shape, x.dtype))
        return types

    def generalised_types(self, earlier: Sequence[Sequence[TensorType]]) -> list[TensorType]:
        """The types with a symbol for each axis that has been seen to vary. Axes that varied together share one.

        After a call with `[4, 3]` and `[4]`, one with `[7, 3]` and `[7]` gives `[n0, 3]` and `[n0]`, with `n0 >= 2`.
        """
        symbols: dict[tuple[Size, ...], Size] = {}
        types = []
        for at, x in enumerate(self.tensors):
            shape = []
            for history in zip(shape_of(x), *(types[at].shape for types in earlier)):
                size = history[0]
                if len(set(history)) > 1 and isinstance(size, int) and size > 1:
                    size = symbols.setdefault(history, Symbol(f"n{len(symbols)}", least=2, example=size).poly)
                shape.append(size)
            types.append(TensorType(tuple(shape), x.dtype))
        return types
