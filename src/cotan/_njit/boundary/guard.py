"""The guard: a generated function that decides whether a call fits a compilation, and fetches its inputs.

It is written line by line as tracing reads the caller's values, so it tests exactly what the trace relied on:

    v0 = args[0]
    if not (type(v0) is k1 and v0.ndim == 1): return None
    v2 = k3['RATE']
    if not (type(v2) is k4): return None
    return (v0, k5(v2)), (v0,)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Read(NamedTuple):
    """One value of the caller's, such as `Read("v1", "args[0].rate", 0.5, True)`."""

    name: str  # of the variable that holds it
    path: str  # an expression for it that is the same from one trace to the next
    value: Any
    is_argument: bool  # or is it reached through a global or a closure?

    @property
    def is_held(self) -> bool:
        """Is it a constant of the guard, the same object at every call?"""
        return self.name == self.path


class Guard:
    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any], constants: dict[str, Any]) -> None:
        self._constants = constants
        self._variables: dict[str, Any] = {"args": args, "kwargs": kwargs}
        self._lines: dict[str, bool] = {}  # for each: whether the compiled code's own entry tests the same

    def constant(self, value: Any) -> str:
        self._constants[name := f"k{id(value):x}"] = value
        return name

    def evaluate(self, expression: str) -> Any:
        return eval(expression, self._constants, self._variables)

    def read(self, expression: str, path: str, is_argument: bool) -> Read:
        value, name = self.evaluate(expression), f"v{len(self._variables)}"
        self._variables[name] = value
        self._lines[f"{name} = {expression}"] = False
        return Read(name, path, value, is_argument)

    def require(self, condition: str, by_entry: bool = False) -> None:
        self._lines[f"if not ({condition}): return None"] = by_entry

    def require_type(self, read: Read) -> None:
        if not read.is_held:
            self.require(f"type({read.name}) is {self.constant(type(read.value))}")

    def require_equal(self, expression: str) -> None:
        self.require(f"{expression} == {self.constant(self.evaluate(expression))}")

    def require_same(self, expression: str) -> None:
        self.require(f"{expression} is {self.constant(self.evaluate(expression))}")

    def result(self, *groups: Sequence[str]) -> str:
        return ", ".join(f"({''.join(f'{expression}, ' for expression in group)})" for group in groups)

    def listing(self, result: str, before_entry: bool = False) -> Listing:
        """With `before_entry`, it leaves out what the compiled code is about to test."""
        lines = [line for line, by_entry in self._lines.items() if not (by_entry and before_entry)]
        classes = {name: type(value) for name, value in self._variables.items()}
        return Listing([*lines, f"return {result}"], self._constants, classes)


class Listing(NamedTuple):
    lines: list[str]
    constants: dict[str, Any]
    classes: dict[str, type]  # of the variables, while tracing

    def compiled(self) -> Callable[[Sequence[Any], dict[str, Any]], Any]:
        body = "".join(f"        {line}\n" for line in self.lines)
        misses = "    except (AttributeError, LookupError, ValueError):\n        return None"
        source = f"def guard(args, kwargs):\n    try:\n{body}{misses}"
        exec(compile(source, __file__, "exec"), self.constants)
        return self.constants["guard"]
