"""Graphs built by hand: their named leaves, their gradients, and copies with new arguments."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cotan._core import tree
from cotan._core.primitive import Known, Primitive, Site
from cotan._core.recording import Recording
from cotan._core.tensor import Tensor, is_concrete, is_differentiated, read, snapshot
from cotan._core.trace import extract, replay
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INEXACT, as_dtype
from cotan._ir.errors import ArgumentError, DTypeError, TraceError
from cotan._ir.graph import Graph, TensorType, Value
from cotan._model_ir.arguments import check_names, with_dtype, with_shapes
from cotan._ops.creation import as_tensor
from cotan._ops.movement import or_zeros
from cotan._transforms.api.control_flow import flatten_tensors
from cotan._transforms.api.derivatives import output_seeds, require_inexact
from cotan._transforms.api.shapes import parse_shape


class Placeholder(Value):
    __slots__ = ("name",)

    def __init__(self, name: str, type: TensorType) -> None:
        super().__init__(type)
        self.name = name


class Variable(Known):
    __slots__ = ("name",)

    def __init__(self, name: str, x: Tensor) -> None:
        super().__init__(x)
        self.name = name


def _checked_name(name: Any, context: str) -> str:
    if not isinstance(name, str) or not name:
        raise DTypeError(f"{context}: the first argument is a name, not {name!r}")
    return name


def placeholder(name: str, shape: str | Iterable[Any] = (), dtype: Any = FLOAT64) -> Tensor:
    """An input of a graph, with a shape such as `"batch 64"`. Ops on it build the graph."""
    _checked_name(name, "placeholder")
    axes: list[sizes.Size] = []
    for number, axis in enumerate(parse_shape(shape)):
        if axis is ...:
            raise ArgumentError(f"placeholder: {name!r} needs a fixed rank", hint="write _ for each axis of any size")
        axis = f"{name}_{number}" if axis is None else axis
        axes.append(sizes.named_size(axis) if isinstance(axis, str) else axis)
    return Tensor(Placeholder(name, TensorType(tuple(axes), as_dtype(dtype))))


def variable(name: str, value: Any) -> Tensor:
    """A named weight of a graph, which starts as `value` and is one of a `Model`'s params."""
    return Tensor(Variable(_checked_name(name, "variable"), Tensor(read(as_tensor(value), "a variable"))))


def variables(values: Any) -> Any:
    """The tree with a `variable` for each leaf, named by its path: `{"layers": [{"w": ...}]}` gives `layers.0.w`."""
    leaves, structure = tree.flatten(values)
    if structure.is_leaf():
        raise ArgumentError("variables: a lone tensor has no path to name it by", hint="use ct.variable(name, value)")
    return structure.unflatten(map(variable, tree.leaf_paths(structure), leaves))


def graph_behind(outputs: Sequence[Tensor], context: str) -> Graph:
    """`extract`, which knows real tensors only by value, and so cannot pass on their gradients."""
    if any(map(is_differentiated, outputs)):
        raise TraceError(
            f"{context}: this graph was built from a tensor that is being differentiated, and would drop its gradient",
            hint="make that tensor a ct.variable, and pass it to the model in params=",
        )
    graph = extract(outputs)
    # A check hangs on whichever node was built next, which may belong to a graph that lacks its sizes.
    known = graph.defined_sizes.union(*(leaf.type.symbols for leaf in graph.inputs))
    return Graph(graph.inputs, [node for node in graph.nodes if node.outputs or node.symbols <= known], graph.outputs)


def gradients(y: Any, xs: Any, seed: Any = None) -> Any:
    """More graph: the gradient of `y` in each of `xs`, which may be anywhere in the graph of `y`."""
    (outputs, out_structure), (inputs, structure) = flatten_tensors(y), flatten_tensors(xs)
    require_inexact(inputs, structure, "gradients", "xs")
    if any(map(is_concrete, inputs)):
        raise DTypeError(
            "gradients: a real tensor is not part of a graph", hint="make it a ct.variable, or use ct.grad"
        )

    def keyed(values: Iterable[Value]) -> list[Tensor]:
        return [Tensor(value, value if value.dtype in INEXACT else None) for value in values]

    # The graph is already what a tape would hold, with each value as its own key.
    graph, tape = graph_behind(outputs, "gradients"), Recording()
    for node in graph.nodes:
        op = node.op
        if isinstance(op, Primitive) and op.differentiable:
            tape.sites.append(Site(op, keyed(node.inputs), keyed(node.outputs), node.source))
    seeds = output_seeds(seed, out_structure, outputs, "gradients")
    parts = tape.backward(keyed(graph.outputs), seeds, keyed(x._data for x in inputs))
    return structure.unflatten(map(snapshot, map(or_zeros, parts, inputs)))


def replace(y: Any, arguments: Mapping[str, Any]) -> Any:
    """A copy of the graph of `y` that reads `arguments` in place of the placeholders and variables of those names."""
    outputs, structure = flatten_tensors(y)
    graph = graph_behind(outputs, "replace")
    names = [leaf.name if isinstance(leaf, (Placeholder, Variable)) else "" for leaf in graph.inputs]
    check_names(arguments, dict.fromkeys(filter(None, names)), "replace", "argument")
    # The new arguments come first, so that it is they that give the named sizes.
    leaves = dict(sorted(zip(graph.inputs, names), key=lambda pair: pair[1] not in arguments))
    subjects = [f"replace: {name!r}" for name in leaves.values()]
    tensors = [
        with_dtype(arguments[name], leaf.dtype, subject) if name in arguments else unchanged(leaf)
        for (leaf, name), subject in zip(leaves.items(), subjects)
    ]
    fitted = dict(zip(leaves, with_shapes(tensors, [leaf.type for leaf in leaves], subjects)))
    return structure.unflatten(map(snapshot, replay(graph, [fitted[leaf] for leaf in graph.inputs])))


def unchanged(leaf: Value) -> Tensor:
    return Tensor(leaf.array if type(leaf) is Known else leaf)


def same_leaf(a: Value, b: Value) -> bool:
    """May two leaves of one name be taken for one?"""
    if isinstance(a, Variable) and isinstance(b, Variable):
        return a.type == b.type and (a.array is b.array or np.array_equal(a.array, b.array))
    return type(a) is type(b) and a.type == b.type
