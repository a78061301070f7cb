"""Sorting rows of signed integers: a quicksort on vectors, whose short ranges go through a network in registers.

The partition is Bramas's (arXiv:1704.08579). A range that is split badly too often is left to heapsort, so no input
takes more than `n log n` steps.
"""

from collections.abc import Sequence

import numpy as np

from cotan._codegen.llvm import access
from cotan._codegen.llvm.builder import I1, I8, I32, I64, PTR, Module, Type, Val
from cotan._codegen.llvm.routines.printer import RoutinePrinter
from cotan._compiler.target import Target

_NETWORKS = 2, 4, 8, 16  # vectors
_BLOCK = 8  # vectors that a partition reads at once
_SAMPLES = 16


class Sorting(RoutinePrinter):
    def __init__(self, module: Module, target: Target, element: Type) -> None:
        super().__init__(module, target, element)
        if target.vector_bytes < 32:  # before AVX2 there is no shuffle by a vector of lanes
            self.lanes = 1
        self.greatest = (1 << element.bits - 1) - 1

    def _at(self, keys: Val, index: Val | int) -> Val:
        return keys.offset(index, self.element)

    def _leading_zeros(self, x: Val) -> Val:
        return self.fn.call("llvm.ctlz.i64", I64, x, self.fn.const(0, I1), pure=True)

    def _sort(self, keys: Val, count: Val) -> None:
        self.call(Sorting._quicksort, keys, count, (64 - self._leading_zeros(count)) * 2)

    def sort(self, begin: Val, end: Val) -> None:
        """A task is a row."""
        given, result, n = self.parameters(PTR, PTR, I64)
        with self.fn.loop(begin, end) as row:
            self.fn.copy_bytes(self._at(result, row * n), self._at(given, row * n), n * (self.element.bits // 8))
            self._sort(self._at(result, row * n), n)

    def argsort(self, begin: Val, end: Val) -> None:
        """The stable order of rows of 64-bit keys."""
        keys, order, n = self.parameters(PTR, PTR, I64)
        with self.fn.loop(begin, end) as row, self.fn.when(n > 0):
            with self.fn.loop(0, n) as i:
                self._at(order, row * n + i).store(i)
            self.call(Sorting._order, self._at(keys, row * n), self._at(order, row * n), n, 64 - self._leading_zeros(n))

    def _order(self, keys: Val, order: Val, count: Val, index_bits: Val) -> None:
        """Sort ascending positions by their keys. Each takes as much of its key as fits in the bits above it.

        One word is `(leading bits of key - least key) | position`, so sorting the words as integers is stable.
        Positions whose keys agree that far are then sorted again, by the rest.
        """
        fn, positions = self.fn, (self.fn.const(1) << index_bits) - 1

        def word(i: Val) -> Val:
            return self._at(order, i).load(I64)

        least, most = fn.variable(fn.const(self.greatest)), fn.variable(fn.const(-self.greatest - 1))
        with fn.loop(0, count) as i:
            key = self._at(keys, word(i)).load(I64)
            least.set(least.get().intrinsic("smin", key))
            most.set(most.get().intrinsic("smax", key))
        low, span = least.get(), most.get() - least.get()
        with fn.when(span.eq(0)):
            fn.ret()
        shift = self._leading_zeros(span)
        with fn.loop(0, count) as i:
            leading = ((self._at(keys, word(i)).load(I64) - low) << shift) ^ (1 << 63)
            self._at(order, i).store((leading & ~positions) | word(i))
        self._sort(order, count)
        start = fn.variable(fn.const(0))
        with fn.loop(0, count) as i:
            own, following = word(i), word((i + 1).intrinsic("smin", count - 1))
            self._at(order, i).store(own & positions)
            with fn.when(((own ^ following) & ~positions).ne(0) | i.eq(count - 1)):
                with fn.when((start.get() < i) & (shift < index_bits), rare=True):
                    self.call(Sorting._order, keys, self._at(order, start.get()), i + 1 - start.get(), index_bits)
                start.set(i + 1)

    def _quicksort(self, first: Val, total: Val, depth: Val) -> None:
        fn = self.fn
        start, length, levels = fn.variable(first), fn.variable(total), fn.variable(depth)
        with fn.forever():
            keys, count = start.get(), length.get()
            with fn.when(count <= _NETWORKS[-1] * self.lanes):
                self.call(Sorting._network, keys, count)
                fn.ret()
            with fn.when(levels.get() < 0, rare=True):
                self.call(Sorting._heapsort, keys, count)
                fn.ret()
            levels.set(levels.get() - 1)
            pivot = fn.variable(self._median_of_samples(keys, count))
            holds_equals = fn.variable(fn.const(0, I1))
            with fn.forever() as done:
                below = self._partition(keys, count, pivot.get())
                start.set(self._at(keys, below))
                length.set(count - below)
                with fn.when(below > 0):
                    with fn.when(~holds_equals.get()):
                        self.call(Sorting._quicksort, keys, below, levels.get())
                    fn.jump(done)
                # The pivot is the least key. All its equals are set aside at once.
                with fn.when(pivot.get().eq(self.greatest)):
                    fn.ret()
                pivot.set(pivot.get() + 1)
                holds_equals.set(1)

    def _median_of_samples(self, keys: Val, count: Val) -> Val:
        """One from each equal stretch, at an irregular place, so that no period in the keys misleads it."""
        samples, stretch = self.fn.alloca(self.element.times(_SAMPLES), align=64), count.binary("udiv", _SAMPLES)
        for at in range(_SAMPLES):
            place = stretch * at + ((stretch * (at * at * 157 % 256)) >> 8)
            self._at(samples, at).store(self._at(keys, place).load(self.element))
        self.call(Sorting._network, samples, self.fn.const(_SAMPLES))
        return self._at(samples, _SAMPLES // 2).load(self.element)

    def _partition(self, keys: Val, count: Val, pivot: Val) -> Val:
        """Move the keys below `pivot` to the front, and give their number.

        A block from each end is set aside, which leaves room to store whole vectors at both. Reading on from the end
        with less room keeps it so.
        """
        fn, lanes, block = self.fn, self.lanes, _BLOCK * self.lanes
        aside = fn.alloca(f"[{3 * _BLOCK} x {self.vector}]", align=64)
        left, right = fn.variable(fn.const(0)), fn.variable(count)  # where the next keys go
        unread, end = fn.variable(fn.const(block)), fn.variable(count - block)

        def load_block(place: Val) -> list[Val]:
            return [self._at(place, at).load(self.vector) for at in range(0, block, lanes)]

        def set_aside(source: Val, position: int) -> None:
            for at, vector in enumerate(load_block(source)):
                self._at(aside, position * block + at * lanes).store(vector)

        def distribute(vector: Val, valid: Val | None = None) -> None:
            is_high = vector >= pivot if valid is None else (vector >= pivot) & access.first_lanes(lanes, valid)
            ordered, highs = self._split(vector, is_high)
            self._at(keys, left.get()).store(ordered)
            self._at(keys, right.get() - lanes).store(ordered)
            left.set(left.get() + (highs.like(lanes if valid is None else valid) - highs))
            right.set(right.get() - highs)

        set_aside(keys, 0)
        set_aside(self._at(keys, count - block), 1)
        with fn.loop(3 * block - 1, count, block):
            from_left = unread.get() - left.get() <= right.get() - end.get()
            vectors = load_block(self._at(keys, from_left.select(unread.get(), end.get() - block)))
            unread.set(from_left.select(unread.get() + block, unread.get()))
            end.set(from_left.select(end.get(), end.get() - block))
            for vector in vectors:
                distribute(vector)
        set_aside(self._at(keys, unread.get()), 2)
        # The odd keys go first. The last vector then fits the gap exactly, and is stored twice in one place.
        remaining = end.get() - unread.get() + 2 * block
        whole = remaining & -lanes
        if lanes > 1:
            distribute(self._at(aside, whole).load(self.vector), remaining - whole)
        with fn.loop(0, whole, lanes) as at:
            distribute(self._at(aside, at).load(self.vector))
        return left.get()

    def _split(self, vector: Val, is_high: Val) -> tuple[Val, Val]:
        """The vector with its high keys last and the others in their order, and how many are high."""
        fn, lanes = self.fn, self.lanes
        if lanes == 1:
            return vector, is_high.convert("zext", I64)
        bits = is_high.reinterpret(Type(f"i{lanes}")).convert("zext", I64)
        if lanes > 8:  # a table would not fit in the nearest cache
            name = f"llvm.x86.avx512.mask.compress.{self.vector.suffix}"
            highs = fn.call(name, self.vector, vector, vector.like(0), is_high, pure=True).shuffle(range(lanes)[::-1])
            return fn.call(name, self.vector, vector, highs, ~is_high, pure=True), bits.intrinsic("ctpop")
        # AVX2 permutes 32-bit lanes alone.
        name, picks = ("avx512.permvar.di.512", I64) if self.target.vector_bytes == 64 else ("avx2.permd", I32)
        orders = np.argsort(np.arange(1 << lanes)[:, None] >> np.arange(lanes) & 1, stable=True)
        table = (orders[..., None] * (8 // lanes) + np.arange(8 // lanes)).astype(np.uint8)
        order = fn.symbol(fn.module.data(table.tobytes())).offset(bits, I64).load(I8.times(8)).convert("zext", picks)
        moved = fn.call(f"llvm.x86.{name}", order.type, vector.reinterpret(order.type), order, pure=True)
        return moved.reinterpret(self.vector), bits.intrinsic("ctpop")

    def _network(self, keys: Val, count: Val) -> None:
        """Sort up to the largest network's number of keys, with the greatest key in the other places."""
        fn, lanes = self.fn, self.lanes
        for size in _NETWORKS:
            with fn.when(count <= size * lanes):
                masks = [access.first_lanes(lanes, count - at * lanes) for at in range(size)]
                places = [self._at(keys, at * lanes) for at in range(size)]
                vectors = [mask.select(self._load(place, mask), self.greatest) for place, mask in zip(places, masks)]
                for place, vector, mask in zip(places, _bitonic(vectors), masks):
                    self._store(place, vector, mask)
                fn.ret()

    def _load(self, place: Val, mask: Val) -> Val:
        if self.lanes > 1:
            return self.load(place, self.lanes, mask)
        return mask.select(place, self.fn.alloca(self.element)).load(self.element)

    def _store(self, place: Val, vector: Val, mask: Val) -> None:
        if self.lanes > 1:
            access.store_run(place, vector, mask)
        else:
            mask.select(place, self.fn.alloca(self.element)).store(vector)

    def _heapsort(self, keys: Val, count: Val) -> None:
        """The first steps build the heap, from its last parent up. Each later one takes the root out."""
        fn, element, parents = self.fn, self.element, count >> 1
        with fn.loop(0, parents + count - 1) as step:
            is_building = step < parents
            root = is_building.select(parents - 1 - step, 0)
            size = is_building.select(count, parents + count - 1 - step)
            source = self._at(keys, is_building.select(root, size))
            key, hole = source.load(element), fn.variable(root)
            source.store(self._at(keys, root).load(element))
            with fn.forever() as done:
                first = hole.get() * 2 + 1
                fn.jump_if(first >= size, done)
                second = (first + 1).intrinsic("smin", size - 1)
                a, b = (self._at(keys, child).load(element) for child in (first, second))
                fn.jump_if(a.intrinsic("smax", b) <= key, done)
                self._at(keys, hole.get()).store(a.intrinsic("smax", b))
                hole.set((b > a).select(second, first))
            self._at(keys, hole.get()).store(key)


def _bitonic(vectors: Sequence[Val]) -> list[Val]:
    """Batcher's network. The keys are numbered through all first lanes, then all second ones, and so on.

    Most comparisons are between near keys, and so between whole vectors, with no shuffle.
    """
    count, lanes, vectors = len(vectors), vectors[0].type.lanes, list(vectors)
    for level in range(1, (count * lanes).bit_length()):
        # Two sorted runs first meet mirrored.
        for distance in [(1 << level) - 1, *(1 << bit for bit in reversed(range(level - 1)))]:
            across, between = divmod(distance, count)
            partners = [lane ^ across for lane in range(lanes)]
            lower = [lane + lanes if lane > partner else lane for lane, partner in enumerate(partners)]
            upper = [lane + lanes if lane < partner else lane for lane, partner in enumerate(partners)]
            for at in (at for at in range(count) if at <= at ^ between):
                own, other = vectors[at], vectors[at ^ between].shuffle(partners)
                least, most = own.intrinsic("smin", other), own.intrinsic("smax", other)
                if across:
                    least, most = least.shuffle(lower, most), least.shuffle([upper[lane] for lane in partners], most)
                vectors[at ^ between], vectors[at] = most, least
    return access.interleave(vectors) if lanes > 1 else vectors
