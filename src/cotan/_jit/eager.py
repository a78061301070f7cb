"""The compiled form of ops that are applied outside `jit`: loops, calls, convolutions.

Code is found by a graph's outline, so a loop over a re-created closure compiles nothing. The first graph of an outline
is compiled as it is. A constant or a loop length that has been seen to vary then becomes an argument.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cotan._core.failures import clear_errors
from cotan._core.primitive import Executor, Primitive, apply
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor
from cotan._core.trace import trace_closed
from cotan._ir.errors import ShapeError
from cotan._ir.graph import Graph, TensorType
from cotan._jit.constants import lift_constants, separate_constants
from cotan._ops.creation import Literal
from cotan._support.locks import new_lock
from cotan._transforms.control.loop import Loop
from cotan._transforms.control.loop_lengths import RULER, STEPS, of_any_length

if TYPE_CHECKING:
    from cotan._runtime.cpu.executable import Executable


class _Variant(NamedTuple):
    """Code for the graphs of one outline that have these constants and this length. None stands for any."""

    constants: list[Literal | None]
    length: int | None
    executable: "Executable"

    def fits(self, constants: Sequence[Literal], length: int | None) -> bool:
        return self.length in (None, length) and all(own in (None, x) for own, x in zip(self.constants, constants))


_CAPACITY = 256  # outlines
_MOST_VARIANTS = 4  # of each
_recent: OrderedDict[Hashable, list[_Variant]] = OrderedDict()
_lock = new_lock()


def _variants_of(outline: Hashable) -> list[_Variant]:
    with _lock:
        variants = _recent[outline] = _recent.pop(outline, [])
        if len(_recent) > _CAPACITY:
            _recent.popitem(last=False)
    return variants


def _variant_for(graph: Graph, length: int | None) -> tuple["Executable", list[np.ndarray]]:
    """Code for `graph`, and the constants that it takes before the graph's own inputs."""
    from cotan._runtime.cpu.executable import Executable

    outline, constants = separate_constants(graph)
    variants = _variants_of(outline)
    variant = next((variant for variant in variants if variant.fits(constants, length)), None)
    if variant is None:
        fixed: list[Literal | None] = [*constants]
        if variants:
            fixed = [own if own == x else None for own, x in zip(variants[-1].constants, constants)]
            length = length if length == variants[-1].length else None
        general = lift_constants(graph, [own is None for own in fixed])
        variant = _Variant(fixed, length, Executable(general.substitute({} if length is None else {STEPS: length})))
        variants[_MOST_VARIANTS - 1 :] = [variant]  # it serves whatever the last one did
    return variant.executable, [x.array for own, x in zip(variant.constants, constants) if own is None]


def run_compiled(op: Primitive, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    types = [TensorType(array.shape, array.dtype) for array in arrays]
    with clear_errors, recording_into(None):
        if isinstance(op, Loop):
            graph, inputs = of_any_length(op, list(map(Tensor, arrays)))
            arrays = [x._data for x in inputs]
        else:
            graph = getattr(op, "body", None) or trace_closed(lambda *inputs: apply(op, inputs), types)
        length = next((len(x) for value, x in zip(graph.inputs, arrays) if value.type == RULER), None)
        if ("executable", length) not in graph.memo:
            graph.memo["executable", length] = _variant_for(graph, length)
    executable, constants = graph.memo["executable", length]
    with clear_errors:
        results = executable.run([*constants, *arrays])
    if results is NotImplemented:
        raise ShapeError(f"{op.name}: the arguments {types} do not fit {graph.input_types}")
    return [result._data for result in results]


Executor.run = run_compiled
