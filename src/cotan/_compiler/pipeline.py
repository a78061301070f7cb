"""The compiler, top to bottom: graph passes, lowering, fusion and scheduling."""

import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cotan._compiler.gangs.choosing import form_gangs
from cotan._compiler.gangs.promotion import promote_elements
from cotan._compiler.graph.complex import split_complex
from cotan._compiler.graph.extremes import sum_extremes_alone
from cotan._compiler.graph.loop_merging import merge_loops
from cotan._compiler.graph.loop_motion import move_code
from cotan._compiler.graph.masks import compute_under_masks
from cotan._compiler.graph.multiply_add import fuse_multiply_adds
from cotan._compiler.graph.prune import prune
from cotan._compiler.graph.rerolling import reroll
from cotan._compiler.graph.simplify import simplify
from cotan._compiler.graph.strip_mining import strip_mine
from cotan._compiler.lowering.layout import choose_layouts, mark_addressed
from cotan._compiler.lowering.lower import lower
from cotan._compiler.program import Program, accesses
from cotan._compiler.scheduling.schedule import Scheduler
from cotan._compiler.target import Target
from cotan._core.state import recording_into
from cotan._ir.dtypes import INT8
from cotan._ir.graph import Graph
from cotan._ir.verify import verify
from cotan._support.debug import debugging
from cotan._transforms.engine.in_place import readers_first
from cotan._transforms.engine.views import gathered_at_source


def optimise(graph: Graph, target: Target, portable: bool = False) -> Graph:
    """With `portable`, ops that have a form which needs no Python take that form."""
    tidy = partial(simplify, portable=portable, routines=not target.is_gpu)

    def run(name: str, rewrite: Callable[[Graph], Graph]) -> None:
        nonlocal graph
        graph = rewrite(graph)
        if debugging("verify"):
            verify(graph)
        if debugging("graph"):
            print(f"after {name}:\n{graph}\n", file=sys.stderr)

    with recording_into(None):
        if not target.is_gpu:
            run("rerolling", reroll)
        run("simplifying", tidy)
        if any(value.dtype.kind == "c" for node in graph.walk() for value in node.inputs + node.outputs):
            run("splitting complex values", lambda graph: tidy(split_complex(graph)))
        if (dense := compute_under_masks(graph)) is not graph:
            run("computing under masks", lambda _: prune(tidy(dense)))
        if any(node.op.graphs for node in graph.nodes):
            run("pruning", prune)
            while (merged := merge_loops(graph)) is not graph:
                run("merging loops", lambda _: prune(tidy(merged)))
            run("moving code out of loops", lambda graph: prune(tidy(graph, rewrite_loop=move_code)))
            if (direct := _without_views(graph)) is not graph:
                run("reading past views", lambda _: prune(tidy(direct)))
        if not target.is_gpu and (sparse := sum_extremes_alone(graph)) is not graph:  # its scatters take one thread
            run("summing extremes alone", lambda _: prune(tidy(sparse)))
        if not target.is_gpu and (mined := strip_mine(graph)) is not graph:
            run("strip mining", lambda _: tidy(mined))
        run("ordering reads before updates", _ordered)
        if target.has_fma:
            run("fusing multiply-adds", fuse_multiply_adds)
    return graph


def _without_views(graph: Graph) -> Graph:
    """`graph` itself, or with the reads in its loops and branches `gathered_at_source`."""
    nodes = list(graph.nodes)
    for at, node in enumerate(nodes):
        op = node.op.map_graphs(lambda inner: gathered_at_source(_without_views(inner))) if node.op.graphs else node.op
        if op.graphs != node.op.graphs:
            nodes[at] = node.replaced(op, node.inputs)
    return graph if tuple(nodes) == graph.nodes else Graph(graph.inputs, nodes, graph.outputs)


def _ordered(graph: Graph) -> Graph:
    nodes = [
        node.replaced(node.op.map_graphs(_ordered), node.inputs) if node.op.graphs else node for node in graph.nodes
    ]
    return readers_first(Graph(graph.inputs, nodes, graph.outputs))


def build_program(
    graph: Graph, target: Target, fixed: Sequence[np.ndarray] = (), updated: Sequence[int] = ()
) -> Program:
    """The scheduled program of an optimised graph, whose last inputs are the arrays `fixed` at every call.

    The graph's last results are not returned, but replace the inputs `updated`, in the caller's memory.
    """
    program = lower(graph)
    mark_addressed(program)
    choose_layouts(program)
    weights = program.inputs[len(program.inputs) - len(fixed) :]
    for buffer, array in zip(weights, fixed):
        if array.dtype == INT8 and array.size:
            buffer.magnitude = max(-int(array.min()), int(array.max()))
    scheduler = Scheduler(target, weights)
    kept = len(program.outputs) - len(updated)
    carries = [(program.inputs[at], new) for at, new in zip(updated, program.outputs[kept:])]
    program.updated = [old for old, _ in carries]
    program.steps = scheduler.updating(program.steps, program.outputs, carries)
    program.outputs, program.returned = program.outputs[:kept], program.returned[: len(program.returned) - len(updated)]
    promote_elements(program.steps)
    form_gangs(program, target)
    if scheduler.once:
        read = {buffer.storage for step in program.steps for buffer in accesses(step)[0]}
        packed = [buffer for step in scheduler.once for buffer in accesses(step)[1] if buffer in read]
        program.preparation = Program(weights, packed, [False] * len(packed), {}, scheduler.once)
        program.inputs += packed
    return program
