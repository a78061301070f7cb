"""Growable aligned blocks, and the recycling of those that hold large results."""

import ctypes
import mmap

from cotan._codegen.abi import ALIGNMENT
from cotan._codegen.llvm.builder import I1, I32, I64, PTR, VOID, Module, Val
from cotan._runtime.cpu import process
from cotan._runtime.cpu.native import View, atomic_load, atomic_update, define, record, return_if
from cotan._runtime.cpu.system import system

GROW = "cotan_block_grow"  # i1 (ptr block, i64 bytes, i64 guarded)
RELEASE = "cotan_block_release"  # void (ptr block)
TAKE_RESULT = "cotan_result_take"  # ptr (i64 bytes, i64 guarded); needs the GIL
RESIZE_RESULT = "cotan_result_resize"  # `realloc` of a NumPy memory handler
FREE_RESULT = "cotan_result_free"  # `free` of a NumPy memory handler

GUARD_END, GUARD_START = 1, 2  # values of `guarded`: the side of a block that touches a page that faults

# All zero when empty. `mapped` is the length of the mapping at `base`, or 0 if `base` is on the heap.
Block = record("*data capacity *base mapped")
BLOCK_BYTES = ctypes.sizeof(Block)
# Stands before a result's data, and starts as a Block. Class 0 is not recycled.
_Header = record("*data capacity *base mapped size_class *next")

_MAP_FROM = 256 << 10
_HUGE_PAGE = 2 << 20
_CLASSES = 64 * 8


def _round_up(size: Val, unit: int | Val) -> Val:
    return (size + (unit - 1)) & -unit


def _copy(target: Val, source: Val, size: Val) -> None:
    target.fn.call("memcpy", PTR, target, source, size)


def _define_release(module: Module) -> None:
    with define(module, RELEASE, VOID, PTR) as (fn, (pointer,)):
        block = View(Block, pointer)
        base, mapped = block.base, block.mapped
        atomic_update("sub", process.view(fn).at("held_bytes"), block.capacity)
        with fn.when(mapped.ne(0)):
            system.unmap(base, mapped)
            fn.ret()
        system.free(base)


def _define_grow(module: Module) -> None:
    """Give a block room for `size` bytes and keep its contents, or leave it alone and give false."""
    with define(module, GROW, I1, PTR, I64, I64) as (fn, (pointer, size, guard)):
        block, shared, guarded = View(Block, pointer), process.view(fn), guard.ne(0)
        old = block.capacity
        room = shared.memory_limit - atomic_load(shared.at("held_bytes")) + old
        return_if((size < 0) | (size > room), 0)
        # Near the limit, leave room for the other blocks that grow along with this one.
        ample = (old + (old >> 1)).intrinsic("smin", size + ((room - size) >> 3)).intrinsic("smax", size)
        capacity = guarded.select(size, _round_up(ample, ALIGNMENT))

        def finish(base: Val, offset: int | Val, mapped: int | Val, moved: bool = False) -> None:
            if not moved:
                _copy(base.offset(offset), block.data, old)
                fn.call(RELEASE, VOID, pointer)
            atomic_update("add", shared.at("held_bytes"), capacity - old if moved else capacity)
            block.data, block.capacity, block.base, block.mapped = base.offset(offset), capacity, base, mapped
            fn.ret(fn.const(1, I1))

        with fn.when(guarded):
            usable = _round_up(capacity, mmap.PAGESIZE)
            base = system.map(usable + 2 * mmap.PAGESIZE)
            return_if(base.eq(0), 0)
            for fence in base, base.offset(usable + mmap.PAGESIZE):
                system.forbid(fence, fn.const(mmap.PAGESIZE))
            # All ones is a NaN, so a result that depends on memory never written shows it.
            fn.call("memset", PTR, base.offset(mmap.PAGESIZE), fn.const(0xFF, I32), usable)
            slack = guard.eq(GUARD_START).select(0, usable - capacity)
            finish(base, slack + mmap.PAGESIZE, usable + 2 * mmap.PAGESIZE)
        with fn.when(capacity < _MAP_FROM):
            base = system.allocate(capacity.intrinsic("smax", ALIGNMENT), ALIGNMENT)
            return_if(base.eq(0), 0)
            finish(base, 0, 0)

        # Streams that start at one offset in their pages would compete for the same cache sets.
        stagger = (pointer.convert("ptrtoint", I64) * 10) & (4096 - ALIGNMENT)
        is_huge = capacity >= 2 * _HUGE_PAGE  # smaller blocks would waste too much of the last page
        length = _round_up(capacity + 4096, is_huge.select(fn.const(_HUGE_PAGE), mmap.PAGESIZE))

        def advise(base: Val) -> None:
            return_if(base.eq(0), 0)
            with fn.when(is_huge):
                system.prefer_huge_pages(base, length)

        if system.can_remap:
            with fn.when(block.mapped.ne(0)):
                base = system.remap(block.base, block.mapped, length)
                advise(base)
                finish(base, stagger, length, moved=True)
        base = system.map(length)
        advise(base)
        finish(base, stagger, length)


def _define_results(module: Module) -> None:
    """Dead results wait in a list per size class, so the next call writes to pages that are already there."""
    module.add_global("spares", f"internal global [{_CLASSES} x ptr] zeroinitializer")

    with define(module, TAKE_RESULT, PTR, I64, I64) as (fn, (size, guard)):
        shared, guarded = process.view(fn), guard.ne(0)
        # Eight classes for each power of two: from 1,024 bytes to 2,048, sizes round up to a multiple of 128.
        shift = 60 - fn.call("llvm.ctlz.i64", I64, size | ALIGNMENT, fn.const(0, I1))
        steps = (size + (fn.const(1) << shift) - 1) >> shift
        size_class = guarded.select(0, shift * 8 + steps)
        spares = fn.symbol("spares").offset(size_class, PTR)
        spare = View(_Header, spares.load(PTR))
        with fn.when(spare.pointer.ne(0) & (size >= ALIGNMENT)):
            spares.store(spare.next)
            shared.spare_bytes -= spare.capacity
            fn.ret(spare.pointer.offset(ALIGNMENT))
        block = View(Block, fn.alloca(f"[{BLOCK_BYTES} x i8]", 8))
        block.data = block.capacity = block.base = block.mapped = 0
        needed = guarded.select(size, steps << shift) + ALIGNMENT
        return_if(~fn.call(GROW, I1, block.pointer, needed, guard), 0)
        header = View(_Header, block.data)
        _copy(header.pointer, block.pointer, fn.const(BLOCK_BYTES))
        header.size_class = (size < ALIGNMENT).select(0, size_class)
        fn.ret(header.pointer.offset(ALIGNMENT))

    with define(module, FREE_RESULT, VOID, PTR, PTR, I64) as (fn, (_, data, _)):
        shared, header = process.view(fn), View(_Header, data.offset(-ALIGNMENT))
        with fn.when(header.size_class.eq(0) | (header.capacity > shared.spare_limit)):
            fn.call(RELEASE, VOID, header.pointer)
            fn.ret()
        # Start afresh when full, or sizes no longer in use would fill the lists for good.
        with fn.when(shared.spare_bytes + header.capacity > shared.spare_limit):
            with fn.loop(0, _CLASSES) as index, fn.forever() as emptied:
                spares = fn.symbol("spares").offset(index, PTR)
                spare = View(_Header, spares.load(PTR))
                fn.jump_if(spare.pointer.eq(0), emptied)
                spares.store(spare.next)
                fn.call(RELEASE, VOID, spare.pointer)
            shared.spare_bytes = 0
        spares = fn.symbol("spares").offset(header.size_class, PTR)
        header.next = spares.load(PTR)
        spares.store(header.pointer)
        shared.spare_bytes += header.capacity

    with define(module, RESIZE_RESULT, PTR, PTR, PTR, I64) as (fn, (handler, data, size)):
        return_if(size.compare("ugt", process.view(fn).memory_limit), 0)
        resized = fn.call(TAKE_RESULT, PTR, size, fn.const(0))
        with fn.when(resized.ne(0)):
            _copy(resized, data, size.intrinsic("smin", View(_Header, data.offset(-ALIGNMENT)).capacity - ALIGNMENT))
            fn.call(FREE_RESULT, VOID, handler, data, size)
        fn.ret(resized)


def define_memory(module: Module) -> None:
    _define_release(module)
    _define_grow(module)
    _define_results(module)
