"""The kinds of kernel that a GPU program is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cotan._compiler.buffers.memory import MemoryPlan
from cotan._compiler.program import Launch, LoopStep, Rows, Step, own_accesses
from cotan._compiler.target import Target
from cotan._ir import sizes
from cotan._ir.sizes import Size, Symbol
from cotan._statements.tree import Buffer, Expr, Statement, extent

TARGET = Target("nvptx64-nvidia-cuda", "sm_80", "+ptx81", vector_bytes=8, registers=255, has_fma=True, has_masks=False)
WARP, BLOCK = 32, 256  # threads
LANE_BLOCK = 64  # threads in a block of a loop's lanes; few, so that a small ensemble still spreads over the device
TILE, TILE_SIDE, TILE_DEPTH = 64, 16, 16  # results and threads along a tile's side, and terms staged at a time
FAILURE_WORDS = 3  # the status starts with the number of the check that failed, from 1, and its two details


def volume(axes: Sequence[Symbol]) -> Size:
    return sizes.product(map(extent, axes))


def touched(steps: Sequence[Step]) -> tuple[list[Buffer], list[Buffer]]:
    pairs = [own_accesses(step) for step in steps]
    return [x for reads, _ in pairs for x in reads], [x for _, writes in pairs for x in writes]


@dataclass(eq=False)
class Kernel(Launch):
    statements: list[Statement]
    blocks: Size
    threads: int  # in a block
    description: str


@dataclass(eq=False)
class Map(Kernel):
    """Each thread takes `items` points of `parallel`, a block apart, and loops over the statement's other axes."""

    parallel: list[Symbol]
    items: int
    atomic: bool


@dataclass(eq=False)
class Fold(Kernel):
    """A warp or a block of threads, `group`, shares the terms of each result."""

    group: int


@dataclass(eq=False)
class Tiles(Kernel):
    """A block makes a tile of results. The `staged` operands, which each lack one side, go through shared memory."""

    batch: list[Symbol]
    sides: tuple[list[Symbol], list[Symbol]]
    terms: list[Symbol]
    staged: dict[Expr, int]  # the side that each depends on


@dataclass(eq=False)
class RowGroups(Kernel):
    """A warp or a block of threads, `group`, takes each chunk of rows. `kept` rows stay with their threads."""

    rows: Rows
    group: int
    kept: list[Buffer]


@dataclass
class Matrix:
    """An operand of cuBLAS, by columns unless it is `transposed`."""

    buffer: Buffer
    offset: Size
    transposed: bool
    leading: Size
    batch_stride: Size


@dataclass(eq=False)
class Product(Kernel):
    """`c = a @ b` by cuBLAS, where `c` is m by n."""

    matrices: tuple[Matrix, Matrix, Matrix]
    counts: tuple[Size, Size, Size, Size]  # m, n, k and the batch


@dataclass(eq=False)
class Sequential(Kernel):
    """Whole `steps`, loops and branches included: in one thread, or in one thread for each step of `lanes`.

    A buffer in `capacities` is sized by data. If it outgrows its room, the kernel says so and is run again.
    """

    steps: list[Step]
    lanes: LoopStep | None
    plan: MemoryPlan
    copied: list[Buffer]  # small buffers from outside, which the thread works on a copy of
    scratch: dict[Buffer, Buffer]  # a thread's own large buffers, and the memory that holds them for all threads
    capacities: dict[Buffer, Symbol]  # in elements for each thread
    defined_sizes: list[Symbol]  # the sizes that the host learns from it
    restored: list[Buffer] = field(default_factory=list)  # changed in place, so put back before another attempt

    @property
    def report(self) -> list[Buffer | Symbol]:
        """What it tells the host, a word for each: the elements that a buffer lacked room for, or a size."""
        return [*self.capacities, *self.defined_sizes]
