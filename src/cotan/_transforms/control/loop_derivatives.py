"""Both derivative modes of the loop.

Each rule runs the loop again, beside its tangent or with its residuals stacked. The compiler merges that with the
original, and in return the rules are pure functions of the loop's inputs, so they nest in any order.
"""

from collections.abc import Sequence
from functools import partial

from cotan._core.primitive import Maybe, Site, apply
from cotan._core.state import state
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._core.trace import replay, trace_closed
from cotan._ir.dtypes import BOOL
from cotan._ir.graph import Graph, Node, TensorType
from cotan._ops.checks import conform
from cotan._ops.movement import or_zeros, pad_axis, slice_axis, zeros
from cotan._support.late_methods import implements
from cotan._transforms.control.call import Call
from cotan._transforms.control.loop import Loop, run_loop
from cotan._transforms.control.loop_flow import Flow, active_operands
from cotan._transforms.control.loop_padding import run_padded
from cotan._transforms.control.loop_recomputing import recomputing_vjp
from cotan._transforms.control.residuals import choose_residuals, elements
from cotan._transforms.engine.effects import quiet, without_effects
from cotan._transforms.engine.linearize import (
    cut,
    fit,
    influenced,
    pick,
    present,
    pull_back,
    push_forward,
    record,
    spread,
)


@implements(Loop, "jvp")
def loop_jvp(loop: Loop, at: Site, *tangents: Maybe) -> Sequence[Maybe]:
    body, active = without_effects(loop.body), active_operands(loop, present(tangents))
    made = loop.results(influenced(body, active.flat)).stacked
    given, seeds = loop.operands(at.inputs), loop.operands(tangents)

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (carries, d_carries), (rows, d_rows) = cut(state, loop.carries), cut(rows, len(given.sequences))
        incoming = [*seeds.captures, *spread(d_carries, active.carries), *spread(d_rows, active.sequences)]
        outputs, outgoing = push_forward(lambda *xs: replay(body, xs), [*given.captures, *carries, *rows], incoming)
        d_carries, d_rows = loop.results(list(map(or_zeros, outgoing, outputs)))
        return [*outputs[: loop.carries], *pick(d_carries, active.carries)], pick(d_rows, made)

    d_start = [or_zeros(seed, x) for seed, x in pick(zip(seeds.carries, given.carries), active.carries)]
    final, stacked = run_loop(
        step,
        [*given.carries, *d_start],
        [*given.sequences, *(seed for seed in seeds.sequences if seed is not None)],
        loop.length,
        reverse=loop.reverse,
        conditional=loop.conditional,
        checkpoints=loop.checkpoints,
    )
    return fit([*spread(final[loop.carries :], active.carries), *spread(stacked, made)], at.outputs)


@implements(Loop, "vjp")
def loop_vjp(loop: Loop, at: Site, *cotangents: Maybe) -> Sequence[Maybe]:
    if state.trace is None and not loop.symbols and all(not type_of(x).symbols for x in at.inputs):
        # Eagerly, one compiled function does both passes, and the history never leaves it.
        whole = Call(trace_closed(lambda *xs: apply(loop, xs), map(type_of, at.inputs)))
        return whole.vjp(at, *cotangents)
    if loop.ragged:
        padded = partial(run_padded, quiet(loop), at.inputs)
        return pull_back(padded, at.inputs, at.wanted, cotangents, at.masked)
    flow = Flow.through(loop, at.wanted, present(cotangents))
    if True not in flow.inputs.flat:
        return [None] * len(at.inputs)
    reverse_pass = stacking_vjp if loop.checkpoints is None else recomputing_vjp
    return spread(reverse_pass(quiet(loop), at.inputs, flow, cotangents, at.masked or loop.masks), flow.inputs.flat)


def stacking_vjp(
    loop: Loop, inputs: Sequence[Tensor], flow: Flow, cotangents: Sequence[Maybe], masked: bool
) -> list[Tensor]:
    """The reverse pass by a history: run forward stacking residuals, then scan them backward."""
    body, (captured, carried, sequenced), seeded = loop.body, flow.inputs, flow.stacked
    given, (d_final, d_stacked) = loop.operands(inputs), loop.results(cotangents)
    both, forward = _step_and_transpose(body, flow.inputs.flat, [*carried, *seeded], masked)
    arguments, seeds = cut(both.inputs, len(inputs))
    outputs, gradients = cut(both.outputs, len(body.outputs))
    own = loop.operands(arguments)
    budget = max(64, 4 * elements([*own.carries, *own.sequences, *outputs[loop.carries :]]))
    effects = [node for node in both.nodes if node.op.has_effects and node not in forward]
    read = [*gradients, *(value for node in effects for value in node.inputs)]
    saved, nodes = choose_residuals(both, forward, own.carries, read, budget)
    nodes = sorted({*nodes, *effects}, key=lambda node: node.serial)
    backward = Graph([*own.captures, *own.sequences, *saved, *seeds], nodes, gradients)

    saving = Graph(arguments, both.nodes, [*outputs[: loop.carries], *saved]).pruned(keep_effects=False)

    def forward_step(carries: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        carries, residuals = loop.results(replay(saving, [*given.captures, *carries, *rows]))
        return carries, [*residuals, zeros(TensorType((0,), BOOL))]  # the empty row counts the steps

    *history, counter = run_loop(
        forward_step, given.carries, given.sequences, loop.length, reverse=loop.reverse, conditional=loop.conditional
    ).stacked
    steps = shape_of(counter)[0]

    def backward_step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (d_carries, totals), (rows, d_rows) = cut(state, sum(carried)), cut(rows, len(given.sequences) + len(saved))
        results = replay(backward, [*given.captures, *rows, *d_carries, *d_rows])
        d_captures, d_carries, d_rows = cut(results, sum(captured), sum(carried))
        return [*d_carries, *(total + part for total, part in zip(totals, d_captures))], d_rows

    d_start = [or_zeros(seed, x) for seed, x in pick(zip(d_final, given.carries), carried)]
    d_rows = [
        conform(seed, (steps, *shape_of(seed)[1:]), "derivative")
        for seed in pick(d_stacked, seeded)
        if seed is not None
    ]
    final, d_sequences = run_loop(
        backward_step,
        [*d_start, *(zeros(type_of(x)) for x in pick(given.captures, captured))],
        [*(slice_axis(x, 0, 0, steps) for x in given.sequences), *history, *d_rows],
        steps,
        reverse=not loop.reverse,
    )
    d_carries, d_captures = cut(final, sum(carried))
    d_sequences = [
        pad_axis(rows, 0, 0, shape_of(x)[0]) for rows, x in zip(d_sequences, pick(given.sequences, sequenced))
    ]
    return [*d_captures, *d_carries, *d_sequences]


def _step_and_transpose(
    body: Graph, wanted: Sequence[bool], seeded: Sequence[bool], masked: bool
) -> tuple[Graph, set[Node]]:
    """A graph from a step's inputs and its outputs' cotangents to its outputs and its inputs' cotangents.

    With it come the nodes that belong to the step itself.
    """
    forward: set[Node] = set()

    def both(*flat: Tensor) -> list[Tensor]:
        inputs, seeds = cut(flat, len(wanted))
        tape, inputs, outputs = record(lambda *xs: replay(body, xs), inputs, wanted)
        assert state.trace is not None
        forward.update(state.trace.nodes)
        chosen = pick(inputs, wanted)
        return [*outputs, *map(or_zeros, tape.backward(outputs, spread(seeds, seeded), chosen, masked), chosen)]

    return trace_closed(both, [*body.input_types, *pick(body.output_types, seeded)]), forward
