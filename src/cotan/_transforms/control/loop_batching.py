"""The loop over lanes."""

from collections.abc import Sequence

from cotan._core.tensor import Tensor
from cotan._core.trace import replay
from cotan._ir.graph import Graph
from cotan._ir.sizes import Size
from cotan._ops.elementwise import where
from cotan._ops.movement import align_lanes, move_axis, with_lanes
from cotan._ops.reduction import reduce
from cotan._support.late_methods import implements
from cotan._support.lists import settle
from cotan._transforms.control.batching import batch_graph
from cotan._transforms.control.branch import stand_in_for_idle_lanes
from cotan._transforms.control.loop import Loop, Results, run_like
from cotan._transforms.engine.nested import uses_of


@implements(Loop, "batch")
def _batch(loop: Loop, inputs: Sequence[Tensor], batched: Sequence[bool], size: Size) -> Sequence[Tensor] | None:
    captures, carries, sequences = loop.operands(inputs)
    flags = loop.operands(batched)
    rows = [False] * (len(loop.body.outputs) - loop.carries)

    def after_step(now: list[bool]) -> list[bool]:
        return batch_graph(loop.body, [*flags.captures, *now, *flags.sequences], size, [*now, *rows])[1][: loop.carries]

    carried = settle(flags.carries, after_step)  # a carry has lanes if any step can give it some
    diverges = loop.conditional and carried[0]  # the lanes stop at different steps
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
        return run_until_all_lanes_end(loop, body, [*captures, *carries], [*flags.captures, *carried]).carries

    def step(state: list[Tensor], rows: list[Tensor]) -> Results[Tensor]:
        return loop.results(replay(body, [*captures, *state, *rows]))

    steps_first = [move_axis(x, 0, 1) if has else x for x, has in zip(sequences, flags.sequences)]
    final, stacked = run_like(loop, step, carries, steps_first)
    return [*final, *(move_axis(x, 1, 0) if has else x for x, has in zip(stacked, loop.results(made).stacked))]


def choose_lanes(active: Tensor, chosen: Sequence[Tensor], others: Sequence[Tensor]) -> list[Tensor]:
    return [where(align_lanes(active, x.ndim - 1), x, y) for x, y in zip(chosen, others, strict=True)]


def run_until_all_lanes_end(
    loop: Loop, body: Graph, inputs: Sequence[Tensor], batched: Sequence[bool]
) -> Results[Tensor]:
    """Run a conditional loop by its batched `body`. If it stacks rows, one more says which lanes took each step.

    A lane that has finished repeats a first step that some lane really took. That cannot raise or hang, and its carries
    are thrown away.
    """
    carries = loop.operands(inputs).carries
    captures, first, _ = loop.operands(stand_in_for_idle_lanes(carries[0], inputs, batched))

    def step(state: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        running = state[1]
        stepped, rows = loop.results(replay(body, [*captures, *choose_lanes(running, state[1:], first)]))
        following = choose_lanes(running, stepped, state[1:])
        return [reduce("maximum", following[0]), *following], [*rows, running] if rows else []

    start = [reduce("maximum", carries[0]), *carries]
    final, stacked = run_like(loop, step, start, [])
    return Results(final[1:], stacked)
