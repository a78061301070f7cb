"""Tracing a function together with its custom rule.

A rule is traced at the call, while the tensors that it closes over are still in scope: the rule of a loop's body is
needed only after that body's trace has ended. Where a rule calls its own function, the inner rule is left for later,
and that call takes all the outer rule's closure as inputs.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from cotan._core.primitive import apply, escaped
from cotan._core.tensor import Tensor, is_concrete, type_of
from cotan._core.trace import (
    Flat,
    Trace,
    Traced,
    capture_key,
    distinct_captures,
    replay,
    trace_closed,
    trace_function,
    with_captures,
)
from cotan._ir.graph import Graph, TensorType
from cotan._ir.printer import structure
from cotan._ops.creation import constant
from cotan._support.lists import cut
from cotan._transforms.control.call import outer_types
from cotan._transforms.custom.ops import Custom, LazyGraph


@dataclass
class _OpenRule:
    closure: list[Tensor]
    recursed: bool = False


class _OpenRules(threading.local):
    def __init__(self) -> None:
        self.by_code: dict[Hashable, _OpenRule] = {}


_open = _OpenRules()


def call_traced(
    primal: Flat,
    linear: Callable[[list[Tensor], Sequence[Tensor]], Sequence[Tensor]],
    arguments: Sequence[Tensor],
    forward: bool,
    code: Hashable,
) -> list[Tensor]:
    """Apply `primal` as a `Custom` op with the rule `linear(arguments, parts)`. `code` tells rules apart."""
    types = [type_of(x) for x in arguments]
    body, closure = trace_function(primal, types, Trace(is_reused=True))
    rule_types = [*types, *(types if forward else outer_types(body))]

    def trace_rule(known: list[Tensor]) -> Traced:
        return _trace_rule(lambda *xs: linear(*cut(xs, len(types))), rule_types, code, known)

    def trace_later() -> Graph:
        with _in_scope(operands):
            return _reading(operands, *trace_rule(operands))

    if outer := _open.by_code.get(code):
        outer.recursed = True
        operands = distinct_captures([*closure, *outer.closure])
        rule = LazyGraph(trace_later, body.symbols, code)
    else:
        try:
            graph, captured = trace_rule([])
        except Exception:  # It may never be needed. If it is, it fails again then.
            operands, rule = closure, LazyGraph(trace_later, body.symbols, code)
        else:
            operands = distinct_captures([*closure, *captured])
            graph = with_captures(graph, captured, operands)
            defined_sizes = frozenset().union(*(type.symbols for type in rule_types)) - body.symbols
            rule = LazyGraph(lambda: graph, graph.symbols - defined_sizes, structure(graph))
    op = Custom.of(with_captures(body, closure, operands), rule, forward, len(operands))
    return apply(op, [*operands, *arguments])


def _trace_rule(function: Flat, types: Sequence[TensorType], code: Hashable, known: list[Tensor]) -> Traced:
    rule = _open.by_code[code] = _OpenRule(known)
    try:
        graph, captured = trace_function(function, types, Trace(is_reused=True))
        varying = [x for x in captured if not is_concrete(x) or x._key is not None]
        if rule.recursed and varying and not known:
            rule.closure = varying
            return trace_function(function, types, Trace(is_reused=True))
        return graph, captured
    finally:
        del _open.by_code[code]


@contextmanager
def _in_scope(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Let a rule capture tensors whose traces have ended."""
    ended = {x._data.scope for x in tensors if not is_concrete(x) and x._data.scope and x._data.scope.finished}
    for trace in ended:
        trace.finished = False
    try:
        yield
    finally:
        for trace in ended:
            trace.finished = True


def _reading(operands: Sequence[Tensor], graph: Graph, captured: Sequence[Tensor]) -> Graph:
    """`graph` with `operands` in place of its captures. Any other capture is an array, and becomes a constant."""

    def function(*flat: Tensor) -> list[Tensor]:
        given, rest = cut(flat, len(operands))
        known = dict(zip(map(capture_key, operands), given))
        for x in captured:
            if capture_key(x) not in known and not is_concrete(x):
                raise escaped(x._data)
        return replay(
            graph, [known[capture_key(x)] if capture_key(x) in known else constant(x._data) for x in captured] + rest
        )

    return trace_closed(function, [*map(type_of, operands), *graph.input_types[len(captured) :]])
