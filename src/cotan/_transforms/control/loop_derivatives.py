"""Both derivative modes of the loop.

Each rule runs the loop again, beside its tangent or with its residuals saved. The compiler merges that with the
original, and in return the rules are pure functions of the loop's inputs, so they nest in any order.
"""

from collections.abc import Sequence
from functools import partial

from cotan._core.primitive import Maybe, Site
from cotan._core.state import state
from cotan._core.tensor import Tensor, type_of
from cotan._ops.movement import or_zeros
from cotan._support.late_methods import implements
from cotan._support.lists import cut, nonzero, pick, present, spread
from cotan._transforms.control.call import Call
from cotan._transforms.control.loop import Loop, run_like
from cotan._transforms.control.loop_flow import Flow
from cotan._transforms.control.loop_lengths import of_any_length
from cotan._transforms.control.loop_padding import run_padded
from cotan._transforms.control.loop_recomputing import recomputing_vjp
from cotan._transforms.engine.activity import drops_elements, influenced
from cotan._transforms.engine.effects import quiet, without_effects
from cotan._transforms.engine.linearize import pull_back
from cotan._transforms.engine.nested import replay_with_tangents


@implements(Loop, "push_forward")
def _push_forward(
    loop: Loop, inputs: Sequence[Tensor], tangents: Sequence[Maybe], masked: bool
) -> tuple[list[Tensor], list[Maybe]]:
    body, active = without_effects(loop.body), loop.operands(loop.active_inputs(present(tangents)))
    made = loop.results(influenced(body, active.flat)).stacked
    given, seeds = loop.operands(inputs), loop.operands(tangents)
    starts_from_zero = not all(pick(present(seeds.carries), active.carries))
    masked = masked or (True in active.carries and (starts_from_zero or loop.fills or drops_elements(body)))

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (carries, d_carries), (rows, d_rows) = cut(state, loop.carries), cut(rows, len(given.sequences))
        incoming = [*seeds.captures, *spread(d_carries, active.carries), *spread(d_rows, active.sequences)]
        outputs, outgoing = replay_with_tangents(body, [*given.captures, *carries, *rows], incoming, masked)
        (carries, rows), (d_carries, d_rows) = loop.results(outputs), loop.results([*map(or_zeros, outgoing, outputs)])
        return [*carries, *pick(d_carries, active.carries)], [*rows, *pick(d_rows, made)]

    d_start = [or_zeros(seed, x) for seed, x in pick(zip(seeds.carries, given.carries), active.carries)]
    results = run_like(loop, step, [*given.carries, *d_start], [*given.sequences, *nonzero(seeds.sequences)])
    (final, d_final), (stacked, d_stacked) = cut(results.carries, loop.carries), cut(results.stacked, len(made))
    return [*final, *stacked], [*spread(d_final, active.carries), *spread(d_stacked, made)]


@implements(Loop, "vjp")
def _pull_back(loop: Loop, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
    if state.trace is None and not loop.symbols and all(not type_of(x).symbols for x in at.inputs):
        # Eagerly, one compiled function does both passes, and the history never leaves it.
        graph, inputs = of_any_length(loop, at.inputs)
        site = Site(Call(graph), inputs, at.outputs, at.source)
        site.wanted, site.masked = [*at.wanted, *[False] * (len(inputs) - len(at.inputs))], at.masked
        return site.op.vjp(site, *cotangents)[: len(at.inputs)]
    if loop.ragged:
        padded = partial(run_padded, quiet(loop), at.inputs)
        return pull_back(padded, at.inputs, at.wanted, cotangents, at.masked)
    flow = Flow.through(loop, at.wanted, present(cotangents), at.masked)
    if True not in flow.inputs.flat:
        return [None] * len(at.inputs)
    from cotan._transforms.control.reverse.sweeps import saving_vjp  # here, to keep `import cotan` quick

    reverse_pass = saving_vjp if loop.checkpoints is None else recomputing_vjp
    return spread(reverse_pass(quiet(loop), at, flow, cotangents), flow.inputs.flat)
