"""Fusing producers into consumers: which pointwise results are computed where they are read, and never stored.

A backward sweep decides, since by then all readers of a result are known with their final indices. A forward sweep
then builds the expressions, with loads turned into addresses.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from cotan._compiler.program import Step, accesses, is_small
from cotan._compiler.scheduling.axes import stride
from cotan._compiler.scheduling.overwrites import Overwrites
from cotan._ir import sizes
from cotan._ir.sizes import Size
from cotan._statements.costs import TRANSCENDENTAL, arithmetic, cost_of
from cotan._statements.rewrite import Rewriter, address, as_index, element_at, is_widening
from cotan._statements.tree import BindSize, Buffer, Check, Element, Expr, Load, Statement, walk

_MAX_DEPTH = 60  # inlined statements, one inside another; expressions are walked recursively
_CHEAP = 2  # instructions that may be repeated for each reader, to save a trip through memory


@dataclass
class _Cone:
    """What inlining a result, and all the pointwise results behind it, would cost and read."""

    cost: int = 0
    leaves: set[Buffer] = field(default_factory=set)  # a few of the largest buffers read
    expensive: bool = False


@dataclass(eq=False)
class _Use:
    """One read of a buffer, at indices in terms of the axes of the statement `root` that stays."""

    root: Statement
    load: Load
    depth: int
    value: Expr | None = None  # if the producer is inlined: its expression at these indices


def _size(buffer: Buffer) -> int:
    return sizes.estimate(buffer.size)


def _is_pointwise(statement: Statement) -> bool:
    return statement.combiner is None and not statement.update and statement.work == statement.target.buffer.size


def _is_strided_vector(statement: Statement) -> bool:
    """A column of a matrix, say, which is worth making contiguous if it is read many times."""
    if len(statement.axes) != 1 or is_small(statement.target.buffer) or not isinstance(statement.value, Load):
        return False
    return stride(address(statement.value), statement.axes[0]) not in (0, 1)


def _is_serial(statement: Statement) -> bool:
    """A scatter of a vector, or its running sum, takes one element at a time."""
    return len(statement.axes) == len(statement.ordered) == 1


def fold_into_transposes(steps: Sequence[Step], exported: Collection[Buffer]) -> list[Step]:
    """A reduction that only a transpose reads writes the transposed result itself, since it can write in any order."""
    readers = Counter([*exported, *(buffer for step in steps for buffer in accesses(step)[0])])
    writers = Counter(buffer for step in steps for buffer in accesses(step)[1])
    folds: dict[Buffer, Statement] = {}
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, Statement) and writers[step.target.buffer] == 1 and not step.update:
            load = step.value
            if step.combiner:
                folds[step.target.buffer] = step
            elif isinstance(load, Load) and load.buffer in folds and readers[load.buffer] == 1 and _is_pointwise(step):
                fold: Any = folds[load.buffer]
                indices: Any = load.indices
                moved = {
                    axis: own for index, own in zip(indices, fold.target.indices) if (axis := sizes.as_symbol(index))
                }
                if (
                    moved.keys() == set(step.axes)
                    and load.buffer.size == step.work
                    and step.target.buffer not in exported
                ):
                    fold.target = Rewriter(moved).rebuild(step.target)
                    folds[step.target.buffer] = fold
                    continue
        kept.append(step)
    return kept


class Inliner:
    def __init__(self, steps: Sequence[Step], exported: Collection[Buffer]) -> None:
        self.steps = steps
        self.pinned = set(exported)
        writers: Counter[Buffer] = Counter()
        for step in steps:
            reads, writes = accesses(step)
            writers.update(writes)
            if not isinstance(step, Statement):
                self.pinned.update(x for buffer in reads + writes for x in (buffer, buffer.storage))
        self.producers = {
            step.target.buffer: step
            for step in steps
            if isinstance(step, Statement) and writers[step.target.buffer] == 1 and _is_pointwise(step)
        }
        self.overwrites = Overwrites(steps, self.producers)
        self.cones: dict[Buffer, _Cone] = {}
        for buffer, statement in self.producers.items():
            self.cones[buffer] = self._cone(statement)

    def _cone(self, statement: Statement) -> _Cone:
        cost, size = arithmetic(statement.value), _size(statement.target.buffer)
        cone = _Cone(cost, expensive=cost >= TRANSCENDENTAL)
        for load in statement.reads():
            inner = self.cones.get(load.buffer)
            if inner is None or (inner.cost and (2 * _size(load.buffer) <= size or load.buffer in self.pinned)):
                cone.leaves.add(load.buffer)
            else:
                cone.cost, cone.expensive = min(cone.cost + inner.cost, 1000), cone.expensive or inner.expensive
                cone.leaves |= inner.leaves
        if len(cone.leaves) > 8:
            cone.leaves = set(sorted(cone.leaves, key=_size)[-8:])
        return cone

    def is_expansive(self, buffer: Buffer) -> bool:
        """Is it a large result of much smaller tensors, broadcast against each other?"""
        cone, size = self.cones.get(buffer), _size(buffer)
        return cone is not None and size >= 8192 and cone.cost < 200 and all(4 * _size(x) <= size for x in cone.leaves)

    def _should_inline(self, buffer: Buffer, uses: Sequence[_Use], recompute: Collection[Buffer]) -> bool:
        statement, cone, size = self.producers[buffer], self.cones[buffer], _size(buffer)
        reads = statement.reads()
        if any(use.depth > _MAX_DEPTH for use in uses):
            return False
        if any(use.load.args for use in uses):  # an index from data cannot take part in index arithmetic
            return False
        if any(load.buffer in self.overwrites.of for load in reads) and not all(
            self.overwrites.allows(use.root, element_at(statement, use.load), buffer.size) for use in uses
        ):
            return False
        work = [sizes.estimate(use.root.work) for use in uses]
        if not arithmetic(statement.value) and not any(load.args for load in reads):
            return max(work) < 8 * size or not _is_strided_vector(statement)
        if buffer in self.pinned:
            return False
        if is_widening(statement.value):
            return True
        if not cone.leaves and cone.cost <= _CHEAP and (is_small(buffer) or max(work) <= 64 * size):
            return True
        if is_small(buffer):
            return len(uses) == 1 and work[0] <= size and not any(use.root.update for use in uses)
        if max(work) > 1.3 * size:
            return False
        if arithmetic(statement.value) >= cost_of("divide") and any(_is_serial(use.root) for use in uses):
            return False  # on its own, it runs on vectors
        if sum(work) <= 1.3 * size:
            return True
        if self.is_expansive(buffer) and (not cone.expensive or buffer in recompute):
            return True
        return cone.cost <= _CHEAP and sum(2 * _size(leaf) > size for leaf in cone.leaves) <= 1

    def run(self, recompute: Collection[Buffer] = ()) -> list[Step]:
        """The steps that remain. Expansive results in `recompute` are inlined, however expensive."""
        uses: dict[Buffer, dict[Any, _Use]] = {}
        use_of: dict[tuple[Statement, Load], _Use] = {}

        def demand(root: Statement, expressions: Sequence[Expr], depth: int) -> None:
            for load in walk(*expressions):
                if isinstance(load, Load):
                    key = root, load.indices, load.checked
                    use = uses.setdefault(load.buffer, {}).setdefault(key, _Use(root, load, depth))
                    use_of[root, load], use.depth = use, max(use.depth, depth)

        kept: list[Step] = []
        for step in reversed(self.steps):
            if isinstance(step, Statement):
                buffer = step.target.buffer
                readers = list(uses.get(buffer, {}).values())
                if buffer in self.producers and readers and self._should_inline(buffer, readers, recompute):
                    for use in readers:
                        use.value = self.overwrites.redirected(use.root, element_at(step, use.load))
                        demand(use.root, [use.value], use.depth + 1)
                    readers = []
                is_empty = buffer.size == 0 or (step.work == 0 and (step.update or step.combiner is None))
                if is_empty or not (readers or buffer in self.pinned):
                    continue
                demand(step, [step.value, *step.target.args], 0)
            kept.append(step)
        return [_resolved(step, use_of, step in self.overwrites.in_order) for step in reversed(kept)]


def _resolved(step: Step, use_of: dict[tuple[Statement, Load], _Use], in_order: bool) -> Step:
    done: dict[_Use, Expr] = {}

    def resolve(expr: Expr) -> Expr | None:
        if not isinstance(expr, Load):
            return None
        use = use_of.get((step, expr))  # type: ignore[arg-type]
        if use is None:
            return address(expr)
        if use not in done:
            done[use] = address(rewriter.rebuild(expr)) if use.value is None else rewriter(use.value)  # type: ignore[arg-type]
        return done[use]

    rewriter = Rewriter(rule=resolve)
    if isinstance(step, Check):
        details = tuple(map(rewriter, step.details))
        return Check(rewriter(step.condition), step.error, step.message, details, step.hint, step.source)
    if isinstance(step, BindSize):
        return BindSize(step.symbol, rewriter(step.value))
    if not isinstance(step, Statement):
        return step
    target: Any = rewriter.rebuild(step.target)
    value = rewriter(step.value)
    ordered = step.axes if in_order else step.ordered
    if not any(isinstance(x, Element) and x.buffer is target.buffer for x in walk(value)):
        # An axis that is a coordinate of the target by itself can never hit one element twice.
        positions: list[Size] = [x for index in target.args if (x := as_index(index)) is not None]
        alone = [sizes.atoms_of(x)[0] for x in positions if len(sizes.atoms_of(x)) == 1]
        ordered = tuple(axis for axis in ordered if axis not in alone)
    return Statement(step.axes, address(target), value, step.combiner, step.update, ordered)
