"""Fourier transforms of rows whose length is known only at run time, in double precision.

A length `a * b` is `b` transforms of length `a`, twiddle factors, and `a` transforms of length `b` (Bailey, 1990). Each
half takes a vector of columns at a time. A length with a large prime factor becomes a convolution of an easier length
(Bluestein, 1970), so every length costs `n log n`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cotan._codegen.llvm import access
from cotan._codegen.llvm.access import Mask
from cotan._codegen.llvm.builder import F64, I64, PTR, Val
from cotan._codegen.llvm.maths import FUNCTIONS, multiply_add
from cotan._codegen.llvm.routines.fourier import Complex, Fourier

_RADICES = 4, 2, 3, 5  # those with code of their own
_LARGEST_PRIME = 61  # a stage of this radix costs as much as the convolution


class _Planes(NamedTuple):
    real: Val
    imaginary: Val

    def at(self, index: Val | int) -> "_Planes":
        return _Planes(*(plane.offset(index, F64) for plane in self))

    def swapped(self) -> "_Planes":
        """Swapping the parts before and after turns the transform into its opposite."""
        return _Planes(self.imaginary, self.real)

    def scalar(self, index: Val) -> Complex:
        return self.at(index).real.load(F64), self.at(index).imaginary.load(F64)


class _Plan(NamedTuple):
    first: Val
    second: Val
    roots: _Planes  # of unity: for the first length, for the second, and then the twiddle factors
    middle: _Planes
    panels: Val


class LongFourier(Fourier):
    def long_fft(self, begin: Val, end: Val) -> None:
        """A task is a row."""
        fn, given, result = self.fn, _Planes(*self.parameters(PTR, PTR)), _Planes(*self.parameters(PTR, PTR))
        scratch, room, n = self.parameters(PTR, I64, I64)
        self._free = scratch.offset(self.thread * room, F64)
        with fn.when((n <= 0) | (begin >= end)):
            fn.ret()
        is_easy = self._has_small_factors(n)
        length = is_easy.select(n, self._easy_length(2 * n - 1))
        plan = self._plan(length)
        with fn.when(is_easy):
            with fn.loop(begin, end) as row:
                self._transform(plan, given.at(row * n), result.at(row * n))
            fn.ret()
        chirp, kernel, work = self._take_planes(n), self._take_planes(length), self._take_planes(length)
        self._chirp(chirp, kernel, n, length)
        self._transform(plan, kernel, kernel)
        with fn.loop(begin, end) as row:
            self._multiply(given.at(row * n), chirp, work, n)
            self._clear(work.at(n), length - n)
            self._transform(plan, work, work)
            self._multiply(work, kernel, work, length)
            self._transform(plan, work.swapped(), work.swapped())
            self._multiply(work, chirp, result.at(row * n), n)

    def _take(self, count: Val) -> Val:
        """An odd number of cache lines, so that arrays of one length do not compete for the same sets."""
        taken, self._free = self._free, self._free.offset(((count + 7) & -8) | 8, F64)
        return taken

    def _take_planes(self, count: Val) -> _Planes:
        return _Planes(self._take(count), self._take(count))

    @contextmanager
    def _while(self, condition: Callable[[], Val]) -> Iterator[None]:
        with self.fn.forever() as done:
            self.fn.jump_if(~condition(), done)
            yield

    def _has_small_factors(self, n: Val) -> Val:
        """A prime counts as small only if the other factors can fill a vector."""
        rest = self.fn.variable(n)
        largest = (n >> 3).intrinsic("smax", 7).intrinsic("smin", _LARGEST_PRIME)
        with self.fn.loop(2, largest + 1) as factor, self._while(lambda: rest.get().binary("urem", factor).eq(0)):
            rest.set(rest.get().binary("udiv", factor))
        return rest.get().eq(1)

    def _easy_length(self, least: Val) -> Val:
        unit = self.fn.variable(self.fn.const(1))
        with self._while(lambda: unit.get() * 16 < least):
            unit.set(unit.get() * 2)
        length = unit.get() * 16
        for multiple in (15, 12, 10, 9):
            length = (unit.get() * multiple >= least).select(unit.get() * multiple, length)
        return length

    def _plan(self, length: Val) -> _Plan:
        """The twiddle factor of a column is that of its panel's first column times that of its lane."""
        fn, lanes = self.fn, self.lanes
        divisor = fn.variable(length.convert("sitofp", F64).intrinsic("sqrt").convert("fptosi", I64))
        with self._while(lambda: length.binary("urem", divisor.get()).ne(0)):
            divisor.set(divisor.get() - 1)
        first, second = divisor.get(), length.binary("udiv", divisor.get())
        count = first + second + first * (lanes + (second + (lanes - 1)).binary("udiv", lanes))
        roots, filled = self._take_planes(count), fn.variable(fn.const(0))

        def multiples(count: Val | int, step: Val) -> None:
            with fn.loop(0, count) as i:
                roots.at(filled.get() + i).real.store((i * step).convert("sitofp", F64))
            filled.set(filled.get() + count)

        multiples(first, second)
        multiples(second, first)
        with fn.loop(0, first) as row:
            multiples(lanes, row)
        with fn.loop(0, second, lanes) as column:
            multiples(first, column)
        self.call(LongFourier._roots, *roots, count, length)
        return _Plan(first, second, roots, self._take_planes(length), self._take((second + lanes) * (4 * lanes)))

    def _roots(self, real: Val, imaginary: Val, count: Val, period: Val) -> None:
        """Replace each whole number `t` in the real plane by `exp(-2j * pi * t / period)`."""
        planes, whole = _Planes(real, imaginary), period.convert("sitofp", F64)
        with self._vectors(count) as (i, mask):
            quarters = self.load(planes.at(i).real, self.lanes, mask) * 4
            turns = (quarters / whole + 0.5).convert("fptosi", I64)  # taken out exactly
            angle = (quarters - turns.convert("sitofp", F64) * whole) / whole * (math.pi / 2)
            c, s = (FUNCTIONS[name](self.target, angle) for name in ("cos", "sin"))
            is_odd, is_back = (turns & 1).ne(0), (turns & 2).ne(0)
            parts = is_odd.select(-s, c), is_odd.select(-c, -s)
            self._store(planes.at(i), [is_back.select(-part, part) for part in parts], mask)

    def _chirp(self, chirp: _Planes, kernel: _Planes, n: Val, length: Val) -> None:
        """`exp(-1j * pi * k**2 / n)`, and its conjugate for positive and negative `k`, over `length`."""
        fn, square = self.fn, self.fn.variable(self.fn.const(0))
        with fn.loop(0, n) as k:
            chirp.at(k).real.store(square.get().convert("sitofp", F64))
            following = square.get() + 2 * k + 1
            square.set((following >= 2 * n).select(following - 2 * n, following))
        self.call(LongFourier._roots, *chirp, n, 2 * n)
        self._clear(kernel, length)
        with fn.loop(0, n) as k:
            x, y = (part * (1 / length.convert("sitofp", F64)) for part in chirp.scalar(k))
            for place in (k, k.eq(0).select(0, length - k)):
                self._store(kernel.at(place), [x, -y], None)

    @contextmanager
    def _vectors(self, count: Val) -> Iterator[tuple[Val, Val]]:
        with self.fn.loop(0, count, self.lanes) as i:
            yield i, access.first_lanes(self.lanes, count - i)

    def _load(self, place: _Planes, mask: Mask) -> Complex:
        return self.load(place.real, self.lanes, mask), self.load(place.imaginary, self.lanes, mask)

    def _store(self, place: _Planes, parts: Sequence[Val], mask: Mask) -> None:
        for plane, part in zip(place, parts, strict=True):
            access.store_run(plane, part, mask)

    def _clear(self, planes: _Planes, count: Val) -> None:
        for plane in planes:
            self.fn.fill_bytes(plane, 0, count * 8)

    def _multiply(self, a: _Planes, b: _Planes, out: _Planes, count: Val) -> None:
        with self._vectors(count) as (i, mask):
            self._store(out.at(i), self.times(self._load(a.at(i), mask), self._load(b.at(i), mask)), mask)

    def _transform(self, plan: _Plan, source: _Planes, target: _Planes) -> None:
        first, second, roots, middle, panels = plan
        self.call(LongFourier._columns, *source, *middle, first, second, *roots, first + second, panels)
        self.call(LongFourier._columns, *middle, *target, second, first, *roots.at(first), first.like(0), panels)

    def _columns(self, *arguments: Val) -> None:
        """Transform the columns of a matrix. Unless `twiddles` is 0, apply those and store the transpose."""
        fn, lanes = self.fn, self.lanes
        source, target, roots = (_Planes(*arguments[at : at + 2]) for at in (0, 2, 6))
        (length, columns), (twiddles, panels) = arguments[4:6], arguments[8:]
        with self._vectors(columns) as (column, mask):
            with fn.loop(0, length) as row:
                self.put(panels, row, self._load(source.at(row * columns + column), mask))
            done = self._stages(panels, panels.offset((length + lanes) * 2, self.vector), length, roots)
            with fn.when(twiddles.eq(0)), fn.loop(0, length) as row:
                self._store(target.at(row * columns + column), self.get(done, row), mask)
            with fn.when(twiddles.ne(0)):
                of_lanes = roots.at(twiddles)
                of_panel = of_lanes.at(length * (column.binary("udiv", lanes) + lanes))
                with fn.loop(0, length) as row:
                    factor = self.times(self._load(of_lanes.at(row * lanes), None), of_panel.scalar(row))
                    self.put(done, row, self.times(self.get(done, row), factor))
                with self._vectors(length) as (row, inside):
                    block = [self.get(done, row + at) for at in range(lanes)]
                    for at, parts in enumerate(zip(*(access.interleave(list(plane)) for plane in zip(*block)))):
                        with fn.when(column + at < columns):
                            self._store(target.at((column + at) * length + row), parts, inside)

    def _stages(self, given: Val, other: Val, length: Val, roots: _Planes) -> Val:
        """Gives the one of the two panels that holds the result."""
        fn = self.fn
        source, spare, rest, count = map(fn.variable, (given, other, length, fn.const(1)))

        @contextmanager
        def each_stage(radix: Val) -> Iterator[tuple[Val, Val, Val, Val]]:
            with self._while(lambda: rest.get().binary("urem", radix).eq(0)):
                state = source.get(), spare.get(), rest.get().binary("udiv", radix), count.get()
                yield state
                for variable, value in zip((spare, source, rest, count), (*state[:3], state[3] * radix)):
                    variable.set(value)

        for radix in _RADICES:
            with each_stage(fn.const(radix)) as state:
                self.stage(*state, radix, roots.scalar)
        prime = fn.variable(fn.const(7))
        with self._while(lambda: rest.get() > 1):
            with each_stage(prime.get()) as state:
                self._odd_stage(*state, prime.get(), roots)
            prime.set(prime.get() + 2)
        return source.get()

    def _odd_stage(self, source: Val, target: Val, rest: Val, count: Val, radix: Val, roots: _Planes) -> None:
        """A stage of any odd radix. Opposite inputs share their cosines and sines, and so do opposite results."""
        fn, half, zero = self.fn, (radix >> 1) + 1, self.fn.const(0, self.vector)
        with fn.loop(0, rest) as p, fn.loop(0, count) as q, fn.loop(0, half) as k:
            sums = [fn.variable(part) for part in (*self.get(source, p * count + q), zero, zero)]
            power = fn.variable(k)
            with fn.loop(1, half) as j:
                total, (x, y) = self.butterfly([self.get(source, (p + rest * at) * count + q) for at in (j, radix - j)])
                c, s = roots.scalar(power.get() * (rest * count))
                for variable, factor, term in zip(sums, (c, c, s, s), (*total, -y, x)):
                    variable.set(multiply_add(self.target, factor, term, variable.get()))
                power.set((power.get() + k >= radix).select(power.get() + k - radix, power.get() + k))
            even_x, even_y, odd_x, odd_y = (variable.get() for variable in sums)
            results = self.butterfly([(even_x, even_y), (odd_x, odd_y)])
            for at, z in zip((k, k.eq(0).select(0, radix - k)), results):
                self.put(target, (p * radix + at) * count + q, self.times(z, roots.scalar(p * count * at)))
