"""The state of one trace of a function, and the regions (branches, loop bodies) that are open in it."""

from __future__ import annotations

import dataclasses
import itertools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cotan._core.primitive import Primitive
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor
from cotan._core.trace import Trace
from cotan._ir.graph import Value
from cotan._ir.sizes import Size, Symbol
from cotan._ir.source import blame
from cotan._njit.syntax.signatures import Declared, Signature
from cotan._ops.checks import RunTimeCheck

OUTSIDE = 0  # the time of birth of all that the caller owns
now = itertools.count(OUTSIDE + 1).__next__


class CheckedTrace(Trace):
    """Python raises even where the result is unused, so every check is kept."""

    def add(self, op: Primitive, inputs: Sequence[Tensor]) -> list[Tensor]:
        return super().add(op.required(True) if isinstance(op, RunTimeCheck) else op, inputs)


class Region:
    """A branch or a loop body, which may run any number of times.

    It logs its writes to older cells, and undoes them when it is left. With `x` at 1, a region that traces `x = 2`
    leaves `x` at 1, with `before == {x: 1}` and `after == {x: 2}`. Entering it again makes `x` 2 again.
    """

    def __init__(self, trace: Any = None, is_loop: bool = False) -> None:
        self.trace: Trace = trace or CheckedTrace()
        self.is_loop = is_loop
        if is_loop:
            self.trace.may_carry_captures = True
        self.born, self.first_symbol = now(), Symbol("").serial
        self.before: dict[Any, Any] = {}  # for each older cell that was written: what it held
        self.after: dict[Any, Any] = {}  # and what it held when the region was left
        self.sizes: dict[Value, Size] = {}  # the integers that were turned into sizes here

    @contextmanager
    def logging(self) -> Iterator[None]:
        regions = current().regions
        regions.append(self)
        for cell, value in self.after.items():
            cell.value = value
        try:
            yield
        finally:
            regions.pop()
            for cell, value in self.before.items():
                self.after[cell], cell.value = cell.value, value

    @contextmanager
    def entered(self) -> Iterator[None]:
        with recording_into(self.trace), self.logging():
            yield


@dataclasses.dataclass(frozen=True)
class Options:
    fastmath: bool = False
    error_model: str = "python"
    signatures: tuple[Signature, ...] = ()  # these two are of one function, and do not reach its helpers
    locals: tuple[tuple[str, Declared | None], ...] = ()


class Compilation:
    inputs: Any  # the `Inputs`, through which anything of the caller's is read

    def __init__(self, invoke: Callable[..., Any], tagged_joins: frozenset[Hashable]) -> None:
        self.invoke = invoke  # runs the body of a Python function
        self.tagged_joins = tagged_joins  # where a variable must remember which array it is; see `values.heap`
        self.regions: list[Region] = []
        self.options = Options()
        self.node: Any = None  # of the syntax tree, being evaluated
        self.path: tuple[Hashable, ...] = ()  # the calls and unrolled steps that led to it
        self.variables: dict[Hashable, Any] = {}  # the cells of the frames, by path and name
        self.carried: dict[Hashable, dict[Hashable, Any]] = {}  # what each loop was last found to carry
        self.assumed: dict[Value, int] = {}  # the tags of the choices that the open branches have settled
        self.stale: dict[Any, frozenset[Hashable]] = {}  # objects whose alias was written, and the joins to blame
        self.accesses: dict[Any, list[Any]] | None = None  # to each storage, while a `prange` is traced
        self.failure: BaseException | None = None  # the latest exception that was certain
        self.random_streams: dict[str, Any] = {}  # by the path of the generator
        self.depth = 0  # the calls that are open
        self.statements = self.recursions = self.effects = 0  # traced so far; an effect is a print or a warning

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, _thread.compilation = _thread.compilation, self
        try:
            yield
        finally:
            _thread.compilation = outer

    @contextmanager
    def along(self, step: Hashable) -> Iterator[None]:
        outer, self.path = self.path, (*self.path, step)
        try:
            yield
        finally:
            self.path = outer


class Bookmark:
    """A point of the trace to come back to, after tracing a branch or a loop body."""

    def __init__(self) -> None:
        self.compilation = current()
        self.node, self.line, self.stale = self.compilation.node, blame.source, dict(self.compilation.stale)

    def come_back(self) -> None:
        """What is traced next belongs to this line again."""
        self.compilation.node, blame.source = self.node, self.line

    def rewind(self) -> None:
        """Come back, and forget what went stale since, to trace the same code again or another arm."""
        self.come_back()
        self.compilation.stale = dict(self.stale)


class _Thread(threading.local):
    compilation: Any = None


_thread = _Thread()


def current() -> Compilation:
    return _thread.compilation


def is_compiling() -> bool:
    return _thread.compilation is not None
