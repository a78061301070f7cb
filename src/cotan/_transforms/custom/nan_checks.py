"""The tape of `detect_nan`, on which the derivative of an op is checked as a whole.

Inside a rule a NaN may be harmless, as in the slope of the side that `where` did not select.
"""

from collections.abc import Callable, Sequence

import numpy as np

from cotan._core.primitive import Maybe, Primitive, Site, apply
from cotan._core.recording import Recording
from cotan._core.state import state
from cotan._core.tensor import Tensor
from cotan._core.trace import trace_function
from cotan._ir.graph import define_op
from cotan._transforms.control.call import Call
from cotan._transforms.custom.ops import Rule
from cotan._transforms.engine.linearize import present, spread


@define_op
class Derivative(Call):
    of: str = ""

    @property
    def name(self) -> str:
        return f"the derivative of {self.of}"

    def reference(self, *inputs: np.ndarray) -> list[np.ndarray]:
        outer, state.detecting_nan = state.detecting_nan, False
        try:
            return super().reference(*inputs)
        finally:
            state.detecting_nan = outer


class _Checked(Primitive):
    """Stands for an op on a tape, and applies each of its rules as one `Derivative`."""

    def __init__(self, op: Primitive) -> None:
        self.op = op

    @property
    def masks(self) -> bool:
        return self.op.masks

    def jvp(self, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
        return self._as_one_op(lambda: self.op.jvp(at, *tangents))

    def vjp(self, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
        return self._as_one_op(lambda: [x if on else None for x, on in zip(self.op.vjp(at, *cotangents), at.wanted)])

    def _as_one_op(self, rule: Callable[[], Sequence[Maybe]]) -> Sequence[Maybe]:
        parts: list[Maybe] = []

        def traced() -> list[Tensor]:
            parts.extend(rule())
            return [part for part in parts if part is not None]

        graph, captured = trace_function(traced, [])
        return spread(apply(Derivative(graph, of=self.op.name), captured), present(parts))


class NanCheckingRecording(Recording):
    def record(self, op: Primitive, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        has_users_ops = isinstance(op, Rule) or (op.graphs and not isinstance(op, Derivative))
        super().record(op if has_users_ops else _Checked(op), inputs, outputs)
