"""Distributions with parameters. They are drawn in float64 and rounded once, and a bad parameter gives NaN.

A continuous draw is differentiable in its parameters, as the quantile of a probability that stays fixed.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cotan._array import namespace as xp
from cotan._array.arguments import check_choice, checked, new_shape, one_axis, real_operand, several, tensor
from cotan._array.special.normal import log_ndtr, ndtri_exp
from cotan._core.dim import as_dim
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT64, INT64, INTEGERS, DType, as_dtype
from cotan._ir.errors import ShapeError
from cotan._ir.sizes import Shape
from cotan._linalg.decompositions import eigh, svd
from cotan._linalg.systems import cholesky
from cotan._ops.checks import Assert, broadcast_shapes, conform, require_size
from cotan._ops.elementwise import cast, where
from cotan._ops.functions import exp, expit, log, log1p, logaddexp, sqrt
from cotan._ops.indexing import Gather
from cotan._ops.movement import StopGradient, broadcast_to, broadcasts_to, reshape, slice_axis
from cotan._ops.special import special
from cotan._random.rejection import binomial_count, each_element, log_gamma, poisson_count
from cotan._random.samplers import ShapeLike, float_dtype, normal, open_uniform, permutation, randint, split
from cotan._transforms.api.custom import custom_jvp


def _parameters(context: str, shape: ShapeLike | None, *given: ArrayLike) -> tuple[Shape, list[Tensor]]:
    """The shape to draw, which by default is that of the parameters, and those as float64."""
    values = [_float64(x, context) for x in given]
    whole = broadcast_shapes([shape_of(x) for x in values], context) if shape is None else new_shape(shape, context)
    return whole, [broadcasts_to(x, whole, context) for x in values]


def _float64(x: ArrayLike, context: str) -> Tensor:
    return cast(tensor(real_operand(x, context)[0]), FLOAT64)


@custom_jvp
def _following_its_shape(a: Tensor, log_x: Tensor) -> Tensor:
    """The logarithm of a gamma variable, which moves with `a` so that `gammainc(a, x)` stays as it is.

    Figurnov, Mohamed and Mnih, "Implicit reparameterization gradients" (2018).
    """
    return log_x


@_following_its_shape.defjvp
def _implicit_slope(primals: tuple[Tensor, Tensor], tangents: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    a, log_x = primals[0], _following_its_shape(*primals)
    in_a, in_log_x = (special("log_gammainc_exp", a, log_x, derivative=at) for at in range(2))
    return log_x, -in_a / in_log_x * tangents[0]


def _log_gamma(key: ArrayLike, shape: Shape, a: Tensor) -> Tensor:
    return _following_its_shape(broadcast_to(a, shape), each_element(log_gamma, key, shape, a))


def loggamma(key: ArrayLike, a: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike = FLOAT64) -> Tensor:
    """Draw the logarithms of what `gamma` draws. They stay finite for a small `a`, where those draws underflow to 0.

    Args:
        key: A key.
        a: The shape parameter. A negative one gives NaN.
        shape: The shape of the result, by default that of `a`.
        dtype: Its float type.

    Returns:
        The draws, which differentiate in `a`.

    Raises:
        ShapeError: If `a` does not broadcast to `shape`.

    Example:
        >>> print(ct.isfinite(ct.random.loggamma(ct.random.key(0), 1e-5, 10_000)).all())
        True
    """
    whole, (alpha,) = _parameters("random.loggamma", shape, a)
    return cast(_log_gamma(key, whole, alpha), float_dtype(dtype, "random.loggamma"))


def gamma(key: ArrayLike, a: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike = FLOAT64) -> Tensor:
    """Draw from the gamma distribution of scale 1. Multiply the draws for another scale.

    A draw differentiates in `a` as the quantile of a fixed probability does. So the gradient of a mean over draws
    estimates that of the expectation, though finite differences with one key do not give it.

    Args:
        key: A key.
        a: The shape parameter, which is also the mean. A negative one gives NaN.
        shape: The shape of the result, by default that of `a`.
        dtype: Its float type.

    Returns:
        The draws.

    Raises:
        ShapeError: If `a` does not broadcast to `shape`.

    Example:
        >>> print(ct.random.gamma(ct.random.key(0), 2.0, 10_000).mean().round(1))
        2.0
    """
    whole, (alpha,) = _parameters("random.gamma", shape, a)
    return cast(exp(_log_gamma(key, whole, alpha)), float_dtype(dtype, "random.gamma"))


def beta(
    key: ArrayLike, a: ArrayLike, b: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike = FLOAT64
) -> Tensor:
    """Draw from the beta distribution, whose mean is `a / (a + b)`.

    Args:
        key: A key.
        a: The first shape parameter. A negative one gives NaN.
        b: The second.
        shape: The shape of the result, by default that of `a` and `b` broadcast together.
        dtype: Its float type.

    Returns:
        Draws from 0 to 1, which differentiate in `a` and `b` as those of `gamma` do.

    Raises:
        ShapeError: If a parameter does not broadcast to `shape`.

    Example:
        >>> print(ct.random.beta(ct.random.key(0), 2.0, 8.0, 10_000).mean().round(1))
        0.2
    """
    whole, alphas = _parameters("random.beta", shape, a, b)
    first, second = (_log_gamma(own, whole, alpha) for own, alpha in zip(split(key), alphas))
    return cast(expit(first - second), float_dtype(dtype, "random.beta"))


def dirichlet(key: ArrayLike, alpha: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike = FLOAT64) -> Tensor:
    """Draw vectors of shares that add up to 1, from Dirichlet's distribution.

    Args:
        key: A key.
        alpha: The concentrations, with the classes on the last axis. A negative one gives NaN.
        shape: The shape of the result without that axis, by default that of `alpha`.
        dtype: Its float type.

    Returns:
        The draws, `[*shape, classes]`, which differentiate in `alpha` as those of `gamma` do.

    Raises:
        ShapeError: If `alpha` is a scalar, or does not broadcast to `shape`.

    Example:
        >>> print(ct.random.dirichlet(ct.random.key(0), [1.0, 3.0, 6.0], 1000).mean(axis=0).round(1))
        [0.1 0.3 0.6]
    """
    context = "random.dirichlet"
    alphas = _float64(alpha, context)
    if not alphas.ndim:
        raise ShapeError(f"{context}: alpha needs an axis of classes, and is {type_of(alphas)}")
    whole, (alphas,) = _parameters(context, None if shape is None else (*several(shape), alphas.shape[-1]), alphas)
    logs = _log_gamma(key, whole, alphas)
    weights = exp(logs - StopGradient()(xp.max(logs, -1, keepdims=True, initial=-math.inf)))
    return cast(weights / xp.sum(weights, -1, keepdims=True), float_dtype(dtype, context))


def t(key: ArrayLike, df: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike = FLOAT64) -> Tensor:
    """Draw from Student's t distribution.

    Args:
        key: A key.
        df: The degrees of freedom. Infinity gives the normal distribution, and a negative number NaN.
        shape: The shape of the result, by default that of `df`.
        dtype: Its float type.

    Returns:
        The draws, which differentiate in `df` as those of `gamma` do.

    Raises:
        ShapeError: If `df` does not broadcast to `shape`.

    Example:
        >>> x = ct.random.t(ct.random.key(0), 1.0, 10_000)
        >>> print((abs(x) < 1).mean().round(1))
        0.5
    """
    whole, (freedom,) = _parameters("random.t", shape, df)
    (first, second), is_normal = split(key), freedom == math.inf
    half = where(is_normal, 1, freedom / 2)
    scale = where(is_normal, 1, exp((log(half) - _log_gamma(second, whole, half)) / 2))
    return cast(normal(first, whole) * scale, float_dtype(dtype, "random.t"))


def exponential(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = FLOAT64) -> Tensor:
    """Draw from the exponential distribution of mean 1. Divide the draws by a rate for another mean.

    Args:
        key: A key.
        shape: The shape of the result.
        dtype: Its float type.

    Returns:
        The draws.

    Raises:
        TypeError: If `dtype` is no real float.

    Example:
        >>> print(ct.random.exponential(ct.random.key(0), 10_000).mean().round(1))
        1.0
    """
    context = "random.exponential"
    return cast(-log(open_uniform(key, new_shape(shape, context))), float_dtype(dtype, context))


def truncated_normal(
    key: ArrayLike, lower: ArrayLike, upper: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike = FLOAT64
) -> Tensor:
    """Draw standard normal floats that lie strictly between two bounds, which may be infinite or far in a tail.

    Args:
        key: A key.
        lower: The lower bound.
        upper: The upper bound. One below `lower` gives NaN.
        shape: The shape of the result, by default that of the bounds broadcast together.
        dtype: Its float type.

    Returns:
        The draws, which differentiate in both bounds.

    Raises:
        ShapeError: If a bound does not broadcast to `shape`.

    Example:
        >>> print(ct.random.truncated_normal(ct.random.key(0), 10.0, np.inf, 1000).mean().round(1))
        10.1
    """
    context = "random.truncated_normal"
    whole, (low, high) = _parameters(context, shape, lower, upper)
    dtype, u = float_dtype(dtype, context), open_uniform(key, whole)
    # The left tail has the digits, so a range that is further to the right is mirrored.
    mirrored = high > -low
    left, right, u = where(mirrored, -high, low), where(mirrored, -low, high), where(mirrored, 1 - u, u)
    start = where(left == -math.inf, -math.inf, log_ndtr(where(left == -math.inf, 0, left)))
    stop = where(right == math.inf, 0, log_ndtr(where(right == math.inf, 0, right)))
    x = ndtri_exp(logaddexp(start + log1p(-u), stop + log(u)))
    x = cast(where(low <= high, where(mirrored, -x, x), math.nan), dtype)
    # Rounding may reach a bound. The step back inside is no part of the gradient.
    fixed, low, high = (cast(StopGradient()(each), dtype) for each in (x, low, high))
    return xp.clip(fixed, xp.nextafter(low, high), xp.nextafter(high, low)) + (x - fixed)


def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    method: str = "cholesky",
) -> Tensor:
    """Draw normal vectors with a given mean and covariance.

    Args:
        key: A key.
        mean: The mean, `[..., n]`.
        cov: The covariance, `[..., n, n]`.
        shape: The shape of the result without its last axis. By default it is that of the parameters' leading axes.
        dtype: Its float type, by default that of `mean` and `cov`.
        method: How `cov` is factored: "cholesky", or for a singular one "eigh" or "svd".

    Returns:
        The draws, `[*shape, n]`, which differentiate in `mean` and `cov`.

    Raises:
        numpy.linalg.LinAlgError: If the method is "cholesky" and `cov` is not positive definite.
        ShapeError: If the shapes do not fit.
        ValueError: For another method.

    Example:
        >>> x = ct.random.multivariate_normal(ct.random.key(0), [0.0, 0.0], [[1.0, 0.8], [0.8, 1.0]], 10_000)
        >>> print(ct.cov(x.T).round(1))
        [[1.  0.8]
         [0.8 1. ]]
    """
    context = "random.multivariate_normal"
    check_choice(method, ("cholesky", "eigh", "svd"), f"{context}: method")
    default = xp.result_type(*(real_operand(x, context)[1] for x in (mean, cov)))
    centre, matrix = _float64(mean, context), _float64(cov, context)
    if centre.ndim < 1 or matrix.ndim < 2:
        raise ShapeError(f"{context}: takes vectors and matrices, not {type_of(centre)} and {type_of(matrix)}")
    count = shape_of(centre)[-1]
    matrix = conform(matrix, (*shape_of(matrix)[:-2], count, count), context)
    batches = [shape_of(centre)[:-1], shape_of(matrix)[:-2]]
    whole = broadcast_shapes(batches, context) if shape is None else new_shape(shape, context)
    factor = _factor(broadcasts_to(matrix, (*whole, count, count), context), method)
    offsets = xp.einsum("...ij,...j->...i", factor, normal(key, (*whole, count)))
    x = broadcasts_to(centre, (*whole, count), context) + offsets
    return cast(x, float_dtype(default if dtype is None else dtype, context))


def _factor(cov: Tensor, method: str) -> Tensor:
    """A matrix whose product with its transpose is `cov`. Averaging the triangles makes the gradient symmetric."""
    cov = (cov + cov.mT) / 2
    if method == "cholesky":
        return cholesky(cov)
    if method == "eigh":
        variances, axes = eigh(cov)
    else:
        axes, variances, _ = svd(cov)
    rounding = 1e-8 * xp.max(abs(variances), -1, keepdims=True, initial=0)
    if method == "svd":  # a singular value hides the sign of the variance along its axis
        is_negative = xp.sum(axes * (cov @ axes), -2) < variances - 2 * rounding
        variances = where(is_negative, -variances, variances)
    is_flat = (variances <= 0) & (variances >= -rounding)
    return axes * where(is_flat, 0, sqrt(where(is_flat, 1, variances)))[..., None, :]


def _counted(count: Tensor, dtype: DType, context: str) -> Tensor:
    """Integers have no NaN, so there a bad parameter gives -1."""
    if dtype not in INTEGERS:
        return cast(count, float_dtype(dtype, context))
    check = Assert("overflow", f"{context}: a draw does not fit in {dtype}", "pass a wider or a float dtype")
    count = check(count, ~xp.any(count >= float(np.iinfo(dtype).max + 1)))
    return where(count == count, cast(where(count == count, count, 0), dtype), np.array(-1).astype(dtype))


def poisson(key: ArrayLike, lam: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike = INT64) -> Tensor:
    """Draw counts from Poisson's distribution. They have no gradient.

    Args:
        key: A key.
        lam: The mean. A negative one gives -1, or NaN in a float dtype.
        shape: The shape of the result, by default that of `lam`.
        dtype: Its integer or float type.

    Returns:
        The draws.

    Raises:
        OverflowError: If a draw does not fit in an integer dtype.
        ShapeError: If `lam` does not broadcast to `shape`.

    Example:
        >>> print(ct.random.poisson(ct.random.key(0), 1.5, 10_000).mean().round(1))
        1.5
    """
    whole, parameters = _parameters("random.poisson", shape, lam)
    return _counted(each_element(poisson_count, key, whole, *parameters), as_dtype(dtype), "random.poisson")


def binomial(
    key: ArrayLike, n: ArrayLike, p: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike = FLOAT64
) -> Tensor:
    """Draw how many of `n` independent trials succeed. The counts have no gradient.

    Args:
        key: A key.
        n: The number of trials, rounded down.
        p: The probability that each succeeds. A parameter out of range gives NaN, or -1 in an integer dtype.
        shape: The shape of the result, by default that of `n` and `p` broadcast together.
        dtype: Its float or integer type. The default is a float, as in JAX.

    Returns:
        The draws.

    Raises:
        OverflowError: If a draw does not fit in an integer dtype.
        ShapeError: If a parameter does not broadcast to `shape`.

    Example:
        >>> print(ct.random.binomial(ct.random.key(0), 10, 0.2, 10_000).mean().round(1))
        2.0
    """
    whole, parameters = _parameters("random.binomial", shape, n, p)
    return _counted(each_element(binomial_count, key, whole, *parameters), as_dtype(dtype), "random.binomial")


def choice(
    key: ArrayLike, a: Any, shape: ShapeLike = (), replace: bool = True, p: ArrayLike | None = None, axis: int = 0
) -> Tensor:
    """Draw entries of a tensor.

    Args:
        key: A key.
        a: A tensor, or an integer that stands for `range(a)`.
        shape: The shape of the draws.
        replace: Whether an entry may be drawn again.
        p: A weight for each entry. They need not add up to 1. By default all are equal.
        axis: The axis of `a` to draw along.

    Returns:
        A tensor like `a`, with `shape` in place of that axis.

    Raises:
        ShapeError: If there are too few entries, or `p` has another length.
        ValueError: If a weight is negative or not finite, or too few are above 0.

    Example:
        >>> picks = ct.random.choice(ct.random.key(0), np.array([10, 20, 30]), 2, replace=False, p=[1.0, 0.0, 5.0])
        >>> print(ct.sort(picks))
        [10 30]
    """
    context = "random.choice"
    items, whole = tensor(a), new_shape(shape, context)
    axis = one_axis(axis, items, context) if items.ndim else 0
    count, wanted = shape_of(items)[axis] if items.ndim else new_shape(a, context)[0], sizes.product(whole)
    if replace:
        require_size(count - sizes.minimum(wanted, 1), f"{context}: there is nothing to choose from")
    else:
        require_size(count - wanted, f"{context}: cannot take {{}} of {{}} entries without replacement", wanted, count)
    if p is not None:
        weights = conform(StopGradient()(_float64(p, context)), (count,), context)
        picks = _weighted_picks(key, weights, whole, replace)
    elif replace:
        picks = randint(key, whole, 0, as_dim(count))
    else:
        picks = reshape(slice_axis(permutation(key, as_dim(count)), 0, 0, wanted), whole)
    return Gather(axis)(items, picks) if items.ndim else picks


def _weighted_picks(key: ArrayLike, weights: Tensor, shape: Shape, replace: bool) -> Tensor:
    wanted = sizes.product(shape)
    needed = as_dim(sizes.minimum(wanted, 1) if replace else wanted)
    is_valid = xp.all((weights >= 0) & (weights < math.inf)) & (xp.count_nonzero(weights) >= needed)
    problem = "random.choice: p must be finite and not negative, with enough entries above 0"
    weights = checked(weights, is_valid, problem)
    if replace:
        levels = xp.cumsum(weights)
        return xp.searchsorted(levels, open_uniform(key, shape) * xp.max(levels, initial=0))
    # Of exponential variables with these rates, each is the least with a chance in proportion to its rate.
    with np.errstate(divide="ignore"):
        order = xp.argsort(log(exponential(key, shape_of(weights))) - log(weights))
    return reshape(slice_axis(order, 0, 0, wanted), shape)
