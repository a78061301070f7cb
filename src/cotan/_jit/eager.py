"""The compiled form of ops that are applied outside `jit`: loops, calls, convolutions."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cotan._core.failures import clear_errors
from cotan._core.primitive import Executor, Primitive, apply
from cotan._core.state import recording_into
from cotan._core.trace import trace_closed
from cotan._ir.errors import ShapeError
from cotan._ir.graph import Graph, TensorType
from cotan._ir.printer import structure
from cotan._support.locks import new_lock
from cotan._transforms.control.call import Call

if TYPE_CHECKING:
    from cotan._runtime.cpu.executable import Executable

_CAPACITY = 256
_recent: "OrderedDict[Hashable, Executable]" = OrderedDict()
_lock = new_lock()


def executable_for(graph: Graph) -> "Executable":
    """Keyed on the graph's structure, so that a loop over a re-created closure compiles nothing."""
    from cotan._runtime.cpu.executable import Executable

    if "executable" not in graph.memo:
        key = structure(graph)
        with _lock:
            executable = _recent.pop(key, None)
        graph.memo["executable"] = executable = executable or Executable(graph)
        with _lock:
            _recent[key] = executable
            if len(_recent) > _CAPACITY:
                _recent.popitem(last=False)
    return graph.memo["executable"]


def run_compiled(op: Primitive, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    types = [TensorType(array.shape, array.dtype) for array in arrays]
    with recording_into(None):
        graph = op.body if isinstance(op, Call) else trace_closed(lambda *inputs: apply(op, inputs), types)
    with clear_errors:
        results = executable_for(graph).run(arrays)
    if results is NotImplemented:
        raise ShapeError(f"{op.name}: the arguments {types} do not fit {graph.input_types}")
    return [result._data for result in results]


Executor.run = run_compiled
