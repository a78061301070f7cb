"""Counter-based random numbers: element `i` of a draw depends on the key and on `i` alone."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cotan._array.arguments import new_shape, one_axis, real_operand
from cotan._array.sorting import argsort
from cotan._core.dim import Dim, is_sequence
from cotan._core.primitive import apply
from cotan._core.tensor import Tensor, WeakTensor, shape_of, snapshot, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, DType, arithmetic_dtype, as_dtype, float_limits
from cotan._ir.errors import ArgumentError, DTypeError
from cotan._ir.sizes import Shape, Size
from cotan._ops.checks import Assert, require_size
from cotan._ops.creation import as_tensor, constant, iota, weak
from cotan._ops.elementwise import cast, convert, elementwise, where
from cotan._ops.functions import cos, log, sqrt
from cotan._ops.indexing import Gather
from cotan._ops.movement import broadcast_to, broadcasts_to, move_axis, reshape, slice_axis, stack
from cotan._ops.reduction import ArgReduce, reduce
from cotan._ops.threefry import Threefry

UINT32, UINT64 = np.dtype("uint32"), np.dtype("uint64")

ShapeLike = Size | Dim | Iterable[Size | Dim]


def _as_uint64(number: Any, what: str) -> Tensor:
    if isinstance(number, int):
        if not -(2**63) <= number < 2**64:
            raise ArgumentError(f"{what} must fit in 64 bits, which {number} does not")
        return constant(number % 2**64, UINT64)
    number = as_tensor(number)
    if number.dtype not in INTEGERS:
        raise DTypeError(f"{what} must be an integer, not {type_of(number)}")
    return cast(snapshot(number), UINT64)  # a negative one wraps, as above


def _halves(number: Tensor) -> list[Tensor]:
    return [cast(number >> 32, UINT32), cast(number, UINT32)]


def _scalar(number: Any, what: str) -> Tensor:
    x = _as_uint64(number, what)
    if x.ndim:
        raise DTypeError(f"{what} must be one integer, not {type_of(x)}", hint="map over several with ct.vmap")
    return x


def _encrypt(key: ArrayLike, counters: Tensor) -> list[Tensor]:
    key = as_tensor(key)
    if type_of(key) != ((2,), UINT32):
        raise DTypeError(
            f"random: expected one key, not {type_of(key)}",
            hint="make a key with ct.random.key(seed), and map over several with ct.vmap",
        )
    words = [broadcast_to(reshape(slice_axis(key, 0, i, 1), ()), shape_of(counters)) for i in range(2)]
    return apply(Threefry(), [*words, *_halves(counters)])


def _words(key: ArrayLike, shape: Shape, stream: int = 0) -> list[Tensor]:
    """Two uint32 tensors of noise. The second stream counts from 2**63, which the first never reaches."""
    counters = cast(reshape(iota(sizes.product(shape)), shape), UINT64)
    return _encrypt(key, counters | 2**63 if stream else counters)


def _wide_bits(key: ArrayLike, shape: Shape, stream: int = 0) -> Tensor:
    high, low = _words(key, shape, stream)
    return (cast(high, UINT64) << 32) | cast(low, UINT64)


def float_dtype(dtype: DTypeLike, context: str) -> DType:
    dtype = as_dtype(dtype)
    if dtype not in FLOATS:
        raise DTypeError(f"{context}: draws real floats, not {dtype}")
    return dtype


def _unit(key: ArrayLike, shape: Shape, dtype: DType, stream: int = 0) -> Tensor:
    """Multiples of the dtype's epsilon in `[0, 1)`."""
    digits = int(float_limits(dtype).nmant)
    if dtype == FLOAT64:
        steps = cast(_wide_bits(key, shape, stream) >> (64 - digits), INT64)
    else:
        high, low = _words(key, shape, stream)
        steps = cast((high ^ low) >> (32 - digits), np.dtype("int32"))
    return cast(cast(steps, arithmetic_dtype(dtype)) * 2.0**-digits, dtype)


def open_uniform(key: ArrayLike, shape: Shape, first: Tensor | int = 0) -> Tensor:
    """float64s strictly between 0 and 1, so that they have logarithms. They are the key's draws from `first` on."""
    high, low = _encrypt(key, cast(reshape(iota(sizes.product(shape)), shape) + first, UINT64))
    return (cast((cast(high, INT64) << 20) | cast(low >> 12, INT64), FLOAT64) + 0.5) * 2.0**-52


def box_muller(level: Tensor, turn: Tensor) -> Tensor:
    """A standard normal variable from two uniform ones."""
    return sqrt(-2 * log(level)) * cos(2 * math.pi * turn)


def key(seed: ArrayLike) -> Tensor:
    """Make a key, from which random numbers are drawn.

    A draw is a pure function of its key: the same uncompiled, compiled and on any number of threads. So use each key
    once, and make more with `split` or `fold_in`. Every function here takes one key, and raises `TypeError` for
    anything else. Map over several with `vmap`.

    Args:
        seed: An integer of up to 64 bits, which may be traced.

    Returns:
        A tensor of two uint32 words.

    Raises:
        TypeError: If `seed` is not one integer.
        ValueError: If it does not fit in 64 bits.

    Example:
        >>> key = ct.random.key(42)
        >>> print(ct.random.normal(key) == ct.random.normal(key))
        True
    """
    return stack(_halves(_scalar(seed, "random.key: the seed")))


def split(key: ArrayLike, num: ShapeLike = 2) -> Tensor:
    """Make several independent keys from one.

    Args:
        key: The key, which should not be used again.
        num: How many to make, or a shape.

    Returns:
        The keys as a tensor `[num, 2]`, which unpacks into its rows.

    Example:
        >>> first, second = ct.random.split(ct.random.key(0))
        >>> print(ct.random.normal(first) == ct.random.normal(second))
        False
    """
    shape = new_shape(num, "random.split")
    return stack(_words(key, shape), len(shape))


def fold_in(key: ArrayLike, data: ArrayLike) -> Tensor:
    """Make a new key from a key and an integer, such as the number of a step.

    It is the key that `split` puts in row `data`, so do not use both functions on one key.

    Args:
        key: The key. It may be folded with any number of different integers.
        data: An integer of up to 64 bits, which may be traced.

    Returns:
        The new key.

    Raises:
        TypeError: If `data` is not one integer.

    Example:
        >>> key = ct.random.key(0)
        >>> print(ct.array_equal(ct.random.fold_in(key, 7), ct.random.split(key, 8)[7]))
        True
    """
    return stack(_encrypt(key, _scalar(data, "random.fold_in: the data")))


def uniform(
    key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = FLOAT64, minval: ArrayLike = 0.0, maxval: ArrayLike = 1.0
) -> Tensor:
    """Draw floats evenly from a range. They differentiate in its bounds.

    Args:
        key: A key.
        shape: The shape of the result.
        dtype: Its float type.
        minval: The lower bound, which may be drawn. Both bounds broadcast to `shape`.
        maxval: The upper bound, which is never drawn.

    Returns:
        The draws.

    Raises:
        TypeError: If `dtype` is no real float.
        ShapeError: If a bound does not broadcast to `shape`.

    Example:
        >>> x = ct.random.uniform(ct.random.key(0), 10_000, minval=2, maxval=4)
        >>> print(x.min().round(1), x.mean().round(1), x.max().round(1))
        2.0 3.0 4.0
    """
    shape, dtype = new_shape(shape, "random.uniform"), float_dtype(dtype, "random.uniform")
    unit = _unit(key, shape, dtype)
    if isinstance(minval, float) and isinstance(maxval, float) and (minval, maxval) == (0, 1):
        return unit
    low, high = (broadcasts_to(convert(bound, dtype), shape, "random.uniform") for bound in (minval, maxval))
    with np.errstate(over="ignore"):
        scale = cast(where(abs(high - low) == math.inf, 2, 1), dtype)  # the width may overflow where no draw does
    value = (low / scale + unit * (high / scale - low / scale)) * scale
    return where(value >= high, low, value)  # rounding may reach the open end


def normal(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = FLOAT64) -> Tensor:
    """Draw normal floats with mean 0 and variance 1.

    Args:
        key: A key.
        shape: The shape of the result.
        dtype: Its float type.

    Returns:
        The draws.

    Raises:
        TypeError: If `dtype` is no real float.

    Example:
        >>> x = 5 + 2 * ct.random.normal(ct.random.key(0), 10_000)
        >>> print(x.mean().round(1), x.std().round(1))
        5.0 2.0
    """
    shape, dtype = new_shape(shape, "random.normal"), float_dtype(dtype, "random.normal")
    if dtype == FLOAT64:
        level, turn = _unit(key, shape, dtype) + 2.0**-53, _unit(key, shape, dtype, stream=1)
    else:
        level, turn = ((cast(word, FLOAT32) + 0.5) * 2.0**-32 for word in _words(key, shape))
    return cast(box_muller(level, turn), dtype)


def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: ShapeLike | None = None) -> Tensor:
    """Draw bools.

    Args:
        key: A key.
        p: The probability of True.
        shape: The shape of the result, by default that of `p`.

    Returns:
        The draws.

    Raises:
        ShapeError: If `p` does not broadcast to `shape`.

    Example:
        >>> print(ct.random.bernoulli(ct.random.key(0), 0.3, 10_000).mean().round(1))
        0.3
    """
    p, _ = real_operand(p, "random.bernoulli")
    shape = shape_of(p) if shape is None else new_shape(shape, "random.bernoulli")
    return _unit(key, shape, p.dtype) < broadcasts_to(p, shape, "random.bernoulli")


def _high_product(a: Tensor, b: Tensor) -> Tensor:
    """The upper 64 bits of a 128-bit product."""
    mask = 2**32 - 1
    first = (a >> 32) * (b & mask) + (((a & mask) * (b & mask)) >> 32)
    second = (a & mask) * (b >> 32) + (first & mask)
    return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)


def _checked_bound(bound: Any, dtype: DType, is_lower: bool) -> Any:
    """A bound that has a wider dtype of its own, held to draws that fit in `dtype` when the code runs."""
    if isinstance(bound, (int, Dim, WeakTensor)):
        return bound
    bound, limits = as_tensor(bound), np.iinfo(dtype)
    if bound.dtype not in INTEGERS or np.can_cast(bound.dtype, dtype):
        return bound
    check = Assert("overflow", f"random.randint: the range does not fit in {dtype}", "pass a wider dtype")
    fits = (bound >= limits.min) & (bound <= limits.max) if is_lower else bound <= limits.max + 1
    return check(bound, reduce("minimum", fits))


def randint(key: ArrayLike, shape: ShapeLike, minval: Any, maxval: Any, dtype: DTypeLike = INT64) -> Tensor:
    """Draw integers evenly from a range.

    Args:
        key: A key.
        shape: The shape of the result.
        minval: The least integer. Both bounds broadcast to `shape`.
        maxval: One past the greatest. An empty range gives `minval`.
        dtype: The integer type of the result.

    Returns:
        The draws.

    Raises:
        TypeError: If `dtype` or a bound is no integer.
        ValueError: If the bounds are Python ints whose range does not fit in `dtype`.
        OverflowError: If they are traced or arrays, and their range does not fit.

    Example:
        >>> print(ct.unique(ct.random.randint(ct.random.key(0), 1000, 1, 7)))
        [1 2 3 4 5 6]
    """
    shape, dtype = new_shape(shape, "random.randint"), as_dtype(dtype)
    if dtype not in INTEGERS:
        raise DTypeError(f"random.randint: draws integers, not {dtype}")
    limits = np.iinfo(dtype)
    if (isinstance(minval, int) and minval < limits.min) or (isinstance(maxval, int) and maxval > limits.max + 1):
        raise ArgumentError(f"random.randint: the range from {minval} to {maxval} does not fit in {dtype}")
    minval, maxval = _checked_bound(minval, dtype, is_lower=True), _checked_bound(maxval, dtype, is_lower=False)
    if type(minval) in (Dim, WeakTensor):  # traced Python ints are held to the same range when the code runs
        minval = convert(minval, dtype)
    if type(maxval) in (Dim, WeakTensor) and dtype.itemsize < 8:
        maxval = cast(convert(weak(elementwise("maximum", maxval - 1, limits.min)), dtype), INT64) + 1
    low, high = (
        broadcasts_to(_as_uint64(x, "random.randint: a bound"), shape, "random.randint") for x in (minval, maxval)
    )
    span = high - low
    # The whole part of span times a 128-bit fraction, whose bias is under 2**-64 for any span.
    fraction, finer = _wide_bits(key, shape), _wide_bits(key, shape, stream=1)
    rest = fraction * span
    carry = rest + _high_product(finer, span) < rest
    offset = where(span == 0, fraction, _high_product(fraction, span) + cast(carry, UINT64))  # 2**64 wraps to 0
    is_range = maxval > minval if type(minval) is type(maxval) is int else elementwise("greater", maxval, minval)
    return cast(where(is_range, low + offset, low), dtype)


def categorical(key: ArrayLike, logits: ArrayLike, axis: int = -1, shape: ShapeLike | None = None) -> Tensor:
    """Draw class numbers with the probabilities `softmax(logits)`.

    Args:
        key: A key.
        logits: The logarithms of the classes' weights. A class with `-inf` is not drawn.
        axis: The axis of the classes.
        shape: The shape of the result, to which the other axes of `logits` broadcast. By default it is theirs.

    Returns:
        The draws, as int64.

    Raises:
        ShapeError: If there is no class, or `logits` does not broadcast to `shape`.

    Example:
        >>> draws = ct.random.categorical(ct.random.key(0), np.log([0.2, 0.8]), shape=10_000)
        >>> print((ct.bincount(draws) / 10_000).round(1))
        [0.2 0.8]
    """
    logits, _ = real_operand(logits, "random.categorical")
    logits = move_axis(logits, one_axis(axis, logits, "random.categorical"), logits.ndim - 1)
    require_size(shape_of(logits)[-1] - 1, "random.categorical: there is no class to draw")
    shape = shape_of(logits) if shape is None else (*new_shape(shape, "random.categorical"), shape_of(logits)[-1])
    level = _unit(key, shape, logits.dtype) + float(np.finfo(logits.dtype).eps) / 2
    perturbed = broadcasts_to(logits, shape, "random.categorical") - log(-log(level))  # Gumbel noise
    return ArgReduce("maximum", len(shape) - 1)(perturbed)


def permutation(key: ArrayLike, x: ArrayLike, axis: int = 0) -> Tensor:
    """Shuffle a tensor along an axis, or the integers below a number.

    Args:
        key: A key.
        x: A tensor, or an integer that stands for `range(x)`.
        axis: The axis to shuffle. Each slice along it moves as a whole.

    Returns:
        The shuffled copy.

    Raises:
        ShapeError: If `x` lacks the axis.

    Example:
        >>> order = ct.random.permutation(ct.random.key(0), 5)
        >>> print(ct.sort(order))
        [0 1 2 3 4]
    """
    if not is_sequence(x):
        return argsort(_wide_bits(key, new_shape(x, "random.permutation")))
    x = as_tensor(x)
    axis = one_axis(axis, x, "random.permutation")
    return Gather(axis)(x, argsort(_wide_bits(key, (shape_of(x)[axis],))))
