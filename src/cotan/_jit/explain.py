"""What the compiler made of a function, for people to read."""

import html
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cotan._compiler.buffers.copies import copied
from cotan._compiler.program import (
    THREADS,
    BranchStep,
    HostCall,
    LoopStep,
    Nest,
    Rows,
    Step,
    all_steps,
    is_small,
    own_accesses,
)
from cotan._ir import sizes
from cotan._ir.graph import Node, TensorType, bind_shape
from cotan._ir.printer import show_graph
from cotan._ir.sizes import Size, Symbol
from cotan._runtime.cpu import codegen
from cotan._runtime.cpu.executable import Executable
from cotan._runtime.cpu.pool import thread_count
from cotan._statements.printer import show_statement
from cotan._statements.tree import Buffer, Check, Routine, Statement, extent
from cotan._support.locks import cached_property


class KernelInfo(NamedTuple):
    schedule: str
    statements: tuple[str, ...]
    source: str | None  # the user's line

    def __str__(self) -> str:
        return "\n".join(
            [self.schedule + (f"  # {self.source}" if self.source else ""), *(f"  {x}" for x in self.statements)]
        )


class BufferInfo(NamedTuple):
    name: str
    type: str
    nbytes: int | None  # None if it depends on data
    place: str
    source: str | None

    def __str__(self) -> str:
        size = "sized by data" if self.nbytes is None else f"{self.nbytes:,} bytes"
        return f"{self.name}: {self.type}, {size}, {self.place}" + (f"  # {self.source}" if self.source else "")


def user_line(*buffers: Buffer) -> str | None:
    return next((str(buffer.source) for buffer in buffers if buffer.source), None)


class Explanation:
    """What `explain` returns: one compilation, with the sizes of the call that was explained.

    Printing it shows the graph, the kernels, the buffers and the peak of memory.

    Example:
        >>> explanation = ct.jit(lambda x: 2 * x + 1).explain(np.ones(1000))
        >>> [(buffer.place, buffer.nbytes) for buffer in explanation.buffers]
        [('argument', 8000), ('result', 8000)]
        >>> explanation.peak_bytes
        8000
    """

    def __init__(self, executable: Executable, arguments: Sequence[TensorType]) -> None:
        self._executable, self._printed = executable, executable.printed
        self._sizes: dict[Symbol, Size] = {THREADS: thread_count()}
        for value, given in zip(executable.graph.inputs, arguments):
            bind_shape(value.shape, given.shape, self._sizes, executable.graph.symbols)
        program = self._printed.program
        self._names = {buffer: f"in{at}" for at, buffer in enumerate(program.inputs)}
        self._names |= {buffer: f"out{at}" for at, buffer in enumerate(program.outputs)}
        self._stored = dict.fromkeys(self._names)
        for step in all_steps(program.steps):
            self._stored.update({x.storage: None for buffers in own_accesses(step) for x in buffers})

    def _name(self, buffer: Buffer) -> str:
        return self._names.setdefault(buffer.storage, f"b{len(self._names)}")

    def _number(self, size: Size) -> int | None:
        value = sizes.substitute(size, self._sizes)
        return value if isinstance(value, int) else None

    @property
    def graph(self) -> str:
        """The optimised graph, each node with its bytes and the user's line."""

        def remark(node: Node) -> str:
            count = self._number(sum(value.type.nbytes for value in node.outputs))
            return f"{'?' if count is None else f'{count:,}'} bytes" + (f", {node.source}" if node.source else "")

        return show_graph(self._executable.graph, remark)

    def _kernel(self, step: Step) -> KernelInfo | None:
        if isinstance(step, Nest):
            schedule = f"nest, {step.rows} x {step.vectors} vectors of {step.lanes}"
            if step.padded:
                schedule += ", packed"
        elif isinstance(step, Rows):
            schedule = f"{extent(step.row)} rows, {len(step.passes)} passes, vectors of {step.lanes}"
        elif isinstance(step, HostCall):
            return KernelInfo(f"call to Python: {step.op.name}", (), step.source and str(step.source))
        elif isinstance(step, Routine):
            written, read = (", ".join(map(self._name, buffers)) for buffers in (step.outputs, step.inputs))
            return KernelInfo(f"routine: {step.name}", (f"{written} from {read}",), user_line(step.outputs[0]))
        elif isinstance(step, Statement):
            schedule = "in registers"
        else:
            return None
        statements = [step] if isinstance(step, Statement) else step.statements
        source = user_line(*(x.target.buffer for x in statements))
        return KernelInfo(schedule, tuple(show_statement(x, self._name) for x in statements), source)

    @cached_property
    def kernels(self) -> list[KernelInfo]:
        """Each loop nest, in program order. Statements on small tensors run in registers, and are not kernels."""
        steps = [step for step in all_steps(self._printed.program.steps) if not isinstance(step, Statement)]
        return [kernel for kernel in map(self._kernel, steps) if kernel]

    @cached_property
    def copies(self) -> list[BufferInfo]:
        """Each array that a loop copies whole at every step, with the line that needs the copy."""
        loops = [step for step in all_steps(self._printed.program.steps) if isinstance(step, LoopStep)]
        kernels = dict.fromkeys(x for loop in loops for x in all_steps(loop.body) if isinstance(x, (Nest, Rows)))
        rows = {row for loop in loops for _, row in loop.sequences}
        pairs = [(copied(x), x.target.buffer) for kernel in kernels for x in kernel.statements]
        return [
            BufferInfo(
                self._name(x), str(x.type), self._number(x.type.nbytes), f"copied to {self._name(y)}", user_line(y, x)
            )
            for x, y in pairs
            if x is not None and x.storage not in rows
        ]

    @cached_property
    def buffers(self) -> list[BufferInfo]:
        """Each value that is stored, and where. Values that were fused away are not here."""
        program = self._printed.program
        places = dict.fromkeys(program.inputs, "argument") | dict.fromkeys(program.outputs, "result")
        places |= dict.fromkeys(program.constants, "constant")
        for plan in self._printed.plans:
            places |= {buffer: f"arena at {self._number(offset)}" for buffer, offset in plan.offsets.items()}
            places |= {buffer: f"growable slot {slot}" for buffer, slot in plan.slots.items()}
        return [
            BufferInfo(
                self._name(buffer),
                str(buffer.type),
                self._number(buffer.type.nbytes),
                places.get(buffer, "registers" if is_small(buffer) else "a row of a loop's sequence"),
                user_line(buffer),
            )
            for buffer in self._stored
        ]

    @property
    def peak_bytes(self) -> int:
        """The results and the working memory of one call, leaving out what is sized by data."""
        main, *per_thread = self._printed.plans
        parts = [main.arena_bytes, *(plan.arena_bytes * THREADS.poly for plan in per_thread)]
        return sum(self._number(size) or 0 for size in parts + [x.type.nbytes for x in self._printed.program.outputs])

    @property
    def llvm(self) -> str:
        """The LLVM IR, as text."""
        return self._executable.llvm

    @cached_property
    def assembly(self) -> str:
        """The machine code, as the text of an assembler."""
        return codegen.assembly(self.llvm, self._printed.target)

    def _outline(self, steps: Sequence[Step], indent: str) -> Iterator[str]:
        for step in steps:
            if isinstance(step, LoopStep):
                yield from self._outline(step.prologue, indent)
                kind = "parallel loop" if step.independent else "while" if step.running else "loop"
                steps_taken = "" if step.length is None else f" of {step.length}"
                order = ", reversed" if step.reverse else ""
                gangs = f", in gangs of {step.gang.width}" if step.gang else ""
                yield f"{indent}{kind}{steps_taken}{order}{gangs}:"
                yield from self._outline(step.body, indent + "    ")
            elif isinstance(step, BranchStep):
                for number, branch in enumerate(step.branches):
                    yield f"{indent}if {self._name(step.index)} == {number}:"
                    yield from self._outline(branch, indent + "    ")
            elif isinstance(step, Check):
                yield f"{indent}check {step.message!r}"
            elif isinstance(step, Statement):
                yield indent + show_statement(step, self._name)
            elif kernel := self._kernel(step):
                yield from (indent + line for line in str(kernel).splitlines())

    def __str__(self) -> str:
        stored = [f"  {buffer}" for buffer in self.buffers if buffer.place != "registers"]
        outline = self._outline(self._printed.program.steps, "  ")
        copies = ["whole copies inside loops:", *(f"  {copy}" for copy in self.copies), ""] if self.copies else []
        peak = f"peak: {self.peak_bytes:,} bytes"
        return "\n".join([self.graph, "", "kernels:", *outline, "", *copies, "buffers:", *stored, "", peak])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"
