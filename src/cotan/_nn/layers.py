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
    """`x @ weight.T + bias`."""

    weight: Tensor
    bias: Tensor | None = None

    @classmethod
    def init(cls, key: ArrayLike, inputs: int, outputs: int, bias: bool = True, dtype: DTypeLike = FLOAT32) -> Self:
        return cls(_weights(key, (outputs, inputs), dtype), _zeros(outputs, dtype) if bias else None)

    def __call__(self, x: ArrayLike) -> Tensor:
        if not (x := as_tensor(x)).ndim:
            raise ShapeError(f"Linear: {type_of(x)} has no axis of features")
        return linear(x, self.weight, self.bias, "Linear")


@dataclass(eq=False)
class Conv:
    """`nn.conv` with these filters and settings."""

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
        """`window` has a length for each spatial axis."""
        if not is_sequence(window):
            raise ArgumentError("Conv: window needs a length for each spatial axis", f"such as ({window}, {window})")
        if groups < 1 or inputs % groups or outputs % groups:
            raise ArgumentError(f"Conv: groups={groups} must divide both {inputs} inputs and {outputs} outputs")
        weight = _weights(key, (outputs, inputs // groups, *window), dtype)
        stride, padding, dilation = map(_hashable, (stride, padding, dilation))
        return cls(weight, _zeros(outputs, dtype) if bias else None, stride, padding, dilation, groups)

    def __call__(self, x: ArrayLike) -> Tensor:
        return conv(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


@dataclass(eq=False)
class Embedding:
    """A row of `weight` for each integer."""

    weight: Tensor

    @classmethod
    def init(cls, key: ArrayLike, count: int, features: int, dtype: DTypeLike = FLOAT32) -> Self:
        return cls(random.normal(key, (count, features), dtype))

    def __call__(self, ids: ArrayLike) -> Tensor:
        ids, table = as_tensor(ids), as_tensor(self.weight)
        if ids.dtype not in INTEGERS:
            raise DTypeError(f"Embedding: takes integers, not {type_of(ids)}")
        return Gather(0)(table, checked_index(ids, shape_of(table)[0], 0))


@dataclass(eq=False)
class LayerNorm:
    """`nn.layer_norm` over the last axis."""

    scale: Tensor
    bias: Tensor
    eps: float = field(static=True, default=1e-5)

    @classmethod
    def init(cls, features: int, eps: float = 1e-5, dtype: DTypeLike = FLOAT32) -> Self:
        return cls(full((features,), 1, as_dtype(dtype)), _zeros(features, dtype), eps)

    def __call__(self, x: ArrayLike) -> Tensor:
        return layer_norm(x, self.scale, self.bias, eps=self.eps)


@dataclass(eq=False)
class RMSNorm:
    """`nn.rms_norm` over the last axis."""

    scale: Tensor
    eps: float = field(static=True, default=1e-5)

    @classmethod
    def init(cls, features: int, eps: float = 1e-5, dtype: DTypeLike = FLOAT32) -> Self:
        return cls(full((features,), 1, as_dtype(dtype)), eps)

    def __call__(self, x: ArrayLike) -> Tensor:
        return rms_norm(x, self.scale, eps=self.eps)


@dataclass(eq=False)
class GroupNorm:
    """`nn.group_norm` of `[batch, channels, ...]`."""

    scale: Tensor
    bias: Tensor
    groups: int = field(static=True)
    eps: float = field(static=True, default=1e-5)

    @classmethod
    def init(cls, groups: int, channels: int, eps: float = 1e-5, dtype: DTypeLike = FLOAT32) -> Self:
        if groups < 1 or channels % groups:
            raise ArgumentError(f"GroupNorm: {groups} groups do not divide {channels} channels")
        return cls(full((channels,), 1, as_dtype(dtype)), _zeros(channels, dtype), groups, eps)

    def __call__(self, x: ArrayLike) -> Tensor:
        return group_norm(x, self.groups, self.scale, self.bias, self.eps)


@dataclass(eq=False)
class LSTM:
    """`nn.lstm` with these weights."""

    w_input: Tensor
    w_hidden: Tensor
    bias: Tensor

    @classmethod
    def init(cls, key: ArrayLike, inputs: int, hidden: int, dtype: DTypeLike = FLOAT32) -> Self:
        """The forget gate's bias is 1, so that memory lasts from the start (Jozefowicz et al., 2015)."""
        w_input, w_hidden = (_weights(k, (4 * hidden, n), dtype) for k, n in zip(random.split(key), (inputs, hidden)))
        return cls(w_input, w_hidden, cast(iota(4 * hidden) // hidden == 1, as_dtype(dtype)))

    def __call__(self, xs: ArrayLike, state: Any = None, reverse: bool = False) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        return lstm(xs, self.w_input, self.w_hidden, self.bias, state, reverse)


@dataclass(eq=False)
class GRU:
    """`nn.gru` with these weights."""

    w_input: Tensor
    w_hidden: Tensor
    bias: Tensor
    hidden_bias: Tensor

    @classmethod
    def init(cls, key: ArrayLike, inputs: int, hidden: int, dtype: DTypeLike = FLOAT32) -> Self:
        w_input, w_hidden = (_weights(k, (3 * hidden, n), dtype) for k, n in zip(random.split(key), (inputs, hidden)))
        return cls(w_input, w_hidden, _zeros(3 * hidden, dtype), _zeros(3 * hidden, dtype))

    def __call__(self, xs: ArrayLike, state: Any = None, reverse: bool = False) -> tuple[Tensor, Tensor]:
        return gru(xs, self.w_input, self.w_hidden, self.bias, self.hidden_bias, state, reverse)


@dataclass(eq=False)
class MultiHeadAttention:
    """Attention from `x` to `context`, or to itself, on `[..., time, features]`."""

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
        """With `kv_heads`, keys and values have so many heads. With `rotary_base`, queries and keys are turned."""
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
        """`mask` broadcasts to `[..., heads, time, context time]`."""
        context = x if context is None else context
        q, k, v = self._projected(x, context)
        return self._joined(attention(q, k, v, mask, causal), x, context)

    def new_cache(self, batch: int, capacity: int) -> KVCache:
        """An empty cache for `decode`, with room for `capacity` positions of each sequence."""
        weight, heads = as_tensor(self.key.weight), self.kv_heads or self.heads
        return KVCache.init((batch, heads, capacity, weight.shape[0] // heads), weight.dtype)

    def decode(self, x: ArrayLike, cache: KVCache, mask: ArrayLike | None = None) -> tuple[Tensor, KVCache]:
        """Causal self-attention for the positions `x` that follow those in `cache`, and the cache with them in it."""
        q, k, v = self._projected(x, x, cache.length)
        mixed, cache = cache.attend(q, k, v, mask)
        return self._joined(mixed, x), cache
