"""Running a graph with NumPy, one node at a time: the oracle for compiled code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._ir.graph import Graph, Op, bind_shape
from cotan._ir.sizes import Size, Symbol
from cotan._ir.source import blame


def evaluate(op: Op, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    results = op.reference(*arrays)
    return [np.asarray(x) for x in results] if isinstance(results, (list, tuple)) else [np.asarray(results)]


def interpret(graph: Graph, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The outputs of `graph`, whose free sizes must all be axes of its inputs."""
    bindings: dict[Symbol, Size] = {}
    if graph.symbols:
        for value, array in zip(graph.inputs, arrays):
            bind_shape(value.shape, array.shape, bindings, graph.symbols)
    if "last_reader" not in graph.memo:
        readers: dict[Any, Any] = {value: node for node in graph.nodes for value in node.inputs}
        graph.memo["last_reader"] = readers | dict.fromkeys(graph.outputs)
    last_reader = graph.memo["last_reader"]
    values = dict(zip(graph.inputs, arrays, strict=True))
    outer = blame.source
    try:
        with np.errstate(all="ignore"):
            for node in graph.nodes:
                blame.source = node.source
                results = evaluate(node.op.substitute(bindings), [values[value] for value in node.inputs])
                values.update(zip(node.outputs, results, strict=True))
                if defined_sizes := node.defined_sizes:
                    for value, result in zip(node.outputs, results):
                        bind_shape(value.shape, result.shape, bindings, defined_sizes)
                for value in node.inputs:
                    if last_reader[value] is node:
                        values.pop(value, None)
    finally:
        blame.source = outer
    return [values[value] for value in graph.outputs]
