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
from cotan._transforms.api.derivatives import output_seeds, require_inexact
from cotan._transforms.api.shapes import parse_shape
from cotan._transforms.api.trees import flatten_tensors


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
    """Make a named input of a graph. Ops on it build the graph, which `Model` then runs.

    Args:
        name: The key under which a model is fed this input.
        shape: A shape such as `"batch 64"` or `("batch", 64)`. Axes of one name are one size, in all placeholders.
            `_` or None is a size of its own. By default it is a scalar.
        dtype: The type of its elements.

    Returns:
        A tensor with no values.

    Raises:
        TypeError: If `name` is empty or no string.
        ValueError: If `shape` is not a shape, or has `...`.

    Example:
        >>> x = ct.placeholder("x", "batch 3", ct.float32)
        >>> x.sum(axis=1)
        Tensor(traced float32[batch])
    """
    _checked_name(name, "placeholder")
    axes: list[sizes.Size] = []
    for number, axis in enumerate(parse_shape(shape)):
        if axis is ...:
            raise ArgumentError(f"placeholder: {name!r} needs a fixed rank", hint="write _ for each axis of any size")
        axis = f"{name}_{number}" if axis is None else axis
        axes.append(sizes.named_size(axis) if isinstance(axis, str) else axis)
    return Tensor(Placeholder(name, TensorType(tuple(axes), as_dtype(dtype))))


def variable(name: str, value: Any) -> Tensor:
    """Make a named weight of a graph. It becomes one of the params of a `Model`.

    Args:
        name: Its key in `model.params`.
        value: The array or tensor that it starts as.

    Returns:
        A tensor on which ops build a graph.

    Raises:
        TypeError: If `name` is empty or no string.
        TraceError: If `value` is traced or differentiated.

    Example:
        >>> y = ct.placeholder("x", "2") * ct.variable("scale", np.array([1.0, 10.0]))
        >>> ct.Model({"y": y}).params
        {'scale': Tensor([ 1., 10.], dtype=float64)}
    """
    return Tensor(Variable(_checked_name(name, "variable"), Tensor(read(as_tensor(value), "a variable"))))


def variables(values: Any) -> Any:
    """Make a `variable` of each leaf of a tree, named by its path. This turns layers of `nn` into parts of a graph.

    Args:
        values: A tree of arrays or tensors. The leaf of `{"layers": [{"w": ...}]}` is named `layers.0.w`.

    Returns:
        The same tree, of variables.

    Raises:
        ValueError: If `values` is a lone tensor, which has no path.

    Example:
        >>> layers = ct.variables({"head": ct.nn.Linear.init(ct.random.key(0), 3, 2)})
        >>> y = layers["head"](ct.placeholder("x", "batch 3", ct.float32))
        >>> sorted(ct.Model({"y": y}).params)
        ['head.bias', 'head.weight']
    """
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
    """Extend a graph of placeholders and variables with the gradient of `y`. For a function, use `grad`.

    Args:
        y: A real scalar of the graph, or with `seed` any tree of its tensors.
        xs: A tree of placeholders, variables, or tensors computed from them.
        seed: The cotangent of `y`: a tree like it, with a weight for each element.

    Returns:
        A tree like `xs`, of tensors that may be outputs of a `Model`. Those that `y` does not depend on are zeros.

    Raises:
        TypeError: If one of `xs` holds integers or is not part of a graph, or if `y` is not a real scalar and there
            is no `seed`.

    Example:
        >>> x = ct.placeholder("x", "n")
        >>> (dx,) = ct.gradients((x**2).sum(), [x])
        >>> print(ct.Model({"dx": dx})({"x": [1.0, 2.0]})["dx"])
        [2. 4.]
    """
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
    """Copy a graph, with other tensors in place of some of its placeholders and variables.

    Args:
        y: A tree of tensors of the graph.
        arguments: The new tensors by the names that they replace. They give the named axes their sizes.

    Returns:
        A tree like `y`. If every placeholder and variable is replaced by real values, it holds real values.

    Raises:
        ValueError: If the graph has no such name.
        ShapeError: If an argument has the wrong shape.
        TypeError: If it cannot be converted to the dtype without changing kind, as from floats to integers.

    Example:
        >>> y = 2 * ct.placeholder("x", "n") + 1
        >>> twice = ct.replace(y, {"x": y})
        >>> print(ct.replace(twice, {"x": np.array([0.0, 1.0])}))
        [3. 7.]
    """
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
