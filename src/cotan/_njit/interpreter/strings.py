"""Making strings. One that depends on data is put together by Python, when it is printed, raised or returned."""

from collections.abc import Callable
from typing import Any

from cotan._njit.flow.control import fork
from cotan._njit.flow.iteration import collect, unpacked
from cotan._njit.values.arrays import Array
from cotan._njit.values.errors import natively
from cotan._njit.values.objects import (
    Choice,
    Dict,
    DictView,
    Instance,
    List,
    Text,
    is_constant,
    options_of,
    put_together,
    take_apart,
)


def text(function: Callable[..., Any], *args: Any) -> Any:
    """The string `function(*args)`."""
    args = _snapshot(args)
    return natively(function, *args) if is_constant(args) else Text(function, args)


def _snapshot(value: Any) -> Any:
    """A copy that later writes do not change."""
    if isinstance(value, Array):
        return Array.new(value.read())
    if isinstance(value, Choice) and not is_constant(options_of(value)):
        return fork(value, _snapshot)
    if isinstance(value, DictView):
        return _snapshot(tuple(unpacked(value)))
    if isinstance(value, List):
        return List(_snapshot(value.read())) if isinstance(value.read(), list) else collect(value)
    if isinstance(value, Dict):
        return Dict(_snapshot(value.read()))
    if isinstance(value, Instance):
        return Instance(_snapshot(value.read()), value.kind)
    apart = take_apart(value)
    return put_together(apart[0], [_snapshot(part) for part in apart[1]]) if apart else value
