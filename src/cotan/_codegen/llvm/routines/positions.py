"""Listing the true elements of a mask. 64 of them become the bits of a word, so false ones cost little."""

from cotan._codegen.llvm import access
from cotan._codegen.llvm.builder import I1, I8, I64, PTR, Val
from cotan._codegen.llvm.routines.printer import RoutinePrinter


class Positions(RoutinePrinter):
    def positions(self, begin: Val, end: Val) -> None:
        fn = self.fn
        mask, out, length, count = self.parameters(PTR, PTR, I64, I64)
        found, bits = fn.variable(fn.const(0)), fn.variable(fn.const(0))

        def list_block(start: Val, flags: Val) -> None:
            bits.set(flags.ne(0).reinterpret(I64))
            with fn.forever() as done:
                left, at = bits.get(), found.get()
                fn.jump_if(left.eq(0) | (at >= count), done)  # another thread may be changing the caller's mask
                out.offset(at, I64).store(start + fn.call("llvm.cttz.i64", I64, left, fn.const(1, I1)))
                found.set(at + 1)
                bits.set(left & (left - 1))

        whole = length & -64
        with fn.loop(0, whole, 64) as start:
            list_block(start, mask.offset(start).load(I8.times(64)))
        list_block(whole, access.load_run(mask.offset(whole), I8.times(64), access.first_lanes(64, length - whole)))
