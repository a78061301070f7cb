"""Attention, rotary positions, and a cache of keys and values for decoding."""

import math
from typing import Any, Self

from numpy.typing import ArrayLike, DTypeLike

from cotan._array.arguments import real_operand
from cotan._array.trees import dataclass
from cotan._core.dim import as_sizes
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir import sizes
from cotan._ir.dtypes import BOOL, FLOAT32, FLOAT64, INEXACT, INT64, INTEGERS, arithmetic_dtype, as_dtype
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._ir.sizes import Shape
from cotan._nn.probabilities import softmax
from cotan._ops.checks import Assert, broadcast_shapes, conform, measure, valid_size
from cotan._ops.contraction import contract
from cotan._ops.creation import as_tensor, constant, iota, size_value, weak
from cotan._ops.elementwise import cast, convert, result_dtype, where
from cotan._ops.functions import cos, sin
from cotan._ops.indexing import scatter
from cotan._ops.movement import broadcast_to, broadcasts_to, concat, full, insert_axes, reshape, slice_axis, stack


def _per_sequence(x: Tensor, outer: Shape, own_axes: int, context: str) -> Tensor:
    """`x`, whose first axes are the first of `outer`, with axes of length 1 for the others, such as the heads."""
    given = max(x.ndim - own_axes, 0)
    x = insert_axes(x, range(given, len(outer)))
    return broadcasts_to(x, outer + shape_of(x)[x.ndim - own_axes :], context)


def _group_size(q: Tensor, k: Tensor, v: Tensor) -> int:
    """How many heads of `q` share each head of `k` and `v`. Other counts are left to broadcast."""
    if min(q.ndim, k.ndim, v.ndim) < 4:
        return 1
    heads, shared = shape_of(q)[-3], shape_of(k)[-3]
    if not (isinstance(heads, int) and isinstance(shared, int) and heads > shared > 1 and shape_of(v)[-3] == shared):
        return 1
    if heads % shared:
        raise ShapeError(f"attention: the {shared} heads of k, {type_of(k)}, do not divide those of q, {type_of(q)}")
    return heads // shared


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Tensor:
    """Compute scaled dot-product attention, `softmax(scale * q @ k.mT) @ v`. The leading axes broadcast.

    Args:
        q: The queries, `[..., time, dim]`. The usual layout is `[batch, heads, time, dim]`.
        k: The keys, `[..., key time, dim]`. In the usual layout they may have fewer heads than `q`, and each then
            serves a run of its heads.
        v: The values, `[..., key time, value dim]`, with the heads of `k`.
        mask: Bools that are true where a query may look, or floats to add to the scores. It broadcasts to
            `[..., time, key time]`.
        causal: Whether query `i` sees only the keys up to `offset + i`.
        scale: The factor of the scores, by default `1 / sqrt(dim)`.
        offset: The position of the first query among the keys: one integer, or one for each sequence of the batch.
            By default it is 0.

    Returns:
        A tensor `[..., time, value dim]`. A query that sees no key gives zeros.

    Raises:
        ShapeError: If the shapes do not fit, or the heads of `k` do not divide those of `q`.
        ValueError: If there is an `offset` without `causal`.

    Example:
        >>> q = k = np.zeros((3, 4))
        >>> print(ct.nn.attention(q, k, np.array([[2.0], [4.0], [9.0]]), causal=True).round(6).ravel())
        [2. 3. 5.]
    """
    q, k, v = map(as_tensor, (q, k, v))
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise ShapeError(f"attention: {type_of(q)}, {type_of(k)} and {type_of(v)} each need a time and a dim axis")
    if offset is not None and not causal:
        raise ArgumentError("attention: offset only moves the causal mask", hint="pass causal=True")
    dtype, group = result_dtype(q, k, v, 1.0), _group_size(q, k, v)
    queries, dim = shape_of(q)[-2:]
    if group > 1:  # the heads of a group are more queries of one head, so keys and values are never copied
        q = reshape(q, (*shape_of(q)[:-3], shape_of(k)[-3], group * queries, dim))
    shared = broadcast_shapes([shape_of(x)[:-2] for x in (q, k, v)], "attention")
    outer = (*shared[:-1], shared[-1] * group) if group > 1 else shared
    q, k, v = (broadcast_to(convert(x, arithmetic_dtype(dtype)), shared + shape_of(x)[-2:]) for x in (q, k, v))
    heads, keys = range(len(shared)), shape_of(k)[-2]
    if scale is None:
        scale = max(dim, 1) ** -0.5 if isinstance(dim, int) else weak(size_value(dim)) ** -0.5
    q = cast(q * scale, q.dtype)
    products = contract(q, [*heads, *"id"], k, [*heads, *"jd"], [*heads, *"ij"], "attention: q and k")
    scores = reshape(products, (*outer, queries, keys))
    if mask is not None:
        mask = broadcasts_to(as_tensor(mask), shape_of(scores), "attention: mask")
        additive = mask.dtype in INEXACT
        scores = scores + cast(mask, scores.dtype) if additive else where(cast(mask, BOOL), scores, -math.inf)
    if causal:
        last = insert_axes(iota(queries), [1])
        scores = where(iota(keys) <= (last if offset is None else last + _offsets(offset, outer)), scores, -math.inf)
    weights = reshape(softmax(scores), shape_of(products))
    mixed = contract(weights, [*heads, *"ij"], v, [*heads, *"jd"], [*heads, *"id"], "attention: weights and v")
    return cast(reshape(mixed, (*outer, queries, shape_of(v)[-1])), dtype)


def _offsets(offset: ArrayLike, outer: Shape) -> Tensor:
    offset = as_tensor(offset)
    if offset.dtype not in INTEGERS:
        raise DTypeError(f"attention: offset takes integers, not {type_of(offset)}")
    return insert_axes(_per_sequence(cast(offset, INT64), outer, 0, "attention: offset"), [len(outer), len(outer) + 1])


def rotary_embedding(
    x: ArrayLike,
    positions: ArrayLike | None = None,
    base: float = 10_000.0,
    interleaved: bool = False,
    dim: int | None = None,
) -> Tensor:
    """Encode positions in queries or keys, by turning each pair of features through an angle (Su et al., 2021).

    Pair `i` at position `p` turns by `p * base ** (-2 * i / dim)`.

    Args:
        x: The queries or keys, `[..., time, features]`.
        positions: A tensor `[time]` or `[batch, time]`. By default they count from 0.
        base: The base of the angles.
        interleaved: Whether a feature pairs with its neighbour, as in GPT-J. By default feature `i` pairs with
            `i + dim / 2`, as in Llama.
        dim: How many of the first features turn, by default all.

    Returns:
        Floats in the shape of `x`.

    Raises:
        ShapeError: If `dim` is odd, symbolic or too large, or `positions` does not fit `x`.

    Example:
        >>> print(ct.nn.rotary_embedding([[1.0, 0.0]], positions=[np.pi / 2]).round(6))
        [[0. 1.]]
    """
    x, dtype = real_operand(x, "rotary_embedding")
    if x.ndim < 2:
        raise ShapeError(f"rotary_embedding: {type_of(x)} needs a time and a features axis")
    *outer, time, features = shape_of(x)
    turned, last = features if dim is None else dim, x.ndim - 1
    if not isinstance(turned, int) or turned % 2 or not sizes.within(turned, features + 1):
        raise ShapeError(
            f"rotary_embedding: cannot pair up {turned} of the features of {type_of(x)}",
            hint="give dim= a fixed, even number that the last axis holds",
        )
    at = iota(time) if positions is None else as_tensor(positions)
    at = _per_sequence(at if at.ndim else reshape(at, (1,)), tuple(outer), 1, "rotary_embedding: positions")
    at = conform(at, (*shape_of(at)[:-1], time), "rotary_embedding: positions")
    half = turned // 2
    # In float64, as a float32 angle is off by 0.004 at position 100,000.
    angles = insert_axes(cast(at, FLOAT64), [last]) * base ** (cast(iota(half), FLOAT64) / -max(half, 1))
    cosines, sines = cast(cos(angles), x.dtype), cast(sin(angles), x.dtype)
    a, b = (slice_axis(x, last, start, half, 2 if interleaved else 1) for start in (0, 1 if interleaved else half))
    pairs = [a * cosines - b * sines, b * cosines + a * sines]
    parts = [reshape(stack(pairs, x.ndim), (*outer, time, turned))] if interleaved else pairs
    rest = [] if turned == features else [slice_axis(x, last, turned, features - turned)]
    return cast(concat(parts + rest, last), dtype)


@dataclass(eq=False)
class KVCache:
    """Room for the keys and values of a sequence that is decoded step by step.

    It is a tree whose shapes never change, so it can be the carry of a compiled loop, which updates it in place.

    Attributes:
        keys: A tensor `[batch, heads, capacity, dim]`.
        values: Another of that shape.
        length: How many positions are filled, as an integer scalar.

    Example:
        >>> cache = ct.nn.KVCache.init((1, 2, 128, 16))
        >>> q = k = v = ct.ones((1, 2, 5, 16), dtype=ct.float32)
        >>> y, cache = cache.attend(q, k, v)
        >>> y.shape, int(cache.length)
        ((1, 2, 5, 16), 5)
    """

    keys: Tensor
    values: Tensor
    length: Tensor

    @classmethod
    def init(cls, shape: Any, dtype: DTypeLike = FLOAT32) -> Self:
        """Make an empty cache.

        Args:
            shape: `(batch, heads, capacity, dim)`, with the heads of the keys.
            dtype: The type in which keys and values are kept.

        Raises:
            ShapeError: If `shape` has fewer than two axes.
        """
        lengths = [valid_size(size, "KVCache") for size in as_sizes(shape)]
        if len(lengths) < 2:
            raise ShapeError(f"KVCache: the shape {shape} needs a capacity and a dim")
        return cls(full(lengths, 0, as_dtype(dtype)), full(lengths, 0, as_dtype(dtype)), constant(0, INT64))

    def append(self, k: ArrayLike, v: ArrayLike) -> Self:
        """Add keys and values after those that the cache holds.

        Args:
            k: The new keys, `[batch, heads, time, dim]`.
            v: The new values, of the same shape.

        Returns:
            The new cache. This one stays as it is.

        Raises:
            IndexError: If they go past the capacity.
            ShapeError: If their other axes are not those of the cache.
        """
        keys, values, k, v = map(as_tensor, (self.keys, self.values, k, v))
        axis, capacity = keys.ndim - 2, size_value(shape_of(keys)[-2])
        if k.ndim != keys.ndim:
            raise ShapeError(f"KVCache: the keys {type_of(k)} do not fit the cache {type_of(keys)}")
        time = shape_of(k)[-2]
        end = convert(self.length, INT64) + size_value(time)
        check = Assert("index", "KVCache: {} positions do not fit its capacity of {}", "make the cache larger")
        end = check(end, end <= capacity, end, capacity)

        def written(old: Tensor, new: Tensor) -> Tensor:
            new = conform(convert(new, old.dtype), (*shape_of(old)[:-2], time, shape_of(old)[-1]), "KVCache")
            return scatter(old, new, [end - size_value(time) + iota(time)], None, axis, unique=True)

        return type(self)(written(keys, k), written(values, v), end)

    def attend(
        self, q: ArrayLike, k: ArrayLike, v: ArrayLike, mask: ArrayLike | None = None, scale: ArrayLike | None = None
    ) -> tuple[Tensor, Self]:
        """Append keys and values, and attend causally from their positions. The work follows the length so far.

        Args:
            q: The queries of the new positions, `[batch, query heads, time, dim]`.
            k: Their keys, `[batch, heads, time, dim]`.
            v: Their values, of the same shape.
            mask: As for `attention`, with a last axis as long as the capacity.
            scale: The factor of the scores, by default `1 / sqrt(dim)`.

        Returns:
            The result of `attention`, and the new cache.

        Raises:
            IndexError: If the new positions go past the capacity.
            ShapeError: If the shapes do not fit.
        """
        cache = self.append(k, v)
        capacity = shape_of(cache.keys)[-2]
        length = sizes.minimum(measure(cache.length), capacity)
        keys, values = (slice_axis(x, x.ndim - 2, 0, length) for x in (cache.keys, cache.values))
        if mask is not None:
            mask = as_tensor(mask)
            mask = conform(mask, (*shape_of(mask)[:-1], capacity), "KVCache: mask")
            mask = slice_axis(mask, mask.ndim - 1, 0, length)
        return attention(q, keys, values, mask, True, scale, self.length), cache
