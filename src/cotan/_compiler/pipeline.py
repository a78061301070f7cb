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
from cotan._compiler.graph.reads import order_reads_first, read_past_views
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

Pass = Callable[[Graph], Graph]


def optimise(graph: Graph, target: Target, portable: bool = False) -> Graph:
    """With `portable`, ops that have a form which needs no Python take that form."""
    tidy = partial(simplify, portable=portable, routines=not target.is_gpu)

    def run(name: str, rewrite: Pass) -> None:
        nonlocal graph
        graph = rewrite(graph)
        if debugging("verify"):
            verify(graph)
        if debugging("graph"):
            print(f"after {name}:\n{graph}\n", file=sys.stderr)

    def attempt(name: str, rewrite: Pass, clean: Pass = lambda graph: prune(tidy(graph))) -> bool:
        """For a pass that returns the graph itself if it finds nothing to do. Did it find anything?"""
        if (rewritten := rewrite(graph)) is graph:
            return False
        run(name, lambda _: clean(rewritten))
        return True

    with recording_into(None):
        if not target.is_gpu:
            run("rerolling", reroll)
        run("simplifying", tidy)
        attempt("splitting complex values", split_complex, tidy)
        attempt("computing under masks", compute_under_masks)
        if any(node.op.graphs for node in graph.nodes):
            run("pruning", prune)
            while attempt("merging loops", merge_loops):
                pass
            run("moving code out of loops", lambda graph: prune(tidy(graph, rewrite_loop=move_code)))
            attempt("reading past views", read_past_views)
        if not target.is_gpu:
            attempt("summing extremes alone", sum_extremes_alone)  # its scatters take one thread
            attempt("strip mining", strip_mine, tidy)
        run("ordering reads before updates", order_reads_first)
        if target.has_fma:
            run("fusing multiply-adds", fuse_multiply_adds)
    return graph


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
