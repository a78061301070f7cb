"""Running a nested graph on arrays, for the `reference` of the op that holds it."""

from collections.abc import Sequence

import numpy as np

from cotan._core.state import recording_into, state
from cotan._core.tensor import Tensor
from cotan._core.trace import replay
from cotan._ir.graph import Graph
from cotan._ir.interpreter import interpret


def run_graph(graph: Graph, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """`interpret`, but under `detect_nan` each op is checked."""
    if not state.detecting_nan:
        return interpret(graph, arrays)
    with recording_into(None):
        return [y._data for y in replay(graph, [Tensor(array) for array in arrays])]
