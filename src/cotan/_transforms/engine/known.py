"""Finding the value of a traced tensor that is computed from constants alone."""

from collections.abc import Iterable

import numpy as np

from cotan._core.primitive import apply, primitive_of
from cotan._core.state import recording_into, state
from cotan._core.tensor import Tensor, is_concrete, is_differentiated
from cotan._core.trace import Trace
from cotan._ir.dtypes import INEXACT
from cotan._ir.errors import Error
from cotan._ir.graph import Node, Op, Value
from cotan._ops.creation import FromNumpy


def _is_harmless(op: Op) -> bool:
    """May it be run although the program might never reach it?"""
    is_endless = op.name == "loop" and op.attributes()["conditional"]
    inner = (node.op for graph in op.graphs for node in graph.nodes)
    return not (is_endless or op.does_io or op.name == "callback") and all(map(_is_harmless, inner))


class Constants:
    """Gives the arrays of tensors that no argument, and no derivative, can change. It remembers what it has looked at.

    A user's tensor of floats is not one of them, since a tape may yet watch it. A NumPy array is.
    """

    def __init__(self, varying: Iterable[Tensor] = ()) -> None:
        self._arrays: dict[Value, np.ndarray | None] = {x._data: None for x in varying if not is_concrete(x)}
        self._captured: dict[Value, Tensor] = {}
        self._scopes: set[object] = set()
        trace = state.trace
        while isinstance(trace, Trace):
            self._scopes.add(trace)
            self._captured.update((value, x) for x, value in trace.captures.values())
            trace = None if trace.may_carry_captures else trace.parent

    def array(self, x: Tensor) -> np.ndarray | None:
        if x.dtype in INEXACT and (is_differentiated(x) or (is_concrete(x) and type(x._key) is not FromNumpy)):
            return None
        if is_concrete(x):
            return x._data
        pending = [x._data]
        while pending:
            pending += self._look_at(pending.pop())
        return self._arrays[x._data]

    def _look_at(self, value: Value) -> list[Value]:
        """Settle `value`, or give what to look at next."""
        arrays, node = self._arrays, value.node
        if value in arrays:
            return []
        if value in self._captured:
            arrays[value] = self.array(self._captured[value])
        elif (
            value.scope not in self._scopes
            or node is None
            or node.op.symbols
            or not _is_harmless(node.op)
            or any(x in arrays and arrays[x] is None for x in node.inputs)
        ):
            arrays[value] = None
        elif missing := [x for x in node.inputs if x not in arrays]:
            return [value, missing[0]]
        else:
            self._evaluate(node)
        return []

    def _evaluate(self, node: Node) -> None:
        try:
            with recording_into(None), np.errstate(all="ignore"):
                inputs = [Tensor(array) for x in node.inputs if (array := self._arrays[x]) is not None]
                self._arrays.update(zip(node.outputs, (y._data for y in apply(primitive_of(node), inputs))))
        except Error:  # it may be in code that never runs
            self._arrays.update(dict.fromkeys(node.outputs))
