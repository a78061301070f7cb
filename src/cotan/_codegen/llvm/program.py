"""Printing a scheduled program: its memory, checks and polls, around the calls to its kernels."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

import numpy as np

from cotan._codegen import abi, units
from cotan._codegen.llvm.builder import I32, I64, PTR, VOID, Function, Module, Type, Val, Variable
from cotan._codegen.llvm.control import ControlPrinter
from cotan._codegen.llvm.kernels import Printout, call_kernel, call_routine, cycles, run_on_pool
from cotan._codegen.llvm.lanes import Lanes
from cotan._codegen.llvm.operations import memory_type
from cotan._codegen.llvm.registers import print_in_registers
from cotan._codegen.llvm.scope import Closure, Scope
from cotan._compiler.buffers.memory import MemoryPlan, plan_memory
from cotan._compiler.program import (
    THREADS,
    BranchStep,
    HostCall,
    LoopStep,
    Nest,
    Program,
    Return,
    Rows,
    Step,
    Transfer,
    accesses,
    all_steps,
    is_small,
    sizes_defined_in,
)
from cotan._compiler.scheduling.schedule import work_of, work_when_run
from cotan._compiler.target import Target
from cotan._ir import sizes
from cotan._ir.sizes import Size, Symbol
from cotan._statements.costs import arithmetic
from cotan._statements.tree import BindSize, Buffer, Check, Element, Routine, Statement
from cotan._support.debug import debugging

_FUEL = 1 << 21  # element operations between two looks at Ctrl-C
_CHUNK_WORK = 1 << 17  # element operations that are worth a thread's while
UNCACHED_BYTES = 16 << 20  # a buffer this large is written with streaming stores, which need aligned addresses
_OUTLINED = 1000  # instructions; LLVM's time grows faster than the length of a basic block
_OUTLINE = f"noinline {units.STEPS}"
AroundKernel = Callable[[Function, Step], AbstractContextManager[None]]


@dataclass
class HostSite:
    """A call into Python. Its words are the addresses of `buffers`, then the values of `symbols`."""

    step: HostCall | Return
    buffers: list[Buffer]
    symbols: list[Symbol]


@dataclass
class Printed:
    """A program as LLVM IR, with what its failures and host calls refer to by number."""

    module: Module
    program: Program
    target: Target
    threaded: bool
    sites: list[Check | HostSite] = field(default_factory=list)
    plans: list[MemoryPlan] = field(default_factory=list)  # the main function's first
    kernels: dict[Hashable, Printout] = field(default_factory=dict)  # by likeness
    # For profiling: wraps the code of each kernel in the main function.
    around_kernel: AroundKernel | None = None
    # The caller promises results at multiples of `abi.ALIGNMENT`, so large ones may be stored around the cache.
    aligned_results: bool = False

    @property
    def slots(self) -> int:
        return max(plan.slot_count for plan in self.plans)


def print_program(printed: Printed, symbols: Sequence[Symbol], guards: Sequence[Size] = ()) -> None:
    """Define the two functions that `abi` names. `symbols` are the entry's sizes, and each guard has to be >= 0."""
    program, module = printed.program, printed.module

    def entry_scope(fn: Function, given: Val) -> Scope:
        scope = Scope(fn, printed.target)
        scope.symbols = {symbol: given.offset(at, I64).load(I64) for at, symbol in enumerate(symbols)}
        return scope

    fn = Function(module, I32)
    scope, dims = entry_scope(fn, fn.parameter(PTR)), fn.parameter(PTR)
    for guard in guards:
        with fn.when(scope.size(guard) < 0):
            fn.ret(fn.const(0, I32))
    for at, size in enumerate(size for output in program.outputs for size in output.shape):
        dims.offset(at, I64).store(scope.size(size))
    fn.ret(fn.const(1, I32))
    module.define(abi.SHAPES, fn)

    fn = Function(module, I32)
    context, buffers = fn.parameter(PTR), fn.parameter(PTR)
    scope = entry_scope(fn, fn.parameter(PTR))
    frame = Frame(printed, scope, context, printed.threaded)
    scope.symbols[THREADS] = fn.call(abi.THREADS, I64) if printed.threaded else fn.const(1)
    for at, buffer in enumerate(program.inputs + program.outputs):
        read_only = at < len(program.inputs) and buffer not in program.updated
        frame.receive(buffer, buffers.offset(at, PTR).load(PTR), read_only)
    for buffer, array in program.constants.items():
        frame.receive(buffer, fn.symbol(module.data(np.ascontiguousarray(array).tobytes())), read_only=True)
    frame.allocate(program.steps)
    if printed.threaded and not debugging("guard"):
        aligned = [*frame.plan.offsets, *(program.outputs if printed.aligned_results else [])]
        frame.streamed = {x for x in aligned if sizes.at_most(UNCACHED_BYTES, x.type.nbytes)}
    frame.print_steps(program.steps)
    fn.ret(fn.const(0, I32))
    module.define(abi.MAIN, fn)
    sizes.forget_proofs()


class Frame(ControlPrinter):
    """A function that runs steps: the main one, or the body of a loop whose steps are shared among threads."""

    def __init__(self, printed: Printed, outer: Scope, context: Val, threaded: bool, flag: Val | None = None) -> None:
        super().__init__(outer)
        self.printed, self.context, self.threaded = printed, context, threaded
        self.flag = flag  # unless this address is null, a failed check is noted there and not reported
        self.locals: set[Buffer] = set()
        self.fuel = self.fn.variable(self.fn.const(_FUEL))  # loops spend it, and poll when it runs out

    def pointer(self, buffer: Buffer) -> Val:
        storage = buffer.storage
        if storage not in self.places:
            if not is_small(storage):
                return self.arena.offset(self.size(self.plan.offsets[storage]))
            self.places[storage] = self.fn.alloca(_whole_type(storage), align=64)
            self.locals.add(storage)
        return super().pointer(buffer)

    def in_registers(self, buffer: Buffer) -> bool:
        storage = buffer.storage
        return storage in self.locals or (storage not in self.places and is_small(storage))

    def receive(self, buffer: Buffer, address: Val, read_only: bool) -> None:
        """Small inputs are copied, so that no store can seem to change them and they stay in registers."""
        if read_only and is_small(buffer):
            self._copy(address, self.pointer(buffer), buffer)
        else:
            self.places[buffer] = address

    def allocate(self, steps: Sequence[Step], known: frozenset[Symbol] | None = None) -> None:
        self.plan = plan = plan_memory(steps, self.places, self.outer.symbols if known is None else known)
        self.printed.plans.append(plan)
        if plan.offsets:
            self.arena = self._reserve(0, self.bytes(plan.arena_bytes, [buffer.type.nbytes for buffer in plan.offsets]))
        self.places.update({buffer: Variable(self.fn, PTR) for buffer in plan.slots})
        # Each slot's address, and the most that has been asked of it, so that a loop seldom has to ask again.
        self.reserved = {x: (Variable(self.fn, PTR), self.fn.variable(self.fn.const(-1))) for x in plan.slots.values()}
        for loop in all_steps(steps):
            for buffer in loop.moves if isinstance(loop, LoopStep) else ():
                if buffer in plan.offsets:
                    self.places[buffer] = self.fn.variable(self.pointer(buffer))

    def _reserve(self, slot: int, count: Val) -> Val:
        address = self.fn.call(abi.RESERVE, PTR, self.context, self.fn.const(slot), count)
        self._stop_if(address.eq(0))
        return address

    def _resize(self, buffer: Buffer, nbytes: Size) -> None:
        slot, count = self.plan.slots[buffer], self.bytes(nbytes, [nbytes])
        address, room = self.reserved[slot]
        with self.fn.when((count > room.get()) | (count < 0), rare=True):
            address.set(self._reserve(slot, count))
            room.set(count)
        self._variable(buffer).set(address.get())

    def _copy(self, source: Val, target: Val, like: Buffer) -> None:
        if not is_small(like):
            self.fn.copy_bytes(target, source, self.size(like.type.nbytes))
        elif like.size != 0:
            target.store(source.load(_whole_type(like)))

    def _site(self, site: Check | HostSite) -> Val:
        self.printed.sites.append(site)
        return self.fn.const(len(self.printed.sites) - 1)

    def print_steps(self, steps: Sequence[Step]) -> None:
        straight: list[Statement] = []
        for step in steps:
            if isinstance(step, Statement) and step not in self.plan.reserved_at:
                straight.append(step)
            else:
                self._statements(straight)
                straight = []
                self._steps([step])
        self._statements(straight)

    def _statements(self, statements: Sequence[Statement]) -> None:
        """Straight-line code, which is cut into functions if there is very much of it."""
        costs = list(itertools.accumulate(arithmetic(statement.value) + 2 for statement in statements))
        if not costs or costs[-1] <= 3 * _OUTLINED:
            self._steps(statements)
            return
        for _, part in itertools.groupby(zip(statements, costs), lambda pair: pair[1] // _OUTLINED):
            closure = Closure(self.fn.module, self.target)
            for statement, _ in part:
                print_in_registers(closure, statement)
            self.fn.call(self.fn.module.share("part", closure.fn, _OUTLINE), VOID, *closure.arguments(self))

    def _steps(self, steps: Sequence[Step]) -> None:
        pool_context = self.context if self.threaded else None
        for step in steps:
            for buffer in self.plan.reserved_at.get(step, ()):
                self._resize(buffer, buffer.type.nbytes)
            if self.depth and (isinstance(step, HostCall) or not isinstance(_work(step), int)):
                self._spend(self.size(_work(step)))
            if isinstance(step, Statement):
                print_in_registers(self, step)
            elif isinstance(step, (Nest, Rows)):
                with self._profiled(step):
                    call_kernel(self, step, pool_context, self.depth > 0, self.printed.kernels)
            elif isinstance(step, Routine):
                with self._profiled(step):
                    call_routine(self, step, pool_context)
            elif isinstance(step, Check):
                self._check(step)
            elif isinstance(step, BindSize):
                self.symbols[step.symbol] = Lanes(self).value(step.value)
            elif isinstance(step, Transfer):
                self._transfer(step)
            elif isinstance(step, BranchStep):
                self._choose(step)
            elif isinstance(step, LoopStep):
                self.print_steps(step.prologue)
                (self._independent_loop if step.independent else self._loop)(step)
            else:
                assert isinstance(step, (HostCall, Return))
                self._host_call(step)

    def _profiled(self, step: Step) -> AbstractContextManager[None]:
        around = self.printed.around_kernel
        return around(self.fn, step) if around and self.fn.result != VOID else nullcontext()

    def _check(self, check: Check) -> None:
        with self.fn.when(~Lanes(self).value(check.condition), rare=True):
            if self.flag is not None:
                with self.fn.when(self.flag.ne(0)):
                    self.fn.do(f"store atomic i64 1, {self.flag} monotonic, align 8")
                    self._stop()
            details = [*map(Lanes(self).value, check.details), self.fn.const(0), self.fn.const(0)]
            self.fn.call(abi.FAIL, VOID, self.context, self._site(check), *details[:2])
            self._stop()

    def _host_call(self, step: HostCall | Return) -> None:
        buffers = [buffer for buffers in accesses(step) for buffer in buffers]
        used = step.op.symbols if isinstance(step, HostCall) else frozenset()
        symbols = sorted(used.union(*(buffer.type.symbols for buffer in buffers)))
        words = self.fn.alloca(f"[{len(buffers) + len(symbols)} x i64]")
        for at, word in enumerate([*map(self.pointer, buffers), *map(self.symbol, symbols)]):
            words.offset(at, I64).store(word)
        site = self._site(HostSite(step, buffers, symbols))
        self._stop_if(self.fn.call(abi.HOST, I32, self.context, site, words).ne(0))

    def _transfer(self, step: Transfer) -> None:
        source, target = step.source, step.target
        if target in self.plan.resized:
            self._resize(target, source.type.nbytes)
            for variable, size in zip(self._extents(target), source.shape):
                variable.set(self.size(size))
        self._copy(self.pointer(source), self.pointer(target), source)

    def _run_gangs(self, step: LoopStep, begin: Val, end: Val) -> Val:
        if step.gang is None:
            return begin
        from cotan._codegen.llvm.gangs import GangPrinter  # few programs have a gang, so no first call waits for it

        return GangPrinter(self, step.gang).print_gangs(step, begin, end)

    def _spend(self, work: Val | int) -> None:
        self.fuel.set(self.fuel.get() - work)

    def _steps_per_poll(self, step: LoopStep) -> int | None:
        cost = _fixed_cost(step.body)
        if cost is None:
            return 1
        return None if isinstance(step.length, int) and step.length * cost < _FUEL else max(_FUEL // cost, 1)

    def _poll(self, step: LoopStep, steps: Val | int = 1) -> None:
        self._spend(steps * min(_fixed_cost(step.body) or _own_cost(step.body), _FUEL))
        with self.fn.when(self.fuel.get() < 0, rare=True):
            self.fuel.set(_FUEL)
            self._stop_if(self.fn.call(abi.POLL, I32, self.context).ne(0))

    def _independent_loop(self, step: LoopStep) -> None:
        """Threads do not report a failed check, as it may not be the first. One thread goes over the steps again."""
        assert step.length is not None
        fn, (name, closure) = self.fn, self._steps_function(step)
        length, given = self.size(step.length), closure.arguments(self)
        tasks = (length + (_grain(step) - 1)).binary("udiv", _grain(step))
        is_left = fn.variable(fn.const(1))
        with self._profiled(step):
            if self.threaded:
                chunks = self.size(work_when_run([step])).binary("udiv", _CHUNK_WORK)
                chunks = chunks.intrinsic("umin", self.symbol(THREADS) * 16)
                with fn.when((chunks > 1) & (self.symbol(THREADS) > 1)):
                    is_left.set(0)
                    run_on_pool(self, self.context, name, tasks, chunks, [self.context, is_left.address, *given])
            with fn.when(is_left.get().ne(0)):
                fn.call(name, VOID, fn.const(0), tasks, fn.const(0), self.context, fn.const(0, PTR), *given)
        self._stop_if(fn.call(abi.FAILED, I32, self.context).ne(0))
        self._advance_counters(step, length)

    def _steps_function(self, step: LoopStep) -> tuple[str, Closure]:
        """The loop as a function with memory of its own, which each thread runs on a range of steps."""
        assert step.length is not None
        closure = Closure(self.fn.module, self.target)
        fn = closure.fn
        begin, end, thread, parent, has_failed = (fn.parameter(type) for type in (I64, I64, I64, PTR, PTR))
        closure.symbols[THREADS] = fn.const(1)
        frame = Frame(self.printed, closure, fn.call(abi.CHILD, PTR, parent, thread), False, has_failed)
        frame._stop_if(frame.context.eq(0) | fn.call(abi.FAILED, I32, parent).ne(0))
        serial = replace(step, independent=False, prologue=[])
        read, written = ({x.storage: None for x in buffers} for buffers in accesses(serial))
        # An element that is kept in a register may be a counter, and is no carry.
        shared = dict.fromkeys([*(x.storage for x, _ in step.carries + step.stacks), *step.counters])
        for buffer in [*(x for x in read if x not in written), *shared]:
            is_output = buffer in written and buffer not in step.counters
            frame.receive(buffer, closure.pointer(buffer), read_only=not is_output)
        known = frozenset().union(*(buffer.type.symbols for buffer in written)) - sizes_defined_in([step])
        frame.allocate([serial], known)
        length, begin = closure.size(step.length), begin * _grain(step)
        frame._advance_counters(step, begin)
        with frame._nested():
            frame._counted_loop(serial, length, (begin, (end * _grain(step)).intrinsic("smin", length)))
        return fn.module.share("steps", fn, _OUTLINE), closure

    def _advance_counters(self, step: LoopStep, steps: Val) -> None:
        for counter, stride in step.counters.items():
            element = Element(counter, 0)
            Lanes(self).store(element, Lanes(self).value(element) + steps * stride)


def _grain(step: LoopStep) -> int:
    return step.gang.width if step.gang else 1


def _whole_type(buffer: Buffer) -> Type:
    size = sizes.as_int(buffer.size)
    if buffer.dtype.kind == "c":
        return Type(f"i{4 * buffer.dtype.itemsize}", max(2 * size, 1))
    return memory_type(buffer.dtype).times(max(size, 1))


def _fixed_cost(steps: Sequence[Step]) -> int | None:
    """The element operations in `steps`, if they are known now."""
    for step in all_steps(steps):
        is_open_ended = isinstance(step, LoopStep) and not isinstance(step.length, int)
        if is_open_ended or isinstance(step, HostCall) or not isinstance(_work(step), int):
            return None
    return work_of(steps) + 16


def _own_cost(steps: Sequence[Step]) -> int:
    """Those of `steps` that do not spend fuel themselves, as long loops and kernels of symbolic size do."""
    return 16 + sum(_fixed_cost([step]) or 0 for step in steps)


def _work(step: Step) -> Size:
    if isinstance(step, (Nest, Rows)):
        return cycles(step)
    if isinstance(step, Routine):
        return step.work
    return _FUEL // 4 if isinstance(step, HostCall) else 0
