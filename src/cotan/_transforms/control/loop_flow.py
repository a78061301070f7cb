"""Which of a loop's operands a derivative flows through, at any step."""

from collections.abc import Sequence
from typing import NamedTuple

from cotan._core.primitive import Maybe
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import arithmetic_dtype
from cotan._ir.graph import TensorType
from cotan._ops.movement import zeros
from cotan._support.lists import intersection, pick, settle
from cotan._transforms.control.loop import Loop, Operands
from cotan._transforms.engine.activity import drops_elements, influenced, influencing


class Flow(NamedTuple):
    """What lies between the wanted inputs and the results that have a cotangent."""

    inputs: Operands[bool]
    stacked: list[bool]
    masked: bool  # the cotangents that a step gets may have the zeros of dropped elements

    @classmethod
    def through(cls, loop: Loop, wanted: Sequence[bool], seeded: Sequence[bool], masked: bool) -> "Flow":
        body, active, given = loop.body, loop.operands(loop.active_inputs(wanted)), loop.results(seeded)
        stacked = intersection(given.stacked, loop.results(influenced(body, active.flat)).stacked)
        reached = settle(given.carries, lambda now: loop.operands(influencing(body, [*now, *stacked])).carries)
        captures, _, sequences = loop.operands(intersection(active.flat, influencing(body, [*reached, *stacked])))
        carries = intersection(active.carries, reached)
        # A step whose new carry is discarded must not put the NaN of its slope in the gradient.
        read = loop.operands(influencing(body, [*carries, *stacked])).carries
        is_discarded = not all(pick(intersection(given.carries, read), carries))
        masked = masked or (True in carries and (is_discarded or drops_elements(body)))
        return cls(Operands(captures, carries, sequences), stacked, masked)


def starting_total(lent: Maybe, capture: TensorType) -> Tensor:
    """What the steps add a capture's cotangents to. In half precision the sum would stop growing."""
    return zeros(TensorType(capture.shape, arithmetic_dtype(capture.dtype))) if lent is None else lent
