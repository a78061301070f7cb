"""Layers: trees of weights that can be called. `init` draws new weights, which are float32 unless asked otherwise."""

import math
from typing import Any, Self

from numpy.typing import ArrayLike, DTypeLike

from cotan._array.trees import dataclass, field
from cotan._core.dim import is_sequence
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import FLOAT32, INTEGERS, as_dtype
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._nn.attention import KVCache, attention, rotary_embedding
from cotan._nn.convolution import conv
from cotan._nn.normalization import group_norm, layer_norm, rms_norm
from cotan._nn.recurrent import gru, linear, lstm
from cotan._ops.creation import as_tensor, iota
from cotan._ops.elementwise import cast
from cotan._ops.indexing import Gather, checked_index
from cotan._ops.movement import full, move_axis, reshape
from cotan._ops.sliding import Padding, PerAxis
from cotan._random import samplers as random


def _weights(key: ArrayLike, shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
    """LeCun's uniform rule, under which a layer's outputs vary as much as its inputs."""
    bound = math.sqrt(3 / max(math.prod(shape[1:]), 1))
    return random.uniform(key, shape, dtype, -bound, bound)


def _zeros(length: int, dtype: DTypeLike) -> Tensor:
    return full((length,), 0, as_dtype(dtype))


def _hashable(setting: Any) -> Any:
    return tuple(map(_hashable, setting)) if is_sequence(setting) and not isinstance(setting, str) else setting


@dataclass(eq=False)
class Linear:
    """A dense layer, `x @ weight.T + bias`.

    Like every layer, it is a tree of its weights, so `grad` and the optimisers take it as it is. `init` makes one.

    Attributes:
        weight: A matrix `[outputs, inputs]`.
        bias: A vector `[outputs]`, or None.

    Example:
        >>> layer = ct.nn.Linear.init(ct.random.key(0), 3, 2)
        >>> grads = ct.grad(lambda layer: layer(np.ones((8, 3))).sum())(layer)
        >>> print(grads.weight.shape, grads.bias)
        (2, 3) [8. 8.]
    """

    weight: Tensor
    bias: Tensor | None = None

    @classmethod
    def init(cls, key: ArrayLike, inputs: int, outputs: int, bias: bool = True, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a layer with uniform random weights of variance `1 / inputs`.

        Args:
            key: A key of `ct.random`.
            inputs: The number of features that it takes.
            outputs: The number that it gives.
            bias: Whether it has a bias, which starts at 0.
            dtype: The type of the weights.
        """
        return cls(_weights(key, (outputs, inputs), dtype), _zeros(outputs, dtype) if bias else None)

    def __call__(self, x: ArrayLike) -> Tensor:
        """Map `[..., inputs]` to `[..., outputs]`. Any other shape raises `ShapeError`."""
        if not (x := as_tensor(x)).ndim:
            raise ShapeError(f"Linear: {type_of(x)} has no axis of features")
        return linear(x, self.weight, self.bias, "Linear")


@dataclass(eq=False)
class Conv:
    """A convolutional layer: `nn.conv` with these filters and settings. `init` makes one.

    Attributes:
        weight: The filters, `[outputs, inputs / groups, ...]`.
        bias: A vector `[outputs]`, or None.
        stride: As for `conv`. Like the other settings, it is static, and so no leaf of the tree.
        padding: As for `conv`.
        dilation: As for `conv`.
        groups: As for `conv`.

    Example:
        >>> layer = ct.nn.Conv.init(ct.random.key(0), 3, 8, (3, 3), stride=2, padding="same")
        >>> layer(np.ones((1, 3, 6, 6), np.float32)).shape
        (1, 8, 3, 3)
    """

    weight: Tensor
    bias: Tensor | None = None
    stride: PerAxis = field(static=True, default=1)
    padding: Padding = field(static=True, default=0)
    dilation: PerAxis = field(static=True, default=1)
    groups: int = field(static=True, default=1)

    @classmethod
    def init(
        cls,
        key: ArrayLike,
        inputs: int,
        outputs: int,
        window: tuple[int, ...],
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: DTypeLike = FLOAT32,
    ) -> Self:
        """Make a layer with uniform random filters, whose variance is 1 over the size of one filter.

        Args:
            key: A key of `ct.random`.
            inputs: The number of channels that it takes.
            outputs: The number that it gives.
            window: The length of a filter along each spatial axis.
            stride: As for `conv`.
            padding: As for `conv`.
            dilation: As for `conv`.
            groups: As for `conv`.
            bias: Whether it has a bias, which starts at 0.
            dtype: The type of the weights.

        Raises:
            ValueError: If `window` is one number, or `groups` does not divide both `inputs` and `outputs`.
        """
        if not is_sequence(window):
            raise ArgumentError("Conv: window needs a length for each spatial axis", f"such as ({window}, {window})")
        if groups < 1 or inputs % groups or outputs % groups:
            raise ArgumentError(f"Conv: groups={groups} must divide both {inputs} inputs and {outputs} outputs")
        weight = _weights(key, (outputs, inputs // groups, *window), dtype)
        stride, padding, dilation = map(_hashable, (stride, padding, dilation))
        return cls(weight, _zeros(outputs, dtype) if bias else None, stride, padding, dilation, groups)

    def __call__(self, x: ArrayLike) -> Tensor:
        """Map `[batch, inputs, ...]` to `[batch, outputs, ...]`."""
        return conv(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


@dataclass(eq=False)
class Embedding:
    """A table with a vector for each integer id. `init` makes one.

    Attributes:
        weight: The table, `[count, features]`.

    Example:
        >>> table = ct.nn.Embedding.init(ct.random.key(0), 100, 4)
        >>> table([[7, 7, 42]]).shape
        (1, 3, 4)
    """

    weight: Tensor

    @classmethod
    def init(cls, key: ArrayLike, count: int, features: int, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a table of standard normal numbers.

        Args:
            key: A key of `ct.random`.
            count: The number of ids.
            features: The length of each vector.
            dtype: The type of the weights.
        """
        return cls(random.normal(key, (count, features), dtype))

    def __call__(self, ids: ArrayLike) -> Tensor:
        """Look up vectors.

        Args:
            ids: Integers of any shape. A negative one counts from the end.

        Returns:
            A tensor `[..., features]`.

        Raises:
            IndexError: If an id is out of range.
            TypeError: If the ids are not integers.
        """
        ids, table = as_tensor(ids), as_tensor(self.weight)
        if ids.dtype not in INTEGERS:
            raise DTypeError(f"Embedding: takes integers, not {type_of(ids)}")
        return Gather(0)(table, checked_index(ids, shape_of(table)[0], 0))


@dataclass(eq=False)
class LayerNorm:
    """A layer that applies `nn.layer_norm` over the last axis. `init` makes one.

    Attributes:
        scale: A factor for each feature.
        bias: A term for each feature.
        eps: What is added to the variance. It is static.

    Example:
        >>> print(ct.nn.LayerNorm.init(2)([1.0, 5.0]).round(3))
        [-1.  1.]
    """

    scale: Tensor
    bias: Tensor
    eps: float = field(static=True, default=1e-5)

    @classmethod
    def init(cls, features: int, eps: float = 1e-5, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a layer with scale 1 and bias 0.

        Args:
            features: The length of the last axis.
            eps: What is added to the variance.
            dtype: The type of the weights.
        """
        return cls(full((features,), 1, as_dtype(dtype)), _zeros(features, dtype), eps)

    def __call__(self, x: ArrayLike) -> Tensor:
        """Normalise `[..., features]`."""
        return layer_norm(x, self.scale, self.bias, eps=self.eps)


@dataclass(eq=False)
class RMSNorm:
    """A layer that applies `nn.rms_norm` over the last axis. `init` makes one.

    Attributes:
        scale: A factor for each feature.
        eps: What is added to the mean square. It is static.

    Example:
        >>> print(ct.nn.RMSNorm.init(2)([1.0, 7.0]).round(3))
        [0.2 1.4]
    """

    scale: Tensor
    eps: float = field(static=True, default=1e-5)

    @classmethod
    def init(cls, features: int, eps: float = 1e-5, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a layer with scale 1.

        Args:
            features: The length of the last axis.
            eps: What is added to the mean square.
            dtype: The type of the weights.
        """
        return cls(full((features,), 1, as_dtype(dtype)), eps)

    def __call__(self, x: ArrayLike) -> Tensor:
        """Normalise `[..., features]`."""
        return rms_norm(x, self.scale, eps=self.eps)


@dataclass(eq=False)
class GroupNorm:
    """A layer that applies `nn.group_norm`. `init` makes one.

    Attributes:
        scale: A factor for each channel.
        bias: A term for each channel.
        groups: The number of runs of channels. It is static.
        eps: What is added to the variance. It is static.

    Example:
        >>> print(ct.nn.GroupNorm.init(2, 4)([[1.0, 3.0, 10.0, 30.0]]).round(3))
        [[-1.  1. -1.  1.]]
    """

    scale: Tensor
    bias: Tensor
    groups: int = field(static=True)
    eps: float = field(static=True, default=1e-5)

    @classmethod
    def init(cls, groups: int, channels: int, eps: float = 1e-5, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a layer with scale 1 and bias 0.

        Args:
            groups: The number of runs of channels that are normalised separately.
            channels: The number of channels.
            eps: What is added to the variance.
            dtype: The type of the weights.

        Raises:
            ValueError: If `groups` does not divide `channels`.
        """
        if groups < 1 or channels % groups:
            raise ArgumentError(f"GroupNorm: {groups} groups do not divide {channels} channels")
        return cls(full((channels,), 1, as_dtype(dtype)), _zeros(channels, dtype), groups, eps)

    def __call__(self, x: ArrayLike) -> Tensor:
        """Normalise `[batch, channels, ...]`."""
        return group_norm(x, self.groups, self.scale, self.bias, self.eps)


@dataclass(eq=False)
class LSTM:
    """A layer that runs `nn.lstm` with these weights. `init` makes one.

    Attributes:
        w_input: A matrix `[4 * hidden, inputs]`.
        w_hidden: A matrix `[4 * hidden, hidden]`.
        bias: A vector `[4 * hidden]`.

    Example:
        >>> layer = ct.nn.LSTM.init(ct.random.key(0), 3, 2)
        >>> hs, (h, c) = layer(np.ones((5, 3), np.float32))
        >>> hs.shape, h.shape
        ((5, 2), (2,))
    """

    w_input: Tensor
    w_hidden: Tensor
    bias: Tensor

    @classmethod
    def init(cls, key: ArrayLike, inputs: int, hidden: int, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a layer with uniform random weights.

        The forget gate's bias is 1, so that memory lasts from the start (Jozefowicz et al., 2015). The others are 0.

        Args:
            key: A key of `ct.random`.
            inputs: The number of features of each step.
            hidden: The length of the state.
            dtype: The type of the weights.
        """
        w_input, w_hidden = (_weights(k, (4 * hidden, n), dtype) for k, n in zip(random.split(key), (inputs, hidden)))
        return cls(w_input, w_hidden, cast(iota(4 * hidden) // hidden == 1, as_dtype(dtype)))

    def __call__(self, xs: ArrayLike, state: Any = None, reverse: bool = False) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Run over `[time, ..., inputs]`, and give `(hs, (h, c))`. The arguments are those of `nn.lstm`."""
        return lstm(xs, self.w_input, self.w_hidden, self.bias, state, reverse)


@dataclass(eq=False)
class GRU:
    """A layer that runs `nn.gru` with these weights. `init` makes one.

    Attributes:
        w_input: A matrix `[3 * hidden, inputs]`.
        w_hidden: A matrix `[3 * hidden, hidden]`.
        bias: A vector `[3 * hidden]`, for the inputs.
        hidden_bias: Another, for the state.

    Example:
        >>> layer = ct.nn.GRU.init(ct.random.key(0), 3, 2)
        >>> hs, h = layer(np.ones((5, 3), np.float32))
        >>> hs.shape, h.shape
        ((5, 2), (2,))
    """

    w_input: Tensor
    w_hidden: Tensor
    bias: Tensor
    hidden_bias: Tensor

    @classmethod
    def init(cls, key: ArrayLike, inputs: int, hidden: int, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a layer with uniform random weights, and biases of 0.

        Args:
            key: A key of `ct.random`.
            inputs: The number of features of each step.
            hidden: The length of the state.
            dtype: The type of the weights.
        """
        w_input, w_hidden = (_weights(k, (3 * hidden, n), dtype) for k, n in zip(random.split(key), (inputs, hidden)))
        return cls(w_input, w_hidden, _zeros(3 * hidden, dtype), _zeros(3 * hidden, dtype))

    def __call__(self, xs: ArrayLike, state: Any = None, reverse: bool = False) -> tuple[Tensor, Tensor]:
        """Run over `[time, ..., inputs]`, and give `(hs, h)`. The arguments are those of `nn.gru`."""
        return gru(xs, self.w_input, self.w_hidden, self.bias, self.hidden_bias, state, reverse)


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
