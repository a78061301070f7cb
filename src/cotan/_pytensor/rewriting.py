"""Which of PyTensor's rewrites run: those that change what a graph computes in floating point.

Fusion, updates in place and the work on loops are cotan's, and PyTensor's forms of them would only hide the structure.
"""

import weakref
from typing import Any

from pytensor.compile.mode import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

LEFT_TO_COTAN = (
    "BlasOpt",
    "compile_inner_graph",
    "cxx_only",
    "fusion",
    "inplace",
    "local_careduce_fusion",
    "local_uint_constant_indices",
    "reuse_decomposition_multiple_solves",
    "scan",
)
QUERY = RewriteDatabaseQuery(include=["fast_run"], exclude=LEFT_TO_COTAN)

_rewritten: dict[int, FunctionGraph] = {}


def inner_graph(op: Any) -> FunctionGraph:
    """The graph that `op` holds, rewritten as an outer one is."""
    if id(op) not in _rewritten:
        held = op.fgraph
        graph = held.unfreeze() if hasattr(held, "unfreeze") else FunctionGraph(held.inputs, held.outputs, clone=True)
        optdb.query(QUERY).rewrite(graph)
        _rewritten[id(op)] = graph
        weakref.finalize(op, _rewritten.pop, id(op))
    return _rewritten[id(op)]
