"""The table of public array functions. A row is an expression, which NumPy evaluates too, and its operands' shapes.

An operand is "[domain:] axes", as in "positive: n 3". The axes n, m and k are symbolic in the checks of symbolic sizes.
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import scipy.special


class Row(NamedTuple):
    text: str
    operands: tuple
    integers: bool  # it takes integers wherever it takes floats
    ragged: bool  # the result's size depends on the data, so vmap cannot return it
    smooth: bool  # finite differences can judge its gradient


ROWS = []


def op(text, *operands, integers=True, ragged=False, smooth=True):
    ROWS.append(Row(text, operands, integers, ragged, smooth))


def each(names, template, *operands, **options):
    """One row for several functions, so that they share a compilation."""
    op("".join(template.replace("F", f"xp.{name}") + ", " for name in names.split()), *operands, **options)


class Updates:
    """`x.at[key]`, in NumPy."""

    def __init__(self, x, key=None):
        self.x, self.key = x, key

    def __getitem__(self, key):
        return Updates(self.x, key)

    def __getattr__(self, name):
        def update(values):
            out = np.array(self.x)
            if name == "set":
                out[self.key] = values
            else:
                getattr(np, {"min": "minimum", "max": "maximum"}.get(name, name)).at(out, self.key, values)
            return out

        return update


def changed(function, x, *args, **kwargs):
    x = x.copy()
    function(x, *args, **kwargs)
    return x


def helpers_for(xp):
    """The other names that a row may use."""
    windows = getattr(xp, "sliding_window_view", np.lib.stride_tricks.sliding_window_view)
    return {"changed": changed, "windows": windows}


def _top_k(x, k):
    if k > x.shape[-1]:
        raise ValueError("too few elements")
    indices = np.argsort(-x, stable=True)[..., :k]
    return np.take_along_axis(x, indices, -1), indices


def _logsumexp(x, axis=None, keepdims=False):
    return np.log(np.sum(np.exp(x * 1.0), axis, keepdims=keepdims))


# The functions that NumPy lacks.
EXTRAS = SimpleNamespace(
    **{name: getattr(scipy.special, name) for name in ("erf", "erfc", "gammaln", "digamma")},
    logsumexp=_logsumexp,
    top_k=_top_k,
    one_hot=lambda ids, n, axis=-1: np.moveaxis(ids[..., None] == np.arange(n), -1, axis).astype(float),
    segment_sum=lambda data, ids, n: Updates(np.zeros((n, *data.shape[1:]), data.dtype))[ids].add(data),
    unique_values=np.unique,
)

# Elementwise

each("abs absolute negative positive square sign conj conjugate real imag", "F(a)", "n m")
each("floor ceil trunc round rint signbit", "F(3 * a)", "n")
each("exp exp2 expm1 cbrt sinc deg2rad rad2deg", "F(a)", "n")
each("sin cos tan atan arctan", "F(a)", "unit: n")
each("sinh cosh tanh asinh arcsinh", "F(a)", "n")
each("asin acos atanh arcsin arccos arctanh", "F(a)", "unit: n", integers=False)
each("sqrt log log2 log10 log1p reciprocal", "F(a)", "positive: n", integers=False)
each("acosh arccosh", "F(a + 1)", "positive: n")
each("erf erfc gammaln digamma", "F(a)", "positive: n", integers=False)
each("isnan isinf isfinite isposinf isneginf logical_not nan_to_num angle", "F(a)", "n")
each("add subtract multiply maximum minimum fmax fmin", "F(a, b), F(a, 2), F(2.5, b)", "n m", "m")
each("divide true_divide floor_divide remainder mod fmod divmod", "F(a, b)", "n 1", "positive: m")
each("atan2 arctan2 hypot copysign heaviside", "F(a, b)", "n", "n")
each("logaddexp logaddexp2", "F(a, b)", "n", "n")
each("pow power", "F(a, b), F(2, b), F(a, 0.5)", "positive: n", "positive: n")
op("a**0, a**1, a**2, a**3, a**4, a**5, a**-1.0, a**-2.0", "positive: n")
each("equal not_equal less less_equal greater greater_equal isclose", "F(a, b), F(a, a)", "n", "n")
each("logical_and logical_or logical_xor", "F(a, b)", "n", "bool: n")
each("bitwise_and bitwise_or bitwise_xor", "F(a, b)", "int: n", "int: n")
each("left_shift right_shift bitwise_left_shift bitwise_right_shift", "F(a, b)", "int: n", "count: n")
each("invert bitwise_invert", "F(a), F(b)", "int: n", "bool: n")
op("xp.nextafter(a, b)", "n", "n", smooth=False)
op("xp.round(a, 1), xp.round(30 * a, -1)", "n")
op("xp.clip(a, -0.5, 0.5), xp.clip(a, b, None), xp.clip(a, None, b), a.clip(b, 1)", "n", "n")
op("xp.where(a, b, c), xp.where(a, 1, c), xp.where(a, 1, 2.0)", "bool: n 1", "n m", "m")
op("xp.astype(a, xp.float64), xp.astype(a, xp.int32), a.astype(xp.bool)", "n")

# Creation

each("zeros ones", "F(a.shape), F((a.shape[0] + 1, 2), dtype=xp.int8)", "n m")
each("zeros_like ones_like", "F(a), F(a, dtype=xp.bool)", "n m")
op("xp.empty(a.shape).size, xp.empty_like(a).size, xp.shape(a), xp.ndim(a), xp.size(a), xp.size(a, 1)", "n m")
op("xp.full(a.shape, b), xp.full((2,), 7), xp.full_like(a, b)", "n", "")
op(
    "xp.asarray(a), xp.array(a, ndmin=3), xp.copy(a), xp.asarray([a, 2 * a]), xp.array([[b, 1], [0, b]], b.dtype)",
    "n",
    "",
)
op("xp.eye(a.shape[0]), xp.eye(*a.shape, k=1, dtype=a.dtype), xp.identity(a.shape[1]), xp.tri(*a.shape, k=-1)", "n m")
op("xp.arange(a.size), xp.arange(a.size, -2, -2), xp.arange(0.5, a.size, 0.75), xp.arange(1, 2, 0.25)", "n")
op("xp.arange(a), xp.arange(1, a, 2)", "count:", ragged=True)
op("xp.linspace(a, b, c.size), xp.linspace(a, 1, 4, endpoint=False, axis=-1), xp.logspace(b, 1, 3)", "m", "", "n")
op("xp.meshgrid(a, b), xp.meshgrid(a, b, a, indexing='ij'), xp.meshgrid(a, b, sparse=True)", "n", "m")

# Reductions

for name in ("sum", "prod", "mean", "max", "min", "logsumexp"):
    each(name, "F(a), F(a, axis=1), F(a, axis=(0, -1), keepdims=True), F(a, axis=())", "n m 2")
each("amax amin ptp", "F(a, axis=0)", "n m")
each("sum prod max min", "F(a, axis=1, where=b, initial=1)", "n m", "bool: m")
each("var std", "F(a), F(a, axis=0, ddof=1), F(a, axis=1, correction=0.5, keepdims=True)", "n m")
each("any all count_nonzero", "F(a), F(a, axis=0, keepdims=True), F(b)", "bool: n m", "n")
each("argmax argmin", "F(a), F(a, axis=0), F(a, axis=-1, keepdims=True), F(a, keepdims=True)", "n m")
each("allclose array_equal", "F(a, a), F(a, b)", "n", "n")
each("cumsum cumprod", "F(a), F(a, axis=0)", "n m")
each("cumulative_sum cumulative_prod", "F(a, axis=1, include_initial=True)", "n m")
each("nansum nanmean nanvar nanstd", "F(xp.where(b, a, xp.nan), axis=1)", "n 6", "most: 6")
each("nanmax nanmin", "F(xp.where(b, a, xp.nan), axis=1)", "n 6", "most: 6")
op("xp.average(a, 0), xp.average(a, 1, b), xp.average(a, 1, a * a + 1, keepdims=True)", "n 3", "positive: 3")
op("xp.median(a, 1), xp.quantile(a, [0.1, 1.0], axis=1, keepdims=True), xp.percentile(a, 30, axis=-1)", "n 4")
op("xp.median(a)", "n")
op("xp.cov(a), xp.cov(a[0], a[1], bias=True), xp.corrcoef(a.T, rowvar=False)", "2 5")

# Shapes

op("xp.reshape(a, (-1, 2)), a.reshape(2, a.shape[1], a.shape[0]), xp.ravel(a), a.flatten(), a.ravel('F')", "n m 2")
op("xp.permute_dims(a, (2, 0, 1)), xp.transpose(a), a.T, a.mT, xp.matrix_transpose(a), a.transpose(1, 0, 2)", "n m 2")
op("xp.swapaxes(a, 0, -1), xp.moveaxis(a, (0, 1), (-1, 0)), xp.flip(a), xp.flip(a, 1)", "n m 2")
op("xp.expand_dims(a, 1), xp.expand_dims(a, (0, -1)), xp.squeeze(a, 1), xp.squeeze(b)", "n 1", "1 2 1")
op("xp.atleast_1d(a), xp.atleast_2d(a, b)", "", "n")
op("xp.broadcast_to(b, (2, *a.shape)), xp.broadcast_arrays(a, b), xp.broadcast_shapes(a.shape, b.shape)", "n m", "n 1")
op("xp.concat([a, b, a]), xp.concatenate([a, b], axis=None), xp.append(a, b, 0), xp.vstack([a, b])", "n m", "k m")
op("xp.stack([a, b], axis=-1), xp.hstack([a, b]), xp.column_stack([a, b]), xp.vstack([a, b])", "n", "n")
op("xp.unstack(a, axis=1), xp.split(a, 2, axis=1), xp.split(a, [1, 3]), xp.array_split(a, 3)", "n 4")
op("xp.tile(a, 2), xp.tile(a, (2, 1, a.shape[0])), xp.repeat(a, 2, axis=0), xp.repeat(a, a.shape[0])", "n m")
op("xp.repeat(a, b, axis=1)", "n m", "count: m", ragged=True)
op("xp.repeat(a, [2, 0, 1], axis=1)", "n 3")
op("xp.roll(a, 2), xp.roll(a, (1, -5), axis=(0, 1)), xp.roll(a, b, axis=1)", "n m", "int:")
op("xp.diff(a), xp.diff(a, 2, axis=0), xp.diff(a, prepend=a[:, :1], append=a), xp.diff(a > 0)", "n m")
op("xp.pad(a, 1), xp.pad(a, ((0, 2), (1, 0)), constant_values=((1, 2), (3, 4))), xp.pad(a, (2, 1))", "n m")
op("[xp.pad(a, ((1, 0), (2, 7)), mode) for mode in ('edge', 'reflect', 'symmetric', 'wrap')]", "n m")
op("xp.diagonal(a), xp.diagonal(a, 1, 2, 0), xp.trace(a, -1), xp.tril(a), xp.triu(a, 1)", "2 n m")
op("xp.diag(a), xp.diag(a, -1), xp.diag(a, 2), xp.diag(b, 1)", "n", "n m")
op("a[xp.tril_indices(a.shape[0])], a[xp.triu_indices(a.shape[0], 1)], a[xp.diag_indices(a.shape[0])]", "n n")

# Indexing

op("a[1:], a[:-1, ::2], a[::-1, None, -2:], a[..., 3:0:-2], a[1 : a.shape[1] - 1], a[: a.shape[0] - 3]", "n m")
op("a[0], a[-1, 1], a[:, a.shape[1] - 2]", "n m")
op("a[b], a[:, b], a[b, 1:], a[b, ..., b], a[1, ::-1, b]", "3 3 3", "index:")
op("a[b], a[1:, b], a[b, :, b[:, :1]], a[0, None, b], a[[0, 2], ..., [1, 1]]", "3 3 3", "index: n m")
op("a[b], a[b[:, 0], 1:], a[b, 0]", "n 3 2", "bool: n 3", ragged=True)
op("a[b:], a[b : b + 2], a[:b:-1]", "n", "int:", ragged=True)
op("xp.take(a, b, axis=1), xp.take(a, 5 * b, mode='wrap'), xp.take(a, b, 0, mode='clip')", "2 3", "index: n")
op("xp.take_along_axis(a, b, axis=1), xp.take_along_axis(a[:1], b, axis=-2)", "2 3 k", "index: 2 m k")
op("xp.one_hot(a, 3), xp.one_hot(a, b.size, axis=0)", "count: n", "m")
op("xp.segment_sum(a, b, 4)", "n m", "count: n")
op("xp.bincount(a), xp.bincount(a, minlength=6)", "count: n", ragged=True)
for name in ("set", "add", "subtract", "multiply", "min", "max"):
    op(f"at(a)[1:].{name}(b), at(a)[:1, ::2].{name}(1), at(a)[...].{name}(b)", "n m", "m")
    op(f"at(a)[c].{name}(b), at(a)[c, 1:].{name}(b[:, :1])", "3 m", "k m", "index: k")
    op(f"at(a)[c].{name}(b), at(a)[:, c].{name}(b), at(a)[c, :2].{name}(b[1:])", "3 3", "3", "index:")
op("at(a)[b].set(c), at(a)[a > 0].add(2), at(a)[b].set(2 * a[b])", "n m", "bool: n", "m")

# Searching and sorting

op("xp.nonzero(a), xp.where(a), xp.flatnonzero(a), xp.argwhere(a)", "bool: n m", ragged=True)
op("xp.unravel_index(a, (2, 2))", "count: n")
each("sort argsort", "F(a, stable=True), F(a, axis=0, stable=True), F(a, axis=None, stable=True)", "n 5")
op("xp.top_k(a, 2)", "n m")
op("xp.searchsorted(xp.sort(a), b), xp.searchsorted(xp.sort(a), a, side='right')", "n", "m 2")
op("xp.digitize(a, xp.sort(b)), xp.digitize(a, xp.sort(b)[::-1], right=True), xp.isin(a, b), xp.isin(b, b)", "n", "m")
each("unique unique_values unique_all unique_counts unique_inverse", "F(a)", "int: n m", ragged=True)
op("xp.unique(a, return_index=True, return_counts=True)", "n", ragged=True)

# Products

op("a @ b, xp.matmul(a, b), xp.dot(a, b), xp.inner(a, b.T), xp.tensordot(a, b, 1)", "n k", "k m")
op("a @ b, b @ a.mT, b @ b, xp.vecdot(a, b), xp.vdot(b, b), xp.dot(a, b), a.dot(b.sum())", "2 n k", "k")
op("a @ b, xp.dot(a, b), xp.tensordot(a, b, ([3], [1]))", "2 1 n k", "3 k m")
op("xp.outer(a, b), xp.kron(a, b), xp.tensordot(a, b, 0)", "n 2", "m")
op("xp.cross(a, b), xp.cross(a.T, a.T[::-1], axis=0)", "n 3", "3")
op("xp.einsum('ij,jk,kl->li', a, b, b.T), xp.einsum('ij,jk', a, b), xp.einsum(a, [0, 1], b, [1, 2], [2])", "n k", "k m")
op("xp.einsum('ii', a), xp.einsum('ii->i', a), xp.einsum('ji', a), xp.einsum('ii,...ij->j...', a, b)", "n n", "2 n m")
op("xp.einsum('...i,...i,->...', a, b, c)", "n 1 k", "m k", "")

# Sampled functions

op("xp.interp(3 * a, xp.cumsum(b) - 2, c), xp.interp(3 * a, xp.cumsum(b), c, left=7, right=8)", "n", "positive: m", "m")
op("xp.interp(5 * a, xp.cumsum(b), c, period=9.5)", "n", "positive: 3", "3")
op("xp.trapezoid(a), xp.trapezoid(a, b), xp.trapezoid(a, a * a, axis=0), xp.trapezoid(a, dx=0.5)", "n m", "m")
op("xp.polyval(a, b), xp.polyval(a[:2], b)", "n", "m")
each("convolve correlate", "F(a, b, 'full'), F(a, b, 'same'), F(b, a, 'same'), F(a, b, 'valid')", "n", "m")

# SciPy's ufuncs


def special(names, template, *operands):
    text = "".join(template.replace("F", f"special.{name}") + ", " for name in names.split())
    op(text, *operands, integers=False)


special("expit log_expit ndtr exprel exp10 exp2 expm1 cbrt erf erfc", "F(a)", "n")
special("log_ndtr erfcx", "F(a), F(30 * abs(a)), F(-3 * abs(a))", "n")
special("log_ndtr", "F(-40 * a)", "positive: n")
special("gamma gammasgn", "F(a), F(-a / 4)", "positive: n")
special("gammaln loggamma psi entr log1p", "F(a)", "positive: n")
special("beta betaln", "F(a, b)", "positive: n", "positive: n")
special("xlogy xlog1py rel_entr kl_div", "F(a, b)", "positive: n", "positive: n")
special("boxcox boxcox1p huber pseudo_huber", "F(a, b), F(a, 0 * b)", "positive: n", "n")
special("erfinv", "F(a)", "unit: n")
special("ndtri logit", "F((a + 1) / 2)", "unit: n")
