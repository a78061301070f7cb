"""Scheduling a program, block by block, innermost first."""

from collections.abc import Callable, Collection, Sequence

from cotan._compiler.buffers.copies import remove_copies, write_over
from cotan._compiler.dependences import guards_sizes
from cotan._compiler.lowering.lower import copy
from cotan._compiler.program import BranchStep, LoopStep, Nest, Rows, Step, accesses, all_steps, sizes_defined_in
from cotan._compiler.scheduling.axes import simplify_axes
from cotan._compiler.scheduling.fusion import Fusion, runs_in_registers
from cotan._compiler.scheduling.inline import Inliner, fold_into_transposes
from cotan._compiler.target import Target
from cotan._ir import sizes
from cotan._ir.sizes import Size
from cotan._statements.tree import Buffer, Routine, Statement

_WORTH_THREADS = 100_000  # element operations in all the steps of an independent loop
_STEP_WORK = 8  # element operations that take as long as starting a step


class Scheduler:
    """`fixed` are inputs that never change. What depends on them alone is collected in `once`."""

    grouping = Fusion

    def __init__(self, target: Target, fixed: Collection[Buffer] = ()) -> None:
        self.target, self.fixed = target, set(fixed)
        self.once: list[Step] = []

    def block(
        self,
        steps: Sequence[Step],
        exported: Collection[Buffer],
        carries: Sequence[tuple[Buffer, Buffer]] = (),
        loop: LoopStep | None = None,
    ) -> list[Step]:
        """Kernels for `steps`, which have to fill `exported`. `loop` is the loop whose body they are."""
        for step in steps:
            if isinstance(step, LoopStep):
                self._loop(step)
            elif isinstance(step, BranchStep):
                step.branches = [self._branch(step, *pair) for pair in zip(step.branches, step.carries)]
        changing = set(accesses(loop)[1]) if loop else set()
        has_prologue = loop is not None and not loop.resized and not any(map(guards_sizes, steps))

        def invariant(buffer: Buffer) -> bool:
            return buffer.storage in self.fixed or (has_prologue and buffer.storage not in changing)

        def hoist(statement: Statement, step: Step) -> bool:
            is_static = statement.target.symbols | statement.value.symbols <= set(statement.axes)
            if (
                is_static
                and isinstance(statement.work, int)
                and all(x.buffer.storage in self.fixed for x in statement.reads())
            ):
                self.once.append(step)
                self.fixed.add(statement.target.buffer.storage)
            elif loop and has_prologue:
                loop.prologue.append(step)
            else:
                return False
            return True

        return self._fuse(steps, exported, carries, invariant, loop is not None).kernels(hoist)

    def _fuse(
        self,
        steps: Sequence[Step],
        exported: Collection[Buffer],
        carries: Sequence[tuple[Buffer, Buffer]],
        invariant: Callable[[Buffer], bool],
        is_loop: bool,
    ) -> Fusion:
        inliner = Inliner(fold_into_transposes(steps, exported), exported)
        unshared = [buffer for step in steps for buffer in accesses(step)[1] if buffer.shares is None]
        recompute: set[Buffer] = set()
        while True:
            inlined = [
                simplify_axes(x) if isinstance(x, Statement) and _fills_memory(x) else x for x in inliner.run(recompute)
            ]
            inlined = remove_copies(inlined, exported, carries, rotates=is_loop and not self.target.is_gpu)
            for old, new in () if is_loop or self.target.is_gpu else carries:
                write_over(inlined, old, new)
            fusion = self.grouping(inlined, exported, self.target, invariant)
            # A broadcast that would be stored for another kernel is computed again there instead.
            escaping = {
                buffer for buffer in fusion.stored() if inliner.is_expansive(buffer) and buffer not in inliner.pinned
            }
            if escaping <= recompute:
                return fusion
            recompute |= escaping
            for buffer in unshared:
                buffer.shares = None

    def _branch(self, step: BranchStep, steps: Sequence[Step], carries: Sequence[tuple[Buffer, Buffer]]) -> list[Step]:
        following = dict(carries)
        return self.updating(steps, [following.get(result, result) for result in step.results], carries)

    def updating(
        self, steps: Sequence[Step], exported: Collection[Buffer], carries: Sequence[tuple[Buffer, Buffer]]
    ) -> list[Step]:
        """Kernels for `steps`, which leave the second buffer of each of `carries` in the first."""
        scheduled = self.block(steps, exported, carries)
        # Steps that compute the array afresh cannot write it where it is still being read.
        copies = [copy(new, old) for old, new in carries if new.storage is not old]
        return scheduled + (self.block(copies, dict(carries)) if copies else [])

    def _loop(self, loop: LoopStep) -> None:
        loop.body = self.block(loop.body, [own for _, own in loop.carries + loop.stacks], loop.carries, loop)
        if loop.independent:
            assert loop.length is not None
            count = sizes.estimate(loop.length)
            loop.independent = count >= 4 and count * work_of(loop.body) >= _WORTH_THREADS
            for inner in all_steps(loop.body):
                if isinstance(inner, LoopStep) and loop.independent:
                    inner.independent = False


def _fills_memory(statement: Statement) -> bool:
    return statement.target.buffer.is_addressed or not runs_in_registers(statement)


def work_of(steps: Sequence[Step]) -> int:
    """A guess at the element operations in `steps`."""
    return sizes.estimate(_work(steps, sizes.estimate))


def work_when_run(steps: Sequence[Step]) -> Size:
    """The same as a formula in the sizes that are known before `steps` start."""
    inner = sizes_defined_in(steps)

    def known(size: Size) -> Size:
        while unknown := [x for x in sizes.symbols_of(size) if x in inner or x.extent is not None]:
            size = sizes.substitute(size, {x: 256 if x.below is None else x.below // 2 for x in unknown})
        return size

    return _work(steps, known)


def _work(steps: Sequence[Step], known: Callable[[Size], Size]) -> Size:
    total: Size = 0
    for step in steps:
        if isinstance(step, LoopStep):
            each = _work(step.body, known)
            total += each * (100 if step.length is None else known(step.length))
        elif isinstance(step, BranchStep):
            total += max((_work(arm, known) for arm in step.branches), key=sizes.estimate)
        elif isinstance(step, Routine):
            total += known(step.work)
        elif isinstance(step, (Nest, Rows)):
            total += _STEP_WORK + sum(known(statement.work) for statement in step.statements)
        else:
            total += _STEP_WORK + (known(step.work) if isinstance(step, Statement) else 0)
    return total
