"""Kernels as functions of their own, so that equal ones are compiled once, and sharing their tasks among threads."""

from collections.abc import Hashable, Sequence

from cotan._codegen import abi, units
from cotan._codegen.llvm.builder import I64, PTR, VOID, Function, Val
from cotan._codegen.llvm.nests import NestPrinter, task_counts
from cotan._codegen.llvm.routines import define_routine
from cotan._codegen.llvm.rows import print_chunks
from cotan._codegen.llvm.scope import Closure, Scope
from cotan._codegen.llvm.sweeps import Bound, bound
from cotan._compiler.program import THREADS, Nest, Rows, own_accesses
from cotan._compiler.scheduling.likeness import Likeness
from cotan._ir import sizes
from cotan._ir.sizes import Size
from cotan._statements.costs import arithmetic
from cotan._statements.tree import Buffer, Routine, extent

_CYCLES_PER_CHUNK = 12_000  # below twice this, waking a thread and moving data to its cache gains nothing
_CHUNKS_PER_THREAD = 8  # so that a thread which is held up can be relieved


def cycles(kernel: Nest | Rows) -> Size:
    """Roughly how long one thread takes."""
    if isinstance(kernel, Rows):
        statements = [statement for statements in kernel.passes for statement in statements]
        first_row = sizes.substitute(extent(kernel.column), {kernel.row: 0})
        cost = sum(arithmetic(x.value) + len(x.reads()) + 1 for x in statements if kernel.column in x.axes)
        return sizes.floordiv(extent(kernel.row) * (first_row + 2 * kernel.lanes) * cost, 2 * kernel.lanes)
    statement = kernel.statement
    work = sizes.substitute(statement.work, dict.fromkeys(statement.axes, 0))
    cost = arithmetic(statement.value) + (0 if kernel.rows > 1 and kernel.inner else 2 * len(statement.reads()) + 2)
    return sizes.floordiv(work * max(cost, 1), 2 * kernel.lanes if kernel.vector else 1)


def _streamed(kernel: Nest | Rows) -> set[Buffer]:
    """What the kernel writes from end to end, and does not read."""
    if isinstance(kernel, Nest) and (kernel.jam or kernel.inner):
        return set()
    reads = {buffer.storage for buffer in own_accesses(kernel)[0]}
    return {x.target.buffer.storage for x in kernel.statements if not x.combiner} - reads


Printout = tuple[str, list[int]]  # a function's name, and which of a kernel's parts it takes


def _print_kernel(caller: Scope, kernel: Nest | Rows, tasks: Size, is_shared: bool, streamed: set[Buffer]) -> Closure:
    scope = Closure(caller.fn.module, caller.target)
    reads, writes = ({buffer.storage for buffer in buffers} for buffers in own_accesses(kernel))
    scope.streamed, scope.constant = streamed, reads - writes
    begin: Bound
    end: Bound
    if is_shared:
        begin, end, scope.symbols[kernel.thread] = (scope.fn.parameter(I64) for _ in range(3))
    else:
        begin, end, scope.symbols[kernel.thread] = 0, bound(scope, tasks), scope.fn.const(0)
    if isinstance(kernel, Nest):
        NestPrinter(scope, kernel).print_tasks(begin, end)
    else:
        print_chunks(scope, kernel, begin, end)
    if streamed:
        scope.fn.do("fence seq_cst")  # streaming stores are not ordered by themselves
    return scope


def call_kernel(
    caller: Scope, kernel: Nest | Rows, context: Val | None, inline: bool, done: dict[Hashable, Printout]
) -> None:
    """Call `kernel`, on the pool if there is a `context`. It is printed unless one like it is in `done`."""
    counts = task_counts(kernel) if isinstance(kernel, Nest) else [(kernel.chunk, extent(kernel.chunk))]
    tasks, work = sizes.product(count for _, count in counts), cycles(kernel)
    is_shared = context is not None and tasks != 1 and not sizes.at_most(work, 2 * _CYCLES_PER_CHUNK)
    streamed = _streamed(kernel) & caller.streamed if is_shared else set()
    is_inlined = inline and sizes.at_most(work, 2000)  # into a loop
    attributes = "alwaysinline" if is_inlined else f"noinline {units.KERNEL}"
    likeness = Likeness([kernel, streamed, is_shared, attributes])
    if likeness.key not in done:
        scope = _print_kernel(caller, kernel, tasks, is_shared, streamed)
        name = caller.fn.module.share("kernel", scope.fn, attributes)
        done[likeness.key] = name, [likeness.parts[x] for x in scope.needs]
    (name, needs), parts = done[likeness.key], list(likeness.parts)
    arguments = [caller.given(parts[at]) for at in needs]
    if context is None or not is_shared:
        caller.fn.call(name, VOID, *arguments)
        return
    threads = caller.symbol(THREADS)
    most = threads * _CHUNKS_PER_THREAD
    if isinstance(kernel, Nest) and kernel.panels:
        # A chunk packs each panel that it touches, so chunks should not cut panels up more than they have to.
        panels = caller.size(sizes.product(count for _, count in counts[:-1]))
        most = (panels < threads * 2).select(threads, most.intrinsic("smin", panels))
    chunks = (caller.size(work).binary("udiv", _CYCLES_PER_CHUNK) + 1).intrinsic("smin", most)
    run_on_pool(caller, context, name, caller.size(tasks), chunks, arguments)


def call_routine(caller: Scope, routine: Routine, context: Val | None) -> None:
    fn, tasks, name = caller.fn, caller.size(routine.tasks), define_routine(caller.fn.module, caller.target, routine)
    arguments = [*map(caller.pointer, routine.inputs + routine.outputs), *map(caller.size, routine.numbers)]
    if context is None or routine.tasks == 1:
        fn.call(name, VOID, fn.const(0), tasks, fn.const(0), *arguments)
    else:
        run_on_pool(caller, context, name, tasks, caller.size(routine.work // (8 * _CYCLES_PER_CHUNK) + 1), arguments)


def run_on_pool(caller: Scope, context: Val, name: str, tasks: Val, chunks: Val, arguments: Sequence[Val]) -> None:
    """Call `name(begin, end, thread, *arguments)` on up to `chunks` ranges that cover `tasks`."""
    fn = caller.fn
    chunks = chunks.intrinsic("smin", tasks)
    with fn.when(chunks.eq(1)):
        fn.call(name, VOID, fn.const(0), tasks, fn.const(0), *arguments)
    with fn.when(chunks > 1):
        _post(fn, context, name, tasks, chunks, arguments)


def _post(fn: Function, context: Val, name: str, tasks: Val, chunks: Val, arguments: Sequence[Val]) -> None:
    words = [tasks, chunks, *arguments]
    packed = fn.alloca(f"[{len(words)} x i64]", align=64)
    for at, word in enumerate(words):
        packed.offset(at, I64).store(word)
    task = Function(fn.module)
    given, chunk, thread = task.parameter(PTR), task.parameter(I64), task.parameter(I64)
    count, parts, *rest = (given.offset(at, I64).load(word.type) for at, word in enumerate(words))
    task.call(name, VOID, *((at * count).binary("udiv", parts) for at in (chunk, chunk + 1)), thread, *rest)
    entry = fn.module.share("task", task, units.KERNEL)
    fn.call(abi.PARALLEL, VOID, context, fn.symbol(entry), packed, chunks)
