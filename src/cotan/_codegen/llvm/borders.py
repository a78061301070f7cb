"""Running a map without its guards, away from the borders where they can fail: index-set splitting.

    for j in range(n): y[j] = where(0 <= j - 1 < n, x[j - 1], 0) + where(0 <= j + 1 < n, x[j + 1], 0)

has the interior `1 <= j < n - 1`, where it is `x[j - 1] + x[j + 1]`. Pads and the gradients of stencils look like this.
"""

from collections.abc import Callable
from typing import NamedTuple

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.lanes import lanes_mask
from cotan._codegen.llvm.scope import Scope
from cotan._codegen.llvm.sweeps import Vectors
from cotan._compiler.program import Nest
from cotan._compiler.scheduling.axes import slope, stride
from cotan._compiler.scheduling.tiling import length
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL
from cotan._statements.rewrite import Rewriter
from cotan._statements.tree import Const, Element, Inside, Statement, axes_in, walk

_THINNEST = 16  # an axis is at least so many times as long as its border
_FEWEST_VECTORS = 8  # in a row, of which up to three are masked


class Interior(NamedTuple):
    statement: Statement  # as it is where the guards hold
    guards: list[Inside]


def _is_border(guard: Inside) -> bool:
    """Does it fail for just a few values of one axis?"""
    axes = list(axes_in(guard.index))
    if len(axes) != 1 or axes_in(guard.extent) or slope(guard.index, axes[0]) != 1:
        return False
    shift, count = sizes.estimate(guard.index - axes[0].poly), length(axes[0])
    return _THINNEST * (max(0, -shift) + max(0, count + shift - sizes.estimate(guard.extent))) <= count


def find_interior(nest: Nest) -> Interior | None:
    statement, vector = nest.statement, nest.vector
    if vector is None or nest.jam or nest.inner or nest.epilogue or length(vector) < _FEWEST_VECTORS * nest.lanes:
        return None
    parts = list(walk(statement.target, statement.value))
    guards = [x for x in parts if isinstance(x, Inside) and _is_border(x)]
    if not any(vector in x.symbols for x in guards) or (statement.combiner and not statement.update):
        return None
    if any(isinstance(x, Element) and stride(x, vector) is None for x in parts):
        return None
    assuming = Rewriter(rule=lambda expr: Const(True, BOOL) if expr in guards else None)
    return Interior(assuming.statement(statement, statement.axes), guards)


def sweep_with_interior(
    scope: Scope,
    nest: Nest,
    interior: Interior,
    bounds: tuple[Val, Val],
    inside: Callable[[Vectors], None],
    at_border: Callable[[Vectors], None],
) -> None:
    """Cover a range of the vector axis: by whole tiles where every guard holds, and else by single masked vectors."""
    assert nest.vector is not None
    fn, lanes, (start, stop) = scope.fn, nest.lanes, bounds
    low, high = start, stop
    for guard in interior.guards:
        shift, limit = scope.size(sizes.substitute(guard.index, {nest.vector: 0})), scope.size(guard.extent)
        if nest.vector in guard.symbols:
            low, high = low.intrinsic("smax", fn.const(0) - shift), high.intrinsic("smin", limit - shift)
        else:
            high = shift.compare("ult", limit).select(high, start)
    position, width = fn.variable(start), lanes * nest.vectors
    with fn.forever() as done:
        first = position.get()
        with fn.when((first >= low) & (first + width <= high)):
            end = high - (high - first).binary("urem", width)
            with fn.loop(first, end, width) as tile:
                base = scope.bind(tile)
                inside([(base + at * lanes, None) for at in range(nest.vectors)])
            position.set(end)
        first = position.get()
        fn.jump_if(first >= stop, done)
        at_border([(scope.bind(first), lanes_mask(lanes, stop - first))])
        position.set(first + lanes)
