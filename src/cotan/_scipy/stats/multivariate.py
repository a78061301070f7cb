"""The densities of vectors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cotan._array import namespace as xp
from cotan._array.special.entropy import xlogy
from cotan._array.special.normal import LOG_ROOT_TAU
from cotan._array.special.ufunc import real_operands
from cotan._core.dim import decide_equal
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.errors import ShapeError
from cotan._linalg.decompositions import eigvalsh, pinv
from cotan._linalg.matrices import from_lower
from cotan._linalg.systems import cholesky, solve_triangular
from cotan._ops.elementwise import where
from cotan._ops.functions import floor, gammaln, log, log1p
from cotan._ops.movement import StopGradient
from cotan._ops.special import special
from cotan._scipy.stats.distribution import Frozen, Named, exp_of_log, nan_unless


def _is_one(total: Tensor) -> Tensor:
    return abs(total - 1) <= max(1e-9, 100 * float(xp.finfo(total.dtype).eps))


def _squeezed(x: Tensor) -> Tensor:
    return xp.squeeze(x, tuple(axis for axis, size in enumerate(shape_of(x)) if size == 1))


def _require_fit(context: str, x: Tensor, axis: int, other: Tensor, name: str) -> None:
    if x.ndim == 0 or other.ndim == 0 or decide_equal(shape_of(x)[axis], shape_of(other)[-1]) is False:
        hint = f"put the components along its {'last' if axis else 'first'} axis"
        raise ShapeError(f"{context}: {type_of(x)} does not fit {name}, which is {type_of(other)}", hint)


def _whitened(context: str, x: Tensor, centre: Tensor | None, matrix: Tensor, allow_singular: bool) -> Sequence[Any]:
    """The squared Mahalanobis distance, half the log determinant, and the rank. A scalar or a vector is a diagonal."""
    if centre is None:
        centre = xp.zeros(matrix.shape[-1:] or (1,), matrix.dtype)
    centre = xp.atleast_1d(centre)
    x = x[..., None] if x.ndim == 0 or (x.ndim == 1 and shape_of(centre)[-1] == 1) else x
    _require_fit(context, x, -1, centre, "the centre")
    if matrix.ndim:
        _require_fit(context, centre, -1, matrix, "the matrix")
    offset, rank = x - centre, xp.sum(xp.ones(centre.shape[-1], x.dtype))
    if allow_singular:
        return _on_range(offset, matrix * xp.eye(centre.shape[-1], dtype=x.dtype) if matrix.ndim < 2 else matrix)
    if matrix.ndim < 2:
        variances = nan_unless(matrix > 0, matrix) * xp.ones(centre.shape[-1], x.dtype)
        return xp.sum(offset * offset / variances, axis=-1), xp.sum(log(variances)) / 2, rank
    factor = cholesky(matrix, errors="nan")
    if matrix.ndim == 2:  # one solve serves all points
        columns = xp.reshape(offset, (math.prod(offset.shape[:-1]), offset.shape[-1])).T
        scores = xp.reshape(solve_triangular(factor, columns, lower=True, errors="nan").T, offset.shape)
    else:
        scores = solve_triangular(factor, offset[..., None], lower=True, errors="nan")[..., 0]
    return xp.sum(scores * scores, axis=-1), xp.sum(log(xp.diagonal(factor, axis1=-2, axis2=-1)), axis=-1), rank


def _on_range(offset: Tensor, matrix: Tensor) -> Sequence[Tensor]:
    """A point outside the range of the matrix is infinitely far."""
    values = eigvalsh(matrix, errors="nan")
    relative = (1e6 if matrix.dtype.itemsize == 8 else 1e3) * float(xp.finfo(matrix.dtype).eps)
    cutoff = relative * StopGradient()(xp.max(abs(values), axis=-1, keepdims=True))
    half_log = xp.sum(where(values > cutoff, log(values), 0), axis=-1) / 2
    solved = xp.sum(pinv(matrix, relative, hermitian=True, errors="nan") * offset[..., None, :], axis=-1)
    residual = offset - xp.sum(from_lower(matrix) * solved[..., None, :], axis=-1)
    is_outside = xp.sum(residual * residual, axis=-1) > 1e3 * relative**2 * xp.sum(offset * offset + cutoff, axis=-1)
    distance = where(is_outside, math.inf, xp.sum(offset * solved, axis=-1))
    rank = xp.sum((values > cutoff).astype(matrix.dtype), axis=-1)
    return distance, nan_unless(xp.all(values >= -cutoff, axis=-1), half_log), rank


class _multivariate_normal(Named):
    """The normal distribution of a vector, along the last axis of `x`. `cov` may be a scalar or a diagonal too."""

    def logpdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Tensor:
        """The logarithm of the density."""
        context = "multivariate_normal.logpdf"
        x, centre, cov = real_operands(context, x, 0.0 if mean is None else mean, cov)
        with np.errstate(all="ignore"):
            distance, half_log, rank = _whitened(context, x, None if mean is None else centre, cov, allow_singular)
            return _squeezed(-distance / 2 - half_log - rank * LOG_ROOT_TAU)

    def pdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Tensor:
        """The density."""
        return exp_of_log(self.logpdf(x, mean, cov, allow_singular))

    def __call__(self, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Frozen:
        return Frozen(self, (mean, cov, allow_singular), {})


class _multivariate_t(Named):
    """Student's t distribution of a vector, along the last axis of `x`."""

    def logpdf(self, x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False) -> Tensor:
        """The logarithm of the density."""
        context = "multivariate_t.logpdf"
        x, centre, shape, df = real_operands(context, x, 0.0 if loc is None else loc, shape, df)
        with np.errstate(all="ignore"):
            distance, half_log, rank = _whitened(context, x, None if loc is None else centre, shape, allow_singular)
            df = where(df == math.inf, 1e30, df)
            peak = special("log_poch", df.astype(xp.float64) / 2, rank / 2) - rank / 2 * log(df.astype(xp.float64) / 2)
            peak = peak.astype(x.dtype) - rank * LOG_ROOT_TAU - half_log
            return _squeezed(peak - (df + rank) / 2 * log1p(distance / df))

    def pdf(self, x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False) -> Tensor:
        """The density."""
        return exp_of_log(self.logpdf(x, loc, shape, df, allow_singular))

    def __call__(self, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False) -> Frozen:
        return Frozen(self, (loc, shape, df, allow_singular), {})


class _dirichlet(Named):
    """Dirichlet's distribution. The components are along the first axis of `x`, and the last may be left out."""

    def logpdf(self, x: Any, alpha: Any) -> Tensor:
        """The logarithm of the density."""
        x, alpha = real_operands("dirichlet.logpdf", x, alpha)
        if x.ndim and alpha.ndim and decide_equal(shape_of(x)[0] + 1, shape_of(alpha)[-1]):
            x = xp.concat([x, 1 - xp.sum(x, axis=0, keepdims=True)])
        _require_fit("dirichlet.logpdf", x, 0, alpha, "alpha")
        x = xp.moveaxis(x, 0, -1)
        with np.errstate(all="ignore"):
            total, wide = xp.sum(x, axis=-1), nan_unless(alpha > 0, alpha.astype(xp.float64))
            log_beta = xp.sum(gammaln(wide), axis=-1) - gammaln(xp.sum(wide, axis=-1))
            is_outside = xp.any(x < 0, axis=-1) | (~_is_one(total) & (total == total))
            powers = where(is_outside, -math.inf, xp.sum(xlogy(wide - 1, x), axis=-1))
            return _squeezed((powers - log_beta).astype(x.dtype))

    def pdf(self, x: Any, alpha: Any) -> Tensor:
        """The density."""
        return exp_of_log(self.logpdf(x, alpha))

    def __call__(self, alpha: Any) -> Frozen:
        return Frozen(self, (alpha,), {})


class _multinomial(Named):
    """The counts of `n` draws, along the last axis of `x`. If `p` does not sum to 1, its last entry takes the rest."""

    def logpmf(self, x: Any, n: Any, p: Any) -> Tensor:
        """The logarithm of the probability."""
        operands = real_operands("multinomial.logpmf", x, n, p)
        x, n, p = (part.astype(xp.float64) for part in operands)
        _require_fit("multinomial.logpmf", x, -1, p, "p")
        rest = xp.concat([p[..., :-1], 1 - xp.sum(p[..., :-1], axis=-1, keepdims=True)], axis=-1)
        p = where(_is_one(xp.sum(operands[2], axis=-1, keepdims=True)), p, rest)
        with np.errstate(all="ignore"):
            is_outside = xp.any((x < 0) | (x > floor(x)), axis=-1) | (abs(xp.sum(x, axis=-1) - n) > 0)
            inside = gammaln(n + 1) + xp.sum(xlogy(x, p) - gammaln(x + 1), axis=-1)
            is_valid = xp.all((p >= 0) & (p <= 1), axis=-1) & (n >= 0) & (n == floor(n))
            return nan_unless(is_valid, where(is_outside, -math.inf, inside)).astype(operands[0].dtype)

    def pmf(self, x: Any, n: Any, p: Any) -> Tensor:
        """The probability."""
        return exp_of_log(self.logpmf(x, n, p))

    def __call__(self, n: Any, p: Any) -> Frozen:
        return Frozen(self, (n, p), {})


multivariate_normal, multivariate_t = _multivariate_normal(), _multivariate_t()
dirichlet, multinomial = _dirichlet(), _multinomial()
