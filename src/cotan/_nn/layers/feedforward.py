"""Dense, convolutional and embedding layers."""

import math
from typing import Any, Self

from numpy.typing import ArrayLike, DTypeLike

from cotan._array import namespace as xp
from cotan._array.trees import dataclass, field
from cotan._core.dim import is_sequence
from cotan._core.tensor import Tensor, shape_of, type_of
from cotan._ir.dtypes import FLOAT32, INTEGERS
from cotan._ir.errors import ArgumentError, DTypeError, ShapeError
from cotan._nn.convolution import conv
from cotan._nn.dense import linear
from cotan._ops.creation import as_tensor
from cotan._ops.indexing import Gather, checked_index
from cotan._ops.sliding import Padding, PerAxis
from cotan._random import samplers as random


def lecun_uniform(key: ArrayLike, shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
    """LeCun's uniform rule, under which a layer's outputs vary as much as its inputs."""
    bound = math.sqrt(3 / max(math.prod(shape[1:]), 1))
    return random.uniform(key, shape, dtype, -bound, bound)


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
        return cls(lecun_uniform(key, (outputs, inputs), dtype), xp.zeros(outputs, dtype) if bias else None)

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
        weight = lecun_uniform(key, (outputs, inputs // groups, *window), dtype)
        stride, padding, dilation = map(_hashable, (stride, padding, dilation))
        return cls(weight, xp.zeros(outputs, dtype) if bias else None, stride, padding, dilation, groups)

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
