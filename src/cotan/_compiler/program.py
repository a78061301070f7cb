"""Programs: statements over buffers, with loops and branches, before and after scheduling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from cotan._ir.graph import SMALL, Op
from cotan._ir.sizes import Size, Symbol
from cotan._ir.source import Source
from cotan._statements.tree import BindSize, Buffer, Check, Element, Expr, Load, Routine, Statement, walk

THREADS = Symbol("threads", least=1, example=1)


def is_small(buffer: Buffer) -> bool:
    return isinstance(buffer.size, int) and buffer.size <= SMALL and not buffer.is_addressed


@dataclass(eq=False)
class Nest:
    """One loop nest: a statement, then pointwise `epilogue` statements on each element that it finishes.

    `vectors` vectors of `lanes` elements along `vector`, for `rows` values of `jam`, make the tile that stays in
    registers. If `vector` is a reduced axis, the lanes are combined at the end. A task is one point of `outer`,
    `segment` elements of `vector` and one block of `jam`; `inner` are the reduced or ordered loops within it.
    """

    statement: Statement
    outer: tuple[Symbol, ...]
    inner: tuple[Symbol, ...]
    vector: Symbol | None
    lanes: int = 1
    vectors: int = 1
    jam: Symbol | None = None
    rows: int = 1
    segment: int | None = None  # None for all of `vector`
    jam_first: bool = False  # consecutive tasks differ in their segment, not their block
    epilogue: list[Statement] = field(default_factory=list)
    unstored: set[Buffer] = field(default_factory=set)  # results that never leave the registers
    panels: list[tuple[Symbol, Nest]] = field(default_factory=list)  # packed for each segment, which the symbol numbers
    padded: set[Buffer] = field(default_factory=set)  # may be read past the end of `vector`
    thread: Symbol = field(default_factory=lambda: Symbol("thread"))

    @property
    def statements(self) -> list[Statement]:
        return [*(nest.statement for _, nest in self.panels), self.statement, *self.epilogue]


@dataclass(eq=False)
class Rows:
    """Statements that visit each `row` together, in `passes` that are scalar or run along `column`.

    The rows are divided among the values of `chunk`, by their number alone. `prologue` starts each chunk's partial
    results. `thread` is the thread's number, for scratch rows.
    """

    row: Symbol
    column: Symbol
    chunk: Symbol
    thread: Symbol
    lanes: int
    prologue: list[Statement]
    passes: list[list[Statement]]
    unstored: set[Buffer]
    together: int = 1  # rows that go through each pass side by side, sharing loads and hiding each other's latency

    @property
    def statements(self) -> list[Statement]:
        return [*self.prologue, *(statement for statements in self.passes for statement in statements)]


@dataclass(eq=False)
class Transfer:
    """Gives `target`, some of whose sizes are its own, the contents and the sizes of `source`."""

    source: Buffer
    target: Buffer


@dataclass(eq=False)
class HostCall:
    """An op that NumPy runs, called from the compiled code."""

    op: Op
    inputs: list[Buffer]
    outputs: list[Buffer]
    source: Source | None


@dataclass(eq=False)
class Return:
    """Hands a result of data-dependent size to Python, which copies it."""

    buffer: Buffer


@dataclass(eq=False)
class Serial:
    """The part of a gang's body that each step needs from the last one, so it runs for one lane after another.

    Each pair of `carries` is a variable at the start of a step and at its end.
    """

    carries: list[tuple[Buffer, Buffer]]
    statements: list[Statement]


@dataclass(eq=False)
class Gang:
    """A loop's body in the form that runs `width` steps at once, one in each vector lane.

    Its statements have no axes. They assign to variables, which are scalars with a value per lane, or to memory.
    """

    width: int
    body: list[Step | Serial]
    row: Symbol  # of the loop's sequences
    lane: Symbol
    strides: dict[Buffer | Symbol, int | None]  # of each variable and size, from one lane to the next, if it is steady
    homes: dict[Buffer, Element]  # the variables that pass from step to step, and where they are kept
    counters: dict[Buffer, int]  # those of them that each step adds a constant to
    blended: set[Statement]  # assignments that must leave idle lanes alone
    colliding: set[Statement]  # additions to memory in which lanes may hit one element
    scratch: list[Buffer]  # arrays of a step's own, with a column per lane


@dataclass(eq=False)
class LoopStep:
    """A loop. Each pair of `carries` is the value in this step and in the next, which may share a carry's storage.

    `sequences` and `stacks` pair a whole buffer with the body's view of one row. `prologue` prepares invariants.
    `resized` are the carries that `Transfer` fills, each with the buffer that names it after the loop.
    """

    body: list[Step]
    length: Size | None
    reverse: bool
    running: Buffer | None  # the carried condition
    carries: list[tuple[Buffer, Buffer]]
    resized: list[tuple[Buffer, Buffer]]
    sequences: list[tuple[Buffer, Buffer]]
    stacks: list[tuple[Buffer, Buffer]]
    defined_sizes: frozenset[Symbol]  # the sizes that it finds out: of resized carries, in and after it, and its steps
    independent: bool  # its steps may run in any order, on any thread
    prologue: list[Step] = field(default_factory=list)
    numbers: Buffer | None = None  # the row of a sequence that holds 0, 1, 2 and so on
    counters: dict[Buffer, int] = field(default_factory=dict)  # if it is independent: what a step adds to each
    gang: Gang | None = None  # runs most steps, and leaves the last few to `body`

    @property
    def moves(self) -> dict[Buffer, Buffer]:
        """The large buffers that trade places after each step, each with the one whose memory it gets."""
        large = [(current, following) for current, following in self.carries if not is_small(current)]
        moves = {current.storage: x.storage for current, x in large if x.storage is not current.storage}
        for spare in [x for x in moves.values() if x not in moves]:  # it gets the memory that its chain sets free
            taker = {source: target for target, source in moves.items()}
            freed = taker[spare]
            while freed in taker:
                freed = taker[freed]
            moves[spare] = freed
        return moves


@dataclass(eq=False)
class BranchStep:
    """Runs the one of `branches` that `index` picks. Each of them fills `results`, the `resized` ones by `Transfer`.

    A result that is updated in place holds the operand at the start. A branch has `carries` for those, as a loop does.
    """

    index: Buffer
    branches: list[list[Step]]
    results: list[Buffer]
    resized: list[Buffer]
    defined_sizes: frozenset[Symbol]
    carries: list[list[tuple[Buffer, Buffer]]]


@dataclass(eq=False)
class Launch:
    """A kernel for an accelerator. Its back end says how it runs; the passes here know only what it touches."""

    reads: list[Buffer]
    writes: list[Buffer]


# A bare statement in a scheduled program is small, and runs in registers.
Step = (
    Statement | Check | BindSize | Nest | Rows | Routine | Transfer | HostCall | Return | LoopStep | BranchStep | Launch
)


@dataclass(eq=False)
class Program:
    inputs: list[Buffer]
    outputs: list[Buffer]  # those that the caller allocates; the others are given back by `Return`
    returned: list[bool]  # per result of the graph
    constants: dict[Buffer, np.ndarray]
    steps: list[Step]
    updated: list[Buffer] = field(default_factory=list)  # the inputs that it writes
    preparation: Program | None = None  # runs once, on the inputs that never change, and gives the last inputs


def _loaded(*roots: Expr) -> list[Buffer]:
    return [expr.buffer for expr in walk(*roots) if isinstance(expr, (Load, Element))]


def blocks(step: Step) -> Sequence[list[Step]]:
    if isinstance(step, LoopStep):
        return [step.prologue, step.body]
    return step.branches if isinstance(step, BranchStep) else ()


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in blocks(step):
            yield from all_steps(block)


def sizes_defined_in(steps: Sequence[Step]) -> frozenset[Symbol]:
    found: set[Symbol] = set()
    for step in all_steps(steps):
        if isinstance(step, BindSize):
            found.add(step.symbol)
        elif isinstance(step, (LoopStep, BranchStep)):
            found |= step.defined_sizes
    return frozenset(found)


def own_accesses(step: Step) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that `step` reads and those that it writes, leaving out the blocks inside it."""
    if isinstance(step, Statement):
        return _loaded(step.value, *step.target.args), [step.target.buffer]
    if isinstance(step, (Nest, Rows)):
        pairs = [own_accesses(statement) for statement in step.statements]
        reads, writes = ([x for pair in pairs for x in pair[at] if x not in step.unstored] for at in (0, 1))
        return reads, writes
    if isinstance(step, Launch):
        return step.reads, step.writes
    if isinstance(step, Check):
        return _loaded(step.condition, *step.details), []
    if isinstance(step, BindSize):
        return _loaded(step.value), []
    if isinstance(step, Transfer):
        return [step.source], [step.target]
    if isinstance(step, (HostCall, Routine)):
        return step.inputs, step.outputs
    if isinstance(step, Return):
        return [step.buffer], []
    if isinstance(step, BranchStep):
        return [step.index], step.results
    written = [buffer for pairs in (step.carries, step.resized, step.stacks) for pair in pairs for buffer in pair]
    written += step.gang.scratch if step.gang and not step.independent else []
    return [whole for whole, _ in step.sequences], written + [row for _, row in step.sequences]


def accesses(step: Step) -> tuple[list[Buffer], list[Buffer]]:
    if not blocks(step):
        return own_accesses(step)
    pairs = [own_accesses(inner) for inner in all_steps([step])]
    return [x for reads, _ in pairs for x in reads], [x for _, writes in pairs for x in writes]
