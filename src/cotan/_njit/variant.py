"""One trace of a function, and running it: as native code on the caller's arrays, or as ops under a transform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cotan._compiler.collector import collector_paused
from cotan._compiler.graph.prune import prune
from cotan._core.primitive import apply
from cotan._core.state import recording_into, state
from cotan._core.tensor import Tensor, is_concrete, type_of
from cotan._core.trace import blaming, replay, trace_function
from cotan._ir import sizes
from cotan._ir.errors import Error, UnsupportedError
from cotan._ir.graph import Graph, bind_shape
from cotan._ir.source import blame
from cotan._njit.boundary.guard import Guard
from cotan._njit.boundary.history import History
from cotan._njit.boundary.inputs import Inputs
from cotan._njit.boundary.results import Exporter, Outputs, TensorExporter
from cotan._njit.boundary.writes import Lessons, StartAgain, Writes
from cotan._njit.compilation import Compilation, Region
from cotan._njit.flow.control import ENDED, attempt
from cotan._njit.interpreter.calls import call
from cotan._njit.interpreter.statements import Frame
from cotan._njit.library import random_streams
from cotan._njit.values.heap import AliasMatters
from cotan._ops.creation import as_tensor
from cotan._transforms.control.call import Call

if TYPE_CHECKING:
    from cotan._runtime.cpu.executable import Executable


@collector_paused()
def trace_call(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], earlier: list[dict[str, int]] | None
) -> Variant:
    """Trace, with symbols for the numbers that differ from `earlier` calls, until nothing is left to learn."""
    lessons = Lessons()
    while True:
        history = History(earlier)
        try:
            return Variant(function, args, kwargs, history, lessons)
        except StartAgain:
            continue
        except UnsupportedError:
            if earlier is None or not history.is_general:
                raise
            earlier, lessons = None, Lessons()  # it may need the numbers themselves, as a recursion does


class Variant:
    """The graph for one kind of call, with the guard that recognises such calls and the recipe of their result."""

    def __init__(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], history: History, lessons: Lessons
    ) -> None:
        self.history = history
        self.is_taped = state.busy  # was it traced under a transform?
        self.is_transformed = state.busy  # or was it given a placeholder? Then it runs as ops, and not as native code
        self.executable: Executable | None = None
        compilation, guard = Compilation(Frame.invoke, lessons.tagged_joins), Guard(args, kwargs, lessons.constants)
        with recording_into(state.trace), compilation.active(), blaming(None):
            root = Region()
            compilation.inputs = inputs = Inputs(root, guard, history, lessons.read_only)
            with root.entered():
                try:
                    tensors = self._trace(function, inputs, lessons, compilation)
                except Exception as error:
                    raise _translated(error, lessons) from (None if isinstance(error, AliasMatters | Error) else error)
            self.graph, self.captured = root.trace.finish(inputs.tensors, tensors)
        self.size_guards = [] if state.trace else list(root.trace.guards)
        root.trace.close()
        self.entropy = [len(self.captured) + at for at in inputs.entropy]
        self._unread_seeds = _unread(self.graph, self.entropy) if self.entropy and self.is_transformed else []
        result = guard.result([*(guard.constant(x) for x in self.captured), *inputs.feeds], inputs.reads)
        self._listing = guard.listing(result, before_entry=True)
        self.guard, self.quick_guard = guard.listing(result).compiled(), self._listing.compiled()
        self.calls = 0
        self.is_plain = not self.is_transformed and not inputs.has_tensors and not self.entropy

    def _trace(self, function: Any, inputs: Inputs, lessons: Lessons, compilation: Compilation) -> list[Tensor]:
        guard = inputs.guard
        names = tuple(guard.evaluate("kwargs"))
        guard.require_equal("len(args)")
        guard.require(f"tuple(kwargs) == {guard.constant(names)}" if names else "not kwargs")
        for group in lessons.overlapping:
            inputs.arrays.share(group, inputs.value)
        args = [inputs.get(None, f"args[{at}]", is_argument=True) for at in range(guard.evaluate("len(args)"))]
        kwargs = {name: inputs.get(None, f"kwargs[{name!r}]", is_argument=True) for name in names}
        writes = Writes(inputs, self.is_transformed)

        def run() -> list[Tensor]:
            result = call(inputs.constant(function), *args, **kwargs)
            has_placeholders = not all(is_concrete(x) for x in inputs.given_tensors)
            self.is_transformed |= has_placeholders
            writes.is_transformed = self.is_transformed
            exporter = TensorExporter() if self.is_transformed or inputs.has_tensors else Exporter(keeps_aliases=True)
            self.recipe = exporter.recipe(result)
            for owner, read in list(inputs.owners.items()):
                if owner in inputs.root.before or owner in compilation.stale:
                    writes.plan(owner, read, exporter)
            runs_now = not inputs.root.trace.parent and not has_placeholders
            if runs_now and (commit := random_streams.plan_reseeding(exporter)):
                writes.commits.append(commit)
            return [*exporter.tensors, *writes.updates.values()]

        tensors = attempt(run)
        writes.check(lessons)
        self.commits, self.updated = writes.commits, list(writes.updates)
        if tensors is ENDED and (self.is_transformed or inputs.has_tensors):
            raise _Certain(compilation.failure)
        return [] if tensors is ENDED else tensors

    def fits(self, feeds: Sequence[Any]) -> bool:
        """Are the sizes those that it was traced for?"""
        bindings: dict[Any, Any] = {}
        shapes = [() if at in self.entropy else _shape(x) for at, x in enumerate(feeds)]
        for value, shape in zip(self.graph.inputs, shapes):
            bind_shape(value.shape, shape, bindings, self.graph.symbols)
        margins = [*(size - symbol.least for symbol, size in bindings.items()), *self.size_guards]
        return all(x.type.substitute(bindings).shape == shape for x, shape in zip(self.graph.inputs, shapes)) and all(
            sizes.nonnegative(sizes.substitute(margin, bindings)) for margin in margins
        )

    def compile(self) -> Executable:
        from cotan._runtime.cpu.executable import Executable

        if self.executable is None:
            self.executable = Executable(
                self.graph, self.size_guards, updated=[len(self.captured) + at for at in self.updated]
            )
            self.entry = self.executable.entry
        return self.executable

    def shortcut(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """`otherwise`, behind native code for the calls that this variant takes, if that can be written."""
        from cotan._njit.boundary.shortcuts import shortcut

        return otherwise if self.commits else shortcut(self._listing, self.compile(), self.recipe, otherwise)

    def finish(self, tensors: Sequence[Tensor], reads: Sequence[Any]) -> Any:
        outputs = Outputs(tensors, reads)
        for commit in self.commits:
            commit(outputs)
        return self.recipe(outputs)

    def run(self, feeds: Sequence[Any], reads: Sequence[Any]) -> Any:
        if self.entropy and state.trace is None and not all(is_concrete(x) for x in feeds if isinstance(x, Tensor)):
            return self.finish(self._on_placeholders(feeds), reads)
        feeds = self._seeded(feeds)
        if not self.is_transformed:
            return self.finish(self.compile().run([x._data if isinstance(x, Tensor) else x for x in feeds]), reads)
        tensors = [as_tensor(x) for x in feeds]
        results = apply(Call(self.graph), tensors) if state.trace is None else replay(self.graph, tensors)
        return self.finish(results, reads)

    def _seeded(self, feeds: Sequence[Any]) -> list[Any]:
        """With a seed for each generator. A function that seeds itself calls no Python, so it can be saved."""
        seeded = list(feeds)
        for at in self.entropy:
            seeded[at] = np.int64(0) if at in self._unread_seeds else random_streams.new_seed(feeds[at])
        return seeded

    def _on_placeholders(self, feeds: Sequence[Any]) -> list[Tensor]:
        """The seeds are drawn inside the op, so each call of the model draws anew."""
        graph, captured = trace_function(lambda: replay(self.graph, list(map(as_tensor, self._seeded(feeds)))), [])
        return apply(Call(graph), captured)


class _Certain(Exception):
    """The function raises whatever its data, and a transform cannot go on without its results."""


def _translated(error: Exception, lessons: Lessons) -> BaseException:
    """What to raise for an exception that ended a trace."""
    source = blame.source
    if isinstance(error, _Certain | StartAgain):
        return error.args[0] if error.args else error
    if isinstance(error, AliasMatters):
        if untried := {join for join in error.joins - lessons.tagged_joins if not isinstance(join, str)}:
            lessons.tagged_joins |= untried
            return StartAgain()
        error = UnsupportedError(
            "njit: an array or a list is used here after a write to another that may be the same one",
            hint="copy it where it gets its second name or goes into a list, or keep the items in one array",
        )
    elif isinstance(error, RecursionError):
        error = UnsupportedError("njit: the code is nested too deeply", hint="write recursion as a loop")
    elif not isinstance(error, UnsupportedError):
        message, hint = (error.message, error.hint) if isinstance(error, Error) else (repr(error), None)
        error = UnsupportedError(f"njit: cannot compile this line: {message}", hint or "write it in another way")
    return error.with_traceback(error.__traceback__ if source is None else source.traceback())


def _unread(graph: Graph, positions: Sequence[int]) -> list[int]:
    graph = prune(graph)
    used = graph.used_values()
    return [at for at in positions if graph.inputs[at] not in used]


def _shape(x: Any) -> Any:
    return type_of(x).shape if isinstance(x, Tensor) else x.shape
