"""Removing copies by letting buffers share storage. This is what makes `x.at[i].set` in a loop cost one row."""

from collections.abc import Collection, Sequence

from cotan._compiler.dependences import Dependences
from cotan._compiler.program import BranchStep, LoopStep, Step, Transfer, accesses, is_small
from cotan._statements.tree import Buffer, Element, Statement


def copied(step: Step) -> Buffer | None:
    """The buffer that `step` copies whole, element for element."""
    if isinstance(step, Statement) and not step.update and step.combiner is None:
        source, target = step.value, step.target
        if (
            isinstance(source, Element)
            and isinstance(target, Element)
            and not source.args
            and not is_small(target.buffer)
        ):
            whole = source.buffer.size == target.buffer.size == step.work and len(step.axes) == 1
            return source.buffer if whole and source.offset == target.offset == step.axes[0].poly else None
    return None


def remove_copies(
    steps: Sequence[Step], exported: Collection[Buffer], carries: Sequence[tuple[Buffer, Buffer]], rotates: bool
) -> list[Step]:
    """`exported` have their places already. `carries` are those of the loop or branch that `steps` belong to.

        y = copy(x); y[i] = v    becomes    x[i] = v, if nothing reads `x` later
        y = copy(x); z = f(y)    becomes    z = f(x)
        x = f(w); out = copy(x)  becomes    out = f(w)

    If a loop `rotates` its carries, one may take over the memory of another, so `u, v = v, u` copies nothing.
    """
    changed = {step.target.buffer for step in steps if isinstance(step, Statement) and step.update}
    placed = set(exported)
    for step in steps:
        if isinstance(step, LoopStep):
            for current, following in step.carries:
                (changed if following.storage is current else placed).add(current)
            placed.update(buffer for pair in step.resized for buffer in pair)
            placed.update(stack for stack, _ in step.stacks if step.running)
        elif isinstance(step, BranchStep):
            placed.update(step.resized)
            changed.update(current for current, _ in step.carries[0])
    swapped = placed.difference(exported)
    steps = _readers_first(steps, changed)

    local: set[Buffer] = set()
    last_read: dict[Buffer, int] = {}
    for at, step in enumerate(steps):
        reads, writes = accesses(step)
        local.update(writes)
        last_read.update({x: at for buffer in reads + writes for x in (buffer, buffer.storage)})
    last_read.update(dict.fromkeys(exported, len(steps)))
    refilled = {step.target: at for at, step in enumerate(steps) if isinstance(step, Transfer)}
    current_of = {following: current for current, following in carries}

    def share(buffer: Buffer, storage: Buffer) -> None:
        buffer.shares = storage
        last_read[storage] = max(last_read.get(storage, 0), last_read[buffer])

    def may_inherit(following: Buffer, storage: Buffer) -> bool:
        own = current_of.get(following)
        if own is None or storage not in current_of.values() or any(x.storage is storage for x in current_of):
            return False
        return own is storage or (rotates and (own.type, own.order) == (storage.type, storage.order))

    kept = []
    for at, step in enumerate(steps):
        source = copied(step)
        if source is None or not isinstance(step, Statement):
            kept.append(step)
            continue
        source, target = source.storage, step.target.buffer
        if target in changed:
            is_ours = source in current_of.values() or (source in local and source not in exported)
            if is_ours and last_read[source] == at:
                share(target, source)
                continue
        elif refilled.get(source, len(steps)) < last_read[target]:
            pass  # carries that change size are handed on one by one, and two may trade places
        elif target not in placed or may_inherit(target, source):
            share(target, source)
            continue
        elif target not in swapped and source in local and source not in placed:
            share(source, target)
            continue
        kept.append(step)
    return kept


def write_over(steps: Sequence[Step], old: Buffer, new: Buffer) -> None:
    """Let the one statement that makes `new` write it over `old`, if nothing needs `old` any more."""
    if new.storage is not new or is_small(new) or (old.type, old.order) != (new.type, new.order):
        return
    made, changed = (
        [at for at, step in enumerate(steps) if any(x.storage is y for x in accesses(step)[1])] for y in (new, old)
    )
    if len(made) != 1 or not isinstance(maker := steps[made[0]], Statement) or maker.update:
        return
    if any(x.storage is old for step in steps[made[0] + 1 :] for buffers in accesses(step) for x in buffers):
        return
    reads, out = [x for x in maker.reads() if x.buffer.storage is old], maker.target
    assert isinstance(out, Element)
    is_update = bool(reads or changed)
    if not (is_update and maker.combiner) and all(x.offset == out.offset and not x.lookups for x in reads):
        new.shares, maker.update = old, is_update


def _readers_first(steps: Sequence[Step], changed: Collection[Buffer]) -> Sequence[Step]:
    """Move the other readers of a buffer ahead of the copy that is about to be changed, where they allow it."""
    copies = [
        at
        for at, step in enumerate(steps)
        if isinstance(step, Statement) and step.target.buffer in changed and copied(step)
    ]
    if not copies:
        return steps
    dependences = Dependences(steps)
    readers: dict[Buffer, list[int]] = {}
    for at, step in enumerate(steps):
        for buffer in accesses(step)[0]:
            readers.setdefault(buffer, []).append(at)
    for copy in copies:
        for reader in readers[accesses(steps[copy])[0][0]]:
            if reader != copy and not dependences.reaches(copy, reader):
                dependences.add(reader, copy)
    return [steps[at] for at in dependences.order()]
