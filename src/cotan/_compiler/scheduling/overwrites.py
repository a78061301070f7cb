"""When a read of an array may be put off until it is used, given that the array is later updated in place.

    r = x[k, :]; y = copy(x); y[i, :] -= f * r

The copy costs nothing if `x` is dead after it. So `r` may be inlined into a statement before the copy, or into the
update itself, as `y[k, :]`, if that writes no element which another of its points reads. A short update
may also read ahead of where it writes, as `x[:k] = x[1 : k + 1] - x[:k]` does, if it then runs in order.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cotan._compiler.program import BranchStep, LoopStep, Step, is_small
from cotan._compiler.scheduling.axes import slope
from cotan._compiler.scheduling.tiling import is_short_run
from cotan._ir import sizes
from cotan._ir.sizes import Symbol
from cotan._statements.rewrite import Rewriter, element_at
from cotan._statements.tree import Buffer, Expr, Index, Load, Statement, walk


class _Overwrite(NamedTuple):
    position: int  # of the copy
    source: Buffer
    target: Buffer


class Overwrites:
    def __init__(self, steps: Sequence[Step], producers: Mapping[Buffer, Statement]) -> None:
        self.position = {step: at for at, step in enumerate(steps)}
        changed = {step.target.buffer for step in steps if isinstance(step, Statement) and step.update}
        for step in steps:
            if isinstance(step, LoopStep):
                changed.update(current for current, _ in step.carries)
            elif isinstance(step, BranchStep):
                changed.update(current for current, _ in step.carries[0])
        moves = [
            (at, step.value.buffer, step.target.buffer)
            for at, step in enumerate(steps)
            if isinstance(step, Statement) and isinstance(step.value, Load) and not step.update and not step.combiner
            if not is_small(step.value.buffer) and not is_small(step.target.buffer)
        ]
        self.of: dict[Buffer, _Overwrite] = {}
        for at, source, target in reversed(moves):  # the array behind an alias is overwritten with it
            if target in changed:
                self.of[source] = _Overwrite(at, source, target)
            elif target in self.of and target.size == source.size:
                self.of[source] = self.of[target]
        self.in_order: set[Statement] = set()  # the updates that read ahead
        self.views: dict[Buffer, Statement] = {}  # and so is a view, which is only a way to read it
        for _, source, target in moves:
            if source in self.of and target not in self.of and target in producers:
                self.of[target], self.views[target] = self.of[source], producers[target]

    def allows(self, root: Statement, value: Expr, size: sizes.Size) -> bool:
        """May `root` compute `value`, an element of a result of this `size`, with no need to copy what it reads?"""
        for load in walk(value):
            while isinstance(load, Load) and load.buffer in self.views and not load.args:
                load = element_at(self.views[load.buffer], load)
            if isinstance(load, Load) and (overwrite := self.of.get(load.buffer)):
                is_early = self.position[root] <= overwrite.position
                if not (is_early or self._reads_in_place(root, load) or sizes.at_most(load.buffer.size, 4 * size)):
                    return False
        return True

    def redirected(self, root: Statement, value: Expr) -> Expr:
        """`value` with the reads that an update can make from its own target made from there."""

        def from_target(expr: Expr) -> Expr | None:
            if isinstance(expr, Load) and expr.buffer in self.of and self._reads_in_place(root, expr):
                self.in_order.update([root] if _is_ahead(expr, root) else [])
                return Load(root.target.buffer, expr.indices, expr.checked)
            return None

        return Rewriter(rule=from_target)(value) if root.update else value

    def _reads_in_place(self, root: Statement, load: Load) -> bool:
        target, overwrite = root.target, self.of[load.buffer]
        if not root.update or not isinstance(target, Load) or (load.buffer, target.buffer) != overwrite[1:]:
            return False
        if load.buffer.type != target.buffer.type or self.position[root] != overwrite.position + 1:
            return False
        pairs = list(zip(load.indices, target.indices))
        is_own_element = not root.ordered and all(_is_same(a, b) for a, b in pairs)
        is_apart = any(_never_meet(a, b, root.axes) for a, b in pairs)
        return not root.axes or is_own_element or is_apart or _is_ahead(load, root)


def _is_ahead(load: Load, update: Statement) -> bool:
    """Does it read what a later point of `update` writes, along the last axis?"""
    assert isinstance(update.target, Load)
    if update.ordered or not is_short_run(update) or load.args or update.target.args:
        return False
    *others, (read, written) = zip(load.indices, update.target.indices)
    assert not isinstance(read, Expr) and not isinstance(written, Expr)
    lead = read - written
    return isinstance(lead, int) and lead > 0 and slope(written, update.axes[0]) == 1 and all(a == b for a, b in others)


def _is_same(a: Index, b: Index) -> bool:
    if isinstance(a, Load) and isinstance(b, Load):
        return a.buffer is b.buffer and all(map(_is_same, a.indices, b.indices))
    return a == b


def _never_meet(a: Index, b: Index, axes: Sequence[Symbol]) -> bool:
    if isinstance(a, Expr) or isinstance(b, Expr):
        return False
    elsewhere = {axis: Symbol("i", extent=axis.extent).poly for axis in axes}
    return sizes.provably_different(a, sizes.substitute(b, elsewhere))
