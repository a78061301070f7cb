"""The reverse pass of a loop in a fixed number of copies of its carry.

This is binomial checkpointing (Griewank and Walther, "Algorithm 799: Revolve", 2000): with `s` slots, and each step
taken at most `r` times, it reverses `C(s + r, s)` steps, and no schedule takes fewer. The schedule is worked out as
the pass runs, so the length need not be known. It is made of ordinary ops, so it differentiates again.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cotan._core import tree
from cotan._core.primitive import Maybe, Site
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import replay
from cotan._ir import sizes
from cotan._ir.dtypes import INT64
from cotan._ops.creation import constant, size_value
from cotan._ops.elementwise import cast, elementwise, where
from cotan._ops.indexing import Gather, Scatter
from cotan._ops.movement import broadcast_to, full, or_zeros, zeros
from cotan._support.lists import cut, pick, spread
from cotan._transforms.control.branch import run_branch
from cotan._transforms.control.loop import Loop, run_loop
from cotan._transforms.control.loop_flow import Flow, starting_total
from cotan._transforms.engine.linearize import pull_back


class _Sweep(NamedTuple):
    left: Tensor  # the steps still to reverse
    top: Tensor  # the last slot in use
    positions: Tensor  # for each slot, the steps that were taken before its carry
    slots: list[Tensor]
    d_captures: list[Tensor]
    d_carries: list[Tensor]
    d_sequences: list[Tensor]


def recomputing_vjp(loop: Loop, at: Site, flow: Flow, cotangents: Sequence[Maybe]) -> list[Tensor]:
    assert loop.checkpoints is not None
    captures, carries, sequences = loop.operands(at.inputs)
    summed = pick(range(loop.captures), flow.inputs.captures)
    d_final, d_stacked = loop.results(cotangents)
    room = loop.checkpoints if loop.length is None else sizes.minimum(loop.checkpoints, sizes.maximum(loop.length, 1))
    read, write = Gather(0), Scatter(0, None)

    def row_of(step: Tensor) -> Tensor:
        return size_value(loop.length) - 1 - step if loop.reverse and loop.length is not None else step

    def operands(step: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        return [*captures, *state, *(read(x, row_of(step)) for x in sequences)]

    def advance(state: list[Tensor], start: Tensor, end: Tensor) -> list[Tensor]:
        def step(at: Tensor, *state: Tensor) -> list[Tensor]:
            return [at + 1, *replay(loop.body, operands(at, state))[: loop.carries]]

        return _repeat_while(lambda at, *_: at < end, step, [start, *state])[1:]

    def reverse_step(now: _Sweep, step: Tensor, state: list[Tensor]) -> list[Tensor]:
        d_rows = [read(seed, row_of(step)) for seed in pick(d_stacked, flow.stacked) if seed is not None]
        seeds = [*spread(now.d_carries, flow.inputs.carries), *spread(d_rows, flow.stacked)]
        arguments = operands(step, state)
        totals = dict(zip(summed, now.d_captures))
        parts = pull_back(lambda *xs: replay(loop.body, xs), arguments, flow.inputs.flat, seeds, flow.masked, totals)
        return pick(map(or_zeros, parts, arguments), flow.inputs.flat)

    def no_step(now: _Sweep) -> list[Tensor]:
        return [
            *now.d_captures,
            *now.d_carries,
            *(zeros(type_of(x).with_shape(shape_of(x)[1:])) for x in now.d_sequences),
        ]

    def sweep(now: _Sweep) -> _Sweep:
        """Go forward from the last saved carry. Then reverse a step if this is the last one left, or else save."""
        start = read(now.positions, now.top)
        end = start + _distance(now.left - start, size_value(room) - now.top)
        state = advance([read(slot, now.top) for slot in now.slots], start, end)
        arrived = end == now.left - 1
        results = run_branch(cast(arrived, INT64), [lambda: no_step(now), lambda: reverse_step(now, end, state)])
        d_captures, d_carries, d_rows = cut(results, len(now.d_captures), len(now.d_carries))
        slot, row = where(arrived, -1, now.top + 1), where(arrived, row_of(end), -1)  # at -1, nothing is written
        return _Sweep(
            where(arrived, end, now.left),
            where(arrived, now.top - cast(end == start, INT64), slot),
            write(now.positions, end, slot),
            [write(saved, x, slot) for saved, x in zip(now.slots, state)],
            d_captures,
            d_carries,
            [write(whole, x, row) for whole, x in zip(now.d_sequences, d_rows)],
        )

    first = _Sweep(
        _count_steps(loop, at.inputs),
        constant(0, INT64),
        full((room,), 0, INT64),
        [broadcast_to(x, (room, *shape_of(x))) for x in carries],
        [starting_total(at.totals.get(position), type_of(captures[position])) for position in summed],
        pick(map(or_zeros, d_final, carries), flow.inputs.carries),
        [zeros(type_of(x)) for x in pick(sequences, flow.inputs.sequences)],
    )
    leaves, structure = tree.flatten(first)

    def flat_sweep(*leaves: Tensor) -> list[Tensor]:
        return tree.flatten(sweep(tree.unflatten(structure, leaves)))[0]

    final = tree.unflatten(structure, _repeat_while(lambda left, *_: left > 0, flat_sweep, leaves))
    return [*final.d_captures, *final.d_carries, *final.d_sequences]


def _repeat_while(holds: Callable[..., Tensor], body: Callable[..., list[Tensor]], start: list[Tensor]) -> list[Tensor]:
    def step(state: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        following = body(*state[1:])
        return [holds(*following), *following], []

    return run_loop(step, [holds(*start), *start], [], None, conditional=True).carries[1:]


def _count_steps(loop: Loop, inputs: Sequence[Tensor]) -> Tensor:
    if not loop.conditional and loop.length is not None:
        return size_value(loop.length)
    captures, carries, sequences = loop.operands(inputs)

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [*replay(loop.body, [*captures, *state[:-1], *rows])[: loop.carries], state[-1] + 1], []

    return run_loop(step, [*carries, constant(0, INT64)], sequences, loop.length, conditional=True).carries[-1]


def _distance(steps: Tensor, slots: Tensor) -> Tensor:
    """How far to go before saving, with `steps` to reverse from a saved carry and `slots` for it and those after.

    `reach` is the most steps that `r` repeats can reverse, `C(slots + r, r)`, for the least `r` that is enough.
    `previous` and `earlier` are the same for `r - 1` and `r - 2`. The steps after the new checkpoint have one slot
    fewer, so they may be `reach - previous` at most. For 10 steps and 3 slots that is `10 - 4`, so it saves after 4.
    """

    def repeat_once_more(repeats: Tensor, reach: Tensor, previous: Tensor, _: Tensor) -> list[Tensor]:
        return [repeats + 1, reach * (slots + repeats + 1) // (repeats + 1), reach, previous]

    start = [constant(value, INT64) for value in (0, 1, 0, 0)]
    _, reach, previous, earlier = _repeat_while(lambda _, reach, *rest: reach < steps, repeat_once_more, start)
    fewest = elementwise("maximum", earlier, steps - (reach - previous))
    return elementwise("minimum", elementwise("maximum", fewest, 1), steps - 1)
