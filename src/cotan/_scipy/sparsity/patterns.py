"""Which entries of a linear map may be other than zero, whatever the data."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from cotan._core.state import recording_into, state
from cotan._core.tensor import Tensor
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL
from cotan._ir.graph import Graph
from cotan._ops.movement import full
from cotan._scipy.sparsity import control as control  # these two register their rules
from cotan._scipy.sparsity import rules as rules
from cotan._scipy.sparsity.dependences import Listed
from cotan._scipy.sparsity.flow import Abstract, Flow, Nodes
from cotan._scipy.sparsity.search import MOST_ENTRIES, reachable
from cotan._transforms.engine.effects import without_effects
from cotan._transforms.engine.known import Constants


@contextmanager
def _unobserved() -> Iterator[None]:
    outer, state.detecting_nan = state.detecting_nan, False
    try:
        with recording_into(None), np.errstate(all="ignore"):
            yield
    finally:
        state.detecting_nan = outer
        state.refresh()


def pattern_of(
    graph: Graph, captured: Iterable[Tensor], varying: Iterable[Tensor], most_entries: int = MOST_ENTRIES
) -> list[np.ndarray]:
    """The rows and the columns, in row-major order, for a graph from `captured` and a vector to a vector.

    The pattern holds for any value of the tensors `varying`, even if they are constants here.
    """
    constants = Constants(varying)
    (width,), (height,) = sizes.as_ints(graph.inputs[-1].shape), sizes.as_ints(graph.outputs[-1].shape)
    arrays = [None if value.type.symbols else constants.array(x) for x, value in zip(captured, graph.inputs)]
    known: list[Abstract] = [None if array is None else Tensor(array) for array in arrays]
    with _unobserved():
        flow = Flow(dependences := Listed(), {})
        inputs = dependences.new_nodes(full((width,), True, BOOL))
        (result,) = flow.run(without_effects(graph), [*known, Nodes(inputs)])
        first = int(dependences.last_node) + 1
        dependences.link(dependences.new_nodes(full((height,), True, BOOL)), flow.nodes(result, (height,)))
        edges = np.concatenate(dependences.heads), np.concatenate(dependences.tails)
        del flow, dependences
        return reachable(*edges, first + height, range(first, first + height), range(1, width + 1), most_entries)
