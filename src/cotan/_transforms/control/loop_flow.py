"""Which of a loop's operands a derivative flows through, at any step."""

from collections.abc import Sequence
from typing import NamedTuple

from cotan._transforms.control.loop import Loop, Operands
from cotan._transforms.engine.linearize import both, influenced, influencing, settle


def active_operands(loop: Loop, wanted: Sequence[bool]) -> Operands[bool]:
    """The body's inputs that may have a derivative in the `wanted` inputs of the loop."""
    captures, carries, sequences = loop.operands(wanted)
    carries = settle(carries, lambda now: influenced(loop.body, [*captures, *now, *sequences])[: loop.carries])
    return Operands(captures, carries, sequences)


class Flow(NamedTuple):
    """What lies between the wanted inputs and the results that have a cotangent."""

    inputs: Operands[bool]
    stacked: list[bool]

    @classmethod
    def through(cls, loop: Loop, wanted: Sequence[bool], seeded: Sequence[bool]) -> "Flow":
        body, active, given = loop.body, active_operands(loop, wanted), loop.results(seeded)
        stacked = both(given.stacked, loop.results(influenced(body, active.flat)).stacked)
        reached = settle(given.carries, lambda now: loop.operands(influencing(body, [*now, *stacked])).carries)
        captures, _, sequences = loop.operands(both(active.flat, influencing(body, [*reached, *stacked])))
        return cls(Operands(captures, both(active.carries, reached), sequences), stacked)
