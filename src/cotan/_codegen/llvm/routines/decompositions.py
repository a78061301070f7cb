"""QR, Hermitian eigenvalues and singular values of a stack of matrices of any size, in double precision.

Each routine takes the parts of its matrices, then its results, a flag for each matrix that failed, and scratch memory
for each thread. Its constants are the number of parts, the matrices in a task, its mode, and the rows and columns,
or 0 where those are left to its last arguments.
"""

from cotan._codegen.llvm.builder import F64, I64, PTR, Val
from cotan._codegen.llvm.maths.arithmetic import magnitude
from cotan._codegen.llvm.routines.reflections import ReflectionPrinter
from cotan._codegen.llvm.routines.rotations import Band, RotationPrinter
from cotan._codegen.llvm.routines.stacks import Number, Reals, Rows, Run, larger, smaller

VALUES, REDUCED, FULL = range(3)


class Decompositions(ReflectionPrinter, RotationPrinter):
    def _planes(self, count: int) -> list[Val]:
        """The next arguments: an array of real parts, and for complex numbers one of imaginary parts."""
        return self.parameters(*[PTR] * count)

    def _begin(self, parts: int, group: int, rows: int, columns: int) -> tuple[Val, Val, Val, Val]:
        """Read the last arguments. Gives the flags, the number of matrices, and their rows and columns."""
        flags, scratch, room, count, m, n = self.parameters(PTR, PTR, I64, I64, I64, I64)
        self.begin_stack(scratch.offset(self.thread * room, F64), parts, group, max(rows, columns))
        return flags, count, self.fn.const(rows) if rows else m, self.fn.const(columns) if columns else n

    def _rescale(self, a: Rows, count: Val, length: Val) -> tuple[Val, Val, Val]:
        """Bring the largest element to where no square leaves the range.

        Gives the factor, about that element, and whether there is a NaN. An infinity makes the factor 0, and so all
        the values NaN.
        """
        fn = self.fn
        largest, has_nan = fn.variable(self.real(2.0**-1000)), fn.variable(self.flag(False))
        with fn.loop(0, count) as j, fn.loop(0, length) as i:
            for part in a[j][i].parts:
                largest.set(larger(magnitude(part), largest.get()))
                has_nan.set(has_nan.get() | part.ne(part))
        power = (largest.get().convert("bitcast", I64) & (0x7FF << 52)).convert("bitcast", F64)
        norm = smaller(larger(power, 1.0), 2.0**480)
        factor = norm / power
        with fn.loop(0, count) as j:
            self.update(a[j], 0, length, lambda at: a[j][at].scaled(factor))
        return factor, norm, has_nan.get()

    def _write_values(self, values: Val, d: Reals, n: Val, factor: Val) -> None:
        with self.fn.loop(0, n) as i:
            self.write([values], n, i, Number((d[i] * (1 / factor),)))

    def _write_columns(self, planes: list[Val], a: Rows, count: Val, length: Val) -> None:
        with self.fn.loop(0, length) as i, self.fn.loop(0, count) as j:
            self.write(planes, count * length, i * count + j, a[j][i])

    def _above_diagonal(self, a: Rows, diagonal: Reals, i: Val, j: Val) -> Number:
        """An element of the triangle that `triangularise` leaves."""
        return a[j][i].unless(i.eq(j), self.number(0).like(diagonal[j])).unless(i > j, self.number(0))

    def qr(self, begin: Val, end: Val, parts: int, group: int, mode: int, *shape: int) -> None:
        fn, given, q_planes, r_planes = self.fn, self._planes(parts), self._planes(parts), self._planes(parts)
        flags, count, m, n = self._begin(parts, group, *shape)
        kept = m if mode == FULL else m.intrinsic("smin", n)
        a, q, diagonal = self.new_rows(n, m), self.new_rows(kept, m), self.new_reals(n)
        with self.each_group(begin, end, count):
            with fn.loop(0, m) as i, fn.loop(0, n) as j:
                a[j][i] = self.read(given, m * n, i * n + j)
            reflections = self.triangularise(a, n, m, diagonal)
            self.identity(q, kept, m)
            self.expand(reflections, q, kept, from_identity=True)
            self._write_columns(q_planes, q, kept, m)
            with fn.loop(0, kept) as i, fn.loop(0, n) as j:
                self.write(r_planes, kept * n, i * n + j, self._above_diagonal(a, diagonal, i, j))
            self.write_flags(flags, self.flag(False))

    def eigh(self, begin: Val, end: Val, parts: int, group: int, mode: int, *shape: int) -> None:
        fn, given, (values,) = self.fn, self._planes(parts), self._planes(1)
        planes = [] if mode == VALUES else self._planes(parts)
        flags, count, _, n = self._begin(parts, group, *shape)
        a, band = self.new_rows(n, n), Band(self.new_reals(n), self.new_reals(n), n, [])
        if mode != VALUES:
            band = band._replace(bases=[self.new_rows(n, n)])
        with self.each_group(begin, end, count):
            with fn.loop(0, n) as i, fn.loop(0, i + 1) as j:
                element = self.read(given, n * n, i * n + j)
                element = element.unless(i.eq(j), element.like(element.real))
                a[i][j], a[j][i] = element.conjugate(), element
            factor, norm, _ = self._rescale(a, n, n)
            reflections = self.tridiagonalise(a, n, band.d, band.e)
            for basis in band.bases:
                self.identity(basis, n, n)
            self.write_flags(flags, self.eigenvalues(band, norm) & factor.ne(0))
            self.sort(band, descending=False)
            self._write_values(values, band.d, n, factor)
            for basis in band.bases:
                self.expand(reflections, basis, n)
                self._write_columns(planes, basis, n, n)

    def svd(self, begin: Val, end: Val, parts: int, group: int, mode: int, *shape: int) -> None:
        """A wide matrix is read as its adjoint. A long one is first cut down to a triangle (Chan, 1982)."""
        fn, given, vector_parts = self.fn, self._planes(parts), 0 if mode == VALUES else parts
        u_planes, (values,), vh_planes = self._planes(vector_parts), self._planes(1), self._planes(vector_parts)
        flags, count, m, n = self._begin(parts, group, *shape)
        is_wide, k, length = m < n, m.intrinsic("smin", n), m.intrinsic("smax", n)
        is_long = length >= ((k * 11).binary("udiv", 6) if parts == 1 else (k * 17).binary("udiv", 9))
        kept = {VALUES: fn.const(0), REDUCED: k, FULL: length}[mode]
        a, triangle = self.new_rows(k, length), self.new_rows(k, k)
        long, short = self.new_rows(kept, length), self.new_rows(k, k)
        u, v = long.unless(is_wide, short), short.unless(is_wide, long)
        band = Band(self.new_reals(k), self.new_reals(k), k, [] if mode == VALUES else [u, v])
        with self.each_group(begin, end, count):
            with fn.loop(0, length) as i, fn.loop(0, k) as j:
                element = self.read(given, m * n, is_wide.select(j * n + i, i * n + j))
                a[j][i] = element.unless(is_wide, element.conjugate())
            factor, _, has_nan = self._rescale(a, k, length)
            outer = self.triangularise(a, is_long.select(k, 0), length, band.d)
            with fn.loop(0, outer.steps) as j, fn.loop(0, k) as i:
                element = self._above_diagonal(a, band.d, i, j)
                element = element.unless(is_wide, element.conjugate())
                triangle[is_wide.select(i, j)][is_wide.select(j, i)] = element
            left, right = self.bidiagonalise(a.unless(is_long, triangle), k, is_long.select(k, length), band.d, band.e)
            is_adjoint = is_wide & ~is_long
            if mode != VALUES:
                self.identity(long, kept, length)
                self.identity(short, k, k)
            with fn.when(is_adjoint):
                self.raise_band(band)
            self.write_flags(flags, (self.singular_values(band) & factor.ne(0)) | has_nan)
            self._take_magnitudes(band)
            self.sort(band, descending=True)
            self._write_values(values, band.d, k, factor)
            if mode == VALUES:
                return
            self.expand(left, u.unless(is_adjoint, v), is_long.select(k, kept))
            self.expand(right, v.unless(is_adjoint, u), k)
            self.expand(outer, long, kept)
            self._write_columns(u_planes, u, is_wide.select(k, kept), m)
            rows = is_wide.select(kept, k)
            with fn.loop(0, rows) as i, fn.loop(0, n) as j:
                self.write(vh_planes, rows * n, i * n + j, v[i][j].conjugate())

    def _take_magnitudes(self, band: Band) -> None:
        """The sign of a value goes to its right vector, or to the left one if it is the only value."""
        with self.fn.loop(0, band.n) as i:
            sign = (band.d[i] < 0).select(-1, self.real(1))
            band.d[i] = magnitude(band.d[i])
            if band.bases:
                row = band.bases[1].unless(band.n.eq(1), band.bases[0])[i].parts[0]

                def flip(at: Run) -> None:
                    row[at] = row[at] * sign

                self.along(0, band.n, flip)
