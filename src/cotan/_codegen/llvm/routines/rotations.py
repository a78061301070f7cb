"""The implicit QR iteration on real tridiagonal and bidiagonal matrices, with `d` on the diagonal and `e` beside it.

The tridiagonal one has Wilkinson's shift (Golub and Van Loan, 8.3). The bidiagonal one, with its tests of convergence
and its sweep without a shift, is Demmel and Kahan's (SIAM J. Sci. Stat. Comput. 11, 1990). Both chase the bulge from
the larger end of a block to the smaller, and leave blocks of two rows to a formula.

The sign of a vector depends on every shift and rotation on the way to it. The choices here give LAPACK's signs, so that
compiled code agrees with eager code.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cotan._codegen.llvm.builder import Val
from cotan._codegen.llvm.maths.arithmetic import magnitude
from cotan._codegen.llvm.routines.stacks import Reals, Rows, Run, StackPrinter, larger, smaller

_ROUNDING = 2.0**-53
_TOLERANCE = _ROUNDING ** (7 / 8)  # of a singular value, relative to itself
_SWEEPS_PER_ROW = 40


class Rotation(NamedTuple):
    cosine: Val
    sine: Val
    length: Val  # with a sign


class Band(NamedTuple):
    """`bases` have a row for each of `d`, which gathers the rotations: one basis, the left and right ones, or none."""

    d: Reals
    e: Reals
    n: Val
    bases: Sequence[Rows]


# Takes a band, the first and last row of each lane's block, and the lanes to sweep. Gives those that it did sweep.
Sweep = Callable[[Band, Val, Val, Val], Val]


class RotationPrinter(StackPrinter):
    def rotation(self, f: Val, g: Val) -> Rotation:
        """The one that turns `(f, g)` to `(length, 0)`, with a cosine that is not negative."""
        is_tiny = magnitude(f) + magnitude(g) < 2.0**-450
        x, y = (is_tiny.select(part * 2.0**600, part) for part in (f, g))
        root = self.fma(x, x, y * y).intrinsic("sqrt")
        length = (f < 0).select(-root, root)
        inverse, is_identity = 1 / length, g.eq(0)
        length = is_identity.select(f, is_tiny.select(length * 2.0**-600, length))
        return Rotation(is_identity.select(1, x * inverse), is_identity.select(0, y * inverse), length)

    def rotate(self, bases: Sequence[Rows], n: Val, i: Val, turn: Rotation, lanes: Val) -> None:
        """Turn rows `i` and `i + 1`, which are real so far."""
        c, s = lanes.select(turn.cosine, 1), lanes.select(turn.sine, 0)
        for basis in bases:
            first, second = basis[i].parts[0], basis[i + 1].parts[0]

            def step(at: Run, first: Reals = first, second: Reals = second) -> None:
                x, y = first[at], second[at]
                first[at], second[at] = self.fma(c, x, s * y), self.fma(c, y, -(s * x))

            self.along(0, n, step)

    def _exchange(self, lanes: Val, x: Reals, y: Reals, count: Val) -> None:
        def step(at: Run) -> None:
            x[at], y[at] = lanes.select(y[at], x[at]), lanes.select(x[at], y[at])

        self.along(0, count, step)

    def _mirror(self, band: Band, lanes: Val) -> None:
        """Reverse the order of the rows. That gives the band of the transpose, so left and right change places."""
        fn, (d, e, n, bases) = self.fn, band
        with fn.when(lanes.any()):
            for row, count in ((d, n), (e, n - 1)):
                with fn.loop(0, count >> 1) as i:
                    j = count - 1 - i
                    row[i], row[j] = lanes.select(row[j], row[i]), lanes.select(row[i], row[j])
            if bases:
                with fn.loop(0, n >> 1 if len(bases) == 1 else n) as i:
                    self._exchange(lanes, bases[0][i].parts[0], bases[-1][n - 1 - i].parts[0], n)

    def _lowest_block(self, band: Band, is_negligible: Callable[[Val], Val], mirrored: Val) -> tuple[Val, Val, Val]:
        """The first and last row of the lowest block of three or more, or two zeros, and whether any has a NaN."""
        fn, e = self.fn, band.e
        start, first, last = (fn.variable(self.position(0)) for _ in range(3))
        has_nan = fn.variable(self.flag(False))
        with fn.loop(0, band.n - 1) as i:
            e.set_where(is_negligible(i), i, 0)
            start.set(e[i].eq(0).select(i + 1, start.get()))
            is_long = start.get() < i
            is_lowest = is_long & (~mirrored | last.get().eq(0) | last.get().eq(i))
            first.set(is_lowest.select(start.get(), first.get()))
            last.set(is_lowest.select(i + 1, last.get()))
            has_nan.set(has_nan.get() | (is_long & e[i].ne(e[i])))
        return first.get(), last.get(), has_nan.get()

    def _iterate(self, band: Band, is_negligible: Callable[[Val], Val], sweep: Sweep, is_bidiagonal: bool) -> Val:
        """Sweep until no block has more than two rows. Gives the lanes that do not converge.

        A sweep runs downwards. A lane whose block wants the other direction is mirrored for as long as it does.
        """
        fn, n = self.fn, band.n
        failed, mirrored = fn.variable(self.flag(False)), fn.variable(self.flag(False))
        settled = fn.variable(self.position(n))  # a block that reaches this row keeps the direction
        sweeps = fn.variable(fn.const(0))

        def ends(is_mirrored: Val, first: Val, last: Val) -> tuple[Val, Val]:
            return is_mirrored.select(n - 1 - last, first), is_mirrored.select(n - 1 - first, last)

        with fn.forever() as done:
            first, last, has_nan = self._lowest_block(band, is_negligible, mirrored.get())
            failed.set(failed.get() | has_nan | ((last > 0) & (sweeps.get() > n * _SWEEPS_PER_ROW)))
            busy = (last > 0) & ~failed.get()
            fn.jump_if(~busy.any(), done)
            sweeps.set(sweeps.get() + 1)
            top, bottom = ends(mirrored.get(), first, last)
            is_new = busy & (bottom < settled.get())
            with fn.when(is_new.any()):
                head, tail = (magnitude(self.pick(band.d, end, n)) for end in (first, last))
                above, below = mirrored.get().select(tail, head), mirrored.get().select(head, tail)
                turns = is_new & ((above < below if is_bidiagonal else above <= below) ^ mirrored.get())
                self._mirror(band, turns)
                mirrored.set(mirrored.get() ^ turns)
            swept = sweep(band, *ends(mirrored.get(), top, bottom), busy)
            settled.set((swept if is_bidiagonal else is_new).select(top, settled.get()))
        self._mirror(band, mirrored.get())
        return failed.get()

    def eigenvalues(self, band: Band, norm: Val) -> Val:
        """Leaves them in `d`, in no order. `norm` is about the largest. Gives the lanes that do not converge."""
        d, e, n, bases = band

        def is_negligible(i: Val) -> Val:
            # Without the second test, a bulge could underflow before it has carried the shift to its place.
            return (e[i] * e[i] <= magnitude(d[i] * d[i + 1]) * _ROUNDING**2) | (magnitude(e[i]) <= norm * 2.0**-400)

        failed = self._iterate(band, is_negligible, self._tridiagonal_sweep, is_bidiagonal=False)
        with self.fn.loop(0, n - 1) as i, self.fn.when((lanes := e[i].ne(0)).any()):
            # Jacobi's rotation, and then the value of larger magnitude first.
            a, b, c = d[i], e[i], d[i + 1]
            root = self.fma(a - c, a - c, 4 * b * b).intrinsic("sqrt")
            tangent = 2 * b / (a - c + (a < c).select(-root, root))
            cosine = 1 / self.fma(tangent, tangent, 1).intrinsic("sqrt")
            cosine = (tangent >= 1).select(-cosine, cosine)
            sine, swaps = tangent * cosine, (a + c < 0) ^ (a < c)
            values = self.fma(tangent, b, a), self.fma(-tangent, b, c)
            d.set_where(lanes, i, swaps.select(values[1], values[0]))
            d.set_where(lanes, i + 1, swaps.select(*values))
            self.rotate(bases, n, i, Rotation(-swaps.select(sine, cosine), swaps.select(cosine, -sine), root), lanes)
        return failed

    def _tridiagonal_sweep(self, band: Band, first: Val, last: Val, lanes: Val) -> Val:
        fn, (d, e, n, bases) = self.fn, band
        corner, beside = self.pick(d, last, n), self.pick(e, last - 1, n - 1)
        ratio = (self.pick(d, last - 1, n) - corner) / (2 * beside)
        shift = corner - beside / (ratio + self.fma(ratio, ratio, 1).intrinsic("sqrt").intrinsic("copysign", ratio))
        cosine, sine = fn.variable(self.real(1)), fn.variable(self.real(1))
        with self.between(first, last, n - 1) as (i, inside):
            active, starts = lanes & inside, first.eq(i)
            a, b, c = d[i], e[i] * starts.select(1, cosine.get()), d[i + 1]
            turn = self.rotation(starts.select(a - shift, e[i - 1]), e[i] * starts.select(1, sine.get()))
            change = self.fma(c - a, turn.sine, 2 * b * turn.cosine)
            e.set_where(active & ~starts, i - 1, turn.length)
            e.set_where(active, i, self.fma(turn.cosine, change, -b))
            d.set_where(active, i, self.fma(turn.sine, change, a))
            d.set_where(active, i + 1, self.fma(-turn.sine, change, c))
            cosine.set(turn.cosine)
            sine.set(turn.sine)
            self.rotate(bases, n, i, turn, active)
        return lanes

    def singular_values(self, band: Band) -> Val:
        """Leaves them in `d`, with signs and in no order. Gives the lanes that do not converge."""
        fn, (d, e, n, bases) = self.fn, band
        bound = fn.variable(magnitude(d[0]))
        least = fn.variable(bound.get())
        with fn.loop(0, n - 1) as i:
            bound.set(_next_bound(bound.get(), e[i], d[i + 1]))
            least.set(smaller(bound.get(), least.get()))
        floor = larger(least.get() * (_TOLERANCE / n.convert("sitofp", self.element).intrinsic("sqrt")), 2.0**-1000)
        failed = self._iterate(band, lambda i: magnitude(e[i]) <= floor, self._bidiagonal_sweep, is_bidiagonal=True)
        with fn.loop(0, n - 1) as i, fn.when((lanes := e[i].ne(0)).any()):
            # The formula wants the larger end first, so otherwise it is given the mirror image.
            swaps, g = magnitude(d[i + 1]) > magnitude(d[i]), e[i]
            f, h = swaps.select(d[i + 1], d[i]), swaps.select(d[i], d[i + 1])
            legs = magnitude(f) + magnitude(h), magnitude(f) - magnitude(h)
            wide, narrow = (magnitude(self.rotation(leg, g).length) for leg in legs)
            slope = (g / (wide + legs[0]) + g / (narrow + legs[1])) * (magnitude(f) + (wide + narrow) * 0.5)
            right = self.rotation(2 * f, slope)
            sign = ((magnitude(f) < magnitude(g) * _ROUNDING) & (right.sine < 0)).select(-1, self.real(1))
            right = Rotation(*(part * sign for part in right))  # a right angle is always taken forwards
            left = self.rotation(self.fma(f, right.cosine, g * right.sine), h * right.sine)
            d.set_where(lanes, i, left.length)
            d.set_where(lanes, i + 1, f / left.length * h)
            for basis, own, other in zip(bases, (left, right), (right, left)):
                turn = Rotation(swaps.select(other.sine, own.cosine), swaps.select(other.cosine, own.sine), own.length)
                self.rotate([basis], n, i, turn, lanes)
        return failed

    def _bidiagonal_shift(self, band: Band, first: Val, last: Val, lanes: Val) -> tuple[Val, Val]:
        """The shift, and the lanes that still need one: a block is split first, if that keeps every value's digits."""
        fn, (d, e, n, _) = self.fn, band
        head, corner, beside = (magnitude(self.pick(*x)) for x in ((d, first, n), (d, last, n), (e, last - 1, n - 1)))
        ends = lanes & (beside <= corner * _TOLERANCE)
        going, (bound, least, most) = fn.variable(lanes & ~ends), (fn.variable(head) for _ in range(3))
        with self.between(first, last, n - 1) as (i, inside):
            splits = going.get() & inside & (magnitude(e[i]) <= bound.get() * _TOLERANCE)
            going.set(going.get() & ~splits)
            bound.set(inside.select(_next_bound(bound.get(), e[i], d[i + 1]), bound.get()))
            least.set(smaller(bound.get(), least.get()))
            most.set(inside.select(larger(larger(magnitude(e[i]), magnitude(d[i + 1])), most.get()), most.get()))
            e.set_where(splits | (ends & last.eq(i + 1)), i, 0)
        before = magnitude(self.pick(d, last - 1, n))
        wide, narrow = (magnitude(self.rotation(leg, beside).length) for leg in (before + corner, before - corner))
        shift = before / (wide + narrow) * (2 * corner)  # the smaller singular value of the last two rows
        would_blur = least.get() * (n.convert("sitofp", self.element) * 100.0) <= most.get()
        return (would_blur | (shift < head * _ROUNDING**0.5)).select(0, shift), going.get()

    def _bidiagonal_sweep(self, band: Band, first: Val, last: Val, lanes: Val) -> Val:
        fn, (d, e, n, bases) = self.fn, band
        shift, lanes = self._bidiagonal_shift(band, first, last, lanes)
        head, is_plain = self.pick(d, first, n), shift.eq(0)
        shifted = (magnitude(head) - shift) * (self.real(1).intrinsic("copysign", head) + shift / head)
        lead = fn.variable(is_plain.select(head, shifted))
        cosine, sine = fn.variable(self.real(1)), fn.variable(self.real(1))  # of the last rotation on the left
        with fn.when(lanes.any()), self.between(first, last, n - 1) as (i, inside):
            # With no shift, one element is known to become 0, and the last sine is a factor of both the others. Leaving
            # those two out of the arithmetic removes every subtraction.
            active, starts = lanes & inside, first.eq(i)
            a, b, c = d[i], e[i] * starts.select(1, cosine.get()), d[i + 1]
            right = self.rotation(lead.get(), e[i] * (starts | is_plain).select(1, sine.get()))
            e.set_where(active & ~starts, i - 1, right.length * is_plain.select(sine.get(), 1))
            above, below = is_plain.select(0, self.fma(right.cosine, b, -(right.sine * a))), right.cosine * c
            left = self.rotation(self.fma(right.cosine, a, right.sine * b), right.sine * c)
            beside = self.fma(left.cosine, above, left.sine * below)
            d.set_where(active, i, left.length)
            d.set_where(active, i + 1, self.fma(left.cosine, below, -(left.sine * above)))
            e.set_where(active, i, beside)
            lead.set(active.select(is_plain.select(below, beside), lead.get()))
            cosine.set(left.cosine)
            sine.set(left.sine)
            self.rotate(bases[:1], n, i, left, active)
            self.rotate(bases[1:], n, i, right, active)
        return lanes

    def raise_band(self, band: Band) -> None:
        """Turn a band whose `e` is below the diagonal into one that has it above."""
        d, e, n, bases = band
        with self.fn.loop(0, n - 1) as i:
            turn = self.rotation(d[i], e[i])
            d[i], e[i], d[i + 1] = turn.length, turn.sine * d[i + 1], turn.cosine * d[i + 1]
            self.rotate(bases[:1], n, i, turn, self.flag(True))

    def sort(self, band: Band, descending: bool) -> None:
        """By selection of the least, which moves each row of the bases about once."""
        fn, (d, _, n, bases) = self.fn, band

        def row(rank: Val) -> Val:
            return n - 1 - rank if descending else rank

        with fn.loop(0, n - 1) as place:
            best, least = fn.variable(self.position(place)), fn.variable(d[row(place)])
            with fn.loop(place + 1, n) as other:
                best.set((d[row(other)] < least.get()).select(other, best.get()))
                least.set(smaller(d[row(other)], least.get()))
            with fn.loop(place + 1, n) as other, fn.when((lanes := best.get().eq(other)).any()):
                i, j = row(place), row(other)
                d[i], d[j] = lanes.select(d[j], d[i]), lanes.select(d[i], d[j])
                for basis in bases:
                    self._exchange(lanes, basis[i].parts[0], basis[j].parts[0], n)


def _next_bound(bound: Val, beside: Val, diagonal: Val) -> Val:
    """A step of Demmel and Kahan's recurrence, whose least term is close to the least singular value."""
    return bound.eq(0).select(0, magnitude(diagonal) * (bound / (bound + magnitude(beside))))
