"""The attention layer."""

from typing import Any, Self

from numpy.typing import ArrayLike, DTypeLike

from cotan._array.trees import dataclass, field
from cotan._core.tensor import Tensor, shape_of
from cotan._ir.dtypes import FLOAT32
from cotan._ir.errors import ArgumentError
from cotan._nn.attention import KVCache, attention, rotary_embedding
from cotan._nn.layers.feedforward import Linear
from cotan._ops.creation import as_tensor, iota
from cotan._ops.movement import move_axis, reshape
from cotan._random import samplers as random


@dataclass(eq=False)
class MultiHeadAttention:
    """A layer that projects its input to several heads, applies `nn.attention`, and joins them. `init` makes one.

    Attributes:
        query: The `Linear` layer that makes the queries.
        key: The one that makes the keys.
        value: The one that makes the values.
        output: The one that mixes the joined heads.
        heads: The number of heads. It is static, as the next two are.
        kv_heads: The number of heads of the keys and values, or None for as many.
        rotary_base: The base of `rotary_embedding`, or None for no positions.

    Example:
        >>> layer = ct.nn.MultiHeadAttention.init(ct.random.key(0), 8, heads=2)
        >>> layer(np.ones((1, 5, 8), np.float32), causal=True).shape
        (1, 5, 8)
    """

    query: Linear
    key: Linear
    value: Linear
    output: Linear
    heads: int = field(static=True)
    kv_heads: int | None = field(static=True, default=None)
    rotary_base: float | None = field(static=True, default=None)

    @classmethod
    def init(
        cls,
        key: ArrayLike,
        features: int,
        heads: int,
        dtype: DTypeLike = FLOAT32,
        kv_heads: int | None = None,
        rotary_base: float | None = None,
    ) -> Self:
        """Make a layer with random projections.

        Args:
            key: A key of `ct.random`.
            features: The number of features that it takes and gives.
            heads: The number of heads.
            dtype: The type of the weights.
            kv_heads: A smaller number of heads for the keys and values, which makes a cache smaller.
            rotary_base: If given, queries and keys go through `rotary_embedding` with this base.

        Raises:
            ValueError: If `heads` does not divide `features`, or `kv_heads` does not divide `heads`.
        """
        if heads < 1 or features % heads:
            raise ArgumentError(f"MultiHeadAttention: {heads} heads do not divide {features} features")
        if kv_heads is not None and (kv_heads < 1 or heads % kv_heads):
            raise ArgumentError(f"MultiHeadAttention: kv_heads={kv_heads} does not divide {heads} heads")
        shared = features // heads * (kv_heads or heads)
        widths = zip(random.split(key, 4), (features, shared, shared, features))
        q, k, v, output = (Linear.init(part, features, width, dtype=dtype) for part, width in widths)
        return cls(q, k, v, output, heads, kv_heads, rotary_base)

    def _projected(self, x: ArrayLike, context: ArrayLike, start: Any = 0) -> list[Tensor]:
        """Queries, keys and values as `[..., heads, time, dim]`, with an axis for the batch even if there is none."""

        def split(x: Tensor, heads: int) -> Tensor:
            *outer, time, features = shape_of(x)
            x = reshape(x, (*(outer or [1]), time, heads, features // heads))
            return move_axis(x, x.ndim - 2, x.ndim - 3)

        q = split(self.query(x), self.heads)
        k, v = (split(layer(context), self.kv_heads or self.heads) for layer in (self.key, self.value))
        if self.rotary_base is not None:
            q, k = (rotary_embedding(y, start + iota(shape_of(y)[-2]), self.rotary_base) for y in (q, k))
        return [q, k, v]

    def _joined(self, mixed: Tensor, *inputs: ArrayLike) -> Tensor:
        *outer, heads, time, dim = shape_of(mixed)
        rows = move_axis(mixed, len(outer), len(outer) + 1)
        has_batch = any(as_tensor(x).ndim > 2 for x in inputs)
        return self.output(reshape(rows, (*(outer if has_batch else ()), time, heads * dim)))

    def __call__(
        self, x: ArrayLike, context: ArrayLike | None = None, mask: ArrayLike | None = None, causal: bool = False
    ) -> Tensor:
        """Attend from `x` to `context`.

        Args:
            x: What the queries are made from, `[..., time, features]`.
            context: What the keys and values are made from, by default `x`.
            mask: As for `attention`. It broadcasts to `[..., heads, time, context time]`.
            causal: Whether position `i` sees only the positions up to `i`.

        Returns:
            A tensor `[..., time, features]`.
        """
        context = x if context is None else context
        q, k, v = self._projected(x, context)
        return self._joined(attention(q, k, v, mask, causal), x, context)

    def new_cache(self, batch: int, capacity: int) -> KVCache:
        """Make an empty `KVCache` for `decode`.

        Args:
            batch: The number of sequences.
            capacity: The most positions that each may reach.
        """
        weight, heads = as_tensor(self.key.weight), self.kv_heads or self.heads
        return KVCache.init((batch, heads, capacity, weight.shape[0] // heads), weight.dtype)

    def decode(self, x: ArrayLike, cache: KVCache, mask: ArrayLike | None = None) -> tuple[Tensor, KVCache]:
        """Attend causally from the positions that follow those in a cache.

        Args:
            x: The new positions, `[batch, time, features]`: a whole prompt, or one step.
            cache: What `new_cache` or the last call gave.
            mask: As for `attention`, with a last axis as long as the capacity.

        Returns:
            A tensor like `x`, and the cache with the new positions in it.

        Raises:
            IndexError: If they go past the capacity.

        Example:
            >>> layer = ct.nn.MultiHeadAttention.init(ct.random.key(0), 8, heads=2)
            >>> y, cache = layer.decode(np.ones((1, 5, 8), np.float32), layer.new_cache(batch=1, capacity=16))
            >>> y, cache = layer.decode(y[:, -1:], cache)
            >>> y.shape, int(cache.length)
            ((1, 1, 8), 6)
        """
        q, k, v = self._projected(x, x, cache.length)
        mixed, cache = cache.attend(q, k, v, mask)
        return self._joined(mixed, x), cache
