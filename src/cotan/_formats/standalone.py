"""A model as one graph with no calls left in it, which is what the writers and the picture start from."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cotan._core.primitive import Primitive
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor, is_concrete, type_of
from cotan._core.trace import Trace, replay, trace_function
from cotan._ir import sizes
from cotan._ir.graph import Graph, TensorType, Value
from cotan._ir.sizes import Size, Symbol
from cotan._model_ir.definition import Definition
from cotan._ops.creation import Constant, Empty, Literal
from cotan._ops.indexing import WrapIndex
from cotan._ops.movement import zeros
from cotan._ops.positions import Positions
from cotan._transforms.control.call import Call
from cotan._transforms.control.loop import Loop

# Gives the results of an op by other ops, or None to keep it.
Expand = Callable[[Any, Sequence[Tensor]], Sequence[Tensor] | None]


class Standalone(NamedTuple):
    """The graph takes the model's inputs, then `params`, then `constants`."""

    graph: Graph
    params: dict[str, np.ndarray]
    constants: tuple[np.ndarray, ...]


class _Expanding(Trace):
    def __init__(self, expand: Expand) -> None:
        super().__init__()
        self.expand = expand

    def add(self, op: Primitive, inputs: Sequence[Tensor]) -> list[Tensor]:
        inputs = [Constant(Literal(np.array(x._data)))() if is_concrete(x) else x for x in inputs]
        if isinstance(op, Call) and not op.checkpoint:
            return replay(op.body, inputs)
        if isinstance(op, Empty):  # a file must not be able to show what was in memory
            return [zeros(op.type)]
        if isinstance(op, (WrapIndex, Positions)):
            return list(op.expand_portable(*inputs) or ())
        if (results := self.expand(op, inputs)) is not None:
            return list(results)
        if isinstance(op, Loop):
            own = {symbol: sizes.fresh_size() for symbol in op.ragged_symbols}
            types = [type.substitute(own) for type in op.body.input_types]
            op = dataclasses.replace(op, body=expanded(op.body, self.expand, types))
        elif op.graphs:
            types = [type_of(x) for x in inputs[len(inputs) - len(op.graphs[0].inputs) :]]
            op = op.map_attributes(lambda leaf: expanded(leaf, self.expand, types) if isinstance(leaf, Graph) else leaf)
        return super().add(op, inputs)


def expanded(graph: Graph, expand: Expand = lambda *_: None, types: Sequence[TensorType] | None = None) -> Graph:
    """A copy for inputs of these types, with calls inlined. No two nodes share a body or define the same size."""
    with recording_into(None):
        types = graph.input_types if types is None else types
        return trace_function(lambda *inputs: replay(graph, inputs), types, _Expanding(expand))[0]


def standalone(model: Definition, expand: Expand = lambda *_: None) -> Standalone:
    arrays = model.arrays(model.params)

    def unread(graph: Graph) -> list[str]:
        used, weights = graph.used_values(), graph.inputs[len(model.inputs) :]
        return [name for name, value in zip(model.params, weights) if value not in used]

    # An importer builds small params into its graph, unless it is told that their values are not known.
    unknown = {name: Tensor(Value(type_of(model.params[name]))) for name in unread(model.general_graph.graph)}
    general = model.graphs.general(unknown | model.changed)
    graph = expanded(general.graph, expand)
    # What is still built in would ignore a new value, so it is no param of the file.
    dropped = set(unread(graph)) - model.trainable
    names = [None] * len(model.inputs) + list(model.params) + [None] * len(general.constants)
    inputs = [value for value, name in zip(graph.inputs, names, strict=True) if name not in dropped]
    params = {name: x for name, x in arrays.items() if name not in dropped}
    return Standalone(Graph(inputs, graph.nodes, graph.outputs), params, general.constants)


def size_names(graph: Graph) -> dict[Symbol, str]:
    """A distinct name for each size that is an axis of an input."""
    names: dict[Symbol, str] = {}
    axes: list[Size] = [size for type in graph.input_types for size in type.shape]
    for symbol in filter(None, map(sizes.as_symbol, dict.fromkeys(axes))):
        name = symbol.name
        while name in names.values():
            name += "_"
        names[symbol] = name
    return names
