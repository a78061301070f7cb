"""Choosing which of the small tensors inside loops live in memory, and the order of all tensors there.

A tensor such as `[lanes, 3]` has too few elements per row to fill a vector. Stored with its long axis last, every op
on it is a plain vector op. Outside loops, converting to and from that order would cost as much as it saves.
"""

import math
from collections import Counter
from collections.abc import Sequence

from cotan._compiler.program import (
    BranchStep,
    HostCall,
    LoopStep,
    Program,
    Return,
    Step,
    Transfer,
    accesses,
    all_steps,
    blocks,
    is_small,
    own_accesses,
)
from cotan._ir import sizes
from cotan._ir.sizes import Symbol
from cotan._statements.tree import Buffer, Expr, Load, Routine, Statement

_LONG = 32
_SHORT_ROW, _SMALL_ITEM = 8, 64  # a last axis under the first, in an item of no more elements than the second


def _long_axis(buffer: Buffer) -> int | None:
    """The last long axis, if all that follows it is small."""
    lengths = [sizes.estimate(size) for size in buffer.shape]
    axis = max((axis for axis, length in enumerate(lengths) if length >= _LONG), default=None)
    if axis is None:
        return None
    item = [length for length in lengths[axis + 1 :] if length != 1]
    return axis if item and item[-1] < _SHORT_ROW and math.prod(item) <= _SMALL_ITEM else None


def _is_copy(source: Buffer, target: Buffer) -> bool:
    """Might one be a copy or a reshape of the other? A transpose is best left to the choice of order."""
    is_reshape = source.size == target.size and Counter(source.shape) != Counter(target.shape)
    return is_reshape or source.type == target.type


def _updated_by_rows(steps: Sequence[Step]) -> set[Buffer]:
    """Buffers that are updated in a part of their long axis, and their copies and reshapes, which share memory."""
    statements = [step for step in steps if isinstance(step, Statement)]
    found = set()
    for statement in statements:
        target = statement.target
        if statement.update and isinstance(target, Load) and (axis := _long_axis(target.buffer)) is not None:
            whole = [x.poly for x in statement.axes if x.extent == target.buffer.shape[axis]]
            if isinstance(target.indices[axis], Expr) or target.indices[axis] not in whole:
                found.add(target.buffer)
        elif statement.update and 8 * sizes.estimate(statement.work) <= sizes.estimate(target.buffer.size):
            found.add(target.buffer)  # it may be a reshape of one that has short rows
    copies = [
        {x.target.buffer, x.value.buffer}
        for x in statements
        if isinstance(x.value, Load) and _is_copy(x.value.buffer, x.target.buffer) and not x.combiner
    ]
    while joined := [pair for pair in copies if pair & found and pair - found]:
        found.update(*joined)
    return found


def _carried_pairs(steps: Sequence[Step]) -> list[tuple[Buffer, Buffer]]:
    arms = [arm for step in steps if isinstance(step, BranchStep) for arm in step.carries]
    return [pair for pairs in (*arms, *(x.carries for x in steps if isinstance(x, LoopStep))) for pair in pairs]


def _is_addressed(target: Load, axes: Sequence[Symbol]) -> bool:
    return bool(target.args) or not target.symbols.issubset(axes)


def mark_addressed(program: Program) -> None:
    """A register cannot be written at a position that varies, so `x[i] = v` would store, change and load all of `x`.

    Such a buffer counts as large, as do its copies, which then share its memory.
    """
    steps = list(all_steps(program.steps))
    looped = [x for step in program.steps if blocks(step) for x in all_steps([step]) if isinstance(x, Statement)]
    updates = [(x.target, x.axes) for x in looped if x.update and isinstance(x.target, Load)]
    pending = [x.buffer for x, axes in updates if is_small(x.buffer) and x.buffer.size != 1 and _is_addressed(x, axes)]
    if not pending:
        return
    copies = [
        (x.target.buffer, x.value.buffer)
        for x in steps
        if isinstance(x, Statement) and isinstance(x.value, Load) and not x.combiner and not x.update
        if x.value.buffer.size == x.target.buffer.size == x.work
    ]
    twins: dict[Buffer, list[Buffer]] = {}
    for a, b in copies + _carried_pairs(steps):
        twins.setdefault(a, []).append(b)
        twins.setdefault(b, []).append(a)
    while pending:
        buffer = pending.pop()
        buffer.is_addressed = True
        pending += twins.pop(buffer, ())


def choose_layouts(program: Program) -> None:
    steps = list(all_steps(program.steps))
    loops = [step for step in steps if isinstance(step, LoopStep)]
    fixed = {*program.inputs, *program.outputs, *program.constants}
    for step in steps:
        if isinstance(step, (HostCall, Return, Routine, Transfer)):
            fixed.update(*own_accesses(step))
    fixed.update(final for loop in loops for _, final in loop.resized)
    fixed |= _updated_by_rows(steps)
    chosen = {
        buffer for loop in loops if loop.carries for buffer in accesses(loop)[1] if _long_axis(buffer) is not None
    }
    # A sequence and the view of its row agree, and so do the two halves of a carry.
    pairs = [pair for loop in loops for pair in loop.sequences + loop.stacks] + _carried_pairs(steps)
    fixed.update(row for pair in pairs for row in pair if _long_axis(pair[1]) is None)
    while any((a in fixed) != (b in fixed) or (a in chosen) != (b in chosen) for a, b in pairs):
        for pair in pairs:
            for group in (fixed, chosen):
                group.update(pair if not group.isdisjoint(pair) else ())
    for buffer in chosen - fixed:
        last = _long_axis(buffer)
        assert last is not None
        buffer.order = (*(axis for axis in range(len(buffer.shape)) if axis != last), last)
