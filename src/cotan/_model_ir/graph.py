"""One graph of a model, and the form of it in which all that depends on weights alone is already evaluated."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cotan._core.dim import Dim, as_dim
from cotan._core.primitive import apply
from cotan._core.state import recording_into
from cotan._core.tensor import Tensor, is_concrete
from cotan._core.trace import replay, trace_closed, trace_function
from cotan._ir import sizes
from cotan._ir.dtypes import DType, widens
from cotan._ir.errors import TraceError
from cotan._ir.graph import Graph, Node, TensorType, Value, needed_nodes, show_shape
from cotan._model_ir.arguments import with_shapes
from cotan._ops.creation import constant
from cotan._ops.elementwise import Cast
from cotan._ops.movement import View
from cotan._support.lists import cut
from cotan._support.locks import cached_property
from cotan._transforms.control.call import Call

if TYPE_CHECKING:
    from cotan._runtime.cpu.executable import Executable


_FOLDED_PER_STORED = 24  # rounding a weight to levels and back, and transposing it, takes nearly so many steps
_FOLDED_ANYWAY = 1 << 22


class Signature(NamedTuple):
    """The type of a model's input or output. A size or a shape that the model leaves open is None."""

    shape: tuple[int | Dim | None, ...] | None
    dtype: DType | None  # open only for an output that no one graph gives

    @classmethod
    def of(cls, type: TensorType) -> "Signature":
        return cls(tuple(map(as_dim, type.shape)), type.dtype)

    def __repr__(self) -> str:
        axes = ["..."] if self.shape is None else ["?" if size is None else size for size in self.shape]
        return f"{'?' if self.dtype is None else self.dtype.name}{show_shape(axes)}"


class Folding(NamedTuple):
    """What is worked out from the weights alone: `graph`, of `arrays`."""

    graph: Graph
    arrays: list[np.ndarray]

    @classmethod
    def of(cls, nodes: Sequence[Node], weights: Mapping[Value, np.ndarray], results: Sequence[Value]) -> "Folding":
        nodes = needed_nodes(nodes, results, keep_effects=False)
        used = Graph((), nodes, results).used_values()
        inputs = [value for value in weights if value in used]
        return cls(Graph(inputs, nodes, results), [weights[value] for value in inputs])

    def evaluate(self) -> list[np.ndarray]:
        with recording_into(None), np.errstate(all="ignore"):
            return [np.asarray(x._data, order="C") for x in replay(self.graph, [Tensor(x) for x in self.arrays])]


class ModelGraph:
    """A graph whose inputs are a model's inputs, then all its params, then `constants`."""

    def __init__(self, graph: Graph, constants: Sequence[np.ndarray] = (), folding: Folding | None = None) -> None:
        self.graph, self.constants = graph, tuple(constants)
        self.folding = folding  # gives the constants of a graph that is `folded`

    def apply(self, feeds: Mapping[str, Tensor], params: Sequence[Tensor]) -> list[Tensor]:
        """The outputs by one op, for tensors of the right dtypes, once the feeds' sizes are seen to agree."""
        types = [value.type for value in self.graph.inputs[: len(feeds)]]
        inputs = with_shapes(list(feeds.values()), types, (f"model: the input {name!r}" for name in feeds))
        return apply(self._call, [*inputs, *params, *map(Tensor, self.constants)])

    @cached_property
    def _call(self) -> Call:
        return Call(self.graph)

    @cached_property
    def executable(self) -> "Executable":
        """The compiled form, which holds the constants, packed for its kernels."""
        from cotan._runtime.cpu.executable import Executable

        return Executable(self.graph, bound=self.constants)

    def folded(self, params: Sequence[np.ndarray]) -> "ModelGraph":
        """The graph for these params alone: it takes the model's inputs, and then its own constants."""
        graph, arrays = self.graph, [*params, *self.constants]
        inputs, weights = cut(graph.inputs, len(graph.inputs) - len(arrays))
        kept, remaining = _split_at_weights(graph, weights)
        stored = dict(zip(weights, arrays))
        values = Folding.of(graph.nodes, stored, kept).evaluate()
        with recording_into(None), np.errstate(all="ignore"):
            rest = Graph([*inputs, *kept], remaining, graph.outputs)

            def with_literals(*flat: Tensor) -> list[Tensor]:
                # The compiler can do more with a scalar that it sees, such as an exponent.
                passed = iter(flat[len(inputs) :])
                return replay(
                    rest, [*flat[: len(inputs)], *(constant(x) if x.size == 1 else next(passed) for x in values)]
                )

            large = [x for x in values if x.size != 1]
            types = [*(x.type for x in inputs), *(TensorType(x.shape, x.dtype) for x in large)]
            folding = Folding.of(graph.nodes, stored, [value for value, x in zip(kept, values) if x.size != 1])
            return ModelGraph(trace_closed(with_literals, types), large, folding)


def _split_at_weights(graph: Graph, weights: Sequence[Value]) -> tuple[list[Value], list[Node]]:
    """The values to evaluate once, and the nodes that are then left to run at each call.

    Of `x @ transpose(w * scale)` the value is the transpose, and the node is the product.

    A value with more elements than it was made from, such as a broadcast, is cheaper to compute than to read, and so
    are bytes as int32. The results have a budget, or a function that is called a thousand times would keep a thousand
    copies of a weight.
    """
    elements = {value: sizes.estimate(value.type.size) for value in weights}
    budget = _FOLDED_PER_STORED * sum(elements.values()) + _FOLDED_ANYWAY
    widened: set[Value] = set()
    for node in graph.nodes:
        op = node.op
        if (isinstance(op, Cast) and widens(node.inputs[0].dtype, op.dtype)) or (
            isinstance(op, View) and node.inputs[0] in widened
        ):
            widened.update(node.outputs)
        if not (op.has_effects or op.symbols or node.defined_sizes) and all(x in elements for x in node.inputs):
            source = sum(elements[x] for x in node.inputs)
            results = {y: min(source, sizes.estimate(y.type.size)) for y in node.outputs}
            if sum(results.values()) <= budget:
                elements.update(results)
                budget -= sum(results.values())
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        wanted = [y for y in node.outputs if y in needed]
        is_folded = node.outputs and node.outputs[0] in elements and widened.isdisjoint(wanted)
        if is_folded and all(0 < elements[y] == y.type.size for y in wanted):
            continue
        nodes.append(node)
        needed.difference_update(node.outputs)
        needed.update(node.inputs)
    return [value for value in elements if value in needed], nodes[::-1]


def trace_model(
    function: Callable[[list[Tensor], dict[str, Tensor]], Sequence[Tensor]],
    input_types: Sequence[TensorType],
    params: Mapping[str, Any],
) -> ModelGraph:
    """The graph of `function(inputs, params)`. The real tensors that it captures become the constants."""

    def flat(*arguments: Tensor) -> Sequence[Tensor]:
        inputs, weights = cut(arguments, len(input_types))
        return function(inputs, dict(zip(params, weights)))

    with recording_into(None):
        graph, captured = trace_function(flat, [*input_types, *(TensorType(x.shape, x.dtype) for x in params.values())])
    if not all(map(is_concrete, captured)):
        raise TraceError("a model cannot hold a traced tensor", hint="pass it to the model as an input")
    constants, named = cut(graph.inputs, len(captured))
    return ModelGraph(Graph([*named, *constants], graph.nodes, graph.outputs), [x._data for x in captured])
