"""The linker, and the function that it gives PyTensor to call."""

import functools
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors
from pytensor.link.basic import Container, PerformLinker
from pytensor.link.utils import map_storage
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import DenseTensorType

from cotan._bridges.programs import Code, Program
from cotan._compiler.collector import collector_paused
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor
from cotan._core.trace import blaming
from cotan._ir.errors import TraceError, UnsupportedError
from cotan._ir.graph import TensorType
from cotan._pytensor import rules as rules
from cotan._pytensor import values
from cotan._pytensor.rewriting import LEFT_TO_COTAN
from cotan._pytensor.table import is_a
from cotan._pytensor.translation import evaluate_graph, require_rules, shaping_inputs, users_line
from cotan._runtime.cpu.shortcut import Shortcut

_MOST_STATIC = 16  # elements of an input that is compiled in
_CALLS_BEFORE_SHORTCUT = 20


def traced(graph: FunctionGraph, known: dict[int, Any], outputs: Sequence[int]) -> Callable[..., list[Tensor]]:
    """From the parts of the inputs that are not `known`, to those of these outputs."""

    def function(*tensors: Tensor) -> list[Tensor]:
        given = iter(tensors)
        inputs = [known[at] if at in known else values.from_parts(given, x.type) for at, x in enumerate(graph.inputs)]
        caller = users_line((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
        with values.sharing_constants(), blaming(caller), collector_paused():
            results = evaluate_graph(graph, inputs)
            return [part for at in outputs for part in values.parts(results[at], graph.outputs[at].type)]

    return function


class Thunk:
    """Reads the cells of a graph's inputs, and fills those of its outputs.

    An integer input that decides a shape, such as the length of a dimension, is compiled in until it is seen to vary.
    """

    # With `__call__` as a slot, each instance has its own, and Python calls a native one with no frame in between.
    __slots__ = ("__call__", "__dict__")
    __call__: Callable[..., Any]
    allow_gc = lazy = False

    def __init__(self, graph: FunctionGraph, inputs: list[list[Any]], outputs: list[list[Any]]) -> None:
        self.__call__, self.graph, self.inputs, self.outputs = self._call, graph, inputs, outputs
        shaping = {x for x in shaping_inputs(graph) if _may_be_static(x.type)}
        self._candidates = [at for at, x in enumerate(graph.inputs) if x in shaping]
        self._first_seen: dict[int, tuple[Any, ...]] = {}
        self._varying: set[int] = set()
        self._may_vary = True
        # A generator that its own successor replaces is advanced instead, which spares making a new one.
        self._advanced = {
            out: at
            for out, at in (graph.update_mapping or {}).items()
            if isinstance(graph.inputs[at].type, RandomType) and _is_drawn_from(graph.outputs[out], graph.inputs[at])
        }
        self._computed = [at for at, y in enumerate(graph.outputs) if at not in self._advanced and _has_parts(y.type)]
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._calls: Counter[Code] = Counter()

    def _call(self) -> list[Any]:
        results = self.jit_fn(*[cell[0] for cell in self.inputs])
        for cell, result in zip(self.outputs, results):
            cell[0] = result
        return results

    def jit_fn(self, *data: Any) -> list[Any]:
        """The outputs for these inputs. The name is the one that PyTensor's own linkers use."""
        graph, static = self.graph, self._static(data)
        arrays, advanced = [], self._advanced.values()
        for at, (x, variable) in enumerate(zip(data, graph.inputs)):
            if at not in static:
                arrays += [values.key_of(x, advance=True)] if at in advanced else values.arrays(x, variable.type)
        try:
            code = self._code(static, arrays)
        except TraceError:
            if not (self._varying and self._may_vary):
                raise
            self._may_vary = False  # as for an axis, which has to be a number
            return self.jit_fn(*data)
        found = iter(code.run(arrays))
        self._calls[code] += 1
        if self._calls[code] == _CALLS_BEFORE_SHORTCUT:
            self.__call__ = self._shortcut(code, static) or self.__call__
        results: list[Any] = [None] * len(graph.outputs)
        for at in self._computed:
            results[at] = values.from_arrays(found, graph.outputs[at].type)
        for at, source in self._advanced.items():
            results[at] = data[source]
        return results

    def _static(self, data: Sequence[Any]) -> dict[int, Any]:
        static = {at: data[at] for at, x in enumerate(self.graph.inputs) if not _has_parts(x.type)}
        for at in self._candidates:
            if np.size(data[at]) <= _MOST_STATIC and not (self._may_vary and at in self._varying):
                array = np.array(data[at], self.graph.inputs[at].dtype)
                if self._may_vary and self._first_seen.setdefault(at, _as_key(array)) != _as_key(array):
                    self._varying.add(at)
                else:
                    static[at] = array
        return static

    def _code(self, static: dict[int, Any], arrays: Sequence[np.ndarray]) -> Code:
        key = tuple([(at, _as_key(x)) for at, x in static.items()])
        if key not in self._programs:
            self._programs[key] = Program(traced(self.graph, static, self._computed))
        with recording_into(None):
            return self._programs[key].code(tuple([TensorType(x.shape, x.dtype) for x in arrays]))

    def _shortcut(self, code: Code, static: dict[int, Any]) -> Callable[..., Any] | None:
        """`_call` as native code, for the calls that `code` serves, if they take and give plain arrays."""
        executable, graph = code.executable, self.graph
        is_plain = all(isinstance(x.type, DenseTensorType) for x in (*graph.inputs, *graph.outputs))
        if not is_plain or executable is None or True in executable.printed.program.returned:
            return None
        native = Shortcut(executable, 0, self.__call__)
        for at, cell in enumerate(self.inputs):
            x = native.item(native.constant(cell), native.constant(0))
            if at in static:
                native.require_same_array(x, static[at])
            else:
                native.feed_array(x)
        native.feed_bound()
        native.run(scalars_as_arrays=True)
        results = [native.array_result(at) for at in range(len(self.outputs))]
        for cell, result in zip(self.outputs, results):
            native.set_first(cell, result)
        result = native.list_of(results)
        return None if native.is_too_long else native.finish(result)


def _as_key(x: Any) -> tuple[Any, ...]:
    return (x.shape, x.tobytes()) if isinstance(x, np.ndarray) else (repr(x),)


def _has_parts(type: Any) -> bool:
    """Slices and None do not."""
    return isinstance(getattr(type, "dtype", None), str) or isinstance(type, RandomType)


def _require_arrays(graph: FunctionGraph) -> None:
    """What has no parts is compiled in, so it must be a value that its `repr` tells from any other."""
    for variables, constants in (graph.inputs, ("NoneTypeT", "SliceType")), (graph.outputs, ("NoneTypeT",)):
        for x in variables:
            if not _has_parts(x.type) and not is_a(x.type, *constants):
                raise UnsupportedError(
                    f"the mode COTAN cannot pass {x}, a {type(x.type).__name__}, into or out of compiled code",
                    hint="pass tensors, sparse matrices and generators",
                )


def _may_be_static(type: Any) -> bool:
    return getattr(type, "dtype", "").startswith(("int", "uint", "bool")) and not hasattr(type, "format")


def _is_drawn_from(successor: Any, generator: Any) -> bool:
    """Does it come from `generator` by way of more than copies?"""
    found = list(ancestors([successor]))
    return generator in found and any(x.owner and len(x.owner.outputs) > 1 for x in found)


class CotanLinker(PerformLinker):
    """Compiles a whole graph, at its first call, to one native function.

    The mode `"COTAN"` holds one. Make your own to choose PyTensor's rewrites.

    Example:
        >>> import pytensor.tensor as pt
        >>> from pytensor.compile.mode import Mode
        >>> from cotan.pytensor import CotanLinker
        >>> x = pt.dscalar()
        >>> (x + 1).eval({x: 2.0}, mode=Mode(CotanLinker(), "fast_compile"))
        array(3.)
    """

    required_rewrites = ("minimum_compile",)
    incompatible_rewrites = LEFT_TO_COTAN

    def make_all(
        self, input_storage: Any = None, output_storage: Any = None, storage_map: Any = None
    ) -> tuple[Any, ...]:
        """The function to call, its containers of inputs and outputs, and what PyTensor's profiler lists."""
        graph = self.fgraph
        require_rules(graph)
        _require_arrays(graph)
        nodes = self.schedule(graph)
        inputs, outputs, storage_map = map_storage(graph, nodes, input_storage, output_storage, storage_map)
        thunk = Thunk(graph, inputs, outputs)
        vars(thunk)["storage_map"] = storage_map
        results = map(functools.partial(Container, readonly=True), graph.outputs, outputs)
        return thunk, list(map(Container, graph.inputs, inputs)), list(results), [thunk], nodes

    def __repr__(self) -> str:
        return "CotanLinker()"
