"""Trying each pattern at each op."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cotan._core.tensor import Tensor, shape_of
from cotan._formats.onnx_export.history import History, Producer
from cotan._formats.onnx_export.layers.activations import activation
from cotan._formats.onnx_export.layers.attention import attention
from cotan._formats.onnx_export.layers.norms import normalisation
from cotan._formats.onnx_export.layers.pools import mean_of, pool, sliced_view
from cotan._formats.onnx_export.rules import rewrite
from cotan._ir.dtypes import FLOAT32


class Rewriter:
    """`rules.rewrite`, after the patterns, which are for float32: runtimes have their quick kernels for no other."""

    def __init__(self, opset: int) -> None:
        self.history = History()
        self.patterns: list[Callable[[History, Producer], Tensor | None]] = [
            sliced_view,
            activation,
            partial(normalisation, opset=opset),
            pool,
            mean_of,
            partial(attention, opset=opset),
        ]

    def __call__(self, op: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        last, found = Producer(op, inputs), None
        if inputs and inputs[-1].dtype == FLOAT32 and not any(0 in shape_of(x) for x in inputs):
            matches = (pattern(self.history, last) for pattern in self.patterns)
            found = next((y for y in matches if y is not None), None)
        results = rewrite(op, inputs) if found is None else [found]
        if results is not None and len(results) == 1:
            self.history.record(results[0], last)
        return results
