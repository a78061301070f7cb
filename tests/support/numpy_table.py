"""The rest of NumPy's functions and keywords, in rows like those of `op_table`.

A function that changes its first argument is written `changed(f, a, ...)`, which returns the changed copy.
"""

from tests.support.op_table import Row

ROWS = []


def op(text, *operands, integers=True, ragged=False, smooth=True):
    ROWS.append(Row(text, operands, integers, ragged, smooth))


def each(names, template, *operands, **options):
    op("".join(template.replace("F", f"xp.{name}") + ", " for name in names.split()), *operands, **options)


HOLES = "xp.where(b, a, xp.nan)"

# Elementwise

each("around degrees radians fabs fix modf frexp iscomplex isreal real_if_close i0", "F(3 * a)", "n")
op("xp.float_power(abs(a), a), xp.ldexp(a, b), xp.ldexp(a, 3), xp.iscomplexobj(a), xp.isrealobj(a)", "n", "int: n")
op("xp.spacing(a), xp.array_equiv(a, xp.stack([a, a])), xp.array_equiv(a, -a)", "n", smooth=False)
op("xp.gcd(6 * a, b), xp.lcm(a, b), xp.gcd(b[0], 12), xp.bitwise_count(xp.bitwise_not(37 * a))", "int: n 3", "int: 3")
op("xp.packbits(a), xp.packbits(a, 0, 'little'), xp.unpackbits(xp.packbits(a, 1), 1, -2)", "bool: n 11")
op("xp.unpackbits(a.astype(xp.uint8), count=50), xp.unpackbits(a.astype(xp.uint8), 0, 3, 'little')", "int: 3 2")

# Shapes and grids

op("xp.atleast_3d(a, a[0]), xp.dstack([a, a]), xp.fliplr(a), xp.flipud(a), xp.diagflat(a, 1)", "2 m")
op("xp.hsplit(a, 2), xp.vsplit(a, [1]), xp.dsplit(a, [1]), xp.rollaxis(a, 2), xp.rollaxis(a, 0, -1)", "n 2 m")
op("xp.rot90(a), xp.rot90(a, 2), xp.rot90(a, -1, (2, 0)), xp.rot90(a, 4)", "n m 2")
op(
    "xp.block([[a, b], [b.T, b[:1]]]), xp.resize(a, (2, 7)), xp.resize(c, (c.size, 2)), xp.resize(c, 3)",
    "3 3",
    "3 1",
    "n",
)
op("windows(a, 2, 1), windows(a, (2, 3)), windows(a, 3, axis=-1).sum(-1)", "n m")
op("xp.trim_zeros(a * b), xp.trim_zeros(a * b, 'b'), xp.trim_zeros(0 * a, 'f')", "n", "bool: n", ragged=True)
op("xp.delete(a, 1, 0), xp.delete(a, b, axis=1), xp.delete(a, np.s_[::2], 1), xp.delete(a, -1)", "3 m", "index:")
op("xp.delete(a, b, axis=1), xp.delete(a, c, 1), xp.delete(a, [0, -1], 1)", "n 3", "index: k", "bool: 3", ragged=True)
op(
    "xp.insert(a, c, b, axis=0), xp.insert(a, 1, 5, 1), xp.insert(a, [0], a[:2], 0), xp.insert(a, 2, b)",
    "3 m",
    "m",
    "index:",
)
op("xp.insert(a, b, c), xp.insert(a, [3, 0, 3], 1), xp.insert(a, np.s_[1:], a[1:])", "3", "index: k", "k")
op("xp.indices(a.shape), xp.indices(a.shape, a.dtype, True), xp.fromfunction(lambda i, j: i - 2 * j, a.shape)", "n m")
op("a[xp.ix_(b, [0, 2])], xp.ravel_multi_index((b, c), (4, 3), ('wrap', 'clip'), 'F')", "3 3", "index: n", "int: n")
op("xp.ravel_multi_index((a, a), (4, 5)), xp.unravel_index(5 * a, (2, 3, 4), 'F')", "count: n")
op("a[xp.tril_indices_from(a, -1)], a[xp.triu_indices_from(a)], a[xp.diag_indices_from(a)]", "n n")
op("a[xp.mask_indices(len(a), xp.triu, 1)]", "3 3", ragged=True)
op("xp.geomspace(a, 3 * a[:1], 4, axis=1), xp.geomspace(-a, -2 * a, b.size, False)", "positive: 2", "n")
op("xp.logspace(a, 2 * a, 3, base=b, axis=-1)", "2", "positive: 4 1", integers=False)
op("xp.r_[a, 2, a], xp.r_[a, 1:4], xp.c_[a, a], xp.mgrid[: a.size, 0:1:3j], xp.ogrid[1 : a.size, :2]", "n")

# Choosing

op(
    "xp.select([a < 0, a < 1], [a, b], 7), xp.choose(c % 2, [a, b]), xp.choose(c, a[:2], mode='clip')",
    "2 n",
    "n",
    "int: n",
)
op(
    "xp.compress(b, a, 1), xp.compress(b[:1], a), xp.extract(a > 0, a), a.compress(b, axis=1)",
    "2 m",
    "bool: m",
    ragged=True,
)
op("xp.piecewise(a, [a < -1, a > 0], [lambda v: v * v, 3, lambda v: v - v.max()])", "n m")
op("xp.apply_along_axis(lambda v, k: xp.outer(v, v[:k]), 0, a, 2), xp.apply_along_axis(xp.sum, 1, a)", "3 2 2")
op("xp.apply_over_axes(xp.sum, a, [0, -1]), xp.apply_over_axes(lambda x, axis: x.cumsum(axis), a, 1)", "n m 2")

# Writing

op(
    "changed(xp.put, a, b, c), changed(xp.put, a, 9 * b, 1, 'wrap'), changed(xp.put, a, b, c, mode='clip')",
    "2 3",
    "index: n",
    "m",
)
op(
    "changed(xp.putmask, a, b, c), changed(xp.place, a, b, c), changed(xp.copyto, a, c[0], where=b)",
    "n m",
    "bool: n m",
    "2",
)
op("changed(xp.put_along_axis, a, b, c, 1), changed(xp.put_along_axis, a, b[0], 4, None)", "2 3", "index: 2 k", "k")
op("changed(xp.fill_diagonal, a, b), changed(xp.fill_diagonal, a, 2, wrap=True)", "n m", "k")
op("changed(xp.fill_diagonal, a, b, True), changed(xp.fill_diagonal, c, b)", "7 2", "2", "3 3 3")
op("changed(lambda x: x.sort(), a), changed(lambda x: x.fill(b), a), changed(lambda x: x.put(1, b), a)", "2 m", "")
op("changed(lambda x: x.partition(1), a)[1], a.flat[-1], a.flat[1:], b.choose([a, 2 * a])", "4", "bool: 4")

# Orders and sets

op("xp.partition(a, 1)[:, 1], xp.partition(a, [0, -1], 0)[-1], xp.partition(a, 2, None)[2]", "n m")
op(
    "a[xp.argpartition(a, 100)[100]], xp.sort(xp.partition(a, b + 200)[: b + 200]).sum(), a[a.argpartition(0)[0]]",
    "300",
    "index:",
)
op("xp.lexsort((a, b)), xp.lexsort(xp.stack([b, b // 2]), 0), xp.sort_complex(a)", "n m", "count: n m")
op(
    "xp.intersect1d(a, b, return_indices=True), xp.intersect1d(a, b), xp.union1d(a, b)",
    "int: n m",
    "int: k",
    ragged=True,
)
op("xp.setdiff1d(a, b), xp.setxor1d(a, b), xp.setdiff1d(c, c[:2], True)", "int: n m", "int: k", "n", ragged=True)
op("xp.unique(a, True, True, True, axis=0), xp.unique(a, axis=1)", "bool: 9 2", ragged=True)

# Statistics

each("nanprod nancumsum nancumprod nanargmax nanargmin nanmedian", f"F({HOLES}, axis=1)", "n 6", "most: 6")
op(
    f"xp.nanquantile({HOLES}, [0.3, 1], 1, keepdims=True), xp.nanpercentile({HOLES}, 40, method='lower')",
    "2 6",
    "most: 6",
)
each("nansum nanprod nanmax nanmin", f"F({HOLES}, 1, initial=0.5, where=c)", "n 6", "most: 6", "bool: 6")
each("nanvar nanstd var std", "F(a, 1, correction=1, where=b, mean=a[:, :1])", "n 6", "most: 6")
op(f"xp.nanmean({HOLES}, 1, where=b[::-1]), xp.nanvar({HOLES}, 1, ddof=4)", "n 6", "most: 6", smooth=False)
for methods in (
    "inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull",
    "median_unbiased normal_unbiased lower higher midpoint nearest",
):
    op(f"[xp.quantile(a, [0, 0.25, 0.3, 0.625, 1], 1, method=name) for name in {tuple(methods.split())}]", "n 4")
op("xp.quantile(a, [0, 0.4, 1], 1, weights=b, method='inverted_cdf')", "2 5", "positive: 5")
op("xp.average(a, 1, b, True), xp.average(a, 0, returned=True)", "2 3", "positive: 3")
op(
    "xp.cov(a, fweights=b + 1), xp.cov(a, aweights=c), xp.cov(a, None, True, False, 2, b + 1, c)",
    "2 5",
    "count: 5",
    "positive: 5",
)
op(
    "xp.corrcoef(a, dtype=float), xp.cross(a, a.T[::-1], 0, 1, 0), xp.matvec(a, a[0]), xp.vecmat(a[0], a)",
    "3 3",
    smooth=False,
)
op("xp.histogram(a), xp.histogram(a, 3, (-1, 1), weights=b), xp.histogram(a, [-2, 0, 0.5, 3], weights=b)", "n", "n")
op("xp.histogram(a, 3, density=True), xp.histogram_bin_edges(a, 4)", "9")
op(
    "[xp.histogram(a, rule)[0] for rule in ('auto', 'doane', 'fd', 'rice', 'scott', 'sqrt', 'sturges')]",
    "60",
    ragged=True,
)
op("xp.histogram2d(a, b, (2, 3), weights=a), xp.histogram2d(a, b, [-4, 0, 1, 4], density=True)", "9", "9")
op("xp.histogramdd(a, 2), xp.histogramdd(a, (2, [-4, 0, 4], 1), [(-1, 1), None, (-4, 4)])", "n 3")

# Samples

op(
    "xp.gradient(a), xp.gradient(a, xp.cumsum(b), axis=1, edge_order=2), xp.gradient(a, 0.5, 2, edge_order=2)",
    "3 m",
    "positive: m",
)
op("xp.ediff1d(a), xp.ediff1d(a, a[:, 0], 1), xp.unwrap(3 * a), xp.unwrap(3 * a, 3, 0, period=4)", "n m")
op("xp.bartlett(a.size), xp.blackman(a.size), xp.hamming(a.size), xp.hanning(a.size), xp.kaiser(a.size, b)", "n", "")
op("[xp.pad(a, ((1, 0), (2, 3)), mode) for mode in ('maximum', 'mean', 'median', 'minimum', 'linear_ramp')]", "n m")
op("xp.pad(a, 2, 'mean', stat_length=(1, 9)), xp.pad(a, 4, 'linear_ramp', end_values=(2, -1))", "n m")
op("[xp.pad(a, ((1, 0), (9, 11)), mode, reflect_type='odd') for mode in ('reflect', 'symmetric')]", "n m")

# Ufunc methods

op("xp.subtract.reduce(a, 1), xp.divide.reduce(a), xp.hypot.reduce(a, None), xp.fmax.reduce(a, keepdims=True)", "n m")
op("xp.add.reduce(a, 1, where=b, initial=2), xp.subtract.reduce(a, 1, where=b, initial=2)", "n m", "bool: m")
op("xp.logaddexp.reduce(a, 1, where=b), xp.logical_xor.reduce(b), xp.logical_or.reduce(a)", "n 4", "most: 4")
op("xp.bitwise_and.reduce(a), xp.bitwise_xor.accumulate(a, 1), xp.gcd.reduce(4 * a, (0, 1))", "int: n m")
each("add multiply maximum minimum subtract logaddexp", "F.accumulate(a, 1)", "n m")
op("xp.maximum.accumulate(a), xp.subtract.reduce(a)", "40")
each("add maximum subtract", "F.reduceat(a, b), F.reduceat(a.T, [0, 2], 1)", "4 m", "count: k")
op("xp.subtract.outer(a, b), xp.maximum.outer(a, 1)", "n m", "k")
op(
    "changed(xp.add.at, a, b, c), changed(xp.fmax.at, a, b, c), changed(np.negative.at, a, (b, 0))",
    "3 2",
    "index: k",
    "2",
)

# Polynomials

op(
    "xp.polyadd(a, b), xp.polysub(a, b), xp.polyder(a), xp.polyder(a, 2), xp.polyint(a), xp.polyint(a, 2, [1, 2])",
    "n",
    "m",
)
op("xp.polymul(a, b), xp.polydiv(a, b), xp.polydiv(b, a), xp.poly(a)", "5", "3", integers=False)
op("xp.vander(a, 3), xp.vander(a, increasing=True), xp.poly(a[:1] * xp.eye(2) + 1)", "3")
op("xp.sort(abs(xp.roots(a)))", "4", integers=False, ragged=True)
op(
    "xp.polyfit(a, b, 2), xp.polyfit(a, b[:, 0], 1, w=c), xp.polyfit(a, b, 1, w=c, cov=True)",
    "7",
    "7 2",
    "positive: 7",
    integers=False,
)
op(
    "[x + np.int64(0) for x in xp.polyfit(a, b, 1, full=True)[:4]], xp.polyfit(a, b, 1, cov='unscaled')",
    "7",
    "7",
    ragged=True,
    integers=False,
)
for module, prefix in (
    ("polynomial", "poly"),
    ("chebyshev", "cheb"),
    ("legendre", "leg"),
    ("hermite", "herm"),
    ("hermite_e", "herme"),
    ("laguerre", "lag"),
):
    for text, *operands in (
        ("Fval(b, a), Fval(b[0], c), Fvander(b, 3), Fval2d(b, b, c), Fgrid2d(b, b[:1], c)", "k", "2", "3 2"),
        ("Fadd(a, b), Fsub(a, b), Fmulx(a), Fmul(a, b), Fpow(b, 2)", "n", "m"),
        ("Fdiv(a.astype(float), b), Ffromroots(b.astype(float))", "5", "3"),  # NumPy widens float32 here
        ("Fder(a), Fder(b, 2, 0.5, 1), Fint(a), Fint(b, 2, [1], -1, 2, 1)", "k", "2 4"),
        ("Ffit(a, b, 2), Ffit(a, b, [0, 2], w=abs(a)), xp.sort(abs(Froots(b[:4])))", "7", "7"),
    ):
        op(text.replace("F", f"xp.polynomial.{module}.{prefix}"), *operands, integers=False)
