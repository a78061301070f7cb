"""What the threads of a GPU can do: know their place, meet, trade values and update memory atomically."""

from cotan._codegen.llvm.builder import F32, I32, I64, PTR, VOID, Function, Type, Val
from cotan._codegen.llvm.operations import combine, fold_values
from cotan._codegen.ptx.kernels import WARP
from cotan._ir.dtypes import DType

THREAD, BLOCK_NUMBER = "llvm.nvvm.read.ptx.sreg.tid.x", "llvm.nvvm.read.ptx.sreg.ctaid.x"
BARRIER, WARP_BARRIER = "llvm.nvvm.barrier.cta.sync.aligned.all", "llvm.nvvm.bar.warp.sync"
SHUFFLE = "llvm.nvvm.shfl.sync.bfly.i32"
_ALL_LANES = -1  # the mask of a whole warp
_RELAXED = 'syncscope("device") monotonic'
# `atom.global.add.f32` flushes subnormal operands and results to 0. With a term of this size or more that changes
# nothing: a subnormal is lost in rounding, and what cancellation leaves is 0 or at least 2**-124.
_LEAST_EXACT_TERM = 2.0**-100


def thread_number(fn: Function) -> Val:
    return fn.call(THREAD, I32, pure=True).convert("zext", I64)


def block_number(fn: Function) -> Val:
    return fn.call(BLOCK_NUMBER, I32, pure=True).convert("zext", I64)


def _meet(fn: Function, name: str, result: Type, *operands: Val | int) -> Val:
    """A call at which threads wait for each other. It ends its basic block, where the simulator suspends them."""
    value = fn.call(name, result, *(fn.const(x, I32) if isinstance(x, int) else x for x in operands))
    fn.enter(fn.label())
    return value


def barrier(fn: Function, group: int) -> None:
    """Wait for the warp, or for the whole block, and see what it has written."""
    if group == WARP:
        _meet(fn, WARP_BARRIER, VOID, _ALL_LANES)
    else:
        _meet(fn, BARRIER, VOID, 0)


def shared_memory(fn: Function, nbytes: int) -> Val:
    name = f"shared{nbytes}"
    fn.module.add_global(name, f"internal addrspace(3) global [{nbytes} x i8] undef, align 16")
    return fn.pure(PTR, f"addrspacecast ptr addrspace(3) @{name} to ptr")


def _as_integer(x: Val) -> Val:
    return x.convert("bitcast", Type(f"i{x.type.bits}"))


def _butterfly(x: Val, distance: int) -> Val:
    """The `x` of the thread whose number differs from this one's by the bit `distance`."""
    bits = _as_integer(x)
    if x.type.bits == 64:
        low, high = (_butterfly(half.convert("trunc", I32), distance) for half in (bits, bits >> 32))
        return (low.convert("zext", I64) | high.convert("zext", I64) << 32).convert("bitcast", x.type)
    word = _meet(x.fn, SHUFFLE, I32, _ALL_LANES, bits.convert("zext", I32), distance, WARP - 1)
    return word.convert("trunc", bits.type).convert("bitcast", x.type)


def group_total(combiner: str, x: Val, dtype: DType, group: int) -> Val:
    """The fold of `x` over a warp or a whole block, in each of its threads."""
    fn = x.fn
    for distance in (16, 8, 4, 2, 1):
        x = combine(combiner, x, _butterfly(x, distance), dtype)
    if group == WARP:
        return x
    totals, thread = shared_memory(fn, 8 * group // WARP), thread_number(fn)
    with fn.when((thread & WARP - 1).eq(0)):
        totals.offset(thread.binary("udiv", WARP), I64).store(x)
    barrier(fn, group)
    x = fold_values(combiner, [totals.offset(warp, I64).load(x.type) for warp in range(group // WARP)], dtype)
    barrier(fn, group)
    return x


def atomically(operation: str, address: Val, x: Val) -> None:
    address.fn.emit(x.type, f"atomicrmw {operation} {address}, {x} {_RELAXED}")


def exchange_if(address: Val, expected: Val, new: Val) -> Val:
    """Store `new` if `expected` is there, and give what was there."""
    fn = address.fn
    pair = fn.emit(Type(f"{{{new.type}, i1}}"), f"cmpxchg {address}, {expected}, {new} {_RELAXED} monotonic")
    return fn.emit(new.type, f"extractvalue {pair}, 0")


def combine_atomically(combiner: str, address: Val, x: Val, dtype: DType) -> None:
    """For elements of four or eight bytes."""
    if combiner == "add" and x.type == F32:
        is_tiny = x.intrinsic("fabs") < _LEAST_EXACT_TERM
        with x.fn.when(is_tiny):
            _combine_by_exchange(combiner, address, x, dtype)
        with x.fn.when(~is_tiny):
            atomically("fadd", address, x)
    elif combiner == "add":
        atomically("fadd" if x.type.is_float else "add", address, x)
    elif combiner != "multiply" and not x.type.is_float:
        signed = {"maximum": "max", "minimum": "min"}[combiner]
        atomically(f"u{signed}" if dtype.kind == "u" else signed, address, x)
    else:
        _combine_by_exchange(combiner, address, x, dtype)


def _combine_by_exchange(combiner: str, address: Val, x: Val, dtype: DType) -> None:
    fn = address.fn
    seen = fn.variable(_as_integer(address.load(x.type)))
    with fn.forever() as done:
        old = seen.get()
        new = combine(combiner, old.convert("bitcast", x.type), x, dtype)
        seen.set(exchange_if(address, old, _as_integer(new)))
        fn.jump_if(seen.get().eq(old), done)
