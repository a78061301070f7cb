"""Short Fourier transforms of many columns, one in each lane, by Stockham's self-sorting algorithm."""

from collections.abc import Callable, Sequence

import numpy as np

from cotan._codegen.llvm import access
from cotan._codegen.llvm.builder import I64, PTR, Val
from cotan._codegen.llvm.maths import multiply_add
from cotan._codegen.llvm.routines.printer import RoutinePrinter

Complex = tuple[Val, Val]


def _radices(length: int) -> list[int]:
    radix = next((radix for radix in (4, *range(2, length + 1)) if length % radix == 0), None)
    return [] if radix is None else [radix, *_radices(length // radix)]


class Fourier(RoutinePrinter):
    def fft(self, begin: Val, end: Val, length: int, panel: int) -> None:
        """Along the middle of `[stack, length, columns]`, in parts. A task is a panel of one item's columns."""
        fn, element, lanes = self.fn, self.element, self.lanes
        *planes, columns = self.parameters(PTR, PTR, PTR, PTR, I64)
        roots = np.exp(-2j * np.pi / length * np.arange(length)).astype(f"c{element.bits // 4}")
        table = fn.symbol(fn.module.data(roots.tobytes()))

        def root(power: Val) -> Complex:
            return table.offset(power * 2, element).load(element), table.offset(power * 2 + 1, element).load(element)

        source, spare = (fn.alloca(f"[{2 * length} x {self.vector}]", align=64) for _ in range(2))
        panels = (columns + (panel - 1)).binary("udiv", panel)
        with fn.loop(begin, end) as task:
            item, start = task.binary("udiv", panels), task.binary("urem", panels) * panel
            with fn.loop(start, (start + panel).intrinsic("smin", columns), lanes) as column:
                first, mask = item * length * columns + column, access.first_lanes(lanes, columns - column)
                with fn.loop(0, length) as row:
                    places = [plane.offset(first + row * columns, element) for plane in planes[:2]]
                    self.put(source, row, [self.load(place, lanes, mask) for place in places])
                done = 1
                for radix in _radices(length):
                    self.stage(source, spare, length // (done * radix), done, radix, root)
                    source, spare, done = spare, source, done * radix
                with fn.loop(0, length) as row:
                    for plane, part in zip(planes[2:], self.get(source, row)):
                        access.store_run(plane.offset(first + row * columns, element), part, mask)

    def get(self, rows: Val, row: Val) -> Complex:
        place = rows.offset(row * 2, self.vector)
        return place.load(self.vector), place.offset(1, self.vector).load(self.vector)

    def put(self, rows: Val, row: Val, parts: Sequence[Val]) -> None:
        for at, part in enumerate(parts):
            rows.offset(row * 2, self.vector).offset(at, self.vector).store(part)

    def times(self, a: Complex, b: Complex) -> Complex:
        (x, y), (c, s) = a, b
        return multiply_add(self.target, x, c, -(y * s)), multiply_add(self.target, x, s, y * c)

    def stage(
        self, source: Val, target: Val, rest: Val | int, count: Val | int, radix: int, root: Callable[[Val], Complex]
    ) -> None:
        """`count` interleaved transforms become `radix` times as many of length `rest`. `root` is the whole's."""
        with self.fn.loop(0, rest) as p:
            is_last = isinstance(rest, int) and rest == 1
            twiddles = {at: root(p * count * at) for at in range(1, 1 if is_last else radix)}
            with self.fn.loop(0, count) as q:
                inputs = [self.get(source, (p + rest * at) * count + q) for at in range(radix)]
                for at, z in enumerate(self.butterfly(inputs)):
                    self.put(target, (p * radix + at) * count + q, self.times(z, twiddles[at]) if at in twiddles else z)

    def butterfly(self, z: Sequence[Complex]) -> list[Complex]:
        radix = len(z)
        if radix == 2:
            return [(z[0][0] + z[1][0], z[0][1] + z[1][1]), (z[0][0] - z[1][0], z[0][1] - z[1][1])]
        if radix == 4:
            (even, even_gap), (odd, (x, y)) = self.butterfly(z[::2]), self.butterfly(z[1::2])
            (first, third), (second, fourth) = self.butterfly([even, odd]), self.butterfly([even_gap, (y, -x)])
            return [first, second, third, fourth]
        # An odd prime: opposite inputs share their cosines and sines, and so do opposite results.
        half = range(1, radix // 2 + 1)
        pairs = [self.butterfly([z[at], z[-at]]) for at in half]
        results = [z[0]] * radix
        for total, _ in pairs:
            results[0] = results[0][0] + total[0], results[0][1] + total[1]
        for k in half:
            even, odd = z[0], (z[0][0].like(0), z[0][0].like(0))
            for at, (total, (x, y)) in zip(half, pairs):
                angle = 2 * np.pi * (at * k % radix) / radix
                even, odd = self._plus(even, np.cos(angle), total), self._plus(odd, np.sin(angle), (y, -x))
            results[k], results[-k] = self.butterfly([even, odd])
        return results

    def _plus(self, total: Complex, factor: float, z: Complex) -> Complex:
        return multiply_add(self.target, z[0], factor, total[0]), multiply_add(self.target, z[1], factor, total[1])
