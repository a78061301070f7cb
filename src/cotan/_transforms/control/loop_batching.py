"""The loop over lanes."""

from collections.abc import Sequence

from cotan._core.tensor import Tensor
from cotan._core.trace import replay
from cotan._ir.sizes import Size
from cotan._ops.elementwise import where
from cotan._ops.movement import align_lanes, move_axis, with_lanes
from cotan._ops.reduction import reduce
from cotan._support.late_methods import implements
from cotan._transforms.control.batching import batch_graph
from cotan._transforms.control.branch import stand_in_for_idle_lanes
from cotan._transforms.control.loop import Loop, run_loop
from cotan._transforms.engine.linearize import settle
from cotan._transforms.engine.nested import uses_of


@implements(Loop, "batch")
def batch_loop(loop: Loop, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor] | None:
    captures, carries, sequences = loop.operands(inputs)
    flags = loop.operands(batched)
    rows = [False] * (len(loop.body.outputs) - loop.carries)

    def after_step(now: list[bool]) -> list[bool]:
        return batch_graph(loop.body, [*flags.captures, *now, *flags.sequences], size, [*now, *rows])[1][: loop.carries]

    carried = settle(flags.carries, after_step)
    diverges = loop.conditional and carried[0]
    if diverges:
        if rows or sequences or loop.ragged or loop.does_io or loop.uses.only_partly & {*loop.in_place.values()}:
            return None
        carried = [True] * loop.carries
    body, made = batch_graph(loop.body, [*flags.captures, *carried, *flags.sequences], size, [*carried, *rows])
    if loop.uses.only_partly & uses_of(body).wholly:
        return None  # lanes that part ways choose between whole arrays, where a step should cost a few elements
    carries = [
        with_lanes([x], [has], size)[0] if needs else x for x, has, needs in zip(carries, flags.carries, carried)
    ]

    if diverges:
        # A lane that has finished repeats a first step that some lane really took. That cannot raise or hang,
        # and its results are thrown away.
        safe = stand_in_for_idle_lanes(carries[0], [*captures, *carries], [*flags.captures, *carried])
        captures, first = safe[: loop.captures], safe[loop.captures :]

        def masked_step(state: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            running = state[1]

            def choose(new: Tensor, old: Tensor) -> Tensor:
                return where(align_lanes(running, new.ndim - 1), new, old)

            stepped = replay(body, [*captures, *map(choose, state[1:], first)])
            following = list(map(choose, stepped, state[1:]))
            return [reduce("maximum", following[0]), *following], []

        start = [reduce("maximum", carries[0]), *carries]
        return run_loop(masked_step, start, [], loop.length, conditional=True, checkpoints=loop.checkpoints).carries[1:]

    final, stacked = run_loop(
        lambda state, rows: loop.results(replay(body, [*captures, *state, *rows])),
        carries,
        [move_axis(x, 0, 1) if has else x for x, has in zip(sequences, flags.sequences)],
        loop.length,
        reverse=loop.reverse,
        conditional=loop.conditional,
        checkpoints=loop.checkpoints,
    )
    return [*final, *(move_axis(x, 1, 0) if has else x for x, has in zip(stacked, loop.results(made).stacked))]
