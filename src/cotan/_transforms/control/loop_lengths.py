"""A loop on real tensors as a graph that serves every length, so that a new length need not compile again."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cotan._core.primitive import apply
from cotan._core.tensor import Tensor, type_of
from cotan._core.trace import trace_closed
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL
from cotan._ir.graph import Graph, TensorType
from cotan._transforms.control.loop import Loop

STEPS = sizes.Symbol("steps")
RULER = TensorType((STEPS.poly, 0), BOOL)  # an input of no elements, which gives the length even with no sequence


def of_any_length(loop: Loop, inputs: Sequence[Tensor]) -> tuple[Graph, list[Tensor]]:
    """The graph of `loop` over `STEPS` steps, and its arguments: `inputs`, then a `RULER` if the loop has a length."""
    captures, carries, sequences = loop.operands(list(map(type_of, inputs)))
    if loop.length is None:
        return trace_closed(lambda *xs: apply(loop, xs), [*captures, *carries]), list(inputs)
    general = dataclasses.replace(loop, length=STEPS.poly)
    sequences = [type.with_shape((STEPS.poly, *type.shape[1:])) for type in sequences]
    graph = trace_closed(lambda *xs: apply(general, xs[:-1]), [*captures, *carries, *sequences, RULER])
    return graph, [*inputs, Tensor(np.empty((sizes.as_int(loop.length), 0), BOOL))]
