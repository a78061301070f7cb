"""Running a graph of PyTensor's on values. What is known is computed at once, and the rest is traced."""

import math
import os
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar.basic import ScalarOp
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.type import DenseTensorType

from cotan._core.tensor import Tensor, shape_of
from cotan._core.trace import blaming
from cotan._ir.errors import ShapeError, UnsupportedError
from cotan._ir.source import Source, blame, is_library
from cotan._ops.checks import conform
from cotan._pytensor import values
from cotan._pytensor.table import find_rule, find_scalar_rule, is_a

Scope = MutableMapping[Variable, Any]


def evaluate(inputs: Sequence[Variable], outputs: Sequence[Variable], given: Iterable[Any]) -> list[Any]:
    return _evaluate(outputs, dict(zip(inputs, given, strict=True)))


def evaluate_graph(graph: Any, given: Iterable[Any]) -> list[Any]:
    return evaluate(graph.inputs, graph.outputs, given)


def _evaluate(outputs: Sequence[Variable], scope: Scope) -> list[Any]:
    def value(variable: Variable) -> Any:
        return values.from_data(variable.data, variable.type) if isinstance(variable, Constant) else scope[variable]

    def later(variables: Sequence[Variable]) -> Callable[[], list[Any]]:
        return lambda: _evaluate(variables, ChainMap({}, scope))

    nodes = list(toposort(outputs, blockers=list(scope)))
    certain = _certain(nodes, outputs, scope)
    for node in filter(certain.__contains__, nodes):
        sides = _sides(node)
        inputs = [value(node.inputs[0]), *map(later, sides)] if sides else list(map(value, node.inputs))
        scope.update(zip(node.outputs, _apply(node, inputs), strict=True))
    return list(map(value, outputs))


def _sides(node: Apply) -> tuple[list[Variable], ...]:
    """The inputs of an `IfElse` for each way that it may go. Its rule gets a function for each, not values."""
    if not is_a(node.op, "IfElse"):
        return ()
    return node.inputs[1 : 1 + node.op.n_outs], node.inputs[1 + node.op.n_outs :]


def _certain(nodes: Sequence[Apply], outputs: Sequence[Variable], scope: Scope) -> set[Apply]:
    """The nodes that are needed whichever way each `IfElse` goes."""
    certain = {y.owner for y in outputs}
    for node in reversed(nodes):
        if node in certain:
            needed = node.inputs
            if sides := _sides(node):
                first, second = (set(ancestors(side, blockers=list(scope))) for side in sides)
                needed = [node.inputs[0], *(first & second)]
            certain.update(x.owner for x in needed)
    return certain


def perform(node: Apply, data: Sequence[Any]) -> list[Any]:
    """The node's outputs by its own Python code."""
    node.op.prepare_node(node, None, None, "py")
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, [x.copy() if node.op.destroy_map and hasattr(x, "copy") else x for x in data], cells)
    return [cell[0] for cell in cells]


def _apply(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    rule = find_rule(node.op)
    assert rule is not None
    if rule.folds and all(map(values.is_known, inputs)) and not any(map(_is_large_broadcast, inputs)):
        # What fails may be in code that never runs, so it is left to the rule.
        with suppress(Exception), np.errstate(all="ignore"):
            results = perform(node, [values.as_data(x, y.type) for x, y in zip(inputs, node.inputs)])
            return [values.from_data(x, y.type) for x, y in zip(results, node.outputs)]
    try:
        with blaming(_source(node) or blame.source):
            results = rule.translate(node, *inputs)
            return list(map(_as_declared, results if type(results) is list else [results], node.outputs))
    except Exception as error:
        error.add_note(f"while cotan traced {node.op} on the shapes {[getattr(x, 'shape', None) for x in inputs]}")
        raise


def _is_large_broadcast(value: Any) -> bool:
    """Such as a scan's room for all its steps, which NumPy would fill, and compiled code never makes."""
    return isinstance(value, np.ndarray) and value.size > 1 << 16 and value.size > 16 * _stored_size(value)


def _stored_size(array: np.ndarray) -> int:
    return math.prod(length for length, stride in zip(array.shape, array.strides) if stride)


def _as_declared(value: Any, variable: Variable) -> Any:
    """With the dtype and the lengths that PyTensor has worked out, on which the rest of its graph relies."""
    type = variable.type
    if not isinstance(value, Tensor) or not hasattr(type, "dtype"):
        return value
    if value.dtype != type.dtype:
        value = values.tensor(value, type.dtype)
    if isinstance(type, DenseTensorType):
        if value.ndim != type.ndim:
            raise ShapeError(
                f"{variable.owner.op}: its result has the shape {value.shape}, but it declares the type {type}",
                hint="the op's make_node or otypes must give the rank of the result",
            )
        lengths = zip(shape_of(value), type.shape, strict=True)
        declared = tuple(own if isinstance(own, int) or fixed is None else fixed for own, fixed in lengths)
        return conform(value, declared, str(variable))
    return value


def _source(node: Apply) -> Source | None:
    """The user's line that made the node, if PyTensor still knows it."""
    stacks = getattr(node.outputs[0].tag, "trace", ())
    return users_line((file, line) for stack in stacks for file, line, *_ in reversed(stack))


def users_line(frames: Iterable[tuple[str, int]]) -> Source | None:
    loaded = sys.modules.keys() & {"pytensor", "pymc", "nutpie"}
    packages = tuple(sys.modules[name].__path__[0] + os.sep for name in loaded)
    return next((Source(*at) for at in frames if not is_library(at[0]) and not at[0].startswith(packages)), None)


def _missing_in(op: Any) -> Iterator[Any]:
    rule = find_scalar_rule(op) if isinstance(op, ScalarOp) else find_rule(op)
    if rule is None:
        yield op
    elif isinstance(op, (Elemwise, Blockwise)):
        yield from _missing_in(op.scalar_op if isinstance(op, Elemwise) else op.core_op)
    elif isinstance(op, (ScalarOp, Scan, OpFromGraph)) and hasattr(op, "fgraph"):
        yield from _missing(op.fgraph)


def _missing(graph: Any) -> Iterator[Any]:
    return (found for node in graph.toposort() for found in _missing_in(node.op))


def require_rules(graph: Any) -> None:
    """Raise one error for all the ops of `graph` that have no rule, those of inner graphs included."""
    if names := sorted({f"{type(op).__module__}.{type(op).__qualname__}" for op in _missing(graph)}):
        raise UnsupportedError(
            f"the mode COTAN has no rule for {'this op' if len(names) == 1 else 'these ops'}: {', '.join(names)}",
            hint="cotan.pytensor.register(OpClass) lets compiled code call its `perform`; "
            "or write it with cotan.pytensor.as_op",
        )


def shaping_inputs(graph: Any) -> list[Variable]:
    """The inputs whose elements, and not just whose shapes, may decide a shape."""
    needed: set[Variable] = set()
    for node in reversed(graph.toposort()):
        rule = find_rule(node.op)
        assert rule is not None
        needed.update(node.inputs[rule.shaping])
        if not needed.isdisjoint(node.outputs) and not is_a(node.op, "Shape", "Shape_i"):
            needed.update(node.inputs)
    return [x for x in graph.inputs if x in needed]
