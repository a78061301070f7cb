"""The derivatives of one right side, as expressions. They are traced from the ops' rules, and so agree with them."""

import ast
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from cotan._core.primitive import primitive_of
from cotan._core.tensor import Tensor
from cotan._core.trace import trace_closed
from cotan._ir.dtypes import BOOL, FLOAT64
from cotan._ir.errors import UnsupportedError
from cotan._ir.graph import Graph, Node, TensorType
from cotan._kernels.expressions import DISCRETE, called, compute, number, operands
from cotan._kernels.resolved import Access
from cotan._ops.creation import Constant
from cotan._ops.elementwise import Cast, Elementwise, convert
from cotan._ops.movement import Identity
from cotan._ops.polygamma import Polygamma
from cotan._transforms.engine.linearize import pull_back

_LONGEST_REPEATED = 120  # characters; a longer expression that is used twice gets a statement of its own
_LONGEST = 400  # characters, which keeps expressions well within the limit on nesting
_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "power": "**",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "bitwise_and": "&",
    "bitwise_or": "|",
}
_OPERATOR_FORMATS = {name: f"({{}} {sign} {{}})" for name, sign in _OPERATORS.items()} | {
    "negative": "(-{})",
    "absolute": "abs({})",
    "where": "({1} if {0} else {2})",
}


def varying_reads(node: ast.expr, reads: Mapping[ast.expr, Access], varying: Collection[str]) -> list[Access]:
    """The reads of `varying` tensors that `node` has a derivative in."""
    if node in reads:
        return [reads[node]] if reads[node].name in varying else []
    if isinstance(node, ast.Compare) or type(getattr(node, "op", None)) in DISCRETE:
        return []
    parts = [node.body, node.orelse] if isinstance(node, ast.IfExp) else operands(node)
    return [access for part in parts for access in varying_reads(part, reads, varying)]


def complex_parts(node: ast.expr, reads: Mapping[ast.expr, Access], tensors: Collection[str]) -> list[ast.expr]:
    """The subexpressions whose values are complex, if only these `tensors` are. `node` comes last, if it is one."""
    if node in reads:
        return [node] if reads[node].name in tensors else []
    found = [part for operand in operands(node) for part in complex_parts(operand, reads, tensors)]
    if isinstance(node, ast.Compare) or called(node) in ("abs", "absolute", "real", "imag", "angle"):
        return found
    is_made = isinstance(number(node), complex) or called(node) == "complex"
    return [*found, node] if is_made or any(operand in found for operand in operands(node)) else found


def differentiate(
    value: ast.expr,
    reads: Mapping[ast.expr, Access],
    varying: Collection[str],
    seed: str,
    masked: bool,
    name: Callable[[str], str],
) -> tuple[list[tuple[Access, str]], bool]:
    """`seed` times the derivative of `value` in each read of a `varying` tensor, and whether a part is masked off.

    `name(expression)` stores a long expression, and returns the read of it.

    With `X` varying, `sin(X[i]) * (W[i] + 1)` is traced as `sin(a) * b` on scalars. Its reverse derivative is
    `g * b * cos(a)`, which is written out with the texts of `g`, `a` and `b`.
    """
    leaves: dict[str, Access | None] = {}  # the varying reads, and the largest parts that have none
    spelled: dict[ast.expr, str] = {}

    def collect(node: ast.expr) -> None:
        found = varying_reads(node, reads, varying)
        if found and node not in reads:
            for operand in operands(node):
                collect(operand)
        elif number(node) is None:
            spelled[node] = f"({ast.unparse(node)})"
            leaves[spelled[node]] = found[0] if found else None

    collect(value)
    wanted = [access is not None for access in leaves.values()]
    reached: list[Access] = []

    def forward(*inputs: Tensor) -> list[Tensor]:
        by_text = dict(zip(leaves, inputs))
        return [convert(compute(value, lambda node: by_text.get(spelled.get(node, ""))), FLOAT64)]

    def backward(g: Tensor, *inputs: Tensor) -> list[Tensor]:
        parts = pull_back(forward, inputs, wanted, [g], masked)
        reached.extend(access for access, part in zip(leaves.values(), parts) if access and part is not None)
        return [part for part in parts if part is not None]

    scalars = [TensorType((), FLOAT64)] * len(leaves)
    parts = _unparse(trace_closed(backward, [*scalars, scalars[0]]), [f"({seed})", *leaves], name)
    masks = any(primitive_of(node).masks for node in trace_closed(forward, scalars).nodes)
    return list(zip(reached, parts, strict=True)), masked or masks


def _unparse(graph: Graph, inputs: list[str], name: Callable[[str], str]) -> list[str]:
    """The outputs of a graph of scalars in the notation."""
    uses = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    texts = dict(zip(graph.inputs, inputs))
    for node in graph.nodes:
        (out,) = node.outputs
        text = _unparse_node(node, [texts[value] for value in node.inputs])
        texts[out] = name(text) if len(text) > (_LONGEST_REPEATED if uses[out] > 1 else _LONGEST) else text
    return [texts[value] for value in graph.outputs]


def _unparse_node(node: Node, arguments: list[str]) -> str:
    op = node.op
    if isinstance(op, Constant):
        return f"({op.value.array.item()!r})"
    if type(op) is Elementwise:
        template = _OPERATOR_FORMATS.get(op.function)
        return template.format(*arguments) if template else f"{op.function}({', '.join(arguments)})"
    if isinstance(op, Polygamma):
        return f"polygamma({op.order}, {arguments[0]})"
    if not isinstance(op, (Cast, Identity)):
        raise UnsupportedError(f"kernel: this gradient needs {op.name}, which the notation lacks", hint="use ct.grad")
    (argument,) = arguments
    is_test = isinstance(ast.parse(argument, mode="eval").body, (ast.Compare, ast.BoolOp))
    return f"({argument} != 0)" if isinstance(op, Cast) and op.dtype == BOOL and not is_test else argument
