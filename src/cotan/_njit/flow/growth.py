"""Loops that make a list longer.

A tensor cannot grow in place, so such a loop would copy its list at every step. Instead it runs twice. The first run
only finds the greatest length of the list, and is pruned to what steers the loop. The second has that many rows from
the start, and fills them in place. If the items themselves steer the loop, the first run is the one that copies.

    for v in x:                          n = 0; for v in x: n += v > 0
        if v > 0: out.append(v)          rows, k = zeros(n), 0; for v in x: if v > 0: rows[k] = v; k += 1
"""

from collections.abc import Callable
from typing import Any

from cotan._compiler.graph.prune import prune
from cotan._core.state import state
from cotan._core.tensor import Tensor, shape_of
from cotan._core.trace import replay
from cotan._ir import sizes
from cotan._ir.graph import Graph
from cotan._njit.compilation import Bookmark, Region, current
from cotan._njit.flow import control, lists
from cotan._njit.flow.layouts import Rows, Stacked
from cotan._njit.flow.ops import withdraw_last_loop
from cotan._njit.flow.packing import new_inputs
from cotan._njit.values.numbers import size_of, traced
from cotan._njit.values.objects import List


def loop(count: Any, step: Callable[[Tensor], Any], starts: Any = True) -> None:
    """`control.loop`, with room made for the lists that no outer loop carries."""
    compilation, trial = current(), Region(state.trace)
    start, effects = Bookmark(), compilation.effects

    def run() -> None:
        start.rewind()
        control.loop(count, step, starts)

    with trial.logging():
        run()
    outer_step = max((region.born for region in compilation.regions if region.is_loop), default=-1)
    grown = {x: rows for x, rows in trial.after.items() if x.born > outer_step and _has_grown(x, rows)}
    if not grown or compilation.effects != effects:  # a loop that prints cannot run twice
        for cell, value in trial.after.items():
            cell.set(value)
        return
    try:
        start.rewind()
        lengths = _counted(grown, run) or [rows.most for rows in grown.values()]
        start.rewind()
        for (items, rows), most in zip(grown.items(), lengths):
            lists.reserve(items, rows.item, size_of(most))
        run()
    finally:
        for items in grown:
            items.room = None


def _has_grown(cell: Any, after: Any) -> bool:
    if not isinstance(cell, List) or not isinstance(after, Rows) or not after.columns:
        return False
    before = cell.value.columns if isinstance(cell.value, Rows) else ()
    return not before or shape_of(before[0])[0] != shape_of(after.columns[0])[0]


def _counted(grown: dict[List, Rows], run: Callable[[], None]) -> list[Tensor] | None:
    """The greatest lengths, from a run that has no items; or None if it needs them."""
    region, columns = Region(), list[Tensor]()
    with region.entered():
        for items, rows in grown.items():
            start, items.room = lists.as_rows(items, rows.item), sizes.fresh_size()
            unknown = new_inputs(region, Stacked(rows.item, items.room))[2:]
            items.set(Rows(rows.item, tuple(unknown), start.length, start.most))
            columns += unknown
        run()
        lengths = [traced(items.value.most) for items in grown]
    graph, captured = region.trace.finish(columns, lengths)
    graph = prune(graph)
    unknown_values = graph.inputs[len(captured) :]
    graph = Graph(graph.inputs[: len(captured)], graph.nodes, graph.outputs)
    reads_items = not graph.used_values().isdisjoint(unknown_values)
    if reads_items or any(sizes.symbols_of(x.shape[0]) & graph.symbols for x in unknown_values):
        return None
    withdraw_last_loop()
    return replay(graph, captured)
