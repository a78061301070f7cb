"""The tape of `detect_nan`, on which the derivative of an op is checked as a whole.

Inside a rule a NaN may be harmless, as in the slope of the side that `where` did not select.
"""

import dataclasses
from collections.abc import Callable, Sequence

from cotan._core.primitive import Maybe, Primitive, Site, apply
from cotan._core.recording import Recording
from cotan._core.tensor import Tensor
from cotan._core.trace import capture_key, trace_function
from cotan._ir.graph import define_op
from cotan._ir.sizes import Size
from cotan._support.lists import present, spread
from cotan._transforms.control.batching import batch_graph
from cotan._transforms.control.call import Call
from cotan._transforms.custom.ops import Rule


@define_op
class Derivative(Call):
    of: str = ""
    primals: tuple[int, ...] = ()  # the inputs that are the op's own operands and results

    @property
    def name(self) -> str:
        return f"the derivative of {self.of}"

    def batch(self, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor]:
        graph, _ = batch_graph(self.body, batched, size, [True] * len(self.body.outputs))
        return apply(dataclasses.replace(self, body=graph), inputs)


class _Checked(Primitive):
    """Stands for an op on a tape, and applies each of its rules as one `Derivative`."""

    def __init__(self, op: Primitive) -> None:
        self.op = op

    @property
    def looks_ahead(self) -> bool:
        return self.op.looks_ahead

    @property
    def masks(self) -> bool:
        return self.op.masks

    @property
    def fills(self) -> bool:
        return self.op.fills

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        return self._as_one_op(at, lambda: self.op.jvp(at, *tangents))

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        return self._as_one_op(
            at, lambda: [x if on else None for x, on in zip(self.op.vjp(at, *cotangents), at.wanted)]
        )

    def _as_one_op(self, at: Site, rule: Callable[[], Sequence[Maybe]]) -> Sequence[Maybe]:
        parts: list[Maybe] = []

        def traced() -> list[Tensor]:
            parts.extend(rule())
            return [part for part in parts if part is not None]

        graph, captured = trace_function(traced, [])
        own = set(map(capture_key, [*at.inputs, *at.outputs]))
        primals = tuple(position for position, x in enumerate(captured) if capture_key(x) in own)
        return spread(apply(Derivative(graph, of=self.op.name, primals=primals), captured), present(parts))


class NanCheckingRecording(Recording):
    def record(self, op: Primitive, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        has_users_ops = isinstance(op, Rule) or (op.graphs and not isinstance(op, Derivative))
        super().record(op if has_users_ops else _Checked(op), inputs, outputs)
