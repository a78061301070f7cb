"""Whether a user's rule is linear, as it must be for its transpose at zero to be the other mode's derivative."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

from cotan._core.primitive import Primitive, primitive_of
from cotan._core.recording import Recording
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import INEXACT
from cotan._ir.graph import Graph, Node, Value
from cotan._ops.creation import Constant
from cotan._ops.elementwise import Elementwise
from cotan._support.lists import intersection, pick
from cotan._transforms.control.call import Call
from cotan._transforms.custom.linear_solve import LinearSolve
from cotan._transforms.engine.nested import Nested

# The operands in which each is linear, alone or together.
_LINEAR_IN: dict[str, list[tuple[int, ...]]] = {
    "add": [(0, 1)],
    "subtract": [(0, 1)],
    "where": [(1, 2)],
    "multiply": [(0,), (1,)],
    "masked_multiply": [(0,), (1,)],
    "divide": [(0,)],
    "negative": [(0,)],
    "conj": [(0,)],
    "real": [(0,)],
    "imag": [(0,)],
    "complex": [(0, 1)],
}


class LinearityCheck(Recording):
    """A tape that keeps nothing but the names of the ops that are not linear in what it follows."""

    def __init__(self) -> None:
        super().__init__()
        self.nonlinear: list[str] = []

    def record(self, op: Primitive, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        varied = [x._key in self.followed for x in inputs]
        if True in varied:
            self.nonlinear += _nonlinear_ops(op, varied, outputs)
            for y in compress(outputs, op.active_results(varied)):
                if y.dtype in INEXACT:
                    self.follow(y)

    pass_over = record


def _nonlinear_ops(op: Primitive, varied: list[bool], outputs: Sequence[Tensor | Value]) -> Iterator[str]:
    if op.has_own_rule or not outputs:  # that rule's own transpose is checked, and printing does no harm
        return
    if isinstance(op, Elementwise):
        positions = set(pick(range(len(varied)), varied))
        is_linear = any(map(positions.issubset, _LINEAR_IN.get(op.function, [])))
    elif isinstance(op, LinearSolve):
        is_linear = True not in intersection(varied[: op.captures], op.in_matrix)
    elif isinstance(op, Nested):
        for graph in op.graphs:
            yield from _nonlinear_nodes(graph, op.active_inputs(varied))
        return
    else:  # the derivative of a linear op reads neither its varied inputs nor its results
        reads_inputs, reads_outputs = op.keeps(varied)
        gives_numbers = op.differentiable and all(y.dtype in INEXACT for y in outputs)
        is_linear = gives_numbers and not reads_outputs and True not in intersection(reads_inputs, varied)
    if not is_linear:
        yield op.name


def _nonlinear_nodes(graph: Graph, flags: Sequence[bool]) -> Iterator[str]:
    reached = set(pick(graph.inputs, flags))
    for node in graph.nodes:
        if True in (varied := [value in reached for value in node.inputs]):
            op = primitive_of(node)
            yield from _nonlinear_ops(op, varied, node.outputs)
            reached.update(y for y in compress(node.outputs, op.active_results(varied)) if y.dtype in INEXACT)


def zero_values(nodes: Sequence[Node], given: Iterable[Value]) -> set[Value]:
    """The values that are zero, or NaN, whatever the data: zero constants, `given`, and linear maps of those alone."""
    zero = set(given)
    for node in nodes:
        op, flags = node.op, [value in zero and value.dtype in INEXACT for value in node.inputs]
        if isinstance(op, Constant):
            zero.update([] if op.value.array.any() else node.outputs)
        elif isinstance(op, LinearSolve):
            zero.update(node.outputs[: len(flags) - op.captures] if all(flags[op.captures :]) else [])
        elif _is_call(node):
            (body,) = op.graphs
            inside = zero_values(body.nodes, pick(body.inputs, flags))
            zero.update(y for y, result in zip(node.outputs, body.outputs) if result in inside)
        elif True in flags and not op.graphs and _keeps_zero(node, flags):
            zero.update(node.outputs)
    return zero


def _is_call(node: Node) -> bool:
    """A plain one, or a custom rule's."""
    op = node.op
    is_plain = len(op.graphs) == 1 and len(op.graphs[0].inputs) == len(node.inputs)
    return is_plain and (isinstance(op, Call) or not isinstance(op, Nested))


def _keeps_zero(node: Node, zero: list[bool]) -> bool:
    """Is the op linear in some zero operands, with no other operand added to them? So for `0 * x`, not for `0 + x`."""
    op = primitive_of(node)

    def is_linear(positions: set[int]) -> bool:
        return not any(_nonlinear_ops(op, [at in positions for at in range(len(zero))], node.outputs))

    zeros = set(pick(range(len(zero)), zero))
    others = [at for at, value in enumerate(node.inputs) if at not in zeros and value.dtype in INEXACT]
    candidates = [zeros] if is_linear(zeros) else [{at} for at in zeros if is_linear({at})]
    return any(not any(is_linear(chosen | {at}) for at in others) for chosen in candidates)
